import math

import pytest
import torch
from torch.testing import assert_close

from openvmr_ext import reference, soft_nms, temporal_nms
from openvmr_ext.nms import DECAYS, FORMULAS, MAX_SPANS
from tests.ext.samples import grid_spans, random_spans, strided, to


def tied_scores(*shape, dtype=torch.float32):
    return torch.randint(1, 9, shape).to(dtype) / 8


def by_the_book(spans, scores, threshold, labels):
    """Sort, then keep each span that no kept span suppresses: an oracle that shares nothing with the twin."""
    kept = []
    for i in sorted(range(len(scores)), key=lambda i: -scores[i]):
        overlaps = ((max(0, min(spans[i][1], spans[k][1]) - max(spans[i][0], spans[k][0])), k) for k in kept)
        if not any(
            labels[k] == labels[i]
            and shared / (spans[i][1] - spans[i][0] + spans[k][1] - spans[k][0] - shared) > threshold
            for shared, k in overlaps
        ):
            kept.append(i)
    return kept


def check_against_twin(device, spans, scores, top_k, threshold, labels=None, valid=None, **rule):
    rule = {"decay": "remove", "sigma": 0.5, "min_score": -math.inf, "formula": "sum", "slope": 0.0} | rule
    expected = reference.nms(spans, scores, top_k, threshold, labels, valid, **rule)
    spans, scores, labels, valid = to(device, spans, scores, labels, valid)
    picks, picked_scores = torch.ops.openvmr.soft_nms(spans, scores, top_k, threshold, labels, valid, **rule)
    assert torch.equal(picks.cpu(), expected[0])
    assert_close(picked_scores.cpu(), expected[1], rtol=1e-5 if rule["decay"] == "gaussian" else 0, atol=0)


def test_equals_the_textbook_algorithm(device):
    spans, scores, labels = random_spans(2, 150, dtype=torch.float64), tied_scores(2, 150), torch.randint(3, (2, 150))
    found = temporal_nms(*to(device, spans, scores), 0.4, 150, labels=labels.to(device)).tolist()
    for picks, *video in zip(found, spans.tolist(), scores.tolist(), labels.tolist(), strict=True):
        kept = by_the_book(video[0], video[1], 0.4, video[2])
        assert picks == kept + [-1] * (150 - len(kept))


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("ragged", [False, True])
def test_hard_equals_twin(device, dtype, labelled, ragged):
    for batch, n, top_k in (
        (0, 4, 2),
        (2, 0, 2),
        (2, 5, 0),
        (1, 1, 3),
        (3, 15, 15),
        (2, 16, 5),
        (3, 33, 40),
        (2, 801, 30),
    ):
        for make in random_spans, grid_spans:
            spans, scores = make(batch, n, dtype=dtype), tied_scores(batch, n, dtype=dtype)
            labels = torch.randint(-2, 3, (batch, n)) * 2**40 if labelled else None
            valid = torch.rand(batch, n) < torch.linspace(1, 0, batch)[:, None] if ragged else None
            expected, _ = reference.nms(spans, scores, top_k, 0.5, labels, valid)
            spans, scores, labels, valid = to(device, spans, scores, labels, valid)
            assert torch.equal(temporal_nms(spans, scores, 0.5, top_k, labels=labels, valid=valid).cpu(), expected)


@pytest.mark.parametrize("formula", FORMULAS)
def test_each_formula_rounds_as_its_twin(device, dtype, formula):
    spans, scores = grid_spans(4, 120, dtype=dtype, cells=24), torch.rand(4, 120, dtype=dtype)
    for decay in "remove", "linear":
        check_against_twin(device, spans, scores, 30, 0.5, formula=formula, decay=decay)


@pytest.mark.parametrize("decay", DECAYS)
def test_each_decay_equals_twin(device, dtype, decay):
    spans, scores = random_spans(2, 70, dtype=dtype), torch.rand(2, 70, dtype=dtype)
    labels, valid = torch.randint(3, (2, 70)), torch.rand(2, 70) < 0.8
    check_against_twin(device, spans, scores, 75, 0.0, decay=decay, min_score=0.01)
    check_against_twin(device, spans, scores, 75, 0.3, labels, valid, decay=decay, sigma=0.2)
    check_against_twin(device, spans, scores, 20, -0.2, labels, decay=decay, slope=0.02)


