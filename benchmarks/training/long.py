"""Train and predict on hour-long videos whose moments last seconds: are they found, and does memory stay bounded?

python -m benchmarks.training.long FOLDER [--recipe default] [--hours 8 32] [--set NAME=VALUE ...]

The features are made up, in MAD's shape and layout: noise at 5 rows a second, with a word's vector added inside its
moment. So this is a check, and its recall says nothing of real films. R10 shows that short moments survive, and R1
that the sentence chooses among a film's twelve. Each size runs in a fresh process.
"""

import argparse
import json
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import openvmr

SECONDS, WORDS = 3600, 12


def plant_films(folder: Path, films: int, *, rate: float = 5, width: int = 512) -> None:
    """Writes `features`, `text`, and one file for each split. The last two films are for validation and the test."""
    chance = np.random.default_rng(0)
    shown, said = chance.normal(size=(WORDS, width)), chance.normal(size=(WORDS, 1, 32))
    splits: dict[str, dict[str, Any]] = {"train": {}, "val": {}, "test": {}}
    for name in ("features", "text"):
        (folder / name).mkdir(parents=True)
    for film, split in enumerate(["train"] * (films - 2) + ["val", "test"]):
        rows = chance.standard_normal((int(SECONDS * rate), width), dtype=np.float32)
        for word, slot in enumerate(chance.choice(SECONDS // 20, WORDS, replace=False).tolist()):
            start, qid = 20 * slot + int(chance.integers(10)), f"{film}-{word}"
            end = start + int(chance.integers(3, 8))
            rows[int(start * rate) : int(end * rate)] += 1.5 * shown[word]
            np.save(folder / f"text/{qid}.npy", said[word])
            times = {"ext_timestamps": [start, end], "movie_duration": SECONDS}
            splits[split][qid] = {"movie": f"film{film}", "sentence": f"word{word}", **times}
        np.save(folder / f"features/film{film}.npy", rows.astype(np.float16))
    (folder / "features/store.json").write_text(json.dumps({"stride": 1 / rate}))
    for split, records in splits.items():
        (folder / f"{split}.json").write_text(json.dumps(records))


def train_and_test(folder: Path, recipe: str, settings: dict[str, Any]) -> dict[str, float]:
    data = {"features": folder / "features", "text_features": folder / "text"}
    model, began = folder / recipe, time.process_time()
    openvmr.train(folder / "train.json", out=model, val=folder / "val.json", recipe=recipe, settings=settings, **data)
    trained = time.process_time()
    predictions = openvmr.predict(folder / "test.json", model=model, **data)
    metrics = openvmr.evaluate(folder / "test.json", predictions, ranks=[1, 10])
    return {
        "R1@0.5": metrics["R1@0.5"],
        "R10@0.5": metrics["R10@0.5"],
        "Training, CPU s": trained - began,
        "Predicting, CPU s": time.process_time() - trained,
        "Peak MiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--hours", type=int, nargs="+", default=[8, 32])
    parser.add_argument("--set", nargs="+", default=["epochs=4"])
    args = parser.parse_args()
    for hours in args.hours:
        if not (folder := args.folder / str(hours)).exists():
            plant_films(folder, hours)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            figures = pool.submit(train_and_test, folder, args.recipe, dict(s.split("=") for s in args.set)).result()
        print(f"{hours} hours: " + "; ".join(f"{name} {value:.1f}" for name, value in figures.items()), flush=True)


if __name__ == "__main__":
    main()
