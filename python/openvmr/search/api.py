"""`find`, and the choice of its scorer and second look."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from openvmr.common.defaults import DEFAULT_THRESHOLD, DEFAULT_TOP
from openvmr.common.errors import OpenVMRError
from openvmr.common.paths import Paths, as_paths
from openvmr.encoders.paired import load_encoder
from openvmr.indexing.speech import speech_track
from openvmr.scoring import Scorer
from openvmr.search.answer import SAID, SEEN, Answer
from openvmr.search.library import Library, check_question
from openvmr.search.narrowing import Like, Narrowing
from openvmr.search.period import When
from openvmr.search.second_look import SecondLook, load_second_look
from openvmr.untrained.calibration import find_calibration
from openvmr.untrained.scorer import UntrainedScorer
from openvmr.video.files import stamp

_library = lru_cache(4)(Library)


def find(
    path: Paths,
    sentence: str = "",
    *,
    like: Sequence[Like] | Like = (),
    without: Sequence[str] | str = (),
    after: When | None = None,
    before: When | None = None,
    top: int | None = DEFAULT_TOP,
    threshold: float = DEFAULT_THRESHOLD,
    quick: bool = False,
    source: str | None = None,
    transcribe: bool = True,
    model: str | Path | None = None,
    encoder: str | None = None,
    stride: float | None = None,
    device: str = "auto",
) -> Answer:
    """Find the moments that a sentence describes in a video or a folder of videos, or learn that there are none.

    New and changed files are indexed first. Further calls reuse the loaded encoder and index.

    Args:
        like: pictures, and pairs of a video and a time in seconds. The moments must look like these, and the
            sentence is then optional.
        without: leave out the moments that show any of these sentences.
        after, before: by the time of recording; each is a date, a date and time, or a time of day.
        top: the most moments to return, or None for every likely one in order of time.
        threshold: the probability above which the sentence counts as present.
        quick: answer from the index alone, with no second look.
        source: "seen" for only the pictures, or "said" for only speech and subtitles. The other is not indexed.
        transcribe: whether to transcribe a file that has no subtitles.
        model: a folder that `train` wrote, to search with instead of the untrained scorer.
        encoder: a CLIP-like model's hub name or folder.
        stride: seconds of video per embedded frame.
        device: where models run, such as `cpu` or `cuda:1`.

    Raises:
        OpenVMRError: for bad arguments, a failed download, or if no video at all can be read.
    """
    check_question(top, threshold)
    narrowing = Narrowing.of(like, without, after, before, source)
    narrowing.check(sentence, trained=model is not None)
    scorer = None if source == SAID else choose_scorer(model, encoder, stride, device)
    speech = None if narrowing.source == SEEN else speech_track(transcribe, device)
    library = _library(tuple(as_paths(path)), scorer, choose_look(model, device), speech)
    with library.lock:
        library.index.add(library.index.refresh())
    return library.find(sentence, top, threshold, quick, narrowing)


def choose_look(model: str | Path | None, device: str = "auto") -> SecondLook | None:
    """A trained model's probabilities are fitted to its own footage, so it answers alone."""
    return load_second_look(device) if model is None else None


def choose_scorer(model: str | Path | None, encoder: str | None, stride: float | None, device: str = "auto") -> Scorer:
    """The trained model in the folder `model`, else the untrained scorer. Either is kept until its files change."""
    if model is None:
        name = load_encoder(encoder, device).name
        calibration = find_calibration(name)
        return _untrained(name, stride, device, (calibration, calibration and stamp(calibration)))
    if encoder is not None or stride is not None:
        raise OpenVMRError("a trained model brings its own encoder and stride; give neither together with it")
    folder = Path(model).expanduser().absolute()
    return _trained(folder, device, tuple(map(stamp, sorted(folder.glob("*")))))


@lru_cache(4)
def _untrained(encoder: str, stride: float | None, device: str, _stamp: object) -> Scorer:
    return UntrainedScorer(load_encoder(encoder, device), stride)


@lru_cache(4)
def _trained(folder: Path, device: str, _stamps: object) -> Scorer:
    from openvmr.grounding.scorer import load_scorer

    return load_scorer(folder, device=device)
