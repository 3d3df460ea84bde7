"""Fit the flow over sentences, and its boundary.

The flow sees frozen features and shares no weight with the network, so its two losses are minimised in a stage of
their own, which stops early on its own.
"""

import dataclasses
import math
import random
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from openvmr.encoders.sentences import load_sentence_encoder
from openvmr.grounding.familiarity import Familiarity, SentenceFlow, token_pairs
from openvmr.grounding.networks.base import ModelSettings
from openvmr.grounding.queries import Text
from openvmr.grounding.text import TextSource
from openvmr.training.loop import fit
from openvmr.training.runs import Run

MIXED_SENTENCES = 256
PATIENCE = 3
_FAMILIAR_PER_OTHER = 4  # In a batch that refines the boundary.
ID_DEVIATIONS = 10  # Log-likelihoods are scaled so that this many deviations, about their median, fill [-1, 0].


def boundary_loss(familiar: Tensor, unfamiliar: Tensor, alpha: float, delta: float) -> Tensor:
    """L2: pull familiar log-likelihoods above their `alpha`-th percentile, and push the others `delta` below it."""
    spread = ID_DEVIATIONS * familiar.detach().std(correction=0).clamp(min=1.0)
    inside, outside = ((values - familiar.detach().median()) / spread - 0.5 for values in (familiar, unfamiliar))
    boundary = inside.detach().quantile(alpha / 100)
    too_low, too_high = (boundary - inside).relu(), (outside - boundary + delta).relu()
    return (too_low * (inside >= -1)).sum() + (too_high * (outside >= -1)).sum()


def count_token_pairs(texts: Sequence[Text], recipe: ModelSettings) -> int:
    """The size of the wording model for these training sentences; 0 if there is to be none."""
    tokens = [text.tokens for text in texts if text.tokens is not None]
    return len(token_pairs(tokens).unique()) if tokens and recipe.wording else 0


def mixed_vectors(sentences: Sequence[str], texts: Sequence[Text], source: TextSource, seed: int) -> Tensor:
    """(N, D) stand-ins for unfamiliar sentences, each made of words from unrelated training sentences."""
    chance = random.Random(seed)
    models = chance.choices(range(len(texts)), k=min(MIXED_SENTENCES, 2 * len(texts)))
    if source.kind != "features":
        words = [word for sentence in sentences for word in sentence.split()]
        mixed = [" ".join(chance.choices(words, k=texts[index].word_count)) for index in models]
        return torch.stack([text.vector for text in source.of_sentences(mixed)])
    pool = torch.cat([text.words() for index in models if (text := texts[index]).words])
    picks = (chance.choices(range(len(pool)), k=texts[index].word_count) for index in models)
    return nn.functional.normalize(torch.stack([pool[rows].mean(0) for rows in picks]))


@dataclasses.dataclass
class _FlowTask:
    train: Tensor
    held_out: Tensor
    unfamiliar: Tensor | None
    noise: float
    recipe: ModelSettings

    def _noisy(self, vectors: Tensor) -> Tensor:
        return vectors + self.noise * torch.randn_like(vectors)

    def plan(self, epoch: int) -> Sequence[Tensor]:
        return torch.randperm(len(self.train)).split(self.recipe.batch_size)

    def losses(self, module: nn.Module, batch: Tensor) -> dict[str, Tensor]:
        vectors = self.train[batch]
        if self.unfamiliar is not None:
            drawn = torch.randint(len(self.unfamiliar), (math.ceil(len(batch) / _FAMILIAR_PER_OTHER),))
            vectors = torch.cat([vectors, self.unfamiliar[drawn]])
        likelihoods = module(self._noisy(vectors))
        familiar, unfamiliar = likelihoods[: len(batch)], likelihoods[len(batch) :]
        if self.unfamiliar is None:
            return {"loss": -familiar.mean()}
        refinement = boundary_loss(familiar, unfamiliar, self.recipe.alpha, self.recipe.delta)
        return {"loss": self.recipe.ibr_weight * refinement - familiar.mean(), "ibr": refinement}

    def validate(self, module: SentenceFlow) -> dict[str, float]:
        return {"score": float(module(self._noisy(self.held_out)).mean())}


def fit_familiarity(
    familiarity: Familiarity,
    sentences: Sequence[str],
    train: Sequence[Text],
    held_out: Sequence[Text],
    source: TextSource,
    recipe: ModelSettings,
    run: Run,
    unfamiliar: Sequence[str] = (),
) -> None:
    """`sentences` are those of `train`. `unfamiliar` are the user's examples of queries to reject, if any."""
    vectors, held_vectors = (torch.stack([text.vector for text in texts]) for texts in (train, held_out))
    familiarity.density.fit_whitening(vectors)
    if familiarity.wording:
        tokens = [text.tokens for text in train if text.tokens is not None]
        familiarity.wording.fit(tokens, load_sentence_encoder(source.name).commonest_word)
    familiarity.to(run.device)
    if recipe.ika:
        outside = None
        if recipe.ibr and unfamiliar:
            outside = torch.stack([text.vector for text in source.of_sentences(unfamiliar)]).to(run.device)
        elif recipe.ibr:
            outside = mixed_vectors(sentences, train, source, recipe.seed).to(run.device)
        noise = float(familiarity.density.noise)
        task = _FlowTask(vectors.to(run.device), held_vectors.to(run.device), outside, noise, recipe)
        schedule = dataclasses.replace(
            recipe, learning_rate=recipe.flow_learning_rate, weight_decay=0, patience=PATIENCE, mixed_precision=False
        )
        fit(familiarity.density, task, schedule, run, "flow", start_margin=0.0)
    familiarity.set_boundary(held_out, recipe.alpha if recipe.uobr else 0.0)
