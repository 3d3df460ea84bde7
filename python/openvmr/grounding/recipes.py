"""Networks by name, the presets of the paper's benchmarks, and a user's changes to their settings."""

from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from openvmr.common.errors import OpenVMRError
from openvmr.common.settings import with_settings
from openvmr.grounding.networks.anchored import AnchoredNetwork
from openvmr.grounding.networks.base import ModelSettings, Network, Training
from openvmr.grounding.networks.default import AS_PUBLISHED, DefaultNetwork, DefaultSettings
from openvmr.grounding.networks.paired import PairedNetwork
from openvmr.grounding.networks.paper import PaperNetwork
from openvmr.grounding.networks.recall.network import RecallNetwork, RecallSettings

#: These three extend one another, so the recipe of any of them takes the switches of all.
FAMILY: dict[str, type[Network]] = {"default": DefaultNetwork, "paper": PaperNetwork, "paired": PairedNetwork}
#: The recipe `default` trains "recall", and `paper` trains "anchored". Saved models of those two names have the family.
NETWORKS = FAMILY | {"anchored": AnchoredNetwork, "recall": RecallNetwork}
FORMER = "default-0.1"  # The recipe that gives the family's "default" or "paired".
_OURS = (*NETWORKS, FORMER)
_APART = 0.1  # The `nms` of a model that searches people's own videos, whose results should not repeat each other.

PRESETS: dict[str, dict[str, Any]] = {
    "charades": {"rows": 64, "proposals_per_row": 6},
    "activitynet": {"rows": 64, "proposals_per_row": 6},
    "tacos": {"rows": 200, "proposals_per_row": 4},
}


def register_network(name: str, network: type[Network]) -> None:
    """Make a subclass of `Network` the recipe `name`. Register it again in any program that opens its models."""
    if name in _OURS or not (isinstance(network, type) and issubclass(network, Network)):
        raise OpenVMRError(f"Expected a name other than {', '.join(_OURS)} and a subclass of openvmr.Network.")
    NETWORKS[name] = network


def switched_to(switches: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The member of the family that these settings describe, and those of them that it has."""
    name = "paired" if switches["paired"] else "paper" if AS_PUBLISHED.items() <= switches.items() else "default"
    return name, {key: value for key, value in switches.items() if hasattr(FAMILY[name].Settings, key)}


def fixed_settings(network: Network) -> dict[str, Any]:
    """Those that a model is saved with, and that fine-tuning cannot change."""
    free = {field.name for field in fields(Training)} | set(network.tunable)
    return {name: value for name, value in asdict(network.settings).items() if name not in free}


def starts_untrained(name: str, settings: ModelSettings) -> bool:
    """Whether it answers before training, from the store's own rows and text tower."""
    return settings.paired if isinstance(settings, RecallSettings) else NETWORKS[name].zero_shot


def _paired_or_not(settings: RecallSettings, paired: bool, chosen: Mapping[str, Any]) -> RecallSettings:
    if paired and settings.rows:
        raise OpenVMRError(
            "A model that starts from the untrained search keeps each video's own rows. "
            "To use a preset or the setting rows, add the setting paired=false."
        )
    return replace(settings, paired=paired, nms=_APART if paired and "nms" not in chosen else settings.nms)


def make_recipe(
    name: str = "default",
    preset: str | None = None,
    changes: Mapping[str, Any] | None = None,
    *,
    paired: bool = False,
    saved: bool = False,
) -> tuple[str, ModelSettings]:
    """A network's name, and its defaults under the preset and `changes`.

    `paired`: the store has a text tower. `saved`: `changes` hold the switches of a saved model, whose network stays.
    """
    if name == "paper" and not saved:
        switches = {key: value for key, value in (changes or {}).items() if key in AS_PUBLISHED}
        if switched_to(asdict(with_settings(DefaultSettings(), AS_PUBLISHED | switches)))[0] == "paper":
            name, changes = "anchored", {key: value for key, value in (changes or {}).items() if key not in switches}
    if name == "default" and not saved:
        name = "recall"
        if lost := [key for key in changes or {} if hasattr(DefaultSettings, key) and not hasattr(RecallSettings, key)]:
            raise OpenVMRError(f"The default recipe has no setting {lost[0]!r}. The recipe {FORMER} has.")
    elif name == FORMER:
        name = "default"
    for choice, table, kind in ((name, NETWORKS, "recipe"), (preset, PRESETS, "preset")):
        if choice is not None and choice not in table:
            raise OpenVMRError(f"There is no {kind} {choice!r}. Choose from: {', '.join(table)}.")
    if NETWORKS[name].zero_shot and not paired:
        raise OpenVMRError(f"The recipe {name} needs a store that names its encoder, and no `text_features`.")
    chosen = NETWORKS[name].defaults | PRESETS.get(preset or "", {}) | dict(changes or {})
    if name in FAMILY:
        chosen = (AS_PUBLISHED if name == "paper" else {}) | chosen
        mixed = with_settings(DefaultSettings(), chosen)
        if paired and mixed.paired:
            if mixed.word_gru or mixed.rows or not mixed.quality:
                raise OpenVMRError(
                    "A model that starts from the untrained search keeps each video's own rows, and needs quality=true "
                    "and word_gru=false. To use a preset or those settings, add the setting paired=false."
                )
            mixed = with_settings(mixed, PairedNetwork.defaults | chosen)
        name, chosen = switched_to(asdict(mixed) | {"paired": paired and mixed.paired})
    settings = with_settings(NETWORKS[name].Settings(), chosen)
    if isinstance(settings, RecallSettings):
        settings = _paired_or_not(settings, paired and settings.paired, chosen)
    folder = Path(settings.text_encoder).expanduser()  # The model must find it from any directory.
    return name, replace(settings, text_encoder=str(folder.resolve())) if folder.is_dir() else settings
