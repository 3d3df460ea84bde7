"""Find which actions happen and when, and which are of a kind never seen in training."""

import json
from argparse import ArgumentTypeError, Namespace

import openvmr
from openvmr.cli import show
from openvmr.cli.options import RUN, SHEET, call, command, option, several, store, switch
from openvmr.common.display import clock, printable

_ANNOTATIONS = "ActivityNet detection JSON, THUMOS14's files or their folder, or a sheet"
_BACKGROUND = several("--background", "a label that marks no action, as Background does", "LABEL", default=[])
_SUBSET = option("--subset", "SUBSET", "of --annotations, if they have subsets", default="test")


@command(
    "actions train",
    several("--train", f"annotations to learn from: {_ANNOTATIONS}", required=True),
    option("--subset", "SUBSET", "of --train, if it has subsets (default: train)"),
    several("--val", "annotations to set the threshold on (default: hold out some videos)"),
    option("--val-subset", "SUBSET", "of --val (default: val), or else of --train"),
    option("--known", "FILE", "the classes to learn, in JSON or one a line (default: all)"),
    option("--method", "NAME", "opental (the default), or the baseline edl, softmax or openmax"),
    _BACKGROUND,
    *store(),
    *RUN,
)
def train(args: Namespace) -> None:
    """Train a model on annotated actions and a feature store. For several processes, start it with torchrun."""
    show.print_report(args, call(openvmr.train_actions, args))


@command(
    "actions predict",
    option("videos", "VIDEO", "files or folders, in place of --features", nargs="*"),
    option("--model", "DIR", "from `openvmr actions train`", required=True),
    several("--annotations", "take only their videos from the store"),
    _SUBSET,
    *store(required=False),
    option("--threshold", "SCORE", "the unknown score to exceed (default: the model's)", type=float),
    option("--out", "FILE", "write every detection as JSON (default: list the main ones)"),
    option("--timelines", "DIR", "draw each video's actions, with the unknown ones marked"),
)
def predict(args: Namespace) -> int:
    """Find the known and unknown actions in videos or in a feature store."""
    found = call(openvmr.predict_actions, args)
    if args.out:
        count = sum(map(len, found.detections.values()))
        print(f"Wrote {count} detections in {len(found.detections)} videos to {args.out}")
    for vid, actions in {} if args.out else found.actions.items():
        print(printable(vid) + ("" if len(actions) else ": no actions"))
        for one in actions:
            name = f"unknown (closest: {one.label})" if one.unknown else one.label
            print(f"  {clock(one.start)}-{clock(one.end)}  {one.score:.2f}  {printable(name)}")
    show.report_skipped(found.skipped)
    return 2 if found.skipped else 0


def _tious(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"expected numbers such as 0.3,0.5, found {text!r}") from None


@command(
    "actions evaluate",
    several("--annotations", f"the labels: {_ANNOTATIONS}", required=True),
    option("--predictions", "FILE", "from `openvmr actions predict`", required=True),
    option("--known", "FILE", "the classes, such as a model's known.json", required=True),
    option("--tiou", "A,B,...", "the IoUs that count as found", type=_tious, default="0.3,0.4,0.5,0.6,0.7"),
    option("--ood-score", "NAME", "confidence suits SoftMax and OpenMax", default="uncertainty"),
    option("--plots", "DIR", "draw the score distributions and the detection-rate curve"),
    switch("--json", "print JSON, with fractions in place of percentages"),
    _SUBSET,
    _BACKGROUND,
    *SHEET,
)
def evaluate(args: Namespace) -> None:
    """Score detections against annotations: mAP on the known classes, and how well the unknown are told apart."""
    from openvmr.evaluation.evaluate_actions import format_action_metrics

    metrics = call(openvmr.evaluate_actions, args, tious=args.tiou)
    print(json.dumps(metrics, indent=2) if args.json else format_action_metrics(metrics, args.tiou))
