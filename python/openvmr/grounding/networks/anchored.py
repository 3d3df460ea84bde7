"""The network of the `paper` recipe, with proposals as in CMIN (Zhang et al., SIGIR 2019), where the paper takes them.

Each row is the anchor of one proposal of every length, and each length has its own score and offsets there.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from openvmr.grounding.networks.base import ModelSpec, Proposals
from openvmr.grounding.networks.paper import POSITIVE_IOU, PaperNetwork, PaperSettings, assign_labels
from openvmr.grounding.queries import Queries
from openvmr_ext import pu_negatives

_HALF_WAVES = (0.5, 8.0)  # Over the video, of the slowest and the fastest wave that marks a row's place.
_TIE_BREAK = 1e-4  # Of IoU. Most proposals overlap no label, and the negatives are drawn evenly from those.


@dataclass(frozen=True)
class AnchoredSettings(PaperSettings):
    negatives: Literal["overlap", "score"] = "overlap"  # The negatives are the unlabeled proposals with least of this.


def place_waves(rows: int, width: int) -> Tensor:
    """(rows, width) sines and cosines of each row's place in the video."""
    angles = math.pi * (torch.arange(rows)[:, None] + 0.5) / rows * torch.linspace(*_HALF_WAVES, width // 2)
    return torch.cat([angles.sin(), angles.cos()], 1)


class AnchorHead(nn.Module):
    """A proposal's score is the cosine of its anchor row with the query, as projected for the proposal's length."""

    def __init__(self, settings: AnchoredSettings, spec: ModelSpec) -> None:
        super().__init__()
        self.temperature = settings.temperature
        self.keys = nn.Linear(settings.width, len(spec.lengths) * settings.width)
        self.shifts = nn.Linear(settings.width, len(spec.lengths) * 2)
        nn.init.zeros_(self.shifts.weight)
        nn.init.zeros_(self.shifts.bias)

    def forward(self, rows: Tensor, spans: Tensor, query: Tensor, lengths: Tensor, prior: Any) -> Proposals:
        """`rows` is (T, Q, d), `query` (Q, d), and `spans` (T * K, 1, 2), in the order of rows and then lengths."""
        rows = rows.transpose(0, 1)
        keys = self.keys(query).unflatten(1, (-1, rows.shape[2]))
        logits = (F.normalize(rows, dim=2) @ F.normalize(keys, dim=2).mT).flatten(1) / self.temperature
        spans = spans.transpose(0, 1).float().expand(len(rows), -1, -1)
        valid = torch.ones_like(logits, dtype=torch.bool)  # Videos are resampled, so none is padded.
        return Proposals(spans, logits, valid, self.shifts(rows).reshape(spans.shape), logits)


class AnchoredNetwork(PaperNetwork):
    Settings: ClassVar[Any] = AnchoredSettings
    defaults: ClassVar[dict[str, Any]] = PaperNetwork.defaults | {
        "video_dropout": 0.5,
        "text_dropout": 0.2,
        "least_steps": 12,
    }
    tunable: ClassVar[tuple[str, ...]] = (*PaperNetwork.tunable, "negatives")

    def add_encoders(self, settings: Any, spec: ModelSpec) -> None:
        super().add_encoders(settings, spec)
        self.rows.positions = nn.Parameter(place_waves(spec.rows, settings.width))

    def add_head(self, settings: Any, spec: ModelSpec) -> None:
        self.head: Any = AnchorHead(settings, spec)

    def losses(self, proposals: Proposals, queries: Queries, labels: Tensor) -> dict[str, Tensor]:
        """The PU loss is shown only the positives, and as many proposals that overlap their labels least."""
        if self.settings.pul and self.settings.negatives == "overlap":
            iou, _, best = assign_labels(proposals, labels)
            positive = (iou >= POSITIVE_IOU) | best
            negative = pu_negatives(iou + _TIE_BREAK * torch.rand_like(iou), positive)
            proposals = proposals._replace(valid=positive | negative)
        return super().losses(proposals, queries, labels)
