"""Fill a dataclass of settings from JSON values or typed text. A mistyped name or value is an error."""

import dataclasses
import difflib
import math
import sys
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar

from openvmr.common.errors import OpenVMRError

Settings = TypeVar("Settings")


def setting(default: Any, low: float = 0, high: float = math.inf) -> Any:
    """A dataclass field whose number must lie in [low, high]."""
    return dataclasses.field(default=default, metadata={"range": (low, high)})


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """From texts like `epochs=20`."""
    pairs = [assignment.partition("=") for assignment in assignments]
    if wrong := [name for name, equals, _ in pairs if not equals]:
        raise OpenVMRError(f"A setting is written NAME=VALUE, not {wrong[0]!r}.")
    return {name.strip().replace("-", "_"): value.strip() for name, _, value in pairs}


def _convert(name: str, value: Any, kind: Any, low: float, high: float) -> Any:
    if typing.get_origin(kind) is Literal:
        if (choice := str(value).strip().lower()) in typing.get_args(kind) and isinstance(value, str):
            return choice
        raise OpenVMRError(f"The setting {name} is {value!r:.60}, expected one of: {', '.join(typing.get_args(kind))}.")
    typed = int(value) if kind is int and isinstance(value, float) and value.is_integer() else value
    if isinstance(value, str) and kind is not str:
        try:
            typed = {"true": True, "false": False}.get(value.strip().lower()) if kind is bool else kind(value)
        except ValueError:
            typed = None
    if type(typed) is not kind and not (kind is float and type(typed) is int):
        expected = {bool: "true or false", int: "a whole number", float: "a number", str: "a text"}[kind]
        raise OpenVMRError(f"The setting {name} is {value!r:.60}, expected {expected}.")
    if kind in (int, float) and not (low <= typed <= high and abs(typed) <= sys.float_info.max):
        bounds = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise OpenVMRError(f"The setting {name} is {value!r:.60}, expected a finite number {bounds}.")
    return kind(typed)


def check_positive(**numbers: Any) -> None:
    for name, value in numbers.items():
        if not isinstance(value, int | float) or not 0 < value <= sys.float_info.max:
            raise ValueError(f"{name} should be a number above 0, found {value!r:.60}")


def with_settings(base: Settings, changes: Mapping[str, Any]) -> Settings:
    """A copy of the dataclass `base` with checked changes. Its fields are bool, int, float, str or Literal."""
    instance: Any = base
    fields, kinds = {field.name: field for field in dataclasses.fields(instance)}, typing.get_type_hints(type(base))
    checked = {}
    for name, value in changes.items():
        if name not in fields:
            close = difflib.get_close_matches(name, fields, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The settings are: {', '.join(fields)}."
            raise OpenVMRError(f"There is no setting {name!r}. {hint}")
        checked[name] = _convert(name, value, kinds[name], *fields[name].metadata.get("range", (0, math.inf)))
    return dataclasses.replace(instance, **checked)
