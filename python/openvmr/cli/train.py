"""Train, calibrate and save a model on annotations and a feature store.

For several processes or machines, start it with torchrun: torchrun --nproc-per-node 2 -m openvmr train ...
"""

import argparse
import os

from openvmr.cli import _datasets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _datasets.add_files(parser, "--train", "annotations to learn from", required=True)
    _datasets.add_files(parser, "--val", "annotations to stop and calibrate on (default: hold out some videos)")
    _datasets.add_store(parser)
    _datasets.add_text_features(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="a new folder for the model and its logs")
    parser.add_argument("--seed", type=int, metavar="N", help="default: 0")
    parser.add_argument("--recipe", default="default", help="default, or paper for the method as published")
    parser.add_argument("--preset", help="the paper's sizes for charades, tacos or activitynet")
    parser.add_argument("--config", metavar="FILE", help="a JSON object of settings")
    parser.add_argument("--set", action="extend", nargs="+", default=[], metavar="NAME=VALUE", help="change a setting")
    parser.add_argument("--word-vectors", metavar="FILE", help="in GloVe's text format, for the paper recipe")
    parser.add_argument("--unfamiliar", metavar="FILE", help="sentences of kinds to reject, one a line")
    parser.add_argument("--init", metavar="DIR", help="fine-tune this model")
    parser.add_argument("--resume", action="store_true", help="go on with the run in --out")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def run(args: argparse.Namespace) -> int:
    from openvmr.formats.settings import parse_assignments
    from openvmr.formats.text import read_json
    from openvmr.training.train import train

    settings = (read_json(args.config) if args.config else {}) | parse_assignments(args.set)
    names = "val recipe preset seed durations text_features word_vectors unfamiliar init resume device"
    options = {name: getattr(args, name) for name in names.split()}
    report = train(args.train, _datasets.open_store(args), args.out, settings=settings, **options)
    if os.environ.get("RANK", "0") == "0":
        _datasets.print_metrics({"model": args.out, **report}, args.json)
    return 0
