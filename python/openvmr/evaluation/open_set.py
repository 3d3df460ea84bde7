"""The cross-dataset open-set protocol: a dataset's test videos, asked its own sentences and those of other datasets."""

import logging
import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from openvmr.common.errors import OpenVMRError
from openvmr.common.paths import Paths, listed_paths
from openvmr.common.settings import checked
from openvmr.evaluation.evaluate import draw
from openvmr.evaluation.predict import predict_rows, query_of
from openvmr.formats.annotations.moments import Annotation, read_annotations
from openvmr.formats.datasets import duration_finder, load_splits
from openvmr.formats.outputs import check_output
from openvmr.formats.pairs import write_pairs
from openvmr.formats.predictions import Prediction, match_predictions, read_predictions
from openvmr.formats.stores.features import FeatureStore, as_store
from openvmr.formats.values import Number
from openvmr.grounding.scorer import TrainedScorer, load_scorer
from openvmr.metrics.baselines import fixed_window_predictions, mahalanobis_scores, word_frequency_scores, words
from openvmr.metrics.moments import Metrics, moment_metrics, percent
from openvmr.metrics.ranking import auroc

logger = logging.getLogger(__name__)


def open_set(
    model: str | Path | None = None,
    annotations: Paths = (),
    features: Paths | FeatureStore | None = None,
    others: Paths = (),
    *,
    pairs: str | Path | None = None,
    predictions: str | Path | Iterable[Prediction | dict[str, Any]] | None = None,
    train: Paths | None = None,
    durations: Paths | None = None,
    threshold: float = 0.5,
    strict: bool = False,
    plots: str | Path | None = None,
    device: str = "auto",
) -> Metrics:
    """The metrics of `evaluate`, where every sentence of `others` is a negative for a random test video.

    Args:
        model, features: a folder from `train` to run, and the store that it reads.
        annotations: a dataset's test split. Only its positives are used.
        others: annotation files of other datasets. Their features are not needed.
        pairs: a file to write the questions to. With no `model` or `predictions`, only their counts are returned.
        predictions: any program's answers to those questions, in place of a `model`.
        train: the training split. With it, the fixed window and the text baselines are scored too.
        threshold: a query is accepted if its probability is above this.

    `AUROC-by-scorer` holds, for each way of rejecting, the AUROC against all the others' sentences and against each
    file's. Its `all, unseen positives` leaves out test sentences that also occur in `train`.
    """
    threshold = checked(Number, threshold, "`threshold`")
    if not annotations or not others:
        raise OpenVMRError("Give the test split as `annotations`, and other datasets' files as `others`.")
    if (model and (predictions is not None or not features)) or not (model or pairs or predictions is not None):
        raise OpenVMRError("Give a `model` with its `features`, or else `predictions` to score or `pairs` to write.")
    check_output(pairs, "file of pairs")
    store, scorer = as_store(features) if features else None, load_scorer(model, device=device) if model else None
    if scorer and scorer.model.spec.text == "features":
        raise OpenVMRError(
            f"{model} was trained on precomputed text features, so it cannot read others' sentences. "
            f"Write the `pairs`, predict for them with their text features, and score those `predictions`."
        )
    duration_of = duration_finder(durations, store)
    if store:
        (own,), timelines, _ = load_splits([annotations], store, durations, scorer.check(store) if scorer else None)
        own = [replace(row, duration=row.duration or timelines[row.vid].duration) for row in own]
    else:
        own = read_annotations(annotations, duration_of=duration_of)
    if not (positives := [row for row in own if row.present]):
        raise OpenVMRError("The annotations hold no positive rows.")
    learnt = [row for row in read_annotations(train, duration_of=duration_of) if row.present] if train else []
    rows = positives + foreign_negatives(positives, others)
    if unknown := sum(row.duration is None for row in positives):
        logger.warning("%d rows have no duration to clip their labels to. Pass `durations` or `features`.", unknown)
    if pairs:
        write_pairs(pairs, rows)
    if scorer and store:
        found = predict_rows(scorer, rows, store, timelines, highlights_within=0)
    elif predictions is not None:
        found = _answers(rows, read_predictions(predictions))
    else:
        counts = {"positives": len(positives), "negatives": len(rows) - len(positives)}
        return {"pairs": str(pairs), **counts, "rejecting-everything": percent(counts["negatives"] / len(rows))}
    if plots:
        draw(rows, found, Path(plots))
    return _report(rows, found, learnt, scorer, threshold=threshold, strict=strict)


def _answers(rows: Sequence[Annotation], predictions: Sequence[Prediction]) -> list[Prediction]:
    """In the rows' order. The negatives' qids only count them, so their sentences show if the pairs were others."""
    matched = match_predictions(rows, predictions)
    for row, found in zip(rows, matched, strict=True):
        if not row.present and found.query and words(found.query) != words(row.query):
            raise OpenVMRError(
                f"The prediction for qid {row.qid!r} answers {found.query!r:.60}, not {row.query!r:.60}. "
                f"Give the same `annotations` and `others`, in the same order, as when the pairs were written."
            )
    return matched


def _report(
    rows: Sequence[Annotation],
    predictions: Sequence[Prediction],
    learnt: Sequence[Annotation],
    scorer: TrainedScorer | None,
    *,
    threshold: float,
    strict: bool,
) -> Metrics:
    metrics = moment_metrics(rows, predictions, threshold=threshold, strict=strict)
    positives = [row for row in rows if row.present]
    if scorer:
        under = [(found.familiarity or 0) < 0 for found in predictions[: len(positives)]]
        metrics["positives-under-boundary"] = percent(np.mean(under))
    scores = _scores(scorer, rows, predictions, learnt)
    metrics["AUROC-by-scorer"] = {name: _separation(values, rows, learnt) for name, values in scores.items()}
    if any(row.duration for row in learnt) and all(row.duration for row in positives):
        unrated = [replace(row, saliency=None) for row in positives]
        fixed = moment_metrics(unrated, fixed_window_predictions(learnt, unrated), strict=strict)
        metrics["fixed-window"] = {name: value for name, value in fixed.items() if name.startswith(("R1@", "mIoU"))}
    return metrics


def foreign_negatives(positives: Sequence[Annotation], others: Paths) -> list[Annotation]:
    """Each positive sentence of `others`, asked of the video of a random one of `positives`."""
    chance, negatives = random.Random(0), list[Annotation]()
    for path in listed_paths(others):
        for row in (row for row in read_annotations(path, clip=False) if row.present is not False):
            host = chance.choice(positives)
            negatives.append(
                Annotation(f"other-{len(negatives)}", host.vid, row.query, host.duration, (), False, row.source)
            )
    return negatives


def _scores(
    scorer: TrainedScorer | None,
    rows: Sequence[Annotation],
    predictions: Sequence[Prediction],
    learnt: Sequence[Annotation],
) -> dict[str, np.ndarray]:
    scores = {"probability": np.array([found.presence for found in predictions])}
    if learnt:
        scores["word-frequency"] = word_frequency_scores([row.query for row in learnt], [row.query for row in rows])
    if scorer:
        vectors = torch.stack([text.vector for text in scorer.texts_of([query_of(row) for row in rows])])
        scores["familiarity"] = np.array([found.familiarity for found in predictions])
        scores["flow"] = scorer.model.familiarity.density(vectors.to(scorer.model.device)).cpu().numpy()
        if learnt:
            known = torch.stack([text.vector for text in scorer.texts.of_rows(learnt)])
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
