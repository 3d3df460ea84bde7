"""The settings of OpenTAL and its baselines, and a user's changes to them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from openvmr.common.errors import OpenVMRError
from openvmr.common.settings import setting, with_settings
from openvmr.training.loop import Schedule

LONGEST_WINDOW = 8192
_POSITIONS = 64  # Of the finest level, unless long actions need more.
_ROWS_PER_POSITION = 1 / 8  # Of the median action's.


@dataclass(frozen=True)
class ActionRecipe(Schedule):
    """Every setting of a run; docs/actions.md describes each. `window` and `first_stride` are rows, or 0 to measure."""

    method: Literal["opental", "edl", "softmax", "openmax"] = "opental"
    width: int = setting(128, low=8, high=4096)
    window: int = setting(0, high=LONGEST_WINDOW)
    first_stride: int = setting(0, high=LONGEST_WINDOW // 4)
    batch_size: int = setting(8, low=1)
    window_share: float = setting(0.25, low=1e-3, high=1)
    dropout: float = setting(0.0, high=0.95)
    class_weight: float = 10.0
    location_weight: float = 1.0
    actionness: bool = True
    rho: float = setting(0.25, high=1)  # The most of the unlabelled anchors that are taken for background.
    iouc: bool = True  # IoU-aware calibration of the uncertainty.
    mib: bool = True  # Momentum importance balancing.
    mib_momentum: float = setting(0.99, high=1)
    threshold_on: Literal["matched", "all"] = "matched"

    @property
    def evidential(self) -> bool:
        return self.method in ("opental", "edl")

    @property
    def mib_start(self) -> int:
        """The first epoch with importance balancing: 10 of 25."""
        return math.ceil(self.epochs * 2 / 5)


_SCHEDULE = {
    "epochs": 25,
    "patience": 0,
    "learning_rate": 1e-3,
    "weight_decay": 1e-3,
    "decoupled_decay": False,
    "averaging": 0.0,
}
_BASELINE = {"actionness": False, "iouc": False, "mib": False}
_SOFTMAX = _BASELINE | {"epochs": 16, "class_weight": 1.0, "location_weight": 10.0}
METHODS: dict[str, dict[str, Any]] = {"opental": {}, "edl": _BASELINE, "softmax": _SOFTMAX, "openmax": _SOFTMAX}


def make_action_recipe(changes: Mapping[str, Any] | None = None) -> ActionRecipe:
    """The defaults of the method that `changes` names, then `changes`."""
    changes = dict(changes or {})
    method = with_settings(ActionRecipe(), changes).method
    recipe = with_settings(ActionRecipe(), _SCHEDULE | METHODS[method] | changes)
    if method != "opental" and (parts := [name for name in _BASELINE if getattr(recipe, name)]):
        raise OpenVMRError(f"The method {method} has no {parts[0]}. Use opental, and turn off the parts not wanted.")
    for name in ("window", "first_stride"):
        if (rows := getattr(recipe, name)).bit_count() > 1:
            raise OpenVMRError(f"The setting {name} is {rows}, expected a power of two, or 0 to measure it.")
    if 0 < recipe.window < 4 * max(recipe.first_stride, 1):
        raise OpenVMRError(f"The setting window is {recipe.window}, expected at least 4 times first_stride.")
    return recipe


def scaled_to(recipe: ActionRecipe, lengths: np.ndarray) -> ActionRecipe:
    """Fill in the window and the first stride from the training actions' lengths in rows."""
    median, long = np.quantile(lengths, [0.5, 0.99]).clip(min=1)
    stride = recipe.first_stride or min(
        2 ** max(0, round(math.log2(median * _ROWS_PER_POSITION))), (recipe.window or LONGEST_WINDOW) // 4
    )
    window = recipe.window or min(max(_POSITIONS * stride, 2 ** math.ceil(math.log2(long))), LONGEST_WINDOW)
    return with_settings(recipe, {"window": window, "first_stride": stride})
