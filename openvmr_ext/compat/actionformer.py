"""Drop-ins for ActionFormer's `libs.utils.nms` and its compiled module `nms_1d_cpu`.

Spans are (N, 2) and scores (N,), on any device. Results are in float32, or in float64 if either of those is.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from openvmr_ext import _native
from openvmr_ext._checks import FLOATS, promoted
from openvmr_ext.compat import _tensors
from openvmr_ext.compat._suppress import Rule, next_value, on_short_road, suppress
from openvmr_ext.iou import overlap

__all__ = ["batched_nms", "nms", "seg_voting", "softnms"]

_DECAYS = {0: "zero", 1: "linear", 2: "gaussian"}
_BEST_OF_EACH_CLASS = Rule("padded", -math.inf)
_VOTES_AT_ONCE = 1 << 22


def nms(segs: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The int64 indices that hard NMS keeps, best first. An IoU of `iou_threshold` or more suppresses.

    >>> nms(torch.tensor([[0.0, 10.0], [1.0, 10.0], [20.0, 30.0]]), torch.tensor([0.8, 0.9, 0.3]), 0.5)
    tensor([1, 2])
    """
    op = "actionformer.nms"
    spans, scores = _scored_spans(op, segs, scores)
    return suppress(op, spans, scores, spans.shape[0], Rule("padded", _below(iou_threshold, spans)))[0]


def softnms(
    segs: Tensor, scores: Tensor, dets: Tensor, iou_threshold: float, sigma: float, min_score: float, method: int
) -> Tensor:
    """The int64 indices that soft-NMS picks, in that order.

    Args:
        dets: (N, 3). Its first rows receive the picks, as `[start, end, decayed score]`.
        min_score: after each round, a span whose score is below this is dropped. The first pick never is.
        method: 0 multiplies a score by 0, and 1 by 1 - IoU, where the IoU is `iou_threshold` or more. 2 multiplies
            every score by exp(-IoU² / sigma).
    """
    op = "actionformer.softnms"
    if method not in _DECAYS:
        raise ValueError(f"{op}: method is {method!r}, expected 0 (hard), 1 (linear) or 2 (Gaussian).")
    spans, scores = _scored_spans(op, segs, scores)
    n = spans.shape[0]
    rule = Rule("padded", 0.0 if method == 2 else _below(iou_threshold, spans), _DECAYS[method], sigma, min_score)
    # The kernel's answer stands unless it dropped a span that ActionFormer would have let rise, or picked first.
    found = _native.is_eager() and on_short_road(False, spans, scores, None, n, rule, dets)
    if found and len(found[0]) >= (1 if min_score > 0 else n) and dets.is_contiguous():
        return torch.from_numpy(found[0])
    if dets.shape != (n, 3):
        raise ValueError(f"{op}: dets has shape {tuple(dets.shape)}, expected ({n}, 3).")
    if dets.dtype not in FLOATS and not (dets.dtype == segs.dtype and dets.is_floating_point()):
        raise TypeError(f"{op}: dets has dtype {dets.dtype}, which cannot hold the results. Pass {spans.dtype}.")
    picks, kept = _soft(op, spans, scores, None, n, rule)
    dets.detach()[: picks.shape[0]] = torch.cat([spans.detach().index_select(0, picks), kept.unsqueeze(1)], 1)
    return picks


def seg_voting(
    nms_segs: Tensor, all_segs: Tensor, all_scores: Tensor, iou_threshold: float, score_offset: float = 1.5
) -> Tensor:
    """Move each of (K, 2) `nms_segs` to the mean of the `all_segs` whose IoU with it is `iou_threshold` or more.

    The mean is weighted by score times IoU. A span whose weights sum to 0 stays as it is. As in ActionFormer,
    `score_offset` has no effect.
    """
    op = "actionformer.seg_voting"
    voters, scores = _scored_spans(op, all_segs, all_scores)
    spans, voters = promoted(_tensors.times(op, "nms_segs", nms_segs), voters)
    return _voted(spans, voters, scores, iou_threshold)


