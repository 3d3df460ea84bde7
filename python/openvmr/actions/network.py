"""The two-stage detector over windows of feature rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from openvmr.actions.pooling import boundary_ranges, range_max

GROUPS = 32  # The most of group normalisation; each has at least 4 channels.
_LARGEST_LOG_OFFSET = 15.0  # Keeps exp() finite, far beyond any window.


class Stage(NamedTuple):
    """(B, A, K) class logits, (B, A) actionness logits if the network has them, and the (B, A, C) input to both.

    Actionness is the chance that an anchor lies in an action of any kind, known or not.
    """

    logits: Tensor
    actionness: Tensor | None
    features: Tensor | None = None


class Outputs(NamedTuple):
    """For B windows of A anchors: (B, A, 2) rows to the start and end, their correction, and (B, A) quality logits."""

    offsets: Tensor
    delta: Tensor
    quality: Tensor
    coarse: Stage
    refined: Stage

    @property
    def refined_offsets(self) -> Tensor:
        return torch.addcmul(self.offsets, self.offsets.mean(-1, keepdim=True), self.delta)


def around(anchors: Tensor, offsets: Tensor) -> Tensor:
    """(..., A, 2) segments from (A,) anchors and their distances to each end."""
    return torch.stack([anchors - offsets[..., 0], anchors + offsets[..., 1]], -1)


def _across_levels(conv: nn.Conv1d, x: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
    """Convolve each level of the (B, C, A) `x` on its own, in one call: zeros are laid between the levels."""
    if len(sizes) == 1 or conv.kernel_size == (1,):
        return conv(x).split(list(sizes), 2)
    gap = x.new_zeros(*x.shape[:2], 1)
    spaced = torch.cat([part for level in x.split(list(sizes), 2) for part in (level, gap)], 2)
    return conv(spaced).split([part for size in sizes for part in (size, 1)], 2)[::2]


class Block(nn.Module):
    """Convolution, group normalisation and ReLU."""

    def __init__(self, inputs: int, width: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        # Dilation means nothing to a kernel of 1, but keeps torch from a CPU path that is 3 times slower.
        self.conv = nn.Conv1d(inputs, width, kernel, stride, kernel // 2, dilation=2 if kernel == 1 else 1)
        self.norm = nn.GroupNorm(math.gcd(GROUPS, max(1, width // 4)), width)

    def forward(self, x: Tensor, sizes: Sequence[int] | None = None) -> Tensor:
        """`x` is (B, C, N): one sequence, or levels of `sizes` end to end."""
        if sizes is None:
            return self.norm(self.conv(x)).relu_()
        return torch.cat([self.norm(level) for level in _across_levels(self.conv, x, sizes)], 2).relu_()


class Branch(nn.Module):
    """The location side or the class side of both stages."""

    def __init__(self, width: int, coarse_outputs: int, refined_outputs: int) -> None:
        super().__init__()
        self.tower = nn.ModuleList([Block(width, width), Block(width, width)])
        self.coarse_head = nn.Conv1d(width, coarse_outputs, 3, padding=1)
        self.reduce = Block(3 * width, width, kernel=1)
        self.refined_head = nn.Linear(width, refined_outputs)

    def coarse(self, x: Tensor, sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The (B, A, C) tower's output, and the head's on it, from the (B, C, A) pyramid."""
        for block in self.tower:
            x = block(x, sizes)
        return x.mT.contiguous(), torch.cat(list(_across_levels(self.coarse_head, x, sizes)), 2).mT.float()

    def refined(self, own: Tensor, ranges: Tensor, sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The same from the tower's output, and each anchor's two `ranges` of rows, numbered through the batch."""
        pooled = range_max(own.flatten(0, 1), ranges.view(-1, 2)).view(*own.shape[:2], -1)
        x = self.reduce(torch.cat([own, pooled], 2).mT, sizes).mT
        return x, self.refined_head(x).float()


class Detector(nn.Module):
    """A pyramid whose levels halve from `window / first_stride` positions down to 2. Both are powers of two.

    Args:
        logits: the classes, plus one if there is a background logit.
        actionness: whether each stage also has an actionness head.
    """

    anchors: Tensor
    levels: Tensor
    strides: Tensor
    level_sizes: Tensor
    level_starts: Tensor

    def __init__(
        self, features: int, width: int, window: int, first_stride: int, logits: int, actionness: bool
    ) -> None:
        super().__init__()
        self.logits = logits
        self.sizes = [2**power for power in range((window // first_stride).bit_length() - 1, 0, -1)]
        halvings = first_stride.bit_length() - 1
        steps = [2] * halvings + [1] * (2 - halvings)
        self.stem = nn.Sequential(*(Block(width if i else features, width, stride=s) for i, s in enumerate(steps)))
        self.pyramid = nn.ModuleList(Block(width, width, stride=2) for _ in self.sizes[1:])
        self.location = Branch(width, 2, 3)  # Offsets to both ends; then their corrections and the quality.
        self.category = Branch(width, logits + actionness, logits + actionness)
        self.scales = nn.Parameter(torch.ones(len(self.sizes)))
        for layer in self.modules():
            if isinstance(layer, nn.Conv1d | nn.Linear) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)

        sizes = torch.tensor(self.sizes)
        levels = torch.repeat_interleave(sizes)
        starts, strides = (sizes.cumsum(0) - sizes)[levels], window / sizes[levels]
        anchors = (torch.arange(len(levels)) - starts + 0.5) * strides
        layout = {"anchors": anchors, "levels": levels, "strides": strides}
        for name, tensor in (layout | {"level_sizes": sizes[levels], "level_starts": starts}).items():
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, rows: Tensor) -> Outputs:
        """`rows` is (B, window, D)."""
        levels = [self.stem(rows.mT)]
        for block in self.pyramid:
            levels.append(block(levels[-1]))
        pyramid = torch.cat(levels, 2)
        located, log_offsets = self.location.coarse(pyramid, self.sizes)
        classified, coarse = self.category.coarse(pyramid, self.sizes)
        offsets = (self.scales[self.levels, None] * log_offsets).clamp(max=_LARGEST_LOG_OFFSET).exp()

        ranges = boundary_ranges(around(self.anchors, offsets.detach()) / self.strides[:, None] - 0.5, self.level_sizes)
        first_rows = self.level_starts + len(self.anchors) * torch.arange(len(rows), device=rows.device)[:, None]
        ranges += first_rows[..., None, None]
        _, placed = self.location.refined(located, ranges, self.sizes)
        reclassified, refined = self.category.refined(classified, ranges, self.sizes)
        stages = self._stage(coarse, classified), self._stage(refined, reclassified)
        delta, quality = placed.split([2, 1], -1)
        return Outputs(offsets, delta, quality.squeeze(-1), *stages)

    def _stage(self, head: Tensor, features: Tensor) -> Stage:
        return Stage(head[..., : self.logits], head[..., -1] if head.shape[-1] > self.logits else None, features)
