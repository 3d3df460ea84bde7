"""SmolVLM2, a small vision-language model, straight from its weights. It answers yes or no about a picture.

The work has three stages, so that a caller can keep what does not depend on the question: `see` turns pictures into
tokens, `read` turns those into an attention cache, and `ask` runs only the question's own tokens. A test holds the
result equal to transformers.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from openvmr.common.device import Runtime
from openvmr.encoders.layers import Linear, Weights
from openvmr.encoders.llama import Llama
from openvmr.encoders.siglip import SiglipPatches
from openvmr.formats.text import read_json

_OPENING = "<|im_start|>User:<fake_token_around_image><global-img>"
_CLOSING = "<fake_token_around_image>"
_TURN = "<end_of_utterance>\nAssistant:"
_LANGUAGES = (
    "English Spanish French German Italian Portuguese Dutch Polish Turkish Indonesian Vietnamese Swedish Finnish Czech "
    "Romanian Hungarian Hindi"
)
_ENGLISH_ABOVE = -1.5  # The logit of English against the rest, between the two groups of the development phrases.


class SmolVlm:
    """The vision tower loads only when a picture is first seen."""

    def __init__(self, folder: Path, runtime: Runtime) -> None:
        from tokenizers import Tokenizer

        self._folder, self._runtime, self._config = folder, runtime, read_json(folder / "config.json")
        self.frame_size: int = self._config["vision_config"]["image_size"]
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._opening, self._closing, self._turn = map(self.tokenize, (_OPENING, _CLOSING, _TURN))
        self._tokenizer.encode_special_tokens = True  # From here on, a user's "<image>" is only text.
        self._weights = Weights(folder, runtime)
        self._llama = Llama(Weights(folder, runtime, "model.text_model."), self._config["text_config"])
        self._yes_and_no, self._languages = self._outputs("Yes No"), self._outputs(_LANGUAGES)

    def tokenize(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    @torch.no_grad()
    def see(self, pictures: Tensor) -> Tensor:
        """(N, S, S, 3) uint8 RGB to (N, 64, D) tokens, each from a square of patches."""
        (patches, project), shrink = self._vision, self._config["scale_factor"]
        x = patches(pictures)
        side = round(x.shape[1] ** 0.5) // shrink
        return project(x.reshape(len(x), side, shrink, side, -1).transpose(2, 3).flatten(3).flatten(1, 2))

    @torch.no_grad()
    def read(self, tokens: Tensor) -> Tensor:
        """(N, 64, D) tokens to the attention cache of the prompt up to the question."""
        first, last = (self._llama.embed(ids).expand(len(tokens), -1, -1) for ids in (self._opening, self._closing))
        x = torch.cat([first, tokens.to(first), last], 1)
        return self._llama(x, [x.shape[1]])[1]

    @torch.no_grad()
    def ask(self, seen: Tensor, questions: Sequence[str]) -> Tensor:
        """The (N, Q) logits of yes against no, for each picture that was `read` and each question on its own."""
        ids = [self.tokenize(question) + self._turn for question in questions]
        x = self._llama.embed([token for own in ids for token in own]).expand(len(seen), -1, -1)
        lengths = [len(own) for own in ids]
        yes, no = (self._llama(x, lengths, seen)[0][:, np.cumsum(lengths) - 1].float() @ self._yes_and_no).unbind(2)
        return yes - no

    @torch.no_grad()
    def is_english(self, text: str) -> bool:
        """Its vocabulary is English, so three words or more, of one token each, are. Of other text, it is asked."""
        if len(self.tokenize(" " + text)) == len(text.split()) >= 3:
            return True
        ids = self.tokenize(f'The phrase "{text}" is in')
        logits = self._llama(self._llama.embed(ids)[None], [len(ids)])[0][0, -1].float() @ self._languages
        return bool(logits[0] - logits[1:].logsumexp(0) > _ENGLISH_ABOVE)

    def _outputs(self, words: str) -> Tensor:
        """The (D, words) part of the output layer that predicts these words."""
        rows = self._weights.on_disk("lm_head.weight")[[self.tokenize(" " + word)[0] for word in words.split()]]
        return rows.T.to(self._runtime.device, torch.float32)

    @cached_property
    def _vision(self) -> tuple[SiglipPatches, Linear]:
        tower = Weights(self._folder, self._runtime, "model.vision_model.")
        project = self._weights.linear("model.connector.modality_projection.proj", exact=True)
        return SiglipPatches(tower, self._config["vision_config"]), project
