"""A model trained on joined stores remembers their encoders and their order."""

import json
import shutil

import pytest

import openvmr


def test_a_model_refuses_its_stores_in_another_order(small, tmp_path):
    stores = [shutil.copytree(small.features, tmp_path / name) for name in "AB"]
    for store in stores:
        (store / "store.json").write_text(json.dumps({"stride": 2, "encoder": store.name}))
    model, settings = tmp_path / "model", {"epochs": 1, "least_steps": 1}
    openvmr.train(small.train, stores, model, val=small.val, text_features=small.text, settings=settings)

    def predict(features):
        return openvmr.predict(small.test, features, model=model, text_features=small.text)

    answers = predict(stores)
    with pytest.raises(openvmr.OpenVMRError, match=r"features of B \+ A, but the model was trained on A \+ B"):
        predict(stores[::-1])

    about = json.loads((model / "model.json").read_text())
    del about["spec"]["joined"]  # As in version 1.
    (model / "model.json").write_text(json.dumps(about))
    assert predict(stores) == answers
