"""Limits of the hardware: the time that one core takes over the part of an op's work that no method avoids."""

import ctypes
import functools
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.ops.case import Call


@functools.cache
def _library() -> ctypes.CDLL:
    held_to_avx2 = torch.backends.cpu.get_cpu_capability() == "AVX2"
    flags = ["-O3", "-ffp-contract=fast", "-shared", "-fPIC", "-march=native", *["-mno-avx512f"] * held_to_avx2]
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "limits.so")
        subprocess.run(["c++", *flags, Path(__file__).with_suffix(".cpp"), "-o", library], check=True)
        return ctypes.CDLL(str(library))


def _span(tensor: Tensor) -> tuple[ctypes.c_void_p, ctypes.c_long]:
    return ctypes.c_void_p(tensor.data_ptr()), ctypes.c_long(tensor.numel())


def multiply_adds(operations: int) -> dict[str, Call]:
    return {"multiply-adds": lambda: _library().multiply_add(ctypes.c_long(operations))}


def reading(weights: Sequence[Tensor]) -> dict[str, Call]:
    return {"reading the weights": lambda: [_library().read_all(*_span(weight)) for weight in weights]}


def dividing(pairs: int) -> dict[str, Call]:
    out = torch.empty(pairs)
    return {"a division and a store per pair": lambda: _library().divide_into(*_span(out))}
