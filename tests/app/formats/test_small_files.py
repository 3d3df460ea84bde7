import json
from dataclasses import dataclass
from typing import Literal

import pytest
import torch
from safetensors.torch import save_file

from openvmr import OpenVMRError
from openvmr.common.atomic import atomic_write, write_text
from openvmr.common.settings import with_settings
from openvmr.formats.annotations.moments import Annotation
from openvmr.formats.checkpoints import load_model, load_state, save_model
from openvmr.formats.predictions import Prediction, match_predictions, read_predictions, write_predictions
from openvmr.formats.stores import word_vectors

ROWS = [Annotation(1, "a", "x"), Annotation("1", "b", "x"), Annotation(2, "a", "y"), Annotation(2, "a", "y")]


def prediction(qid, vid, score=0.5):
    return Prediction(qid, vid, "", ((1.0, 2.0, 0.25),), score)


def test_predictions_survive_writing(tmp_path, caplog):
    written = [prediction(1, "a"), prediction("1", "b", None)]
    write_predictions(tmp_path / "p.jsonl", written)
    read = read_predictions(tmp_path / "p.jsonl")
    assert read == written
    assert [found.presence for found in read] == [0.5, 0.25] and "no pred_exist_score" in caplog.text


def test_predictions_match_by_qid_and_video():
    given = [prediction("2", None, 0.3), prediction(1, "b", 0.2), prediction(1, "a", 0.1)]
    assert [found.presence for found in match_predictions(ROWS, given)] == [0.1, 0.2, 0.3, 0.3]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([prediction(1, "a"), prediction(3, "a")], "2 annotated rows have no prediction.*1 predictions match no"),
        ([prediction(1, None)], "needs a vid"),
        ([prediction(2, "a", 0.1), prediction(2, "a", 0.2)], "conflict"),
    ],
)
def test_predictions_never_match_silently(given, message):
    with pytest.raises(OpenVMRError, match=message):
        match_predictions(ROWS, given)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(OSError, match="full"), atomic_write(tmp_path / "a") as partial:
        partial.write_text("half")
        raise OSError("full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_checkpoints_check_kind_version_and_damage(tmp_path):
    save_model(tmp_path, "toy", {"size": 2}, {"w": torch.ones(2)})
    about, weights = load_model(tmp_path, "toy")
    assert about["size"] == 2 and weights["w"].tolist() == [1, 1]
    with pytest.raises(OpenVMRError, match="holds 'toy', expected 'other'"):
        load_model(tmp_path, "other")
    (tmp_path / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(OpenVMRError, match="damaged"):
        load_model(tmp_path, "toy")
    (tmp_path / "model.json").write_text(json.dumps(about | {"version": 99}))
    with pytest.raises(OpenVMRError, match="version 99"):
        load_model(tmp_path, "toy")


def test_word_vectors_keep_common_and_wanted_words(tmp_path, monkeypatch):
    monkeypatch.setattr(word_vectors, "COMMON_WORDS", 2)
    (tmp_path / "glove.txt").write_bytes(b"4 2\r\nthe 1 2 \r\n. . . 3 4\r\n\r\nrare 5 6\r\nleek 7 8\r\n")
    words, vectors = word_vectors.read_word_vectors(tmp_path / "glove.txt", {"leek"})
    assert (words, vectors.tolist()) == (["the", ". . .", "leek"], [[1, 2], [3, 4], [7, 8]])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("leek 7", "a word and 2 numbers, found 2"),
        ("leek 7 8 9", "a word and 2 numbers, found 4"),
        ("leek 7 0,5", "its numbers as text"),
        ("leek 7 1e9", "beyond 65,504"),
        ("\0" * 2**20, "over the limit"),
    ],
    ids=["short", "long", "comma", "vast", "endless"],
)
def test_wrong_word_vectors_name_their_line(tmp_path, line, message):
    (tmp_path / "glove.txt").write_text(f"the 1 2\n{line}\n")
    with pytest.raises(OpenVMRError, match=f"line 2.*{message}"):
        word_vectors.read_word_vectors(tmp_path / "glove.txt", {"leek"})


@pytest.mark.parametrize("about", ["{", "[]"])
def test_a_state_with_a_damaged_header_is_named(tmp_path, about):
    save_file({}, tmp_path / "state", {"about": about})
    with pytest.raises(OpenVMRError, match=r"state.*JSON"):
        load_state(tmp_path / "state")


def test_a_replaced_file_stays_private(tmp_path):
    (tmp_path / "a").touch(0o600)
    mode = (tmp_path / "a").stat().st_mode
    write_text(tmp_path / "a", "new")
    assert (tmp_path / "a").stat().st_mode == mode


def test_settings_as_people_and_programs_write_them():
    @dataclass(frozen=True)
    class Settings:
        epochs: int = 1
        pooling: Literal["mean", "attentive"] = "mean"

    assert repr(with_settings(Settings(), {"epochs": 20.0, "pooling": " Attentive"})) == repr(Settings(20, "attentive"))
    for epochs in (2.5, 10**400):
        with pytest.raises(OpenVMRError, match="epochs"):
            with_settings(Settings(), {"epochs": epochs})
