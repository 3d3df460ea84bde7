"""The short road takes plain eager calls, agrees with Python on each signature, and declines the rest."""

import contextlib
import math
import random

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import openvmr_ext
from openvmr_ext import _native, _registry, flow, iou, nms, pu
from openvmr_ext._signature import LEADING, Number, _shape
from openvmr_ext.compat import _arrays, actionformer, mmaction2, opental
from tests.ext.samples import random_flow, random_spans, strided

SIGNATURES = {
    "iou": iou.SIGNATURES["iou_and_union", False][0],
    "iou gradient": iou.SIGNATURES["iou", False][1],
    "paired iou": iou.SIGNATURES["generalized", True][0],
    "nms": nms._HARD,
    "soft nms": nms._soft_signature("sum", "gaussian"),
    "pu": pu._NEGATIVES,
    "pu loss": pu.LOSSES["mean"],
    "flow": flow._describe(5, 2, 3, False, True)[0],
    "flow gradient": flow._describe(5, 2, 3, True, True)[1],
}
FAULTS = [
    lambda x: x[None],
    lambda x: x.flatten(),
    lambda x: x.repeat_interleave(2, -1) if x.ndim else x,
    lambda x: torch.cat([x, x]) if x.ndim else x,
    lambda x: x.int(),
    lambda x: x.double(),
    lambda x: x.to("meta"),
    strided,
]


def drawn_arguments(signature, draw):
    sizes = {LEADING: draw.choice([(), (3,), (2, 0), (2, 3)]), **{name: draw.randrange(4) for name in "BNM"}}
    floats = draw.choice([torch.float32, torch.float64])
    for wanted in signature.takes.values():
        if isinstance(wanted, Number):
            odd = [-1, 0, 10**8] if wanted.whole else [math.nan, -math.inf, 0, -1.0]
            yield draw.choice(odd) if draw.random() < 0.1 else 2
        elif wanted.optional and draw.random() < 0.5:
            yield None
        else:
            tensor = (3 * torch.rand(_shape(wanted.axes, sizes)) - 1).clamp(min=0).to(wanted.dtype or floats)
            yield draw.choice(FAULTS)(tensor) if draw.random() < 0.15 else tensor


@pytest.mark.parametrize("name", SIGNATURES)
def test_cpp_and_python_accept_the_same_calls_and_give_the_same_bits(name):
    signature, draw, accepted = SIGNATURES[name], random.Random(0), 0
    torch.manual_seed(0)
    for _ in range(200):
        arguments = list(drawn_arguments(signature, draw))
        if arguments[0].is_meta:
            continue
        try:
            expected = signature.run(_native.launcher(torch.device("cpu")), name, *arguments)
        except (TypeError, ValueError):
            assert signature.road(*arguments) is None
        else:
            assert_close(signature.road(*arguments), expected, rtol=0, atol=0, equal_nan=True)
            accepted += 1
    assert 30 < accepted < 190


def every_op(spans, coupling):
    scores = spans[..., 0]
    return (
        openvmr_ext.temporal_iou(spans, spans),
        openvmr_ext.temporal_nms(spans, scores, 0.5, 3),
        openvmr_ext.soft_nms(spans, scores, 3),
        openvmr_ext.pu_negatives(scores, scores > 80),
        openvmr_ext.pu_loss(scores, scores > 80),
        coupling(spans),
    )


@pytest.fixture
def dispatched(monkeypatch):
    """The names of the registered ops whose kernels have run."""
    names, run = [], _registry.run
    monkeypatch.setattr(_registry, "run", lambda *given, **twin: names.append(given[1]) or run(*given, **twin))
    return names


