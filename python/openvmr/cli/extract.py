"""Turn videos into a feature store for training.

A video's id is its path within PATH. Under torchrun, the ranks share the files.
"""

import argparse
from pathlib import Path

import openvmr
from openvmr.cli._search import add_encoder_options, encoder_options, report_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help="a video, or a folder of them")
    parser.add_argument("--out", type=Path, required=True, metavar="STORE", help="the folder to write or add to")
    add_encoder_options(parser)


def run(args: argparse.Namespace) -> int:
    return report_files("Extracted", *openvmr.extract(args.path, args.out, **encoder_options(args)))
