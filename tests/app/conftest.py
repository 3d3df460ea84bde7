"""Colour videos, and a stand-in encoder that knows colours by name."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from torch.nn import functional as F

from openvmr.cli import main
from openvmr.common.defaults import LOOK_MODEL
from openvmr.common.errors import OpenVMRError
from openvmr.encoders.hub import fetch_model
from openvmr.encoders.paired import load_encoder, register_encoder
from openvmr.encoders.wording import as_captions
from openvmr.indexing.cache import calibration_path
from openvmr.indexing.frames import FrameTrack
from openvmr.indexing.indexer import index_videos
from openvmr.search.second_look import load_second_look

# Of version 1. Its logit is ten times the peak cosine, less five.
COLOUR_CALIBRATION = Path(__file__).parent / "untrained" / "colours-v1.safetensors"

PALETTE = {
    "grey": (128, 128, 128),
    "red": (220, 30, 30),
    "green": (30, 200, 30),
    "blue": (30, 30, 220),
    "yellow": (230, 230, 30),
    "white": (250, 250, 250),
}


class Colours:
    """A frame is the palette colour nearest to its mean, and a sentence the colours that it names."""

    revision = "1"
    frame_size = 32

    def __init__(self, name="colours"):
        self.name = name
        self.frames_embedded = 0

    def embed_frames(self, frames):
        self.frames_embedded += len(frames)
        distances = torch.cdist(frames.float().mean((1, 2)), torch.tensor(list(PALETTE.values())).float())
        return F.normalize(F.pad((-distances / 20).softmax(1), (0, 1)))

    def embed_sentences(self, sentences):
        words = [" ".join(as_captions(sentence)).split() for sentence in sentences]
        named = torch.tensor([[float(colour in some) for colour in PALETTE] for some in words])
        return F.normalize(F.pad(named, (0, 1), value=1e-3))


def indexed(encoder, videos, progress=None):
    return list(index_videos(videos, [FrameTrack(encoder)], progress))


def write_colour_video(file, seconds, spans=(), *, rate=5, codec="libx264", format=None, times=None, options=None):
    """Grey but for `spans`, such as {"red": [(5, 15)]}. With `times`, frames are written at those seconds alone."""
    with av.open(file, "w", format, container_options=options) as container:
        stream = container.add_stream(codec, rate, {"g": "25", "threads": "1"})
        stream.codec_context.width, stream.codec_context.height = 64, 48
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for tick in range(round(seconds * rate)) if times is None else [round(time * rate) for time in times]:
            shown = [name for name in spans for start, end in spans[name] if start <= tick / rate < end]
            frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), PALETTE[(*shown, "grey")[0]], np.uint8), "rgb24")
            frame.pts = tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("OPENVMR_CACHE", str(folder))
    return folder


@pytest.fixture(autouse=True)
def no_second_look(monkeypatch):
    """Searches answer from the index, unless a test asks for `real_look` or brings a stand-in."""
    monkeypatch.setattr("openvmr.search.api.load_second_look", lambda device: None)


@pytest.fixture
def real_look(no_second_look, monkeypatch):
    """Searches take their second look with the downloaded model. Gives its folder, or skips."""
    monkeypatch.setattr("openvmr.search.api.load_second_look", load_second_look)
    with skipped_without_the_hub():
        return fetch_model(LOOK_MODEL)


@pytest.fixture
def colours(private_cache, monkeypatch):
    """The stand-in, calibrated, registered as "colours", and the default encoder of searches."""
    encoder = Colours()
    register_encoder(encoder)
    shutil.copy(COLOUR_CALIBRATION, calibration_path(encoder.name))
    monkeypatch.setattr("openvmr.encoders.paired.DEFAULT_ENCODER", encoder.name)
    return encoder


@pytest.fixture
def colour_video(tmp_path):
    """`colour_video("a.mp4", 30, {"red": [(5, 15)]})` writes it under tmp_path and returns its path."""

    def write(name, seconds, spans=(), **how):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            write_colour_video(file, seconds, spans, **how)
        return path

    return write


@contextmanager
def skipped_without_the_hub():
    """Skips only if the hub cannot be reached or withholds the model. Any other failure of a download is ours."""
    try:
        yield
    except OpenVMRError as error:
        if not isinstance(error.__cause__, LocalEntryNotFoundError | HfHubHTTPError):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def pretrained():
    """Loads a real encoder by name, or skips."""

    def load(name):
        encoder = load_encoder(name)
        with skipped_without_the_hub():
            assert encoder.revision
        return encoder

    return load


@pytest.fixture(scope="session")
def siglip(pretrained):
    return pretrained("google/siglip2-base-patch16-224")


@pytest.fixture
def command(capsys):
    """Runs `openvmr ...` in this process, and returns its exit status, output and errors."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
