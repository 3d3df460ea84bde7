"""Text and JSON as the readers need them, with errors that name the file and the place."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from openvmr.errors import OpenVMRError


def read_text(path: str | Path) -> str:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise OpenVMRError(
            f'{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8; in a spreadsheet, as "CSV UTF-8".'
        ) from None
    if "\0" in text:
        raise OpenVMRError(f"{path} is not UTF-8 text (it holds zero bytes). Save it as UTF-8.")
    return text


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    return ((number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value and found[key] != value:
            raise ValueError(f"the key {key!r} occurs twice in one object")
    return found


def json_values(text: str, path: str | Path) -> list[tuple[int, Any]]:
    """Each top-level JSON value with the line that it starts on: one for a JSON file, many for JSON Lines."""
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys)
    values: list[tuple[int, Any]] = []
    start, end, line = 0, 0, 1
    while True:
        while end < len(text) and (text[end].isspace() or text[end] == "\ufeff"):  # Joined files keep their marks.
            end += 1
        if end == len(text):
            return values
        line, start = line + text.count("\n", start, end), end
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise OpenVMRError(f"{path}, line {error.lineno}: bad JSON at column {error.colno}: {error.msg}") from None
        except (ValueError, RecursionError) as error:
            raise OpenVMRError(f"{path}, line {line}: bad JSON: {error}") from None
        values.append((line, value))


def json_records(values: list[tuple[int, Any]], path: str | Path) -> list[tuple[str, Any]]:
    """The records of JSON Lines, or of one JSON array, each with its place for error messages."""
    if len(values) == 1 and isinstance(values[0][1], list):
        return [(f"{path}, item {number}", record) for number, record in enumerate(values[0][1], 1)]
    return [(f"{path}, line {line}", record) for line, record in values]


def read_json(path: str | Path) -> dict[str, Any]:
    """A file that holds one JSON object."""
    values = json_values(read_text(path), path)
    if len(values) != 1 or not isinstance(values[0][1], dict):
        raise OpenVMRError(f"{path} should hold one JSON object.")
    return values[0][1]


@contextmanager
def located(place: str) -> Iterator[None]:
    """Turn what goes wrong while taking a record apart into an error that names the record."""
    try:
        yield
    except KeyError as error:
        raise OpenVMRError(f"{place}: the field {error} is missing.") from None
    except (ValueError, OverflowError) as error:
        raise OpenVMRError(f"{place}: {error}.") from None


def as_object(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"expected a JSON object, found {value!r:.60}")
    return value


def as_list(value: Any, name: str) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError(f"{name} should be a list, found {value!r:.60}")
    return value


def as_number(value: Any, name: str) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{name} should be a finite number, found {value!r:.60}")
    return number


def as_positive(value: Any, name: str) -> float:
    number = as_number(value, name)
    if number <= 0:
        raise ValueError(f"{name} should be above 0, found {value!r}")
    return number


def as_id(value: Any, name: str) -> int | str:
    if isinstance(value, float) and value.is_integer():  # As data frames write whole numbers.
        return int(value)
    if isinstance(value, bool) or not isinstance(value, int | str) or not str(value).strip():
        raise ValueError(f"{name} should be a whole number or a text, found {value!r:.60}")
    return value.strip() if isinstance(value, str) else value
