"""Where, and in which precision, models run."""

import logging
import os
from functools import cache
from typing import NamedTuple

import torch

from openvmr.common.errors import OpenVMRError, first_line

logger = logging.getLogger(__name__)

PRECISIONS = ("auto", "int8", "float", "float32")


class Runtime(NamedTuple):
    """What an encoder is handed: where to compute, in which float type, and whether large products may be in int8."""

    device: torch.device
    dtype: torch.dtype
    int8: bool = False


def choose_runtime(name: str = "auto", *, allow_int8: bool = True) -> Runtime:
    """Encoders need no float64, so they may also run on an Apple GPU."""
    device = _usable(name, "mps" if name == "auto" and torch.backends.mps.is_available() else name)
    precision = os.environ.get("OPENVMR_PRECISION", "").strip().lower() or "auto"
    if precision not in PRECISIONS:
        raise OpenVMRError(f"OPENVMR_PRECISION is {precision!r}; expected one of {', '.join(PRECISIONS)}.")
    # On Arm, torch's int8 product may be a plain loop, which is far slower than float32.
    pays = precision == "auto" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    dtype = torch.float32 if precision == "float32" else fast_dtype(device)
    return Runtime(device, dtype, int8=allow_int8 and device.type == "cpu" and (pays or precision == "int8"))


def choose_device(name: str = "auto") -> torch.device:
    """For trained models. `auto` is this process's CUDA GPU (by LOCAL_RANK under torchrun) if it works, or the CPU."""
    if str(name).startswith("mps"):
        logger.info("Apple GPUs have no float64, which the model needs, so it runs on the CPU.")
        name = "cpu"
    return _usable(name, name)


def _usable(asked: str, name: str) -> torch.device:
    """Only where `auto` was asked for does the CPU stand in."""
    if name in ("auto", "cuda") and torch.cuda.is_available():
        name = f"cuda:{int(os.environ.get('LOCAL_RANK', '0')) % torch.cuda.device_count()}"
    try:
        return _tried("cpu" if name == "auto" else name, asked == "auto")
    except (RuntimeError, AssertionError, ImportError) as error:
        raise OpenVMRError(f"The device {asked!r} cannot be used: {first_line(error)}") from None


@cache
def _tried(name: str, or_cpu: bool) -> torch.device:
    """A GPU that is "available" may be full, or older than torch's build. Only running an op shows it."""
    try:
        result = torch.ones(1, device=name) + 1
        result.item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        if not or_cpu:
            raise RuntimeError(error) from None
        logger.warning("The GPU cannot be used, so the CPU is (%s).", first_line(error))
        return torch.device("cpu")
    return result.device


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it, else float32: emulated bfloat16 is 15 times slower."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:  # Every CPU with AMX has AVX-512's bfloat16 too.
        wide = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
        native = wide and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
