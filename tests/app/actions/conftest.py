"""Made-up videos in which each class of action has a direction of its own in feature space."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

import openvmr
from openvmr.formats.stores.features import StoreWriter

CLASSES = ["cut", "mix", "pour", "wipe"]
SMALL = {"width": 16, "window": 32, "first_stride": 1, "epochs": 2, "learning_rate": 0.005}
STRIDE = 0.5


def write_kitchen(folder, videos=20, tested=5):
    """`wipe` is left out of the known classes."""
    random, database = np.random.default_rng(0), {}
    store = StoreWriter(folder / "features", stride=STRIDE)
    for number in range(videos):
        rows, actions, start = random.normal(0, 0.1, (100, 8)), [], 3
        while (end := start + int(random.integers(6, 14))) < len(rows):
            label = random.integers(len(CLASSES))
            rows[start:end, [label, 4]] += 1
            actions.append({"label": CLASSES[label], "segment": [start * STRIDE, end * STRIDE]})
            start = end + int(random.integers(5, 12))
        store.add(f"v{number}", rows.astype(np.float32), 50.0)
        database[f"v{number}"] = {
            "subset": "test" if number < tested else "train",
            "duration": 50,
            "annotations": actions,
        }
    (folder / "actions.json").write_text(json.dumps({"database": database}))
    (folder / "known.json").write_text(json.dumps(CLASSES[:3]))
    return SimpleNamespace(annotations=folder / "actions.json", features=store.folder, known=folder / "known.json")


@pytest.fixture(scope="session")
def kitchen(tmp_path_factory):
    """The files, `train(out, **settings)`, and `arguments(out, **settings)` for the same from the command line."""
    data = write_kitchen(tmp_path_factory.mktemp("kitchen"))

    def train(out, annotations=data.annotations, resume=False, on_epoch=None, **settings):
        options = {"known": data.known, "settings": SMALL | settings, "resume": resume, "on_epoch": on_epoch}
        return openvmr.train_actions(annotations, data.features, out, **options)

    def arguments(out, **settings):
        files = ["--train", data.annotations, "--features", data.features, "--known", data.known, "--out", out]
        return ["actions", "train", *files, "--set", *(f"{name}={value}" for name, value in (SMALL | settings).items())]

    data.train, data.arguments = train, arguments
    return data


@pytest.fixture(scope="session")
def action_model(kitchen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    kitchen.train(folder, epochs=20, width=32)
    return folder


@pytest.fixture
def no_curves(monkeypatch):
    monkeypatch.setattr("openvmr.training.runs.Run.draw", lambda run: None)
