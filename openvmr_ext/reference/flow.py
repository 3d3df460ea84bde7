"""The affine coupling flow, as a chain of halves in which each link is made from the two before it."""

import torch
import torch.nn.functional as F
from torch import Tensor

LOG_SCALE_BOUND = 4.0


def coupling_flow(
    x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, inverse: bool = False, keep_trace: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, its log-determinant and, if kept, the chain, hidden units and log-scales in one flat tensor."""
    layers, half, _ = w1.shape
    first = layers if inverse else 0
    parts = x[:, half:], x[:, :half]  # even links are the right part, odd links the left
    chain = {link: parts[link % 2] for link in (first, first + 1)}
    hidden, log_scales = {}, {}

    for layer in reversed(range(layers)) if inverse else range(layers):
        condition, width = chain[layer + 1], parts[layer % 2].shape[1]
        hidden[layer] = torch.addmm(b1[layer], condition, w1[layer, : condition.shape[1]]).relu()
        both = torch.addmm(b2[layer], hidden[layer], w2[layer])
        shift, raw = both[:, :width], both[:, half : half + width]
        log_scale = log_scales[layer] = raw / (1 + raw.abs() / LOG_SCALE_BOUND)
        if inverse:
            chain[layer] = (chain[layer + 2] - shift) * torch.exp(-log_scale)
        else:
            chain[layer + 2] = chain[layer] * torch.exp(log_scale) + shift

    last = layers - first
    output = torch.cat([chain[last + 1 - last % 2], chain[last + last % 2]], dim=1)
    log_det = torch.cat(list(log_scales.values()), dim=1).sum(1)
    trace = [x.new_empty(0)]
    if keep_trace:
        for pieces, width in (chain, half), (hidden, w1.shape[2]), (log_scales, half):
            trace += [F.pad(pieces[i].detach(), (0, width - pieces[i].shape[1])).flatten() for i in sorted(pieces)]
    return output, -log_det if inverse else log_det, torch.cat(trace)
