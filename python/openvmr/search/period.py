"""Keep a search to what was recorded after one time and before another."""

import contextlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from pathlib import Path

from dateutil.parser import isoparse, isoparser

from openvmr.common.errors import OpenVMRError
from openvmr.indexing.tracks import FRAMES, IndexedVideo
from openvmr.video.files import Unread
from openvmr.video.recorded import Recording, recording_of

When = str | datetime | date | time
Spans = list[tuple[float, float]]

_WHEN = re.compile(
    r"""(?:(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?:$|[T, ]+))?
    (?:(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?|(?=[ ]?[AP]))[ ]?(?:(?P<half>[AP])\.?M\.?)?
    [ ]?(?P<zone>Z|[+-]\d\d(?::?\d\d)?)?)?""",
    re.VERBOSE,
)
_DAY = 24 * 3600


@dataclass(frozen=True)
class Period:
    """From `after` up to `before`. A bound with no zone is read on each recording's own clock."""

    after: datetime | time | None
    before: datetime | time | None

    @staticmethod
    def of(after: When | None, before: When | None) -> "Period | None":
        first, last = _bound("after", after), _bound("before", before)
        if isinstance(first, datetime) and isinstance(last, datetime) and first.timestamp() >= last.timestamp():
            raise OpenVMRError(f"no time is after {first} and before {last}; a date alone means that day's start")
        if isinstance(first, time) and first == last:
            raise OpenVMRError(f"no time is after {first} and before it too")
        return Period(first, last) if first or last else None

    def spans(self, recording: Recording | None, duration: float) -> Spans | None:
        """The seconds of a recording that lie in the period, or None if that cannot be told."""
        if recording is None:
            return None
        if recording.only_day:
            length = (datetime.fromtimestamp(recording.start) + timedelta(1)).timestamp() - recording.start
            day = self.spans(replace(recording, only_day=False), length)
            return [(0.0, duration)] if day == [(0, length)] else None if day else []

        def seconds(when: datetime) -> float:
            return when.replace(tzinfo=when.tzinfo or recording.zone).timestamp() - recording.start

        first = max(0.0, seconds(self.after)) if isinstance(self.after, datetime) else 0.0
        last = min(duration, seconds(self.before)) if isinstance(self.before, datetime) else duration
        spans = [(first, last)]
        if isinstance(self.after, time) or isinstance(self.before, time):
            opens, closes = (one if isinstance(one, time) else time() for one in (self.after, self.before))
            spans = []
            for number in range(-3, math.ceil(duration / _DAY) + 3):  # Zones may be a day apart.
                today = date.fromtimestamp(recording.start) + timedelta(number)
                ends = (seconds(datetime.combine(today + timedelta(later), closes)) for later in (-1, 0, 1, 2))
                start = seconds(datetime.combine(today, opens))
                spans.append((max(first, start), min(last, next(end for end in ends if end > start))))
        return [(start, end) for start, end in spans if start < end]

    def undated(self, files: Sequence[IndexedVideo]) -> list[Path]:
        return [file.video for file in files if self.spans(recording_of(file.video), file.duration) is None]

    def within(self, file: IndexedVideo) -> IndexedVideo | None:
        """The file with its rows outside the period marked as unread, or None if none is left. Undated, it is whole."""
        spans = self.spans(recording_of(file.video), file.duration)
        if spans is None or spans == [(0, file.duration)]:
            return file
        step, edges = file.frames.timeline.step, [0.0, *(edge for span in spans for edge in span), file.duration]
        outside = [
            Unread("outside the period", step * math.floor(start / step), step * math.ceil(end / step))
            for start, end in zip(edges[::2], edges[1::2], strict=True)
            if start < end
        ]
        frames = replace(file.frames, unread=[*file.frames.unread, *outside])
        return replace(file, tracks={**file.tracks, FRAMES: frames}) if frames.read.any() else None


def _bound(name: str, given: When | None) -> datetime | time | None:
    when = _parse(given) if isinstance(given, str) else given
    if isinstance(when, date) and not isinstance(when, datetime):
        when = datetime.combine(when, time())
    if given is None or isinstance(when, time) or (isinstance(when, datetime) and 1970 < when.year < 3000):
        return when
    raise OpenVMRError(
        f"`{name}` is {given!r:.60}; write a date after 1970 (2024-05-31), a date and time (2024-05-31 22:00), "
        "or a time of day (22:00 or 10pm)"
    )


def _parse(text: str) -> datetime | time | None:
    """The year comes first, since 05/06/2024 is two different days."""
    found = _WHEN.fullmatch(" ".join(text.upper().split()))
    if found and found[0] and not (found["half"] and int(found["hour"]) > 12):
        hour = int(found["hour"] or 0)
        hour = hour % 12 + 12 * (found["half"] == "P") if found["half"] else hour
        clock = f"{hour:02}{found['rest'] or ':00'}{found['zone'] or ''}"
        with contextlib.suppress(ValueError):
            if found["year"]:
                return isoparse(f"{found['year']}-{found['month']:0>2}-{found['day']:0>2}T{clock}")
            return isoparser().parse_isotime(clock)
    return None
