import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch

from benchmarks.annotations import write_annotations
from openvmr.formats.annotations.moments import Annotation, read_annotations
from openvmr.formats.predictions import Prediction, write_predictions
from openvmr.metrics import baselines, ranking
from openvmr.metrics.moments import moment_metrics
from openvmr_ext import temporal_iou
from tests.ext.samples import grid_spans


def cases(*triples):
    """From (labels or None for a negative, predicted windows, probability)."""
    rows = [
        Annotation(i, "v", "q", 100, tuple(labels or ()), labels is not None) for i, (labels, *_) in enumerate(triples)
    ]
    found = [
        Prediction(i, "v", "q", tuple((*window, 1 / (rank + 1)) for rank, window in enumerate(windows)), score)
        for i, (_, windows, score) in enumerate(triples)
    ]
    return rows, found


OPEN_SET = cases(([(0, 10)], [(0, 8)], 0.9), ([(0, 10)], [(0, 6)], 0.4), (None, [(0, 1)], 0.4), (None, [], 0.1))


def test_open_set_example():
    expected = {"R1@0.5": 100, "mIoU": 70, "existence-accuracy": 75, "negative-rejection": 100, "Rej-F1": 80}
    expected |= {"positive-acceptance": 50, "AUROC": 87.5, "AUPR": 250 / 3, "AUPR-absent": 250 / 3}
    expected |= {"open-set-R1@0.5": 75, "gated-R1@0.5": 50, "open-set-mIoU": 70, "positives": 2, "negatives": 2}
    metrics = moment_metrics(*OPEN_SET)
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert moment_metrics(*OPEN_SET, threshold=0.4)["positive-acceptance"] == 50


def test_one_row_with_many_labels_does_not_pad_the_others():
    many = [(index / 100, (index + 1) / 100) for index in range(5000)]
    rows, found = cases((many, many[:1], 1), *[([(0, 10)], [(0, 10)], 1)] * 999)
    tracemalloc.start()
    metrics = moment_metrics(rows, found)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert metrics["R1@0.7"] == 100 and metrics["mAP"] == pytest.approx(99.9 + 0.1 / 5000) and peak < 20e6


def test_either_moment_answers_a_sentence_that_a_sheet_gives_twice(tmp_path):
    (sheet := tmp_path / "labels.csv").write_text("video,start,end,sentence\na,1,2,a dog\na,7,8,a dog\nb,3,4,a dog")
    rows = read_annotations(sheet)
    found = [Prediction(row.qid, row.vid, row.query, ((7, 8, 0.9), (1, 2, 0.8)), 1) for row in rows]
    metrics = moment_metrics(rows, found)
    assert (metrics["R1@0.7"], metrics["mAP"]) == pytest.approx((200 / 3, 200 / 3))
    write_annotations(tmp_path / "rows.jsonl", rows)
    assert moment_metrics(read_annotations(tmp_path / "rows.jsonl"), found)["R1@0.7"] == pytest.approx(100 / 3)


def test_map_example():
    metrics = moment_metrics(*cases(([(0, 10), (20, 30)], [(0, 10), (40, 50), (20, 28)], 1)))
    assert (metrics["mAP@0.5"], metrics["mAP"], metrics["mAP-short"]) == pytest.approx((250 / 3, 220 / 3, 220 / 3))
    assert metrics["mAP-long"] is metrics["AUROC"] is metrics["negative-rejection"] is metrics["open-set-mIoU"] is None


def test_an_iou_on_the_threshold_hits_unless_strict():
    case = cases(([(0, 10)], [(0, 5)], 1))
    assert (moment_metrics(*case)["R1@0.5"], moment_metrics(*case, strict=True)["R1@0.5"]) == (100, 0)


def test_no_label_left_and_no_window_given_are_misses():
    metrics = moment_metrics(*cases(([], [(0, 5)], 1), ([(0, 5)], [], 1), ([(0, 5)], [(50, 60), (0, 5)], 1)))
    assert (metrics["R1@0.3"], metrics["mIoU"], metrics["R5@0.7"]) == pytest.approx((0, 0, 100 / 3))


def test_only_negatives():
    metrics = moment_metrics(*cases((None, [(0, 1)], 0.2)))
    assert (metrics["R1@0.5"], metrics["mAP"], metrics["negative-rejection"]) == (None, None, 100)


