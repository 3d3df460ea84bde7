"""What a kernel takes and gives, stated once and read twice.

`Signature.allocate` reads it in Python, for tracers and twins, and says what is wrong with a call. The short road,
csrc/python/short_road.h, reads it in C++ for plain eager calls, and gives None for any other.
"""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from openvmr_ext import _native
from openvmr_ext._checks import check_float, check_like

#: Any number of axes. As a field, the product of their sizes.
LEADING = "..."
#: A size; the name of one, which the first argument to show it settles; or a multiple of a named size.
Axis = int | str | tuple[int, str]
#: Gives a tuple of the results, or None.
Road = Callable[..., Any]


class Array(NamedTuple):
    axes: tuple[Axis, ...]
    dtype: torch.dtype | None = None  # by default float32 or float64, like the first argument
    optional: bool = False


class Number(NamedTuple):
    """NaN is always refused. A whole number may serve as a size. `advice` may name sizes in braces."""

    least: float = -math.inf
    most: float = math.inf
    whole: bool = False
    advice: str = ""


@dataclass
class Signature:
    """`fields` fills the kernel's struct in csrc/core: a string names an argument, a result or a size."""

    kernel: str
    takes: Mapping[str, Array | Number]
    gives: Mapping[str, Array]
    fields: tuple[str | float | None, ...]
    limits: Mapping[str, int] = field(default_factory=dict)
    #: Whether autograd must see a call whose arguments need a gradient.
    differentiable: bool = False
    #: Stands in for `launch(kernel, ...)`, as `start(launch, ...)`.
    start: Callable[..., None] | None = None

    def check(self, op: str, *arguments: Any) -> dict[str, Any]:
        """Raise an error that names the first fault, or return the arguments and sizes by name."""
        first, known = arguments[0], dict(zip(self.takes, arguments, strict=True))
        check_float(op, next(iter(self.takes)), first)
        for (name, wanted), given in zip(self.takes.items(), arguments, strict=True):
            if isinstance(wanted, Number):
                check_number(op, name, given, wanted, known)
            elif given is not None or not wanted.optional:
                _settle_sizes(op, name, given, wanted.axes, known)
                check_like(op, name, given, _shape(wanted.axes, known), wanted.dtype or first.dtype, first.device)
        for name, most in self.limits.items():
            check_number(op, name, known[name], Number(0, most, whole=True), known)
        return known

    def allocate(self, op: str, *arguments: Any) -> tuple[Tensor, ...]:
        """Check the arguments, and make the empty results."""
        return self._empty(arguments[0], self.check(op, *arguments))

    def run(self, launch: _native.Launcher, op: str, *arguments: Any) -> tuple[Tensor, ...]:
        """What the short road does, for the calls that it declines."""
        known = self.check(op, *arguments)
        results = self._empty(arguments[0], known)
        known |= {name: known[name].contiguous() for name in self.takes if isinstance(known[name], Tensor)}
        known |= dict(zip(self.gives, results, strict=True)) | {LEADING: math.prod(known.get(LEADING, ()))}
        fields = (known[name] if isinstance(name, str) else name for name in self.fields)
        self._start(launch, arguments[0].dtype == torch.float64, *fields)
        return results

    @functools.cached_property
    def road(self) -> Road:
        """From tensors to tensors. Take it only if `_native.is_eager()`."""
        return self.make_road()

    def make_road(self, takes_arrays: bool = False, gives_arrays: bool = False) -> Road:
        """A road that gives NumPy arrays serves only the CPU."""
        slots: dict[str, int] = {LEADING: 0}
        values: list[Any] = [None]

        def slot(item: Any) -> int:
            if isinstance(item, str) and item in slots:
                return slots[item]
            if isinstance(item, str):
                slots[item] = len(values)
            values.append(None if isinstance(item, str) else item)
            return len(values) - 1

        one = slot(1)

        def multiple(axis: Axis) -> tuple[int, int]:
            if isinstance(axis, tuple):
                return axis[0], slot(axis[1])
            return (axis, one) if isinstance(axis, int) else (1, slot(axis))

        def described(name: str, operand: Array | Number) -> dict[str, Any]:
            found = operand._asdict() | {"slot": slot(name)}
            if isinstance(operand, Array):
                found["axes"] = [multiple(axis) for axis in operand.axes if axis != LEADING]
                found["leading"] = operand.axes.index(LEADING) if LEADING in operand.axes else None
                found["array_dtype"] = operand.dtype and _native.ARRAY_DTYPES[operand.dtype]
            return found

        return _native.short_road(
            takes=[described(*item) for item in self.takes.items()],
            gives=[described(*item) for item in self.gives.items()],
            fields=[slot(item) for item in self.fields],
            limits=[(slot(name), most) for name, most in self.limits.items()],
            slots=values,
            kernel=self.kernel,
            start=self._start,
            differentiable=self.differentiable,
            takes_arrays=takes_arrays,
            gives_arrays=gives_arrays,
        )

    def _start(self, launch: _native.Launcher, *fields: Any) -> None:
        return self.start(launch, *fields) if self.start else launch(self.kernel, *fields)

    def _empty(self, first: Tensor, known: Mapping[str, Any]) -> tuple[Tensor, ...]:
        return tuple(first.new_empty(_shape(result.axes, known), dtype=result.dtype) for result in self.gives.values())


