"""Save moments as video files."""

import itertools
from collections.abc import Iterable
from pathlib import Path

from openvmr.common.display import clock
from openvmr.search.answer import Moment
from openvmr.video.cutting import write_clip


def cut_clips(moments: Iterable[Moment], folder: str | Path) -> list[Path]:
    """Write each moment into `folder` as an MP4 named after its video and times. No file is overwritten."""
    clips = []
    for moment in moments:
        times = f"{clock(moment.start)}-{clock(moment.end)}".replace(":", ".")
        stem = f"{moment.video.stem[:50]}_{times}"
        names = itertools.chain([f"{stem}.mp4"], (f"{stem}_{number}.mp4" for number in itertools.count(2)))
        clips.append(next(path for name in names if not (path := Path(folder).expanduser() / name).exists()))
        write_clip(moment.video, moment.start, moment.end, clips[-1])
    return clips
