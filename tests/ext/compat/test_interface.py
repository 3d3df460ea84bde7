import doctest
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from openvmr_ext import compat
from openvmr_ext.compat import actionformer, mmaction2, mmn, moment_detr, opental, tan2d
from tests.ext.compat.calls import EVERY_NMS, kept_spans, split
from tests.ext.samples import random_spans

ROWS = [[0.0, 10.0, 0.75], [1.0, 10.0, 0.875], [20.0, 30.0, 0.25]]
WITHOUT_KERNELS = f"""
import sys, torch, numpy
sys.modules["openvmr_ext._C"] = None
old = set(sys.modules)
import openvmr_ext.compat.tan2d
from openvmr_ext.compat.moment_detr import temporal_nms
print(*set(sys.modules) - old)
assert temporal_nms({ROWS}, 0.5) == {ROWS[1:]}
assert openvmr_ext.compat.tan2d.iou([0.0, 1.0], [0.0, 2.0]) == 0.5
"""


def test_the_drop_ins_need_only_torch_and_numpy():
    result = subprocess.run([sys.executable, "-c", WITHOUT_KERNELS], capture_output=True, text=True, check=True)
    packages = {name.partition(".")[0] for name in result.stdout.split()}
    assert packages - sys.stdlib_module_names <= {"openvmr_ext", "torch", "numpy"}
    assert result.stderr.count("KernelNotice") == 1


def test_docstring_examples():
    results = [doctest.testmod(getattr(compat, name)) for name in compat.__all__]
    assert any(attempted for _, attempted in results) and not any(failed for failed, _ in results)


@pytest.mark.parametrize("name", EVERY_NMS)
def test_nms_of_nothing_is_nothing(device, name):
    assert kept_spans(name, torch.empty(0, 3, device=device)) == []


@pytest.mark.parametrize("name", EVERY_NMS)
def test_a_threshold_may_be_a_numpy_scalar(name):
    assert kept_spans(name, torch.tensor(ROWS), np.float32(0.5)) == kept_spans(name, torch.tensor(ROWS), 0.5)


@pytest.mark.parametrize("name", [name for name in EVERY_NMS if not name.startswith(("mmaction2", "tan2d"))])
def test_nms_accepts_tensors_that_need_a_gradient(device, name):
    rows = torch.tensor(ROWS, device=device)
    expected = kept_spans(name, rows)
    assert kept_spans(name, rows.requires_grad_()) == expected


def test_nms_leaves_its_inputs_resizable():
    spans, scores = random_spans(5), torch.rand(5)
    actionformer.nms(spans, scores, 0.5)
    assert spans.untyped_storage().resizable() and scores.untyped_storage().resizable()


@pytest.mark.parametrize("width", [2, 3])
def test_lists_may_mix_kinds_of_row_and_number(width):
    rows = [[0.0, 4.0, 1.0][:width], np.array([0, 2, 1][:width]), (np.float32(3), 4, True)[:width]]
    assert tan2d.iou(rows, [0, 4]).tolist() == [1, 0.5, 0.25]


def test_moment_detr_returns_new_lists_of_the_callers_own_numbers():
    predictions = [(0, 10, 1, "a"), [20.0, 30, np.float32(2)]]
    kept = moment_detr.temporal_nms(predictions, 0.5)
    assert [list(map(type, row)) for row in kept] == [[float, int, np.float32], [int, int, int]]
    assert kept[0] == predictions[1] and kept[0] is not predictions[1]


def test_mmaction2_iop_of_python_numbers_divides_by_their_exact_length():
    shares = mmaction2.temporal_iop(0.9, 0.91, np.float32([0.0]), np.float32([1.0]))
    expected = (np.float32([0.91]) - np.float32([0.9])) / np.array(0.91 - 0.9)  # float64 from NumPy 2 on
    assert shares.dtype == expected.dtype and shares[0] == pytest.approx(expected[0], rel=2e-7)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tan2d.nms([[0.0, 1.0], [0.0, 1.0, 2.0], [0.0]]), ValueError, "equally long rows"),
        (lambda: tan2d.nms([[0.0, 1.0, 1.0], [0.0, 1.0, 2.0, 3.0], [0.0, 1.0]]), ValueError, "equally long rows"),
        (lambda: tan2d.iou([[0.0, "1"]], [0, 1]), TypeError, "expected real numbers"),
        (lambda: tan2d.iou([["0", "1"]], [0, 1]), TypeError, "expected real numbers"),
        (lambda: moment_detr.temporal_nms([[0.0, 1.0]] * 2, 0.5), ValueError, r"\(2, 2\), expected \(N, 3 or more\)"),
        (lambda: moment_detr.temporal_nms(ROWS, float("nan")), ValueError, "threshold is nan"),
        (lambda: moment_detr.temporal_iou(torch.ones(2), torch.ones(1, 2)), ValueError, r"spans1 has shape \(2,\)"),
        (
            lambda: moment_detr.generalized_temporal_iou(torch.ones(3, 2), torch.tensor([[0, 1], [2, 1]])),
            AssertionError,
            r"spans2\[1\] is \[2.0, 1.0\]",
        ),
        (lambda: mmn.iou(torch.ones(3, 2), torch.ones(3, 2)), ValueError, r"gt has shape \(3, 2\)"),
        (lambda: mmn.nms(np.ones((3, 2)), torch.ones(3), 0.5), TypeError, "moments is a ndarray"),
        (lambda: mmaction2.pairwise_temporal_iou(np.ones(2), np.ones(2)), ValueError, "got shapes"),
        (lambda: mmaction2.pairwise_temporal_iou(np.ones((1, 1, 2)), np.ones((1, 2))), ValueError, "got shapes"),
        (lambda: opental.softnms_v2(torch.tensor(ROWS), sigma=0), ValueError, "sigma is 0"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_trimmed_op_is_well_registered(device):
    spans, scores = split(torch.tensor(ROWS, device=device))
    torch.library.opcheck(torch.ops.openvmr.trimmed_nms, ("nms", spans, scores, None, 3, "sum", 0.5, "remove", 1, 0, 0))
    with pytest.raises(ValueError, match="scores has shape"):
        torch.ops.openvmr.trimmed_nms("nms", spans, scores[:2], None, 3, "sum", 0.5, "remove", 1, 0, 0)


def test_a_traced_drop_in_follows_new_input():
    def kept(spans, scores):
        return mmn.nms(spans, scores, 0.3), actionformer.nms(spans, scores, 0.3)

    torch.manual_seed(0)
    traced = make_fx(kept)(torch.ones(30, 2).cumsum(1), torch.rand(30))
    inputs = random_spans(30), torch.rand(30)
    torch.testing.assert_close(traced(*inputs), kept(*inputs))
