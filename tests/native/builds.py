"""Builds the modules of CMakeLists.txt on demand, into build/native, and runs the ops on emulated CUDA."""

import contextlib
import functools
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from filelock import FileLock

from openvmr_ext import _native

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "build" / "native" / sys.implementation.cache_tag
#: The only device and stream on which the emulator accepts a launch.
DEVICE, STREAM = 1, 7

_PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def tool(name):
    return shutil.which(name, path=_PATH) or pytest.skip(f"needs {name}")


def run(*command, **options):
    """The command's output, which a failure shows."""
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    if result.returncode:
        pytest.fail(f"{' '.join(map(str, command))} failed:\n{result.stdout[-20_000:]}", pytrace=False)
    return result.stdout


@functools.cache
def build(target):
    """The path of the module, brought up to date."""
    if sys.platform != "linux":
        pytest.skip("the CUDA emulator needs Linux")
    settings = {
        "CMAKE_CXX_COMPILER": tool("g++"),
        "CMAKE_MAKE_PROGRAM": tool("ninja"),
        "Python_EXECUTABLE": sys.executable,
        "pybind11_DIR": pytest.importorskip("pybind11").get_cmake_dir(),
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    FOLDER.mkdir(parents=True, exist_ok=True)
    with FileLock(FOLDER / "lock"):
        run(tool("cmake"), "-GNinja", f"-S{Path(__file__).parent}", f"-B{FOLDER}", *options)
        run(tool("cmake"), "--build", FOLDER, "--target", target)
    return FOLDER / f"lib{target}.so"


@functools.cache
def emulated_module():
    """The race-checked module; or, inside sanitized_pytest.py, the sanitized one, which is then also the real one."""
    if os.environ.get("OPENVMR_SANITIZED"):
        return _native._C
    spec = importlib.util.spec_from_file_location("emulated._C", build("race_checked"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextlib.contextmanager
def emulated_cuda():
    """Ops on CPU tensors take their CUDA path. Fresh tensors hold NaN or all ones, so a missing write shows."""
    launch = functools.partial(_native.launch_on_cuda, emulated_module().cuda, torch.device("cpu"), DEVICE, STREAM)
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        with mock.patch.object(_native, "usable_launcher", lambda device: launch), _native.asking_for_launcher():
            yield
    finally:
        torch.use_deterministic_algorithms(before)
