import json

import pytest

from benchmarks.annotations import write_annotations
from openvmr import OpenVMRError
from openvmr.formats import text as text_files
from openvmr.formats.annotations.moments import Annotation, read_annotations, read_durations
from openvmr.formats.annotations.times import parse_time

ROW = {"qid": 7, "query": "A dog swims.", "vid": "xy_z_60.0_210.0", "duration": 150}


@pytest.fixture
def read(tmp_path):
    def read_content(content, **options):
        path = tmp_path / "labels"
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        elif isinstance(content, dict):
            content = json.dumps(content, indent=1)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_annotations(path, **options)

    return read_content


@pytest.mark.parametrize(
    ("content", "qid", "vid", "duration"),
    [
        ("AB12C 5.0 10##a leek, rinsed.\n", 0, "AB12C", None),
        (
            {"s9.avi": {"fps": 29.4, "num_frames": 2940, "timestamps": [[147, 294]], "sentences": ["a leek, rinsed."]}},
            0,
            "s9.avi",
            100,
        ),
        (
            {"v_a": {"duration": 60.0, "fps": 25, "timestamps": [[5, 10]], "sentences": [" a leek, rinsed."]}},
            0,
            "v_a",
            60,
        ),
        (
            {"A": {"duration": 30, "sts": [{"id": "Z-1", "sentence": "a leek, rinsed.", "timestamp": [5, 10]}]}},
            "Z-1",
            "A",
            30,
        ),
        ([{**ROW, "query": "a leek, rinsed.", "relevant_windows": [[5, 10]], "moment": {}}], 7, ROW["vid"], 150),
        ('video,start,end,sentence\nmy clip.mp4,5,0:00:10,"a leek, rinsed."\n', 0, "my clip.mp4", None),
    ],
    ids=["charades", "tacos", "activitynet", "charades-rf", "qvhighlights", "sheet"],
)
def test_each_layout(read, content, qid, vid, duration):
    (row,) = read(content)
    assert (row.qid, row.vid, row.query, row.present) == (qid, vid, "a leek, rinsed.", True)
    assert row.duration == pytest.approx(duration)
    assert row.windows[0] == pytest.approx((5, 10))


@pytest.mark.parametrize(
    ("labels", "present"),
    [
        ({"relevant_windows": []}, False),
        ({"relevant_windows": [[0, 0]]}, False),
        ({"relevant_windows": [[0.0, 0.001]], "no_answer": True}, False),
        ({"relevant_windows": [[200, 210]]}, True),
        ({}, None),
    ],
)
def test_negatives_are_decided_before_clipping(read, labels, present):
    (row,) = read([ROW | labels])
    assert (row.present, row.windows) == (present, ())


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffvideo,start,end,sentence\r\ncafé,65.5,70,a dog\r\n",
        "sep=;\nMy labels;;;\n\nVideo ;Start (s);End (s);Sentence\n;;;\ncafé;65,5;70;a dog\n",
        "Sentence\tEnd_Time\tNotes\tFile name\tstart-time\na  dog\t0:01:10\tx\tcafe\u0301\t1:05.5\n",
        'video, start, end, query,,\n"café" , 12:01:05.5 AM, 70 s, "a\ndog",,\n',
    ],
)
def test_sheets_as_people_save_them(read, text):
    assert read(text) == [Annotation(0, "café", "a dog", None, ((65.5, 70.0),), True)]


def test_a_sheet_marks_negatives_and_leaves_blanks_unlabelled(read):
    rows = read("video,start,end,sentence\na,absent,,a cat\na,,,a dog\n")
    assert [row.present for row in rows] == [False, None]


