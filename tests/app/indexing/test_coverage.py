"""What was not read is named in every answer, and what was read is never another file's."""

import json
import os
import shutil

import av
import numpy as np
import pytest

import openvmr
from openvmr.indexing.frames import FrameTrack
from openvmr.indexing.fresh import FreshIndex
from openvmr.indexing.progress import Progress
from tests.app.conftest import Colours, indexed
from tests.app.video.footage import blank, write_busy

CODECS = {"mp4": "libx264", "mkv": "libx264", "ts": "libx264", "flv": "libx264", "avi": "mpeg4"}


def spans(found):
    return [(one.start, one.end) for one in found]


def names(found):
    return sorted(one.video.name for one in found)


@pytest.mark.parametrize("box", CODECS)
def test_a_hole_is_named_and_what_follows_keeps_its_time(colours, tmp_path, box):
    path = blank(write_busy(tmp_path / f"a.{box}", 100, (84, 90), codec=CODECS[box]), 0.3, 0.6)
    answer = openvmr.find(path, "red")
    assert spans(answer.moments) == [pytest.approx((84, 90), abs=1)]
    ((start, end),) = spans(answer.skipped)
    assert 15 < start < 36
    assert 50 < end < 72
    grey = openvmr.find(path, "grey", top=20, threshold=0).candidates
    assert all(moment.end <= start or moment.start >= end for moment in grey)


@pytest.mark.parametrize("box", ["mp4", "mkv", "flv", "avi"])
@pytest.mark.parametrize("loss", ["cut", "zeroed"])
def test_a_lost_end_is_named(colours, tmp_path, box, loss):
    path = write_busy(tmp_path / f"a.{box}", 100, (96, 100), codec=CODECS[box])
    blank(path, 0.8, 1) if loss == "zeroed" else os.truncate(path, path.stat().st_size * 80 // 100)
    answer = openvmr.find(path, "red")
    assert answer.reason == "not in what could be read"
    assert spans(answer.skipped) == [(pytest.approx(84, abs=8), pytest.approx(100, abs=1))]


def test_a_loss_is_told_on_every_run_by_every_command(colours, command, tmp_path):
    path = blank(write_busy(tmp_path / "a.mp4", 60, (26, 30)), 0.3, 0.7)
    for words in (["index", path], ["extract", path, "--out", tmp_path / "store"], ["find", path, "red"]):
        status, text, errors = command(*words)
        assert status == 2
        assert "1 file could be read only in part" in text
        assert f"skipped {path} from 0:00:1" in errors
    assert text.startswith("Not in what could be read")
    (lost,) = json.loads(command("find", path, "red", "--json")[1])["skipped"]
    assert lost["start"] < 26 < 30 < lost["end"]


@pytest.mark.parametrize("box", ["mp4", "mkv", "flv", "avi", "ts", "wmv"])
def test_a_joined_recording_is_found_or_named(colours, tmp_path, box):
    path, codec = tmp_path / f"a.{box}", CODECS.get(box, "wmv2")
    parts = [write_busy(path, 20, red, codec=codec).read_bytes() for red in ((0, 0), (4, 10))]
    path.write_bytes(b"".join(parts))
    answer = openvmr.find(path, "red")
    found = spans(answer.moments) == [pytest.approx((24, 30), abs=1)] and not answer.skipped
    assert found or (not answer.moments and spans(answer.skipped) == [(pytest.approx(20, abs=0.5), None)])


@pytest.mark.parametrize(("box", "sound"), [("ts", 50), ("ts", 0), ("mkv", 50), ("mpg", 50)])
def test_a_pause_keeps_its_length(colours, tmp_path, box, sound):
    how = {"codec": "mpeg2video", "rate": 25} if box == "mpg" else {"options": {"tune": "zerolatency"}}
    answer = openvmr.find(write_busy(tmp_path / f"a.{box}", 50, (38, 44), pause=(15, 35), sound=sound, **how), "red")
    assert (spans(answer.moments), answer.skipped) == ([(38, 44)], [])


@pytest.mark.parametrize("box", ["mp4", "mkv", "ts"])
@pytest.mark.parametrize("how", [{"sound": 20}, {"late": 30}, {"sound": 12, "pause": (2, 9)}], ids=str)
def test_a_sound_file_has_nothing_skipped(colours, tmp_path, box, how):
    assert openvmr.index(write_busy(tmp_path / f"a.{box}", 12, **how))[1] == []


def test_a_second_camera_in_the_file_is_named(colours, tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as out:
        for stream in [out.add_stream("libx264", 5, width=64, height=48) for _ in range(2)]:
            out.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8))) + stream.encode())
    assert "several video tracks" in openvmr.find(tmp_path, "red").skipped[0].cause


