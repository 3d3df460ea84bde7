"""The paper's encoders and losses: a word GRU, and matching with the video and with each row.

Its head ranks a proposal by its mean row, and is kept for saved models. New ones have that of `anchored`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from openvmr.common.errors import OpenVMRError
from openvmr.common.settings import setting
from openvmr.grounding.networks import layers
from openvmr.grounding.networks.base import ModelSettings, ModelSpec, Network, Proposals
from openvmr.grounding.queries import Example, Queries
from openvmr.grounding.videos import Clips
from openvmr.training.batches import VideoCache, mean_over
from openvmr_ext import pu_loss, temporal_iou

POSITIVE_IOU = 0.5
_SCALE_VIDEOS, _SCALE_ROWS = 512, 16  # The sample from which the scale of the features is learnt.


@dataclass(frozen=True)
class PaperSettings(ModelSettings):
    """These values are the default network's. `PaperNetwork.defaults` has the published ones."""

    width: int = setting(64, low=layers.HEADS, high=4096)
    video_dropout: float = setting(0.7, high=0.95)
    text_dropout: float = setting(0.5, high=0.95)
    temperature: float = setting(0.1, low=1e-3)
    fqm: bool = True  # Frame-query matching: each row is weighed by the sentence.
    vqm: bool = True  # Video-query matching: the whole video is compared with the sentence.
    vqm_weight: float = 0.3
    vqm_temperature: float = setting(0.2, low=1e-3)
    pul: bool = True  # Positive-unlabeled learning: a proposal without a label may still be right.
    pu_weight: float = 0.02
    regression_weight: float = 0.7

    def __post_init__(self) -> None:
        if self.width % layers.HEADS:
            raise OpenVMRError(f"The setting width is {self.width}, expected a multiple of {layers.HEADS}.")


