"""Turns lists and NumPy arrays into what the kernels read, and measures their overlap."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray

from openvmr_ext import _native
from openvmr_ext import iou as _iou

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

#: `ROADS[measure, paired](a, b)` gives what `overlap` does, in a tuple, if both are spans of one kind of float.
ROADS = {key: forward.make_road(takes_arrays=True, gives_arrays=True) for key, (forward, _) in _iou.SIGNATURES.items()}
#: These two are in csrc/python/containers.h.
read_table = getattr(_native._C, "table", _native.decline)
elementwise = getattr(_native._C, "elementwise", _native.decline)


def working_dtype(dtype: np.dtype) -> np.dtype:
    """float32 for floats of that width or less, and float64 for every other number."""
    return FLOAT32 if dtype.char in "fe" else FLOAT64


def table(op: str, name: str, rows: Any, columns: int) -> ndarray:
    """Rows of at least `columns` numbers as a 2-D array, in the dtype that NumPy infers."""
    array = rows if type(rows) is ndarray else _stacked(op, name, rows)
    if array.ndim != 2 or array.shape[1] < columns:
        if array.shape == (0,):
            return array.reshape(0, columns)
        raise ValueError(f"{op}: {name} has shape {array.shape}, expected (N, {columns} or more).")
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{op}: {name} has dtype {array.dtype}, expected real numbers.")
    return array


def _stacked(op: str, name: str, rows: Any) -> ndarray:
    if (array := read_table(rows)) is not None:
        return array
    try:
        return np.asarray(rows)
    except ValueError:
        raise ValueError(f"{op}: {name} is not a table, expected equally long rows of numbers.") from None


def joined(starts: Any, ends: Any, dtype: np.dtype) -> ndarray:
    """(..., 2) spans from two arrays or scalars that broadcast."""
    shape = getattr(starts, "shape", ())
    if shape != getattr(ends, "shape", ()):
        shape = np.broadcast(starts, ends).shape
    if not shape:
        return np.array((starts, ends), dtype)
    spans = np.empty((*shape, 2), dtype)
    spans[..., 0], spans[..., 1] = starts, ends
    return spans


def times(rows: ndarray, dtype: np.dtype) -> ndarray:
    """The first two columns of a table, contiguous."""
    return np.ascontiguousarray(rows if rows.shape[1] == 2 else rows[:, :2], dtype)


def overlap(a: ndarray, b: ndarray, measure: str, paired: bool = False) -> ndarray:
    """`openvmr_ext.iou.overlap` for two tables, which must be equally long if `paired`."""
    road = ROADS[measure, paired]
    if results := road(a, b):
        return results[0]
    dtype = working_dtype(a.dtype if a.dtype == b.dtype else np.promote_types(a.dtype, b.dtype))
    a, b = times(a, dtype), times(b, dtype)
    if results := road(a, b):
        return results[0]
    return _iou.overlap(torch.from_numpy(a.copy()), torch.from_numpy(b.copy()), measure, paired).numpy()
