"""Temporal IoU: of every pair from two lists of spans, or of two lists side by side."""

from typing import Any

import torch
from torch import Tensor

from openvmr_ext import _native, _registry, reference
from openvmr_ext._checks import check_choice, promoted, widened
from openvmr_ext._signature import LEADING, Array, Axis, Signature, check_layout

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
    if _native.is_eager() and (results := _ROADS[paired][measure](a, b)):
        return results[0]
    a, b = promoted(widened(_NAME, "a", a), widened(_NAME, "b", b))
    own = 1 if paired else 2
    if a.shape[:-own] != b.shape[:-own]:
        for name, spans, axes in zip("ab", (a, b), _layouts(paired), strict=True):
            check_layout(_NAME, name, spans, axes)
        try:
            leading = torch.broadcast_shapes(a.shape[:-own], b.shape[:-own])
        except RuntimeError:
            raise ValueError(f"{_NAME}: shapes {tuple(a.shape)} and {tuple(b.shape)} do not broadcast.") from None
        a, b = a.expand(*leading, *a.shape[-own:]), b.expand(*leading, *b.shape[-own:])
    return _forward(a, b, measure, paired)


def _layouts(paired: bool) -> tuple[tuple[Axis, ...], tuple[Axis, ...]]:
    return ((LEADING, 2), (LEADING, 2)) if paired else ((LEADING, "N", 2), (LEADING, "M", 2))


def _describe(measure: str, paired: bool) -> tuple[Signature, Signature]:
    """The kernel, and its gradient's."""
    a, b = map(Array, _layouts(paired))
    out = Array((2,) * (measure == "iou_and_union") + ((LEADING,) if paired else (LEADING, "N", "M")))
    rest = *((1, LEADING, LEADING) if paired else (LEADING, "N", "M")), MEASURES[measure], paired
    takes, grads = {"a": a, "b": b, "grad": out}, {"grad_a": a, "grad_b": b}
    return (
        Signature("iou", {"a": a, "b": b}, {"out": out}, ("a", "b", "out", *rest), differentiable=True),
        Signature("iou_backward", takes, grads, (*takes, *grads, *rest)),
    )


SIGNATURES = {(measure, paired): _describe(measure, paired) for measure in MEASURES for paired in (False, True)}
_ROADS = [{measure: SIGNATURES[measure, paired][0].road for measure in MEASURES} for paired in (False, True)]


def _signatures(measure: str, paired: bool) -> tuple[Signature, Signature]:
    check_choice(_NAME, "measure", measure, MEASURES)
    return SIGNATURES[measure, paired]


def _allocate(a: Tensor, b: Tensor, *options: Any) -> Tensor:
    return _signatures(*options)[0].allocate(_NAME, a, b)[0]


def _kernel(a: Tensor, b: Tensor, *options: Any) -> Tensor:
    return _registry.run(_signatures(*options)[0], _NAME, a, b, twin=lambda: reference.temporal_iou(a, b, *options))[0]


def _allocate_backward(a: Tensor, b: Tensor, grad: Tensor, *options: Any) -> tuple[Tensor, ...]:
    return _signatures(*options)[1].allocate(_NAME, a, b, grad)


def _kernel_backward(a: Tensor, b: Tensor, grad: Tensor, *options: Any) -> tuple[Tensor, ...]:
    return _registry.run(_signatures(*options)[1], _NAME, a, b, grad)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = tuple(inputs[2:])


def _gradient(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    spans, options = ctx.saved_tensors, ctx.options
    if _registry.needs_twin_gradient(grad.device):
        return *_registry.twin_gradient(lambda a, b: reference.temporal_iou(a, b, *options), spans, grad), None, None
    grads = _native.is_eager() and SIGNATURES[options][1].road(*spans, grad)
    return *(grads or _backward(*spans, grad, *options)), None, None


_op = _registry.define("temporal_iou(Tensor a, Tensor b, str measure, bool paired) -> Tensor", _kernel, _allocate)
_backward = _registry.define(
    "temporal_iou_backward(Tensor a, Tensor b, Tensor grad, str measure, bool paired) -> (Tensor, Tensor)",
    _kernel_backward,
    _allocate_backward,
)
_forward = _registry.differentiable(_op, _save, _gradient, _allocate, reference.temporal_iou)
