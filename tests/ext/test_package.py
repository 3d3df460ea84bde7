import doctest
import subprocess
import sys

import pytest

import openvmr_ext
from openvmr_ext import _native

WITHOUT_KERNELS = """
import sys, warnings
sys.modules["openvmr_ext._C"] = None
import torch, openvmr_ext
warnings.simplefilter("always")
spans = torch.tensor([[[0.0, 10.0], [0.0, 8.0], [20.0, 30.0]]], requires_grad=True)
openvmr_ext.temporal_iou(spans, spans + 1).sum().backward()
assert spans.grad.abs().sum() > 0
assert openvmr_ext.temporal_nms(spans, torch.ones(1, 3), 0.5, 3).tolist() == [[0, 2, -1]]
assert openvmr_ext.soft_nms(spans, torch.ones(1, 3), 3)[0].tolist() == [[0, 2, 1]]
print(openvmr_ext.kernel_info()["cpu"])
"""

FORKED = """
import multiprocessing, numpy, torch
from openvmr_ext.compat.mmaction2 import pairwise_temporal_iou
torch.set_num_threads(2)
spans = numpy.tile([0.0, 1.0], (600, 1))
pairwise_temporal_iou(spans, spans)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(pairwise_temporal_iou, (spans, spans)).get(timeout=60).sum())
"""


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_the_kernels_are_built_and_the_best_are_active():
    assert f"SIMD kernels ({_native._C.cpu.usable_isas()[-1]})" in openvmr_ext.kernel_info()["cpu"]


def test_without_the_compiled_module_the_twins_run_after_one_notice():
    result = python(WITHOUT_KERNELS)
    assert result.stdout.startswith("plain torch")
    assert result.stderr.count("KernelNotice") == 1
    assert "install GCC or Clang" in result.stderr


def test_a_forked_worker_does_not_wait_for_its_parents_threads():
    assert float(python(FORKED).stdout) == 600 * 600


def test_importing_loads_only_torch_and_numpy():
    code = "import sys, torch, numpy; old = set(sys.modules); import openvmr_ext; print(*set(sys.modules) - old)"
    packages = {name.partition(".")[0] for name in python(code).stdout.split()}
    assert packages - sys.stdlib_module_names <= {"openvmr_ext", "torch", "numpy"}


@pytest.mark.parametrize("module", ["attention", "flow", "iou", "nms", "pu", "quantize"])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(getattr(openvmr_ext, module))
    assert attempted and not failed
