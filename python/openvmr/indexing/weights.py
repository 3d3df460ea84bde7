"""Which weights a model was trained on. A name on the hub may come to mean others, and a folder may be refilled."""

from collections.abc import Mapping
from pathlib import Path

from openvmr.common.errors import OpenVMRError
from openvmr.encoders.hub import WEIGHTS, fetch_model
from openvmr.indexing.cache import sample_hash

_PROBES = 64


def weights_in_use(*encoders: str | None) -> dict[str, str]:
    """A digest for each of these encoders that is on this machine. A copy of the weights has the same one."""
    from huggingface_hub import try_to_load_from_cache

    digests = {}
    for name in filter(None, encoders):
        file: object = Path(name).expanduser() / WEIGHTS
        if not Path(name).expanduser().is_dir():
            try:
                file = try_to_load_from_cache(name, WEIGHTS)
            except ValueError:  # A registered encoder, or features from elsewhere, may have any name.
                continue
        if isinstance(file, str | Path) and Path(file).is_file():
            digests[name] = sample_hash(Path(file), _PROBES)
    return digests


def check_weights(trained_on: Mapping[str, str], encoder: str | None) -> None:
    """Call it where the encoder is needed, since it downloads one that is not here."""
    if encoder is None or encoder not in trained_on:
        return
    if sample_hash(fetch_model(encoder, [WEIGHTS]) / WEIGHTS, _PROBES) != trained_on[encoder]:
        raise OpenVMRError(
            f"The weights of {encoder} are not those that this model was trained on, so its answers would be wrong. "
            f"Copy them from the machine that trained it, or train it again."
        )