class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return op(*args, **kwargs or {})


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize(
    ("context", "convert", "count"),
    [
        (contextlib.nullcontext, torch.clone, 0),
        (torch.inference_mode, strided, 0),
        (torch.no_grad, torch.nn.Parameter, 0),
        (contextlib.nullcontext, torch.nn.Parameter, 3),
        (contextlib.nullcontext, lambda spans: spans.as_subclass(Subclass), 6),
        (contextlib.nullcontext, lambda spans: torch._neg_view(-spans), 6),
        (Watching, torch.clone, 6),
        (torch.overrides.BaseTorchFunctionMode, torch.clone, 6),
        (torch.autograd.profiler.profile, torch.clone, 6),
        (openvmr_ext.use_reference, torch.clone, 6),
    ],
)
def test_only_plain_calls_pass_the_dispatcher_by(dispatched, context, convert, count):
    torch.manual_seed(0)
    spans, coupling = random_spans(2, 9), random_flow(2).requires_grad_(False)
    expected = every_op(spans, coupling)
    with context():
        found = every_op(convert(spans), coupling)
    assert len(dispatched) == count
    assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_jit_trace_follows_new_input():
    def both(spans, scores):
        return openvmr_ext.temporal_nms(spans, scores, 0.3, 4), openvmr_ext.pu_loss(scores, scores > 0.7)

    torch.manual_seed(0)
    traced, fresh = (
        torch.jit.trace(both, (random_spans(2, 9), torch.rand(2, 9))),
        (random_spans(2, 9), torch.rand(2, 9)),
    )
    assert_close(traced(*fresh), both(*fresh))


def test_a_parametrized_flow_uses_its_computed_weights():
    coupling, x = random_flow(4).requires_grad_(False), torch.randn(3, 4)
    expected = openvmr_ext.reference.coupling_flow(x, coupling.w1.tanh(), coupling.b1, coupling.w2, coupling.b2)[:2]
    torch.nn.utils.parametrize.register_parametrization(coupling, "w1", torch.nn.Tanh())
    assert_close(coupling(x), expected)


def test_results_are_ordinary_tensors():
    spans = random_spans(3)
    with torch.inference_mode():
        assert openvmr_ext.temporal_iou(spans, spans).is_inference()
    found = openvmr_ext.temporal_iou(spans, spans)
    assert found.is_contiguous() and found.resize_(40).requires_grad_().sum().grad_fn


def test_bounds_are_read_as_numpy_reads_them(monkeypatch):
    draw, columns = random.Random(0), np.random.default_rng(0).random((1100, 2)) * 9
    kinds = [1.5, 7, np.float64(2.1), np.float32(3.3), np.array(4.2), columns[:1, 0], columns[:, 1], columns[::-1, 0]]
    kinds += [columns.astype("f4")[:, 0], columns.astype(">f8")[:, 1], columns[:, 0].astype(int), list(columns[:, 1])]
    calls = [draw.choices(kinds, k=4) for _ in range(300)]
    calls += [[*table.T, 2.5, 6] for table in (columns, columns.astype("f4"), columns[:0])]
    found = [(mmaction2.temporal_iou(*bounds), mmaction2.temporal_iop(*bounds)) for bounds in calls]
    assert sum(_arrays.elementwise(0, *bounds) is not None for bounds in calls) > 50
    monkeypatch.setattr(_arrays, "elementwise", _native.decline)
    for bounds, results in zip(calls, found, strict=True):
        for result, function in zip(results, (mmaction2.temporal_iou, mmaction2.temporal_iop), strict=True):
            assert type(result) is type(function(*bounds))
            np.testing.assert_array_equal(result, function(*bounds), strict=True)


@pytest.mark.parametrize("min_score", [-0.5, 0.0, 0.3, 2.0])
def test_softnms_fills_the_same_rows_on_either_road(min_score):
    torch.manual_seed(0)
    spans, scores, results = random_spans(30), torch.rand(30) * 2 - 0.9, []
    for context in contextlib.nullcontext, Watching:
        dets = torch.zeros(30, 3)
        with context():
            results.append((actionformer.softnms(spans, scores, dets, 0.3, 0.5, min_score, 2), dets))
    assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("size_average", [False, True])
@pytest.mark.parametrize("margin", [-9.0, 2.0])
def test_actionness_and_its_derivatives_agree_on_either_road(dtype, size_average, margin):
    torch.manual_seed(0)
    loss_of = opental.ActionnessLoss(size_average, margin=margin)
    logits, targets = torch.randn(2, 1, 30, dtype=dtype, requires_grad=True), (torch.rand(2, 1, 30) < 0.3).to(dtype)

    def derivatives(loss, count):
        (first,) = torch.autograd.grad(3 * loss, logits, retain_graph=True)
        (again,) = torch.autograd.grad(loss, logits, create_graph=True)
        return loss, count, first, torch.autograd.grad(again.square().sum(), logits)

    assert_close(derivatives(*loss_of._on_host(logits, targets)), derivatives(*loss_of._in_torch(logits, targets)))
