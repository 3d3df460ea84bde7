"""The trainable encoders of videos and sentences."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from openvmr.grounding.config import HEADS, ModelSettings, ModelSpec
from openvmr.grounding.queries import Queries
from openvmr.grounding.videos import MOTION_WIDTH, Clips

CONTEXT = 7  # Rows that a convolution sees.
_BACKDROP = 0.7  # The share of a video's mean that is taken from each row, so that what changes stands out.


class Standardize(nn.Module):
    """Centres each channel, and scales it by its deviation, softened so that a nearly dead one is not blown up."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, samples: Tensor) -> None:
        deviation = samples.std(0, correction=0)
        typical = deviation.mean().clamp(min=1e-3 * samples.abs().mean() + 1e-12)
        self.mean.copy_(samples.mean(0))
        self.scale.copy_(1 / (deviation + 0.3 * typical))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) * self.scale


def drop_channels(rows: Tensor, share: float, training: bool) -> Tensor:
    """Dropout for (B, T, D) with one mask for all T: neighbouring rows are too alike for separate masks to matter."""
    return rows * F.dropout(rows.new_ones(len(rows), 1, rows.shape[2]), share) if training and share else rows


class AttentivePool(nn.Module):
    """A learned softmax over the rows of (B, T, d), of which a (B, T) mask may mark the real ones."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weigh = nn.Linear(width, 1, bias=False)

    def forward(self, rows: Tensor, real: Tensor | None = None) -> Tensor:
        logits = self.weigh(rows)
        if real is not None:
            logits = logits.masked_fill(~real[..., None], -torch.inf)
        return (logits.softmax(1) * rows).sum(1)


class RowEncoder(nn.Module):
    """Clips to (V, T, d). Resampled videos get positions and self-attention; others, of any length, stay local."""

    def __init__(self, settings: ModelSettings, spec: ModelSpec) -> None:
        super().__init__()
        width = settings.width
        self.dropout = settings.video_dropout
        self.standardize = Standardize(spec.feature_width)
        self.project = nn.Linear(spec.feature_width, width)
        self.motion = nn.Conv1d(MOTION_WIDTH, width, 3, padding=1) if settings.motion else None
        self.attention = None
        if spec.rows:
            self.positions = nn.Parameter(0.02 * torch.randn(spec.rows, width))
            self.attention = nn.TransformerEncoderLayer(width, HEADS, width, batch_first=True, norm_first=True)

    def forward(self, clips: Clips) -> Tensor:
        rows = self.standardize(clips.rows)
        if self.motion and self.attention:
            rows = rows - _BACKDROP * rows.mean(1, keepdim=True)
        rows = self.project(drop_channels(rows, self.dropout, self.training))
        if self.motion:
            rows = rows + self.motion(clips.motion.mT).mT
        return self.attention(rows + self.positions) if self.attention else rows


class EncodedQueries(NamedTuple):
    """(Q, d) each: the pooled query q', and the sum of the word states if there are any."""

    pooled: Tensor
    word_sum: Tensor | None


class WordEncoder(nn.Module):
    """A bidirectional GRU over word vectors, pooled by attention."""

    def __init__(self, settings: ModelSettings, spec: ModelSpec) -> None:
        super().__init__()
        self.dropout = nn.Dropout(settings.text_dropout)
        self.gru = nn.GRU(spec.word_width, settings.width // 2, batch_first=True, bidirectional=True)
        self.pool = AttentivePool(settings.width)

    def forward(self, queries: Queries, seconds: Tensor) -> EncodedQueries:
        assert queries.words is not None and queries.word_lengths is not None
        words = self.dropout(F.layer_norm(queries.words, queries.words.shape[2:]))
        packed = pack_padded_sequence(words, queries.word_lengths, batch_first=True, enforce_sorted=False)
        states, lengths = pad_packed_sequence(self.gru(packed)[0], batch_first=True)
        real = (torch.arange(states.shape[1]) < lengths[:, None]).to(states.device)
        return EncodedQueries(self.pool(states, real), states.sum(1))


class SentenceProjection(nn.Module):
    """The frozen sentence vector, with the sentence's length and, where rows are resampled, the video's."""

    def __init__(self, settings: ModelSettings, spec: ModelSpec) -> None:
        super().__init__()
        self.longest = spec.longest if spec.rows else None
        self.standardize = Standardize(spec.text_width)
        self.project = nn.Sequential(nn.Dropout(settings.text_dropout), nn.Linear(spec.text_width, settings.width))
        self.sizes = nn.Linear(2, settings.width)

    def forward(self, queries: Queries, seconds: Tensor) -> EncodedQueries:
        duration = (
            (2 * (seconds / self.longest).log() + 1.5).clamp(-6, 2) if self.longest else torch.zeros_like(seconds)
        )
        sizes = torch.stack([2 * (queries.word_counts.clamp(1, 100) / 16).log(), duration], 1)
        return EncodedQueries(self.project(self.standardize(queries.vectors)) + self.sizes(sizes), None)
