import pytest

from openvmr.encoders.wording import WORDS_PER_PIECE, as_captions


@pytest.mark.parametrize(
    "typed",
    [
        "A Red Car.",
        "  a red\tcar\n",
        "\ufeffa red\u00a0car",
        "\u201ca red car\u201d",
        "Is there a red car?",
        "Where\u2019s a red car in this video?",
        "Can you find the moment with a red car, please?",
        "show me a red car",
        "when do we see a red car",
    ],
)
def test_ways_of_asking_give_one_caption(typed):
    assert as_captions(typed) == ["a red car"]


@pytest.mark.parametrize(
    "caption",
    ["show", "show jumping", "can of beans", "island", "a man is talking", "see saw", "time of day", "一辆红色的车"],
)
def test_captions_are_left_alone(caption):
    assert as_captions(caption) == [caption]


def test_a_paragraph_is_split_evenly_and_loses_no_word():
    words = [f"word{number}" for number in range(2 * WORDS_PER_PIECE + 2)]
    pieces = as_captions(" ".join(words))
    assert [len(piece.split()) for piece in pieces] == [30, 30, 30]
    assert " ".join(pieces).split() == words
