"""Temporal IoU: of every pair from two lists of spans, or of two lists side by side."""

import math
from typing import Any

import torch
from torch import Tensor

from openvmr_ext import _native, _registry, reference
from openvmr_ext._checks import check_choice, check_like, check_spans, promoted, widened

#: The values of `Measure` in csrc/core/iou.h.
MEASURES = {"iou": 0, "generalized": 1, "iou_and_union": 2, "hull_iou": 3, "chain_iou": 4, "over_first": 5}
_NAME = "temporal_iou"


def temporal_iou(a: Tensor, b: Tensor) -> Tensor:
    """The intersection over union of every span of `a` with every span of `b`. Differentiable.

    It is 0 where the union is 0. A NaN time gives NaN for the pairs that hold it, and changes no other.

    Args:
        a: (..., N, 2) start and end times, in any one unit.
        b: (..., M, 2). The leading axes broadcast with those of `a`.

    Returns:
        (..., N, M), in float32 for half-precision input.

    >>> temporal_iou(torch.tensor([[0.0, 10.0]]), torch.tensor([[0.0, 5.0], [20.0, 30.0]]))
    tensor([[0.5000, 0.0000]])
    """
    return overlap(a, b, "iou", paired=False)


def generalized_temporal_iou(a: Tensor, b: Tensor) -> Tensor:
    """`temporal_iou`, less the share of the two spans' hull that neither covers: disjoint spans get a gradient too.

    >>> generalized_temporal_iou(torch.tensor([[0.0, 10.0]]), torch.tensor([[0.0, 5.0], [30.0, 40.0]]))
    tensor([[ 0.5000, -0.5000]])
    """
    return overlap(a, b, "generalized", paired=False)


def paired_temporal_iou(a: Tensor, b: Tensor) -> Tensor:
    """The IoU of each span of `a` with the span in the same place of `b`: (..., 2) and (..., 2) broadcast to (...).

    >>> paired_temporal_iou(torch.tensor([[0.0, 10.0], [0.0, 4.0]]), torch.tensor([[0.0, 5.0], [1.0, 2.0]]))
    tensor([0.5000, 0.2500])
    """
    return overlap(a, b, "iou", paired=True)


def paired_generalized_temporal_iou(a: Tensor, b: Tensor) -> Tensor:
    """`generalized_temporal_iou` in the layout of `paired_temporal_iou`."""
    return overlap(a, b, "generalized", paired=True)


def overlap(a: Tensor, b: Tensor, measure: str, paired: bool) -> Tensor:
    """Any of `MEASURES`. "iou_and_union" stacks its two results on a new first axis."""
    a, b = promoted(widened(_NAME, "a", a), widened(_NAME, "b", b))
    own = 1 if paired else 2
    if a.shape[:-own] != b.shape[:-own]:
        _check_layouts(a, b, paired)
        try:
            leading = torch.broadcast_shapes(a.shape[:-own], b.shape[:-own])
        except RuntimeError:
            raise ValueError(f"{_NAME}: shapes {tuple(a.shape)} and {tuple(b.shape)} do not broadcast.") from None
        a, b = a.expand(*leading, *a.shape[-own:]), b.expand(*leading, *b.shape[-own:])
    return _forward(a, b, measure, paired)


def _check_layouts(a: Tensor, b: Tensor, paired: bool) -> None:
    check_spans(_NAME, "a", a, "(..., 2)" if paired else "(..., N, 2)", a.ndim >= 2 - paired)
    check_spans(_NAME, "b", b, "(..., 2)" if paired else "(..., M, 2)", b.ndim >= 2 - paired)


def _output_shape(a: Tensor, b: Tensor, measure: str, paired: bool) -> tuple[int, ...]:
    _check_layouts(a, b, paired)
    check_choice(_NAME, "measure", measure, MEASURES)
    *leading, _ = a.shape
    columns = () if paired else (b.shape[-2],)
    check_like(_NAME, "b", b, a.shape if paired else (*leading[:-1], *columns, 2), a.dtype, a.device)
    return (2, *leading, *columns) if measure == "iou_and_union" else (*leading, *columns)


def _sizes(a: Tensor, b: Tensor, paired: bool) -> tuple[int, int, int]:
    if paired:
        return 1, a.numel() // 2, a.numel() // 2
    *leading, n, _ = a.shape
    return math.prod(leading), n, b.shape[-2]


def _allocate(a: Tensor, b: Tensor, measure: str, paired: bool) -> Tensor:
    return a.new_empty(_output_shape(a, b, measure, paired))


def _kernel(a: Tensor, b: Tensor, measure: str, paired: bool) -> Tensor:
    out = _allocate(a, b, measure, paired)
    if not (launch := _native.launcher(a.device)):
        return _registry.run_twin(reference.temporal_iou, a, b, measure, paired)
    tensors = a.contiguous(), b.contiguous(), out
    launch("iou", a.dtype == torch.float64, *tensors, *_sizes(a, b, paired), MEASURES[measure], paired)
    return out


def _allocate_backward(a: Tensor, b: Tensor, grad: Tensor, measure: str, paired: bool) -> tuple[Tensor, Tensor]:
    check_like(_NAME, "grad", grad, _output_shape(a, b, measure, paired), a.dtype, a.device)
    return a.new_empty(a.shape), b.new_empty(b.shape)


def _kernel_backward(a: Tensor, b: Tensor, grad: Tensor, measure: str, paired: bool) -> tuple[Tensor, Tensor]:
    grads = _allocate_backward(a, b, grad, measure, paired)
    launch = _registry.backward_launcher(a.device)
    tensors = a.contiguous(), b.contiguous(), grad.contiguous(), *grads
    launch("iou_backward", a.dtype == torch.float64, *tensors, *_sizes(a, b, paired), MEASURES[measure], paired)
    return grads


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[2:]


def _gradient(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    spans, options = ctx.saved_tensors, ctx.options
    if _registry.needs_twin_gradient(grad.device):
        return *_registry.twin_gradient(lambda a, b: reference.temporal_iou(a, b, *options), spans, grad), None, None
    return *_backward(*spans, grad, *options), None, None


_op = _registry.define("temporal_iou(Tensor a, Tensor b, str measure, bool paired) -> Tensor", _kernel, _allocate)
_backward = _registry.define(
    "temporal_iou_backward(Tensor a, Tensor b, Tensor grad, str measure, bool paired) -> (Tensor, Tensor)",
    _kernel_backward,
    _allocate_backward,
)
_forward = _registry.differentiable(_op, _save, _gradient, _allocate, reference.temporal_iou)
