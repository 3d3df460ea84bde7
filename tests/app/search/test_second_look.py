"""The second look's decisions, caches and failures, with a stand-in for its model."""

import json
import threading

import pytest
import torch
from fastapi.testclient import TestClient

import openvmr
from openvmr.common.errors import OpenVMRError
from openvmr.indexing.cache import calibration_path
from openvmr.search import viewer
from openvmr.search.second_look import STRIKES, SecondLook
from openvmr.untrained.scorer import UntrainedScorer
from openvmr.web.app import create_app
from openvmr.web.collection import Collection


class Sceptic:
    """Says no to any "crash", and to the first `doubted` frames that it is shown. It says yes to the rest."""

    frame_size = 8

    def __init__(self):
        self.doubted = self.frames_seen = self.frames_read = 0

    def is_english(self, text):
        return "coche" not in text

    def see(self, pictures):
        self.frames_seen += 1
        return torch.full((1, 1, 1), 8.0 if self.frames_seen > self.doubted else -8.0)

    def read(self, tokens):
        self.frames_read += 1
        return tokens.float()

    def ask(self, seen, questions):
        return torch.cat([seen[:, 0].clamp(max=-8 if "crash" in question else 8) for question in questions], 1)


@pytest.fixture
def restart(colours, monkeypatch, tmp_path):
    """Forgets what is in memory, as a new process would."""

    def start():
        look = SecondLook("cpu")
        monkeypatch.setattr("openvmr.search.api.load_second_look", lambda device: look)
        return look

    monkeypatch.setattr(viewer, "fetch_model", lambda name: tmp_path)
    return start


@pytest.fixture
def model(restart, monkeypatch):
    stand_in = Sceptic()
    monkeypatch.setattr(viewer, "SmolVlm", lambda *_: stand_in)
    restart()
    return stand_in


@pytest.fixture
def video(colour_video):
    return colour_video("a.mp4", 30, {"red": [(10, 20)]})


@pytest.fixture
def eight_times(colour_video):
    return colour_video("b.mp4", 170, {"red": [(start, start + 8) for start in range(10, 170, 20)]}, rate=1)


def how(answer):
    return answer.present, answer.checked, answer.rejected_by, answer.reason


def test_the_answer_says_which_look_decided(model, video):
    assert how(openvmr.find(video, "a red car")) == (True, True, None, None)
    assert how(openvmr.find(video, "a red crash")) == (False, True, "second look", "not in this video")
    assert how(openvmr.find(video, "a red crash", quick=True)) == (True, False, None, None)


def test_a_clear_no_and_a_quick_search_show_the_model_nothing(model, video):
    assert how(openvmr.find(video, "blue")) == (False, False, "index", "not in this video")
    assert openvmr.find(video, "red", quick=True).why_unchecked == "a quick search was asked for"
    assert model.frames_seen == 0


def test_a_maybe_is_found_by_the_second_look(model, video):
    sentence = "red green blue yellow white"
    assert 0.1 < openvmr.find(video, sentence, quick=True).probability < 0.5
    assert [(moment.start, moment.end) for moment in openvmr.find(video, sentence).moments] == [(10, 20)]


def test_the_command_line(model, video, command):
    assert "after a second look" in command("find", video, "red")[1]
    status, text, _ = command("find", video, "red crash", "--quick")
    assert status == 0 and "from the index alone" in text
    status, text, _ = command("find", video, "red crash", "--json")
    assert (status, json.loads(text)["rejected_by"]) == (1, "second look")


@pytest.mark.parametrize("top", [1, 5])
def test_struck_moments_hide_no_later_one(model, eight_times, top):
    model.doubted = STRIKES - 1
    ranked = [moment.start for moment in openvmr.find(eight_times, "red", top=8, quick=True).moments]
    found = [moment.start for moment in openvmr.find(eight_times, "red", top=top).moments]
    assert sorted(found) == sorted(ranked[model.doubted :][:top])
    assert model.frames_seen == model.doubted + top


def test_the_cost_of_a_no_is_bounded_and_nothing_unseen_is_shown(model, eight_times):
    answer = openvmr.find(eight_times, "red crash", top=8)
    assert model.frames_seen == STRIKES
    assert len(answer.candidates) == 8 and max(moment.score for moment in answer.candidates) == answer.probability < 0.5


def test_a_frame_is_seen_once_until_its_file_changes(model, video, restart, colour_video, command):
    for sentence in ("a red car", "a red crash"):
        openvmr.find(video, sentence)
    assert (model.frames_seen, model.frames_read) == (1, 1)
    restart()
    assert openvmr.find(video, "a red bus").present
    assert (model.frames_seen, model.frames_read) == (1, 2)
    colour_video("a.mp4", 32, {"red": [(10, 20)]})
    openvmr.find(video, "a red bus")
    assert model.frames_seen == 2


def test_stored_frames_are_bounded_and_cleared(model, eight_times, private_cache, command, monkeypatch):
    monkeypatch.setattr(viewer, "STORED_FRAMES", 3)
    openvmr.find(eight_times, "red")
    assert len(list(private_cache.rglob("looks/*"))) == 3
    assert "1 indexed" in command("cache")[1]
    command("cache", "clear")
    assert not list(private_cache.rglob("looks/*"))


@pytest.mark.parametrize("failing", ["fetch_model", "Samples"])
def test_a_look_that_fails_leaves_the_index_s_answer_and_one_notice(model, eight_times, monkeypatch, caplog, failing):
    def fail(*_):
        raise OpenVMRError("it failed")

    monkeypatch.setattr(viewer, failing, fail)
    for sentence in ("red", "red crash"):
        answer = openvmr.find(eight_times, sentence)
        assert answer.moments == openvmr.find(eight_times, sentence, quick=True).moments
        assert not answer.checked and "could not be" in answer.why_unchecked
    assert caplog.text.count("it failed") == 1


def test_an_encoder_with_no_calibration_ranks_as_before(model, video):
    calibration_path("colours").unlink()
    answer = openvmr.find(video, "red crash")
    assert (answer.probability, answer.checked, answer.moments[0].start, model.frames_seen) == (None, False, 10, 0)


@pytest.mark.parametrize("words", ["汽车", "машина", "कार", "سيارة", "coche"])
def test_it_abstains_on_other_languages(model, video, words):
    answer = openvmr.find(video, f"red crash {words}")
    assert answer.present and answer.why_unchecked == "the second look reads only English"


def test_the_api_answers_quickly_while_a_second_look_runs(model, video, restart, colours):
    collection = Collection(video, UntrainedScorer(colours), restart())
    collection.wait()
    client = TestClient(create_app(collection, "token"), "http://127.0.0.1:8765/token")
    see, quick = model.see, []

    def see_and_search(pictures):
        other = threading.Thread(target=lambda: quick.append(client.get("/api/search?q=red+crash&quick=true").json()))
        other.start()
        other.join(20)
        return see(pictures)

    model.see = see_and_search
    assert client.get("/api/search?q=red+crash").json()["rejected_by"] == "second look"
    assert [(answer["present"], answer["checked"]) for answer in quick] == [(True, False)]


def test_a_whole_list_checks_only_its_best_moments_and_says_which(model, colour_video, command):
    path = colour_video("c.mp4", 300, {"red": [(start, start + 8) for start in range(10, 300, 20)]}, rate=1)
    model.doubted = 1
    moments = openvmr.find(path, "red", top=None).moments
    assert (len(moments), sum(moment.checked for moment in moments), model.frames_seen) == (14, 10, 11)
    assert command("find", path, "red", "--all")[1].count("(from the index alone)") == 4
    assert openvmr.find(path, "red").more
