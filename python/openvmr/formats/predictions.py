"""Predictions: JSON Lines in the QVHighlights layout, plus `pred_exist_score`."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from openvmr.common.atomic import write_text
from openvmr.common.errors import OpenVMRError
from openvmr.formats.annotations.moments import Annotation
from openvmr.formats.text import (
    as_id,
    as_list,
    as_number,
    as_object,
    as_time,
    as_video,
    collector_paused,
    json_records,
    located,
    read_text,
)

logger = logging.getLogger(__name__)

ScoredWindow = tuple[float, float, float]


@dataclass(frozen=True)
class Prediction:
    """`windows` are (start, end, score) in seconds, best first. `exist_score` is the probability of presence.

    A trained model adds `reason`, why it rejected the query, and `familiarity`, which is below 0 for a sentence of
    an unfamiliar kind.
    """

    qid: int | str
    vid: str | None
    query: str = field(compare=False)
    windows: tuple[ScoredWindow, ...]
    exist_score: float | None
    reason: str | None = field(default=None, compare=False)
    familiarity: float | None = field(default=None, compare=False)

    @property
    def presence(self) -> float:
        """`exist_score`, or without one the best window's score."""
        if self.exist_score is None:
            return max((score for _, _, score in self.windows), default=0.0)
        return self.exist_score


def write_predictions(path: str | Path, predictions: Iterable[Prediction]) -> None:
    lines = []
    for found in predictions:
        record = {"qid": found.qid, "query": found.query, "vid": found.vid, "pred_relevant_windows": found.windows}
        extras = {
            "pred_exist_score": found.exist_score,
            "pred_reason": found.reason,
            "pred_familiarity": found.familiarity,
        }
        given = {name: value for name, value in extras.items() if value is not None}
        lines.append(json.dumps({**record, **given}, ensure_ascii=False, allow_nan=False) + "\n")
    write_text(path, "".join(lines))


def _scored_window(window: Any) -> ScoredWindow:
    if not isinstance(window, list) or len(window) != 3:
        raise ValueError(f"a window should be [start, end, score], found {window!r:.60}")
    return as_time(window[0], "a start"), as_time(window[1], "an end"), as_number(window[2], "a score")


def _prediction(record: dict[str, Any]) -> Prediction:
    windows = tuple(map(_scored_window, as_list(record["pred_relevant_windows"], "pred_relevant_windows")))
    vid, exists, familiarity = (record.get(name) for name in ("vid", "pred_exist_score", "pred_familiarity"))
    return Prediction(
        as_id(record["qid"], "qid"),
        None if vid is None else as_video(vid),
        str(record.get("query", "")),
        windows,
        None if exists is None else as_number(exists, "pred_exist_score"),
        record.get("pred_reason"),
        None if familiarity is None else as_number(familiarity, "pred_familiarity"),
    )


@collector_paused()
def read_predictions(path: str | Path) -> list[Prediction]:
    with located(path) as at:
        predictions = []
        for at.place, record in json_records(read_text(path), path):
            predictions.append(_prediction(as_object(record)))
    if not predictions:
        raise OpenVMRError(f"{path} holds no predictions.")
    if unscored := sum(found.exist_score is None for found in predictions):
        logger.warning("%s: %d lines have no pred_exist_score; their best window's score stands in.", path, unscored)
    return predictions


def match_predictions(rows: Sequence[Annotation], predictions: Iterable[Prediction]) -> list[Prediction]:
    """The prediction for each row, in the rows' order. Missing, unknown and conflicting lines are errors."""
    keys = dict.fromkeys(row.key for row in rows)
    videos: dict[str, list[str]] = {}
    for qid, vid in keys:
        videos.setdefault(qid, []).append(vid)
    matched: dict[tuple[str, str], Prediction] = {}
    for found in predictions:
        qid = str(found.qid)
        if found.vid is None and len(videos.get(qid, ())) > 1:
            raise OpenVMRError(f"The prediction for qid {found.qid!r} needs a vid: several videos have that qid.")
        key = (qid, found.vid or videos.get(qid, ["?"])[0])
        first = matched.setdefault(key, found)
        if (first.windows, first.exist_score) != (found.windows, found.exist_score):
            raise OpenVMRError(f"Two predictions for qid {found.qid!r} of video {key[1]!r} conflict.")
    unmatched = {
        "annotated rows have no prediction": [key for key in keys if key not in matched],
        "predictions match no annotated row": [key for key in matched if key not in keys],
    }
    if problems := [f"{len(lost)} {what}, such as (qid, vid) = {lost[0]}" for what, lost in unmatched.items() if lost]:
        raise OpenVMRError("; ".join(problems) + ".")
    return [matched[row.key] for row in rows]
