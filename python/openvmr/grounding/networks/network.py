"""The network that locates a sentence in a video."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from openvmr.grounding.config import ModelSettings, ModelSpec
from openvmr.grounding.networks import layers
from openvmr.grounding.networks.matching import AttentiveMatching, FrameQueryMatching, StatisticsMatching
from openvmr.grounding.networks.proposals import ProposalHead, Proposals
from openvmr.grounding.queries import Queries
from openvmr.grounding.videos import Clips


class EncodedClips(NamedTuple):
    """All that does not depend on the sentence: (V, T, d) rows, (V, m) unit keys for matching, and the clips' sizes."""

    rows: Tensor
    keys: Tensor | None
    lengths: Tensor
    seconds: Tensor

    @classmethod
    def join(cls, parts: Sequence["EncodedClips"]) -> "EncodedClips":
        """One batch of clips that have the same T."""
        rows, keys, lengths, seconds = zip(*parts, strict=True)
        return cls(
            torch.cat(rows), None if keys[0] is None else torch.cat(keys), torch.cat(lengths), torch.cat(seconds)
        )


class Grounding(NamedTuple):
    """`match` is (Q, V): the cosine of each query with each whole video, or None without video-query matching."""

    proposals: Proposals
    match: Tensor | None


class GroundingNetwork(nn.Module):
    """A paired network also sees the untrained search's scores. The content of rows and sentence then enters by
    projections that start at zero, since on little data that is the part that learns its examples by heart.
    """

    def __init__(self, settings: ModelSettings, spec: ModelSpec) -> None:
        super().__init__()
        self.rows = layers.RowEncoder(settings, spec)
        self.text = (layers.WordEncoder if settings.word_gru else layers.SentenceProjection)(settings, spec)
        self.matching: AttentiveMatching | StatisticsMatching | None = None
        if settings.vqm:
            attentive = settings.pooling == "attentive"
            self.matching = (AttentiveMatching if attentive else StatisticsMatching)(settings, spec)
        self.fusion = FrameQueryMatching(settings) if settings.fqm else None
        if spec.text == "paired":
            self.prior_rows = nn.Conv1d(1, settings.width, layers.CONTEXT, padding="same", bias=False)
            nn.init.zeros_(self.rows.project.weight)
            nn.init.zeros_(self.get_parameter("text.project.1.weight"))
        self.head = ProposalHead(settings, spec)

    def fit_inputs(self, rows: Tensor, sentences: Tensor) -> None:
        """Learn the scale of the inputs from samples: (N, D) rows and (Q, S) sentence vectors."""
        self.rows.standardize.fit(rows)
        if isinstance(self.text, layers.SentenceProjection):
            self.text.standardize.fit(sentences)

    def encode(self, clips: Clips) -> EncodedClips:
        rows = self.rows(clips)
        keys = F.normalize(self.matching.videos(clips, rows)) if self.matching else None
        return EncodedClips(rows, keys, clips.lengths, clips.seconds)

    def ground(self, clips: EncodedClips, queries: Queries) -> Grounding:
        query = self.text(queries, clips.seconds[queries.video])
        if self.fusion:
            weighted, asked = self.fusion(clips.rows, queries.video, query)
            fused = weighted + asked
        else:
            fused = clips.rows.index_select(0, queries.video)
        if queries.prior is not None:
            fused = fused + self.prior_rows(4 * queries.prior.rows[:, None]).mT
        proposals = self.head(F.gelu(fused), query.pooled, clips.lengths[queries.video], queries.prior)
        if self.matching is None or clips.keys is None:
            return Grounding(proposals, None)
        return Grounding(proposals, F.normalize(self.matching.queries(queries, query)) @ clips.keys.T)

    def forward(self, clips: Clips, queries: Queries) -> Grounding:
        """Each video is encoded once, however many of the queries are asked of it."""
        return self.ground(self.encode(clips), queries)
