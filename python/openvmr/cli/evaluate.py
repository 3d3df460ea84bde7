"""Score predictions against annotations: locating, rejecting, and both together, in percent."""

import argparse

import openvmr
from openvmr.cli import _datasets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _datasets.add_files(parser, "--annotations", "the labels", required=True)
    parser.add_argument("--predictions", required=True, metavar="FILE", help="JSON Lines, one for each row")
    _datasets.add_durations(parser)
    _datasets.add_files(parser, "--features", "a store whose store.json has the durations", metavar="STORE")
    parser.add_argument("--threshold", type=float, default=0.5, help="accept above this probability (default: 0.5)")
    parser.add_argument("--no-clip", dest="clip", action="store_false", help="leave labels that end after the video")
    parser.add_argument("--ranks", type=int, nargs="+", default=(1, 5), metavar="N", help="of R@n (default: 1 5)")
    parser.add_argument("--ious", type=float, nargs="+", default=(0.3, 0.5, 0.7), help="default: 0.3 0.5 0.7")
    _datasets.add_scoring(parser)


def run(args: argparse.Namespace) -> int:
    return _datasets.print_metrics(_datasets.call(openvmr.evaluate, args), args.json)
