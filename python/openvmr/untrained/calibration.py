"""All that is fitted to an encoder: where its embeddings usually lie, and how likely a match is to be true."""

import logging
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from openvmr.common.defaults import DEFAULT_ENCODER
from openvmr.common.errors import OpenVMRError
from openvmr.encoders.hub import WEIGHTS, fetch_model
from openvmr.formats.checkpoints import read_tensors, write_tensors
from openvmr.indexing.cache import calibration_path, sample_hash
from openvmr.video.files import stamp

VERSION = 2
SHIPPED = Path(__file__).parents[1] / "assets" / "siglip2-calibration.safetensors"
_SHIPPED_FOR = "f30167ac0c73a0cf604121d0d4aba2a5"  # The `sample_hash` of the default encoder's weights.
DIRECTIONS = 64
CHANCE_EVIDENCE, EVIDENCE = 13, 17  # How many features `chance_evidence` and `evidence` give.
PEAK = 0  # Which of them is the peak cosine.
_NEAREST_THINGS, _NEAR_THINGS = 5, 30
_TINY = 1e-5
_UNSEEN_SCENES = 4  # Even one still picture has several ways to match by chance.


class Windows(NamedTuple):
    """What is known of N windows. Heights are the reel's.

    Attributes:
        pooled: (N, D) each one's unit mean embedding.
        peak, mean: (N,) its highest and its mean cosine with the query.
        height, top, around: (N,) its mean and its highest height, and the mean height of its scene or, if that is
            lower, of all the footage. Otherwise a folder of short clips would count against each of them.
        standing: (N,) midway between those two heights, where its scene's level is 0 and the scene's peak is 1.
    """

    pooled: Tensor
    peak: Tensor
    mean: Tensor
    height: Tensor
    top: Tensor
    around: Tensor
    standing: Tensor


