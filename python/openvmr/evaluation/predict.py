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
from openvmr.common.timeline import Timeline, describe_timing
from openvmr.formats.annotations.moments import Annotation
from openvmr.formats.datasets import load_splits
from openvmr.formats.outputs import check_output
from openvmr.formats.predictions import Prediction, ScoredWindow, write_predictions
from openvmr.formats.stores.features import FeatureStore, as_store
from openvmr.grounding.queries import Text
from openvmr.grounding.scorer import TrainedScorer, TrainedSearcher, load_scorer
from openvmr.scoring import Footage, Ranking
from openvmr.untrained.scorer import UntrainedScorer

logger = logging.getLogger(__name__)

_AT_ONCE = 64  # Sentences of one video.


def predict(
    annotations: Paths,
    features: Paths | FeatureStore,
    out: str | Path | None = None,
    *,
    model: str | Path | None = None,
    durations: Paths | None = None,
    text_features: str | Path | None = None,
    top_k: int = 10,
    device: str = "auto",
) -> list[Prediction]:
    """One prediction for each annotation row, in their order, also written to `out` if that is given.

    Args:
        model: a folder from `train`. Without it, the untrained search is used, on a store that names its encoder.
        durations: files of video durations, for annotations and stores without them.
        text_features: token features by qid, for a model that was trained on such.
        top_k: the most windows for a row.
    """
    if top_k < 1:
        raise OpenVMRError(f"At least one window must be asked for, not {top_k}.")
    store = as_store(features)
    check_output(out, annotations, durations, model, store.paths, text_features)
    scorer: TrainedScorer | UntrainedScorer
    if model:
        scorer = load_scorer(model, text_features=text_features, device=device)
        scorer.model.check_store(store)
    elif store.info.encoder and not text_features:
        scorer = UntrainedScorer(store.info.encoder)
    else:
        raise OpenVMRError(
            f"Without --model, {store.name} must name its encoder in store.json, as a store from `openvmr extract` "
            f"does, and no --text-features are read."
        )
    width = scorer.model.spec.feature_width if isinstance(scorer, TrainedScorer) else None
    (rows,), timelines, _ = load_splits([annotations], store, durations, width)
    logger.info("Feature rows are %s.", describe_timing(store.info.stride, store.info.window))
    predictions = predict_rows(scorer, rows, store, timelines, top_k)
    if out:
        write_predictions(out, predictions)
    return predictions


def predict_rows(
    scorer: TrainedScorer | UntrainedScorer,
    rows: Sequence[Annotation],
    store: FeatureStore,
    timelines: Mapping[str, Timeline],
    top_k: int = 10,
    texts: Sequence[Text] = (),
) -> list[Prediction]:
    """Each video is prepared once, and exact repeats are answered once. `texts` are the rows', if already encoded."""
    if isinstance(scorer, TrainedScorer) and not texts:
        texts = scorer.texts.of_rows(rows, scorer.model.spec.text_width)
    distinct = sorted({row.key: index for index, row in enumerate(rows)}.values(), key=lambda index: rows[index].vid)
    answers = {}
    for vid, group in itertools.groupby(tqdm(distinct, "Predicting", disable=None), lambda index: rows[index].vid):
        timeline = timelines[vid]
        edges = timeline.to_seconds(torch.arange(timeline.rows + 1, dtype=torch.float64))
        footage = [Footage(torch.from_numpy(store[vid][: timeline.rows]), edges)]
        search = scorer.prepare(footage, [timeline]) if isinstance(scorer, TrainedScorer) else scorer.prepare(footage)
        while indices := list(itertools.islice(group, _AT_ONCE)):
            rankings: Sequence[Ranking]
            if isinstance(search, TrainedSearcher):
                rankings = search.rank([texts[index] for index in indices], top_k)
            else:
                rankings = [search(rows[index].query, top_k) for index in indices]
            answers.update({rows[index].key: _answer(one) for index, one in zip(indices, rankings, strict=True)})
    return [Prediction(row.qid, row.vid, row.query, *answers[row.key]) for row in rows]


def _answer(ranking: Ranking) -> tuple[tuple[ScoredWindow, ...], float | None, str | None, float | None]:
    windows = tuple((window.start, window.end, window.score) for window in ranking.windows)
    rejected = ranking.probability is not None and ranking.probability <= DEFAULT_THRESHOLD
    return windows, ranking.probability, ranking.reason if rejected else None, getattr(ranking, "familiarity", None)
