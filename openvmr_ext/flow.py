"""A normalizing flow of affine coupling layers, all run by one kernel."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from openvmr_ext import _flow_cuda, _native, _registry, reference
from openvmr_ext._checks import widened
from openvmr_ext._signature import LEADING, Array, Road, Signature

_NAME = "coupling_flow"
_WEIGHT_NAMES = ("w1", "b1", "w2", "b2")


class CouplingFlow(nn.Module):
    """An invertible map from `dim` features to a standard normal, with the log-determinant of its Jacobian.

    Layer 0 changes the right half of the features given the left half (the first ceil(dim / 2)), layer 1 the left given
    the right, and so on:

        shift, raw = Linear(ReLU(Linear(other half)))
        half = half * exp(raw / (1 + |raw| / 4)) + shift

    The log-scale thus lies in (-4, 4). A new flow is the identity. Rows are independent: NaN in one reaches no other.
    The layers' parameters are stacked as `w1` (layers, half, hidden), `b1`, `w2` (layers, hidden, 2 * half) and `b2`.

    Args:
        dim: the number of features, 2 or more, odd or even.
        layers: the number of coupling layers.
        hidden: the width of each layer's network; by default `dim`.

    >>> flow = CouplingFlow(5)
    >>> z, log_det = flow(torch.randn(3, 5))
    >>> z.shape, log_det.shape
    (torch.Size([3, 5]), torch.Size([3]))
    """

    def __init__(self, dim: int, layers: int = 6, hidden: int | None = None) -> None:
        super().__init__()
        hidden = dim if hidden is None else hidden
        if dim < 2 or layers < 1 or hidden < 1:
            raise ValueError(f"CouplingFlow: got {dim=}, {layers=}, {hidden=}, expected at least 2, 1 and 1.")
        self.dim, self.layers, self.hidden = dim, layers, hidden
        self.w1, self.b1, self.w2, self.b2 = (
            nn.Parameter(torch.empty(shape)) for shape in _weight_shapes(dim, layers, hidden)
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        bound = self.w1.shape[1] ** -0.5
        nn.init.uniform_(self.w1, -bound, bound)
        nn.init.uniform_(self.b1, -bound, bound)
        nn.init.zeros_(self.w2)
        nn.init.zeros_(self.b2)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """(..., dim) gives `z` (..., dim) and log |det dz/dx| (...)."""
        return self._run(x, inverse=False)

    def inverse(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """(..., dim) gives `x` (..., dim) and log |det dx/dz| (...)."""
        return self._run(z, inverse=True)

    def log_prob(self, x: Tensor) -> Tensor:
        """(..., dim) gives the log-density (...), with the normal's constant."""
        z, log_det = self(x)
        return torch.add(log_det, z.square().sum(-1), alpha=-0.5) - 0.5 * self.dim * math.log(math.tau)

    def extra_repr(self) -> str:
        return f"dim={self.dim}, layers={self.layers}, hidden={self.hidden}"

    def _run(self, x: Tensor, inverse: bool) -> tuple[Tensor, Tensor]:
        if _native.is_eager():
            road = _road(self.dim, self.layers, self.hidden, inverse)
            if results := road(x, *map(self._parameters.get, _WEIGHT_NAMES)):  # far quicker than `self.w1`
                return results
        x = widened("CouplingFlow", "the input", x)
        shape = x.shape
        if not shape or shape[-1] != self.dim:
            raise ValueError(f"CouplingFlow: the input has shape {tuple(shape)}, expected (..., {self.dim}).")
        weights: list[Tensor] = [self.w1, self.b1, self.w2, self.b2]
        if weights[0].dtype != x.dtype:
            weights = [widened("CouplingFlow", "a weight", weight) for weight in weights]
        keep_trace = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (x, *weights))
        if len(shape) == 2:
            return _forward(x, *weights, inverse, keep_trace)[:2]
        output, log_det = _forward(x.reshape(-1, self.dim), *weights, inverse, keep_trace)[:2]
        return output.view(shape), log_det.view(shape[:-1])


def _weight_shapes(dim: int, layers: int, hidden: int) -> tuple[tuple[int, ...], ...]:
    half = (dim + 1) // 2
    return (layers, half, hidden), (layers, hidden), (layers, hidden, 2 * half), (layers, 2 * half)


