"""Every part of the method against the outputs of its authors' code on seeded inputs."""

import json

import numpy as np
import pytest
import torch

from openvmr.actions.decoding import decode, suppress
from openvmr.actions.evidence import ImportanceBalance, beliefs, evidential_losses, iou_calibration
from openvmr.actions.losses import actionness_loss, assign_targets, detection_losses, focal_losses, offset_tiou
from openvmr.actions.network import Outputs, Stage
from openvmr.actions.openmax import OpenMax
from openvmr.actions.recipe import make_action_recipe
from openvmr.common.timeline import Timeline

HEADS = ("offsets", "delta", "quality", "logits_coarse", "act_coarse", "logits_refined", "act_refined")


@pytest.fixture
def cases(shared):
    def read(name):
        found = json.loads((shared / "golden" / "opental" / f"{name}.json").read_text())["cases"]
        assert found
        return [(case["inputs"], case["expected"]) for case in found]

    return read


def leaf(values):
    return torch.tensor(values, dtype=torch.float32, requires_grad=True)


def close(actual, expected, atol=1e-5, rtol=1e-4):
    np.testing.assert_allclose(torch.as_tensor(actual).detach().numpy(), expected, rtol=rtol, atol=atol)


def check_loss(loss, logits, expected, gradient="grad_logits"):
    close(loss, expected["loss"])
    close(torch.autograd.grad(loss, logits)[0], expected[gradient])


def as_outputs(heads):
    offsets, delta, quality, *stages = (heads[name] for name in HEADS)
    return Outputs(offsets, delta, quality, Stage(*stages[:2]), Stage(*stages[2:]))


def test_evidence(cases):
    for given, expected in cases("edl"):
        logits = leaf(given["logits"])
        probabilities, uncertainty = beliefs(logits)
        close(probabilities, expected["prob"])
        close(uncertainty, expected["uncertainty"])
        check_loss(evidential_losses(logits, torch.tensor(given["labels"])).mean(), logits, expected)


def test_importance_balance(cases):
    for given, expected in cases("mib_edl"):
        balance = ImportanceBalance(given["momentum"], given["bins"])
        for step, after in zip(given["steps"], expected["steps"], strict=True):
            logits, labels = leaf(step["logits"]), torch.tensor(step["labels"])
            weights = balance(logits, labels) if step["epoch"] >= given["start_epoch"] else 1
            check_loss((weights * evidential_losses(logits, labels)).mean(), logits, after)
            close(balance.importance, after["state_after"])


def test_actionness(cases):
    for given, expected in cases("actionness"):
        logits, positive = leaf(given["logits"]), torch.tensor(given["positive"]).bool()
        used = torch.autograd.grad(actionness_loss(logits, positive), logits)[0] != 0
        assert (used & ~positive).nonzero()[:, 0].tolist() == expected["negatives"]
        check_loss(actionness_loss(logits, positive), logits, expected)


def test_iou_calibration(cases):
    for given, expected in cases("iou_calibration"):
        logits = leaf(given["logits"])
        check_loss(iou_calibration(logits, torch.tensor(given["tiou"])), logits, expected)


def test_tiou_loss(cases):
    for given, expected in cases("tiou_loss"):
        offsets = leaf(given["pred"])
        tiou = offset_tiou(offsets, torch.tensor(given["target"]))
        close(tiou, expected["tiou"])
        check_loss((1 - tiou).mean(), offsets, expected, "grad_pred")


def test_focal_loss(cases):
    for given, expected in cases("focal"):
        logits, labels = leaf(given["logits"]), torch.tensor(given["labels"])
        check_loss(focal_losses(logits, labels).sum() / (labels > 0).sum(), logits, expected)


def test_total_loss(cases):
    recipe = make_action_recipe({"epochs": 25, "class_weight": 10, "location_weight": 1, "rho": 1})
    for given, expected in cases("total_loss"):
        heads, actions = {name: leaf([given[name]]) for name in HEADS}, torch.tensor([given["actions"]])
        targets = assign_targets(
            torch.tensor(given["anchors"]), heads["offsets"], actions[..., :2], actions[..., 2].long()
        )
        balance = ImportanceBalance()
        terms = detection_losses(
            as_outputs(heads), targets, recipe, balance if given["epoch"] >= recipe.mib_start else None
        )
        total = terms.pop("loss")
        total.backward()
        close(targets.tiou[0], expected["tiou"])
        assert terms.keys() == expected["terms"].keys()
        close(torch.stack([terms[name] for name in expected["terms"]]), list(expected["terms"].values()))
        close(total, expected["total"])
        close(balance.importance, expected["state_after"])
        for name, gradient in expected["grad_total"].items():
            close(heads[name].grad[0], gradient)


def test_inference(cases):
    for given, expected in cases("inference"):
        heads = {name: torch.tensor([window[name] for window in given["windows"]]) for name in HEADS}
        starts = torch.tensor([window["start"] for window in given["windows"]])
        rows = int(starts.max()) + given["window"]
        timeline = Timeline(rows, rows / given["fps"])
        decoded = decode(as_outputs(heads), torch.tensor(given["anchors"]), starts, given["window"], timeline)
        for name in ("segments", "scores", "uncertainty", "actionness"):
            close(getattr(decoded, name), np.concatenate([window[name] for window in expected["windows"]]))
        found = suppress(decoded, [str(label) for label in range(decoded.scores.shape[1])])
        columns = found.labels, found.scores, found.segments, found.uncertainty, found.actionness
        for name, column in zip(("label", "score", "segment", "uncertainty", "actionness"), columns, strict=True):
            close(column, [one[name] for one in expected["detections"]])


def test_openmax(cases):
    for given, expected in cases("openmax"):
        trained, features = torch.tensor(given["train_features"]), torch.tensor(given["features"])
        classes = torch.arange(len(trained))
        openmax = OpenMax(len(trained), trained.shape[2])
        openmax.fit(lambda: [(own, label.expand(len(own))) for own, label in zip(trained, classes, strict=True)])  # noqa: B023
        close(openmax.distance(features[:, None], classes), expected["distance"])
        close(openmax.strangeness(features[:, None], classes), expected["cdf"], atol=1e-3, rtol=0)
        close(openmax(torch.tensor(given["logits"]), features), expected["prob"], atol=1e-3, rtol=0)


def test_evaluator(cases, command, tmp_path):
    for given, expected in cases("evaluator"):
        arguments = ["--subset", given["subset"], "--ood-score", given["ood_score"]]
        for flag, name in (("annotations", "ground_truth"), ("predictions", "predictions"), ("known", "known_classes")):
            (tmp_path / name).write_text(json.dumps(given[name]))
            arguments += [f"--{flag}", tmp_path / name]
        tious = ",".join(map(str, given["tiou_thresholds"]))
        status, output, _ = command("actions", "evaluate", *arguments, "--tiou", tious, "--json")
        assert status == 0
        for name, values in expected.items():
            assert json.loads(output)[name] == pytest.approx(values, abs=1e-6), name
