"""The fields of a record, checked one by one. These run on every row of large files, where a model is too slow."""

import math
import re
import unicodedata
from numbers import Integral
from typing import Annotated, Any

from openvmr.common.settings import Within

MOST_SECONDS = 1e7
LEAST_SECONDS = 1e-6

Number = Annotated[float, Within()]
Seconds = Annotated[float, Within(-MOST_SECONDS, MOST_SECONDS)]
Positive = Annotated[float, Within(LEAST_SECONDS, MOST_SECONDS)]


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
