"""The task of locating sentences: its examples, batches and validation."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from openvmr.grounding.networks.base import WHOLE_VIDEO, Network
from openvmr.grounding.queries import Example, Queries, join_queries
from openvmr.grounding.videos import Clips, join_clips
from openvmr.metrics.moments import IOUS
from openvmr.metrics.ranking import auroc
from openvmr.training.batches import VideoCache
from openvmr_ext import temporal_iou

_MOST_PASSES = 12  # Over a small dataset, in one epoch.
_SHORT = 16  # Videos of fewer rows are batched with those of this many.
BATCH_ROWS = 1 << 15  # Queries times rows: long videos make smaller batches, so that memory stays bounded.


def plan_batches(examples: Sequence[Example], batch_size: int, per_video: int) -> list[list[Example]]:
    """Random batches of videos of like length, in which up to `per_video` queries at a time share a video."""
    by_video: dict[str, list[Example]] = {}
    for index in torch.randperm(len(examples)).tolist():
        by_video.setdefault(examples[index].vid, []).append(examples[index])
    groups = [own[at : at + per_video] for own in by_video.values() for at in range(0, len(own), per_video)]
    by_length: dict[int, list[Example]] = {}
    for index in torch.randperm(len(groups)).tolist():
        by_length.setdefault(max(groups[index][0].rows, _SHORT).bit_length(), []).extend(groups[index])
    batches = []
    for alike in by_length.values():
        size = max(1, min(batch_size, BATCH_ROWS // max(example.rows for example in alike)))
        count = -(-len(alike) // size)
        batches += [alike[part * len(alike) // count : (part + 1) * len(alike) // count] for part in range(count)]
    return [batches[index] for index in torch.randperm(len(batches)).tolist()]


@dataclasses.dataclass
class GroundingTask:
    network: Network
    device: torch.device
    clips: VideoCache[Clips]
    train: Sequence[Example]
    held_out: Sequence[Example]
    chooses: bool = True  # Whether the held-out examples choose the epoch that is kept.

    def plan(self, epoch: int) -> list[list[Example]]:
        """A small dataset is gone through several times an epoch, so that its epochs and patience mean something."""
        recipe = self.network.settings
        batches: list[list[Example]] = []
        for _ in range(_MOST_PASSES):
            if len(batches) < recipe.least_steps:
                batches += plan_batches(self.train, recipe.batch_size, recipe.queries_per_video)
        return batches

    def _load(self, batch: Sequence[Example]) -> tuple[Any, Queries, Tensor]:
        vids = {vid: index for index, vid in enumerate(dict.fromkeys(example.vid for example in batch))}
        texts, videos, priors = zip(*((e.text, vids[e.vid], e.prior) for e in batch), strict=True)
        queries = join_queries(texts, videos, priors, words=self.network.reads_words, device=self.device)
        labels = pad_sequence([example.labels for example in batch], batch_first=True)
        clips = None if self.network.studies else join_clips([self.clips[vid] for vid in vids]).to(self.device)
        return clips, queries, labels.to(self.device)

    def losses(self, module: nn.Module, batch: Sequence[Example]) -> dict[str, Tensor]:
        clips, queries, labels = self._load(batch)
        return self.network.losses(module(clips, queries), queries, labels)

    @torch.no_grad()
    def examine(self, network: Network) -> tuple[list[Example], Tensor, Tensor]:
        """The held-out examples, the (N,) IoU of the best window of each, and its (N, EVIDENCE) of presence."""
        batches, ious, evidence = plan_batches(self.held_out, network.settings.batch_size, len(self.held_out)), [], []
        for clips, queries, labels in map(self._load, batches):
            spans, _, found, *_ = network.locate(clips and network.encode(clips), queries, top_k=1)
            ious.append(temporal_iou(spans, labels).amax(2)[:, 0])
            evidence.append(found)
        return [example for batch in batches for example in batch], torch.cat(ious).cpu(), torch.cat(evidence).cpu()

    def validate(self, module: Network) -> dict[str, float]:
        """The score is the mean of R1 at three IoUs and mIoU, plus half the matching's AUROC above chance."""
        if not self.held_out:
            return {}
        examples, ious, evidence = self.examine(module)
        present = torch.tensor([example.present for example in examples])
        figures = {f"R1@{iou}": 100 * float((ious[present] >= iou).double().mean()) for iou in IOUS}
        figures["mIoU"] = 100 * float(ious[present].mean())
        score = sum(figures.values()) / len(figures)
        match = evidence[:, WHOLE_VIDEO]
        separation = auroc(match[present].numpy(), match[~present].numpy())
        if separation is not None and match.any() and module.settings.video_evidence:
            figures["AUROC"] = 100 * separation
            score += (figures["AUROC"] - 50) / 2
        return {**figures, "score": score} if self.chooses else figures
