"""The two recipes, the presets of the paper's benchmarks, and a user's changes to them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from openvmr.common.errors import OpenVMRError
from openvmr.common.settings import setting, with_settings
from openvmr.grounding.config import HEADS, ModelSettings
from openvmr.training.loop import Schedule


@dataclass(frozen=True)
class Recipe(ModelSettings, Schedule):
    """Every setting of a run. The defaults are the default recipe's. docs/training.md describes each."""

    learning_rate: float = setting(4e-3, high=1)
    weight_decay: float = 0.5
    batch_size: int = setting(128, low=1)
    queries_per_video: int = setting(8, low=1)
    least_steps: int = setting(24, low=1)
    drawn_negatives: float = setting(0.0, high=1)
    quality_iou: float = setting(0.7, low=0.4, high=1)
    pul: bool = True
    pu_weight: float = 0.02
    regression_weight: float = 0.7
    vqm_weight: float = 0.3
    vqm_temperature: float = setting(0.2, low=1e-3)
    flow_learning_rate: float = setting(8e-4, high=1)
    uobr: bool = True
    alpha: float = setting(5.0, high=50)
    ibr: bool = True
    ibr_weight: float = 0.6
    delta: float = setting(0.04, high=1)


RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "paired": False,
        "word_gru": True,
        "width": 128,
        "proposals_per_row": 6,
        "video_dropout": 0.0,
        "text_dropout": 0.0,
        "motion": False,
        "pooling": "attentive",
        "quality": False,
        "flow_hidden": 0,
        "wording": False,
        "video_evidence": False,
        "pu_weight": 0.7,
        "epochs": 200,
        "learning_rate": 8e-4,
        "weight_decay": 0.0,
        "averaging": 0.0,
    },
}

PRESETS: dict[str, dict[str, Any]] = {
    "charades": {"rows": 64, "proposals_per_row": 6},
    "activitynet": {"rows": 64, "proposals_per_row": 6},
    "tacos": {"rows": 200, "proposals_per_row": 4},
}

#: What the default recipe changes when it builds on the untrained search, whose encoder already matches the two.
PAIRED: dict[str, Any] = {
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


def make_recipe(
    name: str = "default", preset: str | None = None, changes: Mapping[str, Any] | None = None, *, paired: bool = False
) -> Recipe:
    """The named recipe, then the preset, then `changes`. `paired` says that the store has a paired text tower."""
    for choice, table, kind in ((name, RECIPES, "recipe"), (preset, PRESETS, "preset")):
        if choice is not None and choice not in table:
            raise OpenVMRError(f"There is no {kind} {choice!r}. Choose from: {', '.join(table)}.")
    chosen = RECIPES[name] | PRESETS.get(preset or "", {}) | dict(changes or {})
    recipe = with_settings(Recipe(), chosen)
    if (folder := Path(recipe.text_encoder).expanduser()).is_dir():  # The model must find it from any directory.
        chosen["text_encoder"] = str(folder.resolve())
        recipe = with_settings(recipe, chosen)
    if recipe.width % HEADS:
        raise OpenVMRError(f"The setting width is {recipe.width}, expected a multiple of {HEADS}.")
    if not (paired and recipe.paired):
        return with_settings(recipe, {"paired": False})
    if recipe.word_gru or recipe.rows or not recipe.quality:
        raise OpenVMRError(
            "A model that starts from the untrained search keeps each video's own rows, and needs quality=true and "
            "word_gru=false. To use a preset or those settings, add --set paired=false."
        )
    return with_settings(Recipe(), PAIRED | chosen)
