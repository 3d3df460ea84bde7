"""Write a prediction for each annotation row, from a trained model or the untrained search."""

import argparse

import openvmr
from openvmr.cli import _datasets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="DIR", help="from `openvmr train` (default: the untrained search)")
    _datasets.add_files(parser, "--annotations", "the sentences to ask", required=True)
    _datasets.add_store(parser)
    _datasets.add_text_features(parser)
    parser.add_argument("--out", required=True, metavar="FILE", help="the JSON Lines file to write")
    parser.add_argument("--top", type=int, default=10, metavar="N", help="the most windows for a row (default: 10)")


def run(args: argparse.Namespace) -> int:
    print(f"Wrote {len(_datasets.call(openvmr.predict, args))} predictions to {args.out}")
    return 0
