"""A result replaces only an earlier result of its own kind, which is told from the file's contents."""

import json
from collections.abc import Callable
from pathlib import Path

from safetensors import SafetensorError, safe_open

from openvmr.common.errors import OpenVMRError

PLOT_SOFTWARE = "OpenVMR"
_LONGEST_LINE = 2**24
_PREDICTED = {"qid", "vid", "query", "pred_relevant_windows"}
_ALSO_PREDICTED = {"pred_exist_score", "pred_reason", "pred_familiarity", "pred_saliency_scores"}
_PAIRED = {"qid", "query", "vid", "duration", "relevant_windows", "sentence_from"}


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)


def _holds_lines(path: Path, always: set[str], sometimes: set[str]) -> bool:
    """A line to which someone has added a label or a note is no longer ours."""
    with path.open("rb") as file:
        records = map(json.loads, iter(lambda: file.readline(_LONGEST_LINE), b""))
        return all(isinstance(record, dict) and record.keys() - sometimes == always for record in records)


def _holds_calibration(path: Path) -> bool:
    with safe_open(path, "np") as file:
        return (file.metadata() or {}).keys() >= {"version", "encoder"}


_KINDS: dict[str, Callable[[Path], bool]] = {
    "file of predictions": lambda path: _holds_lines(path, _PREDICTED, _ALSO_PREDICTED),
    "file of pairs": lambda path: _holds_lines(path, _PAIRED, {"relevant_clip_ids", "saliency_scores"}),
    "file of detections": lambda path: b'", "external_data": {"ood_score": ' in _head(path),
    "calibration": _holds_calibration,
    "plot": lambda path: f"tEXtSoftware\0{PLOT_SOFTWARE}".encode() in _head(path),
}


def check_output(out: str | Path | None, kind: str) -> None:
    """Refuse a folder, and a file that holds anything but an earlier result of this `kind`."""
    if out is None:
        return
    if (path := Path(out)).is_dir():
        raise OpenVMRError(f"{out} is a folder, but a file is to be written there.")
    try:
        replaceable = not path.is_file() or not path.stat().st_size or _KINDS[kind](path)
    except (ValueError, RecursionError, SafetensorError):
        replaceable = False
    if not replaceable:
        raise OpenVMRError(f"{out} is not a {kind} from OpenVMR, so it is not replaced. Remove it, or write elsewhere.")
