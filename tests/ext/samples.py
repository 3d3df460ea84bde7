"""Inputs for the ops' tests, drawn from torch's global generator."""

import torch

from openvmr_ext import CouplingFlow


def random_spans(*shape, dtype=torch.float32, extent=100.0, longest=30.0):
    starts = torch.rand(shape, dtype=dtype) * extent
    return torch.stack([starts, starts + torch.rand(shape, dtype=dtype) * longest], -1)


def grid_spans(*shape, dtype=torch.float32, cells=16):
    """Spans on a coarse grid: many share an end, are empty, or have an IoU exactly on a round threshold."""
    return torch.randint(cells + 1, (*shape, 2)).sort(-1).values.to(dtype) * (7.3 / cells)


def random_flow(dim, layers=6, hidden=None, dtype=torch.float32):
    """A flow that is far from the identity."""
    flow = CouplingFlow(dim, layers, hidden).to(dtype)
    torch.nn.init.normal_(flow.w2, std=0.5 * flow.hidden**-0.5)
    torch.nn.init.normal_(flow.b2, std=0.2)
    return flow


def strided(tensor):
    """The same values, with no axis contiguous."""
    return torch.stack([tensor, tensor], -1)[..., 0]


def to(device, *tensors):
    return [None if tensor is None else tensor.to(device) for tensor in tensors]