@pytest.mark.parametrize(
    ("cell", "seconds"), [("1,234.5", 1234.5), ("1.234,5", 1234.5), ("90:00", 5400), ("0,250", 0.25)]
)
def test_times(cell, seconds):
    assert parse_time(cell) == seconds


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"vid": "a", "query": "b"}\n\n{"vid": \n', "line 4: bad JSON"),
        ([ROW, {"vid": "a"}], "line 2: the field 'query' is missing"),
        ([ROW | {"relevant_windows": [[1, float("nan")]]}], "line 1: an end should be a finite number"),
        ([ROW | {"relevant_windows": [1, 2]}], r"should be \[start, end\]"),
        ([ROW, ROW | {"query": "other"}], "line 2: qid 7 .* other contents at .*line 1"),
        ({"v": {"duration": 9, "timestamps": [], "sentences": ["a"]}}, "key 'v': 1 sentences but 0 timestamps"),
        ('{"v": {"duration": 1}, "v": {"duration": 2}}', "occurs twice"),
        ("A 1 2##fine\nA 1##short\n", "line 2: expected"),
        ("video;start;end;sentence\na;1,234;2000;b\n", "line 2: .*ambiguous"),
        ("video,start,end,sentence\na,1,2,b, and c\n", "line 2: 5 cells under 4"),
        ('video,start,end,sentence\na,1,2,"b\na,3,4,c\n', "line 2: a quotation mark"),
        ("video,start,end,sentence\na,1:75,2,b\n", "'1:75' is not a time"),
        ("a,1,2,b\n", "no header row"),
        ("video,start,end,sentence\né,1,2,b\n".encode("cp1252"), "not UTF-8"),
        ("\n", "no annotations"),
        (b"PK\3\4\x14\0\0\0", r'workbook \(.xlsx.*"CSV UTF-8"'),
        ("video,start,end,sentence\na,1,2,b\n,3,4,c\n", "line 3: the video is empty.*fill down"),
        ("video,start,end,sentence\na,1,2,#NAME?\n", r"line 2: the sentence is #NAME\?, a formula's error"),
        ("video,start,end,sentence\na,1,2,Err:509\n", "a formula's error"),
        ("video,start,end,sentence,video length\na,1,2,b,60\na,1,2,c,61\n", "line 3: 'a' lasts 61 s here"),
        (f"video,start,end,sentence\na,1,{'9' * 400},b\n", "line 2: '999.* is not a time"),
        ([ROW | {"relevant_windows": [[1.7e9, 1.8e9]]}], "line 1: a start .* within 10,000,000 seconds"),
        ([ROW | {"duration": 1e-320}], "line 1: the duration should be from 0.000001"),
        ({"v": {"fps": 1e-6, "num_frames": 90, "timestamps": [], "sentences": []}}, "key 'v': num_frames"),
        ([ROW | {"query": "a dog \ud83d"}], "line 1: the sentence holds half of a character"),
    ],
)
def test_malformed_input_names_its_place(read, content, message):
    with pytest.raises(OpenVMRError, match=message):
        read(content)


def test_a_wrong_verdict_is_neither_a_moment_nor_an_absence(read):
    head = "video,start,end,sentence,Verdict\n"
    rows = read(head + "a,1,2,A dog,right\na,3,4,A dog,\na,5,6,A dog,Wrong\n")
    assert [(row.present, row.windows, row.wrong) for row in rows] == [
        (True, ((1, 2),), None),
        (True, ((3, 4),), None),
        (None, (), (5, 6)),
    ]
    for row in ("a,1,2,A dog,no", "a,absent,,A dog,wrong", "a,,,A dog,wrong", "a,2,1,A dog,wrong"):
        with pytest.raises(OpenVMRError, match="line 2: the verdict"):
            read(head + row)


def test_milliseconds_beside_whole_seconds(read):
    assert read("video,start,end,sentence\na,5,12.345,b\na,20.125,31.417,c")[0].windows == ((5, 12.345),)


def test_a_sheet_may_leave_out_the_extension_in_some_rows(read):
    names = ["a", "a.mp4", "b", "b.mp4", "b.mov"]
    rows = read("video,start,end,sentence\n" + "".join(f"{name},1,2,c\n" for name in names))
    assert [row.vid for row in rows] == ["a.mp4", *names[1:]]


def sheet_of(*rows):
    return "video;start;end;sentence\n" + "".join(f"a;{row};b\n" for row in rows)


@pytest.mark.parametrize(
    ("rows", "last"),
    [
        (["5,5;9", "12,125;13,250"], (12.125, 13.25)),
        (["5.5;9", "12.125;13.250"], (12.125, 13.25)),
        (["0;5.000", "12.125;13.250"], (12.125, 13.25)),
        (["0:00:15;0:01:00", "0:02:00;0:03:00"], (120, 180)),
        (["1:00:00;1:05:30"], (3600, 3930)),
        (["1:00;2:00"], (60, 120)),
        (["2;3", "0.25;0.5"], (0.25, 0.5)),
    ],
)
def test_a_sheets_other_times_settle_a_doubtful_one(read, rows, last):
    assert read(sheet_of(*rows))[-1].windows == (last,)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["01:15:00 AM;01:20:00 AM"], "line 2: .*m:ss as h:mm:00. Write seconds: 75 or 4500"),
        (["1:15;1:20", "25:30:00;25:45:00"], "line 3: .*Write seconds: 1530 or 91800"),
        (["01:15:00;01:20:00", "59:00:00;01:02:03"], "line 2: .*m:ss as h:mm:00"),
        (["00:01:15.50;01:20:00"], "line 2: .*m:ss as h:mm:00"),
        (["0;5.78704E-05", "absent;", "0.000868056;0.011689815"], "line 2: .*fractions of a day"),
        (["5,5;9", "1.205,25;1.220"], "line 3: the time '1.220' is ambiguous: write 1220 or 1.2200"),
        (["980;990", "1.010;1.020"], "line 3: the time '1.010' is ambiguous"),
    ],
)
def test_times_that_a_spreadsheet_may_have_changed_are_refused(read, rows, message):
    with pytest.raises(OpenVMRError, match=message):
        read(sheet_of(*rows))


