"""Find a pretrained model's files: in a folder, in the local Hugging Face cache, or by download."""

import logging
from collections.abc import Sequence
from pathlib import Path

from openvmr.common.errors import OpenVMRError

logger = logging.getLogger(__name__)

WEIGHTS = "model.safetensors"
_SMALL_FILES = ["*.json", "*.txt", "*.model"]


def fetch_model(name: str, needs: Sequence[str] = ("config.json", WEIGHTS, "tokenizer.json")) -> Path:
    """The folder that holds the model `name`, which is a folder itself or a name on the Hugging Face hub.

    The network is not touched once every file in `needs` is in the local cache. "a or b" is met by either file.
    """
    folder = Path(name).expanduser()
    if not folder.is_dir():
        cached = _cached(name)
        folder = cached if cached and not _missing(cached, needs) else _download(name)
    if missing := _missing(folder, needs):
        raise OpenVMRError(f"the model {name} has no {' and no '.join(missing)}")
    return folder


def _missing(folder: Path, needs: Sequence[str]) -> list[str]:
    return [need for need in needs if not any((folder / file).is_file() for file in need.split(" or "))]


def _cached(name: str) -> Path | None:
    """Reads the cache's documented layout, since the client's own look-up first imports all of its HTTP library."""
    from huggingface_hub import constants

    model = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    try:
        return model / "snapshots" / (model / "refs" / "main").read_text()
    except (OSError, ValueError):
        return None


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download, utils

    try:
        utils.validate_repo_id(name)
    except ValueError:
        raise OpenVMRError(f"the model {name} is neither a folder nor a name on the Hugging Face hub") from None
    logger.info("Downloading %s (first use only)", name)
    try:
        # The weights come last, so that a download that was interrupted never looks complete.
        snapshot_download(name, allow_patterns=_SMALL_FILES, ignore_patterns=["*/*"])
        return Path(snapshot_download(name, allow_patterns=[WEIGHTS]))
    except Exception as error:  # The hub client passes on its HTTP library's errors, which share no base class.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise OpenVMRError(
            f"could not download the model {name}; check the name and the network, or pass a folder that holds it "
            f"({cause})"
        ) from error
