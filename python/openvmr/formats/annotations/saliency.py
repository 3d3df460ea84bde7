"""QVHighlights' ratings of how well each 2 s clip shows a sentence, and the conversion between clips and rows."""

from typing import Any, NamedTuple

import numpy as np

from openvmr.common.timeline import Timeline
from openvmr.formats.values import MOST_SECONDS, as_list, as_number

CLIP_SECONDS = 2.0
BEST_RATING = 4.0


class Saliency(NamedTuple):
    """The numbers of the rated clips, from 0, and for each its raters' marks from 0 to 4. Other clips count as 0."""

    clips: tuple[int, ...]
    ratings: tuple[tuple[float, ...], ...]

    def per_clip(self, count: int) -> np.ndarray:
        """(count, raters) the marks of the first `count` clips."""
        marks, clips = np.zeros((count, len(self.ratings[0]))), np.array(self.clips)
        marks[clips[clips < count]] = np.array(self.ratings)[clips < count]
        return marks

    def per_row(self, timeline: Timeline, rows: int = 0) -> np.ndarray:
        """Float32 mean marks in [0, 1], one for each row of the video resampled to `rows` (0: as it is)."""
        marks = self.per_clip(int(timeline.duration / CLIP_SECONDS) + 1).mean(1) / BEST_RATING
        edges = timeline.to_seconds(np.linspace(0, timeline.rows, (rows or timeline.rows) + 1))
        return _means_between(marks, edges / CLIP_SECONDS).clip(0, 1).astype(np.float32)


def clip_count(duration: float) -> int:
    """The whole clips, as QVHighlights counts them, and at least one."""
    return max(1, int(duration / CLIP_SECONDS))


def clip_scores(row_scores: np.ndarray, timeline: Timeline) -> np.ndarray:
    """From a score for each row to one for each clip."""
    return _means_between(row_scores, timeline.to_rows(np.arange(clip_count(timeline.duration) + 1) * CLIP_SECONDS))


def _means_between(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Where value i covers [i, i + 1], the mean from each edge to the next. Past the ends, the nearest value."""
    edges = edges.clip(0, len(values))
    totals = np.interp(edges, np.arange(len(values) + 1), np.concatenate([[0], values.cumsum(dtype=np.float64)]))
    nearest = values[edges[:-1].astype(int).clip(max=len(values) - 1)].astype(np.float64)
    return np.divide(np.diff(totals), np.diff(edges), out=nearest, where=np.diff(edges) > 1e-6)


def read_saliency(record: dict[str, Any]) -> Saliency | None:
    """None unless the record has both fields. A lone number stands for a single rater's mark."""
    clips, scores = record.get("relevant_clip_ids"), record.get("saliency_scores")
    if not clips or not scores:
        return None
    if len(as_list(clips, "relevant_clip_ids")) != len(as_list(scores, "saliency_scores")):
        raise ValueError(f"{len(clips)} relevant_clip_ids but {len(scores)} saliency_scores")
    numbers = [as_number(clip, "a clip's id") for clip in clips]
    if not all(number.is_integer() and 0 <= number <= MOST_SECONDS for number in numbers):
        raise ValueError(f"relevant_clip_ids should be whole numbers from 0, found {clips!r:.60}")
    marks = [own if isinstance(own, list) else [own] for own in scores]
    if not marks[0] or len(set(map(len, marks))) > 1:
        raise ValueError(f"saliency_scores should give every clip as many marks, found {scores!r:.60}")
    ratings = tuple(tuple([as_number(mark, "a saliency score") for mark in own]) for own in marks)
    return Saliency(tuple(map(int, numbers)), ratings)
