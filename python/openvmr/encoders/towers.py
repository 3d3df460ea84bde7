"""The two towers of any CLIP-like model, through transformers. Each loads without the other."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from openvmr.common.device import Runtime
from openvmr.common.errors import OpenVMRError


class TextTower:
    def __init__(self, folder: Path, runtime: Runtime) -> None:
        from transformers import AutoTokenizer

        self._model = _load_without("vision_model", folder).to(runtime.device, runtime.dtype)
        self._tokenizer = AutoTokenizer.from_pretrained(folder)

    def __call__(self, captions: Sequence[str]) -> Tensor:
        """(N, D) embeddings, not normalised. SigLIP was trained on full-length padding and needs it."""
        length = self._model.config.text_config.max_position_embeddings
        tokens = self._tokenizer(
            list(captions), padding="max_length", max_length=length, truncation=True, return_tensors="pt"
        )
        return self._model.get_text_features(**tokens.to(self._model.device)).pooler_output


class VisionTower:
    def __init__(self, folder: Path, runtime: Runtime) -> None:
        self._model = _load_without("text_model", folder).to(runtime.device, runtime.dtype)
        settings = json.loads((folder / "preprocessor_config.json").read_bytes())
        self._mean = 255 * torch.tensor(settings["image_mean"], device=runtime.device)
        self._deviation = 255 * torch.tensor(settings["image_std"], device=runtime.device)
        self.frame_size: int = self._model.config.vision_config.image_size

    def __call__(self, frames: Tensor) -> Tensor:
        """(N, S, S, 3) uint8 RGB to (N, D) embeddings, not normalised."""
        pixels = (frames.to(self._mean) - self._mean) / self._deviation
        return self._model.get_image_features(pixels.permute(0, 3, 1, 2).to(self._model.dtype)).pooler_output


def _load_without(tower: str, folder: Path) -> Any:
    from transformers import AutoModel, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    model = AutoModel.from_pretrained(folder)
    if not all(hasattr(model, part) for part in ("text_model", "vision_model", "get_image_features")):
        raise OpenVMRError(f"{folder} holds a {type(model).__name__}, not a CLIP-like model of pictures and text")
    delattr(model, tower)
    return model
