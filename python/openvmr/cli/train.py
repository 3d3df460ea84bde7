"""Train, calibrate and save a model on annotations and a feature store.

For several processes or machines, start it with torchrun: torchrun --nproc-per-node 2 -m openvmr train ...
"""

import argparse

import openvmr
from openvmr.cli import _datasets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _datasets.add_files(parser, "--train", "annotations to learn from", required=True)
    _datasets.add_files(parser, "--val", "annotations to stop and calibrate on (default: hold out some videos)")
    _datasets.add_store(parser)
    _datasets.add_text_features(parser)
    _datasets.add_run(parser)
    parser.add_argument(
        "--recipe", default="default", help="default, paper (the method as published) or a registered name"
    )
    parser.add_argument("--preset", help="the paper's sizes for charades, tacos or activitynet")
    parser.add_argument("--word-vectors", metavar="FILE", help="in GloVe's text format, for the paper recipe")
    parser.add_argument("--unfamiliar", metavar="FILE", help="sentences of kinds to reject, one a line")
    parser.add_argument("--init", metavar="DIR", help="fine-tune this model")


def run(args: argparse.Namespace) -> int:
    return _datasets.print_report(args, _datasets.call(openvmr.train, args))
