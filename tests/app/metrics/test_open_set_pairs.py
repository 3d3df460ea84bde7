"""The open-set protocol for a program that is not ours."""

import json
from pathlib import Path

import pytest

import openvmr
from openvmr import OpenVMRError

DATA = ["--annotations", "test.txt", "--durations", "seconds.json", "--others", "a.txt", "b.txt", "--json"]


@pytest.fixture
def pairs(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("test.txt").write_text("V 2 6##a dog barks\nW 8 3##a label is reversed\n")
    Path("seconds.json").write_text('{"V": 10, "W": 20}')
    Path("a.txt").write_text("N 0 1##stocks fell\nN 1 2##stocks rose\n")
    Path("b.txt").write_text("M 0 1##she dices a leek\n")
    for _ in range(2):
        status, out, _ = command("open-set", *DATA, "--pairs", "pairs.jsonl")
        assert (status, json.loads(out)["rejecting-everything"]) == (0, 60)
    return [json.loads(line) for line in Path("pairs.jsonl").read_text().splitlines()]


def answers(pairs, present):
    return [row | {"pred_relevant_windows": [[2, 6, 1]], "pred_exist_score": float(present(row))} for row in pairs]


def test_anyones_answers_score_as_evaluate_scores_them_on_the_pairs(pairs, command):
    assert [row["sentence_from"] for row in pairs if not row["relevant_windows"]] == ["a.txt", "a.txt", "b.txt"]
    assert all(row["duration"] == {"V": 10, "W": 20}[row["vid"]] for row in pairs)
    theirs = answers(pairs, lambda row: "stocks" not in row["query"])
    Path("theirs.jsonl").write_text("\n".join(map(json.dumps, theirs)))
    metrics = json.loads(command("open-set", *DATA, "--predictions", "theirs.jsonl", "--train", "test.txt")[1])
    plain = openvmr.evaluate("pairs.jsonl", theirs)
    for name, value in {"R1@0.5": 50, "open-set-R1@0.5": 60, "existence-accuracy": 80, "negatives": 3}.items():
        assert metrics[name] == plain[name] == value
    assert [metrics["AUROC-by-scorer"]["probability"][file] for file in ("a.txt", "b.txt")] == [100, 50]
    assert metrics["fixed-window"]["R1@0.5"] == 50


def test_rejecting_everything_scores_what_is_printed(pairs):
    metrics = openvmr.open_set(None, "test.txt", None, ["a.txt", "b.txt"], predictions=answers(pairs, lambda _: 0))
    assert metrics["open-set-R1@0.5"] == metrics["existence-accuracy"] == metrics["rejecting-everything"] == 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"others": ["b.txt", "a.txt"]}, "in the same order"),
        ({"pairs": "test.txt"}, "not a file of pairs"),
        ({"model": "model", "features": "store"}, "or else `predictions`"),
        ({"predictions": None}, "or else `predictions`"),
    ],
)
def test_what_would_mislead_or_overwrite_is_refused(pairs, options, message):
    given = {"annotations": "test.txt", "others": ["a.txt", "b.txt"], "predictions": answers(pairs, bool)}
    with pytest.raises(OpenVMRError, match=message):
        openvmr.open_set(**given | options)
