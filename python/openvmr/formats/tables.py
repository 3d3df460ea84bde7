"""Tables as people keep them in a spreadsheet, and the times that they type there."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from openvmr.errors import OpenVMRError

DELIMITERS = ",;\t|"
HEADER_WITHIN = 20  # Rows; a title and notes may stand above the header.

VIDEO_HEADS = ("video", "vid", "video id", "video name", "video file", "file", "filename", "file name", "clip", "path")
START_HEADS = ("start", "start time", "begin", "from")
END_HEADS = ("end", "end time", "stop", "to")

_UNIT = re.compile(r"\s*[(\[](s|secs?|seconds|[hms:.]*:[hms:.]*)[)\]]$| (s|secs?|seconds)$")
_NUMBER = r"(?:\d+(?:[.,]\d*)?|[.,]\d+)"
_SECONDS = re.compile(rf"([+-]?{_NUMBER}(?:e[+-]?\d{{1,2}})?)\s*(?:s|secs?|seconds?)?")
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d+)?)\s*(am|pm)?")


def parse_time(cell: str) -> float:
    """Seconds from `75.5`, `75,5`, `1:15.5` or `0:01:15.5`. Raises ValueError otherwise."""
    text = cell.strip().lstrip("'").lower()
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"the time {cell!r} is ambiguous: write {text.replace(',', '')} or {text.replace(',', '.')}")
    if re.fullmatch(r"\d{1,3}(,\d{3})+\.\d+|\d{1,3}(\.\d{3})+,\d+|\d{1,3}([\s'’]\d{3})+([.,]\d+)?", text):  # noqa: RUF001
        text = re.sub(r"[\s'’]|[.,](?=.*[.,])", "", text)  # noqa: RUF001
    if match := _SECONDS.fullmatch(text):
        return float(match[1].replace(",", "."))
    if (match := _CLOCK.fullmatch(text)) and (match[1] or not match[4]):
        hours = int(match[1] or 0)
        if match[4]:  # A spreadsheet shows 0:01:15 as 12:01:15 AM.
            hours = hours % 12 + 12 * (match[4] == "pm")
        return 3600 * hours + 60 * int(match[2]) + float(match[3].replace(",", "."))
    raise ValueError(f"{cell!r:.60} is not a time: write seconds (75.5) or h:mm:ss (0:01:15.5)")


def _plain_head(cell: str) -> str:
    return _UNIT.sub("", " ".join(re.sub(r"[_-]", " ", cell.lower()).split()).strip("#*: "))


def _rows(text: str, delimiter: str, path: str | Path, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise OpenVMRError(
            f"{path}, line {line}: a quotation mark is out of place or never closed ({error})."
        ) from None


def _find_header(
    text: str, path: str | Path, heads: Mapping[str, Collection[str]], required: list[str]
) -> tuple[str, int, list[str], dict[str, int]]:
    """The delimiter, the header's line and cells, and the position of each column."""
    for delimiter in DELIMITERS:
        for line, cells in _rows(
            "\n".join(text.split("\n", HEADER_WITHIN)[:-1]) or text, delimiter, path, strict=False
        ):
            plain = [_plain_head(cell) for cell in cells]
            found = {name: next((head for head in heads[name] if head in plain), None) for name in heads}
            if all(found[name] for name in required):
                if twice := [head for head in found.values() if head and plain.count(head) > 1]:
                    raise OpenVMRError(f"{path}, line {line}: two columns are named {twice[0]!r}.")
                return delimiter, line, cells, {name: plain.index(head) for name, head in found.items() if head}
    first = text.strip().partition("\n")[0]
    raise OpenVMRError(f"{path} has no header row naming the columns {', '.join(required)}. It begins {first!r:.80}.")


def read_table(
    text: str, path: str | Path, heads: Mapping[str, Collection[str]], optional: Collection[str] = ()
) -> list[tuple[str, dict[str, str]]]:
    """The rows under the header, each as its place for error messages and its cells by column name.

    Args:
        text: the contents of `path`, delimited by commas, semicolons, tabs or bars.
        heads: for each column, the lower-case headings that it may have, in order of preference.
        optional: the columns that may be absent; rows then lack them.
    """
    required = [name for name in heads if name not in optional]
    delimiter, header_line, header, columns = _find_header(text + "\n", path, heads, required)
    width = max(position for position, cell in enumerate(header) if cell) + 1
    table = []
    for line, cells in _rows(re.sub(r'" +(?=[,;\t|]|$)', '"', text, flags=re.M), delimiter, path, strict=True):
        if line <= header_line or cells == header:
            continue
        if any(cells[len(header) :]) or (len(cells) > len(header) and any(cells[width:])):
            raise OpenVMRError(
                f"{path}, line {line}: {len(cells)} cells under {len(header)} headings. "
                f"Put a cell that holds {delimiter!r} in double quotes."
            )
        cells += [""] * (width - len(cells))
        table.append((f"{path}, line {line}", {name: cells[position] for name, position in columns.items()}))
    return table
