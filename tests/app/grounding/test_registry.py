"""Networks by name: which one a recipe gives, and a user's own."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import openvmr
from openvmr import OpenVMRError
from openvmr.grounding.recipes import NETWORKS, make_recipe


class Dots(openvmr.Network):
    """Proposes each run of `span` rows, and ranks it by its mean dot product with the sentence."""

    @dataclass(frozen=True)
    class Settings(openvmr.Network.Settings):
        span: int = 2

    def __init__(self, settings, spec):
        super().__init__(settings, spec)
        self.project = nn.Linear(spec.text_width, spec.feature_width)

    def ground(self, clips, queries):
        dots = (clips.rows[queries.video] @ self.project(queries.vectors)[..., None]).mT
        logits = F.avg_pool1d(dots, self.settings.span, 1)[:, 0]
        starts = torch.arange(logits.shape[1], device=logits.device).float().expand_as(logits)
        spans = torch.stack([starts, starts + self.settings.span], 2)
        return openvmr.Proposals(spans, logits, spans[..., 1] <= clips.lengths[queries.video, None])

    def losses(self, proposals, queries, labels):
        return {"loss": F.cross_entropy(proposals.logits, (proposals.spans - labels[:, :1]).abs().sum(2).argmin(1))}


@pytest.fixture
def dots():
    openvmr.register_network("dots", Dots)
    yield
    NETWORKS.pop("dots", None)


def test_a_users_network_trains_saves_answers_and_is_fine_tuned(dots, planted, command, tmp_path):
    model, text = tmp_path / "model", {"text_features": planted.text}
    files = ["--train", planted.train, "--features", planted.features, "--text-features", planted.text, "--out", model]
    assert command("train", *files, "--recipe", "dots", "--set", "span=3", "epochs=3", "ika=false")[0] == 0
    about = json.loads((model / "model.json").read_text())
    assert (about["version"], about["network"], about["settings"]["span"]) == (2, "dots", 3)
    openvmr.train(planted.train, planted.features, tmp_path / "tuned", init=model, settings={"epochs": 1}, **text)
    for folder in (model, tmp_path / "tuned"):
        predictions = openvmr.predict(planted.test, planted.features, model=folder, **text)
        assert openvmr.evaluate(planted.test, predictions)["R1@0.5"] > 70
    labels = [json.loads(line)["relevant_windows"] for line in planted.test.read_text().splitlines()]
    peaks = [(2 * np.argmax(found.saliency), *own[0]) for found, own in zip(predictions, labels, strict=True) if own]
    assert {len(found.saliency) for found in predictions} == {16}
    assert np.mean([start - 2 <= peak < end for peak, start, end in peaks]) > 0.7
    del NETWORKS["dots"]
    with pytest.raises(OpenVMRError, match=r"needs the network 'dots'.*register_network"):
        openvmr.predict(planted.test, planted.features, model=model, **text)


def test_a_network_takes_only_its_own_settings(dots):
    with pytest.raises(OpenVMRError, match="no setting 'vqm'"):
        make_recipe("dots", changes={"vqm": False})


@pytest.mark.parametrize(("name", "network"), [("paper", Dots), ("linear", nn.Linear), ("none", None)])
def test_a_built_in_name_or_another_class_is_refused(name, network):
    with pytest.raises(OpenVMRError, match=r"subclass of openvmr\.Network"):
        openvmr.register_network(name, network)


@pytest.mark.parametrize(
    ("recipe", "changes", "network", "width"),
    [
        ("default", {}, "recall", 32),
        ("default", {"paired": "false"}, "recall", 32),
        ("default-0.1", {}, "paired", 32),
        ("default-0.1", {"paired": "false"}, "default", 64),
        ("paper", {}, "anchored", 128),
        ("paper", {"paired": "false", "vqm": "false"}, "anchored", 128),
        ("paper", {"quality": "true"}, "default", 128),
    ],
)
def test_the_switches_choose_the_network_on_a_store_that_names_its_encoder(recipe, changes, network, width):
    name, settings = make_recipe(recipe, changes=changes, paired=True)
    assert (name, settings.width) == (network, width)
