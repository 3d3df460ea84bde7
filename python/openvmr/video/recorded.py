"""When a video was recorded: by its container, else by a date in its name."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from pathlib import Path

from openvmr.common.errors import OpenVMRError
from openvmr.video.files import stamp
from openvmr.video.reader import open_video

_STAMP = re.compile(
    r"""(?<!\d)(?P<year>19[7-9]\d|20\d\d)(?P<mark>[-_.:/ ]?)(?P<month>[01]\d)(?P=mark)?(?P<day>[0-3]\d)
    (?:
        (?:[-_ T]{0,3}|[ ][a-zà]{1,3}[ ])(?P<hour>\d\d|\d(?=[.:]))(?P<sign>[-_.:h]?)(?P<minute>[0-5]\d)
        (?:(?:(?P=sign)|m)(?P<second>[0-5]\d)(?:\.\d+|\d{3})?|(?<=[.:h]\d\d))
        (?:\s?(?P<half>[AP]M)\b)?(?P<zone>Z(?![a-z])|(?:\+|(?<=:\d\d)-)[01]\d:?[0134][05]$)?
    )?(?!\d)""",
    re.VERBOSE | re.IGNORECASE,
)
_NAMED_IN_UTC = ("PXL_", "GMT")  # Pixel phones, and Zoom.
_UNSET = {date(1970, 1, 1), date(2000, 1, 1), date(2001, 1, 1), date(2036, 1, 1)}  # Where clocks and formats start.
_SLACK = 5.0  # Seconds between naming a file and writing its header.


@dataclass(frozen=True)
class Recording:
    """`start` is a POSIX time. `zone` is the camera's, or None for this computer's. Some names give only the day."""

    start: float
    zone: tzinfo | None = None
    only_day: bool = False

    def at(self, seconds: float) -> datetime | date:
        if self.only_day:
            return date.fromtimestamp(self.start)
        return datetime.fromtimestamp(round(self.start + seconds), timezone.utc).astimezone(self.zone)


def recording_of(path: Path) -> Recording | None:
    return _recording(path, stamp(path))


@lru_cache(1 << 16)
def _recording(path: Path, _stamp: object) -> Recording | None:
    with contextlib.suppress(OpenVMRError, OSError), open_video(path) as video:
        tags = {name.lower(): value for name, value in (video.stream.metadata | video.container.metadata).items()}
        return read_recording(path.stem, tags, video.stated_seconds or 0.0)
    return read_recording(path.stem, {}, 0.0)


def read_recording(name: str, tags: Mapping[str, str], seconds: float) -> Recording | None:
    """From a file's name without its suffix, its container's tags, and its length."""
    named = next(_stamps(name), None)
    if name.startswith(_NAMED_IN_UTC) and isinstance(named, datetime):
        named = named.replace(tzinfo=timezone.utc)
    keys = ("com.apple.quicktime.creationdate", "creation_time", "date_recorded")
    tagged = next((one for key in keys for one in _stamps(tags.get(key, "")) if isinstance(one, datetime)), None)
    if isinstance(named, datetime) and tagged and tagged.tzinfo is timezone.utc and not named.tzinfo:
        late = (tagged.replace(tzinfo=None) - named).total_seconds()
        if -_SLACK <= late <= min(seconds, 600) + _SLACK:  # A camera that knows no zones calls its own clock UTC.
            tagged = None
    if tagged and "com.android.version" in tags and tagged.tzinfo is timezone.utc:  # Android notes the end.
        tagged -= timedelta(seconds=seconds)
    if isinstance(start := tagged or named, datetime):
        return Recording(start.timestamp(), None if start.tzinfo is timezone.utc else start.tzinfo)
    return Recording(datetime(start.year, start.month, start.day).timestamp(), only_day=True) if start else None


def _stamps(text: str) -> Iterator[datetime | date]:
    """The dates with the year first. A time with `timezone.utc` itself is one that does not tell the camera's zone."""
    for found in _STAMP.finditer(text):
        with contextlib.suppress(ValueError):
            day = date(int(found["year"]), int(found["month"]), int(found["day"]))
            if day in _UNSET or day > date.today() + timedelta(366):
                continue
            hour = int(found["hour"] or 24)
            if hour > 23:  # There is no time, or those digits count something else.
                yield day
                continue
            hour = hour % 12 + 12 * (found["half"].upper() == "PM") if found["half"] else hour
            start = datetime(day.year, day.month, day.day, hour, int(found["minute"]), int(found["second"] or 0))
            yield start.replace(tzinfo=_zone(found["zone"] or ""))


def _zone(text: str) -> tzinfo | None:
    if len(text) <= 1:
        return timezone.utc if text else None
    return timezone(int(f"{text[0]}1") * timedelta(hours=int(text[1:3]), minutes=int(text[-2:])), text)