def check_number(op: str, name: str, value: Any, wanted: Number, sizes: Mapping[str, Any]) -> None:
    """A tracer's symbolic sizes pass, since comparing would bound them. They are checked when the graph runs."""
    if isinstance(value, torch.SymInt) or wanted.least <= value <= wanted.most:
        return
    if value > wanted.most:
        fault = f"{value:,}, above the limit of {wanted.most:,}"
    else:
        fault = f"{value}, expected {'a number' if wanted.least == -math.inf else f'{wanted.least} or more'}"
    raise ValueError(f"{op}: {name} is {fault}.{wanted.advice.format_map(sizes)}")


def check_layout(op: str, name: str, tensor: Tensor, axes: tuple[Axis, ...]) -> None:
    """Check the number of axes, and a last axis of fixed size."""
    rank_fits = tensor.ndim >= len(axes) - 1 if _has_leading(axes) else tensor.ndim == len(axes)
    if rank_fits and not (isinstance(axes[-1], int) and tensor.shape[-1] != axes[-1]):
        return
    advice = ""
    if tensor.ndim >= 2 and tensor.shape[-1] != 2 and tensor.shape[-2] == axes[-1] == 2:
        advice = f" If starts and ends are rows, pass {name}.mT."
    elif 1 <= tensor.ndim <= 2 and tensor.shape[-1] == axes[-1] == 2:
        advice = f" To add the missing axis, pass {name}[None]."
    raise ValueError(f"{op}: {name} has shape {tuple(tensor.shape)}, expected ({', '.join(map(str, axes))}).{advice}")


def _has_leading(axes: tuple[Axis, ...]) -> bool:
    return any(axis is LEADING for axis in axes)  # `in` would compare a tracer's symbolic sizes with a string


def _settle_sizes(op: str, name: str, tensor: Tensor, axes: tuple[Axis, ...], known: dict[str, Any]) -> None:
    if all(axis in known for axis in axes if isinstance(axis, str)):
        return
    check_layout(op, name, tensor, axes)
    sizes: list[Any] = list(tensor.shape)
    if _has_leading(axes):
        first = axes.index(LEADING)
        last = first + len(sizes) - len(axes) + 1
        sizes = [*sizes[:first], tuple(sizes[first:last]), *sizes[last:]]
    for axis, size in zip(axes, sizes, strict=True):
        if isinstance(axis, str) and axis not in known:
            known[axis] = size


def _shape(axes: tuple[Axis, ...], known: Mapping[str, Any]) -> tuple[int, ...]:
    shape: list[int] = []
    for axis in axes:
        if isinstance(axis, tuple):
            shape.append(axis[0] * (math.prod(known[LEADING]) if axis[1] == LEADING else known[axis[1]]))
        elif axis is LEADING:
            shape.extend(known[LEADING])
        else:
            shape.append(known[axis] if isinstance(axis, str) else axis)
    return tuple(shape)
