"""Videos as the model reads them: resampled rows, how the picture moves, and a summary."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from openvmr.common.timeline import Timeline
from openvmr.formats.stores.features import FeatureStore
from openvmr.training.batches import VideoCache

LAGS = (1, 2, 4)
MOTION_WIDTH = 2 * len(LAGS) + 3  # The columns of `motion_of`.
STATISTICS = 3


class Clips(NamedTuple):
    """V videos, zero-padded to T rows.

    Attributes:
        rows: (V, T, D) features.
        motion: (V, T, MOTION_WIDTH), see `motion_of`.
        summary: (V, STATISTICS * D) each channel's mean, deviation and mean change from row to row.
        lengths: (V,) rows before padding.
        seconds: (V,) durations.
    """

    rows: Tensor
    motion: Tensor
    summary: Tensor
    lengths: Tensor
    seconds: Tensor

    def to(self, device: torch.device) -> "Clips":
        return Clips(*(part.to(device) for part in self))


def resample(features: Tensor, rows: int) -> Tensor:
    """(T, D) to (rows, D): each new row is the mean of its exact share of the old ones, so none is dropped."""
    if rows == len(features):
        return features
    new, old = torch.arange(rows)[:, None] * len(features), torch.arange(len(features)) * rows
    overlaps = (torch.minimum(new + len(features), old + rows) - torch.maximum(new, old)).clamp(min=0)
    return (overlaps / len(features)) @ features


def motion_of(rows: Tensor) -> Tensor:
    """(T, MOTION_WIDTH): 1, then log cosine distances to earlier and later rows and to the video's mean.

    The last column is how much the whole video moves. The first tells a row from padding.
    """
    unit = F.normalize(rows)
    columns = [torch.ones(len(rows))]

    def scaled(cosines: Tensor) -> Tensor:  # Distances from 0.001 to 2 come to about -3 to 2.
        return ((1 - cosines).clamp(min=0) + 1e-3).log() / 1.5 + 1.5

    for lag in LAGS:
        change = scaled((unit[lag:] * unit[:-lag]).sum(1))
        missing = len(rows) - len(change)
        columns += [F.pad(change, (missing, 0)), F.pad(change, (0, missing))]
    distance = scaled(unit @ F.normalize(unit.mean(0), dim=0))
    return torch.stack([*columns, 2 * (distance - distance.mean()), distance.mean().expand(len(rows))], 1)


def make_clip(features: Tensor, seconds: float, rows: int) -> Clips:
    """One video of (T, D) features, resampled to `rows` rows, or left as it is if that is 0."""
    features = features.float()
    kept = resample(features, rows or len(features))
    change = kept.diff(dim=0).abs().sum(0) / max(len(kept) - 1, 1)
    summary = torch.cat([kept.mean(0), kept.std(0, correction=0), change])
    return Clips(kept[None], motion_of(kept)[None], summary[None], torch.tensor([len(kept)]), torch.tensor([seconds]))


def join_clips(clips: Sequence[Clips]) -> Clips:
    rows, motion, *others = zip(*clips, strict=True)
    padded = (pad_sequence([part[0] for part in parts], batch_first=True) for parts in (rows, motion))
    return Clips(*padded, *map(torch.cat, others))


def clip_cache(store: FeatureStore, timelines: dict[str, Timeline], rows: int) -> VideoCache[Clips]:
    return VideoCache(store, timelines, lambda features, timeline: make_clip(features, timeline.duration, rows))
