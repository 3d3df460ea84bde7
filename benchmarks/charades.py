"""The text tower for the Charades benchmark, whose features are those of CLIP ViT-B/32.

X-CLIP's text tower was trained on from CLIP's, and stands in for it in every Charades figure.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

import openvmr
from openvmr.common.cache import cache_folder
from openvmr.encoders.wording import as_captions

STAND_IN = "microsoft/xclip-base-patch32"
_BATCH = 128


class CharadesText:
    """Registered under the name that the store gives. It keeps its embeddings on disk, and embeds no frames."""

    name, revision, frame_size = "openai/clip-vit-base-patch32", STAND_IN, 224

    def __init__(self) -> None:
        self._file = cache_folder() / "charades-sentences.pt"
        self._known: dict[str, Tensor] = torch.load(self._file) if self._file.exists() else {}

    def embed_frames(self, frames: Tensor) -> Tensor:
        raise NotImplementedError("X-CLIP's vision tower does not give CLIP's features")

    def embed_sentences(self, sentences: Sequence[str]) -> Tensor:
        if new := sorted(set(sentences) - self._known.keys(), key=len):
            self._embed(new)
        return torch.stack([self._known[sentence] for sentence in sentences])

    @torch.no_grad()
    def _embed(self, sentences: Sequence[str]) -> None:
        from transformers import AutoModel, AutoTokenizer

        if not hasattr(self, "_model"):
            self._model, self._tokenizer = AutoModel.from_pretrained(STAND_IN), AutoTokenizer.from_pretrained(STAND_IN)
        for first in range(0, len(sentences), _BATCH):
            batch = sentences[first : first + _BATCH]
            captions = [" ".join(as_captions(sentence)) for sentence in batch]
            tokens = self._tokenizer(captions, padding=True, truncation=True, return_tensors="pt")
            vectors = F.normalize(self._model.text_projection(self._model.text_model(**tokens).pooler_output))
            self._known.update(zip(batch, vectors, strict=True))
        if len(sentences) > _BATCH:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            torch.save(self._known, self._file)


def register_charades_text(sentences: Sequence[str] = ()) -> CharadesText:
    """Embeds `sentences` ahead, in batches."""
    openvmr.register_encoder(encoder := CharadesText())
    if sentences:
        encoder.embed_sentences(sentences)
    return encoder
