"""Temporal IoU. The order of operations is part of the definition: the kernels round exactly as this does."""

import torch
from torch import Tensor


def ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """The quotient, or 0 (with no gradient) where the denominator is 0."""
    zero = denominator == 0
    return (numerator / denominator.masked_fill(zero, 1)).masked_fill(zero, 0)


def length(a: Tensor) -> Tensor:
    return a[..., 1] - a[..., 0]


def intersection(a: Tensor, b: Tensor) -> Tensor:
    """Spans that just touch get the gradient of an overlap. With `clamp`, that would depend on torch's version."""
    overlap = torch.minimum(a[..., 1], b[..., 1]) - torch.maximum(a[..., 0], b[..., 0])
    return overlap.masked_fill(overlap < 0, 0)


def hull(a: Tensor, b: Tensor) -> Tensor:
    return torch.maximum(a[..., 1], b[..., 1]) - torch.minimum(a[..., 0], b[..., 0])


def union(formula: str, a: Tensor, b: Tensor, shared: Tensor) -> Tensor:
    """The denominator of an IoU, in each of the ways that grounding codebases write it."""
    match formula:
        case "hull" | "hull_narrowed":
            return hull(a, b)
        case "chain":
            return ((length(a) - shared) + b[..., 1]) - b[..., 0]
        case "chain_swapped":
            return union("chain", b, a, shared)
        case "padded":
            return ((length(a) + 1e-6) + (length(b) + 1e-6)) - shared
        case "floored":
            return (length(a).clamp(min=1e-5) + length(b)) - shared
        case _:
            return (length(a) + length(b)) - shared


def temporal_iou(a: Tensor, b: Tensor, measure: str = "iou", paired: bool = False) -> Tensor:
    if not paired:
        a, b = a.unsqueeze(-2), b.unsqueeze(-3)
    shared = intersection(a, b)
    if measure in ("hull_iou", "over_first"):
        poison = (length(a) + length(b)).detach() * 0  # NaN where a time is not finite
        return ratio(shared, (hull(a, b) if measure == "hull_iou" else length(a)) + poison)
    total = union("chain" if measure == "chain_iou" else "sum", a, b, shared)
    iou = ratio(shared, total)
    if measure == "generalized":
        return iou - ratio(hull(a, b) - total, hull(a, b))
    return torch.stack([iou, total]) if measure == "iou_and_union" else iou
