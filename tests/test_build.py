"""A missing or unsupported compiler leaves the kernels out. A compile error stays an error."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
BUILD_FILES = ["setup.py", "pyproject.toml", "CMakeLists.txt", "MANIFEST.in", "README.md", "LICENSE"]


@pytest.fixture
def source(tmp_path):
    for name in BUILD_FILES:
        shutil.copy(ROOT / name, tmp_path)
    for name in "csrc", "openvmr_ext", "python":
        shutil.copytree(
            ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("*.so", "__pycache__", "*.egg-info")
        )
    return tmp_path


def build_wheel(source, **environment):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable, "-c", "from setuptools import build_meta; build_meta.build_wheel('dist')"]
    environment = os.environ | {"PATH": path, "OPENVMR_CUDA": "0"} | environment
    return subprocess.run(command, cwd=source, env=environment, text=True, capture_output=True)


def test_without_a_compiler_the_wheel_has_all_but_the_kernels(source):
    result = build_wheel(source, CXX=str(source / "no-such-compiler"))
    assert result.returncode == 0, result.stderr
    assert "Found no GCC or Clang" in result.stderr
    names = zipfile.ZipFile(next(source.glob("dist/*.whl"))).namelist()
    assert {"openvmr_ext/reference/nms.py", "openvmr/assets/sample.mp4"} <= set(names)
    assert not [name for name in names if name.endswith(".so")]


def test_a_compile_error_fails_the_build(source):
    for file in [source / "csrc/module.cpp", *source.glob("csrc/cpu/*.cpp")]:
        file.write_text("#error planted\n")
    result = build_wheel(source)
    assert result.returncode != 0
    assert "#error planted" in result.stdout
