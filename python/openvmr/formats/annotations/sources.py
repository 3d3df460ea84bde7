"""A file of annotations, what its owner knows that it cannot say, and its contents as text."""

import csv
import io
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from openvmr.common.errors import OpenVMRError
from openvmr.common.paths import Paths, listed_paths
from openvmr.common.settings import checked
from openvmr.formats.annotations import workbooks
from openvmr.formats.annotations.headings import HEADER_WITHIN, START_HEADS, split_head
from openvmr.formats.text import read_text
from openvmr.formats.values import Positive

_OTHER_ENCODINGS = (
    'Save it as "CSV UTF-8", .xlsx or .ods, or give its `encoding`, such as windows-1252 (in Python, to openvmr.Sheet).'
)


@dataclass(frozen=True)
class Sheet:
    """Stands wherever the path of an annotation file does, and adds what the file does not say.

    Args:
        video: the video that all its rows are about, if it has no column for that.
        fps: the frame rate of its timecodes or frame numbers.
        encoding: of a text that is not Unicode, such as `windows-1252`.
        worksheet: the one to read, in a workbook with several tables.
    """

    path: str | Path
    _: KW_ONLY
    video: str | None = None
    fps: float | None = None
    encoding: str | None = None
    worksheet: str | None = None

    def __post_init__(self) -> None:
        for name in ("video", "fps", "encoding", "worksheet"):
            kind = Positive if name == "fps" else str
            object.__setattr__(self, name, checked(kind | None, getattr(self, name), f"`{name}`"))

    def __fspath__(self) -> str:
        return str(Path(self.path))

    __str__ = __fspath__

    def text(self) -> str:
        """A workbook comes as CSV, with a line for each row."""
        if not workbooks.is_workbook(Path(self.path)):
            return read_text(self, self.encoding, _OTHER_ENCODINGS)
        tables, text = workbooks.read_workbook(Path(self.path)), io.StringIO()
        headed = [name for name, rows in tables.items() if _has_header(rows[:HEADER_WITHIN])] or list(tables)
        if self.worksheet not in tables and (self.worksheet or len(headed) > 1):
            raise OpenVMRError(
                f"{self} has the worksheets {list(tables)}. Name one as `worksheet` (in Python, to openvmr.Sheet)."
            )
        csv.writer(text, lineterminator="\n").writerows(tables[self.worksheet or headed[0]] if tables else [])
        return text.getvalue()


def _has_header(rows: Collection[list[str]]) -> bool:
    return any(split_head(cell)[0] in (*START_HEADS, "length", "duration") for row in rows for cell in row)


def as_sheets(paths: Paths) -> list[Sheet]:
    return [path if isinstance(path, Sheet) else Sheet(Path(path)) for path in listed_paths(paths)]
