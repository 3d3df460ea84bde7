"""Open a video file and decode it on the clock that a player shows: seconds from its start."""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from openvmr.common.display import printable
from openvmr.common.errors import OpenVMRError
from openvmr.video.hdr import HDR_TRANSFERS, tone_map
from openvmr.video.packets import needed_packets

if TYPE_CHECKING:
    from av import AudioFrame, Packet, VideoFrame
    from av.container import InputContainer

logger = logging.getLogger(__name__)

MAX_PIXELS = 100_000_000  # Of one frame; 8K has a third of that.

# FFmpeg also "decodes" text, single pictures, and playlists that point at other files.
_NOT_VIDEO = ("tty", "image2", "_pipe", "concat", "hls", "dash")
_SCALING: Any = 0x2 | 0x2000 | 0x40000  # Bilinear, full chroma, exact rounding: as near to Pillow as FFmpeg comes.
_LEAST_SKIP = 1024  # Bytes; it bounds how often FFmpeg may ask to be called again.
_LARGEST_GAP = 10.0  # In a transport stream, a longer jump is a new clock rather than a pause (FFmpeg's own rule).


class UnreadableVideo(OpenVMRError):
    """A fault in one file, which need not stop a search of the others."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {cause}")
        self.cause = cause


@dataclass(frozen=True)
class Orientation:
    """How to turn stored pictures upright, as phones record it in the display matrix."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def of(cls, frame: VideoFrame) -> Orientation:
        matrix: Any = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
        return cls(False, a < 0, d < 0) if abs(a) >= abs(b) else cls(True, c < 0, b < 0)

    def picture(self, frame: VideoFrame, width: int, height: int) -> np.ndarray:
        """The frame as upright (height, width, 3) uint8 RGB."""
        if self.transpose:
            width, height = height, width
        is_hdr = frame.color_trc in HDR_TRANSFERS
        pixels = frame.reformat(width, height, "gbrp16le" if is_hdr else "rgb24", interpolation=_SCALING).to_ndarray()
        pixels = tone_map(pixels, frame.color_trc) if is_hdr else pixels
        pixels = pixels.swapaxes(0, 1) if self.transpose else pixels
        return np.ascontiguousarray(pixels[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1])


