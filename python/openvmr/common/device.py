"""Where, and in which precision, models run."""

import os
from typing import NamedTuple

import torch

from openvmr.common.errors import OpenVMRError


class Runtime(NamedTuple):
    """What an encoder is handed: where to compute, and in which type."""

    device: torch.device
    dtype: torch.dtype


def choose_runtime(name: str = "auto") -> Runtime:
    """Encoders need no float64, so for them `auto` may also be an Apple GPU."""
    device = choose_device("mps" if name == "auto" and torch.backends.mps.is_available() else name)
    return Runtime(device, fast_dtype(device))


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is this process's CUDA GPU if there is one (by LOCAL_RANK under torchrun), else the CPU."""
    if name in ("auto", "cuda") and torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
    try:
        return torch.empty(0, device="cpu" if name == "auto" else name).device
    except (RuntimeError, AssertionError) as error:
        raise OpenVMRError(f"The device {name!r} cannot be used: {str(error).splitlines()[0]}") from None


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it, else float32: emulated bfloat16 is 15 times slower."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:  # Every CPU with AMX has AVX-512's bfloat16 too.
        wide = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
        native = wide and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
