"""Propose windows: start at the best-matching rows and walk outwards until the moment ends."""

from collections.abc import Callable

import torch
from torch import Tensor

from openvmr.model.untrained.reel import CUT_FEATURES, Reel
from openvmr_ext import temporal_nms

#: From seeds (S,), directions (S,) of +1 or -1, and a reach R, to (S, R) logits: that the moment which holds the seed
#: ends r rows from it.
EndRule = Callable[[Tensor, Tensor, int], Tensor]

_SCORES_AT = torch.arange(-2, 7)  # Rows that the end rule sees, counted outwards from the last one inside.
_CHANGES_AT = torch.tensor([-3, -2, -1, 1, 2, 3])
END_FEATURES = len(_SCORES_AT) + len(_CHANGES_AT) + CUT_FEATURES + 6

_SEEDS = 12  # Per round.
_SEED_SPACING = 4  # Rows.
_FIRST_REACH, _LONGEST_REACH = 24, 1 << 15
_FREE_STEP = (
    0.05  # A step this unlikely to be the end costs nothing, so that a long moment is as likely as a short one.
)


def end_features(reel: Reel, heights: Tensor, seeds: Tensor, directions: Tensor, reach: int) -> Tensor:
    """(S, R, END_FEATURES) the match and the change of picture around each possible end, the same in both directions.

    `heights` (T,) is each row's match, where 0 is unrelated and 1 a typical true match.
    """
    video = reel.video[seeds]
    first, last = reel.offsets[video, None], reel.offsets[video + 1, None] - 1
    steps = torch.arange(-3, reach + 6)
    path = (seeds[:, None] + directions[:, None] * steps).clamp(first, last)
    peak = heights[seeds, None]
    drops = heights[path] - peak
    moved = path[:, 1:] != path[:, :-1]
    cuts = reel.cuts[path[:, 1:].maximum(path[:, :-1])] * moved[..., None]
    here = torch.arange(3, reach + 3)
    novelty = reel.novelty[path].sqrt()[:, here[:, None] + _SCORES_AT]
    mean_so_far = drops[:, here].cumsum(1) / (here - 2)
    return torch.cat(
        [
            drops[:, here[:, None] + _SCORES_AT],
            cuts[..., 0][:, here[:, None] + _CHANGES_AT].sqrt(),
            cuts[:, here].sqrt(),
            novelty[..., 2:5],
            torch.stack([novelty.mean(2), mean_so_far, peak.expand_as(mean_so_far)], 2),
        ],
        2,
    )


def propose(reel: Reel, scores: Tensor, end_rule: EndRule, count: int) -> Tensor:
    """(N, 2) windows that do not overlap, as rows [first, last + 1) of the reel: about `count`, if there is room."""
    free = scores.clone()
    windows = torch.empty(0, 2, dtype=torch.int64)
    for _ in range(2 + count // 4):
        seeds = _seeds(free)
        if len(seeds) == 0 or len(windows) >= count:
            break
        grown = _grow(seeds, _room(reel, windows, seeds), end_rule)
        grown = grown[_picks(grown, scores[seeds], len(seeds))]
        for first, end in grown.tolist():
            free[first:end] = -torch.inf
        windows = torch.cat([windows, grown])
    return windows


def _seeds(free: Tensor) -> Tensor:
    scores, rows = free.topk(min(len(free), 16 * _SEEDS))
    rows = rows[scores > -torch.inf].sort().values  # In order of time, so that among equals the earliest wins.
    return rows[_picks(torch.stack([rows, rows + _SEED_SPACING], 1), free[rows], _SEEDS)]


def _picks(spans: Tensor, scores: Tensor, count: int) -> Tensor:
    picks = temporal_nms(spans[None].double(), scores[None].double(), 0.0, count)[0]
    return picks[picks >= 0]


def _room(reel: Reel, taken: Tensor, seeds: Tensor) -> Tensor:
    """(2 S,) the rows before, then after, each seed, up to its video's edge or an earlier window."""
    walls = torch.cat([reel.offsets, taken.flatten()]).sort().values
    after = torch.searchsorted(walls, seeds, right=True)
    return torch.cat([seeds - walls[after - 1], walls[after] - 1 - seeds])


def _grow(seeds: Tensor, room: Tensor, end_rule: EndRule) -> Tensor:
    """Take the likeliest end on each side. Most are near, so only the walks that find none look further."""
    starts = seeds.repeat(2)
    directions = torch.tensor([-1, 1]).repeat_interleave(len(seeds))
    extent, walking, reach = torch.zeros_like(starts), torch.arange(len(starts)), _FIRST_REACH
    while len(walking):
        logits = end_rule(starts[walking], directions[walking], reach)
        wall = torch.arange(reach) >= room[walking, None].clamp(max=reach - 1)
        logits = logits.masked_fill(wall, 50.0)
        go_on = (torch.nn.functional.logsigmoid(-logits) + _FREE_STEP).clamp(max=0)
        extent[walking] = (go_on.cumsum(1) - go_on + torch.nn.functional.logsigmoid(logits)).argmax(1)
        walking = walking[(extent[walking] == reach - 1) & (room[walking] >= reach) & (reach < _LONGEST_REACH)]
        if len(walking):
            reach = min(8 * reach, int(room[walking].max()) + 1)
    before, after = extent.chunk(2)
    return torch.stack([seeds - before, seeds + after + 1], 1)
