"""Sheets as people save them, workbooks, and other tools' exports."""

import json
from datetime import time, timedelta

import numpy as np
import odfdo
import openpyxl
import pytest

import openvmr
from openvmr import OpenVMRError, Sheet
from openvmr.common.ids import Ids
from openvmr.formats.annotations.actions import Action, read_actions, read_known
from openvmr.formats.annotations.moments import read_annotations
from openvmr.formats.stores.word_vectors import read_word_vectors

HEAD = "video,start,end,sentence"
MARKERS = "Marker Name\tDescription\tIn\tOut\tDuration\tMarker Type\t\n"
BORIS = "Observation id,Description,Time offset (s),Behavior,Behavior type,Start (s),Stop (s),Media file name\n"


@pytest.fixture
def save(tmp_path):
    def write(text, saved_as="utf-8", name="labels.txt", **facts):
        (tmp_path / name).write_bytes(text.encode(saved_as))
        return Sheet(tmp_path / name, **facts)

    return write


def moments(sheet):
    return [(row.vid, *(round(time, 3) for time in row.windows[0]), row.query) for row in read_annotations(sheet)]


@pytest.mark.parametrize(
    ("heads", "cells", "seconds"),
    [
        ("start (h:mm),end (h:mm)", "1:15,1:20", (4500, 4800)),
        ("Start [hh:mm],End", "01:15:00,01:20:00", (4500, 4800)),
        ("start (m:ss),end (m:ss)", "1:15,1:20", (75, 80)),
        ("start_ms,end_ms", "1500,20000000", (1.5, 20000)),
        ("start (min),end (min)", "1.5,2", (90, 120)),
        ("start frame,end frame", '50,"1,000"', (2, 40)),
        ("start frame,start time,end frame,end time", "50,3,100,7", (3, 7)),
        ("in,out", "00:00:05:12,00:01:00:00", (5.48, 60)),
    ],
)
def test_a_heading_names_the_unit(save, heads, cells, seconds):
    assert moments(save(f"video,{heads},sentence\na,{cells},b\n", fps=25)) == [("a", *seconds, "b")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f'{HEAD}\nd,1,4,a man\nd,5,8,"\nd,9,12,"\nd,13,16,a cat\n', "line 3: .*ditto"),
        (f'{HEAD}\nd,1,4,a man\n",5,8,b\n",9,12,c\n', "line 3: .*ditto"),
        (f'{HEAD},notes\nd,1,4,a,"\nd,5,8,b,"\n', "line 2: .*ditto"),
        (f'{HEAD}\nd,1,4,a man\nd,5,8,""""\n', "line 3: .*ditto"),
        (f"{HEAD}\nd,1,4,a man\n\u3003,5,8,b\n", "line 3: .*ditto"),
        (f'{HEAD}\nd,1,4,"a man\nd,5,8,a 24 inch"\n', "line 2: a quotation mark joins"),
        (f"{HEAD},notes\nd,1,4,a dog barks, then runs off\nd,5,8,a cat,checked\n", "line 2: 'a dog barks' seems cut"),
        ("video,start (h:mm),end,sentence\na,1,2,b\n", "line 2: the time '1' is not h:mm"),
        ("video,start frame,end frame,sentence\na,1,2,b\n", "line 2: .*`fps`"),
        ("start,end,sentence\n1,2,b\n", "no column of videos.*`video`"),
        (f"{BORIS}o,,0,a,STATE,1,2,x.mp4\no,,0,a,STATE,61,62,y.mp4\n", "line 3 has .* several media files"),
        (f"{BORIS}o,,30.0,a,STATE,31,32,x.mp4\n", "line 2 has a time offset"),
    ],
)
def test_what_would_be_misread_is_refused(save, text, message):
    with pytest.raises(OpenVMRError, match=message):
        read_annotations(save(text))


@pytest.mark.parametrize(
    "text",
    [
        'd,1,4,"a, b", note',
        "d, 1, 4, a b, note",
        'd,1,4,a 24" b,note',
        'd,1,4,"a\nb",note',
        "d,1,4,a b,note",
        "d,1,4,a b, note ",
        "d,\uff11,4,b,",
    ],
)
def test_what_only_looks_so_is_read(save, text):
    assert [row[3][-1] for row in moments(save(f"{HEAD},notes\n{text}\nd,5,8,c,\n"))] == ["b", "c"]


