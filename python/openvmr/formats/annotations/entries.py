"""What the reader of every layout gives: a row as it is written."""

from typing import Any, NamedTuple

from openvmr.formats.annotations.saliency import Saliency
from openvmr.formats.values import as_time

Span = tuple[float, float]


class Entry(NamedTuple):
    """One row as written; only its times are checked. `windows` is empty for a negative and None if unlabelled."""

    place: str
    qid: Any
    vid: Any
    query: Any
    duration: Any
    windows: list[Span] | None
    in_sheet: bool = False
    wrong: Span | None = None
    saliency: Saliency | None = None


def as_window(pair: Any, per_second: float = 1.0) -> Span:
    if not isinstance(pair, list) or len(pair) != 2:
        raise ValueError(f"a window should be [start, end], found {pair!r:.60}")
    return as_time(pair[0], "a start", per_second), as_time(pair[1], "an end", per_second)
