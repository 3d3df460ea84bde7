"""The commands that work on annotated sentences and feature stores."""

from argparse import Namespace

import openvmr
from openvmr.cli import show
from openvmr.cli.options import DURATIONS, JSON, NETWORK, RUN, SHEET, call, command, option, several, store, switch

_TEXT_FEATURES = option("--text-features", "STORE", "token features by qid, in place of a text encoder")
_STRICT = switch("--strict", "R@n needs an IoU above the threshold, not merely at it")
_THRESHOLD = option("--threshold", "P", "accept above this probability", type=float, default=0.5)
_PLOTS = option("--plots", "DIR", "draw the ROC curve, calibration and score distributions")


@command(
    "train",
    several("--train", "annotations to learn from", required=True),
    several("--val", "annotations to stop and calibrate on (default: hold out some videos)"),
    *store(),
    _TEXT_FEATURES,
    *RUN,
    option("--recipe", "NAME", "default, paper (the method as published) or a registered name", default="default"),
    NETWORK,
    option("--preset", "NAME", "the paper's sizes for charades, tacos or activitynet"),
    option("--word-vectors", "FILE", "in GloVe's text format, for the paper recipe"),
    option("--unfamiliar", "FILE", "sentences of kinds to reject, one a line"),
    option("--init", "DIR", "fine-tune this model"),
)
def train(args: Namespace) -> None:
    """Train, calibrate and save a model on annotations and a feature store.

    For several processes or machines, start it with torchrun: torchrun --nproc-per-node 2 -m openvmr train ...
    """
    show.print_report(args, call(openvmr.train, args))


@command(
    "predict",
    option("--model", "DIR", "from `openvmr train` (default: the untrained search)"),
    NETWORK,
    several("--annotations", "the sentences to ask", required=True),
    *store(),
    _TEXT_FEATURES,
    option("--out", "FILE", "the JSON Lines file to write", required=True),
    option("--top", "N", "the most windows for a row", type=int, default=10),
    option("--highlights-within", "SECONDS", "score each 2 s clip of videos this short", type=float, default=600),
)
def predict(args: Namespace) -> None:
    """Write a prediction for each annotation row, from a trained model or the untrained search."""
    print(f"Wrote {len(call(openvmr.predict, args))} predictions to {args.out}")


@command(
    "evaluate",
    several("--annotations", "the labels", required=True),
    option("--predictions", "FILE", "JSON Lines, one for each row", required=True),
    several("--features", "a store whose store.json has the durations", "STORE"),
    _THRESHOLD,
    switch("--no-clip", "leave labels that end after the video"),
    option("--ranks", "N", "of R@n", type=int, nargs="+", default=[1, 5]),
    option("--ious", "IOU", "of R@n", type=float, nargs="+", default=[0.3, 0.5, 0.7]),
    DURATIONS,
    *SHEET,
    _STRICT,
    _PLOTS,
    JSON,
)
def evaluate(args: Namespace) -> None:
    """Score predictions against annotations: locating, rejecting, and both together, in percent."""
    show.print_metrics(call(openvmr.evaluate, args, clip=not args.no_clip), args.json)


@command(
    "open-set",
    option("--model", "DIR", "from `openvmr train`"),
    option("--pairs", "FILE", "write the questions as JSON Lines, for any program to answer"),
    option("--predictions", "FILE", "that program's answers, in place of --model"),
    NETWORK,
    several("--annotations", "the test split of the dataset that was trained on", required=True),
    several("--others", "other datasets' annotations, with sentences to reject", required=True),
    several("--train", "the training split, to score the baselines too"),
    *store(required=False),
    _THRESHOLD,
    _STRICT,
    _PLOTS,
    JSON,
)
def open_set(args: Namespace) -> None:
    """Run the cross-dataset open-set protocol: ask a dataset's test videos the sentences of other datasets too."""
    show.print_metrics(call(openvmr.open_set, args), args.json)


@command(
    "calibrate",
    several("--annotations", "sentences and moments of many different scenes", required=True),
    option("--features", "STORE", "written by `openvmr extract`", required=True),
    option("--out", "FILE", "write it here, and leave searches as they are"),
    option("--seed", "N", "default: 0", type=int, default=0),
    *SHEET,
)
def calibrate(args: Namespace) -> None:
    """Fit the probability of the untrained search for an encoder, from annotated videos.

    The encoder is the one that made the feature store. From then on, searches with it use this calibration.
    """
    print(f"Saved the calibration as {call(openvmr.calibrate, args)}")
