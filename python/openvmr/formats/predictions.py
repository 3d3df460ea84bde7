"""Predictions: JSON Lines in the QVHighlights layout, plus `pred_exist_score`."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from openvmr.common.atomic import write_text
from openvmr.common.errors import OpenVMRError
from openvmr.common.settings import checked
from openvmr.formats import text, values
from openvmr.formats.annotations.moments import Annotation

logger = logging.getLogger(__name__)

ScoredWindow = tuple[values.Seconds, values.Seconds, values.Number]
#: The file's name for each field of a Prediction that it names otherwise.
_KEYS = {"windows": "pred_relevant_windows", "saliency": "pred_saliency_scores"}
_KEYS |= {key: f"pred_{key}" for key in ("exist_score", "reason", "familiarity")}


@dataclass(frozen=True)
class Prediction:
    """`windows` are (start, end, score) in seconds, best first. `exist_score` is the probability of presence.

    A trained model adds `reason`, why it rejected the query, and `familiarity`, which is below 0 for a sentence of
    an unfamiliar kind. `saliency` scores each 2 s clip as a highlight.
    """

    qid: int | str
    vid: str | None
    query: str = field(compare=False)
    windows: tuple[ScoredWindow, ...]
    exist_score: values.Number | None = None
    reason: str | None = field(default=None, compare=False)
    familiarity: values.Number | None = field(default=None, compare=False)
    saliency: tuple[values.Number, ...] | None = field(default=None, compare=False, repr=False)

    __pydantic_config__: ClassVar = {"alias_generator": lambda name: _KEYS.get(name, name)}

    @property
    def presence(self) -> float:
        """`exist_score`, or without one the best window's score."""
        if self.exist_score is None:
            return max((score for _, _, score in self.windows), default=0.0)
        return self.exist_score


def write_predictions(path: str | Path, predictions: Iterable[Prediction]) -> None:
    records = ({_KEYS.get(k, k): v for k, v in vars(found).items() if v is not None} for found in predictions)
    write_text(path, "".join(json.dumps(record, ensure_ascii=False, allow_nan=False) + "\n" for record in records))


def _prediction(record: dict[str, Any]) -> Prediction:
    vid = None if record.get("vid") is None else values.as_video(record["vid"])
    identity = {"qid": values.as_id(record["qid"], "qid"), "vid": vid, "query": str(record.get("query", ""))}
    return checked(Prediction, record | identity)


@text.collector_paused()
def read_predictions(source: str | Path | Iterable[Prediction | dict[str, Any]]) -> list[Prediction]:
    """From a file, or from a list in which a dict stands for one of a file's lines."""
    if isinstance(source, str | Path):
        path, records = str(source), text.json_records(text.read_text(source), source)
    else:
        path = "`predictions`"
        records = ((f"{path}, item {number}", one) for number, one in enumerate(checked(list, source, path), 1))
    predictions = []
    with text.located(path) as at:
        for at.place, record in records:
            predictions.append(record if isinstance(record, Prediction) else _prediction(values.as_object(record)))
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
        if (first.windows, first.exist_score, first.saliency) != (found.windows, found.exist_score, found.saliency):
            raise OpenVMRError(f"Two predictions for qid {found.qid!r} of video {key[1]!r} conflict.")
    unmatched = {
        "annotated rows have no prediction": [key for key in keys if key not in matched],
        "predictions match no annotated row": [key for key in matched if key not in keys],
    }
    if problems := [f"{len(lost)} {what}, such as (qid, vid) = {lost[0]}" for what, lost in unmatched.items() if lost]:
        raise OpenVMRError("; ".join(problems) + ".")
    return [matched[row.key] for row in rows]
