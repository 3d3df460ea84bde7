"""Times and pictures are right for whatever phones, cameras and screen recorders write."""

import io
import random
import wave

import av
import numpy as np
import pytest
from PIL import Image

from openvmr.video import reader as video
from openvmr.video.cutting import thumbnail, write_clip
from openvmr.video.reader import UnreadableVideo
from openvmr.video.sampling import Samples
from tests.app.conftest import write_colour_video

RED = {"red": [(6, 12)]}
FORMATS = {
    "a.mp4": {},
    "fragments.mp4": {"options": {"movflags": "frag_keyframe+empty_moov"}},
    "a.mov": {"codec": "mjpeg"},
    "a.mkv": {},
    "a.webm": {"codec": "libvpx"},
    "a.avi": {"codec": "mpeg4"},
    "a.ts": {},
    "late.ts": {"options": {"output_ts_offset": "5000"}},
    "late.mkv": {"options": {"output_ts_offset": "300"}},
    "a.mpg": {"codec": "mpeg2video", "rate": 25},
    "a.flv": {},
    "a.wmv": {"codec": "wmv2"},
    "a.h264": {},
}


def red_rows(path, first_row=0):
    samples = Samples(path, 2.0, 16, first_row)
    return [row for row, picture in enumerate(samples, first_row) if is_red(picture)], samples.duration


def beyond(path):
    list(samples := Samples(path, 2.0, 16))
    return samples.beyond


def is_red(picture):
    red, green, _ = np.asarray(picture).mean((0, 1))
    return red > green + 100


@pytest.mark.parametrize("name", FORMATS)
def test_every_container_keeps_the_players_clock(colour_video, tmp_path, name):
    path = colour_video(name, 20, RED, **FORMATS[name])
    assert red_rows(path) == ([3, 4, 5], pytest.approx(20, abs=0.25))
    assert beyond(path) == []
    assert red_rows(path, first_row=5) == ([5], pytest.approx(20, abs=0.25))
    assert [is_red(Image.open(io.BytesIO(thumbnail(path, time)))) for time in (5, 7, 11, 13)] == [0, 1, 1, 0]
    write_clip(path, 8, 16, tmp_path / "clip.mp4")
    assert red_rows(tmp_path / "clip.mp4") == ([0, 1], pytest.approx(8, abs=0.25))


def test_a_header_without_a_duration(tmp_path):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    pipe = Pipe()
    write_colour_video(pipe, 10, {"red": [(4, 8)]}, codec="libvpx", format="webm")
    (tmp_path / "piped.webm").write_bytes(pipe.getvalue())
    with av.open(tmp_path / "piped.webm") as container:
        assert container.duration is None
    assert red_rows(tmp_path / "piped.webm") == ([2, 3], pytest.approx(10))
    assert red_rows(tmp_path / "piped.webm", first_row=3) == ([3], pytest.approx(10))


@pytest.mark.parametrize("name", ["screen.mp4", "screen.mkv"])
def test_a_frame_stays_on_screen_until_the_next(colour_video, tmp_path, name):
    path = colour_video(name, 0, {"red": [(20, 40)]}, times=[0, 0.2, 0.4, 20, 40, 40.2, 59.6, 59.8])
    rows, duration = red_rows(path)
    assert rows == list(range(10, 20))
    assert duration == pytest.approx(60, abs=0.5)
    write_clip(path, 24, 32, tmp_path / "clip.mp4")
    assert red_rows(tmp_path / "clip.mp4") == ([0, 1, 2, 3], pytest.approx(8, abs=0.5))