@pytest.mark.parametrize("seed", range(5))
def test_ranking_metrics_equal_their_definitions_under_ties(seed):
    chance = np.random.default_rng(seed)
    high, low = chance.integers(1, 8, 30), chance.integers(0, 6, 17)
    assert ranking.auroc(high, low) == pytest.approx(np.mean((high[:, None] > low) + (high[:, None] == low) / 2))
    precisions = [(high >= score).sum() / ((high >= score).sum() + (low >= score).sum()) for score in high]
    assert ranking.aupr(high, low) == pytest.approx(np.mean(precisions))


def test_calibration_error():
    assert ranking.expected_calibration_error([1, 1, 0.25, 0.25], [1, 0, 0, 0]) == pytest.approx(0.375)


def test_baselines():
    rows = [Annotation(0, "v", "q", seconds, ((0.6 * seconds, 0.8 * seconds),), True) for seconds in (10, 50)]
    assert baselines.best_fixed_window(rows, 0.95) == pytest.approx((0.6, 0.8))
    assert baselines.word_frequency_scores(["a dog", "a cat"], ["A!", "emu"]) == pytest.approx(np.log([3 / 8, 1 / 8]))
    train = np.array([[2.0, 0], [-2, 0], [0, 1], [0, -1]])
    assert baselines.mahalanobis_scores(train, train[::2], shrinkage=0) == pytest.approx([-1.5, -1.5])


def test_the_command_reports_each_file_of_negatives_and_draws(command, tmp_path):
    rows, found = OPEN_SET
    write_annotations(tmp_path / "near.jsonl", rows[:3])
    write_annotations(tmp_path / "far.jsonl", rows[3:])
    write_predictions(tmp_path / "p.jsonl", found)
    files = ["--annotations", tmp_path / "near.jsonl", "--annotations", tmp_path / "far.jsonl"]
    status, out, _ = command(
        "evaluate", *files, "--predictions", tmp_path / "p.jsonl", "--json", "--plots", tmp_path / "plots"
    )
    assert status == 0 and json.loads(out)["AUPR"] == 83.33
    assert [part["AUROC"] for part in json.loads(out)["by-negatives"].values()] == [75, 100]
    assert {path.name for path in (tmp_path / "plots").iterdir()} == {"roc.png", "calibration.png", "scores.png"}


def test_moment_detr_published_figures(command, shared):
    folder = shared / "data/predictions/moment_detr"
    labels = shared / "data/annotations/qvhighlights/highlight_val_release.jsonl"
    metrics = json.loads(
        command("evaluate", "--annotations", labels, "--predictions", folder / "sample_val_preds.jsonl", "--json")[1]
    )
    published = json.loads((folder / "sample_val_preds_metrics_raw.json").read_text())["brief"]
    for name in ("R1@0.5", "R1@0.7", "mAP", "mAP@0.5", "mAP@0.75"):
        assert metrics[name] == published[f"MR-full-{name}"]
    for length in ("short", "middle", "long"):
        assert metrics[f"mAP-{length}"] == published[f"MR-{length}-mAP"]


def test_matching_equals_taking_each_detection_in_turn():
    chance, thresholds = np.random.default_rng(0), [0.0, 0.3, 0.5, 1.0]
    for _ in range(200):
        overlaps = chance.integers(0, 7, (2, *chance.integers(0, 7, 2))) / 6
        expected = np.full((len(thresholds), *overlaps.shape[:2]), -1)
        for level, row, rank in np.ndindex(expected.shape):
            free = [label for label in range(overlaps.shape[2]) if label not in expected[level, row]]
            if (
                free
                and overlaps[row, rank, (best := max(free, key=overlaps[row, rank].__getitem__))] >= thresholds[level]
            ):
                expected[level, row, rank] = best
        assert np.array_equal(ranking.match_detections(overlaps, np.array(thresholds)[:, None]), expected)
        assert np.array_equal(ranking.match_detections(overlaps[0], 0.5), expected[2, 0])


def test_the_metrics_iou_equals_the_ops():
    a, b = (grid_spans(3, count, dtype=torch.float64) for count in (50, 40))
    assert np.array_equal(ranking.iou_matrix(a.numpy(), b.numpy()), temporal_iou(a, b).numpy())


def test_evaluating_loads_no_torch(tmp_path):
    labels, found = tmp_path / "a.jsonl", tmp_path / "p.jsonl"
    write_annotations(labels, OPEN_SET[0])
    write_predictions(found, OPEN_SET[1])
    program = "import sys, openvmr.cli; openvmr.evaluate_actions; sys.exit(openvmr.cli.run() or 'torch' in sys.modules)"
    command = [sys.executable, "-c", program, "evaluate", "--annotations", labels, "--predictions", found]
    assert b"mIoU" in subprocess.check_output(command)
