"""The hub's `main` may move. What was fitted to the old weights is then not applied in silence."""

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
