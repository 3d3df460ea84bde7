"""Clips and stills keep the source's colours, sharpness and sound."""

import io

import av
import numpy as np
import pytest
from PIL import Image

from openvmr.video.cutting import thumbnail, write_clip
from openvmr.video.sampling import Samples


def write_planes(path, yuv, codec="libx264", pixels="yuv420p", options=None, **tags):
    """Two seconds of one (3, H, W) picture, given as the numbers that are stored."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 5, options)
        for setting, value in ({"height": yuv.shape[1], "width": yuv.shape[2], "pix_fmt": pixels} | tags).items():
            setattr(stream.codec_context, setting, value)
        for _ in range(10):
            frame = av.VideoFrame(yuv.shape[2], yuv.shape[1], pixels)
            for plane, values in zip(frame.planes, (yuv[0], *yuv[1:, ::2, ::2]), strict=True):
                np.frombuffer(plane, yuv.dtype).reshape(plane.height, -1)[:, : plane.width] = values
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def flat(values, dtype=np.uint8, height=48):
    return np.tile(np.array(values, dtype)[:, None, None], (1, height, 64))


def colours_seen(path, clip):
    write_clip(path, 0, 2, clip)
    pictures = [*Samples(path, 2.0, 8), *Samples(clip, 2.0, 8), Image.open(io.BytesIO(thumbnail(path, 1)))]
    return [tuple(np.asarray(picture)[4, 4].tolist()) for picture in pictures]


@pytest.mark.parametrize(
    ("stored", "tags"),
    [
        ((65, 100, 212), {"colorspace": 6}),
        ((51, 109, 212), {"colorspace": 1}),
        ((41, 106, 224), {"colorspace": 1, "color_range": 2}),
    ],
    ids=["BT.601", "BT.709", "full range"],
)
def test_the_red_of_colour_bars_stays_that_red(tmp_path, stored, tags):
    path = write_planes(tmp_path / "a.mp4", flat(stored), **tags)
    assert colours_seen(path, tmp_path / "clip.mp4") == [pytest.approx((191, 0, 0), abs=4)] * 3


def test_a_clip_of_untagged_hd_is_tagged_as_players_guess(tmp_path):
    write_clip(write_planes(tmp_path / "a.mp4", flat((51, 109, 212), height=720)), 0, 2, tmp_path / "clip.mp4")
    assert next(iter(Samples(tmp_path / "clip.mp4", 2.0, 8)))[4, 4].tolist() == pytest.approx((191, 0, 0), abs=4)


@pytest.mark.parametrize(
    ("transfer", "signal", "expected"),
    [
        (16, (0.58, 0.58, 0.58), (241, 241, 241)),  # BT.2408's white, in PQ and in HLG.
        (18, (0.75, 0.75, 0.75), (241, 241, 241)),
        (16, (0.38, 0.38, 0.38), (108, 108, 108)),  # Its grey card: (26 / 203) ** (1 / 2.4).
        (18, (0.38, 0.38, 0.38), (108, 108, 108)),
        (18, (0.7087, 0.2666, 0.1298), (239, 0, 0)),  # BT.2111's bar of BT.709 red.
    ],
)
def test_hdr_is_seen_in_its_true_colours(tmp_path, monkeypatch, transfer, signal, expected):
    (scratch := tmp_path / "Zoë's: temp\\").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    luma = np.dot(signal, (0.2627, 0.678, 0.0593))
    stored = np.round(
        [64 + 876 * luma, 512 + 896 * (signal[2] - luma) / 1.8814, 512 + 896 * (signal[0] - luma) / 1.4746]
    )
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": transfer}
    path = write_planes(tmp_path / "a.mkv", flat(stored, np.uint16), "ffv1", "yuv420p10le", **tags)
    for seen in colours_seen(path, tmp_path / "clip.mp4"):  # Compared as light, since near black a step is large.
        assert (np.array(seen) / 255) ** 2.4 == pytest.approx((np.array(expected) / 255) ** 2.4, rel=0.1, abs=0.01)
    with av.open(tmp_path / "clip.mp4") as clip:  # Many players show HDR washed out, so the clip is not HDR.
        assert next(clip.decode(video=0)).color_trc == 1


@pytest.mark.parametrize("interlaced", [False, True])
def test_only_interlaced_video_is_deinterlaced(tmp_path, interlaced):
    with av.open(tmp_path / "a.ts", "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "5"} | ({"flags": "+ildct"} if interlaced else {}))
        stream.codec_context.width, stream.codec_context.height = 256, 64
        for tick in range(12):  # A bar that moves on between the two fields.
            picture = np.zeros((64, 256, 3), np.uint8)
            picture[::2, 16 * tick :][:, :32] = picture[1::2, 16 * tick + 8 :][:, :32] = 255
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode())
    write_clip(tmp_path / "a.ts", 0, 0.47, tmp_path / "clip.mp4")
    with av.open(tmp_path / "clip.mp4") as clip:
        frames = np.stack([frame.to_ndarray(format="gray") for frame in clip.decode(video=0)]).astype(int)
    assert len(frames) == 12
    assert (np.abs(np.diff(frames, axis=1)).mean() < 3) == interlaced


def write_beeps(path, codec, layout="mono", size=(64, 48), piece=4800, sound_leads=0, at=0):
    """Eight seconds, with a key frame at every second, and a beep in the first quarter of each."""
    with av.open(path, "w", options={"max_interleave_delta": "1", "output_ts_offset": str(at)}) as container:
        pictures = container.add_stream("libx264", 10, {"g": "10", "tune": "zerolatency"})
        sound = container.add_stream(codec, 48_000, layout=layout)
        pictures.codec_context.width, pictures.codec_context.height = size
        ticks = np.arange(8 * 48_000)
        beeps = (10_000 * np.sin(ticks / 8) * (ticks % 48_000 < 12_000)).astype(np.int16)
        done = 0
        for tick in range(80):
            while done < min(len(beeps), 4800 * (tick + 1 + sound_leads)):
                samples = av.AudioFrame.from_ndarray(beeps[None, done : done + piece], "s16", "mono")
                samples.sample_rate, samples.pts, done = 48_000, done, done + piece
                container.mux(sound.encode(samples))
            container.mux(pictures.encode(av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8), "rgb24")))
        container.mux([*pictures.encode(), *sound.encode()])
    return path


def beeps_of(clip):
    """When each beep starts and stops, and then how long the sound lasts."""
    with av.open(clip) as container:
        stream = container.streams.audio[0]
        samples = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(stream)])
        seconds = float(stream.duration * stream.time_base)
    loud = np.flatnonzero(np.abs(samples) > 0.05) / 48_000
    edges = (np.diff(loud, prepend=-1) > 0.1) | (np.diff(loud, append=99) > 0.1)
    return [*loud[edges].tolist(), seconds]


@pytest.mark.parametrize(
    ("name", "codec", "how"),
    [
        ("a.mp4", "aac", {}),
        ("surround.mkv", "ac3", {"layout": "5.1"}),
        ("a.ts", "mp2", {}),
        ("long pieces.avi", "pcm_s16le", {"piece": 36_000}),
        ("sound first.mkv", "pcm_s16le", {"sound_leads": 5}),
    ],
)
def test_sound_is_cut_where_the_pictures_are(tmp_path, name, codec, how):
    write_clip(write_beeps(tmp_path / name, codec, **how), 4.05, 5.5, tmp_path / "clip.mp4")
    assert beeps_of(tmp_path / "clip.mp4") == pytest.approx([0, 0.2, 0.95, 1.2, 1.45], abs=0.025)


def test_a_clip_may_cross_a_change_of_size_and_channels(tmp_path):
    parts = write_beeps(tmp_path / "1.ts", "ac3", at=1), write_beeps(tmp_path / "2.ts", "ac3", "5.1", (96, 64), at=9)
    (tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    write_clip(tmp_path / "joined.ts", 6.5, 9.5, tmp_path / "clip.mp4")
    assert beeps_of(tmp_path / "clip.mp4") == pytest.approx([0.5, 0.75, 1.5, 1.75, 2.5, 2.75, 3], abs=0.05)
