"""Moments of a few seconds in videos of an hour."""

import h5py
import numpy as np
import pytest

import openvmr
from benchmarks.training.long import plant_films, train_and_test
from openvmr.common.timeline import Timeline
from openvmr.formats.annotations.moments import Annotation
from openvmr.grounding.fitting.pieces import in_pieces, piece_seconds


def test_the_default_recipe_keeps_them(tmp_path):
    """A run this short need not tell a film's twelve moments apart, but its ten windows must be as short and exact."""
    plant_films(tmp_path, 8, rate=1, width=64)
    assert train_and_test(tmp_path, "default", {"epochs": 2, "batch_size": 32, "ika": False})["R10@0.5"] > 50


@pytest.mark.parametrize("name", ["folder", "store.h5"])
def test_a_piece_holds_the_rows_that_its_label_names(tmp_path, name):
    video, starts = Timeline(7200, 3600, 0.5, 1.5), [0.5, 3595.5, *np.random.default_rng(0).integers(1, 3590, 50)]
    centres = video.to_seconds(np.arange(7200) + 0.5)[:, None]
    (tmp_path / "folder").mkdir()
    np.save(tmp_path / "folder/a.npy", centres)
    with h5py.File(tmp_path / "store.h5", "w") as file:
        file["a"] = centres
    rows = [Annotation(qid, "a", f"q{qid}", 3600, ((start, start + 4),), True) for qid, start in enumerate(starts)]
    seconds = piece_seconds(rows, {"a": video}, 64)
    absent = Annotation("none", "a", "q", 3600, (), False)
    (asked, (negative,)), store, times = in_pieces(
        [rows, [absent]], openvmr.FeatureStore(tmp_path / name), {"a": video}, seconds
    )
    assert negative.present is False and len(store[negative.vid]) == times[negative.vid].rows == 85
    assert len(asked) > 2 * len(rows)
    for row in asked[len(rows) :]:
        assert row.present is False and not (abs(store[row.vid] - starts[row.qid] - 2) < 2).any()
    for start, row in zip(starts, asked, strict=False):
        first, end = times[row.vid].to_rows(np.array(row.windows[0])).round().astype(int)
        assert store[row.vid][first:end, 0].tolist() == (start + 0.25 + 0.5 * np.arange(8)).tolist()


@pytest.mark.parametrize(
    ("video", "end"), [(Timeline(300, 150), 4), (Timeline(60, 3600), 4), (Timeline(7200, 3600), 90)]
)
def test_videos_stay_whole_where_resampling_loses_nothing_of_note(video, end):
    assert piece_seconds([Annotation(0, "a", "q", None, ((0, end),), True)], {"a": video}, 64) is None
