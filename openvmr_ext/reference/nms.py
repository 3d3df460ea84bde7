"""Greedy non-maximum suppression, hard and soft. A score of NaN marks a span that is out of the running."""

import math

import torch
from torch import Tensor

from openvmr_ext.reference.iou import intersection, length, ratio, union


def nms(
    spans: Tensor,
    scores: Tensor,
    top_k: int,
    threshold: float,
    labels: Tensor | None = None,
    valid: Tensor | None = None,
    decay: str = "remove",
    sigma: float = 0.5,
    min_score: float = -math.inf,
    formula: str = "sum",
    slope: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """The picks, padded with -1, and each one's score when it was picked, padded with 0."""
    batch, n = scores.shape
    picks = scores.new_full((batch, top_k), -1, dtype=torch.int64)
    picked_scores = scores.new_zeros(batch, top_k)
    usable = spans.isfinite().all(-1) & (scores >= min_score)
    scores = scores.where(usable if valid is None else usable & valid, math.nan)
    videos = torch.arange(batch, device=scores.device)

    for turn in range(min(top_k, n)):
        best = scores.masked_fill(scores.isnan(), -math.inf).amax(1, keepdim=True)
        found, index = (scores == best).max(1)  # the first of equals
        if not found.any():
            break
        picks[:, turn] = index.where(found, -1)
        picked_scores[:, turn] = best[:, 0].where(found, 0)

        pick = spans[videos, index, None]
        if formula == "hull_narrowed":
            pick = pick.float().to(spans.dtype)
        shared = intersection(pick, spans)
        iou = ratio(shared, union(formula, pick, spans, shared))
        hit = iou > (threshold + slope * length(pick) if slope else threshold)
        if labels is not None:
            hit &= labels == labels[videos, index, None]
        weight = _weight(decay, iou, sigma)
        divided = (scores < 0) & (formula == "sum")  # other codebases' formulas come with their plain product
        scores = torch.where(hit, torch.where(divided, scores / weight, scores * weight), scores)
        scores = scores.where(scores >= min_score, math.nan)
        scores[videos, index] = math.nan
    return picks, picked_scores


def _weight(decay: str, iou: Tensor, sigma: float) -> Tensor | float:
    match decay:
        case "linear":
            return 1 - iou
        case "gaussian":
            return torch.exp(-(iou * iou) / sigma)
        case "zero":
            return 0.0
        case _:
            return math.nan
