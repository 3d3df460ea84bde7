import pytest
import torch

from openvmr.grounding.fitting.familiarity import boundary_loss
from openvmr.grounding.networks.base import ModelSpec
from openvmr.grounding.networks.layers import proposal_grid
from openvmr.grounding.networks.paired import Prior
from openvmr.grounding.networks.paper import assign_labels, matching_loss
from openvmr.grounding.queries import Text, join_queries
from openvmr.grounding.recipes import NETWORKS, make_recipe
from openvmr.grounding.videos import join_clips, make_clip

CPU = torch.device("cpu")


def build(name, **changes):
    torch.manual_seed(0)
    name, recipe = make_recipe(name, changes=changes, paired=name == "paired")
    rows = 0 if name == "paired" else 16
    spec = ModelSpec(6, "paired" if name == "paired" else "sentence", 6, 5, rows, (1, 2, 4), 2.0, None, None, 60.0)
    return recipe, spec, NETWORKS[name](recipe, spec).eval()


def inputs(recipe, spec, *lengths):
    clips, texts, priors = [], [], []
    for rows in lengths:
        torch.manual_seed(rows)
        clips.append(make_clip(torch.randn(rows, 6), 2.0 * rows, spec.rows))
        texts.append(Text(torch.randn(6), rows, torch.randn(rows, 5).clone))
        spans = torch.tensor([[0, 1], [3, 9]])[: 1 + (rows >= 9)]
        priors += [Prior(torch.rand(rows), spans, torch.tensor([-1.0, 2.0])[: len(spans)], torch.tensor(2.0))]
    asked = join_queries(texts, range(len(texts)), priors if spec.text == "paired" else [], words=True, device=CPU)
    return join_clips(clips), asked


@pytest.mark.parametrize("name", ["default-0.1", "paper", "paired"])
@pytest.mark.parametrize("rows", [1, 7])
def test_an_answer_does_not_depend_on_the_rest_of_the_batch(name, rows):
    recipe, spec, network = build(name)
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    answers = []
    for lengths in ((rows,), (rows, 30)):
        clips, queries = inputs(recipe, spec, *lengths)
        answers.append([part[0, :1] for part in network(clips, queries).best(clips.lengths, 0.5, 5)])
    torch.testing.assert_close(*answers, atol=1e-4, rtol=1e-4)


def test_a_paired_network_starts_as_the_untrained_search():
    recipe, spec, network = build("paired")
    clips, queries = inputs(recipe, spec, 30)
    spans, logits = network(clips, queries).best(clips.lengths, recipe.nms, 2)
    assert (spans.tolist(), logits.tolist()) == ([[[3, 9], [0, 1]]], [[2, -1]])


@pytest.mark.parametrize("name", ["default-0.1", "paper", "paired"])
@pytest.mark.parametrize("label", ["whole", "absent"])
def test_losses_and_gradients_are_finite_with_no_background_or_no_moment(name, label):
    recipe, spec, network = build(name)
    clips, queries = inputs(recipe, spec, 1, 6)
    labels = torch.stack([torch.zeros(2), clips.lengths * (label == "whole")], 1)[:, None]
    with torch.autocast("cpu", torch.bfloat16):
        losses = network.losses(network.train()(clips, queries), queries, labels)
    losses["loss"].backward()
    assert all(loss.isfinite() for loss in losses.values())
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_the_best_proposal_is_positive_however_poor():
    recipe, spec, network = build("paper")
    proposals = network(*inputs(recipe, spec, 8))
    iou, _, positive = assign_labels(proposals, torch.tensor([[[5.2, 5.3]]]))
    assert proposals.spans[positive].tolist() == [[5, 6]] and iou.max() < 0.5


@pytest.mark.parametrize(("rows", "lengths", "count"), [(64, (1, 2, 3, 5, 8, 64), 384), (200, (4, 9, 30, 90), 800)])
def test_the_papers_proposal_counts(rows, lengths, count):
    grid = proposal_grid(rows, lengths, True, CPU)
    assert len(grid) == count and grid.min() == 0 and grid.max() == rows and (grid.diff() > 0).all()


def test_the_boundary_loss_by_hand():
    familiar = torch.tensor([-2.0, 2.0])  # Scaled by 20 about -2: -0.5 and -0.3, with their median boundary at -0.4.
    assert boundary_loss(familiar, torch.tensor([0.0, -4.0, -99.0]), 50, 0.04) == pytest.approx(0.1 + 0.04)


def test_matching_leaves_out_absent_queries():
    match, video = torch.tensor([[0.2, 0.0], [0.2, 0.0], [0.0, 9.0]]), torch.zeros(3, dtype=torch.int64)
    loss = matching_loss(match, video, torch.tensor([True, True, False]), 0.2)
    assert loss == pytest.approx(torch.tensor(-1.0).exp().log1p())
