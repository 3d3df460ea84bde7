"""Score a file of action detections against annotations, and lay the result out for reading."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from openvmr.common.errors import OpenVMRError
from openvmr.common.ids import Ids
from openvmr.common.paths import Paths
from openvmr.common.settings import checked
from openvmr.formats.annotations.actions import ActionVideo, read_actions, read_known, suggest_label
from openvmr.formats.detections import OOD_SCORES, Detections, read_detections
from openvmr.formats.values import Number
from openvmr.metrics.action_plots import plot_open_set
from openvmr.metrics.actions import TIOUS, action_metrics, match_actions

logger = logging.getLogger(__name__)

MOST_TIOUS = 100
_HEADS = {"map": "mAP", "far95": "FAR@95", "auroc": "AUROC", "aupr": "AUPR", "osdr": "OSDR"}
_COUNTS = {"n_known": "known", "n_unknown": "unknown"}


def evaluate_actions(
    annotations: Paths,
    predictions: str | Path | Mapping[str, Detections | list[dict[str, Any]]],
    known: str | Path | Iterable[str],
    *,
    subset: str = "test",
    tious: Sequence[float] = TIOUS,
    ood_score: str = "uncertainty",
    background: Sequence[str] = (),
    plots: str | Path | None = None,
) -> dict[str, Any]:
    """`map`, `far95`, `auroc`, `aupr`, `osdr`, `n_known` and `n_unknown`, each a list over `tious`, and their `mean`.

    Rates are fractions, or None where they are undefined.

    Args:
        known: the known classes, or a file of them. Every other label of the annotations is unknown.
        ood_score: what marks a detection as unknown. `confidence`, which is 1 - score, suits SoftMax and OpenMax.
        background: labels that mark no action.
        plots: a folder for the distributions of uncertainty and actionness, and the detection-rate curve.
    """
    tious = checked(list[Number], tious, "`tious`")
    if not 0 < len(tious) <= MOST_TIOUS or not all(0 <= tiou <= 1 for tiou in tious):
        raise OpenVMRError(f"Give 1 to {MOST_TIOUS} tIoU thresholds, each from 0 to 1, not {tious!r:.60}.")
    if str(ood_score) not in OOD_SCORES:
        raise OpenVMRError(f"There is no unknown score {ood_score!r}. Choose from: {', '.join(OOD_SCORES)}.")
    classes = read_known(known)
    videos = read_actions(annotations, subset, known=classes, background=background)
    _check_labels(videos, classes)
    matches = match_actions(videos, _by_annotated_id(read_detections(predictions, classes), videos), classes, tious)
    if len(matches.found) and ood_score != "confidence" and not matches.found.uncertainty.any():
        logger.warning("Every uncertainty is 0, so the open-set metrics are at chance. Set `ood_score` to confidence.")
    if plots:
        plot_open_set(matches, tious, ood_score, Path(plots))
    return action_metrics(matches, ood_score)


def _check_labels(videos: Mapping[str, ActionVideo], classes: Sequence[str]) -> None:
    actions = [action for video in videos.values() for action in video.actions]
    labels = {action.label for action in actions}
    if unknown := sorted(labels - set(classes)):
        logger.info("Unknown classes: %s.", unknown)
    for name in classes:
        if name not in labels and (hint := suggest_label(name, unknown)):
            logger.warning("No annotation has the known class %r%s.", name, hint)
    if empty := sum(action.start >= action.end for action in actions):
        logger.warning("%d annotations are reversed or empty, and count as missed.", empty)


def _by_annotated_id(predictions: Mapping[str, Detections], videos: Mapping[str, ActionVideo]) -> dict[str, Detections]:
    """A store may spell an id with its folder or extension where the annotations do not."""
    ids = Ids(vid for vid in predictions if vid not in videos)
    owners = {vid if vid in predictions else ids.find(vid): vid for vid in videos}
    found = {owners[key]: own for key, own in predictions.items() if key in owners}
    if missing := [vid for vid in videos if vid not in found]:
        logger.warning("%d of %d videos have no predictions, such as %r.", len(missing), len(videos), missing[0])
    return found


def format_action_metrics(metrics: Mapping[str, Any], tious: Sequence[float]) -> str:
    """A table in percent, with the counts of matched known and unknown actions."""

    def line(name: str, values: Mapping[str, Any]) -> list[str]:
        rates = ["-" if values[key] is None else f"{100 * values[key]:.2f}" for key in _HEADS]
        return [name, *rates, *(f"{round(values[key], 1):g}" for key in _COUNTS)]

    rows = [line(f"{tiou:g}", {key: metrics[key][at] for key in _HEADS | _COUNTS}) for at, tiou in enumerate(tious)]
    table = [["tIoU", *_HEADS.values(), *_COUNTS.values()], *rows, line("mean", metrics["mean"])]
    return "\n".join(f"{first:<5}" + "".join(f"{cell:>9}" for cell in cells) for first, *cells in table)