class WordEncoder(nn.Module):
    """A bidirectional GRU over word vectors. Gives (Q, d) each: the query q', pooled by attention, and the sum."""

    def __init__(self, settings: PaperSettings, spec: ModelSpec) -> None:
        super().__init__()
        self.dropout = nn.Dropout(settings.text_dropout)
        self.gru = nn.GRU(spec.word_width, settings.width // 2, batch_first=True, bidirectional=True)
        self.pool = layers.AttentivePool(settings.width)

    def forward(self, queries: Queries, seconds: Tensor) -> tuple[Tensor, Tensor]:
        assert queries.words is not None and queries.word_lengths is not None
        words = self.dropout(F.layer_norm(queries.words, queries.words.shape[2:]))
        packed = pack_padded_sequence(words.float(), queries.word_lengths, batch_first=True, enforce_sorted=False)
        with torch.autocast(words.device.type, enabled=False):  # cuDNN would take float16, with no loss scaling.
            states, lengths = pad_packed_sequence(self.gru(packed)[0], batch_first=True)
        real = (torch.arange(states.shape[1]) < lengths[:, None]).to(states.device)
        return self.pool(states, real), states.sum(1)


class AttentiveMatching(nn.Module):
    """Video-query matching as published: the pooled video v' against the pooled query q'."""

    def __init__(self, settings: PaperSettings, spec: ModelSpec) -> None:
        super().__init__()
        self.pool = layers.AttentivePool(settings.width)

    def videos(self, clips: Clips, rows: Tensor) -> Tensor:
        return self.pool(rows, torch.arange(rows.shape[1], device=rows.device) < clips.lengths[:, None])

    def queries(self, queries: Queries, pooled: Tensor) -> Tensor:
        return pooled


class CosineHead(nn.Module):
    """Ranks spans by the cosine of their mean with the query. Work is laid out (P, Q), so shared rows are a copy."""

    def __init__(self, settings: PaperSettings, spec: ModelSpec, width: int | None = None) -> None:
        super().__init__()
        self.spec, self.temperature = spec, settings.temperature
        self.shift = nn.Linear(width or settings.width, 2)
        nn.init.zeros_(self.shift.weight)
        nn.init.zeros_(self.shift.bias)

    def forward(self, rows: Tensor, spans: Tensor, query: Tensor, lengths: Tensor, prior: Any) -> Proposals:
        """`rows` is (T, Q, d), `spans` (P, 1 or Q, 2), `query` (Q, d) and `lengths` (Q,) each video's rows."""
        mean = layers.span_means(rows, spans)
        return self.propose(spans, lengths, mean, query, mean)

    def propose(self, spans: Tensor, lengths: Tensor, mean: Tensor, key: Tensor, hidden: Tensor) -> Proposals:
        logits = ((mean * F.normalize(key)).sum(2) / (mean.norm(dim=2).clamp(min=1e-6) * self.temperature)).T
        first, end = spans.unbind(2)
        each, valid = spans.float().expand(-1, len(key), -1), (end > first) & (end <= lengths)
        return Proposals(each.transpose(0, 1), logits, valid.T, self.shift(hidden).transpose(0, 1), logits)


def matching_loss(match: Tensor, video: Tensor, present: Tensor, temperature: float) -> Tensor:
    """L3: InfoNCE of each present query over the batch's (Q, V) videos. Each video stands in it once."""
    return mean_over(F.cross_entropy(match.float() / temperature, video, reduction="none"), present)


def assign_labels(proposals: Proposals, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For (Q, G, 2) labels padded with [0, 0]: each proposal's best IoU, that label's index, and whether it is
    the best proposal for some label, which makes it positive whatever its IoU.
    """
    overlaps = temporal_iou(proposals.spans, labels) * proposals.valid[..., None]
    iou, nearest = overlaps.max(2)
    best = ((overlaps == overlaps.amax(1, keepdim=True)) & (overlaps > 0)).any(2)
    return iou, nearest, best


class PaperNetwork(Network):
    Settings: ClassVar[Any] = PaperSettings
    defaults: ClassVar[dict[str, Any]] = {
        "width": 128,
        "proposals_per_row": 6,
        "video_dropout": 0.0,
        "text_dropout": 0.0,
        "flow_hidden": 0,
        "wording": False,
        "video_evidence": False,
        "pu_weight": 0.7,
        "epochs": 200,
        "learning_rate": 8e-4,
        "weight_decay": 0.0,
        "averaging": 0.0,
    }
    tunable: ClassVar[tuple[str, ...]] = ("vqm_weight", "vqm_temperature", "pul", "pu_weight", "regression_weight")
    reads_words = True

    def __init__(self, settings: Any, spec: ModelSpec) -> None:
        super().__init__(settings, spec)
        self.add_encoders(settings, spec)
        self.add_head(settings, spec)

    def add_encoders(self, settings: Any, spec: ModelSpec) -> None:
        self.rows = layers.RowEncoder(spec, settings.width, settings.video_dropout, motion=False)
        self.text: nn.Module = WordEncoder(settings, spec)
        self.matching: Any = AttentiveMatching(settings, spec) if settings.vqm else None
        self.fusion = layers.FrameQueryMatching(settings.width, words=True, gated=False) if settings.fqm else None

    def add_head(self, settings: Any, spec: ModelSpec) -> None:
        self.head = CosineHead(settings, spec)

    def begin(self, examples: Sequence[Example], vids: Sequence[str], clips: VideoCache[Clips]) -> None:
        videos = (clips[vid].rows[0] for vid in vids[:_SCALE_VIDEOS])
        self.rows.standardize.fit(torch.cat([rows[torch.randint(len(rows), (_SCALE_ROWS,))] for rows in videos]))

    def encode(self, clips: Clips) -> Clips:
        rows = self.rows(clips)
        keys = F.normalize(self.matching.videos(clips, rows)) if self.matching else rows.new_zeros(len(rows), 0)
        return clips._replace(rows=rows, summary=keys)

    def fuse(self, rows: Tensor, queries: Queries, query: Tensor, word_sum: Tensor | None) -> Tensor:
        return self.fusion(rows, queries.video, query, word_sum) if self.fusion else rows.index_select(0, queries.video)

    def ground(self, clips: Clips, queries: Queries) -> Proposals:
        query, word_sum = self.text(queries, clips.seconds[queries.video])
        rows = F.gelu(self.fuse(clips.rows, queries, query, word_sum)).transpose(0, 1)
        spans = layers.proposal_grid(len(rows), self.spec.lengths, bool(self.spec.rows), rows.device)[:, None]
        match = F.normalize(self.matching.queries(queries, query)) @ clips.summary.T if self.matching else None
        return self.head(rows, spans, query, clips.lengths[queries.video], queries.prior)._replace(match=match)

    def losses(self, proposals: Proposals, queries: Queries, labels: Tensor) -> dict[str, Tensor]:
        settings, (iou, nearest, best) = self.settings, assign_labels(proposals, labels)
        positive, logits = (iou >= POSITIVE_IOU) | best, proposals.cosine_logits.float()
        if settings.pul:
            bce = pu_loss(logits, positive, valid=proposals.valid)
        else:
            bce = mean_over(F.softplus(-logits), positive) + mean_over(F.softplus(logits), proposals.valid & ~positive)

        query, proposal = positive.nonzero(as_tuple=True)
        spans = proposals.spans[query, proposal]
        wanted = (labels[query, nearest[query, proposal]] - spans) / spans.diff()
        errors = F.smooth_l1_loss(proposals.shifts[query, proposal].float(), wanted, reduction="sum")
        terms = {"bce": bce, "regression": errors / max(len(query), 1)}
        total = settings.pu_weight * bce + settings.regression_weight * terms["regression"]
        if proposals.match is not None:
            present = labels.flatten(1).any(1)
            terms["vqm"] = matching_loss(proposals.match, queries.video, present, settings.vqm_temperature)
            total = total + settings.vqm_weight * terms["vqm"]
        return {"loss": total, **terms}
