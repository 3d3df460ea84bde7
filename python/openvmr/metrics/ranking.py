"""How well scores separate two classes. Results are float64 fractions, or None where a class is absent."""

import math

import numpy as np
from numpy.typing import ArrayLike


def _counts_above(positives: ArrayLike, negatives: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """How many positives and negatives score at least each distinct score, falling, after a leading 0."""
    high, low = (np.sort(np.asarray(scores, dtype=np.float64)) for scores in (positives, negatives))
    cuts = np.unique(np.concatenate([high, low]))[::-1]
    true, false = (np.concatenate([[0], len(scores) - np.searchsorted(scores, cuts)]) for scores in (high, low))
    return true, false


def roc_curve(positives: ArrayLike, negatives: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates, from (0, 0) to (1, 1)."""
    true, false = _counts_above(positives, negatives)
    return false / max(false[-1], 1), true / max(true[-1], 1)


def auroc(positives: ArrayLike, negatives: ArrayLike) -> float | None:
    """The share of pairs in which the positive scores higher; a tie counts one half."""
    true, false = _counts_above(positives, negatives)
    if not true[-1] or not false[-1]:
        return None
    return float(np.sum(np.diff(false) * (true[1:] + true[:-1])) / (2 * true[-1] * false[-1]))


def aupr(positives: ArrayLike, negatives: ArrayLike) -> float | None:
    """Average precision without interpolation; ties enter together."""
    true, false = _counts_above(positives, negatives)
    if not true[-1] or not false[-1]:
        return None
    return float(np.sum(np.diff(true) * true[1:] / (true[1:] + false[1:])) / true[-1])


def iou_matrix(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`openvmr_ext.temporal_iou` in float64, to the bit. Importing torch takes longer than scoring a whole dataset."""
    a, b = a.astype(np.float64)[..., :, None, :], b.astype(np.float64)[..., None, :, :]
    shared = (np.minimum(a[..., 1], b[..., 1]) - np.maximum(a[..., 0], b[..., 0])).clip(min=0)
    union = (a[..., 1] - a[..., 0]) + (b[..., 1] - b[..., 0]) - shared
    return np.divide(shared, union, out=np.zeros_like(union), where=union != 0)


def match_detections(overlaps: np.ndarray, thresholds: ArrayLike) -> np.ndarray:
    """Give each detection in turn the free label that it overlaps most, if by at least the threshold.

    Args:
        overlaps: (..., detections, labels), the detections best first. Among equal overlaps the first label wins.
        thresholds: broadcast against the leading axes.

    Returns:
        (..., detections) label indices, or -1.
    """
    least = np.asarray(thresholds, dtype=np.float64)
    leading = np.broadcast_shapes(overlaps.shape[:-2], least.shape)
    detections, labels = overlaps.shape[-2:]
    size = math.prod(leading)
    if not size * detections * labels:
        return np.full((*leading, detections), -1)
    overlaps = np.broadcast_to(overlaps, (*leading, detections, labels))
    near = (overlaps >= least[..., None, None]).reshape(size, detections, labels)
    matches, free, choices = np.full((size, detections), -1), np.ones((size, labels), dtype=bool), near.sum(2)
    # Most detections are near no free label. Each turn goes straight to the first that is, so labels bound the turns.
    while len(live := np.flatnonzero((choices > 0).any(1))):
        rank = (choices[live] > 0).argmax(1)
        offered = overlaps[(*(np.unravel_index(live, leading) if leading else ()), rank)]
        label = np.where(free[live], offered, -np.inf).argmax(1)
        matches[live, rank], free[live, label], choices[live, rank] = label, False, 0
        choices[live] -= near[live, :, label]
    return matches.reshape(*leading, detections)


def interpolated_ap(hits: np.ndarray, labels: ArrayLike) -> np.ndarray:
    """Average precision of (..., detections) hits, best first, each precision raised to the highest at or after it.

    `labels`, the number of things to find, is broadcast against the leading axes.
    """
    precision = hits.cumsum(-1) / np.arange(1, hits.shape[-1] + 1)
    envelope = np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1]
    return (envelope * hits).sum(-1) / np.maximum(labels, 1)


def reliability(probabilities: ArrayLike, outcomes: ArrayLike, bins: int = 10) -> tuple[np.ndarray, ...]:
    """For each equal-width bin that is not empty: its mean probability, its share of true outcomes, and its size."""
    claimed, happened = np.asarray(probabilities, dtype=np.float64), np.asarray(outcomes, dtype=np.float64)
    index = np.clip((claimed * bins).astype(int), 0, bins - 1)
    sizes = np.bincount(index, minlength=bins)
    used = sizes > 0
    mean_claimed, mean_happened = (np.bincount(index, w, bins)[used] / sizes[used] for w in (claimed, happened))
    return mean_claimed, mean_happened, sizes[used]


def expected_calibration_error(probabilities: ArrayLike, outcomes: ArrayLike, bins: int = 10) -> float | None:
    """The gap between probability and frequency, averaged over equal-width bins by their size."""
    claimed, happened, sizes = reliability(probabilities, outcomes, bins)
    return float(np.average(np.abs(claimed - happened), weights=sizes)) if len(sizes) else None
