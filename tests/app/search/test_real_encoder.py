"""The downloaded encoders. These skip where they cannot be fetched."""

import itertools
import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

import openvmr
from benchmarks.search.accuracy import real_footage
from openvmr.common.defaults import SAMPLE
from openvmr.common.device import choose_runtime
from openvmr.encoders.hub import fetch_model
from openvmr.encoders.paired import PretrainedEncoder
from openvmr.untrained.matcher import load_matcher
from openvmr.video.cutting import frame_at
from openvmr.video.sampling import Samples
from tests.app.conftest import indexed


@pytest.fixture(scope="module")
def module_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def index_once(private_cache, module_cache, monkeypatch):
    monkeypatch.setenv("OPENVMR_CACHE", str(module_cache))


@torch.no_grad()
def test_embeddings_equal_those_of_transformers(siglip):
    from transformers import AutoModel, AutoProcessor

    folder = fetch_model(siglip.name)
    model, processor = AutoModel.from_pretrained(folder), AutoProcessor.from_pretrained(folder)
    sentences = ["a red car drives past", "café, 2 naïve 猫 🚗", "zq" * 200]
    tokens = processor.tokenizer(sentences, padding="max_length", max_length=64, truncation=True, return_tensors="pt")
    expected = model.get_text_features(**tokens).pooler_output
    floats, int8 = (PretrainedEncoder(siglip.name, choose_runtime("cpu")._replace(int8=on)) for on in (False, True))
    assert F.cosine_similarity(floats.embed_sentences(sentences), expected).min() > 0.999
    assert F.cosine_similarity(int8.embed_sentences(sentences), expected).min() > 0.999

    frames = list(Samples(SAMPLE, 18.0, siglip.frame_size))
    pixels = processor.image_processor([Image.fromarray(frame) for frame in frames], return_tensors="pt")
    expected = model.get_image_features(**pixels).pooler_output
    stacked = torch.from_numpy(np.stack(frames))
    assert F.cosine_similarity(floats.embed_frames(stacked), expected).min() > 0.999
    assert F.cosine_similarity(int8.embed_frames(stacked), expected).min() > 0.995
    assert int8.revision == floats.revision  # So an index made in either serves both.


def test_the_demo_finds_one_thing_and_rejects_another(siglip, command):
    status, text, _ = command("demo")
    assert status == 0
    assert text.index("Found 1 moment") < text.index("0:00:12 - 0:00:18") < text.index("Not in this video")


@pytest.mark.parametrize(
    ("query", "start"), [("astronaut", 0), ("COFFEE", 6), ("Is there a cat?", 18), ("galaxies", 30)]
)
def test_short_queries_are_found_in_the_sample(siglip, query, start):
    assert [(moment.start, moment.end) for moment in openvmr.find(SAMPLE, query).moments] == [(start, start + 6)]


