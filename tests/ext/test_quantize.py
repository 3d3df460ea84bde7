import math

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from openvmr_ext import quantize_rows, reference
from tests.ext.samples import strided


def values(codes, steps):
    return (codes.to(steps) - 128) * steps


@pytest.mark.parametrize("gelu", [False, True])
@pytest.mark.parametrize("shape", [(1,), (0, 5), (3, 63), (2, 3, 64), (70, 777)])
def test_it_equals_the_twin_but_for_ties(device, dtype, shape, gelu):
    x = (torch.randn(shape, dtype=dtype) * 4).to(device)
    codes, steps = quantize_rows(strided(x), limit=100, gelu=gelu)
    expected_codes, expected_steps = reference.quantize_rows(x, 100, gelu)
    assert_close(steps, expected_steps, rtol=1e-4, atol=1e-9)
    assert_close(codes, expected_codes, rtol=0, atol=1)
    assert (codes != expected_codes).sum() <= codes.numel() // 1000
    assert ((codes.int() - 128).abs().amax(-1) == 100).all()


def test_inner_products_survive_a_huge_column(device):
    x, weight = torch.randn(20, 256).to(device), torch.randn(30, 256).to(device)
    x[:, 7], weight[:, 7] = 100, 0
    product = values(*quantize_rows(x)) @ values(*quantize_rows(weight)).T
    assert F.cosine_similarity(product, x @ weight.T).min() > 0.995  # With no rotation, it is below 0.98.


def test_a_row_does_not_depend_on_the_others(device):
    x = torch.randn(5, 130).to(device)
    x[1], x[2, 129], x[3, 0] = 0, math.nan, -math.inf
    result = values(*quantize_rows(x))
    assert_close(result[[0, 4]], values(*quantize_rows(x[[0, 4]])))
    assert (result[1] == 0).all() and result[2:4].isnan().all()


@pytest.mark.parametrize(
    ("x", "limit", "message"),
    [(torch.ones(2, 0), 127, "K at least 1"), (torch.ones(2), 128, "1 to 127"), (torch.ones(2).int(), 1, "dtype")],
)
def test_bad_arguments_are_named(x, limit, message):
    with pytest.raises((TypeError, ValueError), match=message):
        quantize_rows(x, limit=limit)
