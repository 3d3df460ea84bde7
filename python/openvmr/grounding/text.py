"""Where a model's frozen text features come from: a sentence encoder, a paired encoder, or the user's files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from openvmr.common.errors import OpenVMRError
from openvmr.encoders.paired import embed_many, load_encoder
from openvmr.encoders.sentences import load_sentence_encoder
from openvmr.formats.annotations.moments import Annotation
from openvmr.formats.stores.features import TextStore
from openvmr.grounding.queries import Text, TextKind
from openvmr.scoring import Query

MOST_WORDS = 256


def split_words(sentence: str) -> list[str]:
    return re.findall(r"\w+|[^\w\s]", sentence.lower())[:MOST_WORDS]


@dataclass
class TextSource:
    """`kind` is `sentence` or `paired` for the encoder called `name`, or `features` for `store`.

    `vocabulary` and `table` are the user's words and their (N, W) vectors, in place of the sentence encoder's own.
    """

    kind: TextKind
    name: str
    store: TextStore | None = None
    vocabulary: Sequence[str] = ()
    table: Tensor | None = None
    device: str = "auto"
    allow_int8: bool = True

    def __post_init__(self) -> None:
        self._vocabulary = {word: index for index, word in enumerate(self.vocabulary)}

    def of_rows(self, rows: Sequence[Annotation], width: int | None = None) -> list[Text]:
        return self.of_queries([Query(row.query, qid=row.qid) for row in rows], width)

    def of_queries(self, queries: Sequence[Query], width: int | None = None) -> list[Text]:
        """`width` is what the user's text features must have, if known."""
        if self.store is None:
            return self.of_sentences([query.only_words() for query in queries])
        self.store.check((str(query.qid) for query in queries), width)
        sentences: dict[str, str] = {}
        for query in queries:
            if sentences.setdefault(str(query.qid), query.only_words()) != query.words:
                raise OpenVMRError(f"Text features go by qid, but qid {query.qid!r} has two different sentences.")
        return [self._stored(self.store, query) for query in queries]

    def of_sentences(self, sentences: Sequence[str]) -> list[Text]:
        if self.kind == "features":
            raise OpenVMRError("This model was trained on precomputed text features. Pass them as `text_features`.")
        distinct = list(dict.fromkeys(sentences))
        if self.kind == "paired":
            vectors = embed_many(load_encoder(self.name, self.device, allow_int8=self.allow_int8), distinct)
            texts = [Text(vector, len(sentence.split())) for sentence, vector in vectors.items()]
        else:
            encoder = load_sentence_encoder(self.name, self.device, allow_int8=self.allow_int8)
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
    def _stored(store: TextStore, query: Query) -> Text:
        def words() -> Tensor:
            return torch.from_numpy(store[str(query.qid)])

        return Text(F.normalize(words().mean(0), dim=0), len(query.words.split()), words)
