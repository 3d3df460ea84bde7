"""Drop-ins for MMN's `mmn.data.datasets.utils` and `mmn.data.datasets.evaluation`."""

import math

import torch
from torch import Tensor

from openvmr_ext import _native
from openvmr_ext._signature import Array, Signature
from openvmr_ext.compat import _tensors
from openvmr_ext.compat._suppress import Rule, suppress
from openvmr_ext.iou import MEASURES, overlap

__all__ = ["iou", "nms"]

_AGAINST_ONE = Signature(
    "iou",
    {"candidates": Array(("N", 2), torch.float32), "gt": Array((2,), torch.float32)},
    {"out": Array(("N",))},
    ("gt", "candidates", "out", 1, 1, "N", MEASURES["hull_iou"], False),
    differentiable=True,
).road


def iou(candidates: Tensor, gt: Tensor) -> Tensor:
    """The (N,) intersection over hull of (N, 2) candidates with one (2,) span, which is first rounded to float32."""
    if _native.is_eager() and (results := _AGAINST_ONE(candidates, gt)):
        return results[0]
    spans = _tensors.times("mmn.iou", "candidates", candidates)
    gt = _tensors.floating("mmn.iou", "gt", gt).float()
    if gt.shape != (2,):
        if gt.ndim != 1 or len(gt) < 2:
            raise ValueError(f"mmn.iou: gt has shape {tuple(gt.shape)}, expected (2,).")
        gt = gt[:2]
    return overlap(gt.to(spans).unsqueeze(0), spans, "hull_iou", paired=False)[0]


def nms(moments: Tensor, scores: Tensor, thresh: float) -> Tensor:
    """The (K, 2) moments, best first, whose `iou` with every better one that was kept is at most `thresh`.

    >>> nms(torch.tensor([[0.0, 10.0], [1.0, 10.0], [20.0, 30.0]]), torch.tensor([0.8, 0.9, 0.3]), 0.5)
    tensor([[ 1., 10.],
            [20., 30.]])
    """
    spans = _tensors.times("mmn.nms", "moments", moments)
    keys = _tensors.floating("mmn.nms", "scores", scores)
    _tensors.check_one_per_span("mmn.nms", "scores", scores, spans)
    if scores.dtype != spans.dtype:
        keys = _ranks(scores, spans.dtype)
    picks, _ = suppress("mmn.nms", spans, keys, spans.shape[0], Rule("hull_narrowed", thresh))
    return moments.index_select(0, picks)


def _ranks(scores: Tensor, dtype: torch.dtype) -> Tensor:
    """Scores of `dtype` in the same order: a cast could merge them, and wider spans would round differently."""
    places = scores.argsort(descending=True, stable=True).argsort()
    return (-places).to(dtype).masked_fill(scores.isnan(), math.nan)
