"""The default network: the paper's, with a sentence vector, motion, video statistics and an IoU-quality head."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from openvmr.common.settings import setting
from openvmr.grounding.networks import paper
from openvmr.grounding.networks.base import ModelSpec, Proposals
from openvmr.grounding.networks.layers import FrameQueryMatching, RowEncoder, Standardize, pick_rows, span_means
from openvmr.grounding.queries import Example, Queries
from openvmr.grounding.videos import STATISTICS, Clips
from openvmr.training.batches import VideoCache

QUALITY_WIDTH = 16
_QUALITY_START = -3.0  # Few proposals are right, so the logits start low.
_QUALITY_RAMP = 0.4  # The quality target rises from 0 to 1 over this much IoU, up to the setting `quality_iou`.
_GEOMETRY, _TASTE = 6, 0.3  # Features of a span's size and place, and how far a sentence's taste in them counts.
_SIZE_KNOTS = (-0.6, -0.2, 0.2, 0.6)  # Log lengths, about the middle proposal's, at which that taste may bend.
_TOWER_WIDTH, _TOWER_DROPOUT, _KEY_WIDTH = 256, 0.3, 64
_CANONICAL, _MATCHING_VIDEOS = 32, 2048  # Correlated directions that are kept, and the videos they are found in.
_VIDEO_RIDGE, _TEXT_RIDGE = 3.0, 5.0

#: With these settings, every part is switched back to the paper's.
AS_PUBLISHED = {"paired": False, "word_gru": True, "motion": False, "pooling": "attentive", "quality": False}


@dataclass(frozen=True)
class DefaultSettings(paper.PaperSettings):
    paired: bool = True
    word_gru: bool = False
    motion: bool = True
    pooling: Literal["statistics", "attentive"] = "statistics"
    quality: bool = True
    quality_iou: float = setting(0.7, low=_QUALITY_RAMP, high=1)


class SentenceProjection(nn.Module):
    """The frozen sentence vector, with the sentence's length and, where rows are resampled, the video's."""

    def __init__(self, settings: DefaultSettings, spec: ModelSpec) -> None:
        super().__init__()
        self.longest = spec.longest if spec.rows else None
        self.standardize = Standardize(spec.text_width)
        self.project = nn.Sequential(nn.Dropout(settings.text_dropout), nn.Linear(spec.text_width, settings.width))
        self.sizes = nn.Linear(2, settings.width)

    def forward(self, queries: Queries, seconds: Tensor) -> tuple[Tensor, None]:
        """Both sizes are logs, clamped, and about 0 for a sentence of 16 words and a video of half the longest."""
        duration = (2 * (seconds / self.longest).log() + 1.5).clamp(-6, 2) if self.longest else 0 * seconds
        sizes = torch.stack([2 * (queries.word_counts.clamp(1, 100) / 16).log(), duration], 1)
        return self.project(self.standardize(queries.vectors)) + self.sizes(sizes), None


def _whitening(centred: Tensor, ridge: float) -> Tensor:
    """(D, r) for (N, D) samples, damped by `ridge` times their mean variance."""
    _, deviations, axes = torch.linalg.svd(centred, full_matrices=False)
    variances = deviations.square()
    return axes.T * (variances + ridge * variances.mean() + 1e-6).rsqrt()


class StatisticsMatching(nn.Module):
    """What a video holds and what varies in it, against the sentence.

    Two small towers are trained. Outside training their cosine is averaged with that of a canonical correlation
    analysis, which has a closed form and errs differently.
    """

    video_axes: Tensor
    text_axes: Tensor

    def __init__(self, settings: DefaultSettings, spec: ModelSpec) -> None:
        super().__init__()
        width = STATISTICS * spec.feature_width
        self.summary, self.sentence = Standardize(width), Standardize(spec.text_width)
        self.video_tower = self._tower(width, settings.video_dropout)
        self.text_tower = self._tower(spec.text_width, settings.text_dropout)
        self.register_buffer("video_axes", torch.zeros(width, _CANONICAL))
        self.register_buffer("text_axes", torch.zeros(spec.text_width, _CANONICAL))

    @staticmethod
    def _tower(width: int, dropout: float) -> nn.Module:
        first, last = nn.Linear(width, _TOWER_WIDTH), nn.Linear(_TOWER_WIDTH, _KEY_WIDTH)
        return nn.Sequential(nn.Dropout(dropout), first, nn.GELU(), nn.Dropout(_TOWER_DROPOUT), last)

    def fit(self, examples: Sequence[Example], vids: Sequence[str], clips: VideoCache[Clips]) -> None:
        index = {vid: position for position, vid in enumerate(vids)}
        pairs = [example for example in examples if example.present and example.vid in index]
        video = torch.tensor([index[example.vid] for example in pairs])
        summaries = torch.cat([clips[vid].summary for vid in vids])
        sentences = torch.stack([example.text.vector for example in pairs])
        self.summary.fit(summaries)
        self.sentence.fit(sentences)
        videos, texts = self.summary(summaries), self.sentence(sentences)
        counts = torch.bincount(video, minlength=len(videos))[:, None]
        left, right = _whitening(videos * counts.sqrt(), _VIDEO_RIDGE), _whitening(texts, _TEXT_RIDGE)
        shared = (videos @ left)[video].T @ (texts @ right)
        video_turn, strengths, text_turn = torch.linalg.svd(shared, full_matrices=False)
        kept = min(_CANONICAL, len(strengths))
        self.video_axes[:, :kept] = (left @ video_turn * strengths)[:, :kept]
        self.text_axes[:, :kept] = (right @ text_turn.T * strengths)[:, :kept]

    def _key(self, inputs: Tensor, tower: nn.Module, axes: Tensor) -> Tensor:
        key = tower(inputs)
        return key if self.training else torch.cat([F.normalize(key), F.normalize(inputs @ axes)], 1)

    def videos(self, clips: Clips, rows: Tensor) -> Tensor:
        return self._key(self.summary(clips.summary), self.video_tower, self.video_axes)

    def queries(self, queries: Queries, pooled: Tensor) -> Tensor:
        return self._key(self.sentence(queries.vectors), self.text_tower, self.text_axes)


class QualityHead(paper.CosineHead):
    """Ranks spans by their predicted IoU, from their mean, their first and last rows, and their size and place."""

    def __init__(self, settings: DefaultSettings, spec: ModelSpec) -> None:
        super().__init__(settings, spec, QUALITY_WIDTH)
        self.parts = nn.Linear(settings.width, 3 * QUALITY_WIDTH)
        self.query = nn.Linear(settings.width, 2 * QUALITY_WIDTH + _GEOMETRY)
        self.geometry = nn.Linear(_GEOMETRY, QUALITY_WIDTH)
        self.score = nn.Linear(QUALITY_WIDTH, 1)

    def forward(self, rows: Tensor, spans: Tensor, query: Tensor, lengths: Tensor, prior: Any) -> Proposals:
        return self.rank(self.parts(rows), spans, query, lengths)

    def rank(self, parts: Tensor, spans: Tensor, query: Tensor, lengths: Tensor, *known: Tensor) -> Proposals:
        """`known` may give (P, Q) logits to start from, and a (P, Q, QUALITY_WIDTH) term of the hidden layer."""
        (inside, opening, closing), (first, end) = parts.chunk(3, 2), spans.unbind(2)
        key, bias, taste = self.query(query).split([QUALITY_WIDTH, QUALITY_WIDTH, _GEOMETRY], 1)
        mean, geometry = span_means(inside, spans), self._geometry(first, end)
        start, *terms = known or [_QUALITY_START + _TASTE * (geometry[:, 0] @ taste.T)]
        hidden = mean + pick_rows(opening.contiguous(), first) + pick_rows(closing.contiguous(), (end - 1).clamp(min=0))
        hidden = sum(terms, hidden + self.geometry(geometry) + bias).relu()
        return self.propose(spans, lengths, mean, key, hidden)._replace(logits=(start + self.score(hidden)[..., 0]).T)

    def _geometry(self, first: Tensor, end: Tensor) -> Tensor:
        """(P, 1 or Q, _GEOMETRY). A span's place counts only where videos are resampled to one length."""
        lengths, rows = self.spec.lengths, self.spec.rows
        scale = ((end - first).clamp(min=1) / lengths[len(lengths) // 2]).log().clamp(-3, 3)
        if rows:
            rest = [2 * first / rows - 1, 2 * end / rows - 1, (first == 0).float(), (end == rows).float()]
        else:
            rest = [2 * (scale - knot).relu() for knot in _SIZE_KNOTS]
        return torch.stack([scale, scale.square() / 2, *rest], 2)


class DefaultNetwork(paper.PaperNetwork):
    """Each change to the paper's network can be switched back on its own."""

    Settings: ClassVar[Any] = DefaultSettings
    defaults: ClassVar[dict[str, Any]] = {}
    tunable = (*paper.PaperNetwork.tunable, "quality_iou")

    def add_encoders(self, settings: DefaultSettings, spec: ModelSpec) -> None:
        self.reads_words, width = settings.word_gru, settings.width
        self.rows = RowEncoder(spec, width, settings.video_dropout, motion=settings.motion)
        self.text = (paper.WordEncoder if settings.word_gru else SentenceProjection)(settings, spec)
        matching = paper.AttentiveMatching if settings.pooling == "attentive" else StatisticsMatching
        self.matching = matching(settings, spec) if settings.vqm else None
        self.fusion = (
            FrameQueryMatching(width, words=self.reads_words, gated=settings.quality) if settings.fqm else None
        )

    def add_head(self, settings: DefaultSettings, spec: ModelSpec) -> None:
        self.head = (QualityHead if settings.quality else paper.CosineHead)(settings, spec)

    def begin(self, examples: Sequence[Example], vids: Sequence[str], clips: VideoCache[Clips]) -> None:
        super().begin(examples, vids, clips)
        if isinstance(self.text, SentenceProjection):
            self.text.standardize.fit(torch.stack([example.text.vector for example in examples]))
        if isinstance(self.matching, StatisticsMatching):
            self.matching.fit(examples, vids[:_MATCHING_VIDEOS], clips)

    def losses(self, proposals: Proposals, queries: Queries, labels: Tensor) -> dict[str, Tensor]:
        terms = super().losses(proposals, queries, labels)
        if not self.settings.quality:
            return terms
        iou, _, best = paper.assign_labels(proposals, labels)  # A label's best proposal has a target of at least 1/2.
        target = (1 + (iou - self.settings.quality_iou) / _QUALITY_RAMP).clamp(0, 1).maximum(best / 2)
        errors = F.binary_cross_entropy_with_logits(proposals.logits.float(), target, reduction="none")
        quality = (errors * proposals.valid).sum() / (target.sum() + len(target))
        return terms | {"loss": terms["loss"] + quality, "quality": quality}
