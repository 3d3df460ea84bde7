"""Where a decoder can start afresh and give the very same pictures.

A container's key-frame flag does not say so. It is also set where a gradual refresh begins, as in low-latency cameras,
and some writers set it everywhere. So the packet itself is read. A codec not known here has no such places.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from av import Packet

_HEAD = 4096  # Bytes of a packet in which its picture is expected to begin.
_START_CODE = re.compile(b"\0\0\1")
_STARTS = {
    "av1": rb"(\x12\0)?\x0a",  # A sequence header.
    "mpeg2video": rb"\0*\0\0\x01\xb3.*?\0\0\x01\0.[\x08-\x0f\x48-\x4f\x88-\x8f\xc8-\xcf]",  # One, then an I picture.
    "mpeg4": rb"(?:(?!\0\0\x01\xb6).)*\0\0\x01\xb6[\0-\x3f]",  # An I picture.
    "vp8": rb"...\x9d\x01\x2a",  # The codes that only key frames have.
    "vp9": rb".\x49\x83\x42",
}
_INDEPENDENT = ("cfhd", "dnxhd", "dvvideo", "jpeg2000", "mjpeg", "prores", "rawvideo", "v210")


class Restarts:
    """Reads the packets of one stream, given its codec context."""

    def __init__(self, codec: Any) -> None:
        self._name, header = codec.codec.canonical_name, codec.extradata or b""
        self._independent = self._name in _INDEPENDENT and codec.pix_fmt != "pal8"
        length_at = {"h264": 4, "hevc": 21}.get(self._name, len(header))
        self._length_bytes = (header[length_at] & 3) + 1 if header[:1] == b"\1" and len(header) > length_at else 0
        self._settings: list[bytes] = []

    def is_start(self, packet: Packet) -> bool:
        if not packet.is_keyframe or not packet.size:
            return False
        if self._name == "h264":
            return _starts_h264(list(self._units(packet)))
        if self._name == "hevc":
            return any(16 <= unit[0] >> 1 <= 21 for unit in self._units(packet))
        if self._name in _STARTS:
            return bool(re.match(_STARTS[self._name], memoryview(packet)[:_HEAD], re.DOTALL))
        return self._independent

    def changes_settings(self, packet: Packet) -> bool:
        """Whether later pictures may need this packet, even past a start. Ask it of every packet in turn."""
        is_setting = _IS_SETTING.get(self._name)
        settings = [unit for unit in self._units(packet) if is_setting(unit[0])] if is_setting and packet.size else []
        before, self._settings = self._settings, settings or self._settings
        return before != self._settings or packet.has_sidedata("new_extradata")

    def _units(self, packet: Packet) -> Iterator[bytes]:
        """The units of H.264 or HEVC, as far as the beginning of the first slice of picture."""
        data, width, at = memoryview(packet), self._length_bytes, 0
        while True:
            if width:
                first, at = at + width, at + width + int.from_bytes(data[at : at + width], "big")
            else:
                first = code.end() if (code := _START_CODE.search(data, at)) else len(data)
                at = code.start() if (code := _START_CODE.search(data, first, first + _HEAD)) else first + _HEAD
            if not (unit := bytes(data[first : min(at, first + _HEAD)])):
                return
            yield unit
            if unit[0] & 31 <= 5 if self._name == "h264" else unit[0] >> 1 < 32:
                return


_IS_SETTING: dict[str, Callable[[int], bool]] = {
    "h264": lambda header: header & 31 in (7, 8),
    "hevc": lambda header: 32 <= header >> 1 <= 34,
}


def _starts_h264(units: list[bytes]) -> bool:
    """An IDR picture, or an I picture with a message that recovery from it is immediate and exact."""
    if not units or units[-1][0] & 31 == 5:
        return bool(units)
    is_intra = re.match(rb".[\x88\xb0-\xbf]", units[-1], re.DOTALL)
    return bool(is_intra) and any(_recovers_at_once(unit) for unit in units if unit[0] & 31 == 6)


def _recovers_at_once(messages: bytes) -> bool:
    messages, at = messages.replace(b"\0\0\3", b"\0\0"), 1
    while at + 2 < len(messages) and messages[at] != 6 and 255 not in messages[at : at + 2]:
        at += 2 + messages[at + 1]
    return at + 2 < len(messages) and messages[at] == 6 and messages[at + 2] >= 0xC0
