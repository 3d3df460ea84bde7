"""The drop-ins against their definitions, one span at a time, on seeded input."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from openvmr_ext.compat import actionformer, mmaction2, mmn, moment_detr, opental, tan2d
from tests.ext.compat.calls import EVERY_NMS, HARD, batched_nms, kept_spans, softnms, split
from tests.ext.samples import grid_spans, random_spans


def shared_length(a, b):
    return max(min(a[1], b[1]) - max(a[0], b[0]), a.dtype.type(0))


def iou(formula, a, b):
    """Of two NumPy rows, in their dtype."""
    shared, length_a, length_b, constant = shared_length(a, b), a[1] - a[0], b[1] - b[0], a.dtype.type
    union = {
        "sum": (length_a + length_b) - shared,
        "hull": max(a[1], b[1]) - min(a[0], b[0]),
        "chain": ((length_a - shared) + b[1]) - b[0],
        "padded": ((length_a + constant(1e-6)) + (length_b + constant(1e-6))) - shared,
        "floored": (max(length_a, constant(1e-5)) + length_b) - shared,
        "first": length_a,
    }[formula]
    return shared / union if union else constant(0)


SUPPRESSES = {
    "moment_detr": lambda kept, row, limit: iou("hull", kept, row) > limit,
    "tan2d": lambda kept, row, limit: iou("sum", kept, row) > limit,
    "mmn": lambda kept, row, limit: iou("hull", kept.astype(np.float32).astype(kept.dtype), row) > limit,
    "mmaction2": lambda kept, row, limit: iou("chain", row, kept) > limit,
    "actionformer": lambda kept, row, limit: iou("padded", kept, row) >= limit,
    "actionformer_batched": lambda kept, row, limit: iou("padded", kept, row) >= limit,
}


def soft_by_definition(rows, weight, min_score=-math.inf):
    """Index to final score, in the order picked. `min_score` applies after each round."""
    scores, picks = dict(enumerate(rows[:, 2])), {}
    while scores:
        best = max(scores, key=scores.get)
        picks[best] = scores.pop(best)
        decayed = {i: score * weight(rows[best], rows[i]) for i, score in scores.items()}
        scores = {i: score for i, score in decayed.items() if score >= min_score}
    return picks


def gaussian(formula, sigma=0.5):
    return lambda a, b: np.exp(-(iou(formula, a, b) ** 2) / sigma)


def scored(spans, lowest=0.0):
    return torch.cat([spans, torch.empty_like(spans[:, :1]).uniform_(lowest, 1)], 1)


def assert_picks(actual, rows, picks):
    """`actual` holds a `[start, end, score]` for each of `picks`."""
    assert actual[:, :2].tolist() == rows[list(picks), :2].tolist()
    assert actual[:, 2].tolist() == pytest.approx(list(picks.values()), rel=1e-5)


@pytest.mark.parametrize("name", HARD)
def test_hard_nms_rounds_and_breaks_ties_as_defined(device, dtype, name):
    for threshold, scale in (0, 1), (0.25, 1), (0.5, 1), (0.5, 100), (0.6, 0.3), (1, 100):
        rows = scored(grid_spans(40, dtype=dtype) * scale)
        rows[:, 2] = rows[:, 2].round(decimals=1)
        table = (rows.double() if name == "moment_detr" else rows).numpy()
        kept = []
        for row in sorted(table, key=lambda row: -row[2]):
            if not any(SUPPRESSES[name](pick, row, table.dtype.type(threshold)) for pick in kept):
                kept.append(row)
        assert kept_spans(name, rows.to(device), threshold) == [row[:2].tolist() for row in kept]


@pytest.mark.parametrize("name", EVERY_NMS)
def test_among_equal_scores_the_lower_index_is_first(device, name):
    rows = torch.tensor([[start, start + 1, 0.5] for start in (2.0 * torch.randperm(40)).tolist()], device=device)
    assert kept_spans(name, rows) == rows[:, :2].tolist()


@pytest.mark.parametrize("method", [0, 1, 2])
@pytest.mark.parametrize(("lowest", "min_score"), [(0, 0), (0, 0.2), (0, 2), (-1, 0.2), (-1, 0), (-1, -0.3), (-1, -9)])
def test_actionformer_softnms(device, method, lowest, min_score):
    def weight(a, b):
        overlap = iou("padded", a, b)
        return 1 if overlap < np.float32(0.3) else (1 - overlap) * method

    rows = scored(random_spans(25), lowest)
    expected = soft_by_definition(rows.numpy(), gaussian("padded") if method == 2 else weight, min_score)
    picks, dets = softnms(rows.to(device), 0.3, min_score, method)
    assert picks.tolist() == list(expected)
    assert_picks(dets, rows, expected)


@pytest.mark.parametrize("cap", [3, 100])
@pytest.mark.parametrize(("lowest", "min_score"), [(0, 0.001), (0, 0.9), (0, 2), (-3, 0.2), (-3, 0), (-3, -1)])
def test_actionformer_treats_each_class_alone_and_keeps_its_first_pick(device, cap, lowest, min_score):
    rows, classes = scored(random_spans(30, extent=20), lowest), torch.randint(6, (30,), dtype=torch.int32)
    finals = {}
    for label in classes.unique():
        members = (classes == label).nonzero()[:, 0].tolist()
        picks = soft_by_definition(rows[members].numpy(), gaussian("padded"), min_score)
        finals |= {members[i]: score for i, score in list(picks.items())[:cap]}
    expected = dict(sorted(finals.items(), key=lambda item: -item[1])[:cap])
    spans, scores, labels = batched_nms(rows.to(device), min_score=min_score, max_seg_num=cap, classes=classes)
    assert_picks(torch.column_stack([spans, scores]), rows, expected)
    torch.testing.assert_close(labels.cpu(), classes[list(expected)])


def test_a_score_equal_to_min_score_survives_only_soft_nms(device):
    rows = torch.tensor([[0.0, 1.0, 0.9], [2.0, 3.0, 0.1]], device=device)
    assert len(batched_nms(rows, min_score=0.1)[0]) == 2
    assert len(batched_nms(rows, min_score=0.1, use_soft_nms=False)[0]) == 1
    assert opental.softnms_v2(rows, score_threshold=0.1)[1] == 2


def test_mmaction2_soft_nms(backend, dtype):
    def weight(a, b):
        return gaussian("chain", 0.4)(a, b) if iou("chain", a, b) > 0.2 + (0.9 - 0.2) * (a[1] - a[0]) else 1

    torch.manual_seed(0)
    rows = scored(random_spans(30, dtype=dtype) / 130).numpy()
    actual = mmaction2.soft_nms(np.insert(rows, 2, 7, axis=1), 0.4, 0.2, 0.9, 100)
    assert_picks(actual, rows, soft_by_definition(rows, weight))


def test_opental_softnms_v2(device, dtype):
    rows = scored(random_spans(30, dtype=dtype))
    picks = dict(sorted(soft_by_definition(rows.numpy(), gaussian("floored"), 0.2).items()))
    wide = torch.cat([rows, torch.arange(30)[:, None]], 1).to(device)
    kept, count, mask = opental.softnms_v2(wide, score_threshold=0.2, os_head=True, get_mask=True)
    assert_picks(kept, rows, picks)
    assert kept[:, 3].tolist() == mask.nonzero()[:, 0].tolist() == list(picks) and count == len(picks)
    assert kept.is_cpu and count.is_cpu and mask.is_cpu


def test_every_iou_is_exact(device, dtype):
    first, second = grid_spans(19, dtype=dtype), grid_spans(5, dtype=dtype).float().to(dtype)
    a, b, first, second = first.numpy(), second.numpy(), first.to(device), second.to(device)
    cases = [
        ("sum", moment_detr.temporal_iou(first, second)[0]),
        ("sum", moment_detr.compute_temporal_iou_batch_cross(a, np.asfortranarray(b))[0]),
        ("hull", np.stack([moment_detr.compute_temporal_iou_batch_paired(a, y[None]) for y in b], 1)),
        ("hull", tan2d.iou([list(x) for x in a], [list(y) for y in b])),
        ("hull", torch.stack([mmn.iou(first, y) for y in second], 1)),
        ("chain", mmaction2.temporal_iou(a[:, :1], a[:, 1:], *b.T)),
        ("chain", np.stack([mmaction2.temporal_iou(*a.T, *y.tolist()) for y in b], 1)),
        ("first", np.stack([mmaction2.temporal_iop(*x, *b.T) for x in a])),
    ]
    for formula, actual in cases:
        assert actual.tolist() == [[iou(formula, x, y) for y in b] for x in a]
    for formula, actual in zip(["sum", "first"], mmaction2.pairwise_temporal_iou(a, b, True), strict=True):
        np.testing.assert_array_equal(actual, np.float32([[iou(formula, x, y) for x in a] for y in b]), strict=True)


def test_mmn_ranks_by_the_scores_own_precision(device):
    moments = torch.tensor([[0.0, 10.0], [1.0, 10.0]], device=device)
    for scores in torch.tensor([0.5, 0.5 + 1e-12], dtype=torch.float64), torch.tensor([2**40, 2**40 + 1]):
        assert mmn.nms(moments, scores.to(device), 0.5).tolist() == [[1, 10]]


def test_voting_in_parts_gives_the_same_means(device, monkeypatch):
    rows = scored(random_spans(40)).to(device)
    whole = actionformer.seg_voting(rows[:9, :2], *split(rows), 0.3)
    monkeypatch.setattr(actionformer, "_VOTES_AT_ONCE", 30)
    torch.testing.assert_close(actionformer.seg_voting(rows[:9, :2], *split(rows), 0.3), whole)
    assert not torch.allclose(whole, rows[:9, :2])


def test_gradients_match_finite_differences(device):
    a, b = (random_spans(n, dtype=torch.float64, extent=20).to(device).requires_grad_() for n in (4, 3))
    scores = torch.rand(3, dtype=torch.float64).to(device).requires_grad_()
    assert torch.autograd.gradcheck(moment_detr.temporal_iou, (a, b))
    assert torch.autograd.gradcheck(mmn.iou, (a, b[0].detach()))
    assert torch.autograd.gradcheck(actionformer.seg_voting, (a, b, scores, 0.1))


def test_generalized_iou_has_autograds_gradient_where_ends_meet(device):
    a, b = ((grid_spans(n, cells=6) + torch.tensor([0, 7.3 / 6])).to(device).requires_grad_() for n in (9, 7))
    (start_a, end_a), (start_b, end_b) = a[:, None].unbind(-1), b.unbind(-1)
    shared = (end_a.minimum(end_b) - start_a.maximum(start_b)).clamp(min=0)
    union, hull = (end_a - start_a) + (end_b - start_b) - shared, end_a.maximum(end_b) - start_a.minimum(start_b)
    weights = torch.rand(9, 7).to(device)
    torch.testing.assert_close(
        torch.autograd.grad(moment_detr.generalized_temporal_iou(a, b), (a, b), weights),
        torch.autograd.grad(shared / union - (hull - union) / hull, (a, b), weights),
    )


def test_actionness_loss_keeps_soft_targets_and_skips_negative_ones(device):
    logits = torch.tensor([1.0, 2.0, 3.0, -2.0, -1.0, 0.5, 0.0, -9.0, 9.0], device=device, requires_grad=True)
    targets = torch.tensor([1.0, 0.7, 1.0, 0.0, 0.0, 0.0, 0.0, -1.0, -1.0], device=device)
    expected = F.binary_cross_entropy_with_logits(logits[:5], targets[:5]) + 0.3 * (2 - logits[5] + 3)
    loss, count = opental.ActionnessLoss(size_average=True, weight=0.3, margin=2)(logits[:, None], targets[:, None])
    assert count == 5
    torch.testing.assert_close(*((value, torch.autograd.grad(value, logits)) for value in (loss, expected)))
