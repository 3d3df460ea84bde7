"""Turns the tensors that other codebases accept into those that the ops accept."""

from torch import Tensor

from openvmr_ext._checks import FLOATS, widened


def floating(op: str, name: str, tensor: Tensor) -> Tensor:
    """The tensor, in float32 if it holds integers or half precision."""
    tensor = widened(op, name, tensor)
    return tensor if tensor.dtype in FLOATS else tensor.float()


def table(op: str, name: str, rows: Tensor, columns: int) -> Tensor:
    """`floating`, for rows of at least `columns` numbers."""
    rows = floating(op, name, rows)
    shape = rows.shape
    if len(shape) != 2 or shape[1] < columns:
        if shape == (0,):
            return rows.reshape(0, columns)
        raise ValueError(f"{op}: {name} has shape {tuple(shape)}, expected (N, {columns} or more).")
    return rows


def times(op: str, name: str, rows: Tensor) -> Tensor:
    """The first two columns of a `table`."""
    rows = table(op, name, rows, 2)
    return rows if rows.shape[1] == 2 else rows[:, :2]


def check_one_per_span(op: str, name: str, values: Tensor, spans: Tensor) -> None:
    if values.shape != (spans.shape[0],):
        raise ValueError(f"{op}: {name} has shape {tuple(values.shape)}, expected ({len(spans)},): one for each span.")
