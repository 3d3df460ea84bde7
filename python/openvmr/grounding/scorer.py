"""A trained model as a scorer, for videos of any length."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from openvmr.common.device import choose_device
from openvmr.common.errors import OpenVMRError
from openvmr.common.timeline import Timeline
from openvmr.encoders.paired import load_encoder
from openvmr.formats.stores.features import FeatureStore, TextStore
from openvmr.grounding.model import TrainedModel
from openvmr.grounding.queries import Text, join_queries
from openvmr.grounding.videos import Clips, join_clips, make_clip, resample
from openvmr.indexing.frames import FrameTrack
from openvmr.indexing.tracks import Footage
from openvmr.indexing.weights import check_weights
from openvmr.scoring import NOT_IN_VIDEO, Query, Ranking, Window
from openvmr_ext import temporal_nms

UNFAMILIAR = "unfamiliar kind of query"

_STRETCH = 1.5  # A video this much longer than any in training is searched in pieces.
_LOGIT, _VIDEO = 2, 3  # The columns of a found window, after its start and end.
_KEPT_ROWS = 1 << 18  # Of encoded pieces.
_BATCH_ROWS = 4096  # Questions times rows: more would fall out of the CPU's cache.


class _Piece(NamedTuple):
    """The rows [first, first + rows) of a video, which last so many seconds."""

    video: int
    first: int
    rows: int
    seconds: float


class _Question(NamedTuple):
    """The `text`-th sentence asked of a piece, with what the network's shortlister made of it, if it has one."""

    piece: _Piece
    text: int
    prior: tuple[Tensor, ...] | None


class _Answer(NamedTuple):
    """(K, 4) start, end, logit and video of a piece's windows, its evidence of presence, and its rows' saliency."""

    piece: _Piece
    found: Tensor
    evidence: Tensor
    saliency: Tensor | None = None


class TrainedScorer:
    def __init__(self, model: TrainedModel, name: str, text_store: TextStore | None = None) -> None:
        self.model, self.name, self.texts = model, name, model.text_source(text_store)
        self.texts.device = str(model.device)
        self._foreseen: dict[Query, Text] = {}

    @property
    def tracks(self) -> list[FrameTrack]:
        spec = self.model.spec
        if spec.encoder is None or spec.stride is None or spec.text == "features":
            raise OpenVMRError(
                f"The model {self.name} was trained on precomputed features that OpenVMR cannot make from video. "
                f"Use `openvmr predict` on such features, or train on a store from `openvmr extract`."
            )
        check_weights(self.model.trained_on, spec.encoder)
        return [FrameTrack(load_encoder(spec.encoder, self.texts.device), spec.stride)]

    def check(self, store: FeatureStore) -> int:
        self.model.check_store(store)
        return self.model.spec.feature_width

    def foresee(self, queries: Sequence[Query]) -> None:
        self._foreseen = dict(zip(queries, self.texts_of(queries), strict=True))

    def texts_of(self, queries: Sequence[Query]) -> list[Text]:
        if all(query in self._foreseen for query in queries):
            return [self._foreseen[query] for query in queries]
        return self.texts.of_queries(queries, self.model.spec.text_width)

    def prepare(self, videos: Sequence[Footage]) -> "TrainedSearcher":
        rows, width = [video.frames.rows for video in videos], self.model.spec.feature_width
        if wrong := [list(one.shape) for one in rows if one.shape[1] != width]:
            raise OpenVMRError(f"The features have shape {wrong[0]}, but {self.name} expects [T, {width}].")
        return TrainedSearcher(self, rows, [video.frames.timeline for video in videos])


