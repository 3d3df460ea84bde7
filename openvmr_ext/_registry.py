"""Registers the ops as `torch.ops.openvmr.*`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from openvmr_ext import _native

_library = torch.library.Library("openvmr", "FRAGMENT")


def define(schema: str, kernel: Callable[..., Any], allocate: Callable[..., Any]) -> Any:
    """Define an op for every device, and return it.

    `allocate` checks the arguments and makes the empty outputs, so it also describes the op to tracers. `kernel` must
    call it first: the compiled code trusts its addresses.
    """
    name = schema.partition("(")[0]
    _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"openvmr::{name}", allocate, lib=_library)
    return getattr(torch.ops.openvmr, name).default


def differentiable(
    op: Any,
    save: Callable[..., None],
    backward: Callable[..., Any],
    allocate: Callable[..., Any],
    twin: Callable[..., Any],
) -> Callable[..., Any]:
    """Register an op's gradient, and return what its public functions should call.

    Under `torch.func` or forward-mode differentiation that runs the twin, since torch would refuse a registered
    gradient in the first, and silently take the derivative for zero in the second.
    """
    torch.library.register_autograd(op, backward, setup_context=save, lib=_library)

    def call(*args: Any) -> Any:
        if forward_ad._current_level < 0 and not torch._C._are_functorch_transforms_active():
            return op(*args)
        allocate(*args)
        return run_twin(twin, *args)

    return call


def needs_twin_gradient(device: torch.device) -> bool:
    """Inside a backward pass: whether there is no kernel for it, or the gradient must itself be differentiable."""
    return torch.is_grad_enabled() or not _native.has_kernels(device)


def backward_launcher(device: torch.device) -> _native.Launcher:
    if not (launch := _native.launcher(device)):
        raise RuntimeError(f"openvmr_ext has no backward kernels on {device}. Differentiate the forward op instead.")
    return launch


def twin_gradient(twin: Callable[..., Any], inputs: Sequence[Tensor], grad_outputs: Any) -> tuple[Tensor, ...]:
    with torch.autocast(inputs[0].device.type, enabled=False):
        return torch.func.vjp(twin, *inputs)[1](grad_outputs)


def run_twin(twin: Callable[..., Any], first: Tensor, *rest: Any) -> Any:
    """Run a twin in place of a kernel: in the arguments' own precision, and giving contiguous results."""
    with torch.autocast(first.device.type, enabled=False):
        result = twin(first, *rest)
    return result.contiguous() if isinstance(result, Tensor) else tuple(part.contiguous() for part in result)


def dense(tensor: Tensor | None) -> Tensor | None:
    """Keep the result in a variable for as long as its address is in use."""
    return None if tensor is None else tensor.contiguous()


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()
