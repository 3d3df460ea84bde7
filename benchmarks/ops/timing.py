"""Checks that the sides of a case agree, then times them in turns."""

import statistics
import sys
import time
from collections.abc import Callable

import torch

from benchmarks.ops.case import IN_GRAPH, Call, Case, graphed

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
    """The median seconds per call of each side and, on one CPU thread, of each limit."""
    rivals = case.peers | ({OURS + IN_GRAPH: graphed(case.ours)} if device.type == "cuda" else {})
    limits = case.limits if device.type == "cpu" and torch.get_num_threads() == 1 else {}
    calls = {OURS: case.ours} | rivals | limits
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    with torch.inference_mode(not case.needs_grad):
        expected = case.canonical(case.ours())
        for name, call in rivals.items():
            try:
                torch.testing.assert_close(case.canonical(call()), expected, rtol=1e-3, atol=case.tolerance)
            except AssertionError as error:
                if not name.startswith("torch.compile"):
                    raise AssertionError(f"{case.name}: {name} disagrees.") from error
                # Eager torch came first, and agreed with us.
                print(f"{case.name}: {name} gives a wrong result, and is left out.", file=sys.stderr)
                del calls[name]
        for call in limits.values():
            call()  # the first compiles
        repeats = {name: 1 + int(TURN_SECONDS / _seconds_per_call(call, 2, wait)) for name, call in calls.items()}
        times: dict[str, list[float]] = {name: [] for name in calls}
        deadline = time.perf_counter() + CASE_SECONDS
        for turn in range(TURNS):
            if turn >= FEWEST_TURNS and time.perf_counter() > deadline:
                break
            for name, call in calls.items():
                times[name].append(_seconds_per_call(call, repeats[name], wait))
    return {name: statistics.median(samples) for name, samples in times.items()}
