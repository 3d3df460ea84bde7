"""The metrics of moment retrieval: locating, deciding, and both together."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, SupportsFloat

import numpy as np

from openvmr.formats.annotations.entries import Span
from openvmr.formats.annotations.moments import Annotation
from openvmr.formats.predictions import Prediction, match_predictions
from openvmr.metrics.highlights import highlight_metrics
from openvmr.metrics.ranking import (
    aupr,
    auroc,
    expected_calibration_error,
    interpolated_ap,
    iou_matrix,
    match_detections,
)

RANKS = (1, 5)
IOUS = (0.3, 0.5, 0.7)
MAP_WINDOWS = 10  # Mean average precision (mAP) follows QVHighlights: its depth, thresholds and lengths in seconds.
MAP_IOUS = np.round(np.linspace(0.5, 0.95, 10), 2)
MAP_LENGTHS = {"short": (0, 10), "middle": (10, 30), "long": (30, 150)}
_PAIRS_AT_ONCE = 1 << 20

Metrics = dict[str, Any]
Labels = Sequence[Span]


def percent(fraction: SupportsFloat | None) -> float | None:
    return None if fraction is None else 100 * float(fraction)


def _mean(values: np.ndarray) -> float | None:
    return percent(values.mean(dtype=np.float64)) if values.size else None


def _padded(lists: Sequence[Sequence[Sequence[float]]], length: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    values, real = np.zeros((len(lists), length, width)), np.zeros((len(lists), length), dtype=bool)
    for index, items in enumerate(lists):
        if kept := items[:length]:
            values[index, : len(kept)], real[index, : len(kept)] = kept, True
    return values, real


class _Overlaps:
    """For the positive rows: `iou` (rows, windows, labels), -1 at padding; the windows' scores; the labels' lengths."""

    def __init__(self, spans: Sequence[Labels], predictions: Sequence[Prediction], depth: int) -> None:
        scored, predicted = _padded([found.windows for found in predictions], depth, 3)
        windows, scores = np.split(scored, [2], axis=-1)
        labels, self.labelled = _padded(spans, max([1, *map(len, spans)]), 2)
        iou = iou_matrix(windows, labels)
        self.iou = np.where(predicted[:, :, None] & self.labelled[:, None, :], iou, -1.0)
        self.scores = np.where(predicted, scores[..., 0], -np.inf)
        self.lengths = labels[..., 1] - labels[..., 0]

    def average_precisions(self, labels: np.ndarray) -> np.ndarray:
        """(thresholds, rows), counting only the labels in the (rows, labels) mask."""
        order = np.argsort(-self.scores[:, :MAP_WINDOWS], axis=1, kind="stable")
        ranked = np.where(labels[:, None, :], np.take_along_axis(self.iou, order[..., None], axis=1), -1.0)
        return interpolated_ap(match_detections(ranked, MAP_IOUS[:, None]) >= 0, labels.sum(1))


def _labels(rows: Sequence[Annotation]) -> list[Labels]:
    """In a sheet, something that happens twice takes two rows, and either moment answers both.

    Public datasets' rows are scored as they stand, as their own evaluators do.
    """
    shared: dict[tuple[str, str], dict[Span, None]] = {}
    for row in (row for row in rows if row.in_sheet):
        shared.setdefault((row.vid, row.query), {}).update(dict.fromkeys(row.windows))
    joined = {key: tuple(windows) for key, windows in shared.items()}
    return [joined[row.vid, row.query] if row.in_sheet else row.windows for row in rows]


def _groups(spans: Sequence[Labels], depth: int) -> Iterator[list[int]]:
    """Rows with about as many labels, so that one with thousands does not pad all the others."""
    by_size: dict[int, list[int]] = {}
    for index, own in enumerate(spans):
        by_size.setdefault(len(own).bit_length(), []).append(index)
    for bits, alike in by_size.items():
        size = max(1, (_PAIRS_AT_ONCE >> bits) // depth)
        yield from (alike[first : first + size] for first in range(0, len(alike), size))


def _locating(positives: Sequence[tuple[Annotation, Prediction]], depth: int) -> tuple[np.ndarray, Metrics]:
    """The (rows, depth) IoU of each window with its nearest label, and the mean average precisions."""
    spans, best = _labels([row for row, _ in positives]), np.empty((len(positives), depth))
    parts = {name: [np.empty((len(MAP_IOUS), 0))] for name in ("all", *MAP_LENGTHS)}
    for group in _groups(spans, depth):
        overlaps = _Overlaps([spans[index] for index in group], [positives[index][1] for index in group], depth)
        best[group] = overlaps.iou.max(2)
        parts["all"].append(overlaps.average_precisions(overlaps.labelled))
        for name, (shortest, longest) in MAP_LENGTHS.items():
            labels = overlaps.labelled & (overlaps.lengths > shortest) & (overlaps.lengths <= longest)
            parts[name].append(overlaps.average_precisions(labels)[:, labels.any(1)])
    precisions = np.hstack(parts.pop("all"))
    metrics = {"mAP": _mean(precisions)} | {f"mAP@{iou}": _mean(precisions[iou == MAP_IOUS]) for iou in (0.5, 0.75)}
    return best, metrics | {f"mAP-{name}": _mean(np.hstack(some)) for name, some in parts.items()}


def _deciding(present: np.ndarray, absent: np.ndarray, threshold: float) -> Metrics:
    accepted, rejected = present > threshold, absent <= threshold
    right = np.concatenate([accepted, rejected])
    scores, both = np.concatenate([present, absent]), len(present) > 0 and len(absent) > 0
    probabilities = both and 0 <= scores.min() and scores.max() <= 1  # noqa: SIM300
    outcomes = np.arange(len(scores)) < len(present)
    return {
        "AUROC": percent(auroc(present, absent)),
        "AUPR": percent(aupr(present, absent)),
        "AUPR-absent": percent(aupr(-absent, -present)),
        "ECE": percent(expected_calibration_error(scores, outcomes)) if probabilities else None,
        "existence-accuracy": _mean(right) if both else None,
        "rejecting-everything": _mean(~outcomes) if both else None,
        "positive-acceptance": _mean(accepted),
        "negative-rejection": _mean(rejected),
        "Rej-F1": percent(2 * rejected.sum() / (2 * rejected.sum() + (~right).sum())) if both else None,
    }


def moment_metrics(
    rows: Sequence[Annotation],
    predictions: Iterable[Prediction],
    *,
    threshold: float = 0.5,
    strict: bool = False,
    ranks: Sequence[int] = RANKS,
    ious: Sequence[float] = IOUS,
) -> Metrics:
    """Every metric as an unrounded percentage, or None where its rows are absent, with the counts and rules used.

    Args:
        threshold: a query is accepted if its `exist_score` is above this.
        strict: whether R@n needs an IoU above the threshold, not merely at it.

    If the negatives come from several files, `by-negatives` holds the deciding metrics against each.
    """
    matched = list(zip(rows, match_predictions(rows, predictions), strict=True))
    positives = [(row, found) for row, found in matched if row.present]
    negatives = [(row, found) for row, found in matched if row.present is False]
    present, absent = (np.array([found.presence for _, found in part]) for part in (positives, negatives))
    best, precisions = _locating(positives, max(*ranks, MAP_WINDOWS))
    reaches = np.greater if strict else np.greater_equal
    located = {f"R{n}@{iou:g}": reaches(best[:, :n], iou).any(1) for n in ranks for iou in ious}
    located["mIoU"] = best[:, 0].clip(min=0)
    gated = {name: values * (present > threshold) for name, values in located.items()}
    both = bool(positives and negatives)

    metrics: Metrics = {name: _mean(values) for name, values in located.items()}
    metrics |= precisions | highlight_metrics(positives) | _deciding(present, absent, threshold)
    for name, values in gated.items():
        metrics[f"open-set-{name}"] = _mean(np.concatenate([values, absent <= threshold])) if both else None
    metrics |= {f"gated-{name}": _mean(values) for name, values in gated.items() if name != "mIoU"}
    metrics |= {"positives": len(positives), "negatives": len(negatives)}
    metrics |= {"unlabelled": len(rows) - len(positives) - len(negatives), "threshold": threshold}
    metrics["iou-rule"] = ">" if strict else ">="
    sources = np.array([row.source for row, _ in negatives])
    if len(set(sources)) > 1:
        files = dict.fromkeys(sources.tolist())
        metrics["by-negatives"] = {file: _deciding(present, absent[sources == file], threshold) for file in files}
    return metrics