def test_joined_recordings_play_one_after_the_other(colour_video, tmp_path):
    parts = [colour_video("1.ts", 10), colour_video("2.ts", 10, {"red": [(2, 6)]})]
    (tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert red_rows(tmp_path / "joined.ts") == ([6, 7], pytest.approx(20, abs=0.5))
    assert red_rows(tmp_path / "joined.ts", first_row=7)[0] == [7]


def write_still(path, picture, degrees=0, mirrored=False):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 5)
        stream.codec_context.height, stream.codec_context.width = picture.shape[:2]
        stream.set_display_rotation(degrees, hflip=mirrored)
        for _ in range(10):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotated_phone_video_is_upright(tmp_path, degrees, mirrored):
    quadrants = np.array([[(220, 30, 30), (30, 200, 30)], [(30, 30, 220), (230, 230, 30)]], np.uint8)
    stored = quadrants.repeat(24, 0).repeat(32, 1)
    upright = np.rot90(stored, degrees // 90)[:, :: -1 if mirrored else 1]
    tagged = write_still(tmp_path / "tagged.mp4", stored, degrees, mirrored)
    turned = write_still(tmp_path / "turned.mp4", upright)
    write_clip(tagged, 0, 2, tmp_path / "clip.mp4")
    (expected,) = Samples(turned, 2.0, 32)
    for path in (tagged, tmp_path / "clip.mp4"):
        (picture,) = Samples(path, 2.0, 32)
        assert np.abs(picture.astype(int) - expected).mean() < 6
        assert Image.open(io.BytesIO(thumbnail(path, 1))).size == upright.shape[1::-1]


def test_a_clip_keeps_its_sound(tmp_path):
    with av.open(tmp_path / "talk.mkv", "w") as container:
        pictures, sound = container.add_stream("libx264", 5), container.add_stream("pcm_s16le", 8000, layout="mono")
        pictures.codec_context.width, pictures.codec_context.height = 64, 48
        for tick in range(50):
            tone = np.sin(np.arange(1600) * np.pi / 8) * (10_000 if 25 <= tick < 30 else 0)
            samples = av.AudioFrame.from_ndarray(tone[None].astype(np.int16), "s16", "mono")
            samples.sample_rate, samples.pts = 8000, 1600 * tick
            container.mux(sound.encode(samples))
            container.mux(pictures.encode(av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8), "rgb24")))
        container.mux(pictures.encode())
    write_clip(tmp_path / "talk.mkv", 4, 8, tmp_path / "clip.mp4")
    with av.open(tmp_path / "clip.mp4") as clip:
        loud = [frame.time for frame in clip.decode(audio=0) if np.abs(frame.to_ndarray()).max() > 0.1]
    assert (loud[0], loud[-1]) == pytest.approx((1, 2), abs=0.1)


def test_one_frame_is_a_video(colour_video):
    assert red_rows(colour_video("blink.mp4", 0.2, {"red": [(0, 1)]})) == ([0], pytest.approx(0.2))


def test_a_file_cut_short_is_read_as_far_as_it_goes(colour_video):
    path = colour_video("cut.mkv", 120, RED)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    rows, duration = red_rows(path)
    assert rows == [3, 4, 5]
    assert 30 < duration < 80
    assert [(lost.start, lost.end) for lost in beyond(path)] == [(duration, 120)]


def test_blank_stretches_of_a_recording_are_passed_over(colour_video):
    path, blank = colour_video("recorder.ts", 20, RED), bytes(188 * 2000)
    whole, middle = path.read_bytes(), path.stat().st_size // 376 * 188
    path.write_bytes(whole[:middle] + blank + whole[middle:] + blank)
    assert red_rows(path) == ([3, 4, 5], pytest.approx(20, abs=0.25))


def test_a_file_is_read_as_far_as_damage_that_stops_ffmpeg(colour_video):
    path = colour_video("a.y4m", 20, RED, codec="rawvideo")
    path.write_bytes(path.read_bytes().replace(b"FRAME", b"WRONG").replace(b"WRONG", b"FRAME", 70))
    assert red_rows(path) == ([3, 4, 5], pytest.approx(14))
    assert [(lost.start, lost.cause) for lost in beyond(path)] == [(14, "the file is damaged there")]


def test_a_stream_may_begin_in_mid_file(colour_video):
    path = colour_video("a.flv", 120, RED)
    sound = b"\x08\x00\x00\x05\x01\xd4\xc0" + bytes(4) + b"\x32" + bytes(4) + b"\x00\x00\x00\x10"  # One tag of PCM.
    path.write_bytes(path.read_bytes() + sound)
    for _ in range(20):  # PyAV 17 fails on it by chance.
        assert red_rows(path)[0] == [3, 4, 5]


