"""A trained model as a scorer, for videos of any length."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from openvmr.data.clips import make_clip
from openvmr.data.queries import Prior, Text, join_queries
from openvmr.data.timeline import Timeline
from openvmr.errors import OpenVMRError
from openvmr.formats.stores import TextStore
from openvmr.media.device import choose_device
from openvmr.model.network import EncodedClips
from openvmr.model.trained import PRIOR_WINDOWS, TrainedModel, prior_of
from openvmr.search.scorer import NOT_IN_VIDEO, Footage, Ranking, Window
from openvmr_ext import temporal_nms

UNFAMILIAR = "unfamiliar kind of query"

_STRETCH = 1.5  # A video this much longer than any in training is searched in pieces.


@dataclass(frozen=True)
class TrainedRanking(Ranking):
    """`familiarity` is below 0 for a sentence of a kind that the model was not trained on."""

    familiarity: float = 0.0


class _Piece(NamedTuple):
    """The rows [first, first + rows) of a video, encoded."""

    video: int
    first: int
    rows: int
    encoded: EncodedClips


class TrainedScorer:
    def __init__(self, model: TrainedModel, name: str, text_store: TextStore | None = None) -> None:
        self.model, self.name, self.texts = model, name, model.text_source(text_store)

    @property
    def encoder(self) -> str:
        spec = self.model.spec
        if spec.encoder is None or spec.stride is None or spec.text == "features":
            raise OpenVMRError(
                f"The model {self.name} was trained on precomputed features that OpenVMR cannot make from video. "
                f"Use `openvmr predict` on such features, or train on a store from `openvmr extract`."
            )
        return spec.encoder

    @property
    def stride(self) -> float:
        return self.model.spec.stride or 0.0

    def prepare(self, videos: Sequence[Footage], timelines: Sequence[Timeline] | None = None) -> "TrainedSearcher":
        """Without `timelines`, each video's rows are as far apart as the model's were."""
        spec = self.model.spec
        if wrong := [list(video.rows.shape) for video in videos if video.rows.shape[1] != spec.feature_width]:
            raise OpenVMRError(
                f"The features have shape {wrong[0]}, but {self.name} expects [T, {spec.feature_width}]."
            )
        if timelines is None:
            timelines = [Timeline(len(v.rows), float(v.edges[-1]), spec.stride, spec.window) for v in videos]
        return TrainedSearcher(self, [video.rows for video in videos], timelines)


class TrainedSearcher:
    """A paired model rescores the videos in which the untrained search found something.

    Any other reads a video as a whole, or, if it is much longer than those it was trained on, in overlapping pieces.
    """

    @torch.no_grad()
    def __init__(self, scorer: TrainedScorer, videos: Sequence[Tensor], timelines: Sequence[Timeline]) -> None:
        self._model, self._texts, self._timelines = scorer.model, scorer.texts, timelines
        self._offsets = torch.tensor([0, *map(len, videos)]).cumsum(0).tolist()
        self._reel = self._model.matcher.prepare(videos) if self._model.matcher else None
        self._pieces = [piece for index, rows in enumerate(videos) for piece in self._cut(index, rows)]
        self._chances = (len(self._pieces) + len(videos)) / 2  # Pieces overlap by half.

    def _cut(self, video: int, features: Tensor) -> list[_Piece]:
        spec, timeline = self._model.spec, self._timelines[video]
        size, seconds = len(features), timeline.duration
        if spec.rows and seconds > _STRETCH * spec.longest:
            size = min(size, max(math.ceil(spec.longest / timeline.step), spec.rows // 2, 2))
            seconds = min(seconds, size * timeline.step)
        count = math.ceil(2 * (len(features) - size) / size) + 1
        pieces = []
        for first in torch.linspace(0, len(features) - size, count, dtype=torch.float64).round().long().tolist():
            clip = make_clip(features[first : first + size], seconds, spec.rows).to(self._model.device)
            pieces.append(_Piece(video, first, size, self._model.network.encode(clip)))
        return pieces

    def __call__(self, sentence: str, top_k: int) -> TrainedRanking:
        return self.rank(self._texts.of_sentences([sentence])[0], top_k)

    @torch.no_grad()
    def rank(self, text: Text, top_k: int) -> TrainedRanking:
        model = self._model
        asked, row_scores = self._shortlist(text, top_k)
        found, evidence = [], []
        for piece, priors in asked:
            queries = join_queries([text], [0], priors, words=model.settings.word_gru, device=model.device)
            located = model.locate(model.network.ground(piece.encoded, queries), queries, piece.encoded.lengths, top_k)
            logits = located.logits[0].cpu().double()
            spans = piece.first + located.spans[0].cpu().double() * piece.rows / int(piece.encoded.lengths)
            found.append(torch.column_stack([spans, logits, torch.full_like(logits, piece.video)])[logits.isfinite()])
            evidence.append(located.evidence)
        windows = self._merge(torch.cat(found), top_k)
        familiarity = model.familiarity([text])
        each = model.probability(torch.cat(evidence), familiarity, self._chances)
        probability = None if each is None else float(each.max())
        return TrainedRanking(
            [self._window(*window) for window in windows],
            self._paint(torch.cat(found)) if row_scores is None else row_scores,
            probability,
            UNFAMILIAR if familiarity < 0 else NOT_IN_VIDEO,
            float(familiarity),
        )

    def _shortlist(self, text: Text, top_k: int) -> tuple[list[tuple[_Piece, list[Prior]]], Tensor | None]:
        """The pieces to read, each with the untrained search's answer if there is one, and its scores of the rows."""
        if self._model.matcher is None or self._reel is None:
            return [(piece, []) for piece in self._pieces], None
        match = self._model.matcher.match(self._reel, text.vector, max(top_k, PRIOR_WINDOWS))
        videos = match.video.unique().tolist()
        priors = [prior_of(match, video, slice(*self._offsets[video : video + 2])) for video in videos]
        return [(self._pieces[video], [prior]) for video, prior in zip(videos, priors, strict=True)], match.row_scores

    def _merge(self, found: Tensor, top_k: int) -> list[list[float]]:
        """The best of (N, 4) start, end, logit and video; pieces that overlap find the same moments."""
        if len(self._pieces) == 1:
            return found.tolist()
        spans, logits, videos = found[None, :, :2], found[None, :, 2], found[None, :, 3].long()
        picks = temporal_nms(spans, logits, self._model.settings.nms, min(top_k, len(found)), labels=videos)[0]
        return found[picks[picks >= 0]].tolist()

    def _window(self, first: float, end: float, logit: float, video: float) -> Window:
        timeline = self._timelines[int(video)]
        start, stop = timeline.to_seconds(np.array([first, end])).tolist()
        score = (1 + math.tanh(logit / 2)) / 2
        return Window(int(video), min(start, max(stop - timeline.step / 100, 0.0)), stop, score)

    def _paint(self, found: Tensor) -> Tensor:
        """Each row's score is that of the best window over it."""
        scores = np.zeros(self._offsets[-1], dtype=np.float32)
        for (first, end, _, video), score in zip(found.tolist(), found[:, 2].sigmoid().tolist(), strict=True):
            offset = self._offsets[int(video)]
            rows = scores[offset + int(first) : offset + math.ceil(end - 1e-6)]
            np.maximum(rows, score, out=rows)
        return torch.from_numpy(scores)


def load_scorer(folder: str | Path, *, text_features: str | Path | None = None, device: str = "auto") -> TrainedScorer:
    """The model that `openvmr train` saved in `folder`."""
    model = TrainedModel.load(folder).to(choose_device(device))
    return TrainedScorer(model, str(folder), TextStore(text_features) if text_features else None)
