"""QVHighlights' metrics of highlight detection: how well the predicted scores rank each video's 2 s clips."""

import logging
from collections.abc import Sequence

import numpy as np

from openvmr.formats.annotations.moments import Annotation
from openvmr.formats.annotations.saliency import clip_count
from openvmr.formats.predictions import Prediction

logger = logging.getLogger(__name__)

LEVELS = {"Fair": 2, "Good": 3, "VeryGood": 4}  # The least mark that makes a clip a highlight.
NAMES = [f"HL-{level}-{figure}" for level in LEVELS for figure in ("mAP", "Hit1")]


def _figures(marks: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(levels, 2) average precision and Hit@1, from (clips, raters) marks and the scores of any number of clips.

    Tied clips enter together. As in the official evaluator, each rise in recall counts once, whatever its size.
    """
    wanted = np.array(list(LEVELS.values()))[:, None, None] <= marks.T
    first = int(scores.argmax())
    hit = wanted[..., first : first + 1].any((1, 2))
    scores = np.pad(scores[: len(marks)], (0, max(len(marks) - len(scores), 0)))
    order = np.argsort(-scores)
    cuts = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    found = wanted[..., order].cumsum(-1)[..., cuts]
    envelope = np.maximum.accumulate((found / (cuts + 1))[..., ::-1], axis=-1)[..., ::-1]
    rises = np.diff(found, prepend=0) > 0
    return np.stack([((envelope * rises).sum(-1) / np.maximum(rises.sum(-1), 1)).mean(1), hit], 1)


def highlight_metrics(positives: Sequence[tuple[Annotation, Prediction]]) -> dict[str, float | None]:
    """Percentages over the rows with saliency labels. All are None unless each of those has predicted scores."""
    rated = [(row.saliency, row.duration, found.saliency) for row, found in positives if row.saliency]
    if unscored := sum(not scores for _, _, scores in rated):
        logger.warning(
            "Highlights are not scored: %d of the %d rows with saliency labels have no pred_saliency_scores.",
            *(unscored, len(rated)),
        )
    if unscored or not rated:
        return dict.fromkeys(NAMES)
    if len(rated) < len(positives):
        logger.warning("Highlights are scored on the %d of %d positives that are rated.", len(rated), len(positives))
    figures = []
    for labels, duration, predicted in rated:
        scores = np.array(predicted)
        count = clip_count(duration) if duration else max(len(scores), max(labels.clips) + 1)
        figures.append(_figures(labels.per_clip(count), scores))
    return dict(zip(NAMES, (100 * np.mean(figures, 0)).ravel().tolist(), strict=True))
