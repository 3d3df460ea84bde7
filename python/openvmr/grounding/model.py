"""A trained model as a whole: it locates a sentence, decides whether it is there, and saves and loads itself."""

import dataclasses
import math
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from openvmr.common.errors import OpenVMRError
from openvmr.common.settings import with_settings
from openvmr.formats.checkpoints import fitting_together, load_model, save_model
from openvmr.formats.stores.features import FeatureStore, StoreInfo, TextStore
from openvmr.grounding.config import ModelSettings, ModelSpec
from openvmr.grounding.familiarity import Familiarity, SentenceFlow, Wording
from openvmr.grounding.networks.network import Grounding, GroundingNetwork
from openvmr.grounding.queries import Prior, Queries
from openvmr.grounding.text import TextSource
from openvmr.untrained import Calibration, Match, Matcher

KIND = "moment retrieval"
UNTRAINED_FILE = "untrained.safetensors"
PRIOR_WINDOWS = 10
EVIDENCE = 3

_BOUNDARY_SOFTNESS = 0.4  # Deviations, when the sentence alone decides.
_UNFAMILIAR_SLOPE = 1.5  # Logits for each deviation from the boundary, when the video has a say too.
_COSINE_SCALE = 50.0  # From an uncalibrated encoder's cosines to something like logits.


class Located(NamedTuple):
    """For Q queries: (Q, K, 2) spans in the clip's rows, (Q, K) logits with -inf at padding, and (Q, EVIDENCE).

    The evidence of presence is the untrained search's logit, the best proposal's, and the whole video's match.
    """

    spans: Tensor
    logits: Tensor
    evidence: Tensor


def make_familiarity(settings: ModelSettings, text_width: int, token_pairs: int) -> Familiarity:
    density = SentenceFlow(text_width, settings.flow_layers if settings.ika else 0, settings.flow_hidden or None)
    return Familiarity(density, Wording(token_pairs) if token_pairs else None)


def prior_of(match: Match, video: int, rows: slice) -> Prior:
    """The part of the untrained search's answer that concerns one video, whose rows in the reel are `rows`."""
    own, logits, presence = match.video == video, match.logits, match.presence
    if presence is None:
        logits, presence = _COSINE_SCALE * (logits - logits[0]), _COSINE_SCALE * logits[0]
    return Prior(match.row_scores[rows], match.spans[own], logits[own], presence)


class TrainedModel(nn.Module):
    """`matcher` is the untrained search that a paired model builds on. Its calibration is saved with the model."""

    presence: Tensor
    calibrated: Tensor
    word_table: Tensor

    def __init__(self, settings: ModelSettings, spec: ModelSpec, matcher: Matcher | None = None) -> None:
        super().__init__()
        own = {field.name: getattr(settings, field.name) for field in dataclasses.fields(ModelSettings)}
        self.settings, self.spec, self.matcher = ModelSettings(**own), spec, matcher
        self.network = GroundingNetwork(settings, spec)
        self.familiarity = make_familiarity(settings, spec.text_width, spec.token_pairs)
        self.register_buffer("presence", torch.zeros(EVIDENCE + 1))  # A weight for each piece of evidence, and a bias.
        self.register_buffer("calibrated", torch.tensor(False))
        self.register_buffer("word_table", torch.zeros(len(spec.vocabulary), spec.word_width, dtype=torch.float16))

    @property
    def device(self) -> torch.device:
        return self.presence.device

    @property
    def inherits_presence(self) -> bool:
        """Whether the probability starts from that of a calibrated untrained search."""
        return self.matcher is not None and self.matcher.calibration is not None

    def text_source(self, store: TextStore | None = None) -> TextSource:
        if store is not None and self.spec.text != "features":
            raise OpenVMRError("This model encodes sentences itself, so it takes no --text-features.")
        name = self.spec.encoder if self.spec.text == "paired" else self.settings.text_encoder
        table = self.word_table.cpu() if self.spec.vocabulary else None
        return TextSource(self.spec.text, name or "", store, self.spec.vocabulary, table)

    def check_store(self, store: FeatureStore) -> None:
        store.require(StoreInfo(self.spec.stride, self.spec.window, self.spec.encoder), same_stride=not self.spec.rows)

    def locate(self, grounding: Grounding, queries: Queries, lengths: Tensor, top_k: int) -> Located:
        """`lengths` (V,) are the clips' rows."""
        spans, logits = grounding.proposals.best(lengths[queries.video], self.settings.nms, top_k)
        nothing = torch.zeros_like(logits[:, 0])
        match = nothing if grounding.match is None else grounding.match.gather(1, queries.video[:, None])[:, 0]
        untrained = nothing if queries.prior is None else queries.prior.presence
        return Located(spans, logits, torch.stack([untrained, logits[:, 0], match.float()], 1))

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
        if self.inherits_presence:
            return (evidence[:, 0] + trust * learned).sigmoid()
        if not self.calibrated:
            return None
        return (self.starting_logits(evidence, familiarity) + learned - math.log(chances)).sigmoid().minimum(trust)

    def starting_logits(self, evidence: Tensor, familiarity: Tensor) -> Tensor:
        """(Q,) the logits of presence to which the calibration adds what it learnt from the evidence."""
        return evidence[:, 0] if self.inherits_presence else F.logsigmoid(_UNFAMILIAR_SLOPE * familiarity)

    def save(self, folder: str | Path, report: dict[str, Any]) -> None:
        if self.matcher and self.matcher.calibration:
            self.matcher.calibration.save(Path(folder, UNTRAINED_FILE), self.spec.encoder or "")
        about = {"settings": dataclasses.asdict(self.settings), "inherits_presence": self.inherits_presence}
        save_model(folder, KIND, {**about, "report": report, "spec": dataclasses.asdict(self.spec)}, self.state_dict())

    @classmethod
    def load(cls, folder: str | Path) -> "TrainedModel":
        about, weights = load_model(folder, KIND)
        with fitting_together(folder):
            fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in about["spec"].items()}
            spec, matcher = ModelSpec(**fields), None
            if spec.text == "paired":
                matcher = Matcher(
                    Calibration.load(Path(folder, UNTRAINED_FILE)) if about["inherits_presence"] else None
                )
            with torch.random.fork_rng(devices=[]):
                model = cls(with_settings(ModelSettings(), about["settings"]), spec, matcher)
            model.load_state_dict(weights)
        return model.eval().requires_grad_(False)
