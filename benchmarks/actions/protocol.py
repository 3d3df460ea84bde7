"""50Salads and GTEA as open-set benchmarks: their class splits, and one run of a method.

The data's folder holds `salads50/` and `gtea/`, each with `annotations.json` (ActivityNet's layout, with each video's
`fps` and its `subset` in fold 1) and `features.npz` (a (T, D) array for each video).
"""

import argparse
import json
import random
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from openvmr.data.datasets import make_timelines
from openvmr.evaluation.actions import TIOUS, UNKNOWN, Matches, action_metrics, match_actions
from openvmr.formats.actions import read_actions
from openvmr.formats.atomic import write_json
from openvmr.formats.stores import FeatureStore, StoreWriter
from openvmr.localization.model import ActionModel
from openvmr.localization.train import train_actions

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
        for vid in (vid for vid in videos if vid not in writer):
            writer.add(vid, features[vid], videos[vid]["duration"])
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


def _summarise(matches: Matches, model: ActionModel) -> Result:
    """Means over the tIoU thresholds, and at 0.5 the shares of matched detections that are called unknown."""
    truth, called = matches.truth[TIOUS.index(0.5)], matches.found.unknown
    shares = {"known_rejected": called[truth >= 0], "unknown_rejected": called[truth == UNKNOWN]}
    by_score = action_metrics(matches, "confidence")["mean"]
    return (
        action_metrics(matches, model.ood_score)["mean"]
        | {name: float(flags.mean()) if len(flags) else None for name, flags in shares.items()}
        | {"auroc_by_score": by_score["auroc"], "osdr_by_score": by_score["osdr"]}
    )


def score(trial: Trial, model: ActionModel) -> Matches:
    videos, store = read_actions(trial.annotations, "test"), FeatureStore(trial.store)
    timelines, _ = make_timelines(store, {vid: video.duration for vid, video in videos.items()})
    found = {vid: model.detect(torch.from_numpy(store[vid]), timelines[vid]) for vid in videos}
    return match_actions(videos, found, trial.known, TIOUS)


def run_folder(trial: Trial, settings: Mapping[str, Any]) -> Path:
    return trial.store.parent / trial.name / ",".join(f"{name}={value}" for name, value in sorted(settings.items()))


def run(trial: Trial, settings: Mapping[str, Any]) -> Result:
    """Train and score, unless the work folder has the result."""
    folder = run_folder(trial, settings)
    if not (result := folder / "result.json").exists():
        began = time.process_time()
        options = {"known": trial.known, "settings": SIZES | dict(settings), "seed": trial.seed, "resume": True}
        train_actions(trial.annotations, trial.store, folder, **options)
        seconds, model = time.process_time() - began, ActionModel.load(folder)
        write_json(result, _summarise(score(trial, model), model) | {"cpu_seconds": seconds})
    return json.loads(result.read_text())


def print_table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for cells in (heads, ["---"] * len(heads)):
        print(f"| {' | '.join(cells)} |")
    for cells in rows:
        print(f"| {' | '.join(cells)} |", flush=True)
    print()
