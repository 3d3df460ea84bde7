"""The stretches of video that the network reads, called scenes, and what the untrained search makes of each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from openvmr.grounding.queries import Example
from openvmr.untrained.locator import length_prior, scene_of, window_terms
from openvmr.untrained.matcher import CANDIDATES, Match, Matcher

SCENE_ROWS = 64
WHOLE_ROWS = 96  # A video of up to this many rows is one scene.
_MARGIN = 8  # Rows that a scene keeps on each side of a window.
_RECALLED = 3  # Scenes that are looked at because they resemble labelled moments.


class Prior(NamedTuple):
    """The untrained search in one scene, or with a leading axis in a batch.

    Attributes:
        heights, shown: (T,) each row's match in deviations, and in [0, 1].
        terms: (T + 1, 4) of its windows, as `score_windows` takes them.
        windows, logits: (K, 2) those that it found, padded with [0, 0], and (K,) that each shows the sentence.
        whole: 1 if the scene is its whole video.
    """

    heights: Tensor
    shown: Tensor
    terms: Tensor
    windows: Tensor
    logits: Tensor
    whole: Tensor


def around(start: float, end: float, rows: int, size: int = SCENE_ROWS) -> tuple[int, int]:
    """The scene about a window of a video of `rows` rows."""
    size = max(size, round(end - start) + 2 * _MARGIN)
    if rows <= max(size, WHOLE_ROWS):
        return 0, rows
    first = min(max(round((start + end - size) / 2), 0), rows - size)
    return first, first + size


def scenes_to_learn_from(example: Example, size: int, match: Tensor) -> list[tuple[int, int]]:
    """The scene of its label, at a random offset; then, if there is room, the rest's best `match` (T,) for contrast."""
    spans = example.wrong[None] if example.wrong is not None else example.labels if example.present else None
    scenes, match = [], match.clone()
    if spans is not None:
        start, end = spans[int(torch.randint(len(spans), ()))].tolist()
        shift = (float(torch.rand(())) - 0.5) * max(size - (end - start) - 2 * _MARGIN, 0)
        scenes.append(around(start + shift, end + shift, example.rows, size))
        for start, end in [*spans.tolist(), *example.labels[: None if example.present else 0].tolist()]:
            match[max(int(start) - size, 0) : int(end) + size] = -torch.inf
    if match.max() > -torch.inf and scenes != [(0, example.rows)]:
        scenes.append(around(peak := int(match.argmax()), peak + 1, example.rows, size))
    return scenes


class FirstLook:
    """The untrained search over some videos, given as (T, D) rows and seconds per row."""

    def __init__(self, matcher: Matcher, videos: Sequence[Tensor], steps: Sequence[float]) -> None:
        self._matcher, self._prepared = matcher, matcher.prepare(videos, steps)
        self.reel = self._prepared.reel

    def cosines(self, vector: Tensor) -> Tensor:
        return torch.mv(self.reel.rows, F.normalize(vector, dim=0).half()).float()

    def ask(self, vector: Tensor, top: int) -> tuple[Match, np.ndarray]:
        """Its answer, and every row's height."""
        match = self._matcher.match(self._prepared, vector, max(top, CANDIDATES))
        return match, self.reel.heights(self.cosines(vector).numpy())

    def shortlist(self, vector: Tensor, template: Tensor, top: int) -> tuple[dict[tuple[int, int, int], Prior], Tensor]:
        """Scenes about its best windows, and about the rows most like `template`. Also every row's score."""
        (match, heights), sizes = self.ask(vector, top), np.diff(self.reel.offsets).tolist()
        found = [(video, *span) for video, span in zip(match.video.tolist(), match.spans.tolist(), strict=True)]
        scenes: list[tuple[int, int, int]] = []
        claimed: list[tuple[int, int, int]] = []
        for window in found + self._most_like(template):
            video, start, end = window
            if any(_inside(window, scene) for scene in scenes):
                continue
            first, last = around(start, end, sizes[video])
            for other, opening, closing in claimed:  # A scene does not offer an earlier one's windows again.
                if other == video:
                    first, last = (max(first, closing), last) if closing <= start else (first, min(last, opening))
            if first < last:
                scenes.append((video, first, last))
                claimed += [one for one in found if _inside(one, scenes[-1])]
        return {scene: self.prior(match, heights, *scene) for scene in scenes}, match.row_scores

    def _most_like(self, template: Tensor) -> list[tuple[int, int, int]]:
        if len(self.reel.rows) <= WHOLE_ROWS or not template.any():
            return []
        likeness, rows = self.cosines(template), []
        for _ in range(_RECALLED):
            video = int(self.reel.offsets.searchsorted(peak := int(likeness.argmax()), "right")) - 1
            opening, closing = self.reel.offsets[video : video + 2].tolist()
            likeness[max(peak - SCENE_ROWS // 2, opening) : min(peak + SCENE_ROWS // 2, closing)] = -torch.inf
            rows.append((video, peak - opening, peak - opening + 1))
        return rows

    def prior(self, match: Match, heights: np.ndarray, video: int, first: int, end: int) -> Prior:
        """Of the rows [first, end) of a video. Where it found nothing, they count as less likely than all it found."""
        reel, (opening, closing) = self.reel, self.reel.offsets[video : video + 2].tolist()
        low, high = opening + first, opening + end
        scene = scene_of(reel, heights, low, high, float(heights[low:high].max()))
        sizes = length_prior(np.arange(end - first + 1).clip(min=1) * reel.steps[video])
        terms = np.stack([*window_terms(reel, heights, video, scene, low, high), sizes, 0 * sizes], 1)
        own = (match.video == video) & (match.spans[:, 0] >= first) & (match.spans[:, 1] <= end)
        windows, logits = match.spans[own] - first, match.logits[own].float()
        if not own.any():
            windows, logits = torch.tensor([[0, end - first]]), match.logits.min()[None].float() - 1
        rows = torch.tensor(heights[low:high], dtype=torch.float32), match.row_scores[low:high]
        whole = torch.tensor(float(end - first == closing - opening))
        return Prior(*rows, torch.from_numpy(terms).float(), windows, logits, whole)


def _inside(window: tuple[int, int, int], scene: tuple[int, int, int]) -> bool:
    return window[0] == scene[0] and scene[1] <= window[1] and window[2] <= scene[2]
