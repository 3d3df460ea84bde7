"""The work on one cache entry: a lock, and a folder of parts from which a killed run goes on. Both end with it."""

import contextlib
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from openvmr.indexing import cache

_KEPT_DAYS = 30  # Parts that nobody goes on with, as when their video has changed since.


@contextlib.contextmanager
def claim(entry: Path, wait: bool = False) -> Iterator[Path]:
    """Hold the entry, and give the folder for its parts. An exception leaves that folder for a later run."""
    parts = _folder() / entry.stem
    try:
        _folder().mkdir(parents=True, exist_ok=True)
        lock = FileLock(parts.with_suffix(".lock")).acquire(blocking=wait)
    except Timeout:  # Another process is working on it.
        raise
    except OSError as error:
        raise cache.Unwritable(error) from error
    with lock:
        try:
            yield parts
            shutil.rmtree(parts, ignore_errors=True)
        finally:
            # filelock sees that a file it waited on is gone. Windows refuses, and there the release deletes it.
            with contextlib.suppress(OSError):
                parts.with_suffix(".lock").unlink()


def sweep() -> None:
    """Delete what killed runs left and no run will use."""
    for parts in {path.with_suffix("") for path in _folder().glob("*")}:
        entry = cache.index_folder() / f"{parts.name}.safetensors"
        with contextlib.suppress(OSError, cache.Unwritable):
            if not parts.exists() or time.time() - parts.stat().st_mtime > _KEPT_DAYS * 86_400 or entry.exists():
                with claim(entry):
                    pass


def _folder() -> Path:
    return cache.index_folder() / "unfinished"
