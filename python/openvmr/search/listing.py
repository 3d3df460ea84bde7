"""Join the answers to a sentence's alternatives, and list the moments as they were asked for."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from openvmr.common.defaults import DEFAULT_TOP
from openvmr.common.errors import OpenVMRError
from openvmr.search.answer import Answer, Moment, Trace
from openvmr.video.recorded import recording_of

MAX_TOP = 1000


def either(answers: Sequence[Answer]) -> Answer:
    """The likeliest answer, with the others' moments too. Where two overlap, the better one stays."""
    if len(answers) == 1:
        return answers[0]
    traces: dict[Path, Trace] = {}
    for video, trace in (item for answer in answers for item in answer.traces.items()):
        traces[video] = Trace(trace.duration, np.maximum(trace.scores, traces.get(video, trace).scores))
    moments = _apart([moment for answer in answers for moment in answer.moments])
    candidates = _apart([moment for answer in answers for moment in answer.candidates])
    best = max(answers, key=lambda answer: answer.probability or 0.0)
    return replace(best, moments=moments, candidates=candidates, traces=traces)


def _apart(moments: list[Moment]) -> list[Moment]:
    kept: list[Moment] = []
    for new in sorted(moments, key=lambda moment: -moment.score):
        shared = (min(new.end, old.end) - max(new.start, old.start) for old in kept if old.video == new.video)
        if sum(max(0.0, seconds) for seconds in shared) <= (new.end - new.start) / 2:
            kept.append(new)
    return kept


def listed(answer: Answer, top: int | None) -> Answer:
    """From an answer that holds a moment past `top` if there is one. With no `top`, in order of time."""
    if top is None and answer.present is None:
        raise OpenVMRError("this search gives no probability, so it cannot list every likely moment; give a `top`")
    moments = [_dated(moment) for moment in answer.moments[: top or MAX_TOP]]
    candidates = [_dated(moment) for moment in answer.candidates[: top or max(len(moments), DEFAULT_TOP)]]
    return replace(
        answer,
        moments=moments if top else sorted(moments, key=_time),
        candidates=candidates,
        traces={moment.video: answer.traces[moment.video] for moment in candidates + moments},
        more=bool(answer.present) and len(answer.moments) > len(moments),
    )


def _dated(moment: Moment) -> Moment:
    recording = recording_of(moment.video)
    return replace(moment, recorded=recording.at(moment.start)) if recording else moment


def _time(moment: Moment) -> tuple[object, ...]:
    """Files whose time is unknown come last, by name."""
    recording = recording_of(moment.video)
    when = recording.start + moment.start * (not recording.only_day) if recording else math.inf
    return when, moment.video, moment.start
