"""`openvmr.find` and `openvmr find` on colour videos."""

import json
import os
import random
import subprocess
import sys

import pytest

import openvmr
from openvmr.scoring import Query
from openvmr.video.sampling import Samples
from tests.app.conftest import Colours

pytestmark = pytest.mark.usefixtures("colours")


def spans(moments):
    return sorted((moment.start, moment.end) for moment in moments)


def near(*expected):
    """Times are right within one sampling step."""
    return [pytest.approx(span, abs=2) for span in expected]


@pytest.mark.parametrize("span", [(520, 530), (145, 155), (30, 560), (0, 600)])
def test_a_long_video_is_searched_whole(colour_video, span):
    answer = openvmr.find(colour_video("long.mp4", 600, {"red": [span]}, rate=1), "red")
    assert spans(answer.moments) == near(span)


def test_what_is_absent_is_rejected(colour_video, command):
    path = colour_video("a.mp4", 30, {"red": [(10, 20)]})
    status, text, _ = command("find", path, "blue")
    assert (status, text) == (1, "Not in this video (1% likely to be there, from the index alone)\n")
    status, text, _ = command("find", path, "blue", "--json")
    answer = json.loads(text)
    assert (status, answer["present"], answer["reason"], answer["moments"]) == (1, False, "not in this video", [])
    assert answer["probability"] < 0.5
    assert answer["candidates"]

    status, text, _ = command("find", path, "red")
    assert status == 0
    assert f"0:00:10 - 0:00:20  0.99  |{'·' * 11}{'█' * 10}{'·' * 11}|\n" in text
    assert f"|  {path}\n" in command("find", path.parent, "red")[1]
    answer = json.loads(command("find", path, "Is there any RED?", "--json")[1])
    moment = {"video": str(path), "start": 10, "end": 20, "score": answer["probability"]}
    assert answer["moments"] == [moment | {"recorded": None, "checked": False, "source": "seen", "text": None}]
    assert (answer["present"], answer["reason"], answer["skipped"]) == (True, None, [])


def test_the_threshold_moves_the_decision_and_not_the_ranking(colour_video):
    path = colour_video("a.mp4", 30, {"red": [(10, 20)]})
    strict, lax = (openvmr.find(path, "red", threshold=threshold) for threshold in (1, 0))
    assert (strict.present, strict.moments) == (False, [])
    assert strict.candidates == lax.candidates == lax.moments


@pytest.mark.parametrize(
    "events", [[(5, 15), (20, 26)], [(0, 4), (30, 32), (50, 60)], [(4, 200), (220, 224), (280, 290)]]
)
def test_each_event_is_one_moment_and_no_more_are_invented(colour_video, events):
    path = colour_video("a.mp4", events[-1][1] + 4, {"red": events})
    assert spans(openvmr.find(path, "red", top=5).moments) == near(*events)
    assert len(openvmr.find(path, "red", top=1).moments) == 1


def test_many_events_can_be_listed(colour_video):
    events = [(start, start + 4) for start in range(6, 600, 12)]
    assert spans(openvmr.find(colour_video("a.mp4", 600, {"red": events}, rate=1), "red", top=100).moments) == events


def test_moments_are_ranked_across_a_folder_and_never_span_two_videos(colour_video, tmp_path):
    first = colour_video("a.mp4", 21, {"red": [(14, 21)]})
    second = colour_video("trip/день 2/B.MOV", 20, {"red": [(0, 6)]})
    colour_video(".hidden/a.mp4", 9, {"blue": [(0, 9)]})
    colour_video("._a.mp4", 9, {"blue": [(0, 9)]})
    (tmp_path / "notes.txt").write_text("not a video")
    (tmp_path / "trip" / "loop").symlink_to(tmp_path)
    answer = openvmr.find(tmp_path, "red")
    assert {(moment.video, moment.start, moment.end) for moment in answer.moments} == {(first, 14, 21), (second, 0, 6)}
    assert answer.skipped == []
    assert openvmr.find(tmp_path, "blue").reason == "not in these videos"
    colour_video("new.mp4", 9, {"blue": [(0, 9)]})
    assert openvmr.find(tmp_path, "blue").present


