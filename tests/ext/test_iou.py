import math

import pytest
import torch
from torch.testing import assert_close

import openvmr_ext
from openvmr_ext import generalized_temporal_iou, paired_temporal_iou, reference, temporal_iou
from openvmr_ext.iou import MEASURES, overlap
from tests.ext.samples import grid_spans, random_spans, strided, to

# Leading axes, N and M: empty, narrow, around a vector's width, and past the kernels' blocks.
SHAPES = [((), 0, 3), ((2,), 3, 0), ((0,), 2, 2), ((), 1, 1), ((3,), 37, 2), ((2, 2), 15, 17), ((2,), 270, 33)]
SHAPES += [((), 3, 1030), ((), 300, 1)]


def check_against_twin(a, b, measure, paired, device):
    a, b = a.requires_grad_(), b.requires_grad_()
    expected = reference.temporal_iou(a, b, measure, paired)
    found = overlap(*to(device, a, b), measure, paired).cpu()
    assert_close(found, expected, rtol=0, atol=0)
    grad = torch.randn_like(expected)
    tolerance = 2e-3 if a.dtype == torch.float32 else 1e-10
    gradients = [torch.autograd.grad(result, (a, b), grad) for result in (found, expected)]
    assert_close(*gradients, rtol=tolerance, atol=tolerance / 10)


@pytest.mark.parametrize("measure", MEASURES)
def test_pairwise_equals_twin_bit_for_bit(device, dtype, measure):
    for leading, n, m in SHAPES:
        for make in random_spans, grid_spans:
            check_against_twin(make(*leading, n, dtype=dtype), make(*leading, m, dtype=dtype), measure, False, device)


@pytest.mark.parametrize("measure", MEASURES)
def test_paired_equals_twin_bit_for_bit(device, dtype, measure):
    for shape in (), (0,), (1,), (3, 7), (1025,):
        for make in random_spans, grid_spans:
            check_against_twin(make(*shape, dtype=dtype), make(*shape, dtype=dtype), measure, True, device)


def test_known_values(device):
    a = torch.tensor([[0.0, 10.0], [4.0, 4.0]], device=device)
    b = torch.tensor([[5.0, 20.0], [30.0, 40.0], [4.0, 4.0]], device=device)
    assert temporal_iou(a, b).tolist() == [[0.25, 0, 0], [0, 0, 0]]
    assert generalized_temporal_iou(a, b)[0].tolist() == [0.25, -0.5, 0]


def test_spans_that_just_touch_get_the_gradient_of_an_overlap(device):
    a, b = torch.tensor([[0.0, 2.0]], device=device, requires_grad=True), torch.tensor([[2.0, 4.0]], device=device)
    assert torch.autograd.grad(temporal_iou(a, b), a)[0].tolist() == [[0, 0.25]]


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("paired", [False, True])
def test_gradcheck(device, measure, paired):
    spans = [random_spans(2, 3, dtype=torch.float64, extent=20).to(device).requires_grad_() for _ in "ab"]
    assert torch.autograd.gradcheck(lambda a, b: overlap(a, b, measure, paired), spans, fast_mode=True)
    assert torch.autograd.gradgradcheck(lambda a, b: overlap(a, b, measure, paired), spans, fast_mode=True)


def test_leading_axes_broadcast(device):
    a, b = random_spans(3, 1, 5).requires_grad_(), random_spans(4, 6).requires_grad_()
    found, expected = temporal_iou(*to(device, a, b)).cpu(), reference.temporal_iou(a, b)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(result.sum(), (a, b)) for result in (found, expected)))
    assert_close(paired_temporal_iou(*to(device, b, b[0, 0])).cpu(), reference.temporal_iou(b, b[0, :1])[..., 0])


def test_strided_half_and_mixed_input(device):
    a, b = to(device, random_spans(2, 9), random_spans(2, 20))
    assert torch.equal(temporal_iou(strided(a), b.mT.contiguous().mT), temporal_iou(a, b))
    assert torch.equal(temporal_iou(a.half(), b.bfloat16()), temporal_iou(a.half().float(), b.bfloat16().float()))
    assert torch.equal(temporal_iou(a, b.double()), temporal_iou(a.double(), b.double()))


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("side", [0, 1])
def test_nan_reaches_only_its_own_pairs(device, measure, side):
    a, b = random_spans(5), random_spans(20)
    clean = reference.temporal_iou(a, b, measure)
    a[1, side] = b[17, side] = clean[..., 1, :] = clean[..., 17] = math.nan
    assert_close(overlap(*to(device, a, b), measure, False).cpu(), clean, equal_nan=True)


@pytest.mark.parametrize(
    ("a", "b", "error", "message"),
    [
        (torch.zeros(2, 5), torch.zeros(4, 2), ValueError, r"a has shape \(2, 5\).*a\.mT"),
        (torch.zeros(4, 2), torch.zeros(2), ValueError, r"b has shape \(2,\), expected \(..., M, 2\)"),
        (torch.zeros(3, 4, 2), torch.zeros(2, 4, 2), ValueError, r"\(3, 4, 2\) and \(2, 4, 2\)"),
        (torch.zeros(4, 2).long(), torch.zeros(4, 2), TypeError, "torch.int64"),
        (torch.zeros(4, 2), torch.zeros(4, 2, device="meta"), ValueError, "b is on meta"),
        ([[0, 1]], torch.zeros(4, 2), TypeError, "a is a list"),
    ],
)
def test_errors_show_what_was_received(a, b, error, message):
    with pytest.raises(error, match=message):
        openvmr_ext.temporal_iou(a, b)
