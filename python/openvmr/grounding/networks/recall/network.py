"""The network: its settings, how it starts, its losses and its answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from openvmr.common.errors import OpenVMRError
from openvmr.common.settings import setting
from openvmr.encoders.paired import load_encoder
from openvmr.formats.checkpoints import read_tensors, write_tensors
from openvmr.grounding.networks.base import ModelSettings, ModelSpec, Network, Shortlister
from openvmr.grounding.networks.layers import Standardize
from openvmr.grounding.networks.recall import lessons
from openvmr.grounding.networks.recall.head import Head, best_windows, candidates, running_sum, score_windows
from openvmr.grounding.networks.recall.reading import RECALLED, SENTENCE_WIDTH, Reader, Reading
from openvmr.grounding.networks.recall.scenes import SCENE_ROWS, WHOLE_ROWS, FirstLook
from openvmr.grounding.queries import Example, Queries
from openvmr.grounding.videos import Clips
from openvmr.training.batches import VideoCache, mean_over
from openvmr.untrained.calibration import Calibration
from openvmr.untrained.matcher import Matcher, load_matcher
from openvmr_ext import pu_loss, temporal_iou

CALIBRATION_FILE, REFERENCE_FILE = "untrained.safetensors", "reference.safetensors"
_TARGET_POWER = 8  # A window's share of the target is its IoU to this power.
_PRESENCE_WEIGHT, _SALIENCY_WEIGHT = 0.5, 0.5
_RECALL_WEIGHT = 0.4  # Logits, at the start, for each unit by which a row resembles the labelled moments.
_TRUST_GAIN = 12.0  # Makes the four weights of what is known at the start the first to move.
_GENERAL_COST = 0.15  # For each of `prior_labels`, and each squared weight that holds for all sentences.
_FOREIGN = -3.0  # A sentence less familiar than this gets the untrained search's own windows.
_SPARE = 3  # Further windows that are picked in case the best ones repeat a mistake.
_ECHO = 4.0  # Logits that a further window in a scene loses if the untrained search has none of its own there.


@dataclass(frozen=True)
class RecallSettings(ModelSettings):
    paired: bool = True
    width: int = setting(32, low=1, high=4096)
    video_dropout: float = setting(0.2, high=0.95)
    text_dropout: float = setting(0.3, high=0.95)
    pul: bool = True  # Positive-unlabeled learning: a sentence drawn from another video may be true of this one.
    unlabelled_true: float = setting(0.1, high=0.9)
    hard_negatives: float = setting(0.5, high=1)
    prior_labels: float = 50.0


class Scored(NamedTuple):
    """(Q, P, 2) windows with their (Q, P) log-probabilities, (Q, T) logits of saliency and (Q,) of presence."""

    spans: Tensor
    valid: Tensor
    scores: Tensor
    saliency: Tensor
    presence: Tensor
    correction: Tensor
    size: Tensor


class RecallNetwork(Network):
    Settings: ClassVar[Any] = RecallSettings
    defaults: ClassVar[dict[str, Any]] = {
        "epochs": 10,
        "learning_rate": 5e-3,
        "decay": "cosine",
        "averaging": 0.0,
        "least_steps": 12,
        "drawn_negatives": 1.0,
    }
    tunable = ("pul", "hard_negatives", "unlabelled_true", "prior_labels")
    studies = True

    def __init__(self, settings: RecallSettings, spec: ModelSpec) -> None:
        super().__init__(settings, spec)
        self.reader, self.rejects_unfamiliar = Reader(spec), not settings.paired
        if settings.paired and spec.feature_width != spec.text_width:
            raise OpenVMRError(
                f"The features have {spec.feature_width} channels, but {spec.encoder}, which store.json names, "
                f"gives {spec.text_width}. Mend store.json, or add the setting paired=false."
            )
        dropouts = settings.video_dropout, settings.text_dropout
        self.head = Head(self.reader.channels, SENTENCE_WIDTH, settings.width, dropouts)
        self.cues = Standardize(self.reader.cues)
        self.cue_weights, self.trust = nn.Parameter(torch.zeros(self.reader.cues)), nn.Parameter(torch.zeros(4))
        self.matcher: Matcher | None = None
        if not spec.rows and not settings.paired:
            self.piece_rows = max(WHOLE_ROWS, 2 * spec.lengths[-1])

    def study(
        self, train: list[Example], held_out: list[Example], clips: VideoCache[Clips]
    ) -> tuple[list[Example], list[Example]]:
        size, is_new = self.spec.rows or self.piece_rows or SCENE_ROWS, not self.reader.memory.count
        cuts = lessons.cut_scenes(train, clips, size, self.spec.stride, self.matcher, contrast=True)
        unseen = lessons.cut_scenes(held_out, clips, size, self.spec.stride, self.matcher, contrast=False)
        folds = lessons.fit_memory(self.reader, cuts, clips, self.matcher.reference if self.matcher else None)
        train = lessons.read_lessons(self.reader, cuts, clips, folds)
        if is_new:
            self.cues.fit(torch.stack([example.prior.cues for example in train]))
        lessons.note_mistakes(self.reader, cuts, clips)
        return train, lessons.read_lessons(self.reader, unseen, clips, None)

    def encode(self, clips: Clips) -> Clips:
        return self.reader.encode(clips)

    def forward(self, clips: Clips, queries: Queries) -> Any:
        return self._score(queries.prior)

    def _score(self, reading: Reading) -> Scored:
        real = torch.arange(reading.channels.shape[1], device=reading.lengths.device) < reading.lengths[:, None]
        terms, saliency, presence, size = self.head(reading.channels.float().mT, reading.sentence, real)
        evidence, lengths, recall, shown = (_TRUST_GAIN * self.trust).exp()
        recalled = _RECALL_WEIGHT * recall * running_sum(reading.channels[..., RECALLED].float())
        terms = terms + reading.terms * torch.stack([evidence, evidence, lengths, lengths])
        terms = terms + F.pad(torch.stack([-recalled, recalled], 2), (0, 2))
        spans, valid = candidates(terms, reading.lengths)
        correction = presence + (self.cues(reading.cues) * self.cue_weights).sum(1)
        saliency = saliency + reading.shown.logit(0.02) * shown
        scores = score_windows(terms, spans, valid)
        return Scored(spans.float(), valid, scores, saliency, reading.cues[:, -1] + correction, correction, size)

    def losses(self, scored: Any, queries: Queries, labels: Tensor) -> dict[str, Tensor]:
        settings, lesson, present = self.settings, queries.prior, labels.flatten(1).any(1)
        scores = scored.scores.masked_fill(~scored.valid, 0)
        overlaps = temporal_iou(labels, scored.spans) * scored.valid[:, None]
        target = F.normalize(overlaps.double() ** _TARGET_POWER, 1, 2, 1e-200).sum(1).float()  # Each label counts once.
        locating = mean_over(-(F.normalize(target, 1) * scores).sum(1), present)
        chance = (scored.scores.exp() * temporal_iou(lesson.wrong[:, None], scored.spans)[:, 0]).sum(1)
        wrong = -(1 - 0.99 * chance).log().sum() / (present | lesson.wrong.any(1)).sum().clamp(min=1)

        absent = (~present).sum() * (1 - settings.unlabelled_true * settings.pul)
        presence = pu_loss(scored.presence, present, count=absent.ceil().long())

        row = torch.arange(scored.saliency.shape[1], device=labels.device)
        inside = (labels[..., 1:].minimum(row + 1) - labels[..., :1].maximum(row)).clamp(min=0).amax(1)
        wanted = inside.where(lesson.saliency < 0, lesson.saliency)
        errors = F.binary_cross_entropy_with_logits(scored.saliency, wanted, reduction="none")
        saliency = mean_over(errors, row < lesson.lengths[:, None])

        total = locating + wrong + _PRESENCE_WEIGHT * presence + _SALIENCY_WEIGHT * saliency
        # Few labels can set the few weights that hold everywhere. The head must wait for more, or for clear ones.
        scarcity = settings.prior_labels / self.reader.memory.count
        general = torch.cat([_TRUST_GAIN * self.trust, self.head.sentence.bias, self.cue_weights]).square().sum()
        total = total + _GENERAL_COST * scarcity * general + scarcity**1.5 * 2 * ((1 + scored.size).sqrt() - 1).mean()
        return {"loss": total, "locating": locating, "presence": presence, "saliency": saliency}

    def locate(self, clips: Clips, queries: Queries, top_k: int) -> tuple[Tensor, ...]:
        studied = isinstance(queries.prior, lessons.Lesson)
        reading: Any = queries.prior if studied else self.reader(clips, queries)
        scored, start = self._score(reading), reading.cues[:, -1]
        count = top_k + _SPARE * self.reader.mistakes.any
        spans, chances = best_windows(scored.spans, scored.scores, self.settings.nms, count)
        if self.settings.paired:
            spans, logits = self._beside_untrained(reading, spans, chances, queries.familiarity)
            logits = logits + scored.correction[:, None]
        else:
            logits = F.logsigmoid(scored.presence)[:, None] + chances
            logits = logits - (-logits.expm1()).clamp(min=1e-6).log()
        logits = logits if studied else logits - self.reader.mistaken(clips, queries, spans)
        order = logits.argsort(dim=1, descending=True, stable=True)[:, :top_k]
        spans, logits = spans.take_along_dim(order[..., None], 1), logits.gather(1, order)
        evidence = torch.stack([start if self.inherits_presence else scored.presence, start, scored.presence], 1)
        return spans, logits, evidence, scored.saliency.sigmoid()

    def _beside_untrained(
        self, reading: Reading, spans: Tensor, chances: Tensor, familiarity: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The head says where, and the untrained search how surely: a window takes the logit of the one it refines."""
        own = reading.windows.float()
        offered = reading.logits.masked_fill(~own.any(2), -torch.inf)
        overlap, nearest = temporal_iou(spans, own).max(2)
        repeats = (nearest[:, :, None] == nearest[:, None]).tril(-1).any(2) | (overlap == 0)
        best = offered.amax(1, keepdim=True)
        logits = offered.gather(1, nearest).minimum(best - 1e-3)
        logits = logits.where(~repeats, logits.clamp(max=0) - _ECHO)
        logits = torch.cat([best, logits[:, 1:]], 1).where(chances.isfinite(), -torch.inf)

        keeps = ~self.head.last.weight.any().expand(len(spans))
        if familiarity is not None:
            keeps = keeps | (familiarity < _FOREIGN)
        logits, offered = logits.masked_fill(keeps[:, None], -torch.inf), offered.where(keeps[:, None], -torch.inf)
        return torch.cat([spans, own], 1), torch.cat([logits, offered], 1)

    def shortlister(self, videos: Sequence[Tensor], steps: Sequence[float]) -> Shortlister | None:
        if self.matcher is None:
            return None
        look = FirstLook(self.matcher, videos, steps)
        return lambda text, top: look.shortlist(text.vector, self.reader.template(text.vector).cpu(), top)

    def save(self, folder: Path) -> None:
        if self.matcher:
            write_tensors(folder / REFERENCE_FILE, {"sentences": self.matcher.reference})
            if self.matcher.calibration:
                self.matcher.calibration.save(folder / CALIBRATION_FILE, self.spec.encoder or "")

    def load(self, folder: Path | None, inherits_presence: bool = False) -> None:
        if not self.settings.paired:
            return
        if folder is None:
            self.matcher = load_matcher(load_encoder(self.spec.encoder or ""))
        else:
            calibration = Calibration.load(folder / CALIBRATION_FILE) if inherits_presence else None
            self.matcher = Matcher(read_tensors(folder / REFERENCE_FILE)[0]["sentences"], calibration)
        self.inherits_presence = self.matcher.calibration is not None
