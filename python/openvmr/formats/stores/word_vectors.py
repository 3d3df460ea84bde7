"""Word vectors in GloVe's text format: on each line a word and its numbers."""

import re
from collections.abc import Collection
from functools import partial
from pathlib import Path

import numpy as np

from openvmr.common.errors import OpenVMRError
from openvmr.formats.text import located

COMMON_WORDS = 50_000
LONGEST_LINE = 2**20
_LARGEST = float(np.finfo(np.float16).max)  # A model keeps its vectors in half precision.


def _word_and_vector(fields: list[str], width: int) -> tuple[str, np.ndarray]:
    if re.search(r"[\udc80-\udcff]", "".join(fields[:-width] or fields)):
        raise ValueError("it is not UTF-8 text")
    word = fields[:-width]  # A few of GloVe's words hold spaces.
    if not word or (len(word) > 1 and re.fullmatch(r"-?\d+(\.\d+)?(e[-+]?\d+)?", word[-1])):
        raise ValueError(f"expected a word and {width or 'its'} numbers, found {len(fields)} fields")
    try:
        vector = np.array(fields[-width:], dtype=np.float64)
    except ValueError:
        raise ValueError(f"expected a word and its numbers as text, found {' '.join(fields)!r:.60}") from None
    if not np.abs(vector).max() <= _LARGEST:
        raise ValueError(f"a number is not finite, or is beyond {_LARGEST:,.0f}")
    return " ".join(word), vector.astype(np.float32)


def read_word_vectors(path: str | Path, wanted: Collection[str]) -> tuple[list[str], np.ndarray]:
    """The first COMMON_WORDS words of the file and the `wanted` ones, with their (N, D) float32 vectors."""
    vectors: dict[str, np.ndarray] = {}
    width = 0
    with Path(path).open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(partial(file.readline, LONGEST_LINE), ""), 1):
            if len(line) == LONGEST_LINE:
                raise OpenVMRError(f"{path}, line {number} is over the limit of {LONGEST_LINE - 1:,} characters.")
            fields = line.split(None, 1)
            if not fields or (len(vectors) >= COMMON_WORDS and fields[0] not in wanted):
                continue
            fields = [field for field in line.rstrip("\n").replace("\t", " ").split(" ") if field]
            if not width and len(fields) == 2 and all(map(str.isdigit, fields)):  # word2vec's header of two counts.
                continue
            width = width or len(fields) - 1
            with located(f"{path}, line {number}"):
                word, vector = _word_and_vector(fields, width)
            vectors.setdefault(word, vector)
    if not any(word in vectors for word in wanted):
        raise OpenVMRError(f"{path} has a vector for none of the training sentences' words.")
    return list(vectors), np.stack(list(vectors.values()))
