import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import openvmr
from openvmr import OpenVMRError
from openvmr.common.timeline import Timeline
from openvmr.formats.predictions import read_predictions
from openvmr.grounding.model import TrainedModel
from openvmr.grounding.queries import Text
from openvmr.grounding.recipes import make_recipe
from openvmr.grounding.scorer import load_scorer
from openvmr.indexing.tracks import Footage
from openvmr.scoring import Query
from tests.app.conftest import skipped_without_the_hub

QUICK = {"epochs": 30, "batch_size": 16, "video_dropout": 0.1, "text_dropout": 0.1, "least_steps": 1, "patience": 0}


@pytest.fixture(scope="module")
def model(planted, tiny_encoder, tmp_path_factory):
    out = tmp_path_factory.mktemp("model")
    openvmr.train(
        planted.train, planted.features, out, val=planted.val, settings=QUICK | {"text_encoder": tiny_encoder}
    )
    return out


def test_the_default_recipe_locates_and_rejects(model, planted):
    predictions = openvmr.predict(planted.test, planted.features, model=model)
    metrics = openvmr.evaluate(planted.test, predictions)
    assert metrics["R1@0.5"] > 80 and metrics["AUROC"] > 85
    assert all(0 <= start < end <= 32 for found in predictions for start, end, _ in found.windows)
    assert "not in this video" in {found.reason for found in predictions}
    assert {"metrics.jsonl", "curves.png"} < {path.name for path in model.iterdir()}


def test_the_paper_recipe_locates(planted, tmp_path):
    settings = {
        "epochs": 25,
        "batch_size": 16,
        "rows": 16,
        "width": 32,
        "learning_rate": 3e-3,
        "patience": 0,
        "least_steps": 1,
    }
    text = {"text_features": planted.text}
    openvmr.train(planted.train, planted.features, tmp_path, val=planted.val, recipe="paper", settings=settings, **text)
    predictions = openvmr.predict(planted.test, planted.features, model=tmp_path, **text)
    assert openvmr.evaluate(planted.test, predictions)["R1@0.5"] > 60
    assert all((found.exist_score > 0.5) == (found.familiarity > 0) for found in predictions)


def footage(rows):
    return Footage.of_rows(torch.from_numpy(rows), Timeline(len(rows), 2.0 * len(rows), 2.0))


def test_an_unfamiliar_sentence_is_rejected_as_such(model, planted):
    searcher = load_scorer(model).prepare([footage(np.load(planted.features / "test0.npy"))])
    (ranking,) = searcher.rank([Query("stocks fell sharply")], 3)
    assert ranking.probability < 0.05 and ranking.reason == "unfamiliar kind of query"


def test_a_much_longer_video_is_searched_in_pieces(model, planted):
    rows = np.random.default_rng(0).normal(size=(2, 401, 37))
    rows[1, 395:399] += planted.vectors["kite"]
    (ranking,) = load_scorer(model).prepare([footage(rows[0, :1]), footage(rows[1])]).rank([Query("a kite appears")], 3)
    best = ranking.windows[0]
    assert best.video == 1 and (best.start, best.end) == pytest.approx((790, 798), abs=2.5)
    assert len(ranking.row_scores) == 402 and 395 <= ranking.row_scores.argmax() < 400


def test_a_model_of_other_features_refuses_raw_video(model, command, colour_video):
    status, _, error = command("find", colour_video("a.mp4", 4), "a dog", "--model", model)
    assert status == 2 and "precomputed features" in error


def test_open_set_protocol(model, planted, command, tmp_path):
    (tmp_path / "news.txt").write_text("N 0 1##stocks fell sharply\nN 1 2##on monday stocks fell again\n")
    files = ["--annotations", planted.test, "--others", tmp_path / "news.txt", "--train", planted.train]
    status, out, _ = command(
        "open-set", "--model", model, "--features", planted.features, *files, "--json", "--plots", tmp_path
    )
    metrics = json.loads(out)
    assert (status, metrics["positives"], metrics["negatives"], metrics["negative-rejection"]) == (0, 40, 2, 100)
    assert [part["all"] for part in metrics["AUROC-by-scorer"].values()] == [100] * 5
    assert metrics["fixed-window"]["R1@0.5"] < metrics["R1@0.5"] and (tmp_path / "familiarity.png").exists()


