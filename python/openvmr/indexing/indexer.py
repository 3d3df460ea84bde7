"""Turn video files into their tracks, through the cache."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import Timeout

from openvmr.indexing import unfinished
from openvmr.indexing.progress import Progress
from openvmr.indexing.tracks import IndexedVideo, Track, TrackMaker
from openvmr.video.files import Skipped, has_grown, stamp
from openvmr.video.reader import NO_PICTURES, UnreadableVideo

logger = logging.getLogger(__name__)

_ATTEMPTS = 3
_Job = tuple[Path, float]  # A video and its seconds.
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
                if made.cause != NO_PICTURES or maker is makers[-1]:  # A later one may read its sound.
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
            if ready := maker.read(maker.entry(video)):
                yield video, ready
            else:
                jobs.append((video, maker.seconds(video)))
        except UnreadableVideo as error:
            yield Skipped(video, error.cause)
    if jobs:
        with progress.over(sum(seconds for _, seconds in jobs)):
            yield from _build(maker, jobs, progress, wait=False)


def _build(maker: TrackMaker, jobs: list[_Job], progress: Progress, wait: bool) -> _Made:
    held_elsewhere = []
    for video, seconds in jobs:
        try:
            with progress.video(video, seconds):
                track = _build_one(maker, video, progress, wait)
        except UnreadableVideo as error:
            progress.drop(seconds)
            yield Skipped(video, error.cause)
        except Timeout:
            held_elsewhere.append((video, seconds))
        else:
            yield video, track
    if held_elsewhere:
        logger.info("Waiting for another process that is indexing %s", held_elsewhere[0][0])
        yield from _build(maker, held_elsewhere, progress, wait=True)


def _build_one(maker: TrackMaker, video: Path, progress: Progress, wait: bool) -> Track:
    """The file may have been replaced while it waited, and may be again while it is read."""
    for _ in range(_ATTEMPTS):
        before, entry = stamp(video), maker.entry(video)
        with unfinished.claim(entry, wait) as parts:
            track = maker.read(entry) or maker.build(video, entry, parts, progress)
        if (after := stamp(video)) == before or has_grown(before, after):
            return track
    raise UnreadableVideo(video, "it kept changing while it was read")
