"""Saliency labels, their place among the rows, and QVHighlights' highlight metrics."""

import json

import numpy as np
import pytest

import openvmr
from openvmr.common.timeline import Timeline
from openvmr.formats.annotations.saliency import Saliency, clip_scores
from openvmr.metrics.highlights import NAMES

ROW = {"qid": 1, "vid": "a", "query": "a dog", "duration": 8, "relevant_windows": [[2, 6]]}
RATED = ROW | {"relevant_clip_ids": [1, 2], "saliency_scores": [[4, 2], [3, 1]]}
FOUND = {"qid": 1, "pred_relevant_windows": [[2, 6, 1]], "pred_exist_score": 1}


def scored(tmp_path, row, found):
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    metrics = openvmr.evaluate(tmp_path / "rows.jsonl", [found])
    return [metrics[name] for name in NAMES]


def test_moment_detrs_published_figures(shared):
    folder = shared / "data/predictions/moment_detr"
    published = json.loads((folder / "sample_val_preds_metrics_raw.json").read_text())["brief"]
    (labels,) = (shared / "data/annotations/qvhighlights").glob("*val*")
    metrics = openvmr.evaluate(labels, folder / "sample_val_preds.jsonl")
    assert [round(metrics[name], 2) for name in NAMES] == [published[n.replace("HL", "HL-min")] for n in NAMES]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0.5, 0.4, 0.9, 0], [(5 / 6 + 1 / 3) / 2, 1, 5 / 12, 1, 1 / 6, 0]),
        ([1, 1, 1, 1], [(1 / 2 + 1 / 4) / 2, 0, 1 / 4, 0, 1 / 8, 0]),  # Ties enter together.
        ([-1, 1], [(5 / 6 + 1) / 2, 1, 5 / 12, 1, 1 / 2, 1]),  # Missing scores are 0.
        ([0, 2, 1, 0, 3], [1, 0, 1 / 2, 0, 1 / 2, 0]),  # The best clip is past the end.
    ],
)
def test_figures_worked_by_hand(tmp_path, scores, expected):
    assert scored(tmp_path, RATED, FOUND | {"pred_saliency_scores": scores}) == pytest.approx(100 * np.array(expected))


@pytest.mark.parametrize(("row", "found"), [(RATED, FOUND), (ROW, FOUND | {"pred_saliency_scores": [1]})])
def test_highlights_are_never_left_out_in_silence(tmp_path, caplog, row, found):
    caplog.set_level("INFO", "openvmr")
    assert scored(tmp_path, row, found) == [None] * 6
    assert "Highlights are not scored" in caplog.text


@pytest.mark.parametrize(
    "bad", [{"relevant_clip_ids": [1]}, {"relevant_clip_ids": [-1, 2]}, {"saliency_scores": [[1], [1, 2]]}]
)
def test_bad_labels_are_named(tmp_path, bad):
    with pytest.raises(openvmr.OpenVMRError, match=f"line 1: .*{next(iter(bad))}"):
        scored(tmp_path, RATED | bad, FOUND)


def test_clips_and_rows_convert_by_overlap():
    marks = Saliency((1, 2), ((4, 4), (3, 1)))
    assert marks.per_row(Timeline(8, 8, 1)).tolist() == [0, 0, 1, 1, 0.5, 0.5, 0, 0]
    assert marks.per_row(Timeline(8, 8, 1), rows=2).tolist() == [0.5, 0.25]
    assert clip_scores(np.array([0, 1, 0.5]), Timeline(3, 9, 3)) == pytest.approx([0, 0.5, 1, 0.5])
    assert clip_scores(np.array([0.25, 1]), Timeline(2, 8, 2, 6)).tolist() == [0.25, 0.25, 1, 1]
