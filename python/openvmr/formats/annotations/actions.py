"""Annotated actions, from ActivityNet's detection JSON, THUMOS14's files per class, or a spreadsheet."""

import difflib
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, pairwise
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from openvmr.common.errors import OpenVMRError
from openvmr.common.paths import AnyPath, Paths, as_paths
from openvmr.common.settings import checked
from openvmr.formats.annotations import exports, sheets
from openvmr.formats.annotations.entries import as_window
from openvmr.formats.annotations.layouts import ABSENT, SHEET_HEADS, sheet_durations
from openvmr.formats.annotations.moments import DurationOf, check_unit, repair_windows
from openvmr.formats.annotations.sources import Sheet, as_sheets
from openvmr.formats.annotations.times import parse_time
from openvmr.formats.text import collector_paused, located, numbered_lines, only_json
from openvmr.formats.values import as_id, as_list, as_object, as_positive, as_unicode, as_video

logger = logging.getLogger(__name__)

#: Labels that mark no action, unless they are named as known classes.
BACKGROUND = ("background", "ambiguous")

_HEADS = {name: SHEET_HEADS[name] for name in ("video", "start", "end")} | {
    "label": (
        "label",
        "action",
        "class",
        "activity",
        "category",
        "action label",
        "class name",
        "behavior",
        "behaviour",
        "marker name",
    ),
    "duration": SHEET_HEADS["duration"],
    "subset": ("subset", "split"),
}
_SUBSETS = {"training": "train", "validation": "val", "testing": "test"}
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


#: What one place, named for error messages, says of a video: its id, actions, duration and subset.
Piece = tuple[str, str, list[Action], float | None, str | None]


def as_label(value: Any, name: str = "the label") -> str:
    return as_unicode(" ".join(str(as_id(value, name)).split()), name)


def suggest_label(label: str, labels: Iterable[str]) -> str:
    """Words to append to a message about a label that is not among `labels`."""
    folded = {other[:100].casefold(): other for other in labels}
    close = difflib.get_close_matches(label[:100].casefold(), folded, n=1)
    return f" (the closest is {folded[close[0]]!r})" if close else ""


def read_known(source: AnyPath | Iterable[str]) -> tuple[str, ...]:
    """Class names: those given, or those in a file, as a JSON list or one a line (numbered, as in THUMOS14, or not)."""
    if not isinstance(source, str | PathLike):
        place, names = "The known classes", checked(list, source, "`known`")
    elif _is_json(text := as_sheets(source)[0].text(), source):
        place, names = str(source), only_json(text, source, list, 'one JSON list of class names, like ["cut", "stir"]')
    else:
        place, names = str(source), _listed_names(text)
    with located(place):
        if not names:
            raise ValueError("no class is named")
        return tuple(dict.fromkeys(as_label(name, "a class name") for name in names))


def _listed_names(text: str) -> list[str]:
    """Without the quotes and empty cells of a spreadsheet's column, and without numbers that only index the classes.

    Those count up by one, or stand before capitals, as in THUMOS14's list. Those of `100 m sprint` stay.
    """
    cells = [cell for _, line in numbered_lines(text) if (cell := line.rstrip(",; \t"))]
    names = [cell[1:-1].replace('""', '"') if cell[0] == cell[-1] == '"' else cell for cell in cells]
    numbered = [match.groups() for name in names if (match := re.fullmatch(r"(\d{1,9})[.)]?\s+(\S.*)", name))]
    numbers, bare = [int(number) for number, _ in numbered], [name for _, name in numbered]
    counts = all(after == before + 1 for before, after in pairwise(numbers)) or all(name[0].isupper() for name in bare)
    return bare if counts and len(bare) == len(names) and len(set(bare)) == len(set(names)) else names


@collector_paused()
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
    subset, background = checked(str, subset, "`subset`"), checked(list[str], background, "`background`")
    files = [file for path in as_sheets(paths) for file in _files(path)]
    videos: dict[str, ActionVideo] = {}
    for place, vid, actions, duration, own_subset in chain.from_iterable(map(_pieces, files)):
        video = videos.get(vid) or videos.setdefault(vid, ActionVideo())
        video.actions += actions
        for name, now in (("duration", duration), ("subset", own_subset)):
            if now and (before := getattr(video, name)) != now:
                if before:
                    raise OpenVMRError(f"{place}: the {name} of {vid!r} is {now!r} here, but {before!r} before.")
                setattr(video, name, now)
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
    check_action_unit(videos, lambda vid: videos[vid].duration)
    for video in videos.values():
        kept = [(a.label, repair_windows([(a.start, a.end)], video.duration, repairs)) for a in video.actions]
        video.actions = [Action(label, *window) for label, windows in kept for window in windows]
    for kind, count in repairs.items():
        logger.warning("%d %s.", count, kind)


