"""The track of speech, and the file in the cache that holds it."""

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from openvmr.common.atomic import atomic_write
from openvmr.encoders.whisper import Piece
from openvmr.indexing.cache import Unwritable
from openvmr.indexing.tracks import TimedText
from openvmr.video.files import Unread

VERSION = 1

Heard = Mapping[str, Sequence[Piece]]  # By a hash of a stretch of sound, its words, timed from its start.


@dataclass(frozen=True, eq=False)
class Speech(TimedText):
    """
    Attributes:
        passages: (N, 2) first pieces and one past the last.
        vectors: (N, D) float16 meanings of the passages. None without any, or without the model that makes them.
        heard: kept so that no sound is transcribed twice when its file is moved or grows.
        settled: whether trying again would give the same; not so if a model could not be had.
    """

    passages: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int32))
    vectors: np.ndarray | None = None
    heard: Heard = field(default_factory=dict)
    settled: bool = True

    def within(self, spans: Sequence[tuple[float, float]]) -> "Speech":
        """With no words but those of the pieces that begin in these spans of seconds."""
        kept = [any(first <= start < last for first, last in spans) for start, _, _ in self.pieces]
        pieces = [(start, end, text * keep) for (start, end, text), keep in zip(self.pieces, kept, strict=True)]
        whole = np.array([all(kept[first:end]) for first, end in self.passages], bool)
        vectors = None if self.vectors is None else self.vectors[whole]
        return replace(self, pieces=pieces, passages=self.passages[whole], vectors=vectors)


def write_speech(path: Path, speech: Speech) -> None:
    plain = {name: getattr(speech, name) for name in ("pieces", "encoder", "duration", "heard", "settled")}
    text = json.dumps(plain | {"unread": [asdict(lost) for lost in speech.unread]})
    arrays = {"about": np.frombuffer(text.encode(), np.uint8), "passages": speech.passages}
    arrays |= {} if speech.vectors is None else {"vectors": speech.vectors}
    try:
        with atomic_write(path) as partial:
            partial.touch(0o600)
            partial.write_bytes(save(arrays | {"check": _check(arrays)}))
    except OSError as error:
        raise Unwritable(error) from error


def read_speech(path: Path) -> Speech | None:
    """None if it is absent or damaged."""
    try:
        arrays = load(path.read_bytes())
    except (OSError, SafetensorError):
        return None
    if not np.array_equal(arrays.pop("check", ()), _check(arrays)):
        return None
    about = json.loads(arrays.pop("about").tobytes())
    about |= {"pieces": list(map(tuple, about["pieces"])), "unread": [Unread(**lost) for lost in about["unread"]]}
    return Speech(**about | arrays)


def _check(arrays: dict[str, np.ndarray]) -> np.ndarray:
    sums = (zlib.crc32(arrays[name].tobytes(), zlib.crc32(name.encode())) for name in sorted(arrays))
    return np.array([VERSION, *sums], np.int64)
