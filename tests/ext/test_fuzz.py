"""Random shapes, strides, threads, settings and awkward values, through `torch.ops` and against the twins.

OPENVMR_FUZZ=1000:2000 runs those seeds in place of the first few.
"""

import math
import os
import random

import pytest
import torch
from torch.testing import assert_close

from openvmr_ext import reference
from openvmr_ext.iou import MEASURES
from openvmr_ext.nms import DECAYS, FORMULAS, MIN_SIGMA
from openvmr_ext.pu import REDUCTIONS
from tests.ext.conftest import BACKENDS
from tests.ext.samples import grid_spans, random_flow, random_spans, strided

SEEDS = range(*map(int, os.environ.get("OPENVMR_FUZZ", "0:12").split(":")))
OPS = torch.ops.openvmr
EXACT = {"rtol": 0, "atol": 0, "equal_nan": True, "check_device": False}


class Draw(random.Random):
    """One case's choices."""

    def start(self, seed, device):
        self.seed(seed)
        torch.manual_seed(seed)
        torch.set_num_threads(self.choice([1, 1, 2, 3, 7]))
        self.device, self.dtype = device, self.choice([torch.float32, torch.float64])

    def size(self, most):
        """Small as often as large, and often next to a power of two."""
        size = most ** self.random()
        return int(size) if self.random() < 0.6 else 2 ** int(math.log2(size)) + self.randint(-1, 1)

    def extremes(self):
        info = torch.finfo(self.dtype)
        sizes = [0.0, 1.0, math.inf, info.max, info.tiny, info.tiny * info.eps, info.tiny / 8, info.max**0.5]
        return [math.nan, -math.nan, *sizes, *(-size for size in sizes)]

    def spoiled(self, values):
        extremes = torch.tensor(self.sample(self.extremes(), self.choice([1, 3, 18])), dtype=self.dtype)
        share = self.choice([0, 0, 0.002, 0.05, 0.5, 1])
        return values.where(torch.rand(values.shape) >= share, extremes[torch.randint(len(extremes), values.shape)])

    def spans(self, *shape):
        if self.random() < 0.3:
            return grid_spans(*shape, dtype=self.dtype, cells=self.choice([1, 16, 500]))
        return random_spans(*shape, dtype=self.dtype, extent=self.choice([1, 100, 1e4]))

    def awkward_spans(self, *shape):
        info, spans = torch.finfo(self.dtype), self.spans(*shape)
        spans = spans.where(torch.rand(*shape, 1) >= self.choice([0, 0, 0.1, 1]), spans.flip(-1))
        return self.spoiled((spans - self.choice([0, 50])) * self.choice([1, 1, 1, info.tiny / 64, info.max / 64]))

    def scores(self, *shape):
        scores = torch.rand(shape, dtype=self.dtype)
        ramp = torch.linspace(0, 1, shape[-1], dtype=self.dtype).expand(shape)
        return self.spoiled(self.choice([scores, scores.round(decimals=1), 200 * scores - 100, ramp, -ramp]))

    def mask(self, *shape):
        return torch.rand(shape) < self.choice([0, 0.01, 0.3, 0.9, 1])

    def labels(self, *shape):
        kinds = torch.randint(self.choice([1, 3, 300, 10**6]), shape)
        return self.choice([kinds, kinds << 44, kinds - 2**63, 2**63 - 1 - kinds])

    def maybe(self, value):
        return self.choice([None, value])

    def laid_out(self, value):
        """On the device: contiguous, with gaps, transposed, or off a vector's alignment."""
        if not isinstance(value, torch.Tensor):
            return value
        value, axes = value.to(self.device), list(reversed(range(value.ndim)))
        shifted = torch.cat([value.new_zeros(1), value.flatten()])[1:].view(value.shape)
        return self.choice([value, strided(value), value.permute(axes).contiguous().permute(axes), shifted])

    def call(self, op, *arguments):
        return op(*map(self.laid_out, arguments))


