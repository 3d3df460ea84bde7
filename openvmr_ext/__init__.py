"""Fast torch ops for temporal grounding: IoU, NMS, positive-unlabeled selection and a coupling flow."""

import pkgutil

# In a checkout, this folder hides the installed package, which holds the compiled module.
__path__ = pkgutil.extend_path(__path__, __name__)

from openvmr_ext import compat
from openvmr_ext._native import KernelNotice, kernel_info, use_reference
from openvmr_ext.attention import self_attention
from openvmr_ext.flow import CouplingFlow
from openvmr_ext.iou import generalized_temporal_iou, paired_generalized_temporal_iou, paired_temporal_iou, temporal_iou
from openvmr_ext.nms import soft_nms, temporal_nms
from openvmr_ext.pu import pu_loss, pu_negatives
from openvmr_ext.quantize import quantize_rows

__all__ = [
    "CouplingFlow",
    "KernelNotice",
    "compat",
    "generalized_temporal_iou",
    "kernel_info",
    "paired_generalized_temporal_iou",
    "paired_temporal_iou",
    "pu_loss",
    "pu_negatives",
    "quantize_rows",
    "self_attention",
    "soft_nms",
    "temporal_iou",
    "temporal_nms",
    "use_reference",
]