class Cloud(nn.Module):
    """The mean of a kind of embedding, and the main directions in which it varies, scaled by their deviations."""

    mean: Tensor
    axes: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("axes", torch.zeros(dim, min(dim, DIRECTIONS)))

    def forward(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and deviation of each vector's cosine with the cloud's members."""
        return vectors @ self.mean, (vectors @ self.axes).norm(dim=-1)


class Calibration(nn.Module):
    """
    Attributes:
        frames, captions: where the encoder puts any frame, and any caption.
        things: (N, D) float16 embeddings of the names of common things.
        kinds: (3, D) the mean caption, keyword and piece of nonsense. Each kind of query scores in its own range.
        usual_affinity: (2,) the median clip's mean and deviation of cosine with any caption.
        match_height: how far a true match's cosine typically rises above that of unrelated frames.
        link: (2, D, R) the factors of a linear map from a caption to how its moment looks, both about their means.
        match_head: from `evidence` to the logit that a window shows the sentence.
    """

    things: Tensor
    kinds: Tensor
    usual_affinity: Tensor
    match_height: Tensor
    link: Tensor

    def __init__(self, things: Tensor) -> None:
        super().__init__()
        dim = things.shape[1]
        self.frames, self.captions = Cloud(dim), Cloud(dim)
        self.register_buffer("things", things.half())
        self.register_buffer("kinds", torch.zeros(3, dim))
        self.register_buffer("usual_affinity", torch.zeros(2))
        self.register_buffer("match_height", torch.tensor(1.0))
        self.register_buffer("link", torch.zeros(2, dim, min(dim, DIRECTIONS)))
        self.match_head = nn.Linear(EVIDENCE, 1)

    @property
    def usual_distance(self) -> float:
        """One less the cosine of two unrelated frames."""
        return max(1e-3, 1 - float(self.frames.mean.square().sum()))

    def heights(self, cosines: Tensor, query: Tensor) -> Tensor:
        """Cosines on a scale where 0 is unrelated to this query and 1 is a typical true match."""
        return (cosines - query @ self.frames.mean) / self.match_height

    def evidence(self, query: Tensor, windows: Windows, variety: float) -> Tensor:
        """(N, EVIDENCE): the match beside chance, then beside the window's own scene, then through `link`."""
        chance = self.chance_evidence(query, windows.pooled, windows.peak, windows.mean, variety)
        seen = windows.pooled - self.frames.mean
        linked = self.link[0] @ ((query - self.captions.mean) @ self.link[1])
        # In the deviations that chance would give. As below, being unlike the calibration's footage earns nothing.
        usual = (self.frames.axes.T @ self.captions.axes).norm() + _TINY
        match = seen @ linked / (self.frames(linked)[1] + _TINY) / (self.captions(seen)[1] / usual).clamp(min=1)
        return torch.cat([chance, torch.stack([windows.height, windows.top, windows.around, match], 1)], 1)

    def chance_evidence(self, query: Tensor, pooled: Tensor, peak: Tensor, mean: Tensor, variety: float) -> Tensor:
        """(N, CHANCE_EVIDENCE) for windows with unit mean embeddings `pooled`, and `peak` and `mean` cosines.

        Beside the match stands what chance would give: some sentences fit any frame, some frames fit any sentence
        or plainly show something else, and the best chance match rises with the variety of the footage. Frames that
        fit few of the calibration's captions earn nothing by it: they are merely unlike its footage.
        """
        affinity = torch.stack(self.captions(pooled)).maximum(self.usual_affinity[:, None])
        rivals = ((pooled - self.frames.mean) @ self.things.float().T).topk(min(_NEAR_THINGS, len(self.things))).values
        chance = (*affinity, rivals[:, :_NEAREST_THINGS].mean(1), rivals.mean(1), *self.frames(query))
        cosines = [part / self.match_height for part in (peak, mean, pooled @ query, *chance)]
        scenes = torch.tensor(variety + _UNSEEN_SCENES).log()
        return torch.stack(torch.broadcast_tensors(*cosines, *(self.kinds @ query), scenes), 1)

    def save(self, path: Path, encoder: str) -> None:
        write_tensors(path, self.state_dict(), {"version": str(VERSION), "encoder": encoder})

    @classmethod
    def load(cls, path: Path) -> "Calibration":
        tensors, header = read_tensors(path, advice="; fit it again with `openvmr calibrate`")
        if (version := header.get("version")) not in ("1", str(VERSION)):
            raise OpenVMRError(f"{path} has version {version}, but this OpenVMR reads up to {VERSION}")
        with torch.random.fork_rng(devices=[]):  # Loading must not move the caller's random numbers on.
            calibration = cls(tensors["things"])
        if version == "1":  # It weighs the chance evidence alone. Its head for where moments end has no use here.
            weights = F.pad(tensors["match_head.weight"], (0, EVIDENCE - CHANCE_EVIDENCE))
            tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("end_head")}
            tensors |= {"match_head.weight": weights, "link": calibration.link}
        calibration.load_state_dict(tensors)
        return calibration.requires_grad_(False)


def find_calibration(encoder: str) -> Path | None:
    """The user's own calibration of this encoder, else the one that ships for the default encoder or a copy of it."""
    if calibration_path(encoder).is_file():
        return calibration_path(encoder)
    weights = (fetch_model(encoder, [WEIGHTS]) if encoder == DEFAULT_ENCODER else Path(encoder)) / WEIGHTS
    return SHIPPED if weights.is_file() and _fits_shipped(encoder, weights, stamp(weights)) else None


@cache
def _fits_shipped(encoder: str, weights: Path, _stamp: object) -> bool:
    fits = sample_hash(weights, probes=256) == _SHIPPED_FOR
    if not fits and encoder == DEFAULT_ENCODER:
        logging.getLogger(__name__).warning(
            "The weights of %s have changed since OpenVMR was calibrated for them, so searches cannot say that a "
            "sentence is absent. Upgrade OpenVMR, or run `openvmr calibrate`.",
            encoder,
        )
    return fits
