"""The untrained search on uncut home videos, beside the best 8 s window and the centred cosine.

python -m benchmarks.search.charades FOLDER [--split val] [--calibration FILE]

docs/results/search-accuracy.md describes the folder. Without a calibration file, one is fitted on the train split.
"""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

import openvmr
from benchmarks.charades import register_charades_text
from benchmarks.search.accuracy import show
from openvmr.formats.annotations.moments import Annotation, read_annotations
from openvmr.formats.predictions import Prediction
from openvmr.formats.stores.features import FeatureStore
from openvmr.metrics.moments import moment_metrics
from openvmr.untrained.calibration import Calibration
from openvmr.untrained.matcher import Matcher
from openvmr.untrained.reference import reference_sentences

WINDOW = 8
LOCATING, DECIDING = ("R1@0.3", "R1@0.5", "R1@0.7", "mIoU"), ("AUROC", "ECE")

#: From (T, D) rows a second apart and a (D,) sentence, to the first row, the row after the last, and the presence.
Method = Callable[[Tensor, Tensor], tuple[int, int, float]]


def best_window(rows: Tensor, query: Tensor) -> tuple[int, int, float]:
    length = min(WINDOW, len(rows))
    first = int(F.avg_pool1d((rows @ query)[None], length, 1).argmax())
    return first, first + length, float((rows @ query).max())


def ours(matcher: Matcher) -> Method:
    def method(rows: Tensor, query: Tensor) -> tuple[int, int, float]:
        match = matcher.match(matcher.prepare([rows], [1.0]), query, 1)
        first, end = match.spans[0].tolist()
        return first, end, float(match.logits[0].sigmoid())

    return method


def backwards(method: Method) -> Method:
    def reversed_method(rows: Tensor, query: Tensor) -> tuple[int, int, float]:
        first, end, presence = method(rows.flip(0), query)
        return len(rows) - end, len(rows) - first, presence

    return reversed_method


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--calibration", type=Path)
    args = parser.parse_args()
    store = FeatureStore(args.folder / "features")
    train, plain, near = (
        read_annotations(args.folder / f"{n}.jsonl") for n in ("train", args.split, f"{args.split}_near")
    )
    encoder = register_charades_text([row.query for row in train + plain + near])

    def score(method: Method, rows: Sequence[Annotation], names: Sequence[str]) -> dict[str, float]:
        found = []
        for row in rows:
            first, end, presence = method(
                F.normalize(torch.from_numpy(store[row.vid])), encoder.embed_sentences([row.query])[0]
            )
            found.append(
                Prediction(row.qid, row.vid, row.query, ((first, min(end, row.duration or end), 1.0),), presence)
            )
        return {
            name: value for name, value in moment_metrics(rows, found).items() if name in names and value is not None
        }

    with tempfile.TemporaryDirectory() as scratch:
        file = args.calibration or openvmr.calibrate(
            args.folder / "train.jsonl", store.paths[0], out=Path(scratch, "c")
        )
        reference = reference_sentences(encoder)
        bare, calibrated = ours(Matcher(reference)), ours(Matcher(reference, Calibration.load(file)))
    frame = torch.from_numpy(np.concatenate([store[vid] for vid in {row.vid for row in train}]))
    frame, sentence = F.normalize(frame).mean(0), encoder.embed_sentences([row.query for row in train]).mean(0)

    positives = [row for row in plain if row.present]
    show("best 8 s window", score(best_window, positives, LOCATING))
    show("no calibration", score(bare, positives, LOCATING))
    show("no calibration, time reversed", score(backwards(bare), positives, LOCATING))
    show("calibrated", score(calibrated, positives, LOCATING))
    for name, rows in (("absent", plain), ("near", near)):
        show(f"{name}, centred cosine", score(lambda x, q: best_window(x - frame, q - sentence), rows, ["AUROC"]))
        show(f"{name}, no calibration", score(bare, rows, ["AUROC"]))
        show(f"{name}, calibrated", score(calibrated, rows, DECIDING))


if __name__ == "__main__":
    main()
