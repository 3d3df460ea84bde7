"""Video ids: how a file gets one, and how one that a user wrote is found."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from openvmr.common.errors import OpenVMRError

VIDEO_SUFFIXES = frozenset(
    ".264 .3g2 .3gp .asf .avi .dav .divx .dv .f4v .flv .h264 .h265 .hevc .m2t .m2ts .m2v .m4v .mjpeg .mkv .mov "  # noqa: SIM905
    ".mp4 .mpeg .mpg .mts .mxf .ogv .qt .ts .vob .webm .wmv .y4m".split()
)
_FULL_PATH = re.compile(r"/|[A-Za-z]:/|file:/|~/")


def without_video_suffix(vid: str) -> str:
    stem, _, suffix = vid.rpartition(".")
    return stem if stem and f".{suffix.lower()}" in VIDEO_SUFFIXES else vid


def _plain(vid: str) -> str:
    return unicodedata.normalize("NFC", vid).replace("\\", "/").removeprefix("./")


class Ids:
    """Finds an id exactly, then with a video extension removed or added, then by file name without its folders.

    A full path, which is of the machine that made the labels, finds the longest id that it ends with.
    """

    def __init__(self, ids: Iterable[str]) -> None:
        self._exact = {_plain(key): key for key in ids}
        self._loose: defaultdict[str, list[str]] = defaultdict(list)
        self._names: defaultdict[str, list[str]] = defaultdict(list)
        self._paths: dict[str, str] = {}
        for plain, key in self._exact.items():
            self._loose[without_video_suffix(plain)].append(key)
            name = plain.rpartition("/")[2]
            for form in {name, without_video_suffix(name)}:
                self._names[form].append(key)

    def find(self, vid: str) -> str | None:
        plain = _plain(vid)
        forms = (plain, without_video_suffix(plain))
        for form in forms:
            if form in self._exact:
                return self._exact[form]
        matches = self._loose.get(plain) or self._names.get(forms[0]) or self._names.get(forms[1]) or []
        if len(matches) > 1:
            raise OpenVMRError(f"The id {vid!r} could mean {matches[0]!r} or {matches[1]!r}. Write it in full.")
        return matches[0] if matches else self._by_tail(plain) if _FULL_PATH.match(plain) else None

    def _by_tail(self, path: str) -> str | None:
        parts = path.split("/")
        for tail in ("/".join(parts[at:]) for at in range(max(1, len(parts) - 32), len(parts))):
            if key := self._exact.get(tail) or self._exact.get(without_video_suffix(tail)):
                if (first := self._paths.setdefault(key, path)) != path:
                    raise OpenVMRError(f"Both {first!r} and {path!r} could mean the video {key!r}. Tell them apart.")
                return key
        return None


def video_ids(files: Iterable[Path], roots: Sequence[Path]) -> dict[Path, str]:
    """Each file's path within the folder that holds all the `roots`, which are the paths that the user gave."""
    whole = [Path(os.path.normpath(root.expanduser().absolute())) for root in roots]
    top = os.path.commonpath([root if root.is_dir() else root.parent for root in whole])
    return {file: Path(os.path.relpath(file, top)).as_posix() for file in files}
