"""Time decoding with soft-NMS beside plain torch, and measure time and memory on ever longer videos.

python -m benchmarks.actions.speed DATA
"""

import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.actions.protocol import Trial, final_trial, parser_for, print_table, run, run_folder
from benchmarks.ops.case import Case
from benchmarks.ops.timing import OURS, measure
from openvmr.actions import decoding
from openvmr.actions.model import ActionModel
from openvmr.actions.windows import TESTING_STEP, window_starts
from openvmr.common.timeline import Timeline
from openvmr.formats.annotations.actions import read_actions
from openvmr.formats.stores.features import FeatureStore

SETTINGS = {"method": "opental"}
ROUNDS_PER_CHECK = 8


def footage(trial: Trial, minutes: float | None = None) -> tuple[Tensor, Timeline]:
    """The first test video, or the test videos joined and repeated to that length."""
    store = FeatureStore(trial.store)
    videos, stride = [store[vid] for vid in read_actions(trial.annotations, "test")], store.info.stride or 1
    rows = (
        np.resize(np.concatenate(videos), (round(60 * minutes / stride), videos[0].shape[1])) if minutes else videos[0]
    )
    return torch.from_numpy(rows), Timeline(len(rows), len(rows) * stride, stride)


def _rounds(spans: Tensor, scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Greedy rounds of all classes at once. `spans` is (3, K, N): starts, ends, lengths. A picked score becomes 0."""
    picks, picked = [], []
    for _ in range(ROUNDS_PER_CHECK):
        best, index = scores.max(1, keepdim=True)
        picks.append(index)
        picked.append(best)
        start, end, length = spans.gather(2, index.expand(3, -1, -1))
        shared = torch.minimum(spans[1], end).sub_(torch.maximum(spans[0], start)).clamp_(min=0)
        iou = shared.div_((spans[2] + length).sub_(shared))
        scores = (scores * iou.square_().div_(-decoding.SIGMA).exp_()).scatter_(1, index, 0)
    return torch.cat(picks, 1), torch.cat(picked, 1), scores


def torch_soft_nms(
    rounds: Callable[..., Any], spans: Tensor, scores: Tensor, top_k: int, **rule: Any
) -> tuple[Tensor, Tensor]:
    """Takes `soft_nms`'s arguments. Spent classes and candidates are dropped on the way, which pays on long videos."""
    fields, scores = torch.stack([*spans.unbind(-1), spans.diff()[..., 0]]), scores * rule["valid"]
    numbers, classes = torch.arange(scores.shape[1]).expand_as(scores), torch.arange(len(scores))
    picks, picked = (
        torch.zeros(len(scores), top_k + ROUNDS_PER_CHECK, dtype=kind) for kind in (torch.long, torch.float)
    )
    for done in range(0, top_k, ROUNDS_PER_CHECK):
        if done % (4 * ROUNDS_PER_CHECK) == 0:
            alive = (scores >= rule["min_score"]).sum(1)
            if not alive.any():
                break
            left = alive.nonzero()[:, 0]
            scores, kept = scores[left].topk(int(alive.max()), sorted=False)
            fields, numbers = fields[:, left].gather(2, kept.expand(3, -1, -1)), numbers[left].gather(1, kept)
            classes = classes[left]
        some, best, scores = rounds(fields, scores)
        picks[classes, done : done + ROUNDS_PER_CHECK], picked[classes, done : done + ROUNDS_PER_CHECK] = (
            numbers.gather(1, some),
            best,
        )
    return picks.masked_fill_(picked < rule["min_score"], -1)[:, :top_k], picked[:, :top_k]


def decoding_case(name: str, model: ActionModel, rows: Tensor, timeline: Timeline, compiled: bool) -> Case:
    window = model.recipe.window
    starts = torch.tensor(window_starts(timeline.rows, window, TESTING_STEP))
    outputs = model([rows[start : start + window] for start in starts])

    def detect(nms: Callable[..., Any]) -> np.ndarray:
        decoded = decoding.decode(outputs, model.detector.anchors, starts, window, timeline)
        return decoding.suppress(decoded, model.spec.classes, nms).scores

    peers = {"torch": _rounds} | ({"torch.compile": torch.compile(_rounds, dynamic=True)} if compiled else {})
    calls = {peer: partial(detect, partial(torch_soft_nms, rounds)) for peer, rounds in peers.items()}
    return Case(name, partial(detect, decoding.soft_nms), calls, lambda scores: scores[scores > 0.002], tolerance=1e-3)


def cost_of(trial: Trial, folder: Path, minutes: float) -> tuple[float, float]:
    """In a fresh process: the seconds of detection, and the MiB by which it and its features raise the peak memory."""
    model = ActionModel.load(folder)
    model.detect(*footage(trial))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    video, began = footage(trial, minutes), time.perf_counter()
    model.detect(*video)
    return time.perf_counter() - began, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--compile", action="store_true", help="also time torch.compile, which is slow to start")
    parser.add_argument("--only", choices=("decoding", "memory"))
    args = parser.parse_args()
    for dataset in args.datasets:
        trial = final_trial(args.data, args.work, dataset, 0)
        run(trial, SETTINGS)
        folder, rows = run_folder(trial, SETTINGS), []
        for name, minutes in {} if args.only == "memory" else {"one video": None, "an hour": 60}.items():
            case = decoding_case(name, ActionModel.load(folder), *footage(trial, minutes), args.compile)
            seconds = measure(case, torch.device("cpu"))
            ours = seconds.pop(OURS)
            rows += [
                [name, f"{1e3 * ours:.2f}", peer, f"{1e3 * own:.1f}", f"{own / ours:.1f}x"]
                for peer, own in seconds.items()
            ]
        print_table([dataset, "ours, ms", "peer", "ms", "ratio"], rows)
        rows = []
        for hours in () if args.only == "decoding" else (1, 4, 16):
            with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
                taken, memory = pool.submit(cost_of, trial, folder, 60 * hours).result()
            rows.append([str(hours), f"{taken:.2f}", f"{memory:.0f}"])
        print_table([f"{dataset}, hours", "seconds", "peak MiB added"], rows)


if __name__ == "__main__":
    main()
