"""Practice material for calibrating the untrained search, made from captioned moments."""

import itertools
import random
import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from openvmr.common.timeline import Timeline
from openvmr.formats.annotations.moments import Annotation
from openvmr.formats.stores.features import FeatureStore
from openvmr.untrained.calibration import Calibration

_SHORT_SHARE, _NONSENSE_SHARE, _LOOKALIKE_SHARE = 0.4, 0.08, 0.15
_FUNCTION_WORDS = frozenset(
    "the and are for with about from his her their its some this that there being into onto while other each how "  # noqa: SIM905
    "video clip someone something shown shows two".split()
)


@dataclass
class Clip:
    """An annotated moment, cut out. `keywords` are one- and two-word queries that most of its captions agree on."""

    rows: Tensor
    captions: list[str] = field(default_factory=list)
    keywords: list[str] = field(default_factory=list)
    words: Counter[str] = field(default_factory=Counter)

    @cached_property
    def look(self) -> Tensor:
        """Its unit mean embedding."""
        return F.normalize(self.rows.mean(0), dim=0)


@dataclass(frozen=True)
class Scene:
    """Rows in which the rows `span`, [first, last + 1), are a moment, with `margins` rows of background around it."""

    rows: Tensor
    span: tuple[int, int]
    margins: tuple[int, int] = (1, 1)


def captioned_clips(annotations: Sequence[Annotation], store: FeatureStore) -> list[Clip]:
    """One clip per distinct moment, with every sentence that describes it."""
    clips: dict[bytes, Clip] = {}
    for vid, rows in itertools.groupby(sorted(annotations, key=lambda row: row.vid), lambda row: row.vid):
        features = torch.from_numpy(store[vid])
        for row in rows:
            timeline = Timeline(len(features), row.duration or store.duration(vid) or 1.0, store.info.stride)
            for window in row.windows:
                first, end = timeline.to_rows(torch.tensor(window)).round().long().tolist()
                cut = features[min(first, len(features) - 1) : max(end, first + 1)]
                clip = clips.setdefault(cut[[0, -1]].numpy().tobytes(), Clip(F.normalize(cut)))
                if row.query not in clip.captions:
                    clip.captions.append(row.query)
    for clip in clips.values():
        _add_keywords(clip)
    return list(clips.values())


def _add_keywords(clip: Clip) -> None:
    captions = [caption.lower() for caption in clip.captions]
    clip.words.update(word for caption in captions for word in sorted(set(re.findall(r"\w{3,}", caption))))
    for word, count in clip.words.items():
        if count >= max(3, 0.4 * len(captions)) and word not in _FUNCTION_WORDS and not word.endswith(("ing", "ed")):
            with_article = [match[0] for caption in captions if (match := re.search(rf"\ban? {word}\b", caption))]
            clip.keywords += [word, *with_article[:1]]


def nonsense(rng: random.Random, count: int) -> list[str]:
    def word() -> str:
        if rng.random() < 0.25:
            return rng.choice(sorted(_FUNCTION_WORDS))
        return "".join(rng.choices(rng.choice([string.ascii_lowercase] * 4 + [string.digits]), k=rng.randint(2, 9)))

    return [" ".join(word() for _ in range(rng.randint(1, 4))) for _ in range(count)]


def edited_scene(clip: Clip, clips: Sequence[Clip], rng: random.Random) -> Scene:
    """The clip between cuts to other clips. Sometimes it is short, alone, or returns after a break."""
    rows = _excerpt(clip.rows, rng) if rng.random() < 0.15 else clip.rows

    def neighbour() -> Tensor:
        other, kind = rng.choice(clips), rng.random()
        if kind < 0.3 or other is clip:
            return rows[:0]
        return torch.cat([other.rows[: rng.randint(2, 4)], clip.rows]) if kind < 0.36 else other.rows

    before = neighbour().flip(0)
    return Scene(torch.cat([before, rows, neighbour()]), (len(before), len(before) + len(rows)))


