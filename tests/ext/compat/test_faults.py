"""Faults of the originals that the drop-ins do not share."""

import math

import numpy as np
import pytest
import torch

from openvmr_ext import CouplingFlow
from openvmr_ext.compat import actionformer, mmaction2, mmn, moment_detr, opental, tan2d
from tests.ext.compat.calls import EVERY_NMS, batched_nms, kept_spans, one_class, softnms, split
from tests.ext.samples import strided

HALVES = [torch.float16, torch.bfloat16]


@pytest.fixture
def rows(device):
    return torch.tensor([[0.0, 10.0, 0.75], [1.0, 10.0, 0.875], [20.0, 30.0, 0.25], [21.0, 40.0, 0.5]], device=device)


def test_softnms_v2_picks_the_last_live_row(rows):
    kept, count = opental.softnms_v2(rows[:1])
    assert kept.tolist() == rows[:1].tolist() and count == 1
    assert opental.softnms_v2(rows)[1] == 4
    assert opental.softnms_v2(rows, top_k=3)[1] == 3


@pytest.mark.parametrize("name", EVERY_NMS)
def test_no_input_is_changed(rows, name):
    before = rows.clone()
    kept_spans(name, rows)
    assert torch.equal(rows, before)


@pytest.mark.parametrize("top_k", [0, 1, 3, 4, 9])
def test_mmaction2_soft_nms_returns_at_most_top_k(rows, top_k):
    proposals = rows.cpu().numpy() / 40
    whole = mmaction2.soft_nms(proposals, 0.4, 0.1, 0.5, 100)
    assert len(whole) == 4
    np.testing.assert_array_equal(mmaction2.soft_nms(proposals, 0.4, 0.1, 0.5, top_k), whole[:top_k], strict=True)


@pytest.mark.parametrize("convert", [torch.Tensor.double, torch.Tensor.half, torch.Tensor.bfloat16, strided])
def test_actionformer_accepts_other_floats_and_strides(rows, convert):
    other = convert(rows)
    assert actionformer.nms(*split(other), 0.5).tolist() == [1, 3, 2]
    dets = strided(torch.zeros_like(other))
    assert actionformer.softnms(*split(other), dets, 0.5, 0.5, 0.001, 2).tolist() == softnms(rows)[0].tolist()
    torch.testing.assert_close(dets.float(), softnms(rows)[1], rtol=0.01, atol=0)
    for actual, expected in zip(batched_nms(other, multiclass=False), batched_nms(rows, multiclass=False), strict=True):
        torch.testing.assert_close(actual, expected, check_dtype=False)


def test_actionformer_computes_float64_in_float64(device):
    rows = torch.tensor([[1e9, 1e9 + 1, 0.5], [1e9, 1e9 + 2, 0.5 + 1e-12]], dtype=torch.float64, device=device)
    assert actionformer.nms(*split(rows), 0.4).tolist() == [1]
    spans, scores, _ = batched_nms(rows)
    assert spans.tolist() == rows[[1, 0], :2].tolist()
    assert scores[1].item() == pytest.approx(0.5 * math.exp(-((2 + 2e-6) ** -2) / 0.5), rel=1e-12)


@pytest.mark.parametrize("length", [0, 1, 3, 5])
def test_a_length_mismatch_is_refused(rows, length):
    spans, scores = split(rows)
    wrong, classes = rows.new_ones(length), one_class(rows)
    calls = [
        lambda: actionformer.nms(spans, wrong, 0.5),
        lambda: actionformer.softnms(spans, wrong, torch.empty_like(rows), 0.5, 0.5, 0.0, 2),
        lambda: actionformer.softnms(spans, scores, rows.new_empty(length, 3), 0.5, 0.5, 0.0, 2),
        lambda: actionformer.seg_voting(spans, spans, wrong, 0.5),
        lambda: actionformer.batched_nms(spans, wrong, classes, 0.5, 0.0, 9),
        lambda: actionformer.batched_nms(spans, scores, wrong.long(), 0.5, 0.0, 9, multiclass=False),
        lambda: actionformer.batched_nms(spans[:0], scores, classes, 0.5, 0.0, 9),
        lambda: mmn.nms(spans, wrong, 0.5),
        lambda: opental.ActionnessLoss()(scores[:, None], wrong[:, None]),
        lambda: moment_detr.compute_temporal_iou_batch_paired(np.ones((4, 2)), np.ones((length + 5, 2))),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="expected"):
            call()


