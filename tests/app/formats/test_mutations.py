"""Whatever is done to a file, its reader gives usable values or an OpenVMRError."""

import json
import random
import re
from contextlib import suppress

import pytest

from openvmr import OpenVMRError
from openvmr.formats.annotations.actions import read_actions, read_known
from openvmr.formats.annotations.moments import read_annotations, read_durations
from openvmr.formats.detections import read_detections
from openvmr.formats.predictions import read_predictions
from openvmr.formats.stores.features import read_store_info
from openvmr.formats.stores.word_vectors import read_word_vectors


def moments(path):
    return [(row.query, row.duration, row.windows) for row in read_annotations(path)]


def actions(path):
    return [(video.actions, video.duration) for video in read_actions(path, "test").values()]


def durations(path):
    return list(read_durations(path).values())


def predictions(path):
    return [(found.windows, found.presence) for found in read_predictions(path)]


def detections(path):
    return [list(found) for found in read_detections(path, ["x"]).values()]


def store(path):
    info = read_store_info(path.replace(path.with_name("store.json")).parent)
    return info.stride, info.window, list(info.durations.values())


def vectors(path):
    return read_word_vectors(path, {"dog"})[1].astype("float16").tolist()


SAMPLES = [
    (moments, 'video,start,end,sentence,video duration\na,1.5,0:01:15,"a, b",90\nb,absent,,c,\n'),
    (moments, "A 2.5 7.0##a towel.\nB 1 2##a dog\n"),
    (moments, '{"qid": 7, "query": "a", "vid": "x", "duration": 150, "relevant_windows": [[4, 10]]}\n' * 2),
    (moments, '{"s": {"fps": 29.4, "num_frames": 2940, "timestamps": [[147, 294]], "sentences": ["a"]}}'),
    (moments, '{"A": {"duration": 30, "sts": [{"id": 1, "sentence": "a", "timestamp": [1, 2], "no_answer": false}]}}'),
    (durations, "id;length\nA;16,5\nB;1:15\n"),
    (durations, '{"A": 3, "B": {"duration": 4.5}}'),
    (predictions, '{"qid": 7, "vid": "x", "pred_relevant_windows": [[4, 9, 0.9]], "pred_exist_score": 0.8}'),
    (actions, "video,start,end,label,subset\na,1.5,75,x,test\nb,none,,,test\n"),
    (actions, '{"database": {"a": {"duration": 9, "annotations": [{"label": "x", "segment": [1, 2]}]}}}'),
    (actions, "a 1.5 75.0\nb 3 4\n"),
    (read_known, '["cut", "stir"]'),
    (read_known, "1 cut\n2 stir\n"),
    (detections, '{"results": {"a": [{"label": "x", "segment": [1, 2], "score": 0.5, "unknown": true}]}}'),
    (store, '{"version": 1, "stride": 2, "window": 4, "encoder": "e", "durations": {"a": 9}}'),
    (vectors, "the 0.1 2\ndog 3 4\n"),
]
PIECES = [
    *(
        "",
        "null",
        "true",
        "[]",
        "{}",
        '""',
        '"x"',
        '"\\ud83d"',
        "NaN",
        "-Infinity",
        "1e999",
        "1e30",
        "1e-320",
        "-1",
        "0",
    ),
    *("9" * 400, "9" * 5000, "[" * 2000, '"', ",", ";", ":", "##", "\n", "\r", " ", "\ufeff", "\0", "²", "1,234"),
]


@pytest.mark.parametrize(("read", "sample"), SAMPLES, ids=range(len(SAMPLES)))
def test_mutated_files(tmp_path, read, sample):
    path, draw = tmp_path / "file.txt", random.Random(0)
    path.write_text(sample)
    assert read(path)
    for _ in range(200):
        tokens = re.findall(r'\[[^][]*\]|"\w*"|[\w.]+|.' if draw.random() < 0.3 else r'"\w*"|[\w.]+|.', sample, re.S)
        for _ in range(draw.choice((1, 1, 2))):
            tokens[draw.randrange(len(tokens))] = draw.choice(PIECES)
        path.write_bytes("".join(tokens).encode())
        with suppress(OpenVMRError):
            json.dumps(read(path), allow_nan=False, ensure_ascii=False).encode()
