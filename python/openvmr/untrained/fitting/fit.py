"""Fit the untrained search to an encoder: its usual embeddings, where moments end, and when to say "not here"."""

import logging
import random
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm, trange

from openvmr.common.errors import OpenVMRError
from openvmr.encoders.paired import PairedEncoder, load_encoder
from openvmr.formats.annotations.moments import read_annotations
from openvmr.formats.outputs import check_output
from openvmr.formats.stores.features import FeatureStore
from openvmr.indexing.cache import calibration_path
from openvmr.untrained.calibration import PEAK, Calibration, Cloud
from openvmr.untrained.fitting.practice import (
    Clip,
    captioned_clips,
    edited_scene,
    montage_scene,
    nonsense,
    questions,
    uncut_scene,
)
from openvmr.untrained.fitting.things import THINGS
from openvmr.untrained.growth import end_features
from openvmr.untrained.matcher import Matcher
from openvmr.untrained.reel import Reel
from openvmr_ext import temporal_iou

logger = logging.getLogger(__name__)

FEWEST_CLIPS = 20
_SCENES, _SCENES_PER_CLIP = (6_000, 60_000), 120  # The fewest and the most.
_UNCUT_SHARE, _MONTAGE_SHARE = 0.22, 0.12
_REELS = {1: 2000, 2: 300, 4: 200, 8: 200, 16: 80, 40: 70, 100: 25, 250: 8}  # Clips in a reel: how many such reels.
_WINDOWS = 10

Embeddings = Mapping[str, Tensor]


def calibrate(
    annotations: Sequence[str | Path] | str | Path,
    features: str | Path,
    *,
    out: str | Path | None = None,
    seed: int = 0,
) -> Path:
    """Fit a calibration for the encoder that made the store `features`, and return where it was saved.

    Without `out` it goes into the cache folder, where every search with that encoder finds it.
    """
    store = FeatureStore(features)
    check_output(out, "calibration")
    if store.info.encoder is None:
        raise OpenVMRError(f"the store {features} does not name its encoder; make one with `openvmr extract`")
    encoder = load_encoder(store.info.encoder)
    rows = read_annotations(annotations, duration_of=store.duration)
    store.check([row.vid for row in rows])
    path = Path(out) if out else calibration_path(encoder.name)
    fit_calibration(captioned_clips(rows, store), encoder, seed).save(path, encoder.name)
    return path


def fit_calibration(clips: Sequence[Clip], encoder: PairedEncoder, seed: int = 0) -> Calibration:
    if len(clips) < FEWEST_CLIPS:
        raise OpenVMRError(f"calibration needs at least {FEWEST_CLIPS} different annotated moments, not {len(clips)}")
    rng = random.Random(seed)
    noise = nonsense(rng, min(200, len(clips)))
    sentences = sorted({text for clip in clips for text in clip.captions + clip.keywords} | {*noise, *THINGS})
    text = {
        sentence: encoder.embed_sentences([sentence])[0]
        for sentence in tqdm(sentences, "Embedding sentences", disable=None)
    }
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        calibration = Calibration(torch.stack([text[thing] for thing in THINGS]))
        _fit_statistics(calibration, clips, text, noise)
        _fit_ends(calibration, clips, text, rng)
        logger.info("Fitting the probability")
        _fit_matches(calibration, clips, text, noise, rng)
    return calibration.requires_grad_(False)


def _fit_statistics(calibration: Calibration, clips: Sequence[Clip], text: Embeddings, noise: Sequence[str]) -> None:
    captions = [caption for clip in clips for caption in clip.captions]
    keywords = [keyword for clip in clips for keyword in clip.keywords] or captions
    kinds = [torch.stack([text[query] for query in kind]) for kind in (captions, keywords, noise)]
    calibration.kinds.copy_(torch.stack([kind.mean(0) for kind in kinds]))
    _fit_cloud(calibration.frames, torch.cat([clip.rows for clip in clips]))
    _fit_cloud(calibration.captions, kinds[0])
    affinities = calibration.captions(torch.stack([clip.look for clip in clips]))
    calibration.usual_affinity.copy_(torch.stack(affinities).median(1).values)
    peaks = [
        ((clip.rows - calibration.frames.mean) @ text[caption]).max() for clip in clips for caption in clip.captions
    ]
    calibration.match_height.copy_(torch.stack(peaks).median())
    if calibration.match_height <= 0:
        raise OpenVMRError("the sentences match their moments no better than other frames; check the annotations")


def _fit_cloud(cloud: Cloud, members: Tensor) -> None:
    variances, directions = torch.linalg.eigh(torch.cov(members.T.double()))
    cloud.mean.copy_(members.mean(0))
    cloud.axes.copy_((directions * variances.clamp(min=0).sqrt())[:, -cloud.axes.shape[1] :])


