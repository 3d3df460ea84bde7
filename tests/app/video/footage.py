"""Videos with enough going on that a wrong frame shows and that damage lands in pictures."""

import av
import numpy as np

from tests.app.conftest import PALETTE


def write_busy(path, seconds, red=(0, 0), *, rate=5, codec="libx264", options=None, width=64, **how):
    """Grain that drifts over grey or red. `how` may give a `pause`, seconds of `sound`, a `late` start, a `format`."""
    grain = np.random.default_rng(0).integers(-20, 21, (12, 400 + width // 4, 3)).repeat(4, 0).repeat(4, 1)
    muxing = {"max_interleave_delta": "100000"} | ({"movflags": "faststart"} if path.suffix == ".mp4" else {})
    pause, late = how.get("pause", (0, 0)), how.get("late", 0)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", how.get("format"), container_options=muxing | how.get("muxing", {})) as out:
        pictures = out.add_stream(
            codec, rate, {"g": "1" if path.suffix == ".avi" else str(rate), "threads": "1", **(options or {})}
        )
        pictures.codec_context.width, pictures.codec_context.height = width, 48
        pictures.codec_context.pix_fmt = how.get("pixels", "yuv420p")
        sound = how.get("sound") and out.add_stream("mp2", 32_000, layout="mono")
        for tick in range(round(max(seconds, how.get("sound", 0)) * rate)):
            if tick < seconds * rate and not pause[0] <= tick / rate < pause[1]:
                colour = PALETTE["red" if red[0] <= tick / rate < red[1] else "grey"]
                pixels = (grain[:, 3 * tick % 1600 :][:, :width] + colour).astype(np.uint8)
                frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
                frame.pts = tick + late * rate
                out.mux(pictures.encode(frame))
            if sound:
                silence = av.AudioFrame.from_ndarray(np.zeros((1, 32_000 // rate), np.int16), "s16", "mono")
                silence.sample_rate, silence.pts = 32_000, (tick + late * rate) * 32_000 // rate
                out.mux(sound.encode(silence))
        for stream in filter(None, (pictures, sound)):
            out.mux(stream.encode())
    return path


def blank(path, first, last):
    """Zero the bytes between two shares of the file."""
    data = bytearray(path.read_bytes())
    first, last = int(len(data) * first), int(len(data) * last)
    data[first:last] = bytes(last - first)
    path.write_bytes(data)
    return path
