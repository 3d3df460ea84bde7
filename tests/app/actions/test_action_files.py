"""Action annotations in each layout, and lists of known classes."""

import json

import pytest

from openvmr.common.errors import OpenVMRError
from openvmr.formats.annotations.actions import Action, clip_actions, read_actions, read_known
from openvmr.formats.detections import read_detections

ACTIONS = {"a": [Action("Diving", 1.5, 75.0), Action("High Jump", 80.0, 90.0)], "b": []}
SHEETS = [
    "video,start,end,label\na,1.5,75,Diving\na,80,90,High Jump\nb,none,,\n",
    "\ufeff[My labels]\r\n\r\nAction;File name;Start (s);End (s);Notes\r\n"
    "Diving;a;1,5;1:15;\r\n High  Jump ;a;80;0:01:30;x\r\n;b;none;;\r\n",
    "video\tstart\tend\tclass\tsplit\na\t1.5\t75\tDiving\tTest\na\t80\t90\tHigh Jump\ttest\n"
    "b\t0\t9\tBackground\ttest\nc\t0\t1\tDiving\ttrain\n",
]


def actions_in(*arguments, **options):
    return {vid: video.actions for vid, video in read_actions(*arguments, **options).items()}


@pytest.mark.parametrize("text", SHEETS)
def test_spreadsheets(text, tmp_path):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    assert actions_in(tmp_path / "labels.csv", "test") == ACTIONS


def test_activitynet_json(tmp_path):
    written = [{"label": label, "segment": [str(start), end], "label_id": 3} for label, start, end in ACTIONS["a"]]
    database = {
        "a": {"subset": "Validation", "annotations": written},
        "b": {"subset": "val"},
        "c": {"subset": "testing"},
    }
    (tmp_path / "labels.json").write_text(json.dumps({"version": "1.3", "taxonomy": [], "database": database}))
    assert actions_in(tmp_path / "labels.json", "validation") == ACTIONS


def test_thumos_folder(tmp_path):
    files = {"Diving_val": "a  1.5 75.0 \n", "High Jump_val": "a 80 90\n", "Ambiguous_val": "b 1 2", "Golf_val": ""}
    for name, text in (files | {"detclasslist": "1 Diving\n2 High Jump\n", "._Diving_val": "\0"}).items():
        (tmp_path / f"{name}.txt").write_text(text)
    assert actions_in(tmp_path, "train") == actions_in(sorted(tmp_path.glob("[A-Z]*")), "test") == ACTIONS
    assert read_known(tmp_path / "detclasslist.txt") == ("Diving", "High Jump")


@pytest.mark.parametrize(("split", "count"), [("val", 3007), ("test", 3358)])
def test_real_thumos(shared, split, count):
    folder = shared / "data" / "annotations" / "thumos14"
    actions = [action for own in actions_in(folder / f"annotation_{split}", "test").values() for action in own]
    assert len(actions) == count
    assert {action.label for action in actions} == set(read_known(folder / "annotation_test" / "detclasslist.txt"))


def test_background_labels(tmp_path):
    (file := tmp_path / "labels.csv").write_text("video,start,end,label\na,0,1,SIL\na,1,2,background\n")
    assert actions_in(file, "test") == {"a": [Action("SIL", 0, 1)]}
    assert actions_in(file, "test", known=["background"], background=["SIL"]) == {"a": [Action("background", 1, 2)]}


def test_labels_are_clipped_and_never_swapped(tmp_path, caplog):
    (file := tmp_path / "labels.csv").write_text("video,start,end,label\na,5,20,x\na,4,2,x\n")
    clip_actions(videos := read_actions(file, "train"), lambda vid: 10.0)
    assert videos["a"].actions == [Action("x", 5, 10)] and "1 labels dropped" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "", "holds no annotations"),
        ("a.csv", "video,start,end,sentence\na,1,2,x", "no header row naming the columns start, end, label"),
        ("a.csv", "video,start,end,label\na,1,2,", "line 2: the label is empty"),
        ("a.csv", "video,start,end,label\na,1,2,x\nchecked on Monday", "line 3: the label is empty"),
        ("a.csv", "video,start,end,label\na,1,2,cut\na,3,4,Cut", "'Cut' and 'cut' differ only in case"),
        ("a.json", '// exported\n{"database": {}}', "line 1: bad JSON"),
        ("a.csv", "video,start,end,label\na,01:15:00,01:20:00,x", "line 2: .*Write seconds: 75 or 4500"),
        ("a.json", '{"database": {"a": {"annotations": [{"label": "\\ud83d"}]}}}', "half of a character"),
        ("a.csv", "video,start,end,label\na,,,x", "line 2: '' is not a time"),
        ("a.csv", "video,start,end,label,split\na,1,2,x,test\na,3,4,x,train", "line 3: the subset of 'a'"),
        ("Diving_val.txt", "a 1 2\na 3\n", "line 2: expected 'VIDEO START END'"),
        ("a.json", '{"a": {"timestamps": []}}', "the field 'database' is missing"),
        ("a.json", '{"database": {"a": {"annotations": [{"label": "x", "segment": [1]}]}}}', "video 'a': a window"),
        ("a.json", '{"database": {"a": {"subset": "train"}}}', r"no video in the subset 'test'.*\['train'\]"),
    ],
)
def test_bad_annotations(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(OpenVMRError, match=message):
        read_actions(tmp_path / name, "test")


@pytest.mark.parametrize(
    "text",
    [
        '["cut", "3 point shot", "cut"]',
        "\ufeffcut \r\n\r\n3 point shot",
        '"cut";;\n;;\n3 point shot;;',
        "1. cut\n2. 3 point shot",
    ],
)
def test_known_classes(text, tmp_path):
    (tmp_path / "known").write_bytes(text.encode())
    assert read_known(tmp_path / "known") == ("cut", "3 point shot")


def test_numbers_that_tell_classes_apart_are_kept(tmp_path):
    (tmp_path / "known").write_text("2 point shot\n3 point shot\n")
    assert read_known(tmp_path / "known") == ("2 point shot", "3 point shot")
    (tmp_path / "known").write_text("100 m sprint\n400 m hurdles\n")
    assert read_known(tmp_path / "known") == ("100 m sprint", "400 m hurdles")


def test_a_detections_decision_is_a_flag(tmp_path):
    def decisions(*flags):
        records = [{"label": "x", "segment": [0, 1], "score": 1, "unknown": flag} for flag in flags]
        (tmp_path / "found.json").write_text(json.dumps({"results": {"a": records}}))
        return read_detections(tmp_path / "found.json", ["x"])["a"].unknown

    assert decisions(True, 0, 1).tolist() == [True, False, True] and decisions(None) is None
    with pytest.raises(OpenVMRError, match="unknown should be true or false"):
        decisions("yes")


@pytest.mark.parametrize("text", ["", "[]", '{"cut": 1}', '["cut", null]'])
def test_bad_known_classes(text, tmp_path):
    (tmp_path / "known").write_text(text)
    with pytest.raises(OpenVMRError, match="class"):
        read_known(tmp_path / "known")
