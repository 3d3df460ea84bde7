"""How much each row looks like some pictures, and how likely a moment is to show what they show."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from openvmr.common.defaults import DEFAULT_ENCODER
from openvmr.encoders.paired import PairedEncoder
from openvmr.untrained.calibration import SHIPPED, Calibration, Cloud, find_calibration
from openvmr.untrained.locator import locate
from openvmr.untrained.matcher import CANDIDATES, Match, Prepared

#: Of one, the likeness, and the logarithm of the number of scenes. From `benchmarks/search/pictures.py --fit`.
WEIGHTS = (-5.37, 21.08, -0.77)
_DEVIATION = 0.1  # Of the likeness of unrelated frames. The locator counts in these.
_OWN_BASELINE = 0.7  # So much of a video's usual likeness is its background, which tells no moment from another.
_RIVAL_SHARE, _RIVAL_SLOPE = 0.3, 20.0  # Of the way from a video's usual likeness to its best; logits for all of it.
_UNLIKE = 1.0  # Logits under even odds.
_BLOCK = 4096


def usual_frames(encoder: PairedEncoder) -> Cloud | None:
    """The frames that `WEIGHTS` were fitted with. A calibration of the user's own was fitted to sentences."""
    fits = encoder.name == DEFAULT_ENCODER or find_calibration(encoder.name) == SHIPPED
    return Calibration.load(SHIPPED).frames if fits else None


def embed_pictures(encoder: PairedEncoder, pictures: Sequence[np.ndarray]) -> Tensor:
    """(N, D) unit rows for (H, W, 3) pictures. Each is squeezed into a square as frames are, and seen mirrored too."""
    from PIL import Image

    size = (encoder.frame_size,) * 2
    squares = np.stack([np.asarray(Image.fromarray(one).resize(size, Image.Resampling.BILINEAR)) for one in pictures])
    both = encoder.embed_frames(torch.from_numpy(np.concatenate([squares, squares[:, :, ::-1]])))
    return F.normalize(both.unflatten(0, (2, -1)).sum(0))


class Likeness:
    """A cosine, once what all frames share is taken away, and the ways in which they most often differ count less.

    Without `usual` frames it is the plain cosine, and gives no probability.
    """

    def __init__(self, prepared: Prepared, usual: Cloud | None) -> None:
        self._reel, self._scenes, self.calibrated = prepared.reel, math.log(prepared.variety), usual is not None
        usual = usual or Cloud(self._reel.rows.shape[1])
        deviations = usual.axes.norm(dim=0).clamp(min=1e-6)
        self._mean, self._axes, self._damping = usual.mean, usual.axes / deviations, 1 - deviations.min() / deviations

    def _even(self, vectors: Tensor) -> Tensor:
        return vectors - (vectors @ self._axes * self._damping) @ self._axes.T

    @cached_property
    def _lengths(self) -> Tensor:
        blocks = self._reel.rows.split(_BLOCK)
        return torch.cat([self._even(block.float() - self._mean).norm(dim=1) for block in blocks]).clamp(min=1e-6)

    def of(self, pictures: Tensor) -> np.ndarray:
        """(T,) for (N, D) embeddings. Their mean keeps what they share, and averages away the rest."""
        query = self._even(F.normalize(F.normalize(self._even(pictures - self._mean)).sum(0), dim=0))
        return ((torch.mv(self._reel.rows, query.half()).float() - self._mean @ query) / self._lengths).numpy()

    def logits(self, likeness: np.ndarray) -> np.ndarray:
        """That a row of this likeness shows what the pictures show."""
        if not self.calibrated:
            return np.log(likeness.clip(min=1e-3) / (1 - likeness).clip(min=1e-3))
        return WEIGHTS[0] + WEIGHTS[1] * likeness + WEIGHTS[2] * self._scenes

    def match(self, likeness: np.ndarray, top: int, hidden: np.ndarray | None = None) -> Match:
        """A fixed camera's frames are all alike, so a further moment must also stand out in its own video."""
        reel = self._reel
        usual = np.array([np.median(own) for own in np.split(likeness, reel.offsets[1:-1])])
        heights = (likeness - _OWN_BASELINE * usual.repeat(np.diff(reel.offsets))) / _DEVIATION
        found = list(itertools.islice(locate(reel, heights, hidden, likeness), max(top, CANDIDATES)))
        video, first, end = np.array([(one.video, one.first, one.end) for one in found]).T
        peaks = np.array([likeness[one.first : one.end].max() for one in found])
        best = np.maximum.reduceat(likeness, reel.offsets[:-1])[video]
        share = (peaks - usual[video]) / (best - usual[video]).clip(min=1e-6)
        logits = np.minimum(self.logits(peaks), np.where(peaks < best, _RIVAL_SLOPE * (share - _RIVAL_SHARE), np.inf))
        order = np.argsort(-logits, kind="stable")[:top]
        spans = np.stack([first, end], 1) - reel.offsets[video, None]
        video, spans, ranked, evidence = (torch.from_numpy(part[order]) for part in (video, spans, logits, peaks))
        scores = torch.from_numpy(likeness.clip(0, 1))
        return Match(video, spans, ranked, evidence[:, None], scores, ranked[0] if self.calibrated else None)

    def unlike(self, likeness: np.ndarray, hidden: np.ndarray | None) -> np.ndarray:
        """(T,) the rows in which a sentence need not be looked for. The best that is not `hidden` is never one."""
        logits = self.logits(likeness) if hidden is None else np.where(hidden, -np.inf, self.logits(likeness))
        return logits < min(logits.max(), 0) - _UNLIKE

    def joined(self, words: Match, likeness: np.ndarray) -> Match:
        """A window must both show the sentence and look like the pictures, so it is as likely as the less likely."""
        rows = words.spans + torch.from_numpy(self._reel.offsets)[words.video, None]
        peaks = np.array([likeness[first:end].max() for first, end in rows.tolist()])
        logits, order = words.logits.minimum(torch.from_numpy(self.logits(peaks))).sort(descending=True, stable=True)
        presence = logits[0] if self.calibrated and words.presence is not None else None
        return Match(words.video[order], words.spans[order], logits, words.evidence[order], words.row_scores, presence)
