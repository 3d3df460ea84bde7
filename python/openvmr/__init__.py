"""Find the moment that a sentence describes in a video, or learn that it is not there."""

import importlib
from typing import TYPE_CHECKING, Any

from openvmr.errors import OpenVMRError

if TYPE_CHECKING:
    from openvmr.evaluation.evaluate import evaluate
    from openvmr.evaluation.evaluate_actions import evaluate_actions
    from openvmr.formats.stores import FeatureStore
    from openvmr.localization.predict import predict_actions
    from openvmr.localization.train import train_actions
    from openvmr.media.encoder import register_encoder
    from openvmr.media.files import Skipped
    from openvmr.search.answer import Answer, Moment
    from openvmr.search.api import extract, find, index
    from openvmr.search.clips import cut_clips
    from openvmr.search.open_set import open_set
    from openvmr.search.predict import predict
    from openvmr.training.calibration.fit import calibrate
    from openvmr.training.train import train
    from openvmr.web.server import serve

__all__ = [
    "Answer",
    "FeatureStore",
    "Moment",
    "OpenVMRError",
    "Skipped",
    "calibrate",
    "cut_clips",
    "evaluate",
    "evaluate_actions",
    "extract",
    "find",
    "index",
    "open_set",
    "predict",
    "predict_actions",
    "register_encoder",
    "serve",
    "train",
    "train_actions",
]

# Each name loads when it is first used, so that `openvmr --help` does not wait for torch.
_HOMES = {
    "FeatureStore": "formats.stores",
    "evaluate": "evaluation.evaluate",
    "open_set": "search.open_set",
    "predict": "search.predict",
    "train": "training.train",
    "Answer": "search.answer",
    "Moment": "search.answer",
    "Skipped": "media.files",
    "calibrate": "training.calibration.fit",
    "cut_clips": "search.clips",
    "extract": "search.api",
    "find": "search.api",
    "index": "search.api",
    "register_encoder": "media.encoder",
    "serve": "web.server",
    "evaluate_actions": "evaluation.evaluate_actions",
    "predict_actions": "localization.predict",
    "train_actions": "localization.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'openvmr' has no attribute {name!r}")
    return getattr(importlib.import_module(f"openvmr.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
