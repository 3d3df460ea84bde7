"""Registers the ops as `torch.ops.openvmr.*`."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from openvmr_ext import _native
from openvmr_ext._signature import Signature

_library = torch.library.Library("openvmr", "FRAGMENT")


def define(schema: str, kernel: Callable[..., Any], allocate: Callable[..., Any]) -> Any:
    """Define an op for every device, and return it.

    `allocate` checks the arguments and makes the empty outputs, so it also describes the op to tracers. `kernel` must
    call it first: the compiled code trusts its arguments.
    """
    name = schema.partition("(")[0]
    _library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"openvmr::{name}", allocate, lib=_library)
    return getattr(torch.ops.openvmr, name).default


def run(signature: Signature, op: str, *arguments: Any, twin: Callable[[], Any] | None = None) -> tuple[Tensor, ...]:
    """The body of a registered op: the kernel's results, or the twin's where the device has no kernel.

    A backward op has no twin. Under `use_reference` only a compiled graph still calls one, so its kernel then runs.
    """
    if _native.is_eager() and (results := signature.road(*arguments)):
        return results
    device = arguments[0].device
    if launch := _native.launcher(device) if twin else _native.usable_launcher(device):
        return signature.run(launch, op, *arguments)
    if not twin:
        raise RuntimeError(f"openvmr_ext has no backward kernels on {device}. Differentiate the forward op instead.")
    signature.check(op, *arguments)
    results = run_twin(lambda _: twin(), arguments[0])
    return (results,) if isinstance(results, Tensor) else results


def not_differentiable(op: Any) -> None:
    """Keep autograd from claiming a gradient for the op's floating-point results."""
    _library.impl(op, torch.library.fallthrough_kernel, "Autograd")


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


def _full_precision(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    if not torch.amp.is_autocast_available(device.type):
        return contextlib.nullcontext()
    return torch.autocast(device.type, enabled=False)


def twin_gradient(twin: Callable[..., Any], inputs: Sequence[Tensor], grad_outputs: Any) -> list[Tensor | None]:
    """The gradient of each input that needs one."""
    create_graph = torch.is_grad_enabled()
    with _full_precision(inputs[0].device), torch.enable_grad():
        # Views, so that each gets only its own gradient even if one input is, or was made from, another.
        views = [tensor.view_as(tensor) for tensor in inputs]
        wanted = [view for view in views if view.requires_grad]
        grads = iter(torch.autograd.grad(twin(*views), wanted, grad_outputs, create_graph=create_graph))
    return [next(grads) if view.requires_grad else None for view in views]


def run_twin(twin: Callable[..., Any], first: Tensor, *rest: Any) -> Any:
    """Run a twin in place of a kernel: in the arguments' own precision, and giving contiguous results."""
    with _full_precision(first.device):
        result = twin(first, *rest)
    return result.contiguous() if isinstance(result, Tensor) else tuple(part.contiguous() for part in result)