def check_action_unit(videos: dict[str, ActionVideo], duration_of: DurationOf) -> None:
    timed = [(video, seconds) for vid, video in videos.items() if (seconds := duration_of(vid))]
    check_unit([((a.start, a.end), seconds) for video, seconds in timed for a in video.actions], "The annotations")


def _in_subset(videos: dict[str, ActionVideo], subset: str, named: str) -> dict[str, ActionVideo]:
    def plain(name: str) -> str:
        return _SUBSETS.get(name.casefold(), name.casefold())

    present = sorted({video.subset for video in videos.values() if video.subset})
    wanted = {name for name in present if plain(name) == plain(subset)}
    if present and not wanted:
        raise OpenVMRError(f"{named} has no video in the subset {subset!r}. Pass `subset` with one of: {present}.")
    if others := [name for name in present if name not in wanted]:
        logger.info("Taking the subset %s of %s, and not %s.", min(wanted), named, ", ".join(others))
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


def _files(sheet: Sheet) -> list[Sheet]:
    if not (path := Path(sheet)).is_dir():
        return [sheet]
    files = [file for file in sorted(path.iterdir()) if file.suffix.lower() == ".txt" and not file.name.startswith(".")]
    if not files:
        raise OpenVMRError(f"{path} holds no files of a class's actions, such as Diving_val.txt.")
    return [replace(sheet, path=file) for file in files]


def _is_json(text: str, file: AnyPath) -> bool:
    suffix = Path(file).suffix.lower()
    return suffix == ".json" or (suffix not in _SHEETS and text.lstrip().startswith(("[", "{")))


def _pieces(file: Sheet) -> Iterator[Piece]:
    text = file.text()
    first = text.lstrip().partition("\n")[0].strip()
    if not first or Path(file).stem.lower() == _CLASS_LIST:
        return iter(())
    if _is_json(text, file):
        return _database(text, file)
    if re.fullmatch(r"[^,;|]+\s[-\d.,:]+\s+[-\d.,:]+", first) and Path(file).suffix.lower() not in _SHEETS:
        return _sheet(text, file) if exports.is_elan(text) else _class_file(text, file)
    return _sheet(text, file)


def _database(text: str, file: Sheet) -> Iterator[Piece]:
    with located(file) as at:
        for vid, video in as_object(only_json(text, file)["database"]).items():
            at.place = f"{file}, video {vid!r}"
            duration, subset = as_object(video).get("duration"), video.get("subset")
            written = map(as_object, as_list(video.get("annotations") or [], "annotations"))
            yield (
                at.place,
                as_video(vid),
                [Action(as_label(item["label"]), *as_window(item["segment"])) for item in written],
                None if duration in (None, 0) else as_positive(duration, "the duration"),
                None if subset is None else as_label(subset, "the subset"),
            )


def _class_file(text: str, file: Sheet) -> Iterator[Piece]:
    with located(file) as at:
        label = as_label(re.sub(r"_(train|val|validation|test)$", "", Path(file).stem, flags=re.I) or Path(file).stem)
        for number, line in numbered_lines(text):
            at.place = f"{file}, line {number}"
            if len(fields := line.rsplit(maxsplit=2)) != 3:
                raise ValueError(f"expected 'VIDEO START END', found {line!r:.60}")
            yield at.place, as_video(fields[0]), [Action(label, *map(parse_time, fields[1:]))], None, None


def _sheet(text: str, file: Sheet) -> Iterator[Piece]:
    """A row whose start is `none` names a video with no actions."""
    table = sheets.read_table(text, file, _HEADS, optional=("duration", "subset"))
    seconds_in, durations, label_in = table.time_reader("start", "end"), sheet_durations(table), cache(as_label)
    with located(file) as at:
        for at.place, vid, start, end, label, subset in table.rows("video", "start", "end", "label", "subset"):
            if not subset and "subset" in table.columns:
                raise ValueError("the subset is empty")
            if start.lower() in ABSENT and all(cell.lower() in ("", *ABSENT) for cell in (end, label)):
                actions = []
            elif label:
                actions = [Action(label_in(label), seconds_in(start), seconds_in(end))]
            else:
                raise ValueError("the label is empty (for a video without actions, write none as its start)")
            yield at.place, as_video(vid), actions, durations.get(vid), label_in(subset).casefold() if subset else None
