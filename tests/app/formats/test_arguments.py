"""What a Python caller hands over in place of a file is understood, or refused by name."""

import json

import numpy as np
import pytest

from openvmr import FeatureStore, OpenVMRError, evaluate, evaluate_actions, predict_actions, train_actions
from openvmr.formats.stores.features import StoreInfo, StoreWriter

LINE = {"qid": 0, "pred_relevant_windows": [[1, 2, 0.9]], "pred_exist_score": 0.8}
FOUND = {"door": [{"label": "open", "segment": [1, 2], "score": 0.9}]}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "moments.txt").write_text("door 1 2##a door opens\n")
    (tmp_path / "open.txt").write_text("door 1 2\n")
    for name in "abc":
        StoreWriter(name, stride=1.0, encoder=name.upper()).add("door", np.ones((4, 2)), 4.0)


def test_dicts_score_as_their_file_does(tmp_path):
    (tmp_path / "found.jsonl").write_text(json.dumps(LINE))
    wanted = evaluate("moments.txt", "found.jsonl")
    of_numpy = LINE | {"qid": np.int64(0), "pred_relevant_windows": np.float32([[1, 2, 0.9]])}
    assert wanted["R1@0.7"] == 100
    assert evaluate("moments.txt", [LINE]) == evaluate("moments.txt", iter([of_numpy])) == wanted
    assert evaluate_actions("open.txt", FOUND, ["open"])["mean"]["map"] == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: evaluate("moments.txt", [LINE, {"qid": 1}]), "item 2: the field 'pred_relevant_windows' is missing"),
        (lambda: evaluate("moments.txt", [LINE | {"pred_exist_score": True}]), "pred_exist_score should be a finite"),
        (lambda: evaluate("moments.txt", LINE), "`predictions` should be a list"),
        (lambda: evaluate("moments.txt", [LINE], ranks=5), "`ranks` should be a list"),
        (lambda: evaluate("moments.txt", [LINE], threshold=None), "`threshold` should be a finite number"),
        (lambda: evaluate([{"qid": 0}], [LINE]), "Expected a path or a list of paths, found the dict"),
        (lambda: evaluate_actions("open.txt", FOUND["door"], ["open"]), "`predictions`.* should be a dictionary"),
        (lambda: evaluate_actions("open.txt", FOUND, None), "`known` should be a list"),
        (lambda: evaluate_actions("open.txt", FOUND, ["open"], tious=0.5), "`tious` should be a list"),
        (lambda: evaluate_actions("open.txt", FOUND, ["open"], background="idle"), "`background` should be a list"),
        (lambda: train_actions("open.txt", "a", "out", settings=["epochs=1"]), "`settings` should be a dictionary"),
        (lambda: FeatureStore({"door": np.ones((4, 2))}), "Expected a path"),
        (lambda: FeatureStore([]), "No feature store"),
        (lambda: FeatureStore("a", stride=0), "`stride` should be a finite number from 0.000001"),
        (lambda: FeatureStore("a")[7], "have no features"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(OpenVMRError, match=message):
        call()


def test_joined_stores_keep_their_encoders_in_order():
    trained = FeatureStore(["a", "b"]).info
    assert (trained.encoder, trained.joined) == (None, ("A", "B"))
    FeatureStore(["a", "b"]).require(trained, same_stride=True)
    for other in (["b", "a"], ["a", "c"], ["a"]):
        with pytest.raises(OpenVMRError, match=r"trained on A \+ B"):
            FeatureStore(other).require(trained, same_stride=True)
        FeatureStore(other).require(StoreInfo(1.0), same_stride=True)  # A model that recorded no encoder.


def test_an_action_model_remembers_its_joined_stores():
    train_actions("open.txt", ["a", "b"], "model", val="open.txt", settings={"epochs": 1, "width": 8})
    assert list(predict_actions("model", features=["a", "b"]).detections) == ["door"]
    with pytest.raises(OpenVMRError, match=r"features of B \+ A, but the model was trained on A \+ B"):
        predict_actions("model", features=["b", "a"])
