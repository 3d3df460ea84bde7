"""Options and output that the search commands share."""

from __future__ import annotations

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from openvmr.common.defaults import DEFAULT_ENCODER, DEFAULT_STRIDE
from openvmr.common.display import clock, printable

if TYPE_CHECKING:
    from openvmr.search.answer import Answer, Moment
    from openvmr.video.files import Skipped

logger = logging.getLogger(__name__)

_WIDTH = 32


def add_encoder_options(parser: argparse.ArgumentParser, *, or_model: bool = False) -> None:
    if or_model:
        parser.add_argument("--model", type=Path, metavar="DIR", help="search with a model from `openvmr train`")
    parser.add_argument(
        "--encoder", metavar="NAME", help=f"a CLIP-like model's hub name or folder (default: {DEFAULT_ENCODER})"
    )
    parser.add_argument(
        "--stride", type=float, metavar="SECONDS", help=f"time between embedded frames (default: {DEFAULT_STRIDE:g})"
    )
    parser.add_argument("--device", default="auto", help="such as cpu or cuda:1 (default: a GPU if there is one)")


def encoder_options(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("model", "encoder", "stride", "device") if name in args}


def report_skipped(skipped: Sequence[Skipped]) -> None:
    for file in skipped:
        logger.warning("openvmr: skipped %s: %s", printable(file.video), file.cause)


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
        print(f"{answer.reason[0].upper()}{answer.reason[1:]} (probability {answer.probability:.2f})")
    else:
        print(f"Found {_count(len(answer.moments), 'moment')} (probability {answer.probability:.2f})")
    for moment in answer.moments:
        name = f"  {printable(moment.video)}" if name_videos else ""
        print(f"  {clock(moment.start)} - {clock(moment.end)}  {moment.score:.2f}  {_timeline(moment, answer)}{name}")
    if answer.skipped:
        print(_unread(answer.skipped))


def _timeline(moment: Moment, answer: Answer) -> str:
    """The whole video as a line, with the moment filled in."""
    outside, inside = "·█" if (sys.stdout.encoding or "").lower() == "utf-8" else ".#"
    cell = answer.traces[moment.video].duration / _WIDTH
    first = min(round(moment.start / cell), _WIDTH - 1)
    return f"|{outside * first + inside * max(1, round(moment.end / cell) - first):{outside}<{_WIDTH}}|"


def _unread(skipped: Sequence[Skipped]) -> str:
    return f"{_count(len(skipped), 'file')} could not be read"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
