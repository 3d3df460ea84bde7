from pathlib import Path

import pytest
import torch

import openvmr
from openvmr.grounding.fitting.train import _choose_recipe
from openvmr.grounding.model import TrainedModel
from openvmr.grounding.networks.base import ModelSpec
from openvmr.grounding.networks.layers import proposal_grid
from openvmr.grounding.networks.paper import assign_labels
from openvmr.grounding.recipes import NETWORKS, make_recipe

ROWS, LENGTHS = 16, (1, 2, 4)


def build(**changes):
    torch.manual_seed(0)
    name, settings = make_recipe("paper", changes={"width": 8, **changes})
    return NETWORKS[name](settings, ModelSpec(6, "sentence", 6, 5, ROWS, LENGTHS, 2.0, None, None, 60.0))


def propose(network, rows):
    spans = proposal_grid(ROWS, LENGTHS, True, rows.device)[:, None]
    return network.head(rows, spans, torch.ones(rows.shape[1:]), None, None)


def test_a_row_decides_the_score_and_offsets_of_the_proposals_centred_on_it_and_no_others():
    network, rows = build(), torch.randn(ROWS, 2, 8)
    torch.nn.init.normal_(network.head.shifts.weight)
    before = propose(network, rows)
    rows[5, 1] += 1
    after = propose(network, rows)
    moved = before.logits != after.logits
    assert not moved[0].any() and after.spans[moved].tolist() == [[5, 6], [5, 7], [4, 8]]
    assert torch.equal((before.shifts != after.shifts).all(2), moved)
    assert len(after.logits[moved].unique()) == len(after.shifts[moved].unique(dim=0)) == len(LENGTHS)


@pytest.mark.parametrize("negatives", ["overlap", "score"])
def test_the_negatives_are_as_many_as_the_positives_and_have_the_least(negatives):
    network, labels = build(negatives=negatives), torch.tensor([[[4.0, 8.0]], [[10.0, 12.0]]])
    proposals = propose(network, torch.randn(ROWS, 2, 8))
    (slopes,) = torch.autograd.grad(network.losses(proposals, None, labels)["bce"], proposals.logits)
    iou, raised, lowered = assign_labels(proposals, labels)[0], slopes < 0, slopes > 0
    assert torch.equal(raised, iou >= 0.5) and lowered.sum() == raised.sum()
    lowest = bool(proposals.logits[lowered].max() < proposals.logits[slopes == 0].min())
    assert lowest if negatives == "score" else not lowest and not iou[lowered].any()


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_fine_tuning_a_version_1_model_keeps_its_network(recipe):
    start = TrainedModel.load(Path(__file__).with_name("checkpoint_v1_paper"))
    assert _choose_recipe(recipe, None, {}, start, paired=False)[0] == "paper"


def test_a_new_model_is_fine_tuned_under_the_recipes_name(make_planted, tmp_path):
    data = make_planted(tmp_path, videos=(6, 2, 1))
    settings = {"epochs": 1, "least_steps": 1, "width": 8, "ika": False}
    options = {"recipe": "paper", "settings": settings, "text_features": data.text, "val": data.val}
    openvmr.train(data.train, data.features, tmp_path / "first", **options)
    openvmr.train(data.train, data.features, tmp_path / "second", init=tmp_path / "first", **options)
    assert TrainedModel.load(tmp_path / "second").name == "anchored"
