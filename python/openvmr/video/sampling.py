"""One picture per row: the frame on screen at the middle of each `stride` seconds."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from openvmr.common.display import clock
from openvmr.common.timeline import SLIVER
from openvmr.video.files import Unread
from openvmr.video.reader import MAX_PIXELS, Orientation, UnreadableVideo, Video, open_video

MAX_HOURS = 500
MAX_ROWS = 1_000_000
MAX_STILL_HOURS = 24  # From one frame to the next. Past this, a timestamp is damaged.
_EPSILON = 1e-6  # Seconds. A frame that starts exactly at a sample is the one shown.


class Samples:
    """Iterates over upright (size, size, 3) uint8 pictures from row `first_row` on, holding two frames at most.

    By the time that a row comes, it is in `lost` if its picture could not be read. Afterwards `duration` is the
    video's length in seconds, from its decoded timestamps, and `beyond` is what the file has or lacks past that.
    """

    def __init__(self, path: Path, stride: float, size: int, first_row: int = 0) -> None:
        self.path, self.stride, self.size, self.first_row = path, stride, size, first_row
        self.duration = 0.0
        self.lost: set[int] = set()
        self.beyond: list[Unread] = []

    def __iter__(self) -> Iterator[np.ndarray]:
        row = self.first_row
        shown: Any = None
        with open_video(self.path) as video:
            for time, frame in video.decode(max(0, row - 1) * self.stride, last_sample=self._last_sample):
                self._reach(time)
                if shown is None:
                    shown, orientation = frame, Orientation.of(frame)  # type: ignore[arg-type]
                due = self._rows_before(time) - row
                if due > 0:
                    yield from self._hold(
                        orientation.picture(shown, self.size, self.size), range(row, row + due), video
                    )
                    row += due
                shown = frame
            if shown is None:
                cause = f"its frames are all damaged, or too large: the limit is {MAX_PIXELS:,} pixels"
                raise UnreadableVideo(self.path, cause)
            end = video.end_of(shown, self.duration)
            self._reach(end)
            self.duration = end
            self.beyond = video.unread_after(end)
            rows = max(1, math.ceil(self.duration / self.stride - SLIVER))
            yield from self._hold(orientation.picture(shown, self.size, self.size), range(row, rows), video)

    def _hold(self, picture: np.ndarray, rows: range, video: Video) -> Iterator[np.ndarray]:
        for row in rows:
            if video.losses.cover(min((row + 0.5) * self.stride, self.duration) + _EPSILON):
                self.lost.add(row)
            yield picture

    def _reach(self, time: float) -> None:
        _check_length(self.path, time, self.stride)
        if time - max(self.duration, self.first_row * self.stride) > MAX_STILL_HOURS * 3600:
            jump = f"from {clock(self.duration)} to {clock(time)}"
            raise UnreadableVideo(self.path, f"its clock jumps {jump}; the limit is {MAX_STILL_HOURS} hours")
        self.duration = max(self.duration, time)

    def _rows_before(self, time: float) -> int:
        return math.ceil((time - _EPSILON) / self.stride - 0.5)

    def _last_sample(self, time: float) -> float:
        return (self._rows_before(time) - 0.5) * self.stride + _EPSILON


def expected_seconds(path: Path, stride: float) -> float:
    """The length by the header, or 0. One past the limits is refused at once, if the timestamps bear it out."""
    with open_video(path) as video:
        seconds = video.stated_seconds or 0.0
        if seconds > min(MAX_HOURS * 3600, MAX_ROWS * stride):
            seconds = 0.0
            for time in filter(math.isfinite, (time for time, _ in video.stored())):
                _check_length(path, time, stride)
                seconds = max(seconds, time)
        return seconds


def _check_length(path: Path, seconds: float, stride: float) -> None:
    if seconds > MAX_HOURS * 3600:
        raise UnreadableVideo(path, f"it runs past the limit of {MAX_HOURS} hours")
    if seconds > MAX_ROWS * stride:
        raise UnreadableVideo(path, f"it takes over {MAX_ROWS:,} frames at a stride of {stride:g} s; use a longer one")
