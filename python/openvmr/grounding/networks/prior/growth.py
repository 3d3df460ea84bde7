"""Propose windows: start at the best-matching rows and walk outwards until the moment ends."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from openvmr.grounding.networks.prior.reel import CUT_FEATURES, Reel
from openvmr_ext import temporal_nms

#: From seeds (S,), directions (S,) of +1 or -1, and a reach R, to (S, R) logits: that the moment which holds the seed
#: ends r rows from it.
EndRule = Callable[[Tensor, Tensor, int], Tensor]

_SCORES_AT = torch.arange(-2, 7)  # Rows that the end rule sees, counted outwards from the last one inside.
_CHANGES_AT = torch.tensor([-3, -2, -1, 1, 2, 3])
END_FEATURES = len(_SCORES_AT) + len(_CHANGES_AT) + CUT_FEATURES + 6
_NEXT_TWO, _LAST_AND_NEXT_TWO = slice(3, 5), slice(2, 5)  # Of `_SCORES_AT`.
_CHANGE_HERE, _PEAK = len(_SCORES_AT) + len(_CHANGES_AT), -1  # Of `end_features`.
_BEHIND, _AHEAD = 3, 6  # The most rows that those two tables look back and on.

_HARD_CUT, _HARDLY = 0.75, 0.35  # Shares of the distance between unrelated frames, and of the peak.
_SEEDS = 12  # Per round.
_SEED_SPACING = 4  # Rows.
_SURE_ROUNDS, _WORTH_A_ROUND = 3, 0.7  # Further rounds need a row that scores this share of the best.
_FIRST_REACH = 24
# A step this unlikely to be the end costs nothing, so that a long moment is as likely as a short one.
_FREE_STEP = 0.05


def end_features(reel: Reel, heights: Tensor, seeds: Tensor, directions: Tensor, reach: int) -> Tensor:
    """(S, R, END_FEATURES) the match and the change of picture around each possible end, the same in both directions.

    `heights` (T,) is each row's match, where 0 is unrelated and 1 a typical true match.
    """
    video = reel.video[seeds]
    first, last = reel.offsets[video, None], reel.offsets[video + 1, None] - 1
    steps = torch.arange(-_BEHIND, reach + _AHEAD)
    path = (seeds[:, None] + directions[:, None] * steps).clamp(first, last)
    peak = heights[seeds, None]
    drops = heights[path] - peak
    moved = path[:, 1:] != path[:, :-1]
    cuts = reel.cuts[path[:, 1:].maximum(path[:, :-1])] * moved[..., None]
    here = torch.arange(_BEHIND, reach + _BEHIND)
    novelty = reel.novelty[path].sqrt()[:, here[:, None] + _SCORES_AT]
    mean_so_far = drops[:, here].cumsum(1) / (here - _BEHIND + 1)
    return torch.cat(
        [
            drops[:, here[:, None] + _SCORES_AT],
            cuts[..., 0][:, here[:, None] + _CHANGES_AT].sqrt(),
            cuts[:, here].sqrt(),
            novelty[..., _LAST_AND_NEXT_TWO],
            torch.stack([novelty.mean(2), mean_so_far, peak.expand_as(mean_so_far)], 2),
        ],
        2,
    )


def surely_ends(features: Tensor) -> Tensor:
    """From `end_features`, where a hard cut leads to two rows that hardly match.

    No moment goes on past that, whatever a fitted head makes of footage unlike its own.
    """
    next_two, change, peak = features[..., _NEXT_TWO], features[..., _CHANGE_HERE], features[..., _PEAK]
    return (change.square() > _HARD_CUT) & (peak + next_two.amax(-1) < _HARDLY * peak)


def propose(reel: Reel, scores: Tensor, end_rule: EndRule, count: int) -> Tensor:
    """(N, 2) windows that do not overlap, as rows [first, last + 1) of the reel: about `count`, if there are so many.

    Each round grows windows from the best rows that no earlier window covers. `scores` (T,) is 0 for no match.
    """
    free, worthwhile = scores.clone(), _WORTH_A_ROUND * scores.max()
    windows = torch.empty(0, 2, dtype=torch.int64)
    for turn in range(count):
        seeds = _seeds(free)
        if len(seeds) == 0 or (turn >= _SURE_ROUNDS and scores[seeds[0]] < worthwhile):
            break
        grown, done = _grow(seeds, _room(reel, windows, seeds), end_rule)
        grown = grown[_picks(grown, scores[seeds], len(seeds), done)]
        for first, end in grown.tolist():
            free[first:end] = -torch.inf
        windows = torch.cat([windows, grown])
        if len(windows) >= count:
            break
    return windows


def _seeds(free: Tensor) -> Tensor:
    scores, rows = free.topk(min(len(free), 16 * _SEEDS))
    rows = rows[scores > -torch.inf].sort().values  # In order of time, so that among equals the earliest wins.
    return rows[_picks(torch.stack([rows, rows + _SEED_SPACING], 1), free[rows], _SEEDS)]


def _picks(spans: Tensor, scores: Tensor, count: int, valid: Tensor | None = None) -> Tensor:
    """The best spans that do not overlap. Row numbers need float64 past 16 million."""
    valid = None if valid is None else valid[None]
    picks = temporal_nms(spans[None].double(), scores[None].double(), 0.0, count, valid=valid)[0]
    return picks[picks >= 0]


def _room(reel: Reel, taken: Tensor, seeds: Tensor) -> Tensor:
    """(2 S,) the rows before, then after, each seed, up to its video's edge or an earlier window."""
    walls = torch.cat([reel.offsets, taken.flatten()]).sort().values
    after = torch.searchsorted(walls, seeds, right=True)
    return torch.cat([seeds - walls[after - 1], walls[after] - 1 - seeds])


def _grow(seeds: Tensor, room: Tensor, end_rule: EndRule) -> tuple[Tensor, Tensor]:
    """The window (S, 2) around each seed, and whether (S,) it is complete. Seeds come best first.

    Most ends are near. Seeds that find none usually share one long moment, so only the best of them looks further.
    """
    starts, directions = seeds.repeat(2), torch.tensor([-1, 1]).repeat_interleave(len(seeds))
    extent = _likeliest_end(end_rule(starts, directions, _FIRST_REACH), room)
    unfinished = (extent == _FIRST_REACH - 1) & (room >= _FIRST_REACH)
    done = ~unfinished.view(2, -1).any(0)
    for seed in (~done).nonzero()[:1, 0].tolist():
        walks, reach = torch.tensor([seed, seed + len(seeds)]), _FIRST_REACH
        while len(walks := walks[(extent[walks] == reach - 1) & (room[walks] >= reach)]):
            reach = min(8 * reach, int(room[walks].max()) + 1)
            extent[walks] = _likeliest_end(end_rule(starts[walks], directions[walks], reach), room[walks])
        done[seed] = True
    before, after = extent.chunk(2)
    return torch.stack([seeds - before, seeds + after + 1], 1), done


def _likeliest_end(logits: Tensor, room: Tensor) -> Tensor:
    """From (S, R) logits, how far each walk goes. It stops for certain when its room or the R steps run out."""
    reach = logits.shape[1]
    logits = logits.masked_fill(torch.arange(reach) >= room[:, None].clamp(max=reach - 1), 50.0)
    go_on = (F.logsigmoid(-logits) + _FREE_STEP).clamp(max=0)
    return (go_on.cumsum(1) - go_on + F.logsigmoid(logits)).argmax(1)
