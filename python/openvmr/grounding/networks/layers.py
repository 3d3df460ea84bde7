"""The layers that networks share."""

import functools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from openvmr.grounding.networks.base import ModelSpec
from openvmr.grounding.videos import MOTION_WIDTH, Clips

HEADS = 4
_BACKDROP = 0.7  # The share of a video's mean that is taken from each row, so that what changes stands out.
_SOFTENING = 0.3  # The share of the typical channel's deviation that is added to every channel's.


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
        self.scale.copy_(1 / (deviation + _SOFTENING * typical))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) * self.scale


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

    def __init__(self, spec: ModelSpec, width: int, dropout: float, *, motion: bool) -> None:
        super().__init__()
        self.dropout = dropout
        self.standardize = Standardize(spec.feature_width)
        self.project = nn.Linear(spec.feature_width, width)
        self.motion = nn.Conv1d(MOTION_WIDTH, width, 3, padding=1) if motion else None
        self.attention = None
        if spec.rows:
            self.positions = nn.Parameter(0.02 * torch.randn(spec.rows, width))  # BERT's starting scale.
            self.attention = nn.TransformerEncoderLayer(width, HEADS, width, batch_first=True, norm_first=True)

    def forward(self, clips: Clips) -> Tensor:
        rows = self.standardize(clips.rows)
        if self.motion and self.attention:
            rows = rows - _BACKDROP * rows.mean(1, keepdim=True)
        if self.training and self.dropout:  # One mask for all rows: neighbours are too alike for more to matter.
            rows = rows * F.dropout(rows.new_ones(len(rows), 1, rows.shape[2]), self.dropout)
        rows = self.project(rows)
        if self.motion:
            rows = rows + self.motion(clips.motion.mT).mT
        return self.attention(rows + self.positions) if self.attention else rows


class FrameQueryMatching(nn.Module):
    """Weighs each row by its match with the query, and fuses the two into (Q, T, d).

    If `gated`, the query also scales each row's channels, and a row's weight does not depend on the other rows.
    """

    def __init__(self, width: int, *, words: bool, gated: bool) -> None:
        super().__init__()
        self.row_key, self.query_key, self.rows = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.words = nn.Linear(width, width, bias=False) if words else None
        self.query = nn.Linear(width, width)
        self.gain = nn.Linear(width, width) if gated else None

    def forward(self, rows: Tensor, video: Tensor, query: Tensor, word_sum: Tensor | None) -> Tensor:
        """`rows` is (V, T, d) and `video` (Q,) indexes it. Each weight is scaled to be about 1 at the start."""
        keys = self.row_key(rows).tanh().index_select(0, video)
        match = (keys @ self.query_key(query)[..., None] / rows.shape[2] ** 0.5).sigmoid()
        weighted = self.rows(rows).index_select(0, video)
        if self.gain:
            weighted = weighted * (2 * match) * (1 + self.gain(query)[:, None] / 2)
        else:
            weighted = weighted * (rows.shape[1] * match.softmax(1))
        asked = self.query(query) + self.words(word_sum) if self.words else self.query(query)
        return weighted + asked[:, None]


@functools.lru_cache(maxsize=16)
def proposal_grid(rows: int, lengths: tuple[int, ...], clip: bool, device: torch.device) -> Tensor:
    """(P, 2) int64: a span of each length centred on each row. Those that stick out are clipped, or else left out."""
    with torch.inference_mode(False):
        sizes = torch.tensor(lengths, device=device)
        starts = torch.arange(rows, device=device)[:, None] - (sizes - 1) // 2
        spans = torch.stack([starts, starts + sizes], 2).flatten(0, 1)
        return spans.clamp(0, rows) if clip else spans[(spans[:, 0] >= 0) & (spans[:, 1] <= rows)]


def pick_rows(table: Tensor, index: Tensor) -> Tensor:
    """(P, Q, h) from a (T, Q, h) table, for (P, 1) rows that all queries share or (P, Q) rows of their own."""
    if index.shape[1] == 1:
        return table.index_select(0, index[:, 0])
    return table.gather(0, index[..., None].expand(-1, -1, table.shape[2]))


def span_means(rows: Tensor, spans: Tensor) -> Tensor:
    """(P, Q, h) from (T, Q, h) rows and (P, 1 or Q, 2) spans. Running sums make every length cost the same."""
    sums, (first, end) = F.pad(rows.float().cumsum(0), (0, 0, 0, 0, 1, 0)), spans.unbind(2)
    return (pick_rows(sums, end) - pick_rows(sums, first)) / spans.diff().clamp(min=1)
