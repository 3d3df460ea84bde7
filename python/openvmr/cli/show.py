"""Answers, reports and notices, as the terminal shows them."""

import argparse
import json
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from openvmr.common.display import clock, printable
from openvmr.search.answer import Answer, Moment
from openvmr.search.listing import MAX_TOP
from openvmr.video.files import Skipped

logger = logging.getLogger(__name__)

_WIDTH = 32


def print_report(args: argparse.Namespace, report: dict[str, Any]) -> None:
    """Under torchrun, only the first process prints it."""
    if os.environ.get("RANK", "0") == "0":
        print_metrics({"model": args.out, **report}, args.json)


def print_metrics(metrics: dict[str, Any], as_json: bool) -> None:
    from openvmr.evaluation.evaluate import format_metrics, rounded

    print(json.dumps(rounded(metrics), indent=2) if as_json else format_metrics(metrics))


def report_skipped(skipped: Sequence[Skipped]) -> None:
    for file in skipped:
        logger.warning("openvmr: skipped %s%s: %s", printable(file.video), file.stretch, file.cause)


def report_reading(answer: Answer, without: Sequence[str]) -> None:
    """How the sentence was taken apart, and the files to which the period could not be applied."""
    if len(answer.searched) > 1 or len(answer.without) > len(without):
        wanted, unwanted = (" or ".join(f'"{one}"' for one in some) for some in (answer.searched, answer.without))
        logger.info("Searched for %s", printable(wanted + f", `without` {unwanted}" * bool(unwanted)))
    for video in answer.undated:
        logger.warning("openvmr: searched all of %s: its time of recording is not known", printable(video))


def report_files(verb: str, done: Sequence[Path], skipped: Sequence[Skipped]) -> int:
    """Print the summary of a run over files, and return its exit status."""
    report_skipped(skipped)
    print(f"{verb} {_count(len(done), 'video')}" + (f"; {_unread(skipped)}" if skipped else ""))
    return 2 if skipped else 0


def print_answer(answer: Answer, *, name_videos: bool, trained: bool = False) -> None:
    if answer.probability is None and trained:
        print("Closest matches (this model gives no probability, so they may not be there; its model.json says why)")
    elif answer.probability is None:
        print("Closest matches (this encoder has no calibration, so they may not be there; see `openvmr calibrate`)")
    elif answer.reason:
        print(f"{answer.reason[0].upper()}{answer.reason[1:]} ({_basis(answer)})")
    elif answer.more:
        print(f"Found more than {_count(len(answer.moments), 'moment')} ({_basis(answer)})")
    else:
        print(f"Found {_count(len(answer.moments), 'moment')} ({_basis(answer)})")
    for moment in answer.moments:
        name = f"  {printable(moment.video)}" if name_videos else ""
        notes = (
            _recorded(moment)
            + name
            + "  (from the index alone)" * (answer.checked and not (moment.checked or moment.text))
        )
        print(f"  {clock(moment.start)} - {clock(moment.end)}  {moment.score:.2f}  {_timeline(moment, answer)}{notes}")
        if moment.text is not None:
            print(f'    said: "{printable(moment.text)}"')
    if answer.more:
        rest = "--all shows the rest" if len(answer.moments) < MAX_TOP else "narrow the search to see the rest"
        print(f"These are the best; {rest}")
    if answer.skipped:
        print(_unread(answer.skipped))


def _basis(answer: Answer) -> str:
    how = "after a second look" if answer.checked else "from the index alone"
    if answer.moments and max(answer.moments, key=lambda moment: moment.score).text is not None:
        how = "from what was said"
    return f"{_chance(answer.probability or 0.0)} likely to be there, {how}"


def _chance(probability: float) -> str:
    """No search is certain."""
    return f"{min(max(probability, 0.01), 0.99):.0%}"


def _recorded(moment: Moment) -> str:
    return f"  {str(moment.recorded)[:19]}" if moment.recorded else ""


def _timeline(moment: Moment, answer: Answer) -> str:
    """The whole video as a line, with the moment filled in."""
    outside, inside = "·█" if (sys.stdout.encoding or "").lower() == "utf-8" else ".#"
    cell = answer.traces[moment.video].duration / _WIDTH
    first = min(round(moment.start / cell), _WIDTH - 1)
    return f"|{outside * first + inside * max(1, round(moment.end / cell) - first):{outside}<{_WIDTH}}|"


def _unread(skipped: Sequence[Skipped]) -> str:
    whole = {file.video for file in skipped if file.start is None}
    in_part = {file.video for file in skipped} - whole
    counts = ((whole, "could not be read"), (in_part, "could be read only in part"))
    return "; ".join(f"{_count(len(files), 'file')} {how}" for files, how in counts if files)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
