"""A trained model as a whole: it locates a sentence, decides whether it is there, and saves and loads itself."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from openvmr.common.errors import OpenVMRError
from openvmr.common.settings import with_settings
from openvmr.formats.checkpoints import fitting_together, load_model, save_model
from openvmr.formats.stores.features import FeatureStore, StoreInfo, TextStore
from openvmr.grounding.familiarity import Familiarity, SentenceFlow, Wording
from openvmr.grounding.networks.base import EVIDENCE, UNTRAINED, ModelSettings, ModelSpec
from openvmr.grounding.recipes import NETWORKS, fixed_settings, switched_to
from openvmr.grounding.text import TextSource
from openvmr.indexing.weights import check_weights, weights_in_use

KIND, VERSION = "moment retrieval", 2  # Version 1 named no network: its switches chose one.
_BOUNDARY_SOFTNESS = 0.4  # Deviations, when the sentence alone decides.
_UNFAMILIAR_SLOPE = 1.5  # Logits for each deviation from the boundary, when the video has a say too.


def make_familiarity(settings: ModelSettings, text_width: int, token_pairs: int) -> Familiarity:
    density = SentenceFlow(text_width, settings.flow_layers if settings.ika else 0, settings.flow_hidden or None)
    return Familiarity(density, Wording(token_pairs) if token_pairs else None)


class TrainedModel(nn.Module):
    """The network registered as `name`, what sentences are familiar, and how evidence becomes a probability."""

    presence: Tensor
    calibrated: Tensor
    word_table: Tensor

    def __init__(self, name: str, settings: ModelSettings, spec: ModelSpec) -> None:
        super().__init__()
        self.name, self.settings, self.spec = name, settings, spec
        self.trained_on: dict[str, str] = {}
        self.allow_int8 = True
        self.network = NETWORKS[name](settings, spec)
        self.familiarity = make_familiarity(settings, spec.text_width, spec.token_pairs)
        self.register_buffer("presence", torch.zeros(len(EVIDENCE) + 1))  # A weight for each, and a bias.
        self.register_buffer("calibrated", torch.tensor(False))
        self.register_buffer("word_table", torch.zeros(len(spec.vocabulary), spec.word_width, dtype=torch.float16))

    @property
    def device(self) -> torch.device:
        return self.presence.device

    def text_source(self, store: TextStore | None = None) -> TextSource:
        if store is not None and self.spec.text != "features":
            raise OpenVMRError("This model encodes sentences itself, so it takes no `text_features`.")
        name = self.spec.encoder if self.spec.text == "paired" else self.settings.text_encoder
        check_weights(self.trained_on, name)
        table = self.word_table.cpu() if self.spec.vocabulary else None
        return TextSource(self.spec.text, name or "", store, self.spec.vocabulary, table, allow_int8=self.allow_int8)

    def check_store(self, store: FeatureStore) -> None:
        spec = self.spec
        store.require(StoreInfo(spec.stride, spec.window, spec.encoder, joined=spec.joined), same_stride=not spec.rows)

    def probability(self, evidence: Tensor, familiarity: Tensor, chances: float = 1.0) -> Tensor | None:
        """(Q,) float64 probabilities of presence from even odds, or None if nothing could be calibrated.

        An unfamiliar sentence is rejected, unless the untrained search can answer for it: then only what training
        added is set aside. `chances` is how many training-sized videos the evidence was the best of.
        """
        familiarity, evidence, weights = familiarity.double(), evidence.double(), self.presence.double()
        if not self.settings.video_evidence:
            return (familiarity / _BOUNDARY_SOFTNESS).sigmoid()
        learned = evidence @ weights[:-1] + weights[-1]
        trust = (_UNFAMILIAR_SLOPE * familiarity).sigmoid()
        if self.network.inherits_presence:
            return (evidence[:, UNTRAINED] + trust * learned).sigmoid()
        if not self.calibrated:
            return None
        probability = (self.starting_logits(evidence, familiarity) + learned - math.log(chances)).sigmoid()
        return probability.minimum(trust) if self.network.rejects_unfamiliar else probability

    def starting_logits(self, evidence: Tensor, familiarity: Tensor) -> Tensor:
        """(Q,) the logits of presence to which the calibration adds what it learnt from the evidence."""
        inherited = self.network.inherits_presence or not self.network.rejects_unfamiliar
        return evidence[:, UNTRAINED] if inherited else F.logsigmoid(_UNFAMILIAR_SLOPE * familiarity)

    def save(self, folder: str | Path, report: dict[str, Any]) -> None:
        self.network.save(Path(folder))
        about = {"version": VERSION, "network": self.name, "settings": fixed_settings(self.network), "report": report}
        about |= {"inherits_presence": self.network.inherits_presence, "spec": dataclasses.asdict(self.spec)}
        text_encoder = self.settings.text_encoder if self.spec.text == "sentence" else None
        about["trained_on"] = weights_in_use(self.spec.encoder, text_encoder)
        save_model(folder, KIND, about, self.state_dict())

    @classmethod
    def load(cls, folder: str | Path) -> "TrainedModel":
        about, weights = load_model(folder, KIND, VERSION)
        with fitting_together(folder), torch.random.fork_rng(devices=[]):
            if about["version"] == 1:
                about["network"], about["settings"] = switched_to(about["settings"])
            if (name := about["network"]) not in NETWORKS:
                raise OpenVMRError(
                    f"{folder} needs the network {name!r}, and a model holds no code. Give that class as the "
                    f"command's `network`, or in Python pass it to openvmr.register_network first."
                )
            fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in about["spec"].items()}
            model = cls(name, with_settings(NETWORKS[name].Settings(), about["settings"]), ModelSpec(**fields))
            model.network.load(Path(folder), about["inherits_presence"])
            model.load_state_dict(weights)
            model.allow_int8 = about["version"] > 1  # Sentences in int8 would move a few of its answers.
            model.trained_on = dict(about.get("trained_on", {}))
        return model.eval().requires_grad_(False)
