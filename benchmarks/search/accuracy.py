"""Accuracy of the untrained search, beside the threshold rule that other tools use.

python benchmarks/search/accuracy.py --stitched FOLDER [--split val] --videos FOLDER

docs/results/search-accuracy.md describes both folders.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import openvmr
from openvmr.common.timeline import Timeline
from openvmr.encoders.paired import load_encoder
from openvmr.evaluation.predict import predict
from openvmr.formats.annotations.moments import Annotation, read_annotations
from openvmr.formats.predictions import Prediction
from openvmr.formats.stores.features import FeatureStore
from openvmr.indexing.frames import FrameTrack
from openvmr.indexing.indexer import index_videos
from openvmr.indexing.tracks import Footage, IndexedVideo
from openvmr.metrics.moments import moment_metrics
from openvmr.metrics.ranking import auroc, expected_calibration_error
from openvmr.scoring import Query
from openvmr.untrained.scorer import UntrainedScorer

QUERIES = Path(__file__).with_name("queries.jsonl")
STRIDE = 2.0

Figures = dict[str, float]


def threshold_rule(row: Annotation, frames: np.ndarray) -> Prediction:
    """Grow from the best frame while the cosine is at least 0.65 of the best; presence is that best cosine."""
    cosines = frames.astype(np.float32) @ load_encoder().embed_sentences([row.query])[0].numpy()
    first = last = int(cosines.argmax())
    peak = float(cosines[first])
    while first > 0 and cosines[first - 1] >= 0.65 * peak:
        first -= 1
    while last + 1 < len(cosines) and cosines[last + 1] >= 0.65 * peak:
        last += 1
    return Prediction(row.qid, row.vid, row.query, ((STRIDE * first, STRIDE * (last + 1), peak),), (peak + 1) / 2)


def scored(rows: Sequence[Annotation], ours: Sequence[Prediction], baseline: Sequence[Prediction]) -> Figures:
    names = ("R1@0.01", "R1@0.5", "R1@0.7", "mIoU", "AUROC")
    mine, theirs = (moment_metrics(rows, found, ious=(0.01, 0.5, 0.7)) for found in (ours, baseline))
    figures = {name: mine[name] for name in (*names, "ECE")} | {f"baseline {name}": theirs[name] for name in names}
    return {name: value for name, value in figures.items() if isinstance(value, float)}


def stitched(folder: Path, name: str) -> Figures:
    store, rows = FeatureStore(folder / "features"), read_annotations(folder / f"{name}.jsonl")
    return scored(rows, predict(folder / f"{name}.jsonl", store), [threshold_rule(row, store[row.vid]) for row in rows])


def over_a_folder(folder: Path, split: str) -> Figures:
    """Half of the single clips are the folder, and the captions of both halves are asked of it; then they swap."""
    store = FeatureStore(folder / "features")
    captions: dict[bytes, tuple[str, list[str]]] = {}
    for row in read_annotations(folder / f"{split}_1.jsonl"):
        if row.present:
            captions.setdefault(store[row.vid].tobytes(), (row.vid, []))[1].append(row.query)
    clips = list(captions.values())
    probabilities, present, right = [], [], []
    for half in (0, 1):
        videos = [torch.from_numpy(store[vid]) for vid, _ in clips[half::2]]
        footage = [Footage.of_rows(rows, Timeline(len(rows), STRIDE * len(rows), STRIDE)) for rows in videos]
        searcher = UntrainedScorer(load_encoder()).prepare(footage)
        for index, (_, queries) in enumerate(clips):
            for ranking in searcher.rank([Query(query) for query in queries], 1):
                probabilities.append(ranking.probability)
                present.append(index % 2 == half)
                right.append(ranking.windows[0].video == index // 2)
    probability, truth = np.array(probabilities), np.array(present)
    return {
        "right clip first": 100 * np.mean(right, where=truth),
        "AUROC": 100 * (auroc(probability[truth], probability[~truth]) or np.nan),
        "ECE": 100 * (expected_calibration_error(probability, truth) or np.nan),
    }


def real_footage(videos: Path, split: str, verbose: bool = False) -> Figures:
    """The model-labelled queries of `split`. Only "dev" was looked at while the scorer was designed."""
    labels = [json.loads(line) for line in QUERIES.read_text().splitlines()]
    rows = [row for row, label in zip(read_annotations(QUERIES), labels, strict=True) if label["split"] == split]
    indexed = index_videos(sorted(videos.glob("*.mp4")), [FrameTrack(load_encoder(), STRIDE)])
    frames = {one.video.stem: one.frames.rows.numpy() for one in indexed if isinstance(one, IndexedVideo)}
    ours, baseline, right = [], [], []
    for row in rows:
        answer = openvmr.find(videos / f"{row.vid}.mp4", row.query, quick=True)
        baseline.append(threshold_rule(row, frames[row.vid]))
        windows = tuple((moment.start, moment.end, moment.score) for moment in answer.candidates)
        ours.append(replace(baseline[-1], windows=windows, exist_score=answer.probability))
        right.append(answer.present == row.present)
        if verbose and not right[-1]:
            print(
                f"  wrong at {answer.probability:.2f}: {row.query[:60]!r} in {row.vid} ({labels[int(row.qid)]['kind']})"
            )
    return {"queries": len(rows), "decided rightly": 100 * np.mean(right)} | scored(rows, ours, baseline)


def show(title: str, figures: Figures) -> None:
    print(f"{title}: " + ", ".join(f"{name} {value:.1f}" for name, value in figures.items()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--stitched", type=Path)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--videos", type=Path)
    args = parser.parse_args()
    if args.stitched:
        for clips in (1, 8, 40):
            show(f"{clips} clips", stitched(args.stitched, f"{args.split}_{clips}"))
        show("folder", over_a_folder(args.stitched, args.split))
    if args.videos:
        for split in ("dev", "held-out"):
            show(f"real footage, {split}", real_footage(args.videos, split, verbose=True))


if __name__ == "__main__":
    main()
