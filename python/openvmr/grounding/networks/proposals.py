"""Predefined proposals, their scores and refined boundaries, and the pick of the best by NMS."""

import functools
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from openvmr.grounding.config import ModelSettings, ModelSpec
from openvmr.grounding.queries import Prior
from openvmr_ext import temporal_iou, temporal_nms

_QUALITY_WIDTH = 16
_QUALITY_START = -3.0  # Few proposals are right, so the logits start low.
_PRIOR_SLOPE = 12.0  # The logit that a proposal loses for sharing nothing with a window of the untrained search.
_MOST_SHIFT = 0.45  # Of a proposal's length, so that a refined one never turns over.
_GEOMETRY = 6


class Proposals(NamedTuple):
    """P proposals for each of Q queries, in rows.

    Attributes:
        spans: (Q, P, 2) as predefined.
        valid: (Q, P) those that lie inside the video.
        cosine_logits: (Q, P) the cosine with the query over the temperature, which the PU loss trains.
        logits: (Q, P) what they are ranked by.
        shifts: (Q, P, 2) how far start and end should move, in proposal lengths.
    """

    spans: Tensor
    valid: Tensor
    cosine_logits: Tensor
    logits: Tensor
    shifts: Tensor

    def best(self, lengths: Tensor, threshold: float, top_k: int) -> tuple[Tensor, Tensor]:
        """Refine, keep inside the (Q,) `lengths`, and pick: (Q, K, 2) spans and (Q, K) logits, -inf at padding."""
        moved = self.spans + self.shifts.float().clamp(-_MOST_SHIFT, _MOST_SHIFT) * self.spans.diff()
        refined, logits = moved.clamp(min=0).minimum(lengths[:, None, None]), self.logits.float()
        picks = temporal_nms(refined, logits, threshold, min(top_k, logits.shape[1]), valid=self.valid)
        index = picks.clamp(min=0)
        picked = refined.take_along_dim(index[..., None], 1)
        return picked, logits.gather(1, index).masked_fill(picks < 0, -torch.inf)


@functools.lru_cache(maxsize=16)
def proposal_grid(rows: int, lengths: tuple[int, ...], clip: bool, device: torch.device) -> Tensor:
    """(P, 2) int64: a span of each length centred on each row. Those that stick out are clipped, or else left out."""
    with torch.inference_mode(False):
        sizes = torch.tensor(lengths, device=device)
        starts = torch.arange(rows, device=device)[:, None] - (sizes - 1) // 2
        spans = torch.stack([starts, starts + sizes], 2).flatten(0, 1)
        return spans.clamp(0, rows) if clip else spans[(spans[:, 0] >= 0) & (spans[:, 1] <= rows)]


def _pick(table: Tensor, index: Tensor) -> Tensor:
    """(P, Q, h) from a (T, Q, h) table, for (P, 1) rows that all queries share or (P, Q) rows of their own."""
    if index.shape[1] == 1:
        return table.index_select(0, index[:, 0])
    return table.gather(0, index[..., None].expand(-1, -1, table.shape[2]))


