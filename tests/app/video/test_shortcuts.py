"""Seeking and leaving packets out give the pictures of a plain decode of every frame."""

import io
import os
import random

import av
import numpy as np
import pytest
from PIL import Image

from openvmr.video.cutting import thumbnail, write_clip
from openvmr.video.reader import Orientation
from openvmr.video.sampling import Samples
from tests.app.video.footage import write_busy

SEEDS = int(os.environ.get("OPENVMR_TEST_SEEDS", "27"))


def some_encoding(rng, kind):
    """A codec, its options, and the containers that take it."""
    period, between = rng.choice([1, 4, 13, 30, 70]), rng.choice([0, 2, 3])
    x26 = f"keyint={max(period, 4)}:scenecut=0:b-adapt=0:bframes={between}"
    x265 = f"{x26}:log-level=none:pools=none:open-gop={rng.randrange(2)}"
    plain, any_box = {"g": str(period), "bf": str(between)}, "mp4 mkv ts"
    return [
        ("libx264", {"x264-params": f"{x26}:slices={rng.choice([1, 2])}"}, f"{any_box} flv mov"),
        ("libx264", {"x264-params": f"{x26}:open-gop=1:interlaced={rng.randrange(2)}"}, any_box),
        (
            "libx264",
            {"x264-params": f"{x26}:intra-refresh=1:ref=1", "tune": rng.choice(["zerolatency", "film"])},
            any_box,
        ),
        ("libx265", {"x265-params": f"{x265}:intra-refresh={rng.randrange(2)}", "preset": "ultrafast"}, any_box),
        (rng.choice(["libvpx", "libvpx-vp9"]), {"g": str(period), "deadline": "realtime", "cpu-used": "8"}, "webm"),
        ("mpeg2video", plain, "ts mkv mov"),
        ("mpeg4", plain, any_box),
        (rng.choice(["wmv2", "flv", "ffv1", "msmpeg4"]), {"g": str(period)}, "avi nut"),
        ("rawvideo", {}, "avi nut"),
    ][kind % 9]


def plain_samples(path, stride, rows):
    with av.open(path) as container:
        frames = [(frame.time - container.start_time / 1e6, frame) for frame in container.decode(video=0)]
    shown = [
        [frames[0][1], *(f for time, f in frames if time <= (row + 0.5) * stride + 1e-6)][-1] for row in range(rows)
    ]
    return np.stack([Orientation().picture(frame, 32, 32) for frame in shown])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_row_equals_a_plain_decodes(tmp_path, seed):
    rng = random.Random(seed)
    codec, options, boxes = some_encoding(rng, seed)
    pause = rng.choice([(0, 0), (3, 5.5)])
    path = tmp_path / f"a.{rng.choice(boxes.split())}"
    write_busy(path, 9, rate=25, codec=codec, options=options, width=rng.choice([64, 256]), pause=pause)
    for stride in (2.0, rng.choice([0.3, 0.7, 3.1])):
        fast = np.stack(list(samples := Samples(path, stride, 32)))
        assert np.array_equal(fast, plain_samples(path, stride, len(fast)))
        assert (samples.lost, samples.beyond) == (set(), [])
        row = rng.randrange(1, len(fast))
        assert np.array_equal(fast[row:], np.stack(list(resumed := Samples(path, stride, 32, row))))
        assert (resumed.lost, resumed.beyond) == (set(), [])


def test_a_thumbnail_of_a_gradual_refresh_is_on_time(tmp_path):
    refresh = {"x264-params": "keyint=30:intra-refresh=1:scenecut=0", "tune": "zerolatency"}
    path = write_busy(tmp_path / "a.mp4", 12, (6, 7), rate=15, width=640, options=refresh)
    reds = [np.asarray(Image.open(io.BytesIO(thumbnail(path, time))))[..., 0].mean() > 180 for time in (5.9, 6.5, 7.1)]
    assert reds == [False, True, False]


def test_a_key_frame_flag_on_every_packet_is_not_believed(tmp_path):
    path = write_busy(tmp_path / "a.mp4", 9, rate=25, options={"g": "60"})
    right = np.stack(list(Samples(path, 2.0, 32)))
    path.write_bytes(path.read_bytes().replace(b"stss", b"free"))  # Without this table, all are key frames.
    assert np.array_equal(right, np.stack(list(Samples(path, 2.0, 32))))
    assert np.array_equal(right[3:], np.stack(list(Samples(path, 2.0, 32, 3))))


@pytest.mark.parametrize(
    ("width", "height", "matrix"), [(1280, 720, "itu709"), (1280, 536, "itu709"), (64, 48, "itu601")]
)
def test_untagged_colours_are_read_as_players_read_them(tmp_path, width, height, matrix):
    colour = (30, 200, 30)
    frame = av.VideoFrame.from_ndarray(np.full((height, width, 3), colour, np.uint8), "rgb24")
    planes = frame.reformat(format="yuv420p", dst_colorspace=matrix, dst_color_range="MPEG").to_ndarray()
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", 1, {"preset": "ultrafast"}, width=width, height=height)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")) + stream.encode())
    write_clip(tmp_path / "a.mp4", 0, 1, tmp_path / "clip.mp4", preview=True)
    for name in ("a.mp4", "clip.mp4"):
        (picture,) = Samples(tmp_path / name, 2.0, 16)
        assert picture.mean((0, 1)) == pytest.approx(colour, abs=4)
