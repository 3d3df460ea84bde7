"""Photos as people have them."""

import io

import numpy as np
import pytest
from PIL import Image

from openvmr.common.errors import OpenVMRError
from openvmr.formats import pictures
from openvmr.formats.pictures import read_picture

CLEAN = np.zeros((32, 64, 3), np.uint8)
CLEAN[:16, :32], CLEAN[16:] = (200, 30, 30), (255, 255, 255)


def saved(image, kind, **how):
    image.save(file := io.BytesIO(), kind, **how)
    return file.getvalue()


def read(data):
    return read_picture(io.BytesIO(data), "it").astype(int)


def test_each_way_of_saving_gives_the_same_picture():
    clean, exif = Image.fromarray(CLEAN), Image.Exif()
    exif[0x0112] = 6
    cut_out = np.dstack([CLEAN, np.full((32, 64), 255, np.uint8)])
    cut_out[16:] = 0
    for data in (
        saved(clean.rotate(90, expand=True), "JPEG", exif=exif, quality=98, subsampling=0),
        saved(clean.convert("CMYK"), "JPEG", quality=98),
        saved(Image.fromarray(cut_out), "PNG"),
        saved(Image.fromarray(cut_out).quantize(), "PNG"),
        saved(clean, "WEBP", lossless=True),
        saved(clean, "GIF"),
    ):
        assert abs(read(data) - CLEAN).mean() < 3
    assert (read(saved(Image.fromarray(np.full((4, 4), 0x8000, np.uint16)), "PNG")) == 128).all()


def test_a_huge_jpeg_is_read_small_and_other_huge_pictures_are_refused(monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PIXELS", 5_000_000)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 3_000_000)
    huge = Image.new("L", (4200, 2100))
    assert read(saved(huge, "JPEG")).shape == (512, 1024, 3)
    with pytest.raises(OpenVMRError, match="it is too large: the limit is 5,000,000 pixels"):
        read(saved(huge, "BMP"))
    assert Image.MAX_IMAGE_PIXELS == 3_000_000


@pytest.mark.parametrize("data", [b"", b"words", b"\xff\xd8\xff", saved(Image.fromarray(CLEAN), "JPEG")[:-40]])
def test_what_is_no_whole_picture_is_named(data):
    with pytest.raises(OpenVMRError, match=r"it is not a picture|could not read it"):
        read(data)
