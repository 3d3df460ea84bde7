"""Planted features: noise rows, with the vector of the sentence's noun added inside the label."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

NOUNS = ["dog", "cat", "bus", "leek", "kite", "door", "boat", "lamp", "cup", "tree"]
VERBS = ["appears", "is seen", "is there", "comes"]
FOREIGN = ["stocks", "fell", "sharply", "on", "monday", "again"]


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """The folder of a small, random BERT."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import BertConfig, BertModel

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "the", "a", *dict.fromkeys(" ".join(VERBS + FOREIGN + NOUNS).split())]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    folder = tmp_path_factory.mktemp("encoder")
    tokenizer.save(str(folder / "tokenizer.json"))
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(words), hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
    )
    BertModel(config).save_pretrained(folder)
    return str(folder)


def plant(folder, videos=(60, 30, 20), rows=16, width=37, seed=0):
    """Two moments a video, at a stride of 2 s. The test split has a negative for each video."""
    chance = np.random.default_rng(seed)
    vectors = dict(zip(NOUNS, 1.5 * chance.normal(size=(len(NOUNS), width)), strict=True))
    data = SimpleNamespace(features=folder / "features", text=folder / "text", vectors=vectors)
    data.features.mkdir(parents=True)
    data.text.mkdir()
    tokens = {word: chance.normal(size=16) for word in NOUNS + VERBS}
    qid = 0
    for split, count in zip(("train", "val", "test"), videos, strict=True):
        records = []
        for vid in (f"{split}{index}" for index in range(count)):
            features = chance.normal(size=(rows, width))
            for half, noun in enumerate(chance.choice(NOUNS, 2 + (split == "test"), replace=False)):
                first, verb = half * rows // 2 + int(chance.integers(rows // 4)), chance.choice(VERBS)
                end = first + int(chance.integers(rows // 8, rows // 4)) + 1
                features[first:end] += vectors[noun]
                windows = [[2 * first, 2 * end]] if half < 2 else []
                query = f"{chance.choice(['a', 'the'])} {noun} {verb}"
                records.append(
                    {"qid": qid, "vid": vid, "query": query, "duration": 2 * rows, "relevant_windows": windows}
                )
                np.savez(data.text / f"qid{qid}.npz", last_hidden_state=np.stack([tokens[noun], tokens[verb]]))
                qid += 1
            np.save(data.features / f"{vid}.npy", features.astype(np.float32))
        setattr(data, split, folder / f"{split}.jsonl")
        getattr(data, split).write_text("".join(json.dumps(record) + "\n" for record in records))
    (data.features / "store.json").write_text('{"stride": 2}')
    return data


@pytest.fixture(scope="session")
def planted(tmp_path_factory):
    return plant(tmp_path_factory.mktemp("planted"))


@pytest.fixture
def small(tmp_path):
    """Eight training rows."""
    return plant(tmp_path / "data", videos=(4, 2, 2))


@pytest.fixture
def make_planted():
    return plant
