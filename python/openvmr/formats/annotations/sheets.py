"""Tables as people keep them in a spreadsheet."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple

from openvmr.common.errors import OpenVMRError
from openvmr.common.ids import without_video_suffix
from openvmr.formats.annotations.times import time_reader

DELIMITERS = ",;\t|"
HEADER_WITHIN = 20  # Rows; a title and notes may stand above the header.

VIDEO_HEADS = ("video", "vid", "video id", "video name", "video file", "file", "filename", "file name", "clip", "path")
START_HEADS = ("start", "start time", "begin", "from")
END_HEADS = ("end", "end time", "stop", "to")

_UNIT = re.compile(r"\s*[(\[](s|secs?|seconds|[hms:.]*:[hms:.]*)[)\]]$| (s|secs?|seconds)$")
_HEADER_CHARACTERS = 100_000
_LONGEST_HEAD = 100
_FORMULA_ERRORS = {"#NAME?", "#REF!", "#VALUE!", "#N/A", "#DIV/0!", "#NUM!", "#NULL!", "#ERROR!"}
_FORMULA_ERRORS |= {f"Err:{code}" for code in range(501, 541)}  # LibreOffice's.


class Table(NamedTuple):
    """Each row's place for error messages, and the cells of each column that is there."""

    places: list[str]
    columns: dict[str, list[str]]
    delimiter: str

    def time_reader(self, *names: str) -> Callable[[str], float]:
        """From a cell of these columns to seconds."""
        return time_reader(chain.from_iterable(self.columns.get(name, ()) for name in names), self.delimiter)

    def rows(self, *names: str) -> Iterator[tuple[str, ...]]:
        """Each row's place, then its cells in these columns. Those of an absent column are empty."""
        return zip(self.places, *(self.columns.get(name, repeat("")) for name in names), strict=False)


def _plain_head(cell: str) -> str:
    return _UNIT.sub("", " ".join(re.sub(r"[_-]", " ", cell[:_LONGEST_HEAD].lower()).split()).strip("#*: "))


def _rows(text: str, delimiter: str, path: str | Path, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for written in reader:
            if any(cells := list(map(str.strip, written))):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise OpenVMRError(
            f"{path}, line {line}: a quotation mark is out of place or never closed ({error})."
        ) from None


def _find_header(
    text: str, path: str | Path, heads: Mapping[str, Collection[str]], required: list[str]
) -> tuple[str, int, list[str], dict[str, int]]:
    """The delimiter, the header's line and cells, and the position of each column."""
    top = "\n".join(text[:_HEADER_CHARACTERS].split("\n")[:HEADER_WITHIN])
    for delimiter in DELIMITERS:
        for line, cells in _rows(top, delimiter, path, strict=False):
            plain = [_plain_head(cell) for cell in cells]
            found = {name: next((head for head in heads[name] if head in plain), None) for name in heads}
            if all(found[name] for name in required):
                if twice := [head for head in found.values() if head and plain.count(head) > 1]:
                    raise OpenVMRError(f"{path}, line {line}: two columns are named {twice[0]!r}.")
                return delimiter, line, cells, {name: plain.index(head) for name, head in found.items() if head}
    first = top.strip().partition("\n")[0]
    raise OpenVMRError(f"{path} has no header row naming the columns {', '.join(required)}. It begins {first!r:.80}.")


def _check_cells(table: Table) -> None:
    for name, cells in table.columns.items():
        if not _FORMULA_ERRORS.isdisjoint(cells):
            row = next(row for row, cell in enumerate(cells) if cell in _FORMULA_ERRORS)
            raise OpenVMRError(
                f"{table.places[row]}: the {name} is {cells[row]}, a formula's error. "
                f"Format a cell that begins with -, + or = as text."
            )
    if "" in (videos := table.columns["video"]):
        raise OpenVMRError(
            f"{table.places[videos.index('')]}: the video is empty. Name it in every row (unmerge and fill down)."
        )


def _with_extensions(videos: list[str]) -> list[str]:
    """Where some rows say `door` and others `door.mp4`, all say the second."""
    full: dict[str, list[str]] = {}
    for video in dict.fromkeys(videos):
        if (bare := without_video_suffix(video)) != video:
            full.setdefault(bare, []).append(video)
    return [names[0] if len(names := full.get(video, [])) == 1 else video for video in videos]


def read_table(
    text: str, path: str | Path, heads: Mapping[str, Collection[str]], optional: Collection[str] = ()
) -> Table:
    """The rows under the header.

    Args:
        text: the contents of `path`, delimited by commas, semicolons, tabs or bars.
        heads: for `video` and each other column, the lower-case headings that it may have, in order of preference.
        optional: the columns that may be absent.
    """
    required = [name for name in heads if name not in optional]
    delimiter, header_line, header, positions = _find_header(text, path, heads, required)
    table, file = Table([], {name: [] for name in positions}, delimiter), str(path)
    fills = [(table.columns[name].append, position) for name, position in positions.items()]
    width = max(position for position, cell in enumerate(header) if cell) + 1
    for line, cells in _rows(re.sub(r'" +(?=[,;\t|]|$)', '"', text, flags=re.M), delimiter, path, strict=True):
        if line <= header_line or cells == header:
            continue
        if len(cells) > len(header) and any(cells[width:]):
            raise OpenVMRError(
                f"{path}, line {line}: {len(cells)} cells under {len(header)} headings. "
                f"Put a cell that holds {delimiter!r} in double quotes."
            )
        table.places.append(f"{file}, line {line}")
        for append, position in fills:
            append(cells[position] if position < len(cells) else "")
    _check_cells(table)
    table.columns["video"] = _with_extensions(table.columns["video"])
    return table
