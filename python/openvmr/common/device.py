"""Where, and in which precision, models run."""

import os

import torch

from openvmr.common.errors import OpenVMRError


def best_device() -> torch.device:
    """This process's GPU if there is one (by LOCAL_RANK under torchrun), else the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is this process's CUDA GPU if there is one, else the CPU."""
    best = best_device()
    if name == "auto" or name == best.type:
        return best if best.type in ("cuda", name) else torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise OpenVMRError(f"The device {name!r} cannot be used: {str(error).splitlines()[0]}") from None


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it, else float32: emulated bfloat16 is 15 times slower."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512" and _cpu_has_bfloat16()
    return torch.bfloat16 if native else torch.float32


def _cpu_has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()  # Every CPU with AMX has this too.
