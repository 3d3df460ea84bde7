"""Spans that were labelled wrong. The memory averages its labels, but a user expects each correction to hold."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_KEPT = 512  # The latest.
_SAME_SENTENCE, _SAME_LOOK = (0.6, 0.9), (0.6, 0.8)  # Cosines between which a mistake comes to count in full.
_PENALTY = 10.0  # Logits.


class Mistakes(nn.Module):
    """Each is a sentence's direction, and the direction in which the span differs from its scene."""

    sentences: Tensor
    looks: Tensor

    def __init__(self, width: int, text_width: int) -> None:
        super().__init__()
        self.register_buffer("sentences", torch.zeros(_KEPT, text_width))
        self.register_buffer("looks", torch.zeros(_KEPT, width))

    @property
    def any(self) -> bool:
        return bool(self.looks[0].any())

    def add(self, sentence: Tensor, look: Tensor) -> None:
        if look.any():
            for kept, new in ((self.sentences, sentence), (self.looks, look)):
                kept.copy_(torch.cat([F.normalize(new[None]), kept[:-1]]))

    def forward(self, sentences: Tensor, looks: Tensor) -> Tensor:
        """(Q, K) the logits that windows with these (Q, K, D) looks lose for (Q, D) sentences."""
        said = _ramp(F.normalize(sentences) @ self.sentences.T, *_SAME_SENTENCE)
        seen = _ramp(F.normalize(looks, dim=2) @ self.looks.T, *_SAME_LOOK)
        return _PENALTY * (said[:, None] * seen).amax(2)


def _ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)
