"""Checkpoints: tensors in safetensors and the rest in JSON, so that loading one runs no code.

A saved model is a folder with `model.json` and `model.safetensors`. The state of an unfinished run is one
safetensors file with its JSON in the header, so that a kill cannot separate the two.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from openvmr.common.atomic import atomic_write, write_json
from openvmr.common.errors import OpenVMRError, out_of_memory
from openvmr.formats.text import only_json, read_json

VERSION = 1
MODEL_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: dict[str, str] | None = None) -> None:
    owned = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with atomic_write(path) as partial:
        partial.write_bytes(save(owned, header))


def read_tensors(path: Path, advice: str = "") -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name).clone() for name in list(file.keys())}, file.metadata() or {}
    except SafetensorError as error:
        raise OpenVMRError(f"{path} is damaged: {error}{advice}") from None


def _check(about: dict[str, Any], kind: str, path: Path, newest: int = VERSION) -> None:
    if about.get("kind") != kind:
        raise OpenVMRError(f"{path} holds {about.get('kind')!r}, expected {kind!r}.")
    if about.get("version") not in range(1, newest + 1):
        raise OpenVMRError(f"{path} has version {about.get('version')!r}, but this OpenVMR reads up to {newest}.")


def save_model(folder: str | Path, kind: str, about: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
    """`kind` names the sort of model. The JSON is written last: a folder that has it is complete."""
    write_tensors(Path(folder, WEIGHTS_FILE), weights)
    write_json(Path(folder, MODEL_FILE), {"kind": kind, "version": VERSION, **about})


def load_model(folder: str | Path, kind: str, newest: int = VERSION) -> tuple[dict[str, Any], dict[str, Tensor]]:
    file = Path(folder, MODEL_FILE)
    if not file.is_file():
        raise OpenVMRError(f"{folder} is not the folder of a finished model: it has no {MODEL_FILE}.")
    about = read_json(file)
    _check(about, kind, file, newest)
    return about, read_tensors(Path(folder, WEIGHTS_FILE))[0]


@contextmanager
def fitting_together(folder: str | Path) -> Iterator[None]:
    """Turn what goes wrong while building a model from `load_model`'s result into an error that names the folder."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RuntimeError) as error:
        if out_of_memory(error):
            raise
        cause = " ".join(str(error).split())[:200]
        raise OpenVMRError(f"The model in {folder} is damaged: its files do not fit together ({cause}).") from None


def save_state(path: Path, about: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    write_tensors(path, tensors, {"about": json.dumps({"kind": "training state", "version": VERSION, **about})})


def load_state(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    tensors, header = read_tensors(path)
    about = only_json(header.get("about", "{}"), path)
    _check(about, "training state", path)
    return about, tensors
