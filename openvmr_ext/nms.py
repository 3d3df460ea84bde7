"""Batched greedy non-maximum suppression, hard and soft."""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from openvmr_ext import _native, _registry, reference
from openvmr_ext._checks import check_choice, check_like, check_spans, promoted, widened
from openvmr_ext._registry import dense

#: The values of `Formula` in csrc/core/span.h, and of `Decay` in csrc/core/nms.h.
FORMULAS = {"sum": 0, "hull": 1, "chain": 2, "chain_swapped": 3, "padded": 4, "floored": 5, "hull_narrowed": 6}
DECAYS = {"remove": 0, "linear": 1, "gaussian": 2, "zero": 3}
MAX_SPANS = 10_000_000
MIN_SIGMA = 1e-30  # the kernels multiply by its reciprocal, which must be finite in float32

_INTEGERS = (torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)


def temporal_nms(
    spans: Tensor,
    scores: Tensor,
    threshold: float,
    top_k: int,
    *,
    labels: Tensor | None = None,
    valid: Tensor | None = None,
) -> Tensor:
    """Pick the best spans of each video, skipping those that overlap an earlier pick.

    A span with a NaN score or a time that is not finite is never picked, and suppresses nothing.

    Args:
        spans: (B, N, 2) start and end times, in any one unit.
        scores: (B, N). Among equal scores the lower index wins, on every device.
        threshold: a span is skipped when its IoU with a pick is above this.
        top_k: the most picks per video. Pass N to keep all.
        labels: (B, N) integers. A pick then suppresses only spans with its own label.
        valid: (B, N) bool, false for the padding of a ragged batch.

    Returns:
        (B, top_k) int64 indices into N, best first, padded with -1.

    >>> spans = torch.tensor([[[0.0, 10.0], [1.0, 10.0], [20.0, 30.0]]])
    >>> temporal_nms(spans, torch.tensor([[0.8, 0.9, 0.3]]), 0.5, top_k=3)
    tensor([[ 1,  2, -1]])
    """
    spans, scores, labels = _prepared("temporal_nms", spans, scores, labels)
    return _hard(spans, scores, threshold, top_k, labels, valid)


