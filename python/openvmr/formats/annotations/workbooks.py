"""The cells of .xlsx and .ods workbooks, as the text that says what each holds."""

import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from openvmr.common.errors import OpenVMRError, first_line, out_of_memory

MOST_UNPACKED_BYTES = 2**27
MOST_ROWS, MOST_COLUMNS = 2**20, 256  # Columns past these are not read.
_DURATION = TypeAdapter(timedelta)

Rows = Iterable[Iterable[str]]


def is_workbook(path: Path) -> bool:
    if not path.is_file():  # A pipe can be read only once.
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PK\3\4"


def read_workbook(path: Path) -> dict[str, list[list[str]]]:
    """The rows of each worksheet that is neither hidden nor empty."""
    try:
        with zipfile.ZipFile(path) as archive, warnings.catch_warnings():
            if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED_BYTES:
                raise ValueError(f"it is over the limit of {MOST_UNPACKED_BYTES >> 20} MiB when unpacked")
            warnings.simplefilter("ignore")  # Of styles and extensions that would be lost in saving.
            worksheets = _ods(path) if "content.xml" in archive.namelist() else _xlsx(path)
            tables = {name: [_trimmed(row) for row in islice(rows, MOST_ROWS)] for name, rows in worksheets}
    except Exception as error:  # The zip and XML readers each have their own errors for a damaged file.
        if out_of_memory(error):
            raise
        raise OpenVMRError(
            f'{path} cannot be read as a workbook (.xlsx or .ods): {first_line(error)}. Save it as "CSV UTF-8".'
        ) from None
    return {name: rows for name, rows in tables.items() if any(rows)}


def _trimmed(row: Iterable[str]) -> list[str]:
    cells = list(islice(row, MOST_COLUMNS))
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _xlsx(path: Path) -> Iterator[tuple[str, Rows]]:
    from openpyxl import load_workbook

    with path.open("rb") as file, closing(load_workbook(file, read_only=True, data_only=True)) as book:
        for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
            sheet.reset_dimensions()  # Some programs state too few rows.
            yield sheet.title, ((_text(cell.value, cell.number_format) for cell in row) for row in sheet.iter_rows())


def _ods(path: Path) -> Iterator[tuple[str, Rows]]:
    from odfdo import Document

    document = Document(path)
    for table in filter(document.get_table_displayed, document.body.tables):
        table.rstrip(aggressive=True)
        yield str(table.name), (map(_ods_text, row.iter_cells()) for row in table.iter_rows())


def _ods_text(cell: Any) -> str:
    """What a cell shows gives its format, and the name of a formula's error."""
    value, shown = cell.value, cell.text_recursive.strip()
    if not isinstance(value, timedelta):
        return _text(shown if shown.startswith(("#", "Err:")) else value, "")
    value = _DURATION.validate_python(cell.get_attribute_string("office:time-value"))  # odfdo reads 1.5 s as 15 s.
    if len(fields := re.findall(r"\d+(?=:)|(?<=:)\d+", shown)) != 2:
        return _text(value, "h:mm:ss")
    return _text(value, "m:ss" if int(fields[0]) * 60 + int(fields[1]) >= value.total_seconds() - 1 else "h:mm")


def _text(value: Any, number_format: str | None) -> str:
    if isinstance(value, time):
        value = timedelta(0, value.second, value.microsecond, minutes=value.minute, hours=value.hour)
    if not isinstance(value, timedelta):
        whole = isinstance(value, float) and value.is_integer()
        return "" if value is None else " ".join(str(int(value) if whole else value).split())
    total, letters = round(value.total_seconds(), 3), re.sub(r"\[[^hms].*?\]", "", (number_format or "").lower())
    (hours, minutes), seconds = divmod(int(total // 60), 60), total % 60
    if "h" not in letters or total <= 0:
        return f"{total} s"
    if "s" not in letters and not seconds:
        return f"{hours}:{minutes:02} h"
    return f"{hours}:{minutes:02}:{seconds:06.3f}".removesuffix(".000")