def test_eight_rows_train_from_options_and_a_config_file(small, command, tiny_encoder, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"epochs": 2, "text_encoder": tiny_encoder}))
    store, out = ["--features", small.features], tmp_path / "model"
    status, report, log = command(
        "train",
        "--train",
        small.train,
        *store,
        "--out",
        out,
        "--config",
        tmp_path / "config.json",
        "--set",
        "width=16",
        "--json",
    )
    assert status == 0 and json.loads(report)["sentences"] == {"train": 6, "validation": 2} and "2 s apart" in log
    assert (
        command("predict", "--model", out, "--annotations", small.test, *store, "--out", tmp_path / "p.jsonl")[0] == 0
    )
    assert len(read_predictions(tmp_path / "p.jsonl")) == 6
    assert "R1@0.5" in command("evaluate", "--annotations", small.test, "--predictions", tmp_path / "p.jsonl")[1]
    predict = ["predict", "--model", out, "--annotations", small.test, *store, "--out"]
    for file in (
        small.test,
        out / "model.json",
        out / "model.safetensors",
        small.features / "store.json",
        small.features / "val0.npy",
    ):
        before = file.read_bytes()
        status, _, error = command(*predict, file)
        assert status == 2 and "is not replaced" in error and file.read_bytes() == before
    assert "is a folder" in command(*predict, tmp_path)[2]
    assert [command(*predict, out / "p.jsonl")[0] for _ in range(2)] == [0, 0]


def test_whole_video_and_broken_labels_train(small, tiny_encoder, tmp_path, caplog):
    lines = ["train0 0 32##a dog", "train1 0 33##a cat", "train2 9 7##a bus", "train3 2 40##a cup"]
    (tmp_path / "labels.txt").write_text("\n".join(lines))
    settings = {"epochs": 2, "text_encoder": tiny_encoder}
    report = openvmr.train(tmp_path / "labels.txt", small.features, tmp_path / "m", val=small.val, settings=settings)
    assert report["sentences"]["train"] == 3 and "1 with no moment inside" in caplog.text
    assert all(weight.isfinite().all() for weight in TrainedModel.load(tmp_path / "m").state_dict().values())


@pytest.mark.parametrize(
    ("recipe", "module"),
    [
        *(("paper", module) for module in ("ika", "uobr", "ibr", "vqm", "fqm", "pul")),
        *(("default", module) for module in ("ika", "uobr", "ibr", "pul")),
    ],
)
def test_switching_a_module_off_changes_the_answers(planted, tmp_path, recipe, module):
    answers = []
    for on in (True, False):
        settings, out = (
            {"epochs": 1, "rows": 16, "width": 8, "batch_size": 32, "least_steps": 1, module: on},
            tmp_path / str(on),
        )
        openvmr.train(
            planted.train,
            planted.features,
            out,
            val=planted.val,
            recipe=recipe,
            settings=settings,
            text_features=planted.text,
        )
        answers.append(openvmr.predict(planted.test, planted.features, model=out, text_features=planted.text))
    assert answers[0] != answers[1]


@pytest.mark.parametrize(
    ("preset", "name", "width", "proposals"),
    [
        ("charades", "charades_sta/charades_sta_test.txt", 1024, 384),
        ("tacos", "tacos/val.json", 1024, 800),
        ("activitynet", "activitynet_captions/val.json", 500, 384),
    ],
)
def test_presets_train_on_the_real_layouts(shared, tiny_encoder, tmp_path, preset, name, width, proposals):
    folder = shared / "data/annotations"
    text = (folder / name).read_text()
    if preset == "charades":
        text = "\n".join(text.splitlines()[:30])
        vids = {line.split()[0] for line in text.splitlines()}
    else:
        vids = dict(list(json.loads(text).items())[:4])
        text = json.dumps(
            {vid: video | {k: video[k][:6] for k in ("timestamps", "sentences")} for vid, video in vids.items()}
        )
    (tmp_path / "labels").write_text(text)
    with h5py.File(tmp_path / "features.h5", "w") as file:
        for rows, vid in enumerate(sorted(vids), 1):
            file[f"{vid}/c3d_features" if preset == "activitynet" else vid] = np.random.default_rng(0).random(
                (45 * rows, width)
            )
    options = {"recipe": "paper", "preset": preset, "durations": folder / "charades_sta/durations.json"}
    settings = {"epochs": 1, "least_steps": 1, "text_encoder": tiny_encoder}
    openvmr.train(tmp_path / "labels", tmp_path / "features.h5", tmp_path / "m", settings=settings, **options)
    spec = TrainedModel.load(tmp_path / "m").spec
    assert (spec.feature_width, spec.rows * len(spec.lengths)) == (width, proposals)


