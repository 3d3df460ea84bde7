"""What a researcher adds to a run: loggers, more epochs and a network in a file."""

import json
import re
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import openvmr
from openvmr import OpenVMRError
from openvmr.formats.datasets import make_timelines
from openvmr.grounding.recipes import NETWORKS

GUIDE = Path(__file__).resolve().parents[3] / "docs/own-network.md"


def train(data, out, settings, **options):
    settings = {"least_steps": 1, "patience": 0} | settings
    openvmr.train(data.train, data.features, out, val=data.val, text_features=data.text, settings=settings, **options)
    return (out / "model.safetensors").read_bytes()


def scalars(folder):
    for file in folder.glob("events.*"):
        data = file.read_bytes()
        while data:
            (size,) = struct.unpack_from("<Q", data)
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            yield from ((value.tag, event.step, value.simple_value) for value in event.summary.value)


def test_a_finished_run_takes_more_epochs_and_each_is_logged_once(small, tmp_path):
    seen, out, steady = [], tmp_path / "longer", {"decay": "none", "ika": False}
    train(small, out, steady | {"epochs": 2}, on_epoch=seen.append)
    longer = train(small, out, steady | {"epochs": 4}, resume=True, on_epoch=seen.append)
    assert longer == train(small, tmp_path / "whole", steady | {"epochs": 4})
    log = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    assert seen == [record for record in log if record["epoch"]]
    losses = sorted((step, value) for tag, step, value in scalars(out / "tensorboard") if tag == "grounding/loss")
    assert losses == [(epoch, pytest.approx(record["loss"])) for epoch, record in zip((1, 2, 3, 4), seen, strict=True)]
    with pytest.raises(OpenVMRError, match="epochs was 4, now 3"):
        train(small, out, steady | {"epochs": 3}, resume=True)


@pytest.fixture
def own_file(tmp_path, monkeypatch):
    file = tmp_path / "guides_network.py"
    file.write_text(re.search(r"```python\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.DOTALL)[1])
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield file
    sys.modules.pop(file.stem, None)
    NETWORKS.pop("mine", None)


def test_the_guides_network_learns_and_is_imported_only_when_asked_for(own_file, planted, command, tmp_path):
    model, out, network = tmp_path / "model", tmp_path / "found.jsonl", ["--network", f"mine={own_file}:Windows"]
    data = ["--features", planted.features, "--text-features", planted.text]
    quick = ["--set", "epochs=6", "ika=false", "learning_rate=0.02"]
    assert command("train", *network, *data, "--train", planted.train, "--out", model, *quick)[0] == 0
    del NETWORKS["mine"], sys.modules[own_file.stem]
    predict = ["predict", *data, "--model", model, "--annotations", planted.test, "--out", out]
    status, _, error = command(*predict)
    assert status == 2 and "--network" in error and own_file.stem not in sys.modules
    assert command(*predict, *network)[0] == 0
    assert openvmr.evaluate(planted.test, out)["R1@0.5"] > 70


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("guides_network.py", "FILE.py:CLASS or MODULE:CLASS"),
        ("lost.py:Windows", "no file lost.py"),
        ("lost:Windows", "No module named 'lost'"),
        ("guides_network.py:Doors", "no class Doors"),
        ("guides_network.py:F", "subclass of openvmr.Network"),
        ("json.py:Windows", "the name of another module"),
    ],
)
def test_a_network_that_cannot_be_had_is_named(own_file, command, monkeypatch, target, message):
    monkeypatch.chdir(own_file.parent)
    Path("json.py").touch()
    status, _, error = command("train", "--network", target, "--train", "a", "--features", "b", "--out", "c")
    assert status == 2 and message in error


@pytest.mark.parametrize(
    ("lengths", "stride", "drift"), [((40, 40), None, 1), ((64, 64), 2, 1), ((40, 40), 2, 0), ((40, 50), None, 0)]
)
def test_a_transposed_store_is_refused_and_the_right_one_is_not(tmp_path, lengths, stride, drift):
    chance, durations = np.random.default_rng(0), {str(vid): 2.0 * rows for vid, rows in enumerate(lengths)}
    arrays = [drift * chance.normal(size=(rows, 64)).cumsum(0) + chance.normal(size=(rows, 64)) for rows in lengths]

    def read(arrays):
        for vid, array in enumerate(arrays):
            np.save(tmp_path / f"{vid}.npy", array)
        return make_timelines(openvmr.FeatureStore(tmp_path, stride=stride), durations)[1]

    assert read(arrays) == 64
    with pytest.raises(OpenVMRError, match="transposed"):
        read([array.T for array in arrays])
