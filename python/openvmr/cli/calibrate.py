"""Fit the probability of the untrained search for an encoder, from annotated videos.

The encoder is the one that made the feature store. From then on, searches with it use this calibration.
"""

import argparse
from pathlib import Path

import openvmr


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--annotations",
        type=Path,
        action="extend",
        nargs="+",
        required=True,
        metavar="FILE",
        help="moments of many different scenes, with their sentences",
    )
    parser.add_argument("--features", type=Path, required=True, metavar="STORE", help="written by `openvmr extract`")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write it here, and leave searches as they are")
    parser.add_argument("--seed", type=int, default=0)


def run(args: argparse.Namespace) -> int:
    print(
        f"Saved the calibration as {openvmr.calibrate(args.annotations, args.features, out=args.out, seed=args.seed)}"
    )
    return 0
