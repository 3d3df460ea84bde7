"""Find the moment that a sentence describes in a video, or learn that it is not there."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from openvmr.actions.predict import predict_actions as predict_actions
    from openvmr.actions.train import train_actions as train_actions
    from openvmr.common.errors import OpenVMRError as OpenVMRError
    from openvmr.encoders.paired import PairedEncoder as PairedEncoder
    from openvmr.encoders.paired import register_encoder as register_encoder
    from openvmr.evaluation.evaluate import evaluate as evaluate
    from openvmr.evaluation.evaluate_actions import evaluate_actions as evaluate_actions
    from openvmr.evaluation.open_set import open_set as open_set
    from openvmr.evaluation.predict import predict as predict
    from openvmr.formats.stores.features import FeatureStore as FeatureStore
    from openvmr.grounding.fitting.train import train as train
    from openvmr.grounding.networks.base import Network as Network
    from openvmr.grounding.networks.base import Proposals as Proposals
    from openvmr.grounding.recipes import register_network as register_network
    from openvmr.indexing.ahead import extract as extract
    from openvmr.indexing.ahead import index as index
    from openvmr.search.answer import Answer as Answer
    from openvmr.search.answer import Moment as Moment
    from openvmr.search.api import find as find
    from openvmr.search.saving import cut_clips as cut_clips
    from openvmr.untrained.fitting.fit import calibrate as calibrate
    from openvmr.video.files import Skipped as Skipped
    from openvmr.web.server import serve as serve

# Each name loads when it is first used, so that `openvmr --help` does not wait for torch.
_NAMES = {
    "common.errors": "OpenVMRError",
    "actions.predict": "predict_actions",
    "actions.train": "train_actions",
    "encoders.paired": "PairedEncoder register_encoder",
    "evaluation.evaluate": "evaluate",
    "evaluation.evaluate_actions": "evaluate_actions",
    "evaluation.open_set": "open_set",
    "evaluation.predict": "predict",
    "formats.stores.features": "FeatureStore",
    "grounding.fitting.train": "train",
    "grounding.networks.base": "Network Proposals",
    "grounding.recipes": "register_network",
    "indexing.ahead": "extract index",
    "search.answer": "Answer Moment",
    "search.api": "find",
    "search.saving": "cut_clips",
    "untrained.fitting.fit": "calibrate",
    "video.files": "Skipped",
    "web.server": "serve",
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'openvmr' has no attribute {name!r}")
    return getattr(importlib.import_module(f"openvmr.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
