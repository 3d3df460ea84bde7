"""Cut a span or a still out of a video, in a form that any browser plays."""

import io
from fractions import Fraction
from pathlib import Path
from typing import Any

from openvmr.formats.atomic import atomic_write
from openvmr.media.video import Orientation, UnreadableVideo, Video, open_video

_TICKS = 90_000
_BT601 = 6  # The matrix by which PyAV turns RGB into YUV; untagged, players would guess another.
_SOUND_RATE = 48_000
_SOUND_LAG = 1.0  # Seconds by which a file may store sound after the pictures that it goes with.


def thumbnail(path: Path, seconds: float, longest: int = 320) -> bytes:
    """The frame on screen at that time, upright, as JPEG."""
    from PIL import Image

    with open_video(path) as video:
        shown: Any = None
        for time, frame in video.decode(seconds):
            if shown is not None and time > seconds:
                break
            shown = frame
        if shown is None:
            raise UnreadableVideo(path, f"it has no frame at {seconds:g} s")
        picture = Orientation.of(shown).picture(shown, *video.upright_size(shown, longest))
    jpeg = io.BytesIO()
    Image.fromarray(picture).save(jpeg, "JPEG", quality=85)
    return jpeg.getvalue()


def write_clip(path: Path, start: float, end: float, out: Path, *, preview: bool = False) -> None:
    """Write `start` to `end` seconds as H.264 and AAC in MP4. It is encoded anew, so it starts on the exact frame.

    A `preview` is at most 960 pixels wide, and quick rather than small.
    """
    import av

    with (
        atomic_write(out) as partial,
        open_video(path) as video,
        av.open(partial, "w", "mp4", {"movflags": "faststart"}) as container,
    ):
        sound = next((stream for stream in video.container.streams.audio if stream.codec_context), None)
        writer = _Writer(video, container, preview, has_sound=sound is not None)
        for time, frame in video.decode(start, sound=sound):
            if isinstance(frame, av.AudioFrame):
                if start <= time < end:
                    writer.add_sound(frame, time - start)
            elif time <= start or not writer.has_picture:
                writer.hold(frame, 0.0)
            elif time < end:
                writer.add_picture(frame, time - start)
            elif time > end + _SOUND_LAG:
                break
        if not writer.has_picture:
            raise UnreadableVideo(path, f"it has no frame at {start:g} s")
        writer.finish(end - start)


class _Writer:
    """Encodes upright pictures at their own times. The latest is held back until it is known how long it lasts."""

    def __init__(self, video: Video, container: Any, preview: bool, has_sound: bool) -> None:
        self._video, self._container, self._longest = video, container, 960 if preview else None
        options = {"preset": "ultrafast", "crf": "26"} if preview else {"preset": "veryfast", "crf": "18"}
        self._pictures = container.add_stream(
            "libx264", Fraction(1 / video.frame_seconds).limit_denominator(1001), options
        )
        self._pictures.codec_context.time_base = Fraction(1, _TICKS)
        self._pictures.codec_context.colorspace = _BT601
        self._sound = container.add_stream("aac", _SOUND_RATE, layout="stereo") if has_sound else None
        self._held: Any = None
        self._early_sound: list[Any] = []
        self._written = -1
        self._held_at = 0.0

    @property
    def has_picture(self) -> bool:
        return self._held is not None

    def hold(self, frame: Any, time: float) -> None:
        if not self.has_picture:
            self._orientation = Orientation.of(frame)
            codec = self._pictures.codec_context
            codec.width, codec.height = self._video.upright_size(frame, self._longest)
        self._held, self._held_at = frame, time

    def add_picture(self, frame: Any, time: float) -> None:
        self._write_held(self._held_at)
        self.hold(frame, time)

    def add_sound(self, frame: Any, time: float) -> None:
        frame.pts, frame.time_base = round(time * frame.sample_rate), Fraction(1, frame.sample_rate)
        self._early_sound.append(frame)
        if self.has_picture:  # The header is written with the first packet, and needs the picture's size.
            self._write_sound()

    def finish(self, seconds: float) -> None:
        self._write_held(self._held_at)
        if seconds - self._held_at > 2 * self._video.frame_seconds:  # A screen recording that stands still.
            self._write_held(seconds - self._video.frame_seconds)
        self._container.mux(self._pictures.encode())
        if self._sound:
            self._write_sound()
            self._container.mux(self._sound.encode())

    def _write_sound(self) -> None:
        while self._sound and self._early_sound:
            self._container.mux(self._sound.encode(self._early_sound.pop(0)))

    def _write_held(self, time: float) -> None:
        from av import VideoFrame

        codec = self._pictures.codec_context
        frame = VideoFrame.from_ndarray(self._orientation.picture(self._held, codec.width, codec.height), "rgb24")
        self._written = max(self._written + 1, round(time * _TICKS))
        frame.pts, frame.time_base = self._written, codec.time_base
        self._container.mux(self._pictures.encode(frame))
