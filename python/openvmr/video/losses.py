"""What a pass over a file could not read. FFmpeg goes on past most damage without a word, so it is inferred here."""

from __future__ import annotations

import heapq
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from openvmr.video.files import Unread

if TYPE_CHECKING:
    from av import Packet, VideoFrame

DAMAGED = "the file is damaged there"
_CUT_SHORT = "the file ends before its header says, so it was cut short or is still being written"
_JOINED = "another recording is joined to the file there; split them, or join them with a video tool"
_LEFT_OVER = "the file goes on, with data that could not be read"

_FEW_FRAMES = 3  # Fewer packets may give no picture in a sound file: hidden frames, and halves of interlaced ones.
_REPEAT_BYTES = 8  # A packet this small may only say that the picture stays.
_HEADER_SLACK = 1.0  # Seconds by which a sound file's header may overstate.
_PROBE = 4096  # Bytes.
_TRANSPORT_SYNC = re.compile(rb"G.{187}G.{187}G|G.{191}G.{191}G|G.{203}G.{203}G", re.DOTALL)
_FILE_START = re.compile(
    rb"ftyp(?<=\0\0\0.ftyp)|\x1aE\xdf\xa3.{1,8}B\x86|RIFF....AVI |0&\xb2u\x8ef\xcf\x11|FLV\x01.\0\0\0", re.DOTALL
)


class _Stretches:
    """Each runs from damage to the next key frame, since the pictures between are built on what was lost."""

    def __init__(self) -> None:
        self.spans: list[list[float]] = []

    def open(self, start: float) -> None:
        if not self.spans or self.spans[-1][1] < math.inf:
            self.spans.append([start, math.inf])

    def close(self, end: float, shortest: float = 0.0) -> None:
        if self.spans and self.spans[-1][1] == math.inf:
            self.spans[-1][1] = end
            if end - self.spans[-1][0] <= shortest:
                self.spans.pop()

    def cover(self, time: float) -> bool:
        """Ask in order of time."""
        while self.spans and self.spans[0][1] <= time:
            del self.spans[0]
        return bool(self.spans) and self.spans[0][0] <= time


