"""Drop-ins for mmaction2's `mmaction.models.localizers.utils`, `mmaction.evaluation` and `mmaction.localization`."""

from typing import Any

import numpy as np
from numpy import ndarray

from openvmr_ext.compat import _arrays
from openvmr_ext.compat._suppress import Rule, suppress_rows
from openvmr_ext.iou import MEASURES

__all__ = ["pairwise_temporal_iou", "soft_nms", "temporal_iop", "temporal_iou", "temporal_nms"]

_NUMBERS = (float, int)


def temporal_iou(proposal_min: Any, proposal_max: Any, gt_min: Any, gt_max: Any) -> Any:
    """The IoU of proposals with true spans. The four arrays or scalars broadcast.

    >>> temporal_iou(np.array([0.0, 20.0]), np.array([10.0, 30.0]), 0.0, 5.0)
    array([0.5, 0. ])
    """
    return _elementwise("chain_iou", proposal_min, proposal_max, gt_min, gt_max)


def temporal_iop(proposal_min: Any, proposal_max: Any, gt_min: Any, gt_max: Any) -> Any:
    """The share of each proposal that the true span covers, in the layout of `temporal_iou`."""
    shares = _elementwise("over_first", proposal_min, proposal_max, gt_min, gt_max)
    if shares.dtype is _arrays.FLOAT32 and type(proposal_min) in _NUMBERS and type(proposal_max) in _NUMBERS:
        # mmaction2 divides the float32 intersection by the float64 length of a proposal made of Python numbers.
        length, rounded = proposal_max - proposal_min, float(np.float32(proposal_max) - np.float32(proposal_min))
        return shares * np.float64(rounded / length if length else 0)
    return shares


def _elementwise(measure: str, *bounds: Any) -> Any:
    if (result := _arrays.elementwise(MEASURES[measure], *bounds)) is not None:
        return result
    # Python numbers stay as they are, and so adopt the arrays' dtype.
    start, end, gt_start, gt_end = [bound if type(bound) in _NUMBERS else np.asarray(bound) for bound in bounds]
    dtype = _arrays.working_dtype(np.result_type(start, end, gt_start, gt_end))
    a, b = _arrays.joined(start, end, dtype), _arrays.joined(gt_start, gt_end, dtype)
    paired = a.ndim > 1 and b.ndim > 1
    if paired and a.shape != b.shape:
        a, b = np.broadcast_arrays(a, b)
    result = _arrays.overlap(a.reshape(-1, 2), b.reshape(-1, 2), measure, paired)
    return result.reshape(a.shape[:-1] or b.shape[:-1])[()]


def pairwise_temporal_iou(
    candidate_segments: ndarray, target_segments: ndarray, calculate_overlap_self: bool = False
) -> Any:
    """(M, 2) candidates and (N, 2) targets give their float32 IoU as (N, M); one (2,) candidate gives (N,).

    With `calculate_overlap_self`, the result is a tuple of that and the share of the candidate that the target covers.
    """
    op = "mmaction2.pairwise_temporal_iou"
    candidates, targets = np.asarray(candidate_segments), np.asarray(target_segments)
    single = candidates.ndim == 1
    if targets.ndim != 2 or not (single or candidates.ndim == 2):
        raise ValueError(
            f"{op}: got shapes {candidates.shape} and {targets.shape}, expected (M, 2) or (2,), and (N, 2)."
        )
    candidates = _arrays.table(op, "candidate_segments", candidates[None] if single else candidates, 2)
    targets = _arrays.table(op, "target_segments", targets, 2)
    iou = _arrays.overlap(targets, candidates, "iou").astype(np.float32, copy=False)
    if not calculate_overlap_self:
        return iou[:, 0] if single else iou
    shares = _arrays.overlap(candidates, targets, "over_first").T.astype(np.float32, order="C")
    return (iou[:, 0], shares[:, 0]) if single else (iou, shares)


def soft_nms(proposals: ndarray, alpha: float, low_threshold: float, high_threshold: float, top_k: int) -> ndarray:
    """Gaussian soft-NMS, acting where the IoU is above a threshold that rises with the pick's length.

    Args:
        proposals: (N, 3 or more), with times in [0, 1] and the score in the last column.
        alpha: a score is multiplied by exp(-IoU² / alpha).
        low_threshold: the threshold for a pick of length 0.
        high_threshold: the threshold for a pick of length 1.

    Returns:
        At most `top_k` rows of `[start, end, decayed score]`, in the order picked.
    """
    rows = _arrays.table("mmaction2.soft_nms", "proposals", proposals, 3)
    rule = Rule("chain", low_threshold, "gaussian", alpha, slope=high_threshold - low_threshold)
    picks, scores = suppress_rows("mmaction2.soft_nms", rows, rows[:, -1], top_k, rule)
    return np.concatenate([rows.take(picks, 0)[:, :2], scores[:, None]], axis=1, dtype=scores.dtype)


def temporal_nms(detections: ndarray, threshold: float) -> ndarray:
    """The rows of (N, 3 or more) `[start, end, score, ...]` that hard NMS keeps, best first."""
    rows = _arrays.table("mmaction2.temporal_nms", "detections", detections, 3)
    picks, _ = suppress_rows("mmaction2.temporal_nms", rows, rows[:, 2], len(rows), Rule("chain_swapped", threshold))
    return rows.take(picks, 0)
