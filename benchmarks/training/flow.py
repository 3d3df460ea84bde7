"""Rejection from the sentence alone: the flow on Charades-STA, and the ablations of the boundary on UCA.

python benchmarks/training/flow.py UCA ANNOTATIONS OUT

No video features are needed. ANNOTATIONS holds charades_sta/charades_sta_train.txt and _runs.TEST_FILES.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
from _runs import SEEDS, TEST_FILES, Figures, encode_each_sentence_once, print_table, remembered, sample_others

from openvmr.formats.annotations.moments import Annotation, read_annotations
from openvmr.grounding.fitting.examples import split_off
from openvmr.grounding.fitting.familiarity import count_token_pairs, fit_familiarity
from openvmr.grounding.model import make_familiarity
from openvmr.grounding.networks.base import ModelSettings
from openvmr.grounding.recipes import make_recipe
from openvmr.grounding.text import TextSource
from openvmr.metrics.baselines import mahalanobis_scores, word_frequency_scores
from openvmr.metrics.ranking import auroc
from openvmr.training.loop import seeded
from openvmr.training.runs import open_run

ABLATIONS = {
    "paper": {},
    "no IKA": {"ika": False},
    "no UOBR": {"uobr": False},
    "no IBR": {"ibr": False},
    "C = 5": {"flow_layers": 5},
    "C = 7": {"flow_layers": 7},
    "alpha = 4": {"alpha": 4},
    "alpha = 6": {"alpha": 6},
    "delta = 0.03": {"delta": 0.03},
    "delta = 0.05": {"delta": 0.05},
}
Rows = list[Annotation]


def positives(file: Path) -> Rows:
    return [row for row in read_annotations(file, clip=False) if row.present]


@torch.no_grad()
def score(train: Rows, val: Rows, rows: Rows, recipe: ModelSettings, folder: Path) -> dict[str, np.ndarray]:
    source, sentences = TextSource("sentence", recipe.text_encoder), [row.query for row in train]
    learnt, held_out, asked = (source.of_rows(part) for part in (train, val, rows))
    with open_run(folder, torch.device("cpu"), resume=True) as run, seeded(recipe.seed), torch.enable_grad():
        run.declare({})
        familiarity = make_familiarity(recipe, len(learnt[0].vector), count_token_pairs(learnt, recipe))
        fit_familiarity(familiarity, sentences, learnt, held_out, source, recipe, run)
    known, vectors = (torch.stack([text.vector for text in part]) for part in (learnt, asked))
    return {
        "flow": familiarity.density(vectors).numpy(),
        "familiarity": familiarity(asked).numpy(),
        "word frequency": word_frequency_scores(sentences, [row.query for row in rows]),
        "Mahalanobis": mahalanobis_scores(known.numpy(), vectors.numpy()),
    }


def measure(
    train: Rows, val: Rows, test: Rows, others: dict[str, Rows], recipe: ModelSettings, folder: Path
) -> dict[str, Figures]:
    rows = test + [row for part in others.values() for row in part]
    source = np.array(["own"] * len(test) + [name for name, part in others.items() for _ in part])
    seen = {row.query for row in train + val}
    own, unseen = source == "own", np.array([row.query not in seen for row in rows])
    figures = {}
    for scorer, values in score(train, val, rows, recipe, folder).items():
        pairs = {name: (own, source == name) for name in others} | {
            "all": (own, ~own),
            "all, no repeats": (own & unseen, ~own),
        }
        figures[scorer] = {
            name: 100 * auroc(values[inside], values[outside]) for name, (inside, outside) in pairs.items()
        }
        if scorer == "familiarity":
            figures[scorer] |= {
                "own rejected": 100 * np.mean(values[own] < 0),
                "others rejected": 100 * np.mean(values[~own] < 0),
            }
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("uca", "annotations", "out"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    encode_each_sentence_once()
    others = {name: positives(file) for name, file in sample_others(args.annotations, args.out, TEST_FILES).items()}

    def run(name: str, splits: list[Rows], others: dict[str, Rows], recipe: ModelSettings) -> dict[str, Figures]:
        return remembered(args.out / f"{name}.json", partial(measure, *splits, others, recipe, args.out / name))

    train, test = (
        positives(args.annotations / f"charades_sta/charades_sta_{split}.txt") for split in ("train", "test")
    )
    two = {name: rows for name, rows in others.items() if name != "Charades-STA"}
    runs = [
        run(f"charades-{seed}", [*split_off(train, seed), test], two, make_recipe(changes={"seed": seed})[1])
        for seed in SEEDS
    ]
    columns = [*two, "all", "all, no repeats", "own rejected", "others rejected"]
    print_table("Charades-STA", {scorer: [figures[scorer] for figures in runs] for scorer in runs[0]}, columns)

    splits = [positives(args.uca / f"{split}.jsonl") for split in ("train", "val", "test")]
    table = {}
    for name, changes in ABLATIONS.items():
        figures = run(f"boundary-{name.replace(' ', '')}", splits, others, make_recipe("paper", changes=changes)[1])
        table[name] = [figures["familiarity"]]
    print_table("UCA, seed 0", table, [*others, "all", "own rejected", "others rejected"])


if __name__ == "__main__":
    main()
