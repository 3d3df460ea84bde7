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
from openvmr_ext._checks import check_like, check_spans, promoted
from openvmr_ext.compat._arrays import CPU, FLOAT32, FLOAT64, times, working_dtype
from openvmr_ext.nms import DECAYS, FORMULAS, check_rule, check_size

_Array = Tensor | ndarray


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


def suppress_rows(op: str, rows: ndarray, scores: ndarray, top_k: int, rule: Rule) -> tuple[ndarray, ndarray]:
    """For a table of N rows that begin with a span, and N scores."""
    dtype = working_dtype(rows.dtype)
    spans, scores = times(rows, dtype), np.ascontiguousarray(scores, dtype)
    top_k = _checked_cap(op, len(spans), top_k, *rule)
    if _native.is_cpu(launch := _native.launcher(CPU)):
        return _on_host(launch, op, spans, scores, None, top_k, *rule)
    picks, kept = _on_device(op, torch.from_numpy(spans.copy()), torch.from_numpy(scores.copy()), None, top_k, *rule)
    return picks.numpy(), kept.numpy()


def suppress(
    op: str, spans: Tensor, scores: Tensor, top_k: int, rule: Rule, labels: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """For (N, 2) spans, (N,) scores and (N,) int64 labels, on any device."""
    if spans.requires_grad or scores.requires_grad:
        spans, scores = spans.detach(), scores.detach()
    return _trimmed(op, *promoted(spans, scores), labels, top_k, *rule)


def _checked_cap(op: str, n: int, top_k: int, *rule: Any) -> int:
    formula, threshold, decay, sigma, min_score, _ = rule
    check_rule(op, threshold, decay, sigma, min_score, formula)
    check_size(op, n, 0)
    return n if top_k > n else max(int(top_k), 0)


def _refuse(op: str, spans: Tensor, scores: Tensor) -> NoReturn:
    index = int((~spans.isfinite().all(1) | scores.isnan()).nonzero()[0])
    found = f"span {index} is {spans[index].tolist()} with score {scores[index].item()}"
    raise ValueError(f"{op}: {found}, expected finite times and a score that is not NaN.")


def _on_host(
    launch: _native.Launcher, op: str, spans: _Array, scores: _Array, labels: Tensor | None, top_k: int, *rule: Any
) -> tuple[ndarray, ndarray]:
    """Answers in NumPy, which allocates and slices several times faster than torch does."""
    formula, threshold, decay, sigma, min_score, slope = rule
    dtype = FLOAT64 if spans.itemsize == 8 else FLOAT32
    picks, kept, tallies = np.empty(top_k, np.int64), np.empty(top_k, dtype), np.empty(2, np.int64)
    launch(
        "nms", dtype is FLOAT64, spans, scores, labels, None, picks, kept, tallies,
        1, spans.shape[0], top_k, FORMULAS[formula], DECAYS[decay], threshold, slope, sigma, min_score,
    )  # fmt: skip
    count, malformed = tallies.tolist()
    if malformed:
        _refuse(op, *(torch.asarray(values, device=CPU, copy=True) for values in (spans, scores)))
    return picks[:count], kept[:count]


def _on_device(
    op: str, spans: Tensor, scores: Tensor, labels: Tensor | None, top_k: int, *rule: Any
) -> tuple[Tensor, Tensor]:
    formula, threshold, decay, sigma, min_score, slope = rule
    labels = None if labels is None else labels[None]
    picks, kept = torch.ops.openvmr.soft_nms(
        spans[None], scores[None], top_k, threshold, labels, None, decay, sigma, min_score, formula, slope
    )
    # One wait for the device.
    count, malformed = torch.stack([(picks >= 0).sum(), (~spans.isfinite()).sum() + scores.isnan().sum()]).tolist()
    if malformed:
        _refuse(op, spans, scores)
    return picks[0, :count], kept[0, :count]


def _kernel(
    op: str, spans: Tensor, scores: Tensor, labels: Tensor | None, top_k: int, *rule: Any
) -> tuple[Tensor, Tensor]:
    check_spans(op, "spans", spans, "(N, 2)", spans.ndim == 2)
    n, device = spans.shape[0], spans.device
    check_like(op, "scores", scores, (n,), spans.dtype, device)
    check_like(op, "labels", labels, (n,), torch.int64, device)
    top_k = _checked_cap(op, n, top_k, *rule)
    if not _native.is_cpu(launch := _native.launcher(device)):
        return _on_device(op, spans, scores, labels, top_k, *rule)
    picks, kept = _on_host(launch, op, spans.contiguous(), scores.contiguous(), _registry.dense(labels), top_k, *rule)
    return torch.from_numpy(picks), torch.from_numpy(kept)


def _describe(op: str, spans: Tensor, scores: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    return scores.new_empty(count, dtype=torch.int64), scores.new_empty(count)


_trimmed = _registry.define(
    "trimmed_nms(str op, Tensor spans, Tensor scores, Tensor? labels, SymInt top_k, "
    "str formula, float threshold, str decay, float sigma, float min_score, float slope) -> (Tensor, Tensor)",
    _kernel,
    _describe,
)
