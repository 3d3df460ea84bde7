"""Nothing is overwritten that the same command did not write."""

import json
import shutil

import pytest
from matplotlib.figure import Figure

import openvmr
from openvmr.formats.detections import write_detections
from openvmr.formats.outputs import check_output
from openvmr.formats.predictions import Prediction, write_predictions
from openvmr.metrics.plots import figure
from openvmr.untrained.calibration import SHIPPED

LINE = {"qid": 1, "vid": "a", "query": "b", "pred_relevant_windows": []}


def test_each_result_replaces_its_own_kind_alone(tmp_path):
    write_predictions(tmp_path / "file of predictions", [Prediction(1, "a", "b", ((1, 2, 0.5),), 0.1, "no", 2.0)])
    write_detections(tmp_path / "file of detections", {}, {"ood_score": "uncertainty", "threshold": None})
    shutil.copy(SHIPPED, tmp_path / "calibration")
    with figure(tmp_path / "plot.png"):
        pass
    kinds = [path.stem for path in tmp_path.iterdir()]
    Figure().savefig(tmp_path / "mine.png")
    (tmp_path / "labels.csv").write_text("video,start,end,sentence\n")
    (tmp_path / "checked.jsonl").write_text(f"{json.dumps(LINE)}\n{json.dumps(LINE | {'note': 'wrong'})}\n")
    (tmp_path / "theirs.json").write_text('{"version": "1.0", "external_data": {}, "results": {}}')
    (tmp_path / "link").symlink_to(tmp_path / "labels.csv")
    (tmp_path / "empty").touch()
    for path in tmp_path.iterdir():
        for kind in kinds:
            if path.stem in (kind, "empty"):
                check_output(path, kind)
            else:
                with pytest.raises(openvmr.OpenVMRError, match="is not replaced"):
                    check_output(path, kind)


def test_the_commands_leave_other_files_alone(colours, colour_video, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    openvmr.extract(colour_video("a.mp4", 10, {"red": [(2, 6)]}), "store")
    sheet = "video,start,end,sentence\na,2,6,red\na,absent,,blue\n"
    for name in ("asked.csv", "other.csv", "roc.png"):
        (tmp_path / name).write_text(sheet)
    data = ["--annotations", "asked.csv", "--features", "store"]
    evaluate = ["evaluate", *data, "--predictions", "p.jsonl", "--plots"]
    for _ in range(2):
        assert (command("predict", *data, "--out", "p.jsonl")[0], command(*evaluate, "plots")[0]) == (0, 0)
    for arguments in (["predict", *data, "--out", "other.csv"], ["calibrate", *data, "--out", "other.csv"]):
        assert "other.csv is not a" in command(*arguments)[2]
    assert "roc.png is not a plot" in command(*evaluate, ".")[2]
    assert (tmp_path / "other.csv").read_text() == (tmp_path / "roc.png").read_text() == sheet
