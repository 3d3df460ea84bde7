"""The layouts that annotation files come in, told apart by their contents. Labels are read as written."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from openvmr.formats.annotations import headings, sheets
from openvmr.formats.annotations.corpora import corpus_entries, didemo_entry, without_split
from openvmr.formats.annotations.entries import Entry, Span, as_window
from openvmr.formats.annotations.saliency import read_saliency
from openvmr.formats.annotations.sources import Sheet
from openvmr.formats.text import json_records, located, numbered_lines
from openvmr.formats.values import as_flag, as_list, as_object, as_positive, as_time

SHEET_HEADS = {
    "video": headings.VIDEO_HEADS,
    "start": headings.START_HEADS,
    "end": headings.END_HEADS,
    "sentence": ("sentence", "query", "caption", "description", "text", "marker name", "annotation"),
    "duration": ("video duration", "video length", "media duration"),  # A bare "duration" is as often the moment's.
    "qid": ("qid",),
    "verdict": ("verdict",),
}
ABSENT = ("absent", "none")
_CHARADES_LINE = re.compile(r"^[^\s,;]+[ \t]+[-\d.]+[ \t]+[-\d.]+[ \t]*##", flags=re.M)


def read_entries(path: Sheet) -> Iterator[Entry]:
    file, split = without_split(path)
    text = file.text()
    if not text or text.isspace():
        return iter(())
    if split is not None or re.match(r"\s*(\{|\[\s*[{\]])", text) or Path(path).suffix.lower() in (".json", ".jsonl"):
        return _json(text, path, split)
    return _charades(text, path) if _CHARADES_LINE.search(text[:2000]) else _sheet(text, path)


def _json(text: str, path: Sheet, split: str | None) -> Iterator[Entry]:
    records = json_records(text, path)
    first = list(islice(records, 2))
    only = first[0][1] if len(first) == 1 and isinstance(first[0][1], dict) else {}
    with located(path) as at:
        if entries := corpus_entries(only, path, split):
            yield from entries
        elif split is not None:
            raise ValueError("only a file in SnAG's layout has splits to choose from")
        elif not isinstance(only.get("query"), str) and any(isinstance(video, dict) for video in only.values()):
            for vid, video in only.items():
                at.place = f"{path}, key {vid!r}"
                yield from _video(at.place, vid, as_object(video))
        else:
            for at.place, record in chain(first, records):
                yield _record(at.place, as_object(record))


def _record(place: str, record: dict[str, Any]) -> Entry:
    """QVHighlights' JSON Lines, with the three spellings of a negative, or an item of DiDeMo."""
    if "times" in record and "query" not in record:
        return didemo_entry(place, record)
    written = record.get("relevant_windows")
    windows = None if written is None else [as_window(pair) for pair in as_list(written, "relevant_windows")]
    if as_flag(record.get("no_answer"), "no_answer") or windows == [(0.0, 0.0)]:
        windows = []
    said = record.get("qid"), record["vid"], record["query"], record.get("duration")
    return Entry(place, *said, windows, saliency=read_saliency(record) if windows else None)


def _video(place: str, vid: str, video: dict[str, Any]) -> list[Entry]:
    """One video of ActivityNet Captions, TACoS (times in frames) or Charades-RF."""
    duration = video.get("duration")
    if "sts" in video:
        return [_charades_rf(place, vid, duration, as_object(item)) for item in as_list(video["sts"], "sts")]
    per_second = 1.0
    if duration is None and ("fps" in video or "num_frames" in video):
        per_second = as_positive(video["fps"], "fps")
        duration = as_time(video["num_frames"], "num_frames", per_second)
    sentences, times = as_list(video["sentences"], "sentences"), as_list(video["timestamps"], "timestamps")
    if len(sentences) != len(times):
        raise ValueError(f"{len(sentences)} sentences but {len(times)} timestamps")
    pairs = zip(sentences, times, strict=True)
    return [Entry(place, None, vid, sentence, duration, [as_window(pair, per_second)]) for sentence, pair in pairs]


def _charades_rf(place: str, vid: str, duration: Any, item: dict[str, Any]) -> Entry:
    windows = [] if as_flag(item.get("no_answer"), "no_answer") else [as_window(item["timestamp"])]
    return Entry(place, item.get("id"), vid, item["sentence"], duration, windows)


def _charades(text: str, path: Sheet) -> Iterator[Entry]:
    with located(path) as at:
        for number, line in numbered_lines(text):
            at.place = f"{path}, line {number}"
            head, mark, sentence = line.partition("##")
            if not mark or len(fields := head.rsplit(maxsplit=2)) != 3:
                raise ValueError(f"expected 'VIDEO START END##sentence', found {line!r:.60}")
            yield Entry(at.place, None, fields[0], sentence, None, [as_window(fields[1:])])


def sheet_durations(table: sheets.Table) -> dict[str, float]:
    """Seconds by the video's cell. One of a video's rows is enough, as where the cells are merged."""
    durations: dict[str, float] = {}
    if "duration" in table.columns:
        seconds_in = table.time_reader("start", "end", "duration")
        with located("") as at:
            for at.place, vid, cell in table.rows("video", "duration"):
                if cell:
                    note_duration(durations, vid, seconds_in(cell))
    return durations


def note_duration(durations: dict[str, float], vid: str, value: Any) -> None:
    seconds = as_positive(value, "the duration")
    if durations.setdefault(vid, seconds) != seconds:
        raise ValueError(f"{vid!r} lasts {seconds:g} s here, but {durations[vid]:g} s earlier")


def _sheet(text: str, path: Sheet) -> Iterator[Entry]:
    table = sheets.read_table(text, path, SHEET_HEADS, optional=("duration", "qid", "verdict"))
    seconds_in, durations = table.time_reader("start", "end"), sheet_durations(table)
    with located(path) as at:
        for at.place, qid, vid, start, end, sentence, verdict in table.rows(
            "qid", "video", "start", "end", "sentence", "verdict"
        ):
            windows: list[Span] | None
            if not start and not end:
                windows = None
            elif start.lower() in ABSENT and end.lower() in ("", *ABSENT):
                windows = []
            else:
                windows = [(seconds_in(start), seconds_in(end))]
            wrong = _wrong_span(verdict, windows)
            yield Entry(
                at.place, qid or None, vid, sentence, durations.get(vid), None if wrong else windows, True, wrong
            )


def _wrong_span(verdict: str, windows: list[Span] | None) -> Span | None:
    if verdict.lower() in ("", "right"):
        return None
    if verdict.lower() != "wrong":
        raise ValueError(f"the verdict should be right, wrong or empty, found {verdict!r:.60}")
    if not windows or windows[0][0] >= windows[0][1]:
        raise ValueError("the verdict wrong needs a start and a later end: the span that does not show the sentence")
    return windows[0]
