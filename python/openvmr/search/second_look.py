"""Before a moment is claimed, show its best frame to a vision-language model and weigh what that says."""

import logging
import math
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from openvmr.common.defaults import DEFAULT_ENCODER
from openvmr.common.device import choose_runtime
from openvmr.common.display import printable
from openvmr.common.errors import OpenVMRError
from openvmr.encoders.paired import load_encoder
from openvmr.encoders.wording import as_captions
from openvmr.indexing.tracks import IndexedVideo
from openvmr.scoring import Window
from openvmr.search.viewer import Frame, Viewer

logger = logging.getLogger(__name__)

MAYBE = 0.1  # Under this, the index's no is clear.
MOST_PASSED = 10  # However many moments are asked for, it stops once so many have passed.
STRIKES = 4  # So many moments may fail before the rest, which the index likes less, are given up.
QUESTIONS = ('Does this image show "{}"? Answer yes or no.', "Is it true that {}?\nAnswer yes or no.")
# The weights of `Evidence.features`, from `benchmarks/search/second_look.py --fit`.
ANY_ENCODER = (-1.9, 0.29, 1.83)
WITH_COSINE = (-5.05, 0.1, 1.2, 38.49)
_NOT_ENGLISH = "the second look reads only English"


class Evidence(NamedTuple):
    """The index's `score` for a moment, the logit of yes in the `look` at its best frame, and that frame's `cosine`.

    A cosine means something different for each encoder, so only the default one's is used.
    """

    score: float
    look: float
    cosine: float | None

    def features(self) -> list[float]:
        score = min(max(self.score, 1e-4), 1 - 1e-4)
        return [1.0, math.log(score / (1 - score)), self.look, *([] if self.cosine is None else [self.cosine])]


class NotChecked(Exception):
    """The index's answer stands. The message says why."""


class SecondLook:
    def __init__(self, device: str = "auto") -> None:
        self._device, self._viewer = device, Viewer(choose_runtime(device))
        self._noticed: set[str] = set()
        self._unavailable = False

    def check(
        self, sentence: str, windows: Sequence[tuple[Window, IndexedVideo, np.ndarray]], top: int, threshold: float
    ) -> list[Window]:
        """Rescore the index's windows, each given with its video and that video's row scores. Best first.

        It stops at `top` that pass, at `STRIKES` that fail, or at a clear no. Those that it has not seen keep the
        index's word only if it stopped at `top`, or if more passed than failed.
        """
        if windows[0][0].score <= min(MAYBE, threshold):
            raise NotChecked("the index is sure")
        if not in_latin_letters(sentence):
            raise NotChecked(_NOT_ENGLISH)
        self._load()
        if not self._viewer.is_english(as_captions(sentence)[0]):
            raise NotChecked(_NOT_ENGLISH)
        seen: list[Window] = []
        for window, video, scores in windows:
            passed = sum(one.score > threshold for one in seen)
            if passed == top or len(seen) - passed == STRIKES or window.score <= min(MAYBE, threshold):
                break
            seen.append(replace(window, score=weigh(self._look(sentence, window, video, scores))))
        seen = sorted((replace(one, checked=True) for one in seen), key=lambda one: -one.score)
        passed = sum(one.score > threshold for one in seen)
        ceiling = seen[passed - 1 if passed >= min(top, STRIKES + 1) else -1].score
        return seen + [replace(rest, score=min(rest.score, ceiling)) for rest, _, _ in windows[len(seen) :]]

    def _load(self) -> None:
        """A download that failed is not tried again, or every search would wait for it."""
        if not self._unavailable:
            try:
                self._viewer.model  # noqa: B018
            except (OpenVMRError, OSError) as error:
                self._unavailable = True
                self._notice(error)
        if self._unavailable:
            raise NotChecked("the second look's model could not be loaded")

    def _look(self, sentence: str, window: Window, video: IndexedVideo, scores: np.ndarray) -> Evidence:
        frame, caption, cosine = best_frame(window, video, scores), as_captions(sentence)[0], None
        try:
            look = float(self._viewer.ask([frame], [question.format(caption) for question in QUESTIONS]).mean())
        except (OpenVMRError, OSError) as error:
            self._notice(error)
            raise NotChecked("a frame could not be read") from error
        if video.frames.encoder == DEFAULT_ENCODER:
            query = load_encoder(DEFAULT_ENCODER, self._device).embed_sentences([sentence])[0]
            cosine = float(video.frames.rows[frame.row].float() @ query)
        return Evidence(window.score, look, cosine)

    def _notice(self, error: Exception) -> None:
        if str(error) not in self._noticed:
            self._noticed.add(str(error))
            logger.warning("No second look, so the answer is from the index alone: %s", printable(error))


def in_latin_letters(sentence: str) -> bool:
    letters = filter(str.isalpha, "".join(as_captions(sentence)))
    return all(unicodedata.name(letter, "").startswith("LATIN") for letter in letters)


def best_frame(window: Window, video: IndexedVideo, scores: np.ndarray) -> Frame:
    """The row that matches best; among equals, the one nearest to the middle."""
    timeline = video.frames.timeline
    start, end = timeline.to_rows(np.array([window.start, window.end]))
    first = min(round(start), len(scores) - 1)
    rows = np.arange(first, np.clip(round(end), first + 1, len(scores)))
    return Frame(video.video, timeline.step, int(rows[np.lexsort((abs(rows - rows.mean()), -scores[rows]))[0]]))


def weigh(evidence: Evidence) -> float:
    """The probability that the moment shows the sentence."""
    weights, features = ANY_ENCODER if evidence.cosine is None else WITH_COSINE, evidence.features()
    return 1 / (1 + math.exp(-np.dot(weights, features)))


@cache
def load_second_look(device: str = "auto") -> SecondLook:
    """One for each device. Its model is fetched and loaded when a moment first needs it."""
    return SecondLook(device)
