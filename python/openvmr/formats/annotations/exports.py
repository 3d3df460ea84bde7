"""What is particular to the tables that ELAN, BORIS and Premiere Pro export."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PureWindowsPath

from openvmr.common.ids import without_video_suffix
from openvmr.formats.annotations.headings import Heads, find_columns, split_head
from openvmr.formats.annotations.times import parse_time

Row = tuple[int, list[str]]

#: In the order in which ELAN writes them. Without a header, a whole number is of milliseconds.
_ELAN_TIMES = (r"\d+:\d\d:\d\d\.\d{3}", r"\d+\.\d+", r"\d+", r"\d+:\d\d:\d\d:\d\d")
_ELAN_HEAD = re.compile(r"(Begin Time|End Time|Duration) - (.+)")
_ELAN_OTHERS = ("Tier", "Participant", "File", "File Path")


def _elan_columns(cells: Sequence[str]) -> tuple[int, int, int, bool] | None:
    """Where a row without a header has its begin, end and value, and whether its times are milliseconds.

    It holds the tier, perhaps the participant, then the begin, end and duration in each chosen format.
    """
    kinds = [next((kind for kind in _ELAN_TIMES if re.fullmatch(kind, cell)), None) for cell in cells]
    begin = next((at for at in (1, 2) if any(kinds[at : at + 1])), None)
    if begin is None or kinds[begin] not in kinds[begin + 1 :] or without_video_suffix(cells[0]) != cells[0]:
        return None
    formats = kinds.index(kinds[begin], begin + 1) - begin
    if kinds[begin : begin + 3 * formats] != kinds[begin : begin + formats] * 3:
        return None
    if kinds[begin] != _ELAN_TIMES[-1]:
        whole = kinds[begin] == _ELAN_TIMES[2]
        first, last, length = (float(t) if whole else parse_time(t) for t in cells[begin::formats][:3])
        if abs(last - first - length) > 0.002:
            return None
    return begin, begin + formats, begin + 3 * formats, kinds[begin] == _ELAN_TIMES[2]


def is_elan(text: str) -> bool:
    first = re.search(r'^(?!"?#file:).*\t.*', text[:10_000], flags=re.M)
    cells = [cell.strip('" ') for cell in first[0].split("\t")] if first else []
    try:
        return any(map(_ELAN_HEAD.fullmatch, cells)) or _elan_columns(cells) is not None
    except ValueError:
        return False


def elan_rows(written: Iterable[Row]) -> Iterator[Row]:
    """ELAN's tab-delimited text as a plain sheet, header first. In an export of several files, each names a video."""
    rows = [(line, cells) for line, cells in written if not cells[0].startswith("#file:") and len(cells) > 1]
    if not rows:
        return
    header, tiers = rows[0][1], False
    if columns := _elan_columns(header):
        begin, end, value, milliseconds = columns
        values = [value]
    else:
        del rows[0]
        names = [match[1] if (match := _ELAN_HEAD.fullmatch(cell)) else None for cell in header]
        if "Begin Time" not in names or "End Time" not in names:
            return
        begin, end, tiers = names.index("Begin Time"), names.index("End Time"), True
        milliseconds = header[begin].endswith("- msec")
        values = [at for at, cell in enumerate(header) if cell and not names[at] and cell not in _ELAN_OTHERS]
    unit = " (ms)" * milliseconds
    files = [next((PureWindowsPath(c).stem for c in cells if c.endswith(".eaf")), "") for _, cells in rows]
    yield 0, [f"start{unit}", f"end{unit}", "sentence", "label", "video" * any(files)]
    for (line, cells), file in zip(rows, files, strict=True):
        cells += [""] * (max(end, *values, 0) + 1 - len(cells))
        for text in [cells[at] for at in values if cells[at]] or ([] if tiers else cells[:1]):
            yield line, [cells[begin], cells[end], text, text, file]


def tools_columns(header: Sequence[str], heads: Heads) -> dict[str, list[int]]:
    """As `find_columns`, but in BORIS the description is the whole observation's, and the behaviour is what counts."""
    if "Behavior type" in header and "Behavior" in header:
        heads = {name: ("behavior",) if name in ("sentence", "label") else own for name, own in heads.items()}
    return find_columns(header, heads)


def mended(header: Sequence[str], rows: Iterable[Row]) -> Iterable[Row]:
    """A marker's name stands in for its empty description. A ValueError refuses times that are not the video's own."""
    at = {split_head(cell)[0]: position for position, cell in enumerate(header)}
    if "marker name" in at and "description" in at:
        return _named(rows, at["marker name"], at["description"])
    if "observation id" in at and "media file name" in at:
        return _one_clock(rows, at["observation id"], at["media file name"], at.get("time offset"))
    return rows


def _named(rows: Iterable[Row], name: int, description: int) -> Iterator[Row]:
    for line, cells in rows:
        cells[description] = cells[description] or cells[name]
        yield line, cells


def _one_clock(rows: Iterable[Row], observation: int, media: int, offset: int | None) -> Iterator[Row]:
    files: dict[str, str] = {}
    for line, cells in rows:
        shifted = offset is not None and re.search("[1-9]", cells[offset])
        if shifted or files.setdefault(cells[observation], cells[media]) != cells[media]:
            raise ValueError(
                f"the observation {cells[observation]!r} on line {line} has a time offset or several media files, so "
                f"its times are not those of one video. Code each video as an observation with no offset"
            )
        yield line, cells
