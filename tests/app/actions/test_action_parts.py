"""The network, its targets and its decoding against plain statements of each."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from openvmr.actions import decoding
from openvmr.actions.evidence import ImportanceBalance, beliefs, iou_calibration
from openvmr.actions.losses import actionness_loss, assign_targets, detection_losses
from openvmr.actions.model import ActionModel, ActionSpec
from openvmr.actions.network import Detector
from openvmr.actions.openmax import OpenMax, fit_weibull
from openvmr.actions.pooling import range_max
from openvmr.actions.predict import main_actions
from openvmr.actions.recipe import make_action_recipe, scaled_to
from openvmr.actions.windows import training_windows, window_starts
from openvmr.common.errors import OpenVMRError
from openvmr.common.timeline import Timeline
from openvmr.formats.detections import Detections


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_range_max_and_its_gradient():
    rows, ranges = torch.rand(70, 5, requires_grad=True), torch.randint(70, (200, 2)).sort().values
    expected, weights = torch.stack([rows[first : last + 1].amax(0) for first, last in ranges]), torch.randn(200, 5)
    assert torch.equal(range_max(rows, ranges), expected) and torch.equal(range_max(rows.detach(), ranges), expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, rows, weights) for x in (range_max(rows, ranges), expected)))


def test_levels_in_one_sequence_equal_levels_one_at_a_time():
    detector, rows = Detector(5, 16, 64, 4, logits=3, actionness=True), torch.randn(2, 64, 5)
    detector.location.coarse_head.bias.data.fill_(3)
    outputs, level, first = detector(rows), detector.stem(rows.mT), 0
    for depth, stride in enumerate((4, 8, 16, 32)):
        level = detector.pyramid[depth - 1](level) if depth else level
        size = level.shape[2]
        located, tower = (side.tower[1](side.tower[0](level)) for side in (detector.location, detector.category))
        offsets, pooled = detector.location.coarse_head(located).mT.exp(), []
        for window, position in np.ndindex(2, size):
            left, right = (offsets[window, position] / stride).tolist()
            start, end, near, far = (
                position - left,
                position + right,
                max(1, (left + right) / 10),
                max(1, (left + right) / 4),
            )
            a, b, c, d = (min(max(round(x), 0), size - 1) for x in (start - near, start + far, end - far, end + near))
            own = tower[window]
            pooled.append(torch.cat([own[:, position], own[:, a : b + 1].amax(1), own[:, c : d + 1].amax(1)]))
        refined = detector.category.refined_head(detector.category.reduce(torch.stack(pooled).view(2, size, -1).mT).mT)
        here, first = slice(first, first + size), first + size
        assert detector.anchors[here].tolist() == [(position + 0.5) * stride for position in range(size)]
        torch.testing.assert_close(outputs.offsets[:, here], offsets, rtol=1e-4, atol=1e-4)
        torch.testing.assert_close(outputs.refined.logits[:, here], refined[..., :3], rtol=1e-4, atol=1e-4)
    assert first == len(detector.anchors)


def test_an_anchor_takes_the_shortest_action_around_it():
    segments, labels = torch.tensor([[[0.0, 10.0], [2.0, 6.0], [0.0, 0.0]]]), torch.tensor([[1, 2, 0]])
    targets = assign_targets(
        torch.tensor([1.0, 6.0, 11.0]), torch.tensor([[[1.0, 9], [1, 0], [3, 1]]]), segments, labels
    )
    assert (targets.coarse.tolist(), targets.refined.tolist()) == ([[True, True, False]], [[True, False, False]])
    assert (targets.labels[0, :2].tolist(), targets.offsets[0, :2].tolist()) == ([1, 2], [[1, 9], [4, 0]])
    assert targets.tiou[0].tolist() == pytest.approx([1, 1 / 4, 2 / 12])


@pytest.mark.parametrize(
    ("positives", "rho", "negatives"), [(4, 1, 3), (14, 1, 5), (14, 0.5, 2), (1, 1, 19), (0, 1, 20)]
)
def test_the_lowest_unlabelled_anchors_are_the_negatives(positives, rho, negatives):
    logits = torch.linspace(1, -1, 20, requires_grad=True)
    actionness_loss(logits, torch.arange(20) < positives, rho).backward()
    assert logits.grad.sign().tolist() == [-1] * positives + [0] * (20 - positives - negatives) + [1] * negatives


def test_calibration_is_the_cross_entropy_of_certainty():
    logits, tiou = 4 * torch.randn(30, 4, dtype=torch.float64), torch.rand(30, dtype=torch.float64)
    expected = F.binary_cross_entropy(1 - beliefs(logits)[1], tiou.clamp(min=1e-3))
    torch.testing.assert_close(iou_calibration(logits, tiou), expected)


def test_importance_moves_only_in_bins_with_members():
    balance, alpha = ImportanceBalance(0.5), math.exp(2) + 1
    importance = 2 * (2 / (alpha + 2) - 1 / alpha)
    assert balance(torch.tensor([[2.0, 0.0]]), torch.tensor([0])).item() == pytest.approx((1 + importance) / 2)
    assert (balance.importance != 1).nonzero().tolist() == [[3]]
    assert len(balance(torch.zeros(0, 2), torch.zeros(0, dtype=torch.int64))) == 0


@pytest.mark.parametrize(
    ("settings", "coarse"),
    [
        ({}, math.log(3)),
        ({"actionness": False}, math.log(4) * 14 / 8),
        ({"method": "edl"}, math.log(4) * 14 / 8),
        ({"method": "softmax"}, math.log(4) * 0.75**2 * (0.75 * 8 + 0.25 * 6) / 8),
    ],
)
def test_the_configured_class_loss_is_the_one_used(settings, coarse):
    """With logits of 0, and 8 of the 14 anchors inside the action."""
    recipe = make_action_recipe({"width": 8, "window": 8, "first_stride": 1} | settings)
    model = ActionModel(recipe, ActionSpec(("a", "b", "c"), 2))
    model.detector.category.coarse_head.weight.data.zero_()
    outputs = model([torch.randn(8, 2)])
    targets = assign_targets(model.detector.anchors, outputs.offsets, torch.tensor([[[0, 4.6]]]), torch.tensor([[1]]))
    terms = detection_losses(outputs, targets, recipe)
    assert terms["cls_coarse"].item() == pytest.approx(coarse, rel=1e-4)
    assert ("iouc" in terms, "act_coarse" in terms) == ("method" not in settings, not settings)


def test_weibull_fit_recovers_its_parameters():
    samples = torch.distributions.Weibull(2.0, 5.0).sample((5000,)).double()
    assert fit_weibull(samples.log()) == pytest.approx((5, math.log(2)), rel=0.03)


def test_openmax_doubts_strays_but_not_a_class_without_a_tail():
    features, labels = 0.1 * torch.randn(51, 2) + torch.tensor([1.0, 0]), torch.tensor([0] * 50 + [1])
    openmax = OpenMax(3, 2)
    openmax.fit(lambda: zip(features.split(8), labels.split(8), strict=True))
    asked = torch.tensor([[1.0, 0], [0, 1], [0, 1], [0, 1]])
    near, far, single, unseen = openmax.strangeness(asked, torch.tensor([0, 0, 1, 2])).tolist()
    assert near < 0.3 and (far, single, unseen) == (1, 0, 0)


def test_windows_hold_a_whole_action_and_clip_the_others():
    assert (window_starts(600, 256, 0.5), window_starts(100, 256, 0.5)) == ([0, 128, 256, 344], [0])
    actions = {"v": (np.array([[10.0, 50], [240, 270], [250, 330]]), np.array([0, 1, 2]))}
    windows = training_windows(actions, {"v": Timeline(600, 600)}, 256)
    assert [window.start for window in windows] == list(range(0, 241, 30))
    assert (windows[0].segments.tolist(), windows[0].labels.tolist()) == ([[10, 50], [240, 256]], [0, 1])


@pytest.mark.parametrize(
    ("lengths", "sizes"),
    [([20, 35, 200], (256, 4)), ([0.5, 2, 9], (64, 1)), ([8, 8, 900], (1024, 1)), ([1e6], (8192, 2048))],
)
def test_sizes_follow_the_actions(lengths, sizes):
    recipe = scaled_to(make_action_recipe(), np.array(lengths))
    assert (recipe.window, recipe.first_stride) == sizes


@pytest.mark.parametrize(
    "settings", [{"window": 100}, {"window": 8, "first_stride": 4}, {"method": "edl", "mib": True}, {"method": "svm"}]
)
def test_impossible_settings(settings):
    with pytest.raises(OpenVMRError, match=list(settings)[-1]):
        make_action_recipe(settings)


@pytest.mark.parametrize("most", [5000, 3])
def test_suppression_is_soft_nms_within_each_class(most, monkeypatch):
    monkeypatch.setattr(decoding, "MOST_PER_CLASS", most)
    segments, scores = (40 * torch.rand(60, 2)).sort().values, torch.rand(60, 3) ** 4 * torch.tensor([1, 0, 1])
    decoded = decoding.Decoded(segments, scores, torch.arange(60.0), torch.rand(60), torch.rand(60) > 0.2)
    expected = []
    for label in range(3):
        left = {i: float(scores[i, label]) for i in range(60) if decoded.action[i] and scores[i, label] > 0.01}
        for _ in range(most):
            if left:
                expected.append((left.pop(best := max(left, key=left.get)), label, best))
                shared = (segments[:, 1].minimum(segments[best, 1]) - segments[:, 0].maximum(segments[best, 0])).relu()
                decay = (
                    (-((shared / (segments.diff()[:, 0] + segments[best].diff() - shared)) ** 2) / 0.5).exp().tolist()
                )
                left = {i: score * decay[i] for i, score in left.items() if score * decay[i] >= 0.001}
    found = decoding.suppress(decoded, "abc")
    np.testing.assert_allclose(np.c_[found.scores, found.labels, found.uncertainty], sorted(expected)[::-1], rtol=1e-4)
    assert len(decoding.suppress(decoded._replace(action=torch.zeros(60, dtype=torch.bool)), "abc")) == 0


def test_main_actions_drop_copies_parts_and_faint_ones():
    segments = np.array([[20, 40], [21, 41], [25, 27], [2, 22], [50, 60.0]])
    found = Detections(("a",), np.zeros(5, int), segments, np.array([0.9, 0.5, 0.4, 0.3, 0.002]), *np.zeros((2, 5)))
    assert main_actions(found).segments.tolist() == [[2, 22], [20, 40]]
