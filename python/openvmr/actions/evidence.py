"""Evidential classification: logits as the evidence of a Dirichlet distribution, and its balanced loss."""

import torch
from torch import Tensor, nn

LOGIT_LIMIT = 10.0  # Bounds a class's evidence, so that sums of it stay finite.


def concentrations(logits: Tensor) -> Tensor:
    return logits.clamp(-LOGIT_LIMIT, LOGIT_LIMIT).exp() + 1


def beliefs(logits: Tensor) -> tuple[Tensor, Tensor]:
    """(..., K) probabilities and the (...) uncertainty, which is near 1 where no class has evidence."""
    alpha = concentrations(logits)
    strength = alpha.sum(-1)
    return alpha / strength[..., None], logits.shape[-1] / strength


def evidential_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """(N,) negative log-likelihoods of the labels under (N, K) logits."""
    alpha = concentrations(logits)
    return alpha.sum(1).log() - alpha.gather(1, labels[:, None])[:, 0].log()


def iou_calibration(logits: Tensor, tiou: Tensor) -> Tensor:
    """The mean cross-entropy that pulls each anchor's certainty towards its segment's temporal IoU (`iouc`)."""
    evidence = logits.clamp(-LOGIT_LIMIT, LOGIT_LIMIT).exp().mean(-1)  # The odds of certainty: 1 - u = e / (1 + e).
    return (evidence.log1p() - tiou.clamp(min=1e-3) * evidence.log()).mean()


class ImportanceBalance(nn.Module):
    """Momentum importance balancing (`mib`): weights an anchor by the mean importance of those of a like gradient."""

    importance: Tensor

    def __init__(self, momentum: float = 0.99, bins: int = 50) -> None:
        super().__init__()
        self.momentum = momentum
        self.register_buffer("importance", torch.ones(bins))

    @torch.no_grad()
    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Update the running means with (N, K) logits and (N,) labels, and return the (N,) weights."""
        alpha, count = concentrations(logits), len(self.importance)
        gradient = (1 / alpha.gather(1, labels[:, None])[:, 0] - logits.shape[1] / alpha.sum(1)).abs()
        bins = (count * gradient).nan_to_num().ceil().clamp(1, count).long() - 1
        importance = (gradient * logits.abs().sum(1)).to(self.importance.dtype)
        means = self.importance.scatter_reduce(0, bins, importance, "mean", include_self=False)
        return self.importance.lerp_(means, 1 - self.momentum)[bins]
