"""The `paper` recipe on Charades: the paper's protocols and ablations, and published sets of negatives.

python benchmarks/training/paper.py CHARADES ANNOTATIONS OUT [--parts network preset boundary negatives default]

CHARADES holds features/ and {train,val,test,test_near}.jsonl. ANNOTATIONS holds the files named in _runs.TEST_FILES
and in NEGATIVES. `default` also asks the default recipe and the untrained search about the negatives.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import flow
import numpy as np
from _runs import SEEDS, Figures, encode_each_sentence_once, print_table, remembered, sample_others
from uca import LOCATING, NO_FLOW, ShuffledStore

import openvmr
from benchmarks.annotations import write_annotations
from benchmarks.charades import register_charades_text
from openvmr.formats.annotations.moments import Annotation, read_annotations
from openvmr.formats.checkpoints import MODEL_FILE
from openvmr.grounding.recipes import make_recipe
from openvmr.metrics.baselines import fixed_window_predictions
from openvmr.metrics.moments import moment_metrics
from openvmr.metrics.ranking import auroc

ABLATIONS = {
    "negatives by score": {"negatives": "score"},
    "no VQM": {"vqm": False},
    "no FQM": {"fqm": False},
    "no PUL": {"pul": False},
}
OTHERS = ("TACoS", "ActivityNet")
NEGATIVES = {
    "Untruth, in domain": "moment_of_untruth/charades_id_neg_test.jsonl",
    "Untruth, out of domain": "moment_of_untruth/charades_ood_neg_test.jsonl",
    "Charades-RF": "charades_rf/charades_sta_test2.0.json",
}
REJECTING = ("AUROC", "AUPR", "positive-acceptance", "negative-rejection", "open-set-R1@0.5", "gated-R1@0.5")


@dataclass
class Benchmark:
    data: Path
    annotations: Path
    out: Path

    def __post_init__(self) -> None:
        self.store = openvmr.FeatureStore(self.data / "features")
        self.train, self.val, self.test = (flow.positives(self.data / f"{s}.jsonl") for s in ("train", "val", "test"))
        self.positives = self.out / "positives.jsonl"
        write_annotations(self.positives, self.test)

    def seeds(self, name: str, measure: Callable[[int], Figures]) -> list[Figures]:
        return [remembered(self.out / f"{name}-{seed}.json", partial(measure, seed)) for seed in SEEDS]

    def model(self, seed: int, name: str = "paper", recipe: str = "paper", **options: object) -> Path:
        if not ((folder := self.out / f"{name}-{seed}") / MODEL_FILE).exists():
            options |= {"val": self.data / "val.jsonl", "recipe": recipe, "seed": seed, "resume": True}
            openvmr.train(self.data / "train.jsonl", self.store, folder, **options)
        return folder

    def locating(self, seed: int, name: str = "paper", *, shuffled: bool = False, **options: object) -> Figures:
        store = ShuffledStore(self.data / "features", seed) if shuffled else self.store
        found = openvmr.predict(self.positives, store, model=self.model(seed, name, **options))
        strict = openvmr.evaluate(self.positives, found, strict=True)["R1@0.5"]
        return openvmr.evaluate(self.positives, found) | {"strict R1@0.5": strict}

    def network(self, *, preset: bool) -> None:
        table = {"paper": self.seeds("paper", self.locating)}
        if preset:
            table["preset"] = self.seeds(
                "preset", partial(self.locating, name="preset", preset="charades", settings=NO_FLOW)
            )
        table["wrong video"] = self.seeds("wrong-video", partial(self.locating, shuffled=True))
        for name, changes in ABLATIONS.items():
            table[name] = self.seeds(name, partial(self.locating, name=name, settings=NO_FLOW | changes))
        fixed = openvmr.evaluate(self.positives, fixed_window_predictions(self.train, self.test))
        table["fixed window"] = [{name: fixed[name] for name in LOCATING if not name.startswith("R5")}]
        print_table("Locating", table, (*LOCATING, "strict R1@0.5"))

    def boundary(self) -> None:
        """An ablation of the boundary fits a new flow, and keeps the windows that the seed's network found."""
        others = {
            name: flow.positives(file) for name, file in sample_others(self.annotations, self.out, OTHERS).items()
        }
        absent = [replace(row, windows=(), present=False, source=name) for name in OTHERS for row in others[name]]
        rows = self.test + [replace(row, qid=f"other-{number}") for number, row in enumerate(absent)]
        own, windows = np.arange(len(rows)) < len(self.test), {}

        def measure(name: str, changes: dict, seed: int) -> Figures:
            recipe = make_recipe("paper", changes=changes | {"seed": seed})[1]
            fitted = "paper" if changes == {"uobr": False} else name  # That only moves the boundary.
            scores = flow.score(self.train, self.val, rows, recipe, self.out / f"flow-{fitted}-{seed}")
            if seed not in windows:
                windows[seed] = openvmr.predict(self.positives, self.store, model=self.model(seed))
            found = windows[seed] + [
                replace(windows[seed][0], qid=r.qid, vid=r.vid, query=r.query) for r in rows[len(self.test) :]
            ]
            margins = scores["familiarity"].astype(float)
            chances = (1 + margins / (1 + abs(margins))) / 2  # Above a half where familiar, and in the same order.
            figures = moment_metrics(
                rows, [replace(p, exist_score=c) for p, c in zip(found, chances, strict=True)], strict=True
            )
            figures |= {name: part["AUROC"] for name, part in figures["by-negatives"].items()}
            return figures | {name: 100 * auroc(values[own], values[~own]) for name, values in scores.items()}

        table = {name: self.seeds(f"flow-{name}", partial(measure, name, c)) for name, c in flow.ABLATIONS.items()}
        for baseline in ("word frequency", "Mahalanobis"):
            table[baseline] = [{"AUROC": table["paper"][0][baseline]}]
        table["rejecting everything"] = [{"open-set-R1@0.5": 100 * np.mean(~own)}]
        print_table("Other datasets' sentences", table, (*OTHERS, *REJECTING))

    def negative_sets(self) -> dict[str, Sequence[Annotation]]:
        """Each set's negatives for the test videos, with their positives. Charades-RF chooses its own."""
        sets = {name: read_annotations(self.data / f"{name}.jsonl") for name in ("test", "test_near")}
        durations = {row.vid: row.duration for row in self.test}
        for name, file in NEGATIVES.items():
            rows = [row for row in read_annotations(self.annotations / file, clip=False) if row.vid in durations]
            rows = rows if any(row.present for row in rows) else self.test + rows
            sets[name] = [replace(row, qid=qid, duration=durations[row.vid]) for qid, row in enumerate(rows)]
        return sets

    def negatives(self, *, default: bool) -> None:
        def measure(file: Path, recipe: str | None, seed: int) -> Figures:
            model = self.model(seed, recipe, recipe) if recipe else None
            return openvmr.evaluate(file, openvmr.predict(file, self.store, model=model))

        for name, rows in self.negative_sets().items():
            write_annotations(file := self.out / f"{name}.jsonl", rows)
            table = {"paper": self.seeds(f"{name}-paper", partial(measure, file, "paper"))}
            if default:
                register_charades_text([row.query for row in [*self.train, *self.val, *rows]])
                table["default"] = self.seeds(f"{name}-default", partial(measure, file, "default"))
                table["untrained"] = [remembered(self.out / f"{name}-untrained.json", partial(measure, file, None, 0))]
            print_table(name, table, ("positives", "negatives", *REJECTING))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("charades", "annotations", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--parts", nargs="+", default=["network", "preset", "boundary", "negatives", "default"])
    args = parser.parse_args()
    encode_each_sentence_once()
    benchmark = Benchmark(args.charades, args.annotations, args.out)
    if "network" in args.parts:
        benchmark.network(preset="preset" in args.parts)
    if "boundary" in args.parts:
        benchmark.boundary()
    if "negatives" in args.parts:
        benchmark.negatives(default="default" in args.parts)


if __name__ == "__main__":
    main()
