"""Text and JSON as the readers need them, with errors that name the file and the place."""

import gc
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from openvmr.common.errors import OpenVMRError

MOST_BYTES = 2**30
_VALUE_START = re.compile(r"[^\s\ufeff]")  # Joined files keep their byte order marks.


def read_text(path: str | Path) -> str:
    """Read in pieces, so that a file of another kind is refused at its first."""
    pieces, length = [], 0
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            size = Path(path).stat().st_size
            while piece := file.read(2**20):
                length += len(piece)
                if "\0" in piece:
                    raise UnicodeError
                if max(size, length) > MOST_BYTES:
                    raise OpenVMRError(f"{path} is over the limit of {MOST_BYTES / 2**30:g} GiB for a text file.")
                pieces.append(piece)
    except UnicodeError:
        raise OpenVMRError(
            f'{path} is not UTF-8 text. Save text as UTF-8, and a workbook (.xlsx, .ods, .numbers) as "CSV UTF-8".'
        ) from None
    return "".join(pieces)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Rows hold no cycles, and searching them for some as they pile up would double a reader's time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    return ((number, line) for number, line in enumerate(map(str.strip, text.split("\n")), 1) if line)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        for key, value in pairs:
            if found[key] is not value and found[key] != value:
                raise ValueError(f"the key {key!r:.60} occurs twice in one object")
    return found


def json_values(text: str, path: str | Path) -> Iterator[tuple[str, Any]]:
    """Each top-level JSON value with its place for error messages: one for a JSON file, many for JSON Lines."""
    decode, name = json.JSONDecoder(object_pairs_hook=_unique_keys).raw_decode, str(path)
    start, end, line = 0, 0, 1
    while found := _VALUE_START.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decode(text, start)
        except json.JSONDecodeError as error:
            raise OpenVMRError(f"{path}, line {error.lineno}: bad JSON at column {error.colno}: {error.msg}") from None
        except (ValueError, RecursionError) as error:
            raise OpenVMRError(f"{path}, line {line}: bad JSON: {error}") from None
        yield f"{name}, line {line}", value


def json_records(text: str, path: str | Path) -> Iterator[tuple[str, Any]]:
    """The records of JSON Lines, or of one JSON array, each with its place for error messages."""
    values = json_values(text, path)
    first = list(islice(values, 2))
    if len(first) == 1 and isinstance(first[0][1], list):
        return ((f"{path}, item {number}", record) for number, record in enumerate(first[0][1], 1))
    return chain(first, values)


def only_json(text: str, path: str | Path, kind: type = dict, what: str = "one JSON object") -> Any:
    values = [value for _, value in islice(json_values(text, path), 2)]
    if len(values) != 1 or not isinstance(values[0], kind):
        raise OpenVMRError(f"{path} should hold {what}.")
    return values[0]


def read_json(path: str | Path) -> dict[str, Any]:
    """A file that holds one JSON object."""
    return only_json(read_text(path), path)


@contextmanager
def located(place: str | Path) -> Iterator[SimpleNamespace]:
    """Turns what goes wrong while taking a record apart into an error that names `place`, which a loop may move."""
    at = SimpleNamespace(place=str(place))
    try:
        yield at
    except KeyError as error:
        raise OpenVMRError(f"{at.place}: the field {error} is missing.") from None
    except (ValueError, OverflowError, RecursionError) as error:
        raise OpenVMRError(f"{at.place}: {str(error).removesuffix('.')}.") from None