def _describe(dim: int, layers: int, hidden: int, inverse: bool, keep_trace: bool) -> tuple[Signature, Signature]:
    """The kernel, and its gradient's."""
    rows, one_per_row, sizes = Array((LEADING, dim)), Array((LEADING,)), (LEADING, dim, hidden, layers, inverse)
    weights = dict(zip(_WEIGHT_NAMES, map(Array, _weight_shapes(dim, layers, hidden)), strict=True))
    per_row = sum(math.prod(shape) for shape in _flow_cuda.trace_shapes(1, dim, hidden, layers))
    trace = {"trace": Array(((per_row, LEADING),))}

    takes, gives = {"the input": rows} | weights, {"output": rows, "log_det": one_per_row}
    fields = *takes, *gives, "trace" if keep_trace else None, *sizes
    gives |= trace if keep_trace else {}
    forward = Signature("flow", takes, gives, fields, differentiable=True, start=_flow_cuda.forward)

    grads = {f"grad of {name}": array for name, array in takes.items()}
    takes = {"grad_output": rows, "grad_log_det": one_per_row} | weights | trace
    return forward, Signature("flow_backward", takes, grads, (*takes, *grads, *sizes), start=_flow_cuda.backward)


_described = functools.lru_cache(maxsize=256)(_describe)


@functools.lru_cache(maxsize=256)
def _road(dim: int, layers: int, hidden: int, inverse: bool) -> Road:
    return _described(dim, layers, hidden, inverse, False)[0].road


def _sizes(x: Tensor, w1: Tensor) -> tuple[int, int, int]:
    """The dim, number of layers and hidden width."""
    shape, stack = x.shape, w1.shape
    if len(shape) != 2 or shape[1] < 2 or len(stack) != 3 or stack[0] < 1 or stack[2] < 1:
        raise ValueError(
            f"{_NAME}: the input has shape {tuple(shape)} and w1 {tuple(stack)}, "
            "expected (batch, dim >= 2) and (layers >= 1, half, hidden >= 1)."
        )
    return shape[1], stack[0], stack[2]


def _with_trace(results: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The op gives an empty trace where the kernel gives none."""
    return tuple(results) if len(results) == 3 else (*results, results[0].new_empty(0))


def _allocate(*arguments: Any) -> tuple[Tensor, ...]:
    *tensors, inverse, keep_trace = arguments
    return _with_trace(_describe(*_sizes(*tensors[:2]), inverse, keep_trace)[0].allocate(_NAME, *tensors))


def _kernel(*arguments: Any) -> tuple[Tensor, ...]:
    *tensors, inverse, keep_trace = arguments
    signature = _described(*_sizes(*tensors[:2]), inverse, keep_trace)[0]
    return _with_trace(_registry.run(signature, _NAME, *tensors, twin=lambda: reference.coupling_flow(*arguments)))


def _allocate_backward(grad_output: Tensor, grad_log_det: Tensor, trace: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    signature = _describe(*_sizes(grad_output, rest[0]), rest[-1], True)[1]
    return signature.allocate(_NAME, grad_output, grad_log_det, *rest[:-1], trace)


def _kernel_backward(grad_output: Tensor, grad_log_det: Tensor, trace: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    signature = _described(*_sizes(grad_output, rest[0]), rest[-1], True)[1]
    return _registry.run(signature, _NAME, grad_output, grad_log_det, *rest[:-1], trace)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    *tensors, ctx.inverse, ctx.kept_trace = inputs
    ctx.mark_non_differentiable(output[2])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[2], *tensors)


def _gradient(ctx: Any, grad_output: Tensor | None, grad_log_det: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    trace, x, *weights = ctx.saved_tensors
    grad_output = x.new_zeros(x.shape) if grad_output is None else grad_output
    grad_log_det = x.new_zeros(x.shape[0]) if grad_log_det is None else grad_log_det
    if _registry.needs_twin_gradient(x.device):

        def twin(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> tuple[Tensor, Tensor]:
            return reference.coupling_flow(x, w1, b1, w2, b2, ctx.inverse)[:2]

        return *_registry.twin_gradient(twin, (x, *weights), (grad_output, grad_log_det)), None, None
    if not ctx.kept_trace:  # a graph that was recorded without gradients
        trace = _op(x, *weights, ctx.inverse, True)[2]
    road = _native.is_eager() and _described(*_sizes(x, weights[0]), ctx.inverse, True)[1].road
    grads = road and road(grad_output, grad_log_det, *weights, trace)
    return *(grads or _backward(grad_output, grad_log_det, trace, *weights, ctx.inverse)), None, None


_WEIGHTS = "Tensor w1, Tensor b1, Tensor w2, Tensor b2"
_op = _registry.define(
    f"coupling_flow(Tensor x, {_WEIGHTS}, bool inverse, bool keep_trace) -> (Tensor, Tensor, Tensor)",
    _kernel,
    _allocate,
)
_backward = _registry.define(
    f"coupling_flow_backward(Tensor grad_output, Tensor grad_log_det, Tensor trace, {_WEIGHTS}, bool inverse) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _kernel_backward,
    _allocate_backward,
)
_forward = _registry.differentiable(_op, _save, _gradient, _allocate, reference.coupling_flow)
