"""What the tasks share when they make batches and score them."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import torch
from torch import Tensor

from openvmr.common.timeline import Timeline
from openvmr.formats.stores.features import FeatureStore

CACHE_BYTES = 512 << 20

Prepared = TypeVar("Prepared", bound=Tensor | tuple[Tensor, ...])


class VideoCache(Generic[Prepared]):
    """Reads a video's rows from a store when asked, prepares them, and keeps the latest CACHE_BYTES of the results."""

    def __init__(
        self, store: FeatureStore, timelines: Mapping[str, Timeline], prepare: Callable[[Tensor, Timeline], Prepared]
    ) -> None:
        self._store, self._timelines, self._prepare = store, timelines, prepare
        self._kept: OrderedDict[str, Prepared] = OrderedDict()
        self._bytes = 0

    def __getitem__(self, vid: str) -> Prepared:
        if vid not in self._kept:
            timeline = self._timelines[vid]
            self._kept[vid] = self._prepare(torch.from_numpy(self._store[vid][: timeline.rows]), timeline)
            self._bytes += _size(self._kept[vid])
        self._kept.move_to_end(vid)
        while self._bytes > CACHE_BYTES and len(self._kept) > 1:
            self._bytes -= _size(self._kept.popitem(last=False)[1])
        return self._kept[vid]


def _size(prepared: Tensor | tuple[Tensor, ...]) -> int:
    """Of several tensors, the first is the rows, beside which the others are small."""
    return (prepared if isinstance(prepared, Tensor) else prepared[0]).nbytes


def mean_over(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of the values that the mask marks, or 0 if it marks none."""
    return values.where(mask, 0).sum() / mask.sum().clamp(min=1)
