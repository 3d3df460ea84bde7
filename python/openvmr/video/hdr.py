"""Show HDR pictures, which phones record by default, in ordinary colours. The constants are ITU-R BT.2100's.

FFmpeg's scaler can do this too, but takes seconds to start, for every video and every thumbnail.
"""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

_WHITE = 203  # Nits, by BT.2408.
_KNEE = 0.75  # The share of white above which light is squeezed into what is left.
_TABLE_SIDE = 41
_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32)


def _pq_nits(signal: np.ndarray) -> np.ndarray:
    power = signal ** (32 / 2523)
    return 10_000 * (np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)) ** (8192 / 1305)


def _hlg_nits(signal: np.ndarray) -> np.ndarray:
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return 1000 * scene * (scene @ _LUMINANCE)[..., None] ** 0.2


HDR_TRANSFERS: dict[int, Callable[[np.ndarray], np.ndarray]] = {16: _pq_nits, 18: _hlg_nits}  # By H.273's numbers.


def tone_map(pixels: np.ndarray, transfer: int) -> np.ndarray:
    """(..., 3) 16-bit BT.2020 RGB to uint8 BT.709 RGB."""
    light = np.maximum(HDR_TRANSFERS[transfer](pixels / np.float32(65535)) @ _TO_BT709.T / _WHITE, 0)
    peak = np.maximum(light.max(-1, keepdims=True), _KNEE)
    squeezed = 1 - (1 - _KNEE) ** 2 / (peak + 1 - 2 * _KNEE)
    return (255 * (light * squeezed / peak) ** (1 / 2.4)).round().astype(np.uint8)


def tone_map_filter(transfer: int, scratch: Path) -> str:
    """`tone_map` as an FFmpeg filter, for whole clips. Its table is written to the folder `scratch`."""
    grid = np.indices(3 * [_TABLE_SIDE]).reshape(3, -1)[::-1].T * (65535 / (_TABLE_SIDE - 1))  # Red changes fastest.
    table = scratch / "tone.cube"
    np.savetxt(table, tone_map(grid, transfer) / 255, "%.4f", header=f"LUT_3D_SIZE {_TABLE_SIDE}", comments="")
    return "lut3d=file=" + re.sub(r"[\\':]", r"\\\g<0>", str(table))
