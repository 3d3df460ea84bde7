"""The folder of frame embeddings and fitted calibrations. Usable without torch."""

import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from openvmr.common.atomic import atomic_write
from openvmr.common.cache import cache_folder, private_folder
from openvmr.common.errors import OpenVMRError
from openvmr.video.files import Unread, stamp
from openvmr.video.reader import UnreadableVideo

VERSION = 2
LOST, ANY_PICTURE, _UNMARKED = 0, 1, 2  # Marks that are no picture's hash.
_PROBE_BYTES = 1 << 16
_MOST_RELATED = 16


@dataclass(frozen=True)
class Description:
    """What a file of embeddings was made from. `duration` is in seconds.

    Attributes:
        size, digest: the video's bytes, and their SHA-256.
        at_rest: whether it stayed the same while it was read.
        beyond: what it has or lacks past its last row.
    """

    video: str
    encoder: str
    stride: float
    duration: float
    size: int = field(default=0, compare=False)
    digest: str = field(default="", compare=False)
    at_rest: bool = field(default=False, compare=False)
    beyond: Sequence[Unread] = field(default=(), compare=False)


class Stored(NamedTuple):
    """Each row's mark is a hash of its picture, or `LOST` if that could not be read."""

    rows: np.ndarray
    about: Description
    marks: np.ndarray


class Unwritable(OpenVMRError):
    def __init__(self, error: OSError) -> None:
        super().__init__(
            f"cannot write to the cache in {cache_folder()}: {error.strerror}. What is indexed so far is kept; "
            "make room there, or set OPENVMR_CACHE to another folder"
        )


def index_folder() -> Path:
    return private_folder("frame-index")


def calibration_path(encoder: str) -> Path:
    """Where `openvmr calibrate` keeps an encoder's calibration."""
    return private_folder("calibrations") / f"{hashlib.sha256(os.fsencode(encoder)).hexdigest()[:16]}.safetensors"


def entry_path(video: Path, encoder: str, revision: str, stride: float) -> Path:
    """Where the embeddings of this file belong.

    The name changes whenever the file does, and no two files share one. Its three parts follow the file's first
    bytes, its path and its state, so that `related_entries` finds the work done before it moved or grew.
    """
    try:
        with video.open("rb") as file:
            parts = file.read(_PROBE_BYTES), os.fsencode(video.resolve()), repr(stamp(video)).encode()
    except OSError as error:
        raise UnreadableVideo(video, error.strerror or str(error)) from error
    settings = json.dumps([VERSION, encoder, revision, stride]).encode()
    return (
        index_folder() / f"{'-'.join(hashlib.sha256(settings + part).hexdigest()[:16] for part in parts)}.safetensors"
    )


def related_entries(entry: Path) -> list[Path]:
    """The latest few that were made with the same settings, from a file that began alike or lay in the same place."""
    start, place, _ = entry.stem.split("-")
    stamps = {path: stamp(path) for pattern in (f"{start}-*", f"*-{place}-*") for path in entry.parent.glob(pattern)}
    return sorted(stamps, key=lambda path: (place in path.name, (stamps[path] or (0, 0, 0))[2]))[-_MOST_RELATED:]


def sample_hash(path: Path, probes: int) -> str:
    """A hash of the file's size and of so many evenly spaced samples of it."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for probe in range(probes):
            file.seek(max(0, size - _PROBE_BYTES) * probe // (probes - 1))
            digest.update(file.read(_PROBE_BYTES))
    return digest.hexdigest()[:32]


def write_rows(path: Path, rows: np.ndarray, about: Description, marks: np.ndarray | None = None) -> None:
    text, arrays = json.dumps(asdict(about)), {"rows": rows} | ({} if marks is None else {"marks": marks})
    try:
        with atomic_write(path) as partial:
            partial.touch(0o600)
            partial.write_bytes(save(arrays, {"about": text, "checksum": _checksum(VERSION, arrays, text)}))
    except OSError as error:
        raise Unwritable(error) from error


def read_rows(path: Path) -> Stored | None:
    """What `write_rows` wrote, at this version or an earlier one, or None if it is absent or damaged."""
    try:
        with safe_open(path, "np") as file:
            arrays = {name: file.get_tensor(name) for name in {"rows", *file.keys()}}
            metadata = file.metadata() or {}
    except (OSError, SafetensorError):
        return None
    checksum = metadata.get("checksum", "")
    if checksum != _checksum(1 if checksum.startswith("1:") else VERSION, arrays, metadata.get("about", "")):
        return None
    about, rows = json.loads(metadata["about"]), arrays["rows"]
    about["beyond"] = [Unread(**lost) for lost in about.get("beyond", ())]
    return Stored(rows, Description(**about), arrays.get("marks", np.full(len(rows), _UNMARKED)))


def list_entries() -> list[tuple[Description, int]]:
    """Each complete index, with its size in bytes."""
    read = ((read_rows(path), path.stat().st_size) for path in index_folder().glob("[0-9a-f]*.safetensors"))
    return sorted(((entry[1], size) for entry, size in read if entry), key=lambda entry: entry[0].video)


def clear_index() -> int:
    """Delete every index, and nothing else in the cache folder. Returns the bytes freed."""
    if not (folder := index_folder()).exists():
        return 0
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    shutil.rmtree(folder)
    return size


def _checksum(version: int, arrays: dict[str, np.ndarray], about: str) -> str:
    crc = zlib.crc32(about.encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].tobytes(), crc)
    return f"{version}:{arrays['rows'].dtype}{arrays['rows'].shape}:{crc}"
