"""Int8 layers and the cache of their weights, on a small made-up model."""

import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import save_file

from openvmr.common.cache import cache_folder
from openvmr.common.device import Runtime, choose_runtime
from openvmr.common.errors import OpenVMRError
from openvmr.encoders import int8
from openvmr.encoders.layers import Weights

INT8 = Runtime(torch.device("cpu"), torch.float32, int8=True)
pytestmark = pytest.mark.skipif(not int8.int8_works(), reason="this build of torch has no int8 product")


@pytest.fixture
def model(tmp_path):
    torch.manual_seed(0)
    tensors = {"a.weight": torch.randn(40, 100), "a.bias": torch.randn(40) * 10, "b.weight": torch.randn(24, 100)}
    save_file(tensors, tmp_path / "model.safetensors")
    return tmp_path


def product(model, runtime=INT8, gelu=False):
    x = torch.randn(3, 5, 100, generator=torch.Generator().manual_seed(1)) * torch.logspace(-2, 2, 5)[:, None]
    return Weights(model, runtime).linear("a", "b")(x, gelu)


@pytest.mark.parametrize("gelu", [False, True])
def test_int8_follows_float_for_small_and_large_tokens(model, gelu):
    ours, exact = (product(model, runtime, gelu) for runtime in (INT8, INT8._replace(int8=False)))
    assert 0 < ((ours - exact).norm(dim=-1) / exact.norm(dim=-1)).max() < 0.02


def test_the_largest_codes_do_not_overflow_without_vnni():
    program = """
import torch
from openvmr.encoders.int8 import Int8Linear, convert
from openvmr_ext.reference.quantize import ROTATION
x = torch.tensor(ROTATION).float().sum(1).repeat(32, 4)  # Every code is the largest.
torch.testing.assert_close(Int8Linear(convert(x), None)(x), x @ x.T)
"""
    assert (
        subprocess.run([sys.executable, "-c", program], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}).returncode == 0
    )


def test_a_token_does_not_depend_on_its_batch_or_on_how_much_came_before(model):
    layer, x = Weights(model, INT8).linear("a"), torch.randn(30_000, 100)
    alone = layer(x[:1])
    assert torch.equal(layer(x)[:1], alone) and torch.equal(layer(x[:1]), alone)


def test_weights_are_converted_once(model, monkeypatch):
    first = product(model)
    monkeypatch.setattr(int8, "convert", None)
    assert torch.equal(product(model), first)


def test_a_damaged_file_is_made_anew(model):
    first = product(model)
    (path,) = cache_folder().glob("int8-weights/*/*")
    whole = path.read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 97)]
    for damaged in [b"", whole[:-1], *flipped]:
        path.unlink()
        path.write_bytes(damaged)
        assert torch.equal(product(model), first)


def test_new_weights_replace_the_converted_ones(model):
    product(model)
    save_file({"a.weight": torch.zeros(40, 100), "b.weight": torch.zeros(24, 100)}, model / "model.safetensors")
    assert not product(model).any()
    assert len(list(cache_folder().glob("int8-weights/*/*"))) == 1


def test_a_cache_that_cannot_be_written_is_done_without(model, monkeypatch):
    first = product(model)
    monkeypatch.setenv("OPENVMR_CACHE", str(model / "model.safetensors"))
    assert torch.equal(product(model), first)


def test_float_stands_in_where_torch_lacks_the_product(model, monkeypatch):
    monkeypatch.setattr(torch.ops, "onednn", object())
    monkeypatch.setattr("openvmr.encoders.layers.int8_works", int8.int8_works.__wrapped__)
    assert torch.equal(product(model), product(model, INT8._replace(int8=False)))


def test_users_choose_the_precision(monkeypatch):
    monkeypatch.setenv("OPENVMR_PRECISION", "float32")
    assert choose_runtime("cpu") == (torch.device("cpu"), torch.float32, False)
    for precision in ("float", "int8"):
        monkeypatch.setenv("OPENVMR_PRECISION", precision)
        assert choose_runtime("cpu").int8 == (precision == "int8")
    monkeypatch.setenv("OPENVMR_PRECISION", "fast")
    with pytest.raises(OpenVMRError, match="OPENVMR_PRECISION is 'fast'"):
        choose_runtime("cpu")
