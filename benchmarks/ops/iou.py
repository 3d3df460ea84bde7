"""Temporal IoU beside plain torch and NumPy."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from benchmarks.ops import limits
from benchmarks.ops.case import Case, Setup, proposals
from openvmr_ext import generalized_temporal_iou, temporal_iou


def _by_field(a: Tensor, b: Tensor) -> tuple[Tensor, ...]:
    """Starts and ends, each contiguous, so that loops over them vectorise. Compiling this would undo the copy."""
    return *a.movedim(-1, 0).contiguous()[..., None], *b.movedim(-1, 0).contiguous()[..., None, :]


def torch_iou(start_a: Tensor, end_a: Tensor, start_b: Tensor, end_b: Tensor) -> Tensor:
    shared = torch.minimum(end_a, end_b).sub_(torch.maximum(start_a, start_b)).clamp_(min=0)
    return shared.div_(((end_a - start_a) + (end_b - start_b)).sub_(shared))


def torch_generalized_iou(start_a: Tensor, end_a: Tensor, start_b: Tensor, end_b: Tensor) -> Tensor:
    signed = torch.minimum(end_a, end_b) - torch.maximum(start_a, start_b)
    return signed / ((end_a - start_a) + (end_b - start_b) - signed)  # on a line, GIoU is signed overlap over hull


def numpy_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    start_a, end_a = np.ascontiguousarray(np.moveaxis(a, -1, 0))[..., None]
    start_b, end_b = np.ascontiguousarray(np.moveaxis(b, -1, 0))[..., None, :]
    shared = np.minimum(end_a, end_b)
    shared -= np.maximum(start_a, start_b)
    np.maximum(shared, 0, out=shared)
    union = (end_a - start_a) + (end_b - start_b)
    union -= shared
    return np.divide(shared, union, out=shared)


def _forward(setup: Setup, batch: int, n: int, m: int) -> Case:
    a, b = proposals(batch, n, device=setup.device), proposals(batch, m, device=setup.device)
    peers = setup.torch_peers(lambda iou: lambda: iou(*_by_field(a, b)), torch_iou, graphable=True)
    if setup.on_cpu:
        peers["NumPy"] = partial(numpy_iou, a.numpy(), b.numpy())
    floor = limits.dividing(batch * n * m)
    return Case(f"IoU, {batch} x {n} x {m}", partial(temporal_iou, a, b), peers, torch.as_tensor, limits=floor)


def _with_backward(setup: Setup, batch: int, n: int, m: int) -> Case:
    a, b = (proposals(batch, count, device=setup.device).requires_grad_() for count in (n, m))
    grad = torch.rand(batch, n, m, device=setup.device)

    def step(giou: Callable[..., Tensor]) -> Callable[[], tuple[Tensor, ...]]:
        return lambda: torch.autograd.grad(giou(a, b), (a, b), grad)

    peers = setup.torch_peers(
        lambda giou: step(lambda a, b: giou(*_by_field(a, b))), torch_generalized_iou, graphable=True
    )
    name = f"GIoU and backward, {batch} x {n} x {m}"
    return Case(name, step(generalized_temporal_iou), peers, needs_grad=True, tolerance=0.05)


def cases(setup: Setup) -> Iterator[Case]:
    if not setup.sweep:
        yield _forward(setup, 1, 800, 800)
        yield _forward(setup, 128, 800, 1)
        yield _with_backward(setup, 1, 800, 800)
        return
    for size in (1, 10, 2), (32, 10, 3), (1, 97, 131), (128, 384, 5), (128, 384, 9), (1, 3, 50_000), (1, 3001, 3001):
        yield _forward(setup, *size)
        yield _with_backward(setup, *size)
