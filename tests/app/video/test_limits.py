"""A file cannot demand more than the stated limits, whatever its header says."""

import io
import struct

import av
import numpy as np
import pytest
from PIL import Image

import openvmr
from openvmr.indexing.embedding import CHUNK_ROWS
from openvmr.indexing.progress import Progress
from openvmr.video import reader as video
from openvmr.video import sampling
from openvmr.video.sampling import Samples
from tests.app.conftest import indexed

HOUR = 3600


@pytest.mark.parametrize(
    ("times", "stride", "cause"),
    [
        (range(0, 520 * HOUR, 20 * HOUR + 60), 2.0, "runs past the limit of 500 hours"),
        (range(0, 13 * HOUR, HOUR), 0.04, "over 1,000,000 frames at a stride of 0.04 s"),
        ([0, 1, 25 * HOUR], 2.0, "jumps from 0:00:01 to 25:00:00; the limit is 24 hours"),
    ],
)
def test_too_long_is_refused_before_any_embedding(colours, colour_video, times, stride, cause):
    _, (skipped,) = openvmr.index(colour_video("a.mkv", 0, times=times), stride=stride)
    assert cause in skipped.cause
    assert colours.frames_embedded == 0


def restate_duration(path, seconds):
    data = path.read_bytes()
    at = data.index(b"\x44\x89\x88") + 3  # Matroska's duration, in milliseconds.
    path.write_bytes(data[:at] + struct.pack(">d", 1000 * seconds) + data[at + 8 :])
    return path


@pytest.mark.parametrize("stated", [1, 1e9])
def test_a_header_that_lies_changes_nothing(colours, colour_video, stated):
    path = restate_duration(colour_video("a.mkv", 20), stated)
    (found,) = indexed(colours, [path], progress := Progress())
    assert (len(found.frames.rows), found.duration) == (10, 20)
    assert progress.total <= 20


def test_a_header_that_understates_does_not_lift_the_limit(colours, colour_video, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_ROWS", 5)
    _, (skipped,) = openvmr.index(restate_duration(colour_video("a.mkv", 20), 1))
    assert "over 5 frames" in skipped.cause


def test_a_long_still_is_not_embedded_over_and_over(colours, colour_video):
    path = colour_video("a.mkv", 0, {"red": [(HOUR, 2 * HOUR)]}, times=[0, HOUR, HOUR + 10])
    (found,) = indexed(colours, [path])
    assert found.frames.rows.argmax(1).tolist() == [0] * 1800 + [1] * 5
    assert colours.frames_embedded == 3 < len(found.frames.rows) / CHUNK_ROWS


def test_huge_frames_are_refused(colours, tmp_path):
    (tmp_path / "a.y4m").write_bytes(b"YUV4MPEG2 W12000 H12000 F25:1 Ip C420\nFRAME\n" + bytes(100))
    _, (skipped,) = openvmr.index(tmp_path)
    assert skipped.cause == "its frames have 144,000,000 pixels; the limit is 100,000,000"


@pytest.mark.parametrize("stated", [64, 12_000])
def test_a_huge_frame_is_not_decoded_whatever_size_is_stated(tmp_path, stated):
    Image.new("L", (12_000, 12_000)).save(jpeg := io.BytesIO(), "JPEG")
    with av.open(tmp_path / "a.mov", "w") as container:
        stream, packet = container.add_stream("mjpeg", 1), av.Packet(jpeg.getvalue())
        stream.codec_context.width = stream.codec_context.height = stated
        stream.codec_context.pix_fmt = "yuvj420p"
        packet.stream, packet.pts, packet.dts = stream, 0, 0
        container.mux(packet)
    with pytest.raises(video.UnreadableVideo, match="the limit is 100,000,000"):
        list(Samples(tmp_path / "a.mov", 2.0, 8))


def write_grey(path, width, height):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 5)
        stream.codec_context.width, stream.codec_context.height = width, height
        for _ in range(20):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((8, 8, 3), 128, np.uint8), "rgb24")))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_the_limit_on_pixels_holds_in_any_container(tmp_path, monkeypatch, name):
    monkeypatch.setattr(video, "MAX_PIXELS", 10_000)
    with pytest.raises(video.UnreadableVideo, match="the limit is 10,000"):
        list(Samples(write_grey(tmp_path / name, 256, 256), 2.0, 8))


def test_frames_that_outgrow_the_header_are_not_decoded(tmp_path, monkeypatch):
    parts = write_grey(tmp_path / "1.h264", 64, 48), write_grey(tmp_path / "2.h264", 256, 256)
    (tmp_path / "a.h264").write_bytes(20 * parts[0].read_bytes() + parts[1].read_bytes())
    monkeypatch.setattr(video, "MAX_PIXELS", 10_000)
    with video.open_video(tmp_path / "a.h264") as opened:
        assert {frame.width for _, frame in opened.decode()} == {64}
