"""Rank the passages of transcripts for a sentence, each with the probability that it is what was asked for.

A passage can match in two ways, and the likelier counts: it has nearly the sentence's wording, or it has its meaning.
`benchmarks/search/speech.py fit` fits the weights.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from rapidfuzz import fuzz

from openvmr.encoders.sentences import SentenceEncoder
from openvmr.indexing.passages import follows, sentence_encoder, words_of
from openvmr.indexing.transcripts import Speech
from openvmr.said.concordance import Concordance, Phrase
from openvmr.said.question import COMMON, Question, breaks_off, like_a_caption, split_words

WORDING = np.array([26.76, 3.36, -0.54, 3.82])  # For `wording_signs`.
MEANING = np.array([14.51, 2.4, -0.69, 0.78, -5.56, -0.42, -5.55])  # For `meaning_signs`.
SURE = 4.6  # The logit of words that are there exactly: 0.99. A transcript can be wrong too.
BESIDE_PICTURES = 0.25  # Taken from a meaning's logit if the sentence may describe a picture; thrice for a stray word.
STRAY = -1.0  # And the most that it gets for one everyday word, if the sentence is that word or like a caption.
REPEATED = 3  # A word that is asked for alone, and said so often in a file, is not stray.

_CANDIDATES = 30
_LONGEST_PHRASE = 40  # Words. The start of a longer one is enough to find it.
_USUAL_WORDS = 500  # The weights are centred on a transcript of this size, and shorter ones gain nothing.


class Said(NamedTuple):
    """A span of the `video`-th transcript, in seconds."""

    video: int
    start: float
    end: float
    score: float
    text: str


class Candidate(NamedTuple):
    """From the piece `first` up to `end`, counted through all the transcripts, with the signs of one way to match."""

    first: int
    end: int
    signs: list[float]
    by_wording: bool
    exact: bool = False


def wording_signs(likeness: float, letters: int, words_searched: int) -> list[float]:
    return [likeness - 1, math.log(min(letters, 40) / 10), _size(words_searched), 1]


def meaning_signs(
    cosine: float, shared: int, asked: int, letters: int, broken: bool, words_searched: int
) -> list[float]:
    """`shared` of the `asked` telling words are among the passage's `letters`. A long passage dilutes the cosine."""
    length = math.log(min(max(letters, 20), 300) / 100)
    return [cosine, shared / max(1, asked), math.log(max(1, asked)), length, broken, _size(words_searched), 1]


def _size(words: int) -> float:
    """The more that is searched, the better the best match by chance."""
    return math.log(max(1, words / _USUAL_WORDS))