def fuzz_iou(draw):
    leading, paired = draw.choice([(), (1,), (3,), (2, 0), (2, 5)]), draw.random() < 0.3
    n, measure = draw.size(2100), draw.choice(list(MEASURES))
    shapes = (*leading, n), (*leading, n if paired else draw.size(min(2100, 10**5 // (n + 1))))
    a, b = (draw.awkward_spans(*shape) for shape in shapes)
    expected = reference.temporal_iou(a, b, measure, paired)
    assert_close(draw.call(OPS.temporal_iou, a, b, measure, paired), expected, **EXACT)
    grad = torch.randn_like(expected)
    draw.call(OPS.temporal_iou_backward, a, b, draw.spoiled(grad), measure, paired)  # only to stay in bounds

    a, b = (draw.spans(*shape).requires_grad_() for shape in shapes)
    wanted = torch.autograd.grad(reference.temporal_iou(a, b, measure, paired), (a, b), grad)
    check_close(draw, draw.call(OPS.temporal_iou_backward, a.detach(), b.detach(), grad, measure, paired), wanted)


def fuzz_nms(draw):
    n = draw.size(9000)
    batch, top_k = draw.size(1 + min(40, 20_000 // (n + 1))), draw.choice([draw.size(8), draw.size(600)])
    spans, scores = draw.awkward_spans(batch, n), draw.scores(batch, n)
    labels, valid = draw.maybe(draw.labels(batch, n)), draw.maybe(draw.mask(batch, n))
    threshold = draw.choice([0, 0.1, 0.3, 0.5, 0.5, 0.99, 1, -0.2, 1e-44, 1e300, math.inf, -math.inf])
    expected = reference.nms(spans, scores, top_k, threshold, labels, valid)[0]
    assert_close(draw.call(OPS.temporal_nms, spans, scores, threshold, top_k, labels, valid), expected, **EXACT)

    decay, sigma = draw.choice(list(DECAYS)), draw.choice([0.5, 0.5, 1e-3, MIN_SIGMA, 1e300, math.inf])
    min_score, slope = (
        draw.choice([-math.inf, -math.inf, 0, 0.2, -3, math.inf]),
        draw.choice([0, 0, 0.01, -0.01, 1e300]),
    )
    top_k = min(top_k, 2) if decay == "gaussian" else top_k  # later picks may follow the rounding of exp
    arguments = (
        spans,
        scores,
        top_k,
        threshold,
        labels,
        valid,
        decay,
        sigma,
        min_score,
        draw.choice(list(FORMULAS)),
        slope,
    )
    found, expected = draw.call(OPS.soft_nms, *arguments), reference.nms(*arguments)
    if decay == "gaussian":
        assert_close(found[1], expected[1], rtol=1e-4, atol=1e-30, check_device=False)
    else:
        assert_close(found, expected, **EXACT)


def fuzz_pu(draw):
    shape = (*draw.choice([(), (), (3,), (0,)]), draw.size(70_000))
    count = draw.maybe(torch.tensor(draw.choice([draw.size(70_000), 1, -1, 2**63 - 1, -(2**63)])))
    arguments = draw.scores(*shape), draw.mask(*shape), count, draw.maybe(draw.mask(*shape))
    assert_close(draw.call(OPS.pu_negatives, *arguments), reference.pu_negatives(*arguments), **EXACT)
    arguments += (draw.choice(list(REDUCTIONS)),)
    found, expected = draw.call(OPS.pu_loss, *arguments), reference.pu_loss(*arguments)
    assert_close(found, expected, rtol=1e-4, atol=1e-30, equal_nan=True, check_device=False)


def fuzz_flow(draw):
    dim, layers, inverse = 2 + draw.size(300), draw.randint(1, 3), draw.random() < 0.5
    hidden = 1 + draw.size(600)
    batch = draw.size(2 + min(2500, 10**6 // (dim * hidden)))
    weights = list(random_flow(dim, layers, hidden, draw.dtype).parameters())
    x, frozen = torch.randn(batch, dim, dtype=draw.dtype, requires_grad=True), [weight.detach() for weight in weights]
    expected = reference.coupling_flow(x, *weights, inverse, True)
    found = draw.call(OPS.coupling_flow, x.detach(), *frozen, inverse, True)
    check_close(draw, found, expected)
    grads = [torch.randn_like(result) for result in expected[:2]]
    wanted = torch.autograd.grad(expected[:2], (x, *weights), grads)
    check_close(draw, draw.call(OPS.coupling_flow_backward, *grads, expected[2], *frozen, inverse), wanted)

    spoiled = draw.spoiled(x.detach())
    clean = (spoiled == x).all(1)
    results = draw.call(OPS.coupling_flow, spoiled, *frozen, inverse, False)[:2]
    check_close(draw, [result.cpu()[clean] for result in results], [result[clean] for result in expected[:2]])


def check_close(draw, found, expected):
    """To within the rounding of sums whose terms are as large as the largest result."""
    for mine, wanted in zip(found, expected, strict=True):
        scale = max(1, wanted.detach().abs().max().item()) if wanted.numel() else 1
        assert_close(mine.cpu(), wanted, rtol=0, atol=scale * 4000 * torch.finfo(draw.dtype).eps)


@pytest.mark.parametrize("fuzz", [fuzz_iou, fuzz_nms, fuzz_pu, fuzz_flow], ids=lambda fuzz: fuzz.__name__)
@pytest.mark.parametrize("backend", [name for name in BACKENDS if name != "reference"], indirect=True)
def test_random_cases_equal_the_twins(device, fuzz):
    draw, threads = Draw(), torch.get_num_threads()
    try:
        for seed in SEEDS:
            print(f"seed {seed}")
            draw.start(seed, device)
            fuzz(draw)
    finally:
        torch.set_num_threads(threads)
