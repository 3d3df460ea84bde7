"""The hub's `main` may move. What was fitted to the old weights is then not applied in silence."""

import pytest

import openvmr
from openvmr.common.defaults import DEFAULT_ENCODER
from openvmr.untrained.calibration import SHIPPED, find_calibration


def test_the_shipped_calibration_fits_the_default_weights(siglip):
    assert find_calibration(DEFAULT_ENCODER) == SHIPPED


def test_it_is_not_applied_to_other_weights_of_that_name(tmp_path, monkeypatch, caplog):
    snapshot = tmp_path / f"models--{DEFAULT_ENCODER.replace('/', '--')}" / "snapshots" / ("2" * 40)
    for folder in (snapshot, snapshot.parents[1] / "refs"):
        folder.mkdir(parents=True)
    (snapshot.parents[1] / "refs" / "main").write_text(snapshot.name)
    for name in ("config.json", "model.safetensors"):
        (snapshot / name).write_text("{}")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert find_calibration(DEFAULT_ENCODER) is None
    assert "have changed since" in caplog.text


def test_a_model_refuses_an_encoder_whose_weights_have_changed(colours, colour_video, tmp_path, monkeypatch):
    colours.name = str(tmp_path / "encoder")
    openvmr.register_encoder(colours)
    (weights := tmp_path / "encoder" / "model.safetensors").parent.mkdir()
    weights.write_text("first")
    monkeypatch.chdir(tmp_path)
    rows = ["video,start,end,sentence,label"]
    for index in range(3):
        colour_video(f"videos/{index}.mp4", 20, {"red": [(4, 12)]}, rate=1)
        rows.append(f"{index}.mp4,4,12,red {index},red")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    openvmr.extract("videos", "store", encoder=colours.name)
    openvmr.train("labels.csv", "store", "model", settings={"epochs": 1})
    openvmr.train_actions("labels.csv", "store", "actions", settings={"epochs": 1})
    for use in (
        lambda: openvmr.predict("labels.csv", "store", model="model"),
        lambda: openvmr.predict_actions("actions", "videos"),
    ):
        weights.write_text("first")
        use()
        weights.write_text("other")
        with pytest.raises(openvmr.OpenVMRError, match="not those that this model was trained on"):
            use()
