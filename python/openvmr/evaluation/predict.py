"""Predictions for annotation rows, through the same scorers as `find`."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from tqdm import tqdm

from openvmr.common.defaults import DEFAULT_THRESHOLD
from openvmr.common.errors import OpenVMRError
from openvmr.common.paths import Paths
from openvmr.common.timeline import Timeline
from openvmr.encoders.paired import load_encoder
from openvmr.formats.annotations.moments import Annotation
from openvmr.formats.annotations.saliency import clip_scores
from openvmr.formats.datasets import load_splits
from openvmr.formats.outputs import check_output
from openvmr.formats.predictions import Prediction, write_predictions
from openvmr.formats.stores.features import FeatureStore, as_store
from openvmr.grounding.scorer import load_scorer
from openvmr.indexing.tracks import Footage
from openvmr.scoring import Query, Scorer
from openvmr.untrained.scorer import UntrainedScorer

logger = logging.getLogger(__name__)

HIGHLIGHTS_WITHIN = 600.0  # Seconds. Scoring every clip of every film for every sentence would fill gigabytes.
_AT_ONCE = 64  # Sentences of one video.


def predict(
    annotations: Paths,
    features: Paths | FeatureStore,
    out: str | Path | None = None,
    *,
    model: str | Path | None = None,
    durations: Paths | None = None,
    text_features: str | Path | None = None,
    top: int = 10,
    highlights_within: float = HIGHLIGHTS_WITHIN,
    device: str = "auto",
) -> list[Prediction]:
    """One prediction for each annotation row, in their order, also written to `out` if that is given.

    Args:
        model: a folder from `train`. Without it, the untrained search is used, on a store that names its encoder.
        durations: files of video durations, for annotations and stores without them.
        text_features: token features by qid, for a model that was trained on such.
        top: the most windows for a row.
        highlights_within: the longest video, in seconds, whose clips are scored for rows without saliency labels.
    """
    if top < 1:
        raise OpenVMRError(f"At least one window must be asked for, not {top}.")
    store = as_store(features)
    check_output(out, "file of predictions")
    if model:
        scorer: Scorer = load_scorer(model, text_features=text_features, device=device)
    elif store.info.encoder and not text_features:
        scorer = UntrainedScorer(load_encoder(store.info.encoder, device))
    else:
        raise OpenVMRError(
            f"Without a `model`, {store.name} must name its encoder in store.json, as a store from `openvmr extract` "
            f"does, and no `text_features` are read."
        )
    (rows,), timelines, _ = load_splits([annotations], store, durations, scorer.check(store))
    predictions = predict_rows(scorer, rows, store, timelines, top, highlights_within)
    if highlights_within and (unscored := sum(found.saliency is None for found in predictions)):
        logger.info("%d rows get no saliency scores: their videos are longer than `highlights_within`.", unscored)
    if out:
        write_predictions(out, predictions)
    return predictions


def predict_rows(
    scorer: Scorer,
    rows: Sequence[Annotation],
    store: FeatureStore,
    timelines: Mapping[str, Timeline],
    top: int = 10,
    highlights_within: float = HIGHLIGHTS_WITHIN,
) -> list[Prediction]:
    """Each video is prepared once, and exact repeats are answered once."""
    scorer.foresee([query_of(row) for row in rows])
    distinct = sorted({row.key: row for row in rows}.values(), key=lambda row: row.vid)
    answers = {}
    for vid, group in itertools.groupby(tqdm(distinct, "Predicting", disable=None), lambda row: row.vid):
        timeline = timelines[vid]
        searcher = scorer.prepare([Footage.of_rows(torch.from_numpy(store[vid][: timeline.rows]), timeline)])
        while batch := list(itertools.islice(group, _AT_ONCE)):
            for row, ranking in zip(batch, searcher.rank([query_of(row) for row in batch], top), strict=True):
                windows = tuple((window.start, window.end, window.score) for window in ranking.windows)
                rejected = ranking.probability is not None and ranking.probability <= DEFAULT_THRESHOLD
                saliency = None
                if row.saliency or timeline.duration <= highlights_within:
                    saliency = tuple(clip_scores(ranking.row_scores.numpy(force=True), timeline).round(6).tolist())
                answers[row.key] = (
                    windows,
                    ranking.probability,
                    ranking.reason if rejected else None,
                    ranking.familiarity,
                    saliency,
                )
    return [Prediction(row.qid, row.vid, row.query, *answers[row.key]) for row in rows]


def query_of(row: Annotation) -> Query:
    return Query(row.query, qid=row.qid)
