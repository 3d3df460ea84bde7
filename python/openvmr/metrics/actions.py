"""Open-set metrics of action detections: float64 fractions for each tIoU threshold, or None where undefined."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from openvmr.formats.annotations.actions import ActionVideo
from openvmr.formats.detections import Detections
from openvmr.metrics.ranking import aupr, auroc, interpolated_ap, iou_matrix, match_detections

TIOUS = (0.3, 0.4, 0.5, 0.6, 0.7)
UNKNOWN, UNMATCHED = -1, -2
_PAIRS_AT_ONCE = 1 << 20


class Matches(NamedTuple):
    """All videos' N detections, best first, against the annotations at each of H thresholds.

    Attributes:
        hits: (H, N) whether it found an annotation of its own class, when classes are matched apart.
        truth: (H, N) when labels are ignored, the class of the annotation that it found, or UNKNOWN or UNMATCHED.
        annotated: (K,) how many annotations each known class has.
    """

    found: Detections
    hits: np.ndarray
    truth: np.ndarray
    annotated: np.ndarray


def _match(segments: np.ndarray, annotations: np.ndarray, thresholds: Sequence[float]) -> np.ndarray:
    """(H, N) indices of annotations or -1. Most detections overlap nothing enough, and are left out of the matrix."""
    matches = np.full((len(thresholds), len(segments)), -1)
    if len(segments) and len(annotations):
        parts = np.array_split(segments, 1 + len(segments) * len(annotations) // _PAIRS_AT_ONCE)
        near = np.concatenate([iou_matrix(part, annotations).max(1) for part in parts]) >= min(thresholds)
        matches[:, near] = match_detections(iou_matrix(segments[near], annotations), thresholds)
    return matches


def match_actions(
    videos: Mapping[str, ActionVideo], found: Mapping[str, Detections], classes: Sequence[str], tious: Sequence[float]
) -> Matches:
    """Each key of `found` is one of `videos`. Among equal scores, the earlier in `found` goes first."""
    numbers = {name: number for number, name in enumerate(classes)}
    hits, truth, ranked = [np.zeros((len(tious), 0), dtype=bool)], [np.zeros((len(tious), 0), dtype=np.int64)], []
    for vid, unsorted in found.items():
        own = unsorted.select(np.argsort(-unsorted.scores, kind="stable"))
        spans = np.array([(action.start, action.end) for action in videos[vid].actions], dtype=float).reshape(-1, 2)
        labels = np.array([numbers.get(action.label, UNKNOWN) for action in videos[vid].actions], dtype=np.int64)
        truth.append(np.append(labels, UNMATCHED)[_match(own.segments, spans, tious)])
        hits.append(np.zeros(truth[-1].shape, dtype=bool))
        for label in np.unique(labels):
            mine = own.labels == label
            hits[-1][:, mine] = _match(own.segments[mine], spans[labels == label], tious) >= 0
        ranked.append(own)
    joined = Detections.join(classes, ranked)
    order = np.argsort(-joined.scores, kind="stable")
    known = [numbers[action.label] for video in videos.values() for action in video.actions if action.label in numbers]
    annotated = np.bincount(np.array(known, dtype=np.int64), minlength=len(classes))
    return Matches(joined.select(order), np.hstack(hits)[:, order], np.hstack(truth)[:, order], annotated)


def at_95_percent(scores: np.ndarray) -> float:
    """The lowest of the scores that at least 95% of them do not exceed."""
    return float(np.sort(scores)[(95 * len(scores) + 99) // 100 - 1])


def _open_set(matches: Matches, truth: np.ndarray, scores: np.ndarray) -> dict[str, Any]:
    """`far95` is the false alarm rate when 95% of the unknown are caught, and `osdr` the open-set detection rate."""
    known, unknown, right = scores[truth >= 0], scores[truth == UNKNOWN], scores[truth == matches.found.labels]
    both = len(known) and len(unknown)
    return {
        "far95": float(np.mean(known >= -at_95_percent(-unknown))) if both else None,
        "auroc": auroc(unknown, known),
        "aupr": aupr(unknown, known),
        "osdr": (auroc(unknown, right) or 0.0) * len(right) / len(known) if both else None,
        "n_known": len(known),
        "n_unknown": len(unknown),
    }


def action_metrics(matches: Matches, ood_score: str = "uncertainty") -> dict[str, Any]:
    """A list over the thresholds for each metric, and under `mean` the mean of each list."""
    precisions = [
        interpolated_ap(matches.hits[:, matches.found.labels == label], matches.annotated[label])
        for label in np.flatnonzero(matches.annotated)
    ]
    scores = matches.found.unknown_scores(ood_score)
    rows = [_open_set(matches, truth, scores) for truth in matches.truth]
    metrics: dict[str, Any] = {"map": np.mean(precisions, axis=0).tolist() if precisions else [None] * len(rows)}
    metrics |= {name: [row[name] for row in rows] for name in rows[0]}
    return metrics | {"mean": {name: None if None in v else float(np.mean(v)) for name, v in metrics.items()}}
