"""From a user's videos and spreadsheet to a model that `find` uses."""

import json
import shutil
import zlib

import pytest
import torch
from torch.nn import functional as F

import openvmr
from openvmr import OpenVMRError
from openvmr.indexing.cache import calibration_path

SHOWN = ["red", "green", "blue", "yellow"]


@pytest.fixture
def own(colours, colour_video, command, tmp_path):
    lines = ["Video;Start;End;Sentence"]
    for index in range(8):
        colour, start = SHOWN[index % 4], 4 + 2 * index
        colour_video(f"videos/day {index}.mp4", 30, {colour: [(start, start + 8)]}, rate=1)
        lines.append(f"day {index}.mp4;0:00:{start:02};0:00:{start + 8:02};something {colour}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    assert command("extract", tmp_path / "videos", "--out", tmp_path / "store")[0] == 0
    return tmp_path / "labels.csv", tmp_path / "store"


def test_a_little_data_does_not_hurt(own, colour_video, command, tmp_path):
    report = openvmr.train(*own, tmp_path / "model")
    assert "calibration is kept" in report["presence"]
    colour_video("new/short.mp4", 1, rate=1)
    colour_video("new/long.mp4", 600, {"red": [(100, 110), (520, 530)], "white": [(200, 300)]}, rate=1)
    for sentence in ("red", "a white wall", "blue"):
        plain, trained = (openvmr.find(tmp_path / "new", sentence, model=model) for model in (None, tmp_path / "model"))
        assert trained.probability == pytest.approx(plain.probability)
        assert [(m.video, m.start, m.end) for m in trained.moments] == [
            (m.video, m.start, m.end) for m in plain.moments
        ]
    status, out, _ = command("find", tmp_path / "new", "red", "--model", tmp_path / "model", "--json")
    assert status == 0 and sorted((m["start"], m["end"]) for m in json.loads(out)["moments"]) == [
        (100, 110),
        (520, 530),
    ]
    dated = (tmp_path / "new/long.mp4").rename(tmp_path / "2024-05-31 12.00.00.mp4")
    later = openvmr.find(dated, "red", model=tmp_path / "model", after="12:06", top=None).moments
    assert [(m.start, m.end) for m in later] == [(520, 530)]


def test_a_video_is_one_however_its_rows_spell_it(own, tmp_path):
    labels, store = own[0], tmp_path / "nested"
    openvmr.extract(shutil.copytree(tmp_path / "videos", tmp_path / "footage/all").parent, store)
    weights = []
    for second in ("all/day {}.mp4", "day {}"):
        rows = [
            f"{name.format(i)},4,12,{SHOWN[i % 4]} {take}"
            for take, name in enumerate(["all/day {}.mp4", second])
            for i in range(8)
        ]
        labels.write_text("\n".join(["video,start,end,sentence", *rows]))
        out = tmp_path / f"model{len(weights)}"
        openvmr.train(labels, store, out, settings={"epochs": 1})
        weights.append((out / "model.safetensors").read_bytes())
    assert weights[0] == weights[1]


def test_a_model_keeps_the_calibration_that_it_was_trained_on(own, tmp_path):
    openvmr.train(*own, tmp_path / "model", settings={"epochs": 1})
    before = openvmr.predict(*own, model=tmp_path / "model")
    calibration_path("colours").unlink()
    assert openvmr.predict(*own, model=tmp_path / "model") == before
    assert openvmr.predict(*own)[0].exist_score is None


def test_an_encoder_without_a_calibration_trains(own, tmp_path):
    calibration_path("colours").unlink()
    openvmr.train(*own, tmp_path / "model", settings={"epochs": 2})
    predictions = openvmr.predict(*own, model=tmp_path / "model")
    assert openvmr.evaluate(own[0], predictions, features=own[1])["R1@0.7"] == 100


def test_training_learns_the_users_own_idea_of_a_moment(own, tmp_path):
    """The labels begin 6 s before the colour does, which the untrained search cannot know."""
    labels, store = own
    rows = [f"day {i},{2 * i - 2},{2 * i + 12},{SHOWN[i % 4]} {take}" for i in range(1, 8) for take in range(10)]
    labels.write_text("\n".join(["video,start,end,sentence", *rows]))
    openvmr.train(labels, store, tmp_path / "model")
    found = [openvmr.predict(labels, store, model=model) for model in (None, tmp_path / "model")]
    untrained, trained = (openvmr.evaluate(labels, predictions)["R1@0.7"] for predictions in found)
    assert untrained == 0 and trained > 70


def test_a_span_labelled_wrong_is_no_longer_the_answer(own, colour_video, tmp_path):
    """Two moments match the sentence equally well, and the user rejects the one that was found."""
    labels, store = own
    colour_video("videos/yard.mp4", 300, {"yellow": [(40, 50)], "white": [(200, 210)]}, rate=1)
    openvmr.extract(tmp_path / "videos", store)

    def answer(model):
        return openvmr.find(tmp_path / "videos/yard.mp4", "yellow or white", model=model).moments[0]

    first = answer(None)
    head, *rows = labels.read_text().splitlines()
    labels.write_text(
        "\n".join([f"{head};verdict", *rows, f"yard.mp4;{first.start};{first.end};yellow or white;wrong"])
    )
    openvmr.train(labels, store, tmp_path / "model")
    second = answer(tmp_path / "model")
    assert {(first.start, first.end), (second.start, second.end)} == {(40, 50), (200, 210)}


def test_predict_without_a_model_is_find(own, small, tmp_path):
    first = openvmr.predict(*own)[0]
    answer = openvmr.find(tmp_path / "videos/day 0.mp4", first.query)
    assert first.windows[0][:2] == (answer.moments[0].start, answer.moments[0].end)
    assert first.exist_score == pytest.approx(answer.probability)
    with pytest.raises(OpenVMRError, match="must name its encoder"):
        openvmr.predict(small.test, small.features)


def test_a_store_of_another_stride_is_refused(own, tmp_path):
    openvmr.train(*own, tmp_path / "model", settings={"epochs": 1})
    with pytest.raises(OpenVMRError, match=r"stride of 1.0, but the model needs 2"):
        openvmr.predict(own[0], openvmr.FeatureStore(own[1], stride=1), model=tmp_path / "model")


def test_training_learns_what_the_encoder_cannot_see(make_planted, tmp_path):
    """The text tower knows each noun, but its vectors have nothing to do with the frames'."""

    class Blind:
        name, revision = "blind", "1"

        def embed_sentences(self, sentences):
            seeds = [torch.Generator().manual_seed(zlib.crc32(sentence.split()[1].encode())) for sentence in sentences]
            return F.normalize(torch.stack([torch.randn(37, generator=seed) for seed in seeds]))

    openvmr.register_encoder(Blind())
    data = make_planted(tmp_path, videos=(80, 30, 30))
    (data.features / "store.json").write_text('{"stride": 2, "encoder": "blind"}')
    openvmr.train(data.train, data.features, tmp_path / "model", val=data.val)
    found = [openvmr.predict(data.test, data.features, model=model) for model in (None, tmp_path / "model")]
    untrained, trained = (openvmr.evaluate(data.test, predictions) for predictions in found)
    assert untrained["R1@0.5"] < 40 and trained["R1@0.5"] > 80 and trained["AUROC"] > 75


@pytest.mark.parametrize("paired", [True, False])
def test_a_row_gets_the_same_answer_alone_as_among_others(own, tiny_encoder, tmp_path, paired):
    labels, store = own
    settings = {"epochs": 1, "paired": paired, "text_encoder": tiny_encoder}
    openvmr.train(labels, store, tmp_path / "model", settings=settings)

    def predict(*sentences):
        labels.write_text("\n".join(["video,start,end,sentence", *(f"day 1,,,{sentence}" for sentence in sentences)]))
        found = openvmr.predict(labels, store, model=tmp_path / "model", top=2)
        return [pytest.approx([*one.windows[0], one.presence, one.familiarity], rel=1e-4, abs=1e-6) for one in found]

    sentences = ["a green dog", "the red bus appears", "grey"]
    assert predict(*sentences) == [predict(sentence)[0].expected for sentence in sentences]
