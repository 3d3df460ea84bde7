"""The token states of a BERT-like model. BERT itself runs straight from its weights, without importing transformers."""

from pathlib import Path

import torch
from torch import Tensor

from openvmr.common.device import Runtime
from openvmr.encoders.layers import Weights
from openvmr.encoders.transformer import BERT, Transformer
from openvmr.formats.text import read_json

_PLAIN = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}
_SIZES = ("num_hidden_layers", "num_attention_heads", "layer_norm_eps")
_NORM = "embeddings.LayerNorm"


def load_bert(folder: Path, runtime: Runtime) -> "Bert | OtherBert":
    """Either takes (N, L) token ids to (N, L, D) states, and has its embedding `table` on the CPU."""
    config, weights = read_json(folder / "config.json"), Weights(folder, runtime._replace(dtype=torch.float32))
    plain = all(config.get(key, value) == value for key, value in _PLAIN.items())
    if plain and {"model_type", *_SIZES} <= set(config) and f"{_NORM}.weight" in weights:
        return Bert(weights, *(config[size] for size in _SIZES))
    return OtherBert(folder, runtime.device)


class Bert:
    def __init__(self, weights: Weights, layers: int, heads: int, eps: float) -> None:
        self.table = weights.on_disk("embeddings.word_embeddings.weight").float()
        self._places = weights["embeddings.position_embeddings.weight"]
        self._kind = weights["embeddings.token_type_embeddings.weight"][0]
        self._norm, self._transformer = weights.layer_norm(_NORM, eps), Transformer(weights, BERT, layers, heads, eps)

    def __call__(self, tokens: Tensor) -> Tensor:
        words = self.table[tokens].to(self._places)
        return self._transformer(self._norm(words + self._kind + self._places[: tokens.shape[1]]))


class OtherBert:
    def __init__(self, folder: Path, device: torch.device) -> None:
        import transformers

        transformers.logging.disable_progress_bar()
        self._model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32).eval().requires_grad_(False)
        self.table: Tensor = self._model.get_input_embeddings().weight.detach()
        self._model.to(device)

    def __call__(self, tokens: Tensor) -> Tensor:
        return self._model(input_ids=tokens.to(self._model.device)).last_hidden_state
