"""The flow on CUDA where torch's matrix products beat our own: large batches, forward and backward.

Everything between the products is one kernel per layer. Each product is given `out=` or runs in place, which keeps
autocast from lowering its precision.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from openvmr_ext._native import Launcher, is_cpu

# Up to here, starting four kernels per layer from Python should take longer than the fused kernel's arithmetic.
_MOST_FUSED_ROWS = 2048
_MOST_FUSED_PRODUCTS = 2**27  # multiplications per layer, in float32


def prefers_fused_kernel(shape: Sequence[int], dtype: torch.dtype) -> bool:
    batch, dim, hidden, _ = shape
    products = batch * hidden * 3 * ((dim + 1) // 2)
    return batch <= _MOST_FUSED_ROWS and products * dtype.itemsize <= _MOST_FUSED_PRODUCTS * 4


def trace_shapes(batch: int, dim: int, hidden: int, layers: int) -> tuple[tuple[int, int, int], ...]:
    """The chain, hidden units and log-scales of `FlowTrace` in csrc/core/flow.h, which lie in one flat tensor."""
    half = (dim + 1) // 2
    return (layers + 2, batch, half), (layers, batch, hidden), (layers, batch, half)


def forward(launch: Launcher, wide: bool, *fields: Any) -> None:
    """Run the flow, given the fields of `FlowArgs`."""
    (x, *weights, output, log_det, trace), shape, inverse = fields[:8], fields[8:12], fields[12]
    if is_cpu(launch) or prefers_fused_kernel(shape, x.dtype):
        return launch("flow", wide, *fields)
    parts = None if trace is None else _trace_parts(trace, shape)
    _forward_by_library(launch, x.view(shape[:2]), weights, output.view(shape[:2]), log_det.view(-1), parts, inverse)


def backward(launch: Launcher, wide: bool, *fields: Any) -> None:
    """Run its gradient, given the fields of `FlowBackwardArgs`."""
    (grad_output, grad_log_det, *weights, trace), grads, shape = fields[:7], fields[7:12], fields[12:16]
    if is_cpu(launch) or prefers_fused_kernel(shape, trace.dtype):
        return launch("flow_backward", wide, *fields)
    _backward_by_library(launch, grad_output, grad_log_det, weights, _trace_parts(trace, shape), grads, fields[16])


def _trace_parts(trace: Tensor, shape: Sequence[int]) -> list[Tensor]:
    shapes = trace_shapes(*shape)
    return list(map(Tensor.view, trace.split_with_sizes(list(map(math.prod, shapes))), shapes))


def _forward_by_library(
    launch: Launcher,
    x: Tensor,
    weights: Sequence[Tensor],
    output: Tensor,
    log_det: Tensor,
    trace: Sequence[Tensor] | None,
    inverse: bool,
) -> None:
    """Fill `output`, `log_det` and the trace, as `FlowArgs` in csrc/core/flow.h describes them."""
    w1, b1, w2, b2 = weights
    (batch, dim), (layers, half, width) = x.shape, w1.shape
    halves = _halves(output.copy_(x))  # they hold the two newest links of the chain
    log_det.zero_()
    both = x.new_empty(batch, 2 * half)
    if trace:
        chain, hiddens, log_scales = (part.unbind() for part in trace)
        for link in (layers, layers + 1) if inverse else (0, 1):
            _copy_padded(chain[link], halves[link % 2])
    else:
        hiddens = (x.new_empty(batch, width),) * layers

    for layer in reversed(range(layers)) if inverse else range(layers):
        condition, hidden = halves[1 - layer % 2], hiddens[layer]
        torch.addmm(b1[layer], condition, w1[layer, : condition.shape[1]], out=hidden).relu_()
        torch.addmm(b2[layer], hidden, w2[layer], out=both)
        kept = (chain[layer if inverse else layer + 2], log_scales[layer]) if trace else (None, None)
        tensors = both, output, log_det, *kept
        launch("couple", x.dtype == torch.float64, *tensors, batch, dim, width, layers, layer, inverse)


def _backward_by_library(
    launch: Launcher,
    grad_output: Tensor,
    grad_log_det: Tensor,
    weights: Sequence[Tensor],
    trace: Sequence[Tensor],
    grads: Sequence[Tensor],
    inverse: bool,
) -> None:
    """Fill `grads`: those of the input, w1, b1, w2 and b2."""
    w1, _, w2, _ = weights
    chain, hiddens, log_scales = trace
    grad_input, grad_w1, grad_b1, grad_w2, grad_b2 = grads
    (batch, dim), (layers, half, width) = grad_output.shape, w1.shape
    grad_halves = _halves(grad_input.copy_(grad_output))
    grad_boths, grad_hiddens = chain.new_empty(layers, batch, 2 * half), torch.empty_like(hiddens)
    per_layer = list(enumerate(zip(chain, log_scales, hiddens, grad_boths, grad_hiddens, w1.mT, w2.mT, strict=False)))

    for layer, parts in per_layer if inverse else reversed(per_layer):
        lower, log_scale, hidden, grad_both, grad_hidden, w1_back, w2_back = parts
        tensors = lower, log_scale, grad_log_det, grad_input, grad_both
        launch("couple_backward", chain.dtype == torch.float64, *tensors, batch, dim, width, layers, layer, inverse)
        torch.mm(grad_both, w2_back, out=grad_hidden)
        torch.ops.aten.threshold_backward.grad_input(grad_hidden, hidden, 0, grad_input=grad_hidden)  # the ReLU's
        grad_condition = grad_halves[1 - layer % 2]
        grad_condition.addmm_(grad_hidden, w1_back[:, : grad_condition.shape[1]])

    # No layer waits for these, so one product serves them all.
    torch.bmm(chain[1:-1].mT, grad_hiddens, out=grad_w1)
    torch.bmm(hiddens.mT, grad_boths, out=grad_w2)
    torch.sum(grad_hiddens, 1, out=grad_b1)
    torch.sum(grad_boths, 1, out=grad_b2)


def _halves(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Views of where the even links of the chain lie, and the odd."""
    half = (rows.shape[1] + 1) // 2
    return rows[:, half:], rows[:, :half]


def _copy_padded(link: Tensor, source: Tensor) -> None:
    width = source.shape[1]
    link[:, :width] = source
    if width < link.shape[1]:
        link[:, width:].zero_()
