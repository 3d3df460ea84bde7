"""Plots of action detections: a video's timeline, and how well the unknown is told from the known."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from openvmr.formats.annotations.actions import Action
from openvmr.formats.detections import Detections
from openvmr.metrics.actions import UNKNOWN, UNMATCHED, Matches
from openvmr.metrics.plots import figure, plot_distributions
from openvmr.metrics.ranking import roc_curve

_INCHES_PER_ROW = 0.3


def plot_timeline(found: Detections, duration: float, annotated: Sequence[Action], title: str, path: Path) -> None:
    """A row for each known class that is found or annotated, and one for the unknown."""
    bars = [(None if one.unknown else one.label, one.start, one.end) for one in found]
    marks = [(label if label in found.classes else None, start, end) for label, start, end in annotated]
    shown = {label for label, _, _ in bars + marks}
    rows = [None, *(name for name in reversed(found.classes) if name in shown)]
    with figure(path) as ((axes,),):
        axes.figure.set_size_inches(12, 1.5 + _INCHES_PER_ROW * len(rows))
        for row, name in enumerate(rows):
            own, true = ([(b, e - b) for label, b, e in spans if label == name] for spans in (bars, marks))
            style = {"facecolor": "tab:red", "hatch": "//"} if name is None else {"facecolor": "tab:blue"}
            axes.broken_barh(own, (row - 0.25, 0.6), edgecolor="white", linewidth=0.5, **style)
            axes.broken_barh(true, (row - 0.42, 0.12), facecolor="black")
        axes.set_yticks(range(len(rows)), [name or "(unknown)" for name in rows], parse_math=False)
        axes.set(xlim=(0, duration), ylim=(-0.6, len(rows) - 0.4))
        axes.set_xlabel("Seconds" + " (black lines are the annotations)" * bool(marks))
        axes.set_title(title, parse_math=False)


def plot_open_set(matches: Matches, tious: Sequence[float], ood_score: str, folder: Path) -> None:
    """The distributions at the middle tIoU threshold, and the detection-rate curve at each."""
    found, middle = matches.found, len(tious) // 2
    truth = matches.truth[middle]
    groups = {"known": truth >= 0, "unknown": truth == UNKNOWN, "unmatched": truth == UNMATCHED}
    scores = found.unknown_scores(ood_score)
    for name, values in {"uncertainty": found.uncertainty, "actionness": found.actionness, ood_score: scores}.items():
        label = f"{'1 - score' if name == 'confidence' else name}, matched at tIoU {tious[middle]:g}"
        plot_distributions({group: values[own] for group, own in groups.items()}, label, folder / f"{name}.png")
    with figure(folder / "detection_rate.png") as ((axes,),):
        for tiou, truth in zip(tious, matches.truth, strict=True):
            accepted, correct = detection_rate_curve(scores, truth, found.labels)
            axes.plot(accepted, correct, label=f"tIoU {tiou:g}")
        axes.set(xlabel="Unknown actions accepted", ylabel="Known actions accepted and named", xlim=(0, 1), ylim=(0, 1))
        axes.legend()


def detection_rate_curve(scores: np.ndarray, truth: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As the threshold on `scores` rises: the share of unknowns under it, and of knowns under it and rightly named."""
    right = truth == labels
    accepted, correct = roc_curve(-scores[right], -scores[truth == UNKNOWN])
    return accepted, correct * right.sum() / max((truth >= 0).sum(), 1)
