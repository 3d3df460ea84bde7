"""The index of some files and folders, kept up with videos as they come, change and go."""

import threading
from collections.abc import Hashable, Sequence
from pathlib import Path

from openvmr.indexing.indexer import index_videos
from openvmr.indexing.progress import Progress
from openvmr.indexing.tracks import SPEECH, IndexedVideo, TrackMaker
from openvmr.video.files import Skipped, Stamp, has_grown, list_videos, stamp


class FreshIndex:
    """`results` holds what is known so far of `total` files, and `changes` counts how often it has changed.

    While one thread is in `add`, others may call `refresh` and copy `results`.
    """

    def __init__(self, paths: Sequence[Path], makers: Sequence[TrackMaker]) -> None:
        self._paths, self._makers, self.progress = paths, makers, Progress()
        self._listed: dict[Path, Stamp | None] = {}
        self._indexed: dict[Path, Stamp | None] = {}  # Each file as it was before its result was made.
        self._beside: dict[Path, Hashable] = {}
        self._unlisted: list[Skipped] = []
        self._lock = threading.Lock()
        self.results: dict[Path, IndexedVideo | Skipped] = {}
        self.total = self.changes = 0

    @property
    def pending(self) -> list[Path]:
        """The files that are new, have changed or lack a track. One that has only grown keeps its result meanwhile."""
        return [path for path, now in self._listed.items() if self._indexed.get(path, ()) != now or self._lacks(path)]

    def _lacks(self, path: Path) -> bool:
        result = self.results.get(path)
        return isinstance(result, IndexedVideo) and self._makers[-1].name not in result.tracks

    def refresh(self) -> list[Path]:
        """Forget the files that changed or went. Returns those that are still to be given to `add`."""
        with self._lock:
            videos, unlisted = list_videos(self._paths, sound=self._makers[-1].name == SPEECH)
            listed = {video: stamp(video) for video in videos}
            beside = {path: state for maker in self._makers for path, state in maker.beside(videos).items()}
            if (listed, unlisted, beside) != (self._listed, self._unlisted, self._beside):
                for path, _ in beside.items() ^ self._beside.items():
                    self._indexed.pop(path, None)
                self._beside = beside
                self._listed, self._unlisted, self.total = listed, unlisted, len(listed) + len(unlisted)
                self._indexed = {path: then for path, then in self._indexed.items() if self._holds(path, then)}
                kept = {path: self.results[path] for path in self._indexed}
                self.results, self.changes = kept | {file.video: file for file in unlisted}, self.changes + 1
            return self.pending

    def add(self, videos: Sequence[Path]) -> None:
        """Index these, and then whatever came or changed in that time."""
        if videos:
            self._add(videos)
            self._add(self.refresh())

    def _add(self, videos: Sequence[Path]) -> None:
        before, beside = self._listed, self._beside
        for result in index_videos(videos, self._makers, self.progress) if videos else ():
            with self._lock:
                same = beside.get(result.video) == self._beside.get(result.video)
                if same and self._holds(result.video, before.get(result.video)):
                    self.results[result.video], self._indexed[result.video] = result, before.get(result.video)
                    self.changes += 1

    def _holds(self, path: Path, then: Stamp | None) -> bool:
        return path in self._listed and (self._listed[path] == then or has_grown(then, self._listed[path]))
