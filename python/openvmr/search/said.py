"""Answer from what was said, and join that with the answer from the pictures."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import cast

import numpy as np

from openvmr.common.defaults import DEFAULT_STRIDE
from openvmr.indexing.speech import SpeechTrack
from openvmr.indexing.tracks import FRAMES, SPEECH, IndexedVideo
from openvmr.indexing.transcripts import Speech
from openvmr.said.matcher import Transcripts
from openvmr.said.question import Question
from openvmr.scoring import NOT_IN_READ, NOT_IN_VIDEO, NOT_IN_VIDEOS
from openvmr.search.answer import SAID, Answer, Moment, Trace
from openvmr.search.period import Period
from openvmr.video.files import Skipped
from openvmr.video.recorded import recording_of

_NO_LOOK = "the second look is only for pictures"


class Soundtracks:
    """The speech of indexed files, within a period if one is given. Some files may still be waiting for theirs."""

    def __init__(self, results: Sequence[IndexedVideo | Skipped], maker: SpeechTrack, period: Period | None) -> None:
        files = [one for one in results if isinstance(one, IndexedVideo)]
        self._maker, self._period, self._count = maker, period, len(files)
        self._only_sound = not any(FRAMES in file.tracks for file in files)
        self._waiting = any(SPEECH not in file.tracks for file in files)
        self._unreadable = [one for one in results if isinstance(one, Skipped)]
        self._skipped = [lost for file in files for lost in file.lacks(SPEECH)]
        self._files = [file for file in files if SPEECH in file.tracks and _speech(file).pieces]

    @cached_property
    def _transcripts(self) -> Transcripts:
        return Transcripts([self._within_period(file) for file in self._files], self._maker.device)

    def _within_period(self, file: IndexedVideo) -> Speech:
        spans = self._period.spans(recording_of(file.video), file.duration) if self._period else None
        return _speech(file) if spans is None else _speech(file).within(spans)

    def answers_alone(self, sentence: str) -> bool:
        """Pictures cannot show that words were said, but may well seem to match them."""
        return self._only_sound or (bool(self._files) and Question.of(sentence).only_speech)

    def nothing_seen(self) -> Answer:
        """What to add to where the pictures are not searched."""
        if self._maker.transcriber is None:
            no = "not in the subtitles" if self._files else "there are no subtitles"
        else:
            no = "not in what was said" if self._files else "nothing is said, and there are no subtitles"
        no += " in that time" * bool(self._period and self._files)
        return Answer("", 0.0, False, no, [], [], self._unreadable, {}, False, _NO_LOOK, "index")

    def add_to(self, seen: Answer, sentence: str, without: Sequence[str], top: int, threshold: float) -> Answer:
        """The answer from the pictures, with the likely passages among its moments."""
        alone = seen.why_unchecked == _NO_LOOK
        pictured = [not alone and FRAMES in file.tracks for file in self._files]
        ranked = self._transcripts.rank(sentence, top, pictured, without) if self._files else []
        said = [(self._files[one.video], one) for one in ranked]
        passages = [
            Moment(file.video, one.start, min(one.end, file.duration), one.score, source=SAID, text=one.text)
            for file, one in said
            if one.start < file.duration and (alone or one.score > threshold or FRAMES not in file.tracks)
        ]
        answer = replace(seen, skipped=[*seen.skipped, *self._skipped])
        if answer.present is False and (self._waiting or self._skipped or (alone and self._unreadable)):
            answer = replace(answer, reason=NOT_IN_READ)
        elif answer.reason == NOT_IN_VIDEO and self._count > 1:
            answer = replace(answer, reason=NOT_IN_VIDEOS)
        durations = {file.video: file.duration for file, _ in said}
        return _joined(answer, passages, durations, top, threshold) if passages else answer


def _speech(file: IndexedVideo) -> Speech:
    return cast(Speech, file.tracks[SPEECH])


def _joined(seen: Answer, said: list[Moment], durations: dict[Path, float], top: int, threshold: float) -> Answer:
    """The probability is that of the likeliest moment of either kind."""
    likely = [moment for moment in said if moment.score > threshold]
    if seen.probability is None:  # Its scores are not probabilities, so they cannot be ranked with these.
        moments = candidates = (likely + seen.moments)[:top]
    else:
        moments = sorted(likely + seen.moments, key=lambda moment: -moment.score)[:top]
        rest = [moment for moment in said + seen.candidates if moment not in moments]
        candidates = (moments + sorted(rest, key=lambda moment: -moment.score))[:top]
        seen = replace(seen, probability=max(seen.probability, said[0].score))
        seen = replace(seen, present=True, reason=None, rejected_by=None) if likely else seen
    traces = dict(seen.traces)
    for video in {moment.video for moment in said}:
        traces[video] = _traced(traces.get(video), durations[video], [one for one in said if one.video == video])
    return replace(
        seen, moments=moments, candidates=candidates, traces={one.video: traces[one.video] for one in candidates}
    )


def _traced(trace: Trace | None, duration: float, said: list[Moment]) -> Trace:
    scores = trace.scores.copy() if trace else np.zeros(int(duration / DEFAULT_STRIDE) + 1, np.float32)
    for moment in said:
        first, last = (int(time / duration * len(scores)) for time in (moment.start, moment.end))
        scores[first : last + 1] = np.maximum(scores[first : last + 1], moment.score)
    return Trace(duration, scores)
