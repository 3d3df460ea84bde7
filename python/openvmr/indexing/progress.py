"""How far indexing has come, in seconds of video: drawn on standard error, and readable from another thread."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from openvmr.common.display import clock, printable


class Progress:
    def __init__(self) -> None:
        self.total = self.done = 0.0
        self.current: Path | None = None
        self._worked = self._began = self._paced_at = 0.0
        self._bar: Any = None

    @property
    def seconds_left(self) -> float | None:
        """From the pace up to the latest advance, and counting down since. None until there is a pace."""
        if not self._worked:
            return None
        left = (self.total - self.done) * (self._paced_at - self._began) / self._worked
        return max(0.0, left - (time.monotonic() - self._paced_at))

    @contextmanager
    def over(self, seconds: float) -> Iterator[None]:
        from tqdm import tqdm

        self.total, self.done, self._worked, self._began = seconds, 0.0, 0.0, time.monotonic()
        layout = "Indexing {percentage:3.0f}%|{bar:20}| {desc}"
        with tqdm(
            total=100, bar_format=layout, mininterval=0.1 if sys.stderr.isatty() else 10, miniters=0
        ) as self._bar:
            yield
            self.current = None
            self._draw()

    @contextmanager
    def video(self, path: Path, seconds: float) -> Iterator[None]:
        """Count the video at its stated length in the end, however much of it was decoded."""
        done, total, self.current = self.done, self.total, path
        self._draw()
        try:
            yield
            done += seconds
        finally:
            self.done, self.total = done, total

    def drop(self, seconds: float) -> None:
        """Stop counting a video that proved unreadable."""
        self.total = max(self.done, self.total - seconds)

    def resume(self, seconds: float) -> None:
        """Count work that an earlier run did."""
        self.done += seconds
        self.total = max(self.total, self.done)

    def advance(self, seconds: float) -> None:
        self._worked, self._paced_at = self._worked + seconds, time.monotonic()
        self.resume(seconds)
        self._draw()

    def _draw(self) -> None:
        text = f"{clock(self.done)} of {clock(self.total)}"
        if self.current:
            left = "" if self.seconds_left is None else f", {clock(self.seconds_left)} left"
            text += f"{left}, {printable(self.current.name)}"
        self._bar.set_description_str(text, refresh=False)
        self._bar.update((min(100, 100 * self.done / self.total) if self.total else 100) - self._bar.n)
