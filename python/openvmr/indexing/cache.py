"""The folder of frame embeddings and fitted calibrations. Usable without torch."""

import hashlib
import json
import os
import shutil
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from openvmr.common.atomic import atomic_write
from openvmr.common.cache import cache_folder, private_folder
from openvmr.common.errors import OpenVMRError
from openvmr.video.reader import UnreadableVideo

VERSION = 1
_PROBE_BYTES = 1 << 16


@dataclass(frozen=True)
class Description:
    """What a file of embeddings was made from. `duration` is in seconds."""

    video: str
    encoder: str
    stride: float
    duration: float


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

    The name follows the file's size, its modification time and samples of its bytes rather than its path, so a moved
    or renamed video keeps its index and a changed one does not.
    """
    try:
        key = json.dumps([VERSION, encoder, revision, stride, video.stat().st_mtime_ns, sample_hash(video, probes=5)])
    except OSError as error:
        raise UnreadableVideo(video, error.strerror or str(error)) from error
    return index_folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.safetensors"


def sample_hash(path: Path, probes: int) -> str:
    """A hash of the file's size and of so many evenly spaced samples of it."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for probe in range(probes):
            file.seek(max(0, size - _PROBE_BYTES) * probe // (probes - 1))
            digest.update(file.read(_PROBE_BYTES))
    return digest.hexdigest()[:32]


def write_rows(path: Path, rows: np.ndarray, about: Description) -> None:
    text = json.dumps(asdict(about))
    try:
        with atomic_write(path) as partial:
            partial.touch(0o600)
            partial.write_bytes(save({"rows": rows}, {"about": text, "checksum": _checksum(rows, text)}))
    except OSError as error:
        raise Unwritable(error) from error


def read_rows(path: Path) -> tuple[np.ndarray, Description] | None:
    """What `write_rows` wrote, or None if it is absent or damaged."""
    try:
        with safe_open(path, "np") as file:
            rows, metadata = file.get_tensor("rows"), file.metadata() or {}
    except (OSError, SafetensorError):
        return None
    if metadata.get("checksum") != _checksum(rows, metadata.get("about", "")):
        return None
    return rows, Description(**json.loads(metadata["about"]))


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


def _checksum(rows: np.ndarray, about: str) -> str:
    return f"{VERSION}:{rows.dtype}{rows.shape}:{zlib.crc32(rows.tobytes(), zlib.crc32(about.encode()))}"
