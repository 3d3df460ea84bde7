"""Videos laid end to end, with all that can be known about them before a sentence arrives."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from openvmr.untrained.reel import variety

CONTEXT = 6  # Rows on each side of a boundary that tell whether the scene changes there.
CUT_FEATURES = 6
SCENE_CHANGE = 3  # The column of `cuts` that holds the nearest pair of rows across the boundary.
_BLOCK = 256


@dataclass(frozen=True)
class Reel:
    """
    Attributes:
        rows: (T, D) float16 unit rows.
        offsets: (V + 1,) the row at which each video begins, then T.
        video: (T,) the video of each row.
        cuts: (T, CUT_FEATURES) how much the picture changes just before each row; column 0 is from the last row alone.
        novelty: (T,) each row's distance from the nearest row close by; about 0 before a fixed camera.
        variety: about how many different scenes there are. An hour from a fixed camera counts as a few.
    """

    rows: Tensor
    offsets: Tensor
    video: Tensor
    cuts: Tensor
    novelty: Tensor
    variety: float

    @classmethod
    def of(cls, videos: Sequence[Tensor], usual_distance: float) -> "Reel":
        """`usual_distance` is one less the cosine of two unrelated frames."""
        rows = torch.cat([torch.nn.functional.normalize(video.float()).half() for video in videos])
        lengths = torch.tensor([0, *map(len, videos)])
        offsets, video = lengths.cumsum(0), torch.repeat_interleave(lengths[1:])
        distances = _nearby_distances(rows) / usual_distance
        first, end = offsets[video], offsets[video + 1]
        cuts, novelty = _cuts(distances, first, end), _novelty(distances, first, end)
        return cls(rows, offsets, video, cuts, novelty, variety(rows, usual_distance))


def _nearby_distances(rows: Tensor) -> Tensor:
    """(T, 2 * CONTEXT) one less the cosine of each row with itself and the rows that follow it."""
    lags, blocks = torch.arange(2 * CONTEXT), []
    for first in range(0, len(rows), _BLOCK):
        near = rows[first : first + _BLOCK + 2 * CONTEXT].float()
        cosines = near[:_BLOCK] @ near.T
        blocks.append(cosines.gather(1, (torch.arange(len(cosines))[:, None] + lags).clamp(max=len(near) - 1)))
    return (1 - torch.cat(blocks)).clamp(min=0)


def _cuts(distances: Tensor, first: Tensor, end: Tensor) -> Tensor:
    """A cut that the video soon returns from, as between two speakers, is told by the nearest pair across it."""
    row, steps = torch.arange(len(distances))[:, None], torch.arange(CONTEXT)
    before = (row - 1 - steps).maximum(first[:, None])[:, :, None]
    after = (row + steps).minimum(end[:, None] - 1)[:, None, :]
    across = distances[before, after - before]
    parts = [across[:, :reach, :reach].flatten(1) for reach in (1, 2, 3, CONTEXT)]
    return torch.stack([*(part.amin(1) for part in parts), parts[2].mean(1), parts[3].mean(1)], 1)


def _novelty(distances: Tensor, first: Tensor, end: Tensor) -> Tensor:
    row, lags = torch.arange(len(distances))[:, None], torch.arange(1, 2 * CONTEXT)
    later = distances[:, 1:].masked_fill(row + lags >= end[:, None], 1)
    earlier = distances[(row - lags).clamp(min=0), lags].masked_fill(row - lags < first[:, None], 1)
    return later.minimum(earlier).amin(1)
