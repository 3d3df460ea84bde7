"""Where a model's frozen text features come from: a sentence encoder, a paired encoder, or the user's files."""

import re
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from openvmr.common.errors import OpenVMRError
from openvmr.encoders.paired import load_encoder
from openvmr.encoders.sentences import load_sentence_encoder
from openvmr.formats.annotations.moments import Annotation
from openvmr.formats.stores.features import TextStore
from openvmr.grounding.config import TextKind
from openvmr.grounding.queries import Text

MOST_WORDS = 256


def split_words(sentence: str) -> list[str]:
    return re.findall(r"\w+|[^\w\s]", sentence.lower())[:MOST_WORDS]


class TextSource:
    """
    Args:
        kind: `sentence` or `paired` for the encoder called `name`, or `features` for `store`.
        vocabulary, table: the user's words and their (N, W) vectors, to use in place of the sentence encoder's own.
    """

    def __init__(
        self,
        kind: TextKind,
        name: str,
        store: TextStore | None = None,
        vocabulary: Sequence[str] = (),
        table: Tensor | None = None,
    ) -> None:
        self.kind, self.name, self.store, self.table = kind, name, store, table
        self.vocabulary = tuple(vocabulary)
        self._vocabulary = {word: index for index, word in enumerate(vocabulary)}

    def of_rows(self, rows: Sequence[Annotation], width: int | None = None) -> list[Text]:
        """`width` is what the user's text features must have, if known."""
        if self.store is None:
            return self.of_sentences([row.query for row in rows])
        self.store.check((row.qid for row in rows), width)
        sentences: dict[str, str] = {}
        for row in rows:
            if sentences.setdefault(str(row.qid), row.query) != row.query:
                raise OpenVMRError(f"Text features are found by qid, but qid {row.qid!r} has two different sentences.")
        return [self._stored(self.store, row) for row in rows]

    def of_sentences(self, sentences: Sequence[str]) -> list[Text]:
        if self.kind == "features":
            raise OpenVMRError("This model was trained on precomputed text features. Pass them as --text-features.")
        distinct = list(dict.fromkeys(sentences))
        if self.kind == "paired":
            embed = load_encoder(self.name).embed_sentences
            shown = tqdm(distinct, "Encoding sentences", disable=None, leave=False) if len(distinct) > 1 else distinct
            texts = [Text(embed([sentence])[0], len(sentence.split())) for sentence in shown]
        else:
            encoder = load_sentence_encoder(self.name)
            texts = [
                Text(vector, len(sentence.split()), partial(self._words, sentence, tokens, encoder.table), tokens)
                for sentence, (vector, tokens) in zip(distinct, encoder.encode(distinct), strict=True)
            ]
        known = dict(zip(distinct, texts, strict=True))
        return [known[sentence] for sentence in sentences]

    def _words(self, sentence: str, tokens: Tensor, own_table: Tensor) -> Tensor:
        if self.table is None:
            return own_table[tokens]
        known = [self._vocabulary[word] for word in split_words(sentence) if word in self._vocabulary]
        return self.table[known].float() if known else torch.zeros(1, self.table.shape[1])

    @staticmethod
    def _stored(store: TextStore, row: Annotation) -> Text:
        def words() -> Tensor:
            return torch.from_numpy(store[row.qid])

        return Text(F.normalize(words().mean(0), dim=0), len(row.query.split()), words)