def _fit_ends(calibration: Calibration, clips: Sequence[Clip], text: Embeddings, rng: random.Random) -> None:
    scenes = min(max(_SCENES_PER_CLIP * len(clips), _SCENES[0]), _SCENES[1])
    examples = [
        _end_examples(calibration, clips, text, rng) for _ in trange(scenes, desc="Making scenes", disable=None)
    ]
    features, ends = (torch.cat(part) for part in zip(*examples, strict=True))
    centre, spread = features.mean(0), features.std(0).clamp(min=1e-3)
    features, steps = (features - centre) / spread, scenes // 3
    optimizer = torch.optim.AdamW(calibration.end_head.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for batch in tqdm(torch.randint(len(ends), (steps, 512)), "Fitting where moments end", disable=None):
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(calibration.end_head(features[batch]), ends[batch]).backward()
        optimizer.step()
        schedule.step()
    _absorb(calibration.end_head[0], centre, spread)


def _absorb(layer: nn.Module, centre: Tensor, spread: Tensor) -> None:
    """Make a linear layer that was fitted on standardised features take them raw."""
    weight, bias = layer.get_parameter("weight").data, layer.get_parameter("bias").data
    weight /= spread
    bias -= weight @ centre


def _end_examples(
    calibration: Calibration, clips: Sequence[Clip], text: Embeddings, rng: random.Random
) -> tuple[Tensor, Tensor]:
    """The features of each step from a moment's best row to its two ends, and which steps are the ends."""
    clip = rng.choice(clips)
    query = text[rng.choice(clip.keywords if clip.keywords and rng.random() < 0.15 else clip.captions)]
    kind = rng.random()
    if kind < _UNCUT_SHARE:
        scene = uncut_scene(clip, query, calibration, clips, rng)
    elif kind < _UNCUT_SHARE + _MONTAGE_SHARE:
        scene = montage_scene(clip, query, clips, rng)
    else:
        scene = edited_scene(clip, clips, rng)
    heights = calibration.heights(scene.rows @ query, query)
    first, end = scene.span
    seed = first + int(heights[first:end].argmax())
    extent = torch.tensor([[seed - first], [end - 1 - seed]])
    room = torch.tensor([[seed], [len(heights) - 1 - seed]])
    overrun = torch.tensor(scene.margins)[:, None].clamp(max=3)  # A walk that missed the end should stop at once.
    steps = torch.arange(int((extent + overrun).max()))
    reel = Reel.of([scene.rows], calibration.usual_distance)
    features = end_features(reel, heights, torch.tensor([seed, seed]), torch.tensor([-1, 1]), len(steps))
    walked = steps < room.minimum(extent + overrun)
    return features[walked], (steps >= extent)[walked].float()


def _fit_matches(
    calibration: Calibration, clips: Sequence[Clip], text: Embeddings, noise: Sequence[str], rng: random.Random
) -> None:
    """One linear head both ranks a reel's windows and, by its best logit, says whether the sentence is there."""
    nn.init.zeros_(calibration.match_head.weight)
    nn.init.constant_(calibration.match_head.bias, -10)  # Until it is fitted, no window counts as likely.
    calibration.match_head.weight.data[0, PEAK] = 1
    examples = _match_examples(Matcher(calibration), clips, text, noise, rng)
    evidence = pad_sequence([example[0] for example in examples], batch_first=True, padding_value=torch.nan)
    right = pad_sequence([example[1] for example in examples], batch_first=True)
    present = torch.tensor([float(example[2]) for example in examples])
    real, found = ~evidence[..., 0].isnan(), right.any(1)
    centre, spread = evidence[real].mean(0), evidence[real].std(0).clamp(min=1e-3)
    standard = ((evidence - centre) / spread).nan_to_num()

    head, sharpness = calibration.match_head, torch.ones((), requires_grad=True)
    nn.init.zeros_(head.bias)
    optimizer = torch.optim.LBFGS([*head.parameters(), sharpness], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = head(standard)[..., 0]
        deciding = F.binary_cross_entropy_with_logits(logits.masked_fill(~real, -1e4).amax(1), present)
        choice = (sharpness * logits).masked_fill(~real, -1e4)[found].log_softmax(1)
        ranking = -choice.masked_fill(~right[found], -1e4).logsumexp(1).mean()
        total = deciding + 0.5 * ranking + 1e-4 * head.weight.square().sum()
        total.backward()
        return total.detach()

    optimizer.step(loss)
    _absorb(head, centre, spread)


def _match_examples(
    matcher: Matcher, clips: Sequence[Clip], text: Embeddings, noise: Sequence[str], rng: random.Random
) -> list[tuple[Tensor, Tensor, bool]]:
    """For each query: its windows' evidence, which of them are right, and whether it is present at all."""
    examples = []
    for size, reels in _REELS.items():
        for _ in range(min(reels, 8 * len(clips) // size) if size <= 0.75 * len(clips) else 0):
            shuffled = rng.sample(clips, len(clips))
            shown, others = shuffled[:size], shuffled[size:]
            reel = matcher.prepare([torch.cat([clip.rows for clip in shown])])
            edges = torch.tensor([0, *(len(clip.rows) for clip in shown)]).cumsum(0).float()
            for query, index in questions(shown, others, noise, rng, max(2, size)):
                match = matcher.match(reel, text[query], _WINDOWS)
                truth = torch.zeros(2) if index is None else edges[index : index + 2]
                right = temporal_iou(match.spans.float(), truth[None])[:, 0] >= 0.5
                examples.append((match.evidence, right, index is not None))
    return examples
