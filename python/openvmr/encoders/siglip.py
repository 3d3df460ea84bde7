"""SigLIP 2's towers, straight from their weights.

Importing transformers and parsing its 34 MB tokenizer take several times as long as a whole search of an indexed
video, or as indexing a short one, so the default encoder takes this road. A test holds it equal to transformers.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional as F

from openvmr.formats.text import read_json

_VOCABULARY = "embeddings.token_embedding.weight"
_POSITIONS = "embeddings.position_embedding.weight"
_PATCHES = "embeddings.patch_embedding"


def is_siglip2(folder: Path) -> bool:
    """The fixed-resolution models share SigLIP 1's architecture, and differ from it by their tokenizer."""
    return read_json(folder / "config.json").get("model_type") == "siglip" and (folder / "tokenizer.model").is_file()


class _Transformer:
    def __init__(self, tower: str, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self._config = read_json(folder / "config.json").get(f"{tower}_config", {})
        self._layers = self._config.get("num_hidden_layers", 12)
        with safe_open(folder / "model.safetensors", "pt") as file:
            names = [name for name in list(file.keys()) if name.startswith(f"{tower}_model.")]
            mapped = {name.partition(".")[2]: file.get_tensor(name) for name in names}
        # The vocabulary is half of the file; it stays on disk but for the rows in use.
        self._weights = {name: one if name == _VOCABULARY else one.to(device, dtype) for name, one in mapped.items()}

    def _block(self, x: Tensor, layer: int, wanted: slice = slice(None)) -> Tensor:
        """(N, L, D) through one block, computing only the `wanted` tokens."""
        name = f"encoder.layers.{layer}."
        context = self._norm(x, name + "layer_norm1")
        query = self._linear(context[:, wanted], name + "self_attn.q_proj")
        key, value = (self._linear(context, f"{name}self_attn.{part}_proj") for part in "kv")
        x = x[:, wanted] + self._linear(self._attend(query, key, value), name + "self_attn.out_proj")
        return x + self._mlp(self._norm(x, name + "layer_norm2"), name + "mlp")

    def _attend(self, *query_key_value: Tensor) -> Tensor:
        heads = self._config.get("num_attention_heads", 12)
        query, key, value = (part.unflatten(2, (heads, -1)).transpose(1, 2) for part in query_key_value)
        if query.is_cpu:  # Twice as fast there as the fused form, in bfloat16 and at these lengths.
            attended = (query * query.shape[-1] ** -0.5 @ key.mT).softmax(-1) @ value
        else:
            attended = F.scaled_dot_product_attention(query, key, value)
        return attended.transpose(1, 2).flatten(2)

    def _mlp(self, x: Tensor, name: str) -> Tensor:
        """The model was trained with GELU's tanh form. The exact one is within 0.0005 of it, and 5 times faster."""
        return self._linear(F.gelu(self._linear(x, name + ".fc1")), name + ".fc2")

    def _linear(self, x: Tensor, name: str) -> Tensor:
        return F.linear(x, *self._pair(name))

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], *self._pair(name), self._config.get("layer_norm_eps", 1e-6))

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[name + ".weight"], self._weights[name + ".bias"]


class SiglipText(_Transformer):
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        from sentencepiece import SentencePieceProcessor

        super().__init__("text", folder, device, dtype)
        self._tokenizer = SentencePieceProcessor(model_proto=(folder / "tokenizer.model").read_bytes())

    def __call__(self, captions: Sequence[str]) -> Tensor:
        """(N, D) embeddings, not normalised. They are read from the last token."""
        positions = self._weights[_POSITIONS]
        x = self._weights[_VOCABULARY][self._tokenize(captions, len(positions))].to(positions) + positions
        for layer in range(self._layers - 1):
            x = self._block(x, layer)
        last = self._block(x, self._layers - 1, wanted=slice(-1, None))[:, 0]
        return self._linear(self._norm(last, "final_layer_norm"), "head")

    def _tokenize(self, captions: Sequence[str], length: int) -> Tensor:
        tokens = torch.full((len(captions), length), self._tokenizer.pad_id())
        for row, caption in zip(tokens, captions, strict=True):
            ids = [*self._tokenizer.encode(caption)[: length - 1], self._tokenizer.eos_id()]
            row[: len(ids)] = torch.tensor(ids)
        return tokens


class SiglipVision(_Transformer):
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__("vision", folder, device, dtype)
        self.frame_size: int = self._config.get("image_size", 224)

    def __call__(self, frames: Tensor) -> Tensor:
        """(N, S, S, 3) uint8 RGB to (N, D) embeddings, not normalised."""
        positions, (kernel, bias) = self._weights[_POSITIONS], self._pair(_PATCHES)
        pixels = (frames.to(positions.device) / 127.5 - 1).to(positions.dtype).permute(0, 3, 1, 2)
        x = F.conv2d(pixels, kernel, bias, stride=kernel.shape[-1]).flatten(2).mT + positions
        for layer in range(self._layers):
            x = self._block(x, layer)
        return self._pool(self._norm(x, "post_layernorm"))

    def _pool(self, x: Tensor) -> Tensor:
        """One learnt probe attends to all the patches."""
        sources = (self._weights["head.probe"].expand(len(x), -1, -1), x, x)
        weights, biases = (self._weights[f"head.attention.in_proj_{part}"].chunk(3) for part in ("weight", "bias"))
        pooled = self._linear(self._attend(*map(F.linear, sources, weights, biases)), "head.attention.out_proj")[:, 0]
        return pooled + self._mlp(self._norm(pooled, "head.layernorm"), "head.mlp")
