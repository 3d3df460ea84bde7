"""Find the moments that a sentence describes in a video or a folder.

The exit status is 0 if they were found, 1 if they are not there, and 2 on any error, an unreadable file included.
"""

import argparse
import json
import logging
from pathlib import Path

import openvmr
from openvmr.cli._search import add_encoder_options, encoder_options, print_answer, report_skipped
from openvmr.common.defaults import DEFAULT_THRESHOLD, DEFAULT_TOP
from openvmr.common.display import printable

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="a video, or a folder to search at any depth")
    parser.add_argument("sentence", help="what to look for, in quotes")
    parser.add_argument(
        "--top", type=int, default=DEFAULT_TOP, metavar="N", help="the most moments to show (default: %(default)s)"
    )
    parser.add_argument(
        "--threshold",
        type=float,
        default=DEFAULT_THRESHOLD,
        metavar="P",
        help="the probability above which it counts as found; 0 shows the closest matches (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print the answer as JSON")
    parser.add_argument("--clips", type=Path, metavar="DIR", help="save each moment as an MP4 in this folder")
    add_encoder_options(parser, or_model=True)


def run(args: argparse.Namespace) -> int:
    answer = openvmr.find(args.path, args.sentence, top=args.top, threshold=args.threshold, **encoder_options(args))
    report_skipped(answer.skipped)
    if args.json:
        print(json.dumps(answer.to_json(), indent=2))
    else:
        print_answer(answer, name_videos=args.path.expanduser().is_dir(), trained=args.model is not None)
    if args.clips:
        for clip in openvmr.cut_clips(answer.moments, args.clips):
            logger.info("Saved %s", printable(clip))
    return 2 if answer.skipped else 0 if answer.moments else 1
