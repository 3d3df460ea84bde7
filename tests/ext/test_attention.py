import pytest
import torch
from torch.testing import assert_close

from openvmr_ext import reference, self_attention
from tests.ext.samples import strided


@pytest.mark.parametrize(
    ("batch", "length", "heads", "width", "queries"),
    [
        (0, 2, 1, 1, 2),
        (1, 1, 1, 1, 1),
        (2, 13, 3, 32, 13),
        (1, 196, 2, 64, 196),
        (3, 64, 2, 72, 1),
        (1, 113, 1, 43, 25),
    ],
)
@pytest.mark.parametrize("sharpness", [1, 30])
def test_it_equals_the_twin(device, dtype, batch, length, heads, width, queries, sharpness):
    projected = torch.randn(batch, length, 3 * heads * width, dtype=dtype).to(device)
    projected[..., : heads * width] *= sharpness
    expected = reference.self_attention(projected.double(), heads, queries).to(dtype)
    tolerance = 100 * sharpness * torch.finfo(dtype).eps
    assert_close(self_attention(strided(projected), heads, queries=queries), expected, rtol=0, atol=tolerance)


def test_a_nan_stays_in_its_sequence(device):
    projected = torch.randn(2, 20, 48).to(device)
    projected[0, 3, 16:32] = torch.nan
    result = self_attention(projected, 2)
    assert result[0].isnan().all()
    assert_close(result[1:], self_attention(projected[1:], 2))


@pytest.mark.parametrize(("shape", "heads", "queries"), [((2, 6), 1, 1), ((1, 2, 9), 2, 1), ((1, 2, 6), 1, 3)])
def test_bad_arguments_are_named(shape, heads, queries):
    with pytest.raises(ValueError, match="self_attention: "):
        self_attention(torch.ones(shape), heads, queries=queries)
