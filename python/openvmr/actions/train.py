"""Train and save an action model."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from openvmr.actions.model import LIKE_STEPS, ActionModel, ActionSpec
from openvmr.actions.recipe import ActionRecipe, make_action_recipe, scaled_to
from openvmr.actions.task import ActionTask
from openvmr.actions.windows import known_actions, training_windows
from openvmr.common.device import choose_device
from openvmr.common.errors import OpenVMRError
from openvmr.common.paths import Paths
from openvmr.common.settings import checked
from openvmr.common.timeline import describe_timing
from openvmr.formats.annotations.actions import (
    ActionVideo,
    check_action_unit,
    clip_actions,
    read_actions,
    read_known,
    suggest_label,
)
from openvmr.formats.datasets import duration_finder, hold_out, make_timelines, one_spelling
from openvmr.formats.stores.features import FeatureStore, as_store
from openvmr.metrics.actions import TIOUS, Matches, action_metrics, at_95_percent
from openvmr.training.batches import VideoCache
from openvmr.training.loop import fit, seeded
from openvmr.training.processes import on_first
from openvmr.training.runs import OnEpoch, data_digest, open_run

logger = logging.getLogger(__name__)

Videos = dict[str, ActionVideo]
_DRAWS = 100  # Tries at a validation split that leaves every class some actions.


def train_actions(
    train: Paths,
    features: Paths | FeatureStore,
    out: str | Path,
    *,
    known: str | Path | Iterable[str] | None = None,
    method: str | None = None,
    subset: str | None = None,
    val: Paths | None = None,
    val_subset: str | None = None,
    background: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    durations: Paths | None = None,
    resume: bool = False,
    on_epoch: OnEpoch | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Train an action model into the new folder `out`, and return the report that is saved with it.

    Args:
        train, subset: annotations, and which of their subsets to learn from (`train` by default).
        features: the feature store, or several to join.
        known: the classes to learn, or a file of them; by default all. Actions of other classes are left unlabelled.
        method: `opental` (the default), or the baseline `edl`, `softmax` or `openmax`.
        val, val_subset: videos on which to set the threshold for the unknown. Without either, some are held out.
        background: labels that mark no action.
        settings: changes to the method's settings.
        durations: files of video durations, for annotations and stores without them.
        resume: go on with the run in `out`, also a finished one if `settings` give it more epochs.
        on_epoch: is called with each epoch's figures, as a dict with its `stage` and `epoch`.
    """
    named = {name: value for name, value in (("method", method), ("seed", seed)) if value is not None}
    recipe = make_action_recipe(checked(dict[str, Any], settings or {}, "`settings`") | named)
    store = as_store(features)
    listed = () if known is None else read_known(known)
    learning = read_actions(train, subset or "train", known=listed, background=background)
    held_out = {}
    if val or val_subset:
        held_out = read_actions(val or train, val_subset or "val", known=listed, background=background)
    task = _prepare(recipe, store, learning, held_out, listed, durations)
    model, recipe = task.model, task.model.recipe

    with open_run(out, choose_device(device), resume=resume, on_epoch=on_epoch) as run:
        windows = [(w.vid, w.start, w.segments.tolist(), w.labels.tolist()) for w in task.windows]
        data = data_digest([*windows, task.held_out, task.timelines, model.spec])
        run.declare({**dataclasses.asdict(recipe), "data": data})
        logger.info(
            "Learning %d classes from %d windows of %d rows.", len(model.spec.classes), len(windows), recipe.window
        )
        fit(model, task, recipe, run, "actions")
        return on_first(lambda: _finish(task, out))


