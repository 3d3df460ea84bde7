"""A video as a set of named tracks. Each holds rows on a timeline or timed text, and names the encoder that made it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, cast

import numpy as np
from torch import Tensor

from openvmr.common.timeline import Timeline
from openvmr.indexing.progress import Progress
from openvmr.video.files import Skipped, Unread

FRAMES, SPEECH = "frames", "speech"


@dataclass(frozen=True)
class Rows:
    """(T, D) features of any float type, T >= 1. Precomputed ones may name no encoder.

    The rows in an `unread` stretch only keep the later ones in their places. At least one row was read.
    """

    rows: Tensor
    timeline: Timeline
    encoder: str | None = None
    unread: Sequence[Unread] = ()

    @property
    def read(self) -> np.ndarray:
        """(T,) whether each row shows the video."""
        read, step = np.ones(len(self.rows), bool), self.timeline.step
        for lost in self.unread:
            if lost.start is not None and lost.start < self.timeline.duration:
                end = None if lost.end is None or lost.end >= self.timeline.duration else round(lost.end / step)
                read[round(lost.start / step) : end] = False
        return read


@dataclass(frozen=True)
class TimedText:
    """Each piece's start and end in seconds, and its words. `duration` is that of the sound."""

    pieces: Sequence[tuple[float, float, str]]
    encoder: str
    unread: Sequence[Unread] = ()
    duration: float = 0.0


Track = Rows | TimedText


@dataclass(frozen=True)
class Footage:
    tracks: Mapping[str, Track]

    @staticmethod
    def of_rows(rows: Tensor, timeline: Timeline) -> "Footage":
        return Footage({FRAMES: Rows(rows, timeline)})

    @property
    def frames(self) -> Rows:
        return cast(Rows, self.tracks[FRAMES])

    @property
    def duration(self) -> float:
        """A file that holds only sound has no frames."""
        return self.frames.timeline.duration if FRAMES in self.tracks else cast(TimedText, self.tracks[SPEECH]).duration


@dataclass(frozen=True)
class IndexedVideo(Footage):
    video: Path

    @property
    def skipped(self) -> list[Skipped]:
        """What any of its tracks lacks."""
        return list(dict.fromkeys(lost for name in self.tracks for lost in self.lacks(name)))

    def lacks(self, name: str) -> list[Skipped]:
        unread = self.tracks[name].unread if name in self.tracks else ()
        return [Skipped(self.video, lost.cause, lost.start, lost.end) for lost in unread]


class TrackMaker(Protocol):
    """One kind of track. The indexer does the locking and the reporting, and turns a bad file into a notice."""

    @property
    def name(self) -> str: ...

    def beside(self, videos: Sequence[Path]) -> Mapping[Path, Hashable]:
        """For each video whose track is made from other files too, a value that changes when those do."""

    def entry(self, video: Path) -> Path:
        """Where the cache keeps this file's track. It changes with the file, the encoder and its settings."""

    def read(self, entry: Path) -> Track | None:
        """None if it is absent or damaged."""

    def seconds(self, video: Path) -> float:
        """How much work the file is, in seconds of video."""

    def build(self, video: Path, entry: Path, parts: Path, progress: Progress) -> Track:
        """Make the track and store it. What a killed run left in the folder `parts` is taken up."""
