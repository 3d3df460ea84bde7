"""Telling a store whose arrays are all [D, T]. Where the videos are equally long, their shapes agree all the same."""

import logging
from collections.abc import Mapping
from itertools import islice

import numpy as np

from openvmr.common.errors import OpenVMRError
from openvmr.common.timeline import Timeline
from openvmr.formats.stores.features import FeatureStore

logger = logging.getLogger(__name__)

_LEAST = 8  # Rows and channels, under which nothing can be told.
_VIDEOS, _CORNER = 5, 512  # How many arrays are looked at, and how many of their rows and channels.
_USUAL_WIDTH = 256


def _runs_across(array: np.ndarray) -> bool:
    """Neighbours in time are alike and neighbouring channels are not, so time is the much smoother axis."""
    corner = array[:_CORNER, :_CORNER].astype(np.float64)
    down, across = (np.square(np.diff(corner, axis=axis)).mean() for axis in (0, 1))
    return bool(across < down / 2)


def check_orientation(
    store: FeatureStore, shapes: Mapping[str, tuple[int, int]], durations: Mapping[str, float | None]
) -> None:
    """Refuse arrays in which time runs along the second axis, as the durations show, or else the values."""
    (rows, width), *others = set(shapes.values())
    if others or min(rows, width) < _LEAST or store.info.encoder:
        return
    stride, window = store.info.stride, store.info.window
    timed = [seconds for seconds in durations.values() if seconds and stride]
    rows_fit, columns_fit = (
        2 * sum(Timeline(count, seconds, stride, window).fits for seconds in timed) > len(timed)
        for count in (rows, width)
    )
    if rows_fit and not columns_fit:
        return
    found = f"Every array of {store.name} has shape [{rows}, {width}]"
    advice = "Arrays must be [T, D], with one row for each time"
    if columns_fit and not rows_fit:
        raise OpenVMRError(f"{found}, but the durations call for {width} rows: they look transposed. {advice}.")
    if all(_runs_across(store[vid]) for vid in islice(shapes, _VIDEOS)):
        raise OpenVMRError(
            f"{found}, and changes more smoothly from column to column than from row to row: they look transposed. "
            f"{advice}. If these are, give the `stride` and `durations` that their rows fit."
        )
    if rows > width and rows >= _USUAL_WIDTH:
        logger.warning(
            "%s. They are read as %d rows of %d channels: check that they are not transposed.", found, rows, width
        )
