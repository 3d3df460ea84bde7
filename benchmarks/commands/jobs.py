"""Each job gives, for a size, what its input is, the command's arguments, and the Python call that does the same."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fastapi.testclient import TestClient

import openvmr
from benchmarks.commands import inputs
from benchmarks.commands.inputs import count
from openvmr.search.api import choose_scorer
from openvmr.web.app import create_app
from openvmr.web.collection import Collection

OUT = "out"  # Removed before each run.
_takes = itertools.count()


class Work(NamedTuple):
    about: str
    arguments: list[object] | None
    call: Callable[[], object]
    unindexed: Path | None = None  # A video whose index must not be reused.


def _new_sentence() -> str:
    return f"a cat, take {next(_takes)}"


def index(size: int) -> Work:
    video = inputs.video(seconds := count(size, 4, 60))
    return Work(f"{seconds} s of 720p", ["index", video], lambda: openvmr.index(video), video)


def find(size: int, model: Path | None = None) -> Work:
    folder = inputs.folder(videos := count(size, 1, 100))
    arguments = ["find", folder, "a cat", "--quick", *(["--model", model] if model else [])]
    return Work(
        f"{videos} indexed videos", arguments, lambda: openvmr.find(folder, _new_sentence(), quick=True, model=model)
    )


def find_model(size: int) -> Work:
    return find(size, inputs.own_model())


def serve(size: int) -> Work:
    """A search through the page's API, without the socket."""
    collection = Collection(inputs.folder(videos := count(size, 1, 100)), choose_scorer(None, None, None))
    collection.wait()
    client = TestClient(create_app(collection, "token"), "http://127.0.0.1/token")
    return Work(
        f"{videos} indexed videos",
        None,
        lambda: client.get("/api/search", params={"q": _new_sentence()}).raise_for_status(),
    )


def cut_clips(size: int) -> Work:
    moment = openvmr.Moment(inputs.video(600), 301.0, 301.0 + (seconds := count(size, 1, 10)), 1.0)
    return Work(f"{seconds} s of 720p", None, lambda: openvmr.cut_clips([moment], OUT))


def extract(size: int) -> Work:
    folder = inputs.folder(videos := count(size, 1, 100))
    return Work(f"{videos} indexed videos", ["extract", folder, "--out", OUT], lambda: openvmr.extract(folder, OUT))


def calibrate(size: int) -> Work:
    sheet, store = inputs.captioned(moments := count(size, 20, 100))
    arguments = ["calibrate", "--annotations", sheet, "--features", store, "--out", f"{OUT}/c"]
    return Work(f"{moments} moments", arguments, lambda: openvmr.calibrate(sheet, store, out=f"{OUT}/c"))


def _training(about: str, file: Path, store: Path, *command: str) -> Work:
    arguments = [*command, "train", "--train", file, "--features", store, "--out", OUT, "--set", "epochs=3"]
    train = openvmr.train_actions if command else openvmr.train
    return Work(about, arguments, lambda: train(file, store, OUT, settings={"epochs": 3}))


def train_extracted(size: int) -> Work:
    return _training(f"{(videos := count(size, 6, 100))} sentences", *inputs.own_labels(videos))


def train(size: int) -> Work:
    return _training(f"{5 * (videos := count(size, 4, 400))} sentences", *inputs.dataset(videos))


def _predicting(about: str, file: Path, store: Path, model: Path | None) -> Work:
    arguments = ["predict", "--annotations", file, "--features", store, "--out", f"{OUT}/p"]
    arguments += ["--model", model] if model else []
    return Work(about, arguments, lambda: openvmr.predict(file, store, f"{OUT}/p", model=model))


def predict_untrained(size: int) -> Work:
    return _predicting(f"{(videos := count(size, 6, 100))} sentences", *inputs.own_labels(videos), None)


def predict(size: int) -> Work:
    videos = count(size, 4, 400)
    return _predicting(f"{5 * videos} sentences", *inputs.dataset(videos), inputs.dataset_model())


def evaluate(size: int) -> Work:
    file, found = inputs.dataset(videos := count(size, 4, 400))[0], inputs.predictions(videos)
    arguments = ["evaluate", "--annotations", file, "--predictions", found]
    return Work(f"{5 * videos} rows", arguments, lambda: openvmr.evaluate(file, found))


def open_set(size: int) -> Work:
    (file, store), model = inputs.dataset(videos := count(size, 4, 400)), inputs.dataset_model()
    others = inputs.dataset(videos + 1)[0]
    arguments = ["open-set", "--model", model, "--annotations", file, "--features", store, "--others", others]
    return Work(f"{10 * videos + 5} sentences", arguments, lambda: openvmr.open_set(model, file, store, others))


def actions_train(size: int) -> Work:
    return _training(f"{(videos := count(size, 2, 24))} videos", *inputs.actions(videos), "actions")


def actions_predict(size: int) -> Work:
    store, model = inputs.actions(videos := count(size, 2, 24))[1], inputs.action_model()
    arguments = ["actions", "predict", "--model", model, "--features", store, "--out", f"{OUT}/d"]
    return Work(f"{videos} videos", arguments, lambda: openvmr.predict_actions(model, features=store, out=f"{OUT}/d"))


def actions_evaluate(size: int) -> Work:
    sheet, known = inputs.actions(videos := count(size, 2, 24))[0], inputs.action_model() / "known.json"
    found = inputs.detections(videos)
    arguments = ["actions", "evaluate", "--annotations", sheet, "--predictions", found, "--known", known]
    return Work(f"{videos} videos", arguments, lambda: openvmr.evaluate_actions(sheet, found, known))


JOBS = {
    job.__name__: job
    for job in (
        *(index, find, find_model, serve, cut_clips, extract, calibrate),
        *(train_extracted, train, predict_untrained, predict, evaluate, open_set),
        *(actions_train, actions_predict, actions_evaluate),
    )
}
