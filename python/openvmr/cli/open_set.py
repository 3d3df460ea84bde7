"""Run the cross-dataset open-set protocol: ask a model's test videos the sentences of other datasets too."""

import argparse

import openvmr
from openvmr.cli import _datasets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="DIR", help="from `openvmr train`")
    _datasets.add_files(parser, "--annotations", "the test split of the model's own dataset", required=True)
    _datasets.add_files(parser, "--others", "other datasets' annotations, with sentences to reject", required=True)
    _datasets.add_files(parser, "--train", "the training split, to score the baselines too")
    _datasets.add_store(parser)
    _datasets.add_scoring(parser)


def run(args: argparse.Namespace) -> int:
    return _datasets.print_metrics(_datasets.call(openvmr.open_set, args), args.json)
