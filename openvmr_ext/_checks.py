"""Argument checks that the ops share. Each error shows what was received."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.float64)
_HALVES = (torch.float16, torch.bfloat16)


def widened(op: str, name: str, tensor: Tensor) -> Tensor:
    """The tensor, in float32 if it came in half precision."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{op}: {name} is a {type(tensor).__name__}, expected a tensor. Pass torch.as_tensor({name}).")
    return tensor.float() if tensor.dtype in _HALVES else tensor


def promoted(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Both in float64 where one is float32 and the other float64."""
    if first.dtype != second.dtype and first.dtype in FLOATS and second.dtype in FLOATS:
        return first.double(), second.double()
    return first, second


def check_float(op: str, name: str, tensor: Tensor) -> None:
    if tensor.dtype not in FLOATS:
        raise TypeError(f"{op}: {name} has dtype {tensor.dtype}, expected torch.float32 or torch.float64.")


def check_like(
    op: str, name: str, tensor: Tensor, shape: Sequence[int], dtype: torch.dtype, device: torch.device
) -> None:
    if tensor.shape != shape:
        raise ValueError(f"{op}: {name} has shape {tuple(tensor.shape)}, expected {tuple(shape)}.")
    if tensor.dtype != dtype:
        raise TypeError(f"{op}: {name} has dtype {tensor.dtype}, expected {dtype}.")
    if tensor.device != device:
        raise ValueError(f"{op}: {name} is on {tensor.device}, expected {device}, like the first argument.")


def check_choice(op: str, name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{op}: {name} is {value!r}, expected one of {', '.join(map(repr, choices))}.")
