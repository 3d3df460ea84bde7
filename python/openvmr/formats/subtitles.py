"""Subtitle files: which belong to a video, and the words that they hold."""

import html
import os
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from openvmr.common.errors import OpenVMRError
from openvmr.formats.text import read_text

SUFFIXES = (".srt", ".vtt", ".ass", ".ssa")
MOST_BYTES = 64 << 20
_TAG = re.compile(r"\.[a-z][a-z_ -]*(-\d+)?$")  # Such as ".en", ".pt-BR" or ".sdh".
_MARKUP = re.compile(
    r"\{[^{}]*\\p[1-9][^{}]*\}[^{]*|\{[^{}]*\}|<[/\w][^<>]*>|[\u200b\u200e\u200f\ufeff]"
)  # Drawings first.

Cue = tuple[float, float, str]


def sidecars(videos: Iterable[Path]) -> dict[Path, list[Path]]:
    """For talk.mp4: talk.srt, talk.mp4.srt, talk.en.vtt and the like. Videos with none are left out."""
    folders: dict[str, dict[str, list[str]]] = {}
    found = {}
    for video in videos:
        folder, name = os.path.split(video)
        if folder not in folders:
            folders[folder] = _by_owner(_names(folder))
        if owners := folders[folder]:
            names = [file for owner in {_plain(name), _plain(video.stem)} for file in owners.get(owner, ())]
            found[video] = [video.with_name(file) for file in sorted(names)]
    return {video: files for video, files in found.items() if files}


def _names(folder: str) -> tuple[str, ...]:
    try:
        return tuple(os.listdir(folder or "."))  # noqa: PTH208  # Paths would cost more than the listing.
    except OSError:
        return ()


@lru_cache(256)
def _by_owner(names: tuple[str, ...]) -> dict[str, list[str]]:
    """talk.intro.srt belongs to talk.intro.mp4 if there is one, and otherwise to talk.mp4."""
    subtitles = {name for name in names if name.lower().endswith(SUFFIXES)}
    others = {_plain(part) for name in set(names) - subtitles for part in (name, name.rpartition(".")[0])}
    owners: dict[str, list[str]] = {}
    for name in subtitles:
        owner = _plain(name[:-4])
        while owner not in others and (tag := _TAG.search(owner)) and tag[0] != ".forced":
            owner = owner[: tag.start()]
        owners.setdefault(owner, []).append(name)
    return owners


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def subtitle_text(path: Path) -> str:
    if path.stat().st_size > MOST_BYTES:
        raise OpenVMRError(f"it is over the limit of {MOST_BYTES >> 20} MiB")
    return read_text(path).strip()


def spoken(cues: Iterable[Cue]) -> list[Cue]:
    """Cues in SubStation's markup, as plain words in order of time. None if they are a drone's or dashcam's readings.

    Captions that roll show each line again above the next. It is kept only the first time.
    """
    kept: list[Cue] = []
    before: list[str] = []
    shown_until = 0.0
    for start, end, text in sorted(cues, key=lambda cue: cue[0]):
        plain = html.unescape(_MARKUP.sub("", text).replace(r"\N", "\n").replace(r"\n", " ").replace(r"\h", " "))
        lines = [" ".join(words) for words in map(str.split, plain.splitlines()) if words]
        new = [line for line in lines if line not in before or start > shown_until + 0.05]
        if new and end > 0:
            kept.append((max(0.0, start), max(end, start + 0.5), " ".join(new)))
        before, shown_until = lines, end
    letters = "".join(text for _, _, text in kept)
    return [] if 3 * sum(map(str.isdigit, letters)) > sum(map(str.isalpha, letters)) else kept
