"""Each op in plain torch: its definition, the tests' oracle, and what runs on a device that has no kernel.

The twins take the arguments of `torch.ops.openvmr.*`, already checked.
"""

from openvmr_ext.reference.attention import self_attention
from openvmr_ext.reference.flow import coupling_flow
from openvmr_ext.reference.iou import temporal_iou
from openvmr_ext.reference.nms import nms
from openvmr_ext.reference.pu import pu_loss, pu_negatives
from openvmr_ext.reference.quantize import quantize_rows

__all__ = ["coupling_flow", "nms", "pu_loss", "pu_negatives", "quantize_rows", "self_attention", "temporal_iou"]
