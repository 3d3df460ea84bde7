"""Linear layers whose products are in 8-bit integers, and the cache of their converted weights."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from openvmr.common.atomic import atomic_write
from openvmr_ext import quantize_rows

VERSION = 1
# Without VNNI, a CPU adds two products in 16 bits, which weights of 8 bits would overflow. With 7 bits for every CPU,
# all of them compute the same sums.
_WEIGHT_LIMIT = 63
_ZERO = 128  # The code that stands for zero.
# oneDNN's own layout of the weights is a tenth faster, and making it takes as long as it saves on this many tokens.
_PACK_AFTER = 20_000

Converted = dict[str, Tensor]


class Int8Linear:
    """oneDNN multiplies. Each token has a scale of its own, so its result does not depend on the others."""

    def __init__(self, converted: Converted, bias: Tensor | None) -> None:
        self._codes, self._until_packed = converted["codes"].to_mkldnn(), _PACK_AFTER
        self._steps, self._offsets = converted["steps"].clone(), converted["offsets"].clone()
        self._zeros, self._bias = torch.zeros(len(self._steps), dtype=torch.int32), bias

    def __call__(self, x: Tensor, gelu: bool = False) -> Tensor:
        codes, steps = quantize_rows(x, gelu=gelu)
        if self._until_packed > 0:
            self._until_packed -= steps.numel()
            if self._until_packed <= 0:
                self._codes = torch.ops.onednn.qlinear_prepack(self._codes.to_dense().T.contiguous(), None)
        weights = self._codes, self._steps, self._zeros, self._offsets
        y = torch.ops.onednn.qlinear_pointwise.default(codes, 1.0, 0, *weights, 1.0, 0, torch.float32, "none", [], "")
        return y.mul_(steps) if self._bias is None else torch.addcmul(self._bias, y, steps, out=y)


def convert(weight: Tensor) -> Converted:
    """An (out, in) matrix as (in, out) codes, each output's step, and what it gains from the inputs' zero code."""
    shifted, steps = quantize_rows(weight, limit=_WEIGHT_LIMIT)
    codes, steps = shifted.bitwise_xor_(_ZERO).view(torch.int8), steps[:, 0]
    return {"codes": codes.T.contiguous(), "steps": steps, "offsets": -_ZERO * codes.sum(1, dtype=torch.int32) * steps}


def convert_once(path: Path, source: str, weight: Callable[[], Tensor]) -> Converted:
    """`convert(weight())`, kept in `path`. A file that is damaged, or of another `source` or version, is made anew."""
    with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
        converted = {name: file.get_tensor(name) for name in list(file.keys())}
        if file.metadata() == _seal(converted, source):
            return converted
    converted = convert(weight())
    with suppress(OSError, SafetensorError), atomic_write(path) as partial:  # A full disk only costs time.
        save_file(converted, partial, _seal(converted, source))
    return converted


def _seal(converted: Converted, source: str) -> dict[str, str]:
    return {"version": str(VERSION), "source": source} | {
        name: f"{part.dtype}{tuple(part.shape)}:{zlib.crc32(part.flatten().view(torch.uint8).numpy().data)}"
        for name, part in converted.items()
    }


@cache
def int8_works() -> bool:
    """Whether this build of torch has the product, and gets it right."""
    weight = torch.arange(128.0 * 64).sin().view(64, 128)
    try:
        product = Int8Linear(convert(weight), None)(weight)
    except (AttributeError, RuntimeError):
        return False
    return torch.allclose(product, weight @ weight.T, atol=2)
