"""Text and JSON as the readers need them, with errors that name the file and the place."""

import gc
import json
import math
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from numbers import Integral
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any

from openvmr.common.errors import OpenVMRError
from openvmr.common.settings import Within

MOST_BYTES = 2**30
MOST_SECONDS = 1e7
LEAST_SECONDS = 1e-6

Number = Annotated[float, Within()]
Seconds = Annotated[float, Within(-MOST_SECONDS, MOST_SECONDS)]
Positive = Annotated[float, Within(LEAST_SECONDS, MOST_SECONDS)]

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


def as_object(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"expected a JSON object, found {value!r:.60}")
    return value


def as_list(value: Any, name: str) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError(f"{name} should be a list, found {value!r:.60}")
    return value


def as_flag(value: Any, name: str) -> bool | None:
    if value not in (None, True, False):
        raise ValueError(f"{name} should be true or false, found {value!r:.60}")
    return None if value is None else bool(value)


def as_number(value: Any, name: str) -> float:
    try:
        number = math.nan if value is True or value is False else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{name} should be a finite number, found {value!r:.60}")
    return number


def as_time(value: Any, name: str, per_second: float = 1.0) -> float:
    seconds = (value if type(value) is float else as_number(value, name)) / per_second
    if not -MOST_SECONDS <= seconds <= MOST_SECONDS:
        raise ValueError(f"{name} should be a finite number within {MOST_SECONDS:,.0f} seconds, found {value!r:.60}")
    return seconds


def as_positive(value: Any, name: str) -> float:
    """A duration, a stride or a rate."""
    number = as_number(value, name)
    if not LEAST_SECONDS <= number <= MOST_SECONDS:
        raise ValueError(f"{name} should be from {LEAST_SECONDS:f} to {MOST_SECONDS:,.0f}, found {value!r:.60}")
    return number


def as_unicode(text: str, name: str) -> str:
    """Composed, and free of the half characters that a JSON escape can spell but no tokenizer or file takes."""
    if text.isascii():
        return text
    if re.search(r"[\ud800-\udfff]", text):
        raise ValueError(f"{name} holds half of a character, as when an emoji is cut short: {text!r:.60}")
    return unicodedata.normalize("NFC", text)


def as_id(value: Any, name: str) -> int | str:
    if isinstance(value, str) and (text := value.strip()):
        return text
    whole = value.is_integer() if isinstance(value, float) else isinstance(value, int | Integral)
    if whole and type(value) is not bool:  # Data frames write 7 as 7.0.
        return int(value)
    raise ValueError(f"{name} should be a whole number or a text, found {value!r:.60}")


def as_video(value: Any) -> str:
    return unicodedata.normalize("NFC", str(as_id(value, "the video")))
