"""The ops' own tests again, with every CPU and CUDA kernel under ASan and UBSan.

ASan does not see the masked loads and stores of AVX2 and AVX-512. The baseline makes the same calls without masks.
"""

import os
import sys
from pathlib import Path

import pytest

from tests.native import builds

TESTS = [f"tests/ext/test_{name}.py" for name in ("iou", "nms", "pu", "flow", "cuda_paths", "fuzz", "short_road")]

OVERRUN = """
import torch
from openvmr_ext import _native
from tests.native.builds import emulated_cuda

def test_overrun():
    spans, out = torch.zeros(4, 2), torch.zeros(3)
    with emulated_cuda():
        _native.launcher(out.device)("iou", False, spans, spans, out, 1, 4, 4, 0, True)
"""


def sanitized_pytest(*arguments):
    # ASan must load first, to see torch's allocations; and with it libstdc++, to see exceptions.
    runtimes = [builds.run(builds.tool("g++"), f"-print-file-name=lib{name}.so").strip() for name in ("asan", "stdc++")]
    if not all(Path(runtime).is_file() for runtime in runtimes):
        pytest.skip("needs GCC's libasan")
    environment = {
        "OPENVMR_SANITIZED": str(builds.build("sanitized")),
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_WAIT_POLICY": "passive",
    }
    # Capturing the output would lose a sanitizer's report, since that ends the process.
    command = sys.executable, "-m", "tests.native.sanitized_pytest", "-qx", "--capture=sys", "-pno:cacheprovider"
    return builds.run(*command, *arguments, cwd=builds.ROOT, env=os.environ | environment)


def test_no_kernel_leaves_its_arrays_or_does_anything_undefined():
    summary = sanitized_pytest(*TESTS, "-k", "not reference").splitlines()[-1]
    assert "passed" in summary


def test_one_element_past_a_tensor_is_reported(tmp_path):
    (tmp_path / "test_overrun.py").write_text(OVERRUN)
    with pytest.raises(pytest.fail.Exception, match="heap-buffer-overflow"):
        sanitized_pytest(tmp_path / "test_overrun.py")