def test_actionformer_refuses_a_negative_cap_and_an_unknown_method(rows):
    with pytest.raises(ValueError, match="max_seg_num is -1"):
        batched_nms(rows, max_seg_num=-1)
    with pytest.raises(ValueError, match="method is 3"):
        softnms(rows, method=3)


def test_voting_leaves_a_span_with_no_weight_as_it_was(device):
    voters = torch.tensor([[5.0, 5.0], [10.0, 20.0], [30.0, 40.0], [30.0, 40.0], [50.0, 60.0]], device=device)
    scores = torch.tensor([0.9, 0.0, 0.5, -0.5, 0.9], device=device)
    spans = torch.tensor([[5.0, 5.0], [11.0, 20.0], [31.0, 40.0], [90.0, 99.0], [51.0, 60.0]], device=device)
    assert actionformer.seg_voting(spans, voters, scores, 0.75).tolist() == [*spans[:4].tolist(), [50, 60]]
    assert torch.equal(actionformer.seg_voting(spans, voters[:0], scores[:0], 0.75), spans)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("other", [3.0, 7.0])
def test_the_overlap_of_two_empty_spans_is_zero(device, other):
    a, b = np.array([[3.0, 3.0]]), np.array([[other, other]])
    first, second = torch.tensor(a, device=device), torch.tensor(b, device=device)
    results = [
        *moment_detr.temporal_iou(first, second),
        moment_detr.generalized_temporal_iou(first, first),
        *moment_detr.compute_temporal_iou_batch_cross(a, b),
        moment_detr.compute_temporal_iou_batch_paired(a, b),
        tan2d.iou(a.tolist(), b.tolist()),
        mmn.iou(first, second[0]),
        mmaction2.temporal_iou(*a.T, *b.T),
        mmaction2.temporal_iop(*a.T, *b.T),
        mmaction2.temporal_iop(3.0, 3.0, *b.T.astype(np.float32)),
        *mmaction2.pairwise_temporal_iou(a, b, True),
    ]
    assert [result.item() for result in results] == [0] * len(results)


@pytest.mark.parametrize("name", EVERY_NMS)
def test_an_empty_span_does_not_suppress_another(device, name):
    assert kept_spans(name, torch.tensor([[3.0, 3.0, 0.9], [7.0, 7.0, 0.8]], device=device)) == [[3, 3], [7, 7]]


@pytest.mark.parametrize("name", EVERY_NMS)
@pytest.mark.parametrize(("column", "value"), [(0, math.nan), (0, -math.inf), (1, math.inf), (2, math.nan)])
def test_nms_refuses_a_malformed_span(rows, name, column, value):
    rows[1, column] = value
    if name == "tan2d" and column == 2:  # it reads no score
        assert len(kept_spans(name, rows)) == 3
        return
    with pytest.raises(ValueError, match=r"span [01] is .* expected finite times"):
        kept_spans(name, rows)


def test_a_malformed_span_is_refused_even_if_it_could_not_be_picked(rows):
    rows[2, 0] = math.nan
    for options in {"max_seg_num": 0}, {"max_seg_num": 1}, {"min_score": 0.6}:
        with pytest.raises(ValueError, match="span 2"):
            batched_nms(rows, **options)


