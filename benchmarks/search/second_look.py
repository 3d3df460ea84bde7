"""Decisions with the second look, beside those of the index alone and of the look alone.

python -m benchmarks.search.second_look --videos FOLDER... [--split dev] [--sets near-misses queries languages]
python -m benchmarks.search.second_look --videos FOLDER --joined ANNOTATIONS
python -m benchmarks.search.second_look --videos FOLDER... --split dev --fit --joined ANNOTATIONS

docs/results/search-accuracy.md describes the folders.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.nn import functional as F

import openvmr
from openvmr.common.defaults import SAMPLE
from openvmr.metrics.ranking import auroc, expected_calibration_error
from openvmr.search import second_look

INDEX_WEIGHT = 0.1
JOINED_WEIGHT = 3  # In the fit, since they are few.

Row = dict[str, Any]


def asked(rows: Sequence[Row], folders: Sequence[Path]) -> list[Row]:
    """Each row with both probabilities, and the evidence for each moment that was seen."""
    files = {path.stem: path for folder in (SAMPLE.parent, *folders) for path in folder.glob("*.mp4")}
    results = []
    for row in sorted(rows, key=lambda row: row["vid"]):
        with patch.object(second_look, "weigh", wraps=second_look.weigh) as weigh:
            quick, checked = (openvmr.find(files[row["vid"]], row["query"], top=1, quick=how) for how in (True, False))
        found = {"index": quick.probability, "both": checked.probability, "why_unchecked": checked.why_unchecked}
        results.append(row | found | {"seen": [call.args[0] for call in weigh.call_args_list]})
    return results


def report(title: str, rows: Sequence[Row]) -> None:
    """The look alone is its best logit over the moments seen, and the index's score where it saw none."""
    true = np.array([bool(row["relevant_windows"]) for row in rows])
    looks = [max((1 / (1 + np.exp(-look)) for _, look, _ in row["seen"]), default=row["index"]) for row in rows]
    seen = np.mean([len(row["seen"]) for row in rows])
    print(f"{title}: {true.sum()} true, {(~true).sum()} absent, {seen:.2f} frames seen for each")
    for name in ("index", "look", "both"):
        scores = np.array(looks if name == "look" else [row[name] for row in rows])
        figures = {
            "right": np.mean((scores > 0.5) == true),
            "true accepted": np.mean(scores[true] > 0.5),
            "absent accepted": np.mean(scores[~true] > 0.5),
            "absent accepted at 92% of true": np.mean(scores[~true] >= np.quantile(scores[true], 0.08, method="lower")),
            "AUROC": auroc(scores[true], scores[~true]) or np.nan,
            "ECE": expected_calibration_error(scores, true) or np.nan,
        }
        print(f"  {name:<6}" + ", ".join(f"{key} {100 * value:.1f}" for key, value in figures.items()), flush=True)


def fit(rows: Sequence[Row], count: int) -> list[float]:
    """The weights of the first `count` features: a logistic model of the best moment seen."""
    rows = [row for row in rows if row["seen"]]
    true = torch.tensor([float(bool(row["relevant_windows"])) for row in rows])
    seen = [[second_look.Evidence(*one).features()[:count] for one in row["seen"]] for row in rows]
    features = torch.tensor([(own * second_look.STRIKES)[: second_look.STRIKES] for own in seen])
    weights = torch.tensor([0.0, 1.0, 1.0, 0.0][:count], requires_grad=True)
    if count == 4:  # Left free, the index's weight turns negative, and only the index knows how much was searched.
        weights.data[1] = INDEX_WEIGHT
        weights.register_hook(lambda gradient: gradient * torch.tensor([1, 0, 1, 1]))
    optimiser = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        value = F.binary_cross_entropy_with_logits((features @ weights).amax(1), true)
        value.backward()
        return value

    optimiser.step(loss)
    return [round(weight, 2) for weight in weights.tolist()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--videos", type=Path, nargs="+", required=True)
    parser.add_argument("--split", choices=["dev", "held-out"], default="held-out")
    parser.add_argument("--sets", nargs="+", default=["near-misses", "queries"])
    parser.add_argument("--joined", type=Path, help="annotations to use instead of the sets, or with --fit beside them")
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--out", type=Path, help="a file of JSON Lines to add every query's scores to")
    args = parser.parse_args()
    everything = []
    sets = [Path(__file__).with_name(f"{name}.jsonl") for name in args.sets if args.fit or not args.joined]
    for file in sets + [args.joined] * bool(args.joined):
        labelled = map(json.loads, file.read_text(encoding="utf-8").splitlines())
        rows = asked([row for row in labelled if row.get("split", args.split) == args.split], args.videos)
        if args.out:
            with args.out.open("a") as out:
                out.writelines(json.dumps(row | {"set": file.stem}) + "\n" for row in rows)
        for language in dict.fromkeys(row.get("language") for row in rows):
            report(language or file.stem, [row for row in rows if row.get("language") == language])
        everything += rows * (JOINED_WEIGHT if file == args.joined else 1)
    if args.fit:
        print(f"ANY_ENCODER = {fit(everything, 3)}\nWITH_COSINE = {fit(everything, 4)}")


if __name__ == "__main__":
    main()
