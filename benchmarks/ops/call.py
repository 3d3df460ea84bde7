"""What a call costs on tiny input, beside `torch.add`. The ratio is thus below 1, and its goal is 1/3 or more."""

from collections.abc import Iterator

import torch

import openvmr_ext
from benchmarks.ops.case import Case, Setup, proposals


def cases(setup: Setup) -> Iterator[Case]:
    spans, scores = proposals(1, 4, device=setup.device), torch.rand(1, 4).to(setup.device)
    positive, flow = scores > scores.median(), openvmr_ext.CouplingFlow(4, layers=1).to(setup.device)
    calls = {
        "IoU": lambda: openvmr_ext.temporal_iou(spans, spans),
        "NMS": lambda: openvmr_ext.temporal_nms(spans, scores, 0.5, 2),
        "soft-NMS": lambda: openvmr_ext.soft_nms(spans, scores, 2),
        "PU selection": lambda: openvmr_ext.pu_negatives(scores, positive),
        "PU loss": lambda: openvmr_ext.pu_loss(scores, positive),
        "flow": lambda: flow(scores),
    }
    for name, call in calls.items():
        yield Case(f"A call of {name}", call, {"torch.add": lambda: torch.add(scores, scores)}, lambda _: 0)
