"""Indexed videos, ready to answer sentences."""

import itertools
import threading
from collections.abc import Sequence
from numbers import Integral, Real
from pathlib import Path

from openvmr.common.defaults import DEFAULT_THRESHOLD, DEFAULT_TOP
from openvmr.common.display import printable
from openvmr.common.errors import OpenVMRError
from openvmr.encoders.wording import check_sentence
from openvmr.indexing.fresh import FreshIndex
from openvmr.indexing.tracks import IndexedVideo
from openvmr.scoring import NOT_IN_VIDEO, Query, Scorer
from openvmr.search.answer import Answer, Moment, Trace
from openvmr.search.coverage import prepare_read
from openvmr.search.second_look import STRIKES, NotChecked, SecondLook
from openvmr.video.files import Skipped

MAX_TOP = 1000
NOT_IN_READ = "not in what could be read"


def check_question(sentence: str, top: int, threshold: float) -> None:
    check_sentence(sentence)
    if not (isinstance(top, Integral) and 1 <= top <= MAX_TOP):
        raise OpenVMRError(f"top is {top!r}; it must be a whole number from 1 to {MAX_TOP}")
    if not (isinstance(threshold, Real) and 0 <= threshold <= 1):
        raise OpenVMRError(f"the threshold is {threshold!r}; it is a probability, from 0 to 1")


class Library:
    """Answers from what its `index` holds at the time. Hold `lock` to refresh that."""

    def __init__(self, paths: Sequence[Path], scorer: Scorer, look: SecondLook | None = None) -> None:
        self.index, self.lock, self._scorer = FreshIndex(paths, scorer.tracks), threading.RLock(), scorer
        self._look, self._prepared_at = look, -1

    def _prepare(self) -> None:
        changes, ordered = self.index.changes, [result for _, result in sorted(self.index.results.copy().items())]
        self._videos = [result for result in ordered if isinstance(result, IndexedVideo)]
        self._skipped = [lost for one in ordered for lost in ([one] if isinstance(one, Skipped) else one.skipped)]
        if not self._videos:
            causes = "; ".join(f"{printable(file.video)}: {file.cause}" for file in self._skipped)
            raise OpenVMRError(causes if len(self._skipped) == 1 else f"no video could be read. {causes}")
        self._offsets = [0, *itertools.accumulate(len(video.frames.rows) for video in self._videos)]
        self._searcher, self._prepared_at = prepare_read(self._scorer, self._videos), changes

    def find(
        self, sentence: str, top: int = DEFAULT_TOP, threshold: float = DEFAULT_THRESHOLD, quick: bool = False
    ) -> Answer:
        """The lock is not held during the second look, so a quick search need not wait for a checked one."""
        check_question(sentence, top, threshold)
        look = None if quick else self._look
        with self.lock:
            if self._prepared_at != self.index.changes:
                self._prepare()
            (ranking,) = self._searcher.rank([Query(sentence)], top + STRIKES if look else top)
            videos, offsets, skipped = self._videos, self._offsets, list(self._skipped)
        scores = ranking.row_scores.numpy(force=True)
        rows = {window.video: scores[offsets[window.video] : offsets[window.video + 1]] for window in ranking.windows}

        windows, probability, why_unchecked = ranking.windows, ranking.probability, None
        if probability is None:
            why_unchecked = "there is no probability to weigh it with"
        elif look is None:
            why_unchecked = "a quick search was asked for" if quick else "this search has no second look"
        else:
            try:
                windows = look.check(sentence, [(w, videos[w.video], rows[w.video]) for w in windows], top, threshold)
                probability = windows[0].score
            except NotChecked as why:
                why_unchecked = str(why)

        candidates, traces = [], {}
        for window in windows[:top]:
            path, duration = videos[window.video].video, videos[window.video].duration
            candidates.append(Moment(path, round(window.start, 6), min(round(window.end, 6), duration), window.score))
            traces[path] = Trace(duration, rows[window.video])

        present = None if probability is None else probability > threshold
        moments, reason, rejected_by = candidates, None, None
        if present:
            moments = candidates[:1] + [moment for moment in candidates[1:] if moment.score > threshold]
        elif present is not None:
            absent = NOT_IN_READ if skipped else "not in these videos" if len(videos) > 1 else NOT_IN_VIDEO
            moments, reason = [], absent if ranking.reason == NOT_IN_VIDEO else ranking.reason
            rejected_by = "index" if why_unchecked else "second look"
        how = (why_unchecked is None, why_unchecked, rejected_by)
        return Answer(sentence, probability, present, reason, moments, candidates, skipped, traces, *how)
