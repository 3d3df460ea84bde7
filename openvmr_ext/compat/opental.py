"""Drop-ins for OpenTAL's `AFSD.common.segment_utils`, `AFSD.thumos14.cls_loss` and `AFSD.anet.cls_loss`."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from openvmr_ext import _native, _registry
from openvmr_ext._checks import FLOATS
from openvmr_ext.compat import _tensors
from openvmr_ext.compat._suppress import Rule, suppress
from openvmr_ext.pu import LOSSES, pu_negatives

__all__ = ["ActionnessLoss", "softnms_v2"]

_PU_LOSSES = [LOSSES[name].make_road(takes_arrays=True, gives_arrays=True) for name in ("sum", "mean")]


def softnms_v2(
    segments: Tensor,
    sigma: float = 0.5,
    top_k: int = 1000,
    score_threshold: float = 0.001,
    use_edl: bool = False,
    os_head: bool = False,
    get_mask: bool = False,
) -> tuple[Tensor, ...]:
    """Gaussian soft-NMS over (N, 3 or more) rows of `[start, end, score, ...]`.

    A row stays in the running while its score is at least `score_threshold`.

    Returns:
        On the CPU: the picked rows in input order, with decayed scores, and with their further columns only if
        `use_edl` or `os_head`; their count, as a 0-d tensor; and, if `get_mask`, the (N,) bool mask of picks.
    """
    op = "opental.softnms_v2"
    rows = _tensors.table(op, "segments", segments, 3).detach()
    rule = Rule("floored", 0.0, "gaussian", sigma, score_threshold)
    picks, scores = suppress(op, rows[:, :2], rows[:, 2], min(top_k, len(rows)), rule)
    picks, order = picks.sort()
    kept = (rows if use_edl or os_head else rows[:, :3]).index_select(0, picks)
    kept[:, 2] = scores.index_select(0, order)
    result = kept.cpu(), torch.tensor(len(picks), device="cpu")
    if not get_mask:
        return result
    return *result, torch.zeros(len(rows), dtype=torch.bool, device="cpu").index_fill_(0, picks.cpu(), True)


class _WithSlopes(torch.autograd.Function):
    """A loss whose gradient is already known. `twin` computes it in torch, for higher derivatives."""

    @staticmethod
    def forward(ctx: Any, logit: Tensor, known: tuple[Tensor, Tensor], twin: Callable[[Tensor], Tensor]) -> Tensor:
        ctx.save_for_backward(logit, known[1])
        ctx.twin = twin
        return known[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        logit, slopes = ctx.saved_tensors
        if torch.is_grad_enabled():
            return *_registry.twin_gradient(ctx.twin, [logit], grad), None, None
        return slopes * grad, None, None


class ActionnessLoss(nn.Module):
    """Binary cross-entropy on the positives and the lowest-scoring unlabeled samples, plus a ranking term.

    With k = min(positives, unlabeled) - 1, the negatives are the k lowest unlabeled logits. The ranking term is
    `weight * max(0, margin - highest unlabeled logit + highest positive logit)`, with no gradient for the positive. If
    k is 0 or less, the loss is the cross-entropy of every sample alone.

    Args:
        size_average: average the cross-entropy, instead of summing it.
        cfg: may hold "weight" and "margin", which then replace the two arguments of those names.
    """

    def __init__(
        self,
        size_average: bool = False,
        cfg: Mapping[str, float] | None = None,
        *,
        weight: float = 0.1,
        margin: float = 1.0,
    ) -> None:
        super().__init__()
        self.size_average = size_average
        self.weight = (cfg or {}).get("weight", weight)
        self.margin = (cfg or {}).get("margin", margin)

    def forward(self, logit: Tensor, target: Tensor) -> tuple[Tensor, int]:
        """The loss and the number of samples used, for (N, 1) or (B, 1, T) logits and as many targets.

        A target above 0 marks a positive, and one of 0 an unlabeled sample.
        """
        plain = _native.is_eager() and type(logit) is type(target) is Tensor and logit.is_cpu and target.is_cpu
        if plain and (found := self._on_host(logit, target)):
            return found
        return self._in_torch(logit, target)

    def _on_host(self, logit: Tensor, target: Tensor) -> tuple[Tensor, int] | None:
        """For targets of 0 and 1 and a finite loss: one kernel and one step of autograd, in place of some twenty."""
        if logit.dtype not in FLOATS or target.dtype is not logit.dtype or target.requires_grad:
            return None
        logits, targets = logit.detach().clone().numpy().ravel(), target.clone().numpy().ravel()
        positive = targets == 1
        positives = int(np.count_nonzero(positive))
        k = min(positives, len(targets) - positives) - 1
        if k <= 0 or np.count_nonzero(targets) != positives:
            return None
        if not (results := _PU_LOSSES[bool(self.size_average)](logits, positive, np.array(k, np.int64), None)):
            return None
        loss, slopes = results
        best_positive = logits.compress(positive).max()
        np.putmask(logits, positive, -math.inf)
        best = logits.argmax()
        shortfall = self.margin - logits[best] + best_positive
        if not math.isfinite(loss + shortfall) or shortfall == 0:
            return None
        if shortfall > 0:
            loss += self.weight * shortfall
            slopes[best] -= self.weight
        known = torch.from_numpy(loss), torch.from_numpy(slopes.reshape(logit.shape))
        return _WithSlopes.apply(logit, known, lambda logit: self._in_torch(logit, target)[0]), positives + k

    def _in_torch(self, logit: Tensor, target: Tensor) -> tuple[Tensor, int]:
        op = "opental.ActionnessLoss"
        logits = _tensors.floating(op, "logit", logit).reshape(-1)
        targets = _tensors.floating(op, "target", target).reshape(-1).to(logits.dtype)
        if logits.shape != targets.shape:
            raise ValueError(f"{op}: got shapes {tuple(logit.shape)} and {tuple(target.shape)}, expected equal sizes.")
        positive, unlabeled = targets > 0, targets == 0
        positives, unlabeleds = int(positive.count_nonzero()), int(unlabeled.count_nonzero())
        k = min(positives, unlabeleds) - 1
        if k <= 0:
            return self._cross_entropy(logits, targets), positives + unlabeleds

        scores = logits.detach()
        used = pu_negatives(scores, ~unlabeled, count=k).logical_or_(positive).nonzero().view(-1)
        loss = self._cross_entropy(logits.index_select(0, used), targets.index_select(0, used))
        best_unlabeled = logits.where(unlabeled, -math.inf).max(0).values
        shortfall = self.margin - best_unlabeled + scores.where(positive, -math.inf).max()
        return loss.add(shortfall.maximum(scores.new_zeros(())), alpha=self.weight), positives + k

    def _cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        reduction = "mean" if self.size_average and logits.numel() else "sum"
        return F.binary_cross_entropy_with_logits(logits, targets, reduction=reduction)
