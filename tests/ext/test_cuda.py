"""How the kernels are handed to a GPU: streams, graphs, devices and threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

import openvmr_ext
from tests.ext.samples import random_flow, random_spans, to
from tests.ext.test_cuda_paths import BACKENDS

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CLOSE = {"rtol": 1e-3, "atol": 1e-3, "check_device": False}


def inputs(seed, device):
    torch.manual_seed(seed)
    tensors = [random_spans(2, 8200, extent=2e3), torch.rand(2, 8200), torch.randn(2100, 100)]
    for flow in random_flow(100, 2, 8), random_flow(100, 1, 900):
        tensors += flow.requires_grad_(False).parameters()
    return to(device, *tensors)


def every_kernel(*tensors):
    """The results and gradients of calls that, between them, start each kernel that the ops use."""
    leaves = spans, scores, x, *weights = [tensor.detach().requires_grad_() for tensor in tensors]
    narrow, wide, flow = weights[:4], weights[4:], torch.ops.openvmr.coupling_flow
    few, positive = slice(300), scores > 0.9
    smooth = [
        openvmr_ext.temporal_iou(spans[:, :1100], spans[:, -20:]),
        openvmr_ext.generalized_temporal_iou(spans[:, :9], spans[:, -20:]),
        openvmr_ext.paired_temporal_iou(spans[0], spans[1]),
        openvmr_ext.pu_loss(scores, positive),
        openvmr_ext.pu_loss(scores[:, few], positive[:, few], count=40),
        *flow(x[:5], *narrow, False, True)[:2],
        *flow(x[:5], *wide, True, True)[:2],
        *flow(x[:40], *wide, False, True)[:2],
        *flow(x, *narrow, True, True)[:2],
    ]
    return [
        *(result.detach() for result in smooth),
        *torch.autograd.grad(sum(result.sum() for result in smooth), leaves),
        openvmr_ext.pu_negatives(scores, positive),
        openvmr_ext.temporal_nms(spans[:, :3000], scores[:, :3000], 0.5, 5),
        *openvmr_ext.soft_nms(spans[:, few], scores[:, few], 5, method="linear"),
        *(openvmr_ext.temporal_nms(spans, scores, 0.5, top_k) for top_k in (5, 70)),
    ]


def check(found, seed):
    with openvmr_ext.use_reference():
        assert_close(found, every_kernel(*inputs(seed, "cpu")), **CLOSE)


@pytest.mark.parametrize("backend", BACKENDS, indirect=True)
def test_every_kernel_is_right_and_repeats_exactly(device):
    found = every_kernel(*inputs(0, device))
    assert_close(every_kernel(*inputs(0, device)), found, rtol=0, atol=0)
    check(found, 0)


@needs_gpu
def test_the_kernels_are_active():
    assert openvmr_ext.kernel_info()["cuda:0"].startswith("CUDA kernels")


@needs_gpu
def test_a_side_stream_is_followed():
    given, fresh, stream = inputs(0, "cuda"), inputs(1, "cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        every_kernel(*given)  # a first call may wait for the device, as code loads and memory is allocated
        torch.cuda._sleep(10**9)  # a kernel on any other stream now runs ahead, and reads the old input
        torch._foreach_copy_(given, fresh)
        found = every_kernel(*given)
    stream.synchronize()
    check(found, 1)


@needs_gpu
def test_a_captured_graph_follows_new_input():
    given, stream, graph = inputs(0, "cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        every_kernel(*given)
    with torch.cuda.graph(graph, stream=stream):
        found = every_kernel(*given)
    for seed in 1, 2:
        torch._foreach_copy_(given, inputs(seed, "cuda"))
        graph.replay()
        check(found, seed)


@needs_gpu
def test_nothing_waits_for_the_device():
    given = inputs(0, "cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = every_kernel(*given)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    check(found, 0)


@needs_gpu
def test_a_new_thread():
    with ThreadPoolExecutor(1) as pool:
        check(pool.submit(every_kernel, *inputs(0, "cuda")).result(), 0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_device_that_is_not_the_current_one():
    with torch.cuda.device(0):
        found = every_kernel(*inputs(0, "cuda:1"))
        assert torch.cuda.current_device() == 0
    assert {result.device.index for result in found} == {1}
    check(found, 0)


@needs_gpu
def test_keeping_all_of_a_hundred_thousand_spans():
    torch.manual_seed(0)
    spans, scores = random_spans(1, 100_000, extent=1e6), torch.rand(1, 100_000)
    found = openvmr_ext.temporal_nms(*to("cuda", spans, scores), 0.5, 100_000)
    assert torch.equal(found.cpu(), openvmr_ext.temporal_nms(spans, scores, 0.5, 100_000))


@needs_gpu
def test_an_output_of_more_than_two_billion_values():
    if torch.cuda.mem_get_info()[0] < 10 * 2**30:
        pytest.skip("needs 10 GiB of free GPU memory")
    spans = random_spans(46_400)
    found = openvmr_ext.temporal_iou(spans.cuda(), spans.cuda())[-3:].cpu()
    assert torch.equal(found, openvmr_ext.temporal_iou(spans[-3:], spans))
