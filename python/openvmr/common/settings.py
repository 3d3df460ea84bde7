"""Check settings, arguments and records against their types. A mistyped name or value is an error.

pydantic does the checking. It loads at the first check, so that a search without a model never waits for it.
"""

import dataclasses
import difflib
import math
import re
import sys
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, get_origin, get_type_hints

from openvmr.common.errors import BadValue, OpenVMRError

Settings = TypeVar("Settings")


@dataclasses.dataclass(frozen=True)
class Within:
    """`Annotated[float, Within(0, 1)]` is a finite number in [0, 1], or its text. True and false are no numbers."""

    low: float = -math.inf
    high: float = math.inf

    def __get_pydantic_core_schema__(self, kind: type, handler: Any) -> Any:
        from pydantic_core import core_schema as schema

        low, high = (f"{bound:,f}".rstrip("0").rstrip(".") for bound in (self.low, self.high))
        limits = f" from {low} to {high}" if self.high < math.inf else f" of at least {low}" * (self.low > -math.inf)
        wanted = f"Input should be a {'whole' if kind is int else 'finite'} number{limits}"
        written = schema.union_schema([schema.float_schema(strict=True), schema.str_schema(strict=True)])
        steps = [written, schema.float_schema(ge=self.low, le=self.high, allow_inf_nan=False), handler(kind)]
        return schema.custom_error_schema(schema.chain_schema(steps), "number", custom_error_message=wanted)


@cache
def _validator(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind).validate_python


def checked(kind: Any, value: Any, name: str = "") -> Any:
    """`value` as the type `kind`, which may be a dataclass. The error names the first part that does not fit."""
    validate = _validator(kind)
    try:
        return validate(value)
    except ValueError as error:
        fault = error.errors()[0]  # type: ignore[attr-defined]
    where = name or str(fault["loc"][0])
    where += "".join(f"[{part!r}]" for part in fault["loc"][not name :])
    if fault["type"] == "missing":
        raise BadValue(f"the field {where!r} is missing.")
    wanted = re.sub(r"^\w+ should |valid ", "", fault["msg"])
    if fault["type"] == "literal_error":
        wanted = "be one of: " + ", ".join(re.findall(r"'(.*?)'", wanted))
    raise BadValue(f"{where} should {'be true or false' if kind is bool else wanted}, found {fault['input']!r:.60}.")


def setting(default: Any, low: float = 0, high: float = math.inf) -> Any:
    """A dataclass field whose number must lie in [low, high]."""
    return dataclasses.field(default=default, metadata={"range": (low, high)})


def check_positive(**numbers: Any) -> None:
    for name, value in numbers.items():
        if not isinstance(value, int | float) or not 0 < value <= sys.float_info.max:
            raise ValueError(f"{name} should be a number above 0, found {value!r:.60}")


def with_settings(base: Settings, changes: Mapping[str, Any]) -> Settings:
    """A copy of the dataclass `base` with checked changes. A number with no `setting` range must not be negative."""
    instance: Any = base
    fields, kinds = {field.name: field for field in dataclasses.fields(instance)}, get_type_hints(type(base))
    accepted = {}
    for name, value in changes.items():
        if name not in fields:
            close = difflib.get_close_matches(name, fields, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The settings are: {', '.join(fields)}."
            raise OpenVMRError(f"There is no setting {name!r}. {hint}")
        if (kind := kinds[name]) in (int, float):
            kind = Annotated[kind, Within(*fields[name].metadata.get("range", [0]))]
        elif isinstance(value, str) and (kind is bool or get_origin(kind) is Literal):
            value = value.strip().lower()
        accepted[name] = checked(kind, value, f"The setting {name}")
    return dataclasses.replace(instance, **accepted)
