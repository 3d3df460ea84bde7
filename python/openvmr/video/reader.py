"""Open a video file and decode it on the clock that a player shows: seconds from its start."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from openvmr.common.errors import OpenVMRError
from openvmr.video.files import Unread
from openvmr.video.hdr import HDR_TRANSFERS, tone_map
from openvmr.video.losses import Losses
from openvmr.video.packets import needed_packets
from openvmr.video.restarts import Restarts

if TYPE_CHECKING:
    from av import AudioFrame, Packet, VideoFrame
    from av.container import InputContainer

MAX_PIXELS = 100_000_000  # Of one frame; 8K has a third of that.
NO_PICTURES = "not a video: it holds no moving pictures"

# FFmpeg also "decodes" text, single pictures, and playlists that point at other files.
_NOT_VIDEO = ("tty", "image2", "_pipe", "concat", "hls", "dash")
_SCALING: Any = 0x2 | 0x2000 | 0x40000  # Bilinear, full chroma, exact rounding: as near to Pillow as FFmpeg comes.
_LEAST_SKIP = 1024  # Bytes; it bounds how often FFmpeg may ask to be called again.
_LARGEST_GAP = 10.0  # In a transport stream, a longer jump may be a new clock (FFmpeg's own rule).
_LONGEST_PAUSE = 3600.0  # And one longer than this is, unless the sound goes on.
_INTRA = 1  # FFmpeg's type of picture.
BT709, BT601 = 1, 6
_MATRICES = (BT709, 4, 5, BT601, 7, 9)  # By H.273's numbers, those that FFmpeg can scale.


class UnreadableVideo(OpenVMRError):
    """A fault in one file, which need not stop a search of the others."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {cause}")
        self.cause = cause


def colour_matrix(frame: Any) -> int:
    """How the YUV of a frame, or of a codec's frames, stands for colours: as it is tagged, else as players guess."""
    is_hd = frame.width >= 1280 or frame.height >= 720
    return frame.colorspace if frame.colorspace in _MATRICES else BT709 if is_hd else BT601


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
        if not frame.format.is_rgb:
            frame.colorspace = colour_matrix(frame)
        pixels = frame.reformat(width, height, "gbrp16le" if is_hdr else "rgb24", interpolation=_SCALING).to_ndarray()
        pixels = tone_map(pixels, frame.color_trc) if is_hdr else pixels
        pixels = pixels.swapaxes(0, 1) if self.transpose else pixels
        return np.ascontiguousarray(pixels[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1])


