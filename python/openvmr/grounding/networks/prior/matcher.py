"""Rank the windows of a reel against one sentence embedding."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from openvmr.common.errors import OpenVMRError
from openvmr.formats.checkpoints import read_tensors, write_tensors
from openvmr.grounding.networks.prior.growth import END_FEATURES, end_features, propose, surely_ends
from openvmr.grounding.networks.prior.reel import SCENE_CHANGE, Reel
from openvmr.untrained.calibration import CHANCE_EVIDENCE, Calibration
from openvmr.untrained.matcher import Match

_CANDIDATES = 10
_POOLED_ROWS = 16  # A longer window is judged by this many rows, evenly spaced.
_PLAIN_SHARE = 0.65  # With no calibration, a moment lasts while the cosine stays above this share of its peak.
_RIVAL_SHARE, _RIVAL_SLOPE = 0.76, 30.0
_ALIKE = 0.25  # A difference in match, as a share of a typical true match.
_CUT = 0.4  # A change of picture, as a share of that between unrelated frames.


class Matcher:
    """`file` is a calibration of version 1, which also holds a head for where moments end."""

    def __init__(self, file: Path | None) -> None:
        self.calibration = Calibration.load(file) if file else None
        if file:
            self._stored = read_tensors(file)
            with torch.random.fork_rng(devices=[]):
                layers = nn.Linear(END_FEATURES, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1)
            self._end_head = nn.Sequential(*layers, nn.Flatten(-2))
            self._end_head.load_state_dict(
                {name: self._stored[0][f"end_head.{name}"] for name in self._end_head.state_dict()}
            )

    def save(self, file: Path) -> None:
        if self.calibration:
            write_tensors(file, *self._stored)

    def prepare(self, videos: Sequence[Tensor]) -> Reel:
        """From (T, D) frame embeddings per video."""
        return Reel.of(videos, self.calibration.usual_distance if self.calibration else 1.0)

    @torch.no_grad()
    def match(self, reel: Reel, query: Tensor, top_k: int) -> Match:
        """`query` is a (D,) unit sentence embedding."""
        if reel.rows.shape[1] != len(query):
            raise OpenVMRError(f"the frames have {reel.rows.shape[1]} channels, but the encoder gives {len(query)}")
        cosines = torch.mv(reel.rows, query.half()).float()
        count = max(top_k, _CANDIDATES)
        if self.calibration is None:
            windows = propose(reel, cosines, partial(_plain_end, reel, cosines), count)
            pooled, peak, _ = _summaries(reel, cosines, windows)
            evidence = torch.stack([peak, pooled @ query], 1)
            logits, heights = evidence.mean(1), cosines / cosines.max().clamp(min=1e-3)
        else:
            heights = self.calibration.heights(cosines, query)
            windows = propose(reel, heights, partial(_fitted_end, self._end_head, reel, heights), count)
            pooled, peak, mean = _summaries(reel, cosines, windows)
            evidence = self.calibration.chance_evidence(query, pooled, peak, mean, reel.variety)
            peak = self.calibration.heights(peak, query)
            head = self.calibration.match_head
            logits = _below_the_best(F.linear(evidence, head.weight[:, :CHANCE_EVIDENCE], head.bias)[:, 0], peak)
            windows, kept = _join_touching(reel, windows, logits, peak)
            logits, evidence = logits[kept], evidence[kept]
        order = logits.argsort(descending=True, stable=True)[:top_k]
        video = reel.video[windows[order, 0]]
        spans = windows[order] - reel.offsets[video, None]
        presence = None if self.calibration is None else logits.max()
        row_scores = (heights / heights.max().clamp(min=1)).clamp(min=0)
        return Match(video, spans, logits[order], evidence[order], row_scores, presence)


def _fitted_end(head: nn.Module, reel: Reel, heights: Tensor, seeds: Tensor, directions: Tensor, reach: int) -> Tensor:
    features = end_features(reel, heights, seeds, directions, reach)
    return head(features).masked_fill(surely_ends(features), 20.0)


def _plain_end(reel: Reel, cosines: Tensor, seeds: Tensor, directions: Tensor, reach: int) -> Tensor:
    following = (seeds[:, None] + directions[:, None] * torch.arange(1, reach + 1)).clamp(0, len(reel.rows) - 1)
    return torch.where(cosines[following] < _PLAIN_SHARE * cosines[seeds, None], 20.0, -20.0)


def _summaries(reel: Reel, cosines: Tensor, windows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each window's unit mean embedding, and its highest and mean cosine."""
    spans = windows.tolist()
    pooled = [
        reel.rows[first : end : -(-(end - first) // _POOLED_ROWS)].sum(0, dtype=torch.float32) for first, end in spans
    ]
    peak = torch.stack([cosines[first:end].max() for first, end in spans])
    return F.normalize(torch.stack(pooled)), peak, torch.stack([cosines[first:end].mean() for first, end in spans])


def _below_the_best(logits: Tensor, heights: Tensor) -> Tensor:
    """The best window shows what a true match looks like here, so one that falls well short of it is unlikely.

    A white car is a fair match for "a red car", but not beside a red one.
    """
    best = logits.argmax()
    ceiling = _RIVAL_SLOPE * (heights / heights[best].clamp(min=1e-3) - _RIVAL_SHARE)
    ceiling[best] = torch.inf
    return logits.minimum(ceiling)


def _join_touching(reel: Reel, windows: Tensor, logits: Tensor, peaks: Tensor) -> tuple[Tensor, Tensor]:
    """Likely windows that touch, in one scene, and match about as well, are one event.

    Returns the windows, and the index of each one's best part.
    """
    starts = windows[:, 0]
    continues = (reel.cuts[starts, SCENE_CHANGE] < _CUT) & (starts != reel.offsets[reel.video[starts]])
    spans, scores, heights = windows.tolist(), logits.tolist(), peaks.tolist()
    joined: list[list[int]] = []
    best: list[int] = []
    for index in starts.argsort().tolist():
        touches = bool(joined) and joined[-1][1] == spans[index][0] and continues[index]
        if touches and min(scores[index], scores[best[-1]]) > 0 and abs(heights[index] - heights[best[-1]]) < _ALIKE:
            joined[-1][1] = spans[index][1]
            best[-1] = max(best[-1], index, key=scores.__getitem__)
        else:
            joined.append(spans[index])
            best.append(index)
    return torch.tensor(joined), torch.tensor(best)
