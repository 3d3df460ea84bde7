"""Videos cut into windows of rows, with the known actions in each."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from openvmr.common.timeline import Timeline
from openvmr.formats.annotations.actions import ActionVideo

TRAINING_STEP, TESTING_STEP = 30 / 256, 1 / 2  # Of a window, as OpenTAL steps through its 256 frames.
_SLACK = 0.01  # Rows; times are often written rounded.


class TrainingWindow(NamedTuple):
    """`segments` (M, 2) are rows from the window's `start`, and `labels` (M,) their classes."""

    vid: str
    start: int
    segments: Tensor
    labels: Tensor


def window_starts(rows: int, window: int, step: float) -> list[int]:
    """Every `step` of a window, and one flush with the end."""
    last = max(rows - window, 0)
    return [*range(0, last, max(1, round(step * window))), last]


def known_actions(video: ActionVideo, timeline: Timeline, classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """(M, 2) rows and (M,) class numbers of the actions, all of `classes`, that lie within the rows."""
    seconds = np.array([(action.start, action.end) for action in video.actions]).reshape(-1, 2)
    rows = timeline.to_rows(seconds).clip(0, timeline.rows)
    covered = rows[:, 0] < rows[:, 1]
    return rows[covered], np.array([classes.index(action.label) for action in video.actions], dtype=np.int64)[covered]


def training_windows(
    actions: Mapping[str, tuple[np.ndarray, np.ndarray]], timelines: Mapping[str, Timeline], window: int
) -> list[TrainingWindow]:
    """The windows that hold a whole action, each with the actions that are at least half inside it, clipped."""
    windows = []
    for vid, (segments, labels) in actions.items():
        lengths = segments[:, 1] - segments[:, 0]
        for start in window_starts(timelines[vid].rows, window, TRAINING_STEP):
            clipped = (segments - start).clip(0, window)
            inside = clipped[:, 1] - clipped[:, 0]
            kept = inside >= lengths / 2
            if (kept & (inside >= lengths - _SLACK)).any():
                own = torch.tensor(clipped[kept]).float(), torch.tensor(labels[kept])
                windows.append(TrainingWindow(vid, start, *own))
    return windows
