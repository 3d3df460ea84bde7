"""NMS as other codebases want it: one list of spans in, no padding out, and an error for a malformed span.

Each function gives the picks' int64 indices, in the order picked, and the score that each had then.
"""

import functools
import math
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from openvmr_ext import _native, _registry
from openvmr_ext._checks import promoted
from openvmr_ext._signature import Array, Number, Road, Signature
from openvmr_ext.compat._arrays import times, working_dtype
from openvmr_ext.nms import MAX_SPANS, rule_fields


class Rule(NamedTuple):
    """The fields of `NmsArgs` in csrc/core/nms.h that tell one codebase's NMS from another's."""

    formula: str
    threshold: float
    decay: str = "remove"
    sigma: float = 1.0
    min_score: float = -math.inf
    slope: float = 0.0


@functools.lru_cache(maxsize=64)
def next_value(value: float, towards: float, dtype: torch.dtype) -> float:
    """The neighbour of `value` once rounded to `dtype`, which turns `>=` into `>` and back."""
    kind = np.float64 if dtype == torch.float64 else np.float32
    return float(np.nextafter(kind(value), kind(towards)))


@functools.cache
def signature(formula: str, decay: str, fills_rows: bool = False) -> Signature:
    """The CPU kernel on one list. With `fills_rows`, a last argument receives each pick's start, end and score."""
    numbers, rule = rule_fields("nms", formula, decay)
    spans = {"spans": Array(("N", 2)), "scores": Array(("N",)), "labels": Array(("N",), torch.int64, optional=True)}
    takes: dict[str, Array | Number] = {**spans, "top_k": Number(0, whole=True), **numbers}
    takes |= {"rows": Array(("N", 3))} if fills_rows else {}
    gives = {"picks": Array(("top_k",), torch.int64), "kept": Array(("top_k",)), "tallies": Array((2,), torch.int64)}
    fields = *spans, None, *gives, "rows" if fills_rows else None, 1, "N", "top_k", *rule
    return Signature("nms", takes, gives, fields, {"N": MAX_SPANS})


@functools.cache
def _road(formula: str, decay: str, takes_arrays: bool, fills_rows: bool) -> Road:
    """It answers in NumPy, which allocates and slices several times faster than torch does."""
    return signature(formula, decay, fills_rows).make_road(takes_arrays, gives_arrays=True)


def on_short_road(
    takes_arrays: bool, spans: Any, scores: Any, labels: Any, top_k: int, rule: Rule, *rows: Tensor
) -> tuple[ndarray, ndarray] | None:
    """None unless the call is plain, on the CPU, and free of malformed spans. `top_k` must not be above N."""
    formula, threshold, decay, sigma, min_score, slope = rule
    road = _road(formula, decay, takes_arrays, bool(rows))
    if not (results := road(spans, scores, labels, top_k, threshold, slope, sigma, min_score, *rows)):
        return None
    picks, kept, tallies = results
    count, malformed = tallies.tolist()
    return None if malformed else (picks, kept) if count == top_k else (picks[:count], kept[:count])


def suppress_rows(op: str, rows: ndarray, scores: ndarray, top_k: int, rule: Rule) -> tuple[ndarray, ndarray]:
    """For a table of N rows that begin with a span, and N scores."""
    top_k = _capped(top_k, len(rows))
    if found := on_short_road(True, rows[:, :2], scores, None, top_k, rule):
        return found
    dtype = working_dtype(rows.dtype)
    spans, scores, rule = times(rows, dtype), np.ascontiguousarray(scores, dtype), _in_floats(rule)
    if found := on_short_road(True, spans, scores, None, top_k, rule):
        return found
    picks, kept = _kernel(op, torch.from_numpy(spans.copy()), torch.from_numpy(scores.copy()), None, top_k, *rule)
    return picks.numpy(), kept.numpy()


def suppress(
    op: str, spans: Tensor, scores: Tensor, top_k: int, rule: Rule, labels: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """For (N, 2) spans, (N,) scores and (N,) int64 labels, on any device. `top_k` must not be above N."""
    if _native.is_eager() and (found := on_short_road(False, spans, scores, labels, top_k, rule)):
        return torch.from_numpy(found[0]), torch.from_numpy(found[1])
    if spans.requires_grad or scores.requires_grad:
        spans, scores = spans.detach(), scores.detach()
    return _trimmed(op, *promoted(spans, scores), labels, top_k, *rule)


def _capped(top_k: int, n: int) -> int:
    return n if top_k > n else int(top_k) if top_k > 0 else 0


def _in_floats(rule: Rule) -> Rule:
    return Rule(*(value if isinstance(value, str) else float(value) for value in rule))  # type: ignore[arg-type]


def _refuse(op: str, spans: Tensor, scores: Tensor) -> NoReturn:
    index = int((~spans.isfinite().all(1) | scores.isnan()).nonzero()[0])
    found = f"span {index} is {spans[index].tolist()} with score {scores[index].item()}"
    raise ValueError(f"{op}: {found}, expected finite times and a score that is not NaN.")


def _kernel(
    op: str, spans: Tensor, scores: Tensor, labels: Tensor | None, top_k: int, *rule: Any
) -> tuple[Tensor, Tensor]:
    formula, threshold, decay, sigma, min_score, slope = rule
    top_k = _capped(top_k, scores.numel())
    if found := on_short_road(False, spans, scores, labels, top_k, Rule(*rule)):
        return torch.from_numpy(found[0]), torch.from_numpy(found[1])
    signature(formula, decay).check(op, spans, scores, labels, top_k, threshold, slope, sigma, min_score)
    labels = None if labels is None else labels[None]
    picks, kept = torch.ops.openvmr.soft_nms(
        spans[None], scores[None], top_k, threshold, labels, None, decay, sigma, min_score, formula, slope
    )
    # One wait for the device.
    count, malformed = torch.stack([(picks >= 0).sum(), (~spans.isfinite()).sum() + scores.isnan().sum()]).tolist()
    if malformed:
        _refuse(op, spans, scores)
    return picks[0, :count], kept[0, :count]


def _describe(op: str, spans: Tensor, scores: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    return scores.new_empty(count, dtype=torch.int64), scores.new_empty(count)


_trimmed = _registry.define(
    "trimmed_nms(str op, Tensor spans, Tensor scores, Tensor? labels, SymInt top_k, "
    "str formula, float threshold, str decay, float sigma, float min_score, float slope) -> (Tensor, Tensor)",
    _kernel,
    _describe,
)
