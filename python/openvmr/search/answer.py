"""What a search returns."""

from dataclasses import asdict, dataclass, field
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np

from openvmr.video.files import Skipped

SEEN, SAID = "seen", "said"


@dataclass(frozen=True)
class Moment:
    """`start` and `end` are seconds from the video's start. `score` is from 0 to 1.

    `recorded` is when its start was recorded, or only the day. A second look has weighed it if it is `checked`.
    `source` is "seen" or "said", and `text` holds the words that were said.
    """

    video: Path
    start: float
    end: float
    score: float
    recorded: datetime | date | None = None
    checked: bool = False
    source: str = SEEN
    text: str | None = None


@dataclass(frozen=True)
class Trace:
    """How well each of a video's rows matches, from 0 to 1. The rows share `duration` seconds about equally."""

    duration: float
    scores: np.ndarray

    def peaks(self, count: int) -> np.ndarray:
        """The highest score in each of `count` equal slices of the video."""
        return np.maximum.reduceat(self.scores, np.arange(count) * len(self.scores) // count)


@dataclass(frozen=True)
class Answer:
    """
    Attributes:
        probability: that the sentence describes something there, from even odds beforehand. None for an encoder
            with no calibration.
        present: whether the probability is above the threshold; None where there is no probability.
        reason: why the sentence was rejected, or None.
        moments: the likely moments, best first; empty when the sentence was rejected.
        candidates: the same ranking, whatever the decision.
        skipped: the files, and the stretches of files, that could not be read.
        traces: the score along the timeline of each video among the candidates.
        checked: whether a second look has weighed the moments.
        why_unchecked: why none has, or None.
        rejected_by: "index" or "second look"; None unless the sentence was rejected.
        more: whether there are likely moments beyond those in `moments`.
        undated: the files that were searched whole, though a period was given, since their time is not known.
        searched, without: the sentences of which any one would do, and those that were left out.
    """

    sentence: str
    probability: float | None
    present: bool | None
    reason: str | None
    moments: list[Moment]
    candidates: list[Moment]
    skipped: list[Skipped]
    traces: dict[Path, Trace] = field(repr=False, compare=False)
    checked: bool = False
    why_unchecked: str | None = None
    rejected_by: str | None = None
    more: bool = False
    undated: list[Path] = field(default_factory=list)
    searched: list[str] = field(default_factory=list)
    without: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        """All but the traces, as plain values."""
        plain = {name: value for name, value in vars(self).items() if name != "traces"}
        for name in ("moments", "candidates", "skipped"):
            plain[name] = [asdict(item) | {"video": str(item.video)} for item in plain[name]]
        for moment in plain["moments"] + plain["candidates"]:
            moment["recorded"] = moment["recorded"] and moment["recorded"].isoformat()
        return plain | {"undated": list(map(str, self.undated))}
