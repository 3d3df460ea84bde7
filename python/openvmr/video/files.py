"""Which files a path stands for."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from openvmr.common.display import clock
from openvmr.common.errors import OpenVMRError
from openvmr.common.ids import VIDEO_SUFFIXES


@dataclass(frozen=True)
class Unread:
    """What a track lacks of its file: `start` to `end` seconds, or from `start` on if the length is not known.

    Without a `start`, it is something beside the timeline, such as a second camera's pictures.
    """

    cause: str
    start: float | None = None
    end: float | None = None


@dataclass(frozen=True)
class Skipped:
    """A video file or a folder that could not be read or, with a `start`, a stretch of one, as in `Unread`."""

    video: Path
    cause: str
    start: float | None = None
    end: float | None = None

    @property
    def stretch(self) -> str:
        """In words, to follow the file's name; empty if there is none."""
        if self.start is None:
            return ""
        return f" from {clock(self.start)} " + ("on" if self.end is None else f"to {clock(self.end)}")


def list_videos(paths: Iterable[str | os.PathLike[str]]) -> tuple[list[Path], list[Skipped]]:
    """The named files and, at any depth, the videos in the named folders; then the folders that cannot be listed.

    In a folder, hidden entries and files without a video extension are passed over. A file or folder that links
    lead to twice is listed once.
    """
    videos: list[Path] = []
    skipped: list[Skipped] = []
    seen: set[tuple[int, int]] = set()
    roots = [Path(path).expanduser() for path in paths]
    for root in roots:
        if not root.exists():
            raise OpenVMRError(f"{root}: no such file or folder")
        videos += _walk(root, seen, skipped)
    if not videos and not skipped:
        raise OpenVMRError(f"no video files in {', '.join(map(str, roots))}")
    return videos, skipped


def my_share(videos: list[Path]) -> list[Path]:
    """This process's part of the videos under torchrun, balanced by size; otherwise all of them."""
    rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    return sorted(sorted(videos, key=lambda video: -video.stat().st_size)[rank::ranks])


def _walk(path: Path, seen: set[tuple[int, int]], skipped: list[Skipped]) -> Iterator[Path]:
    try:
        status = path.stat()
        if status.st_ino and (status.st_dev, status.st_ino) in seen:
            return
        seen.add((status.st_dev, status.st_ino))
        if path.is_file():
            yield path
            return
        with os.scandir(path) as listing:
            names = sorted(entry.name for entry in listing if _may_hold_video(entry))
    except OSError as error:
        skipped.append(Skipped(path, error.strerror or str(error)))
        return
    for name in names:
        yield from _walk(path / name, seen, skipped)


def _may_hold_video(entry: os.DirEntry[str]) -> bool:
    extension = entry.name[entry.name.rfind(".") :].lower()
    return not entry.name.startswith(".") and (extension in VIDEO_SUFFIXES or entry.is_dir())


def stamp(path: Path) -> object:
    """A value that changes whenever the file does, at the cost of one `stat`."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
