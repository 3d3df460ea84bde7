"""Checks that the sides of a case agree, then times them in turns."""

import ctypes
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from benchmarks.ops.case import Call, Case

OURS = "openvmr"
TURN_SECONDS = 0.01
TURNS, FEWEST_TURNS, CASE_SECONDS = 15, 3, 3.0


def _seconds_per_call(call: Call, repeats: int, wait: Callable[[], None]) -> float:
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    wait()
    return (time.perf_counter() - start) / repeats


def measure(case: Case, device: torch.device) -> dict[str, float]:
    """The median seconds per call of each side."""
    calls = {OURS: case.ours} | case.peers
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    with torch.inference_mode(not case.needs_grad):
        expected = case.canonical(case.ours())
        for name, call in case.peers.items():
            torch.testing.assert_close(
                case.canonical(call()),
                expected,
                rtol=1e-3,
                atol=case.tolerance,
                msg=lambda details, name=name: f"{case.name}: {name} disagrees. {details}",
            )
        repeats = {name: 1 + int(TURN_SECONDS / _seconds_per_call(call, 2, wait)) for name, call in calls.items()}
        times: dict[str, list[float]] = {name: [] for name in calls}
        deadline = time.perf_counter() + CASE_SECONDS
        for turn in range(TURNS):
            if turn >= FEWEST_TURNS and time.perf_counter() > deadline:
                break
            for name, call in calls.items():
                times[name].append(_seconds_per_call(call, repeats[name], wait))
    return {name: statistics.median(samples) for name, samples in times.items()}


def fma_peak() -> float:
    """The float32 operations per second that one core reaches on multiply-adds alone."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("fma_peak.cpp"), Path(folder, "peak.so")
        flags = "-O3 -march=native -ffp-contract=fast -shared -fPIC".split()  # noqa: SIM905
        subprocess.run(["c++", *flags, source, "-o", library], check=True)
        multiply_add = ctypes.CDLL(str(library)).multiply_add
    multiply_add.argtypes, multiply_add.restype = (ctypes.c_long, ctypes.c_float), ctypes.c_double
    rates = []
    for _ in range(TURNS):
        start = time.perf_counter()
        rates.append(multiply_add(5_000_000, 0.5) / (time.perf_counter() - start))
    return max(rates)
