"""Cut a span or a still out of a video, in a form that any browser plays."""

import io
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from stat import S_IROTH, S_IXOTH
from typing import Any

import numpy as np

from openvmr.common.atomic import atomic_write
from openvmr.video.filters import Filters
from openvmr.video.hdr import HDR_TRANSFERS, tone_map_filter
from openvmr.video.reader import (
    BT709,
    Orientation,
    UnreadableVideo,
    Video,
    best_sound,
    colour_matrix,
    moving_pictures,
    open_file,
    open_video,
)

_TICKS = 90_000
_SOUND_RATE = 48_000
_SOUND_LAG = 1.0  # Seconds by which a file may store sound apart from the pictures that it goes with.


def frame_at(path: Path, seconds: float, longest: int, *, within: bool = False) -> np.ndarray:
    """The frame on screen at that time, upright. Past the end it is the last one, unless it must be `within`."""
    with open_video(path) as video:
        shown: Any = None
        for time, frame in video.decode(seconds):
            if shown is not None and time > seconds:
                break
            shown = frame
        if shown is None or (within and seconds > video.end_of(frame, time) + 0.5):  # type: ignore[arg-type]
            raise UnreadableVideo(path, f"it has no frame at {seconds:g} s")
        return Orientation.of(shown).picture(shown, *video.upright_size(shown, longest))


def thumbnail(path: Path, seconds: float, longest: int = 320) -> bytes:
    """The frame on screen at that time, upright, as JPEG."""
    from PIL import Image

    jpeg = io.BytesIO()
    Image.fromarray(frame_at(path, seconds, longest)).save(jpeg, "JPEG", quality=85)
    return jpeg.getvalue()


def write_clip(path: Path, start: float, end: float, out: Path, *, preview: bool = False) -> None:
    """Write `start` to `end` seconds as H.264 and AAC in MP4. It is encoded anew, so it starts on the exact frame.

    A `preview` is at most 960 pixels wide, and quick rather than small. A sound file gives only the sound.
    """
    import av

    with open_file(path) as connect:
        if not moving_pictures(opened := connect()) and best_sound(opened):
            with _as_private_as(path, out) as partial:
                return _write_sound(opened, start, end, partial)
    with (
        _as_private_as(path, out) as partial,
        tempfile.TemporaryDirectory(prefix="openvmr-") as scratch,
        open_video(path) as video,
        av.open(partial, "w", "mp4", {"movflags": "faststart"}) as container,
    ):
        source = video.sound
        pictures = _Pictures(video, container, preview, Path(scratch))
        sound = source and _Sound(container, end - start)
        heard_all = not sound
        for time, frame in video.decode(max(0.0, start - _SOUND_LAG) if sound else start, sound=source):
            if isinstance(frame, av.AudioFrame):
                heard_all = time >= end
                if not heard_all and time + frame.samples / frame.sample_rate > start:
                    sound.add(frame, time - start)
            elif time <= start or not pictures.begun:
                pictures.hold(frame, 0.0)
            elif time < end:
                pictures.add(frame, time - start)
            elif heard_all or time > end + _SOUND_LAG:
                break
            if sound and pictures.begun:  # The header is written with the first packet, and needs the picture's size.
                sound.write()
        if not pictures.begun:
            raise UnreadableVideo(path, f"it has no frame at {start:g} s")
        pictures.finish(end - start)
        if sound:
            sound.finish()


def _write_sound(source: Any, start: float, end: float, out: Path) -> None:
    import av

    stream, origin = best_sound(source), (source.start_time or 0) / 1e6
    with av.open(out, "w", "mp4", {"movflags": "faststart"}) as container:
        sound = _Sound(container, end - start)
        for packet in source.demux(stream):  # A seek is only a guess in MP3, and passing over packets is quick.
            time = math.inf if packet.pts is None else float(packet.pts * packet.time_base) - origin
            if time >= end:
                break
            for frame in packet.decode() if time > start - _SOUND_LAG else ():
                if time + frame.samples / frame.sample_rate > start:
                    sound.add(frame, time - start)
            sound.write()
        sound.finish()


@contextmanager
def _as_private_as(source: Path, out: Path) -> Iterator[Path]:
    """An `atomic_write` for its owner alone, unless everyone can reach and read `source`."""
    with atomic_write(out) as partial:
        with suppress(OSError):  # Opening the source will name the fault.
            real = source.resolve()
            if not (real.stat().st_mode & S_IROTH and all(folder.stat().st_mode & S_IXOTH for folder in real.parents)):
                partial.touch(0o600)
        yield partial


