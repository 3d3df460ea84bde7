"""The cache folder. What it holds tells of private footage, so only its owner may look inside."""

import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

_OF_FIRST_RELEASE = ("frame-index", "calibrations")  # It left them open to all.


def cache_folder() -> Path:
    """To keep something there, use `private_folder`."""
    return Path(os.environ.get("OPENVMR_CACHE") or user_cache_path("openvmr")).expanduser()


def private_folder(name: str) -> Path:
    """A folder in the cache that is closed to other users. If it cannot be made, writing to it will say why.

    The cache folder itself keeps its permissions, since `OPENVMR_CACHE` may name a folder with other uses.
    """
    root = cache_folder()
    with suppress(OSError):
        root.mkdir(0o700, parents=True, exist_ok=True)
        (root / name).mkdir(0o700, exist_ok=True)
    for folder in {name, *_OF_FIRST_RELEASE}:
        with suppress(OSError):
            if (mode := (root / folder).stat().st_mode) & 0o077:
                (root / folder).chmod(mode & 0o700)
    return root / name
