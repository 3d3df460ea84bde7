"""Annotations of any layout as one kind of row, with labels repaired and identities checked."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from openvmr.common.errors import OpenVMRError
from openvmr.common.paths import Paths
from openvmr.formats.annotations import headings, sheets
from openvmr.formats.annotations.entries import Span
from openvmr.formats.annotations.layouts import note_duration, read_entries, sheet_durations
from openvmr.formats.annotations.saliency import Saliency
from openvmr.formats.annotations.sources import Sheet, as_sheets
from openvmr.formats.annotations.times import parse_time
from openvmr.formats.text import collector_paused, located, only_json
from openvmr.formats.values import as_id, as_positive, as_unicode, as_video

logger = logging.getLogger(__name__)

DurationOf = Callable[[str], float | None]


@dataclass(frozen=True, slots=True)
class Annotation:
    """A sentence asked of a video. Times are seconds.

    `present` is True for a positive, False for a negative and None for an unlabelled row. A positive has no
    windows if repair dropped them all. `source` is the file that the row came from. A row `in_sheet` has room
    for one moment, so others may give its sentence more. A row with a `wrong` span says only that this span does
    not show the sentence, so its `present` is None. `saliency` rates the clips of a positive, for highlights.
    """

    qid: int | str
    vid: str
    query: str
    duration: float | None = None
    windows: tuple[Span, ...] = ()
    present: bool | None = None
    source: str = field(default="", compare=False)
    in_sheet: bool = field(default=False, compare=False)
    wrong: Span | None = field(default=None, repr=False)  # A run's data digest of other rows stays as it was.
    saliency: Saliency | None = field(default=None, repr=False)

    @property
    def key(self) -> tuple[str, str]:
        return str(self.qid), self.vid


@collector_paused()
def read_annotations(paths: Paths, *, duration_of: DurationOf | None = None, clip: bool = True) -> list[Annotation]:
    """Read one or several files of any layout. Rows without a qid are numbered from 0, on through the files.

    Args:
        duration_of: gives the duration of a video for which the file has none, or None.
        clip: whether labels are cut to [0, duration].
    """
    rows: list[Annotation] = []
    seen: dict[tuple[str, str], tuple[Any, ...]] = {}
    find_duration = cache(duration_of or (lambda _: None))
    for path in as_sheets(paths):
        before, source, repairs = len(rows), str(path), Counter[str]()
        labels: list[tuple[Span, float]] = []
        with located(path) as at:
            for at.place, qid, vid, query, duration, written, in_sheet, wrong, saliency in read_entries(path):
                qid, vid, query = len(rows) if qid is None else as_id(qid, "qid"), as_video(vid), _as_sentence(query)
                duration = find_duration(vid) if duration is None else as_positive(duration, "the duration")
                said = (at.place, query, duration, written and tuple(written))
                if (first := seen.setdefault((str(qid), vid), said)) is not said and first[1:] != said[1:]:
                    raise ValueError(f"qid {qid!r} of video {vid!r} has other contents at {first[0]}")
                windows = repair_windows(written or (), duration, repairs, clip=clip)
                if clip and duration and written:
                    labels += [(window, duration) for window in written]
                present = None if written is None else bool(written)
                rows.append(Annotation(qid, vid, query, duration, windows, present, source, in_sheet, wrong, saliency))
        if len(rows) == before:
            raise OpenVMRError(f"{path} holds no annotations.")
        check_unit(labels, source)
        if 0 < (unlabelled := sum(row.present is None and not row.wrong for row in rows[before:])) < len(rows) - before:
            repairs["rows without times, which are neither trained on nor scored"] = unlabelled
        if repairs:
            logger.warning("%s: %s.", path, "; ".join(f"{kind}: {count}" for kind, count in repairs.items()))
    return rows


def _as_sentence(query: Any) -> str:
    if not isinstance(query, str) or not (words := query.split()):
        raise ValueError(f"the sentence should be a text that is not empty, found {query!r:.60}")
    return as_unicode(" ".join(words), "the sentence")


def check_unit(labels: Sequence[tuple[Span, float]], source: str) -> None:
    """Stop if most `labels`, each beside its video's duration, lie outside it or end far past it."""
    stray = [(end, duration) for (start, end), duration in labels if start >= duration or end > 2 * duration]
    if len(stray) > max(1, len(labels) / 2):
        raise OpenVMRError(
            f"{source}: {len(stray)} of {len(labels)} labels lie past their video's end, such as at {stray[0][0]:g} s "
            f"of {stray[0][1]:g} s. Check the unit of the times, the durations and the stride. In a sheet, a heading "
            f"such as start (frames), start (ms) or start (m:ss) names the unit."
        )


def repair_windows(
    windows: Sequence[Span], duration: float | None, repairs: Counter[str], *, clip: bool = True
) -> tuple[Span, ...]:
    """Clip to [0, duration] and drop what is then reversed or empty, counting each kind in `repairs`."""
    kept = []
    for window in windows:
        start, end = window
        clipped = clip and (start < 0 or end > (duration or end))
        if clipped:
            start, end = window = max(start, 0.0), min(end, duration or end)
        if start >= end:
            repairs["labels dropped as reversed, empty or outside the video"] += 1
            continue
        if clipped:
            repairs["labels clipped to the video"] += 1
        kept.append(window)
    return tuple(kept)


def read_durations(paths: Paths) -> dict[str, float]:
    """Seconds by video, from Charades' CSV (`id`, `length`), or JSON `{vid: seconds}` or `{vid: {"duration": s}}`."""
    durations: dict[str, float] = {}
    for path in as_sheets(paths):
        written = _written_durations(path)
        if not written:
            raise OpenVMRError(f"{path} holds no durations.")
        with located(path) as at:
            for vid, value in written.items():
                at.place = f"{path}, video {vid!r}"
                value = value["duration"] if isinstance(value, dict) else value
                note_duration(durations, as_video(vid), parse_time(value) if isinstance(value, str) else value)
    return durations


def _written_durations(path: Sheet) -> dict[str, Any]:
    text = path.text()
    if text.lstrip().startswith("{") or Path(path).suffix.lower() == ".json":
        return only_json(text, path)
    table = sheets.read_table(text, path, {"video": (*headings.VIDEO_HEADS, "id"), "duration": ("length", "duration")})
    if "" in (cells := table.columns["duration"]):
        raise OpenVMRError(f"{table.places[cells.index('')]}: the duration is empty.")
    return sheet_durations(table)
