"""Find the voice in sound with Silero's detector, and cut it into the windows that Whisper hears."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from openvmr.video.sound import RATE

WINDOW = 30 * RATE
_MARGIN = RATE // 2  # Kept on each side of a voice, since the detector misses soft beginnings and ends.
_QUIET = 1e-3  # Sound that never passes -60 dB is not given to the detector, which then need not load.

_Span = tuple[int, int]


class Voice(NamedTuple):
    """At most a window of sound, `start` seconds into its file."""

    start: float
    samples: np.ndarray


def find_voices(blocks: Iterable[np.ndarray]) -> Iterator[Voice]:
    """From consecutive blocks of a file's sound."""
    held, at = np.zeros(0, np.float32), 0
    for block in blocks:
        held = np.concatenate([held, block]) if len(held) else block
        windows = _windows(held)
        done = windows.pop()[0][0] if windows and len(held) - windows[-1][0][0] < WINDOW else len(held)
        yield from (_voice(held, spans, at) for spans in windows)
        held, at = held[done:], at + done  # The last window may go on in the next block.
    yield from (_voice(held, spans, at) for spans in _windows(held))


def _windows(sound: np.ndarray) -> list[list[_Span]]:
    """The spans of samples that hold a voice, in groups that fit a window and end at a long pause."""
    if not len(sound) or max(sound.max(), -sound.min()) < _QUIET:
        return []
    from faster_whisper.vad import VadOptions, get_speech_timestamps

    options = VadOptions(
        min_speech_duration_ms=100, max_speech_duration_s=28, min_silence_duration_ms=100, speech_pad_ms=0
    )
    found = get_speech_timestamps(sound, options)
    starts, ends = (np.array([span[edge] for span in found], int) for edge in ("start", "end"))
    pauses = np.append(starts[1:] - ends[:-1], WINDOW)
    margins = np.minimum(pauses // 2, _MARGIN)
    starts, ends = np.maximum(0, starts - np.roll(margins, 1)), np.minimum(len(sound), ends + margins)
    windows, first = [], 0
    while first < len(found):
        fit = max(first + 1, int(ends.searchsorted(starts[first] + WINDOW, "right")))
        late = min(fit - 1, int(ends.searchsorted(starts[first] + WINDOW * 3 // 4)))
        end = late + int(pauses[late:fit].argmax()) + 1
        windows.append(list(zip(starts[first:end].tolist(), ends[first:end].tolist(), strict=True)))
        first = end
    return windows


def _voice(sound: np.ndarray, spans: list[_Span], at: int) -> Voice:
    """What lies between the spans is silenced, since Whisper makes up words for music and noise."""
    first = spans[0][0]
    samples = np.zeros(spans[-1][1] - first, np.float32)
    for start, end in spans:
        samples[start - first : end - first] = sound[start:end]
    return Voice((at + first) / RATE, samples[:WINDOW])
