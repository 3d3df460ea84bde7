"""A trained action model: the detector, what it was trained on, and its threshold for the unknown."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from openvmr.actions.decoding import Decoded, decode, suppress
from openvmr.actions.evidence import ImportanceBalance
from openvmr.actions.network import Detector, Outputs
from openvmr.actions.openmax import OpenMax
from openvmr.actions.recipe import ActionRecipe, make_action_recipe
from openvmr.actions.windows import TESTING_STEP, window_starts
from openvmr.common.atomic import write_json
from openvmr.common.settings import checked
from openvmr.common.timeline import Timeline
from openvmr.formats.checkpoints import fitting_together, load_model, save_model
from openvmr.formats.detections import Detections
from openvmr.formats.values import Positive
from openvmr.indexing.weights import weights_in_use

KIND = "action localisation"
KNOWN_FILE = "known.json"
ANCHORS_AT_ONCE = 4096  # Bounds the memory of a pass over a long video.
LIKE_STEPS = 1.25  # The ratio within which two rates of rows count as the same.


@dataclass(frozen=True)
class ActionSpec:
    """What the data decided. `stride`, `window`, `encoder` and `joined` are the feature store's.

    `step` is the seconds per row, if all training videos had about the same.
    """

    classes: tuple[str, ...]
    feature_width: int
    stride: Positive | None = None
    window: Positive | None = None
    encoder: str | None = None
    step: Positive | None = None
    joined: tuple[str | None, ...] = dataclasses.field(default=(), repr=False)  # Left out of a run's data digest.


class ActionModel(nn.Module):
    """`threshold` is the unknown score above which a detection is unknown, or None if there is none yet."""

    centre: Tensor
    spread: Tensor

    def __init__(self, recipe: ActionRecipe, spec: ActionSpec) -> None:
        super().__init__()
        self.recipe, self.spec = recipe, spec
        self.trained_on: dict[str, str] = {}
        self.threshold: float | None = None
        logits = len(spec.classes) + (not recipe.actionness)
        sizes = spec.feature_width, recipe.width, recipe.window, recipe.first_stride
        self.detector = Detector(*sizes, logits, recipe.actionness)
        self.balance = ImportanceBalance(recipe.mib_momentum)
        stages = 2 if recipe.method == "openmax" else 0
        self.openmax: Any = nn.ModuleList(OpenMax(len(spec.classes), recipe.width) for _ in range(stages))
        self.register_buffer("centre", torch.zeros(spec.feature_width))
        self.register_buffer("spread", torch.ones(()))

    @property
    def ood_score(self) -> str:
        return "uncertainty" if self.recipe.evidential else "confidence"

    @property
    def windows_at_once(self) -> int:
        return max(1, ANCHORS_AT_ONCE // len(self.detector.anchors))

    def forward(self, pieces: Sequence[Tensor]) -> Outputs:
        """Each piece is (T, D) rows, which are padded to a window."""
        rows = self.centre.new_zeros(len(pieces), self.recipe.window, len(self.centre))
        for padded, piece in zip(rows, pieces, strict=True):
            torch.sub(piece.to(rows.device), self.centre, out=padded[: len(piece)])
        return self.detector(F.dropout1d(rows.div_(self.spread).mT, self.recipe.dropout, self.training).mT)

    @torch.no_grad()
    def detect(self, features: Tensor, timeline: Timeline, *, recalibrate: bool = True) -> Detections:
        """The actions in a video of (T, D) features. Without `recalibrate`, an OpenMax model is its SoftMax model."""
        window, parts = self.recipe.window, []
        openmax = self.openmax if self.openmax and recalibrate else (None, None)
        for starts in torch.tensor(window_starts(timeline.rows, window, TESTING_STEP)).split(self.windows_at_once):
            outputs = self([features[start : min(start + window, timeline.rows)] for start in starts.tolist()])
            place = self.detector.anchors, starts.to(self.centre.device), window, timeline
            parts.append(decode(outputs, *place, evidential=self.recipe.evidential, openmax=openmax))
        found = suppress(Decoded(*map(torch.cat, zip(*parts, strict=True))), self.spec.classes)
        if self.threshold is None:
            return found
        return dataclasses.replace(found, unknown=found.unknown_scores(self.ood_score) > self.threshold)

    def save(self, folder: str | Path, report: dict[str, Any]) -> None:
        write_json(Path(folder, KNOWN_FILE), self.spec.classes)
        about = {"settings": dataclasses.asdict(self.recipe), "spec": dataclasses.asdict(self.spec)}
        about["trained_on"] = weights_in_use(self.spec.encoder)
        save_model(folder, KIND, {**about, "threshold": self.threshold, "report": report}, self.state_dict())

    @classmethod
    def load(cls, folder: str | Path) -> "ActionModel":
        about, weights = load_model(folder, KIND)
        with fitting_together(folder), torch.random.fork_rng(devices=[]):
            model = cls(make_action_recipe(about["settings"]), checked(ActionSpec, about["spec"]))
            model.load_state_dict(weights)
            model.trained_on = dict(about.get("trained_on", {}))
            model.threshold = None if about["threshold"] is None else float(about["threshold"])
        return model.eval().requires_grad_(False)