class Losses:
    """Is told of each packet that is read, each that is decoded, and each frame. Times are on the player's clock."""

    def __init__(self, path: Path, layout: str, pictures: Any, frame_seconds: float) -> None:
        self._path, self._layout, self._pictures, self._frame_seconds = path, layout, pictures, frame_seconds
        self._in_file, self._in_decoder = _Stretches(), _Stretches()
        self._awaited: list[float] = []  # The times of the packets in the decoder, as a heap.
        self._damaged_at = self._last_stored = self._last_key = self._shown_until = self._reach = -math.inf
        self._picture_end = self._read_to = self._other_bytes = 0
        self._since_break = math.inf  # Pictures since FFmpeg last marked a packet as damaged.
        self._stopped: str | None = None

    @property
    def seen_any(self) -> bool:
        """Whether the packets showed damage. Ask before `cover`."""
        return bool(self._in_file.spans or self._stopped)

    @property
    def just_broken(self) -> bool:
        """Whether a transport stream's packet counter has just skipped, as it does at a loss and at a join."""
        return self._since_break <= _FEW_FRAMES

    def hole_before(self, packet: Packet) -> bool:
        """Whether bytes were passed over between the last picture and this one."""
        passed = (packet.pos or 0) - self._picture_end
        if not self._picture_end or self._layout in ("mov", "avi"):  # Those are read by their tables.
            return False
        if self._layout in ("matroska", "flv"):
            return passed > self._other_bytes + 256
        if passed < _PROBE:
            return False
        middle = self._bytes(self._picture_end + (passed - _PROBE) // 2)
        return not (_TRANSPORT_SYNC.search(middle) if self._layout == "mpegts" else any(middle))

    def starts_again(self, packet: Packet, time: float) -> bool:
        """Whether the clock has gone back, so that reading must stop."""
        again = packet.stream is self._pictures and packet.is_keyframe and not packet.is_discard
        again = again and time <= self._last_key and time < self._last_stored - _FEW_FRAMES * self._frame_seconds
        self._stopped = _JOINED if again else self._stopped
        return again

    def stop(self) -> None:
        self._stopped = DAMAGED

    def read(self, packet: Packet, time: float) -> None:
        """A packet of any stream, in stored order. Its time is infinite if it has none."""
        self._read_to = max(self._read_to, (self._read_to if packet.pos is None else packet.pos) + packet.size)
        if time < math.inf:
            self._reach = max(self._reach, time + float((packet.duration or 0) * packet.time_base))
        if packet.stream is not self._pictures:
            self._other_bytes += packet.size + 32
        elif time < math.inf:
            late = time - self._last_stored > 1.5 * self._frame_seconds and self._last_stored > -math.inf
            if late and (self.just_broken or self.hole_before(packet)):
                self._in_file.open(self._last_stored + self._frame_seconds)
                self._damaged_at = time
            if packet.is_keyframe:
                self._in_file.close(time, (_FEW_FRAMES + 0.5) * self._frame_seconds)
                self._last_key = time
            if packet.is_corrupt:
                self._in_file.open(time)
                self._damaged_at = time
            self._last_stored, self._since_break = max(self._last_stored, time), self._since_break + 1
            self._picture_end, self._other_bytes = packet.pos + packet.size if packet.pos else 0, 0
        if packet.is_corrupt:
            self._since_break = 0

    def decoding(self, packet: Packet, time: float) -> None:
        if packet.size > _REPEAT_BYTES and not packet.is_discard and time < math.inf:
            heapq.heappush(self._awaited, time)

    def failed(self) -> None:
        self._in_decoder.open(self._shown_until)

    def shown(self, frame: VideoFrame, time: float) -> None:
        missed = []
        while self._awaited and self._awaited[0] <= time:
            missed.append(heapq.heappop(self._awaited))
        if len(missed) > _FEW_FRAMES:
            self._in_decoder.open(missed[0])
        if frame.key_frame or self._shown_until == -math.inf:  # The first is withheld until it is whole.
            self._in_decoder.close(time)
        if frame.key_frame and time > self._damaged_at:  # After damage, packets may lose their flags.
            self._in_file.close(time)
        if frame.is_corrupt:
            self._in_decoder.open(time)
        self._shown_until = time + self._frame_seconds

    def cover(self, time: float) -> bool:
        """Whether the picture at this time was lost. Ask in order of time, once a later frame was shown."""
        return self._in_file.cover(time) or self._in_decoder.cover(time)

    def after(self, end: float, promised: float | None, size: int) -> Unread | None:
        """What follows the last picture, which leaves the screen at `end`. The file has `size` bytes."""
        short = promised and promised - max(self._reach, end) > _HEADER_SLACK + self._frame_seconds
        rest, tables = size - self._read_to, 20_000 + round(100 * end / self._frame_seconds)
        left_over = rest > tables + size / 20
        if self._stopped == _JOINED or _FILE_START.search(self._bytes(self._read_to, min(tables, 1 << 26) + (1 << 22))):
            return Unread(_JOINED, end)
        if short:
            return Unread(DAMAGED if self._stopped or left_over else _CUT_SHORT, end, promised)
        if self._stopped:
            return Unread(DAMAGED, end)
        if self._last_stored - end > _HEADER_SLACK and len(self._awaited) > _FEW_FRAMES:
            return Unread(DAMAGED, end, self._last_stored + self._frame_seconds)
        if left_over and self._layout != "mov" and len(set(self._bytes(size - rest // 2))) > 32:
            return Unread(_LEFT_OVER, end)  # It is not padding, nor the logs that cameras append to an MP4.
        return None

    def _bytes(self, start: int, count: int = _PROBE) -> bytes:
        with self._path.open("rb") as file:
            file.seek(start)
            return file.read(count)