class Video:
    """An open file. Get one from `open_video`, and decode it once."""

    def __init__(self, path: Path, container: InputContainer) -> None:
        from av.format import Flags
        from av.stream import Disposition

        moving = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
        if not moving or container.format.name.endswith(_NOT_VIDEO):
            raise UnreadableVideo(path, "not a video: it holds no moving pictures")
        self.path, self.container = path, container
        self.stream: Any = best if (best := container.streams.best("video")) in moving else moving[0]
        if self.stream.codec_context is None:
            raise UnreadableVideo(path, "not a readable video (its codec is unknown)")
        self.stream.codec_context.thread_type = "AUTO"
        self.stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
        if (pixels := self.stream.codec_context.width * self.stream.codec_context.height) > MAX_PIXELS:
            raise UnreadableVideo(path, f"its frames have {pixels:,} pixels; the limit is {MAX_PIXELS:,}")
        self.frame_seconds = 1 / float(self.stream.guessed_rate or 25)
        self._origin = (container.start_time or 0) / 1e6
        self._clock_jumps = bool(container.format.flags & (Flags.ts_discont.value | Flags.no_timestamps.value))

    @property
    def stated_seconds(self) -> float | None:
        """The length in the header, which may be absent or wrong."""
        return max(0, self.container.duration or 0) / 1e6 or None

    @property
    def sound(self) -> Any:
        """The audio stream that a player would choose, or None."""
        playable = [stream for stream in self.container.streams.audio if stream.codec_context]
        return best if (best := self.container.streams.best("audio")) in playable else next(iter(playable), None)

    def end_of(self, last: VideoFrame, time: float) -> float:
        """When the last frame, shown at `time`, leaves the screen. A long stay counts only if the header agrees."""
        stay = float(last.duration * self.stream.time_base) if last.duration > 0 else self.frame_seconds
        return round(min(time + stay, max(self.stated_seconds or 0, time + self.frame_seconds)), 6)

    def upright_size(self, frame: VideoFrame, longest: int | None = None) -> tuple[int, int]:
        """The even width and height at which a player shows the frame, scaled down to `longest` pixels."""
        size = [frame.width * float(self.stream.sample_aspect_ratio or 1), frame.height]
        scale = min(1.0, longest / max(size)) if longest else 1.0
        width, height = (max(2, 2 * round(side * scale / 2)) for side in size)
        return (height, width) if Orientation.of(frame).transpose else (width, height)

    def decode(
        self, start: float = 0.0, *, sound: Any = None, last_sample: Callable[[float], float] | None = None
    ) -> Iterator[tuple[float, VideoFrame | AudioFrame]]:
        """Frames with their times, from the last key frame before `start`.

        Args:
            sound: an audio stream whose frames to give too.
            last_sample: if given, frames that no sample needs may be left out; see `needed_packets`.
        """
        packets = self._packets([self.stream, *([sound] if sound else [])], start)
        expected = 0.0
        for packet in needed_packets(packets, self._shown_at, last_sample) if last_sample else packets:
            stream: Any = self.stream if packet is None else packet.stream
            for frame in _decoded(stream, packet):
                time = expected if frame.pts is None else float(frame.pts * stream.time_base) - self._origin
                if stream is self.stream:
                    expected = time + self.frame_seconds
                yield time, frame

    def times(self) -> Iterator[float]:
        """The frames' times in stored order, without decoding them."""
        return filter(math.isfinite, map(self._shown_at, self._packets([self.stream], 0.0)))

    def _packets(self, streams: list[Any], start: float) -> Iterator[Packet]:
        if self._clock_jumps:  # Seeking by time is meaningless there, so pass over packets instead.
            return self._from_key_frame(self._on_one_clock(self._demux(streams)), start)
        margin = 0.0
        while start > 0:  # Some containers land after the time asked for.
            target = max(0.0, start - margin)
            self.container.seek(int((target + self._origin) / self.stream.time_base), stream=self.stream)
            packets = self._demux(streams)
            first = next(packet for packet in packets if packet.stream is self.stream)
            if target == 0 or (first.is_keyframe and self._shown_at(first) <= start):
                return itertools.chain([first], packets)
            margin = 2 * margin + 1
        return self._demux(streams)

    def _demux(self, streams: list[Any]) -> Iterator[Packet]:
        """The packets as far as they can be read, then an empty one for each stream, which drains its decoder."""
        import av

        for _ in range((self.container.size or 0) // _LEAST_SKIP + 1):
            try:
                yield from self.container.demux(streams)
                return
            except av.error.BlockingIOError:  # It passed over a blank stretch, as recorders leave, and can go on.
                continue
            except av.InvalidDataError:
                logger.warning("%s is damaged, and is read only as far as the damage", printable(self.path))
                break
            except IndexError:  # PyAV 17, after the last packet, if a stream began in mid-file.
                return
        for stream in streams:
            packet = av.Packet()
            packet.stream = stream
            yield packet

    def _shown_at(self, packet: Packet) -> float:
        return float("inf") if packet.pts is None else float(packet.pts * packet.time_base) - self._origin

    def _on_one_clock(self, packets: Iterable[Packet]) -> Iterator[Packet]:
        """Close the jumps where recordings were joined or the clock wrapped."""
        shift, last = 0.0, None
        for packet in packets:
            if packet.dts is not None and packet.pts is not None:
                if packet.stream is self.stream:
                    time = float(packet.dts * packet.time_base)
                    if last is not None and not -self.frame_seconds <= time - last <= _LARGEST_GAP:
                        shift += last + self.frame_seconds - time
                    last = time
                ticks = round(shift / packet.time_base)
                packet.pts, packet.dts = packet.pts + ticks, packet.dts + ticks
            yield packet

    def _from_key_frame(self, packets: Iterator[Packet], start: float) -> Iterator[Packet]:
        held: list[Packet] = []
        for packet in packets:
            is_picture = packet.stream is self.stream
            arrived = is_picture and self._shown_at(packet) > start
            if is_picture and packet.is_keyframe and not arrived:
                held.clear()
            held.append(packet)
            if arrived:
                break
        return itertools.chain(held, packets)


def _decoded(stream: Any, packet: Packet | None) -> list[Any]:
    """The frames that a packet completes. None takes the frames still held, and resets the decoder."""
    from av import FFmpegError

    try:
        return stream.decode(packet)
    except FFmpegError:  # Players skip a damaged packet too.
        return []
    finally:
        if packet is None:
            stream.codec_context.flush_buffers()


@contextmanager
def open_video(path: Path) -> Iterator[Video]:
    """Open a local file. Whatever FFmpeg finds wrong with it is raised as `UnreadableVideo`."""
    import av

    # Before 19, PyAV fails on tags that are not UTF-8 unless told otherwise, and Python 3.10 cannot have 19.
    tags: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    options = {"protocol_whitelist": "file", "max_pixels": str(MAX_PIXELS)}
    try:
        with av.open(path.absolute(), options=options, **tags) as container:
            yield Video(path, container)
    except av.FFmpegError as error:
        if error.filename not in (None, "<none>", str(path.absolute())) and isinstance(error, OSError):
            raise  # About a file being written, such as a clip.
        empty = path.is_file() and path.stat().st_size == 0
        cause = "the file is empty" if empty else f"not a readable video ({error.strerror})"
        raise UnreadableVideo(path, cause) from error
