"""Detect actions in a feature store or in raw videos."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from openvmr.actions.model import LIKE_STEPS, ActionModel
from openvmr.common.device import choose_device
from openvmr.common.display import printable
from openvmr.common.errors import OpenVMRError
from openvmr.common.ids import video_ids
from openvmr.common.paths import Paths, as_paths
from openvmr.common.settings import Within, checked
from openvmr.common.timeline import Timeline
from openvmr.encoders.paired import load_encoder
from openvmr.formats.annotations.actions import ActionVideo, read_actions
from openvmr.formats.datasets import duration_finder, make_timelines
from openvmr.formats.detections import Detections, write_detections
from openvmr.formats.outputs import check_output
from openvmr.formats.stores.features import FeatureStore, StoreInfo, as_store
from openvmr.indexing.frames import FrameTrack
from openvmr.indexing.indexer import readable
from openvmr.indexing.weights import check_weights
from openvmr.metrics.action_plots import plot_timeline
from openvmr.video.files import Skipped, list_videos

LEAST_SHOWN, MOST_COVERED = 0.03, 1 / 3  # A listed action's score, and the share of it that better ones cover.
_ESCAPED = {ord(letter): f"%{ord(letter):02X}" for letter in "%/\\:"}  # An id never leads out of the folder.
_LONGEST_NAME = 250  # Bytes; most file systems allow 255.

Source = Iterator[tuple[str, Tensor, Timeline]]


@dataclass
class FoundActions:
    """By video id: all `detections`, for evaluation, and the few `actions` to show, which are in order of time."""

    detections: dict[str, Detections] = field(default_factory=dict)
    actions: dict[str, Detections] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)


def predict_actions(
    model: str | Path,
    videos: Paths | None = None,
    *,
    features: Paths | FeatureStore | None = None,
    annotations: Paths | None = None,
    subset: str = "test",
    durations: Paths | None = None,
    threshold: float | None = None,
    out: str | Path | None = None,
    timelines: str | Path | None = None,
    device: str = "auto",
) -> FoundActions:
    """Find the known and unknown actions in `videos` (files or folders), or in the store `features`.

    Args:
        model: a folder that `train_actions` wrote. For raw videos, it must have been trained on a store from `extract`.
        annotations, subset: choose the store's videos and give their durations. By default all are taken.
        durations: files of video durations, for annotations and stores without them.
        threshold: the unknown score above which an action is unknown, in place of the model's.
        out: a JSON file for the detections.
        timelines: a folder for a picture of each video's actions.
    """
    if bool(videos) == (features is not None):
        raise OpenVMRError("Give either videos or `features`.")
    if videos and (annotations or durations):
        raise OpenVMRError("`annotations` and `durations` go with `features`, not with videos.")
    threshold = checked(Annotated[float, Within(0, 1)] | None, threshold, "`threshold`")
    store = None if features is None else as_store(features)
    check_output(out, "file of detections")
    trained, result = ActionModel.load(model).to(choose_device(device)), FoundActions()
    if threshold is not None:
        trained.threshold = threshold
    annotated = read_actions(annotations, subset, known=trained.spec.classes) if annotations else {}
    if store is None:
        source = _from_videos(trained, as_paths(videos or ()), result.skipped, device)
    else:
        source = _from_store(trained, store, annotated, durations)

    for vid, rows, timeline in source:
        result.detections[vid] = trained.detect(rows, timeline)
        result.actions[vid] = main_actions(result.detections[vid])
        if timelines:
            marks, file = annotated.get(vid, ActionVideo()).actions, Path(timelines, _picture_name(vid))
            plot_timeline(result.actions[vid], timeline.duration, marks, printable(vid), file)
    if out:
        write_detections(out, result.detections, {"ood_score": trained.ood_score, "threshold": trained.threshold})
    return result


def _picture_name(vid: str) -> str:
    """An id too long for a file name keeps its end, after a digest of the whole."""
    name = vid.translate(_ESCAPED)
    if len(encoded := os.fsencode(name)) > _LONGEST_NAME:
        name = f"{hashlib.sha256(encoded).hexdigest()[:12]}-{name[-_LONGEST_NAME // 5 :]}"
    return f"{name}.png"


def main_actions(found: Detections) -> Detections:
    """Going down the scores, those detections that earlier ones leave mostly uncovered. They are put in time order."""
    shown = found.select(found.scores >= LEAST_SHOWN)
    edges = np.unique(shown.segments)
    uncovered, kept = np.diff(edges), np.zeros(len(shown), dtype=bool)
    for index, (first, last) in enumerate(np.searchsorted(edges, shown.segments).tolist()):
        if uncovered[first:last].sum() > (1 - MOST_COVERED) * (edges[last] - edges[first]):
            kept[index], uncovered[first:last] = True, 0
    return shown.select(np.flatnonzero(kept)[np.argsort(shown.segments[kept, 0])])


def _from_store(
    model: ActionModel, store: FeatureStore, annotated: dict[str, ActionVideo], durations: Paths | None
) -> Source:
    spec = model.spec
    store.require(StoreInfo(spec.stride, spec.window, spec.encoder, joined=spec.joined), same_stride=False)
    duration_of = duration_finder(durations, store)
    seconds = {vid: annotated.get(vid, ActionVideo()).duration or duration_of(vid) for vid in annotated or store.keys}
    timelines, _ = make_timelines(store, seconds, spec.feature_width)
    step = np.median([timeline.step for timeline in timelines.values()])
    if spec.step and not 1 / LIKE_STEPS < step / spec.step < LIKE_STEPS:
        raise OpenVMRError(f"The rows of {store.name} are {step:.3g} s apart, but the model needs {spec.step:.3g} s.")
    for vid, timeline in timelines.items():
        yield vid, torch.from_numpy(store[vid]), timeline


def _from_videos(model: ActionModel, paths: Sequence[Path], skipped: list[Skipped], device: str) -> Source:
    spec = model.spec
    if not (spec.encoder and spec.stride):
        raise OpenVMRError(
            "This model was trained on features that name no encoder, or several, so it cannot read raw videos. "
            "Pass `features`, or train on a store from `openvmr extract`."
        )
    check_weights(model.trained_on, spec.encoder)
    files, unlisted = list_videos(paths)
    skipped += unlisted
    ids, read_any = video_ids(files, paths), False
    for video in readable(files, FrameTrack(load_encoder(spec.encoder, device), spec.stride), skipped):
        if (width := video.frames.rows.shape[1]) != spec.feature_width:
            raise OpenVMRError(f"{spec.encoder} gives {width} channels, expected {spec.feature_width}.")
        read_any = True
        yield ids[video.video], video.frames.rows, video.frames.timeline
    if not read_any:
        raise OpenVMRError(f"No video can be read. {printable(skipped[0].video)}: {skipped[0].cause}")
