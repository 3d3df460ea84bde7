"""Find the moment that a sentence describes in a video, or learn that it is not there."""

import importlib
from typing import TYPE_CHECKING, Any

from openvmr.common.errors import OpenVMRError

if TYPE_CHECKING:
    from openvmr.actions.predict import predict_actions
    from openvmr.actions.train import train_actions
    from openvmr.encoders.paired import PairedEncoder, register_encoder
    from openvmr.evaluation.evaluate import evaluate
    from openvmr.evaluation.evaluate_actions import evaluate_actions
    from openvmr.evaluation.open_set import open_set
    from openvmr.evaluation.predict import predict
    from openvmr.formats.stores.features import FeatureStore
    from openvmr.grounding.fitting.train import train
    from openvmr.indexing.ahead import extract, index
    from openvmr.search.answer import Answer, Moment
    from openvmr.search.api import find
    from openvmr.search.saving import cut_clips
    from openvmr.untrained.fitting.fit import calibrate
    from openvmr.video.files import Skipped
    from openvmr.web.server import serve

__all__ = [
    "Answer",
    "FeatureStore",
    "Moment",
    "OpenVMRError",
    "PairedEncoder",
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
    "FeatureStore": "formats.stores.features",
    "evaluate": "evaluation.evaluate",
    "open_set": "evaluation.open_set",
    "predict": "evaluation.predict",
    "train": "grounding.fitting.train",
    "Answer": "search.answer",
    "Moment": "search.answer",
    "Skipped": "video.files",
    "calibrate": "untrained.fitting.fit",
    "cut_clips": "search.saving",
    "extract": "indexing.ahead",
    "find": "search.api",
    "index": "indexing.ahead",
    "PairedEncoder": "encoders.paired",
    "register_encoder": "encoders.paired",
    "serve": "web.server",
    "evaluate_actions": "evaluation.evaluate_actions",
    "predict_actions": "actions.predict",
    "train_actions": "actions.train",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'openvmr' has no attribute {name!r}")
    return getattr(importlib.import_module(f"openvmr.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