def test_bad_files_are_named_and_the_rest_are_searched(colour_video, command, tmp_path):
    good = [colour_video(name, 20, {"red": [(4, 10)]}) for name in ("a.mp4", "z.mp4")]
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "noise.mp4").write_bytes(random.Random(0).randbytes(50_000))
    whole = good[0].read_bytes()
    (tmp_path / "cut.mp4").write_bytes(whole[: whole.index(b"moov") - 4])
    (tmp_path / "link.mp4").symlink_to(tmp_path / "gone")
    os.mkfifo(tmp_path / "pipe.mp4")
    answer = openvmr.find(tmp_path, "red")
    assert sorted(moment.video for moment in answer.moments) == good
    assert [file.video.stem for file in answer.skipped] == ["cut", "empty", "link", "noise", "pipe"]
    for arguments in (("find", tmp_path, "red"), ("index", tmp_path)):
        status, text, errors = command(*arguments)
        assert status == 2
        assert "5 files could not be read" in text
        assert all(f"{file.video}: {file.cause}" in errors for file in answer.skipped)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.mp4", "red"], "absent.mp4: no such file"),
        (["text.mp4", "red"], "text.mp4: not a readable video"),
        (["bare", "red"], "no video files in bare"),
        (["a.mp4", " \t"], "the sentence is empty"),
        (["a.mp4", "red " * 3000], "the limit is 10,000"),
        (["a.mp4", "red", "--top", "0"], "top is 0"),
        (["a.mp4", "red", "--threshold", "50"], "from 0 to 1"),
        (["a.mp4", "red", "--stride", "0"], "the stride is 0"),
        (["a.mp4", "red", "--stride", "nan"], "the stride is nan"),
        (["a.mp4", "red", "--encoder", "./no/such/folder"], "neither a folder nor a name"),
        (["a.mp4", "red", "--encoder", "bare"], "has no config.json"),
        (["a.mp4", "red", "--model", "bare", "--stride", "1"], "its own encoder and stride"),
        (["a.mp4", "red", "--model", "bare"], "bare"),
    ],
)
def test_bad_input_gets_one_line(colour_video, command, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    colour_video("a.mp4", 4)
    (tmp_path / "text.mp4").write_text("Not found")
    (tmp_path / "bare").mkdir()
    status, text, errors = command("find", *arguments)
    assert (status, text, errors.count("\n")) == (2, "", 1)
    assert message in errors


def test_a_failed_download_gets_one_line(colour_video, command, monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError("no route to host\nand more")

    monkeypatch.setattr("huggingface_hub.snapshot_download", unreachable)
    status, _, errors = command("find", colour_video("a.mp4", 4), "red", "--encoder", "nobody/nothing")
    assert status == 2
    assert errors.splitlines()[-1].startswith("openvmr: could not download the model nobody/nothing")
    assert "Traceback" not in errors


@pytest.mark.parametrize("name", ["12:30 100%d #1?.mp4", "esc\x1b[2J\n.mp4", os.fsdecode(b"caf\xe9.mp4")])
def test_odd_file_names_stay_text(colour_video, command, tmp_path, monkeypatch, name):
    colour_video(name, 10, {"red": [(2, 6)]})
    monkeypatch.chdir(tmp_path)
    status, text, errors = command("find", name, "red", "--clips", "clips")
    assert (status, text.count("\n")) == (0, 2)
    assert "\x1b" not in text + errors + command("cache")[1]
    assert json.loads(command("find", name, "red", "--json")[1])["moments"][0]["video"] == name


def test_clips_hold_the_moments_and_overwrite_nothing(colour_video, command, tmp_path):
    path = colour_video("a.mp4", 30, {"red": [(8, 14)]})
    for _ in range(2):
        assert command("find", path, "red", "--clips", tmp_path / "clips")[0] == 0
    clips = sorted((tmp_path / "clips").iterdir())
    assert [clip.name for clip in clips] == ["a_0.00.08-0.00.14.mp4", "a_0.00.08-0.00.14_2.mp4"]
    pictures = list(Samples(clips[0], 0.2, 8))
    assert len(pictures) == 30
    assert all(picture[..., 0].min() > 200 for picture in pictures)


def test_an_uncalibrated_encoder_ranks_but_claims_no_probability(colour_video, command):
    openvmr.register_encoder(Colours("uncalibrated"))
    path = colour_video("a.mp4", 30, {"red": [(5, 15), (20, 26)]})
    answer = openvmr.find(path, "red", encoder="uncalibrated", top=2)
    assert (answer.probability, answer.present, answer.reason) == (None, None, None)
    assert spans(answer.moments) == near((5, 15), (20, 26))
    assert "no calibration" in command("find", path, "red", "--encoder", "uncalibrated")[1]


def test_further_calls_reuse_the_loaded_index(colour_video, command, colours):
    path = colour_video("a.mp4", 10)
    openvmr.find(path, "red")
    command("cache", "clear")
    openvmr.find(path, "blue")
    assert colours.frames_embedded == 1


def test_help_does_not_import_torch():
    program = "import sys, openvmr.cli as cli; cli.build_parser().format_help(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_the_name_of_an_unreadable_file_stays_text(command, tmp_path):
    (tmp_path / "a\x1b[2J.mp4").write_text("not a video")
    status, _, errors = command("find", tmp_path, "red")
    assert status == 2 and r"a\x1b[2J.mp4: not a readable video" in errors


def test_a_model_without_a_probability_is_not_sent_to_calibrate(command, monkeypatch):
    monkeypatch.setattr(openvmr, "find", lambda *_, **__: openvmr.Answer("red", None, None, None, [], [], [], {}))
    output = command("find", "a.mp4", "red", "--model", "model")[1]
    assert "this model gives no probability" in output and "calibrate" not in output


@pytest.mark.parametrize("seconds", [10.0, 10.4, 10.6, 11.4])
def test_find_and_predict_agree_on_where_a_video_ends(colour_video, tmp_path, seconds):
    path = colour_video("videos/a.mp4", seconds, {"red": [(6, 12)]})
    openvmr.extract(path.parent, tmp_path / "store")
    (tmp_path / "rows.jsonl").write_text('{"qid": 0, "vid": "a.mp4", "query": "red"}')
    (predicted,) = openvmr.predict(tmp_path / "rows.jsonl", tmp_path / "store", top=1)
    assert spans(openvmr.find(path, "red").moments) == [predicted.windows[0][:2]] == [(6, seconds)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sentence": ["red", "blue"]}, "one sentence at a time"),
        ({"sentence": "red", "top": "3"}, "whole number"),
        ({"sentence": "red", "threshold": None}, "it is a probability"),
        ({"sentence": "red", "device": "abacus", "encoder": "some/model"}, "'abacus' cannot be used"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(colour_video, arguments, message):
    with pytest.raises(openvmr.OpenVMRError, match=message):
        openvmr.find(colour_video("a.mp4", 4), **arguments)


def test_an_encoder_may_ask_for_its_own_stride(colour_video):
    encoder = Colours("brisk")
    encoder.stride = 1.0
    openvmr.register_encoder(encoder)
    path = colour_video("a.mp4", 12, {"red": [(3, 7)]})
    assert spans(openvmr.find(path, "red", encoder="brisk", top=1).moments) == [(3, 7)]


def test_a_scorer_refuses_what_it_cannot_read_of_a_query():
    with pytest.raises(openvmr.OpenVMRError, match="only a sentence"):
        Query("a car", without=("a cartoon",)).only_words()
