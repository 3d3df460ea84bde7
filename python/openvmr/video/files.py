"""Which files a path stands for."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import NamedTuple

from openvmr.common.display import clock
from openvmr.common.errors import OpenVMRError
from openvmr.common.ids import VIDEO_SUFFIXES

# The added ones are cameras' own formats. Where FFmpeg cannot read them, the user must hear of it.
_VIDEO = VIDEO_SUFFIXES | {".265", ".ari", ".braw", ".crm", ".insv", ".mjpg", ".nev", ".r3d"}
_SOUND = frozenset(
    {".aac", ".aif", ".aiff", ".flac", ".m4a", ".m4b", ".mka", ".mp3", ".oga", ".ogg", ".opus", ".wav", ".wma"}
)
_NEVER_VIDEO = frozenset(  # Common enough that opening each would slow a search.
    ".aac .arw .cr2 .cr3 .csv .dng .flac .gif .heic .jpeg .jpg .json .m4a .mka .mp3 .nef .npy .npz .pdf .png .srt "  # noqa: SIM905
    ".thm .tif .tiff .txt .vtt .wav .webp .wma .xml .xmp".split()
)
_NOT_THE_USERS = {  # The bins, snapshots and previews of operating systems and network drives.
    *("#recycle", "#snapshot", "$recycle.bin", "@eadir", "@recently-snapshot", "@recycle", "__macosx", "lost+found"),
    *("network trash folder", "recycler", "system volume information", "~snapshot"),
}
_VIDEO_START = re.compile(
    rb"""....(ftyp(?!M4[ABP]|hei|hev|mif|msf|avi[fs]|crx|jp2|jxl)|moov|mdat|wide|styp)  # MP4, but not sound or stills
    | \x1aE\xdf\xa3 | RIFF....(AVI|AMV|CDXA) | FLV\x01 | 0&\xb2u\x8ef\xcf\x11 | \x06\x0e\x2b\x34  # To ASF and MXF
    | \0{2,3}\x01[\xba\xb3\x67\x27\x09\x40]  # MPEG's program streams, and bare ones
    | (?=.*\0).{0,191}G(.{187}G.{187}G.{187}G|.{191}G.{191}G.{191}G)  # Transport streams
    | OggS.{24,64}\x80theora | \.RMF | DHAV | IMKH | DKIF | YUV4MPEG2 | nut/multimedia""",
    re.DOTALL | re.VERBOSE,
)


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


def list_videos(paths: Iterable[str | os.PathLike[str]], sound: bool = False) -> tuple[list[Path], list[Skipped]]:
    """The named files and, at any depth, the videos in the named folders; then the entries that cannot be examined.

    In a folder, a video is known by its extension or else by its first bytes. Hidden entries, bins and previews are
    passed over. A file or folder that links lead to twice is listed once. With `sound`, sound files count too.
    """
    videos: list[Path] = []
    skipped: list[Skipped] = []
    seen: set[tuple[int, int]] = set()
    roots = [Path(path).expanduser() for path in paths]
    for root in roots:
        if not root.exists():
            raise OpenVMRError(f"{root}: no such file or folder")
        videos += _walk(root, _VIDEO | _SOUND if sound else _VIDEO, seen, skipped, named=True)
    if not videos and not skipped:
        raise OpenVMRError(f"no video files in {', '.join(map(str, roots))}")
    return videos, skipped


def my_share(videos: list[Path]) -> list[Path]:
    """This process's part of the videos under torchrun, balanced by size; otherwise all of them."""
    rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    return sorted(sorted(videos, key=lambda video: -(stamp(video) or (0, 0))[1])[rank::ranks])


def _walk(
    path: Path, suffixes: frozenset[str], seen: set[tuple[int, int]], skipped: list[Skipped], named: bool = False
) -> Iterator[Path]:
    try:
        status = path.stat()
        if status.st_ino and (status.st_dev, status.st_ino) in seen:
            return
        wanted = named or S_ISDIR(status.st_mode) or path.suffix.lower() in suffixes
        if not (wanted or (S_ISREG(status.st_mode) and _begins_as_video(path, status.st_size, status.st_ctime_ns))):
            return
        seen.add((status.st_dev, status.st_ino))
        if S_ISREG(status.st_mode):
            yield path
            return
        with os.scandir(path) as listing:
            names = sorted(entry.name for entry in listing if _may_hold_video(entry, suffixes))
    except OSError as error:
        is_broken = os.path.islink(path) and not os.path.exists(path)  # noqa: PTH110, PTH114  # These never raise.
        link = "it is a link that cannot be followed: " if is_broken else ""
        if link or not isinstance(error, FileNotFoundError):  # Else it was deleted just now.
            skipped.append(Skipped(path, link + (error.strerror or str(error))))
        return
    for name in _without_previews(names):
        yield from _walk(path / name, suffixes, seen, skipped)


def _may_hold_video(entry: os.DirEntry[str], suffixes: frozenset[str]) -> bool:
    name = entry.name.lower()
    if name.startswith(".") or name in _NOT_THE_USERS:
        return False
    suffix = name[name.rfind(".") :]
    return suffix in suffixes or suffix not in _NEVER_VIDEO or entry.is_dir(follow_symlinks=False)


def _without_previews(names: list[str]) -> list[str]:
    """Cameras write a small copy beside each video, such as GL010042.LRV beside GX010042.MP4."""
    parts = [(stem, f".{suffix}") for stem, _, suffix in (name.lower().rpartition(".") for name in names)]
    originals = {stem[-6:] for stem, suffix in parts if suffix in _VIDEO}
    copies = (suffix in (".lrv", ".lrf") and stem[-6:] in originals for stem, suffix in parts)
    return [name for name, is_copy in zip(names, copies, strict=True) if not is_copy]


@lru_cache(1 << 16)
def _begins_as_video(path: Path, _size: int, _changed: int) -> bool:
    with path.open("rb") as file:
        return bool(_VIDEO_START.match(file.read(1024)))


class Stamp(NamedTuple):
    inode: int
    size: int
    modified: int
    changed: int


def stamp(path: Path) -> Stamp | None:
    """A value that changes whenever the file does, at the cost of one `stat`."""
    try:
        status = path.stat()
    except OSError:
        return None
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def has_grown(before: Stamp | None, after: Stamp | None) -> bool:
    """Whether it looks like the same recording, gone on."""
    return bool(before and after and before.inode == after.inode and before.size < after.size)
