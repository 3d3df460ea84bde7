"""Hard and soft NMS beside plain torch, NumPy, lsnms and torchvision."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.ops.case import Call, Case, Setup, peer_library, proposals
from openvmr_ext import soft_nms, temporal_iou, temporal_nms

THRESHOLD, SIGMA, MIN_SCORE = 0.5, 0.5, 1e-3
ROUNDS_PER_CHECK = 5


def torch_rounds(
    spans: Tensor, scores: Tensor, labels: Tensor | None, soft: bool, rounds: int
) -> tuple[Tensor, Tensor]:
    """Greedy rounds over the whole batch at once. `spans` is (3, B, N): starts, ends, lengths. A dead score is 0."""
    picks = []
    for _ in range(rounds):
        best, index = scores.max(1, keepdim=True)
        picks.append(index.masked_fill(best < MIN_SCORE, -1))
        start, end, length = spans.gather(2, index.expand(3, -1, -1))
        shared = torch.minimum(spans[1], end).sub_(torch.maximum(spans[0], start)).clamp_(min=0)
        iou = shared.div_((spans[2] + length).sub_(shared))
        if labels is not None:
            iou *= labels == labels.gather(1, index)
        scores = scores * (iou.square_().div_(-SIGMA).exp_() if soft else iou.le_(THRESHOLD))
        if soft:
            scores.scatter_(1, index, 0)
    return torch.cat(picks, 1), scores


def torch_nms(
    rounds: Callable[..., Any], spans: Tensor, scores: Tensor, labels: Tensor | None, soft: bool, top_k: int
) -> Tensor:
    fields, picks = torch.stack([spans[..., 0], spans[..., 1], spans[..., 1] - spans[..., 0]]), []
    for done in range(0, top_k, ROUNDS_PER_CHECK):
        if done and scores.max() < MIN_SCORE:
            break
        some, scores = rounds(fields, scores, labels, soft, ROUNDS_PER_CHECK)
        picks.append(some)
    return torch.cat(picks, 1)[:, :top_k]


def numpy_hard(spans: np.ndarray, scores: np.ndarray, top_k: int) -> list[int]:
    """Sort once, then shrink the list at each pick."""
    order, picks = np.argsort(-scores), []
    start, end = spans[order].T
    while len(order) and len(picks) < top_k:
        picks.append(order[0])
        shared = np.maximum(np.minimum(end, end[0]) - np.maximum(start, start[0]), 0)
        keep = shared / ((end - start) + (end[0] - start[0]) - shared) <= THRESHOLD
        order, start, end = order[keep], start[keep], end[keep]
    return picks


def numpy_soft(spans: np.ndarray, scores: np.ndarray, labels: np.ndarray | None, top_k: int) -> list[int]:
    (start, end), scores, picks = np.ascontiguousarray(spans.T), scores.copy(), []
    length = end - start
    while len(picks) < top_k and scores[best := scores.argmax()] >= MIN_SCORE:
        picks.append(best)
        same = slice(None) if labels is None else np.flatnonzero(labels == labels[best])
        shared = np.maximum(np.minimum(end[same], end[best]) - np.maximum(start[same], start[best]), 0)
        scores[same] *= np.exp(np.square(shared / (length[same] + length[best] - shared)) / -SIGMA)
        scores[best] = 0
    return picks


def _pick_lists(result: Any) -> list[Tensor]:
    videos = [torch.as_tensor(np.asarray(picks) if isinstance(picks, list) else picks).cpu().long() for picks in result]
    return [picks[picks >= 0] for picks in videos]


def _inputs(setup: Setup, batch: int, n: int, peaked: bool = False) -> tuple[Tensor, Tensor]:
    """A video grows with its proposals, at four a second. Scores are distinct, since peers break ties differently.

    They are random, or else `peaked` around one moment, as a trained model's are.
    """
    spans, merit = proposals(batch, n, device=setup.device, seconds=n / 4), torch.rand(batch, n).to(setup.device)
    if peaked:
        merit += 10 * temporal_iou(spans, spans[:, :1])[..., 0]
    return spans, (merit.argsort().argsort() + 1) / n * 0.9 + 0.01


def _torch_peers(setup: Setup, *arguments: Any) -> dict[str, Call]:
    graphable = arguments[-1] <= ROUNDS_PER_CHECK  # more rounds ask the device whether any span is left
    return setup.torch_peers(lambda rounds: partial(torch_nms, rounds, *arguments), torch_rounds, graphable)


def _hard(setup: Setup, batch: int, n: int, top_k: int | None, peaked: bool = False) -> Case:
    name, top_k = f"NMS, {f'top {top_k}' if top_k else 'keep all'}, {batch} x {n:,}", top_k or n
    name += ", peaked scores" if peaked else ", random scores"
    spans, scores = _inputs(setup, batch, n, peaked)
    boxes = torch.stack([spans[..., 0], torch.zeros_like(scores), spans[..., 1], torch.ones_like(scores)], -1)
    peers = _torch_peers(setup, spans, scores, None, False, top_k)
    if vision := peer_library("torchvision"):
        videos = list(zip(boxes, scores, strict=True))
        peers["torchvision"] = lambda: [vision.ops.nms(*video, THRESHOLD)[:top_k] for video in videos]
    if setup.on_cpu:
        arrays = list(zip(spans.numpy(), scores.numpy(), strict=True))
        peers["NumPy"] = lambda: [numpy_hard(*video, top_k) for video in arrays]
    if setup.on_cpu and (lsnms := peer_library("lsnms")):
        doubles = list(zip(boxes.double().numpy(), scores.double().numpy(), strict=True))
        peers["lsnms"] = lambda: [lsnms.nms(*video, THRESHOLD)[:top_k] for video in doubles]
    return Case(name, partial(temporal_nms, spans, scores, THRESHOLD, top_k), peers, _pick_lists)


def _soft(setup: Setup, batch: int, n: int, classes: int, top_k: int) -> Case:
    spans, scores = _inputs(setup, batch, n)
    labels = torch.randint(classes, (batch, n)).to(setup.device) if classes > 1 else None
    peers = _torch_peers(setup, spans, scores, labels, True, top_k)
    if setup.on_cpu:
        arrays = [
            (spans[i].numpy(), scores[i].numpy(), labels[i].numpy() if classes > 1 else None) for i in range(batch)
        ]
        peers["NumPy"] = lambda: [numpy_soft(*video, top_k) for video in arrays]
    name = f"Soft-NMS, top {top_k}, {batch} x {n:,}" + (f", {classes} classes" if classes > 1 else "")
    return Case(
        name,
        lambda: soft_nms(spans, scores, top_k, sigma=SIGMA, min_score=MIN_SCORE, labels=labels)[0],
        peers,
        _pick_lists,
    )


def cases(setup: Setup) -> Iterator[Case]:
    if setup.sweep:
        hard = [(1, 10, 5), (7, 97, 10), (1, 100_000, 5), (1, 1500, None), (16, 5000, 100), (1, 30_000, None)]
        soft = [(1, 30, 1, 10), (128, 800, 1, 5), (1, 10_000, 1, 2000), (1, 20_000, 200, 100)]
    else:
        hard, soft = [(1, 384, 5), (128, 800, 5), (128, 800, None)], [(1, 800, 1, 200), (1, 2000, 20, 200)]
    yield _hard(setup, *((1, 20_000, 20) if setup.sweep else (128, 800, 5)), peaked=True)
    yield from (_hard(setup, *size) for size in hard)
    yield from (_soft(setup, *size) for size in soft)
