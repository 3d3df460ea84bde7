"""A file's sound and its text subtitles, on the same clock as its pictures. It need have no pictures."""

import io
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from openvmr.common.display import clock
from openvmr.common.errors import OpenVMRError
from openvmr.video.files import Unread
from openvmr.video.reader import NO_PICTURES, UnreadableVideo, Video, best_sound, moving_pictures, open_file
from openvmr.video.sampling import MAX_HOURS

RATE = 16_000
BLOCK = 120 * RATE
_DRIFT = 0.1  # Seconds by which a timestamp may differ from the samples counted so far, and be taken as rounding.
_LEAST_LOSS = 1.0  # Seconds. Less damage than this loses a word or two, as mishearing does.
_DAMAGED = "its sound is damaged there"

Cues = list[tuple[float, float, str]]  # Each one's start, end and text, marked up as in SubStation.


class Contents(NamedTuple):
    """By the header. `seconds` is 0 where that states no length."""

    seconds: float
    pictures: bool
    sound: bool
    subtitles: bool


def contents(path: Path) -> Contents:
    with open_file(path) as connect:
        container = connect()
        pictures, sound = bool(moving_pictures(container)), bool(container.streams.audio)
        if not pictures and best_sound(container) is None:
            raise UnreadableVideo(path, NO_PICTURES)
        return Contents(max(0, container.duration or 0) / 1e6, pictures, sound, bool(_text_streams(container)))


def embedded_subtitles(path: Path) -> list[Cues]:
    with open_file(path) as connect:
        return _cues(container := connect(), (container.start_time or 0) / 1e6)


def parse_subtitles(text: str) -> Cues:
    """SubRip, WebVTT or SubStation, whatever the file is called."""
    import av

    layout = "webvtt" if text.startswith("WEBVTT") else "ass" if "[Events]" in text else "srt"
    with suppress(av.FFmpegError), av.open(io.BytesIO(text.encode()), "r", layout) as container:
        if cues := _cues(container, 0.0)[0]:
            return cues
    if text and layout == "srt":
        raise OpenVMRError("it is not SubRip, WebVTT or SubStation")
    return []


def _cues(container: Any, origin: float) -> list[Cues]:
    import av

    streams = _text_streams(container)
    cues: dict[int, Cues] = {stream.index: [] for stream in streams}
    for packet in _only(container, streams):
        with suppress(av.FFmpegError):  # Players skip a damaged cue too.
            for cue in packet.decode() if packet.pts is not None else ():
                start, seconds = (float(ticks * packet.time_base) for ticks in (packet.pts, packet.duration or 0))
                text = cue.ass.decode(errors="replace").split(",", 8)[-1]
                cues[packet.stream.index].append((start - origin, start - origin + seconds, text))
    return list(cues.values())


class Sound:
    """Iterates over blocks of mono float32 samples at `RATE`, from the file's start, with silence in its gaps.

    Afterwards `duration` is the seconds read, and `unread` what could not be.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.duration = path, 0.0
        self._lost: list[list[float]] = []
        self._beyond: list[Unread] = []

    @property
    def unread(self) -> list[Unread]:
        return [Unread(_DAMAGED, start, end) for start, end in self._lost if end - start >= _LEAST_LOSS] + self._beyond

    def __iter__(self) -> Iterator[np.ndarray]:
        block, first, at = np.zeros(BLOCK, np.float32), 0, 0
        for time, samples in self._decoded():
            if time > MAX_HOURS * 3600:
                raise UnreadableVideo(self.path, f"its sound is at {clock(time)}; the limit is {MAX_HOURS} hours")
            if time - at / RATE > _DRIFT:
                at = round(time * RATE)
            while at + len(samples) >= first + BLOCK:
                fits = max(0, first + BLOCK - at)
                block[BLOCK - fits :] = samples[:fits]
                yield block
                block, first, at, samples = np.zeros(BLOCK, np.float32), first + BLOCK, at + fits, samples[fits:]
            block[at - first : at - first + len(samples)] = samples
            at += len(samples)
        self.duration = max(self.duration, at / RATE)
        yield block[: at - first]

    def _decoded(self) -> Iterator[tuple[float, np.ndarray]]:
        """Each run of samples with its time. A time of 0 means straight after the last."""
        import av
        from av.format import Flags

        with open_file(self.path) as connect:
            container = connect()
            origin, pictures, stream = (
                (container.start_time or 0) / 1e6,
                moving_pictures(container),
                best_sound(container),
            )
            if stream is None:
                raise UnreadableVideo(self.path, "its sound's codec is unknown")
            jumps = pictures and container.format.flags & Flags.ts_discont.value
            packets = Video(self.path, connect).sound_packets() if jumps else _only(container, [stream])
            tick, kind, silence, time = float(stream.time_base), None, None, 0.0
            for packet in packets:
                time = time if packet.pts is None else packet.pts * tick - origin
                if (coded := bytes(packet)) == silence:  # A muted track repeats one packet, which need not be decoded.
                    continue
                try:
                    frames = packet.decode()
                except av.FFmpegError:
                    self._lose(time, time + (packet.duration or 0) * tick)
                    continue
                for frame in frames:
                    if kind != (kind := (frame.format.name, frame.layout.name, frame.sample_rate)):
                        resampler = av.AudioResampler("flt", "mono", RATE)
                    frame.pts = None
                    for ready in resampler.resample(frame):
                        samples = np.frombuffer(cast(Any, ready.planes[0]), np.float32, ready.samples)
                        silence = None if samples.any() else coded
                        yield time, samples
            self.duration, stated = time, (container.duration or 0) / 1e6
            if not pictures and container.format.name not in ("mp3", "aac") and stated - time > 5:  # Those only guess.
                self._beyond = [Unread("the file is cut short", time, stated)]

    def _lose(self, start: float, end: float) -> None:
        if self._lost and math.isclose(start, self._lost[-1][1], abs_tol=_LEAST_LOSS):
            self._lost[-1][1] = end
        else:
            self._lost.append([start, end])


def _text_streams(container: Any) -> list[Any]:
    """Not those drawn as pictures, as on discs, nor forced ones, which only translate a few lines."""
    from av.stream import Disposition

    known = (stream for stream in container.streams.subtitles if stream.codec_context)
    return [one for one in known if one.codec_context.codec.text_sub and not one.disposition & Disposition.forced]


def _only(container: Any, streams: list[Any]) -> Iterator[Any]:
    """The packets of these streams. FFmpeg does not even read the others'."""
    import av
    from av.stream import Discard

    for stream in container.streams:
        if stream not in streams:
            stream.discard = Discard.all
    try:
        yield from (packet for packet in container.demux(streams) if packet.size)
    except av.InvalidDataError:  # The end of what can be read, which the pictures or the stated length will show.
        return
