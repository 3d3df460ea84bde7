"""One row of the benchmarks, and the plain-torch peers that every row has."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import torch

Call = Callable[[], Any]
IN_GRAPH = ", CUDA graph"
_COMPILE_OPTIONS: dict[str, Any] = {"cpp.dynamic_threads": True}  # its code for exactly one thread can be half as fast


@dataclass
class Case:
    """Calls that compute the same thing. Each takes no arguments; `canonical` makes its result comparable, untimed."""

    name: str
    ours: Call
    peers: dict[str, Call]
    canonical: Callable[[Any], Any] = lambda result: result
    needs_grad: bool = False
    tolerance: float = 1e-4
    limits: dict[str, Call] = field(default_factory=dict)


@dataclass(frozen=True)
class Setup:
    device: torch.device
    compile: bool
    sweep: bool

    @property
    def on_cpu(self) -> bool:
        return self.device.type == "cpu"

    def torch_peers(
        self, call: Callable[[Callable[..., Any]], Call], core: Callable[..., Any], graphable: bool
    ) -> dict[str, Call]:
        """`call(core)` eagerly and with `core` compiled; on CUDA, also each of those replayed as a graph."""
        peers = {"torch": call(core)}
        if self.compile:
            peers["torch.compile"] = call(torch.compile(core, dynamic=False, options=_COMPILE_OPTIONS))
        if graphable and not self.on_cpu:
            peers |= {name + IN_GRAPH: graphed(peer) for name, peer in peers.items()}
        return peers


def graphed(call: Call) -> Call:
    """Captures at the first call, which runs in the gradient mode of the timing."""
    graph, results = torch.cuda.CUDAGraph(), []

    def replay() -> Any:
        if not results:
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                for _ in range(3):
                    call()
            with torch.cuda.graph(graph, stream=side):
                results.append(call())
        graph.replay()
        return results[0]

    return replay


absent_peers: set[str] = set()


def peer_library(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(name)
    except (ImportError, RuntimeError):  # torchvision raises the second beside a CPU-only torch
        absent_peers.add(name)
        return None


def proposals(*shape: int, device: torch.device, seconds: float = 200) -> torch.Tensor:
    """(*shape, 2) spans with uniform centres, and log-uniform lengths from 4 to 100 s."""
    centres, lengths = torch.rand(shape) * seconds, 4 * 25 ** torch.rand(shape)
    return (torch.stack([centres - lengths / 2, centres + lengths / 2], -1) + 50).to(device)
