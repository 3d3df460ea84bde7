"""Sentences through the real encoders, which skip where they cannot be fetched."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional as F

from openvmr.common.device import Runtime
from openvmr.encoders.bert import Bert, OtherBert, load_bert
from openvmr.encoders.hub import fetch_model
from openvmr.encoders.paired import embed_many
from openvmr.encoders.sentences import load_sentence_encoder
from tests.app.conftest import skipped_without_the_hub

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["a man opens a door", "a dog opens a tin", "stocks fell", "Is there a cat?", "a cat", "word " * 60]
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def minilm():
    with skipped_without_the_hub():
        return fetch_model(MINILM)


def test_minilm_equals_transformers(minilm):
    tokens = torch.tensor([[101, 1037, 2158, 7480, 1037, 2341, 102], [101, 15768, 3062, 9249, 2006, 6928, 102]])
    theirs, floats, int8 = (
        OtherBert(minilm, CPU),
        *(load_bert(minilm, Runtime(CPU, torch.bfloat16, on)) for on in (0, 1)),
    )
    assert isinstance(floats, Bert) and torch.equal(floats.table, theirs.table)
    torch.testing.assert_close(floats(tokens), theirs(tokens), rtol=0, atol=1e-4)
    assert F.cosine_similarity(int8(tokens).mean(1), theirs(tokens).mean(1)).min() > 0.995


def test_a_model_laid_out_otherwise_goes_through_transformers(minilm, tmp_path):
    shutil.copy(minilm / "config.json", tmp_path)
    weights = {f"bert.{name}": tensor for name, tensor in load_file(minilm / "model.safetensors").items()}
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    tokens, runtime = torch.tensor([[101, 4937, 102]]), Runtime(CPU, torch.float32)
    torch.testing.assert_close(*(load_bert(one, runtime)(tokens) for one in (tmp_path, minilm)), rtol=0, atol=1e-4)


def test_minilm_gives_a_sentence_the_same_vector_in_any_batch(minilm):
    encoder = load_sentence_encoder(MINILM, "cpu")
    for sentence, together in zip(SENTENCES, encoder.encode(SENTENCES), strict=True):
        torch.testing.assert_close(encoder.encode([sentence])[0].vector, together.vector)


def test_siglip_gives_a_sentence_the_same_vector_in_any_batch(siglip):
    siglip.remembered.clear()
    together = embed_many(siglip, SENTENCES * 2)
    assert list(together) == SENTENCES
    for sentence in SENTENCES:
        siglip.remembered.clear()
        assert siglip.embed_sentences([sentence])[0] @ together[sentence] > 0.9999
