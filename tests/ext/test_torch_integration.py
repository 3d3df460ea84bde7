"""What torch expects of a registered op: opcheck, tracing and compiling, and results that ignore the thread count."""

import math

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import openvmr_ext
from openvmr_ext import _native
from tests.ext.samples import random_flow, random_spans

DEVICES = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
OPS = torch.ops.openvmr


def op_samples(device):
    torch.manual_seed(0)
    spans, scores, mask = random_spans(2, 9).to(device), torch.rand(2, 9).to(device), torch.rand(2, 9).to(device) < 0.4
    x, weights = torch.randn(3, 5).to(device), list(random_flow(5, 2, 4).to(device).parameters())
    frozen = [weight.detach() for weight in weights]
    trace = OPS.coupling_flow(x, *frozen, False, True)[2]
    return {
        "temporal_iou": (spans.clone().requires_grad_(), spans[:, :4] + 1, "generalized", False),
        "temporal_iou_backward": (spans, spans + 1, scores, "iou", True),
        "temporal_nms": (spans, scores, 0.5, 4, mask.long(), None),
        "soft_nms": (spans, scores, 4, 0.0, None, mask, "gaussian", 0.5, 0.0, "sum", 0.0),
        "pu_negatives": (scores, mask, mask.sum() - 1, None),
        "pu_loss": (scores.clone().requires_grad_(), mask, None, None, "balanced"),
        "quantize_rows": (x, 127, True),
        "self_attention": (scores.view(1, 3, 6), 2, None),
        "coupling_flow": (x, *weights, False, True),
        "coupling_flow_backward": (x, x[:, 0], trace, *frozen, False),
    }


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", op_samples("cpu"))
def test_opcheck(device, name):
    arguments = op_samples(device)[name]
    if name.endswith("backward") and not _native.has_kernels(arguments[0].device):
        pytest.skip("without kernels, gradients come from the twins")
    assert set(torch.library.opcheck(getattr(OPS, name).default, arguments).values()) == {"SUCCESS"}


class EveryOp(torch.nn.Module):
    def __init__(self, dim=6):
        super().__init__()
        self.flow = random_flow(dim)

    def forward(self, spans, x):
        iou = openvmr_ext.temporal_iou(spans, spans[0, :3] + 0.5)
        logits = openvmr_ext.paired_generalized_temporal_iou(spans, spans.flip(1) + 0.25)
        positive = iou.amax(-1) > 0.5
        loss = openvmr_ext.pu_loss(logits, positive) - self.flow.log_prob(x).mean() + iou.mean()
        return (
            loss + self.flow.inverse(x)[0].mean(),
            openvmr_ext.temporal_nms(spans, logits, 0.5, spans.shape[1]),
            *openvmr_ext.soft_nms(spans, logits + 1, 4, labels=positive),
            openvmr_ext.pu_negatives(logits, positive, count=3),
        )


def inputs(batch, n, dim=6, device="cpu"):
    return random_spans(batch, n).to(device).requires_grad_(), torch.randn(batch, dim).to(device).requires_grad_()


def with_gradients(run, model, arguments):
    results = run(*arguments)
    return results, torch.autograd.grad(results[0], (*arguments, *model.parameters()))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("compiler", "dynamic"), [("inductor", False), ("aot_eager", True)])
def test_compiles_as_one_graph(device, compiler, dynamic):
    torch.manual_seed(0)
    torch.compiler.reset()
    model = EveryOp().to(device)
    compiled = torch.compile(model, fullgraph=True, backend=compiler, dynamic=dynamic)
    for batch, n in [(4, 12), (5, 19)] if dynamic else [(4, 12)]:
        arguments = inputs(batch, n, device=device)
        expected = with_gradients(model, model, arguments)
        assert_close(with_gradients(compiled, model, arguments), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "record",
    [lambda model, given: make_fx(model)(*given), lambda model, given: torch.export.export(model, given).module()],
    ids=["make_fx", "export"],
)
def test_a_graph_recorded_without_gradients_follows_new_input(record):
    torch.manual_seed(0)
    model = EveryOp()
    with torch.no_grad():
        recorded = record(model, tuple(tensor.detach() for tensor in inputs(4, 12)))
    arguments = inputs(4, 12)
    found, expected = recorded(*arguments), model(*arguments)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(results[0], arguments) for results in (found, expected)))