class TrainedSearcher:
    """Reads a video as a whole, or, if it is much longer than those of training, in overlapping pieces."""

    def __init__(self, scorer: TrainedScorer, videos: Sequence[Tensor], timelines: Sequence[Timeline]) -> None:
        self._model, self._texts, self._videos, self._timelines = scorer.model, scorer.texts_of, videos, timelines
        self._offsets = [0, *itertools.accumulate(map(len, videos))]
        self._shortlister = self._model.network.shortlister(videos, [one.step for one in timelines])
        self._pieces = [piece for video in range(len(videos)) for piece in self._cut(video)]
        self._chances = (len(self._pieces) + len(videos)) / 2  # Pieces overlap by half.
        self._encoded = LRUCache[_Piece, Clips](_KEPT_ROWS, lambda clip: min(clip.rows.shape[1], _KEPT_ROWS))

    def _cut(self, video: int) -> list[_Piece]:
        spec, timeline, rows = self._model.spec, self._timelines[video], len(self._videos[video])
        size, seconds = rows, timeline.duration
        if spec.rows and self._shortlister is None and seconds > _STRETCH * spec.longest:
            size = min(size, max(math.ceil(spec.longest / timeline.step), spec.rows // 2, 2))
            seconds = min(seconds, size * timeline.step)
        elif 0 < self._model.network.piece_rows < rows:
            size, seconds = self._model.network.piece_rows, self._model.network.piece_rows * timeline.step
        firsts = np.linspace(0, rows - size, math.ceil(2 * (rows - size) / size) + 1)
        return [_Piece(video, round(first), size, seconds) for first in firsts.tolist()]

    @torch.no_grad()
    def rank(self, queries: Sequence[Query], top: int) -> list[Ranking]:
        texts = self._texts(queries)
        familiarity = self._model.familiarity(texts)
        shortlists = [self._shortlist(index, text, top) for index, text in enumerate(texts)]
        answers: list[list[_Answer]] = [[] for _ in texts]
        for batch in self._batches([question for questions, _ in shortlists for question in questions]):
            for question, *parts in zip(batch, *self._locate(batch, texts, familiarity, top), strict=True):
                answers[question.text].append(_Answer(question.piece, *parts))
        asked = zip(answers, familiarity, shortlists, strict=True)
        return [self._ranking(own, familiar, row_scores, top) for own, familiar, (_, row_scores) in asked]

    def _shortlist(self, index: int, text: Text, top: int) -> tuple[list[_Question], Tensor | None]:
        """The pieces to ask, and the shortlister's scores of the rows if there is one."""
        if self._shortlister is None:
            return [_Question(piece, index, None) for piece in self._pieces], None
        priors, row_scores = self._shortlister(text, top)
        pieces = (_Piece(video, first, end - first, self._seconds(video, end - first)) for video, first, end in priors)
        return [
            _Question(piece, index, prior) for piece, prior in zip(pieces, priors.values(), strict=True)
        ], row_scores

    def _seconds(self, video: int, rows: int) -> float:
        return self._timelines[video].duration * rows / len(self._videos[video])

    def _batches(self, questions: Sequence[_Question]) -> Iterator[list[_Question]]:
        """Pieces with about as many rows go together, so that little is padded."""
        by_rows: dict[int, list[_Question]] = {}
        for question in questions:
            by_rows.setdefault(self._model.spec.rows or 1 << question.piece.rows.bit_length(), []).append(question)
        for rows, alike in by_rows.items():
            size = max(1, _BATCH_ROWS // rows)
            yield from (alike[first : first + size] for first in range(0, len(alike), size))

    def _encode(self, piece: _Piece) -> Clips:
        if (encoded := self._encoded.get(piece)) is None:
            features = self._videos[piece.video][piece.first : piece.first + piece.rows]
            clip = make_clip(features, piece.seconds, self._model.spec.rows)
            encoded = self._encoded[piece] = self._model.network.encode(clip.to(self._model.device))
        return encoded

    def _locate(self, batch: Sequence[_Question], texts: Sequence[Text], familiarity: Tensor, top: int) -> list[Tensor]:
        """The parts of each question's `_Answer`."""
        model = self._model
        places = {piece: place for place, piece in enumerate(dict.fromkeys(question.piece for question in batch))}
        clips = join_clips([self._encode(piece) for piece in places])
        asked, where, priors = zip(*((texts[text], places[piece], prior) for piece, text, prior in batch), strict=True)
        queries = join_queries(asked, where, priors, words=model.network.reads_words, device=model.device)
        queries = queries._replace(familiarity=familiarity[[question.text for question in batch]])
        spans, logits, *others = model.network.locate(clips, queries, top)
        pieces = torch.tensor([question.piece for question in batch], dtype=torch.float64)
        video, first, rows, _ = pieces.T[..., None, None]
        spans = first + spans.cpu().double() * rows / (model.spec.rows or rows)
        logits = logits.cpu().double()[..., None]
        return [torch.cat([spans, logits, video.expand_as(logits)], 2), *others]

    def _ranking(self, answers: Sequence[_Answer], familiarity: Tensor, row_scores: Tensor | None, top: int) -> Ranking:
        found = torch.cat([answer.found for answer in answers])
        found = found[found[:, _LOGIT].isfinite()]
        each = self._model.probability(torch.stack([answer.evidence for answer in answers]), familiarity, self._chances)
        if answers[0].saliency is not None:
            row_scores = self._saliency(answers, row_scores)
        return Ranking(
            [self._window(*window) for window in (found.tolist() if len(answers) == 1 else self._merge(found, top))],
            self._paint(found) if row_scores is None else row_scores,
            None if each is None else float(each.max()),
            UNFAMILIAR if familiarity < 0 else NOT_IN_VIDEO,
            float(familiarity),
        )

    def _merge(self, found: Tensor, top: int) -> list[list[float]]:
        """The best of (N, 4) start, end, logit and video; pieces that overlap find the same moments."""
        spans, logits, videos = found[None, :, :_LOGIT], found[None, :, _LOGIT], found[None, :, _VIDEO].long()
        picks = temporal_nms(spans, logits, self._model.settings.nms, min(top, len(found)), labels=videos)[0]
        return found[picks[picks >= 0]].tolist()

    def _window(self, first: float, end: float, logit: float, video: float) -> Window:
        timeline = self._timelines[int(video)]
        start, stop = timeline.to_seconds(np.array([first, end])).tolist()
        start = min(start, max(stop - timeline.step / 100, 0.0))  # Never empty, even if cut at the video's end.
        return Window(int(video), start, stop, (1 + math.tanh(logit / 2)) / 2)  # The sigmoid, without overflow.

    def _saliency(self, answers: Sequence[_Answer], first_look: Tensor | None) -> Tensor:
        """The network's scores where it looked. Elsewhere the first look's, scaled down to be comparable."""
        scores = torch.zeros(self._offsets[-1])
        for (video, first, rows, _), _, _, saliency in answers:
            assert saliency is not None
            own = scores[self._offsets[video] + first :][:rows]
            torch.maximum(own, resample(saliency[: self._model.spec.rows or rows].cpu(), rows), out=own)
        if first_look is None:
            return scores
        return scores.where(
            scores > 0, first_look * (scores.sum() / first_look[scores > 0].sum()).nan_to_num().clamp(max=1)
        )

    def _paint(self, found: Tensor) -> Tensor:
        """Each row's score is that of the best window over it."""
        scores = np.zeros(self._offsets[-1], dtype=np.float32)
        for (first, end, _, video), score in zip(found.tolist(), found[:, _LOGIT].sigmoid().tolist(), strict=True):
            offset = self._offsets[int(video)]
            rows = scores[offset + int(first) : offset + math.ceil(end - 1e-6)]
            np.maximum(rows, score, out=rows)
        return torch.from_numpy(scores)


def load_scorer(folder: str | Path, *, text_features: str | Path | None = None, device: str = "auto") -> TrainedScorer:
    """The model that `openvmr train` saved in `folder`."""
    model = TrainedModel.load(folder).to(choose_device(device))
    return TrainedScorer(model, str(folder), TextStore(text_features) if text_features else None)
