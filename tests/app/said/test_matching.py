"""Reading subtitles and questions, and matching words."""

import random

import pytest

from openvmr.formats.subtitles import sidecars, spoken
from openvmr.indexing.passages import meanings, passages, words_of
from openvmr.indexing.transcripts import Speech
from openvmr.said.concordance import Concordance
from openvmr.said.matcher import Transcripts
from openvmr.said.question import Question
from openvmr.video.sound import parse_subtitles
from tests.app.conftest import skipped_without_the_hub


def ready(*videos):
    tracks = []
    for lines in videos:
        pieces = [(4.0 * index, 4.0 * index + 4, line) for index, line in enumerate(lines)]
        spans = passages(pieces)
        vectors = meanings([words_of(pieces[first:end]) for first, end in spans], "cpu")
        tracks.append(Speech(pieces, "subtitles", passages=spans, vectors=vectors))
    transcripts = Transcripts(tracks, "cpu")
    return lambda sentence: [
        (one.video, one.start, one.end) for one in transcripts.rank(sentence, 5) if one.score > 0.5
    ]


def test_wording_forgives_a_misheard_word_and_quotes_do_not(tones):
    find = ready(
        ["The progress of Hakae, who led", "the advance, became more watchful."],
        ["Don't cry! 我们明天去北京", "2 more"],
    )
    assert find("the progress of Hawkeye who led the advance") == [(0, 0, 8)]
    assert find('"the progress of Hawkeye who led the advance"') == []
    assert find("\u201cWHO LED the advance\u201d") == find('"hakae" and "watchful"') == [(0, 0, 8)]
    assert find('"advance led"') == find('"watch"') == find('"watchful don\'t cry"') == find("?.. -") == []
    assert find("don\u2019t cry") == find("去北京") == [(1, 0, 4)]
    assert find('"two more"') == [(1, 4, 8)]


def test_meaning_is_found_in_other_words():
    lines = [
        "Our revenue fell by a third in the last quarter of the year.",
        "Boil the pasta in salted water until it is soft.",
    ]
    with skipped_without_the_hub():
        find = ready(lines[:1], lines[1:], ["Die Katze schläft den ganzen Nachmittag auf dem warmen Sofa."])
    assert find("where does she talk about cooking spaghetti") == [(1, 0, 4)]
    assert find("a decline in sales") == [(0, 0, 4)]
    assert find("how volcanoes erupt") == find("Der Zug nach München fährt heute nicht pünktlich ab") == []


def test_a_word_akin_to_a_stray_one_does_not_answer_for_the_picture():
    with skipped_without_the_hub():
        vectors = meanings([line := "Two innocent babies like that."], "cpu")
    transcripts = Transcripts([Speech([(0, 3, line)], "subtitles", passages=passages([(0, 3, line)]), vectors=vectors)])
    for sentence in ("a baby", "an infant"):
        assert transcripts.rank(sentence, 1)[0].score > 0.5 > transcripts.rank(sentence, 1, [True])[0].score


def test_exact_phrases_are_those_that_a_scan_finds():
    rng = random.Random(0)
    words = rng.choices("abc", k=200)
    concordance = Concordance([words[:50], [], words[50:]])
    for phrase in (rng.choices("abcd", k=rng.randint(1, 5)) for _ in range(200)):
        assert concordance.exact(phrase).tolist() == [at for at in range(200) if words[at : at + len(phrase)] == phrase]


@pytest.mark.parametrize(
    ("sentence", "topic", "only_speech"),
    [
        ("When does the professor talk about entropy?", "entropy", True),
        ("a man talking about cars", "cars", False),
        ("a woman is speaking", "a woman is speaking", False),
        ('a 12" by 14" box', 'a 12" by 14" box', False),
        ('where does he say "good night"', "good night", True),
    ],
)
def test_the_words_that_only_ask_are_dropped(sentence, topic, only_speech):
    assert (Question.of(sentence).topic.strip('"'), Question.of(sentence).only_speech) == (topic, only_speech)


def test_each_sidecar_belongs_to_one_video(tmp_path):
    own = ["talk.en-GB.vtt", "talk.mp4.srt", "talk.srt"]
    for name in (*own, "talk.mp4", "talk.intro.mp4", "talk.intro.srt", "talk.en.forced.srt", "talk.2.srt", "talks.srt"):
        (tmp_path / name).touch()
    found = sidecars([tmp_path / "talk.mp4", tmp_path / "talk.intro.mp4"])
    assert [[file.name for file in files] for files in found.values()] == [own, ["talk.intro.srt"]]


def test_rolling_captions_are_read_once_and_a_drones_readings_not_at_all():
    text = (
        "WEBVTT\nKind: captions\n\n00:01.000 --> 00:02.000 align:start\n<v Ann>salt<00:01.500><c> &amp; pepper</c>\n\n"
        "second-cue\n00:02.000 --> 00:04.000\nsalt &amp; pepper\nto taste\n\nNOTE not spoken\n\n"
        "00:05.000 --> 00:06.000\nand serve\n"
    )
    assert spoken(parse_subtitles(text)) == [(1, 2, "salt & pepper"), (2, 4, "to taste"), (5, 6, "and serve")]
    assert spoken([(0, 1, "F/2.8, SS 240.00, ISO 100, EV 0, GPS (8.5417, 47.3769, 19), D 12.40m, H 30.10m")]) == []
