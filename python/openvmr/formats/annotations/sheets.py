"""Tables as people keep them in a spreadsheet."""

import csv
import io
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, partial
from itertools import chain, repeat
from typing import NamedTuple

from openvmr.common.errors import OpenVMRError
from openvmr.common.ids import without_video_suffix
from openvmr.formats.annotations import exports
from openvmr.formats.annotations.exports import Row
from openvmr.formats.annotations.headings import HEADER_WITHIN, TIMES, Heads, split_head
from openvmr.formats.annotations.sources import Sheet
from openvmr.formats.annotations.times import in_hours, is_time, needs_unit, time_reader, with_unit
from openvmr.formats.text import located

logger = logging.getLogger(__name__)

DELIMITERS = ",;\t|"

_HEADER_CHARACTERS = 100_000
_DITTO_MARKS = {'"', '""', "''", "\u3003", "\u201c", "\u201d", "\u201e", '-"-', "-//-", "^", "ditto", "Ditto"}
_DITTO = "If that is a ditto mark, write out what it repeats."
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


def _rows(text: str, delimiter: str, path: Sheet, *, strict: bool) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for written in reader:
            if any(cells := list(map(str.strip, written))):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise OpenVMRError(
            f"{path}, line {line}: a quotation mark is out of place or never closed ({error}). {_DITTO}"
        ) from None


def _find_header(text: str, path: Sheet, heads: Heads, required: list[str]) -> tuple[str, list[str], Iterable[Row]]:
    """The delimiter, the header, and the rows under it."""
    if "start" in heads and exports.is_elan(text):
        rows = exports.elan_rows(_rows(text, "\t", path, strict=False))
        if first_row := next(rows, None):
            return ",", first_row[1], rows
    top = "\n".join(text[:_HEADER_CHARACTERS].split("\n")[:HEADER_WITHIN])
    for delimiter in DELIMITERS:
        for line, header in _rows(top, delimiter, path, strict=False):
            if (found := exports.tools_columns(header, heads)).keys() >= set(required):
                if twice := [header[own[0]] for own in found.values() if len(own) > 1]:
                    raise OpenVMRError(f"{path}, line {line}: two columns are named {split_head(twice[0])[0]!r}.")
                positions = {name: own[0] for name, own in found.items()}
                return delimiter, header, _body(text, delimiter, path, (line, header), positions)
    first = top.strip().partition("\n")[0]
    raise OpenVMRError(f"{path} has no header row naming the columns {', '.join(required)}. It begins {first!r:.80}.")


def _body(text: str, delimiter: str, path: Sheet, head: Row, positions: dict[str, int]) -> Iterator[Row]:
    """The rows under the header, none shorter than it. Cells that seem joined or cut are refused."""
    text = re.sub(r'" +(?=[,;\t|]|$)', '"', text, flags=re.M)
    (header_line, header), lines = head, text.split("\n")
    width = max(position for position, cell in enumerate(header) if cell) + 1
    time = positions.get("end", positions.get("duration", 0))
    words = [at for name, at in positions.items() if name in ("sentence", "label") and at + 1 < len(header)]
    quote = f"Put a cell that holds {delimiter!r} in double quotes."
    for line, cells in _rows(text, delimiter, path, strict=True):
        if line <= header_line or cells == header:
            continue
        if len(cells) > len(header) and any(cells[width:]):
            raise OpenVMRError(f"{path}, line {line}: {len(cells)} cells under {len(header)} headings. {quote}")
        cells += [""] * (len(header) - len(cells))
        if '"' in (written := lines[line - 1]) and _swallows_a_row(written, lines[line : line + 1], delimiter, time):
            raise OpenVMRError(f"{path}, line {line}: a quotation mark joins this row to the next. {_DITTO}")
        for at in words if delimiter != "\t" else ():
            spaced = f"{cells[at]}{delimiter} " in written and f"{delimiter} {cells[time]}" not in written
            if spaced and cells[at] and (rest := cells[at + 1]) and not is_time(rest) and f" {rest} " not in written:
                raise OpenVMRError(f"{path}, line {line}: {cells[at]!r:.60} seems cut short. {quote}")
        yield line, cells


def _swallows_a_row(line: str, following: list[str], delimiter: str, time: int) -> bool:
    """Whether a quoted cell is still open at the line's end, though it and the next each have a row's time."""
    if sum(is_time(cell) for row in (line, *following) for cell in row.split(delimiter)[time : time + 1]) < 2:
        return False
    return len(list(csv.reader([line, "next"], delimiter=delimiter, skipinitialspace=True))) == 1


def _check_cells(table: Table) -> None:
    for name, cells in table.columns.items():
        if not _FORMULA_ERRORS.isdisjoint(cells):
            row = next(row for row, cell in enumerate(cells) if cell in _FORMULA_ERRORS)
            raise OpenVMRError(
                f"{table.places[row]}: the {name} is {cells[row]}, a formula's error. "
                f"Format a cell that begins with -, + or = as text."
            )
        if not _DITTO_MARKS.isdisjoint(cells):
            row = next(row for row, cell in enumerate(cells) if cell in _DITTO_MARKS)
            raise OpenVMRError(f"{table.places[row]}: the {name} is {cells[row]}. {_DITTO}")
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


def _apply_units(table: Table, units: dict[str, str], sheet: Sheet) -> None:
    """Rewrite the times that need their heading's unit, or the frame rate, as ones that need neither."""
    if "start" in units:
        units["start"], units["end"] = units["start"] or units["end"], units["end"] or units["start"]
    for name, unit in units.items():
        cells, rewrite = table.columns[name], cache(partial(with_unit, unit=unit, fps=sheet.fps))
        if not unit and not needs_unit(cells):
            continue
        if name == "start" and not unit and (cell := next(filter(in_hours, cells), None)):
            logger.warning("%s: %s is read as hours and minutes. If not, head the column start (m:ss).", sheet, cell)
        with located(str(sheet)) as at:
            for row, at.place in enumerate(table.places):
                cells[row] = rewrite(cells[row])


def read_table(text: str, sheet: Sheet, heads: Heads, optional: Collection[str] = ()) -> Table:
    """The rows under the header.

    Args:
        text: the contents of `sheet`, delimited by commas, semicolons, tabs or bars.
        heads: for `video` and each other column, the lower-case headings that it may have, in order of preference.
        optional: the columns that may be absent. So may the video's, in a sheet of moments.
    """
    required = [name for name in heads if name not in optional and (name != "video" or "start" not in heads)]
    delimiter, header, rows = _find_header(text, sheet, heads, required)
    positions = {name: own[0] for name, own in exports.tools_columns(header, heads).items()}
    if "video" not in positions and not sheet.video:
        raise OpenVMRError(
            f"{sheet} has no column of videos. Add one, or give its `video` (in Python, to openvmr.Sheet)."
        )
    if "video" in positions and sheet.video:
        raise OpenVMRError(f"{sheet} has a column of videos, so it takes no `video`.")
    table, file = Table([], {name: [] for name in positions}, delimiter), str(sheet)
    fills = [(table.columns[name].append, position) for name, position in positions.items()]
    with located(file):
        for line, cells in exports.mended(header, rows):
            table.places.append(f"{file}, line {line}")
            for append, position in fills:
                append(cells[position])
    if sheet.video:
        table.columns["video"] = [sheet.video] * len(table.places)
    _check_cells(table)
    _apply_units(table, {name: split_head(header[at])[1] for name, at in positions.items() if name in TIMES}, sheet)
    table.columns["video"] = _with_extensions(table.columns["video"])
    return table