class Transcripts:
    """Transcripts made ready for many sentences."""

    def __init__(self, tracks: Sequence[Speech], device: str = "auto") -> None:
        self._device, self._pieces = device, [piece for track in tracks for piece in track.pieces]
        self._firsts = np.array([0, *itertools.accumulate(len(track.pieces) for track in tracks)])
        self._words = Concordance(split_words(text) for _, _, text in self._pieces)
        embedded = [(one, first) for one, first in zip(tracks, self._firsts, strict=False) if one.vectors is not None]
        self._passages = np.concatenate([np.zeros((0, 2), int), *(one.passages + first for one, first in embedded)])
        self._vectors = torch.cat([torch.from_numpy(one.vectors) for one, _ in embedded]).float() if embedded else None

    @property
    def _encoder(self) -> SentenceEncoder:
        return sentence_encoder(self._device)

    def rank(self, sentence: str, top: int, pictured: Sequence[bool] = (), without: Sequence[str] = ()) -> list[Said]:
        """At most `top` passages that do not overlap, best first. None has all the telling words of one `without`.

        `pictured` says of each video whether its pictures are searched too. There the sentence may describe a picture,
        so a meaning must be closer and a stray word is not enough.
        """
        question = Question.of(sentence)
        candidates = self.candidates(question, top)
        for unwanted in filter(None, (_telling(split_words(text)) for text in without)):
            candidates = [one for one in candidates if len(self._shared(unwanted, one.first, one.end)) < len(unwanted)]
        logits = [
            SURE if one.exact else float((WORDING if one.by_wording else MEANING) @ one.signs) for one in candidates
        ]
        if any(pictured) and not question.of_speech:
            logits = [
                self._beside_pictures(question, one, logit) if pictured[self._video(one.first)] else logit
                for one, logit in zip(candidates, logits, strict=True)
            ]
        return list(itertools.islice(self._apart(candidates, logits), top))

    def candidates(self, question: Question, top: int = 1) -> list[Candidate]:
        count, words = _CANDIDATES + 2 * top, split_words(question.topic)
        if not words or not len(self._words):
            return []
        allowed = self._with_exact_words(question.exact) if question.exact else None
        if question.only_exact and len(question.exact) == 1:
            return self._worded(question.exact[0], count, exactly=True)
        if question.only_exact and allowed is not None:
            return [Candidate(first, end, [], True, True) for first, end in self._passages[allowed][:count].tolist()]
        worded = self._worded(words[:_LONGEST_PHRASE], count, exactly=bool(question.exact))
        return worded + self._meant(question, count, allowed)

    def span(self, one: Candidate) -> tuple[int, float, float]:
        """Its video, start and end."""
        pieces = self._pieces[one.first : one.end]
        return self._video(one.first), pieces[0][0], max(end for _, end, _ in pieces)

    def _worded(self, words: list[str], count: int, exactly: bool) -> list[Candidate]:
        exact = (Phrase(first, first + len(words), 1.0) for first in self._words.exact(words).tolist())
        found: dict[tuple[int, int], Candidate] = {}
        for phrase in itertools.chain(exact, () if exactly else self._words.near(words, _CANDIDATES)):
            first, last = self._piece(phrase.first), self._piece(phrase.end - 1)
            pairs = itertools.pairwise(self._pieces[first : last + 1])
            if self._video(first) == self._video(last) and all(follows(*pair) for pair in pairs):
                signs = wording_signs(phrase.likeness, sum(map(len, words)), len(self._words))
                one = Candidate(first, last + 1, signs, True, phrase.likeness == 1)
                found[first, last] = max(found.get((first, last), one), one, key=lambda one: one.signs[0])
            if len(found) == count + _CANDIDATES:
                break
        return list(found.values())

    def _meant(self, question: Question, count: int, allowed: np.ndarray | None) -> list[Candidate]:
        if self._vectors is None:
            return []
        if (vector := _meaning(self._encoder, question.topic)) is None:
            return []
        cosines, telling = self._vectors @ vector, _telling(words := split_words(question.topic))
        if allowed is not None:
            cosines, count = cosines.masked_fill(~torch.from_numpy(allowed), -1), min(count, int(allowed.sum()))
        best, found = cosines.topk(min(count, len(cosines))), []
        for cosine, (first, end) in zip(
            best.values.tolist(), self._passages[best.indices.numpy()].tolist(), strict=True
        ):
            shared, letters = len(self._shared(telling, first, end)), len(words_of(self._pieces[first:end]))
            signs = meaning_signs(cosine, shared, len(telling), letters, breaks_off(words), len(self._words))
            found.append(Candidate(first, end, signs, False))
        return found

    def _with_exact_words(self, quoted: list[list[str]]) -> np.ndarray:
        """Whether each passage holds them all."""
        firsts, ends = self._words.starts[self._passages].T
        allowed = np.ones(len(firsts), bool)
        for words in quoted:
            places = self._words.exact(words)
            allowed &= np.searchsorted(places, firsts) < np.searchsorted(places, ends - len(words), "right")
        return allowed

    def _shared(self, telling: list[str], first: int, end: int) -> list[str]:
        """The passage's own form of each of these words that it has."""
        there = set(self._words.words(*self._words.starts[[first, end]])) - COMMON
        forms = ([other for other in sorted(there) if _same_word(word, other)] for word in telling)
        return [some[0] for some in forms if some]

    def _beside_pictures(self, question: Question, one: Candidate, logit: float) -> float:
        words = split_words(question.topic)
        if one.by_wording and len(words) >= 5:
            return logit
        shared = self._shared(telling := _telling(words), one.first, one.end)
        stray = len(shared) == 1 and self._is_everyday(shared[0])
        stray = stray and (len(telling) > 1 or self._times_said(shared[0], self._video(one.first)) < REPEATED)
        if one.by_wording:
            return min(logit, STRAY) if stray or len(shared) < max(1, len(telling)) else logit
        if len(telling) <= 1 and not shared:  # Only a word akin to it was said, as "babies" to "an infant".
            return min(logit, STRAY)
        if stray and (len(telling) == 1 or like_a_caption(words) or question.exact):
            return min(logit, STRAY)
        return logit - BESIDE_PICTURES * (3 if stray else 1)

    def _is_everyday(self, word: str) -> bool:
        """A name or a term is a word that the sentence encoder must spell out."""
        return self._vectors is None or len(self._encoder.tokens(word)) < 3

    def _times_said(self, word: str, video: int) -> int:
        first, end = np.searchsorted(self._words.places(word), self._words.starts[self._firsts[video : video + 2]])
        return end - first

    def _apart(self, candidates: list[Candidate], logits: list[float]) -> Iterator[Said]:
        """Each of the best stands for those that overlap it."""
        shown: dict[int, list[Said]] = {}
        for index in sorted(range(len(logits)), key=lambda index: (-logits[index], candidates[index].first)):
            video, start, end = self.span(one := candidates[index])
            if all(min(end, other.end) - max(start, other.start) < 0.1 for other in shown.setdefault(video, [])):
                score = 1 / (1 + math.exp(-min(logits[index], SURE)))
                shown[video].append(Said(video, start, end, score, words_of(self._pieces[one.first : one.end])))
                yield shown[video][-1]

    def _piece(self, place: int) -> int:
        return int(self._words.starts.searchsorted(place, "right")) - 1

    def _video(self, piece: int) -> int:
        return int(self._firsts.searchsorted(piece, "right")) - 1


@lru_cache(1024)
def _meaning(encoder: SentenceEncoder, text: str) -> torch.Tensor | None:
    """None unless it is English. The encoder spells other languages out, and finds any two such texts alike."""
    words = text.split()
    english = len(encoder.tokens(text)) <= 1.6 * len(words) + 4 and 2 * sum(map(str.isascii, words)) > len(words)
    return encoder.encode([text])[0].vector if english else None


def _telling(words: list[str]) -> list[str]:
    return [word for word in dict.fromkeys(words[:_LONGEST_PHRASE]) if word not in COMMON]


@lru_cache(1 << 16)
def _same_word(word: str, other: str) -> bool:
    """But for an ending, or a letter or two of a long one."""
    short, long = sorted((word, other), key=len)
    if long.startswith(short) and long[len(short) :] in ("", "s", "es", "d", "ed", "ing"):
        return True
    if short.endswith("y") and long in (f"{short[:-1]}ies", f"{short[:-1]}ied"):
        return True
    return len(short) > 4 and fuzz.ratio(word, other) >= 78
