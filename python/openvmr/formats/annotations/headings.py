"""The headings of a sheet's columns, and the units that they name."""

import re
from collections.abc import Mapping, Sequence

HEADER_WITHIN = 20  # Rows; a title and notes may stand above the header.

VIDEO_HEADS: tuple[str, ...] = ("video", "vid", "video id", "video name", "video file", "file", "filename", "file name")
VIDEO_HEADS += ("clip", "path", "media file name", "media file")
START_HEADS = ("start", "start time", "begin", "from", "begin time", "in", "onset")
END_HEADS = ("end", "end time", "stop", "to", "stop time", "out", "offset")
TIMES = ("start", "end", "duration")

Heads = Mapping[str, Sequence[str]]

_LONGEST = 100
_SCALES = {"ms": r"ms|msecs?|milliseconds", "minutes": r"mins?|minutes", "hours": r"h|hours", "frames": r"frames?"}
_UNITS = _SCALES | {
    "h:mm": r"hh?:mm?",
    "m:ss": r"(?:mm?|min):(?:ss?|sec)(?:\.[ms]+)?",
    "": r"s|secs?|seconds|ss\.msec|[hmsf:.]*:[hmsf:.]*|timecode",
}
_UNIT = re.compile(rf"(?:\s*[(\[](?:in )?| )(?:{'|'.join(f'({unit})' for unit in _UNITS.values())})[)\]]?$")


def split_head(cell: str) -> tuple[str, str]:
    """A heading in lower case, and its unit. That is empty for seconds, or where the cells speak for themselves."""
    head = " ".join(re.sub(r"[_-]", " ", cell[:_LONGEST].lower()).split()).strip("#*: ")
    match = _UNIT.search(head)
    return (head[: match.start()], list(_UNITS)[(match.lastindex or 0) - 1]) if match else (head, "")


def find_columns(cells: Sequence[str], heads: Heads) -> dict[str, list[int]]:
    """The positions that fit each column best: several where a heading is repeated. Seconds come before other units."""
    split, found = list(map(split_head, cells)), {}
    for name, known in heads.items():
        ranks = {
            position: (unit in _SCALES, known.index(head), unit)
            for position, (head, unit) in enumerate(split)
            if head in known and (name in TIMES or unit not in _SCALES)
        }
        if best := min(ranks.values(), default=None):
            found[name] = [position for position, rank in ranks.items() if rank == best]
    return found
