"""The videos behind the page: indexed in the background, and searchable meanwhile."""

import hashlib
import logging
import os
import threading
from collections.abc import Sequence
from pathlib import Path

from openvmr.common.errors import OpenVMRError
from openvmr.encoders.paired import load_encoder
from openvmr.indexing.indexer import IndexedVideo, Indexer
from openvmr.indexing.progress import Progress
from openvmr.scoring import Scorer
from openvmr.search.answer import Answer
from openvmr.search.library import Library
from openvmr.video.files import Skipped, list_videos, stamp

logger = logging.getLogger(__name__)


def video_id(path: Path) -> str:
    """What the API calls a video. No path is ever taken from a request."""
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


class NotReady(OpenVMRError):
    """Asked before the first video is indexed."""


class Collection:
    def __init__(self, root: Path, scorer: Scorer) -> None:
        self.root, self.progress = root.expanduser(), Progress()
        self.error: str | None = None
        self.total = 0
        self._scorer = scorer
        self._indexer = Indexer(load_encoder(scorer.encoder), scorer.stride, self.progress)
        self._stamps: set[tuple[Path, object]] = set()
        self._results: dict[str, IndexedVideo | Skipped] = {}
        self._library: tuple[object, int, Library] | None = None
        self._worker = threading.Thread()
        self._searching = threading.Lock()
        self.refresh()

    @property
    def indexing(self) -> bool:
        return self._worker.is_alive()

    @property
    def results(self) -> dict[str, IndexedVideo | Skipped]:
        """The files dealt with so far, by id. A copy, since the worker goes on adding to them."""
        return self._results.copy()

    def result(self, key: str) -> IndexedVideo | Skipped | None:
        return self._results.get(key)

    def refresh(self) -> None:
        """Forget the files that changed or went, and start indexing the new ones."""
        if self.indexing:
            return
        videos, unlisted = list_videos([self.root])
        stamps = set(map(stamp, videos))
        if stamps == self._stamps and not self.error:
            return
        kept = {video_id(path) for path, _ in stamps & self._stamps} & self._results.keys()
        self._results = {key: self._results[key] for key in kept} | {video_id(file.video): file for file in unlisted}
        self._stamps, self.total, self.error = stamps, len(videos) + len(unlisted), None
        new = [video for video in videos if video_id(video) not in kept]
        self._worker = threading.Thread(target=self._index, args=(new,), daemon=True)
        self._worker.start()

    def wait(self, seconds: float | None = None) -> None:
        self._worker.join(seconds)

    def find(self, sentence: str, top: int, threshold: float) -> tuple[Answer, bool]:
        """The answer from the videos indexed so far, and whether those are all."""
        with self._searching:
            failure = self.error
            self.refresh()
            results = self.results
            if len(results) < self.total and not any(isinstance(result, IndexedVideo) for result in results.values()):
                raise OpenVMRError(failure) if failure else NotReady("no video is indexed yet")
            return self._library_of(results).find(sentence, top, threshold), len(results) == self.total

    def _library_of(self, results: dict[str, IndexedVideo | Skipped]) -> Library:
        """Between two changes of the folder, results are only ever added."""
        if self._library is None or self._library[0] is not self._stamps or self._library[1] != len(results):
            self._library = self._stamps, len(results), Library(self._scorer, results.values())
        return self._library[2]

    def _index(self, videos: Sequence[Path]) -> None:
        try:
            for result in self._indexer(videos):
                self._results[video_id(result.video)] = result
            if any(isinstance(result, IndexedVideo) for result in self._results.values()):
                self._library_of(self._results).find("warm up")  # So that the first real query is quick too.
        except (OpenVMRError, OSError) as error:
            self.error = str(error)
            logger.error("openvmr: %s", error)
        except Exception as error:
            self.error = f"internal error: {error!r}"
            raise
