"""Batched greedy non-maximum suppression, hard and soft."""

import functools
import math
from typing import Any, Literal

import torch
from torch import Tensor

from openvmr_ext import _native, _registry, reference
from openvmr_ext._checks import check_choice, promoted, widened
from openvmr_ext._signature import Array, Number, Signature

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
    if _native.is_eager() and (results := _HARD.road(spans, scores, labels, valid, top_k, threshold)):
        return results[0]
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
    threshold = threshold if method == "linear" else 0.0
    if _native.is_eager() and (road := _SOFT_ROADS.get(method)):  # noqa: SIM102
        if results := road(spans, scores, labels, valid, top_k, threshold, 0.0, sigma, min_score):
            return results
    check_choice("soft_nms", "method", method, _SOFT_ROADS)
    spans, scores, labels = _prepared("soft_nms", spans, scores, labels)
    return _soft(spans, scores, top_k, threshold, labels, valid, method, sigma, min_score, "sum", 0.0)


def _prepared(op: str, spans: Tensor, scores: Tensor, labels: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    spans, scores = promoted(widened(op, "spans", spans), widened(op, "scores", scores))
    return spans, scores, labels.long() if isinstance(labels, Tensor) and labels.dtype in _INTEGERS else labels


def rule_fields(op: str, formula: str, decay: str) -> tuple[dict[str, Number], tuple[Any, ...]]:
    """The numbers that a rule takes, and the last fields of `NmsArgs`."""
    check_choice(op, "decay", decay, DECAYS)
    check_choice(op, "formula", formula, FORMULAS)
    sigma = Number(MIN_SIGMA) if decay == "gaussian" else Number()
    numbers = {"threshold": Number(), "slope": Number(), "sigma": sigma, "min_score": Number()}
    return numbers, (FORMULAS[formula], DECAYS[decay], *numbers)


_BATCH: dict[str, Array | Number] = {
    "spans": Array(("B", "N", 2)),
    "scores": Array(("B", "N")),
    "labels": Array(("B", "N"), torch.int64, optional=True),
    "valid": Array(("B", "N"), torch.bool, optional=True),
    "top_k": Number(0, MAX_SPANS, whole=True, advice=" To keep all, pass {N}."),
}
_INPUTS, _SIZES = ("spans", "scores", "labels", "valid"), ("B", "N", "top_k")
_PICKS = {"picks": Array(("B", "top_k"), torch.int64)}
_HARD = Signature(
    "nms",
    _BATCH | {"threshold": Number()},
    _PICKS,
    (*_INPUTS, "picks", None, None, None, *_SIZES, FORMULAS["sum"], DECAYS["remove"], "threshold", 0.0, 1.0, -math.inf),
    {"N": MAX_SPANS},
)


@functools.cache
def _soft_signature(formula: str, decay: str) -> Signature:
    (numbers, rule), gives = rule_fields("soft_nms", formula, decay), _PICKS | {"kept": Array(("B", "top_k"))}
    return Signature("nms", {**_BATCH, **numbers}, gives, (*_INPUTS, *gives, None, None, *_SIZES, *rule), _HARD.limits)


_SOFT_ROADS = {method: _soft_signature("sum", method).road for method in ("gaussian", "linear")}


def _allocate_hard(spans: Tensor, scores: Tensor, threshold: float, top_k: int, *masks: Tensor | None) -> Tensor:
    return _HARD.allocate("temporal_nms", spans, scores, *masks, top_k, threshold)[0]


def _kernel_hard(spans: Tensor, scores: Tensor, threshold: float, top_k: int, *masks: Any) -> Tensor:
    def twin() -> Tensor:
        return reference.nms(spans.detach(), scores.detach(), top_k, threshold, *masks)[0]

    return _registry.run(_HARD, "temporal_nms", spans, scores, *masks, top_k, threshold, twin=twin)[0]


def _soft_call(spans: Tensor, scores: Tensor, *rest: Any) -> tuple[Signature, tuple[Any, ...]]:
    """From the registered op's arguments to the kernel's."""
    top_k, threshold, labels, valid, decay, sigma, min_score, formula, slope = rest
    return _soft_signature(formula, decay), (spans, scores, labels, valid, top_k, threshold, slope, sigma, min_score)


def _allocate_soft(*given: Any) -> tuple[Tensor, ...]:
    signature, arguments = _soft_call(*given)
    return signature.allocate("soft_nms", *arguments)


def _kernel_soft(spans: Tensor, scores: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    signature, arguments = _soft_call(spans, scores, *rest)
    twin = functools.partial(reference.nms, spans.detach(), scores.detach(), *rest)
    return _registry.run(signature, "soft_nms", *arguments, twin=twin)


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
