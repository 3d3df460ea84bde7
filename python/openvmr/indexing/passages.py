"""Group timed text into overlapping passages, and embed them."""

from collections.abc import Sequence

import numpy as np
import torch

from openvmr.common.defaults import SENTENCE_ENCODER
from openvmr.encoders.sentences import SentenceEncoder, load_sentence_encoder
from openvmr.encoders.whisper import Piece

LETTERS = (40, 160)  # The least in a short passage and in a long one: about a clause, and a few sentences.
PAUSE = 5.0  # Seconds of silence that end a passage.


def passages(pieces: Sequence[Piece]) -> np.ndarray:
    """(N, 2) first pieces and one past the last. Passages of one size overlap by about half."""
    found = set()
    for least in LETTERS:
        first = 0
        while first < len(pieces):
            end, letters = first + 1, len(pieces[first][2])
            while letters < least and end < len(pieces) and follows(pieces[end - 1], pieces[end]):
                end, letters = end + 1, letters + len(pieces[end][2])
            found.add((first, end))
            first += max(1, (end - first) // 2)
    return np.array(sorted(found), np.int32).reshape(-1, 2)


def follows(before: Piece, piece: Piece) -> bool:
    """Time goes back where another track of subtitles begins."""
    return before[0] <= piece[0] <= before[1] + PAUSE


def words_of(pieces: Sequence[Piece]) -> str:
    return " ".join(text for _, _, text in pieces)


def sentence_encoder(device: str) -> SentenceEncoder:
    return load_sentence_encoder(SENTENCE_ENCODER, device)


def meanings(texts: Sequence[str], device: str) -> np.ndarray:
    """(N, D) float16 unit vectors."""
    return torch.stack([one.vector for one in sentence_encoder(device).encode(texts)]).half().numpy()
