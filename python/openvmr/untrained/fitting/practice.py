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

_SHORT_SHARE, _NONSENSE_SHARE, _LOOKALIKE_SHARE = 0.4, 0.08, 0.15
_FUNCTION_WORDS = frozenset(
    "the and are for with about from his her their its some this that there being into onto while other each how "  # noqa: SIM905
    "video clip someone something shown shows two".split()
)


@dataclass
class Clip:
    """An annotated moment, cut out. `keywords` are one- and two-word queries that most of its captions agree on."""

    rows: Tensor
    recording: int  # The first that holds it.
    step: float
    captions: list[str] = field(default_factory=list)
    keywords: list[str] = field(default_factory=list)
    words: Counter[str] = field(default_factory=Counter)

    @cached_property
    def look(self) -> Tensor:
        """Its unit mean embedding."""
        return F.normalize(self.rows.mean(0), dim=0)


@dataclass(frozen=True)
class Recording:
    """An annotated video as it is: its unit rows, their step in seconds, and each moment's sentence, rows and clip."""

    rows: Tensor
    step: float
    moments: list[tuple[str, Tensor, Clip]]


def read_recordings(annotations: Sequence[Annotation], store: FeatureStore) -> tuple[list[Recording], list[Clip]]:
    """The videos, and one clip per distinct moment, with every sentence that describes it."""
    clips: dict[bytes, Clip] = {}
    recordings: list[Recording] = []
    for vid, group in itertools.groupby(sorted(annotations, key=lambda row: row.vid), lambda row: row.vid):
        rows, features, moments = list(group), F.normalize(torch.from_numpy(store[vid])), []
        timeline = Timeline(len(features), rows[0].duration or store.duration(vid) or 1.0, store.info.stride)
        for row in (row for row in rows if row.present and row.windows):
            spans = timeline.to_rows(torch.tensor(row.windows))
            for first, end in spans.round().long().tolist():
                cut = features[min(first, len(features) - 1) : max(end, first + 1)]
                clip = clips.setdefault(cut[[0, -1]].numpy().tobytes(), Clip(cut, len(recordings), timeline.step))
                if row.query not in clip.captions:
                    clip.captions.append(row.query)
            moments.append((row.query, spans, clip))
        if moments:
            recordings.append(Recording(features.half(), timeline.step, moments))
    for clip in clips.values():
        _add_keywords(clip)
    return recordings, list(clips.values())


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


def questions(
    shown: Sequence[Clip], others: Sequence[Clip], noise: Sequence[str], rng: random.Random, count: int
) -> Iterator[tuple[str, Clip, int | None]]:
    """Pairs of a query about `shown[i]`, and one of the same kind about none of them: each with its own clip, and
    with i or None.

    People ask a short video for things that it might well have held, so some absent queries come from similar clips.
    """
    likeness = torch.stack([clip.look for clip in others]) @ shown[0].look
    lookalikes = [others[index] for index in likeness.topk(1 + len(others) // 20).indices.tolist()]
    for _ in range(count):
        index = rng.randrange(len(shown))
        other = rng.choice(lookalikes if len(shown) <= 4 and rng.random() < _LOOKALIKE_SHARE else others)
        unseen = [query for query in other.keywords if not any(query.split()[-1] in clip.words for clip in shown)]
        short = rng.random() < _SHORT_SHARE and shown[index].keywords and unseen
        yield rng.choice(shown[index].keywords if short else shown[index].captions), shown[index], index
        yield rng.choice(noise if rng.random() < _NONSENSE_SHARE else unseen if short else other.captions), other, None
