"""Fit the probability of the untrained search for an encoder, from annotated videos.

The encoder is the one that made the feature store. From then on, searches with it use this calibration.
"""

import argparse
from pathlib import Path

import openvmr
from openvmr.cli import _datasets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _datasets.add_files(parser, "--annotations", "sentences and moments of many different scenes", required=True)
    parser.add_argument("--features", type=Path, required=True, metavar="STORE", help="written by `openvmr extract`")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write it here, and leave searches as they are")
    parser.add_argument("--seed", type=int, default=0)


def run(args: argparse.Namespace) -> int:
    print(f"Saved the calibration as {_datasets.call(openvmr.calibrate, args)}")
    return 0