@pytest.mark.parametrize("half", HALVES)
def test_half_precision_is_computed_and_returned_in_float32(device, half):
    rows = torch.tensor([[3584.0, 3680.0, 0.75], [3600.0, 3680.0, 0.5]], device=device)
    calls = [
        lambda x: moment_detr.temporal_iou(x[:, :2], x[:, :2]),
        lambda x: moment_detr.generalized_temporal_iou(x[:, :2], x[:, :2]),
        lambda x: mmn.iou(x[:, :2], torch.tensor([3590.5, 3679.5])),
        lambda x: actionformer.seg_voting(x[:1, :2], *split(x), 0.5),
        lambda x: batched_nms(x, multiclass=False),
        lambda x: opental.softnms_v2(x),
        lambda x: opental.ActionnessLoss()(x[:, 2:], x[:, 2:]),
    ]
    for call in calls:
        expected = call(rows)
        torch.testing.assert_close(call(rows.to(half)), expected, rtol=0, atol=0)
        with torch.autocast(device.type, half):
            torch.testing.assert_close(call(rows), expected, rtol=0, atol=0)
    with pytest.raises(TypeError, match="dets has dtype"):
        actionformer.softnms(*split(rows), rows.to(half), 0.5, 0.5, 0.0, 2)


def test_half_precision_arrays_are_computed_in_float32(backend):
    starts, ends = np.array([[3584, 3600], [3680, 3680]], np.float16)
    expected = np.float32([96 - 6.5, 80]) / np.float32([96, 96 - 6.5])
    np.testing.assert_array_equal(mmaction2.temporal_iou(starts, ends, 3590.5, 3680.0), expected, strict=True)


def test_inputs_that_crash_the_originals(device):
    assert tan2d.iou([], [[0.0, 1.0]]).shape == (0, 1)
    assert tan2d.iou([[0.0, 1.0]], []).shape == (1, 0)
    assert tan2d.iou([], [0.0, 1.0]).shape == (0,)
    paired = moment_detr.compute_temporal_iou_batch_paired(np.array([[0, 3]]), np.array([[0, 1]]))
    np.testing.assert_array_equal(paired, np.array([1 / 3]), strict=True)
    nothing = torch.empty(0, 1, device=device, requires_grad=True)
    loss, count = opental.ActionnessLoss(size_average=True)(nothing, nothing.detach())
    assert (loss.item(), count, loss.requires_grad) == (0, 0, True)


@pytest.mark.parametrize("use_soft_nms", [False, True])
def test_classes_are_compared_and_times_never_shifted(device, use_soft_nms):
    rows = torch.tensor([[7200.0, 7200.25, 0.9], [7200.25, 7200.5, 0.8], [7200.0, 7200.25, 0.7]], device=device)
    classes = [2**62, 2**62, 2**62 + 1]
    spans, scores, kept_classes = batched_nms(rows, classes=classes, use_soft_nms=use_soft_nms)
    assert torch.equal(spans, rows[:, :2]) and torch.equal(scores, rows[:, 2]) and kept_classes.tolist() == classes


def test_tied_logits_give_exactly_k_negatives(device):
    logits = torch.zeros(10, 1, device=device, requires_grad=True)
    targets = (torch.arange(10, device=device) >= 6).float()[:, None]
    loss, count = opental.ActionnessLoss(cfg={"weight": 0})(logits, targets)
    assert count == 7 and loss.item() == pytest.approx(7 * math.log(2))
    assert torch.autograd.grad(loss, logits)[0].flatten().tolist() == [0.5] * 3 + [0] * 3 + [-0.5] * 4


@pytest.mark.parametrize("raw", [-1e4, -200.0, 89.0, 1e4])
def test_an_extreme_raw_scale_leaves_the_flow_finite_and_invertible(device, raw):
    flow, x = CouplingFlow(2, layers=1).to(device), torch.randn(3, 2).to(device)
    with torch.no_grad():
        flow.b2[0, 1] = raw
        z, log_det = flow(x)
        assert log_det.tolist() == pytest.approx([raw / (1 + abs(raw) / 4)] * 3)
        torch.testing.assert_close(flow.inverse(z)[0], x)
