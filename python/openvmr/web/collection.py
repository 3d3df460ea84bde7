"""The videos behind the page: indexed in the background, and searchable meanwhile."""

import hashlib
import logging
import os
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from openvmr.common.errors import OpenVMRError, out_of_memory
from openvmr.indexing.speech import SpeechTrack
from openvmr.indexing.tracks import IndexedVideo
from openvmr.scoring import Scorer
from openvmr.search.answer import Answer
from openvmr.search.library import Library
from openvmr.search.narrowing import WHOLE, Narrowing
from openvmr.search.second_look import SecondLook

logger = logging.getLogger(__name__)


@cache
def url_key(path: Path) -> str:
    """What the API calls a video. No path is ever taken from a request."""
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


class NotReady(OpenVMRError):
    """Asked before the first video is indexed."""


class Collection:
    def __init__(
        self, root: Path, scorer: Scorer, look: SecondLook | None = None, speech: SpeechTrack | None = None
    ) -> None:
        self.root, self._library = root.expanduser(), Library([root], scorer, look, speech)
        self.index = self._library.index
        self.error: str | None = None
        self._worker = threading.Thread()
        self.refresh()

    @property
    def indexing(self) -> bool:
        return self._worker.is_alive()

    def videos(self) -> list[IndexedVideo]:
        return [result for result in self.index.results.copy().values() if isinstance(result, IndexedVideo)]

    def refresh(self) -> None:
        """Start on the files that are new or have changed."""
        if (new := self.index.refresh()) and not self.indexing:
            self.error, self._worker = None, threading.Thread(target=self._add, args=(new,), daemon=True)
            self._worker.start()

    def wait(self, seconds: float | None = None) -> None:
        self._worker.join(seconds)

    def find(
        self, sentence: str, top: int | None, threshold: float, quick: bool = False, narrowing: Narrowing = WHOLE
    ) -> tuple[Answer, bool]:
        """The answer from the videos indexed so far, and whether those are all."""
        with self._library.lock:
            failure = self.error
            self.refresh()
            complete = not self.index.pending
            if not complete and not self.videos():
                raise OpenVMRError(failure) if failure else NotReady("no video is indexed yet")
        return self._library.find(sentence, top, threshold, quick, narrowing), complete

    def _add(self, videos: Sequence[Path]) -> None:
        try:
            self.index.add(videos)
            with self._library.lock:
                if self.videos():
                    self._library.find("warm up", quick=True)  # So that the first real query is quick too.
        except (OpenVMRError, OSError) as error:
            self.error = str(error)
            logger.error("openvmr: %s", error)
        except Exception as error:
            self.error = out_of_memory(error) or f"internal error: {error!r}"
            if not out_of_memory(error):
                raise
            logger.error("openvmr: %s", self.error)
