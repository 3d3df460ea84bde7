"""The coupling flow beside plain torch and the flow libraries, all with the same weights."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.ops import limits
from benchmarks.ops.case import Case, Setup
from benchmarks.ops.flow_libraries import bounded, library_flows
from openvmr_ext import CouplingFlow

LAYERS = 6
Layer = Sequence[Tensor]


def torch_flow(x: Tensor, layers: Sequence[Layer], linear: Callable[..., Tensor] = F.linear) -> tuple[Tensor, Tensor]:
    condition, moved = x.chunk(2, 1)
    log_scales = []
    for w1, b1, w2, b2 in layers:
        shift, raw = linear(linear(condition, w1, b1).relu_(), w2, b2).chunk(2, 1)
        log_scales.append(bounded(raw))
        condition, moved = torch.addcmul(shift, moved, log_scales[-1].exp()), condition
    return torch.cat([condition, moved], 1), torch.cat(log_scales, 1).sum(1)


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Torch's other CPU backend, on packed weights. Its default, MKL, leaves AVX-512 unused on AMD."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _flow_and_layers(setup: Setup, dim: int) -> tuple[CouplingFlow, list[Layer]]:
    flow = CouplingFlow(dim, LAYERS)
    nn.init.normal_(flow.w2, std=0.3 * dim**-0.5)
    stacks = [stack.detach() for stack in flow.to(setup.device).parameters()]
    return flow, [
        [w1.T.contiguous(), b1.clone(), w2.T.contiguous(), b2.clone()] for w1, b1, w2, b2 in zip(*stacks, strict=True)
    ]


def _flops(batch: int, dim: int) -> int:
    return 3 * batch * LAYERS * dim * dim


def _forward(setup: Setup, batch: int, dim: int) -> Case:
    (flow, layers), x = _flow_and_layers(setup, dim), torch.randn(batch, dim, device=setup.device)
    peers = setup.torch_peers(lambda run: partial(run, x, layers), torch_flow, graphable=True)
    by_input = [[tensor.T.contiguous().T if tensor.ndim == 2 else tensor for tensor in layer] for layer in layers]
    peers["torch, weights transposed"] = partial(torch_flow, x, by_input)
    if setup.on_cpu and torch.backends.mkldnn.is_available():
        pack = partial(torch.ops.mkldnn._reorder_linear_weight, batch_size=batch)
        packed = [[pack(w1), b1, pack(w2), b2] for w1, b1, w2, b2 in layers]
        peers["torch, oneDNN"] = partial(torch_flow, x, packed, onednn_linear)
    peers |= {name: partial(run, x) for name, run in library_flows(layers).items()}
    floors = limits.multiply_adds(_flops(batch, dim)) | limits.reading([flow.w1, flow.w2])
    return Case(f"Flow, d {dim}, batch {batch:,}", partial(flow, x), peers, tolerance=1e-3, limits=floors)


def _with_backward(setup: Setup, batch: int, dim: int) -> Case:
    (flow, layers), x = _flow_and_layers(setup, dim), torch.randn(batch, dim, device=setup.device, requires_grad=True)
    leaves = [tensor.requires_grad_() for layer in layers for tensor in layer]
    grads = torch.randn_like(x) / batch, torch.ones(batch, device=setup.device) / batch

    def step(run: Callable[..., Any], weights: Sequence[Tensor], *rest: Any) -> tuple[Tensor, ...]:
        return torch.autograd.grad(run(x, *rest), (x, *weights), grads)

    def canonical(result: Sequence[Tensor]) -> Sequence[Tensor]:
        if len(result) == 5:
            return result
        return result[0], *(torch.stack([grad.t() for grad in result[1 + kind :: 4]]) for kind in range(4))

    peers = setup.torch_peers(lambda run: partial(step, run, leaves, layers), torch_flow, graphable=True)
    name, ours = f"Flow and backward, d {dim}, batch {batch:,}", partial(step, flow, list(flow.parameters()))
    floor = limits.multiply_adds(3 * _flops(batch, dim))
    return Case(name, ours, peers, canonical, needs_grad=True, tolerance=0.02, limits=floor)


def cases(setup: Setup) -> Iterator[Case]:
    if setup.sweep:
        forward = [
            (1, 32),
            (2, 384),
            (3, 100),
            (5, 768),
            (12, 256),
            (13, 256),
            (31, 384),
            (50, 512),
            (1000, 64),
            (300, 1024),
        ]
        backward = [(1, 256), (17, 100), (32, 384), (1000, 256), (2000, 32)]
    else:
        forward, backward = [(1, 256), (8, 256), (1, 512), (8, 512), (128, 512), (4096, 256)], [(128, 256), (128, 512)]
    yield from (_forward(setup, *size) for size in forward)
    yield from (_with_backward(setup, *size) for size in backward)
