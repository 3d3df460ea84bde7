"""Times as people type them, and as spreadsheets then save them."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache

from openvmr.formats.values import as_time

_LONGEST = 40  # Characters.
_PLAIN = re.compile(r"\d+(\.\d*)?")
_SECONDS = re.compile(r"([+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d{1,2})?)\s*(?:s|secs?|seconds?)?")
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d+)?)\s*(am|pm)?")
_GROUPED = re.compile(r"\d{1,3}(,\d{3})+\.\d+|\d{1,3}(\.\d{3})+,\d+|\d{1,3}([\s'\u2019]\d{3})+([.,]\d+)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_FRACTION = re.compile(r"0?[.,]\d+|\d[.,]?\d*e-\d+")
_TIMECODE = re.compile(r"(\d\d?)[:;]([0-5]\d)[:;]([0-5]\d)[:;](\d{2,3})")
_HOURS = re.compile(r"(\d+:[0-5]\d) ?h")
_SECONDS_IN = {"ms": 1e-3, "minutes": 60.0, "hours": 3600.0}
_WHOLE_CLOCK = re.compile(r"\d+:\d\d?:\d\d?\s*(am|pm)?")


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip().lstrip("'").lower() if len(cell) <= _LONGEST else "too long"


def _seconds(text: str) -> float | None:
    if _PLAIN.fullmatch(text):
        return float(text)
    if _GROUPED.fullmatch(text):
        text = re.sub(r"[\s'\u2019]|[.,](?=.*[.,])", "", text)
    if match := _SECONDS.fullmatch(text):
        return float(match[1].replace(",", "."))
    if (match := _CLOCK.fullmatch(text)) and (match[1] or not match[4]):
        hours = int(match[1] or 0)
        if match[4]:  # A spreadsheet shows 0:01:15 as 12:01:15 AM.
            hours = hours % 12 + 12 * (match[4] == "pm")
        return 3600 * hours + 60 * int(match[2]) + float(match[3].replace(",", "."))
    return None


def parse_time(cell: str, decimal_marks: str = ".") -> float:
    """Seconds from `75.5`, `75,5`, `1:15.5` or `0:01:15.5`. Raises ValueError otherwise.

    Args:
        decimal_marks: those that are taken as such in `1.234` and `1,234`, where they could also mark thousands.
    """
    text = _plain(cell)
    if (match := _THOUSANDS.fullmatch(text)) and match[1] not in decimal_marks:
        whole, decimal = text.replace(match[1], ""), text + "0"
        raise ValueError(f"the time {cell!r} is ambiguous: write {whole} or {decimal}")
    if (seconds := _seconds(text)) is None:
        raise ValueError(f"{cell!r:.60} is not a time: write seconds (75.5) or h:mm:ss (0:01:15.5)")
    return as_time(seconds, "a time")


def is_time(cell: str) -> bool:
    text = _plain(cell)
    return _seconds(text) is not None or text in ("absent", "none") or needs_unit([text])


def in_hours(cell: str) -> bool:
    """As a workbook's cell with the format h:mm is written: `1:15 h`."""
    return bool(_HOURS.fullmatch(cell))


def needs_unit(cells: Iterable[str]) -> bool:
    return any(_TIMECODE.fullmatch(cell) or _HOURS.fullmatch(cell) for cell in set(cells))


def _rate(fps: float | None, cell: str) -> float:
    if fps is None:
        raise ValueError(f"the time {cell!r} counts frames. Give the video's `fps` (in Python, to openvmr.Sheet)")
    ntsc = round(fps) / 1.001
    return ntsc if abs(fps - ntsc) < 0.005 else fps  # 29.97 is short for 30000/1001.


