"""The one conversion between seconds and feature rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Times = TypeVar("Times", np.ndarray, "Tensor")

SLIVER = 0.25  # A video's tail under this share of a stride has no row of its own, and belongs to the last.


@dataclass(frozen=True)
class Timeline:
    """Where a video's feature rows lie in time. In row units, row i covers [i, i + 1].

    Without a stride the rows are spread evenly over the duration. With one, row i covers
    [i, i + 1] * stride seconds, or, if the extractor's `window` is longer, has its centre at i * stride + window / 2.
    """

    rows: int
    duration: float
    stride: float | None = None
    window: float | None = None

    @property
    def step(self) -> float:
        """Seconds per row."""
        return self.stride or self.duration / self.rows

    @property
    def offset(self) -> float:
        """The time at which row 0 starts."""
        return max(self.window - self.stride, 0.0) / 2 if self.window and self.stride else 0.0

    @property
    def fits(self) -> bool:
        """Whether the rows end about where the video does."""
        return abs(self.rows * self.step - self.duration) <= (self.window or self.step) + self.step

    def to_rows(self, seconds: Times) -> Times:
        return (seconds - self.offset) / self.step

    def to_seconds(self, rows: Times) -> Times:
        """Times inside [0, duration]."""
        return (rows * self.step + self.offset).clip(0.0, self.duration)

    def span(self, first: int, end: int) -> tuple[float, float]:
        """The seconds that the whole rows [first, end) cover."""
        start, stop = self.to_seconds(np.array([first, end], dtype=float)).tolist()
        return start, self.duration if end == self.rows and self.duration - stop <= SLIVER * self.step + 1e-6 else stop


def describe_timing(stride: float | None, window: float | None = None) -> str:
    if stride is None:
        return "spread evenly over each video"
    return f"{stride:g} s apart" + (f", each from a window of {window:g} s" if window else "")
