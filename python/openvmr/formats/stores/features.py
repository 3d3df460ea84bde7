"""Feature stores: (T, D) arrays by video or by query, read lazily, and what `store.json` says of them."""

import hashlib
import io
import json
import logging
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from openvmr.common.atomic import atomic_write, write_json, write_text
from openvmr.common.errors import OpenVMRError
from openvmr.common.ids import Ids, without_video_suffix
from openvmr.common.paths import Paths, as_paths
from openvmr.common.settings import checked
from openvmr.formats.stores.arrays import ArraySource
from openvmr.formats.text import located, read_json
from openvmr.formats.values import Positive, as_object

logger = logging.getLogger(__name__)

STORE_FILE = "store.json"
JOURNAL_FILE = "store.journal"
STORE_VERSION = 1
_SAME, _ALIKE = 0.998, 0.9  # Cosines of one frame's embeddings: on one machine, and across machines and releases.
_SAME_LENGTH = 0.1  # Seconds.
LENGTH_SLACK = 2  # Rows by which joined stores may differ without a warning.


@dataclass(frozen=True)
class StoreInfo:
    """What `store.json` says. Rows are `stride` seconds apart and `window` long, or with no stride, spread evenly.

    Several stores side by side are no one encoder's rows. They have no `encoder`, and `joined` holds each one's.
    """

    stride: Positive | None = None
    window: Positive | None = None
    encoder: str | None = None
    durations: dict[str, Positive] = field(default_factory=dict, compare=False, repr=False)
    joined: Sequence[str | None] = ()

    @property
    def origin(self) -> str:
        """The encoders in order, in words, or nothing if none is known."""
        names = self.joined or [self.encoder]
        return " + ".join(name or "an unnamed encoder" for name in names) if any(names) else ""


def _read_journal(folder: Path) -> dict[str, Any]:
    durations: dict[str, Any] = {}
    with suppress(FileNotFoundError):
        for line in (folder / JOURNAL_FILE).read_bytes().splitlines():
            with suppress(ValueError, RecursionError):  # The array of a line that was cut short never appeared.
                durations |= as_object(json.loads(line))
    return durations


def read_store_info(folder: Path) -> StoreInfo | None:
    file = folder / STORE_FILE
    if not file.is_file():
        return None
    journal = _read_journal(folder)  # First, since a writer may be moving it into the file.
    about = read_json(file)
    with located(file):
        if about.get("version", STORE_VERSION) not in (STORE_VERSION, str(STORE_VERSION)):
            raise ValueError(f"version {about['version']!r}, but this OpenVMR reads version {STORE_VERSION}")
        if "stride" not in about:
            raise ValueError('"stride" is missing: give the seconds between rows, or null if they are spread evenly')
        return checked(StoreInfo, about | {"durations": as_object(about.get("durations") or {}) | journal})


def _check_shapes(source: ArraySource, keys: Iterable[str], width: int | None) -> dict[str, tuple[int, ...]]:
    """Read each array once. All must be (T > 0, width); by default the width is the commonest."""
    shapes = {key: source.read(key).shape for key in dict.fromkeys(keys)}
    widths = Counter(shape[1] for shape in shapes.values() if len(shape) == 2 and shape[1])
    width = width or (widths.most_common(1)[0][0] if widths else None)
    wrong = [key for key, shape in shapes.items() if len(shape) != 2 or shape[0] == 0 or shape[1] != width]
    if wrong:
        found = "; ".join(f"{source.place(key)} has shape {list(shapes[key])}" for key in wrong[:3])
        more = f" (and {len(wrong) - 3} more)" if len(wrong) > 3 else ""
        turned = len(shapes) > 1 and len({shape[:1] for shape in shapes.values()}) == 1 and len(widths) > 1
        hint = " All have as many rows, so they may be transposed." if turned else ""
        raise OpenVMRError(f"{found}{more}, expected [T, {width or 'D'}] with T > 0.{hint}")
    return shapes


def _folded(vid: str) -> str:
    return without_video_suffix(vid).casefold()


def _resolve(source: ArraySource, ids: Sequence[Any], find: Callable[[str], str | None], noun: str) -> list[str]:
    keys = [find(str(name)) for name in ids]
    if missing := [name for name, key in zip(ids, keys, strict=True) if key is None]:
        twin = _folded(str(missing[0])) in map(_folded, source.keys)
        raise OpenVMRError(
            f"{len(missing)} of {len(ids)} {noun} have no features in {source.path}: {missing[:3]}. "
            f"Its keys look like {source.keys[:3]}."
            + (f" One differs from {missing[0]!r} only in case." if twin else "")
        )
    return [key for key in keys if key is not None]


