"""Rank the windows of some videos against one embedded query, and judge how likely each is to show it."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from openvmr.common.errors import OpenVMRError
from openvmr.encoders.paired import PairedEncoder
from openvmr.untrained.calibration import Calibration, Windows, find_calibration
from openvmr.untrained.locator import Located, locate, scene_of
from openvmr.untrained.reel import Reel, variety
from openvmr.untrained.reference import reference_sentences

CANDIDATES = 6  # So many windows decide whether the query is there, however many are asked for.
_WORTHWHILE = 0.5  # Past those and `_FEW`, a window needs this share of the first one's peak.
_FEW = 10
_POOLED_ROWS = 16  # A longer window is judged by this many rows, evenly spaced.
_RIVAL_SHARE, _RIVAL_SLOPE = 0.76, 30.0  # Of the best window's match; logits for each whole such match.
_STANDING, _STANDING_SLOPE = 0.12, 10.0  # Gaps above its own scene's level; logits for each gap.
_REMNANT = 4  # What is left beside a moment this many times as long is no moment of its own.
_AFTER = 0.01  # Logits that keep the best window first.
_EVEN = 2.0  # With no calibration, a peak this high scores one half.


@dataclass(frozen=True)
class Match:
    """K windows that do not overlap, best first.

    Attributes:
        video: (K,) the index of each window's video.
        spans: (K, 2) rows [first, last + 1) of that video.
        logits: (K,) that the window shows the query. With no calibration they only rank.
        evidence: (K, F) the features behind each logit.
        row_scores: (T,) each row's match in [0, 1].
        presence: the logit that the query is anywhere; None with no calibration.
    """

    video: Tensor
    spans: Tensor
    logits: Tensor
    evidence: Tensor
    row_scores: Tensor
    presence: Tensor | None


@dataclass(frozen=True)
class Prepared:
    reel: Reel
    variety: float


@dataclass(frozen=True)
class Matcher:
    """`reference` holds the (N, D) embeddings of ordinary sentences."""

    reference: Tensor
    calibration: Calibration | None = None

    def prepare(self, videos: Sequence[Tensor], steps: Sequence[float]) -> Prepared:
        """From each video's (T, D) frame embeddings and its seconds per row."""
        if (width := videos[0].shape[1]) != self.reference.shape[1]:
            raise OpenVMRError(f"the frames have {width} channels, but the encoder gives {self.reference.shape[1]}")
        reel = Reel.of(videos, steps, self.reference)
        return Prepared(reel, variety(reel.rows, self.calibration.usual_distance) if self.calibration else 1.0)

    @torch.no_grad()
    def match(self, prepared: Prepared, query: Tensor, top: int, hidden: np.ndarray | None = None) -> Match:
        """`query` is a (D,) unit embedding. No window holds a `hidden` row, and not all may be hidden."""
        reel = prepared.reel
        cosines = torch.mv(reel.rows, query.half()).float()
        if hidden is not None:  # They match as any sentence would, so they set no level for their neighbours.
            cosines = torch.from_numpy(np.where(hidden, np.minimum(cosines.numpy(), reel.baseline), cosines.numpy()))
        heights = reel.heights(cosines.numpy())
        found = list(itertools.islice(_worthwhile(locate(reel, heights, hidden)), max(top, CANDIDATES)))
        windows = _describe(reel, found, cosines.numpy(), heights)
        if self.calibration is None:
            evidence, presence, row_scores = windows.height[:, None], None, torch.from_numpy(heights)
            logits = (torch.tensor([one.scene.peak for one in found]).clamp(min=1e-3) / _EVEN).log().cummin(0).values
        else:
            evidence = self.calibration.evidence(query, windows, prepared.variety)
            logits = self.calibration.match_head(evidence)[:, 0]
            logits = _below_the_best(
                _in_order(logits, found, windows.standing),
                self.calibration.heights(windows.peak, query),
                windows.standing,
            )
            presence, row_scores = logits.max(), self.calibration.heights(cosines, query)
        order = logits.argsort(descending=True, stable=True)[:top]
        video, first, end = torch.tensor([(one.video, one.first, one.end) for one in found])[order].T
        spans = torch.stack([first, end], 1) - torch.from_numpy(reel.offsets)[video, None]
        row_scores = (row_scores / row_scores.max().clamp(min=1)).clamp(min=0)
        return Match(video, spans, logits[order], evidence[order], row_scores, presence)


def load_matcher(encoder: PairedEncoder) -> Matcher:
    path = find_calibration(encoder.name)
    return Matcher(reference_sentences(encoder), Calibration.load(path) if path else None)


def _worthwhile(found: Iterator[Located]) -> Iterator[Located]:
    yield (best := next(found))
    yield from itertools.islice(found, _FEW - 1)
    yield from itertools.takewhile(lambda one: one.scene.peak > _WORTHWHILE * best.scene.peak, found)


def _describe(reel: Reel, found: Sequence[Located], cosines: np.ndarray, heights: np.ndarray) -> Windows:
    pooled, columns, overall = [], [], heights.mean()
    lengths: dict[tuple[int, int], int] = {}  # Of the earlier windows, by their two ends.
    for video, first, end, (opening, closing, *_) in found:
        pooled.append(reel.rows[first : end : -(-(end - first) // _POOLED_ROWS)].sum(0, dtype=torch.float32))
        own, around = cosines[first:end], heights[opening:closing]
        height, top = heights[first:end].mean(), heights[first:end].max()
        standing = scene_of(reel, heights, opening, closing, float(around.max())).gaps((height + top) / 2)
        if max(lengths.get((video, first), 0), lengths.get((video, end), 0)) >= _REMNANT * (end - first):
            standing = min(standing, -1.0)
        lengths[video, first] = lengths[video, end] = end - first
        columns.append((own.max(), own.mean(), height, top, min(around.mean(), overall), standing))
    return Windows(F.normalize(torch.stack(pooled)), *torch.tensor(np.array(columns, dtype=np.float32)).T)


def _in_order(logits: Tensor, found: Sequence[Located], standing: Tensor) -> Tensor:
    """Within a scene the locator knows best: its first window there stands for the scene's best evidence.

    And where a video plainly has two states, each return of the matching one is as likely as the best.
    """
    ranked, own = logits.clone(), logits.tolist()
    for index, (_, _, _, scene) in enumerate(found[:CANDIDATES]):
        inside = (at for at, one in enumerate(found[:CANDIDATES]) if scene.first <= one.first < scene.end)
        if min(members := [index, *inside]) == index:
            ranked[index] = max(own[at] for at in members)
    best = int(ranked[:CANDIDATES].argmax())
    returns = torch.tensor([one.scene.clear * (one.video == found[best].video) for one in found])
    return ranked + returns * (standing > 0) * (ranked[best] - _AFTER - ranked).clamp(min=0)


def _below_the_best(logits: Tensor, peaks: Tensor, standing: Tensor) -> Tensor:
    """The best window shows what a true match looks like here, so one that falls well short of it is unlikely.

    A white car is a fair match for "a red car", but not beside a red one. Nor is the road between two cars a car.
    """
    best = logits[:CANDIDATES].argmax()
    ceiling = _RIVAL_SLOPE * (peaks / peaks[best].clamp(min=1e-3) - _RIVAL_SHARE)
    ceiling = ceiling.minimum(_STANDING_SLOPE * (standing - _STANDING)).clamp(max=float(logits[best]))
    ceiling[best] = torch.inf
    return logits.minimum(ceiling)
