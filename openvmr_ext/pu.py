"""Positive-unlabeled learning: the lowest-scoring unlabeled entries serve as negatives."""

from typing import Any, Literal

import torch
from torch import Tensor

from openvmr_ext import _native, _registry, reference
from openvmr_ext._checks import check_choice, check_float, check_like, widened
from openvmr_ext._registry import dense

#: The values of `Reduction` in csrc/core/pu.h.
REDUCTIONS = {"balanced": 0, "mean": 1, "sum": 2}


def pu_negatives(
    scores: Tensor, positive: Tensor, *, count: int | Tensor | None = None, valid: Tensor | None = None
) -> Tensor:
    """Mark the lowest-scoring unlabeled entries of the whole batch.

    Among equal scores the lower index wins, on every device. NaN ranks above every number, so it is taken last.

    Args:
        scores: any shape.
        positive: bool, like `scores`. Every other valid entry is unlabeled.
        count: how many to mark; by default as many as there are positives, and never more than are unlabeled. A 0-d
            int64 tensor on the same device is read without waiting for the device, and marks none if it is negative.
        valid: bool, like `scores`. False entries are neither positive nor unlabeled.

    Returns:
        A bool mask like `scores`.

    >>> pu_negatives(torch.tensor([0.9, 0.2, 0.1, 0.1]), torch.tensor([True, False, False, False]))
    tensor([False, False,  True, False])
    """
    scores = widened("pu_negatives", "scores", scores)
    return _negatives(scores, positive, _as_count("pu_negatives", count, scores), valid)


def pu_loss(
    logits: Tensor,
    positive: Tensor,
    *,
    count: int | Tensor | None = None,
    valid: Tensor | None = None,
    reduction: Literal["balanced", "mean", "sum"] = "balanced",
) -> Tensor:
    """Binary cross-entropy on the positives and on `pu_negatives`. Other entries get no gradient, even if NaN.

    Args:
        logits: any shape. `positive`, `count` and `valid` are as in `pu_negatives`.
        reduction: "balanced" is the mean over positives plus the mean over negatives, and "mean" is one mean over both.
            A mean over nothing is 0.

    >>> pu_loss(torch.zeros(4), torch.tensor([True, False, False, False]))  # 2 log 2
    tensor(1.3863)
    """
    logits = widened("pu_loss", "logits", logits)
    return _loss(logits, positive, _as_count("pu_loss", count, logits), valid, reduction)[0]


def _as_count(op: str, count: int | Tensor | None, scores: Tensor) -> Tensor | None:
    if count is None or isinstance(count, Tensor):
        return count
    if not isinstance(count, (int, torch.SymInt)) and not hasattr(count, "__index__"):
        raise TypeError(f"{op}: count is {count!r}, expected a whole number.")
    if count < 0:
        raise ValueError(f"{op}: count is {count}, expected 0 or more.")
    return scores.new_full((), count, dtype=torch.int64)


def _check(op: str, scores: Tensor, positive: Tensor, count: Tensor | None, valid: Tensor | None) -> None:
    check_float(op, "the first argument", scores)
    shape, device = scores.shape, scores.device
    check_like(op, "positive", positive, shape, torch.bool, device)
    check_like(op, "count", count, (), torch.int64, device)
    check_like(op, "valid", valid, shape, torch.bool, device)


def _start(
    launch: _native.Launcher,
    scores: Tensor,
    positive: Tensor,
    count: Tensor | None,
    valid: Tensor | None,
    outputs: tuple[Tensor | None, Tensor | None, Tensor | None],
    reduction: int = 0,
) -> None:
    inputs = scores.contiguous(), positive.contiguous(), dense(valid), count
    launch("pu", scores.dtype == torch.float64, *inputs, *outputs, scores.numel(), reduction)


def _allocate_negatives(scores: Tensor, positive: Tensor, count: Tensor | None, valid: Tensor | None) -> Tensor:
    _check("pu_negatives", scores, positive, count, valid)
    return positive.new_empty(scores.shape)


def _kernel_negatives(scores: Tensor, positive: Tensor, count: Tensor | None, valid: Tensor | None) -> Tensor:
    negatives = _allocate_negatives(scores, positive, count, valid)
    if not (launch := _native.launcher(scores.device)):
        return _registry.run_twin(reference.pu_negatives, scores, positive, count, valid)
    _start(launch, scores, positive, count, valid, (negatives, None, None))
    return negatives


def _allocate_loss(
    logits: Tensor, positive: Tensor, count: Tensor | None, valid: Tensor | None, reduction: str
) -> tuple[Tensor, Tensor]:
    _check("pu_loss", logits, positive, count, valid)
    check_choice("pu_loss", "reduction", reduction, REDUCTIONS)
    return logits.new_empty(()), logits.new_empty(logits.shape)


def _kernel_loss(
    logits: Tensor, positive: Tensor, count: Tensor | None, valid: Tensor | None, reduction: str
) -> tuple[Tensor, Tensor]:
    loss, slopes = _allocate_loss(logits, positive, count, valid, reduction)
    if not (launch := _native.launcher(logits.device)):
        return _registry.run_twin(reference.pu_loss, logits, positive, count, valid, reduction)
    _start(launch, logits, positive, count, valid, (None, loss, slopes), REDUCTIONS[reduction])
    return loss, slopes


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[1], *inputs[:4])
    ctx.reduction = inputs[4]


def _gradient(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    slopes, logits, positive, count, valid = ctx.saved_tensors
    if grad is not None and torch.is_grad_enabled():  # the gradient must itself be differentiable
        rest = positive, count, valid, ctx.reduction
        (grad,) = _registry.twin_gradient(lambda x: reference.pu_loss(x, *rest)[0], [logits], grad)
    elif grad is not None:
        grad = slopes * grad
    return grad, None, None, None, None


_negatives = _registry.define(
    "pu_negatives(Tensor scores, Tensor positive, Tensor? count, Tensor? valid) -> Tensor",
    _kernel_negatives,
    _allocate_negatives,
)
_loss_op = _registry.define(
    "pu_loss(Tensor logits, Tensor positive, Tensor? count, Tensor? valid, str reduction) -> (Tensor, Tensor)",
    _kernel_loss,
    _allocate_loss,
)
_loss = _registry.differentiable(_loss_op, _save, _gradient, _allocate_loss, reference.pu_loss)
