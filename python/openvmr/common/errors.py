"""The error that OpenVMR raises for faults that the user can mend."""

import re

_GPU_FULL = re.compile(r"(CUDA|HIP|MPS).{0,20} out of memory|CU(BLAS|DNN)_STATUS_\w*ALLOC")
_FULL = re.compile(r"DefaultCPUAllocator|bad_alloc|bad allocation|Cannot allocate memory")


class OpenVMRError(Exception):
    """Bad input or a missing resource. The message is one line that names the cause.

    Messages and log lines name a parameter in backticks, such as `text_features`, and never a command-line option.
    The command line shows those that are its options as options.
    """


class BadValue(OpenVMRError, ValueError):
    """A value of the wrong type or size. As a ValueError, it gains its file and line when a reader meets it."""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def out_of_memory(error: BaseException) -> str | None:
    """Plain words for an error that means this, else None. torch raises most such as a bare RuntimeError."""
    if isinstance(error, OpenVMRError):
        return None
    if _GPU_FULL.search(str(error)):
        return "the GPU ran out of memory. Stop other programs that use it, or set `device` to cpu."
    if isinstance(error, MemoryError) or _FULL.search(str(error)):
        return "this machine ran out of memory. Close other programs, or work on fewer videos or rows at a time."
    return None