def test_word_vectors_are_reported_and_saved_with_the_model(small, tiny_encoder, tmp_path):
    (tmp_path / "glove.txt").write_text("the 1 0 0\na 0 1 0\ndog 0 0 1\n")
    (tmp_path / "reject.txt").write_text("stocks fell\n")
    files = {"word_vectors": tmp_path / "glove.txt", "unfamiliar": tmp_path / "reject.txt"}
    settings = {"epochs": 1, "least_steps": 1, "text_encoder": tiny_encoder}
    report = openvmr.train(small.train, small.features, tmp_path / "m", recipe="paper", settings=settings, **files)
    (tmp_path / "glove.txt").unlink()
    (text,) = load_scorer(tmp_path / "m").texts.of_sentences(["The emu, a Dog"])
    assert "glove.txt" in report["text"] and text.words().tolist() == torch.eye(3).tolist()


def test_features_of_another_width_are_refused(model, make_planted, tmp_path):
    other = make_planted(tmp_path, videos=(1, 1, 1), width=20)
    with pytest.raises(OpenVMRError, match=r"test0.npy has shape \[16, 20\], expected \[T, 37\]"):
        openvmr.predict(other.test, other.features, model=model)


def test_a_store_without_timing_takes_the_models(model, small):
    rows = [json.loads(line) | {"duration": 31} for line in small.test.read_text().splitlines()]
    small.test.write_text(json.dumps(rows))
    stated = openvmr.predict(small.test, small.features, model=model)
    (small.features / "store.json").unlink()
    assert openvmr.predict(small.test, small.features, model=model) == stated


def test_fine_tuning_starts_from_the_given_model(model, planted, tmp_path):
    report = openvmr.train(
        planted.train, planted.features, tmp_path / "m", val=planted.val, init=model, settings={"epochs": 1}
    )
    assert report["validation"]["R1@0.5"] > 80
    with pytest.raises(OpenVMRError, match="width cannot be changed"):
        openvmr.train(planted.train, planted.features, tmp_path / "n", init=model, settings={"width": 8})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"epoch": 3}, "Did you mean epochs"),
        ({"epochs": "3.5"}, "a whole number"),
        ({"epochs": True}, "a whole number"),
        ({"epochs": 0}, "at least 1"),
        ({"learning_rate": "nan"}, "finite"),
        ({"pul": "maybe"}, "true or false"),
        ({"decay": "linear"}, "one of: none, cosine"),
        ({"vqm": False}, "The recipe default-0.1 has"),
    ],
)
def test_a_mistyped_setting_is_an_error(changes, message):
    with pytest.raises(OpenVMRError, match=message):
        make_recipe(changes=changes)


@pytest.mark.parametrize(("suffix", "network"), [("", "default"), ("_paper", "paper"), ("_paired", "paired")])
@pytest.mark.parametrize("saved_again", [False, True])
def test_a_version_1_checkpoint_opens_and_answers_as_it_did(tmp_path, suffix, network, saved_again):
    folder = Path(__file__).with_name(f"checkpoint_v1{suffix}")
    if saved_again:
        TrainedModel.load(folder).save(tmp_path, {})
    scorer = load_scorer(tmp_path if saved_again else folder, device="cpu")
    assert scorer.model.name == network
    assert saved_again or not scorer.texts.allow_int8
    rows, mean = torch.arange(80.0).reshape(10, 8).sin(), scorer.model.familiarity.density.mean
    words = torch.arange(48.0).reshape(3, 16).cos()
    scorer.texts_of = lambda _: [Text(mean + torch.arange(len(mean)).cos() / 30, 4, words.clone)]
    (ranking,) = scorer.prepare([footage(rows.numpy())]).rank([Query()], 1)
    best = ranking.windows[0]
    answer = [best.start, best.end, best.score, ranking.probability, ranking.familiarity]
    assert answer == pytest.approx(json.loads((folder / "answer.json").read_text()), rel=1e-3)


@pytest.mark.parametrize("damage", [{"lengths": []}, {"lengths": ["2"]}, {"longest": None}, {"stride": "2"}])
def test_a_damaged_description_is_refused_on_loading(tmp_path, damage):
    folder = shutil.copytree(Path(__file__).with_name("checkpoint_v1"), tmp_path / "model")
    about = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(about | {"spec": about["spec"] | damage}))
    with pytest.raises(OpenVMRError, match=f"damaged.*{next(iter(damage))} should be"):
        load_scorer(folder)


def test_minilm_gives_its_usual_similarities():
    from openvmr.encoders.sentences import load_sentence_encoder

    with skipped_without_the_hub():
        encoder = load_sentence_encoder(make_recipe()[1].text_encoder)
    man, guy, market = (
        s.vector for s in encoder.encode(["A man opens a door.", "a guy opens the door", "stocks fell " * 400])
    )
    assert man @ guy > 0.75 and man @ market < 0.25 and man.norm() == pytest.approx(1)