def test_other_kinds_of_file_are_not_videos(tmp_path, colour_video):
    (tmp_path / "notes.txt").write_text("Some notes.\n" * 500)
    (tmp_path / "list.mp4").write_text(f"ffconcat version 1.0\nfile {colour_video('real.mp4', 4).name}\n")
    Image.new("RGB", (32, 32)).save(tmp_path / "photo.jpg")
    Image.new("RGB", (32, 32)).save(tmp_path / "photo.png")
    with wave.open(str(tmp_path / "sound.wav"), "w") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16_000))
    for name in ("notes.txt", "list.mp4", "photo.jpg", "photo.png", "sound.wav"):
        with pytest.raises(UnreadableVideo, match=f"{name}: not a"):
            red_rows(tmp_path / name)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_damage_gives_pictures_or_a_named_cause(colour_video, name):
    path = colour_video(name, 10, RED, **FORMATS[name])
    whole, rng = path.read_bytes(), random.Random(0)
    outcomes = set()
    for damage in [2, 20, 200, 2000] * 8:
        damaged = bytearray(whole)
        for _ in range(damage):
            damaged[rng.randrange(len(whole))] = rng.randrange(256)
        path.write_bytes(damaged)
        try:
            outcomes.update(picture.shape for picture in Samples(path, 2.0, 16))
            thumbnail(path, 5)
            write_clip(path, 4, 6, path.with_name("clip.mp4"), preview=True)
        except UnreadableVideo as error:
            assert name in str(error)
    assert outcomes == {(16, 16, 3)}


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("closed.mp4", "libx264", {"g": "25"}),
        ("open.mp4", "libx264", {"x264-params": "keyint=26:open-gop=1:b-adapt=0:scenecut=0"}),
        ("open.ts", "libx264", {"x264-params": "keyint=13:open-gop=1:b-adapt=0:scenecut=0"}),
        ("phone.mov", "libx265", {"x265-params": "keyint=26:b-adapt=0:log-level=none:pools=none"}),
        ("a.webm", "libvpx-vp9", {"g": "20", "deadline": "realtime"}),
        ("a.mpg", "mpeg2video", {"g": "15", "bf": "2"}),
        ("a.avi", "mpeg4", {"g": "15", "bf": "2"}),
        ("intra.mkv", "libx264", {"g": "1"}),
    ],
)
def test_leaving_packets_out_changes_no_picture(tmp_path, monkeypatch, name, codec, options):
    texture = np.random.default_rng(0).integers(256, size=(8, 90, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream(codec, 25, options)
        stream.codec_context.width = stream.codec_context.height = 64
        for tick in range(600):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(texture[:, tick : tick + 64].copy(), "rgb24")))
        container.mux(stream.encode())

    def pictures():
        return np.stack([picture for stride in (2.0, 0.7, 5.0) for picture in Samples(tmp_path / name, stride, 32)])

    decoded, decode = [], video._decoded
    monkeypatch.setattr(video, "_decoded", lambda *arguments: decoded.append(None) or decode(*arguments))
    thinned, work = pictures(), len(decoded)
    monkeypatch.setattr(video, "needed_packets", lambda packets, *_: packets)
    assert np.array_equal(thinned, pictures())
    assert work < 0.6 * 3 * 600 or name in ("a.mpg", "a.avi")  # Those do not time every packet.


@pytest.mark.parametrize(
    ("name", "codec", "pixels", "tags"),
    [
        ("hdr.mov", "libx265", "yuv420p10le", {"colorspace": 9, "color_primaries": 9, "color_trc": 18}),
        ("reserved.mp4", "libx264", "yuv420p", {"colorspace": 3, "color_primaries": 3, "color_trc": 3}),
        ("interlaced.ts", "mpeg2video", "yuv420p", {"flags": av.codec.context.Flags.interlaced_dct.value}),
        ("screen.mov", "qtrle", "rgb24", {}),
        ("odd-sized.mkv", "libx264", "yuv444p", {"width": 63, "height": 47}),
        ("animation.gif", "gif", "rgb8", {}),
    ],
)
def test_kinds_of_picture(tmp_path, name, codec, pixels, tags):
    with av.open(tmp_path / name, "w") as container:
        container.metadata["title"] = "cafe"
        stream = container.add_stream(codec, 25, {"x265-params": "log-level=none"} if codec == "libx265" else {})
        for setting, value in ({"width": 64, "height": 48, "pix_fmt": pixels} | tags).items():
            setattr(stream.codec_context, setting, value)
        for _ in range(50):
            red = np.full((48, 64, 3), (220, 30, 30), np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(red, "rgb24")))
        container.mux(stream.encode())
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(b"cafe", "café".encode("latin-1")))
    write_clip(tmp_path / name, 0, 2, tmp_path / "clip.mp4")
    assert red_rows(tmp_path / name) == red_rows(tmp_path / "clip.mp4") == ([0], pytest.approx(2, abs=0.1))
