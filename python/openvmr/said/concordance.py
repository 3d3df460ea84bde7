"""Where each word stands in a long run of words, and where a phrase does, exactly or as it may have been misheard."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from rapidfuzz import fuzz, process

ALIKE = 65  # Out of 100. Words less alike than this do not help to find a phrase.
_LIKE_WORDS = 20
_SLACK = 2  # By so many words, a misheard phrase may start elsewhere or be of another length.


class Phrase(NamedTuple):
    """From the word at `first` up to that at `end`. `likeness` is the share of letters that agree."""

    first: int
    end: int
    likeness: float


class Concordance:
    """`starts` holds the place of each group's first word, and then the number of words."""

    def __init__(self, groups: Iterable[Sequence[str]]) -> None:
        self._numbers: dict[str, int] = defaultdict(itertools.count().__next__)
        ids: list[int] = []
        starts = [0]
        for words in groups:
            ids += map(self._numbers.__getitem__, words)
            starts.append(len(ids))
        self._ids, self.starts, self._vocabulary = np.array(ids, np.int32), np.array(starts), list(self._numbers)
        self._places = np.argsort(self._ids, kind="stable")
        self._edges = np.concatenate([[0], np.bincount(self._ids).cumsum()])

    def __len__(self) -> int:
        return len(self._ids)

    def words(self, first: int, end: int) -> list[str]:
        return [self._vocabulary[number] for number in self._ids[first:end].tolist()]

    def places(self, word: str) -> np.ndarray:
        number = self._numbers.get(word)
        return self._places[:0] if number is None else self._places[self._edges[number] : self._edges[number + 1]]

    def exact(self, words: Sequence[str]) -> np.ndarray:
        """Each place where these words begin, in order."""
        rarest = min(range(len(words)), key=lambda index: len(self.places(words[index])))
        firsts = self.places(words[rarest]) - rarest
        firsts = firsts[(firsts >= 0) & (firsts + len(words) <= len(self))]
        for index, word in enumerate(words):
            firsts = firsts[self._ids[firsts + index] == self._numbers.get(word, -1)]
        return firsts

    def near(self, words: Sequence[str], count: int) -> list[Phrase]:
        """The places most like these words. Each word votes, by its rarity, for where the phrase would begin."""
        places, weights = [np.zeros(0, int)], [np.zeros(0)]
        for index, word in enumerate(words):
            alike = process.extract(word, self._vocabulary, scorer=fuzz.ratio, limit=_LIKE_WORDS, score_cutoff=ALIKE)
            for other, likeness, _ in alike:
                places.append(np.maximum(0, self.places(other) - index))
                weights.append(np.full(len(places[-1]), (likeness / 100) ** 3 * np.log1p(len(self) / len(places[-1]))))
        votes = np.bincount(np.concatenate(places), np.concatenate(weights), len(self) + 1)
        voted = np.flatnonzero(votes[:-1] > 0)
        nearby = votes[voted] + 0.8 * (votes[voted - 1] + votes[voted + 1])  # A word may be lost, or heard as two.
        best = voted[np.argpartition(-nearby, count)[:count]] if len(voted) > count else voted
        return [self._align("".join(words), len(words), first) for first in best.tolist()]

    def _align(self, letters: str, length: int, first: int) -> Phrase:
        """Spaces do not count, since Whisper often parts or joins words where a person would not."""
        start = max(0, first - _SLACK)
        around = self.words(start, first + length + 2 * _SLACK)
        spans = [
            (begin, min(begin + size, len(around)))
            for begin in range(min(len(around), 2 * _SLACK + 1))
            for size in range(max(1, length - _SLACK), length + _SLACK + 1)
        ]
        likeness, begin, end = max((fuzz.ratio(letters, "".join(around[a:b])), a, b) for a, b in spans)
        return Phrase(start + begin, start + end, likeness / 100)
