"""The parts that every pretrained transformer here is made of, read straight from its weights in the chosen format."""

import hashlib
import os
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Protocol

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional as F

from openvmr.common.cache import private_folder
from openvmr.common.device import Runtime
from openvmr.encoders.hub import WEIGHTS
from openvmr.encoders.int8 import Int8Linear, convert_once, int8_works

Layer = Callable[[Tensor], Tensor]


class Linear(Protocol):
    def __call__(self, x: Tensor, gelu: bool = False) -> Tensor:
        """(..., in) to (..., out). With `gelu`, that is applied to `x` first."""


class Weights:
    """The tensors of the model in `folder` whose names begin with `prefix`. Nothing is read until it is asked for.

    `dtype` is the type of the activations, which stay in float32 between int8 products.
    """

    def __init__(self, folder: Path, runtime: Runtime, prefix: str = "") -> None:
        self._path, self._prefix = folder / WEIGHTS, prefix
        self._file = safe_open(self._path, "pt")
        self._names = set(self._file.keys())
        self.int8 = runtime.int8 and int8_works()
        self.device, self.dtype = runtime.device, torch.float32 if self.int8 else runtime.dtype

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self._names

    def __getitem__(self, name: str) -> Tensor:
        return self.on_disk(name).to(self.device, self.dtype)

    def on_disk(self, name: str) -> Tensor:
        """The tensor as it is stored. Only the rows that are used get read, which suits a vocabulary."""
        return self._file.get_tensor(self._prefix + name)

    def linear(self, *names: str, exact: bool = False) -> Linear:
        """The layers with these names as one, with their outputs side by side. An `exact` one is never in int8."""

        def joined() -> Tensor:
            parts = [self[f"{name}.weight"].flatten(1) for name in names]
            return torch.cat(parts) if len(parts) > 1 else parts[0]

        bias = torch.cat([*map(self._bias, names)]) if any(f"{name}.bias" in self for name in names) else None
        if exact or not self.int8:
            return partial(_float_linear, joined(), bias)
        kept, source = self._converted
        path = kept / f"{self._prefix}{names[0]}+{len(names) - 1}.safetensors"
        return Int8Linear(convert_once(path, f"{source} {names}", joined), bias)

    def layer_norm(self, name: str, eps: float) -> Layer:
        weight, bias = self[f"{name}.weight"], self[f"{name}.bias"]
        return lambda x: F.layer_norm(x, weight.shape, weight, bias, eps)

    @cached_property
    def _converted(self) -> tuple[Path, str]:
        """Where this model's int8 weights are kept, and what changes when its own weights do."""
        original = self._path.resolve()  # Its folder in the hub's cache changes with every commit, but not this.
        kept = private_folder("int8-weights") / hashlib.sha256(os.fsencode(original)).hexdigest()[:16]
        return kept, f"{original.stat().st_size} {original.stat().st_mtime_ns}"

    def _bias(self, name: str) -> Tensor:
        if f"{name}.bias" in self:
            return self[f"{name}.bias"]
        return torch.zeros(len(self.on_disk(f"{name}.weight")), device=self.device, dtype=self.dtype)


def _float_linear(weight: Tensor, bias: Tensor | None, x: Tensor, gelu: bool = False) -> Tensor:
    """GELU's exact form is within 0.0005 of its tanh form, and 5 times faster in torch. Either serves every model."""
    return F.linear(F.gelu(x) if gelu else x, weight, bias)
