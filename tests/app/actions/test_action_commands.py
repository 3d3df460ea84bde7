"""Training, predicting and evaluating from end to end."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import openvmr
from openvmr.actions.model import ActionModel
from openvmr.actions.task import ActionTask
from openvmr.common.errors import OpenVMRError
from openvmr.common.timeline import Timeline
from openvmr.formats.stores.features import StoreWriter

pytestmark = pytest.mark.usefixtures("no_curves")

SAVED = Path(__file__).with_name("saved_model")


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def test_finds_the_known_and_marks_the_unknown(kitchen, action_model, command, tmp_path):
    out, files = tmp_path / "found.json", ["--annotations", kitchen.annotations]
    status, output, _ = command(
        "actions", "predict", "--model", action_model, "--features", kitchen.features, *files, "--out", out
    )
    assert status == 0 and "in 5 videos" in output
    _, output, _ = command(
        "actions", "evaluate", *files, "--predictions", out, "--known", action_model / "known.json", "--json"
    )
    means = json.loads(output)["mean"]
    assert means["map"] > 0.8 and means["auroc"] > 0.9 and means["n_unknown"] >= 1

    threshold = ActionModel.load(action_model).threshold
    for records in json.loads(out.read_text())["results"].values():
        assert all(one["unknown"] == (one["uncertainty"] > threshold) and one["actionness"] > 0.5 for one in records)
        assert all(0 <= one["segment"][0] < one["segment"][1] <= 50 for one in records)
    found = openvmr.predict_actions(action_model, features=kitchen.features, annotations=kitchen.annotations)
    assert openvmr.evaluate_actions(kitchen.annotations, found.detections, ["pour", "cut", "mix"])[
        "mean"
    ] == pytest.approx(means)


def test_a_video_is_one_however_its_rows_spell_it(kitchen, tmp_path):
    database = json.loads(kitchen.annotations.read_text())["database"]
    for name, suffix in (("one", ""), ("two", ".mp4")):
        rows = [
            f"{vid}{suffix * (index % 2)},{action['segment'][0]},{action['segment'][1]},{action['label']}"
            for vid, video in database.items()
            for index, action in enumerate(video["annotations"])
        ]
        (tmp_path / f"{name}.csv").write_text("\n".join(["video,start,end,label", *rows]))
        kitchen.train(tmp_path / name, tmp_path / f"{name}.csv", epochs=1)
    assert weights(tmp_path / "one") == weights(tmp_path / "two")


def test_detections_do_not_replace_an_input(kitchen, action_model):
    for file in (kitchen.annotations, action_model / "known.json"):
        with pytest.raises(OpenVMRError, match="is not replaced"):
            openvmr.predict_actions(action_model, features=kitchen.features, annotations=kitchen.annotations, out=file)


@pytest.mark.parametrize("method", ["edl", "softmax", "openmax"])
def test_baselines_learn(kitchen, method, command, tmp_path):
    status, output, _ = command(*kitchen.arguments(tmp_path, epochs=9), "--method", method, "--json")
    assert status == 0 and json.loads(output)["validation_mAP"] > 40
    found = openvmr.predict_actions(tmp_path, features=kitchen.features).detections["v0"]
    assert not found.actionness.any() and found.uncertainty.any() == (method == "edl")
    assert [bool(stage.shapes.all()) for stage in ActionModel.load(tmp_path).openmax] == [True] * 2 * (
        method == "openmax"
    )


@pytest.mark.parametrize("rule", ["matched", "all"])
def test_the_threshold_passes_95_percent_of_held_out_detections(kitchen, rule, tmp_path):
    report = kitchen.train(tmp_path, epochs=5, threshold_on=rule)
    found = openvmr.predict_actions(tmp_path, features=kitchen.features).detections
    rejected = np.concatenate([found[vid].unknown for vid in report["held_out"]])
    assert rejected.sum() == len(rejected) // 20 if rule == "all" else rejected.mean() > 0.05


def test_unknown_and_test_annotations_change_nothing(kitchen, tmp_path):
    database = json.loads(kitchen.annotations.read_text())["database"]
    for video in database.values():
        video["annotations"] = [a for a in video["annotations"] if a["label"] != "wipe" and video["subset"] == "train"]
    (tmp_path / "less.json").write_text(json.dumps({"database": database}))
    assert kitchen.train(tmp_path / "all") == kitchen.train(tmp_path / "less", tmp_path / "less.json")
    assert weights(tmp_path / "all") == weights(tmp_path / "less")


def test_balancing_starts_late_and_resumes_exactly(kitchen, tmp_path, monkeypatch):
    kitchen.train(tmp_path / "whole", epochs=4)
    plan, moved = ActionTask.plan, []

    def interrupted(task, epoch):
        moved.append(bool((task.model.balance.importance != 1).any()))
        if epoch == 3:
            raise KeyboardInterrupt
        return plan(task, epoch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ActionTask, "plan", interrupted)
        kitchen.train(tmp_path / "parts", epochs=4)
    assert moved == [False, False, True]
    with pytest.raises(OpenVMRError, match="rho was"):
        kitchen.train(tmp_path / "parts", epochs=4, resume=True, rho=0.5)
    kitchen.train(tmp_path / "parts", epochs=4, resume=True)
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")
    more = []
    kitchen.train(tmp_path / "parts", epochs=5, resume=True, on_epoch=more.append)
    assert [(record["stage"], record["epoch"]) for record in more] == [("actions", 5)]
    assert weights(tmp_path / "parts") != weights(tmp_path / "whole") and any(tmp_path.glob("parts/tensorboard/*"))


def test_features_beyond_the_cache_are_read_once_an_epoch(kitchen, tmp_path, monkeypatch):
    reads, read = [], openvmr.FeatureStore.__getitem__
    monkeypatch.setattr(openvmr.FeatureStore, "__getitem__", lambda store, vid: reads.append(vid) or read(store, vid))
    monkeypatch.setattr(ActionTask, "fit_inputs", lambda task: None)
    for module in ("training.batches", "actions.task"):
        monkeypatch.setattr(f"openvmr.{module}.CACHE_BYTES", 6 * 100 * 8 * 4)
    kitchen.train(tmp_path, epochs=1)
    assert len(reads) == len(set(reads)) == 15


def test_two_processes(kitchen, tmp_path):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc-per-node",
        "2",
    ]
    arguments = map(str, kitchen.arguments(tmp_path, epochs=12))
    done = subprocess.run([*launch, "-m", "openvmr", *arguments, "--json"], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["validation_mAP"] > 30
    assert json.loads((tmp_path / "run.json").read_text())["processes"] == 2


def test_from_a_spreadsheet_to_raw_video(colours, colour_video, command, tmp_path):
    lines = ["video,start,end,label"]
    for number in range(6):
        spans = {"red": [(2 + number, 10 + 2 * number)], "blue": [(24 + number, 36)]}
        colour_video(f"videos/{number}.mp4", 40, spans, rate=2)
        lines += [f"{number}.mp4,{start},{end},{name} $light$" for name, ((start, end),) in spans.items()]
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    openvmr.extract(tmp_path / "videos", tmp_path / "store", stride=1)
    settings = {"width": 16, "epochs": 60, "learning_rate": 0.005}
    openvmr.train_actions(tmp_path / "labels.csv", tmp_path / "store", tmp_path / "model", settings=settings)

    colour_video("new/day/door.mp4", 40, {"red": [(5, 15)], "blue": [(27, 36)]}, rate=2)
    (tmp_path / "new" / "broken.mp4").write_text("not a video")
    found = openvmr.predict_actions(tmp_path / "model", tmp_path / "new", threshold=1)
    best = sorted(found.actions["day/door.mp4"], key=lambda one: -one.score)[:2]
    spans = {one.label: (one.start, one.end) for one in best}
    assert spans == {"red $light$": pytest.approx((5, 15), abs=2), "blue $light$": pytest.approx((27, 36), abs=2)}
    options = ["--model", tmp_path / "model", "--timelines", tmp_path / "pictures", "--threshold", 0]
    status, output, errors = command("actions", "predict", tmp_path / "new", *options)
    assert status == 2 and "broken.mp4" in errors and "unknown (closest: red $light$)" in output
    assert [file.name for file in (tmp_path / "pictures").iterdir()] == ["day%2Fdoor.mp4.png"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--known", "typo.txt"], "No training action has the label 'Mixx' (the closest is 'mix')"),
        (["--subset", "dev"], "no video in the subset 'dev'"),
        (["--val-subset", "val"], "no video in the subset 'val'"),
        (["--train", "more.csv"], "have no features"),
        (["--val", "more.csv"], "The validation videos hold no action of a known class"),
        (["--set", "window=4"], "No training action fits in a window"),
        (["--set", "roh=1"], "Did you mean rho?"),
    ],
)
def test_training_errors_come_before_any_work(kitchen, command, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    Path("typo.txt").write_text("cut\nMixx")
    Path("more.csv").write_text("video,start,end,label\nelsewhere,1,2,wipe")
    status, _, errors = command(*kitchen.arguments("out"), *options)
    assert status == 2 and message in errors and not Path("out").exists()


def test_one_video_cannot_be_split(kitchen, tmp_path):
    (tmp_path / "one.csv").write_text("video,start,end,label\nv0,1,5,cut")
    with pytest.raises(OpenVMRError, match="Annotate more videos"):
        openvmr.train_actions(tmp_path / "one.csv", kitchen.features, tmp_path / "out")


@pytest.mark.parametrize(
    ("width", "stride", "message"),
    [(7, 0.5, r"expected \[T, 8\]"), (8, 2.0, "are 2 s apart"), (8, None, "are 2 s apart")],
)
def test_mismatched_features(action_model, tmp_path, width, stride, message):
    StoreWriter(tmp_path, stride=stride).add("v", np.zeros((10, width)), 10 * (stride or 2))
    with pytest.raises(OpenVMRError, match=message):
        openvmr.predict_actions(action_model, features=tmp_path)


def test_raw_video_needs_an_encoder(action_model):
    with pytest.raises(OpenVMRError, match="openvmr extract"):
        openvmr.predict_actions(action_model, "street.mp4")


@pytest.mark.parametrize("rows", [1, 20, 3000])
def test_any_length_in_batches_of_bounded_size(action_model, rows):
    model, sizes = ActionModel.load(action_model), []
    model.detector.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    features = torch.zeros(rows, 8)
    features[-10:, [1, 4]] = 1
    found = model.detect(features, Timeline(rows, rows / 2, 0.5))
    assert max(sizes) <= 70 and (found.segments <= rows / 2).all() and (np.diff(found.segments) > 0).all()
    if rows > 1:
        assert next(iter(found))[:3] == ("mix", pytest.approx(rows / 2 - 5, abs=1.5), pytest.approx(rows / 2, abs=1.5))


def test_a_saved_model_of_this_version_opens(tmp_path):
    features = np.zeros((40, 8), dtype=np.float32)
    features[10:20, [2, 4]] = 1
    np.save(tmp_path / "v.npy", features)
    best = next(iter(openvmr.predict_actions(SAVED, features=tmp_path).detections["v"]))
    assert best.label == "pour"
    assert (best.start, best.end, best.score, best.uncertainty) == pytest.approx((5.124, 9.922, 0.903, 0.038), abs=2e-3)


def test_videos_deep_in_folders_each_get_a_timeline(action_model, tmp_path):
    store = StoreWriter(tmp_path / "store", stride=0.5)
    for top in "ab":
        store.add(f"{top}/{'é' * 100}/{'é' * 100}", np.zeros((20, 8)), 10)
    openvmr.predict_actions(action_model, features=store.folder, timelines=tmp_path / "pictures")
    assert len(list((tmp_path / "pictures").glob("*é.png"))) == 2
