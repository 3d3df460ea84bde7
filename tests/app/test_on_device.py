"""The application on the GPU if there is one, beside the CPU, on stand-in models. tools/check_gpu.sh runs this."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import openvmr
from openvmr.encoders.paired import load_encoder

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
COLOURS = ["red", "green", "blue", "yellow"]
pytestmark = pytest.mark.skipif(
    DEVICE == "cpu" and os.environ.get("DEVICE") != "cpu", reason="needs a GPU; DEVICE=cpu rehearses it"
)


@pytest.fixture
def footage(colours, colour_video, monkeypatch, tmp_path):
    """Videos, their labels and their feature store, in the working folder."""
    monkeypatch.chdir(tmp_path)
    rows = ["video,start,end,sentence,label"]
    for index in range(8):
        colour, start = COLOURS[index % 4], 4 + 2 * index
        colour_video(f"videos/{index}.mp4", 30, {colour: [(start, start + 8)]}, rate=1)
        rows.append(f"{index}.mp4,{start},{start + 8},something {colour},{colour}")
    Path("labels.csv").write_text("\n".join(rows))
    openvmr.extract("videos", "store", device=DEVICE)


@pytest.fixture
def small_siglip(tmp_path):
    """A folder like the default encoder's, with random weights."""
    from sentencepiece import SentencePieceTrainer
    from transformers import SiglipConfig, SiglipModel

    torch.manual_seed(0)
    folder = tmp_path / "siglip"
    tower = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = tower | {"vocab_size": 32, "pad_token_id": 3, "bos_token_id": 1, "eos_token_id": 2}
    SiglipModel(SiglipConfig(text_config=text, vision_config=tower | {"image_size": 64})).save_pretrained(folder)
    SentencePieceTrainer.train(
        sentence_iterator=iter(COLOURS), model_prefix=folder / "tokenizer", model_type="char", pad_id=3, minloglevel=2
    )
    for name in "preprocessor_config.json", "tokenizer_config.json":
        (folder / name).write_text("{}")
    return str(folder)


def test_index(small_siglip, colour_video, tmp_path, monkeypatch):
    video, found = colour_video("a.mp4", 8, {"red": [(2, 5)]}), []
    for device, precision in (DEVICE, "auto"), ("cpu", "float32"):
        monkeypatch.setenv("OPENVMR_PRECISION", precision)
        monkeypatch.setenv("OPENVMR_CACHE", str(tmp_path / f"cache-{precision}"))
        openvmr.extract(video, tmp_path / precision, encoder=small_siglip, device=device)
        (rows,) = (tmp_path / precision).glob("*.npy")
        sentences = load_encoder(small_siglip, device).embed_sentences(COLOURS)
        found.append(torch.cat([torch.from_numpy(np.load(rows)).float(), sentences]))
    assert torch.cosine_similarity(*found).min() > 0.99


def test_find(footage):
    best = openvmr.find("videos/0.mp4", "something red", device=DEVICE).moments[0]
    assert (best.start, best.end) == pytest.approx((4, 12), abs=2)
    assert not openvmr.find("videos/0.mp4", "something blue", device=DEVICE).present


def train(out, **options):
    openvmr.train("labels.csv", "store", out, settings={"epochs": 2}, device=DEVICE, **options)
    return load_file(f"{out}/model.safetensors")


def test_train(footage):
    assert all(weight.isfinite().all() for weight in train("model").values())
    here, on_cpu = (openvmr.find("videos", "something red", model="model", device=name) for name in (DEVICE, "cpu"))
    assert here.probability == pytest.approx(on_cpu.probability, abs=0.01)


def test_resume(footage):
    def stop(figures):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train("stopped", on_epoch=stop)
    torch.testing.assert_close(train("stopped", resume=True), train("whole"), rtol=0, atol=0)


def test_actions(footage):
    openvmr.train_actions("labels.csv", "store", "model", settings={"epochs": 1}, device=DEVICE)
    scores = []
    for name in DEVICE, "cpu":
        openvmr.predict_actions("model", "videos/0.mp4", out=f"{len(scores)}.json", device=name)
        (detections,) = json.loads(Path(f"{len(scores)}.json").read_text())["results"].values()
        scores.append(max(detection["score"] for detection in detections))
    assert scores[0] == pytest.approx(scores[1], abs=0.01)
