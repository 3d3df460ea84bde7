"""Charades' own timed actions on CLIP features, which were trained on none of its classes.

python -m benchmarks.actions.charades CHARADES ANNOTATIONS [--parts methods limits tuning]

CHARADES holds features/ and {train,val,test}.jsonl, which say which videos are in each part. ANNOTATIONS holds
Charades_v1_test.csv and Charades_v1_mapping.txt. The unknown classes are a quarter of all, drawn either one by one
or by the object that they handle. `tuning` tries `--variants` without the test videos or the unknown classes.
"""

import argparse
import csv
import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

from benchmarks.actions.accuracy import COUNTS, RATES, cell, rows
from benchmarks.actions.protocol import SPLITS, Result, Trial, print_table, without_some
from openvmr.common.atomic import write_json
from openvmr.formats.annotations.actions import read_actions
from openvmr.formats.annotations.moments import read_annotations
from openvmr.formats.stores.features import FeatureStore
from openvmr.metrics.ranking import auroc

FEWEST = 10  # Training actions. A rarer class is left out, as neither known nor unknown.
METHODS = {name: {"method": name.lower()} for name in ("SoftMax", "OpenMax", "EDL", "OpenTAL")}
COLUMNS = RATES | COUNTS | {"Named right": "named", "AUROC by 1 - score": "auroc_by_score"}
_RIDGE = 1e-2


@dataclass
class Charades:
    data: Path
    annotations: Path
    work: Path

    def database(self, tested: str) -> dict[str, dict]:
        """The training videos, and those of the part `tested` as the subset `test`, in ActivityNet's layout."""
        parts = {"train": "train", "test": tested}
        subset = {
            row.vid: name for name, part in parts.items() for row in read_annotations(self.data / f"{part}.jsonl")
        }
        videos = {}
        with (self.annotations / "Charades_v1_test.csv").open() as file:
            for row in (row for row in csv.DictReader(file) if row["id"] in subset):
                duration, marks = float(row["length"]), map(str.split, filter(None, row["actions"].split(";")))
                timed = [(label, float(start), min(float(end), duration)) for label, start, end in marks]
                actions = [{"label": label, "segment": [start, end]} for label, start, end in timed if start < end]
                videos[row["id"]] = {"subset": subset[row["id"]], "duration": duration, "annotations": actions}
        return videos

    def trial(self, by: str, split: int, *, tuning: bool = False) -> Trial:
        """A `tuning` trial drops the split's unknown classes, draws others from the known, and tests on validation."""
        videos = self.database("val" if tuning else "test")
        counts = Counter(a["label"] for v in videos.values() if v["subset"] == "train" for a in v["annotations"])
        lines = map(str.split, (self.annotations / "Charades_v1_mapping.txt").read_text().splitlines())
        group = {label: thing if by == "object" else label for label, thing, _ in lines if counts[label] >= FEWEST}
        used = known = tuple(sorted(set(group.values())))
        for _ in range(1 + tuning):
            used, known = known, without_some(known, round(len(known) / 4), split)
        for video in videos.values():
            video["annotations"] = [action for action in video["annotations"] if group.get(action["label"]) in used]
        name, store = f"{by}-{'tuning' if tuning else 'split'}{split}", self.work / "charades" / "features"
        write_json(file := store.with_name(f"{name}.json"), {"database": videos})
        if not store.exists():
            store.symlink_to((self.data / "features").resolve())
        return Trial(name, file, store, tuple(label for label in group if group[label] in known), split, {})


def limits(trial: Trial) -> Result:
    """What the features allow where locating is free: a linear classifier of each true segment's mean row.

    `covered` is the share of the unknown test actions that lie at least half inside one known action.
    """
    store, parts, covered = FeatureStore(trial.store), [], []
    for subset in ("train", "test"):
        means, labels = [], []
        for vid, video in read_actions(trial.annotations, subset).items():
            features, known = store[vid], [action for action in video.actions if action.label in trial.known]
            for action in video.actions:
                first = min(int(action.start), len(features) - 1)
                means.append(features[first : int(action.end) + 1].mean(0))
                labels.append(trial.known.index(action.label) if action.label in trial.known else -1)
                if subset == "test" and labels[-1] < 0:
                    shared = (min(action.end, other.end) - max(action.start, other.start) for other in known)
                    covered.append(max(shared, default=0) >= (action.end - action.start) / 2)
        parts.append((torch.from_numpy(np.stack(means)), torch.tensor(labels)))
    (learnt, classes), (asked, truth) = parts
    learnt, classes = learnt[classes >= 0], classes[classes >= 0]
    learnt, asked = ((part - learnt.mean(0)) / learnt.std(0) for part in (learnt, asked))
    linear = torch.nn.Linear(learnt.shape[1], len(trial.known))
    torch.nn.init.zeros_(linear.weight)
    optimizer = torch.optim.LBFGS(linear.parameters(), max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        total = F.cross_entropy(linear(learnt), classes) + _RIDGE * linear.weight.square().sum()
        total.backward()
        return total

    optimizer.step(loss)
    confidence, named = linear(asked).detach().softmax(1).max(1)
    return {
        "named": float((named == truth)[truth >= 0].float().mean()),
        "auroc": auroc(confidence[truth >= 0].numpy(), confidence[truth < 0].numpy()),
        "covered": float(np.mean(covered)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("charades", "annotations"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--work", type=Path, default=Path("build/actions"), help="keeps each run's result")
    parser.add_argument("--parts", nargs="+", default=["methods", "limits"])
    parser.add_argument("--by", nargs="+", choices=["class", "object"], default=["class", "object"])
    parser.add_argument("--variants", type=json.loads, default=METHODS, help="a JSON object of names and settings")
    args = parser.parse_args()
    charades = Charades(args.charades, args.annotations, args.work)
    for by in args.by:
        trials = [charades.trial(by, split) for split in SPLITS]
        if "tuning" in args.parts:
            print_table(
                [f"Tuning, by {by}", *COLUMNS], rows([charades.trial(by, 0, tuning=True)], args.variants, COLUMNS)
            )
        if "methods" in args.parts:
            print_table([f"By {by}", *COLUMNS], rows(trials, args.variants, COLUMNS))
        if "limits" in args.parts:
            results = [limits(trial) for trial in trials]
            cells = [cell(results, name) for name in ("named", "auroc", "covered")]
            print_table(["Linear classifier", "Named right", "AUROC", "Unknown inside known"], [[f"By {by}", *cells]])


if __name__ == "__main__":
    main()
