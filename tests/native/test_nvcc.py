import pytest

from openvmr_ext import _native
from tests.native import builds


@pytest.mark.skipif(hasattr(_native._C, "cuda"), reason="nvcc has compiled them for the installed build")
@pytest.mark.parametrize("source", sorted((builds.ROOT / "csrc" / "cuda").glob("*.cu")), ids=lambda path: path.name)
def test_nvcc_compiles_without_a_warning(source, tmp_path):
    options = "-std=c++17", "-arch=sm_75", "--Werror=all-warnings", f"-I{builds.ROOT / 'csrc'}"
    assert builds.run(builds.tool("nvcc"), *options, "-c", source, "-o", tmp_path / "kernels.o") == ""
