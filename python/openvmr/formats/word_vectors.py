"""Word vectors in GloVe's text format: on each line a word and its numbers."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from openvmr.errors import OpenVMRError
from openvmr.formats.text import located

COMMON_WORDS = 50_000


def read_word_vectors(path: str | Path, wanted: Collection[str]) -> tuple[list[str], np.ndarray]:
    """The first COMMON_WORDS words of the file and the `wanted` ones, with their (N, D) float32 vectors."""
    vectors: dict[str, np.ndarray] = {}
    width = 0
    with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            fields = line.split(None, 1)
            if not fields or (len(vectors) >= COMMON_WORDS and fields[0] not in wanted):
                continue
            fields = line.strip(" \t\r\n").replace("\t", " ").split(" ")
            fields = [field for field in fields if field]
            if not width and len(fields) == 2 and all(map(str.isdigit, fields)):  # word2vec's header of two counts.
                continue
            width = width or len(fields) - 1
            with located(f"{path}, line {number}"):
                if not 0 < width < len(fields):
                    raise ValueError(f"expected a word and {width or 'its'} numbers, found {len(fields)} fields")
                vector = np.array(fields[-width:], dtype=np.float32)
                if not np.isfinite(vector).all():
                    raise ValueError("a number is not finite")
            vectors.setdefault(" ".join(fields[:-width]), vector)  # A few of GloVe's words hold spaces.
    if not any(word in vectors for word in wanted):
        raise OpenVMRError(f"{path} has a vector for none of the training sentences' words.")
    return list(vectors), np.stack(list(vectors.values()))
