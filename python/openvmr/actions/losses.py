"""What each anchor should predict, and the loss of each method."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from openvmr.actions.evidence import evidential_losses, iou_calibration
from openvmr.actions.network import Outputs, Stage, around
from openvmr.actions.recipe import ActionRecipe
from openvmr.training.batches import mean_over
from openvmr_ext import paired_temporal_iou, pu_loss, temporal_iou

REFINED_TIOU = 0.5  # The temporal IoU (tIoU) at which a coarse segment is a positive of the second stage.
_BACKGROUND_SHARE = 0.25  # The focal loss's weight for the background; actions have the rest.
Weigher = Callable[[Tensor, Tensor], Tensor]


class Targets(NamedTuple):
    """For each of (B, A) anchors. `labels` and the (B, A, 2) `offsets` mean something only where `coarse` is true.

    `coarse` and `refined` mark each stage's positives, and `tiou` is how well the coarse segment is placed.
    """

    labels: Tensor
    offsets: Tensor
    tiou: Tensor
    coarse: Tensor
    refined: Tensor


@torch.no_grad()
def assign_targets(anchors: Tensor, offsets: Tensor, segments: Tensor, labels: Tensor) -> Targets:
    """Give each anchor the shortest action that it lies in.

    Args:
        anchors, offsets: (A,) positions and the (B, A, 2) coarse prediction, in rows.
        segments, labels: the (B, M, 2) actions of each window and their (B, M) classes. Padding is [0, 0].
    """
    starts, ends = segments[:, None].unbind(-1)
    inside = (starts <= anchors[:, None]) & (anchors[:, None] <= ends)
    shortest, chosen = (ends - starts).where(inside, math.inf).min(2)
    positive = shortest.isfinite()
    overlaps = temporal_iou(around(anchors, offsets), segments)
    tiou = overlaps.gather(2, chosen[..., None])[..., 0].where(positive, overlaps.amax(2))
    start, end = segments.gather(1, chosen[..., None].expand(-1, -1, 2)).unbind(-1)
    distances = torch.stack([anchors - start, end - anchors], -1)
    return Targets(labels.gather(1, chosen), distances, tiou, positive, positive & (tiou >= REFINED_TIOU))


def offset_tiou(a: Tensor, b: Tensor) -> Tensor:
    """The tIoU of (..., 2) pairs of distances to the start and the end, both from one anchor."""
    signs = a.new_tensor([-1.0, 1.0])
    return paired_temporal_iou(a * signs, b * signs)


def focal_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """(N,) losses of (N, K + 1) logits. Column and label 0 are the background."""
    right = logits.softmax(1).gather(1, labels[:, None])[:, 0] + 1e-6
    return -torch.where(labels == 0, _BACKGROUND_SHARE, 1 - _BACKGROUND_SHARE) * (1 - right).square() * right.log()


def actionness_loss(logits: Tensor, positive: Tensor, rho: float = 1.0) -> Tensor:
    """Cross-entropy on the positives and on the lowest-scoring unlabelled anchors, at most `rho` of them."""
    positives = positive.sum()
    count = positives.minimum((rho * (positive.numel() - positives).double()).long()) - 1
    return pu_loss(logits, positive, count=count.where(count > 0, positive.numel()), reduction="mean")


def _class_loss(stage: Stage, labels: Tensor, positive: Tensor, recipe: ActionRecipe, weigh: Weigher | None) -> Tensor:
    if stage.actionness is None:
        logits, labels = stage.logits.flatten(0, 1), ((labels + 1) * positive).flatten()
    else:
        logits, labels = stage.logits[positive], labels[positive]
    losses = evidential_losses(logits, labels) if recipe.evidential else focal_losses(logits, labels)
    return (losses * weigh(logits, labels) if weigh else losses).sum() / positive.sum().clamp(min=1)


def detection_losses(
    outputs: Outputs, targets: Targets, recipe: ActionRecipe, weigh: Weigher | None = None
) -> dict[str, Tensor]:
    """Each term unweighted, and their weighted sum as `loss`. `weigh` gives the anchors' weights in the class loss."""
    offsets = outputs.offsets.detach()
    wanted_delta = (targets.offsets - offsets) / offsets.mean(-1, keepdim=True).clamp(min=1e-6)
    wanted_quality = offset_tiou(outputs.refined_offsets.detach(), targets.offsets)
    quality = F.binary_cross_entropy_with_logits(outputs.quality, wanted_quality, reduction="none")
    terms = {
        "loc_coarse": mean_over(1 - offset_tiou(outputs.offsets, targets.offsets), targets.coarse),
        "loc_refined": mean_over((outputs.delta - wanted_delta).abs().sum(-1), targets.refined),
        "quality": mean_over(quality, targets.coarse),
    }
    stages = ("coarse", outputs.coarse, targets.coarse), ("refined", outputs.refined, targets.refined)
    for name, stage, positive in stages:
        terms[f"cls_{name}"] = _class_loss(stage, targets.labels, positive, recipe, weigh)
        if stage.actionness is not None:
            terms[f"act_{name}"] = actionness_loss(stage.actionness, positive, recipe.rho)
    if recipe.iouc:
        terms["iouc"] = iou_calibration(outputs.refined.logits, targets.tiou)
    weights = {"cls": recipe.class_weight, "iouc": recipe.class_weight, "loc": recipe.location_weight}
    weighted = [weights.get(name.partition("_")[0], 1.0) * term for name, term in terms.items()]
    return {"loss": torch.stack(weighted).sum(), **terms}
