"""The layouts of Ego4D-NLQ, MAD, DiDeMo and SnAG, on invented rows."""

import json

import pytest

from openvmr import OpenVMRError
from openvmr.formats.annotations.moments import read_annotations


def ego4d(*queries):
    clip = {"clip_uid": "c", "video_start_sec": 100.021, "video_end_sec": 580.021, "clip_start_sec": 0}
    clip["annotations"] = [{"annotation_uid": "a", "language_queries": queries}]
    return {"version": "2.0", "metadata": {"split": "val"}, "videos": [{"video_uid": "whole", "clips": [clip]}]}


KEY = {"query": "Where is my key?", "clip_start_sec": 3, "clip_end_sec": 7, "video_start_sec": 103.021}
MAD = {"movie": "m", "movie_duration": 7200, "sentence": "She waves.", "timestamps": [82, 83]}
BIRD = {"annotation_id": 4, "video": "v.mov", "description": "A bird.", "num_segments": 6}
SITS = {"segment": [2, 6], "sentence": "He sits."}
SNAG = {
    "train": {"silent": {"fps": 30}, "t": {"fps": 30, "num_frames": 900, "annotations": [SITS, SITS]}},
    "val": {"v": {"fps": 30, "num_frames": 900, "duration": 5, "annotations": [SITS | {"sentence_id": "s9"}]}},
}


@pytest.fixture
def read(tmp_path):
    def rows(contents, split="", name="rows.json"):
        (tmp_path / name).write_text(json.dumps(contents))
        return [(r.qid, r.vid, r.duration, r.windows, r.present) for r in read_annotations(tmp_path / (name + split))]

    return rows


def test_ego4d_counts_from_the_clip_and_keeps_each_querys_number(read, caplog):
    assert read(ego4d({"query": None}, {"template": "x"}, KEY)) == [("a_2", "c", 480, ((3, 7),), True)]
    assert "2 queries have no words" in caplog.text
    assert read(ego4d({"query": "Who?"})) == [("a_0", "c", 480, (), None)]
    assert read(ego4d(KEY | {"clip_start_sec": 0, "clip_end_sec": 0})) == [("a_0", "c", 480, (), True)]


def test_mad_prefers_the_extended_times(read):
    rows = read({"12": MAD | {"ext_timestamps": [81, 85]}, "13": MAD})
    assert rows == [("12", "m", 7200, ((81, 85),), True), ("13", "m", 7200, ((82, 83),), True)]


@pytest.mark.parametrize(
    ("times", "windows"),
    [([[0, 0], [1, 2], [1, 2], [1, 2]], ((5, 15),)), ([[0, 0], [5, 5], [0, 0], [5, 5], [1, 1]], ((0, 5), (25, 30)))],
)
def test_didemo_takes_what_most_people_chose(read, times, windows):
    assert read([BIRD | {"times": times}]) == [(4, "v.mov", None, windows, True)]


def test_snag_gives_one_split_in_seconds(read):
    assert read(SNAG, "#train") == [(qid, "t", 30, ((2, 6),), True) for qid in ("t_0000", "t_0001")]
    assert read(SNAG, "#val") == read({"val": SNAG["val"]}, name="take#2.json") == [("s9", "v", 5, ((2, 5),), True)]


@pytest.mark.parametrize(
    ("contents", "split", "message"),
    [
        (SNAG, "", r"\['train', 'val'\]. Name one as .*rows.json#train"),
        (SNAG, "#test", r"\['train', 'val'\]. Name one as .*rows.json#train"),
        ({"database": {s: SNAG["val"]["v"] | {"subset": s} for s in "ab"}}, "", r"splits \['a', 'b'\]"),
        ({"12": MAD}, "#train", "only a file in SnAG's layout"),
        ({"12": MAD, "13": {"movie": "m"}}, "", "key '13': the field 'sentence' is missing"),
        (ego4d(KEY | {"clip_end_sec": None}), "", "clip 'c': an end should be a finite number"),
        ([BIRD | {"times": [[0.5, 4.5]]}], "", "item 1: times should hold pairs of segment numbers"),
    ],
)
def test_a_fault_is_named(read, contents, split, message):
    with pytest.raises(OpenVMRError, match=message):
        read(contents, split)
