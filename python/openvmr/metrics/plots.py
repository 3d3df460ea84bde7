"""Plots as image files. No window opens, and matplotlib's global state is left alone."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from openvmr.common.atomic import atomic_write
from openvmr.formats.outputs import PLOT_SOFTWARE, check_output
from openvmr.metrics.ranking import auroc, expected_calibration_error, reliability, roc_curve


@contextmanager
def figure(path: str | Path, rows: int = 1, columns: int = 1, *, ours: bool = False) -> Iterator[np.ndarray]:
    """Yield a (rows, columns) array of axes, then save them to `path`, which must be new, a plot or `ours`."""
    from matplotlib.figure import Figure

    if not ours:
        check_output(path, "plot")
    canvas = Figure(figsize=(5 * columns, 4 * rows), layout="constrained")
    yield canvas.subplots(rows, columns, squeeze=False)
    with atomic_write(path) as partial:
        canvas.savefig(partial, dpi=110, metadata={"Software": PLOT_SOFTWARE})


def plot_presence(present: np.ndarray, absent: np.ndarray, folder: Path) -> None:
    """The ROC curve, the calibration and the distributions of the probabilities of positive and negative rows."""
    scores = np.concatenate([present, absent])
    outcomes = np.arange(len(scores)) < len(present)
    with figure(folder / "roc.png") as ((axes,),):
        axes.plot([0, 1], [0, 1], ":k", *roc_curve(present, absent), "C0")
        axes.set(xlabel="Negatives accepted", ylabel="Positives accepted")
        axes.set_title(f"AUROC {100 * (auroc(present, absent) or 0):.2f}")
    with figure(folder / "calibration.png") as ((axes,),):
        claimed, happened, _ = reliability(scores, outcomes)
        axes.plot([0, 1], [0, 1], ":k", claimed, happened, "C0-o")
        axes.set(xlabel="Predicted probability", ylabel="Share that is present")
        axes.set_title(f"Expected calibration error {100 * (expected_calibration_error(scores, outcomes) or 0):.2f}%")
    plot_distributions({"present": present, "absent": absent}, "Probability of presence", folder / "scores.png")


def plot_distributions(groups: Mapping[str, np.ndarray], label: str, path: str | Path) -> None:
    """One histogram for each named group of scores, as shares of that group."""
    edges = np.histogram_bin_edges(np.concatenate(list(groups.values())), bins=30)
    with figure(path) as ((axes,),):
        for name, scores in groups.items():
            shares = np.full(len(scores), 1 / max(len(scores), 1))
            axes.hist(scores, edges, weights=shares, alpha=0.55, label=f"{name} ({len(scores)})")
        axes.set(xlabel=label, ylabel="Share of group")
        axes.legend()


def plot_curves(records: Sequence[Mapping[str, Any]], path: str | Path) -> None:
    """A row for each stage of a metrics log: its training losses, then its validation figures."""
    stages = list(dict.fromkeys(record["stage"] for record in records))
    with figure(path, len(stages), 2, ours=True) as grid:
        for stage, panels in zip(stages, grid, strict=True):
            own = [record for record in records if record["stage"] == stage]
            for name in (name for name in own[-1] if name not in ("stage", "epoch", "seconds")):
                points = [(record["epoch"], record[name]) for record in own if name in record]
                panels[int(name.startswith("val_"))].plot(*zip(*points, strict=True), marker=".", label=name)
            for axes, title in zip(panels, ("training", "validation"), strict=True):
                axes.set(xlabel="Epoch", title=f"{stage}: {title}")
                if axes.lines:
                    axes.legend()
