"""Which rows show a thing that is to be left out?"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from openvmr.untrained.matcher import Matcher
from openvmr.untrained.reel import Reel

_SHOWN = 1.25  # Deviations. Chosen on the training and validation clips of `benchmarks/search/pictures.py`.
_SHARED = 2.0  # So many times what the two sentences share is taken away,
_MOST = 0.95  # but not the whole wanted sentence, so that a thing without itself still leaves nothing.


def unwanted_rows(matcher: Matcher, reel: Reel, unwanted: Tensor, wanted: Tensor | None) -> np.ndarray:
    """(T,) whether each row shows any of the (N, D) `unwanted` sentences.

    What they share with the `wanted` one does not count: to leave "a red car" out of "a car" is to look for red.
    """
    usual = matcher.reference.mean(0)
    own = unwanted - usual
    if wanted is not None:
        asked = wanted - usual
        shared = own @ asked / (asked @ asked).clamp(min=1e-6)
        own = own - (_SHARED * shared).clamp(0, _MOST)[:, None] * asked
    chance = matcher.calibration.frames.mean if matcher.calibration else torch.zeros_like(usual)
    cosines = torch.stack([torch.mv(reel.rows, one.half()).float() - chance @ one for one in F.normalize(own)])
    return cosines.amax(0).numpy() > _SHOWN * reel.deviation
