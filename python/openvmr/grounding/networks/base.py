"""What the trainer and the scorer ask of a network, and what every network is told."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from openvmr.common.settings import check_positive, setting
from openvmr.grounding.queries import Example, Queries, Text, TextKind
from openvmr.grounding.videos import Clips
from openvmr.training.batches import VideoCache
from openvmr.training.loop import Schedule
from openvmr_ext import temporal_nms

# The columns of the evidence of presence: the untrained search's logit, the best window's, and the video's match.
UNTRAINED, BEST_WINDOW, WHOLE_VIDEO = EVIDENCE = range(3)
_MOST_SHIFT = 0.45  # Of a proposal's length, so that a refined one never turns over.

#: From a sentence and how many windows are wanted, to a prior for each (video, first row, end) worth asking, and
#: every row's score.
Shortlister = Callable[[Text, int], tuple[Mapping[tuple[int, int, int], tuple[Tensor, ...]], Tensor]]


@dataclass(frozen=True)
class Training(Schedule):
    """How any network and the flow over sentences are trained. docs/training.md describes each setting."""

    learning_rate: float = setting(4e-3, high=1)
    weight_decay: float = 0.5
    batch_size: int = setting(128, low=1)
    queries_per_video: int = setting(8, low=1)
    least_steps: int = setting(24, low=1)
    drawn_negatives: float = setting(0.0, high=1)
    flow_learning_rate: float = setting(8e-4, high=1)
    uobr: bool = True  # Uncertainty-aware out-of-distribution boundary reasoning: the boundary is a percentile.
    alpha: float = setting(5.0, high=50)
    ibr: bool = True  # In- and out-of-distribution boundary refinement: a loss that widens the gap at the boundary.
    ibr_weight: float = 0.6
    delta: float = setting(0.04, high=1)


@dataclass(frozen=True)
class ModelSettings(Training):
    """What every model is made of, whatever its network."""

    text_encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    rows: int = setting(0, high=1024)
    proposals_per_row: int = setting(14, low=1, high=64)
    nms: float = setting(0.5, high=1)
    ika: bool = True  # In-distribution knowledge acquisition: a flow learns the density of the training sentences.
    flow_layers: int = setting(6, low=1, high=64)
    flow_hidden: int = setting(128, high=8192)
    wording: bool = True
    video_evidence: bool = True


@dataclass(frozen=True)
class ModelSpec:
    """What the data decided.

    Attributes:
        text: where sentence features come from: `text_encoder`, the store's paired encoder, or the user's files.
        rows: what each video is resampled to; 0 keeps its own rows.
        lengths: of the proposals, in those rows.
        stride, window, encoder, joined: of the store that it was trained on.
        longest: the longest training video, in seconds.
        vocabulary: the words of the user's word vectors, if any.
        token_pairs: how many different pairs of tokens the training sentences hold; 0 with no tokenizer.
    """

    feature_width: int
    text: TextKind
    text_width: int
    word_width: int
    rows: int
    lengths: tuple[int, ...]
    stride: float | None
    window: float | None
    encoder: str | None
    longest: float
    vocabulary: tuple[str, ...] = ()
    token_pairs: int = 0
    joined: tuple[str | None, ...] = field(default=(), repr=False)  # Left out of a run's data digest.

    def __post_init__(self) -> None:
        """Check what the weights' shapes do not."""
        check_positive(longest=self.longest, stride=self.stride or 1, window=self.window or 1)
        if not self.lengths or not all(type(size) is int and 0 < size < 2**31 for size in self.lengths):
            raise ValueError(f"lengths should be numbers of rows, found {self.lengths!r:.60}")