def test_an_indexed_video_is_searched_offline_and_without_transformers(siglip):
    openvmr.index(SAMPLE)
    program = (
        f"import sys, openvmr; assert openvmr.find({str(SAMPLE)!r}, 'a cat', quick=True).present;"
        "assert 'transformers' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program], env=os.environ | {"HF_HUB_OFFLINE": "1"}).returncode == 0


def test_the_red_car(siglip, shared):
    video = shared / "data/videos/cc_by/car-detection.mp4"
    (moment,) = openvmr.find(video, "a red car drives past").moments
    assert (moment.start, moment.end) == pytest.approx((15, 19), abs=2)
    assert openvmr.find(video, "a dog catches a frisbee").reason == "not in this video"


def test_queries_as_people_type_them(siglip, shared):
    figures = real_footage(shared / "data/videos/cc_by", "held-out")
    assert figures["decided rightly"] >= 90
    assert figures["R1@0.5"] >= 70


def test_another_encoder_ranks_without_a_probability(pretrained):
    other = pretrained("google/siglip-base-patch16-224")
    answer = openvmr.find(SAMPLE, "a cup of coffee", encoder=other.name, stride=6)
    assert answer.probability is None
    assert (answer.moments[0].start, answer.moments[0].end) == (6, 12)


def test_the_default_encoder_in_a_folder_keeps_its_calibration(siglip):
    answer = openvmr.find(SAMPLE, "a cup of coffee", encoder=str(fetch_model(siglip.name)), stride=12)
    assert answer.present


@pytest.mark.parametrize("seed", range(20))
def test_brief_and_returning_scenes_are_found_exactly(siglip, seed):
    (sample,) = indexed(siglip, [SAMPLE])
    frames = sample.frames.rows
    rng, shots = random.Random(seed), [2]
    while len(shots) < 9:
        shots.append(rng.choice([scene for scene in (1, 2, 3, 5) if scene != shots[-1]]))
    lengths = [rng.choice([2, 3, 6]) for _ in shots]
    rows = [frames[3 * scene + row % 3] for scene, length in zip(shots, lengths, strict=True) for row in range(length)]
    edges, matcher = [0, *itertools.accumulate(lengths)], load_matcher(siglip)
    reel = matcher.prepare([torch.stack(rows)], [2.0])
    for scene, query in {1: "a cup of coffee", 2: "a rocket", 3: "a cat", 5: "galaxies"}.items():
        match = matcher.match(reel, siglip.embed_sentences([query])[0], 10)
        expected = [edges[place : place + 2] for place, shot in enumerate(shots) if shot == scene]
        if expected:
            assert sorted(match.spans[match.logits > 0].tolist()) == expected
        else:  # A rocket against the night sky is a toss-up for "galaxies", which is left to the second look.
            assert match.presence.sigmoid() < 0.6


def test_each_visit_and_each_gap_is_a_moment_of_its_own(siglip, shared):
    video = shared / "data/videos/cc_by/one-by-one-person-detection.mp4"
    visits = [(6, 20), (23, 45), (50, 70), (74.5, 87), (92, 120), (123.5, 137)]
    found = sorted((one.start, one.end) for one in openvmr.find(video, "a person", top=20, quick=True).moments)
    assert found == [pytest.approx(visit, abs=2) for visit in visits]
    empty = openvmr.find(video, "an empty room", top=20, quick=True).moments
    gaps = [(before[1] + after[0]) / 2 for before, after in itertools.pairwise([(0, 0), *visits, (139.4, 139.4)])]
    assert all(any(one.start < gap < one.end for one in empty) for gap in gaps)
    assert max(one.end - one.start for one in empty) <= 10


@pytest.mark.parametrize("sentence", ["一只猫", "猫がいる", "кошка", "एक बिल्ली", "قطة"])
def test_a_sentence_is_found_in_other_languages(siglip, sentence):
    assert [(one.start, one.end) for one in openvmr.find(SAMPLE, sentence, quick=True).moments] == [(18, 24)]


def test_the_second_look_rejects_a_near_miss_and_no_language(siglip, real_look):
    assert openvmr.find(SAMPLE, "a cat").checked
    assert openvmr.find(SAMPLE, "a cat wearing a hat", quick=True).present
    assert openvmr.find(SAMPLE, "a cat wearing a hat").rejected_by == "second look"
    for sentence in ("un gato", "eine Katze", "一只猫"):
        answer = openvmr.find(SAMPLE, sentence)
        assert answer.present and answer.why_unchecked == "the second look reads only English"


def test_a_photo_finds_its_scene_and_a_photo_of_something_else_is_not_here(siglip, shared):
    cars = shared / "data/videos/cc_by/car-detection.mp4"
    cat = frame_at(SAMPLE, 20, 500)[30:-30, 60:][:, ::-1]
    assert [(one.video, one.start) for one in openvmr.find([cars, SAMPLE], like=[cat]).moments] == [(SAMPLE, 18)]
    assert openvmr.find(cars, like=[cat]).reason == "not in this video"

    def shown(sentence):
        moments = openvmr.find(cars, sentence, quick=True).moments
        return [time for time in (7, 17, 27) if any(one.start < time < one.end for one in moments)]

    assert (shown("a red car or a white car"), shown("a car but not a red car")) == ([7, 17, 27], [7, 27])
