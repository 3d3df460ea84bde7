"""A scene and a sentence, boiled down to the few numbers that the head is given."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from openvmr.grounding.networks.base import ModelSpec
from openvmr.grounding.networks.recall.head import PLACES
from openvmr.grounding.networks.recall.memory import ANYWHERE, INSIDE, PARTS, Kernel, Memory
from openvmr.grounding.networks.recall.mistakes import Mistakes
from openvmr.grounding.queries import Queries
from openvmr.grounding.videos import MOTION_WIDTH, STATISTICS, Clips

_KINDS, _KIND_GAIN = 64, 3.0  # Features of the sentence.
SENTENCE_WIDTH = _KINDS + 2
RECALLED = PLACES + MOTION_WIDTH + INSIDE  # The channel of a row's likeness to labelled moments.
_PEAK_ROWS, _SCENE_GAIN = 3, 30.0  # The second brings a scene's likeness to the size of the other cues.
_USUAL_SHARE = 0.2  # Of a scene's rows, that lie in the moment.
_LIMIT = 8.0  # Of any channel: a labelled moment itself is recalled far more strongly than its like.


class Reading(NamedTuple):
    """Of Q sentences, each in a scene of up to T rows.

    Attributes:
        channels: (Q, T, C) for each row.
        sentence: (Q, SENTENCE_WIDTH) its kind and length.
        cues: (Q, F) of presence.
        lengths: (Q,) each scene's rows.
        terms, windows, logits, shown: what holds before the head has learnt anything, as in `Prior`.
    """

    channels: Tensor
    sentence: Tensor
    cues: Tensor
    lengths: Tensor
    terms: Tensor
    windows: Tensor
    logits: Tensor
    shown: Tensor

    def one(self, index: int) -> "Reading":
        return Reading._make(part[index] for part in self._replace(channels=self.channels.half()))


class Reader(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec, self.paired = spec, spec.text == "paired"
        self.memory, self.kinds = Memory(spec.feature_width, spec.text_width), Kernel(spec.text_width, _KINDS)
        self.mistakes = Mistakes(spec.feature_width, spec.text_width)
        matches = 3 * self.paired
        self.channels = PLACES + MOTION_WIDTH + PARTS + 2 * matches
        self.cues = 2 * STATISTICS + 2 * (2 + matches)

    def unit(self, rows: Tensor) -> Tensor:
        return F.normalize(rows, dim=-1) if self.paired else rows

    def encode(self, clips: Clips) -> Clips:
        return self.memory.encode(clips._replace(rows=self.unit(clips.rows)))

    def template(self, vector: Tensor) -> Tensor:
        """(D,) what the unit rows of a sentence's moments are expected to resemble."""
        return self.memory(vector[None].to(self.memory.count.device))[0, ANYWHERE] * self.memory.standardize.scale

    @torch.no_grad()
    def forward(self, clips: Clips, queries: Queries, weights: Tensor | None = None) -> Reading:
        """`clips` are encoded. `weights` stand in for the memory's own."""
        video, prior, recalled = queries.video, queries.prior, self.memory(queries.vectors, weights)
        rows, lengths = clips.rows[video], clips.lengths[video]
        real = (torch.arange(rows.shape[1], device=rows.device) < lengths[:, None])[:, None]
        maps = recalled[:, : ANYWHERE + 1] @ rows.mT
        if self.paired:
            maps = torch.cat([maps, prior.heights[:, None], self._matches(rows, queries.vectors)], 1)
        means = (maps * real).sum(2, keepdim=True) / real.sum(2, keepdim=True)
        centred = ((maps - means) * real).clamp(-_LIMIT, _LIMIT)
        matches = centred[:, ANYWHERE + 1 :]
        spread = (matches.square().sum(2, keepdim=True) / real.sum(2, keepdim=True)).sqrt() + 0.1
        whole = prior.whole if self.paired else torch.full_like(lengths, bool(self.spec.rows))
        places = _places(lengths, rows.shape[1]) * whole[:, None, None]
        channels = torch.cat([places, clips.motion[video].mT, centred[:, :PARTS], matches, matches / spread], 1) * real

        terms, windows, logits, shown = self._start(clips, queries)
        judged = torch.cat([centred[:, INSIDE, None], maps[:, ANYWHERE:]], 1)
        peaks = judged.masked_fill(~real, -torch.inf).topk(min(_PEAK_ROWS, rows.shape[1])).values
        scene = (recalled[:, ANYWHERE + 1 :] * clips.summary[video]).sum(2) * _SCENE_GAIN
        cosines = scene / (_SCENE_GAIN * recalled[:, ANYWHERE + 1 :].norm(dim=2) + 1)
        cues = [
            scene,
            _SCENE_GAIN / 10 * cosines,
            peaks.nan_to_num(neginf=torch.nan).nanmean(2),
            means[:, ANYWHERE:, 0],
        ]
        cues.append(logits.amax(1, keepdim=True))
        sentence = self._sentence(queries, clips.seconds[video])
        return Reading(channels.mT, sentence, torch.cat(cues, 1), lengths, terms, windows, logits, shown)

    def _start(self, clips: Clips, queries: Queries) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The untrained search's terms, windows, logits and row scores; without it, ones that say nothing."""
        if (prior := queries.prior) is None:
            count, rows, zeros = len(queries.video), clips.rows.shape[1], clips.rows.new_zeros
            return zeros(count, rows + 1, 4), zeros(count, 1, 2), zeros(count, 1), zeros(count, rows) + _USUAL_SHARE
        logits = prior.logits - self.mistaken(clips, queries, prior.windows)
        return prior.terms, prior.windows, logits.masked_fill(~prior.windows.any(2), -torch.inf), prior.shown

    def looks(self, rows: Tensor, lengths: Tensor, spans: Tensor) -> Tensor:
        """(Q, K, D) how (Q, K, 2) spans differ from their scenes' (Q, T, D) encoded rows."""
        at = torch.arange(rows.shape[1], device=rows.device)
        inside = (spans[..., 1:].minimum(at + 1) - spans[..., :1].maximum(at)).clamp(min=0).float()
        scene = (at < lengths[:, None, None]) / lengths[:, None, None]
        return self.memory.within((F.normalize(inside, 1, 2) - scene) @ rows)

    def note_mistake(self, scene: Clips, vector: Tensor, span: Tensor) -> None:
        self.mistakes.add(vector - self.kinds.centre / 2, self.looks(scene.rows, scene.lengths, span[None, None])[0, 0])

    def mistaken(self, clips: Clips, queries: Queries, spans: Tensor) -> Tensor | float:
        """(Q, K) the logits that spans lose for repeating one that was labelled wrong."""
        if not self.mistakes.any:
            return 0.0
        looks = self.looks(clips.rows[queries.video], clips.lengths[queries.video], spans)
        return self.mistakes(queries.vectors - self.kinds.centre / 2, looks)

    def _matches(self, rows: Tensor, vectors: Tensor) -> Tensor:
        """(Q, 2, T) the paired encoder's match, measured from the usual row and sentence: plain, and whitened."""
        asked, units = F.normalize(vectors - self.kinds.centre), 1 / self.memory.standardize.scale
        plain = rows @ (asked * units / units.square().mean().sqrt())[..., None]
        whitened = F.normalize(self.memory.across(rows), dim=2) @ F.normalize(self.memory.across(asked))[..., None]
        return torch.cat([plain, whitened * rows.shape[2] ** 0.5], 2).mT

    def _sentence(self, queries: Queries, seconds: Tensor) -> Tensor:
        """Where videos are resampled, a sentence's length and the video's tell how many rows a moment may have."""
        sizes = torch.stack(
            [queries.word_counts.clamp(1, 100) / 16, (2 * seconds / self.spec.longest).clamp(0.02, 3)], 1
        )
        return torch.cat([_KIND_GAIN * self.kinds(queries.vectors), 2 * sizes.log() * bool(self.spec.rows)], 1)


def _places(lengths: Tensor, rows: int) -> Tensor:
    """(Q, PLACES, T) how late a row is, how central, and how near to each end."""
    row = torch.arange(rows, device=lengths.device).expand(len(lengths), -1)
    share, left = (row + 0.5) / lengths[:, None], (lengths[:, None] - 1 - row).clamp(min=0)
    return torch.stack([2 * share - 1, (torch.pi * share).sin(), (-row / 2).exp(), (-left / 2).exp()], 1)
