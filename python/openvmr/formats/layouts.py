"""The layouts that annotation files come in, told apart by their contents. Labels are read as written."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from openvmr.formats import tables
from openvmr.formats.text import (
    as_id,
    as_list,
    as_number,
    as_object,
    as_positive,
    json_records,
    json_values,
    located,
    numbered_lines,
    read_text,
)

Window = tuple[float, float]

SHEET_HEADS = {
    "video": tables.VIDEO_HEADS,
    "start": tables.START_HEADS,
    "end": tables.END_HEADS,
    "sentence": ("sentence", "query", "caption", "description", "text"),
    "duration": ("video duration", "video length"),  # A bare "duration" is as often the moment's.
    "qid": ("qid",),
}
ABSENT = ("absent", "none")
_CHARADES_LINE = re.compile(r"(\S.*?)\s+(\S+)\s+(\S+?)\s*##(.*)")


class Entry(NamedTuple):
    """One row as written. `windows` is empty for a negative and None for an unlabelled row."""

    place: str
    qid: int | str | None
    vid: str
    query: str
    duration: float | None
    windows: list[Window] | None


def read_entries(path: str | Path) -> list[Entry]:
    text = read_text(path)
    if re.match(r"\s*(\{|\[\s*[{\]])", text) or (text.strip() and Path(path).suffix.lower() in (".json", ".jsonl")):
        values = json_values(text, path)
        first = values[0][1]
        by_video = len(values) == 1 and isinstance(first, dict) and not isinstance(first.get("query"), str)
        if by_video and any(isinstance(video, dict) for video in first.values()):
            return [entry for vid, video in first.items() for entry in _video(f"{path}, key {vid!r}", vid, video)]
        return [_record(place, record) for place, record in json_records(values, path)]
    if re.search(r"^[^\s,;]+[ \t]+[-\d.]+[ \t]+[-\d.]+[ \t]*##", text[:2000], flags=re.M):
        return [_charades(f"{path}, line {number}", line) for number, line in numbered_lines(text)]
    return list(_sheet(text, path)) if text.strip() else []


def _entry(place: str, qid: Any, vid: Any, query: Any, duration: Any, windows: list[Window] | None) -> Entry:
    if not isinstance(query, str) or not query.strip():
        raise ValueError(f"the sentence should be a text that is not empty, found {query!r:.60}")
    return Entry(
        place,
        None if qid is None else as_id(qid, "qid"),
        unicodedata.normalize("NFC", str(as_id(vid, "the video"))),
        unicodedata.normalize("NFC", " ".join(query.split())),
        None if duration is None else as_positive(duration, "the duration"),
        windows,
    )


def as_window(pair: Any, per_second: float = 1.0) -> Window:
    if not isinstance(pair, list) or len(pair) != 2:
        raise ValueError(f"a window should be [start, end], found {pair!r:.60}")
    return as_number(pair[0], "a start") / per_second, as_number(pair[1], "an end") / per_second


def _no_answer(record: dict[str, Any]) -> bool:
    flag = record.get("no_answer")
    if flag not in (None, True, False):
        raise ValueError(f"no_answer should be true or false, found {flag!r:.60}")
    return bool(flag)


def _record(place: str, record: Any) -> Entry:
    """QVHighlights' JSON Lines, with the three spellings of a negative."""
    with located(place):
        written = as_object(record).get("relevant_windows")
        windows = None if written is None else [as_window(pair) for pair in as_list(written, "relevant_windows")]
        if _no_answer(record) or windows == [(0.0, 0.0)]:
            windows = []
        return _entry(place, record.get("qid"), record["vid"], record["query"], record.get("duration"), windows)


def _video(place: str, vid: str, video: Any) -> list[Entry]:
    """One video of ActivityNet Captions, TACoS (times in frames) or Charades-RF."""
    with located(place):
        duration = as_object(video).get("duration")
        if "sts" in video:
            return [_charades_rf(place, vid, duration, as_object(item)) for item in as_list(video["sts"], "sts")]
        per_second = 1.0
        if duration is None and ("fps" in video or "num_frames" in video):
            per_second = as_positive(video["fps"], "fps")
            duration = as_positive(video["num_frames"], "num_frames") / per_second
        sentences, times = as_list(video["sentences"], "sentences"), as_list(video["timestamps"], "timestamps")
        if len(sentences) != len(times):
            raise ValueError(f"{len(sentences)} sentences but {len(times)} timestamps")
        pairs = zip(sentences, times, strict=True)
        return [_entry(place, None, vid, sentence, duration, [as_window(pair, per_second)]) for sentence, pair in pairs]


def _charades_rf(place: str, vid: str, duration: Any, item: dict[str, Any]) -> Entry:
    windows = [] if _no_answer(item) else [as_window(item["timestamp"])]
    return _entry(place, item.get("id"), vid, item["sentence"], duration, windows)


def _charades(place: str, line: str) -> Entry:
    with located(place):
        match = _CHARADES_LINE.fullmatch(line)
        if not match:
            raise ValueError(f"expected 'VIDEO START END##sentence', found {line!r:.60}")
        return _entry(place, None, match[1], match[4], None, [as_window([match[2], match[3]])])


def _sheet(text: str, path: str | Path) -> Iterator[Entry]:
    for place, cells in tables.read_table(text, path, SHEET_HEADS, optional=("duration", "qid")):
        with located(place):
            start, end = cells["start"], cells["end"]
            windows: list[Window] | None
            if not start and not end:
                windows = None
            elif start.lower() in ABSENT and end.lower() in ("", *ABSENT):
                windows = []
            else:
                windows = [(tables.parse_time(start), tables.parse_time(end))]
            duration = tables.parse_time(cells["duration"]) if cells.get("duration") else None
            yield _entry(place, cells.get("qid") or None, cells["video"], cells["sentence"], duration, windows)
