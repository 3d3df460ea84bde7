"""What a trained model is made of: the settings that a user may choose, and what the data decided."""

from dataclasses import dataclass
from typing import Literal

from openvmr.common.settings import check_positive, setting

HEADS = 4

TextKind = Literal["sentence", "paired", "features"]


@dataclass(frozen=True)
class ModelSettings:
    """The defaults are the default recipe's. docs/training.md describes each."""

    text_encoder: str = "sentence-transformers/all-MiniLM-L6-v2"
    paired: bool = True
    word_gru: bool = False
    rows: int = setting(0, high=1024)
    width: int = setting(64, low=HEADS, high=4096)
    proposals_per_row: int = setting(14, low=1, high=64)
    video_dropout: float = setting(0.7, high=0.95)
    text_dropout: float = setting(0.5, high=0.95)
    motion: bool = True
    pooling: Literal["statistics", "attentive"] = "statistics"
    quality: bool = True
    vqm: bool = True
    fqm: bool = True
    temperature: float = setting(0.1, low=1e-3)
    nms: float = setting(0.5, high=1)
    ika: bool = True
    flow_layers: int = setting(6, low=1, high=64)
    flow_hidden: int = setting(128, high=8192)
    wording: bool = True
    video_evidence: bool = True


@dataclass(frozen=True)
class ModelSpec:
    """
    Attributes:
        text: where sentence features come from: `text_encoder`, the store's paired encoder, or the user's files.
        rows: what each video is resampled to; 0 keeps its own rows.
        lengths: of the proposals, in those rows.
        stride, window, encoder: of the store that it was trained on.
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

    def __post_init__(self) -> None:
        """Check what the weights' shapes do not."""
        check_positive(longest=self.longest, stride=self.stride or 1, window=self.window or 1)
        if not self.lengths or not all(type(size) is int and 0 < size < 2**31 for size in self.lengths):
            raise ValueError(f"lengths should be numbers of rows, found {self.lengths!r:.60}")
