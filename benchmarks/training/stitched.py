"""A trained model against the untrained search, on videos stitched from 1, 8 and 40 clips.

python benchmarks/training/stitched.py STITCHED OUT

STITCHED holds features/, train.jsonl, and val_K.jsonl and test_K.jsonl for each length K.
"""

import argparse
from functools import partial
from pathlib import Path

from _runs import SEEDS, Figures, print_table, remembered

import openvmr

CLIPS = (1, 8, 40)


def measure(data: Path, folder: Path | None, seed: int) -> dict[str, Figures]:
    if folder:
        val = [data / f"val_{clips}.jsonl" for clips in CLIPS]
        openvmr.train(data / "train.jsonl", data / "features", folder, val=val, seed=seed, resume=True)
    files = {str(clips): data / f"test_{clips}.jsonl" for clips in CLIPS}
    return {
        clips: openvmr.evaluate(file, openvmr.predict(file, data / "features", model=folder))
        for clips, file in files.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stitched", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()

    def run(name: str, folder: Path | None, seed: int) -> dict[str, Figures]:
        return remembered(args.out / f"{name}.json", partial(measure, args.stitched, folder, seed))

    runs = {"untrained": [run("untrained", None, 0)]}
    runs["trained"] = [run(f"stitched-{seed}", args.out / f"stitched-{seed}", seed) for seed in SEEDS]
    table = {f"{clips}, {name}": [run[str(clips)] for run in runs[name]] for clips in CLIPS for name in runs}
    print_table("Clips", table, ("R1@0.5", "R1@0.7", "R5@0.7", "mIoU", "mAP", "AUROC", "ECE"))


if __name__ == "__main__":
    main()
