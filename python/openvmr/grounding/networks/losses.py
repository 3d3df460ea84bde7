"""The losses of the OpenVMR method, and the IoU-quality term that the default recipe adds."""

import torch
from torch import Tensor
from torch.nn import functional as F

from openvmr.grounding.networks.network import Grounding
from openvmr.grounding.networks.proposals import Proposals
from openvmr.grounding.recipes import Recipe
from openvmr.training.batches import mean_over
from openvmr_ext import pu_loss, temporal_iou

POSITIVE_IOU = 0.5
QUALITY_RAMP = 0.4  # The quality target rises from 0 to 1 over this much IoU, up to the recipe's `quality_iou`.
ID_DEVIATIONS = 10  # Log-likelihoods are scaled so that this many deviations, about their median, fill [-1, 0].


def boundary_loss(familiar: Tensor, unfamiliar: Tensor, alpha: float, delta: float) -> Tensor:
    """L2: pull familiar log-likelihoods above their `alpha`-th percentile, and push the others `delta` below it."""
    spread = ID_DEVIATIONS * familiar.detach().std(correction=0).clamp(min=1.0)
    inside, outside = ((values - familiar.detach().median()) / spread - 0.5 for values in (familiar, unfamiliar))
    boundary = inside.detach().quantile(alpha / 100)
    too_low, too_high = (boundary - inside).relu(), (outside - boundary + delta).relu()
    return (too_low * (inside >= -1)).sum() + (too_high * (outside >= -1)).sum()


def matching_loss(match: Tensor, video: Tensor, present: Tensor, temperature: float) -> Tensor:
    """L3: InfoNCE of each present query over the batch's (Q, V) videos. Each video stands in it once."""
    return mean_over(F.cross_entropy(match.float() / temperature, video, reduction="none"), present)


def assign_labels(proposals: Proposals, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For (Q, G, 2) labels padded with [0, 0]: each proposal's best IoU, that label's index, and whether it is
    the best proposal for some label, which makes it positive whatever its IoU.
    """
    overlaps = temporal_iou(proposals.spans, labels) * proposals.valid[..., None]
    iou, nearest = overlaps.max(2)
    best = ((overlaps == overlaps.amax(1, keepdim=True)) & (overlaps > 0)).any(2)
    return iou, nearest, best


def grounding_losses(grounding: Grounding, video: Tensor, labels: Tensor, recipe: Recipe) -> dict[str, Tensor]:
    """Each term, and their weighted sum as `loss`. `labels` are (Q, G, 2) rows; a negative query has only padding."""
    proposals = grounding.proposals
    iou, nearest, best = assign_labels(proposals, labels)
    positive = (iou >= POSITIVE_IOU) | best
    logits = proposals.cosine_logits.float()
    unlabeled = proposals.valid & ~positive
    if recipe.pul:
        bce = pu_loss(logits, positive, valid=proposals.valid)
    else:
        bce = mean_over(F.softplus(-logits), positive) + mean_over(F.softplus(logits), unlabeled)

    query, proposal = positive.nonzero(as_tuple=True)
    spans = proposals.spans[query, proposal]
    wanted = (labels[query, nearest[query, proposal]] - spans) / spans.diff()
    regression = F.smooth_l1_loss(proposals.shifts[query, proposal].float(), wanted, reduction="sum")
    terms = {"bce": (recipe.pu_weight, bce), "regression": (recipe.regression_weight, regression / max(len(query), 1))}

    if grounding.match is not None:
        present = labels[:, 0, 1] > 0
        terms["vqm"] = recipe.vqm_weight, matching_loss(grounding.match, video, present, recipe.vqm_temperature)
    if recipe.quality:
        target = (1 + (iou - recipe.quality_iou) / QUALITY_RAMP).clamp(0, 1).maximum(best / 2)
        errors = F.binary_cross_entropy_with_logits(proposals.logits.float(), target, reduction="none")
        terms["quality"] = 1.0, (errors * proposals.valid).sum() / (target.sum() + len(target))
    total = torch.stack([weight * term for weight, term in terms.values()]).sum()
    return {"loss": total, **{name: term for name, (_, term) in terms.items()}}