class ProposalHead(nn.Module):
    """Scores spans from running sums over the fused rows, so a proposal costs the same at any length.

    As published, the score is the cosine of the span's mean with the query. The IoU-quality head also looks at the
    span's first and last rows, and at its size and place. Over a prior, it learns a correction that starts at zero.
    """

    def __init__(self, settings: ModelSettings, spec: ModelSpec) -> None:
        super().__init__()
        self.spec, self.temperature, self.quality = spec, settings.temperature, settings.quality
        width = _QUALITY_WIDTH if settings.quality else settings.width
        self.shift = nn.Linear(width, 2)
        nn.init.zeros_(self.shift.weight)
        nn.init.zeros_(self.shift.bias)
        if settings.quality:
            self.parts = nn.Linear(settings.width, 3 * width)
            self.query = nn.Linear(settings.width, 2 * width + _GEOMETRY)
            self.geometry = nn.Linear(_GEOMETRY, width)
            self.score = nn.Linear(width, 1)
        if spec.text == "paired":
            self.prior = nn.Linear(3, width, bias=False)
            nn.init.zeros_(self.score.weight)
            nn.init.zeros_(self.score.bias)

    def forward(self, fused: Tensor, query: Tensor, lengths: Tensor, prior: Prior | None) -> Proposals:
        """`fused` is (Q, T, d), `query` (Q, d) and `lengths` (Q,) the rows of each query's video."""
        rows = fused.transpose(0, 1)
        inside, *ends = self.parts(rows).chunk(3, 2) if self.quality else (rows,)
        sums = F.pad(inside.float().cumsum(0), (0, 0, 0, 0, 1, 0))
        tables = [sums, *(end.contiguous() for end in ends)]
        groups = [proposal_grid(len(rows), self.spec.lengths, bool(self.spec.rows), rows.device)[:, None]]
        if prior is not None:
            groups.insert(0, prior.spans.transpose(0, 1))
        scored = [self._score(tables, spans, query, lengths, prior) for spans in groups]
        return scored[0] if len(scored) == 1 else Proposals(*(torch.cat(p, 1) for p in zip(*scored, strict=True)))

    def _score(
        self, tables: list[Tensor], spans: Tensor, query: Tensor, lengths: Tensor, prior: Prior | None
    ) -> Proposals:
        """`spans` is (P, 1, 2) or (P, Q, 2). Work is laid out (P, Q), which makes picking shared rows a plain copy."""
        first, end = spans.unbind(2)
        size = (end - first).clamp(min=1)
        mean = (_pick(tables[0], end) - _pick(tables[0], first)) / size[..., None]
        each = spans.float().expand(-1, len(query), -1).transpose(0, 1)
        if self.quality:
            key, bias, taste = self.query(query).split([_QUALITY_WIDTH, _QUALITY_WIDTH, _GEOMETRY], 1)
            geometry = self._geometry(first, end, size)
            hidden = mean + _pick(tables[1], first) + _pick(tables[2], (end - 1).clamp(min=0))
            hidden = hidden + self.geometry(geometry) + bias
            if prior is None:
                start = _QUALITY_START + 0.3 * (geometry[:, 0] @ taste.T)
            else:
                start, seen = _from_prior(each, prior)
                hidden = hidden + self.prior(seen)
            hidden = hidden.relu()
        else:
            key, hidden = query, mean
        cosine_logits = (mean * F.normalize(key)).sum(2) / (mean.norm(dim=2).clamp(min=1e-6) * self.temperature)
        logits = start + self.score(hidden)[..., 0] if self.quality else cosine_logits
        valid = (end > first) & (end <= lengths)
        return Proposals(each, valid.T, cosine_logits.T, logits.T, self.shift(hidden).transpose(0, 1))

    def _geometry(self, first: Tensor, end: Tensor, size: Tensor) -> Tensor:
        """(P, 1 or Q, _GEOMETRY). A span's place counts only where videos are resampled to one length."""
        lengths, rows = self.spec.lengths, self.spec.rows
        scale = (size / lengths[len(lengths) // 2]).log().clamp(-3, 3)
        if not rows:
            return torch.stack(
                [scale, scale.square() / 2, *(2 * (scale - k).relu() for k in (-0.6, -0.2, 0.2, 0.6))], 2
            )
        place = [2 * first / rows - 1, 2 * end / rows - 1, (first == 0).float(), (end == rows).float()]
        return torch.stack([scale, scale.square() / 2, *place], 2)


def _from_prior(spans: Tensor, prior: Prior) -> tuple[Tensor, Tensor]:
    """For (Q, P, 2) spans: (P, Q) logits that peak at the untrained windows, and (P, Q, 3) features of the nearest."""
    overlaps = temporal_iou(spans, prior.spans.float())
    offered = prior.logits.masked_fill(prior.spans[..., 1] == 0, -1e4)
    logits, nearest = (offered[:, None] - _PRIOR_SLOPE * (1 - overlaps)).max(2, keepdim=True)
    logits = logits[..., 0]
    features = [overlaps.gather(2, nearest)[..., 0], logits / 4, (logits - offered.amax(1, keepdim=True)) / 4]
    return logits.T, torch.stack(features, 2).transpose(0, 1)
