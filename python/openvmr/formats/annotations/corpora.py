"""The layouts of Ego4D-NLQ, MAD, DiDeMo and SnAG."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from openvmr.formats.annotations.entries import Entry, as_window
from openvmr.formats.annotations.sources import Sheet
from openvmr.formats.text import located
from openvmr.formats.values import as_id, as_list, as_object, as_positive, as_time

logger = logging.getLogger(__name__)

DIDEMO_SECONDS = 5.0  # The length of the segments that its times count.


def without_split(path: Sheet) -> tuple[Sheet, str | None]:
    """The file and the split that `FILE#SPLIT` names, unless a file has that whole name."""
    file, _, split = str(path).rpartition("#")
    return (replace(path, path=file), split) if Path(file).is_file() and not Path(path).exists() else (path, None)


def corpus_entries(whole: dict[str, Any], path: Sheet, split: str | None) -> Iterator[Entry] | None:
    """The rows of a file that is one JSON object, or None if it has none of these layouts."""
    first = next((value for value in whole.values() if isinstance(value, dict) and value), {})
    if any(isinstance(video, dict) and "annotations" in video for video in first.values()):
        return _snag(whole, path, split)
    if isinstance(whole.get("videos"), list) and "query" not in whole and split is None:
        return _ego4d(whole["videos"], path)
    return _mad(whole, path) if {"movie", "sentence"} <= first.keys() and split is None else None


def _objects(record: dict[str, Any], name: str) -> Iterator[dict[str, Any]]:
    return map(as_object, as_list(record[name], name))


def _ego4d(videos: list[Any], path: Sheet) -> Iterator[Entry]:
    """Questions are asked of clips, whose times count from their own start. Some have no words, and are passed over."""
    wordless = 0
    with located(path) as at:
        for clip in [clip for video in videos for clip in _objects(as_object(video), "clips")]:
            at.place = str(path)
            vid = clip["clip_uid"]
            at.place = f"{path}, clip {vid!r}"
            start, end = as_window([clip["video_start_sec"], clip["video_end_sec"]])
            for annotation in _objects(clip, "annotations"):
                for index, asked in enumerate(_objects(annotation, "language_queries")):
                    if not str(asked.get("query") or "").strip():
                        wordless += 1
                        continue
                    times = [asked.get("clip_start_sec"), asked.get("clip_end_sec")]
                    windows = None if times == [None, None] else [as_window(times)]
                    qid = f"{as_id(annotation['annotation_uid'], 'annotation_uid')}_{index}"
                    yield Entry(f"{at.place}, query {qid}", qid, vid, asked["query"], round(end - start, 6), windows)
    if wordless:
        logger.warning("%s: %d queries have no words, and are left out.", path, wordless)


def _mad(rows: dict[str, Any], path: Sheet) -> Iterator[Entry]:
    """Its baselines train and score on `ext_timestamps`."""
    with located(path) as at:
        for qid, row in rows.items():
            at.place = f"{path}, key {qid!r}"
            times = as_object(row).get("ext_timestamps") or row.get("timestamps")
            windows = None if times is None else [as_window(times)]
            yield Entry(at.place, qid, row["movie"], row["sentence"], row.get("movie_duration"), windows)


def _snag(whole: dict[str, Any], path: Sheet, split: str | None) -> Iterator[Entry]:
    """One file holds every split. Where a video names its `subset`, that is its split."""
    splits: dict[str, dict[str, Any]] = {}
    with located(path) as at:
        for name, videos in whole.items():
            for vid, video in videos.items() if isinstance(videos, dict) else ():
                if "annotations" in as_object(video):
                    splits.setdefault(str(video.get("subset", name)), {})[vid] = video
        if split not in splits and (split is not None or len(splits) > 1):
            raise ValueError(f"it holds the splits {list(splits)}. Name one as {without_split(path)[0]}#{min(splits)}")
        for vid, video in splits[min(splits) if split is None else split].items():
            at.place = f"{path}, key {vid!r}"
            duration = video.get("duration") or as_time(
                video["num_frames"], "num_frames", as_positive(video["fps"], "fps")
            )
            for index, item in enumerate(_objects(video, "annotations")):
                qid = item.get("sentence_id", f"{vid}_{index:04d}")
                yield Entry(at.place, qid, vid, item["sentence"], duration, [as_window(item["segment"])])


def didemo_entry(place: str, record: dict[str, Any]) -> Entry:
    """Several people each chose a first and a last segment. The label is the choice that most of them made.

    `num_segments` is no duration: longer videos were annotated for their first 30 s only.
    """
    votes = Counter(map(as_window, as_list(record["times"], "times")))
    if not votes or not all(time.is_integer() for pair in votes for time in pair):
        raise ValueError(f"times should hold pairs of segment numbers, found {record['times']!r:.60}")
    most = max(votes.values())
    windows = [(first * DIDEMO_SECONDS, (last + 1) * DIDEMO_SECONDS) for (first, last), n in votes.items() if n == most]
    return Entry(place, record.get("annotation_id"), record["video"], record["description"], None, windows)
