"""Open a page to search a video or a folder and watch the results.

It is reachable from this machine only.
"""

import argparse
import sys
from pathlib import Path

import openvmr
from openvmr.cli._search import add_encoder_options, encoder_options
from openvmr.common.defaults import DEFAULT_PORT


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="a video, or a folder to search at any depth")
    parser.add_argument("--port", type=int, help=f"default: {DEFAULT_PORT}, or any free port if that is taken")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    add_encoder_options(parser, or_model=True)


def run(args: argparse.Namespace) -> int:
    open_browser = sys.stdout.isatty() and not args.no_browser
    openvmr.serve(args.path, port=args.port, open_browser=open_browser, **encoder_options(args))
    return 0
