"""SigLIP 2's text tower, straight from its weights.

Importing transformers and parsing its 34 MB tokenizer take several times as long as the rest of a search of an
indexed video, so the default encoder's queries take this road. A test holds it equal to transformers.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional as F

_PREFIX = "text_model."
_VOCABULARY = "embeddings.token_embedding.weight"


class SiglipText:
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        from sentencepiece import SentencePieceProcessor

        config = _config(folder).get("text_config", {})
        self._layers = config.get("num_hidden_layers", 12)
        self._heads = config.get("num_attention_heads", 12)
        self._epsilon = config.get("layer_norm_eps", 1e-6)
        self._tokenizer = SentencePieceProcessor(model_proto=(folder / "tokenizer.model").read_bytes())
        with safe_open(folder / "model.safetensors", "pt") as file:
            names = [name for name in list(file.keys()) if name.startswith(_PREFIX)]
            mapped = {name.removeprefix(_PREFIX): file.get_tensor(name) for name in names}
        self._vocabulary = mapped.pop(_VOCABULARY)  # Half of the file; it stays on disk but for the rows in use.
        self._weights = {name: weight.to(device, dtype) for name, weight in mapped.items()}

    @staticmethod
    def fits(folder: Path) -> bool:
        return _config(folder).get("model_type") == "siglip" and (folder / "tokenizer.model").is_file()

    def __call__(self, captions: Sequence[str]) -> Tensor:
        """(N, D) embeddings, not normalised."""
        positions = self._weights["embeddings.position_embedding.weight"]
        x = self._vocabulary[self._tokenize(captions, len(positions))].to(positions) + positions
        for layer in range(self._layers):
            x = self._block(x, f"encoder.layers.{layer}.", last_only=layer == self._layers - 1)
        return self._linear(self._norm(x[:, -1], "final_layer_norm"), "head")

    def _tokenize(self, captions: Sequence[str], length: int) -> Tensor:
        tokens = torch.full((len(captions), length), self._tokenizer.pad_id())
        for row, caption in zip(tokens, captions, strict=True):
            ids = [*self._tokenizer.encode(caption)[: length - 1], self._tokenizer.eos_id()]
            row[: len(ids)] = torch.tensor(ids)
        return tokens

    def _block(self, x: Tensor, name: str, last_only: bool) -> Tensor:
        """One transformer block. The embedding is read from the last token, so the last block computes no other."""
        context = asking = self._norm(x, name + "layer_norm1")
        if last_only:
            x, asking = x[:, -1:], context[:, -1:]
        query, key, value = (
            self._linear(source, f"{name}self_attn.{part}_proj").unflatten(2, (self._heads, -1)).transpose(1, 2)
            for part, source in (("q", asking), ("k", context), ("v", context))
        )
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        x = x + self._linear(attended, name + "self_attn.out_proj")
        hidden = self._linear(self._norm(x, name + "layer_norm2"), name + "mlp.fc1")
        return x + self._linear(F.gelu(hidden, approximate="tanh"), name + "mlp.fc2")

    def _linear(self, x: Tensor, name: str) -> Tensor:
        return F.linear(x, self._weights[name + ".weight"], self._weights[name + ".bias"])

    def _norm(self, x: Tensor, name: str) -> Tensor:
        weight, bias = self._weights[name + ".weight"], self._weights[name + ".bias"]
        return F.layer_norm(x, weight.shape, weight, bias, self._epsilon)


def _config(folder: Path) -> dict:
    return json.loads((folder / "config.json").read_bytes())
