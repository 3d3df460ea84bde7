"""All that a question may hold beside its sentence: pictures, things to leave out, a period, and a source."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from openvmr.common.display import printable
from openvmr.common.errors import OpenVMRError
from openvmr.common.ids import VIDEO_SUFFIXES
from openvmr.encoders.wording import check_sentence
from openvmr.formats.pictures import LONGEST, SUFFIXES, as_seen, read_picture
from openvmr.scoring import Query
from openvmr.search.answer import SAID, SEEN
from openvmr.search.period import Period, When
from openvmr.search.phrasing import take_apart
from openvmr.video.cutting import frame_at

MAX_EACH = 16  # Pictures, and things to leave out.

#: A picture's path, a Pillow image, (H, W, 3) uint8 RGB, or a video's path and a time in seconds.
Like = Any


@dataclass(frozen=True)
class Narrowing:
    pictures: tuple[np.ndarray, ...] = ()
    without: tuple[str, ...] = ()
    period: Period | None = None
    source: str | None = None

    @staticmethod
    def of(
        like: Like,
        without: str | Sequence[str] | None,
        after: When | None,
        before: When | None,
        source: str | None = None,
    ) -> "Narrowing":
        """From the arguments of `find`, which are all checked before any slow work starts."""
        likes, unwanted = [like] if _is_frame(like) else _listed(like, "like"), _listed(without, "without")
        for sentence in unwanted:
            try:
                check_sentence(sentence)
            except OpenVMRError as error:
                raise OpenVMRError(f"in `without`, {error}") from None
        if source not in (None, SEEN, SAID):
            raise OpenVMRError(f"the source is {source!r}; it must be {SEEN!r} or {SAID!r}, or left out for both")
        if likes and source == SAID:
            raise OpenVMRError("`like` searches pictures, so it cannot be kept to what was said")
        period = Period.of(after, before)
        return Narrowing(tuple(map(_picture, likes)), tuple(unwanted), period, SEEN if likes else source)

    def check(self, sentence: str, trained: bool) -> None:
        if not (self.pictures and isinstance(sentence, str) and not sentence.strip()):
            check_sentence(sentence)
        if (name := sentence.strip(" \"'")).lower().endswith(SUFFIXES):
            raise OpenVMRError(f"{printable(name)} names a picture; to search by a picture, give it as `like`")
        if trained and (self.pictures or self.without):
            raise OpenVMRError("a trained model reads only a sentence; for `like` or `without`, search with no `model`")

    def queries(self, sentence: str, trained: bool) -> list[Query]:
        """Any one of them will do. A trained model reads a sentence whole, as it did in training."""
        wanted, unwanted = ([sentence], []) if trained else take_apart(sentence)
        return [Query(words, self.pictures, (*self.without, *unwanted[:MAX_EACH])) for words in wanted]


WHOLE = Narrowing()


def _listed(given: Any, name: str) -> list[Any]:
    listed = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if len(listed) > MAX_EACH:
        raise OpenVMRError(f"`{name}` is given {len(listed)} times; the limit is {MAX_EACH}")
    return listed


def _is_frame(like: Like) -> bool:
    is_pair = isinstance(like, tuple | list) and len(like) == 2
    return is_pair and isinstance(like[0], str | os.PathLike) and isinstance(like[1], Real)


def _picture(like: Like) -> np.ndarray:
    from PIL import Image

    if _is_frame(like):
        if not (math.isfinite(like[1]) and like[1] >= 0):
            raise OpenVMRError(f"a time in a video is a number of seconds from 0 on, not {like[1]}")
        return frame_at(Path(like[0]).expanduser(), float(like[1]), LONGEST, within=True)
    if isinstance(like, str | os.PathLike):
        if (path := Path(like).expanduser()).suffix.lower() in VIDEO_SUFFIXES - set(SUFFIXES):
            raise OpenVMRError(f"{printable(path)} is a video; `like` needs a time in it too")
        return read_picture(path, printable(path))
    if isinstance(like, np.ndarray) and like.dtype == np.uint8 and like.shape[2:] == (3,) and like.size:
        like = Image.fromarray(like)
    if isinstance(like, Image.Image):
        return as_seen(like)
    raise OpenVMRError(f"`like` takes pictures, and pairs of a video and a time in seconds, not {like!r:.60}")
