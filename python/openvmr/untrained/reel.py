"""Videos laid end to end, with all that can be known about them before a sentence arrives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

#: A frame that fits every sentence well should not win for that. Taking all of its usual match away would also take
#: away that it shows a person, since most sentences are about people.
_OWN_BASELINE = 0.7
_LEAST_DEVIATION = 1e-3
_PROBES, _CROWD = 256, 8192
_SAME_SCENE = 0.7  # Frames nearer than this share of the usual distance count partly as one scene.
_BLOCK = 4096  # Rows held as float32 at once.


@dataclass(frozen=True)
class Reel:
    """Distances between frames are one less their cosine.

    Attributes:
        rows: (T, D) float16 unit rows.
        offsets: (V + 1,) the row at which each video begins, then T.
        steps: (V,) each video's seconds per row.
        baseline, deviation: (T,) the mean and the deviation of a row's cosine with ordinary sentences.
        change: (T,) how far the picture is, from each row on, from what came just before. It is 0 at a video's start.
        unrest: (T,) how much the picture changes from row to row around that place, the place itself left out.
        motion: (T,) each row's mean distance from its two neighbours.
    """

    rows: Tensor
    offsets: np.ndarray
    steps: Sequence[float]
    baseline: np.ndarray
    deviation: np.ndarray
    change: np.ndarray
    unrest: np.ndarray
    motion: np.ndarray

    @classmethod
    def of(cls, videos: Sequence[Tensor], steps: Sequence[float], reference: Tensor) -> "Reel":
        """From each video's (T, D) embeddings, and the (N, D) embeddings of ordinary sentences."""
        rows = torch.cat([F.normalize(block.float()).half() for video in videos for block in video.split(_BLOCK)])
        lengths = np.array([len(video) for video in videos])
        offsets = np.concatenate([[0], lengths.cumsum()])

        def video_mean(values: np.ndarray) -> np.ndarray:
            return (
                (np.add.reduceat(values, offsets[:-1], dtype=np.float64) / lengths).repeat(lengths).astype(np.float32)
            )

        fits, distances = (np.concatenate(part) for part in zip(*_cosines(rows, reference), strict=True))
        usual = fits.mean(1)
        baseline = _OWN_BASELINE * usual + (1 - _OWN_BASELINE) * video_mean(usual)
        deviation = video_mean(fits.std(1)).clip(min=_LEAST_DEVIATION)

        row, first, last = np.arange(len(rows)), offsets[:-1].repeat(lengths), offsets[1:].repeat(lengths) - 1

        def between(earlier: int, later: int) -> np.ndarray:
            start, end = (row + earlier).clip(first, last), (row + later).clip(first, last)
            return distances[start, end - start]

        # The nearest pair across the place, so that one odd frame is no change of scene.
        change = np.min([between(earlier, later) for earlier in (-2, -1) for later in (0, 1)], 0)
        unrest = np.mean([between(away - 1, away) for away in (-2, -1, 1, 2)], 0)
        return cls(rows, offsets, steps, baseline, deviation, change, unrest, (between(-1, 0) + between(0, 1)) / 2)

    def heights(self, cosines: np.ndarray) -> np.ndarray:
        """(T,) cosines with a query, as deviations above what any sentence gets."""
        return (cosines - self.baseline) / self.deviation


def _cosines(rows: Tensor, reference: Tensor) -> list[tuple[np.ndarray, np.ndarray]]:
    """Block by block: the rows' cosines with `reference`, and their distances from the rows 0 to 3 further on."""
    blocks = []
    for first in range(0, len(rows), _BLOCK):
        near = F.pad(rows[first : first + _BLOCK + 3].float(), (0, 0, 0, 3))
        own = near[: min(_BLOCK, len(rows) - first)]
        distances = [(own - near[lag : lag + len(own)]).square_().sum(1) / 2 for lag in range(4)]
        blocks.append(((own @ reference.T).numpy(), torch.stack(distances, 1).numpy()))
    return blocks


def variety(rows: Tensor, usual_distance: float) -> float:
    """About how many different scenes there are. An hour from a fixed camera counts as a few.

    Each frame counts as one over the number of frames like it; long footage is judged from a sample.
    """
    sample = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))
    crowd = rows[sample[:_CROWD]].float()
    probes = crowd[:_PROBES]
    likeness = (1 - (1 - probes @ crowd.T) / (_SAME_SCENE * usual_distance)).clamp(0, 1)
    return max(1.0, float(likeness.sum(1).clamp(min=1).reciprocal().mean()) * len(crowd))