@pytest.mark.parametrize(
    ("encoding", "sentence"), [("windows-1252", "un café"), ("windows-1251", "кот"), ("shift_jis", "猫")]
)
def test_an_encoding_is_read_or_refused_but_never_guessed(save, encoding, sentence):
    text, rows = f"video;start;end;sentence\r\nday;5,5;12,25;{sentence}\r\n", [("day", 5.5, 12.25, sentence)]
    for marked in ("utf-8", "utf-16-le", "utf-16-be"):
        assert moments(save("\ufeff" + text, marked)) == rows
    assert moments(save(text, encoding, encoding=encoding)) == rows
    for unknown in (encoding, "utf-32", "utf-16-le"):
        with pytest.raises(OpenVMRError, match=r"not UTF-8 text.*`encoding`"):
            moments(save(text, unknown))


def workbook(path, tables):
    """A cell is a value, or a time with its format and what that shows."""
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for name, rows in tables.items():
            sheet = book.create_sheet(name)
            for y, row in enumerate(rows, 1):
                for x, cell in enumerate(row, 1):
                    value, sheet.cell(y, x).number_format, _ = cell if isinstance(cell, tuple) else (cell, "General", 0)
                    sheet.cell(y, x, value)
    else:
        book = odfdo.Document("spreadsheet")
        for name, rows in tables.items():
            book.body.append(table := odfdo.Table(name))
            for y, row in enumerate(rows):
                for x, cell in enumerate(row):
                    value, _, shown = cell if isinstance(cell, tuple) else (cell, None, None)
                    if isinstance(value, time):
                        value = timedelta(0, value.second, value.microsecond, minutes=value.minute, hours=value.hour)
                    written = odfdo.Cell(value, text=shown)
                    if shown:
                        minutes, seconds = divmod(value.total_seconds(), 60)
                        written.set_attribute(
                            "office:time-value", f"PT{minutes // 60:02.0f}H{minutes % 60:02.0f}M{seconds:g}S"
                        )
                    table.set_cell((x, y), written)
    book.save(path)
    return path


@pytest.mark.parametrize("suffix", [".xlsx", ".ods"])
def test_workbooks(tmp_path, suffix):
    path, head = tmp_path / f"labels{suffix}", HEAD.split(",")
    hours = [(time(1, 15), "h:mm", "1:15"), (timedelta(hours=25, minutes=20), "[h]:mm", "25:20")]
    rows = [
        [7, 1.234, 12, "un café,\nmerci"],
        ["a", *hours, "b"],
        ["a", (time(0, 1, 15, 500000), "mm:ss", "01:15"), (time(0, 2), "mm:ss", "02:00"), "c"],
        ["a", (time(0, 1, 15), "h:mm:ss", "0:01:15"), "1:20", "d"],
    ]
    workbook(path, {"notes": [["Read me"]], "labels": [["My labels"], [], head, *rows]})
    right = [("7", 1.234, 12, "un café, merci"), ("a", 4500, 91200, "b"), ("a", 75.5, 120, "c"), ("a", 75, 80, "d")]
    assert moments(path) == right
    workbook(path, {"one": [head, rows[0]], "two": [["video", "start (m:ss)", "end", "sentence"], rows[1]]})
    assert moments(Sheet(path, worksheet="two")) == [("a", 75, 1520, "b")]
    with pytest.raises(OpenVMRError, match=r"\['one', 'two'\]. Name one as `worksheet`"):
        moments(path)
    with pytest.raises(OpenVMRError, match="line 3: the sentence is #N/A"):
        moments(workbook(path, {"one": [[], head, ["a", 1, 2, "#N/A"]]}))
    assert read_known(workbook(path, {"classes": [["cut"], ["stir, fry"]]})) == ("cut", "stir, fry")
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(OpenVMRError, match="cannot be read as a workbook"):
        moments(path)


def test_a_cell_of_two_lines_before_the_times_is_one_cell(save):
    text = f'{MARKERS}M1\t"a van\nparks"\t00:00:01:00\t00:00:02:00\t00:00:01:00\tComment\n'
    assert moments(save(text, video="v", fps=25)) == [("v", 1, 2, "a van parks")]


def test_a_subset_is_one_however_its_accents_are_stored(save):
    sheet = save("video,start,end,label,subset\na,1,2,b,entra\u00een\na,3,4,b,entrai\u0302n\n")
    assert len(read_actions(sheet, "entra\u00een")["a"].actions) == 2


