"""What `find`, `serve` and `predict` ask of a scorer, trained or not."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

NOT_IN_VIDEO = "not in this video"


@dataclass(frozen=True)
class Footage:
    """One video as rows of features.

    Attributes:
        rows: (T, D) features of any float type, T >= 1.
        edges: (T + 1,) float64 seconds; row i covers `edges[i]` to `edges[i + 1]`.
    """

    rows: Tensor
    edges: Tensor


@dataclass(frozen=True)
class Window:
    """A span of the `video`-th footage, in seconds.

    `score` lies in [0, 1]. From a calibrated scorer it is the probability that this window on its own shows the
    sentence, so results past the first are shown only where it passes the threshold.
    """

    video: int
    start: float
    end: float
    score: float


@dataclass(frozen=True)
class Ranking:
    """A scorer's answer to one sentence.

    Attributes:
        windows: best first, whatever the probability; at least one.
        row_scores: (sum of T,) how well each row matches, in [0, 1], the videos end to end.
        probability: that the sentence describes something in any of the videos; None without a calibration.
        reason: what to tell the user if the probability is under their threshold.
    """

    windows: list[Window]
    row_scores: Tensor
    probability: float | None
    reason: str = NOT_IN_VIDEO


class Searcher(Protocol):
    """Videos made ready for many sentences."""

    def __call__(self, sentence: str, top_k: int) -> Ranking:
        """Rank at most `top_k` windows across all the videos."""


class Scorer(Hashable, Protocol):
    @property
    def encoder(self) -> str:
        """The paired encoder whose frame embeddings it reads. Raises OpenVMRError if it reads other features."""

    @property
    def stride(self) -> float:
        """Seconds per row at which to index video for it."""

    def prepare(self, videos: Sequence[Footage]) -> Searcher:
        """Do once all the work that does not depend on the sentence."""
