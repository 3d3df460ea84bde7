"""The paired network: it starts as the untrained search of the store's own encoder, and learns a correction."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from openvmr.common.errors import OpenVMRError
from openvmr.formats.checkpoints import read_tensors
from openvmr.grounding.networks.base import UNTRAINED, ModelSpec, Proposals, Shortlister
from openvmr.grounding.networks.default import QUALITY_WIDTH, DefaultNetwork, DefaultSettings, QualityHead
from openvmr.grounding.networks.prior.matcher import Matcher
from openvmr.grounding.queries import Queries, Text
from openvmr.grounding.videos import Clips
from openvmr.untrained.calibration import find_calibration
from openvmr_ext import temporal_iou

UNTRAINED_FILE = "untrained.safetensors"
_WINDOWS = 10  # The fewest that the untrained search is asked for.
_CONTEXT = 7  # Rows of its scores that each row sees.
_SLOPE = 12.0  # The logit that a proposal loses for sharing nothing with one of its windows.
_COSINE_SCALE = 50.0  # From an uncalibrated encoder's cosines to something like logits.
_ROW_SCALE, _LOGIT_SCALE = 4, 1 / 4  # These bring its row scores and logits to about unit size.


class Prior(NamedTuple):
    """The untrained search's answer in one video, or with a leading axis in a batch: (T,) each row's match, (K, 2)
    windows in rows, padded with [0, 0], their (K,) logits, and the logit that the sentence is there.
    """

    rows: Tensor
    spans: Tensor
    logits: Tensor
    presence: Tensor


class PriorHead(QualityHead):
    """Ranks the untrained search's windows and the grid by their nearness to those, plus what it learns."""

    def __init__(self, settings: DefaultSettings, spec: ModelSpec) -> None:
        super().__init__(settings, spec)
        self.prior = nn.Linear(3, QUALITY_WIDTH, bias=False)
        nn.init.zeros_(self.score.weight)
        nn.init.zeros_(self.score.bias)

    def forward(self, rows: Tensor, spans: Tensor, query: Tensor, lengths: Tensor, prior: Prior) -> Proposals:
        parts, groups = self.parts(rows), (prior.spans.transpose(0, 1), spans)
        own, grid = (self.rank(parts, group, query, lengths, *self._nearest(group, prior)) for group in groups)
        pairs: Any = zip(own, grid, strict=True)
        return Proposals._make(None if pair[0] is None else torch.cat(pair, 1) for pair in pairs)

    def _nearest(self, spans: Tensor, prior: Prior) -> tuple[Tensor, Tensor]:
        """(P, Q) logits that peak at the untrained windows, and what the hidden layer is told of the nearest."""
        overlaps = temporal_iou(spans.float().expand(-1, len(prior.spans), -1).transpose(0, 1), prior.spans.float())
        offered = prior.logits.masked_fill(~prior.spans.any(2), -1e4)  # Padding is never the nearest.
        logits, nearest = (offered[:, None] - _SLOPE * (1 - overlaps)).max(2, keepdim=True)
        below_best = logits - offered.amax(1)[:, None, None]
        features = torch.cat([overlaps.gather(2, nearest), _LOGIT_SCALE * logits, _LOGIT_SCALE * below_best], 2)
        return logits[..., 0].T, self.prior(features.transpose(0, 1))


class PairedNetwork(DefaultNetwork):
    """Rows and sentence enter by projections that start at zero: on little data, they learn the examples by heart."""

    defaults: ClassVar[dict[str, Any]] = {
        "vqm": False,
        "nms": 0.1,
        "quality_iou": 1.0,
        "regression_weight": 0.0,
        "learning_rate": 5e-3,
        "weight_decay": 0.05,
        "width": 32,
        "epochs": 12,
        "patience": 4,
        "drawn_negatives": 0.5,
    }
    zero_shot = True

    def add_head(self, settings: DefaultSettings, spec: ModelSpec) -> None:
        if spec.feature_width != spec.text_width:
            raise OpenVMRError(
                f"The features have {spec.feature_width} channels, but {spec.encoder}, which store.json names, "
                f"gives {spec.text_width}. Mend store.json, or add the setting paired=false."
            )
        self.prior_rows = nn.Conv1d(1, settings.width, _CONTEXT, padding="same", bias=False)
        nn.init.zeros_(self.rows.project.weight)
        nn.init.zeros_(self.get_parameter("text.project.1.weight"))
        self.head = PriorHead(settings, spec)

    def fuse(self, rows: Tensor, queries: Queries, query: Tensor, word_sum: Tensor | None) -> Tensor:
        scores = _ROW_SCALE * queries.prior.rows[:, None]
        return super().fuse(rows, queries, query, word_sum) + self.prior_rows(scores).mT

    def locate(self, clips: Clips, queries: Queries, top_k: int) -> tuple[Tensor, Tensor, Tensor]:
        spans, logits, evidence = super().locate(clips, queries, top_k)
        evidence[:, UNTRAINED] = queries.prior.presence
        return spans, logits, evidence

    def shortlister(self, videos: Sequence[Tensor], steps: Sequence[float]) -> Shortlister:
        reel, offsets = self.matcher.prepare(videos), [0, *itertools.accumulate(map(len, videos))]

        def shortlist(text: Text, top_k: int) -> tuple[dict[tuple[int, int, int], Prior], Tensor]:
            match = self.matcher.match(reel, text.vector, max(top_k, _WINDOWS))
            logits, presence = match.logits, match.presence
            if presence is None:
                logits, presence = _COSINE_SCALE * (logits - logits[0]), _COSINE_SCALE * logits[0]
            priors = {}
            for video in match.video.unique().tolist():
                own, rows = match.video == video, match.row_scores[offsets[video] : offsets[video + 1]]
                priors[video, 0, len(rows)] = Prior(rows, match.spans[own], logits[own], presence)
            return priors, match.row_scores

        return shortlist

    def save(self, folder: Path) -> None:
        self.matcher.save(folder / UNTRAINED_FILE)

    def load(self, folder: Path | None, inherits_presence: bool = False) -> None:
        if folder is None:
            file = find_calibration(self.spec.encoder or "")
            self.matcher = Matcher(file if file and read_tensors(file)[1].get("version") == "1" else None)
        else:
            self.matcher = Matcher(folder / UNTRAINED_FILE if inherits_presence else None)
        self.inherits_presence = self.matcher.calibration is not None
