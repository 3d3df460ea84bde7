"""Annotated actions, from ActivityNet's detection JSON, THUMOS14's files per class, or a spreadsheet."""

import difflib
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from openvmr.errors import OpenVMRError
from openvmr.formats import tables
from openvmr.formats.annotations import DurationOf, Paths, as_paths, repair_windows
from openvmr.formats.layouts import ABSENT, SHEET_HEADS, as_window
from openvmr.formats.text import (
    as_id,
    as_list,
    as_object,
    as_positive,
    json_values,
    located,
    numbered_lines,
    read_json,
    read_text,
)

logger = logging.getLogger(__name__)

#: Labels that mark no action, unless they are named as known classes.
BACKGROUND = ("background", "ambiguous")

_HEADS = {name: SHEET_HEADS[name] for name in ("video", "start", "end")} | {
    "label": ("label", "action", "class", "activity", "category", "action label", "class name"),
    "duration": SHEET_HEADS["duration"],
    "subset": ("subset", "split"),
}
_SUBSETS = {"training": "train", "validation": "val", "testing": "test"}
_CLASS_LINE = re.compile(r"(\S.*?)\s+(\S+)\s+(\S+)")
_SHEETS = (".csv", ".tsv")
_CLASS_LIST = "detclasslist"


class Action(NamedTuple):
    label: str
    start: float
    end: float


@dataclass
class ActionVideo:
    """Times are seconds. `subset` and `duration` are None where the file gives none."""

    actions: list[Action] = field(default_factory=list)
    duration: float | None = None
    subset: str | None = None


Piece = tuple[str, str, ActionVideo]  # Its place for error messages, the video's id, and what is said of it there.


def as_label(value: Any, name: str = "the label") -> str:
    return unicodedata.normalize("NFC", " ".join(str(as_id(value, name)).split()))


def suggest_label(label: str, labels: Iterable[str]) -> str:
    """Words to append to a message about a label that is not among `labels`."""
    folded = {other.casefold(): other for other in labels}
    close = difflib.get_close_matches(label.casefold(), folded, n=1)
    return f" (the closest is {folded[close[0]]!r})" if close else ""


def read_known(source: str | Path | Iterable[str]) -> tuple[str, ...]:
    """Class names: those given, or those in a file, as a JSON list or one a line (numbered, as in THUMOS14, or not)."""
    if not isinstance(source, str | Path):
        place, names = "The known classes", list(source)
    elif _is_json(text := read_text(source), Path(source)):
        place, values = str(source), json_values(text, source)
        if len(values) != 1 or not isinstance(names := values[0][1], list):
            raise OpenVMRError(f'{place} should hold one JSON list of class names, such as ["cut", "stir"].')
    else:
        place, names = str(source), [line for _, line in numbered_lines(text)]
        if all(re.match(r"\d+\s+\S", name) for name in names):
            names = [name.split(maxsplit=1)[1] for name in names]
    with located(place):
        if not names:
            raise ValueError("no class is named")
        return tuple(dict.fromkeys(as_label(name, "a class name") for name in names))


def read_actions(
    paths: Paths,
    subset: str,
    *,
    known: Collection[str] = (),
    background: Collection[str] = (),
) -> dict[str, ActionVideo]:
    """The videos of one subset in one or several files or THUMOS14 folders, with their labels as written.

    Args:
        subset: videos for which the file names no subset always count.
        known, background: actions labelled as one of `background`, or of BACKGROUND but not `known`, are left out.
    """
    files = [file for path in as_paths(paths) for file in _files(path)]
    pieces = [piece for file in files for piece in _pieces(file)]
    videos: dict[str, ActionVideo] = {}
    for place, vid, said in pieces:
        video = videos.setdefault(vid, ActionVideo())
        video.actions += said.actions
        for name in ("duration", "subset"):
            before, now = getattr(video, name), getattr(said, name)
            if before and now and before != now:
                raise OpenVMRError(f"{place}: the {name} of {vid!r} is {now!r} here, but {before!r} before.")
            setattr(video, name, before or now)
    named = ", ".join(map(str, as_paths(paths)))
    if not videos:
        raise OpenVMRError(f"{named} holds no annotations.")
    chosen = _in_subset(videos, subset, named)
    _drop_background(chosen.values(), known, background)
    spellings: dict[str, str] = {}
    for label in sorted({*known, *(action.label for video in chosen.values() for action in video.actions)}):
        if (first := spellings.setdefault(label.casefold(), label)) != label:
            raise OpenVMRError(f"{named}: the classes {first!r} and {label!r} differ only in case. Use one spelling.")
    return chosen


