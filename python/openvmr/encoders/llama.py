"""A language model of the Llama family, which goes on from an attention cache."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from openvmr.encoders.layers import Layer, Weights


class Llama:
    def __init__(self, weights: Weights, config: dict[str, Any]) -> None:
        self._weights, self._vocabulary = weights, weights.on_disk("embed_tokens.weight")
        self._blocks = [_Block(weights, config, f"layers.{layer}.") for layer in range(config["num_hidden_layers"])]
        self._norm = _rms_norm(weights, config, "norm")
        steps = torch.arange(0, config["head_dim"], 2, device=weights.device) / config["head_dim"]
        self._frequencies = config["rope_theta"] ** -steps

    def embed(self, ids: list[int]) -> Tensor:
        return self._vocabulary[ids].to(self._weights.device, self._weights.dtype)

    def __call__(self, x: Tensor, lengths: Sequence[int], before: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """(N, L, D) tokens to their states, and their (N, layers, 2, heads, L, C) keys and values.

        The tokens are runs of these `lengths`. Each run follows the keys and values `before`, and sees no other run.
        """
        run = torch.repeat_interleave(torch.tensor(lengths)).to(x.device)
        mask = F.pad((run[:, None] == run).tril(), (0 if before is None else before.shape[-2], 0), value=True)
        angles = (mask.sum(1, keepdim=True) - 1) * self._frequencies
        turn = angles.cos().repeat(1, 2).to(x), torch.cat([-angles.sin(), angles.sin()], 1).to(x)
        cache = []
        for layer, block in enumerate(self._blocks):
            x, keys_and_values = block(x, turn, mask, None if before is None else before[:, layer])
            cache.append(keys_and_values)
        return self._norm(x), torch.stack(cache, 1)


class _Block:
    def __init__(self, weights: Weights, config: dict[str, Any], name: str) -> None:
        self._width, self._shared_heads = config["head_dim"], config["num_key_value_heads"]
        self._project = weights.linear(*(f"{name}self_attn.{part}_proj" for part in "qkv"))
        self._mix = weights.linear(name + "self_attn.o_proj")
        self._widen = weights.linear(name + "mlp.gate_proj", name + "mlp.up_proj")
        self._narrow = weights.linear(name + "mlp.down_proj")
        self._norms = [_rms_norm(weights, config, f"{name}{part}_layernorm") for part in ("input", "post_attention")]

    def __call__(
        self, x: Tensor, turn: tuple[Tensor, Tensor], mask: Tensor, before: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        heads = self._project(self._norms[0](x)).unflatten(2, (-1, self._width)).transpose(1, 2)
        shared, (cos, sin) = self._shared_heads, turn
        turned = torch.addcmul(heads[:, :-shared] * cos, heads[:, :-shared].roll(self._width // 2, -1), sin)
        own = torch.stack([turned[:, -shared:], heads[:, -shared:]], 1)
        key, value = (own if before is None else torch.cat([before, own], -2)).unbind(1)
        attended = F.scaled_dot_product_attention(turned[:, :-shared], key, value, mask, enable_gqa=True)
        x = self._mix(attended.transpose(1, 2).flatten(2)).add_(x)
        gate, hidden = self._widen(self._norms[1](x)).chunk(2, -1)
        return self._narrow(F.silu(gate).mul_(hidden)).add_(x), own


def _rms_norm(weights: Weights, config: dict[str, Any], name: str) -> Layer:
    weight = weights[f"{name}.weight"]
    return lambda x: F.rms_norm(x.float(), weight.shape, eps=config["rms_norm_eps"]).to(x) * weight
