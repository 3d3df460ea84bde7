"""`find`, `index` and `extract`."""

import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from openvmr.common.defaults import DEFAULT_ENCODER, DEFAULT_STRIDE, DEFAULT_THRESHOLD, DEFAULT_TOP
from openvmr.common.errors import OpenVMRError
from openvmr.encoders.paired import load_encoder
from openvmr.indexing.indexer import IndexedVideo, Indexer
from openvmr.scoring import Scorer
from openvmr.search.answer import Answer
from openvmr.search.library import Library, check_question
from openvmr.untrained import find_calibration
from openvmr.untrained.scorer import UntrainedScorer
from openvmr.video.files import Skipped, list_videos, my_share, stamp

PathLike = str | os.PathLike[str]


def find(
    path: PathLike | Sequence[PathLike],
    sentence: str,
    *,
    top: int = DEFAULT_TOP,
    threshold: float = DEFAULT_THRESHOLD,
    model: PathLike | None = None,
    encoder: str | None = None,
    stride: float | None = None,
) -> Answer:
    """Find the moments that a sentence describes in a video or a folder of videos, or learn that there are none.

    New and changed files are indexed first. Further calls reuse the loaded encoder and index.

    Args:
        top: the most moments to return.
        threshold: the probability above which the sentence counts as present.
        model: a folder that `train` wrote, to search with instead of the untrained scorer.
        encoder: a CLIP-like model's hub name or folder.
        stride: seconds of video per embedded frame.

    Raises:
        OpenVMRError: for bad arguments, a failed download, or if no video at all can be read.
    """
    check_question(sentence, top, threshold)
    videos, unlisted = list_videos(_as_list(path))
    library = _library(choose_scorer(model, encoder, stride), tuple(map(stamp, videos)), tuple(unlisted))
    return library.find(sentence, top, threshold)


def index(
    path: PathLike | Sequence[PathLike], *, encoder: str | None = None, stride: float | None = None
) -> tuple[list[Path], list[Skipped]]:
    """Embed videos ahead of time; under torchrun, this rank's share. Returns those indexed and those unreadable."""
    videos, skipped = list_videos(_as_list(path))
    return [video.video for video in _readable(_indexer(encoder, stride), videos, skipped)], skipped


def extract(
    path: PathLike, out: PathLike, *, encoder: str | None = None, stride: float | None = None
) -> tuple[list[Path], list[Skipped]]:
    """As `index`, and write the embeddings to the feature store `out`. A video's id is its path within `path`."""
    from openvmr.formats.stores.features import StoreWriter

    root = Path(path).expanduser()
    videos, skipped = list_videos([root])
    indexer, written = _indexer(encoder, stride), []
    store = StoreWriter(Path(out).expanduser(), stride=indexer.stride, encoder=indexer.encoder.name)
    for video in _readable(indexer, videos, skipped):
        vid = video.video.relative_to(root if root.is_dir() else root.parent).as_posix()
        store.add(vid, video.rows.numpy(), video.duration)
        written.append(video.video)
    store.finish()
    return written, skipped


def choose_scorer(model: PathLike | None, encoder: str | None, stride: float | None) -> Scorer:
    """The trained model in the folder `model`, else the untrained scorer. Either is kept until its files change."""
    if model is None:
        name = load_encoder(encoder or DEFAULT_ENCODER).name
        calibration = find_calibration(name)
        return _untrained(name, DEFAULT_STRIDE if stride is None else stride, calibration and stamp(calibration))
    if encoder is not None or stride is not None:
        raise OpenVMRError("a trained model brings its own encoder and stride; give neither together with it")
    folder = Path(model).expanduser().absolute()
    return _trained(folder, tuple(map(stamp, sorted(folder.glob("*")))))


@lru_cache(4)
def _untrained(encoder: str, stride: float, _stamp: object) -> Scorer:
    return UntrainedScorer(encoder, stride)


@lru_cache(4)
def _trained(folder: Path, _stamps: object) -> Scorer:
    from openvmr.grounding.scorer import load_scorer

    return load_scorer(folder)


@lru_cache(4)
def _library(scorer: Scorer, stamps: tuple[tuple[Path, object], ...], unlisted: tuple[Skipped, ...]) -> Library:
    return Library(scorer, [*unlisted, *_indexer(scorer.encoder, scorer.stride)([path for path, _ in stamps])])


def _indexer(encoder: str | None, stride: float | None) -> Indexer:
    return Indexer(load_encoder(encoder or DEFAULT_ENCODER), DEFAULT_STRIDE if stride is None else stride)


def _readable(indexer: Indexer, videos: list[Path], skipped: list[Skipped]) -> Iterator[IndexedVideo]:
    for result in indexer(my_share(videos)):
        if isinstance(result, Skipped):
            skipped.append(result)
        else:
            yield result


def _as_list(path: PathLike | Sequence[PathLike]) -> Sequence[PathLike]:
    return [path] if isinstance(path, str | os.PathLike) else path
