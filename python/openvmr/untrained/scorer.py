"""The scorer that needs no training: a paired encoder and the untrained matcher."""

from collections import ChainMap
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from openvmr.encoders.paired import PairedEncoder, embed_many
from openvmr.formats.stores.features import FeatureStore
from openvmr.indexing.frames import FrameTrack
from openvmr.indexing.tracks import Footage
from openvmr.scoring import Query, Ranking, Window
from openvmr.untrained.likeness import Likeness, embed_pictures, usual_frames
from openvmr.untrained.matcher import Match, Matcher, load_matcher
from openvmr.untrained.unwanted import unwanted_rows


class UntrainedScorer:
    def __init__(self, encoder: PairedEncoder, stride: float | None = None) -> None:
        self._encoder, self.tracks = encoder, [FrameTrack(encoder, stride)]
        self._foreseen: dict[str, Tensor] = {}

    @cached_property
    def _matcher(self) -> Matcher:
        return load_matcher(self._encoder)

    def check(self, store: FeatureStore) -> None:
        """Any stride will do, and the matcher refuses rows of the wrong width."""

    def foresee(self, queries: Sequence[Query]) -> None:
        self._foreseen = embed_many(self._encoder, (query.words for query in queries))

    def prepare(self, videos: Sequence[Footage]) -> "UntrainedSearcher":
        return UntrainedSearcher(self._encoder, self._matcher, videos, self._foreseen)


class UntrainedSearcher:
    def __init__(
        self, encoder: PairedEncoder, matcher: Matcher, videos: Sequence[Footage], foreseen: dict[str, Tensor]
    ) -> None:
        self._encoder, self._matcher, self._foreseen = encoder, matcher, foreseen
        self._timelines = [video.frames.timeline for video in videos]
        self._prepared = matcher.prepare([v.frames.rows for v in videos], [one.step for one in self._timelines])

    @cached_property
    def _likeness(self) -> Likeness:
        return Likeness(self._prepared, usual_frames(self._encoder))

    def rank(self, queries: Sequence[Query], top: int) -> list[Ranking]:
        sentences = [None if query.pictures and not query.words.strip() else query.words for query in queries]
        new = embed_many(self._encoder, (one for one in sentences if one is not None and one not in self._foreseen))
        known = ChainMap(new, self._foreseen)
        pairs = zip(queries, sentences, strict=True)
        return [self._rank(query, None if sentence is None else known[sentence], top) for query, sentence in pairs]

    def _rank(self, query: Query, words: Tensor | None, top: int) -> Ranking:
        reel, hidden = self._prepared.reel, None
        if query.without:
            hidden = unwanted_rows(self._matcher, reel, self._encoder.embed_sentences(query.without), words)
            if hidden.all():
                return Ranking([], torch.zeros(len(hidden)), 0.0, "every moment shows what was to be left out")
        if words is not None and not query.pictures:
            return self._ranking(self._matcher.match(self._prepared, words, top, hidden))
        likeness = self._likeness.of(embed_pictures(self._encoder, query.pictures))
        if words is None:
            return self._ranking(self._likeness.match(likeness, top, hidden))
        unlike = self._likeness.unlike(likeness, hidden)
        return self._ranking(self._likeness.joined(self._matcher.match(self._prepared, words, top, unlike), likeness))

    def _ranking(self, match: Match) -> Ranking:
        scores = match.logits.double().sigmoid()
        windows = []
        for video, span, score in zip(match.video.tolist(), match.spans.tolist(), scores.tolist(), strict=True):
            start, end = self._timelines[video].span(*span)
            windows.append(Window(video, start, end, score))
        return Ranking(windows, match.row_scores, None if match.presence is None else windows[0].score)
