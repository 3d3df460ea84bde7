"""Check, before any work, that a result can be written where the user asked."""

from pathlib import Path

from openvmr.common.errors import OpenVMRError
from openvmr.common.ids import VIDEO_SUFFIXES
from openvmr.common.paths import Paths, as_paths
from openvmr.formats.stores.arrays import ARRAY_SUFFIXES

_OWN_FILES = ("model.*", "known.json", "run.json", "untrained.safetensors", "*.state.safetensors", "store.*")


def check_output(out: str | Path | None, *inputs: Paths | None) -> None:
    """Refuse a folder, one of the `inputs`, and a file that belongs to a model, a store or footage among them."""
    if out is None or not Path(out).exists():
        return
    if Path(out).is_dir():
        raise OpenVMRError(f"{out} is a folder, but `out` names the file to write.")
    paths = [path for some in inputs for path in as_paths(some or [])]
    files = paths + [file for path in paths for pattern in _OWN_FILES for file in path.glob(pattern)]
    if Path(out).suffix.lower() in (*ARRAY_SUFFIXES, *VIDEO_SUFFIXES):
        files += [Path(out) for path in paths if path.resolve() in Path(out).resolve().parents]
    if any(file.exists() and file.samefile(out) for file in files):
        raise OpenVMRError(f"The result would replace the input {out}. Choose another `out`.")