def test_word_vectors_are_not_garbled(save):
    with pytest.raises(OpenVMRError, match="line 2: it is not UTF-8"):
        read_word_vectors(save("the 1 2\ncafé 3 4\n", "cp1252"), {"the"})


def test_an_editors_markers(save):
    text = f"{MARKERS}M1\ta van\t00;01;00;02\t01;00;00;00\t0\tComment\na cat\t\t00;00;01;00\t00;10;00;00\t0\tComment\n"
    assert moments(save(text, "utf-16", video="v", fps=29.97)) == [
        ("v", round(1800 * 1.001 / 30, 3), round(107892 * 1.001 / 30, 3), "a van"),
        ("v", 1.001, round(17982 * 1.001 / 30, 3), "a cat"),
    ]
    for facts, message in (({}, "`video`"), ({"video": "v"}, "`fps`"), ({"video": "v", "fps": 25}, "drop-frame")):
        with pytest.raises(OpenVMRError, match=message):
            moments(save(text, **facts))


@pytest.mark.parametrize(
    "text",
    [
        "hands\t\t00:00:02.250\t2.25\t00:00:06.750\t6.75\t00:00:04.500\t4.5\twave\n",
        '"#file:///C:/v.mp4 -- offset: 0"\n\nhands\tAnn\t2250\t6750\t4500\twave\n',
        "wave\t2.25\t6.75\t4.5\t\n",
        "Begin Time - msec\tEnd Time - msec\tDuration - msec\thead\thands\n2250\t6750\t4500\t\twave\n",
    ],
)
def test_elan(save, text):
    assert moments(save(text, video="v")) == [("v", 2.25, 6.75, "wave")]
    assert read_actions(save(text, video="v"), "train")["v"].actions == [Action("wave", 2.25, 6.75)]


def test_boris_and_its_full_paths(save):
    sheet = save(f"{BORIS}o,day one,0.000,groom,STATE,2.250,6.750,C:\\study\\day1\\v.mp4\n")
    ((vid, *rest),) = moments(sheet)
    assert rest == [2.25, 6.75, "groom"] and read_actions(sheet, "train")[vid].actions == [Action("groom", 2.25, 6.75)]
    assert [Ids(ids).find(vid) for ids in (["v"], ["v.mp4", "day1/v.mp4"], ["day2/v.mp4"])] == ["v", "day1/v.mp4", None]
    with pytest.raises(OpenVMRError, match="Tell them apart"):
        list(map(Ids(["v.mp4"]).find, [vid, "C:/study/day2/v.mp4"]))


def test_the_command_line_asks_for_what_a_file_cannot_say(save, command, tmp_path):
    files = [str(save(f"{MARKERS}M\tx\t00:00:02:00\t00:00:04:12\n", name=name)) for name in ("a.csv", "b.csv")]
    lines = [{"qid": qid, "vid": vid, "pred_relevant_windows": [[2, 4.5, 1]]} for qid, vid in enumerate("ab")]
    evaluate = ["evaluate", "--json", "--predictions", save(json.dumps(lines)), "--annotations", *files]
    videos = ["--video", f"{files[0]}=a", "--video", f"{files[1]}=b"]
    assert "give its --video" in command(*evaluate)[2]
    assert "Say which file --video is about" in command(*evaluate, "--video", "a")[2]
    assert "Give the video's --fps" in command(*evaluate, *videos)[2]
    assert json.loads(command(*evaluate, *videos, "--fps", "24")[1])["mIoU"] == 100


@pytest.mark.parametrize("spans", [[(1, 100), (200, 300), (350, 450)], [(5, 300)]])
@pytest.mark.parametrize("durations", [{f"v{index}": 20 for index in range(6)}, {}])
def test_times_in_frames_stop_training(save, tmp_path, spans, durations):
    (store := tmp_path / "store").mkdir()
    (store / "store.json").write_text(json.dumps({"stride": 2, "durations": durations}))
    for index in range(6):
        np.save(store / f"v{index}.npy", np.ones((10, 4)))
    rows = "".join(f"v{index},{start},{end},wave,wave\n" for index in range(6) for start, end in spans)
    for train in (openvmr.train_actions, openvmr.train):
        with pytest.raises(OpenVMRError, match=r"Check the unit of the times.*start \(frames\)"):
            train(save(f"{HEAD},label\n{rows}"), store, tmp_path / "model")