def montage_scene(clip: Clip, query: Tensor, clips: Sequence[Clip], rng: random.Random) -> Scene:
    """A run of brief shots, as in a slide show or a switch between cameras. They may return, the moment's too."""
    best = int((clip.rows @ query).argmax())
    cameras = [rng.choice(clips).rows for _ in range(rng.choice([2, 3, 8]))]
    liveliness = rng.choice([0.0, 0.2, 0.3])

    def shot(rows: Tensor, shortest: int) -> Tensor:
        length = max(shortest, rng.choice([1, 2, 2, 3, 3, 4, 5, 8]))
        if rows is not subject and liveliness and rng.random() < 0.4:
            return rows[:length]
        movement = torch.stack([rng.choice(clips).rows[-1] for _ in range(length)])
        return F.normalize(rows[0].lerp(movement, rng.uniform(0, liveliness)))

    def side() -> list[Tensor]:
        shots = [shot(rng.choice(cameras), 2) for _ in range(rng.randint(0, 3))]
        return [*shots, shot(subject, 1), shot(cameras[0], 1)] if shots and rng.random() < 0.5 else shots

    subject = clip.rows[best:]
    before, moment, after = side()[::-1], shot(subject, 1), side()
    first = sum(map(len, before))
    return Scene(torch.cat([*before, moment, *after]), (first, first + len(moment)), (2, 2))


def uncut_scene(
    clip: Clip, query: Tensor, calibration: Calibration, clips: Sequence[Clip], rng: random.Random
) -> Scene:
    """A steady camera, before which the subject comes and goes.

    The background is the subject's picture blended with another. If it matches the query clearly less, the subject's
    stay is the moment; if about as well, the change does not matter and the moment is the whole video.
    """
    matters = rng.random() < 0.7
    subject = clip.rows[(clip.rows @ query).argmax()]
    background = subject.lerp(rng.choice(clips).rows[0], rng.uniform(0.25, 0.9 if matters else 0.7))
    before, stay, after = rng.randint(1, 6), rng.choice([1, 2, 3, 5, 8, 15]), rng.randint(1, 6)
    lengths = [rng.choice([0, 1, 2, 6]), before, stay, after, rng.choice([0, 1, 2, 6])]
    others = [rng.choice([1.0, rng.random()]) for _ in range(2)]  # The subject again, or something like it.
    shown = torch.tensor([others[0], 0.0, 1.0, 0.0, others[1]]).repeat_interleave(torch.tensor(lengths))
    first, end = sum(lengths[:2]), sum(lengths[:3])
    liveliness = torch.where(shown > 0, rng.uniform(0.03, 0.4), rng.uniform(0.0, 0.25))
    for row, room in ((first - 1, before), (end, after), (first, stay - 1), (end - 1, stay - 1)):
        if room > 1 and rng.random() < 0.5:  # Entering and leaving take time, and look different.
            shown[row] += (1 - 2 * shown[row]) * rng.uniform(0, 0.5)
            liveliness[row] = rng.uniform(0.1, 0.5)

    movement = torch.stack([rng.choice(clips).rows[-1] for _ in shown]) - background
    rows = F.normalize(background.lerp(subject, shown[:, None]) + liveliness[:, None] * movement)
    share = rng.choice([rng.uniform(0.25, 0.5), rng.uniform(0.25, 1.0)]) if matters else rng.uniform(-0.05, 0.18)
    drops = share * (1 - shown) * (1 + rng.uniform(0, 0.15) * torch.randn(len(rows)))
    height = calibration.match_height * calibration.heights(subject @ query, query).clamp(min=0.5)
    wanted = subject @ query - height * (drops + rng.uniform(0.01, 0.04) * torch.randn(len(rows)))
    rows = F.normalize(rows + (wanted - rows @ query)[:, None] * query)
    return Scene(rows, (first, end), (before, after)) if matters else Scene(rows, (0, len(rows)))


def questions(
    shown: Sequence[Clip], others: Sequence[Clip], noise: Sequence[str], rng: random.Random, count: int
) -> Iterator[tuple[str, int | None]]:
    """Pairs of a query about `shown[i]`, with i, and a query of the same kind about none of them, with None.

    People ask a short video for things that it might well have held, so some absent queries come from similar clips.
    """
    likeness = torch.stack([clip.look for clip in others]) @ shown[0].look
    lookalikes = [others[index] for index in likeness.topk(1 + len(others) // 20).indices.tolist()]
    for _ in range(count):
        index = rng.randrange(len(shown))
        other = rng.choice(lookalikes if len(shown) <= 4 and rng.random() < _LOOKALIKE_SHARE else others)
        unseen = [query for query in other.keywords if not any(query.split()[-1] in clip.words for clip in shown)]
        short = rng.random() < _SHORT_SHARE and shown[index].keywords and unseen
        yield rng.choice(shown[index].keywords if short else shown[index].captions), index
        yield rng.choice(noise if rng.random() < _NONSENSE_SHARE else unseen if short else other.captions), None


def _excerpt(rows: Tensor, rng: random.Random) -> Tensor:
    first = rng.randrange(len(rows))
    return rows[first : first + rng.randint(1, 4)]
