"""Pictures, things to leave out, whole lists, periods and several paths, on colour videos."""

import json
import time
from datetime import date, datetime, timedelta, timezone

import av
import numpy as np
import pytest
from PIL import Image

import openvmr
from openvmr.search.period import Period
from openvmr.search.phrasing import take_apart
from openvmr.video.recorded import Recording, read_recording
from tests.app.conftest import PALETTE

pytestmark = pytest.mark.usefixtures("colours")


def spans(answer):
    return sorted((moment.start, moment.end) for moment in answer.moments)


@pytest.fixture(autouse=True)
def in_new_york():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def video(colour_video):
    return colour_video("a@b.mp4", 60, {"red": [(10, 20)], "green": [(20, 30)], "blue": [(40, 50)]}, rate=1)


def test_a_picture_or_a_time_in_a_video_finds_its_like(video, tmp_path, command):
    Image.new("RGB", (40, 30), PALETTE["blue"]).save(photo := tmp_path / "blue@2x.png")
    for like in (photo, [str(photo)], Image.open(photo), np.asarray(Image.open(photo)), (video, 44), [(video, 44.5)]):
        answer = openvmr.find(video, like=like, top=1)
        assert (spans(answer), answer.probability) == ([(40, 50)], None)
    assert "0:00:40 - 0:00:50" in command("find", video, "--like", photo, "--top", 1)[1]
    assert "0:00:20 - 0:00:30" in command("find", video, "--like", f"{video}@0:25", "--top", 1)[1]
    assert spans(openvmr.find(video, "red green", like=[(video, 25)], top=1)) == [(20, 30)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["photo.JPG"], "give it as --like"),
        ([], "a sentence in quotes, or --like"),
        (["VIDEO"], "a sentence in quotes, or --like"),
        (["a", "red", "car"], "a: no such file or folder; a sentence goes last, in quotes"),
        (["--like", "absent.jpg"], "absent.jpg: No such file"),
        (["--like", "VIDEO"], "give a time in it too"),
        (["--like", "VIDEO@5:00"], "no frame at 300 s"),
        (["--like", "VIDEO@soon"], "'soon' is not a time"),
        (["red", "--without", " "], "in --without, the sentence is empty"),
        (["red", "--without", "blue", "--model", "any"], "for --like or --without, search with no --model"),
        (["red", "--after", "05/06/2024"], "--after is '05/06/2024'; write a date"),
        (["red", "--before", "25:00"], "--before is '25:00'"),
        (["red", "--after", "2024-05-06", "--before", "2024-05-06"], "a date alone means that day's start"),
    ],
)
def test_bad_questions_are_refused_before_indexing(video, command, colours, arguments, message):
    status, _, errors = command("find", video, *(one.replace("VIDEO", str(video)) for one in arguments))
    assert (status, colours.frames_embedded) == (2, 0)
    assert message in errors


def test_options_may_stand_between_the_paths_and_the_sentence(video, command):
    usual = command("find", video, "red", "--quick")[:2]
    assert usual == command("find", video, "--quick", "red")[:2] == command("find", video, "--quick", "--", "red")[:2]
    assert command("find", video, "--top", 1, video.parent, "red")[0] == 0
    with pytest.raises(SystemExit):
        command("find", video, "red", "--quik")


def test_what_is_left_out_is_in_no_moment(video, command):
    assert spans(openvmr.find(video, "red green")) == [(10, 30)]
    assert spans(openvmr.find(video, "red green", without="green")) == [(10, 20)]
    assert spans(openvmr.find(video, "red green but not red")) == [(20, 30)]
    assert 'Searched for "red green", --without "red"' in command("find", video, "red green but not red")[2]
    nothing = openvmr.find(video, "yellow", without=["red", "green", "blue", "grey"])
    assert (nothing.present, nothing.candidates) == (False, [])


def test_either_alternative_is_found(video):
    answer = openvmr.find(video, "a red car or a yellow car or a blue car")
    assert (spans(answer), len(answer.searched)) == ([(10, 20), (40, 50)], 3)
    assert spans(openvmr.find(video, "a red car or a red bus")) == [(10, 20)]


@pytest.mark.parametrize(
    ("sentence", "wanted", "unwanted"),
    [
        ("a car but not a cartoon", ["a car"], ["a cartoon"]),
        ("A car that isn't a cartoon or a game", ["A car"], ["a cartoon", "a game"]),
        ("a red or white car", ["a red car", "a white car"], []),
        ("a cat, a dog or a bird", ["a cat", "a dog", "a bird"], []),
        ("a man holds a cat or a dog", ["a man holds a cat", "a man holds a dog"], []),
        ("a cat or a dog sleeps on a sofa", ["a cat sleeps on a sofa", "a dog sleeps on a sofa"], []),
        ("a man walks or a woman runs", ["a man walks", "a woman runs"], []),
        ("a cat or a big black dog", ["a cat", "a big black dog"], []),
        *((whole, [whole], []) for whole in ("a man without a hat", "black or white", '"to be or not"', "but not")),
    ],
)
def test_a_sentence_is_taken_apart_only_where_that_is_plain(sentence, wanted, unwanted):
    assert take_apart(sentence) == (wanted, unwanted)


