"""Where is the moment? One rule, which needs nothing fitted to the encoder.

Around the best-matching row, every window gets a log-probability with three parts:

1. Its rows count for it as far as they match above a level set by their own scene, and against it below.
2. Its two ends count for it as far as the picture or the match changes there. The ends of a video count as a cut.
3. Its length is drawn from a prior with heavy tails, so that evidence can outweigh it.

A window may not hold a break, so events are not chained together. The answer is the likely window that is expected to
overlap the true one best. Then the rule is applied to what is left, which finds each recurrence.
Nothing depends on a window's position, and reversing time reverses the answer.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from openvmr.untrained.reel import Reel
from openvmr_ext import temporal_iou

SCENE = 24  # Rows on each side of the peak that are its scene.
_TOWARDS_MEAN = 0.68  # The level lies this far down from the scene's peak to its mean,
_AS_GOOD = 0.17  # but at least this share of the peak below it, so that a thing in view throughout is one moment.
_LEAST_GAP = 0.02  # The gap is from the level up to the peak.
_ROW_WEIGHT = 1.6  # Logits for each deviation above the level,
_SATURATION = 2.5  # up to this many gaps,
_DOUBT = 0.5  # and this share of that below it, since a moment has poor frames too.
# Where two states explain this share of a scene's variance (of noise they explain 0.64), the level moves to midway
# between them, and each row counts in full however small the gap is.
_EXPLAINED, _FEWEST_FOR_STATES = (0.82, 0.91), 8
_PLAINLY = (-0.7, 0.0, 0.4), (-15.0, 0.0, 1.5)  # From gaps to logits. One row that is plainly without it is a break.
_MOTION_WEIGHT, _STILL = 0.3, 0.015  # Events are likelier where the picture moves more than its scene does.
_CHANGE_WEIGHT, _UNREST_WEIGHT = 12.5, 6.0  # Logits for each unit of distance between frames.
_VIDEO_END = 2.9
_CROSSING_WEIGHT, _CUT = 0.75, 3.5  # A window pays for passing over a place that counts more than `_CUT`.
_GOES_ON, _ALIKE, _SHARPNESS = 10.0, 0.02, 3.0  # And for ending where the picture is alike and the match goes on.
_USUAL_SECONDS, _LOG_SPREAD, _TAILS = 9.0, 0.5, 3  # Student's t, over the logarithm of the length.
_ANOTHER = 9.0  # The logits that it takes to make two moments of one.
_MARGIN = 12  # Rows. A window that comes this near to where the search stopped may go on beyond.
_ENDS, _LIKELIEST = 50, 96  # How many starts and ends are paired, and how many windows then stand for all.
_PLAUSIBLE = 0.02  # The answer has at least this share of the likeliest window's chance.
_USEFUL_IOU = (0.3, 0.7)  # Under the first an answer is of no use, and over the second it is as good as exact.


class Scene(NamedTuple):
    """The rows [first, end) of the reel around a peak: its height, the level, how clearly the rows fall into two
    states, and the mean `Reel.motion`.
    """

    first: int
    end: int
    peak: float
    level: float
    clear: float
    motion: float

    def gaps(self, heights: Any) -> Any:
        """Heights on a scale where the level is 0 and the peak 1."""
        return (heights - self.level) / (self.peak - self.level)


class Located(NamedTuple):
    """The rows [first, end) of the reel, which lie in one video."""

    video: int
    first: int
    end: int
    scene: Scene


def locate(
    reel: Reel, heights: np.ndarray, hidden: np.ndarray | None = None, seeds: np.ndarray | None = None
) -> Iterator[Located]:
    """Windows that do not overlap, in falling order of their peaks or of `seeds`, until only `hidden` rows are left."""
    row, sizes = np.arange(len(heights)), np.diff(reel.offsets)
    before, after = row - 1, row + 1
    before[reel.offsets[:-1]], after[reel.offsets[1:] - 1] = reel.offsets[:-1], reel.offsets[:-1] + sizes - 1
    taken = np.zeros(len(heights), dtype=bool) if hidden is None else hidden.copy()
    free = np.where(taken, -np.inf, (heights[before] + 2 * heights + heights[after]) / 4 if seeds is None else seeds)
    while not taken[seed := int(free.argmax())]:
        video = int(reel.offsets.searchsorted(seed, "right")) - 1
        opening, closing = reel.offsets[video : video + 2].tolist()
        first = max(opening, min(seed - SCENE, closing - 2 * SCENE - 1))
        end = min(closing, first + 2 * SCENE + 1)
        low, high = _room(taken, seed, first, end)
        scene = scene_of(reel, heights, first, end, float(heights[low:high].max()))
        start, stop = _best_window(reel, heights, video, scene, low, high)
        while start - low < _MARGIN or high - stop < _MARGIN:  # It may go on past where it was looked for.
            reach = 8 * (high - low)
            wider = _room(taken, seed, max(opening, low - reach), min(closing, high + reach))
            if not ((wider[0] < low and start - low < _MARGIN) or (wider[1] > high and high - stop < _MARGIN)):
                break
            low, high = wider
            start, stop = _best_window(
                reel, heights, video, scene, low, high, start + int(heights[start:stop].argmax())
            )
        taken[start:stop], free[start:stop] = True, -np.inf
        yield Located(video, start, stop, scene)


def scene_of(reel: Reel, heights: np.ndarray, first: int, end: int, peak: float) -> Scene:
    """The longer the video, the higher the peak that noise alone throws up, so the further below it the level lies."""
    own, video = heights[first:end], reel.offsets.searchsorted(first, "right")
    luck = math.sqrt(2 * math.log(reel.offsets[video] - reel.offsets[video - 1])) - math.sqrt(2 * math.log(len(own)))
    noise = float(np.sort(np.abs(own[1:] - own[:-1]))[len(own) // 2]) if luck > 0 else 0.0
    clear, between = _two_states(own)
    level = (1 - clear) * (peak - _TOWARDS_MEAN * (peak - float(own.mean()))) + clear * between
    gap = max(peak - level, _AS_GOOD * peak + luck * noise, 0) + _LEAST_GAP
    return Scene(first, end, peak, peak - gap, clear, float(reel.motion[first:end].mean()))


def _two_states(heights: np.ndarray) -> tuple[float, float]:
    """From 0 to 1, how clearly the rows are either there or not, and the height midway between the two (by Otsu)."""
    count = len(heights)
    if count < _FEWEST_FOR_STATES or not (variance := float(heights.var())):
        return 0.0, 0.0
    sums, below = np.sort(heights).cumsum(dtype=np.float64), np.arange(1, count)
    low, high = sums[:-1] / below, (sums[-1] - sums[:-1]) / (count - below)
    explained = below * (count - below) * (high - low) ** 2 / (count**2 * variance)
    split = explained.argmax()
    return float(np.interp(explained[split], _EXPLAINED, (0, 1))), float(low[split] + high[split]) / 2


def row_evidence(reel: Reel, heights: np.ndarray, scene: Scene, low: int, high: int) -> np.ndarray:
    """What each of the rows [low, high) adds to the log-probability of a window that holds it."""
    most = _SATURATION * (scene.peak - scene.level)
    match = _ROW_WEIGHT * most * np.tanh((heights[low:high] - scene.level) / most, dtype=np.float64)
    moving = np.log((reel.motion[low:high] + _STILL) / (scene.motion + _STILL))
    plain = scene.clear * np.interp(scene.gaps(heights[low:high]), *_PLAINLY)
    return np.maximum(match, _DOUBT * match) + plain + _MOTION_WEIGHT * moving


def end_evidence(reel: Reel, video: int, low: int, high: int) -> np.ndarray:
    """What each of the places from before row `low` to after row `high - 1` adds to a window that ends there."""
    places = np.arange(low, high + 1)
    inner = places.clip(max=len(reel.change) - 1)
    evidence = _CHANGE_WEIGHT * reel.change[inner] - _UNREST_WEIGHT * reel.unrest[inner]
    return np.where((places == reel.offsets[video]) | (places == reel.offsets[video + 1]), _VIDEO_END, evidence)


def window_terms(reel: Reel, heights: np.ndarray, video: int, scene: Scene, low: int, high: int) -> np.ndarray:
    """(2, high - low + 1): the log-probability of [low + a, low + b) is `terms[0, a] + terms[1, b] + length_prior`."""
    ends = end_evidence(reel, video, low, high).astype(np.float64)
    crossing = _CROSSING_WEIGHT * np.logaddexp(0, ends - _CUT)
    so_far = np.concatenate([[0], row_evidence(reel, heights, scene, low, high).cumsum()]) - crossing.cumsum()
    places = np.arange(low, high + 1)
    before, after = (places - 1).clip(min=0), places.clip(max=len(heights) - 1)
    alike = np.exp(-reel.change[after] / _ALIKE) * (places > reel.offsets[video]) * (places < reel.offsets[video + 1])
    goes_on = _GOES_ON * alike * (1 + np.tanh(_SHARPNESS / 2 * scene.gaps(heights[np.stack([before, after])]))) / 2
    return np.stack([ends - so_far, ends + so_far + crossing]) - goes_on


def length_prior(seconds: np.ndarray) -> np.ndarray:
    logs = np.log(seconds)
    return -(_TAILS + 1) / 2 * np.log1p(((logs - math.log(_USUAL_SECONDS)) / _LOG_SPREAD) ** 2 / _TAILS) - logs


def _room(taken: np.ndarray, seed: int, first: int, end: int) -> tuple[int, int]:
    """The rows around `seed`, within [first, end), up to any earlier window."""
    before, after = np.flatnonzero(taken[first:seed]), np.flatnonzero(taken[seed:end])
    return first + int(before[-1]) + 1 if len(before) else first, seed + int(after[0]) if len(after) else end


def _best_window(
    reel: Reel, heights: np.ndarray, video: int, scene: Scene, low: int, high: int, holding: int | None = None
) -> tuple[int, int]:
    """The window within [low, high), and over the row `holding` if one is given, with the best expected overlap."""
    opens, closes = window_terms(reel, heights, video, scene, low, high)
    starts = ends = np.arange(high - low + 1)
    earliest = _earliest_starts(opens, closes)
    if holding is not None:
        starts, ends = np.split(starts, [holding - low + 1])
        starts, ends = starts[earliest[ends[0]] :], ends[earliest[ends] <= starts[-1]]
        starts, ends = starts[_highest(opens[starts], _ENDS)], ends[_highest(closes[ends], _ENDS)]
    start, end = np.nonzero((starts[:, None] < ends) & (starts[:, None] >= earliest[ends]))
    start, end = starts[start], ends[end]
    scores = opens[start] + closes[end] + length_prior((end - start) * reel.steps[video])
    likeliest = _highest(scores, _LIKELIEST)
    windows, chances = np.stack([start[likeliest], end[likeliest]], 1), np.exp(scores[likeliest] - scores.max())
    spans = torch.from_numpy(windows).double()
    # Among windows that are all as good as exact, the likeliest wins.
    worth = temporal_iou(spans, spans).numpy().clip(*_USEFUL_IOU) @ chances + 0.003 * chances
    first, last = windows[(worth * (chances >= _PLAUSIBLE)).argmax()].tolist()
    return low + first, low + last


def _earliest_starts(opens: np.ndarray, closes: np.ndarray) -> np.ndarray:
    """For each end, the first start of a window that holds no break.

    A break is a stretch around which it is far likelier that one moment ends and another begins.
    """
    places = np.arange(len(opens))
    earlier = (places[:, None] - np.arange(1, SCENE + 1)).clip(min=0)
    broken = np.where(closes[earlier] + opens[:, None] > _ANOTHER, earlier, 0).max(1)
    return np.concatenate([[0], np.maximum.accumulate(broken)[:-1]])


def _highest(values: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(-values, min(count, len(values)) - 1)[:count]
