"""A stack of transformer blocks in which every token attends to all others."""

from typing import NamedTuple

import torch
from torch import Tensor

from openvmr.encoders.layers import Weights
from openvmr_ext import self_attention

_TOKENS_ON_CPU = 800  # At a time. The activations of more would fall out of its cache.


class Layout(NamedTuple):
    """What a family of models calls the parts of a block. `block` takes the block's number."""

    block: str = "encoder.layers.{}."
    query_key_value: tuple[str, ...] = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
    mix: str = "self_attn.out_proj"
    widen: str = "mlp.fc1"
    narrow: str = "mlp.fc2"
    norms: tuple[str, str] = ("layer_norm1", "layer_norm2")
    norm_first: bool = True


SIGLIP = Layout()
BERT = Layout(
    "encoder.layer.{}.",
    ("attention.self.query", "attention.self.key", "attention.self.value"),
    "attention.output.dense",
    "intermediate.dense",
    "output.dense",
    ("attention.output.LayerNorm", "output.LayerNorm"),
    norm_first=False,
)


class Transformer:
    def __init__(self, weights: Weights, layout: Layout, layers: int, heads: int, eps: float) -> None:
        self._blocks = [_Block(weights, layout, layer, heads, eps) for layer in range(layers)]
        # Once glibc has freed a block of this size, it reuses memory between layers. Until then it asks the system for
        # fresh pages each time, which takes a tenth of a frame's time.
        torch.empty(31 << 20, dtype=torch.uint8)

    def __call__(self, x: Tensor, last: int | None = None) -> Tensor:
        """(N, L, D) to the states of all tokens, or only of the `last` so many."""
        size = max(1, _TOKENS_ON_CPU // x.shape[1]) if x.is_cpu else len(x)
        return torch.cat([self._run(part, last or x.shape[1]) for part in x.split(size)])

    def _run(self, x: Tensor, last: int) -> Tensor:
        for block in self._blocks[:-1]:
            x = block(x, x.shape[1])
        return self._blocks[-1](x, last)


class _Block:
    def __init__(self, weights: Weights, layout: Layout, layer: int, heads: int, eps: float) -> None:
        name = layout.block.format(layer)
        self._heads, self._norm_first = heads, layout.norm_first
        self._project = weights.linear(*(name + part for part in layout.query_key_value))
        self._mix, self._widen, self._narrow = (
            weights.linear(name + part) for part in (layout.mix, layout.widen, layout.narrow)
        )
        self._norms = [weights.layer_norm(name + part, eps) for part in layout.norms]

    def __call__(self, x: Tensor, last: int) -> Tensor:
        first, second = self._norms
        if self._norm_first:
            x = self._attention(first(x), last).add_(x[:, -last:])
            return self._mlp(second(x)).add_(x)
        x = first(self._attention(x, last).add_(x[:, -last:]))
        return second(self._mlp(x).add_(x))

    def _attention(self, x: Tensor, last: int) -> Tensor:
        projected = self._project(x)
        attended = self_attention(projected.float() if x.is_cpu else projected, self._heads, queries=last)
        return self._mix(attended.to(x.dtype))

    def _mlp(self, x: Tensor) -> Tensor:
        return self._narrow(self._widen(x), gelu=True)
