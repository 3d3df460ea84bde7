"""Turn video files into their tracks, through the cache."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import Timeout

from openvmr.indexing import unfinished
from openvmr.indexing.progress import Progress
from openvmr.indexing.tracks import IndexedVideo, Track, TrackMaker
from openvmr.video.files import Skipped
from openvmr.video.reader import UnreadableVideo

logger = logging.getLogger(__name__)

_Job = tuple[Path, Path, float]  # A video, its entry in the cache, and its seconds.
_Made = Iterator[tuple[Path, Track] | Skipped]


def index_videos(
    videos: Sequence[Path], makers: Sequence[TrackMaker], progress: Progress | None = None
) -> Iterator[IndexedVideo | Skipped]:
    """Each video again whenever it gains a track. All get the first maker's before any gets the next."""
    unfinished.sweep()
    tracks: dict[Path, dict[str, Track]] = {video: {} for video in videos}
    for maker in makers:
        for made in _make(maker, list(tracks), progress or Progress()):
            if isinstance(made, Skipped):
                del tracks[made.video]
                yield made
            else:
                video, tracks[made[0]][maker.name] = made
                yield IndexedVideo(dict(tracks[video]), video)


def readable(videos: Sequence[Path], maker: TrackMaker, skipped: list[Skipped]) -> Iterator[IndexedVideo]:
    """The videos with that one track. The files and stretches that cannot be read are added to `skipped`."""
    for result in index_videos(videos, [maker]):
        if isinstance(result, Skipped):
            skipped.append(result)
        else:
            skipped += result.skipped
            yield result


def _make(maker: TrackMaker, videos: Sequence[Path], progress: Progress) -> _Made:
    """Those in the cache come first, and those that another process holds last."""
    jobs: list[_Job] = []
    for video in videos:
        try:
            if ready := maker.read(entry := maker.entry(video)):
                yield video, ready
            else:
                jobs.append((video, entry, maker.seconds(video)))
        except UnreadableVideo as error:
            yield Skipped(video, error.cause)
    if jobs:
        with progress.over(sum(seconds for _, _, seconds in jobs)):
            yield from _build(maker, jobs, progress, wait=False)


def _build(maker: TrackMaker, jobs: list[_Job], progress: Progress, wait: bool) -> _Made:
    held_elsewhere = []
    for video, entry, seconds in jobs:
        try:
            with unfinished.claim(entry, wait) as parts, progress.video(video, seconds):
                track = maker.read(entry) or maker.build(video, entry, parts, progress)
        except UnreadableVideo as error:
            yield Skipped(video, error.cause)
        except Timeout:
            held_elsewhere.append((video, entry, seconds))
        else:
            yield video, track
    if held_elsewhere:
        logger.info("Waiting for another process that is indexing %s", held_elsewhere[0][0])
        yield from _build(maker, held_elsewhere, progress, wait=True)