def _prepare(
    recipe: ActionRecipe,
    store: FeatureStore,
    learning: Videos,
    held_out: Videos,
    listed: Sequence[str],
    durations: Paths | None,
) -> ActionTask:
    """Check everything that can be wrong with the data, and make a new model for it."""
    duration_of = duration_finder(durations, store)
    spelt = one_spelling([*learning, *held_out], store)
    learning, held_out = _merged(learning, spelt), _merged(held_out, spelt)
    for videos in (learning, held_out):
        clip_actions(videos, duration_of)
    classes = _choose_classes(learning, listed)
    for video in (*learning.values(), *held_out.values()):  # From here on, nothing can depend on other classes.
        video.actions = [action for action in video.actions if action.label in classes]
    if not held_out:
        learning, held_out = _split_off(learning, recipe.seed)
    if not _labels(held_out):
        raise OpenVMRError("The validation videos hold no action of a known class.")
    if shared := learning.keys() & held_out.keys():
        logger.warning("%d validation videos are also trained on, so too much will be called unknown.", len(shared))
    timelines, width = make_timelines(store, {vid: video.duration for vid, video in (learning | held_out).items()})
    check_action_unit(learning, lambda vid: timelines[vid].duration)  # Where only the rows give a duration.

    actions = {vid: known_actions(video, timelines[vid], classes) for vid, video in learning.items()}
    lengths = np.concatenate([segments[:, 1] - segments[:, 0] for segments, _ in actions.values()])
    if not len(lengths):
        raise OpenVMRError(f"No training action lies within the rows of {store.name}. Check its stride.")
    recipe = scaled_to(recipe, lengths)
    windows = training_windows(actions, timelines, recipe.window)
    if not windows:
        raise OpenVMRError(f"No training action fits in a window of {recipe.window} rows. Set a larger window.")
    if unfit := int(((lengths > recipe.window) | (lengths < recipe.first_stride / 2)).sum()):
        logger.info("%d of %d actions are longer than the window or under half of first_stride.", unfit, len(lengths))

    short, usual, long = np.quantile([timeline.step for timeline in timelines.values()], [0.1, 0.5, 0.9]).tolist()
    step = usual if long < LIKE_STEPS * short else None
    info = store.info
    spec = ActionSpec(classes, width, info.stride, info.window, info.encoder, step, tuple(info.joined))
    with seeded(recipe.seed):
        rows = VideoCache(store, timelines, lambda rows, _: rows)
        task = ActionTask(ActionModel(recipe, spec), rows, timelines, windows, held_out)
        task.fit_inputs()
    return task


def _merged(videos: Videos, spelt: Mapping[str, str]) -> Videos:
    merged: Videos = {}
    for vid, video in videos.items():
        whole = merged.setdefault(spelt[vid], ActionVideo(subset=video.subset))
        whole.actions += video.actions
        whole.duration = whole.duration or video.duration
    return merged


def _labels(videos: Videos) -> Counter[str]:
    return Counter(action.label for video in videos.values() for action in video.actions)


def _choose_classes(videos: Videos, listed: Sequence[str]) -> tuple[str, ...]:
    labels = _labels(videos)
    if not labels:
        raise OpenVMRError("The training videos hold no actions.")
    if missing := [name for name in listed if name not in labels]:
        raise OpenVMRError(f"No training action has the label {missing[0]!r}{suggest_label(missing[0], labels)}.")
    return tuple(listed or sorted(labels))


def _split_off(videos: Videos, seed: int) -> tuple[Videos, Videos]:
    """Hold out some annotated videos, but never the last ones of a class."""
    annotated = [vid for vid, video in videos.items() if video.actions]
    for draw in range(_DRAWS):
        held = hold_out(annotated, seed * _DRAWS + draw)
        learning = {vid: video for vid, video in videos.items() if vid not in held}
        if not (lost := set(_labels(videos)) - set(_labels(learning))):
            logger.info("Holding out %d of %d videos for validation.", len(held), len(videos))
            return learning, {vid: videos[vid] for vid in sorted(held)}
    raise OpenVMRError(
        f"No video can be held out without losing every action of a class, such as {min(lost)!r}. "
        f"Annotate more videos, or pass `val`."
    )


def choose_threshold(matches: Matches, ood_score: str, threshold_on: str) -> float | None:
    """The unknown score that 95% of the held-out detections do not exceed.

    Most detections are faint and badly placed copies, which are more uncertain than any well-placed unknown action.
    So by default only those count that found a known action.
    """
    scores = matches.found.unknown_scores(ood_score)
    if threshold_on == "matched":
        scores = scores[matches.truth[TIOUS.index(0.5)] >= 0]
    if not len(scores):
        logger.warning("No action of the validation videos was found, so the model will call nothing unknown.")
        return None
    return at_95_percent(scores)


def _finish(task: ActionTask, out: str | Path) -> dict[str, Any]:
    model = task.model
    task.fit_openmax()
    matches = task.examine(model)
    model.threshold = choose_threshold(matches, model.ood_score, model.recipe.threshold_on)
    report = {
        "method": model.recipe.method,
        "seed": model.recipe.seed,
        "classes": list(model.spec.classes),
        "rows": describe_timing(model.spec.stride, model.spec.window),
        "window": model.recipe.window,
        "first_stride": model.recipe.first_stride,
        "held_out": list(task.held_out),
        "validation_mAP": 100 * action_metrics(matches)["mean"]["map"],
        "threshold": model.threshold,
    }
    model.save(out, report)
    return report
