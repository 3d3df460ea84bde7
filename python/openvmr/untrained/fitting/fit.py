"""Fit the untrained search to an encoder: its usual embeddings, and when to say "not here"."""

import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from openvmr.common.errors import OpenVMRError
from openvmr.encoders.paired import PairedEncoder, embed_many, load_encoder
from openvmr.formats.annotations.moments import read_annotations
from openvmr.formats.outputs import check_output
from openvmr.formats.stores.features import FeatureStore
from openvmr.indexing.cache import calibration_path
from openvmr.untrained.calibration import PEAK, Calibration, Cloud
from openvmr.untrained.fitting.practice import Clip, Recording, nonsense, questions, read_recordings
from openvmr.untrained.fitting.things import THINGS
from openvmr.untrained.matcher import CANDIDATES, Matcher, Prepared
from openvmr.untrained.reference import reference_sentences
from openvmr_ext import temporal_iou

FEWEST_CLIPS = 20
_REELS = {1: 500, 2: 40, 4: 20, 8: 20, 16: 8, 40: 6, 100: 4, 250: 2}  # Clips in a reel: how many such reels.
_MOST_MOMENTS = 2500  # Of the videos as they are.
_FOLDS = 5
_RIDGE = 3.0  # Added to each variance, in mean variances, before `link` divides by it.
_SAME_SENTENCE = 0.5  # The cosine, about the mean caption, from which another video's sentence may be true here too.
_DRAWS = 16
_RANKING_WEIGHT, _DECAY = 0.15, 1e-4

Embeddings = Mapping[str, Tensor]


class _Question(NamedTuple):
    """A sentence that was written for `clip`, asked of some footage. `spans` (G, 2) is empty if it is absent."""

    footage: Prepared
    sentence: str
    clip: Clip
    spans: Tensor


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
    fit_calibration(*read_recordings(rows, store), encoder, seed).save(path, encoder.name)
    return path


def fit_calibration(
    recordings: Sequence[Recording], clips: Sequence[Clip], encoder: PairedEncoder, seed: int = 0
) -> Calibration:
    if len(clips) < FEWEST_CLIPS:
        raise OpenVMRError(f"calibration needs at least {FEWEST_CLIPS} different annotated moments, not {len(clips)}")
    rng = random.Random(seed)
    noise = nonsense(rng, min(200, len(clips)))
    sentences = sorted({text for clip in clips for text in clip.captions + clip.keywords} | {*noise, *THINGS})
    text = embed_many(encoder, sentences)
    with torch.random.fork_rng(devices=[]):
        calibration = Calibration(torch.stack([text[thing] for thing in THINGS]))
    _fit_statistics(calibration, clips, text, noise)
    matcher = Matcher(reference_sentences(encoder), calibration)
    asked = (*_of_recordings(matcher, recordings, text, rng), *_of_reels(matcher, clips, noise, rng))
    _fit_head(calibration.match_head, _answers(matcher, calibration, asked, clips, text))
    calibration.link = _link(calibration, clips, text)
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


def _link(calibration: Calibration, clips: Sequence[Clip], text: Embeddings) -> Tensor:
    """The main part of a ridge regression between captions and how their moments look, damped on both sides."""
    pairs = [(clip.look, text[caption]) for clip in clips for caption in clip.captions]
    looks, captions = (torch.stack(side) - torch.stack(side).mean(0) for side in zip(*pairs, strict=True))

    def damped(centred: Tensor) -> Tensor:
        spread = centred.T @ centred
        spread = spread / spread.diagonal().mean().clamp(min=1e-12)
        return torch.linalg.solve(spread + _RIDGE * torch.eye(len(spread)), centred.T)

    left, strengths, right = torch.linalg.svd(damped(looks) @ damped(captions).T)
    rank = calibration.link.shape[2]
    return torch.stack([(left * strengths / strengths[0].clamp(min=1e-12))[:, :rank], right.T[:, :rank]])


