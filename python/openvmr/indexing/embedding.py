"""Embed a stream of pictures: decode while embedding, and embed an unchanged picture only once."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from openvmr.encoders.paired import PairedEncoder

CHUNK_ROWS = 32  # Chunks share nothing, so a run resumed at a chunk's start equals one that never stopped.
_BATCH = 8 if not torch.cuda.is_available() else CHUNK_ROWS
_CELL = 4  # Pictures are compared by the means of cells of this many pixels a side, which averages noise away.
_REGION = 4  # Cells a side. Over so many, noise averages away further and a fainter change counts.
_UNCHANGED = 0.07  # The most that a cell may differ, as a share of the contrast around it.
_SIGMAS = 5.5  # Noise exceeds this in one of a picture's cells about once in 3,000 pictures.
_MOST_NOISE = 1.1  # Grain stronger than this cannot be told from a change of texture.
_FLICKER = (0.75, 4.0)  # Out of 255: what compression alone changes, in the faintest pictures and in ordinary ones.


def embed_chunks(
    pictures: Iterable[np.ndarray], encoder: PairedEncoder, known: Callable[[int], np.ndarray | None] = lambda _: None
) -> Iterator[np.ndarray]:
    """(S, S, 3) uint8 pictures to (CHUNK_ROWS, D) float16 embeddings; the last chunk may be shorter.

    `known(index)` gives a picture's embedding if it is at hand already.
    """
    remaining = iter(pictures)

    def decode() -> list[np.ndarray]:
        return list(itertools.islice(remaining, CHUNK_ROWS))

    with ThreadPoolExecutor(1) as decoder:
        upcoming, first = decoder.submit(decode), 0
        previous: list[np.ndarray] = []
        while chunk := upcoming.result():
            upcoming = decoder.submit(decode)
            if [*map(id, chunk)] != [*map(id, previous)]:  # Else one frame has stayed on screen throughout both.
                frames = torch.from_numpy(np.stack(chunk))
                source = _sources(frames)
                rows: dict[int, Any] = {index: known(first + index) for index in source}
                new = [index for index, row in rows.items() if row is None]
                for batch in (new[at : at + _BATCH] for at in range(0, len(new), _BATCH)):
                    rows.update(zip(batch, encoder.embed_frames(frames[batch]).half().numpy(), strict=True))
            yield np.stack([rows[index] for index in source])
            previous, first = chunk, first + len(chunk)


def _sources(frames: Tensor) -> list[int]:
    """For every frame, the one to embed for it: itself, or an earlier one from which it differs only by noise.

    Each cell is judged by its own surroundings, so a bright clock in a corner hides nothing in the dark beside it.
    """
    cells = F.avg_pool2d(frames.permute(0, 3, 1, 2).float(), _CELL)
    around = F.max_pool2d(cells, 3, 1, 1) + F.max_pool2d(-cells, 3, 1, 1)
    dark, bright = cells.mean(1).flatten(1).quantile(torch.tensor([0.1, 0.9]), 1)[..., None, None, None]
    flicker = (_UNCHANGED * torch.minimum(bright - dark, cells)).clamp(*_FLICKER)
    allowed = flicker + _UNCHANGED * around
    distinct, source = [0], [0]
    for index in range(1, len(frames)):
        nearest = distinct[int(((cells[distinct] - cells[index]).abs_() - allowed[index]).flatten(1).amax(1).argmin())]
        change, noise = cells[index] - cells[nearest], _SIGMAS * _noise(frames[index], frames[nearest])
        regions = F.avg_pool2d(torch.stack([change, allowed[index]]), _REGION, ceil_mode=True)
        changed = (change.abs() > allowed[index] + noise).any() or (
            regions[0].abs() > regions[1] / 2 + noise / _REGION
        ).any()
        distinct += [index] if changed else []
        source.append(index if changed else nearest)
    return source


def _noise(one: Tensor, other: Tensor) -> float:
    """The deviation that grain gives the difference of two cells. Change in under half of the picture leaves it be."""
    difference = one[::_CELL].float() - other[::_CELL]
    steps = difference.diff(dim=1)[:, ::_CELL].abs()
    return min(float(steps.median()) / (0.6745 * 2**0.5 * _CELL), _MOST_NOISE)
