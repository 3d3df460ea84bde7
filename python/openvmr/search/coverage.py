"""Keep a scorer to the rows that were really read, so that no moment lies in a stretch that was lost."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from openvmr.indexing.tracks import FRAMES, Footage, Rows
from openvmr.scoring import Query, Ranking, Scorer, Searcher, Window


def prepare_read(scorer: Scorer, videos: Sequence[Footage]) -> Searcher:
    """As `scorer.prepare`, for a scorer of frames. Windows and row scores come back on each video's own clock."""
    return _ReadRows(scorer, videos) if any(video.frames.unread for video in videos) else scorer.prepare(videos)


class _ReadRows:
    """The scorer sees each video with its unread rows cut out."""

    def __init__(self, scorer: Scorer, videos: Sequence[Footage]) -> None:
        self._frames = [video.frames for video in videos]
        self._read = torch.from_numpy(np.concatenate([frames.read for frames in self._frames]))
        self._searcher = scorer.prepare(
            [replace(video, tracks={**video.tracks, FRAMES: _closed_up(video.frames)}) for video in videos]
        )

    def rank(self, queries: Sequence[Query], top: int) -> list[Ranking]:
        return [self._spread(ranking, top) for ranking in self._searcher.rank(queries, top)]

    def _spread(self, ranking: Ranking, top: int) -> Ranking:
        scores = torch.zeros(len(self._read)).masked_scatter(self._read, ranking.row_scores.float().cpu())
        windows = [piece for window in ranking.windows for piece in _pieces(window, self._frames[window.video])]
        return replace(ranking, windows=windows[:top], row_scores=scores)


def _closed_up(frames: Rows) -> Rows:
    if not frames.unread:
        return frames
    rows, seconds = frames.rows[frames.read], sum(end - start for start, end in _read_spans(frames))
    return Rows(rows, replace(frames.timeline, rows=len(rows), duration=seconds), frames.encoder)


def _read_spans(frames: Rows) -> list[tuple[float, float]]:
    edges = np.flatnonzero(np.diff(frames.read, prepend=False, append=False))
    return [frames.timeline.span(first, end) for first, end in edges.reshape(-1, 2).tolist()]


def _pieces(window: Window, frames: Rows) -> Iterator[Window]:
    """A window that runs across a lost stretch becomes one on each side of it."""
    if not frames.unread:
        yield window
        return
    before = 0.0  # The seconds read before this span.
    for start, end in _read_spans(frames):
        first, last = max(start, start + window.start - before), min(end, start + window.end - before)
        if last - first > min(1e-3, (window.end - window.start) / 2):
            yield replace(window, start=first, end=last)
        before += end - start
