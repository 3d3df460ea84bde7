"""The default recipe on Charades, beside the untrained search, and how it gains with the number of labels.

python benchmarks/training/charades.py CHARADES OUT [--parts all curve kinds unpaired] [--split test]

CHARADES holds features/, {train,val,test}.jsonl and {val,test}_near.jsonl.
"""

import argparse
import random
import re
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from _runs import SEEDS, Figures, encode_each_sentence_once, print_table, remembered
from uca import ShuffledStore

import openvmr
from benchmarks.annotations import write_annotations
from benchmarks.charades import register_charades_text
from openvmr.formats.annotations.moments import Annotation, read_annotations
from openvmr.grounding.networks.recall.scenes import FirstLook

COLUMNS = ("R1@0.5", "R1@0.7", "mIoU", "AUROC", "Near", "ECE", "CPU s")
SIZES, OF_A_KIND = (20, 100, 500), 20
#: Kinds of event, by a word of their sentences. Each has at least OF_A_KIND training sentences.
KINDS = ("open", "clos", "sit", "drink", "eat", "light", "laugh", "run")


def search_each_pair_once() -> None:
    """Every run asks the untrained search about the same pairs, which takes most of its time."""
    ask, known = FirstLook.ask, dict[tuple[int, bytes, int], Any]()

    def cached(look: FirstLook, vector: Any, top: int) -> Any:
        key = hash(look.reel.rows.numpy().tobytes()), vector.numpy().tobytes(), top
        return known.get(key) or known.setdefault(key, ask(look, vector, top))

    FirstLook.ask = cached


def first_videos(rows: Sequence[Annotation], count: int, seed: int) -> list[Annotation]:
    """As a person labels: one random video after another, until there are `count` sentences."""
    vids = sorted({row.vid for row in rows})
    order = dict(zip(vids, random.Random(seed).sample(range(len(vids)), len(vids)), strict=True))
    return sorted(rows, key=lambda row: order[row.vid])[:count]


class Benchmark:
    def __init__(self, data: Path, out: Path, split: str) -> None:
        self.data, self.out, self.store = data, out, openvmr.FeatureStore(data / "features")
        self.test, self.near = data / f"{split}.jsonl", data / f"{split}_near.jsonl"
        self.train = read_annotations(data / "train.jsonl")

    def runs(self, measure: Any, *arguments: Any, seeds: Sequence[int] = SEEDS) -> list[Figures]:
        name = "-".join(map(str, [self.test.stem, measure.__name__, *arguments]))
        return [remembered(self.out / f"{name}-{seed}.json", partial(measure, seed, *arguments)) for seed in seeds]

    def score(self, model: Path | None, store: openvmr.FeatureStore, *, near: bool) -> Figures:
        figures = openvmr.evaluate(self.test, openvmr.predict(self.test, store, model=model, top=1))
        if near:
            figures["Near"] = openvmr.evaluate(self.near, openvmr.predict(self.near, store, model=model, top=1))[
                "AUROC"
            ]
        return figures

    def untrained(self, seed: int) -> Figures:
        return self.score(None, self.store, near=True)

    def whole(self, seed: int, paired: bool) -> Figures:
        """Only a process's first run pays for the untrained search, so only its time is reported."""
        model, began = self.out / f"whole-{paired}-{seed}", time.process_time()
        options: dict[str, Any] = {"seed": seed, "settings": {"paired": paired}, "resume": True}
        openvmr.train(self.data / "train.jsonl", self.store, model, val=self.data / "val.jsonl", **options)
        seconds = {"CPU s": time.process_time() - began} if seed == SEEDS[0] else {}
        return self.score(model, self.store, near=True) | seconds

    def wrong_video(self, seed: int) -> Figures:
        return self.score(self.out / f"whole-True-{seed}", ShuffledStore(self.data / "features", seed), near=False)

    def _train(self, name: str, rows: Sequence[Annotation], seed: int) -> Path:
        write_annotations(labels := self.out / f"{name}-{seed}.jsonl", rows)
        openvmr.train(labels, self.store, labels.with_suffix(""), seed=seed, resume=True)
        return labels.with_suffix("")

    def some(self, seed: int, count: int) -> Figures:
        return self.score(self._train(str(count), first_videos(self.train, count, seed), seed), self.store, near=False)

    def kinds(self, seed: int, trained: bool) -> Figures:
        """A model for each kind, asked only of that kind. The figures are over all their sentences."""
        asked, predictions = [row for row in read_annotations(self.test) if row.present], []
        for kind in KINDS:
            labelled, own = (
                [row for row in rows if re.search(rf"\b{kind}", row.query)] for rows in (self.train, asked)
            )
            model = self._train(kind, first_videos(labelled, OF_A_KIND, seed), seed) if trained else None
            write_annotations(file := self.out / "kind.jsonl", own)
            predictions.append(
                (len(own), openvmr.evaluate(file, openvmr.predict(file, self.store, model=model, top=1)))
            )
        total = sum(count for count, _ in predictions)
        means = {name: sum(count * one[name] for count, one in predictions) / total for name in COLUMNS[:3]}
        return means | {"Sentences": total}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("charades", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--parts", nargs="+", default=["all", "curve", "kinds", "unpaired"])
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    register_charades_text()
    encode_each_sentence_once()
    search_each_pair_once()
    bench = Benchmark(args.charades, args.out, args.split)
    if "all" in args.parts:
        table = {"Default": bench.runs(bench.whole, True), "Untrained": bench.runs(bench.untrained, seeds=[0])}
        print_table("Charades", table | {"Default, wrong video": bench.runs(bench.wrong_video)}, COLUMNS)
    if "kinds" in args.parts:
        table = {"Untrained": bench.runs(bench.kinds, False, seeds=[0]), "Trained": bench.runs(bench.kinds, True)}
        print_table(f"{OF_A_KIND} labels of one kind", table, (*COLUMNS[:3], "Sentences"))
    if "curve" in args.parts:
        print_table("Labels", {str(count): bench.runs(bench.some, count) for count in SIZES}, COLUMNS[:4])
    if "unpaired" in args.parts:
        print_table("Charades", {"Default, paired=false": bench.runs(bench.whole, False)}, COLUMNS)


if __name__ == "__main__":
    main()
