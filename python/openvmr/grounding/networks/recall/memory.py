"""What labelled moments look like, by their sentence. It has a closed form, so that one label already counts."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from openvmr.grounding.networks.layers import Standardize
from openvmr.grounding.videos import STATISTICS, Clips

#: A sentence recalls these templates: the moment against its scene; the rows before it, its two halves and the rows
#: after it; the moment against all footage; and then each statistic of the whole scene.
INSIDE, PARTS, ANYWHERE = 0, 5, 5
FOLDS = 8
_TEMPLATES = ANYWHERE + 1 + STATISTICS
_LANDMARKS, _AXES = 256, 128
_SHARPNESS = 1.5  # Of the kernel over the cosines of sentences.
_RIDGE = 20.0  # With this many labels of a kind, its templates have half their full size.
_ROW_DAMPING, _SUMMARY_DAMPING = 5.0, 10.0
_NEARBY = 3  # Rows before and after a moment.


class Whitening(nn.Module):
    """Shrinks the directions in which samples vary most, and scales to deviations."""

    axes: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("axes", torch.zeros(width, min(width, _AXES)))
        self.register_buffer("scale", torch.ones(()))

    def fit(self, centred: Tensor, damping: float) -> None:
        """`damping` times the mean variance is added in every direction."""
        floor = (damping * centred.square().sum(1).mean() / min(centred.shape)).clamp(min=1e-2)
        _, sizes, axes = torch.svd_lowrank(centred, min(_AXES, *centred.shape))
        kept = (floor / (sizes.square() / len(centred) + floor)).sqrt()
        self.axes.zero_()[:, : len(sizes)] = axes * (1 - kept).sqrt()
        self.scale.copy_(floor.rsqrt())

    def forward(self, values: Tensor) -> Tensor:
        return (values - values @ self.axes @ self.axes.T) * self.scale


class Kernel(nn.Module):
    """`width` features of a sentence, whose dot products say how alike two are. An unrelated one gets about zero."""

    centre: Tensor
    landmarks: Tensor
    basis: Tensor

    def __init__(self, text_width: int, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(text_width))
        self.register_buffer("landmarks", torch.zeros(_LANDMARKS, text_width))
        self.register_buffer("basis", torch.zeros(_LANDMARKS, width))

    def fit(self, vectors: Tensor, centre: Tensor) -> None:
        """Nyström's approximation, from a sample of the (N, D) `vectors`."""
        distinct = vectors.unique(dim=0)
        chosen = distinct[torch.randperm(len(distinct))[:_LANDMARKS]]
        self.centre.copy_(centre)
        self.landmarks.copy_(centre)[: len(chosen)] = chosen
        sizes, axes = torch.linalg.eigh(self._likeness(self.landmarks).double())
        self.basis.copy_((axes * (sizes > 1e-3) * sizes.clamp(min=1e-3).rsqrt()).flip(1)[:, : self.basis.shape[1]])

    def _likeness(self, vectors: Tensor) -> Tensor:
        cosines = F.normalize(vectors - self.centre) @ F.normalize(self.landmarks - self.centre).T
        return (_SHARPNESS * cosines).expm1() / math.expm1(_SHARPNESS)

    def forward(self, vectors: Tensor) -> Tensor:
        return self._likeness(vectors) @ self.basis


