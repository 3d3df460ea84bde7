"""Positive-unlabeled learning: the lowest-scoring unlabeled entries serve as negatives."""

from typing import Any, Literal

import torch
from torch import Tensor

from openvmr_ext import _native, _registry, reference
from openvmr_ext._checks import check_choice, widened
from openvmr_ext._signature import LEADING, Array, Signature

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
    count = None if count is None else _as_count("pu_negatives", count, scores)
    if _native.is_eager() and (results := _NEGATIVES.road(scores, positive, count, valid)):
        return results[0]
    return _negatives(widened("pu_negatives", "scores", scores), positive, count, valid)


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
    count = None if count is None else _as_count("pu_loss", count, logits)
    if _native.is_eager() and (results := _LOSS_ROADS.get(reduction, _native.decline)(logits, positive, count, valid)):
        return results[0]
    return _loss(widened("pu_loss", "logits", logits), positive, count, valid, reduction)[0]


def _as_count(op: str, count: int | Tensor, scores: Tensor) -> Tensor:
    if isinstance(count, Tensor):
        return count
    if not isinstance(count, (int, torch.SymInt)) and not hasattr(count, "__index__"):
        raise TypeError(f"{op}: count is {count!r}, expected a whole number.")
    if count < 0:
        raise ValueError(f"{op}: count is {count}, expected 0 or more.")
    return widened(op, "the first argument", scores).new_full((), count, dtype=torch.int64)


_VALUES, _MASK = Array((LEADING,)), Array((LEADING,), torch.bool)
_CLASSES = {
    "positive": _MASK,
    "count": Array((), torch.int64, optional=True),
    "valid": _MASK._replace(optional=True),
}
_NEGATIVES = Signature(
    "pu",
    {"scores": _VALUES} | _CLASSES,
    {"negatives": _MASK},
    ("scores", "positive", "valid", "count", "negatives", None, None, LEADING, 0),
)
LOSSES = {
    reduction: Signature(
        "pu",
        {"logits": _VALUES} | _CLASSES,
        {"loss": Array(()), "slopes": _VALUES},
        ("logits", "positive", "valid", "count", None, "loss", "slopes", LEADING, code),
        differentiable=True,
    )
    for reduction, code in REDUCTIONS.items()
}
_LOSS_ROADS = {reduction: signature.road for reduction, signature in LOSSES.items()}


def _loss_signature(reduction: str) -> Signature:
    check_choice("pu_loss", "reduction", reduction, REDUCTIONS)
    return LOSSES[reduction]


def _allocate_negatives(*arguments: Any) -> Tensor:
    return _NEGATIVES.allocate("pu_negatives", *arguments)[0]


def _kernel_negatives(*arguments: Any) -> Tensor:
    return _registry.run(_NEGATIVES, "pu_negatives", *arguments, twin=lambda: reference.pu_negatives(*arguments))[0]


def _allocate_loss(*arguments: Any) -> tuple[Tensor, ...]:
    return _loss_signature(arguments[-1]).allocate("pu_loss", *arguments[:-1])


def _kernel_loss(*arguments: Any) -> tuple[Tensor, ...]:
    signature = _loss_signature(arguments[-1])
    return _registry.run(signature, "pu_loss", *arguments[:-1], twin=lambda: reference.pu_loss(*arguments))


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