def test_a_cut_list_is_never_given_as_the_count(colour_video, command):
    events = [(start, start + 4) for start in range(6, 120, 20)]
    path = colour_video("a.mp4", 120, {"red": events}, rate=1)
    assert [openvmr.find(path, "red", top=top).more for top in (1, 5, 6, None)] == [True, True, False, False]
    assert [(moment.start, moment.end) for moment in openvmr.find(path, "red", top=None).moments] == events
    text = command("find", path, "red")[1]
    assert text.startswith("Found more than 5 moments") and "--all" in text
    assert command("find", path, "red", "--all")[1].startswith("Found 6 moments")


def test_a_period_keeps_to_its_rows_and_names_the_undated(colour_video, command, tmp_path):
    late = colour_video("in/z 2024-05-31 23.59.00.mp4", 120, {"red": [(10, 20), (50, 70)]}, rate=1)
    noon = colour_video("in/VID_20240601_120000.mp4", 20, {"red": [(4, 10)]}, rate=1)
    undated = colour_video("a.mp4", 20, {"red": [(2, 8)]}, rate=1)

    def found(**period):
        answer = openvmr.find(tmp_path, "red", top=None, **period)
        assert answer.undated == [undated] * bool(period)
        return [(moment.video, moment.start, moment.end) for moment in answer.moments]

    assert found() == [(late, 10, 20), (late, 50, 70), (noon, 4, 10), (undated, 2, 8)]
    assert found(after=date(2024, 6, 1)) == [(late, 60, 70), (noon, 4, 10), (undated, 2, 8)]
    assert found(after="23:59:30", before="6am") == [(late, 50, 70), (undated, 2, 8)]
    assert found(before="2024-06-01T03:59:30Z") == [(late, 10, 20), (undated, 2, 8)]
    assert openvmr.find(late, "red", after="2025-01-01").reason == "nothing was recorded in that time"
    status, text, errors = command("find", noon, undated, "red", "--after", "11:00")
    assert status == 0 and f"|  2024-06-01 12:00:04  {noon}\n" in text and f"|  {undated}\n" in text
    assert f"searched all of {undated}" in errors
    assert (
        json.loads(command("find", noon, "red", "--json")[1])["moments"][0]["recorded"] == "2024-06-01T12:00:04-04:00"
    )


def test_the_container_outranks_the_name(video, tmp_path):
    with av.open(video) as source, av.open(copy := tmp_path / "2020-02-02.mp4", "w") as target:
        target.metadata["creation_time"] = "2024-01-05T03:00:00Z"
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            target.mux(packet)
    assert openvmr.find(copy, "red").moments[0].recorded.isoformat() == "2024-01-04T22:00:10-05:00"


UTC = {"creation_time": "2024-05-31T20:15:00.000000Z"}


@pytest.mark.parametrize(
    ("name", "tags", "recorded"),
    [
        ("IMG_1", UTC | {"com.apple.quicktime.creationdate": "2024-05-31T22:15:00+0200"}, "2024-05-31T22:15:00+02:00"),
        ("IMG_1", {"com.apple.quicktime.creationdate": "2024-05-31T22:15:00-0700"}, "2024-05-31T22:15:00-07:00"),
        ("clip", UTC | {"com.android.version": "14"}, "2024-05-31T16:14:00-04:00"),
        ("2024_0531_201500_001F", UTC, "2024-05-31T20:15:00-04:00"),
        ("20240531_201500_NF", UTC, "2024-05-31T20:15:00-04:00"),
        ("tape", {"creation_time": "2004-05-31 20:15:00"}, "2004-05-31T20:15:00-04:00"),
        ("PXL_20240531_201500123", {}, "2024-05-31T16:15:00-04:00"),
        ("ch01_20240531201500", {"creation_time": "1970-01-01T00:00:00.000000Z"}, "2024-05-31T20:15:00-04:00"),
        ("Screen Recording 2024-05-31 at 8.15.00\u202fPM", {}, "2024-05-31T20:15:00-04:00"),
        ("cam-2024-05-31_20-15-00-0100", {}, "2024-05-31T20:15:00-04:00"),
        ("VID-20240531-WA0001", {}, "2024-05-31"),
        ("2024-05-31_0001", {}, "2024-05-31"),
        ("GX010042", {"creation_time": "1904-01-01T00:00:00.000000Z"}, None),
        ("05-06-2024 120240531 20241341", {}, None),
    ],
)
def test_the_time_of_recording(name, tags, recorded):
    recording = read_recording(name, tags, 60)
    assert (recording and recording.at(0).isoformat()) == recorded


def test_a_period_is_read_on_the_recordings_clock():
    night, hour = Period.of("10 pm", "06:00"), 3600
    clocks_go_forward = Recording(datetime(2024, 3, 9, 12).timestamp())
    assert night.spans(clocks_go_forward, 48 * hour) == [(10 * hour, 17 * hour), (33 * hour, 41 * hour)]
    tokyo = timezone(timedelta(hours=9))
    assert night.spans(Recording(datetime(2024, 3, 9, 5, tzinfo=tokyo).timestamp(), tokyo), 2 * hour) == [(0, hour)]
    day = Recording(datetime(2024, 11, 3).timestamp(), only_day=True)
    periods = night, Period.of("2024-11-03", "2024-11-04"), Period.of("2024-11-04", None)
    assert [period.spans(day, 60) for period in periods] == [None, [(0, 60)], []]
