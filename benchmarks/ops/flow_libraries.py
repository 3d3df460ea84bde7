"""Our flow, rebuilt from the parts of normflows, nflows and zuko. Each layer is (w1, b1, w2, b2) as in `nn.Linear`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType

import torch
from torch import Tensor, nn

from benchmarks.ops.case import peer_library
from openvmr_ext.reference.flow import LOG_SCALE_BOUND

Layers = Sequence[Sequence[Tensor]]
Flow = Callable[[Tensor], tuple[Tensor, Tensor]]
_ONE = torch.tensor(1.0)


def bounded(raw: Tensor) -> Tensor:
    return raw / torch.add(_ONE, raw.abs(), alpha=1 / LOG_SCALE_BOUND)


def _network(layer: Sequence[Tensor], interleaved: bool) -> nn.Sequential:
    """`interleaved` puts each feature's shift and raw scale side by side."""
    w1, b1, w2, b2 = layer
    rows = torch.arange(len(b2)).view(2, -1).T.flatten() if interleaved else slice(None)
    network = nn.Sequential(nn.Linear(*w1.shape[::-1]), nn.ReLU(inplace=True), nn.Linear(*w2.shape[::-1]))
    network.load_state_dict({"0.weight": w1, "0.bias": b1, "2.weight": w2[rows], "2.bias": b2[rows]})
    return network.to(w1.device)


def _moved_features(layers: Layers, index: int) -> Tensor:
    half = layers[0][0].shape[1]
    return torch.arange(2 * half) // half != index % 2


class _BoundOddChannels(nn.Module):
    def forward(self, both: Tensor) -> Tensor:
        both[:, 1::2] = bounded(both[:, 1::2])
        return both


def _normflows(normflows: ModuleType, layers: Layers) -> Flow:
    blocks = [
        normflows.flows.AffineCouplingBlock(
            _network(layer, True).append(_BoundOddChannels()), split_mode="channel_inv" if index % 2 else "channel"
        )
        for index, layer in enumerate(layers)
    ]
    return normflows.NormalizingFlow(None, blocks).forward_and_log_det


def _nflows(transforms: ModuleType, layers: Layers) -> Flow:
    class Conditioner(nn.Sequential):
        def forward(self, x: Tensor, context: None) -> Tensor:
            return super().forward(x)

    class Coupling(transforms.AffineCouplingTransform):
        def _scale_and_shift(self, both: Tensor) -> tuple[Tensor, Tensor]:
            shift, raw = both.chunk(2, 1)
            return bounded(raw).exp(), shift

    couplings = [
        Coupling(_moved_features(layers, index), lambda *_, layer=layer: Conditioner(*_network(layer, False)))
        for index, layer in enumerate(layers)
    ]
    return transforms.CompositeTransform(couplings).to(layers[0][0].device)


def _zuko(zuko: ModuleType, layers: Layers) -> Flow:
    affine, couplings = partial(zuko.transforms.MonotonicAffineTransform, slope=math.exp(-LOG_SCALE_BOUND)), []
    for index, layer in enumerate(layers):
        moved = _moved_features(layers, index)
        couplings.append(zuko.flows.GeneralCouplingTransform(len(moved), mask=~moved, univariate=affine))
        couplings[-1].hyper = _network(layer, True)
    return zuko.lazy.LazyComposedTransform(*couplings).to(layers[0][0].device)().call_and_ladj


def library_flows(layers: Layers) -> dict[str, Flow]:
    builders = {"normflows": _normflows, "nflows.transforms": _nflows, "zuko": _zuko}
    found = {name: peer_library(name) for name in builders}
    return {name.partition(".")[0]: builders[name](module, layers) for name, module in found.items() if module}