class Video:
    """An open file. Get one from `open_video`, and decode it once."""

    def __init__(self, path: Path, reopen: Callable[..., InputContainer]) -> None:
        from av.format import Flags

        container = reopen()
        if container.format.name == "avi" and any(map(_has_whole_table, container.streams.video)):
            container = reopen(fflags="+sortdts")  # Go by that table, or whatever follows damage comes too early.
        if not (moving := moving_pictures(container)):
            raise UnreadableVideo(path, NO_PICTURES)
        self.path, self.container, self._source, self._reopen = path, container, container, reopen
        self._moving, self._layout, self._size = moving, container.format.name.partition(",")[0], container.size or 0
        best: Any = container.streams.best("video")
        self.stream: Any = best if best in moving else moving[0]
        if self.stream.codec_context is None:
            raise UnreadableVideo(path, "not a readable video (its codec is unknown)")
        self.stream.codec_context.thread_type = "AUTO"
        self.stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
        if (pixels := _pixels(self.stream)) > MAX_PIXELS:
            raise UnreadableVideo(path, f"its frames have {pixels:,} pixels; the limit is {MAX_PIXELS:,}")
        self.frame_seconds = 1 / float(self.stream.guessed_rate or 25)
        self.origin = (container.start_time or 0) / 1e6  # The file's own time at its start.
        self._clock_jumps = bool(container.format.flags & (Flags.ts_discont.value | Flags.no_timestamps.value))
        self.losses = Losses(path, self._layout, self.stream, self.frame_seconds)

    @property
    def stated_seconds(self) -> float | None:
        """The length in the header, which may be absent or wrong."""
        return max(0, self.container.duration or 0) / 1e6 or None

    def unread_after(self, end: float) -> list[Unread]:
        """Once decoding has come to its end at that time: what else the file holds, or should."""
        unread = [self.losses.after(end, self._promised(), self._size)]
        others = [one for one in self._moving if one is not self.stream and one.codec_context and one.frames != 1]
        if any(2 * _pixels(one) > _pixels(self.stream) for one in others):  # A smaller one is a preview.
            unread.append(Unread("it holds several video tracks, and only the main one was searched"))
        return [lost for lost in unread if lost]

    def _promised(self) -> float | None:
        """Where the header says that the file ends. Transport streams have none, and FFmpeg only guesses."""
        if self._layout == "avi":  # FFmpeg scales the length down if the file is short.
            return float(self.stream.frames * self.stream.time_base) - self.origin
        if self._clock_jumps or not self.stated_seconds:
            return None
        return self.stated_seconds - max(0.0, self.origin)  # Some count it from zero, not from their start.

    @property
    def sound(self) -> Any:
        return best_sound(self.container)

    def sound_packets(self) -> Iterator[Packet]:
        """Undecoded, on the pictures' clock."""
        sound = self.sound
        return (packet for packet in self._packets(sound, 0.0) if packet.stream is sound and packet.size)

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
        """Frames with their times, from early enough that the picture at `start` is right. `losses` is kept up.

        Args:
            sound: an audio stream whose frames to give too.
            last_sample: if given, frames that no sample needs may be left out; see `needed_packets`.
        """
        margin = 0.0
        while True:  # A seek may land late, or where the picture takes a while to build up.
            target = max(0.0, start - margin)
            frames = self._frames(self._packets(sound, target, rewind=margin > 0), last_sample, exact=target == 0)
            opening = []
            for time, frame in frames:
                opening.append((time, frame))
                if not hasattr(frame, "layout") or time > start + _LARGEST_GAP:
                    break
            if target == 0 or (opening and time <= start and self._is_whole(frame)):
                yield from itertools.chain(opening, frames)
                return
            margin = 2 * margin + 1
            self.stream.codec_context.flush_buffers()

    def stored(self) -> Iterator[tuple[float, Packet]]:
        """The pictures' packets in stored order, undecoded, each with its time or infinity."""
        return ((self._shown_at(packet), packet) for packet in self._packets(None, 0.0) if packet.size)

    def _is_whole(self, frame: Any) -> bool:
        """Of the first frame after a seek. FFmpeg's H.264 decoder withholds pictures until they are."""
        intra = getattr(frame, "pict_type", None) == _INTRA or self.stream.codec_context.name == "h264"
        return intra and not frame.is_corrupt

    def _frames(
        self, packets: Iterator[Packet], last_sample: Callable[[float], float] | None, exact: bool
    ) -> Iterator[tuple[float, Any]]:
        """Unless the packets begin at an `exact` time, frames without a timestamp must wait for one that has."""
        expected, restarts = 0.0 if exact else math.inf, Restarts(self.stream.codec_context)
        for packet in needed_packets(packets, restarts, self._shown_at, last_sample) if last_sample else packets:
            stream: Any = self.stream if packet is None else packet.stream
            frames = _decoded(stream, packet)
            if stream is self.stream and packet is not None:
                self.losses.decoding(packet, self._shown_at(packet))
            if stream is self.stream and frames is None:
                self.losses.failed()
            for frame in frames or ():
                time = expected if frame.pts is None else float(frame.pts * stream.time_base) - self.origin
                if stream is self.stream:
                    expected = time + self.frame_seconds
                    self.losses.shown(frame, time)
                yield time, frame

    def _packets(self, sound: Any, start: float, rewind: bool = False) -> Iterator[Packet]:
        """Those of the pictures and of `sound`, then an empty one for each, which drains its decoder."""
        import av

        if self._clock_jumps and rewind:  # Seeking by time is meaningless there, so packets are passed over instead.
            self._source = self._reopen()
        elif not self._clock_jumps and (start > 0 or rewind):
            self.container.seek(int((start + self.origin) / self.stream.time_base), stream=self.stream)
        self.losses = Losses(self.path, self._layout, self.stream, self.frame_seconds)
        packets = self._watched(self._on_one_clock(self._demux()) if self._clock_jumps else self._demux(), sound)
        yield from self._from_key_frame(packets, start) if self._clock_jumps and start > 0 else packets
        for stream in filter(None, (self.stream, sound)):
            packet = av.Packet()
            packet.stream = stream
            yield packet

    def _demux(self) -> Iterator[Packet]:
        """The packets of every stream, as far as they can be read."""
        import av

        for _ in range((self.container.size or 0) // _LEAST_SKIP + 1):
            try:
                for packet in self._source.demux():
                    if packet.size:
                        if self._source is not self.container:
                            packet.stream = self.container.streams[packet.stream_index]
                        yield packet
                return
            except av.error.BlockingIOError:  # It passed over a blank stretch, as recorders leave, and can go on.
                continue
            except av.InvalidDataError:
                break
            except IndexError:  # PyAV 17, after the last packet, if a stream began in mid-file.
                return
        self.losses.stop()

    def _watched(self, packets: Iterable[Packet], sound: Any) -> Iterator[Packet]:
        for packet in packets:
            time = self._shown_at(packet)
            if not self._clock_jumps and self.losses.starts_again(packet, time):
                return
            self.losses.read(packet, time)
            if packet.stream is self.stream or packet.stream is sound:
                yield packet

    def _shown_at(self, packet: Packet) -> float:
        base = packet.time_base
        return math.inf if packet.pts is None else packet.pts * base.numerator / base.denominator - self.origin

    def _on_one_clock(self, packets: Iterable[Packet]) -> Iterator[Packet]:
        """Close the jumps where recordings were joined or the clock wrapped. Pauses and losses keep their length."""
        shift, last, heard, sound = 0.0, None, 0.0, self.sound
        for packet in packets:
            if packet.stream is sound:
                heard += float((packet.duration or 0) * packet.time_base)
            if packet.dts is not None and packet.pts is not None:
                if packet.stream is self.stream:
                    time = float(packet.dts * packet.time_base)
                    if last is not None and self._is_new_clock(packet, time - last, heard):
                        shift += last + self.frame_seconds - time
                    last, heard = time, 0.0
                if shift:
                    ticks = round(shift / packet.time_base)
                    packet.pts, packet.dts = packet.pts + ticks, packet.dts + ticks
            yield packet

    def _is_new_clock(self, packet: Packet, jump: float, heard: float) -> bool:
        if jump <= _LARGEST_GAP:
            return jump < -self.frame_seconds
        if heard > jump / 2:  # The sound went on.
            return False
        unbroken = self._layout == "mpegts" and not self.losses.just_broken
        return jump > _LONGEST_PAUSE or not (unbroken or not packet.is_keyframe or self.losses.hole_before(packet))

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


def moving_pictures(container: InputContainer) -> list[Any]:
    from av.stream import Disposition

    streams = () if container.format.name.endswith(_NOT_VIDEO) else container.streams.video
    return [stream for stream in streams if not stream.disposition & Disposition.attached_pic]


def best_sound(container: InputContainer) -> Any:
    """The audio stream that a player would choose, or None."""
    streams = () if container.format.name.endswith(_NOT_VIDEO) else container.streams.audio
    playable = [stream for stream in streams if stream.codec_context]
    return best if (best := container.streams.best("audio")) in playable else next(iter(playable), None)


def _has_whole_table(stream: Any) -> bool:
    table = stream.index_entries
    return len(table) > 0 and table[len(table) - 1].timestamp + 1 >= stream.frames > 0


def _pixels(stream: Any) -> int:
    return stream.codec_context.width * stream.codec_context.height


def _decoded(stream: Any, packet: Packet | None) -> list[Any] | None:
    """The frames that a packet completes, or None for damage. No packet takes those still held, and resets."""
    from av import FFmpegError

    try:
        return stream.decode(packet)
    except FFmpegError:  # Players skip a damaged packet too.
        return None
    finally:
        if packet is None:
            stream.codec_context.flush_buffers()


@contextmanager
def open_video(path: Path) -> Iterator[Video]:
    with open_file(path) as connect:
        yield Video(path, connect)


@contextmanager
def open_file(path: Path) -> Iterator[Callable[..., InputContainer]]:
    """Gives what opens a local file. Whatever FFmpeg finds wrong with it is raised as `UnreadableVideo`."""
    import av

    # Before 19, PyAV fails on tags that are not UTF-8 unless told otherwise, and Python 3.10 cannot have 19.
    tags: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    options = {"protocol_whitelist": "file", "max_pixels": str(MAX_PIXELS)}
    try:
        with ExitStack() as opened:

            def connect(**more: str) -> InputContainer:
                return opened.enter_context(av.open(path.absolute(), options=options | more, **tags))

            yield connect
    except av.FFmpegError as error:
        if error.filename not in (None, "<none>", str(path.absolute())) and isinstance(error, OSError):
            raise  # About a file being written, such as a clip.
        empty = path.is_file() and path.stat().st_size == 0
        cause = "the file is empty" if empty else f"not a readable video ({error.strerror})"
        raise UnreadableVideo(path, cause) from error
