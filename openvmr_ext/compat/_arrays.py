"""Turns lists and NumPy arrays into what the kernels read, and measures their overlap."""

import functools
import operator
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy import ndarray

from openvmr_ext import _native
from openvmr_ext import iou as _iou

CPU = torch.device("cpu")
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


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
    if not (type(rows) is list and rows and type(rows[0]) is list and rows[0] and type(rows[0][0]) is float):
        return np.asarray(rows)
    # One Python float settles the dtype, and packing is several times faster than NumPy's search for it.
    try:
        if len(rows[0]) == 2:
            return joined(_packed([start for start, _ in rows]), _packed([end for _, end in rows]), FLOAT64)
        (width,) = set(map(len, rows))
        return _packed(functools.reduce(operator.iconcat, rows, [])).reshape(-1, width)
    except (ValueError, TypeError, struct.error):
        raise ValueError(f"{op}: {name} is not a table, expected equally long rows of numbers.") from None


def _packed(numbers: Sequence[float]) -> ndarray:
    return np.frombuffer(struct.Struct(f"{len(numbers)}d").pack(*numbers))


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
    dtype = working_dtype(a.dtype if a.dtype == b.dtype else np.promote_types(a.dtype, b.dtype))
    a, b = times(a, dtype), times(b, dtype)
    if not (launch := _native.launcher(CPU)):
        return _iou.overlap(torch.from_numpy(a.copy()), torch.from_numpy(b.copy()), measure, paired).numpy()
    n, m = len(a), len(b)
    shape = (n,) if paired else (n, m)
    out = np.empty((2, *shape) if measure == "iou_and_union" else shape, dtype)
    launch("iou", dtype is FLOAT64, a, b, out, 1, n, m, _iou.MEASURES[measure], paired)
    return out
