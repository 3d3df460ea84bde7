"""Positive-unlabeled selection and its loss, beside `torch.topk` and NumPy. The peers are told k, and we count it."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.ops.case import Case, Setup
from openvmr_ext import pu_loss, pu_negatives


def _lowest(scores: Tensor, positive: Tensor, k: int) -> Tensor:
    return scores.detach().masked_fill(positive, math.inf).view(-1).topk(k, largest=False, sorted=False).indices


def torch_negatives(scores: Tensor, positive: Tensor, k: int) -> Tensor:
    return torch.zeros_like(positive).view(-1).index_fill_(0, _lowest(scores, positive, k), True).view_as(positive)


def torch_loss(logits: Tensor, positive: Tensor, places: Tensor) -> Tensor:
    k = len(places)
    positives, negatives = logits.view(-1).index_select(0, torch.cat([places, _lowest(logits, positive, k)])).split(k)
    return F.softplus(-positives).mean() + F.softplus(negatives).mean()


def numpy_negatives(scores: np.ndarray, positive: np.ndarray, k: int) -> np.ndarray:
    negatives = np.zeros_like(positive)
    negatives.ravel()[np.argpartition(np.where(positive, np.inf, scores).ravel(), k)[:k]] = True
    return negatives


def _both(setup: Setup, batch: int, n: int, share: float) -> Iterator[Case]:
    scores = (
        torch.special.ndtri((torch.randperm(batch * n) + 0.5) / (batch * n)).view(batch, n).to(setup.device)
    )  # no ties
    positive = (torch.rand(batch, n) < share).to(setup.device)
    places = positive.view(-1).nonzero()[:, 0]
    size = f"{batch} x {n:,}, {share:.0%} positive"

    peers = setup.torch_peers(lambda select: partial(select, scores, positive, len(places)), torch_negatives, True)
    if setup.on_cpu:
        peers["NumPy"] = partial(numpy_negatives, scores.numpy(), positive.numpy(), len(places))
    yield Case(f"PU selection, {size}", partial(pu_negatives, scores, positive), peers, torch.as_tensor)

    logits = scores.clone().requires_grad_()

    def step(loss_of: Callable[..., Tensor], *rest: Tensor) -> tuple[Tensor, ...]:
        loss = loss_of(logits, positive, *rest)
        return loss, *torch.autograd.grad(loss, logits)

    peers = setup.torch_peers(lambda loss_of: partial(step, loss_of, places), torch_loss, True)
    yield Case(f"PU loss and backward, {size}", partial(step, pu_loss), peers, needs_grad=True, tolerance=1e-6)


def cases(setup: Setup) -> Iterator[Case]:
    sizes = [(128, 800, 0.05), *([] if setup.on_cpu else [(1, 800, 0.05)])]
    if setup.sweep:
        sizes = [(1, 384, 0.05), (8, 126, 0.4), (32, 384, 0.01), (128, 800, 0.002), (128, 800, 0.4), (512, 5000, 0.05)]
    for size in sizes:
        yield from _both(setup, *size)
