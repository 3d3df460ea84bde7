"""Drop-in replacements for the IoU, NMS and actionness functions of other codebases: one module for each."""

from openvmr_ext.compat import actionformer, mmaction2, mmn, moment_detr, opental, tan2d

__all__ = ["actionformer", "mmaction2", "mmn", "moment_detr", "opental", "tan2d"]
