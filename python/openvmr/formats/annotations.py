"""Annotations of any layout as one kind of row, with labels repaired and identities checked."""

import json
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from openvmr.errors import OpenVMRError
from openvmr.formats import tables
from openvmr.formats.atomic import write_text
from openvmr.formats.layouts import Entry, Window, read_entries
from openvmr.formats.text import as_id, as_positive, located, read_json, read_text

logger = logging.getLogger(__name__)

Paths = str | Path | Sequence[str | Path]
DurationOf = Callable[[str], float | None]


@dataclass(frozen=True)
class Annotation:
    """A sentence asked of a video. Times are seconds.

    `present` is True for a positive, False for a negative and None for an unlabelled row. A positive has no
    windows if repair dropped them all. `source` is the file that the row came from.
    """

    qid: int | str
    vid: str
    query: str
    duration: float | None = None
    windows: tuple[Window, ...] = ()
    present: bool | None = None
    source: str = field(default="", compare=False)

    @property
    def key(self) -> tuple[str, str]:
        return str(self.qid), self.vid


def as_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def read_annotations(paths: Paths, *, duration_of: DurationOf | None = None, clip: bool = True) -> list[Annotation]:
    """Read one or several files of any layout. Rows without a qid are numbered from 0, on through the files.

    Args:
        duration_of: gives the duration of a video for which the file has none, or None.
        clip: whether labels are cut to [0, duration].
    """
    rows: list[Annotation] = []
    seen: dict[tuple[str, str], tuple[Entry, float | None]] = {}
    for path in as_paths(paths):
        entries, repairs = read_entries(path), Counter[str]()
        if not entries:
            raise OpenVMRError(f"{path} holds no annotations.")
        for entry in entries:
            duration = entry.duration or (duration_of(entry.vid) if duration_of else None)
            row = Annotation(
                qid=len(rows) if entry.qid is None else entry.qid,
                vid=entry.vid,
                query=entry.query,
                duration=duration,
                windows=repair_windows(entry.windows or [], duration, repairs, clip=clip),
                present=None if entry.windows is None else bool(entry.windows),
                source=str(path),
            )
            first, first_duration = seen.setdefault(row.key, (entry, duration))
            if (first.query, first.windows, first_duration) != (entry.query, entry.windows, duration):
                raise OpenVMRError(
                    f"{entry.place}: qid {row.qid!r} of video {row.vid!r} has other contents at {first.place}."
                )
            rows.append(row)
        if repairs:
            logger.warning("%s: %s.", path, "; ".join(f"{kind}: {count}" for kind, count in repairs.items()))
    return rows


def repair_windows(
    windows: Sequence[Window], duration: float | None, repairs: Counter[str], *, clip: bool = True
) -> tuple[Window, ...]:
    """Clip to [0, duration] and drop what is then reversed or empty, counting each kind in `repairs`."""
    kept = []
    for written in windows:
        start, end = written
        if clip:
            start, end = max(start, 0.0), min(end, duration or end)
        if start >= end:
            repairs["labels dropped as reversed, empty or outside the video"] += 1
            continue
        if (start, end) != written:
            repairs["labels clipped to the video"] += 1
        kept.append((start, end))
    return tuple(kept)


def write_annotations(path: str | Path, rows: Iterable[Annotation]) -> None:
    """Write JSON Lines. A positive without a window gets a reversed one, so that it is read back as it was."""
    lines = []
    for row in rows:
        record: dict[str, object] = {"qid": row.qid, "query": row.query, "vid": row.vid, "duration": row.duration}
        if row.present is not None:
            record["relevant_windows"] = row.windows or ([[1, 0]] if row.present else [])
        lines.append(json.dumps(record, ensure_ascii=False) + "\n")
    write_text(path, "".join(lines))


def read_durations(paths: Paths) -> dict[str, float]:
    """Seconds by video, from Charades' CSV (`id`, `length`), or JSON `{vid: seconds}` or `{vid: {"duration": s}}`."""
    durations: dict[str, float] = {}
    for path in as_paths(paths):
        written = _written_durations(path)
        if not written:
            raise OpenVMRError(f"{path} holds no durations.")
        for place, vid, value in written:
            with located(place):
                value = value["duration"] if isinstance(value, dict) else value
                seconds = as_positive(tables.parse_time(value) if isinstance(value, str) else value, "a duration")
                if durations.setdefault(str(as_id(vid, "the video")), seconds) != seconds:
                    raise ValueError(f"{vid!r} lasts {seconds:g} s here, but {durations[vid.strip()]:g} s earlier")
    return durations


def _written_durations(path: Path) -> list[tuple[str, str, object]]:
    text = read_text(path)
    if text.lstrip().startswith("{"):
        return [(f"{path}, key {vid!r}", vid, value) for vid, value in read_json(path).items()]
    heads = {"id": (*tables.VIDEO_HEADS, "id"), "length": ("length", "duration")}
    return [(place, cells["id"], cells["length"]) for place, cells in tables.read_table(text, path, heads)]
