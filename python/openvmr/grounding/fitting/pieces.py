"""Training on pieces of videos that are so long that resampling them whole would lose their moments.

A model searches a video much longer than those of its training in pieces, so it answers as it was trained.
"""

import logging
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from openvmr.common.timeline import Timeline
from openvmr.formats.annotations.entries import Span
from openvmr.formats.annotations.moments import Annotation
from openvmr.formats.stores.features import FeatureStore

logger = logging.getLogger(__name__)

# A piece gives the median moment this many resampled rows, or as few as the second to hold long moments twice over.
_MOMENT_ROWS, _LEAST_MOMENT_ROWS = 6, 2
_ELSEWHERE = 2  # Other pieces of its video that are drawn for a sentence, as negatives.
_LONG = 0.95  # The quantile of the moments' lengths that counts as long.


class PieceStore(FeatureStore):
    """Stands for a store, and gives each piece's rows under an id of its own."""

    def __init__(self, store: FeatureStore) -> None:
        vars(self).update(vars(store))
        self.pieces: dict[str, tuple[str, slice]] = {}

    def __getitem__(self, vid: str) -> np.ndarray:
        return self.read(*self.pieces[vid])


def piece_seconds(rows: Sequence[Annotation], timelines: Mapping[str, Timeline], model_rows: int) -> float | None:
    """How long pieces should be, or None if resampling to `model_rows` leaves the median moment a row."""
    labels = [(end - start, timelines[row.vid]) for row in rows for start, end in row.windows]
    if np.median([max(seconds, video.step) * model_rows / video.duration for seconds, video in labels]) >= 0.99:
        return None
    usual, long = np.quantile([seconds for seconds, _ in labels], [0.5, _LONG]).tolist()
    seconds = min(max(usual * model_rows / _MOMENT_ROWS, 2 * long), usual * model_rows / _LEAST_MOMENT_ROWS)
    return max(seconds, model_rows * float(np.median([video.step for _, video in labels])))


def _firsts(labels: np.ndarray, rows: int, size: int, chance: random.Random) -> list[int]:
    """The first row of a piece for each label, among those that hold most of it. A negative gets any one piece."""
    firsts = np.linspace(0, rows - size, math.ceil(2 * (rows - size) / size) + 1).round().astype(int)
    held = np.minimum(labels[:, 1:], firsts + size) - np.maximum(labels[:, :1], firsts)
    chosen = [chance.choice(firsts[own >= own.max() - 1e-6].tolist()) for own in held]
    return list(dict.fromkeys(chosen)) or [chance.choice(firsts.tolist())]


def in_pieces(
    splits: Sequence[list[Annotation]], store: FeatureStore, timelines: Mapping[str, Timeline], seconds: float
) -> tuple[list[list[Annotation]], FeatureStore, dict[str, Timeline]]:
    """The same sentences, each asked of the piece of its video that holds its moment. Pieces overlap by half."""
    logger.info("The moments are short beside their videos, so training and validation use pieces of %.0f s.", seconds)
    pieces, times, chance = PieceStore(store), dict[str, Timeline](), random.Random(0)

    def cut(row: Annotation) -> list[Annotation]:
        video, asked = timelines[row.vid], []
        size = min(max(round(seconds / video.step), 2), video.rows)
        labels = video.to_rows(np.array(row.windows).reshape(-1, 2)).clip(0, video.rows)
        for first in _firsts(labels[labels[:, 1] > labels[:, 0]], video.rows, size, chance):
            vid, own = f"{row.vid} from row {first}", ((labels - first).clip(0, size) * video.step).tolist()
            pieces.pieces[vid], times[vid] = (row.vid, slice(first, first + size)), Timeline(size, size * video.step)
            windows = tuple((start, end) for start, end in own if start < end)
            asked.append(replace(row, vid=vid, duration=times[vid].duration, windows=windows, saliency=None))
        return asked

    def with_elsewhere(rows: Sequence[Annotation]) -> list[Annotation]:
        """A search weighs all of a video's pieces against each other, so each sentence is also denied to some."""
        asked = [piece for row in rows for piece in cut(row)]
        held: dict[str, list[str]] = {}
        moments: dict[tuple[str, str], list[Span]] = {}
        for piece in asked:
            held.setdefault(pieces.pieces[piece.vid][0], []).append(piece.vid)
        for row in rows:
            moments.setdefault((row.vid, row.query), []).extend(row.windows)
        for row in (row for row in rows if row.present):
            own = timelines[row.vid].to_rows(np.array(moments[row.vid, row.query]))
            for vid in dict.fromkeys(chance.choices(held[row.vid], k=_ELSEWHERE)):
                span = pieces.pieces[vid][1]
                if not ((own[:, 0] < span.stop) & (own[:, 1] > span.start)).any():
                    asked.append(Annotation(row.qid, vid, row.query, times[vid].duration, (), False))
        return asked

    return list(map(with_elsewhere, splits)), pieces, times
