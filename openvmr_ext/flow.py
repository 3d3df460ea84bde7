"""A normalizing flow of affine coupling layers, all run by one kernel."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from openvmr_ext import _flow_cuda, _native, _registry, reference
from openvmr_ext._checks import check_float, check_like, widened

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


def _checked_shape(x: Tensor, weights: Sequence[Tensor]) -> tuple[int, int, int, int]:
    """The batch size, dim, hidden width and number of layers."""
    check_float(_NAME, "the input", x)
    shape, stack = x.shape, weights[0].shape
    if len(shape) != 2 or shape[1] < 2 or len(stack) != 3 or stack[0] < 1 or stack[2] < 1:
        raise ValueError(
            f"{_NAME}: the input has shape {tuple(shape)} and w1 {tuple(stack)}, "
            "expected (batch, dim >= 2) and (layers >= 1, half, hidden >= 1)."
        )
    (batch, dim), (layers, _, hidden), dtype, device = shape, stack, x.dtype, x.device
    for name, weight, expected in zip(_WEIGHT_NAMES, weights, _weight_shapes(dim, layers, hidden), strict=True):
        check_like(_NAME, name, weight, expected, dtype, device)
    return batch, dim, hidden, layers


def _trace_shapes(batch: int, dim: int, hidden: int, layers: int) -> tuple[tuple[int, int, int], ...]:
    """The chain, hidden units and log-scales of `FlowTrace` in csrc/core/flow.h, which lie in one flat tensor."""
    half = (dim + 1) // 2
    return (layers + 2, batch, half), (layers, batch, hidden), (layers, batch, half)


def _trace_sizes(shape: tuple[int, int, int, int]) -> list[int]:
    return [count * batch * width for count, batch, width in _trace_shapes(*shape)]


def _trace_parts(trace: Tensor, shape: tuple[int, int, int, int]) -> list[Tensor]:
    return list(map(Tensor.view, trace.split_with_sizes(_trace_sizes(shape)), _trace_shapes(*shape)))


def _allocate(x: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    *weights, _, keep_trace = rest
    shape = _checked_shape(x, weights)
    return x.new_empty(*shape[:2]), x.new_empty(shape[0]), x.new_empty(sum(_trace_sizes(shape)) if keep_trace else 0)


def _kernel(
    x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, inverse: bool, keep_trace: bool
) -> tuple[Tensor, Tensor, Tensor]:
    output, log_det, trace = outputs = _allocate(x, w1, b1, w2, b2, inverse, keep_trace)
    if not (launch := _native.launcher(x.device)):
        return _registry.run_twin(reference.coupling_flow, x, w1, b1, w2, b2, inverse, keep_trace)
    x, weights = x.contiguous(), (w1.contiguous(), b1.contiguous(), w2.contiguous(), b2.contiguous())
    (batch, dim), (layers, hidden) = x.shape, b1.shape
    shape = batch, dim, hidden, layers
    if _native.is_cpu(launch) or _flow_cuda.prefers_fused_kernel(shape, x.dtype):
        flat_parts = trace.split_with_sizes(_trace_sizes(shape)) if keep_trace else (None, None, None)
        launch("flow", x.dtype == torch.float64, x, *weights, output, log_det, *flat_parts, *shape, inverse)
    else:
        parts = _trace_parts(trace, shape) if keep_trace else None
        _flow_cuda.forward(launch, x, weights, output, log_det, parts, inverse)
    return outputs


def _allocate_backward(grad_output: Tensor, grad_log_det: Tensor, trace: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    weights = rest[:-1]
    shape, dtype, device = _checked_shape(grad_output, weights), grad_output.dtype, grad_output.device
    check_like(_NAME, "grad_log_det", grad_log_det, shape[:1], dtype, device)
    check_like(_NAME, "trace", trace, (sum(_trace_sizes(shape)),), dtype, device)
    return tuple(tensor.new_empty(tensor.shape) for tensor in (grad_output, *weights))


def _kernel_backward(*args: Any) -> tuple[Tensor, ...]:
    grads, inverse = _allocate_backward(*args), args[-1]
    grad_output, grad_log_det, trace, *weights = map(Tensor.contiguous, args[:-1])
    launch = _registry.backward_launcher(trace.device)
    (batch, dim), (layers, hidden) = grad_output.shape, weights[1].shape
    shape = batch, dim, hidden, layers
    if _native.is_cpu(launch):
        tensors = grad_output, grad_log_det, *weights, *trace.split_with_sizes(_trace_sizes(shape)), *grads
        launch("flow_backward", trace.dtype == torch.float64, *tensors, *shape, inverse)
    else:
        _flow_cuda.backward(launch, grad_output, grad_log_det, weights, _trace_parts(trace, shape), grads, inverse)
    return grads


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
    return *_backward(grad_output, grad_log_det, trace, *weights, ctx.inverse), None, None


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
