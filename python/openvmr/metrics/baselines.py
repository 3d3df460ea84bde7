"""Shortcuts that a reported figure should stand beside: they see no video."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from openvmr.common.errors import OpenVMRError
from openvmr.formats.annotations.moments import Annotation
from openvmr.formats.predictions import Prediction
from openvmr_ext import temporal_iou

WINDOW_STEPS = 50  # Of the duration, between the starts and ends that are tried.


def words(sentence: str) -> list[str]:
    return re.findall(r"\w+", sentence.lower())


def best_fixed_window(rows: Sequence[Annotation], iou: float = 0.5) -> tuple[float, float]:
    """The start and end, as shares of the duration, that reach `iou` with the most labels."""
    labels = [(start / row.duration, end / row.duration) for row in rows if row.duration for start, end in row.windows]
    if not labels:
        raise OpenVMRError("The fixed window needs labelled rows with durations.")
    windows = torch.combinations(torch.linspace(0, 1, WINDOW_STEPS + 1, dtype=torch.float64))
    parts = torch.tensor(labels, dtype=torch.float64).split(4096)  # Bounds the IoU matrix.
    hits = torch.stack([(temporal_iou(windows, part) >= iou).sum(1) for part in parts]).sum(0)
    start, end = windows[hits.argmax()].tolist()
    return start, end


def fixed_window_predictions(train: Sequence[Annotation], rows: Sequence[Annotation]) -> list[Prediction]:
    start, end = best_fixed_window(train)
    pairs = [(row, row.duration or 0.0) for row in rows]
    return [Prediction(row.qid, row.vid, row.query, ((start * s, end * s, 1.0),), 1.0) for row, s in pairs]


def word_frequency_scores(train: Sequence[str], sentences: Sequence[str]) -> np.ndarray:
    """Each sentence's mean log frequency of its words in `train`, with add-one smoothing."""
    counts = Counter(word for sentence in train for word in words(sentence))
    total = counts.total() + len(counts) + 1
    return np.array([np.mean([math.log((counts[word] + 1) / total) for word in words(s) or [""]]) for s in sentences])


def mahalanobis_scores(train: np.ndarray, vectors: np.ndarray, shrinkage: float = 0.01) -> np.ndarray:
    """Minus the squared Mahalanobis distance of (N, D) `vectors` from those in `train`."""
    covariance = np.cov(train.astype(np.float64), rowvar=False)
    covariance += shrinkage * covariance.diagonal().mean() * np.eye(len(covariance))
    offsets = vectors - train.mean(0, dtype=np.float64)
    return -(offsets * np.linalg.solve(covariance, offsets.T).T).sum(1)
