"""What the cache already holds of a file that has no entry: it was moved, has grown, or was indexed by version 1.

Nothing is taken on trust. Rows are kept unseen only if all the bytes that they came from are the same.
"""

import hashlib
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from openvmr.encoders.paired import PairedEncoder
from openvmr.indexing import cache
from openvmr.video.reader import BT709, colour_matrix, open_video
from openvmr.video.restarts import Restarts
from openvmr.video.sampling import Samples

_UNSETTLED = 10.0  # Seconds at the end of a recording whose pictures may still change as it grows.
_SPOT_CHECKS = 4
_SAME_PICTURE = 0.995  # The cosine between embeddings of one picture, on any device.


@dataclass(frozen=True)
class Earlier:
    """An entry of this file's past. Its first `settled` rows still hold, and a later one if its picture does."""

    entry: Path
    stored: cache.Stored
    settled: int = 0
    is_whole: bool = False

    def row(self, index: int, mark: int) -> np.ndarray | None:
        rows, _, marks = self.stored
        holds = mark != cache.LOST and index < len(rows) and marks[index] in (mark, cache.ANY_PICTURE)
        return rows[index] if holds else None


def digests(video: Path, sizes: Iterable[int]) -> dict[int, str]:
    """A hash of the file's first so many bytes, for each size, in one pass."""
    digest, found = hashlib.sha256(), {}
    with video.open("rb") as file:
        for size in sorted(set(sizes)):
            while block := file.read(min(size - file.tell(), 1 << 20)):
                digest.update(block)
            found[size] = digest.hexdigest()
    return found


def find_earlier(
    video: Path, entry: Path, size: int, encoder: PairedEncoder, stride: float
) -> tuple[Earlier | None, str]:
    """The most useful entry, if there is one, and the hash of the file's `size` bytes."""
    related = {path: stored for path in cache.related_entries(entry) if (stored := cache.read_rows(path))}
    hashes = digests(video, [size, *(one.about.size for one in related.values() if one.about.size < size)])
    found = []
    for path, stored in related.items():
        if hashes.get(stored.about.size) == stored.about.digest:
            settled = np.flatnonzero(stored.marks != cache.LOST)[-1] - math.ceil(_UNSETTLED / stride)
            found.append(
                Earlier(path, stored, max(0, int(settled)), stored.about.size == size and stored.about.at_rest)
            )
        else:
            found.append(Earlier(path, stored))
    best = max(found, key=lambda one: (one.is_whole, one.settled, is_at(one.stored, video)), default=None)
    if not (best and best.is_whole):
        best = _of_version_1(video, encoder, stride) or best
    return best, hashes[size]


def retire(earlier: Earlier, video: Path, marks: np.ndarray) -> None:
    """Delete the entry if the new one, with these marks, succeeds it. That of a copy or of another file stays."""
    succeeded = earlier.settled or earlier.stored.marks[0] in (marks[0], cache.ANY_PICTURE)
    if succeeded and (is_at(earlier.stored, video) or not Path(earlier.stored.about.video).exists()):
        earlier.entry.unlink(missing_ok=True)


def is_at(stored: cache.Stored, video: Path) -> bool:
    parts = Path(stored.about.video).parts
    return video.absolute().parts[-len(parts) :] == parts


def _of_version_1(video: Path, encoder: PairedEncoder, stride: float) -> Earlier | None:
    """Version 1 could take a changed picture for the one before, so a repeated row is not vouched for."""
    key = json.dumps([1, encoder.name, encoder.revision, stride, video.stat().st_mtime_ns, cache.sample_hash(video, 5)])
    entry = cache.index_folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.safetensors"
    if not (stored := cache.read_rows(entry)):
        return None
    marks = np.full(len(stored.rows), cache.LOST)
    for first in range(0, len(marks), 32):  # Its chunks shared nothing.
        marks[first + np.unique(stored.rows[first : first + 32], return_index=True, axis=0)[1]] = cache.ANY_PICTURE
    if not is_at(stored, video) and not _was_moved(video, stored, np.flatnonzero(marks), encoder, stride):
        return None  # It may be another file's.
    if not _was_decoded_well(video, stored.about.duration):
        entry.unlink(missing_ok=True)
        return None
    return Earlier(entry, stored._replace(marks=marks))


def _was_moved(video: Path, stored: cache.Stored, rows: np.ndarray, encoder: PairedEncoder, stride: float) -> bool:
    if Path(stored.about.video).exists():
        return False
    for row in rows[:: math.ceil(len(rows) / _SPOT_CHECKS)].tolist():
        picture = next(iter(Samples(video, stride, encoder.frame_size, row)), None)
        if picture is None:
            return False
        if encoder.embed_frames(torch.from_numpy(picture)[None])[0].numpy() @ stored.rows[row] < _SAME_PICTURE:
            return False
    return True


def _was_decoded_well(video: Path, duration: float) -> bool:
    """Version 1 restarted at every flagged key frame, closed every long pause, and read untagged HD as BT.601."""
    with open_video(video) as opened:
        codec, restarts, last, changes = (
            opened.stream.codec_context,
            Restarts(opened.stream.codec_context),
            -math.inf,
            0,
        )
        if colour_matrix(codec) == BT709 != codec.colorspace:
            return False
        for time, packet in opened.stored():
            changes += restarts.changes_settings(packet)
            if changes > 1 or (packet.is_keyframe and not restarts.is_start(packet)):
                return False
            last = max(last, time) if time < math.inf else last
        return last < duration + opened.frame_seconds and not opened.losses.seen_any