def test_a_folder_gives_all_its_videos_and_only_those(colours, colour_video, tmp_path):
    red = {"red": [(2, 6)]}
    trip = colour_video("trip0042.mp4", 8, red)
    colour_video("MOV001.MOD", 8, red, rate=25, codec="mpeg2video", format="vob")
    colour_video("chunk.tod", 8, red, format="mpegts")
    copies = ["VID.insv", "recovered", "alone.lrv", "@eaDir/t.mp4/FILM.mp4", "#recycle/a.mp4", "$RECYCLE.BIN/S/a.mp4"]
    for name in [*copies, "trip0042.LRV"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(trip, tmp_path / name)
    (tmp_path / "go.mod").write_text("G" * 2000)
    (tmp_path / "clip.braw").write_bytes(bytes(99))
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "share").symlink_to(tmp_path / "unmounted")
    answer = openvmr.find(tmp_path, "red", top=20)
    assert names(answer.moments) == ["MOV001.MOD", "VID.insv", "alone.lrv", "chunk.tod", "recovered", "trip0042.mp4"]
    assert names(answer.skipped) == ["clip.braw", "loop", "share"]


def test_files_of_one_size_and_time_share_no_index(colours, colour_video, tmp_path):
    for name, red in (("a.avi", []), ("b.avi", [(6, 10)])):
        os.utime(colour_video(name, 60, {"red": red}, codec="rawvideo"), (1.7e9, 1.7e9))
    assert names(openvmr.find(tmp_path, "red").moments) == ["b.avi"]


class Meddling(Colours):
    """Does something to the folder when it first embeds."""

    def __init__(self, meddle):
        super().__init__()
        self.meddle = meddle

    def embed_frames(self, frames):
        if not self.frames_embedded:
            self.meddle()
        return super().embed_frames(frames)


@pytest.mark.parametrize("first", [["a.mp4"], []], ids=["while it waits", "while it is read"])
def test_a_file_that_is_replaced_gets_its_own_index(colours, colour_video, tmp_path, first):
    def rotate():
        (tmp_path / "current.mp4").rename(tmp_path / "old.mp4")
        colour_video("current.mp4", 10, {"blue": [(2, 6)]})

    videos = [*(colour_video(name, 4) for name in first), colour_video("current.mp4", 10, {"red": [(2, 6)]})]
    assert indexed(Meddling(rotate), videos)[-1].frames.rows.argmax(1).tolist() == [0, 3, 3, 0, 0]
    assert [names(openvmr.find(tmp_path, colour).moments) for colour in ("red", "blue")] == [
        ["old.mp4"],
        ["current.mp4"],
    ]


def test_changes_to_the_folder_are_noticed_during_a_batch(colours, colour_video, tmp_path):
    def meddle():
        (tmp_path / "a.mp4").unlink()
        (tmp_path / "c.mp4").rename(tmp_path / "renamed.mp4")
        colour_video("new.mp4", 7)
        seen.extend([sorted(path.name for path in index.refresh()), list(index.results)])

    indexed(colours, [colour_video("a.mp4", 4)])
    seen, _ = [], (colour_video("b.mp4", 5), colour_video("c.mp4", 6))
    index = FreshIndex([tmp_path], [FrameTrack(Meddling(meddle))])
    index.add(index.refresh())
    assert seen == [["b.mp4", "new.mp4", "renamed.mp4"], []]
    assert {path.name: one.duration for path, one in index.results.items()} == {
        "b.mp4": 5,
        "new.mp4": 7,
        "renamed.mp4": 6,
    }
    assert index.pending == []


def test_the_time_left_counts_down_and_leaves_out_unreadable_files(colours, tmp_path, monkeypatch):
    videos = [blank(write_busy(tmp_path / "a.mp4", 50), 0.1, 1), write_busy(tmp_path / "b.mp4", 10)]
    data = videos[0].read_bytes()
    videos[0].write_bytes(data[: data.index(b"mdat") + 4].ljust(len(data), b"\0"))
    indexed(colours, videos, progress := Progress())
    assert (progress.done, progress.total) == (10, 10)

    now = [0.0]
    monkeypatch.setattr("openvmr.indexing.progress.time.monotonic", lambda: now[0])
    with progress.over(100):
        now[0] = 5.0
        progress.advance(10)
        now[0] = 8.0
        assert progress.seconds_left == 42


def test_a_clip_is_as_private_as_its_video(colours, colour_video, tmp_path):
    path = colour_video("mine/a.mp4", 8, {"red": [(2, 6)]})
    for file_mode, folder_mode in ((0o600, 0o755), (0o644, 0o700)):
        path.chmod(file_mode)
        path.parent.chmod(folder_mode)
        (clip,) = openvmr.cut_clips(openvmr.find(path, "red").moments, tmp_path / "clips")
        assert clip.stat().st_mode & 0o777 == 0o600
