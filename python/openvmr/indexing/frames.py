"""The track of frame embeddings: float16 unit rows, of which row i is the frame at (i + 0.5) * stride seconds."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from openvmr.common.defaults import DEFAULT_STRIDE
from openvmr.common.errors import OpenVMRError
from openvmr.common.timeline import Timeline
from openvmr.encoders.paired import PairedEncoder
from openvmr.indexing import cache
from openvmr.indexing.earlier import Earlier, digests, find_earlier, is_at, retire
from openvmr.indexing.embedding import CHUNK_ROWS, embed_chunks
from openvmr.indexing.progress import Progress
from openvmr.indexing.tracks import FRAMES, Rows
from openvmr.video.files import Unread, has_grown, stamp
from openvmr.video.losses import DAMAGED
from openvmr.video.reader import UnreadableVideo
from openvmr.video.sampling import Samples, expected_seconds

STRIDES = (0.04, 600.0)


class FrameTrack:
    """Without a `stride`, frames are as far apart as the encoder asks."""

    name = FRAMES

    def __init__(self, encoder: PairedEncoder, stride: float | None = None) -> None:
        stride = getattr(encoder, "stride", DEFAULT_STRIDE) if stride is None else stride
        if not STRIDES[0] <= stride <= STRIDES[1]:
            raise OpenVMRError(f"the stride is {stride} seconds; it must be from {STRIDES[0]:g} to {STRIDES[1]:g}")
        self.encoder, self.stride = encoder, float(stride)

    def beside(self, videos: Sequence[Path]) -> dict[Path, str]:
        return {}

    def entry(self, video: Path) -> Path:
        return cache.entry_path(video, self.encoder.name, self.encoder.revision, self.stride)

    def read(self, entry: Path) -> Rows | None:
        stored = cache.read_rows(entry)
        return self._track(stored) if stored else None

    def seconds(self, video: Path) -> float:
        return expected_seconds(video, self.stride)

    def build(self, video: Path, entry: Path, parts: Path, progress: Progress) -> Rows:
        """Whatever still holds of an earlier entry is kept, and that entry is then deleted."""
        try:
            before, size = stamp(video), video.stat().st_size
            earlier, digest = find_earlier(video, entry, size, self.encoder, self.stride)
            rows, about, marks = (
                earlier.stored if earlier and earlier.is_whole else self._embed(video, parts, progress, earlier)
            )
            name = earlier.stored.about.video if earlier and is_at(earlier.stored, video) else str(video.absolute())
            about = replace(about, video=name, size=size, digest=digest, at_rest=True)
            if (after := stamp(video)) != before:  # The hash must cover all that was read, and vouch for nothing else.
                grown = after.size if after else 0
                now = digests(video, [size, grown]) if has_grown(before, after) else {}
                about = replace(about, size=grown, digest=now[grown] if now.get(size) == digest else "", at_rest=False)
        except OSError as error:
            raise UnreadableVideo(video, error.strerror or str(error)) from error
        cache.write_rows(parts / "whole", rows, about, marks)
        (parts / "whole").replace(entry)  # Written there, so that whatever a kill leaves goes with the parts.
        if earlier and earlier.entry != entry:
            retire(earlier, video, marks)
        return self._track(cache.Stored(rows, about, marks))

    def _embed(self, video: Path, parts: Path, progress: Progress, earlier: Earlier | None) -> cache.Stored:
        """Each full chunk is saved as a part, from which a later run goes on."""
        about = cache.Description(str(video.absolute()), self.encoder.name, self.stride, duration=math.nan)
        kept = earlier.settled // CHUNK_ROWS * CHUNK_ROWS if earlier else 0
        chunks, marks = (
            ([earlier.stored.rows[:kept]], earlier.stored.marks[:kept].tolist()) if earlier and kept else ([], [])
        )
        while stored := cache.read_rows(parts / f"row-{len(marks)}"):
            chunks.append(stored.rows)
            marks += stored.marks.tolist()
        first = done = len(marks)
        progress.resume(first * self.stride)
        samples = Samples(video, self.stride, self.encoder.frame_size, first_row=first)

        def known(index: int) -> np.ndarray | None:
            return earlier.row(first + index, marks[first + index]) if earlier else None

        for chunk in embed_chunks(_marked(samples, marks), self.encoder, known):
            if len(chunk) == CHUNK_ROWS:
                cache.write_rows(parts / f"row-{done}", chunk, about, np.array(marks[done : done + CHUNK_ROWS]))
            chunks.append(chunk)
            done += len(chunk)
            progress.advance(len(chunk) * self.stride)
        if all(mark == cache.LOST for mark in marks):
            raise UnreadableVideo(video, "it is damaged throughout")
        about = replace(about, duration=samples.duration, beyond=samples.beyond)
        return cache.Stored(np.concatenate(chunks), about, np.array(marks))

    def _track(self, stored: cache.Stored) -> Rows:
        timeline, unread = Timeline(len(stored.rows), stored.about.duration, self.stride), list(stored.about.beyond)
        edges = np.flatnonzero(np.diff(stored.marks == cache.LOST, prepend=False, append=False))
        lost = [Unread(DAMAGED, *timeline.span(first, end)) for first, end in edges.reshape(-1, 2).tolist()]
        if lost and unread and lost[-1].end == unread[0].start:
            unread[0] = replace(unread[0], start=lost.pop().start)
        return Rows(torch.from_numpy(stored.rows), timeline, self.encoder.name, (*lost, *unread))


def _marked(samples: Samples, marks: list[int]) -> Iterator[np.ndarray]:
    """The pictures, each once its mark is added to `marks`."""
    last, mark = None, 0
    for row, picture in enumerate(samples, samples.first_row):
        if picture is not last:
            last, mark = picture, int.from_bytes(hashlib.sha256(picture.data).digest()[:8], "big", signed=True)
        marks.append(cache.LOST if row in samples.lost else mark)
        yield picture
