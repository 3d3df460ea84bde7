"""Indexed videos, ready to answer sentences."""

import copy
import itertools
import threading
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path

import torch
from cachetools import LRUCache

from openvmr.common.defaults import DEFAULT_THRESHOLD, DEFAULT_TOP
from openvmr.common.display import printable
from openvmr.common.errors import OpenVMRError
from openvmr.indexing.fresh import FreshIndex
from openvmr.indexing.speech import SpeechTrack
from openvmr.indexing.tracks import FRAMES, IndexedVideo
from openvmr.scoring import NOT_IN_READ, NOT_IN_VIDEO, NOT_IN_VIDEOS, Query, Ranking, Scorer
from openvmr.search.answer import SAID, SEEN, Answer, Moment, Trace
from openvmr.search.coverage import prepare_read
from openvmr.search.listing import MAX_TOP, either, listed
from openvmr.search.narrowing import WHOLE, Narrowing
from openvmr.search.period import Period
from openvmr.search.said import Soundtracks
from openvmr.search.second_look import MOST_PASSED, STRIKES, NotChecked, SecondLook
from openvmr.untrained.scorer import UntrainedScorer
from openvmr.video.files import Skipped

_NOTHING_THEN = Ranking([], torch.zeros(0), 0.0, "nothing was recorded in that time")


def check_question(top: int | None, threshold: float) -> None:
    if not (top is None or (isinstance(top, Integral) and 1 <= top <= MAX_TOP)):
        raise OpenVMRError(f"top is {top!r}; it must be a whole number from 1 to {MAX_TOP}")
    if not (isinstance(threshold, Real) and 0 <= threshold <= 1):
        raise OpenVMRError(f"the threshold is {threshold!r}; it is a probability, from 0 to 1")


class Library:
    """Answers from what its `index` holds at the time. Hold `lock` to refresh that.

    It searches pictures if it has a `scorer`, and what was said if it has `speech`.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        scorer: Scorer | None,
        look: SecondLook | None = None,
        speech: SpeechTrack | None = None,
    ) -> None:
        makers = [*(scorer.tracks if scorer else ()), *([speech] if speech else ())]
        self.index, self.lock, self._scorer = FreshIndex(paths, makers), threading.RLock(), scorer
        self._look, self._speech, self._prepared_at = look, speech, -1
        self._period: Period | None = None
        self._periods: LRUCache[Period, Library] = LRUCache(2)

    def _prepare(self) -> None:
        changes, ordered = self.index.changes, [result for _, result in sorted(self.index.results.copy().items())]
        files = [result for result in ordered if isinstance(result, IndexedVideo)]
        self._videos = [file for file in files if FRAMES in file.tracks]
        self._skipped = [lost for one in ordered for lost in ([one] if isinstance(one, Skipped) else one.lacks(FRAMES))]
        if not files:
            causes = "; ".join(f"{printable(file.video)}: {file.cause}" for file in self._skipped)
            raise OpenVMRError(causes if len(self._skipped) == 1 else f"no video could be read. {causes}")
        self._undated = self._period.undated(files) if self._period else []
        self._videos = list(filter(None, map(self._period.within, self._videos))) if self._period else self._videos
        self._offsets = [0, *itertools.accumulate(len(video.frames.rows) for video in self._videos)]
        if self._scorer and self._videos:
            self._searcher = prepare_read(self._scorer, self._videos)
        self._said = self._speech and Soundtracks(ordered, self._speech, self._period)
        self._prepared_at = changes

    def _within(self, period: Period | None) -> "Library":
        """The same index and lock, prepared for that period alone."""
        with self.lock:
            if period and period not in self._periods:
                self._periods[period] = part = copy.copy(self)
                part._period, part._prepared_at = period, -1
            return self._periods[period] if period else self

    def find(
        self,
        sentence: str,
        top: int | None = DEFAULT_TOP,
        threshold: float = DEFAULT_THRESHOLD,
        quick: bool = False,
        narrowing: Narrowing = WHOLE,
    ) -> Answer:
        check_question(top, threshold)
        narrowing.check(sentence, trained := not isinstance(self._scorer, UntrainedScorer | None))
        part, queries = self._within(narrowing.period), narrowing.queries(sentence, trained)
        with self.lock:
            if part._prepared_at != self.index.changes:
                part._prepare()
            said = None if narrowing.source == SEEN else part._said
        if said and (narrowing.source == SAID or said.answers_alone(sentence)):
            answer, queries = said.nothing_seen(), [Query(sentence, without=narrowing.without)]
        else:
            answer = either([part._find_seen(query, top or MAX_TOP, threshold, quick) for query in queries])
        if said:
            answer = said.add_to(answer, sentence, queries[0].without, (top or MAX_TOP) + 1, threshold)
        searched, without = [query.words for query in queries if query.words], list(queries[0].without)
        return listed(
            replace(answer, sentence=sentence, undated=part._undated, searched=searched, without=without), top
        )

    def _find_seen(self, query: Query, top: int, threshold: float, quick: bool) -> Answer:
        """With one moment past `top`, which tells that there are more.

        The lock is not held during the second look, so a quick search need not wait for a checked one.
        """
        look, sentence = None if quick else self._look, query.words
        with self.lock:
            if not self._videos and not self._period:
                raise OpenVMRError("there are no pictures to search: these files hold only sound")
            ranking = self._searcher.rank([query], top + STRIKES + 1)[0] if self._videos else _NOTHING_THEN
            videos, offsets, skipped = self._videos, self._offsets, list(self._skipped)
        scores = ranking.row_scores.numpy(force=True)
        rows = {window.video: scores[offsets[window.video] : offsets[window.video + 1]] for window in ranking.windows}

        windows, probability, why_unchecked = ranking.windows, ranking.probability, None
        if probability is None:
            why_unchecked = "there is no probability to weigh it with"
        elif look is None:
            why_unchecked = "a quick search was asked for" if quick else "this search has no second look"
        elif query.pictures or not windows:
            why_unchecked = "the second look reads only sentences" if windows else "the index is sure"
        else:
            try:
                shown = [(window, videos[window.video], rows[window.video]) for window in windows]
                windows = look.check(sentence, shown, min(top, MOST_PASSED), threshold)
                probability = windows[0].score
            except NotChecked as why:
                why_unchecked = str(why)

        candidates, traces = [], {}
        for window in sorted(windows, key=lambda window: -window.score)[: top + 1]:
            path, duration = videos[window.video].video, videos[window.video].duration
            span = round(window.start, 6), min(round(window.end, 6), duration)
            candidates.append(Moment(path, *span, window.score, checked=window.checked))
            traces[path] = Trace(duration, rows[window.video])

        present = None if probability is None else probability > threshold
        moments, reason, rejected_by = candidates, None, None
        if present:
            moments = candidates[:1] + [moment for moment in candidates[1:] if moment.score > threshold]
        elif present is not None:
            absent = NOT_IN_READ if skipped else NOT_IN_VIDEOS if len(videos) > 1 else NOT_IN_VIDEO
            absent = "not in what was recorded in that time" if self._period and not skipped else absent
            moments, reason = [], absent if ranking.reason == NOT_IN_VIDEO else ranking.reason
            rejected_by = "index" if why_unchecked else "second look"
        how = (why_unchecked is None, why_unchecked, rejected_by)
        return Answer(sentence, probability, present, reason, moments, candidates, skipped, traces, *how)
