"""Read a picture as a person would see it: upright, opaque, and in ordinary colours."""

import threading
import warnings
from pathlib import Path
from typing import IO, Any

import numpy as np

from openvmr.common.errors import OpenVMRError

LONGEST = 1024  # Pixels. No encoder looks closer.
MAX_PIXELS = 150_000_000  # A JPEG may have twice as many, since it is decoded at a fraction of its size.
SUFFIXES = (".avif", ".bmp", ".gif", ".heic", ".heif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "GIF", "BMP", "TIFF")  # Some of Pillow's others start programs.
_LIGHT = 230  # Of 255. A drawing this light would vanish on white.
_opening = threading.Lock()


def read_picture(source: Path | IO[bytes], name: str) -> np.ndarray:
    """(H, W, 3) uint8 RGB, scaled down to `LONGEST`. `name` is for errors."""
    from PIL import Image

    try:
        with _open(source) as image:
            image.draft(None, (LONGEST // 2, LONGEST // 2))
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return as_seen(image)
    except Image.DecompressionBombError:
        raise OpenVMRError(f"{name} is too large: the limit is {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise OpenVMRError(f"{name} is not a picture of a kind that can be read: {', '.join(_FORMATS)}") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise OpenVMRError(f"could not read {name}: {getattr(error, 'strerror', None) or error}") from error


def _open(source: Path | IO[bytes]) -> Any:
    """Reads only the header. Pillow refuses twice its limit, which as it comes is less than a phone's 200 million."""
    import pi_heif
    from PIL import Image

    with _opening, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        pi_heif.register_heif_opener()
        Image.init()
        usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
        try:
            return Image.open(source, formats=[one for one in _FORMATS if one in Image.OPEN])
        finally:
            Image.MAX_IMAGE_PIXELS = usual


def as_seen(image: Any) -> np.ndarray:
    """The same for a Pillow image, which is left as it is."""
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # Pillow would clip 16 bits of grey to white.
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((LONGEST, LONGEST))
    if image.mode == "RGBA":
        pixels = np.asarray(image)
        shown = pixels[pixels[..., 3] > 127, :3]
        behind = Image.new("RGBA", image.size, "black" if shown.size and shown.mean() > _LIGHT else "white")
        image = Image.alpha_composite(behind, image).convert("RGB")
    return np.asarray(image)
