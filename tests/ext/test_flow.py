import copy
import math

import pytest
import torch
from torch.testing import assert_close

from openvmr_ext import CouplingFlow, reference
from tests.ext.samples import random_flow, strided

# Batch, dim, layers and hidden width: odd and even, around a tile's sides, and past the kernels' blocks.
SHAPES = [(0, 4, 2, 3), (1, 2, 1, 1), (2, 3, 3, 5), (1, 130, 6, 67), (7, 33, 2, 130), (13, 128, 3, 64)]
SHAPES += [(300, 9, 2, 17), (14, 6, 2, 530), (14, 1030, 1, 5), (1, 262, 2, 267)]


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_values_and_gradients_equal_twin(device, dtype, shape, inverse):
    flow = random_flow(*shape[1:], dtype=dtype)
    x = torch.randn(shape[:2], dtype=dtype, requires_grad=True)
    grads = torch.randn_like(x), torch.randn(len(x), dtype=dtype)
    expected = reference.coupling_flow(x, *flow.parameters(), inverse)[:2]
    expected_grads = torch.autograd.grad(expected, (x, *flow.parameters()), grads)

    run = flow.to(device).inverse if inverse else flow.to(device)
    found = [part.cpu() for part in run(x.to(device))]
    tolerance = 3e-4 if dtype == torch.float32 else 1e-10
    close = {"rtol": tolerance, "atol": tolerance, "check_device": False}
    assert_close(found, expected, **close)
    assert_close(torch.autograd.grad(found, (x, *flow.parameters()), grads), expected_grads, **close)
    with torch.no_grad():
        assert_close(run(x.to(device)), expected, **close)


@pytest.mark.parametrize("inverse", [False, True])
def test_trace_equals_twin(device, inverse):
    inputs = [tensor.detach() for tensor in (torch.randn(3, 7), *random_flow(7, 3, 20).parameters())]
    found = torch.ops.openvmr.coupling_flow(*(tensor.to(device) for tensor in inputs), inverse, True)
    assert_close(found, reference.coupling_flow(*inputs, inverse, True), check_device=False)


@pytest.mark.parametrize("dim", [2, 5, 8])
def test_log_det_is_that_of_the_full_jacobian(device, dim):
    flow, x = random_flow(dim, dtype=torch.float64).to(device), torch.randn(dim, dtype=torch.float64).to(device)
    for run in flow, flow.inverse:
        jacobian = torch.autograd.functional.jacobian(lambda x, run=run: run(x)[0], x)
        assert_close(run(x)[1], jacobian.slogdet().logabsdet)


def test_inverse_undoes_forward(device):
    flow, x = random_flow(11, 5, dtype=torch.float64).to(device), torch.randn(2, 3, 11, dtype=torch.float64).to(device)
    z, log_det = flow(x)
    assert not torch.allclose(z, x)
    assert_close(flow.inverse(z), (x, -log_det))


def test_density_integrates_to_one(device):
    flow, axis = random_flow(2, 2, 8).to(device), torch.linspace(-12, 12, 61, device=device)
    assert flow.log_prob(torch.cartesian_prod(axis, axis)).exp().sum().item() * 0.4**2 == pytest.approx(1, abs=0.01)


def test_a_new_flow_is_the_identity(device):
    x = torch.randn(3, 7).to(device)
    assert_close(CouplingFlow(7).to(device)(x), (x, x.new_zeros(3)), rtol=0, atol=0)


@pytest.mark.parametrize("inverse", [False, True])
def test_gradcheck(device, inverse):
    flow = random_flow(5, 3, 4, dtype=torch.float64).to(device)
    inputs = torch.randn(3, 5, dtype=torch.float64).to(device).requires_grad_(), *flow.parameters()
    for keep_trace in True, False:

        def run(*tensors, keep_trace=keep_trace):
            return torch.ops.openvmr.coupling_flow(*tensors, inverse, keep_trace)[:2]

        assert torch.autograd.gradcheck(run, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(run, inputs, fast_mode=True)


def test_changed_weights_take_effect_at_once(device):
    flow, x = random_flow(16).to(device), torch.randn(20, 16).to(device)
    original = copy.deepcopy(flow.state_dict())

    def step():
        flow.log_prob(x).mean().neg().backward()
        torch.optim.SGD(flow.parameters(), lr=0.01).step()

    for change in step, lambda: flow.w2.data.mul_(0.5), lambda: flow.load_state_dict(original):
        before = flow(x)[0]
        change()
        assert not torch.allclose(flow(x)[0], before)
        assert_close(flow(x), reference.coupling_flow(x, *flow.parameters())[:2], rtol=1e-4, atol=1e-4)


def test_log_scale_is_bounded(device):
    flow = CouplingFlow(4, layers=1).to(device)
    torch.nn.init.constant_(flow.b2[:, 2:], 1e30)
    z, log_det = flow(torch.ones(4, device=device))
    assert z.tolist() == pytest.approx([1, 1, math.exp(4), math.exp(4)])
    assert log_det.item() == pytest.approx(8)


def test_nan_stays_in_its_row(device):
    flow, x = random_flow(9).to(device), torch.randn(5, 9).to(device)
    expected = flow.log_prob(x).detach()
    x[2, 0] = expected[2] = math.nan
    assert_close(flow.log_prob(x), expected, equal_nan=True)


def test_strided_half_and_autocast_input(device):
    flow, x = random_flow(10).to(device), strided(torch.randn(40, 10).half().to(device))
    expected = flow(x.float())
    with torch.autocast(device.type, torch.bfloat16):
        found = flow(x)
    assert_close(found, expected, rtol=0, atol=0)
    assert_close(*(torch.autograd.grad(result[1].sum(), flow.w1) for result in (found, expected)), rtol=0, atol=0)
    assert flow.half()(x)[0].dtype == torch.float32


def test_errors_show_what_was_received():
    with pytest.raises(ValueError, match="dim=1"):
        CouplingFlow(1)
    with pytest.raises(ValueError, match=r"shape \(3, 5\), expected \(..., 4\)"):
        CouplingFlow(4)(torch.zeros(3, 5))
    with pytest.raises(TypeError, match=r"dtype torch\.float32, expected torch\.float64"):
        CouplingFlow(4)(torch.zeros(3, 4).double())
    with pytest.raises(ValueError, match="w1 is on cpu, expected meta"):
        CouplingFlow(4)(torch.zeros(3, 4, device="meta"))
    with pytest.raises(ValueError, match=r"w1 has shape \(6, 2, 4\), expected \(6, 3, 4\)"):
        torch.ops.openvmr.coupling_flow(torch.zeros(3, 6), *CouplingFlow(4).parameters(), False, False)
