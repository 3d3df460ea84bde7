"""Embed a stream of pictures: decode while embedding, and embed an unchanged picture only once."""

import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from openvmr.encoders.paired import PairedEncoder

CHUNK_ROWS = 32  # Chunks share nothing, so a run resumed at a chunk's start equals one that never stopped.
_BATCH = 8 if not torch.cuda.is_available() else CHUNK_ROWS
_CELL = 4  # Pictures are compared by the means of cells of this many pixels a side, which averages noise away.
_UNCHANGED = 0.07  # The most that any cell may differ, as a share of the picture's own contrast.
_NOISE = 6.0  # Out of 255; a smaller difference never counts.


def embed_chunks(pictures: Iterable[np.ndarray], encoder: PairedEncoder) -> Iterator[np.ndarray]:
    """(S, S, 3) uint8 pictures to (CHUNK_ROWS, D) float16 embeddings; the last chunk may be shorter."""
    remaining = iter(pictures)

    def decode() -> list[np.ndarray]:
        return list(itertools.islice(remaining, CHUNK_ROWS))

    with ThreadPoolExecutor(1) as decoder:
        upcoming = decoder.submit(decode)
        previous: list[np.ndarray] = []
        while chunk := upcoming.result():
            upcoming = decoder.submit(decode)
            if [*map(id, chunk)] != [*map(id, previous)]:  # Else one frame has stayed on screen throughout both.
                frames = torch.from_numpy(np.stack(chunk))
                distinct, source = _distinct(frames)
                rows = torch.cat([encoder.embed_frames(batch) for batch in frames[distinct].split(_BATCH)])
            yield rows[source].half().numpy()
            previous = chunk


def _distinct(frames: Tensor) -> tuple[list[int], list[int]]:
    """The frames to embed, and for every frame its place among those."""
    cells = F.avg_pool2d(frames.permute(0, 3, 1, 2).float(), _CELL).flatten(1)
    tolerance = (_UNCHANGED * (cells.amax(1) - cells.amin(1))).clamp(min=_NOISE)
    distinct, source = [0], [0]
    for index in range(1, len(frames)):
        difference, nearest = (cells[distinct] - cells[index]).abs_().amax(1).min(0)
        if difference > tolerance[index]:
            source.append(len(distinct))
            distinct.append(index)
        else:
            source.append(int(nearest))
    return distinct, source
