"""Positive-unlabeled selection and its loss."""

import torch
import torch.nn.functional as F
from torch import Tensor


def pu_negatives(scores: Tensor, positive: Tensor, count: Tensor | None = None, valid: Tensor | None = None) -> Tensor:
    unlabeled = ~positive if valid is None else valid & ~positive
    if count is None:
        count = (positive if valid is None else valid & positive).sum()
    order = scores.flatten().argsort(stable=True)  # NaN sorts last
    eligible = unlabeled.flatten()[order]
    chosen = eligible & (eligible.cumsum(0) <= count)
    return torch.empty_like(chosen).scatter(0, order, chosen).view(scores.shape)


def pu_loss(
    logits: Tensor,
    positive: Tensor,
    count: Tensor | None = None,
    valid: Tensor | None = None,
    reduction: str = "balanced",
) -> tuple[Tensor, Tensor]:
    """The loss, and its gradient with respect to the logits."""
    negative = pu_negatives(logits.detach(), positive, count, valid)
    if valid is not None:
        positive = positive & valid
    used = positive | negative
    if reduction == "balanced":
        shares = torch.where(positive, positive.sum(), negative.sum())
    else:
        shares = used.sum() if reduction == "mean" else used.new_ones((), dtype=torch.int64)
    weights = used.to(logits.dtype) / shares.clamp(min=1)
    wrongness = torch.where(positive, -logits, logits).where(used, 0)
    slopes = weights * wrongness.detach().sigmoid()
    return (weights * -F.logsigmoid(-wrongness)).sum(), torch.where(positive, -slopes, slopes).contiguous()
