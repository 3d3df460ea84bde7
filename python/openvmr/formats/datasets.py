"""Annotations joined with a feature store, with every problem reported before work starts."""

import logging
import math
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from openvmr.common.errors import OpenVMRError
from openvmr.common.ids import Ids
from openvmr.common.paths import Paths
from openvmr.common.timeline import Timeline, describe_timing
from openvmr.formats.annotations.moments import Annotation, DurationOf, check_unit, read_annotations, read_durations
from openvmr.formats.stores.features import FeatureStore
from openvmr.formats.stores.orientation import check_orientation

logger = logging.getLogger(__name__)

HELD_OUT = 0.15


def duration_finder(files: Paths | None, store: FeatureStore | None = None) -> DurationOf:
    """Looks for a video's duration in `files`, then in the store."""
    given = read_durations(files) if files else {}
    ids = Ids(given)

    def duration_of(vid: str) -> float | None:
        key = ids.find(vid)
        return given[key] if key is not None else store.duration(vid) if store else None

    return duration_of


def make_timelines(
    store: FeatureStore, durations: Mapping[str, float | None], width: int | None = None
) -> tuple[dict[str, Timeline], int]:
    """Check the features of each video in `durations`. Returns its timeline, and the features' width.

    Where a duration is None, the stride gives one. Rows that begin after the video has ended are left out.
    """
    stride, window = store.info.stride, store.info.window
    shapes = store.check(durations, width)
    if width is None:
        check_orientation(store, shapes, durations)
    if stride is None and (unknown := [vid for vid, seconds in durations.items() if seconds is None]):
        raise OpenVMRError(
            f"{len(unknown)} videos have no duration, such as {unknown[0]!r}, so their rows have no times. "
            f"Pass a file as `durations`, or the store's `stride` if the rows are a fixed number of seconds apart."
        )
    logger.info("Feature rows are %s.", describe_timing(stride, window))
    timelines, misfits = {}, []
    for vid, (rows, _) in shapes.items():
        timeline = Timeline(rows, 1.0, stride, window)
        timeline = replace(timeline, duration=durations[vid] or rows * timeline.step + 2 * timeline.offset)
        if not timeline.fits:
            misfits.append(f"{vid!r} has {rows} rows for {timeline.duration:g} s")
        begun = math.ceil((timeline.duration - timeline.offset) / timeline.step - 1e-6)
        timelines[vid] = replace(timeline, rows=max(1, min(rows, begun)))
    if misfits:
        logger.warning("At a stride of %g s, %d videos' rows do not fit: %s.", stride, len(misfits), misfits[0])
    return timelines, next(iter(shapes.values()))[1]


def load_splits(
    splits: Sequence[Paths], store: FeatureStore, durations: Paths | None = None, width: int | None = None
) -> tuple[list[list[Annotation]], dict[str, Timeline], int]:
    """Each split's rows, every video's timeline, and the features' width."""
    duration_of = duration_finder(durations, store)
    read = [read_annotations(paths, duration_of=duration_of) for paths in splits]
    known: dict[str, float | None] = {}
    for row in (row for rows in read for row in rows):
        known[row.vid] = known.get(row.vid) or row.duration
    timelines, width = make_timelines(store, known, width)
    for rows in read:  # Where only the stride gives a duration, the reader could not check.
        check_unit([(window, timelines[row.vid].duration) for row in rows for window in row.windows], rows[0].source)
    return read, timelines, width


def one_spelling(vids: Iterable[str], store: FeatureStore) -> dict[str, str]:
    """For each id, the first of those that mean the same video: `door`, `door.mp4` and `day1/door.mp4` may be one."""
    first: dict[str, str] = {}
    return {vid: first.setdefault(store.key(vid), vid) for vid in dict.fromkeys(vids)}


def hold_out(names: Iterable[str], seed: int) -> set[str]:
    """A random HELD_OUT share of the distinct names, at least one."""
    distinct = sorted(set(names))
    return set(random.Random(seed).sample(distinct, max(1, round(HELD_OUT * len(distinct)))))
