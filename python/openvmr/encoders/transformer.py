"""A stack of transformer blocks in which every token attends to all others."""

from typing import NamedTuple

from torch import Tensor

from openvmr.encoders.layers import Weights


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

    def __call__(self, x: Tensor, wanted: slice = slice(None)) -> Tensor:
        """(N, L, D) to the states of the `wanted` tokens. The last block computes no others."""
        for block in self._blocks[:-1]:
            x = block(x, slice(None))
        return self._blocks[-1](x, wanted)


class _Block:
    def __init__(self, weights: Weights, layout: Layout, layer: int, heads: int, eps: float) -> None:
        name = layout.block.format(layer)
        self._attend, self._heads, self._norm_first = weights.attend, heads, layout.norm_first
        self._project = weights.linear(*(name + part for part in layout.query_key_value))
        self._mix, self._widen, self._narrow = (
            weights.linear(name + part) for part in (layout.mix, layout.widen, layout.narrow)
        )
        self._norms = [weights.layer_norm(name + part, eps) for part in layout.norms]

    def __call__(self, x: Tensor, wanted: slice) -> Tensor:
        first, second = self._norms
        if self._norm_first:
            x = self._attention(first(x), wanted).add_(x[:, wanted])
            return self._mlp(second(x)).add_(x)
        x = first(self._attention(x, wanted).add_(x[:, wanted]))
        return second(self._mlp(x).add_(x))

    def _attention(self, x: Tensor, wanted: slice) -> Tensor:
        query, key, value = self._project(x).chunk(3, -1)
        return self._mix(self._attend(query[:, wanted], key, value, self._heads))

    def _mlp(self, x: Tensor) -> Tensor:
        return self._narrow(self._widen(x), gelu=True)
