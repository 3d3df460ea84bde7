"""Arguments that name one file or several."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from openvmr.common.errors import OpenVMRError

AnyPath = str | os.PathLike[str]
Paths = AnyPath | Sequence[AnyPath]


def as_paths(paths: Paths) -> list[Path]:
    return [Path(path) for path in listed_paths(paths)]


def listed_paths(paths: Paths) -> list[AnyPath]:
    listed: list[Any]
    listed = [paths] if isinstance(paths, str | bytes | Mapping) or not isinstance(paths, Iterable) else list(paths)
    if wrong := [path for path in listed if not isinstance(path, str | os.PathLike)]:
        raise OpenVMRError(f"Expected a path or a list of paths, found the {type(wrong[0]).__name__} {wrong[0]!r:.60}.")
    return listed
