"""The task of locating sentences: its examples, batches and validation."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from openvmr.grounding.model import Located, TrainedModel
from openvmr.grounding.networks.losses import grounding_losses
from openvmr.grounding.networks.matching import StatisticsMatching
from openvmr.grounding.networks.network import GroundingNetwork
from openvmr.grounding.queries import Prior, Queries, Text, join_queries
from openvmr.grounding.recipes import Recipe
from openvmr.grounding.videos import Clips, join_clips
from openvmr.metrics.moments import IOUS
from openvmr.metrics.ranking import auroc
from openvmr.training.batches import VideoCache
from openvmr_ext import temporal_iou

_SCALE_VIDEOS, _SCALE_ROWS = 512, 16
_MATCHING_VIDEOS = 2048
_MOST_PASSES = 12
BATCH_ROWS = 1 << 15  # Queries times rows: long videos make smaller batches, so that memory stays bounded.


class Example(NamedTuple):
    """A sentence and a video of `rows` model rows. `labels` is (G, 2) in those rows; for a negative, [[0, 0]]."""

    vid: str
    rows: int
    text: Text
    labels: Tensor
    prior: Prior | None = None

    @property
    def present(self) -> bool:
        return bool(self.labels[0, 1] > 0)


def plan_batches(examples: Sequence[Example], batch_size: int, per_video: int) -> list[list[Example]]:
    """Random batches of videos of like length, in which up to `per_video` queries at a time share a video."""
    by_video: dict[str, list[Example]] = {}
    for index in torch.randperm(len(examples)).tolist():
        by_video.setdefault(examples[index].vid, []).append(examples[index])
    groups = [own[at : at + per_video] for own in by_video.values() for at in range(0, len(own), per_video)]
    by_length: dict[int, list[Example]] = {}
    for index in torch.randperm(len(groups)).tolist():
        by_length.setdefault(max(groups[index][0].rows, 16).bit_length(), []).extend(groups[index])
    batches = []
    for alike in by_length.values():
        size = max(1, min(batch_size, BATCH_ROWS // max(example.rows for example in alike)))
        count = -(-len(alike) // size)
        batches += [alike[part * len(alike) // count : (part + 1) * len(alike) // count] for part in range(count)]
    return [batches[index] for index in torch.randperm(len(batches)).tolist()]


@dataclasses.dataclass
class GroundingTask:
    model: TrainedModel
    recipe: Recipe
    clips: VideoCache[Clips]
    train: Sequence[Example]
    held_out: Sequence[Example]

    def fit_inputs(self) -> None:
        """Set what has a closed form, from a sample of the training videos."""
        network, vids = self.model.network, list(dict.fromkeys(example.vid for example in self.train))
        vids = [vids[index] for index in torch.randperm(len(vids)).tolist()]
        videos = (self.clips[vid].rows[0] for vid in vids[:_SCALE_VIDEOS])
        sample = torch.cat([rows[torch.randint(len(rows), (_SCALE_ROWS,))] for rows in videos])
        network.fit_inputs(sample, torch.stack([example.text.vector for example in self.train]))
        if isinstance(network.matching, StatisticsMatching):
            index = {vid: position for position, vid in enumerate(vids[:_MATCHING_VIDEOS])}
            pairs = [example for example in self.train if example.present and example.vid in index]
            summaries = torch.cat([self.clips[vid].summary for vid in index])
            sentences = torch.stack([example.text.vector for example in pairs])
            network.matching.fit(summaries, sentences, torch.tensor([index[example.vid] for example in pairs]))

    def plan(self, epoch: int) -> list[list[Example]]:
        """A small dataset is gone through several times an epoch, so that its epochs and patience mean something."""
        batches: list[list[Example]] = []
        for _ in range(_MOST_PASSES):
            if len(batches) < self.recipe.least_steps:
                batches += plan_batches(self.train, self.recipe.batch_size, self.recipe.queries_per_video)
        return batches

    def _load(self, batch: Sequence[Example]) -> tuple[Clips, Queries, Tensor]:
        device = self.model.device
        vids = {vid: index for index, vid in enumerate(dict.fromkeys(example.vid for example in batch))}
        texts, priors = [e.text for e in batch], [e.prior for e in batch if e.prior is not None]
        queries = join_queries(texts, [vids[e.vid] for e in batch], priors, words=self.recipe.word_gru, device=device)
        labels = pad_sequence([example.labels for example in batch], batch_first=True)
        return join_clips([self.clips[vid] for vid in vids]).to(device), queries, labels.to(device)

    def losses(self, module: nn.Module, batch: Sequence[Example]) -> dict[str, Tensor]:
        clips, queries, labels = self._load(batch)
        return grounding_losses(module(clips, queries), queries.video, labels, self.recipe)

    def _located(self, network: GroundingNetwork) -> Iterator[tuple[Sequence[Example], Located, Tensor]]:
        for batch in plan_batches(self.held_out, self.recipe.batch_size, len(self.held_out)):
            clips, queries, labels = self._load(batch)
            yield batch, self.model.locate(network(clips, queries), queries, clips.lengths, top_k=1), labels

    @torch.no_grad()
    def examine(self, network: GroundingNetwork) -> tuple[list[Example], Tensor, Tensor]:
        """The held-out examples, the (N,) IoU of the best window of each, and its (N, EVIDENCE) of presence."""
        examples: list[Example] = []
        ious, evidence = [], []
        for batch, located, labels in self._located(network):
            examples += batch
            ious.append(temporal_iou(located.spans, labels).amax(2)[:, 0])
            evidence.append(located.evidence)
        return examples, torch.cat(ious).cpu(), torch.cat(evidence).cpu()

    def validate(self, module: GroundingNetwork) -> dict[str, float]:
        """The score is the mean of R1 at three IoUs and mIoU, plus half the matching's AUROC above chance."""
        examples, ious, evidence = self.examine(module)
        present = torch.tensor([example.present for example in examples])
        figures = {f"R1@{iou}": 100 * float((ious[present] >= iou).double().mean()) for iou in IOUS}
        figures["mIoU"] = 100 * float(ious[present].mean())
        score = sum(figures.values()) / len(figures)
        separation = auroc(evidence[present, 2].numpy(), evidence[~present, 2].numpy())
        if separation is not None and self.recipe.vqm and self.recipe.video_evidence:
            figures["AUROC"] = 100 * separation
            score += (figures["AUROC"] - 50) / 2
        return {**figures, "score": score}
