import numpy as np
import pytest
import torch

from openvmr import OpenVMRError
from openvmr.common.timeline import Timeline
from openvmr.formats.annotations.moments import Annotation
from openvmr.formats.datasets import make_timelines
from openvmr.formats.stores.features import FeatureStore
from openvmr.grounding import videos as clips
from openvmr.grounding.queries import draw_negatives


@pytest.mark.parametrize(
    ("stride", "window", "rows"), [(3, None, [2, 3]), (None, None, [2.4, 3.6]), (3, 6, [1.5, 2.5])]
)
def test_seconds_to_rows_and_back(stride, window, rows):
    timeline = Timeline(4, 10.0, stride, window)
    converted = timeline.to_rows(np.array([6.0, 9.0]))
    assert converted == pytest.approx(rows)
    assert timeline.to_seconds(torch.from_numpy(converted)).tolist() == pytest.approx([6, 9])
    assert timeline.to_seconds(np.array([4.0])) == 10


def test_durations_come_from_the_stride_and_never_from_labels(tmp_path, caplog):
    caplog.set_level("WARNING", "openvmr")
    np.save(tmp_path / "a.npy", np.ones((10, 2)))
    assert make_timelines(FeatureStore(tmp_path, stride=2), {"a": None}) == ({"a": Timeline(10, 20, 2)}, 2)
    assert not caplog.text
    assert make_timelines(FeatureStore(tmp_path, stride=2), {"a": 7})[0]["a"].rows == 4
    assert "10 rows for 7 s" in caplog.text
    with pytest.raises(OpenVMRError, match="`durations`"):
        make_timelines(FeatureStore(tmp_path), {"a": None})


@pytest.mark.parametrize(("old", "new"), [(1, 4), (7, 3), (3, 7), (1001, 64)])
def test_resampling_gives_every_row_its_share(old, new):
    features = torch.randn(old, 3, generator=torch.Generator().manual_seed(0))
    expected = features.repeat_interleave(new, 0).reshape(new, old, 3).mean(1)
    torch.testing.assert_close(clips.resample(features, new), expected)


def test_the_cache_forgets_clips_past_its_budget(tmp_path, monkeypatch):
    monkeypatch.setattr("openvmr.training.batches.CACHE_BYTES", 2 * 4 * 2 * 4)
    for vid in "abc":
        np.save(tmp_path / f"{vid}.npy", np.ones((4, 2)))
    cache = clips.clip_cache(FeatureStore(tmp_path), dict.fromkeys("abc", Timeline(4, 8.0)), 4)
    first, _, last = (cache[vid] for vid in "abc")
    assert cache["c"] is last and cache["a"] is not first


def test_drawn_negatives_skip_near_duplicates():
    sentences = [("a", "opens a door"), ("b", "opens the door"), ("c", "Opens a door"), ("d", "a dog"), ("e", "a cat")]
    rows = [Annotation(index, vid, query, present=True) for index, (vid, query) in enumerate(sentences)]
    vectors = torch.tensor([[1, 0, 0, 0], [1, 0.05, 0, 0], [0, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0]])
    torch.manual_seed(0)
    assert {index for _, index in draw_negatives(rows, vectors, ["a"] * 100)} == {3, 4}
