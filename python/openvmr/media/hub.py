"""Find a pretrained model's files: in a folder, in the local Hugging Face cache, or by download."""

import logging
from collections.abc import Sequence
from pathlib import Path

from openvmr.errors import OpenVMRError

logger = logging.getLogger(__name__)

MODEL_FILES = ("*.json", "*.txt", "*.model", "model*.safetensors")


def fetch_model(name: str, needs: Sequence[str] = ("config.json", "model.safetensors", "tokenizer.json")) -> Path:
    """The folder that holds the model `name`, which is a folder itself or a name on the Hugging Face hub.

    The network is not touched once every file in `needs` is in the local cache.
    """
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _cached(name, needs) or _download(name)
    if missing := [file for file in needs if not (folder / file).is_file()]:
        raise OpenVMRError(f"the model {name} has no {' and no '.join(missing)}")
    return folder


def _cached(name: str, needs: Sequence[str]) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        files = [try_to_load_from_cache(name, file) for file in needs]
    except ValueError:
        raise OpenVMRError(f"the model {name} is neither a folder nor a name on the Hugging Face hub") from None
    return Path(str(files[0])).parent if all(isinstance(file, str) for file in files) else None


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    logger.info("Downloading %s (first use only)", name)
    try:
        return Path(snapshot_download(name, allow_patterns=list(MODEL_FILES), ignore_patterns=["*/*"]))
    except Exception as error:  # The hub client passes on its HTTP library's errors, which share no base class.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise OpenVMRError(
            f"could not download the model {name}; check the name and the network, or pass a folder that holds it "
            f"({cause})"
        ) from error
