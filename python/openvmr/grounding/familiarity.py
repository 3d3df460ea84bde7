"""Is this the kind of sentence that the model was trained on? Judged from the sentence alone."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from openvmr.grounding.queries import Text
from openvmr_ext import CouplingFlow

_SHRINKAGE = 0.1  # The least share of the mean variance that is added in every direction.
_VOCABULARY = 1 << 20  # Above every token id, so that a pair of ids is one number.
_SHARES = (1.0, 2.0)  # Of the flow and the wording in the familiarity, each in its own deviations.
_UNSEEN = 0.03  # The share of tokens expected to come from the language at large.
_ZIPF_SHARE, _ZIPF_OFFSET = 0.1, 3.7  # Zipf and Mandelbrot's law: a word's frequency is share / (rank + offset).
_FEW_MARGIN = 20  # Deviations, divided by the number of held-out sentences, when they are too few for a percentile.
_TOO_FEW, _BENEFIT_OF_DOUBT = 5, 4.0  # With fewer held-out sentences, any sentence is this familiar.


class SentenceFlow(nn.Module):
    """The density of frozen sentence vectors: whitening, then a coupling flow. With no flow, a plain Gaussian.

    The covariance is widened by `noise`, the deviation of the noise that is added to the vectors in training.
    Without it the flow would chase directions in which the encoder never varies.
    """

    mean: Tensor
    whitening: Tensor
    noise: Tensor

    def __init__(self, width: int, layers: int, hidden: int | None) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("whitening", torch.eye(width))
        self.register_buffer("noise", torch.zeros(()))
        self.flow = CouplingFlow(width, layers, hidden) if layers else None

    def fit_whitening(self, vectors: Tensor) -> None:
        count, width = vectors.shape
        centred = (vectors - vectors.mean(0)).double()
        variances, axes = torch.linalg.eigh(centred.T @ centred / count)
        added = max(_SHRINKAGE, width / count) * variances.mean().clamp(min=1e-8)
        self.mean.copy_(vectors.mean(0))
        self.whitening.copy_((axes * (variances + added).rsqrt()) @ axes.T)
        self.noise.copy_(added.sqrt())

    def forward(self, vectors: Tensor) -> Tensor:
        """(N,) log-likelihoods of (N, D) vectors, up to a constant."""
        whitened = (vectors - self.mean) @ self.whitening
        latent, log_det = self.flow(whitened) if self.flow else (whitened, 0.0)
        return log_det - latent.square().sum(1) / 2


def token_pairs(sentences: Sequence[Tensor]) -> Tensor:
    """Each pair of neighbouring token ids as one int64."""
    return torch.cat([tokens[:-1] * _VOCABULARY + tokens[1:] for tokens in sentences])


class Wording(nn.Module):
    """How much likelier a sentence's tokens are under the training sentences than in the language at large.

    The first is a Witten-Bell bigram model. The second is Zipf's law over token ids, since a subword vocabulary
    lists its words from common to rare, starting at `commonest`.
    """

    pairs: Tensor
    counts: Tensor
    commonest: Tensor

    def __init__(self, pairs: int) -> None:
        super().__init__()
        self.register_buffer("pairs", torch.zeros(pairs, dtype=torch.int64))
        self.register_buffer("counts", torch.zeros(pairs))
        self.register_buffer("commonest", torch.zeros((), dtype=torch.int64))
        self._totals: Tensor | None = None

    def fit(self, sentences: Sequence[Tensor], commonest: int) -> None:
        self.pairs, counts = token_pairs(sentences).unique(return_counts=True)
        self.counts, self._totals = counts.float(), None
        self.commonest.fill_(commonest)

    def _by_token(self) -> Tensor:
        """For each token id: how often it is followed, by how many different tokens, and its share of the text."""
        if self._totals is None or self._totals.device != self.pairs.device:
            before, after = self.pairs // _VOCABULARY, self.pairs % _VOCABULARY
            size = int(torch.maximum(before, after).max()) + 2  # The last row stands for every unseen id.
            parts = [(before, self.counts), (before, None), (after, self.counts / self.counts.sum())]
            self._totals = torch.stack([torch.bincount(ids, weights, size).float() for ids, weights in parts], 1)
        return self._totals

    def forward(self, sentences: Sequence[Tensor]) -> Tensor:
        """(N,) log-likelihood ratios, over the square root of each sentence's length."""
        pairs, totals = token_pairs(sentences).to(self.pairs.device), self._by_token()
        before, after = pairs // _VOCABULARY, pairs % _VOCABULARY
        at = torch.searchsorted(self.pairs, pairs).clamp(max=len(self.pairs) - 1)
        seen = self.counts[at] * (self.pairs[at] == pairs)
        general = _ZIPF_SHARE / ((after - self.commonest).clamp(min=0) + _ZIPF_OFFSET)
        (followed, kinds, _), (_, _, share) = (totals[ids.clamp(max=len(totals) - 1)].T for ids in (before, after))
        alone = (1 - _UNSEEN) * share + _UNSEEN * general
        ratios = ((seen + (kinds + 1) * alone) / (followed + kinds + 1) / general).log()
        parts = ratios.split([len(tokens) - 1 for tokens in sentences])
        return torch.stack([part.sum() / math.sqrt(max(len(part), 1)) for part in parts])


class Familiarity(nn.Module):
    """Gives how far above the boundary a sentence lies, in deviations of held-out sentences. Below 0 is unfamiliar."""

    weights: Tensor
    boundary: Tensor

    def __init__(self, density: SentenceFlow, wording: Wording | None) -> None:
        super().__init__()
        self.density, self.wording = density, wording
        self.register_buffer("weights", torch.ones(2 if wording else 1))
        self.register_buffer("boundary", torch.zeros(()))

    def parts(self, texts: Sequence[Text]) -> Tensor:
        """(N, 1 or 2): the flow's log-likelihood, and the wording's score."""
        parts = [self.density(torch.stack([text.vector for text in texts]).to(self.weights.device))]
        if self.wording:
            parts.append(self.wording([text.tokens for text in texts]))
        return torch.stack(parts, 1)

    @torch.no_grad()
    def set_boundary(self, held_out: Sequence[Text], percentile: float) -> None:
        """Reject at most `percentile` percent of new familiar sentences; at 0, only those below all held-out ones.

        With too few sentences to place that percentile, the boundary is set well below the lowest.
        """
        parts = self.parts(held_out)
        self.weights.copy_(parts.new_tensor(_SHARES[: parts.shape[1]]) / parts.std(0, correction=0).clamp(min=1e-3))
        self.weights /= (parts @ self.weights).std(correction=0).clamp(min=1.0)
        scores = (parts @ self.weights).sort().values
        below = int(percentile / 100 * (len(scores) + 1))
        margin = _FEW_MARGIN / len(scores) if percentile and not below else 0.0
        self.boundary.copy_(scores[min(max(below, 1), len(scores)) - 1] - margin)
        if len(scores) < _TOO_FEW:  # Their deviation says nothing.
            self.weights.zero_()
            self.boundary.fill_(-_BENEFIT_OF_DOUBT)

    def forward(self, texts: Sequence[Text]) -> Tensor:
        return self.parts(texts) @ self.weights - self.boundary
