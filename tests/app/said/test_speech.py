"""Speech as a track of the index, and as users search it."""

import json
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from fastapi.testclient import TestClient

import openvmr
from openvmr.encoders.voice import find_voices
from openvmr.encoders.whisper import load_transcriber
from openvmr.indexing.speech import speech_track
from openvmr.search import api
from openvmr.untrained.scorer import UntrainedScorer
from openvmr.video.sound import RATE, Sound
from openvmr.web.app import create_app
from openvmr.web.collection import Collection
from tests.app.conftest import skipped_without_the_hub
from tests.app.said.conftest import LINES

QUOTE = "of a symmetric matrix are all"
SRT = "1\n00:00:04,000 --> 00:00:06,500\n<i>Meet me at the</i>\nold lighthouse, Zoë.\n"


def said(path, sentence, **how):
    return [(round(one.start), round(one.end), one.text) for one in openvmr.find(path, sentence, **how).moments]


@pytest.mark.parametrize(("name", "late"), [("a.mp4", 0), ("a.mkv", 5), ("a.ts", 5), ("a.m4a", 0)])
def test_a_passage_comes_with_its_time_and_words(tones, talk, name, late):
    answer = openvmr.find(talk(f"talks/{name}", late=late).parent, QUOTE)
    assert [(one.source, one.text) for one in answer.moments] == [("said", LINES[800])]
    assert (answer.moments[0].start, answer.moments[0].end) == pytest.approx((10, 13), abs=0.25)
    assert (answer.present, answer.reason, answer.skipped) == (True, None, [])


def test_each_source_is_searched_and_indexed_only_if_asked(tones, talk, colours):
    video = talk("a.mp4")
    assert openvmr.find(video, "red", source="said").reason == "not in what was said"
    assert (colours.frames_embedded, tones.windows) == (0, 3)
    assert not openvmr.find(talk("b.mp4"), QUOTE, source="seen").present
    assert tones.windows == 3
    assert [(one.source, one.text) for one in openvmr.find(video, "red").moments] == [("seen", None)]
    with pytest.raises(openvmr.OpenVMRError, match="source is 'heard'"):
        openvmr.find(video, "red", source="heard")


def test_speech_is_added_to_an_index_and_follows_a_moved_file(tones, talk, colours, private_cache):
    video = talk("a.mp4")
    openvmr.find(video, "red", source="seen")
    embedded = colours.frames_embedded
    assert openvmr.index(video) == ([video], [])
    assert said(video.rename(video.with_name("b.mp4")), QUOTE) == [(10, 13, LINES[800])]
    assert (colours.frames_embedded, tones.windows) == (embedded, 3)
    assert {file.stat().st_mode & 0o077 for file in private_cache.glob("frame-index/speech/*")} == {0}


def test_an_interrupted_run_goes_on_and_a_damaged_entry_is_rebuilt(tones, talk, private_cache):
    video = talk("a.mp4", dict.fromkeys(range(0, 35, 5), 400) | {35: 800}, seconds=40)
    tones.fails_after, tones.error = 1, KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        openvmr.find(video, QUOTE)
    assert 0 < tones.windows < 8
    tones.fails_after = None
    assert (said(video, QUOTE), tones.windows) == ([(35, 38, LINES[800])], 8)
    (entry,) = private_cache.glob("frame-index/speech/*")
    entry.write_bytes(entry.read_bytes().replace(b"symmetric", b"symmetriq"))
    api._library.cache_clear()
    assert said(video, QUOTE) == [(35, 38, LINES[800])]


def test_speech_that_could_not_be_read_is_no_plain_no_and_is_tried_again(tones, talk, command):
    video, tones.fails_after = talk("a.mp4"), 0
    status, output, errors = command("find", video, QUOTE)
    assert (status, output.partition(" (")[0]) == (2, "Not in what could be read")
    assert "from 0:00:00 to 0:00:30: its speech could not be transcribed: could not download" in errors
    assert openvmr.find(video, "red").present
    assert openvmr.find(video, "green", source="seen").reason == "not in this video"
    tones.fails_after = None
    api._library.cache_clear()
    assert said(video, QUOTE) == [(10, 13, LINES[800])]


def test_a_sidecar_comes_first_and_its_changes_are_noticed(tones, talk):
    video, line = talk("a.mp4"), "Meet me at the old lighthouse, Zoë."
    sidecar = video.with_name("A.en.SRT")
    sidecar.write_text(SRT, encoding="utf-16", newline="\r\n")
    assert (said(video, "the old lighthouse zoe"), tones.windows) == ([(4, 6, line)], 0)
    sidecar.write_text(SRT.replace("lighthouse", "windmill"), encoding="utf-8")
    assert (said(video, '"old lighthouse"'), len(said(video, '"old windmill"'))) == ([], 1)
    sidecar.write_text(SRT, encoding="windows-1252")
    assert "is not UTF-8" in openvmr.find(video, QUOTE).skipped[0].cause
    sidecar.unlink()
    assert (said(video, QUOTE), tones.windows) == ([(10, 13, LINES[800])], 3)