class Proposals(NamedTuple):
    """P proposals for each of Q queries, in rows.

    Attributes:
        spans: (Q, P, 2) starts and ends.
        logits: (Q, P) what they are ranked by.
        valid: (Q, P) those that lie inside the video.
        shifts: (Q, P, 2) how far start and end should move, in proposal lengths.
        cosine_logits: (Q, P) the cosine with the query over the temperature, for a loss that trains it.
        match: (Q, V) the cosine of each query with each whole video, if the network has one.
    """

    spans: Tensor
    logits: Tensor
    valid: Tensor
    shifts: Tensor = torch.zeros(())
    cosine_logits: Tensor = torch.zeros(())
    match: Tensor | None = None

    def best(self, lengths: Tensor, threshold: float, top_k: int) -> tuple[Tensor, Tensor]:
        """Refine, keep inside the (Q,) `lengths`, and pick: (Q, K, 2) spans and (Q, K) logits, -inf at padding."""
        moved = self.spans + self.shifts.float().clamp(-_MOST_SHIFT, _MOST_SHIFT) * self.spans.diff()
        refined, logits = moved.clamp(min=0).minimum(lengths[:, None, None]), self.logits.float()
        picks = temporal_nms(refined, logits, threshold, min(top_k, logits.shape[1]), valid=self.valid)
        index = picks.clamp(min=0)
        picked = refined.take_along_dim(index[..., None], 1)
        return picked, logits.gather(1, index).masked_fill(picks < 0, -torch.inf)


class Network(nn.Module):
    """Locates sentences in videos. A subclass builds its layers in `__init__`, and writes `ground` and `losses`."""

    Settings: ClassVar[Any] = ModelSettings  # A frozen dataclass, which a subclass extends with settings of its own.
    defaults: ClassVar[dict[str, Any]] = {}  # Where its recipe departs from the defaults of `Settings`.
    tunable: ClassVar[tuple[str, ...]] = ()  # Those of its own settings that fine-tuning may change.
    zero_shot: ClassVar[bool] = False  # It answers before training, from the store's own rows and text tower.
    reads_words = False  # It needs `Queries.words`.
    inherits_presence = False  # Its UNTRAINED evidence is a calibrated logit already.
    rejects_unfamiliar = True  # Otherwise its UNTRAINED evidence holds for any sentence.
    piece_rows = 0  # If videos keep their own rows, longer ones are searched in pieces of this many.
    studies: ClassVar[bool] = False  # It is trained on what `study` returns, and needs no choice of epoch.

    def __init__(self, settings: Any, spec: ModelSpec) -> None:
        super().__init__()
        self.settings, self.spec = settings, spec

    def encode(self, clips: Clips) -> Clips:
        """The work that all queries of a video share, which a search does once. It may replace rows and summary."""
        return clips

    def ground(self, clips: Clips, queries: Queries) -> Proposals:
        raise NotImplementedError

    def losses(self, proposals: Proposals, queries: Queries, labels: Tensor) -> dict[str, Tensor]:
        """Scalars to log, of which `loss` is minimised. `labels` are (Q, G, 2) rows, padded with [0, 0]."""
        raise NotImplementedError

    def forward(self, clips: Clips, queries: Queries) -> Proposals:
        return self.ground(self.encode(clips), queries)

    def locate(self, clips: Clips, queries: Queries, top_k: int) -> tuple[Tensor, ...]:
        """(Q, K, 2) spans in the clip's rows, (Q, K) logits with -inf at padding, and (Q, EVIDENCE) of presence.

        A fourth result, if there is one, is (Q, T) each row's saliency in [0, 1].
        """
        proposals = self.ground(clips, queries)
        spans, logits = proposals.best(clips.lengths[queries.video], self.settings.nms, top_k)
        evidence = logits.new_zeros(len(logits), len(EVIDENCE))
        evidence[:, BEST_WINDOW] = logits[:, 0]
        if proposals.match is not None:
            evidence[:, WHOLE_VIDEO] = proposals.match.gather(1, queries.video[:, None])[:, 0]
        return spans, logits, evidence

    def shortlister(self, videos: Sequence[Tensor], steps: Sequence[float]) -> Shortlister | None:
        """A first look at (T, D) videos of `steps` seconds a row, whose priors come back as `Queries.prior`.

        With none, all are asked.
        """

    def study(
        self, train: list[Example], held_out: list[Example], clips: VideoCache[Clips]
    ) -> tuple[list[Example], list[Example]]:
        """If it `studies`: examples whose priors hold all that it needs, so that it is trained without clips."""
        raise NotImplementedError

    def begin(self, examples: Sequence[Example], vids: Sequence[str], clips: VideoCache[Clips]) -> None:
        """Set what has a closed form, before a new network is trained. `vids` are the videos, shuffled."""

    def save(self, folder: Path) -> None:
        """Write what the network needs beside its weights."""

    def load(self, folder: Path | None, inherits_presence: bool = False) -> None:
        """Read what `save` wrote. A new network has no `folder`, and finds those things elsewhere."""
