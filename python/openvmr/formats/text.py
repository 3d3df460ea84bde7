"""Text and JSON as the readers need them, with errors that name the file and the place."""

import gc
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from webencodings import iter_decode

from openvmr.common.errors import OpenVMRError
from openvmr.common.paths import AnyPath

MOST_BYTES = 2**30
_VALUE_START = re.compile(r"[^\s\ufeff]")  # Joined files keep their byte order marks.


def read_text(path: AnyPath, encoding: str | None = None, advice: str = "Save it as UTF-8.") -> str:
    """UTF-8, UTF-16 with its byte order mark, or else the `encoding` that the user named. None is ever guessed.

    It is read in pieces, so that a file of another kind is refused at its first.
    """
    pieces, length = [], 0
    try:
        with Path(path).open("rb") as file:
            size = Path(path).stat().st_size
            for piece in iter_decode(iter(partial(file.read, 2**20), b""), encoding or "utf-8", "strict")[0]:
                length += len(piece)
                if "\0" in piece:
                    raise UnicodeError
                if max(size, length) > MOST_BYTES:
                    raise OpenVMRError(f"{path} is over the limit of {MOST_BYTES / 2**30:g} GiB for a text file.")
                pieces.append(piece)
    except UnicodeError:
        raise OpenVMRError(f"{path} is not {encoding or 'UTF-8'} text, or holds a NUL. {advice}") from None
    except LookupError:
        raise OpenVMRError(f"There is no `encoding` {encoding!r}. Some are windows-1252 and shift_jis.") from None
    return "".join(pieces).replace("\r\n", "\n").replace("\r", "\n")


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


def json_values(text: str, path: AnyPath) -> Iterator[tuple[str, Any]]:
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


def json_records(text: str, path: AnyPath) -> Iterator[tuple[str, Any]]:
    """The records of JSON Lines, or of one JSON array, each with its place for error messages."""
    values = json_values(text, path)
    first = list(islice(values, 2))
    if len(first) == 1 and isinstance(first[0][1], list):
        return ((f"{path}, item {number}", record) for number, record in enumerate(first[0][1], 1))
    return chain(first, values)


def only_json(text: str, path: AnyPath, kind: type = dict, what: str = "one JSON object") -> Any:
    values = [value for _, value in islice(json_values(text, path), 2)]
    if len(values) != 1 or not isinstance(values[0], kind):
        raise OpenVMRError(f"{path} should hold {what}.")
    return values[0]


def read_json(path: AnyPath) -> dict[str, Any]:
    """A file that holds one JSON object."""
    return only_json(read_text(path), path)


@contextmanager
def located(place: AnyPath) -> Iterator[SimpleNamespace]:
    """Turns what goes wrong while taking a record apart into an error that names `place`, which a loop may move."""
    at = SimpleNamespace(place=str(place))
    try:
        yield at
    except KeyError as error:
        raise OpenVMRError(f"{at.place}: the field {error} is missing.") from None
    except (ValueError, OverflowError, RecursionError) as error:
        raise OpenVMRError(f"{at.place}: {str(error).removesuffix('.')}.") from None
