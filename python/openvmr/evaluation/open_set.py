"""The cross-dataset open-set protocol: a dataset's test videos, asked its own sentences and those of other datasets."""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from openvmr.common.errors import OpenVMRError
from openvmr.common.paths import Paths, as_paths
from openvmr.evaluation.evaluate import draw
from openvmr.evaluation.predict import predict_rows, query_of
from openvmr.formats.annotations.moments import Annotation, read_annotations
from openvmr.formats.datasets import duration_finder, load_splits
from openvmr.formats.predictions import Prediction
from openvmr.formats.stores.features import FeatureStore, as_store
from openvmr.grounding.scorer import TrainedScorer, load_scorer
from openvmr.metrics.baselines import fixed_window_predictions, mahalanobis_scores, word_frequency_scores
from openvmr.metrics.moments import Metrics, moment_metrics, percent
from openvmr.metrics.ranking import auroc


def open_set(
    model: str | Path,
    annotations: Paths,
    features: Paths | FeatureStore,
    others: Paths,
    *,
    train: Paths | None = None,
    durations: Paths | None = None,
    strict: bool = False,
    plots: str | Path | None = None,
    device: str = "auto",
) -> Metrics:
    """The metrics of `evaluate`, where every sentence of `others` is a negative for a random test video.

    Args:
        annotations: the model's own dataset's test split. Only its positives are used.
        others: annotation files of other datasets. Their features are not needed.
        train: the training split. With it, the fixed window and both text baselines are scored too.

    `AUROC-by-scorer` holds, for each way of rejecting, the AUROC against all the others' sentences and against each
    file's. Its `all, unseen positives` leaves out test sentences that also occur in `train`.
    """
    store = as_store(features)
    scorer = load_scorer(model, device=device)
    if scorer.model.spec.text == "features":
        raise OpenVMRError(f"{model} was trained on precomputed text features, so it cannot read others' sentences.")
    (own,), timelines, _ = load_splits([annotations], store, durations, scorer.check(store))
    positives = [row for row in own if row.present]
    if not positives:
        raise OpenVMRError("The annotations hold no positive rows.")
    learnt = read_annotations(train, duration_of=duration_finder(durations, store)) if train else []
    learnt = [row for row in learnt if row.present]
    rows = positives + foreign_negatives(positives, others)
    predictions = predict_rows(scorer, rows, store, timelines)

    metrics = moment_metrics(rows, predictions, strict=strict)
    metrics["positives-under-boundary"] = percent(
        np.mean([(p.familiarity or 0) < 0 for p in predictions[: len(positives)]])
    )
    scores = _scores(scorer, rows, predictions, learnt)
    metrics["AUROC-by-scorer"] = {name: _separation(values, rows, learnt) for name, values in scores.items()}
    if any(row.duration for row in learnt):
        timed = [replace(row, duration=timelines[row.vid].duration) for row in positives]
        fixed = moment_metrics(timed, fixed_window_predictions(learnt, timed), strict=strict)
        metrics["fixed-window"] = {name: value for name, value in fixed.items() if name.startswith(("R1@", "mIoU"))}
    if plots:
        draw(rows, predictions, Path(plots))
    return metrics


def foreign_negatives(positives: Sequence[Annotation], others: Paths) -> list[Annotation]:
    """Each positive sentence of `others`, asked of the video of a random one of `positives`."""
    chance, negatives = random.Random(0), list[Annotation]()
    for path in as_paths(others):
        for row in (row for row in read_annotations(path, clip=False) if row.present is not False):
            host = chance.choice(positives)
            negatives.append(
                Annotation(f"other-{len(negatives)}", host.vid, row.query, host.duration, (), False, str(path))
            )
    return negatives


def _scores(
    scorer: TrainedScorer,
    rows: Sequence[Annotation],
    predictions: Sequence[Prediction],
    learnt: Sequence[Annotation],
) -> dict[str, np.ndarray]:
    vectors = torch.stack([text.vector for text in scorer.texts_of([query_of(row) for row in rows])])
    scores = {
        "probability": np.array([found.presence for found in predictions]),
        "familiarity": np.array([found.familiarity for found in predictions]),
        "flow": scorer.model.familiarity.density(vectors.to(scorer.model.device)).cpu().numpy(),
    }
    if learnt:
        known = torch.stack([text.vector for text in scorer.texts.of_rows(learnt)])
        scores["word-frequency"] = word_frequency_scores([row.query for row in learnt], [row.query for row in rows])
        scores["mahalanobis"] = mahalanobis_scores(known.numpy(), vectors.numpy())
    return scores


def _separation(scores: np.ndarray, rows: Sequence[Annotation], learnt: Sequence[Annotation]) -> Metrics:
    present, sources = np.array([row.present for row in rows]), np.array([row.source for row in rows])
    pairs = {"all": (present, ~present)}
    pairs |= {file: (present, ~present & (sources == file)) for file in dict.fromkeys(sources[~present].tolist())}
    if seen := {row.query.casefold() for row in learnt}:
        unseen = np.array([row.query.casefold() not in seen for row in rows])
        pairs["all, unseen positives"] = present & unseen, ~present
    return {name: percent(auroc(scores[inside], scores[outside])) for name, (inside, outside) in pairs.items()}
