"""Action localisation as a task of the shared training loop."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from openvmr.actions.losses import Targets, assign_targets, detection_losses
from openvmr.actions.model import ActionModel
from openvmr.actions.network import Outputs
from openvmr.actions.windows import TrainingWindow
from openvmr.common.timeline import Timeline
from openvmr.formats.annotations.actions import ActionVideo
from openvmr.metrics.actions import TIOUS, Matches, action_metrics, match_actions
from openvmr.training.batches import CACHE_BYTES, VideoCache

VALIDATION_EVERY = 5  # Epochs.
FEWEST_STEPS = 32  # Of an epoch, where there are windows enough.
_SAMPLE_WINDOWS, _SAMPLE_ROWS = 256, 32  # From which the features' mean and spread are measured.


@dataclass
class ActionTask:
    """Validation is only logged: the last epoch's weights are kept."""

    model: ActionModel
    videos: VideoCache[Tensor]
    timelines: Mapping[str, Timeline]
    windows: Sequence[TrainingWindow]
    held_out: Mapping[str, ActionVideo]
    epoch: int = 0

    def plan(self, epoch: int) -> list[list[int]]:
        self.epoch, recipe = epoch, self.model.recipe
        steps = max(math.ceil(recipe.window_share * len(self.windows) / recipe.batch_size), FEWEST_STEPS)
        drawn = torch.randperm(len(self.windows))[: steps * recipe.batch_size].tolist()
        rows = sum(timeline.rows for timeline in self.timelines.values())
        stored = rows * self.model.spec.feature_width * torch.float32.itemsize
        if stored > CACHE_BYTES:  # Work through random groups of videos that fit the cache, to read each video once.
            groups = torch.randint(math.ceil(2 * stored / CACHE_BYTES), (len(self.timelines),))
            group_of = dict(zip(self.timelines, groups.tolist(), strict=True))
            drawn.sort(key=lambda index: group_of[self.windows[index].vid])
        return [drawn[first : first + recipe.batch_size] for first in range(0, len(drawn), recipe.batch_size)]

    def losses(self, module: nn.Module, batch: list[int]) -> dict[str, Tensor]:
        recipe = self.model.recipe
        balanced = recipe.mib and self.epoch >= recipe.mib_start
        outputs, targets = self._run(module, [self.windows[index] for index in batch])
        with torch.autocast(outputs.offsets.device.type, enabled=False):
            return detection_losses(outputs, targets, recipe, self.model.balance if balanced else None)

    def validate(self, module: ActionModel) -> dict[str, float]:
        if self.epoch % VALIDATION_EVERY:
            return {}
        mean = action_metrics(self.examine(module, recalibrate=False))["mean"]["map"]
        return {} if mean is None else {"mAP": 100 * mean}

    def examine(self, model: ActionModel, *, recalibrate: bool = True) -> Matches:
        """The detections on the held-out videos, against their known actions."""
        found = {
            vid: model.detect(self.videos[vid], self.timelines[vid], recalibrate=recalibrate) for vid in self.held_out
        }
        return match_actions(self.held_out, found, model.spec.classes, TIOUS)

    def fit_inputs(self) -> None:
        """Centre and scale the features, which some encoders give as small changes about a large mean."""
        chosen = torch.randperm(len(self.windows))[:_SAMPLE_WINDOWS].tolist()
        pieces = (self._rows(self.windows[index]) for index in chosen)
        rows = torch.cat([piece[torch.randint(len(piece), (_SAMPLE_ROWS,))] for piece in pieces]).double()
        self.model.centre.copy_(rows.mean(0))
        self.model.spread.fill_(float(rows.var(0).mean().sqrt()) or 1.0)

    def fit_openmax(self) -> None:
        for stage, openmax in zip(("coarse", "refined"), self.model.openmax, strict=False):
            openmax.fit(partial(self._positives, stage))

    @torch.no_grad()
    def _positives(self, stage: str) -> Iterator[tuple[Tensor, Tensor]]:
        count = self.model.windows_at_once
        for first in range(0, len(self.windows), count):
            outputs, targets = self._run(self.model, self.windows[first : first + count])
            positive = getattr(targets, stage)
            yield getattr(outputs, stage).features[positive], targets.labels[positive]

    def _rows(self, window: TrainingWindow) -> Tensor:
        return self.videos[window.vid][window.start : window.start + self.model.recipe.window]

    def _run(self, module: nn.Module, windows: Sequence[TrainingWindow]) -> tuple[Outputs, Targets]:
        outputs, anchors = module([self._rows(window) for window in windows]), self.model.detector.anchors
        segments = pad_sequence([window.segments for window in windows], batch_first=True).to(anchors.device)
        labels = pad_sequence([window.labels for window in windows], batch_first=True).to(anchors.device)
        return outputs, assign_targets(anchors, outputs.offsets, segments, labels)