class Memory(nn.Module):
    """Kernel ridge regression from a sentence to its templates. `count` is how many labels it has seen."""

    weights: Tensor
    count: Tensor

    def __init__(self, width: int, text_width: int) -> None:
        super().__init__()
        self.standardize, self.summary = Standardize(width), Standardize(STATISTICS * width)
        self.within, self.across = Whitening(width), Whitening(width)
        self.statistics = nn.ModuleList(Whitening(width) for _ in range(STATISTICS))
        self.kernel = Kernel(text_width, _LANDMARKS)
        self.register_buffer("weights", torch.zeros(_LANDMARKS, _TEMPLATES * width))
        self.register_buffer("count", torch.zeros(()))

    def measure(self, rows: Tensor, means: Tensor, summaries: Tensor) -> None:
        """Learn how footage varies, from a sample of rows, the mean of each one's scene, and scenes' summaries."""
        self.standardize.fit(rows)
        self.summary.fit(summaries)
        self.within.fit(self.standardize(rows) - self.standardize(means), _ROW_DAMPING)
        self.across.fit(self.standardize(rows), _ROW_DAMPING)
        for whitening, part in zip(
            self.statistics.children(), self.summary(summaries).chunk(STATISTICS, 1), strict=True
        ):
            assert isinstance(whitening, Whitening)
            whitening.fit(part, _SUMMARY_DAMPING)

    def encode(self, clips: Clips) -> Clips:
        parts = zip(self.statistics, self.summary(clips.summary).chunk(STATISTICS, 1), strict=True)
        summary = torch.stack([F.normalize(whitening(part)) for whitening, part in parts], 1)
        return clips._replace(rows=self.standardize(clips.rows), summary=summary)

    def templates(self, scene: Clips, spans: Tensor, right: Tensor) -> Tensor:
        """(N, _TEMPLATES * D) of (N, 2) spans in one encoded scene. One that is not `right` only repels."""
        rows, (start, end) = scene.rows[0], spans.T
        edges = torch.stack([start - _NEARBY, start, (start + end) / 2, end, end + _NEARBY], 1)[..., None]
        at = torch.arange(len(rows))
        shares = (edges[:, 1:].minimum(at + 1) - edges[:, :-1].maximum(at)).clamp(min=0)
        shares = torch.cat([shares[:, 1:3].sum(1, keepdim=True), shares], 1)
        shares = shares / shares.sum(2, keepdim=True).clamp(min=1e-3)
        parts = self.within(self.within(shares @ (rows - rows.mean(0))))
        anywhere = self.across(self.across(shares[:, :1] @ rows))
        templates = torch.cat([parts, anywhere, scene.summary.expand(len(spans), -1, -1)], 1)
        templates[~right, INSIDE] *= -1
        templates[~right, INSIDE + 1 :] = 0
        return templates.flatten(1)

    def fit(self, vectors: Tensor, centre: Tensor, labelled: Iterable[tuple[int, Tensor, Tensor]]) -> Sequence[Tensor]:
        """Learn from each scene's fold, sentence vectors and templates, beside what is already known.

        Returns, for each fold, the weights that know nothing of it. With those, a label's own scene looks new.
        """
        known = self.kernel.landmarks[(self.kernel.landmarks != self.kernel.centre).any(1)]
        recalled = self.kernel(known) @ self.weights
        self.kernel.fit(torch.cat([known, vectors]), centre)
        grams, sums = torch.zeros(FOLDS, _LANDMARKS, _LANDMARKS), torch.zeros(FOLDS, *self.weights.shape)
        for fold, sentences, templates in labelled:
            features = self.kernel(sentences)
            grams[fold].addmm_(features.T, features)
            sums[fold].addmm_(features.T, templates)
        earlier, weight, identity = self.kernel(known), self.count / max(len(known), 1), torch.eye(_LANDMARKS)
        before = torch.linalg.solve(earlier.T @ earlier + 1e-5 * identity, earlier.T @ recalled)
        belief = weight * earlier.T @ earlier + _RIDGE * identity
        gram, total = grams.sum(0) + belief, sums.sum(0) + belief @ before
        self.weights.copy_(torch.linalg.solve(gram, total))
        self.count += len(vectors)
        for fold in range(FOLDS):
            sums[fold] = torch.linalg.solve(gram - grams[fold], total - sums[fold])
        return sums.unbind()

    def forward(self, vectors: Tensor, weights: Tensor | None = None) -> Tensor:
        """(Q, _TEMPLATES, D) what (Q, D) sentences recall."""
        return (self.kernel(vectors) @ (self.weights if weights is None else weights)).unflatten(1, (_TEMPLATES, -1))