def _of_recordings(
    matcher: Matcher, recordings: Sequence[Recording], text: Embeddings, rng: random.Random
) -> Iterator[_Question]:
    """Each video's own sentences, and as many from other videos that say something else."""
    moments = [moment for recording in recordings for moment in recording.moments]
    usual = torch.stack([text[sentence] for sentence, _, _ in moments]).mean(0)
    for recording in recordings:
        if rng.random() * len(moments) > _MOST_MOMENTS:
            continue
        footage = matcher.prepare([recording.rows], [recording.step])
        own = F.normalize(torch.stack([text[sentence] for sentence, _, _ in recording.moments]) - usual)
        clips = {id(clip) for _, _, clip in recording.moments}
        for sentence, spans, clip in recording.moments:
            for other, _, source in rng.choices(moments, k=_DRAWS):
                if id(source) not in clips and (own @ F.normalize(text[other] - usual, dim=0)).max() < _SAME_SENTENCE:
                    yield _Question(footage, sentence, clip, spans)
                    yield _Question(footage, other, source, torch.zeros(0, 2))
                    break


def _of_reels(matcher: Matcher, clips: Sequence[Clip], noise: Sequence[str], rng: random.Random) -> Iterator[_Question]:
    """Moments joined end to end, or as a folder, show how chance grows with the footage, and bring short queries."""
    for size, reels in _REELS.items():
        for turn in range(min(reels, 4 * len(clips) // size) if size <= 0.75 * len(clips) else 0):
            shuffled = rng.sample(clips, len(clips))
            shown, others = shuffled[:size], shuffled[size:]
            videos = [clip.rows for clip in shown] if turn % 2 else [torch.cat([clip.rows for clip in shown])]
            footage = matcher.prepare(videos, [shown[0].step] * len(videos))
            edges = torch.tensor([0, *(len(clip.rows) for clip in shown)]).cumsum(0).float()
            for sentence, clip, index in questions(shown, others, noise, rng, size):
                yield _Question(
                    footage, sentence, clip, torch.zeros(0, 2) if index is None else edges[None, index : index + 2]
                )


def _answers(
    matcher: Matcher, calibration: Calibration, asked: Sequence[_Question], clips: Sequence[Clip], text: Embeddings
) -> list[tuple[Tensor, Tensor, bool]]:
    """For each question: its windows' evidence, which of them are right, and whether it is present at all.

    A sentence meets a `link` that never saw its recording, as users' sentences will.
    """
    nn.init.zeros_(calibration.match_head.weight)
    calibration.match_head.weight.data[0, PEAK] = 1
    others = ([clip for clip in clips if clip.recording % _FOLDS != fold] for fold in range(_FOLDS))
    links = [_link(calibration, some, text) if some else torch.zeros_like(calibration.link) for some in others]
    answers = []
    for footage, sentence, clip, spans in tqdm(asked, "Practising", disable=None):
        calibration.link = links[clip.recording % _FOLDS]
        match = matcher.match(footage, text[sentence], CANDIDATES)
        found = match.spans + torch.from_numpy(footage.reel.offsets)[match.video, None]
        answers.append((match.evidence, (temporal_iou(found.float(), spans.float()) >= 0.5).any(1), len(spans) > 0))
    return answers


def _fit_head(head: nn.Linear, answers: Sequence[tuple[Tensor, Tensor, bool]]) -> None:
    """One linear head both ranks the windows and, by its best logit, says whether the sentence is there."""
    evidences, rights, presents = zip(*answers, strict=True)
    evidence = pad_sequence(list(evidences), batch_first=True, padding_value=torch.nan)
    right, present = pad_sequence(list(rights), batch_first=True), torch.tensor(presents).float()
    real, found = ~evidence[..., PEAK].isnan(), right.any(1)
    centre, spread = evidence[real].mean(0), evidence[real].std(0).clamp(min=1e-3)
    standard, sharpness = ((evidence - centre) / spread).nan_to_num(), torch.ones((), requires_grad=True)
    nn.init.zeros_(head.bias)
    optimizer = torch.optim.LBFGS([*head.parameters(), sharpness], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        logits = head(standard)[..., 0]
        deciding = F.binary_cross_entropy_with_logits(logits.masked_fill(~real, -1e4).amax(1), present)
        choice = (sharpness * logits).masked_fill(~real, -1e4)[found].log_softmax(1)
        ranking = -choice.masked_fill(~right[found], -1e4).logsumexp(1).sum() / max(len(choice), 1)
        total = deciding + _RANKING_WEIGHT * ranking + _DECAY * head.weight.square().sum()
        total.backward()
        return total.detach()

    optimizer.step(loss)
    head.weight.data /= spread  # From here on it takes the evidence raw.
    head.bias.data -= head.weight.data @ centre
