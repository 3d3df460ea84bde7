"""Drop-ins for Moment-DETR's `utils.temporal_nms`, `moment_detr.span_utils` and `standalone_eval.utils`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from openvmr_ext.compat import _arrays, _tensors
from openvmr_ext.compat._suppress import Rule, signature, suppress_rows
from openvmr_ext.iou import overlap

__all__ = [
    "compute_temporal_iou_batch_cross",
    "compute_temporal_iou_batch_paired",
    "generalized_temporal_iou",
    "temporal_iou",
    "temporal_nms",
]

_HULL_NMS = signature("hull", "remove").make_road(takes_arrays=True, gives_arrays=True)


def temporal_nms(predictions: Sequence[Any], nms_thd: float, max_after_nms: int = 100) -> Any:
    """The best `[start, end, score]` lists whose intersection over hull with a better one is at most `nms_thd`.

    Equal scores keep their order. Further columns are dropped, but a single prediction comes back as it is.

    >>> temporal_nms([[0, 10, 0.8], [1, 10, 0.9], [20, 30, 0.3]], 0.5)
    [[1, 10, 0.9], [20, 30, 0.3]]
    """
    if len(predictions) == 1:
        return predictions
    rows = _arrays.read_table(predictions)
    if rows is not None and rows.shape[1] == 3:  # as Moment-DETR calls it, with so few rows that each step counts
        top_k = max_after_nms if max_after_nms < len(rows) else len(rows)
        if results := _HULL_NMS(rows[:, :2], rows[:, 2], None, top_k, nms_thd, 0.0, 1.0, -math.inf):
            count, malformed = results[2].tolist()
            if not malformed:
                return [*map(list, map(predictions.__getitem__, results[0].tolist()[:count]))]
    return _any_temporal_nms(predictions, nms_thd, max_after_nms)


def _any_temporal_nms(predictions: Sequence[Any], nms_thd: float, max_after_nms: int) -> list[list[Any]]:
    op = "moment_detr.temporal_nms"
    triples = [[*row] if len(row) == 3 else [*row[:3]] for row in predictions]
    rows = _arrays.table(op, "predictions", triples, 3).astype(np.float64, copy=False)
    picks, _ = suppress_rows(op, rows, rows[:, 2], max_after_nms, Rule("hull", nms_thd))
    return [triples[pick] for pick in picks.tolist()]


def temporal_iou(spans1: Tensor, spans2: Tensor) -> tuple[Tensor, Tensor]:
    """(N, 2) and (M, 2) spans give their (N, M) IoU and union. Differentiable."""
    op = "moment_detr.temporal_iou"
    a, b = _tensors.times(op, "spans1", spans1), _tensors.times(op, "spans2", spans2)
    if spans1.is_floating_point() or spans2.is_floating_point():
        both = overlap(a, b, "iou_and_union", paired=False)
        return both[0], both[1]
    iou, union = temporal_iou(spans1.double(), spans2.double())  # float32 would round a large union
    return iou.float(), union.to(torch.promote_types(spans1.dtype, spans2.dtype))


def generalized_temporal_iou(spans1: Tensor, spans2: Tensor) -> Tensor:
    """(N, 2) and (M, 2) spans give their (N, M) generalized IoU, in float32. Differentiable.

    Raises:
        AssertionError: a span ends before it starts, or holds NaN.
    """
    op = "moment_detr.generalized_temporal_iou"
    a, b = _tensors.times(op, "spans1", spans1).float(), _tensors.times(op, "spans2", spans2).float()
    result = overlap(a, b, "generalized", paired=False)
    starts, ends = torch.cat([a, b]).unbind(1)
    if not (ends >= starts).all():
        index = int((~(ends >= starts)).nonzero()[0])
        name, spans, row = ("spans1", a, index) if index < len(a) else ("spans2", b, index - len(a))
        raise AssertionError(f"{op}: {name}[{row}] is {spans[row].tolist()}, expected an end at or after its start.")
    return result


def compute_temporal_iou_batch_cross(spans1: ndarray, spans2: ndarray) -> tuple[ndarray, ndarray]:
    """`temporal_iou` for arrays. Columns past the second are ignored."""
    op = "moment_detr.compute_temporal_iou_batch_cross"
    a, b = _arrays.table(op, "spans1", spans1, 2), _arrays.table(op, "spans2", spans2, 2)
    both = _arrays.overlap(a, b, "iou_and_union")
    if a.dtype.kind == "f" or b.dtype.kind == "f":
        return both[0], both[1]
    return both[0], both[1].astype(np.promote_types(a.dtype, b.dtype))


def compute_temporal_iou_batch_paired(pred_windows: ndarray, gt_windows: ndarray) -> ndarray:
    """Two (N, 2) arrays give the (N,) intersection over hull, row by row. A single row is paired with every other."""
    op = "moment_detr.compute_temporal_iou_batch_paired"
    a, b = _arrays.table(op, "pred_windows", pred_windows, 2), _arrays.table(op, "gt_windows", gt_windows, 2)
    if len(a) == len(b):
        return _arrays.overlap(a, b, "hull_iou", paired=True)
    if 1 not in (len(a), len(b)):
        raise ValueError(f"{op}: got {len(a)} pred_windows and {len(b)} gt_windows, expected as many of each.")
    return _arrays.overlap(a, b, "hull_iou").ravel()
