"""Loads the compiled kernels, and decides what runs on each device."""

import contextlib
import functools
import importlib
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeGuard

import numpy as np
import torch  # before `_C`, so that both use torch's OpenMP runtime
from torch.autograd import forward_ad

_REINSTALL = "reinstall with `pip install --force-reinstall --no-deps --no-cache-dir <the openvmr source>`"

_C: Any
try:
    _C = importlib.import_module("openvmr_ext._C")
    _absence = ""
except ImportError as error:
    _C = None
    _absence = f"the compiled kernels are missing ({error}). To get them, install GCC or Clang and {_REINSTALL}"

if _C and (_held_to := os.environ.get("ATEN_CPU_CAPABILITY")) in _C.cpu.usable_isas():
    _C.cpu.use_isa(_held_to)  # What holds torch to an instruction set holds these kernels too.

#: Starts a kernel: `launch(name, is_float64, *fields)`, with the fields of its struct in csrc/core. An array is given
#: as a contiguous tensor or NumPy array, or None.
Launcher = Callable[..., None]

ARRAY_DTYPES = {torch.float32: np.dtype("f4"), torch.int64: np.dtype(np.int64), torch.bool: np.dtype(bool)}

_forked = False
_forced_reference = False
_noticed: set[str] = set()


class KernelNotice(UserWarning):
    """The ops are running in plain torch, because the device has no usable kernel."""


def _threads() -> int:
    """One in a forked process, which would wait for ever for the parent's threads."""
    return 1 if _forked else torch.get_num_threads()


def _note_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def _unknown(*_: Any) -> bool:
    return True


def decline(*_: Any) -> None:
    """Stands in for a short road where there is none."""


# Torch keeps these private. If a release drops one, every call takes the registered op.
_is_compiling = torch.compiler.is_dynamo_compiling
_dispatch_modes = getattr(torch._C, "_len_torch_dispatch_stack", _unknown)
_function_modes = getattr(torch._C, "_is_torch_function_mode_enabled", _unknown)
_transforms = getattr(torch._C, "_are_functorch_transforms_active", _unknown)
_is_tracing = getattr(torch._C, "_is_tracing", _unknown)
_is_profiling = getattr(torch.autograd, "_profiler_enabled", _unknown)


def is_eager() -> bool:
    """Whether nothing is watching or rewriting torch's calls, so that one may pass the dispatcher by."""
    return not (
        _is_compiling()
        or _dispatch_modes()
        or _function_modes()
        or _transforms()
        or _is_tracing()
        or _is_profiling()
        or forward_ad._current_level >= 0
    )


def _empty_on_cpu(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")


def short_road(**rules: Any) -> Callable[..., Any]:
    """See `Signature.make_road`."""
    if _C is None:
        return decline
    guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
    host = {
        "tensor_type": torch.Tensor,
        "parameter_type": torch.nn.Parameter,
        "float32": torch.float32,
        "float64": torch.float64,
        "grad_enabled": torch.is_grad_enabled,
        "empty_on_cpu": getattr(guards, "_empty_strided_cpu", _empty_on_cpu),  # as torch.compile's own code allocates
        "threads": _threads,
        "launcher": launcher,
    }
    return _C.short_road(rules | host)


@contextlib.contextmanager
def asking_for_launcher() -> Iterator[None]:
    """Make the short road ask `launcher` about the CPU too."""
    before = _C and _C.set_direct_on_cpu(False)
    try:
        yield
    finally:
        if _C:
            _C.set_direct_on_cpu(before)


def _launch_on_cpu(name: str, *fields: Any) -> None:
    getattr(_C.cpu, name)(_threads(), *fields)


def launch_on_cuda(kernels: Any, device: torch.device, index: int, stream: int, name: str, *fields: Any) -> None:
    size = getattr(kernels, f"{name}_scratch")(*fields)
    scratch = torch.empty(size, dtype=torch.uint8, device=device) if size else None
    getattr(kernels, name)(index, stream, scratch, *fields)


@functools.cache
def _obstacle(device: torch.device) -> str:
    """Why the device has no usable kernel, or "" if it has."""
    if device.type not in ("cpu", "cuda") or (device.type == "cuda" and torch.version.hip):
        return "there are kernels only for CPUs and NVIDIA GPUs"
    if _C is None or device.type == "cpu":
        return _absence
    if not hasattr(_C, "cuda"):
        return f"the build found no CUDA compiler. To get the CUDA kernels, put nvcc on PATH and {_REINSTALL}"
    try:
        _C.cuda.check_device(device.index)
    except RuntimeError as error:
        capability = "{}.{}".format(*torch.cuda.get_device_capability(device))
        return (
            f"the CUDA kernels did not load ({error}). If they were built for another GPU or a newer driver, use an "
            f"nvcc that the driver supports, set TORCH_CUDA_ARCH_LIST={capability} and {_REINSTALL}"
        )
    return ""


def has_kernels(device: torch.device) -> bool:
    return not (_forced_reference or _obstacle(device))


def launcher(device: torch.device) -> Launcher | None:
    """What starts a kernel on the device, or None where the reference twin must run."""
    return None if _forced_reference else usable_launcher(device)


def usable_launcher(device: torch.device) -> Launcher | None:
    """`launcher`, regardless of `use_reference`."""
    if obstacle := _obstacle(device):
        if obstacle not in _noticed:
            _noticed.add(obstacle)
            warnings.warn(f"openvmr_ext runs in plain torch on {device}: {obstacle}.", KernelNotice, stacklevel=2)
        return None
    if device.type == "cpu":
        return _launch_on_cpu
    raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)  # it makes no Stream object
    stream = raw_stream(device.index) if raw_stream else torch.cuda.current_stream(device).cuda_stream
    return functools.partial(launch_on_cuda, _C.cuda, device, device.index, stream)


def cpu_only_launcher(name: str, tensor: torch.Tensor) -> Launcher | None:
    """`launcher` for a kernel that only CPUs have. Elsewhere the twin runs by design, so there is no notice."""
    suits = tensor.is_cpu and tensor.dtype in (torch.float32, torch.float64)
    launch = launcher(tensor.device) if suits else None
    return launch if is_cpu(launch) and hasattr(_C.cpu, name) else None


def is_cpu(launch: Launcher | None) -> TypeGuard[Launcher]:
    return launch is _launch_on_cpu


@contextlib.contextmanager
def use_reference() -> Iterator[None]:
    """Run every op, in every thread, on its plain-torch twin: for comparing results and speed."""
    global _forced_reference
    before, _forced_reference = _forced_reference, True
    try:
        with asking_for_launcher():
            yield
    finally:
        _forced_reference = before


def kernel_info() -> dict[str, str]:
    """What the ops run on, for the CPU and the current GPU. Asking about another GPU would take memory on it.

    >>> "cpu" in kernel_info()
    True
    """

    def describe(device: torch.device) -> str:
        if not has_kernels(device):
            return f"plain torch: {_obstacle(device) or 'inside use_reference()'}"
        if device.type == "cuda":
            return f"CUDA kernels on {torch.cuda.get_device_name(device)}"
        return f"SIMD kernels ({_C.cpu.active_isa()}), threads: {_threads()}"

    devices = [torch.device("cpu")]
    if torch.backends.mps.is_available():
        devices.append(torch.device("mps"))
    if torch.cuda.is_available():
        devices.append(torch.device("cuda", torch.cuda.current_device()))
    info = {str(device): describe(device) for device in devices}
    if not torch.cuda.is_available():
        info["cuda"] = "no GPU; kernels " + ("built" if hasattr(_C, "cuda") else "not built")
    return info
