"""Both recipes on UCA, beside the baselines, and the ablations of the network.

python benchmarks/training/uca.py UCA ANNOTATIONS OUT [--parts default paper shuffled ablations]

UCA holds features/ and {train,val,test}.jsonl. ANNOTATIONS holds the files named in _runs.TEST_FILES.
"""

import argparse
import random
from pathlib import Path

import numpy as np
from _runs import SEEDS, TEST_FILES, Figures, encode_each_sentence_once, print_table, remembered, sample_others

import openvmr
from openvmr.formats.annotations.moments import read_annotations
from openvmr.metrics.baselines import fixed_window_predictions

LOCATING = ("R1@0.3", "R1@0.5", "R1@0.7", "R5@0.5", "mIoU")
DECIDING = ("AUROC", "ECE", "existence-accuracy", "under the boundary")
SCORERS = ("probability", "familiarity", "flow", "word-frequency", "mahalanobis")
ABLATIONS = {
    "default": {"no PUL": {"pul": False}},
    "paper": {
        "no VQM": {"vqm": False},
        "no FQM": {"fqm": False},
        "no PUL": {"pul": False},
    },
}
NO_FLOW = {"ika": False}  # The flow has no part in locating.


class ShuffledStore(openvmr.FeatureStore):
    """Gives each video the features of another."""

    def __init__(self, folder: Path, seed: int) -> None:
        super().__init__(folder)
        order = random.Random(seed).sample(self.keys, len(self.keys))
        self._other = dict(zip(order, order[1:] + order[:1], strict=True))

    def __getitem__(self, vid: str) -> np.ndarray:
        return super().__getitem__(self._other[vid])


def measure(
    data: Path, folder: Path, store: openvmr.FeatureStore, others: dict[str, Path], **options: object
) -> Figures:
    openvmr.train(data / "train.jsonl", store, folder, val=data / "val.jsonl", resume=True, **options)
    predictions = openvmr.predict(data / "test.jsonl", store, model=folder)
    figures = openvmr.evaluate(data / "test.jsonl", predictions)
    if others:
        metrics = openvmr.open_set(
            folder, data / "test.jsonl", store, list(others.values()), train=data / "train.jsonl"
        )
        figures["under the boundary"] = metrics["positives-under-boundary"]
        for scorer, parts in metrics["AUROC-by-scorer"].items():
            figures[scorer] = {name: parts[str(file)] for name, file in {"all": "all", **others}.items()}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("uca", "annotations", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--parts", nargs="+", default=["default", "paper", "shuffled", "ablations"])
    parser.add_argument(
        "--others", nargs="*", default=list(TEST_FILES), help="the datasets to ask foreign sentences of"
    )
    args = parser.parse_args()
    encode_each_sentence_once()
    store, others = openvmr.FeatureStore(args.uca / "features"), sample_others(args.annotations, args.out, args.others)

    def run(name: str, store: openvmr.FeatureStore, others: dict[str, Path], **options: object) -> Figures:
        return remembered(
            args.out / f"{name}.json", lambda: measure(args.uca, args.out / name, store, others, **options)
        )

    test = read_annotations(args.uca / "test.jsonl")
    fixed = openvmr.evaluate(
        args.uca / "test.jsonl", fixed_window_predictions(read_annotations(args.uca / "train.jsonl"), test)
    )
    table = {"fixed window": [{name: fixed[name] for name in LOCATING if name.startswith(("R1", "mIoU"))}]}
    for recipe in (name for name in ("default", "paper") if name in args.parts):
        table[recipe] = runs = [run(f"{recipe}-{seed}", store, others, recipe=recipe, seed=seed) for seed in SEEDS]
        if others:
            print_table(f"AUROC, {recipe}", {name: [r[name] for r in runs] for name in SCORERS}, [*others, "all"])
    if "shuffled" in args.parts:
        table["default, videos shuffled"] = [
            run(f"shuffled-{seed}", ShuffledStore(args.uca / "features", seed), {}, seed=seed, settings=NO_FLOW)
            for seed in SEEDS
        ]
    print_table("UCA test", table, LOCATING + DECIDING)
    if "ablations" in args.parts:
        table = {}
        for recipe, ablations in ABLATIONS.items():
            table[recipe] = [run(f"{recipe}-0", store, others, recipe=recipe, seed=0)]
            for name, changes in ablations.items():
                folder = f"{recipe}-{name.replace(' ', '-')}"
                table[f"{recipe}, {name}"] = [run(folder, store, {}, recipe=recipe, settings=NO_FLOW | changes)]
        print_table("Seed 0", table, (*LOCATING, "AUROC"))


if __name__ == "__main__":
    main()
