import threading

import pytest

from openvmr.untrained.scorer import UntrainedScorer
from openvmr.web.collection import Collection


@pytest.fixture
def folder(colour_video, tmp_path):
    colour_video("videos/street.mp4", 60, {"red": [(10, 20), (40, 46)]})
    colour_video("videos/old/tape.avi", 60, {"green": [(30, 38)]}, codec="mpeg4")
    colour_video("videos/<img src=x onerror=document.title=1>.mp4", 10, {"yellow": [(2, 8)]})
    (tmp_path / "videos" / "<b>broken.mp4").write_text("not a video")
    (tmp_path / "videos" / "notes.txt").write_text("private")
    return tmp_path / "videos"


@pytest.fixture
def gate(colours, monkeypatch):
    """Indexing waits at each batch of frames until this is set."""
    opened, embed = threading.Event(), colours.embed_frames
    monkeypatch.setattr(colours, "embed_frames", lambda frames: opened.wait(60) and embed(frames))
    return opened


@pytest.fixture
def unindexed(folder, gate, colours):
    collection = Collection(folder, UntrainedScorer(colours))
    yield collection
    gate.set()
    collection.wait()


@pytest.fixture
def collection(unindexed, gate):
    gate.set()
    unindexed.wait()
    return unindexed
