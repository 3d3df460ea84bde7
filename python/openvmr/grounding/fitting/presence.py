"""Calibrate the probability of presence on held-out sentences."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from openvmr.grounding.model import TrainedModel
from openvmr.grounding.queries import Example

logger = logging.getLogger(__name__)

ENOUGH = 50  # Held-out positives, and as many negatives.
_RIDGE = 2.0  # Pulls the weights towards zero, by as much as a few examples would.


def fit_logistic(features: Tensor, outcomes: Tensor, offsets: Tensor) -> Tensor:
    """(F + 1,) weights, the bias last, such that sigmoid(offsets + features @ w + b) is calibrated at even odds."""
    features, outcomes = features.double(), outcomes.double()
    mean, deviation = features.mean(0), features.std(0, correction=0).clamp(min=1e-6)
    inputs = F.pad((features - mean) / deviation, (0, 1), value=1.0)
    balance = (outcomes / outcomes.mean() + (1 - outcomes) / (1 - outcomes).mean()) / 2
    weights = torch.zeros(inputs.shape[1], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        errors = F.binary_cross_entropy_with_logits(offsets + inputs @ weights, outcomes, balance, reduction="sum")
        total = errors + _RIDGE * weights.square().sum() / 2
        total.backward()
        return total

    optimizer.step(loss)
    slopes = weights.detach()[:-1] / deviation
    return torch.cat([slopes, weights.detach()[-1:] - slopes @ mean])


def calibrate_presence(model: TrainedModel, examples: Sequence[Example], evidence: Tensor, *, held_out: bool) -> str:
    """Fit `model.presence` to (N, EVIDENCE) evidence. Returns a few words on what was done."""
    model.presence.zero_()
    model.calibrated.fill_(False)
    if not model.settings.video_evidence:
        return "from the sentence alone"
    present = torch.tensor([example.present for example in examples])
    positives, negatives = int(present.sum()), int((~present).sum())
    counts = f"{positives} present and {negatives} absent {'held-out' if held_out else 'labelled'} sentences"
    if min(positives, negatives) < ENOUGH or not held_out:
        if model.network.inherits_presence:
            return (
                f"the untrained search's calibration is kept: {ENOUGH} present and absent held-out sentences are needed"
            )
        if not negatives:
            logger.warning("No sentence is absent from a held-out video, so the model ranks but gives no probability.")
            return "not calibrated"
        logger.warning("The probability is calibrated on only %s, so it is rough.", counts)
    familiarity = model.familiarity([example.text for example in examples]).detach().cpu()
    offsets = model.starting_logits(evidence, familiarity).double()
    model.presence.copy_(fit_logistic(evidence, present, offsets))
    model.calibrated.fill_(True)
    return f"calibrated on {counts}"