@pytest.mark.parametrize(("decay", "classes"), [("remove", 0), ("remove", 2), ("linear", 0), ("remove", 700)])
def test_many_picks_from_a_long_video(device, dtype, decay, classes):
    spans = random_spans(1, 2500, dtype=dtype, extent=5000, longest=40)
    spans[:, ::50, 1] += 2000 * torch.rand(1, 50)
    spans[:, ::97] = spans[:, ::97].flip(-1)
    labels = torch.randint(classes, (1, 2500)) if classes else None
    check_against_twin(device, spans, tied_scores(1, 2500, dtype=dtype), 500, 0.2, labels, decay=decay)


@pytest.mark.parametrize("top_k", [1, 5, 12])
def test_few_picks_from_many_spans(device, dtype, top_k):
    """Whether or not the best-scoring few hold every pick, and whatever is wrong with them."""
    spans, scores = random_spans(12, 603, dtype=dtype), torch.rand(12, 603, dtype=dtype)
    scores[1], scores[2], scores[3, -3:] = scores[1].round(decimals=1), -scores[2], 2
    scores[4, ::16], scores[4, 5::7], spans[5, ::3, 1] = -math.inf, math.nan, math.inf
    scores[6] = reference.temporal_iou(spans[6], spans[6, :1])[:, 0]
    labels, valid = torch.randint(2, (12, 603)), torch.rand(12, 603) < torch.rand(12, 1)
    for videos in [slice(None), *(slice(video, video + 1) for video in range(7))]:
        check_against_twin(device, spans[videos], scores[videos], top_k, 0.3)
    check_against_twin(device, spans, scores, top_k, 0.1, labels, valid)
    check_against_twin(device, spans, scores, top_k, 0.5, min_score=0.99)


def test_few_picks_from_a_batch_of_peaked_scores(device):
    """The CPU moves between a short list, a longer one and the whole video."""
    spans = random_spans(40, 800, extent=200)
    peak = reference.temporal_iou(spans, spans[:, :1])[..., 0]
    check_against_twin(device, spans, torch.rand(40, 800) + peak * torch.linspace(0, 12, 40)[:, None], 5, 0.5)


def test_a_hundred_thousand_spans(device):
    check_against_twin(device, random_spans(1, 100_000, extent=1e5), torch.rand(1, 100_000), 6, 0.3)


def test_separate_events_are_not_chained(device):
    spans = torch.tensor([[[0.0, 10], [8, 18], [16, 26]]], device=device)
    assert temporal_nms(spans, spans.new_tensor([[0.9, 0.5, 0.8]]), 0.1, 3).tolist() == [[0, 2, -1]]


def test_iou_on_the_threshold_is_kept(device):
    spans = torch.tensor([[[0.0, 10], [0, 5], [3, 3], [3, 3]]], device=device)
    assert temporal_nms(spans, spans.new_ones(1, 4), 0.5, 4).tolist() == [[0, 1, 2, 3]]


def test_soft_known_values(device):
    spans = torch.tensor([[[0.0, 10], [0, 5], [20, 30], [0, 10]]], device=device)
    picks, scores = soft_nms(spans, spans.new_tensor([[0.9, 0.8, 0.4, 0.5]]), 4, min_score=0.1)
    assert picks.tolist() == [[0, 1, 2, -1]]
    assert scores[0].tolist() == pytest.approx([0.9, 0.8 * math.exp(-0.5), 0.4, 0])


@pytest.mark.parametrize(("method", "factor"), [("gaussian", math.exp(-0.5)), ("linear", 0.5)])
@pytest.mark.parametrize("best", [-0.5, 2.0])
def test_soft_picks_negative_scores_and_overlap_lowers_them(device, method, factor, best):
    spans = torch.tensor([[[0.0, 10], [0, 5], [20, 30]]], device=device)
    picks, scores = soft_nms(spans, spans.new_tensor([[best, -1, -1.5]]), 3, method=method)
    assert picks.tolist() == [[0, 2, 1]]
    assert scores[0].tolist() == pytest.approx([best, -1.5, -1 / factor])


