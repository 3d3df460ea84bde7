"""Detected actions, and their file in the layout of ActivityNet's detection results."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from openvmr.common.atomic import atomic_write
from openvmr.common.errors import OpenVMRError
from openvmr.common.settings import checked
from openvmr.formats.annotations.actions import as_label, suggest_label
from openvmr.formats.annotations.entries import as_window
from openvmr.formats.text import collector_paused, located, read_json
from openvmr.formats.values import as_flag, as_list, as_number, as_object

VERSION = "1.0"

OOD_SCORES = {
    "uncertainty": lambda found: found.uncertainty,
    "confidence": lambda found: 1 - found.scores,
    "uncertainty_actionness": lambda found: found.uncertainty * found.actionness,
    "actionness_over_certainty": lambda found: found.actionness / (1 - found.uncertainty + 1e-6),
    "uncertainty_over_background": lambda found: found.uncertainty / (1 - found.actionness + 1e-6),
}


class Detection(NamedTuple):
    """Times are seconds. `label` is the likeliest known class even if the action is `unknown`."""

    label: str
    start: float
    end: float
    score: float
    uncertainty: float
    actionness: float
    unknown: bool


@dataclass(frozen=True, eq=False)
class Detections:
    """One video's N detections as columns. Iterating gives each as a `Detection`.

    `labels` index `classes`, `segments` is (N, 2) seconds, and `unknown` is None where no decision was made.
    """

    classes: tuple[str, ...]
    labels: np.ndarray
    segments: np.ndarray
    scores: np.ndarray
    uncertainty: np.ndarray
    actionness: np.ndarray
    unknown: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Detection]:
        unknown = np.zeros(len(self), dtype=bool) if self.unknown is None else self.unknown
        columns = *self.segments.T, self.scores, self.uncertainty, self.actionness, unknown
        names = [self.classes[label] for label in self.labels.tolist()]
        return map(Detection, names, *(column.tolist() for column in columns))

    @classmethod
    def join(cls, classes: Sequence[str], parts: Sequence["Detections"]) -> "Detections":
        none = cls(
            (), np.zeros(0, np.int64), np.zeros((0, 2)), np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0, bool)
        )
        columns = {name: [getattr(part, name) for part in (none, *parts)] for name in vars(none) if name != "classes"}
        whole = {name: np.concatenate(arrays) for name, arrays in columns.items() if all(a is not None for a in arrays)}
        return cls(tuple(classes), **whole)

    def select(self, index: np.ndarray) -> "Detections":
        columns: dict[str, Any] = {name: v[index] for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        return dataclasses.replace(self, **columns)

    def relabelled(self, classes: Sequence[str]) -> "Detections":
        """The same detections, with labels that index `classes`."""
        if tuple(classes) == self.classes:
            return self
        if foreign := sorted({self.classes[label] for label in self.labels} - set(classes)):
            raise OpenVMRError(f"The predicted label {foreign[0]!r} is not one of the known classes.")
        numbers = np.array([classes.index(name) if name in classes else -1 for name in self.classes])
        return dataclasses.replace(self, classes=tuple(classes), labels=numbers[self.labels])

    def unknown_scores(self, kind: str) -> np.ndarray:
        """(N,) by one of OOD_SCORES; higher is less familiar."""
        return OOD_SCORES[kind](self)


def write_detections(path: str | Path, videos: Mapping[str, Detections], about: Mapping[str, Any]) -> None:
    """A video a line. `about` is kept as the file's `external_data`."""
    with atomic_write(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.write(f'{{"version": "{VERSION}", "external_data": {json.dumps(about)}, "results": {{')
        for number, (vid, found) in enumerate(videos.items()):
            records = [
                {"label": label, "segment": [start, end], "score": score, "uncertainty": u, "actionness": a}
                | {"unknown": unknown}
                for label, start, end, score, u, a, unknown in found
            ]
            file.write(f"{',' * bool(number)}\n{json.dumps(vid)}: {json.dumps(records, allow_nan=False)}")
        file.write("\n}}\n")


@collector_paused()
def read_detections(source: str | Path | Mapping[str, Any], classes: Sequence[str]) -> dict[str, Detections]:
    """Each video's detections in their given order. Every label must be one of `classes`.

    Args:
        source: a file, or by video either its `Detections` or the list of dicts that a file has under `results`.
    """
    path = source if isinstance(source, str | Path) else "`predictions`"
    with located(path):
        results = checked(dict[str, Any], read_json(path)["results"] if path is source else source, "the results")
    numbers = {name: number for number, name in enumerate(classes)}
    videos = {}
    for vid, records in results.items():
        if isinstance(records, Detections):
            videos[vid] = records.relabelled(classes)
            continue
        with located(f"{path}, video {vid!r}"):
            rows = [_row(as_object(record), numbers) for record in as_list(records, "its detections")]
        table = np.array(rows, dtype=np.float64).reshape(-1, 7)
        labels, scores, uncertainty, actionness, unknown = table[:, 2:].T
        decided = None if np.isnan(unknown).any() else unknown > 0
        columns = labels.astype(np.int64), table[:, :2], scores, uncertainty, actionness, decided
        videos[vid] = Detections(tuple(classes), *columns)
    return videos


def _row(record: dict[str, Any], numbers: Mapping[str, int]) -> tuple[float, ...]:
    written = record["label"]
    label = written if isinstance(written, str) and written in numbers else as_label(written)
    if label not in numbers:
        raise ValueError(f"the label {label!r} is not one of the known classes{suggest_label(label, numbers)}")
    unknown = as_flag(record.get("unknown"), "unknown")
    return (
        *as_window(record["segment"]),
        numbers[label],
        as_number(record["score"], "score"),
        as_number(record.get("uncertainty", 0), "uncertainty"),
        as_number(record.get("actionness", 0), "actionness"),
        np.nan if unknown is None else unknown,
    )
