"""Rows of floats to 8-bit codes."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

#: `kRotated` and `kFlipped` in csrc/core/quantize.h.
ROTATED, FLIPPED = 64, 0x2D358DCCAA6C78A5
#: Hadamard's matrix with some rows negated, so that a row's mean is spread out as its spikes are.
ROTATION = np.array(
    [[(-1) ** ((i & j).bit_count() + (FLIPPED >> i & 1)) / 8 for j in range(ROTATED)] for i in range(ROTATED)]
)


def quantize_rows(x: Tensor, limit: int, gelu: bool) -> tuple[Tensor, Tensor]:
    padded = F.pad(F.gelu(x, approximate="tanh") if gelu else x, (0, -x.shape[-1] % ROTATED))
    rotated = (padded.unflatten(-1, (-1, ROTATED)) @ x.new_tensor(ROTATION)).flatten(-2)
    largest = rotated.abs().amax(-1, keepdim=True)
    steps = (largest.clamp(min=1e-30 / 8) + 0 * largest) / limit
    return rotated.div_(steps).round_().add_(128).to(torch.uint8), steps
