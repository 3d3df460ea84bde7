"""The `device` fixture runs a test once on each backend that this machine has."""

import contextlib

import pytest
import torch

import openvmr_ext
from openvmr_ext import _native
from tests.native.builds import emulated_cuda

ISAS = _native._C.cpu.usable_isas() if _native._C else []
BACKENDS = [*ISAS, "reference", "emulated_cuda", *(["cuda"] if torch.cuda.is_available() else [])]


@contextlib.contextmanager
def using_isa(name):
    before = _native._C.cpu.active_isa()
    _native._C.cpu.use_isa(name)
    yield
    _native._C.cpu.use_isa(before)


@pytest.fixture(params=BACKENDS)
def backend(request):
    if request.param in ISAS:
        with using_isa(request.param):
            yield request.param
    elif request.param == "reference":
        with openvmr_ext.use_reference():
            yield request.param
    elif request.param == "emulated_cuda":
        with emulated_cuda():
            yield request.param
    else:
        yield request.param


@pytest.fixture
def device(backend):
    """Where to put the inputs. Tests make them on the CPU from a fixed seed, so that every backend sees the same."""
    torch.manual_seed(0)
    return torch.device("cuda" if backend == "cuda" else "cpu")


@pytest.fixture(params=[torch.float32, torch.float64], ids=["float32", "float64"])
def dtype(request):
    return request.param
