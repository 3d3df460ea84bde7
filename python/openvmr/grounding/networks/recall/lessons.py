"""From examples to lessons: the memory is fitted, and every example is read once, so that training needs no video."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from openvmr.grounding.networks.recall.memory import FOLDS
from openvmr.grounding.networks.recall.reading import Reader, Reading
from openvmr.grounding.networks.recall.scenes import FirstLook, Prior, scenes_to_learn_from
from openvmr.grounding.queries import Example, join_queries
from openvmr.grounding.videos import Clips, make_clip
from openvmr.training.batches import VideoCache
from openvmr.untrained.matcher import Matcher

_SAMPLE_SCENES, _SAMPLE_ROWS = 1024, 8  # From which the scale of the features is learnt.
_FOLD_SCENES = 4  # A long video changes its fold after this many scenes.
_CPU = torch.device("cpu")

#: An example as the head is trained on it: its `Reading`, a (2,) span that is wrong, and (T,) saliency or else -1.
Lesson = NamedTuple("Lesson", [*Reading.__annotations__.items(), ("wrong", Tensor), ("saliency", Tensor)])  # type: ignore[misc]


class Cut(NamedTuple):
    """The rows [first, end) of a video, and examples whose labels count from `first`."""

    vid: str
    first: int
    end: int
    fold: int
    examples: list[Example]

    def clip(self, clips: VideoCache[Clips]) -> Clips:
        whole = clips[self.vid]
        if (rows := whole.rows.shape[1]) == self.end - self.first:
            return whole
        return make_clip(whole.rows[0, self.first : self.end], float(whole.seconds) * (self.end - self.first) / rows, 0)


def cut_scenes(
    examples: Sequence[Example],
    clips: VideoCache[Clips],
    size: int,
    stride: float | None,
    matcher: Matcher | None,
    *,
    contrast: bool,
) -> list[Cut]:
    """Scenes of about `size` rows, video by video. With a `matcher`, each example gets its `Prior`.

    With `contrast`, a labelled sentence is also asked of another scene of its video.
    """
    cuts: dict[tuple[str, int, int], Cut] = {}
    folds: dict[tuple[str, int], int] = {}
    ordered = tqdm(sorted(examples, key=lambda example: example.vid), "First look", leave=False, disable=None)
    for vid, own in itertools.groupby(ordered, lambda example: example.vid):
        clip = clips[vid]
        look = matcher and FirstLook(matcher, [clip.rows[0]], [stride or float(clip.seconds / clip.lengths)])
        for example in own:
            answer = look and look.ask(example.text.vector, 1)
            match = torch.from_numpy(answer[1]) if answer else torch.rand(example.rows)
            for first, end in scenes_to_learn_from(example, size, match)[: 1 + contrast]:
                fold = folds.setdefault((vid, first // (_FOLD_SCENES * size)), len(folds) % FOLDS)
                prior = look.prior(*answer, 0, first, end) if look and answer else None
                cut = cuts.setdefault((vid, first, end), Cut(vid, first, end, fold, []))
                cut.examples.append(_within(example, first, end, prior))
    return list(cuts.values())


def _within(example: Example, first: int, end: int, prior: Prior | None) -> Example:
    labels = (example.labels - first).clamp(0, end - first)
    labels = labels[labels[:, 1] > labels[:, 0]]
    wrong = None if example.wrong is None else (example.wrong - first).clamp(0, end - first)
    return example._replace(
        rows=end - first,
        labels=labels if len(labels) else torch.zeros(1, 2),
        prior=prior,
        wrong=wrong if wrong is not None and wrong[1] > wrong[0] else None,
        saliency=None if example.saliency is None else example.saliency[first:end],
    )


def fit_memory(
    reader: Reader, cuts: Sequence[Cut], clips: VideoCache[Clips], ordinary: Tensor | None
) -> Sequence[Tensor]:
    """Returns its weights without each fold. `ordinary` are the embeddings of ordinary sentences, if there are any."""
    memory, labelled = reader.memory, [(cut, own) for cut in cuts if (own := _labelled(cut))]
    vectors = torch.stack([vector for _, own in labelled for vector, _, _ in own])
    # Measured from their own mean alone, sentences of one kind would have nothing in common.
    centre = vectors.mean(0) if ordinary is None else (vectors.mean(0) + ordinary.mean(0)) / 2
    if not memory.count:
        sample = []
        for index in torch.randperm(len(cuts))[:_SAMPLE_SCENES].sort().values.tolist():
            rows = reader.unit((clip := cuts[index].clip(clips)).rows[0])
            picked = rows[torch.randint(len(rows), (max(_SAMPLE_ROWS, _SAMPLE_SCENES // len(cuts)),))]
            sample.append((picked, rows.mean(0).expand_as(picked), clip.summary))
        memory.measure(*map(torch.cat, zip(*sample, strict=True)))
        reader.kinds.fit(vectors, vectors.mean(0) if ordinary is None else vectors.mean(0).lerp(ordinary.mean(0), 0.1))

    def templates() -> Iterator[tuple[int, Tensor, Tensor]]:
        for cut, own in labelled:
            sentences, spans, right = map(torch.stack, zip(*own, strict=True))
            yield cut.fold, sentences, memory.templates(reader.encode(cut.clip(clips)), spans, right)

    return memory.fit(vectors, centre, templates())


def note_mistakes(reader: Reader, cuts: Sequence[Cut], clips: VideoCache[Clips]) -> None:
    for cut in cuts:
        for example in cut.examples:
            if example.wrong is not None:
                reader.note_mistake(reader.encode(cut.clip(clips)), example.text.vector, example.wrong)


def _labelled(cut: Cut) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Each label's sentence vector, its span, and whether that is right."""
    spans = [
        (example, span, example.wrong is None)
        for example in cut.examples
        for span in (example.labels if example.wrong is None else example.wrong[None])
        if span.any()
    ]
    return [(example.text.vector, span, torch.tensor(right)) for example, span, right in spans]


def read_lessons(
    reader: Reader, cuts: Sequence[Cut], clips: VideoCache[Clips], folds: Sequence[Tensor] | None
) -> list[Example]:
    """The examples, each with its `Lesson` as its prior. With `folds`, a scene recalls no label of its own."""
    lessons = []
    for cut in cuts:
        texts, priors = zip(*((example.text, example.prior) for example in cut.examples), strict=True)
        queries = join_queries(texts, [0] * len(texts), priors, words=False, device=_CPU)
        reading = reader(reader.encode(cut.clip(clips)), queries, folds and folds[cut.fold])
        for index, example in enumerate(cut.examples):
            wrong = torch.zeros(2) if example.wrong is None else example.wrong
            saliency = -torch.ones(example.rows) if example.saliency is None else example.saliency
            lessons.append(example._replace(prior=Lesson._make((*reading.one(index), wrong, saliency))))
    return lessons