def soft_nms(
    spans: Tensor,
    scores: Tensor,
    top_k: int,
    *,
    method: Literal["gaussian", "linear"] = "gaussian",
    sigma: float = 0.5,
    threshold: float = 0.3,
    min_score: float = -math.inf,
    labels: Tensor | None = None,
    valid: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Pick the best spans of each video, lowering the scores of those that overlap an earlier pick.

    `spans`, `scores`, `top_k`, `labels`, `valid`, ties and NaN are as in `temporal_nms`. A negative score is divided by
    the factor below, so it falls too. Scores near 0 hardly move, so probabilities suit better than logits.

    Args:
        method: "gaussian" multiplies a score by exp(-IoU² / sigma); "linear" by 1 - IoU, if IoU is above `threshold`.
        min_score: a span is dropped once its score is below this. By default none is dropped.

    Returns:
        (B, top_k) int64 indices into N, best first, padded with -1; and the picks' decayed scores, padded with 0.

    >>> spans = torch.tensor([[[0.0, 10.0], [0.0, 5.0], [20.0, 30.0]]])
    >>> soft_nms(spans, torch.tensor([[0.9, 0.8, 0.5]]), top_k=3, method="linear")
    (tensor([[0, 2, 1]]), tensor([[0.9000, 0.5000, 0.4000]]))
    """
    check_choice("soft_nms", "method", method, ("gaussian", "linear"))
    spans, scores, labels = _prepared("soft_nms", spans, scores, labels)
    threshold = threshold if method == "linear" else 0.0
    return _soft(spans, scores, top_k, threshold, labels, valid, method, sigma, min_score, "sum", 0.0)


def _prepared(op: str, spans: Tensor, scores: Tensor, labels: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    spans, scores = promoted(widened(op, "spans", spans), widened(op, "scores", scores))
    return spans, scores, labels.long() if isinstance(labels, Tensor) and labels.dtype in _INTEGERS else labels


def check_rule(op: str, threshold: float, decay: str, sigma: float, min_score: float, formula: str) -> None:
    check_choice(op, "decay", decay, DECAYS)
    check_choice(op, "formula", formula, FORMULAS)
    if math.isnan(threshold) or math.isnan(min_score):
        raise ValueError(f"{op}: threshold is {threshold} and min_score is {min_score}, expected numbers.")
    if decay == "gaussian" and not sigma >= MIN_SIGMA:
        raise ValueError(f"{op}: sigma is {sigma}, expected {MIN_SIGMA} or more.")


def check_size(op: str, n: int, top_k: int) -> None:
    """A tracer's symbolic sizes pass, since comparing would bound them. They are checked when the graph runs."""
    if type(n) is int and n > MAX_SPANS:
        raise ValueError(f"{op}: a video has {n:,} spans, above the limit of {MAX_SPANS:,}.")
    if type(top_k) is int and top_k > MAX_SPANS:
        raise ValueError(f"{op}: top_k is {top_k:,}, above the limit of {MAX_SPANS:,}. To keep all, pass {n}.")


def _allocate_picks(
    op: str, spans: Tensor, scores: Tensor, top_k: int, labels: Tensor | None, valid: Tensor | None
) -> Tensor:
    check_spans(op, "spans", spans, "(B, N, 2)", spans.ndim == 3)
    batch, n, _ = spans.shape
    device = spans.device
    check_like(op, "scores", scores, (batch, n), spans.dtype, device)
    check_like(op, "labels", labels, (batch, n), torch.int64, device)
    check_like(op, "valid", valid, (batch, n), torch.bool, device)
    if top_k < 0:
        raise ValueError(f"{op}: top_k is {top_k}, expected 0 or more. To keep all, pass the number of spans.")
    check_size(op, n, top_k)
    return torch.empty(batch, top_k, dtype=torch.int64, device=device)


def _select(
    picks: Tensor,
    picked_scores: Tensor | None,
    spans: Tensor,
    scores: Tensor,
    top_k: int,
    threshold: float,
    labels: Tensor | None,
    valid: Tensor | None,
    decay: str = "remove",
    sigma: float = 1.0,
    min_score: float = -math.inf,
    formula: str = "sum",
    slope: float = 0.0,
) -> Any:
    if not (launch := _native.launcher(spans.device)):
        rule = top_k, threshold, labels, valid, decay, sigma, min_score, formula, slope
        return _registry.run_twin(reference.nms, spans.detach(), scores.detach(), *rule)
    launch(
        "nms", spans.dtype == torch.float64,
        spans.contiguous(), scores.contiguous(), dense(labels), dense(valid), picks, picked_scores, None,
        *scores.shape, top_k, FORMULAS[formula], DECAYS[decay], threshold, slope, sigma, min_score,
    )  # fmt: skip
    return picks, picked_scores


def _allocate_hard(
    spans: Tensor, scores: Tensor, threshold: float, top_k: int, labels: Tensor | None, valid: Tensor | None
) -> Tensor:
    if math.isnan(threshold):
        raise ValueError("temporal_nms: threshold is nan, expected a number.")
    return _allocate_picks("temporal_nms", spans, scores, top_k, labels, valid)


def _kernel_hard(
    spans: Tensor, scores: Tensor, threshold: float, top_k: int, labels: Tensor | None, valid: Tensor | None
) -> Tensor:
    picks = _allocate_hard(spans, scores, threshold, top_k, labels, valid)
    return _select(picks, None, spans, scores, top_k, threshold, labels, valid)[0]


def _allocate_soft(
    spans: Tensor, scores: Tensor, top_k: int, threshold: float, labels: Tensor | None, valid: Tensor | None, *rule: Any
) -> tuple[Tensor, Tensor]:
    check_rule("soft_nms", threshold, *rule[:4])
    picks = _allocate_picks("soft_nms", spans, scores, top_k, labels, valid)
    return picks, scores.new_empty(picks.shape)


def _kernel_soft(*args: Any) -> tuple[Tensor, Tensor]:
    return _select(*_allocate_soft(*args), *args)


_hard = _registry.define(
    "temporal_nms(Tensor spans, Tensor scores, float threshold, SymInt top_k, Tensor? labels, Tensor? valid) -> Tensor",
    _kernel_hard,
    _allocate_hard,
)
_soft = _registry.define(
    "soft_nms(Tensor spans, Tensor scores, SymInt top_k, float threshold, Tensor? labels, Tensor? valid, "
    "str decay, float sigma, float min_score, str formula, float slope) -> (Tensor, Tensor)",
    _kernel_soft,
    _allocate_soft,
)
_registry.not_differentiable(_soft)
