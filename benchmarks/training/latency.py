"""The time of one query at TACoS size (200 rows, 800 proposals), on our kernels and on the reference ops.

python benchmarks/training/latency.py [--device cuda]

The weights are random. Every sentence is new, and goes through MiniLM.
"""

import argparse
import contextlib
import random
import time

import numpy as np
import torch

import openvmr_ext
from openvmr.common.timeline import Timeline
from openvmr.encoders.sentences import load_sentence_encoder
from openvmr.grounding.model import TrainedModel
from openvmr.grounding.networks.base import ModelSpec
from openvmr.grounding.recipes import make_recipe
from openvmr.grounding.scorer import TrainedScorer
from openvmr.indexing.tracks import Footage
from openvmr.scoring import Query

ROWS, WIDTH, SECONDS = 200, 1024, 400.0
WORDS = "the a person she he takes cuts washes peels puts from on in into knife board sink leek onion bowl and out"
QUERIES, WARM_UP = 300, 20


def random_sentences(count: int) -> list[str]:
    return [" ".join(random.choices(WORDS.split(), k=random.randint(5, 15))) + "." for _ in range(count)]


def random_scorer(name: str, device: str) -> TrainedScorer:
    name, recipe = make_recipe(name, "tacos")
    encoder = load_sentence_encoder(recipe.text_encoder)
    spec = ModelSpec(
        WIDTH, "sentence", 384, 384, ROWS, (4, 10, 25, 70), 2.0, None, None, SECONDS, token_pairs=int(recipe.wording)
    )
    model = TrainedModel(name, recipe, spec).eval().requires_grad_(False)
    model.calibrated.fill_(True)
    if model.familiarity.wording:
        model.familiarity.wording.fit(
            [sentence.ids for sentence in encoder.encode(random_sentences(100))], encoder.commonest_word
        )
    return TrainedScorer(model.to(device), name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    footage = [Footage.of_rows(torch.randn(ROWS, WIDTH), Timeline(ROWS, SECONDS, 2.0))]
    print(f"{torch.get_num_threads()} threads, {device}\n")
    print("| Recipe | Ops | Timed | p50 ms | p99 ms |\n|---|---|---|---|---|")
    for name in ("default", "paper"):
        scorer = random_scorer(name, device)
        times: dict[tuple[str, str], list[float]] = {}
        for sentence in random_sentences(WARM_UP + QUERIES):
            for ops, context in (("kernels", contextlib.nullcontext), ("reference", openvmr_ext.use_reference)):
                with context():
                    scorer.foresee([])
                    queries = [Query(sentence)]
                    began = time.perf_counter()
                    scorer.foresee(queries)
                    encoded = time.perf_counter()
                    scorer.prepare(footage).rank(queries, 5)  # Its results are Python numbers, so a GPU has finished.
                    ended = time.perf_counter()
                times.setdefault((ops, "sentence and features to answer"), []).append(ended - began)
                times.setdefault((ops, "without MiniLM"), []).append(ended - encoded)
        for (ops, part), seconds in times.items():
            p50, p99 = 1000 * np.percentile(seconds[WARM_UP:], [50, 99])
            print(f"| {name} | {ops} | {part} | {p50:.1f} | {p99:.1f} |")


if __name__ == "__main__":
    main()
