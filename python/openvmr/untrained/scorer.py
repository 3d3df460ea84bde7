"""The scorer that needs no training: a paired encoder and the untrained matcher."""

from collections.abc import Sequence
from functools import cached_property

from openvmr.encoders.paired import PairedEncoder
from openvmr.formats.stores.features import FeatureStore
from openvmr.indexing.frames import FrameTrack
from openvmr.indexing.tracks import Footage
from openvmr.scoring import Query, Ranking, Window
from openvmr.untrained.matcher import Matcher, load_matcher


class UntrainedScorer:
    def __init__(self, encoder: PairedEncoder, stride: float | None = None) -> None:
        self._encoder, self.tracks = encoder, [FrameTrack(encoder, stride)]

    @cached_property
    def _matcher(self) -> Matcher:
        return load_matcher(self._encoder)

    def check(self, store: FeatureStore) -> None:
        """Any stride will do, and the matcher refuses rows of the wrong width."""

    def foresee(self, queries: Sequence[Query]) -> None:
        """The encoder takes one sentence at a time, and remembers it."""

    def prepare(self, videos: Sequence[Footage]) -> "UntrainedSearcher":
        return UntrainedSearcher(self._encoder, self._matcher, videos)


class UntrainedSearcher:
    def __init__(self, encoder: PairedEncoder, matcher: Matcher, videos: Sequence[Footage]) -> None:
        self._encoder, self._matcher = encoder, matcher
        self._timelines = [video.frames.timeline for video in videos]
        self._prepared = matcher.prepare([v.frames.rows for v in videos], [one.step for one in self._timelines])

    def rank(self, queries: Sequence[Query], top: int) -> list[Ranking]:
        return [self._rank(query.only_words(), top) for query in queries]

    def _rank(self, sentence: str, top: int) -> Ranking:
        match = self._matcher.match(self._prepared, self._encoder.embed_sentences([sentence])[0], top)
        scores = match.logits.double().sigmoid()
        windows = []
        for video, span, score in zip(match.video.tolist(), match.spans.tolist(), scores.tolist(), strict=True):
            start, end = self._timelines[video].span(*span)
            windows.append(Window(video, start, end, score))
        return Ranking(windows, match.row_scores, None if match.presence is None else windows[0].score)
