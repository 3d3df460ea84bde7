"""The evaluator against its definition, written out as loops."""

import json
import math
import random

import numpy as np
import pytest

import openvmr
from openvmr.metrics.action_plots import detection_rate_curve

KNOWN = ["a", "b", "c"]


def tiou(a, b):
    shared = max(0, min(a[1], b[1]) - max(a[0], b[0]))
    return shared / (a[1] - a[0] + b[1] - b[0] - shared) if shared else 0


def greedy(found, truth, threshold):
    free = list(truth)
    for one in sorted(found, key=lambda one: -one["score"]):
        offers = [other for other in free if other["vid"] == one["vid"]]
        best = max(offers, key=lambda other: tiou(one["segment"], other["segment"]), default=None)
        if best is None or tiou(one["segment"], best["segment"]) < threshold:
            yield one, None
        else:
            free.remove(best)
            yield one, best


def by_definition(found, truth, threshold, unknown_score):
    precisions = []
    for label in KNOWN:
        if own := [one for one in truth if one["label"] == label]:
            hits = [
                best is not None for _, best in greedy([one for one in found if one["label"] == label], own, threshold)
            ]
            precision = [sum(hits[: rank + 1]) / (rank + 1) for rank in range(len(hits))]
            precisions.append(sum(max(precision[rank:]) for rank, hit in enumerate(hits) if hit) / len(own))
    pairs = [(unknown_score(one), one["label"], best["label"]) for one, best in greedy(found, truth, threshold) if best]
    known = [score for score, _, true in pairs if true in KNOWN]
    unknown = sorted((score for score, _, true in pairs if true not in KNOWN), reverse=True)
    result = {"map": np.mean(precisions) if precisions else None, "n_known": len(known), "n_unknown": len(unknown)}
    if not known or not unknown:
        return result | dict.fromkeys(("far95", "auroc", "aupr", "osdr"))

    def area(scores):
        return sum((i < j) + (i == j) / 2 for i in scores for j in unknown) / len(known) / len(unknown)

    return result | {
        "far95": np.mean([score >= unknown[math.ceil(95 * len(unknown) / 100) - 1] for score in known]),
        "auroc": area(known),
        "aupr": np.mean([sum(o >= j for o in unknown) / sum(o >= j for o in known + unknown) for j in unknown]),
        "osdr": area([score for score, said, true in pairs if said == true]),
    }


def write_files(folder, truth, found, videos=("v",)):
    database = {vid: {"subset": "test", "annotations": [a for a in truth if a["vid"] == vid]} for vid in videos}
    results = {vid: [one for one in found if one["vid"] == vid] for vid in dict.fromkeys(one["vid"] for one in found)}
    (folder / "truth.json").write_text(json.dumps({"database": database}))
    (folder / "found.json").write_text(json.dumps({"results": results}))
    return folder / "truth.json", folder / "found.json"


@pytest.mark.parametrize("seed", range(40))
def test_random_files_full_of_ties(seed, tmp_path):
    draw = random.Random(seed)

    def some(videos, labels, most):
        starts = [(vid, draw.randrange(12)) for vid in videos for _ in range(draw.randrange(most))]
        return [{"vid": v, "label": draw.choice(labels), "segment": [s, s + draw.randint(1, 6)]} for v, s in starts]

    truth = some("uvwx", [*KNOWN[: draw.randrange(4)], "y", "z"], draw.choice([2, 20]))
    found = [
        one | {"score": draw.randrange(5) / 4, "uncertainty": draw.randrange(5) / 4} for one in some("wvuq", KNOWN, 30)
    ]
    kind, score = draw.choice(
        [("uncertainty", lambda one: one["uncertainty"]), ("confidence", lambda one: 1 - one["score"])]
    )
    tious = [0.5, 0.1, 1.0, 0.0][: draw.randint(1, 4)]
    metrics = openvmr.evaluate_actions(*write_files(tmp_path, truth, found, "uvwx"), KNOWN, tious=tious, ood_score=kind)
    rows = [by_definition([one for one in found if one["vid"] != "q"], truth, threshold, score) for threshold in tious]
    for name in rows[0]:
        values = [row[name] for row in rows]
        assert metrics[name] == pytest.approx(values, abs=1e-12), name
        assert metrics["mean"][name] == pytest.approx(None if None in values else np.mean(values))


@pytest.fixture
def by_hand(tmp_path):
    """Two knowns (one misnamed) and an unknown are found, and a third known is missed."""
    truth = [{"vid": "v", "label": label, "segment": [10 * at, 10 * at + 8]} for at, label in enumerate("aaza")]
    said = zip(truth, "aba", (0.1, 0.7, 0.5), strict=False)
    found = [one | {"label": label, "score": 1 - doubt, "uncertainty": doubt} for one, label, doubt in said]
    (tmp_path / "known.txt").write_text("a\nb\n")
    annotations, predictions = write_files(tmp_path, truth, found)
    return (
        "actions",
        "evaluate",
        "--annotations",
        annotations,
        "--predictions",
        predictions,
        "--known",
        tmp_path / "known.txt",
    )


def test_table_and_plots(by_hand, command, tmp_path):
    status, output, _ = command(*by_hand, "--tiou", "0.5", "--plots", tmp_path / "plots")
    assert status == 0
    assert output.splitlines()[1].split() == ["0.5", "33.33", "50.00", "50.00", "50.00", "50.00", "2", "1"]
    assert {file.stem for file in (tmp_path / "plots").iterdir()} == {"uncertainty", "actionness", "detection_rate"}


def test_the_curve_encloses_the_detection_rate():
    accepted, correct = detection_rate_curve(np.array([0.1, 0.2, 0.3, 0.4]), np.array([0, -1, 0, 1]), np.zeros(4))
    assert np.diff(accepted) @ (correct[1:] + correct[:-1]) / 2 == pytest.approx(1 / 3)
    assert (accepted[-1], correct[-1]) == pytest.approx((1, 2 / 3))


def test_no_predictions_score_nothing(by_hand, command, tmp_path):
    (tmp_path / "found.json").write_text('{"results": {}}')
    status, output, errors = command(*by_hand, "--json", "--plots", tmp_path / "plots")
    assert (status, json.loads(output)["mean"]["map"], json.loads(output)["mean"]["auroc"]) == (0, 0, None)
    assert "1 of 1 videos have no predictions" in errors


def test_ids_may_differ_by_folder_and_extension(by_hand, command, tmp_path):
    clean, file = command(*by_hand)[1], tmp_path / "found.json"
    file.write_text(file.read_text().replace('{"v":', '{"day1/v.mp4":'))
    assert command(*by_hand)[1] == clean


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ('"label": "b"', '"label": "B"', [], "'B' is not one of the known classes (the closest is 'b')"),
        ('"score": 0.9', '"score": NaN', [], "video 'v': score should be a finite number"),
        ('"results"', '"result"', [], "the field 'results' is missing"),
        ("", "", ["--subset", "val"], "no video in the subset 'val'"),
        ("", "", ["--tiou", "30,50"], "each from 0 to 1"),
        ("", "", ["--ood-score", "doubt"], "Choose from: uncertainty, confidence"),
    ],
)
def test_errors(by_hand, command, tmp_path, old, new, options, message):
    (tmp_path / "found.json").write_text((tmp_path / "found.json").read_text().replace(old, new))
    status, output, errors = command(*by_hand, *options)
    assert (status, output) == (2, "") and message in errors
