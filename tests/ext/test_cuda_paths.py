"""Sizes that reach each CUDA kernel, and each loop within it. They run emulated, and on a GPU where there is one."""

import math

import pytest
import torch
from torch.testing import assert_close

from openvmr_ext import _flow_cuda, pu_loss, pu_negatives, reference
from tests.ext import test_flow, test_iou, test_nms
from tests.ext.samples import grid_spans, random_flow, random_spans, to

BACKENDS = ["emulated_cuda", *(["cuda"] if torch.cuda.is_available() else [])]
pytestmark = pytest.mark.parametrize("backend", BACKENDS, indirect=True)

# Spans and picks: in few registers and in many, with a launch per round, and in tiles.
NMS_SIZES = [(2048, 9), (2049, 9), (4096, 9), (4097, 9), (4097, 70)]


@pytest.mark.parametrize(("batch", "n", "m"), [(2, 1100, 35), (2, 70, 2049), (700, 9, 7)])
def test_iou_in_pieces_and_over_many_blocks(device, batch, n, m):
    a, b = random_spans(batch, n, dtype=torch.float64), random_spans(batch, m, dtype=torch.float64)
    test_iou.check_against_twin(a, b, "iou_and_union", False, device)


def test_paired_iou_over_many_blocks(device):
    test_iou.check_against_twin(random_spans(9000), random_spans(9000), "generalized", True, device)


@pytest.mark.parametrize(("n", "top_k"), NMS_SIZES)
def test_nms_with_ties_labels_and_videos_that_run_out(device, dtype, n, top_k):
    spans, scores = random_spans(3, n, dtype=dtype, extent=300), test_nms.tied_scores(3, n, dtype=dtype)
    labels, valid = torch.randint(2, (3, n)), torch.rand(3, n) < torch.tensor([[1.1], [0.001], [0]])
    scores[0, -1] = 2
    spans[:, 5, 0], spans[:, 6, 1], scores[:, 7] = math.nan, math.inf, math.nan
    test_nms.check_against_twin(device, spans, scores, top_k, 0.1, labels, valid)
    test_nms.check_against_twin(device, spans, scores, top_k, 0.1, None, valid, decay="linear", min_score=0.2)


@pytest.mark.parametrize(("n", "top_k"), NMS_SIZES[2:])
def test_nms_below_a_threshold_of_zero_reaches_distant_spans(device, n, top_k):
    spans, scores = random_spans(1, n, extent=1e4), torch.rand(1, n)
    test_nms.check_against_twin(device, spans, scores, top_k, -0.3, torch.randint(9, (1, n)), slope=0.02)


@pytest.mark.parametrize("kind", ["mixed lengths", "grid", "one instant", "huge", "reversed"])
def test_nms_tiles_whatever_the_times(device, kind):
    spans = random_spans(1, 17_000, extent=3e3)
    spans[:, ::40, 1] += 1e3 * torch.rand(1, 425)
    spans = {
        "mixed lengths": spans,
        "grid": grid_spans(1, 17_000),
        "one instant": spans * 0,
        "huge": (spans - 2e3) * 1.5e35,
        "reversed": spans.flip(-1),
    }[kind]
    test_nms.check_against_twin(device, spans, test_nms.tied_scores(1, 17_000), 90, 0.2)


@pytest.mark.parametrize(("n", "top_k"), [(50, 4), (4097, 2), (4097, 65)])
def test_nms_over_many_videos(device, n, top_k):
    valid = torch.rand(34, n) < 12 / n
    test_nms.check_against_twin(device, random_spans(34, n), torch.rand(34, n), top_k, 0.1, None, valid)


@pytest.mark.parametrize("n", [8192, 8193, 256 * 2048, 256 * 2048 + 1])
def test_pu_cuts_a_run_of_ties_across_blocks(device, n):
    scores, positive = torch.randint(3, (n,)).float(), torch.rand(n) < 0.3
    assert torch.equal(pu_negatives(*to(device, scores, positive)).cpu(), reference.pu_negatives(scores, positive))
    assert_close(pu_loss(*to(device, scores, positive)).cpu(), reference.pu_loss(scores, positive)[0])


def test_pu_reads_every_bit_of_a_double(device):
    for n in 500, 9000:
        scores = (torch.randint(2, (n, 8)) << torch.arange(0, 64, 8)).sum(1).view(torch.float64)
        positive = torch.rand(n) < 0.3
        assert torch.equal(pu_negatives(*to(device, scores, positive)).cpu(), reference.pu_negatives(scores, positive))


def check_flow(device, dtype, shape, inverse):
    test_flow.test_values_and_gradients_equal_twin(device, dtype, shape, inverse)
    inputs = (
        torch.randn(shape[:2], dtype=dtype),
        *random_flow(*shape[1:], dtype=dtype).requires_grad_(False).parameters(),
    )
    found = torch.ops.openvmr.coupling_flow(*to(device, *inputs), inverse, True)
    assert_close(found, reference.coupling_flow(*inputs, inverse, True), rtol=3e-4, atol=3e-4, check_device=False)


@pytest.mark.parametrize(
    ("shape", "inverse"), [((5, 81, 3, 1100), False), ((35, 165, 1, 530), True), ((3, 2051, 2, 43), True)], ids=str
)
def test_flow_with_a_phase_per_product(device, dtype, shape, inverse):
    check_flow(device, dtype, shape, inverse)


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("shape", [(0, 4, 2, 3), (1, 2, 1, 1), (70, 3, 2, 5), (9, 12, 3, 7), (270, 67, 3, 9)], ids=str)
def test_flow_on_library_products(device, dtype, shape, inverse, monkeypatch):
    monkeypatch.setattr(_flow_cuda, "prefers_fused_kernel", lambda *_: False)
    check_flow(device, dtype, shape, inverse)


def test_autocast_leaves_the_library_products_alone(device):
    flow, x = random_flow(10).to(device), torch.randn(3000, 10).to(device)
    assert not _flow_cuda.prefers_fused_kernel((3000, 10, 10, 6), x.dtype)

    def step():
        z, log_det = flow(x)
        return z, torch.autograd.grad((z, log_det), list(flow.parameters()), (x, x[:, 0]))

    expected = step()
    with torch.autocast(device.type, torch.bfloat16):
        assert_close(step(), expected, rtol=0, atol=0)