def test_merged_durations_reach_every_row_and_merged_times_are_counted(read, caplog):
    rows = read("video,start,end,sentence,video duration\na,1,2,b,9\na,5,12,c,\na,,,d,\n")
    assert [(row.duration, row.windows) for row in rows] == [(9, ((1, 2),)), (9, ((5, 9),)), (9, ())]
    assert "neither trained on nor scored: 1" in caplog.text


def test_a_file_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(text_files, "MOST_BYTES", 50)
    with pytest.raises(OpenVMRError, match="over the limit"):
        read([ROW])


def test_labels_past_the_end_are_clipped_and_reversed_ones_dropped_in_one_warning(read, caplog):
    text = "A 2 9.5##one\nA 9 7##two\n"
    rows = read(text, duration_of={"A": 8.0}.get)
    assert [(row.qid, row.windows, row.present) for row in rows] == [(0, ((2, 8),), True), (1, (), True)]
    (warning,) = caplog.messages
    assert "clipped to the video: 1" in warning and "outside the video: 1" in warning
    assert read(text, duration_of={"A": 8.0}.get, clip=False)[0].windows == ((2, 9.5),)


def test_rows_survive_writing(read, tmp_path):
    labels = [{"relevant_windows": [[0, 0]]}, {"relevant_windows": [[9, 7]]}, {"relevant_windows": [[1, 2]]}, {}]
    rows = read([ROW | {"qid": qid} | label for qid, label in zip([1, "2", 3, 4], labels, strict=True)])
    write_annotations(tmp_path / "out.jsonl", rows + rows[:1])
    assert read_annotations(tmp_path / "out.jsonl") == rows + rows[:1]
    assert '"relevant_windows": []' in (tmp_path / "out.jsonl").read_text()


def test_durations(tmp_path):
    (tmp_path / "a.csv").write_text('id,script,length\nA,"x, y",16.5\n')
    (tmp_path / "b.json").write_text('{"B": 3, "C": {"duration": 4.5}}')
    assert read_durations([tmp_path / "a.csv", tmp_path / "b.json"]) == {"A": 16.5, "B": 3, "C": 4.5}
    for rows, message in (
        ("A,1\nA,2\n", "line 3: 'A' lasts 2 s here, but 1 s"),
        (",1\n", "the video"),
        ("", "no durations"),
        ("A,1\nB,\n", "line 3: the duration is empty"),
        ("A,01:30:00\n", "line 2: .*Write seconds: 90 or 5400"),
    ):
        (tmp_path / "a.csv").write_text("id,length\n" + rows)
        with pytest.raises(OpenVMRError, match=message):
            read_durations(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("name", "positives", "negatives"),
    [
        ("activitynet_captions/val.json", 17505, 0),
        ("activitynet_captions/test.json", 17031, 0),
        ("charades_rf/charades_sta_val2.0.json", 1860, 1860),
        ("charades_rf/charades_sta_test2.0.json", 1860, 1860),
        ("charades_sta/charades_sta_train.txt", 12408, 0),
        ("charades_sta/charades_sta_test.txt", 3720, 0),
        ("moment_of_untruth/charades_pos_test.jsonl", 3720, 0),
        ("moment_of_untruth/charades_id_neg_test.jsonl", 0, 3720),
        ("moment_of_untruth/charades_ood_neg_test.jsonl", 0, 3720),
        ("moment_of_untruth/qvhl_id_neg_val.jsonl", 0, 1550),
        ("moment_of_untruth/qvhl_ood_neg_val.jsonl", 0, 1550),
        ("qvhighlights/highlight_val_release.jsonl", 1550, 0),
        ("qvhighlights/highlight_test_with_gt.jsonl", 1542, 0),
        ("tacos/val.json", 4436, 0),
        ("tacos/test.json", 4001, 0),
    ],
)
def test_public_files(shared, name, positives, negatives):
    kinds = [row.present for row in read_annotations(shared / "data/annotations" / name)]
    assert (kinds.count(True), kinds.count(False), len(kinds)) == (positives, negatives, positives + negatives)


def test_charades_is_clipped_by_its_csv(shared, caplog):
    folder = shared / "data/annotations/charades_sta"
    read_annotations(folder / "charades_sta_test.txt", duration_of=read_durations(folder / "Charades_v1_test.csv").get)
    assert "clipped to the video: 562" in caplog.text