def batched_nms(
    segs: Tensor,
    scores: Tensor,
    cls_idxs: Tensor,
    iou_threshold: float,
    min_score: float,
    max_seg_num: int,
    use_soft_nms: bool = True,
    multiclass: bool = True,
    sigma: float = 0.5,
    voting_thresh: float = 0.75,
) -> tuple[Tensor, Tensor, Tensor]:
    """The spans, final scores and classes of the best `max_seg_num` picks over all classes, best first.

    Args:
        use_soft_nms: Gaussian `softnms`; or else `nms`, over the scores above `min_score` if that is above 0.
        multiclass: a pick affects only its own class. Otherwise classes are ignored and, if `voting_thresh` is above 0,
            the picks go through `seg_voting`.
    """
    op = "actionformer.batched_nms"
    spans, scores = _scored_spans(op, segs, scores)
    _tensors.check_one_per_span(op, "cls_idxs", cls_idxs, spans)
    if max_seg_num < 0:
        raise ValueError(f"{op}: max_seg_num is {max_seg_num}, expected 0 or more.")
    top_k, labels = min(max_seg_num, spans.shape[0]), None
    if multiclass:
        labels = cls_idxs.unique(return_inverse=True)[1] if cls_idxs.is_floating_point() else cls_idxs.long()
        labels = labels.to(spans.device)

    if use_soft_nms:
        rule = Rule("padded", 0.0, "gaussian", sigma, min_score)
        picks, kept = _soft(op, spans, scores, labels, top_k, rule, by_score=True)
    else:
        floor = -math.inf if min_score <= 0 else next_value(float(min_score), math.inf, spans.dtype)
        rule = Rule("padded", _below(iou_threshold, spans), min_score=floor)
        picks, kept = suppress(op, spans, scores, top_k, rule, labels)

    picked = spans.index_select(0, picks)
    if not multiclass and voting_thresh > 0:
        picked = _voted(picked, spans, scores, voting_thresh)
    return picked, kept, cls_idxs.index_select(0, picks.to(cls_idxs.device))


def _scored_spans(op: str, segs: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    plain = type(segs) is type(scores) is Tensor and segs.dtype is scores.dtype is torch.float32
    if plain and scores.ndim == 1 and segs.shape == (*scores.shape, 2):
        return segs, scores
    spans, scores = _tensors.times(op, "segs", segs), _tensors.floating(op, "scores", scores)
    _tensors.check_one_per_span(op, "scores", scores, spans)
    return promoted(spans, scores)


def _below(threshold: float, spans: Tensor) -> float:
    return next_value(float(threshold), -math.inf, spans.dtype)


def _voted(spans: Tensor, voters: Tensor, scores: Tensor, threshold: float) -> Tensor:
    if spans.shape[0] > 1 and spans.shape[0] * voters.shape[0] > _VOTES_AT_ONCE:
        return torch.cat([_voted(half, voters, scores, threshold) for half in spans.chunk(2)])
    weights = F.threshold(overlap(spans, voters, "iou", paired=False), _below(threshold, spans), 0.0).mul_(scores)
    totals = weights.sum(1, keepdim=True)
    unmoved = totals == 0
    with torch.autocast(spans.device.type, enabled=False):  # which would narrow the times
        means = weights.div_(totals.masked_fill_(unmoved, 1)) @ voters
    return spans.where(unmoved, means)


def _soft(
    op: str, spans: Tensor, scores: Tensor, labels: Tensor | None, top_k: int, rule: Rule, by_score: bool = False
) -> tuple[Tensor, Tensor]:
    """The kernel applies `min_score` from the start, and ActionFormer only after the first round of each class."""
    picks, kept = suppress(op, spans, scores, top_k, rule, labels)
    if top_k == 0 or (rule.min_score > 0 and picks.shape[0] == top_k):
        return picks, kept
    lowest = scores.min().item()
    if lowest >= max(rule.min_score, 0):
        return picks, kept
    if rule.min_score > 0:  # a score below it stays below it, so only the first picks can be missing
        firsts, first_scores = suppress(op, spans, scores, top_k, _BEST_OF_EACH_CLASS, labels)
        missing = first_scores < rule.min_score
        return torch.cat([picks, firsts[missing]])[:top_k], torch.cat([kept, first_scores[missing]])[:top_k]

    everyone = torch.arange(len(scores), device=scores.device)
    classes = [everyone] if labels is None else [everyone[labels == label] for label in labels.unique()]
    parts = [_soft_with_negatives(op, spans.detach(), scores.detach(), members, top_k, rule) for members in classes]
    picks, kept = map(torch.cat, zip(*parts, strict=True))
    order = kept.argsort(descending=True, stable=True)[:top_k] if by_score else slice(None)
    return picks[order], kept[order]


def _soft_with_negatives(
    op: str, spans: Tensor, scores: Tensor, members: Tensor, top_k: int, rule: Rule
) -> tuple[Tensor, Tensor]:
    """One class, with `min_score` at most 0. Decay lifts a negative score, so only the first round drops any span."""
    first = members[scores[members].argmax()]
    duels = torch.stack([first.expand_as(members), members], 1)
    after_first = torch.ops.openvmr.soft_nms(
        spans[duels], scores[duels], 2, rule.threshold, None, None, rule.decay, rule.sigma, -math.inf, rule.formula, 0.0
    )[1][:, 1]
    members = members[(after_first >= rule.min_score) | (members == first)]
    picks, kept = suppress(op, spans[members], scores[members], top_k, rule._replace(min_score=-math.inf))
    return members[picks], kept
