"""The track of frame embeddings: float16 unit rows, of which row i is the frame at (i + 0.5) * stride seconds."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from openvmr.common.defaults import DEFAULT_STRIDE
from openvmr.common.errors import OpenVMRError
from openvmr.common.timeline import Timeline
from openvmr.encoders.paired import PairedEncoder
from openvmr.indexing import cache
from openvmr.indexing.embedding import CHUNK_ROWS, embed_chunks
from openvmr.indexing.progress import Progress
from openvmr.indexing.tracks import FRAMES, Rows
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

    def entry(self, video: Path) -> Path:
        return cache.entry_path(video, self.encoder.name, self.encoder.revision, self.stride)

    def read(self, entry: Path) -> Rows | None:
        stored = cache.read_rows(entry)
        return self._track(stored[0], stored[1].duration) if stored else None

    def seconds(self, video: Path) -> float:
        return expected_seconds(video, self.stride)

    def build(self, video: Path, entry: Path, parts: Path, progress: Progress) -> Rows:
        """Each full chunk is saved as a part, from which a later run goes on; at the end the parts are joined."""
        about = cache.Description(str(video.absolute()), self.encoder.name, self.stride, duration=math.nan)
        chunks: list[np.ndarray] = []
        while stored := cache.read_rows(parts / str(len(chunks))):
            chunks.append(stored[0])
        progress.resume(len(chunks) * CHUNK_ROWS * self.stride)
        samples = Samples(video, self.stride, self.encoder.frame_size, first_row=len(chunks) * CHUNK_ROWS)
        for chunk in embed_chunks(samples, self.encoder):
            if len(chunk) == CHUNK_ROWS:
                cache.write_rows(parts / str(len(chunks)), chunk, about)
            chunks.append(chunk)
            progress.advance(len(chunk) * self.stride)
        rows = np.concatenate(chunks)
        cache.write_rows(parts / "whole", rows, replace(about, duration=samples.duration))
        (parts / "whole").replace(entry)  # Written there, so that whatever a kill leaves goes with the parts.
        return self._track(rows, samples.duration)

    def _track(self, rows: np.ndarray, duration: float) -> Rows:
        return Rows(torch.from_numpy(rows), Timeline(len(rows), duration, self.stride), self.encoder.name)
