"""One picture per row: the frame on screen at the middle of each `stride` seconds."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from openvmr.media.video import Orientation, UnreadableVideo, open_video

logger = logging.getLogger(__name__)

MAX_HOURS = 500  # Past this, a timestamp is damaged.
_EPSILON = 1e-6  # Seconds. A frame that starts exactly at a sample is the one shown.
_SLIVER = 0.25  # A tail under this share of a stride joins the row before it.


class Samples:
    """Iterates over upright (size, size, 3) uint8 pictures from row `first_row` on, holding two frames at most.

    Afterwards `duration` is the video's length in seconds, from its decoded timestamps.
    """

    def __init__(self, path: Path, stride: float, size: int, first_row: int = 0) -> None:
        self.path, self.stride, self.size, self.first_row = path, stride, size, first_row
        self.duration = 0.0

    def __iter__(self) -> Iterator[np.ndarray]:
        row = self.first_row
        shown: Any = None
        with open_video(self.path) as video:
            for time, frame in video.decode(max(0, row - 1) * self.stride, last_sample=self._last_sample):
                if time > MAX_HOURS * 3600:
                    raise UnreadableVideo(self.path, f"it runs past the limit of {MAX_HOURS} hours")
                if shown is None:
                    shown, orientation = frame, Orientation.of(frame)  # type: ignore[arg-type]
                due = self._rows_before(time) - row
                if due > 0:
                    yield from _repeat(orientation.picture(shown, self.size, self.size), due)
                    row += due
                shown = frame
                self.duration = max(self.duration, time)
            if shown is None:
                raise UnreadableVideo(self.path, "none of its frames can be decoded")
            self.duration = video.end_of(shown, self.duration)
            self._warn_if_cut_short(video.stated_seconds)
            rows = max(1, math.ceil(min(self.duration, MAX_HOURS * 3600) / self.stride - _SLIVER))
            yield from _repeat(orientation.picture(shown, self.size, self.size), rows - row)

    def _rows_before(self, time: float) -> int:
        return math.ceil((time - _EPSILON) / self.stride - 0.5)

    def _last_sample(self, time: float) -> float:
        return (self._rows_before(time) - 0.5) * self.stride + _EPSILON

    def _warn_if_cut_short(self, stated: float | None) -> None:
        if stated and self.duration < 0.9 * stated - self.stride:
            logger.warning("%s: the pictures end at %.0f s of a stated %.0f s", self.path, self.duration, stated)


def _repeat(picture: np.ndarray, times: int) -> Iterator[np.ndarray]:
    return (picture for _ in range(times))