class FeatureStore:
    """Video features. Several stores are joined along channels and cut to the shortest.

    Args:
        array: the array to read from a file or group that holds several.
        stride, window: in seconds; they override `store.json`.
    """

    def __init__(
        self, paths: Paths, *, array: str | None = None, stride: float | None = None, window: float | None = None
    ) -> None:
        names = [array] if array else ["features", "c3d_features"]
        self._sources = [ArraySource(path, names, required=bool(array)) for path in as_paths(paths)]
        self.paths = [source.path for source in self._sources]
        self.name = " + ".join(map(str, self.paths))
        if not self.paths:
            raise OpenVMRError("No feature store is named.")
        stated = [read_store_info(path) for path in self.paths]
        infos = [info for info in stated if info]
        if stride is None and len({info.stride for info in infos}) > 1:
            raise OpenVMRError(f"The stores {self.name} have different strides: {[info.stride for info in infos]}.")
        first = infos[0] if infos else StoreInfo()
        stride = checked(Positive | None, stride, "`stride`") or first.stride
        window = checked(Positive | None, window, "`window`") or first.window
        if window and not stride:
            raise OpenVMRError(f"{self.name}: a window needs a stride.")
        durations = {vid: seconds for info in infos for vid, seconds in info.durations.items()}
        joined = tuple(info.encoder if info else None for info in stated) if len(stated) > 1 else ()
        self.info = StoreInfo(stride, window, None if joined else first.encoder, durations, joined)
        self.states_timing = bool(infos or stride)
        self._timed = Ids(durations)

    @property
    def keys(self) -> list[str]:
        return self._sources[0].keys

    def key(self, vid: str) -> str:
        """The store's own spelling of an id, or the id itself if the store lacks it."""
        return self._sources[0].ids.find(vid) or vid

    def duration(self, vid: str) -> float | None:
        """The video's seconds, if `store.json` has them."""
        key = self._timed.find(vid)
        return None if key is None else self.info.durations[key]

    def __getitem__(self, vid: str) -> np.ndarray:
        """(T, D) float32."""
        return self.read(vid)

    def read(self, vid: str, span: slice | None = None) -> np.ndarray:
        """All of a video's rows, or a `span` of those of a video that `check` has passed."""
        parts = [source.read(_resolve(source, [vid], source.ids.find, "videos")[0], span) for source in self._sources]
        rows = min(len(part) for part in parts)
        return parts[0] if len(parts) == 1 else np.concatenate([part[:rows] for part in parts], axis=1)

    def require(self, trained: StoreInfo, *, same_stride: bool) -> None:
        """Refuse encoders or a rate other than a model's. A store that states no timing takes the model's."""
        origin, stride = self.info.origin, self.info.stride
        if origin and trained.origin and origin != trained.origin:
            raise OpenVMRError(f"{self.name} has features of {origin}, but the model was trained on {trained.origin}.")
        if not self.states_timing:
            self.info = replace(self.info, stride=trained.stride, window=trained.window)
        elif same_stride and stride != trained.stride:
            raise OpenVMRError(f"{self.name} has a stride of {stride}, but the model needs {trained.stride}.")

    def check(self, vids: Iterable[str], width: int | None = None) -> dict[str, tuple[int, int]]:
        """Raise unless each video has finite features of one width (`width`, if given). Returns each (T, D)."""
        vids = list(dict.fromkeys(vids))
        keys = [_resolve(source, vids, source.ids.find, "videos") for source in self._sources]
        found = []
        for source, own_keys in zip(self._sources, keys, strict=True):
            shapes = _check_shapes(source, own_keys, width if len(self._sources) == 1 else None)
            found.append([shapes[key] for key in own_keys])
        joined, uneven = {}, []
        for vid, *parts in zip(vids, *found, strict=True):
            lengths = [part[0] for part in parts]
            joined[vid] = (min(lengths), sum(part[1] for part in parts))
            if width and joined[vid][1] != width:
                raise OpenVMRError(f"{self.name} give {vid!r} the shape {list(joined[vid])}, expected [T, {width}].")
            if max(lengths) - min(lengths) > LENGTH_SLACK:
                uneven.append(vid)
        if uneven:
            message = "%d videos differ by over %d rows between the stores and are cut to the shortest: %s."
            logger.warning(message, len(uneven), LENGTH_SLACK, uneven[:3])
        return joined


def as_store(features: Paths | FeatureStore) -> FeatureStore:
    return features if isinstance(features, FeatureStore) else FeatureStore(features)