class _Pictures:
    """Encodes upright pictures at their own times. The latest is held back until it is known how long it lasts."""

    def __init__(self, video: Video, container: Any, preview: bool, scratch: Path) -> None:
        self._video, self._container, self._longest = video, container, 960 if preview else None
        options = {"preset": "ultrafast", "crf": "26"} if preview else {"preset": "veryfast", "crf": "18"}
        self._stream = container.add_stream(
            "libx264", Fraction(1 / video.frame_seconds).limit_denominator(1001), options
        )
        self._codec = self._stream.codec_context
        self._codec.time_base, self._codec.thread_type = Fraction(1, _TICKS), "AUTO"
        self._filters, self._scratch = Filters(self._describe), scratch
        self._held: Any = None
        self._written = -1
        self._held_at = 0.0

    @property
    def begun(self) -> bool:
        return self._held is not None

    def hold(self, frame: Any, time: float) -> None:
        if not self.begun:
            codec, self._orientation = self._codec, Orientation.of(frame)
            codec.width, codec.height = self._video.upright_size(frame, self._longest)
            tags = colour_matrix(frame), frame.color_primaries, frame.color_trc
            is_hdr = frame.color_trc in HDR_TRANSFERS
            codec.colorspace, codec.color_primaries, codec.color_trc = 3 * [BT709] if is_hdr else tags
        self._held, self._held_at = frame, time

    def add(self, frame: Any, time: float) -> None:
        self._write_held(self._held_at)
        self.hold(frame, time)

    def finish(self, seconds: float) -> None:
        self._write_held(self._held_at)
        if seconds - self._held_at > 2 * self._video.frame_seconds:  # A screen recording that stands still.
            self._write_held(seconds - self._video.frame_seconds)
        self._encode(None)
        self._container.mux(self._stream.encode())

    def _describe(self, frame: Any) -> list[str]:
        codec, turn = self._codec, self._orientation
        size = f"{codec.height}:{codec.width}" if turn.transpose else f"{codec.width}:{codec.height}"
        tone = []
        if frame.color_trc in HDR_TRANSFERS:
            tone = [f"scale={size}:flags=bilinear", "format=gbrp10le", tone_map_filter(frame.color_trc, self._scratch)]
        return [
            f"setparams=colorspace={colour_matrix(frame)}:color_primaries=unknown:color_trc=unknown",
            *["bwdif=mode=send_frame"] * frame.interlaced_frame,
            *tone,
            f"scale={size}:flags=bilinear:out_color_matrix={codec.colorspace}:out_range=tv",
            "format=yuv420p",
            *["transpose=cclock_flip"] * turn.transpose,
            *["hflip"] * turn.flip_x,
            *["vflip"] * turn.flip_y,
        ]

    def _write_held(self, time: float) -> None:
        self._written = max(self._written + 1, round(time * _TICKS))
        self._held.time_base, self._held.pts = self._codec.time_base, self._written
        self._encode(self._held)

    def _encode(self, frame: Any) -> None:
        for ready in self._filters(frame):
            ready.pict_type = ready.duration = 0  # Or the source's key frames would be forced on the encoder.
            self._container.mux(self._stream.encode(ready))


class _Sound:
    """Encodes `seconds` of sound, cut to the sample, with silence where the source has gaps."""

    def __init__(self, container: Any, seconds: float) -> None:
        self._container, self._stream = container, container.add_stream("aac", _SOUND_RATE, layout="stereo")
        self._filters = Filters(self._describe)
        self._waiting: list[Any] = []
        self._seconds, self._written = seconds, 0

    def add(self, frame: Any, time: float) -> None:
        frame.time_base, frame.pts = Fraction(1, frame.sample_rate), round(time * frame.sample_rate)
        self._waiting.append(frame)

    def write(self) -> None:
        for frame in self._waiting:
            for ready in self._filters(frame):
                self._written += ready.samples
                self._container.mux(self._stream.encode(ready))
        self._waiting.clear()

    def finish(self) -> None:
        self._waiting.append(None)
        self.write()
        self._container.mux(self._stream.encode())

    def _describe(self, frame: Any) -> list[str]:
        return [
            f"aresample={_SOUND_RATE}:async=1:first_pts={self._written * frame.sample_rate // _SOUND_RATE}",
            "aformat=sample_fmts=fltp:channel_layouts=stereo",
            f"atrim=end={self._seconds:f}",
        ]