def test_a_compiled_backward_pass_still_runs_under_use_reference():
    spans = random_spans(5).requires_grad_()
    compiled = torch.compile(lambda spans: openvmr_ext.temporal_iou(spans, spans + 1).sum(), backend="aot_eager")
    expected = torch.autograd.grad(compiled(spans), spans)
    with openvmr_ext.use_reference():
        assert_close(torch.autograd.grad(compiled(spans), spans), expected)


def test_export_leaves_the_sizes_free():
    torch.manual_seed(0)
    model, batch, n = EveryOp(), torch.export.Dim("batch"), torch.export.Dim("n", min=4)
    exported = torch.export.export(model, inputs(4, 12), dynamic_shapes=({0: batch, 1: n}, {0: batch})).module()
    arguments = inputs(7, 31)
    assert_close(exported(*arguments), model(*arguments))


def test_a_second_derivative_under_saved_tensor_hooks():
    torch.manual_seed(0)
    model, arguments = EveryOp(), inputs(4, 12)

    def second():
        grads = torch.autograd.grad(model(*arguments)[0], arguments, create_graph=True)
        return torch.autograd.grad(sum(grad.square().sum() for grad in grads), arguments)

    expected = second()
    with torch.autograd.graph.save_on_cpu():
        assert_close(second(), expected)


def test_a_differentiable_gradient_when_one_input_comes_from_the_other():
    torch.manual_seed(0)
    spans = random_spans(9).requires_grad_()
    total = (openvmr_ext.temporal_iou(spans, spans) + openvmr_ext.temporal_iou(spans, spans + 1)).sum()
    assert_close(*(torch.autograd.grad(total, spans, retain_graph=True, create_graph=keep) for keep in (True, False)))


def test_shapes_and_gradients_on_the_meta_device():
    arguments = inputs(4, 12, device="meta")
    grads = torch.autograd.grad(EveryOp().to("meta")(*arguments)[0], arguments)
    assert [grad.shape for grad in grads] == [argument.shape for argument in arguments]


def test_function_transforms_agree_with_backward():
    torch.manual_seed(0)
    model, arguments = EveryOp(), inputs(4, 12)
    expected = torch.autograd.grad(model(*arguments)[0], arguments)
    assert_close(torch.func.grad(lambda *given: model(*given)[0], (0, 1))(*arguments), expected)
    along_gradient = sum(grad.square().sum() for grad in expected)
    assert_close(torch.func.jvp(lambda *given: model(*given)[0], arguments, expected)[1], along_gradient)
    with forward_ad.dual_level():
        loss = model(*map(forward_ad.make_dual, arguments, expected))[0]
        assert_close(forward_ad.unpack_dual(loss).tangent, along_gradient)


def test_vmap_equals_a_batch():
    spans = random_spans(3, 5)
    assert torch.equal(torch.vmap(openvmr_ext.temporal_iou)(spans, spans), openvmr_ext.temporal_iou(spans, spans))


@pytest.mark.skipif(_native._C is None, reason="needs the compiled kernels")
@pytest.mark.parametrize(("batch", "n"), [(3, 3000), (150, 700)])
def test_the_number_of_threads_changes_no_bit(batch, n):
    torch.manual_seed(0)
    flow, spans, x = random_flow(391, 3), *inputs(batch, n, 391)
    scores, grad = torch.rand(batch, n).round(decimals=2).requires_grad_(), torch.randn(n, n)

    def everything():
        z, log_det = flow(x)
        iou, loss = openvmr_ext.temporal_iou(spans[0], spans[1]), openvmr_ext.pu_loss(scores, scores > 0.9)
        outputs, grads = (z, log_det, iou, loss), (x, x[:, 0], grad, torch.tensor(math.pi))
        return (
            outputs,
            torch.autograd.grad(outputs, (spans, x, scores, *flow.parameters()), grads),
            openvmr_ext.soft_nms(spans, scores, 50),
            openvmr_ext.pu_negatives(scores, scores > 0.9),
        )

    before, results = torch.get_num_threads(), []
    try:
        for threads in 1, 2, 5:
            torch.set_num_threads(threads)
            results.append(everything())
    finally:
        torch.set_num_threads(before)
    assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)
