"""Find which actions happen and when, and which are of a kind never seen in training."""

import argparse
import json

import openvmr
from openvmr.cli import _datasets, _search
from openvmr.common.display import clock, printable

_ANNOTATIONS = "ActivityNet detection JSON, THUMOS14's files or their folder, or a CSV"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for declare, work in ((_train_options, train), (_predict_options, predict), (_evaluate_options, evaluate)):
        command = commands.add_parser(work.__name__, help=work.__doc__, description=work.__doc__, allow_abbrev=False)
        declare(command)
        command.set_defaults(work=work, parser=command)


def run(args: argparse.Namespace) -> int:
    return args.work(args)


def _add_background(parser: argparse.ArgumentParser) -> None:
    about = "a label that marks no action (as Background and Ambiguous do)"
    parser.add_argument("--background", action="extend", nargs="+", default=[], metavar="LABEL", help=about)


def _train_options(parser: argparse.ArgumentParser) -> None:
    _datasets.add_files(parser, "--train", f"annotations to learn from: {_ANNOTATIONS}", required=True)
    parser.add_argument("--subset", help="of --train, if it has subsets (default: train)")
    _datasets.add_files(parser, "--val", "annotations to set the threshold on (default: hold out some videos)")
    parser.add_argument("--val-subset", metavar="SUBSET", help="of --val (default: val), or else of --train")
    parser.add_argument("--known", metavar="FILE", help="the classes to learn, in JSON or one a line (default: all)")
    _add_background(parser)
    _datasets.add_store(parser)
    parser.add_argument("--method", help="opental (the default), or the baseline edl, softmax or openmax")
    _datasets.add_run(parser)


def train(args: argparse.Namespace) -> int:
    """Train a model on annotated actions and a feature store. For several processes, start it with torchrun."""
    return _datasets.print_report(args, _datasets.call(openvmr.train_actions, args))


def _predict_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("videos", nargs="*", metavar="VIDEO", help="files or folders, in place of --features")
    parser.add_argument("--model", required=True, metavar="DIR", help="from `openvmr actions train`")
    _datasets.add_store(parser, required=False)
    _datasets.add_files(parser, "--annotations", "take only their videos from the store")
    parser.add_argument("--subset", default="test", help="of --annotations, if they have subsets (default: test)")
    parser.add_argument("--threshold", type=float, help="the unknown score to exceed (default: the model's)")
    parser.add_argument("--out", metavar="FILE", help="write every detection as JSON (default: list the main ones)")
    parser.add_argument("--timelines", metavar="DIR", help="draw each video's actions, with the unknown ones marked")


def predict(args: argparse.Namespace) -> int:
    """Find the known and unknown actions in videos or in a feature store."""
    found = _datasets.call(openvmr.predict_actions, args)
    if args.out:
        count = sum(map(len, found.detections.values()))
        print(f"Wrote {count} detections in {len(found.detections)} videos to {args.out}")
    for vid, actions in {} if args.out else found.actions.items():
        print(printable(vid) + ("" if len(actions) else ": no actions"))
        for one in actions:
            name = f"unknown (closest: {one.label})" if one.unknown else one.label
            print(f"  {clock(one.start)}-{clock(one.end)}  {one.score:.2f}  {printable(name)}")
    _search.report_skipped(found.skipped)
    return 2 if found.skipped else 0


def _tious(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers such as 0.3,0.5, found {text!r}") from None


def _evaluate_options(parser: argparse.ArgumentParser) -> None:
    _datasets.add_files(parser, "--annotations", f"the labels: {_ANNOTATIONS}", required=True)
    parser.add_argument("--predictions", required=True, metavar="FILE", help="from `openvmr actions predict`")
    parser.add_argument("--known", required=True, metavar="FILE", help="the classes, such as a model's known.json")
    parser.add_argument("--subset", default="test", help="of --annotations, if they have subsets (default: test)")
    parser.add_argument(
        "--tiou", type=_tious, default="0.3,0.4,0.5,0.6,0.7", metavar="A,B,...", help="default: %(default)s"
    )
    parser.add_argument(
        "--ood-score", default="uncertainty", help="uncertainty (the default), or confidence for SoftMax and OpenMax"
    )
    _add_background(parser)
    parser.add_argument("--plots", metavar="DIR", help="draw the score distributions and the detection-rate curve")
    parser.add_argument("--json", action="store_true", help="print JSON, with fractions in place of percentages")


def evaluate(args: argparse.Namespace) -> int:
    """Score detections against annotations: mAP on the known classes, and how well the unknown are told apart."""
    from openvmr.evaluation.evaluate_actions import format_action_metrics

    metrics = _datasets.call(openvmr.evaluate_actions, args, tious=args.tiou)
    print(json.dumps(metrics, indent=2) if args.json else format_action_metrics(metrics, args.tiou))
    return 0
