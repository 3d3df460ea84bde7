"""How a command declares its options, the options that several share, and their way into the library."""

import argparse
import inspect
from collections.abc import Callable
from typing import Any

from openvmr.common.defaults import DEFAULT_ENCODER, DEFAULT_STRIDE
from openvmr.common.errors import OpenVMRError

Option = tuple[str, dict[str, Any]]
Run = Callable[[argparse.Namespace], int | None]

#: By the command's words, such as "actions train". A function returns the exit status, or None for 0.
COMMANDS: dict[str, tuple[Run, tuple[Option, ...]]] = {}


def command(name: str, *options: Option) -> Callable[[Run], Run]:
    """The function's docstring is the command's help."""
    return lambda run: COMMANDS.setdefault(name, (run, options))[0]


def option(flag: str, metavar: str, about: str, **how: Any) -> Option:
    return flag, {"metavar": metavar, "help": about + " (default: %(default)s)" * bool(how.get("default")), **how}


def switch(flag: str, about: str) -> Option:
    return flag, {"action": "store_true", "help": about}


def several(flag: str, about: str, metavar: str = "FILE", **how: Any) -> Option:
    return option(flag, metavar, f"{about}; may be repeated", action="extend", nargs="+", **how)


def store(*, required: bool = True) -> tuple[Option, ...]:
    return (
        several("--features", "a folder of .npy, .npz or .pt, or HDF5", "STORE", required=required),
        option("--array", "NAME", "the array to read where a file holds several"),
        option("--stride", "SECONDS", "between rows (default: as stored, else spread)", type=float),
        option("--window", "SECONDS", "that a row covers, if over the stride", type=float),
        DURATIONS,
        *SHEET,
        DEVICE,
    )


JSON = switch("--json", "print JSON")
DEVICE = option("--device", "NAME", "such as cpu or cuda:1; auto is a GPU if there is one", default="auto")
DURATIONS = several("--durations", "video durations as CSV or JSON, for annotations without them")
NETWORK = option("--network", "FILE.py:CLASS", "import a network of your own; MODULE:CLASS also works")
SHEET = (
    option("--video", "[FILE=]ID", "the video of a sheet that has no column for it", action="append"),
    option("--fps", "[FILE=]RATE", "the frame rate of a sheet's timecodes or frames", action="append"),
    option("--encoding", "[FILE=]NAME", "of annotations that are not Unicode, such as windows-1252", action="append"),
    option("--worksheet", "[FILE=]NAME", "the one to read, in a workbook with several", action="append"),
)
_SHEET_ARGUMENTS = ("train", "val", "annotations", "others", "durations")
ENCODER = (
    option("--encoder", "NAME", f"a CLIP-like model's hub name or folder (default: {DEFAULT_ENCODER})"),
    option("--stride", "SECONDS", f"time between embedded frames (default: {DEFAULT_STRIDE:g})", type=float),
    DEVICE,
)
RUN = (
    option("--out", "DIR", "a new folder for the model and its logs", required=True),
    option("--seed", "N", "default: 0", type=int),
    option("--config", "FILE", "a JSON object of settings"),
    several("--set", "change a setting", "NAME=VALUE", default=[]),
    switch("--resume", "go on with the run in --out, or give it more epochs"),
    JSON,
)


def call(function: Callable[..., Any], args: argparse.Namespace, **others: Any) -> Any:
    """Call a library function with each option that is one of its parameters, the feature store and the settings."""
    from openvmr.formats.stores.features import FeatureStore
    from openvmr.formats.text import read_json

    given = vars(args) | others
    if given.get("network"):
        from openvmr.grounding.plugins import import_network

        name = import_network(args.network)
        if given.get("recipe") == "default":
            given["recipe"] = name
    if "set" in given:
        given["settings"] = (read_json(args.config) if args.config else {}) | dict(map(_assignment, args.set))
    if "worksheet" in given:
        given |= _sheets(given)
    if "array" in given and args.features:
        given["features"] = FeatureStore(args.features, array=args.array, stride=args.stride, window=args.window)
    return function(**{name: given[name] for name in inspect.signature(function).parameters if name in given})


def _sheets(given: dict[str, Any]) -> dict[str, Any]:
    """The annotation files, each with what the options say of it. Only a frame rate may be said of several at once."""
    from openvmr.formats.annotations.sources import Sheet

    files = {name: given[name] for name in _SHEET_ARGUMENTS if given.get(name)}
    facts: dict[str, dict[str, Any]] = {file: {} for some in files.values() for file in some}
    labels = {file for name, some in files.items() if name != "durations" for file in some}
    for flag, _ in SHEET:
        for said in sorted(given[flag[2:]] or (), key=lambda said: "=" in said):
            named = next((file for file in facts if said.startswith(f"{file}=")), None)
            if not named and ("=" in said or not labels or (len(labels) > 1 and flag != "--fps")):
                raise OpenVMRError(f"Say which file {flag} is about, as FILE=VALUE with one of {list(facts)}.")
            for file in [named] if named else labels:
                facts[file][flag[2:]] = said.removeprefix(f"{file}=")
    return {name: [Sheet(file, **facts[file]) for file in some] for name, some in files.items()}


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise OpenVMRError(f"A setting is written NAME=VALUE, not {text!r}.")
    return name.strip().replace("-", "_"), value.strip()