def clip_actions(videos: dict[str, ActionVideo], duration_of: DurationOf) -> None:
    """Fill in missing durations, cut the labels to them, and drop those that are then empty."""
    repairs = Counter[str]()
    for vid, video in videos.items():
        video.duration = video.duration or duration_of(vid)
        kept = [(a.label, repair_windows([(a.start, a.end)], video.duration, repairs)) for a in video.actions]
        video.actions = [Action(label, *window) for label, windows in kept for window in windows]
    for kind, count in repairs.items():
        logger.warning("%d %s.", count, kind)


def _in_subset(videos: dict[str, ActionVideo], subset: str, named: str) -> dict[str, ActionVideo]:
    def plain(name: str) -> str:
        return _SUBSETS.get(name.casefold(), name.casefold())

    present = sorted({video.subset for video in videos.values() if video.subset})
    wanted = [name for name in present if plain(name) == plain(subset)]
    if present and not wanted:
        raise OpenVMRError(f"{named} has no video in the subset {subset!r}. Pass --subset with one of: {present}.")
    if others := [name for name in present if name not in wanted]:
        logger.info("Taking the subset %s of %s, and not %s.", wanted[0], named, ", ".join(others))
    return {vid: video for vid, video in videos.items() if video.subset is None or video.subset in wanted}


def _drop_background(videos: Collection[ActionVideo], known: Collection[str], background: Collection[str]) -> None:
    labels = {action.label for video in videos for action in video.actions}
    if both := sorted(set(known) & set(background)):
        raise OpenVMRError(f"{both[0]!r} is named both as a known class and as background.")
    dropped = {name for name in labels if name in background or (name.casefold() in BACKGROUND and name not in known)}
    if dropped:
        logger.info("These labels mark no action, and are left out: %s.", sorted(dropped))
    for video in videos:
        video.actions = [action for action in video.actions if action.label not in dropped]


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [file for file in sorted(path.iterdir()) if file.suffix.lower() == ".txt" and not file.name.startswith(".")]
    if not files:
        raise OpenVMRError(f"{path} holds no files of a class's actions, such as Diving_val.txt.")
    return files


def _is_json(text: str, file: Path) -> bool:
    suffix = file.suffix.lower()
    return suffix == ".json" or (suffix not in _SHEETS and text.lstrip().startswith(("[", "{")))


def _pieces(file: Path) -> Iterator[Piece]:
    text = read_text(file)
    lines = [line for _, line in numbered_lines(text)]
    if not lines or file.stem.lower() == _CLASS_LIST:
        return iter(())
    if _is_json(text, file):
        return _database(file)
    if re.fullmatch(r"[^,;|]+\s[-\d.,:]+\s+[-\d.,:]+", lines[0]) and file.suffix.lower() not in _SHEETS:
        return _class_file(text, file)
    return _sheet(text, file)


def _database(file: Path) -> Iterator[Piece]:
    with located(str(file)):
        database = as_object(read_json(file)["database"])
    for vid, video in database.items():
        with located(place := f"{file}, video {vid!r}"):
            duration, subset = as_object(video).get("duration"), video.get("subset")
            written = [as_object(item) for item in as_list(video.get("annotations") or [], "annotations")]
            said = ActionVideo(
                [Action(as_label(item["label"]), *as_window(item["segment"])) for item in written],
                None if duration in (None, 0) else as_positive(duration, "the duration"),
                None if subset is None else as_label(subset, "the subset"),
            )
        yield place, vid, said


def _class_file(text: str, file: Path) -> Iterator[Piece]:
    label = as_label(re.sub(r"_(train|val|validation|test)$", "", file.stem, flags=re.I) or file.stem)
    for number, line in numbered_lines(text):
        with located(place := f"{file}, line {number}"):
            if not (match := _CLASS_LINE.fullmatch(line)):
                raise ValueError(f"expected 'VIDEO START END', found {line!r:.60}")
            action = Action(label, tables.parse_time(match[2]), tables.parse_time(match[3]))
        yield place, match[1], ActionVideo([action])


def _sheet(text: str, file: Path) -> Iterator[Piece]:
    """A row whose start is `none` names a video with no actions."""
    for place, cells in tables.read_table(text, file, _HEADS, optional=("duration", "subset")):
        with located(place):
            said = ActionVideo(subset=cells.get("subset", "").casefold() or None)
            if "subset" in cells and not said.subset:
                raise ValueError("the subset is empty")
            if cells.get("duration"):
                said.duration = as_positive(tables.parse_time(cells["duration"]), "the duration")
            if not cells["start"] or any(
                cells[name].lower() not in ("", *ABSENT) for name in ("start", "end", "label")
            ):
                if not cells["label"]:
                    raise ValueError("the label is empty (for a video without actions, write none as its start)")
                times = (tables.parse_time(cells[name]) for name in ("start", "end"))
                said.actions.append(Action(as_label(cells["label"]), *times))
            vid = unicodedata.normalize("NFC", str(as_id(cells["video"], "the video")))
        yield place, vid, said
