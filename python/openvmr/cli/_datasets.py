"""Options that the commands over annotations and feature stores share."""

import argparse
import inspect
import json
import os
from collections.abc import Callable
from typing import Any

from openvmr.common.errors import OpenVMRError


def add_files(
    parser: argparse.ArgumentParser, flag: str, about: str, *, required: bool = False, metavar: str = "FILE"
) -> None:
    parser.add_argument(
        flag, action="extend", nargs="+", required=required, metavar=metavar, help=f"{about}; may be repeated"
    )


def add_durations(parser: argparse.ArgumentParser) -> None:
    add_files(parser, "--durations", "video durations as CSV or JSON, for annotations without them")


def add_store(parser: argparse.ArgumentParser, *, required: bool = True) -> None:
    add_files(parser, "--features", "a folder of .npy, .npz or .pt, or HDF5", required=required, metavar="STORE")
    parser.add_argument("--array", metavar="NAME", help="the array to read where a file holds several")
    parser.add_argument(
        "--stride", type=float, metavar="SECONDS", help="between rows (default: as stored, else spread)"
    )
    parser.add_argument("--window", type=float, metavar="SECONDS", help="that a row covers, if over the stride")
    add_durations(parser)
    parser.add_argument("--device", default="auto", help="such as cpu or cuda:1 (default: a CUDA GPU if there is one)")


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="DIR", help="a new folder for the model and its logs")
    parser.add_argument("--seed", type=int, metavar="N", help="default: 0")
    parser.add_argument("--config", metavar="FILE", help="a JSON object of settings")
    parser.add_argument("--set", action="extend", nargs="+", default=[], metavar="NAME=VALUE", help="change a setting")
    parser.add_argument("--resume", action="store_true", help="go on with the run in --out")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def add_text_features(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--text-features", metavar="STORE", help="token features by qid, in place of a text encoder")


def add_scoring(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--strict", action="store_true", help="R@n needs an IoU above the threshold, not merely at it")
    parser.add_argument("--plots", metavar="DIR", help="draw the ROC curve, calibration and score distributions")
    parser.add_argument("--json", action="store_true", help="print JSON")


def call(function: Callable[..., Any], args: argparse.Namespace, **others: Any) -> Any:
    """Call a library function with each option that is one of its parameters, the feature store and the settings."""
    from openvmr.formats.stores.features import FeatureStore
    from openvmr.formats.text import read_json

    given = vars(args) | others
    if "set" in given:
        given["settings"] = (read_json(args.config) if args.config else {}) | dict(map(_assignment, args.set))
    if "stride" in given and args.features:
        given["features"] = FeatureStore(args.features, array=args.array, stride=args.stride, window=args.window)
    return function(**{name: given[name] for name in inspect.signature(function).parameters if name in given})


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise OpenVMRError(f"A setting is written NAME=VALUE, not {text!r}.")
    return name.strip().replace("-", "_"), value.strip()


def print_report(args: argparse.Namespace, report: dict[str, Any]) -> int:
    """Under torchrun, only the first process prints it."""
    return print_metrics({"model": args.out, **report}, args.json) if os.environ.get("RANK", "0") == "0" else 0


def print_metrics(metrics: dict[str, Any], as_json: bool) -> int:
    from openvmr.evaluation.evaluate import format_metrics, rounded

    print(json.dumps(rounded(metrics), indent=2) if as_json else format_metrics(metrics))
    return 0
