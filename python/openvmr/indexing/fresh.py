"""The index of some files and folders, kept up with videos as they come, change and go."""

from collections.abc import Sequence
from pathlib import Path

from openvmr.indexing.indexer import index_videos
from openvmr.indexing.progress import Progress
from openvmr.indexing.tracks import IndexedVideo, TrackMaker
from openvmr.video.files import Skipped, list_videos, stamp


class FreshIndex:
    """`results` holds what is known so far of `total` files, and `changes` counts how often it has changed."""

    def __init__(self, paths: Sequence[Path], makers: Sequence[TrackMaker]) -> None:
        self._paths, self._makers, self.progress = paths, makers, Progress()
        self._stamps: dict[Path, object] = {}
        self.results: dict[Path, IndexedVideo | Skipped] = {}
        self.total = self.changes = 0

    def refresh(self) -> list[Path]:
        """Forget the files that changed or went. Returns those that are still to be given to `add`."""
        videos, unlisted = list_videos(self._paths)
        stamps = {video: stamp(video) for video in videos} | {file.video: file for file in unlisted}
        if stamps != self._stamps:
            kept = {path: one for path, one in self.results.items() if stamps.get(path) == self._stamps[path]}
            self.results = kept | {file.video: file for file in unlisted}
            self._stamps, self.total, self.changes = stamps, len(stamps), self.changes + 1
        return [video for video in videos if video not in self.results]

    def add(self, videos: Sequence[Path]) -> None:
        """Another thread may copy `results` meanwhile."""
        for result in index_videos(videos, self._makers, self.progress) if videos else ():
            self.results[result.video] = result
            self.changes += 1