class TextStore:
    """Token features by query, under the key `qid<qid>` or `<qid>`."""

    def __init__(self, path: str | Path) -> None:
        self._source = ArraySource(path, ["last_hidden_state", "features"])

    def _keys(self, qids: Iterable[Any]) -> list[str]:
        find = self._source.ids.find
        return _resolve(self._source, list(qids), lambda qid: find(f"qid{qid}") or find(qid), "queries")

    def __getitem__(self, qid: int | str) -> np.ndarray:
        """(L, D) float32."""
        return self._source.read(self._keys([qid])[0])

    def check(self, qids: Iterable[int | str], width: int | None = None) -> int:
        """Raise unless each query has finite features of one width (`width`, if given). Returns that width."""
        return next(iter(_check_shapes(self._source, self._keys(qids), width).values()))[1]


class Occupied(OpenVMRError):
    """The store has another video under this id."""


class StoreWriter:
    """Adds videos to a folder of .npy files. Several processes may share one folder, and any may be killed.

    A duration goes to the journal, which readers also read, before its array appears. `finish` moves the journal
    into `store.json`.
    """

    def __init__(self, folder: str | Path, *, stride: float | None, encoder: str | None = None) -> None:
        self.folder, self._info = Path(folder), StoreInfo(stride, None, encoder)
        self._lock = FileLock(self.folder / ".store.lock")
        self.finish()

    def add(self, vid: str, features: np.ndarray, duration: float, source: str | None = None) -> None:
        """Write (T, D) features, in their own dtype. `vid` may hold folders: `day1/door.mp4`.

        With a `source`, which is a fingerprint of the video, another video's features are never replaced.
        """
        file, note = self.folder / f"{vid}.npy", self.folder / ".sources" / hashlib.sha256(os.fsencode(vid)).hexdigest()
        with self._writing():
            if source and file.is_file():
                likeness, noted = self._likeness(file, vid, features), note.read_text() if note.is_file() else None
                alike = likeness >= _ALIKE and abs(self._durations.get(vid, 0) - duration) < _SAME_LENGTH
                if likeness < _SAME and alike and noted is None:
                    logger.warning("%s is kept as it is: it may be this video's features, or a similar one's", file)
                    return
                if likeness < _SAME and not (alike and noted == source):
                    raise Occupied(f"{file} holds another video's features. Choose another store, or delete that file")
            self._write(file, vid, features, duration)
            if source:
                write_text(note, source)

    def _likeness(self, file: Path, vid: str, features: np.ndarray) -> float:
        """The least product of a stored unit row with the new one. The recording may have grown since."""
        try:
            old = np.load(file).astype(np.float32)
        except (ValueError, EOFError):
            return 1.0  # It is damaged, so there is nothing to lose.
        if old.shape[1:] != features.shape[1:] or len(old) > len(features):
            return 0.0
        whole_rows = max(1, int(self._durations.get(vid, 0) / (self._info.stride or math.inf) + 0.5 - 1e-6))
        rows = min(len(old), whole_rows) if vid in self._durations else len(old)
        return float((old[:rows] * features[:rows]).sum(1).min(initial=1.0))

    def _write(self, file: Path, vid: str, features: np.ndarray, duration: float) -> None:
        np.save(array := io.BytesIO(), features, allow_pickle=False)  # NumPy's own writing hides why it failed.
        with atomic_write(file) as partial:
            partial.write_bytes(array.getbuffer())
            file.resolve().unlink(missing_ok=True)  # Older rows must never stand beside the new duration.
            with (self.folder / JOURNAL_FILE).open("a", encoding="ascii") as journal:
                journal.write("\n" + json.dumps({vid: float(duration)}))
                journal.flush()
                os.fsync(journal.fileno())

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with self._lock:
                yield
        except OSError as error:
            cause = f"cannot write to the store {self.folder}: {error.strerror or error}"
            raise OpenVMRError(f"{cause}. What is extracted so far is kept, and running it again goes on") from error

    def finish(self) -> None:
        with self._writing():
            before = read_store_info(self.folder)
            if before is None and any(self.folder.glob("*.npy")):
                raise OpenVMRError(f"{self.folder} already holds features of unknown origin. Choose another folder.")
            if before is not None and before != self._info:
                raise OpenVMRError(
                    f"{self.folder} holds features from {before.encoder} at stride {before.stride}, "
                    f"not {self._info.encoder} at stride {self._info.stride}. Choose another folder."
                )
            about = {"version": STORE_VERSION, "stride": self._info.stride, "encoder": self._info.encoder}
            self._durations = (before or self._info).durations
            write_json(self.folder / STORE_FILE, {**about, "durations": self._durations})
            for leftover in (self.folder / JOURNAL_FILE, *self.folder.rglob(".partial-*.npy")):
                leftover.unlink(missing_ok=True)