def _timecode(match: re.Match[str], fps: float) -> float:
    """With semicolons at 29.97 or 59.94, it skips the first numbers of each minute but every tenth."""
    (hours, minutes, seconds, frames), nominal = map(int, match.groups()), round(fps)
    if frames >= nominal:
        raise ValueError(f"the timecode {match[0]!r} cannot be of a video at {fps:g} frames a second. Check `fps`")
    if ";" in match[0] and (nominal % 30 or fps == nominal):
        raise ValueError(f"the timecode {match[0]!r} is drop-frame, so `fps` should be 29.97 or 59.94, not {fps:g}")
    minutes += 60 * hours
    dropped = nominal // 15 * (minutes - minutes // 10) * (";" in match[0])
    return ((60 * minutes + seconds) * nominal + frames - dropped) / fps


def with_unit(cell: str, unit: str, fps: float | None) -> str:
    """The cell as `parse_time` takes it, given the `unit` that its heading names."""
    text = _plain(cell)
    if match := _TIMECODE.fullmatch(text):
        return f"{_timecode(match, _rate(fps, cell)):.6f} s"
    if match := _HOURS.fullmatch(text):
        text, unit = match[1], "m:ss" if unit == "m:ss" else "h:mm"
        cell = text
    if not unit or unit == "m:ss" or (number := _seconds(text)) is None:
        return cell
    if unit == "h:mm" and ":" not in text and number and not text.endswith("s"):
        raise ValueError(f"the time {cell!r} is not h:mm, as its heading says")
    if unit in ("h:mm", "hours") and ":" in text:
        return f"{number * (60 if text.count(':') == 1 else 1):.6f} s"
    if unit == "h:mm" or ":" in text or text[-1].isalpha():
        return cell
    if _THOUSANDS.fullmatch(text):
        if unit != "frames":
            raise ValueError(f"the time {cell!r} is ambiguous: write {re.sub('[.,]', '', text)} or {text}0")
        number = float(re.sub("[.,]", "", text))
    return f"{number / _rate(fps, cell) if unit == 'frames' else number * _SECONDS_IN[unit]:.6f} s"


def _decimal_marks(texts: set[str], delimiter: str) -> str:
    """The one mark that the sheet uses where it cannot be of thousands, or none if that leaves a doubt."""
    column = "\n".join(text for text in texts if not _THOUSANDS.fullmatch(text))
    marks = [mark for mark in ".," if re.search(rf"[{mark}]\d+[^\d.,\n]*$", column, flags=re.M)]
    if marks:
        return marks[0] if len(marks) == 1 else ""
    # Beside 990, 1.010 may be 1010, but spreadsheets that write thousands so do not put commas between cells.
    return "" if delimiter != "," and re.search(r"^[1-9]\d*$", column, flags=re.M) else "."


def _minutes_became_hours(texts: set[str]) -> bool:
    """A spreadsheet takes 1:15 for hours and minutes, and saves 01:15:00. Nothing but h:mm:ss gives 0:01:15."""
    clocks = [seconds for text in texts if _WHOLE_CLOCK.fullmatch(text) and (seconds := _seconds(text))]
    exact = [seconds for seconds in clocks if seconds % 60]
    return 2 * len(exact) < len(clocks) and all(seconds > 3600 for seconds in exact)


def time_reader(cells: Iterable[str], delimiter: str) -> Callable[[str], float]:
    """`parse_time` for one sheet. All of its times, `cells`, settle what one alone leaves open, or show it in doubt."""
    texts = set(map(_plain, set(cells)))
    marks, hours_in_doubt = _decimal_marks(texts, delimiter), _minutes_became_hours(texts)
    all_fractions = all(_FRACTION.fullmatch(text) or not _seconds(text) for text in texts)

    @cache
    def read(cell: str) -> float:
        seconds = parse_time(cell, marks)
        if hours_in_doubt and seconds and not seconds % 60 and _WHOLE_CLOCK.fullmatch(_plain(cell)):
            raise ValueError(
                f"the time {cell!r} is ambiguous, since a spreadsheet saves m:ss as h:mm:00. "
                f"Write seconds: {seconds / 60:.0f} or {seconds:.0f}. For the second, you may head the column (h:mm)"
            )
        if all_fractions and 0 < seconds < 1:
            raise ValueError(
                f"every time is below 1, such as {cell!r}. If they are a spreadsheet's fractions of a day, "
                f"format the cells as h:mm:ss and save again"
            )
        return seconds

    return read
