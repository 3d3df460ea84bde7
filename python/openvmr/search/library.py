"""Indexed videos, ready to answer sentences."""

import itertools
from collections.abc import Iterable

from openvmr.common.defaults import DEFAULT_THRESHOLD, DEFAULT_TOP
from openvmr.common.display import printable
from openvmr.common.errors import OpenVMRError
from openvmr.encoders.wording import check_sentence
from openvmr.indexing.indexer import IndexedVideo
from openvmr.scoring import NOT_IN_VIDEO, Footage, Scorer
from openvmr.search.answer import Answer, Moment, Trace
from openvmr.video.files import Skipped

MAX_TOP = 1000


def check_question(sentence: str, top: int, threshold: float) -> None:
    check_sentence(sentence)
    if not 1 <= top <= MAX_TOP:
        raise OpenVMRError(f"top is {top}; it must be from 1 to {MAX_TOP}")
    if not 0 <= threshold <= 1:
        raise OpenVMRError(f"the threshold is {threshold}; it is a probability, from 0 to 1")


class Library:
    def __init__(self, scorer: Scorer, results: Iterable[IndexedVideo | Skipped]) -> None:
        ordered = sorted(results, key=lambda result: result.video)
        indexed = [result for result in ordered if isinstance(result, IndexedVideo)]
        self.skipped = [result for result in ordered if isinstance(result, Skipped)]
        if not indexed:
            causes = "; ".join(f"{printable(file.video)}: {file.cause}" for file in self.skipped)
            raise OpenVMRError(causes if len(self.skipped) == 1 else f"no video could be read. {causes}")
        self._videos = [(video.video, video.duration) for video in indexed]
        self._offsets = [0, *itertools.accumulate(len(video.rows) for video in indexed)]
        self._search = scorer.prepare([Footage(video.rows, video.edges) for video in indexed])

    def find(self, sentence: str, top: int = DEFAULT_TOP, threshold: float = DEFAULT_THRESHOLD) -> Answer:
        check_question(sentence, top, threshold)
        ranking = self._search(sentence, top)
        candidates, traces = [], {}
        for window in ranking.windows:
            path, duration = self._videos[window.video]
            candidates.append(Moment(path, round(window.start, 6), min(round(window.end, 6), duration), window.score))
            rows = slice(*self._offsets[window.video : window.video + 2])
            traces[path] = Trace(duration, ranking.row_scores[rows].numpy(force=True))

        present = None if ranking.probability is None else ranking.probability > threshold
        moments, reason = candidates, None
        if present:
            moments = candidates[:1] + [moment for moment in candidates[1:] if moment.score > threshold]
        elif present is not None:
            several = ranking.reason == NOT_IN_VIDEO and len(self._videos) > 1
            moments, reason = [], "not in these videos" if several else ranking.reason
        return Answer(sentence, ranking.probability, present, reason, moments, candidates, list(self.skipped), traces)
