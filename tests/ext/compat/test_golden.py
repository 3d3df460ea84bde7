"""Every case that was recorded from the other codebases' own code."""

import json

import numpy as np
import pytest
import torch

from openvmr_ext import CouplingFlow, compat
from openvmr_ext.reference.flow import LOG_SCALE_BOUND

DROP_INS = [(module, name) for module in compat.__all__ for name in getattr(compat, module).__all__]
FLOWS = [("normflows", "AffineCouplingBlock"), ("nflows", "AffineCouplingTransform")]


def recorded(shared, module, name):
    return json.loads((shared / "golden" / "ops" / f"{module}_{name}.json").read_text())


def decode(value, inputs, device):
    if isinstance(value, list):
        return [decode(item, inputs, device) for item in value]
    if not isinstance(value, dict):
        return value
    match value["type"]:
        case "torch":
            return torch.tensor(value["data"], dtype=getattr(torch, value["dtype"])).view(value["shape"]).to(device)
        case "numpy":
            return np.array(value["data"], value["dtype"]).reshape(value["shape"])
        case "numpy_scalar":
            return np.array(value["data"], value["dtype"]).reshape(())[()]
        case "tuple":
            return tuple(decode(value["items"], inputs, device))
        case "dict":
            return {key: decode(item, inputs, device) for key, item in value["items"].items()}
        case "ref":
            return decode(inputs[value["name"]], inputs, device)
        case "constant_net" | "constant_net_factory":
            return decode(value["output"], inputs, device)
    raise AssertionError(value["type"])


def arguments(call, inputs, device):
    return decode(call["args"], inputs, device), decode({"type": "dict", "items": call["kwargs"]}, inputs, device)


def assert_matches(actual, expected, inputs, rtol, atol):
    if isinstance(expected, dict) and expected["type"] == "ref":
        expected = inputs[expected["name"]]
    wanted = decode(expected, inputs, "cpu")
    assert type(actual) is type(wanted)
    if isinstance(wanted, list | tuple):
        for part, item in zip(actual, expected if isinstance(wanted, list) else expected["items"], strict=True):
            assert_matches(part, item, inputs, rtol, atol)
    elif not isinstance(expected, dict):
        assert actual == wanted
    else:
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
        actual, wanted = (x.numpy(force=True) if torch.is_tensor(x) else x for x in (actual, wanted))
        if expected.get("exact") or wanted.dtype.kind != "f":
            np.testing.assert_array_equal(actual, wanted)
        np.testing.assert_allclose(actual, wanted, rtol, atol)
        for column in expected.get("exact_columns", []):
            np.testing.assert_array_equal(actual[..., column], wanted[..., column])


def check_drop_in(function, case, inputs, device):
    if "init" in case:
        args, kwargs = arguments(case["init"], inputs, device)
        function = function(*args, **kwargs)
    args, kwargs = arguments(case, inputs, device)
    if "expected_grad" in case:
        args[0].requires_grad_()
    result = function(*args, **kwargs)
    tolerances = case["rtol"], case["atol"]
    assert_matches(result, case["expected"], inputs, *tolerances)
    if "expected_grad" in case:
        assert_matches(torch.autograd.grad(result[0], args[0])[0], case["expected_grad"], inputs, *tolerances)
    for position, before in enumerate(case["args"]):
        after = case.get("args_after", {}).get(str(position))
        assert_matches(args[position], after or before, inputs, *(tolerances if after else (0, 0)))


def each_case(file):
    """Names the case that fails."""
    assert file["cases"]
    for case in file["cases"]:
        print(case["name"])
        yield case


def test_every_file_is_covered(shared):
    assert {path.stem for path in (shared / "golden" / "ops").iterdir()} == {"_".join(x) for x in DROP_INS + FLOWS}


@pytest.mark.parametrize(("module", "name"), DROP_INS)
def test_drop_in(shared, device, module, name):
    file = recorded(shared, module, name)
    for case in each_case(file):
        check_drop_in(getattr(getattr(compat, module), name), case, file["inputs"], device)


def normflows_coupling(x, net, scale=True, scale_map="exp", split_mode="channel"):
    """Which features move, their shifts and their log-scales."""
    moved = (torch.arange(x.shape[1]) >= (x.shape[1] + 1) // 2) == (split_mode == "channel")
    if not scale:
        return moved, net, torch.zeros_like(net)
    raw, squashed = net[:, 1::2], torch.nn.functional.logsigmoid(net[:, 1::2] + 2)
    return moved, net[:, 0::2], {"exp": raw, "sigmoid": -squashed, "sigmoid_inv": squashed}[scale_map]


def nflows_coupling(x, mask, net):
    shift, raw = net.chunk(2, 1)
    return torch.tensor(mask) > 0, shift, ((raw + 2).sigmoid() + 1e-3).log()


def one_layer(x, shift, log_scale, inverse):
    """Runs a one-layer flow whose network is constant on the 1-D `x`, which becomes the right half of its input."""
    flow = CouplingFlow(2 * len(x), layers=1, hidden=1).to(x.device)
    assert log_scale.abs().max() < LOG_SCALE_BOUND
    with torch.no_grad():
        flow.b2[0] = torch.cat([shift, log_scale / (1 - log_scale.abs() / LOG_SCALE_BOUND)])
        y, log_det = (flow.inverse if inverse else flow)(torch.cat([x, x]))
    assert torch.equal(y[: len(x)], x)
    return y[len(x) :], log_det


@pytest.mark.parametrize(("module", "name"), FLOWS)
def test_the_flow_applies_a_shift_and_scale_as_the_libraries_do(shared, device, module, name):
    """Our flow has its own split, network and map from raw to log-scale, so this test supplies the libraries' instead.

    What it checks is the affine step, its inverse, and the value and sign of the log-determinant.
    """
    file = recorded(shared, module, name)
    coupling = normflows_coupling if module == "normflows" else nflows_coupling
    for case in each_case(file):
        (x,), _ = arguments(case, file["inputs"], device)
        args, kwargs = arguments(case["init"], file["inputs"], device)
        moved, shift, log_scale = coupling(x, *args, **kwargs)
        rows = zip(x[:, moved].flatten(1), shift.flatten(1), log_scale.flatten(1), strict=True)
        halves, log_dets = zip(*(one_layer(*row, case["method"] == "inverse") for row in rows), strict=True)
        x[:, moved] = torch.stack(halves).view(shift.shape)
        assert_matches((x, torch.stack(log_dets)), case["expected"], file["inputs"], case["rtol"], case["atol"])
