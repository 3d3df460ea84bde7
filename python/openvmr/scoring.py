"""What `find`, `serve` and `predict` ask of a scorer, trained or not."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from torch import Tensor

from openvmr.common.errors import OpenVMRError
from openvmr.formats.stores.features import FeatureStore
from openvmr.indexing.tracks import Footage, TrackMaker

NOT_IN_VIDEO, NOT_IN_VIDEOS, NOT_IN_READ = "not in this video", "not in these videos", "not in what could be read"


@dataclass(frozen=True)
class Query:
    """Words, (H, W, 3) uint8 pictures or both, less what the sentences `without` describe.

    `qid` is the annotation row's, by which precomputed text features are found.
    """

    words: str = ""
    pictures: tuple[np.ndarray, ...] = ()
    without: tuple[str, ...] = ()
    qid: int | str | None = None

    def only_words(self) -> str:
        """For a scorer that reads nothing else."""
        if self.pictures or self.without:
            raise OpenVMRError("this search reads only a sentence: it takes no pictures, and nothing to leave out")
        return self.words


@dataclass(frozen=True)
class Window:
    """A span of the `video`-th footage, in seconds.

    `score` lies in [0, 1]. From a calibrated scorer it is the probability that this window on its own shows the
    sentence, so results past the first are shown only where it passes the threshold. A second look has weighed the
    `checked` ones.
    """

    video: int
    start: float
    end: float
    score: float
    checked: bool = False


@dataclass(frozen=True)
class Ranking:
    """A scorer's answer to one query.

    Attributes:
        windows: best first, whatever the probability; at least one, unless `without` leaves nothing.
        row_scores: (sum of T,) how well each row of frames matches, in [0, 1], the videos end to end.
        probability: that the query describes something in any of the videos; None without a calibration.
        reason: what to tell the user if the probability is under their threshold.
        familiarity: from a trained model, below 0 for a kind of sentence that it was not trained on.
    """

    windows: list[Window]
    row_scores: Tensor
    probability: float | None
    reason: str = NOT_IN_VIDEO
    familiarity: float | None = None


class Searcher(Protocol):
    """Videos made ready for many queries."""

    def rank(self, queries: Sequence[Query], top: int) -> list[Ranking]:
        """For each query, at most `top` windows across all the videos."""


class Scorer(Hashable, Protocol):
    @property
    def tracks(self) -> Sequence[TrackMaker]:
        """What to index for it. Raises OpenVMRError if it reads features that cannot be made from video."""

    def check(self, store: FeatureStore) -> int | None:
        """Refuse a store that it cannot read. Returns the width that the features must have, if that is known."""

    def foresee(self, queries: Sequence[Query]) -> None:
        """Encode together the queries that will be asked of one video after another."""

    def prepare(self, videos: Sequence[Footage]) -> Searcher:
        """Do once all the work that does not depend on the query."""
