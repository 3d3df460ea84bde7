"""The options of `find` that say what to look for, and how its last words divide into paths and a sentence."""

import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from openvmr.cli.options import option, switch
from openvmr.common.display import printable
from openvmr.common.errors import OpenVMRError
from openvmr.common.ids import VIDEO_SUFFIXES

WORDS = (
    option("path", "PATH", "videos, or folders of them at any depth", nargs="+"),
    option("sentence", "SENTENCE", "what to look for, in quotes; optional with --like", nargs="?"),
)
NARROWING = (
    switch("--all", "show every likely moment, in order of time"),
    switch("--seen", "search only the pictures"),
    switch("--said", "search only speech and subtitles"),
    option("--like", "PICTURE", "find what looks like this, or like VIDEO@1:15; may be repeated", action="append"),
    option("--without", "TEXT", "leave out the moments that show this; may be repeated", action="append"),
    option("--after", "WHEN", "recorded from then on: 2024-05-31, '2024-05-31 22:00' or 22:00"),
    option("--before", "WHEN", "recorded before then"),
)


def question(args: Namespace) -> dict[str, Any]:
    """With a picture the sentence is optional, so a last word that names a video or a folder is then a path."""
    from openvmr.formats.pictures import SUFFIXES

    words = args.path if args.sentence is None else [*args.path, args.sentence]
    *paths, sentence = words
    last = os.path.expanduser(sentence)  # noqa: PTH111  # These never raise, whatever the sentence.
    is_video = Path(last).suffix.lower() in VIDEO_SUFFIXES
    is_there = os.path.exists(last) and not last.lower().endswith(SUFFIXES)  # noqa: PTH110
    if args.like and (not paths or is_there or is_video):
        paths, sentence = words, ""
    elif not paths or (is_video and is_there):
        raise OpenVMRError(f"say what to look for after {printable(sentence)}: a sentence in quotes, or `like`")
    if len(paths) > 1 and (missing := [path for path in paths if not os.path.lexists(os.path.expanduser(path))]):  # noqa: PTH111
        raise OpenVMRError(f"{printable(missing[0])}: no such file or folder; a sentence goes last, in quotes")
    like = [_like(text) for text in args.like or ()]
    top, source = None if args.all else args.top, None if args.seen == args.said else "seen" if args.seen else "said"
    return {"path": list(map(Path, paths)), "sentence": sentence, "like": like, "top": top, "source": source}


def _like(text: str) -> Any:
    from openvmr.formats.annotations.times import parse_time

    video, at, time = text.rpartition("@")
    if not (at and Path(video).expanduser().is_file()) or Path(text).expanduser().exists():
        if Path(text).suffix.lower() in VIDEO_SUFFIXES:
            raise OpenVMRError(f"{printable(text)} is a video; give a time in it too, as in {printable(text)}@1:15")
        return text
    try:
        return video, parse_time(time)
    except ValueError as error:
        raise OpenVMRError(f"in {printable(text)}, {error}") from None
