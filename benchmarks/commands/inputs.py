"""Made-up inputs, each written once into the current folder. `size` is 0 for tiny, 1 for usual and 10 for large."""

import json
import random
import shutil
from functools import cache
from pathlib import Path

import numpy as np

import openvmr
from benchmarks.search.speed import write_busy_video
from openvmr.common.defaults import SAMPLE
from openvmr.encoders.paired import load_encoder
from openvmr.formats.stores.features import StoreWriter
from openvmr.untrained.fitting.things import THINGS

SCENES = ("an astronaut", "a cup of coffee", "a rocket", "a cat", "a cameraman", "galaxies")  # 6 s each.
_CLASSES = 10


def count(size: int, tiny: int, usual: int) -> int:
    return size * usual or tiny


@cache
def video(seconds: int) -> Path:
    return write_busy_video(Path(f"busy{seconds}.mp4"), seconds, (1280, 720), 25)


@cache
def folder(videos: int) -> Path:
    """Copies of the 36-second sample, indexed."""
    (path := Path(f"folder{videos}")).mkdir()
    for number in range(videos):
        shutil.copy2(SAMPLE, path / f"{number}.mp4")
    openvmr.index(path)
    return path


@cache
def own_labels(videos: int) -> tuple[Path, Path]:
    """A spreadsheet of the sample's scenes, a sentence for each video, and the extracted store."""
    sheet, store = Path(f"own{videos}.csv"), Path(f"own{videos}")
    rows = [f"{n}.mp4,{n % 6 * 6},{n % 6 * 6 + 6},{SCENES[n % 6]} in video {n}" for n in range(videos)]
    sheet.write_text("\n".join(["video,start,end,sentence", *rows]))
    openvmr.extract(folder(videos), store)
    return sheet, store


@cache
def own_model() -> Path:
    openvmr.train(*own_labels(6), "own-model", settings={"epochs": 1})
    return Path("own-model")


@cache
def dataset(videos: int) -> tuple[Path, Path]:
    """Five sentences for each video of 60 rows of 1,024 channels."""
    chance, noise = random.Random(videos), np.random.default_rng(videos)
    file, store, records = Path(f"dataset{videos}.jsonl"), StoreWriter(f"dataset{videos}", stride=2.0), []
    for number in range(videos):
        store.add(f"v{number}", noise.standard_normal((60, 1024), np.float32), 120.0)
        for start in chance.sample(range(90), 5):
            query = " and a ".join(chance.sample(THINGS, chance.randint(2, 5)))
            window = [start, start + chance.randint(4, 30)]
            records.append({"vid": f"v{number}", "query": query, "duration": 120, "relevant_windows": [window]})
    store.finish()
    file.write_text("\n".join(map(json.dumps, records)))
    return file, store.folder


@cache
def dataset_model() -> Path:
    openvmr.train(*dataset(20), "dataset-model", settings={"epochs": 1})
    return Path("dataset-model")


@cache
def predictions(videos: int) -> Path:
    chance, lines = random.Random(0), []
    for qid in range(5 * videos):
        windows = [[start, start + 20, 1 / (rank + 1)] for rank, start in enumerate(chance.sample(range(100), 10))]
        lines.append(json.dumps({"qid": qid, "pred_relevant_windows": windows, "pred_exist_score": chance.random()}))
    (file := Path(f"predictions{videos}.jsonl")).write_text("\n".join(lines))
    return file


@cache
def captioned(moments: int) -> tuple[Path, Path]:
    """Moments of six rows that lie near their sentence's embedding."""
    encoder, noise = load_encoder(), np.random.default_rng(0)
    sheet, store = Path(f"captioned{moments}.csv"), StoreWriter(f"captioned{moments}", stride=2.0, encoder=encoder.name)
    rows = ["video,start,end,sentence"]
    for number in range(moments):
        sentence = " near a ".join(random.Random(number).sample(THINGS, 2))
        look = 0.2 * encoder.embed_sentences([sentence]).numpy() + noise.normal(0, 0.03, 768)
        store.add(str(number), (look + noise.normal(0, 0.01, (6, 768))).astype(np.float16), 12.0)
        rows.append(f"{number},0,12,{sentence}")
    store.finish()
    sheet.write_text("\n".join(rows))
    return sheet, store.folder


@cache
def actions(videos: int) -> tuple[Path, Path]:
    """Five-minute videos of 600 rows of 512 channels, with an action every 15 seconds."""
    noise, rows = np.random.default_rng(videos), ["video,start,end,label"]
    sheet, store = Path(f"actions{videos}.csv"), StoreWriter(f"actions{videos}", stride=0.5)
    for number in range(videos):
        features = noise.standard_normal((600, 512), np.float32)
        for index, first in enumerate(range(0, 600, 30)):
            end, label = first + int(noise.integers(10, 25)), index % _CLASSES
            features[first:end, label::_CLASSES] += 1
            rows.append(f"v{number},{first / 2},{end / 2},class {label}")
        store.add(f"v{number}", features, 300.0)
    store.finish()
    sheet.write_text("\n".join(rows))
    return sheet, store.folder


@cache
def action_model() -> Path:
    openvmr.train_actions(*actions(10), "action-model", settings={"epochs": 5})
    return Path("action-model")


@cache
def detections(videos: int) -> Path:
    openvmr.predict_actions(action_model(), features=actions(videos)[1], out=f"detections{videos}.json")
    return Path(f"detections{videos}.json")
