"""Embed videos ahead of time, so that searching them is instant.

It goes on where an interrupted run stopped. Under torchrun, the ranks share the files.
"""

import argparse
from pathlib import Path

import openvmr
from openvmr.cli._search import add_encoder_options, encoder_options, report_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="videos, or folders of them")
    add_encoder_options(parser)


def run(args: argparse.Namespace) -> int:
    return report_files("Indexed", *openvmr.index(args.paths, **encoder_options(args)))