def test_embedded_subtitles_are_read_with_transcription_off(tones, talk, tmp_path, command):
    (tmp_path / "cues.srt").write_text(SRT, encoding="utf-8")
    video = talk("a.mkv", cues=[tmp_path / "cues.srt"])
    assert said(video, "at the old lighthouse", transcribe=False) == [(4, 6, "Meet me at the old lighthouse, Zoë.")]
    assert command("find", talk("b.mp4"), QUOTE, "--said", "--no-transcribe")[1].startswith("There are no subtitles")
    assert tones.windows == 0


def test_a_stray_word_does_not_answer_for_the_picture(tones, talk):
    video = talk("a.mp4")
    for sentence in ("blue", "a blue car", "something blue", "a fence", "blue sky", 'a sign that says "blue"'):
        assert openvmr.find(video, sentence).reason == "not in this video", sentence
    for sentence, how in (("blue", {"source": "said"}), ('"blue"', {}), ("where does he mention blue", {})):
        assert said(video, sentence, **how) == [(20, 23, LINES[1200])], sentence
    assert said(video, "eigenvalues") == [(10, 13, LINES[800])]
    assert said(video, '"red"') == []


def test_speech_can_be_narrowed(tones, talk):
    video = talk("2024-05-31 10.00.00.mp4", {2: 800, 10: 400, 20: 800})
    assert [start for start, _, _ in said(video, QUOTE, top=None)] == [2, 20]
    assert openvmr.find(video, QUOTE, top=1).more
    assert said(video, QUOTE, after="10:00:15") == [(20, 23, LINES[800])]
    assert said(video, QUOTE, before="09:00") == said(video, QUOTE, without="eigenvalue") == []


def test_the_command_shows_the_words_and_saves_a_clip_of_sound(tones, talk, command, tmp_path):
    sound = talk("a.m4a")
    status, output, _ = command("find", sound, QUOTE, "--clips", tmp_path / "clips")
    assert status == 0 and "from what was said" in output and f'said: "{LINES[800]}"' in output
    clip = np.concatenate(list(Sound(*(tmp_path / "clips").iterdir())))
    assert len(clip) / RATE == pytest.approx(3, abs=0.25) and np.abs(clip).mean() > 0.25
    assert json.loads(command("find", sound, QUOTE, "--json")[1])["moments"][0]["source"] == "said"
    assert command("find", talk("a.mp4"), QUOTE, "--seen")[0] == 1


def test_the_server_searches_pictures_while_it_transcribes(tones, talk, colours, monkeypatch):
    began, gate, transcribe = threading.Event(), threading.Event(), tones.transcribe
    monkeypatch.setattr(tones, "transcribe", lambda windows: (began.set(), gate.wait(60), transcribe(windows))[2])
    collection = Collection(talk("a.mp4"), UntrainedScorer(colours), None, speech_track())
    client = TestClient(create_app(collection, "t"), base_url="http://127.0.0.1/t")

    def ask(q, **more):
        return client.get("/api/search", params={"q": q, **more}).json()

    try:
        assert began.wait(60) and ask("red")["present"]
        assert [ask(QUOTE)[field] for field in ("reason", "complete")] == ["not in what could be read", False]
    finally:
        gate.set()
        collection.wait()
    answer = ask(QUOTE, source="said")
    assert (answer["moments"][0]["text"], answer["complete"]) == (LINES[800], True)
    assert max(answer["timelines"][answer["moments"][0]["id"]]["scores"]) > 0.9
    assert not ask(QUOTE, source="seen")["present"]


def test_a_mute_video_and_a_silent_track_load_nothing(colour_video, talk):
    program = (
        "import sys, openvmr; print(openvmr.find(sys.argv[1:], 'hello', source='said').reason, "
        "{'ctranslate2', 'onnxruntime', 'tokenizers'} & set(sys.modules))"
    )
    files = colour_video("mute.mp4", 4), talk("silent.mp4", {})
    output = subprocess.run([sys.executable, "-c", program, *files], capture_output=True, text=True, env=os.environ)
    assert output.stdout == "nothing is said, and there are no subtitles set()\n", output.stderr


def test_real_speech_is_found_in_silence_and_written_down(shared):
    speech = next(iter(Sound(shared / "data/speech/1320-122612.opus")))[round(13.4 * RATE) : 23 * RATE]
    chord = sum(np.sin(np.arange(20 * RATE) * 2 * np.pi * pitch / RATE) for pitch in (262, 330, 392)) / 5
    sound = np.concatenate([chord, speech, np.zeros(5 * RATE)], dtype=np.float32)
    (voice,) = find_voices([sound[: 24 * RATE], sound[24 * RATE :]])
    try:
        ((*pieces,),) = load_transcriber().transcribe([voice.samples])
    except openvmr.OpenVMRError:
        with skipped_without_the_hub():
            openvmr.encoders.hub.fetch_model(load_transcriber().name)
        raise
    assert "strong and clear light in the forest" in " ".join(text for _, _, text in pieces)
    assert (voice.start + pieces[0][0], voice.start + pieces[-1][1]) == pytest.approx((20, 29.5), abs=1)
