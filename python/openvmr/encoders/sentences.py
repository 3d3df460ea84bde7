"""A frozen sentence encoder in the style of sentence-transformers: the mean token state, at unit length."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from openvmr.common.device import Runtime, choose_runtime
from openvmr.encoders.bert import load_bert
from openvmr.encoders.hub import fetch_model

MAX_TOKENS = 256
BATCH = 64


class EncodedSentence(NamedTuple):
    vector: Tensor  # (D,) of unit length.
    ids: Tensor  # (L,) indices into the embedding table.


class SentenceEncoder:
    """A BERT-like model by hub name or folder. Results are on the CPU."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        from tokenizers import Tokenizer

        folder = fetch_model(name, needs=("config.json", "model.safetensors", "tokenizer.json"))
        self._model = load_bert(folder, runtime)
        self.table = self._model.table
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MAX_TOKENS)
        self.commonest_word: int = self.tokens("the")[0]

    def tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    @torch.no_grad()
    def encode(self, sentences: Sequence[str]) -> list[EncodedSentence]:
        """Sentences of one length are encoded together, so no work goes to padding."""
        ids = [self._tokenizer.encode(sentence).ids for sentence in sentences]
        by_length: dict[int, list[int]] = {}
        for index, own in enumerate(ids):
            by_length.setdefault(len(own), []).append(index)
        batches = [same[at : at + BATCH] for same in by_length.values() for at in range(0, len(same), BATCH)]
        encoded: dict[int, EncodedSentence] = {}
        for batch in tqdm(batches, "Encoding sentences", disable=None, leave=False) if len(ids) > BATCH else batches:
            tokens = torch.tensor([ids[index] for index in batch])
            states = self._model(tokens)
            encoded.update(zip(batch, map(EncodedSentence, F.normalize(states.mean(1)).cpu(), tokens), strict=True))
        return [encoded[index] for index in range(len(ids))]


_loaded = functools.cache(SentenceEncoder)


def load_sentence_encoder(name: str, device: str = "auto", *, allow_int8: bool = True) -> SentenceEncoder:
    return _loaded(name, choose_runtime(device, allow_int8=allow_int8))
