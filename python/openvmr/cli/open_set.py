"""Run the cross-dataset open-set protocol: ask a model's test videos the sentences of other datasets too."""

import argparse

from openvmr.cli import _datasets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", required=True, metavar="DIR", help="from `openvmr train`")
    _datasets.add_files(parser, "--annotations", "the test split of the model's own dataset", required=True)
    _datasets.add_files(
        parser, "--others", "annotations of other datasets, whose sentences should be rejected", required=True
    )
    _datasets.add_files(parser, "--train", "the training split, to score the baselines too")
    _datasets.add_store(parser)
    _datasets.add_scoring(parser)


def run(args: argparse.Namespace) -> int:
    from openvmr.evaluation.open_set import open_set

    options = {name: getattr(args, name) for name in ("train", "durations", "strict", "plots", "device")}
    metrics = open_set(args.model, args.annotations, _datasets.open_store(args), args.others, **options)
    _datasets.print_metrics(metrics, args.json)
    return 0
