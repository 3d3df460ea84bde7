import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from openvmr_ext import pu_loss, pu_negatives, reference
from openvmr_ext.pu import REDUCTIONS
from tests.ext.samples import strided, to

SHAPES = [(), (0,), (3, 0), (1,), (15,), (3, 11), (1025,), (9, 1001)]
SCORES = {
    "normal": lambda shape: torch.randn(shape, dtype=torch.float64),
    "few values": lambda shape: torch.randint(-1, 3, shape).double(),
    "equal": lambda shape: torch.ones(shape),
    "falling": lambda shape: -torch.arange(float(math.prod(shape))).view(shape),
    "neighbours": lambda shape: 1 + torch.randint(4000, shape).double() * 2**-23,
    "extremes": lambda shape: torch.tensor([-math.inf, -1e38, -0.0, 0.0, 1e-42, math.inf, math.nan, -math.nan])[
        torch.randint(8, shape)
    ],
}


@pytest.mark.parametrize("kind", SCORES)
def test_selection_equals_twin(device, dtype, kind):
    for shape in SHAPES:
        for share in 0.02, 0.45, 0.7:
            scores, positive = SCORES[kind](shape).to(dtype), torch.rand(shape) < share
            valid = torch.rand(shape) < 0.7 if share == 0.45 else None
            expected = reference.pu_negatives(scores, positive, None, valid)
            scores, positive, valid = to(device, scores, positive, valid)
            assert torch.equal(pu_negatives(scores, positive, valid=valid).cpu(), expected)


def test_a_large_batch(device, dtype):
    scores, positive = torch.randn(128, 801, dtype=dtype).round(decimals=2), torch.rand(128, 801) < 0.1
    assert torch.equal(pu_negatives(*to(device, scores, positive)).cpu(), reference.pu_negatives(scores, positive))
    assert_close(pu_loss(*to(device, scores, positive)).cpu(), reference.pu_loss(scores, positive)[0])


def test_every_count_is_exact(device):
    """With this many tries, some defeat any sample that a kernel draws to guess the cut."""
    scores, positive = torch.randn(3000), torch.zeros(3000, dtype=torch.bool)
    scores[torch.rand(3000) < 0.5] *= 1e-3
    for count in [*range(0, 3000, 61), 2999, 3000, 5000]:
        scores = scores.roll(1)
        found = pu_negatives(*to(device, scores, positive), count=count).cpu()
        assert torch.equal(found, scores.argsort(stable=True).argsort() < count)


def test_ties_go_to_the_lower_index_and_nan_is_last(device):
    scores = torch.tensor([math.nan, 0.0, -0.0, 0.0, math.inf, -5], device=device)
    positive = scores == -5
    taken = [pu_negatives(scores, positive, count=count).nonzero().flatten().tolist() for count in (2, 4, 5)]
    assert taken == [[1, 2], [1, 2, 3, 4], [0, 1, 2, 3, 4]]
    assert not pu_negatives(scores, positive, count=torch.tensor(-1, device=device)).any()


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_loss_equals_twin(device, dtype, reduction):
    for shape in SHAPES:
        for share, count in (0, None), (0, 3), (0.2, None), (1, None):
            logits = (torch.randn(shape, dtype=dtype) * 8).requires_grad_()
            positive, valid = torch.rand(shape) < share, torch.rand(shape) < 0.9
            expected = reference.pu_loss(logits, positive, count, valid, reduction)[0]
            found = pu_loss(*to(device, logits, positive), count=count, valid=valid.to(device), reduction=reduction)
            assert_close(found.cpu(), expected)
            assert_close(*(torch.autograd.grad(3 * loss, logits) for loss in (found, expected)))


def test_loss_is_cross_entropy_even_at_extreme_logits(device):
    logits = torch.tensor([200.0, -200.0, 0.0, -1e-3, -90.0, 30.0, 150.0, math.nan], requires_grad=True)
    positive = torch.arange(8) < 3
    expected = F.binary_cross_entropy_with_logits(logits[:6], positive[:6].float())
    found = pu_loss(*to(device, logits, positive), reduction="mean").cpu()
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(loss, logits) for loss in (found, expected)))


def test_a_nan_positive_makes_the_loss_nan(device):
    assert pu_loss(*to(device, torch.tensor([math.nan, 1.0]), torch.tensor([True, False]))).isnan()


def test_gradcheck(device):
    logits, positive = to(device, torch.randn(3, 7, dtype=torch.float64), torch.rand(3, 7) < 0.3)
    assert torch.autograd.gradcheck(lambda x: pu_loss(x, positive), logits.requires_grad_())
    assert torch.autograd.gradgradcheck(lambda x: pu_loss(x, positive), logits, fast_mode=True)


def test_strided_and_half_input(device):
    scores, positive, valid = to(device, torch.randn(5, 9).bfloat16(), torch.rand(5, 9) < 0.3, torch.rand(5, 9) < 0.9)
    for op in pu_negatives, pu_loss:
        found = op(scores.T.contiguous().T, strided(positive), valid=strided(valid))
        assert torch.equal(found, op(scores.float(), positive, valid=valid))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"positive": torch.zeros(4, dtype=torch.bool)}, ValueError, r"positive has shape \(4,\), expected \(5,\)"),
        ({"positive": torch.zeros(5)}, TypeError, "positive has dtype torch.float32"),
        ({"valid": torch.zeros(5, dtype=torch.bool, device="meta")}, ValueError, "valid is on meta"),
        ({"count": -1}, ValueError, "count is -1"),
        ({"count": 1.5}, TypeError, "count is 1.5"),
        ({"count": torch.ones(2).long()}, ValueError, r"count has shape \(2,\)"),
    ],
)
@pytest.mark.parametrize("op", [pu_negatives, pu_loss])
def test_errors_show_what_was_received(op, change, error, message):
    with pytest.raises(error, match=message):
        op(torch.zeros(5), **{"positive": torch.zeros(5, dtype=torch.bool)} | change)
