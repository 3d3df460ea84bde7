"""Self-attention with no mask, for the short sequences of picture and sentence encoders."""

import torch
from torch import Tensor

from openvmr_ext import _native, _registry, reference


def self_attention(projected: Tensor, heads: int, *, queries: int | None = None) -> Tensor:
    """Scaled dot-product attention of each sequence to itself. It has no gradient.

    CPUs have a kernel for float32 and float64, whose result for one sequence does not depend on the others. Other
    devices and types go to torch's `scaled_dot_product_attention`.

    Args:
        projected: (N, L, 3 D): each token's query, key and value, side by side. `heads` divides D.
        queries: only so many tokens, the last ones, get a result. By default all do.

    Returns:
        (N, queries, D).

    >>> self_attention(torch.tensor([[[0.0, 0.0, 1.0], [0.0, 0.0, 3.0]]]), heads=1, queries=1)
    tensor([[[2.]]])
    """
    return _attention(projected, heads, queries)


def _allocate(projected: Tensor, heads: int, queries: int | None) -> Tensor:
    if not projected.is_floating_point():
        raise TypeError(f"self_attention: projected has dtype {projected.dtype}, expected a float type.")
    shape = projected.shape
    if len(shape) != 3 or heads < 1 or 0 in shape[1:] or shape[2] % (3 * heads):
        raise ValueError(f"self_attention: projected has shape {tuple(shape)}, expected (N, L, 3 x {heads} heads x W).")
    if queries is not None and not 1 <= queries <= shape[1]:
        raise ValueError(f"self_attention: queries is {queries}, expected 1 to {shape[1]}.")
    return projected.new_empty(shape[0], queries or shape[1], shape[2] // 3)


def _kernel(projected: Tensor, heads: int, queries: int | None) -> Tensor:
    attended = _allocate(projected, heads, queries)
    (batch, queries, width), length = attended.shape, projected.shape[1]
    if not (launch := _native.cpu_only_launcher("attention", projected)):
        return _registry.run_twin(reference.self_attention, projected.detach(), heads, queries)
    wide = projected.dtype == torch.float64
    launch("attention", wide, projected.contiguous(), attended, batch, length, heads, width // heads, queries)
    return attended


_attention = _registry.define(
    "self_attention(Tensor projected, int heads, SymInt? queries) -> Tensor", _kernel, _allocate
)
_registry.not_differentiable(_attention)
