"""50Salads and GTEA as open-set benchmarks: their class splits, and one run of a method.

The data's folder holds `salads50/` and `gtea/`, each with `annotations.json` (ActivityNet's layout, with each video's
`fps` and its `subset` in fold 1) and `features.npz` (a (T, D) array for each video).
"""

import argparse
import json
import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from openvmr.actions.model import ActionModel
from openvmr.actions.train import choose_threshold, train_actions
from openvmr.common.atomic import write_json
from openvmr.formats.annotations.actions import ActionVideo, read_actions
from openvmr.formats.checkpoints import MODEL_FILE
from openvmr.formats.datasets import make_timelines
from openvmr.formats.stores.features import FeatureStore, StoreWriter
from openvmr.metrics.actions import TIOUS, UNKNOWN, Matches, action_metrics, match_actions
from openvmr.metrics.ranking import auroc

DATASETS = {"salads50": 4, "gtea": 3}  # How many classes are unknown.
SPLITS = (0, 1, 2)
SIZES = {"window": 256, "first_stride": 4}

Result = dict[str, Any]


@dataclass(frozen=True)
class Trial:
    """Train on the subset `train` of `annotations`, and score its subset `test`."""

    name: str
    annotations: Path
    store: Path
    known: tuple[str, ...]
    seed: int
    sizes: Mapping[str, int] = field(default_factory=SIZES.copy)


def parser_for(about: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("data", type=Path, help="the folder with salads50/ and gtea/")
    parser.add_argument("--work", type=Path, default=Path("build/actions"), help="keeps each run's result")
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=list(DATASETS))
    return parser


def without_some(classes: Iterable[str], count: int, seed: int) -> tuple[str, ...]:
    names = sorted(classes)
    return tuple(sorted(set(names) - set(random.Random(seed).sample(names, count))))


def final_trial(data: Path, work: Path, dataset: str, split: int) -> Trial:
    annotations, store = data / dataset / "annotations.json", work / dataset / "features"
    videos = json.loads(annotations.read_text())["database"]
    writer = StoreWriter(store, stride=1 / next(iter(videos.values()))["fps"])
    with np.load(data / dataset / "features.npz") as features:
        for vid in videos:
            writer.add(vid, features[vid], videos[vid]["duration"])
    writer.finish()
    classes = {action["label"] for video in videos.values() for action in video["annotations"]}
    return Trial(f"split{split}", annotations, store, without_some(classes, DATASETS[dataset], split), split)


def tuning_trial(data: Path, work: Path, dataset: str) -> Trial:
    """Split 0 without its test videos and unknown classes. The last people's videos and more classes stand in."""
    outer = final_trial(data, work, dataset, 0)
    videos = {
        v: about
        for v, about in json.loads(outer.annotations.read_text())["database"].items()
        if about["subset"] == "train"
    }
    for number, vid in enumerate(sorted(videos)):
        videos[vid]["subset"] = "train" if number < len(videos) - {"salads50": 10, "gtea": 7}[dataset] else "test"
        videos[vid]["annotations"] = [action for action in videos[vid]["annotations"] if action["label"] in outer.known]
    write_json(annotations := work / dataset / "tuning.json", {"database": videos})
    return Trial("tuning", annotations, outer.store, without_some(outer.known, round(len(outer.known) / 4), 0), 0)


def _summarise(tested: Matches, held_out: Matches, ood_score: str) -> Result:
    """Means over the tIoU thresholds; and at 0.5, how the matches are named, and what each threshold rejects."""
    by_score = action_metrics(tested, "confidence")["mean"]
    result = action_metrics(tested, ood_score)["mean"] | {
        f"{name}_by_score": by_score[name] for name in ("auroc", "osdr")
    }
    truth, scores = tested.truth[TIOUS.index(0.5)], tested.found.unknown_scores(ood_score)
    right = truth == tested.found.labels
    result["named"] = float(right.sum() / (truth >= 0).sum())
    for name, own in (("named", right), ("misnamed", (truth >= 0) & ~right)):
        result[f"auroc_{name}"] = auroc(scores[truth == UNKNOWN], scores[own])
    for rule in ("matched", "all"):
        rejected = scores > (choose_threshold(held_out, ood_score, rule) or 1)
        for name, own in (("known", truth >= 0), ("unknown", truth == UNKNOWN)):
            result[f"{name}_rejected_{rule}"] = float(rejected[own].mean()) if own.any() else None
    return result


def score(trial: Trial, model: ActionModel, videos: Mapping[str, ActionVideo]) -> Matches:
    store = FeatureStore(trial.store)
    timelines, _ = make_timelines(store, {vid: video.duration for vid, video in videos.items()})
    found = {vid: model.detect(torch.from_numpy(store[vid]), timelines[vid]) for vid in videos}
    return match_actions(videos, found, trial.known, TIOUS)


def run_folder(trial: Trial, settings: Mapping[str, Any]) -> Path:
    return trial.store.parent / trial.name / ",".join(f"{name}={value}" for name, value in sorted(settings.items()))


def run(trial: Trial, settings: Mapping[str, Any]) -> Result:
    """Train and score, unless the work folder has the result. An OpenMax model holds SoftMax's, and gives both."""
    if not (result := run_folder(trial, settings) / "result.json").exists():
        shared = settings == {"method": "softmax"}
        folder = run_folder(trial, trained := {"method": "openmax"} if shared else dict(settings))
        if not (folder / MODEL_FILE).exists():
            options = {"known": trial.known, "settings": {**trial.sizes, **trained}, "seed": trial.seed, "resume": True}
            train_actions(trial.annotations, trial.store, folder, **options)
        model = ActionModel.load(folder)
        if shared:
            model.openmax = None
        tested, trained_on = (read_actions(trial.annotations, subset) for subset in ("test", "train"))
        held_out = {vid: trained_on[vid] for vid in json.loads((folder / MODEL_FILE).read_text())["report"]["held_out"]}
        write_json(result, _summarise(score(trial, model, tested), score(trial, model, held_out), model.ood_score))
    return json.loads(result.read_text())


def print_table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for cells in (heads, ["---"] * len(heads)):
        print(f"| {' | '.join(cells)} |")
    for cells in rows:
        print(f"| {' | '.join(cells)} |", flush=True)
    print()
