"""From annotation rows to what the network is trained on."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from openvmr.common.errors import OpenVMRError
from openvmr.common.timeline import Timeline
from openvmr.formats.annotations.moments import Annotation
from openvmr.formats.datasets import hold_out
from openvmr.grounding.networks.base import Network
from openvmr.grounding.queries import Example, Text, draw_negatives
from openvmr.grounding.videos import Clips
from openvmr.training.batches import VideoCache

logger = logging.getLogger(__name__)

ABSENT = torch.zeros(1, 2)
_FEW_VIDEOS = 5


class Split(NamedTuple):
    """Labelled rows, each with its text features."""

    rows: list[Annotation]
    texts: list[Text]

    def positives(self) -> "Split":
        kept = [index for index, row in enumerate(self.rows) if row.present]
        return Split([self.rows[index] for index in kept], [self.texts[index] for index in kept])


def label_rows(row: Annotation, timeline: Timeline, rows: int) -> torch.Tensor:
    """(G, 2) the labels in the rows of the video resampled to `rows` (0: as it is), less any that its rows miss."""
    labels = timeline.to_rows(torch.tensor(row.wrong or row.windows, dtype=torch.float64).reshape(-1, 2))
    labels = labels.clamp(0, timeline.rows)
    return (labels[labels[:, 1] > labels[:, 0]] * (rows or timeline.rows) / timeline.rows).float()


def usable_rows(
    rows: Sequence[Annotation], timelines: Mapping[str, Timeline], name: str, *, wrong: bool
) -> list[Annotation]:
    """The negatives, and the positives that have a label inside the video. If `wrong`, also such wrong spans."""

    def usable(row: Annotation) -> bool:
        return row.present is False or bool((wrong or not row.wrong) and len(label_rows(row, timelines[row.vid], 0)))

    kept, positives = list(filter(usable, rows)), sum(bool(row.present) for row in rows)
    unlabelled = sum(row.present is None and not usable(row) for row in rows)
    lost = len(rows) - len(kept) - unlabelled
    if lost == positives or (lost > positives / 2 and lost > 1):
        advice = " Check the unit of the times, the durations and the stride." if lost else ""
        raise OpenVMRError(
            f"Only {positives - lost} of the {len(rows)} {name} rows have a moment in their video.{advice}"
        )
    if len(kept) < len(rows):
        logger.warning("Skipping %s rows: %d unlabelled, %d with no moment inside the video.", name, unlabelled, lost)
    return kept


def split_off(rows: Sequence[Annotation], seed: int) -> tuple[list[Annotation], list[Annotation]]:
    """Hold out some videos; if there is only one, some of its sentences."""
    positives = [row for row in rows if row.present]
    by = "vid" if len({row.vid for row in positives}) > 1 else "query"
    names = {getattr(row, by) for row in positives}
    if len(names) < 2:
        raise OpenVMRError("Training needs at least two different labelled sentences.")
    held = hold_out(names, seed)
    logger.info(
        "Holding out %d of %d %s for validation.", len(held), len(names), "videos" if by == "vid" else "sentences"
    )
    out = [getattr(row, by) in held and not row.wrong for row in rows]
    return [row for row, o in zip(rows, out, strict=True) if not o], list(itertools.compress(rows, out))


def proposal_lengths(labels: Sequence[torch.Tensor], count: int, most: int) -> tuple[int, ...]:
    """`count` different lengths in rows, spread like those of the labels, and at most `most` unless that is 0.

    Ten or more can afford the extremes: they reach from the 1st percentile to the 99.5th.
    """
    sizes = torch.cat(list(labels)).diff()[:, 0].numpy()
    chosen: list[int] = []
    for size in np.quantile(sizes, (np.arange(count) + 0.5) / count if count < 10 else np.linspace(0.01, 0.995, count)):
        chosen.append(max(round(size), chosen[-1] + 1 if chosen else 1))
    if most:
        chosen = [min(size, most - count + 1 + index) for index, size in enumerate(chosen)]
    return tuple(size for size in chosen if size > 0)


def make_examples(split: Split, timelines: Mapping[str, Timeline], rows: int) -> list[Example]:
    """Rows that give one video the same sentence more than once each get all of those moments."""
    moments: dict[tuple[str, str], list[torch.Tensor]] = {}
    for row in split.positives().rows:
        moments.setdefault((row.vid, row.query), []).append(label_rows(row, timelines[row.vid], rows))
    labels = {key: torch.cat(parts).unique(dim=0) for key, parts in moments.items()}
    examples = []
    for row, text in zip(*split, strict=True):
        timeline = timelines[row.vid]
        wrong = label_rows(row, timeline, rows)[0] if row.wrong else None
        saliency = torch.from_numpy(row.saliency.per_row(timeline, rows)) if row.saliency else None
        own = labels.get((row.vid, row.query), ABSENT)
        examples.append(Example(row.vid, rows or timeline.rows, text, own, wrong=wrong, saliency=saliency))
    return examples


def with_negatives(
    examples: list[Example], split: Split, others: Split, share: float, hard: float = 0.0
) -> list[Example]:
    """Top the negatives up to `share` of the positives, with sentences written for other videos.

    They come from `split`, the source of `examples`, and from `others` too if that has few videos. The share
    `hard` of them resemble their video's own sentences.
    """
    positives = [example for example in examples if example.present]
    wanted = round(share * len(positives)) - sum(not one.present and one.wrong is None for one in examples)
    pool = split.positives()
    if len({row.vid for row in pool.rows}) < _FEW_VIDEOS:
        pool = Split(pool.rows + others.rows, pool.texts + others.texts).positives()
    targets = [positives[index].vid for index in torch.randperm(len(positives))[: max(wanted, 0)].tolist()]
    rows = {example.vid: example.rows for example in positives}
    drawn = draw_negatives(pool.rows, torch.stack([text.vector for text in pool.texts]), targets, round(hard * wanted))
    return examples + [Example(vid, rows[vid], pool.texts[index], ABSENT) for vid, index in drawn]


def with_priors(examples: list[Example], clips: VideoCache[Clips], network: Network) -> list[Example]:
    """Add to each what the network's shortlister makes of it, if there is one."""
    answered = []
    ordered = tqdm(sorted(examples, key=lambda example: example.vid), "First look", leave=False, disable=None)
    for vid, own in itertools.groupby(ordered, lambda example: example.vid):
        if (shortlist := network.shortlister([clips[vid].rows[0]], [network.spec.stride or 1.0])) is None:
            return examples
        answered += [example._replace(prior=shortlist(example.text, 1)[0][0, 0, example.rows]) for example in own]
    return answered
