"""Sentences as the model reads them, one at a time and in batches."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from openvmr.formats.annotations.moments import Annotation

TextKind = Literal["sentence", "paired", "features"]
NEAR_DUPLICATE = 0.75  # The cosine from which two sentences are taken to say the same.
DRAWS = 16  # Sentences tried for each negative.


class Text(NamedTuple):
    """One sentence's frozen features.

    Attributes:
        vector: (D,) the whole sentence.
        word_count: its length.
        words: gives (L, W) word vectors, which for a whole dataset would not fit in memory.
        tokens: (L,) the tokenizer's ids, where there is a tokenizer.
    """

    vector: Tensor
    word_count: int
    words: Callable[[], Tensor] | None = None
    tokens: Tensor | None = None


class Example(NamedTuple):
    """A sentence and a video of `rows` model rows. `labels` is (G, 2) in those rows; for a negative, [[0, 0]].

    `wrong` is a (2,) span that does not show the sentence; without labels, the rest of the video is then unknown.
    `saliency` is (rows,) how well each row shows it, in [0, 1].
    """

    vid: str
    rows: int
    text: Text
    labels: Tensor
    prior: Any = None
    wrong: Tensor | None = None
    saliency: Tensor | None = None

    @property
    def present(self) -> bool:
        return bool(self.labels.any())


class Queries(NamedTuple):
    """Q sentences, each asked of the clip with the index `video`. `words` is (Q, L, W), zero past `word_lengths`."""

    video: Tensor
    vectors: Tensor
    word_counts: Tensor
    words: Tensor | None
    word_lengths: Tensor | None
    prior: Any  # The named tuples of the network's shortlister, joined; or None.
    familiarity: Tensor | None = None  # (Q,) when answering, see `Familiarity`.


def join_queries(
    texts: Sequence[Text], video: Sequence[int], priors: Sequence[Any], *, words: bool, device: torch.device
) -> Queries:
    """There is a prior for each text, all None if the network has no shortlister."""

    def padded(parts: Sequence[Tensor]) -> Tensor:
        return (pad_sequence(list(parts), batch_first=True) if parts[0].dim() else torch.stack(list(parts))).to(device)

    vectors = [text.words() for text in texts if text.words] if words else []
    return Queries(
        torch.tensor(video, device=device),
        torch.stack([text.vector for text in texts]).to(device),
        torch.tensor([text.word_count for text in texts], device=device),
        padded(vectors) if vectors else None,
        torch.tensor([len(part) for part in vectors]) if vectors else None,
        priors[0]._make(map(padded, zip(*priors, strict=True))) if any(priors) else None,
    )


def draw_negatives(
    rows: Sequence[Annotation], vectors: Tensor, targets: Sequence[str], hard: int = 0
) -> list[tuple[str, int]]:
    """For each video in `targets`, the index of a random positive row whose sentence is probably not in it.

    A sentence is passed over if it is a near-duplicate of one of the video's own, judged by the cosine of the
    (N, D) `vectors` about their mean. A target for which none is found is left out. The first `hard` targets
    get the likest of the sentences tried, which tends to be about the same place or things.
    """
    directions = torch.nn.functional.normalize(vectors - vectors.mean(0))
    own: dict[str, list[int]] = {}
    for index, row in enumerate(rows):
        own.setdefault(row.vid, []).append(index)
    drawn: list[tuple[str, int]] = []
    for vid, candidates in zip(targets, torch.randint(len(rows), (len(targets), DRAWS)), strict=True):
        likeness = (directions[candidates] @ directions[own[vid]].T).amax(1)
        if len(drawn) < hard:
            likeness, order = likeness.sort(descending=True)
            candidates = candidates[order]
        said = {rows[index].query.casefold() for index in own[vid]}
        unlike = (index for index in candidates[likeness < NEAR_DUPLICATE].tolist())
        if (chosen := next((i for i in unlike if rows[i].query.casefold() not in said), None)) is not None:
            drawn.append((vid, chosen))
    return drawn
