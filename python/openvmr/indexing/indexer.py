"""Turn video files into rows of frame embeddings, through the cache."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from openvmr.common.errors import OpenVMRError
from openvmr.encoders.paired import PairedEncoder
from openvmr.indexing import cache, unfinished
from openvmr.indexing.embedding import CHUNK_ROWS, embed_chunks
from openvmr.indexing.progress import Progress
from openvmr.video.files import Skipped
from openvmr.video.reader import UnreadableVideo
from openvmr.video.sampling import Samples, expected_seconds

logger = logging.getLogger(__name__)

STRIDES = (0.04, 600.0)


@dataclass(frozen=True)
class IndexedVideo:
    """`rows` is (T, D) float16 with unit rows; row i is the frame at (i + 0.5) * stride seconds."""

    video: Path
    rows: Tensor
    stride: float
    duration: float

    @property
    def edges(self) -> Tensor:
        """(T + 1,) the seconds at which the rows begin, then the duration."""
        edges = torch.arange(len(self.rows) + 1, dtype=torch.float64) * self.stride
        edges[-1] = self.duration
        return edges


class Indexer:
    def __init__(self, encoder: PairedEncoder, stride: float, progress: Progress | None = None) -> None:
        if not STRIDES[0] <= stride <= STRIDES[1]:
            raise OpenVMRError(f"the stride is {stride} seconds; it must be from {STRIDES[0]:g} to {STRIDES[1]:g}")
        self.encoder, self.stride, self.progress = encoder, float(stride), progress or Progress()

    def __call__(self, videos: Sequence[Path]) -> Iterator[IndexedVideo | Skipped]:
        """One result per video, as each is ready: those in the cache first, those that another process holds last."""
        unfinished.sweep()
        pending: list[tuple[Path, Path, float]] = []
        for video in videos:
            try:
                entry = self._entry(video)
                if ready := self._read(video, entry):
                    yield ready
                else:
                    pending.append((video, entry, expected_seconds(video, self.stride)))
            except UnreadableVideo as error:
                yield Skipped(video, error.cause)
        if pending:
            with self.progress.over(sum(seconds for _, _, seconds in pending)):
                yield from self._build_all(pending, wait=False)

    def _build_all(self, pending: list[tuple[Path, Path, float]], wait: bool) -> Iterator[IndexedVideo | Skipped]:
        held_elsewhere = []
        for video, entry, seconds in pending:
            try:
                with unfinished.claim(entry, wait) as parts, self.progress.video(video, seconds):
                    result = self._read(video, entry) or self._build(video, entry, parts)
            except UnreadableVideo as error:
                yield Skipped(video, error.cause)
            except unfinished.Busy:
                held_elsewhere.append((video, entry, seconds))
            else:
                yield result
        if held_elsewhere:
            logger.info("Waiting for another process that is indexing %s", held_elsewhere[0][0])
            yield from self._build_all(held_elsewhere, wait=True)

    def _entry(self, video: Path) -> Path:
        revision = self.encoder.revision
        try:
            return cache.entry_path(video, self.encoder.name, revision, self.stride)
        except OSError as error:
            raise UnreadableVideo(video, error.strerror or str(error)) from error

    def _read(self, video: Path, entry: Path) -> IndexedVideo | None:
        stored = cache.read_rows(entry)
        return IndexedVideo(video, torch.from_numpy(stored[0]), self.stride, stored[1].duration) if stored else None

    def _build(self, video: Path, entry: Path, parts: Path) -> IndexedVideo:
        """Each full chunk is saved as a part, from which a later run goes on; at the end the parts are joined."""
        about = cache.Description(str(video.absolute()), self.encoder.name, self.stride, duration=math.nan)
        chunks: list[np.ndarray] = []
        while stored := cache.read_rows(parts / str(len(chunks))):
            chunks.append(stored[0])
        self.progress.resume(len(chunks) * CHUNK_ROWS * self.stride)
        samples = Samples(video, self.stride, self.encoder.frame_size, first_row=len(chunks) * CHUNK_ROWS)
        for chunk in embed_chunks(samples, self.encoder):
            if len(chunk) == CHUNK_ROWS:
                cache.write_rows(parts / str(len(chunks)), chunk, about)
            chunks.append(chunk)
            self.progress.advance(len(chunk) * self.stride)
        rows = np.concatenate(chunks)
        cache.write_rows(parts / "whole", rows, replace(about, duration=samples.duration))
        (parts / "whole").replace(entry)  # Written there, so that whatever a kill leaves goes with the parts.
        return IndexedVideo(video, torch.from_numpy(rows), self.stride, samples.duration)
