"""Boundary pooling: the channel-wise maximum of the rows around each end of a segment."""

import torch
from torch import Tensor


def boundary_ranges(segments: Tensor, sizes: Tensor) -> Tensor:
    """(..., A, 2, 2) inclusive first and last positions around the start, then the end.

    Each reaches a tenth of the segment's length outward and a quarter inward.

    Args:
        segments: (..., A, 2) in positions of each anchor's level.
        sizes: (A,) how many positions that level has.
    """
    start, end = segments.unbind(-1)
    outward, inward = ((end - start) / 10).clamp(min=1), ((end - start) / 4).clamp(min=1)
    edges = torch.stack([start - outward, start + inward, end - inward, end + outward], -1)
    return edges.nan_to_num().round().clamp(min=0).minimum(sizes[:, None] - 1).long().unflatten(-1, (2, 2))


def range_max(rows: Tensor, ranges: Tensor) -> Tensor:
    """(R, C) maxima of the (N, C) `rows`, which must not be negative, over (R, 2) inclusive ranges."""
    if not rows.requires_grad:
        return _range_max(rows, ranges)
    # Such floats sort as their bits do. With the row's number in the lowest bits, a maximum tells where it came from,
    # and the backward pass is one scatter.
    bits = rows.detach().float().view(torch.int32).long()
    keys = torch.arange(len(rows), device=rows.device)[:, None].add(bits, alpha=2**32)
    return rows.gather(0, _range_max(keys, ranges).bitwise_and_(2**32 - 1))


def _range_max(rows: Tensor, ranges: Tensor) -> Tensor:
    """Layer j of the table holds the maxima of 2 ** j rows, and any range is two overlapping entries of one layer."""
    first, last = ranges.unbind(-1)
    layers = torch.frexp((last - first + 1).float()).exponent.long() - 1
    table = rows.new_empty(int(layers.max()) + 1, *rows.shape)
    table[0] = rows
    for layer in range(1, len(table)):
        half, count = 2 ** (layer - 1), len(rows) - 2**layer + 1
        torch.maximum(table[layer - 1, :count], table[layer - 1, half : half + count], out=table[layer, :count])
    entries, base = table.flatten(0, 1), layers * len(rows)
    return entries.index_select(0, base + first).clamp_(min=entries.index_select(0, base + last + 1 - 2**layers))
