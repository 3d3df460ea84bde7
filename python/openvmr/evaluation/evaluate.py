"""Score a file of predictions against annotations, and lay the result out for reading."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from openvmr.common.errors import OpenVMRError
from openvmr.common.paths import Paths, as_paths
from openvmr.common.settings import Within, checked
from openvmr.formats.annotations.moments import Annotation, read_annotations
from openvmr.formats.datasets import duration_finder
from openvmr.formats.predictions import Prediction, match_predictions, read_predictions
from openvmr.formats.stores.features import FeatureStore, as_store
from openvmr.formats.values import Number
from openvmr.metrics.moments import IOUS, RANKS, Metrics, moment_metrics
from openvmr.metrics.plots import plot_distributions, plot_presence

logger = logging.getLogger(__name__)

MOST_RANK = 1000


def evaluate(
    annotations: Paths,
    predictions: str | Path | Iterable[Prediction | dict[str, Any]],
    *,
    durations: Paths | None = None,
    features: Paths | FeatureStore | None = None,
    threshold: float = 0.5,
    strict: bool = False,
    clip: bool = True,
    ranks: Sequence[int] = RANKS,
    ious: Sequence[float] = IOUS,
    plots: str | Path | None = None,
) -> Metrics:
    """Every metric, as an unrounded percentage or None.

    Args:
        predictions: a file, or a list of what `predict` returns or of dicts like the file's lines.
        durations, features: where to find durations that the annotations lack, to clip their labels.
        threshold: a query is accepted if its probability is above this.
        strict: R@n needs an IoU above its threshold, not merely at it.
        clip: cut labels to the video, or leave them as written.
        plots: a folder for the ROC curve, the calibration and the score distributions.
    """
    threshold = checked(Number, threshold, "`threshold`")
    ranks = checked(list[Annotated[int, Within(1, MOST_RANK)]], ranks, "`ranks`")
    ious = checked(list[Number], ious, "`ious`")
    if not ranks or not all(0 < iou <= 1 for iou in ious):
        raise OpenVMRError("Give at least one rank, and IoUs in (0, 1].")
    duration_of = duration_finder(durations, as_store(features) if features else None)
    rows = read_annotations(annotations, duration_of=duration_of, clip=clip)
    if all(row.present is None for row in rows):
        raise OpenVMRError("The annotations hold no labels, so there is nothing to score.")
    if clip and (unknown := sum(row.duration is None for row in rows)):
        logger.warning("%d rows have no duration to clip their labels to. Pass `durations` or `features`.", unknown)
    found = read_predictions(predictions)
    metrics = moment_metrics(rows, found, threshold=threshold, strict=strict, ranks=ranks, ious=ious)
    if any(one.saliency for one in found) and not any(row.saliency for row in rows):
        logger.info("Highlights are not scored: the annotations have no relevant_clip_ids and saliency_scores.")
    if plots:
        draw(rows, match_predictions(rows, found), Path(plots))
    return {**metrics, "annotations": [str(path) for path in as_paths(annotations)]}


def draw(rows: Sequence[Annotation], predictions: Sequence[Prediction], folder: Path) -> None:
    """`predictions` are in the rows' order."""
    labels = np.array([row.present for row in rows], dtype=float)
    groups = {"present": labels == 1, "absent": labels == 0}
    if not all(map(np.any, groups.values())):
        logger.warning("No plots are drawn: they need both positive and negative rows.")
        return
    presence, familiarity = np.array([(found.presence, found.familiarity) for found in predictions], dtype=float).T
    plot_presence(presence[groups["present"]], presence[groups["absent"]], folder)
    if not np.isnan(familiarity).any():
        scores = {name: familiarity[own] for name, own in groups.items()}
        plot_distributions(scores, "Familiarity (the boundary is at 0)", folder / "familiarity.png")


def format_metrics(metrics: Metrics, indent: str = "") -> str:
    """One line for each figure that is defined, rounded to two decimals."""
    lines = []
    for name, value in metrics.items():
        if isinstance(value, dict):
            lines += [f"{indent}{name}", format_metrics(value, indent + "  ")]
        elif value is not None:
            shown = f"{value:.2f}" if isinstance(value, float) and name != "threshold" else value
            lines.append(f"{indent + name:<24} {', '.join(value) if isinstance(value, list) else shown}")
    return "\n".join(lines)


def rounded(metrics: Metrics) -> Metrics:
    """Percentages to two decimals, for display."""
    return {
        name: rounded(v) if isinstance(v, dict) else round(v, 2) if isinstance(v, float) and name != "threshold" else v
        for name, v in metrics.items()
    }