def test_malformed_spans_are_skipped_and_suppress_nothing(device, dtype):
    spans, scores = random_spans(1, 40, dtype=dtype), torch.rand(1, 40, dtype=dtype)
    valid = torch.ones(1, 40, dtype=torch.bool)
    valid[0, :4], scores[0, :4] = False, 9
    expected = reference.nms(spans, scores, 40, 0.5, valid=valid)[0]
    expected_soft = reference.nms(spans, scores, 40, 0.0, valid=valid, decay="gaussian")[0]
    spans[0, 0, 0], spans[0, 1, 1], spans[0, 2, 0], scores[0, 3] = math.nan, math.inf, -math.inf, math.nan
    assert torch.equal(temporal_nms(*to(device, spans, scores), 0.5, 40).cpu(), expected)
    assert torch.equal(soft_nms(*to(device, spans, scores), 40)[0].cpu(), expected_soft)
    assert temporal_nms(*to(device, spans, scores * math.nan), 0.5, 2).tolist() == [[-1, -1]]


def test_infinite_and_signed_zero_scores_rank_as_numbers(device):
    spans = torch.arange(10.0, device=device).view(1, 5, 2)
    scores = spans.new_tensor([[-math.inf, -0.0, math.inf, 0.0, -math.inf]])
    assert temporal_nms(spans, scores, 0.5, 6).tolist() == [[2, 1, 3, 0, 4, -1]]


def test_strided_half_and_mixed_input(device):
    spans, scores, labels, valid = to(
        device, grid_spans(2, 30).half(), tied_scores(2, 30), torch.randint(2, (2, 30)), torch.rand(2, 30) < 0.9
    )
    expected = temporal_nms(spans.float(), scores, 0.45, 9, labels=labels, valid=valid)
    found = temporal_nms(strided(spans), strided(scores), 0.45, 9, labels=strided(labels.int()), valid=strided(valid))
    assert torch.equal(found, expected)
    assert torch.equal(temporal_nms(spans, scores.double(), 0.45, 9, labels=labels, valid=valid), expected)


def test_soft_scores_claim_no_gradient(device):
    spans, scores = to(device, random_spans(1, 9), torch.rand(1, 9, requires_grad=True))
    assert not soft_nms(spans, scores, 3)[1].requires_grad
    rule = "linear", 0.5, 0.0, "sum", 0.0
    assert not torch.ops.openvmr.soft_nms(spans, scores, 3, 0.3, None, None, *rule)[1].requires_grad


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"spans": torch.zeros(8, 2, 5)}, ValueError, r"spans has shape \(8, 2, 5\), expected \(B, N, 2\).*spans\.mT"),
        ({"spans": torch.zeros(5, 2)}, ValueError, r"spans\[None\]"),
        ({"scores": torch.zeros(8, 4)}, ValueError, r"scores has shape \(8, 4\), expected \(8, 5\)"),
        ({"scores": torch.zeros(8, 5).long()}, TypeError, "scores has dtype torch.int64"),
        ({"scores": torch.zeros(8, 5, device="meta")}, ValueError, "scores is on meta"),
        ({"labels": torch.zeros(8, 5)}, TypeError, "labels has dtype torch.float32"),
        ({"valid": torch.ones(8, 5).long()}, TypeError, "valid has dtype torch.int64"),
        ({"top_k": 2**31 - 1}, ValueError, "top_k is 2,147,483,647, above the limit.*pass 5"),
        ({"top_k": -1}, ValueError, "top_k is -1"),
        ({"threshold": math.nan}, ValueError, "threshold is nan"),
    ],
)
def test_errors_show_what_was_received(change, error, message):
    arguments = {"spans": torch.zeros(8, 5, 2), "scores": torch.zeros(8, 5), "threshold": 0.5, "top_k": 2} | change
    with pytest.raises(error, match=message):
        temporal_nms(**arguments)
    with pytest.raises(error, match=message):
        soft_nms(**arguments, method="linear")


def test_bad_settings_and_sizes_are_refused():
    spans, scores = torch.zeros(1, 1, 2), torch.zeros(1, 1)
    for sigma in 0.0, 1e-40, math.nan:
        with pytest.raises(ValueError, match=f"sigma is {sigma}"):
            soft_nms(spans, scores, 1, sigma=sigma)
    with pytest.raises(ValueError, match="method is 'gauss'"):
        soft_nms(spans, scores, 1, method="gauss")
    with pytest.raises(ValueError, match="above the limit"):
        temporal_nms(spans.expand(1, MAX_SPANS + 1, 2), scores.expand(1, MAX_SPANS + 1), 0.5, 1)
