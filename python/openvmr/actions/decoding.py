"""From the network's outputs to a video's detections."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from openvmr.actions.evidence import beliefs
from openvmr.actions.network import Outputs, Stage, around
from openvmr.actions.openmax import OpenMax
from openvmr.common.timeline import Timeline
from openvmr.formats.detections import Detections
from openvmr_ext import soft_nms

LEAST_ACTIONNESS, LEAST_SCORE = 0.5, 0.01  # What an anchor must exceed to be a candidate.
SIGMA, LEAST_DECAYED_SCORE, MOST_PER_CLASS = 0.5, 0.001, 5000  # Of soft non-maximum suppression.


class Decoded(NamedTuple):
    """For N anchors: (N, 2) seconds, (N, K) scores, and (N,) uncertainty and actionness, 0 if the method has none.

    `action` (N,) is false for the background and for segments that are empty or outside the video.
    """

    segments: Tensor
    scores: Tensor
    uncertainty: Tensor
    actionness: Tensor
    action: Tensor


def _classify(stage: Stage, evidential: bool, openmax: OpenMax | None) -> tuple[Tensor, Tensor]:
    """Probabilities of the action classes, and the uncertainty. Without actionness, logit 0 is the background's."""
    if evidential:
        probabilities, uncertainty = beliefs(stage.logits)
    else:
        probabilities = openmax(stage.logits[..., 1:], stage.features) if openmax else stage.logits.softmax(-1)
        uncertainty = torch.zeros_like(probabilities[..., 0])
    return probabilities[..., int(stage.actionness is None) :], uncertainty


def decode(
    outputs: Outputs,
    anchors: Tensor,
    starts: Tensor,
    window: int,
    timeline: Timeline,
    *,
    evidential: bool = True,
    openmax: Sequence[OpenMax | None] = (None, None),
) -> Decoded:
    """Average the two stages of the windows that begin at the (B,) rows `starts`. `openmax` has one for each stage."""
    rows = around(anchors, outputs.refined_offsets).clamp_(0, window).double() + starts[:, None, None]
    segments = timeline.to_seconds(rows)
    action = (segments[..., 0] < segments[..., 1]) & (rows[..., 0] < timeline.rows)
    coarse_classes, coarse_uncertainty = _classify(outputs.coarse, evidential, openmax[0])
    refined_classes, refined_uncertainty = _classify(outputs.refined, evidential, openmax[1])
    weight = outputs.quality.sigmoid()
    if outputs.coarse.actionness is None or outputs.refined.actionness is None:
        actionness = torch.zeros_like(weight)
    else:
        actionness = outputs.coarse.actionness.sigmoid().lerp_(outputs.refined.actionness.sigmoid(), 0.5)
        action &= actionness > LEAST_ACTIONNESS
        weight *= actionness
    scores = coarse_classes.lerp(refined_classes, 0.5).mul_(weight[..., None])
    parts = segments, scores, coarse_uncertainty.lerp(refined_uncertainty, 0.5), actionness, action
    return Decoded(*(part.flatten(0, 1) for part in parts))


def suppress(
    decoded: Decoded, classes: Sequence[str], nms: Callable[..., tuple[Tensor, Tensor]] = soft_nms
) -> Detections:
    """Gaussian soft-NMS within each class, over all of a video's windows. The result is best first."""
    scores = decoded.scores.T.contiguous()
    valid = (scores > LEAST_SCORE).logical_and_(decoded.action)
    spans, most = decoded.segments.float().expand(len(scores), -1, -1), min(MOST_PER_CLASS, scores.shape[1])
    picked = nms(spans, scores, most, method="gaussian", sigma=SIGMA, min_score=LEAST_DECAYED_SCORE, valid=valid)

    picks, decayed, segments, uncertainty, actionness = (
        part.cpu().numpy() for part in (*picked, decoded.segments, decoded.uncertainty, decoded.actionness)
    )
    kept = np.flatnonzero(picks >= 0)
    kept = kept[np.argsort(-decayed.take(kept), kind="stable")]
    anchors = picks.take(kept)
    values = (column.astype(np.float64) for column in (decayed.take(kept), uncertainty[anchors], actionness[anchors]))
    return Detections(tuple(classes), kept // most, segments.take(anchors, 0), *values)
