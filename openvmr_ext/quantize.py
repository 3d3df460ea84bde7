"""Rows of floats to 8-bit codes, for integer matrix products."""

import torch
from torch import Tensor

from openvmr_ext import _native, _registry, reference
from openvmr_ext._checks import check_float, widened
from openvmr_ext.reference.quantize import ROTATED


def quantize_rows(x: Tensor, *, limit: int = 127, gelu: bool = False) -> tuple[Tensor, Tensor]:
    """Rotate each row, and round it to whole steps of a size of its own.

    The rotation is fixed, and mixes each group of 64 columns. It spreads out the few huge entries that a transformer's
    activations have, and it keeps inner products. So if `a` and `b` both went through this function, `a @ b.T` is close
    to the product of their `(codes - 128) * steps`. No row depends on another. Only CPUs have a kernel.

    Args:
        x: (..., K), with K at least 1. Rows are padded with zeros to whole groups.
        limit: a row's largest entry is this many steps from zero, from 1 to 127.
        gelu: apply GELU, in its tanh form, to `x` first.

    Returns:
        (..., K rounded up to a multiple of 64) uint8 codes, in which 128 stands for zero, and (..., 1) steps. The step
        is NaN if the row is not finite.

    >>> codes, steps = quantize_rows(torch.tensor([3.0, 4.0]))
    >>> round(float(((codes.float() - 128) * steps).norm()), 1)
    5.0
    """
    return _quantize(widened("quantize_rows", "x", x), limit, gelu)


def _allocate(x: Tensor, limit: int, gelu: bool) -> tuple[Tensor, Tensor]:
    check_float("quantize_rows", "x", x)
    if not x.ndim or not x.shape[-1]:
        raise ValueError(f"quantize_rows: x has shape {tuple(x.shape)}, expected (..., K) with K at least 1.")
    if not 1 <= limit <= 127:
        raise ValueError(f"quantize_rows: limit is {limit}, expected 1 to 127.")
    *rows, columns = x.shape
    return x.new_empty((*rows, columns + -columns % ROTATED), dtype=torch.uint8), x.new_empty((*rows, 1))


def _kernel(x: Tensor, limit: int, gelu: bool) -> tuple[Tensor, Tensor]:
    codes, steps = _allocate(x, limit, gelu)
    if not (launch := _native.cpu_only_launcher("quantize", x)):
        return _registry.run_twin(reference.quantize_rows, x, limit, gelu)
    launch("quantize", x.dtype == torch.float64, x.contiguous(), codes, steps, steps.numel(), x.shape[-1], limit, gelu)
    return codes, steps


_quantize = _registry.define("quantize_rows(Tensor x, int limit, bool gelu) -> (Tensor, Tensor)", _kernel, _allocate)
_registry.not_differentiable(_quantize)
