"""The OpenMax baseline: distrust a class as its features stray beyond those that it was trained on."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

TAIL = 20  # How many of a class's greatest distances its Weibull curve is fitted to.
_SHIFT = 10_000.0  # The least distance of a tail is moved here before the fit, as OpenMax's libMR does.
_EUCLIDEAN_SCALE = 200.0  # OpenMax adds the Euclidean distance over this to the cosine distance.

#: Each call passes over the training positives again, as (N, C) features with their (N,) classes.
Positives = Callable[[], Iterable[tuple[Tensor, Tensor]]]


def fit_weibull(logs: Tensor) -> tuple[float, float]:
    """The maximum-likelihood shape and log scale of samples, not all equal, given as float64 logarithms."""
    below = logs - logs.max()
    low, high = -10.0, 60.0
    for _ in range(60):  # Bisect on the log shape: the likelihood's slope falls steadily through 0.
        shape = math.exp((low + high) / 2)
        slope = 1 / shape + below.mean() - (shape * below).softmax(0) @ below
        low, high = ((low + high) / 2, high) if slope > 0 else (low, (low + high) / 2)
    return shape, float(logs.max() + (shape * below).exp().mean().log() / shape)


class OpenMax(nn.Module):
    """One stage's class means, and a Weibull tail of each class's distances. A shape of 0 means that it has none."""

    means: Tensor
    floors: Tensor
    shapes: Tensor
    log_scales: Tensor

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(classes, width))
        for name in ("floors", "shapes", "log_scales"):
            self.register_buffer(name, torch.zeros(classes, dtype=torch.float64))

    def fit(self, positives: Positives) -> None:
        classes = len(self.means)
        sums, counts = torch.zeros_like(self.means, dtype=torch.float64), self.floors.new_zeros(classes)
        for features, labels in positives():
            sums.index_add_(0, labels, features.double())
            counts += labels.bincount(minlength=classes)
        self.means.copy_(sums / counts.clamp(min=1)[:, None])

        tails = self.floors.new_full((classes, TAIL), -math.inf)
        for features, labels in positives():
            own = labels == torch.arange(classes, device=labels.device)[:, None]
            tails = torch.cat([tails, self.distance(features, labels).where(own, -math.inf)], 1).topk(TAIL).values
        for label, padded in enumerate(tails):
            if len((tail := padded[padded.isfinite()]).unique()) > 1:
                self.floors[label] = tail.min()
                self.shapes[label], self.log_scales[label] = fit_weibull(((tail - tail.min()) / _SHIFT).log1p())

    def distance(self, features: Tensor, labels: Tensor) -> Tensor:
        """(...) float64 distances of (..., C) features from the means of the classes `labels`."""
        features, means = features.double(), self.means[labels].double()
        return (features - means).norm(dim=-1) / _EUCLIDEAN_SCALE + 1 - F.cosine_similarity(features, means, dim=-1)

    def strangeness(self, features: Tensor, labels: Tensor) -> Tensor:
        """The tail's cumulative probability at each distance."""
        logs = ((self.distance(features, labels) - self.floors[labels]) / _SHIFT).log1p()
        shapes = self.shapes[labels]
        return -(-(shapes * (logs - self.log_scales[labels])).exp()).expm1() * (shapes > 0)

    def forward(self, logits: Tensor, features: Tensor) -> Tensor:
        """(..., K + 1) probabilities, the unknown's first, from (..., K) logits without the background's."""
        best, labels = logits.max(-1, keepdim=True)
        doubted = best * self.strangeness(features, labels[..., 0])[..., None].to(best.dtype)
        return torch.cat([doubted, logits.scatter(-1, labels, best - doubted)], -1).softmax(-1)
