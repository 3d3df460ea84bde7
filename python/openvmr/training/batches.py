"""What the tasks share when they make batches and score them."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import torch
from cachetools import LRUCache
from torch import Tensor

from openvmr.common.timeline import Timeline
from openvmr.formats.stores.features import FeatureStore

CACHE_BYTES = 512 << 20

Prepared = TypeVar("Prepared", bound=Tensor | tuple[Tensor, ...])


class VideoCache(LRUCache[str, Prepared]):
    """Reads a video's rows from a store when asked, prepares them, and keeps the latest CACHE_BYTES of the results."""

    def __init__(
        self, store: FeatureStore, timelines: Mapping[str, Timeline], prepare: Callable[[Tensor, Timeline], Prepared]
    ) -> None:
        super().__init__(CACHE_BYTES, getsizeof=_size)
        self._store, self._timelines, self._prepare = store, timelines, prepare

    def __missing__(self, vid: str) -> Prepared:
        timeline = self._timelines[vid]
        prepared = self[vid] = self._prepare(torch.from_numpy(self._store[vid][: timeline.rows]), timeline)
        return prepared


def _size(prepared: Tensor | tuple[Tensor, ...]) -> int:
    """Of several tensors, the first is the rows and the others are small. A video over the limit is kept alone."""
    return min((prepared if isinstance(prepared, Tensor) else prepared[0]).nbytes, CACHE_BYTES)


def mean_over(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of the values that the mask marks, or 0 if it marks none."""
    return values.where(mask, 0).sum() / mask.sum().clamp(min=1)
