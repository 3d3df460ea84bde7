"""Matching a sentence with a whole video (VQM), and with each of its rows (FQM)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from openvmr.grounding.config import ModelSettings, ModelSpec
from openvmr.grounding.networks.layers import AttentivePool, EncodedQueries, Standardize
from openvmr.grounding.queries import Queries
from openvmr.grounding.videos import STATISTICS, Clips

_TOWER_WIDTH = 256
_CANONICAL = 32
_VIDEO_RIDGE, _TEXT_RIDGE = 3.0, 5.0


class AttentiveMatching(nn.Module):
    """Video-query matching as published: the pooled video v' against the pooled query q'."""

    def __init__(self, settings: ModelSettings, spec: ModelSpec) -> None:
        super().__init__()
        self.pool = AttentivePool(settings.width)

    def videos(self, clips: Clips, rows: Tensor) -> Tensor:
        return self.pool(rows, clips.motion[..., 0] > 0)

    def queries(self, queries: Queries, encoded: EncodedQueries) -> Tensor:
        return encoded.pooled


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

    def __init__(self, settings: ModelSettings, spec: ModelSpec) -> None:
        super().__init__()
        width = STATISTICS * spec.feature_width
        self.summary, self.sentence = Standardize(width), Standardize(spec.text_width)
        self.video_tower = self._tower(width, settings.video_dropout)
        self.text_tower = self._tower(spec.text_width, settings.text_dropout)
        self.register_buffer("video_axes", torch.zeros(width, _CANONICAL))
        self.register_buffer("text_axes", torch.zeros(spec.text_width, _CANONICAL))

    @staticmethod
    def _tower(width: int, dropout: float) -> nn.Module:
        first, last = nn.Linear(width, _TOWER_WIDTH), nn.Linear(_TOWER_WIDTH, 64)
        return nn.Sequential(nn.Dropout(dropout), first, nn.GELU(), nn.Dropout(0.3), last)

    def fit(self, summaries: Tensor, sentences: Tensor, video: Tensor) -> None:
        """From (V, S) summaries, and (Q, D) sentence vectors with the (Q,) index of each one's video."""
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
        return (
            tower(inputs) if self.training else torch.cat([F.normalize(tower(inputs)), F.normalize(inputs @ axes)], 1)
        )

    def videos(self, clips: Clips, rows: Tensor) -> Tensor:
        return self._key(self.summary(clips.summary), self.video_tower, self.video_axes)

    def queries(self, queries: Queries, encoded: EncodedQueries) -> Tensor:
        return self._key(self.sentence(queries.vectors), self.text_tower, self.text_axes)


class FrameQueryMatching(nn.Module):
    """Weighs each row by its match with the query, and fuses the two into (Q, T, d).

    With the IoU-quality head the query also scales the row's channels, and each row is weighed on its own, so that
    the result does not depend on the video's length.
    """

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.width
        self.row_key, self.query_key, self.rows = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.words = nn.Linear(width, width, bias=False) if settings.word_gru else None
        self.query = nn.Linear(width, width)
        self.gain = nn.Linear(width, width) if settings.quality else None

    def forward(self, rows: Tensor, video: Tensor, query: EncodedQueries) -> tuple[Tensor, Tensor]:
        """`rows` is (V, T, d) and `video` (Q,) indexes it. Returns the weighted rows and the (Q, 1, d) query term."""
        keys = self.row_key(rows).tanh().index_select(0, video)
        match = (keys @ self.query_key(query.pooled)[..., None] / rows.shape[2] ** 0.5).sigmoid()
        weighted = self.rows(rows).index_select(0, video)
        if self.gain:
            weighted = weighted * (2 * match) * (1 + self.gain(query.pooled)[:, None] / 2)
        else:
            weighted = weighted * (rows.shape[1] * match.softmax(1))
        asked = self.query(query.pooled)
        if self.words:
            asked = asked + self.words(query.word_sum)
        return weighted, asked[:, None]
