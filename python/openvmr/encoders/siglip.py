"""SigLIP 2's towers, straight from their weights.

Importing transformers and parsing its 34 MB tokenizer take several times as long as a whole search of an indexed
video, or as indexing a short one, so the default encoder takes this road. A test holds it equal to transformers.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from openvmr.common.device import Runtime
from openvmr.encoders.layers import Weights
from openvmr.encoders.transformer import SIGLIP, Transformer
from openvmr.formats.text import read_json

_POSITIONS = "embeddings.position_embedding.weight"
_DEFAULTS = {"num_hidden_layers": 12, "num_attention_heads": 12, "layer_norm_eps": 1e-6, "image_size": 224}


def is_siglip2(folder: Path) -> bool:
    """The fixed-resolution models share SigLIP 1's architecture, and differ from it by their tokenizer."""
    return read_json(folder / "config.json").get("model_type") == "siglip" and (folder / "tokenizer.model").is_file()


def _settings(folder: Path, tower: str) -> dict[str, Any]:
    return _DEFAULTS | read_json(folder / "config.json").get(f"{tower}_config", {})


def _transformer(weights: Weights, config: dict[str, Any]) -> Transformer:
    sizes = config["num_hidden_layers"], config["num_attention_heads"], config["layer_norm_eps"]
    return Transformer(weights, SIGLIP, *sizes)


class SiglipText:
    def __init__(self, folder: Path, runtime: Runtime) -> None:
        from sentencepiece import SentencePieceProcessor

        weights, config = Weights(folder, runtime, "text_model."), _settings(folder, "text")
        self._tokenizer = SentencePieceProcessor(model_proto=(folder / "tokenizer.model").read_bytes())
        self._vocabulary, self._positions = weights.on_disk("embeddings.token_embedding.weight"), weights[_POSITIONS]
        self._transformer = _transformer(weights, config)
        self._norm = weights.layer_norm("final_layer_norm", config["layer_norm_eps"])
        self._head = weights.linear("head", exact=True)

    def __call__(self, captions: Sequence[str]) -> Tensor:
        """(N, D) embeddings, not normalised. They are read from the last token."""
        x = self._vocabulary[self._tokenize(captions)].to(self._positions) + self._positions
        return self._head(self._norm(self._transformer(x, last=1)[:, 0]))

    def _tokenize(self, captions: Sequence[str]) -> Tensor:
        length = len(self._positions)
        tokens = torch.full((len(captions), length), self._tokenizer.pad_id())
        for row, caption in zip(tokens, captions, strict=True):
            ids = [*self._tokenizer.encode(caption)[: length - 1], self._tokenizer.eos_id()]
            row[: len(ids)] = torch.tensor(ids)
        return tokens


class SiglipPatches:
    """The vision tower as far as its last norm, which other models use too. `config` is its `vision_config`."""

    def __init__(self, weights: Weights, config: dict[str, Any]) -> None:
        config = _DEFAULTS | config
        self._patch = weights.on_disk("embeddings.patch_embedding.weight").shape[-1]
        self._embed, self._positions = weights.linear("embeddings.patch_embedding", exact=True), weights[_POSITIONS]
        self._transformer = _transformer(weights, config)
        self._norm = weights.layer_norm("post_layernorm", config["layer_norm_eps"])

    def __call__(self, pictures: Tensor) -> Tensor:
        """(N, S, S, 3) uint8 RGB to (N, L, D) states, row by row."""
        patches = pictures.to(self._positions.device).unfold(1, self._patch, self._patch)
        pixels = patches.unfold(2, self._patch, self._patch).flatten(3).flatten(1, 2) / 127.5 - 1
        return self._norm(self._transformer(self._embed(pixels.to(self._positions.dtype)) + self._positions))


class SiglipVision:
    def __init__(self, folder: Path, runtime: Runtime) -> None:
        weights, config = Weights(folder, runtime, "vision_model."), _settings(folder, "vision")
        self.frame_size: int = config["image_size"]
        self._patches, self._pool = SiglipPatches(weights, config), _Pool(weights, config)

    def __call__(self, frames: Tensor) -> Tensor:
        """(N, S, S, 3) uint8 RGB to (N, D) embeddings, not normalised."""
        return self._pool(self._patches(frames))


class _Pool:
    """One learnt probe attends to all the patches.

    The probe is fixed, so it is folded into the keys' weights, and the values are projected after they are averaged.
    """

    def __init__(self, weights: Weights, config: dict[str, Any]) -> None:
        query, key, value = weights["head.attention.in_proj_weight"].chunk(3)
        query_bias, _, self._value_bias = weights["head.attention.in_proj_bias"].chunk(3)
        heads = (config["num_attention_heads"], -1)
        probe = F.linear(weights["head.probe"].flatten(), query, query_bias).unflatten(0, heads)
        self._probes = torch.einsum("hc,hcd->hd", probe * probe.shape[1] ** -0.5, key.unflatten(0, heads))
        self._value = value.unflatten(0, heads)
        self._mix, self._widen, self._narrow = (
            weights.linear(f"head.{name}", exact=True) for name in ("attention.out_proj", "mlp.fc1", "mlp.fc2")
        )
        self._norm = weights.layer_norm("head.layernorm", config["layer_norm_eps"])

    def __call__(self, x: Tensor) -> Tensor:
        means = (self._probes @ x.mT).softmax(-1) @ x
        pooled = self._mix(torch.einsum("nhd,hcd->nhc", means, self._value).flatten(1) + self._value_bias)
        return pooled + self._narrow(self._widen(self._norm(pooled)), gelu=True)
