"""Accuracy of the search of what was said, beside plain matching.

python benchmarks/search/speech.py accuracy SPEECH [--split dev]
python benchmarks/search/speech.py fit SPEECH

docs/results/speech.md describes the folder SPEECH.
"""

import argparse
import json
import random
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from openvmr.indexing.indexer import index_videos
from openvmr.indexing.passages import words_of
from openvmr.indexing.speech import speech_track
from openvmr.indexing.tracks import SPEECH
from openvmr.indexing.transcripts import Speech
from openvmr.metrics.ranking import auroc, expected_calibration_error
from openvmr.said import matcher
from openvmr.said.question import COMMON, Question, split_words

HERE = Path(__file__).parent
SPLITS = ("dev", "held-out")


class Asked(NamedTuple):
    chapter: str
    sentence: str
    start: float
    end: float


Found = tuple[float, str, float, float]  # A score, a chapter, a start and an end.
Search = Callable[[str, tuple[str, ...]], Found]


class Chapters:
    def __init__(self, folder: Path) -> None:
        self.people = json.loads((folder / "transcripts.json").read_text())
        indexed = index_videos([folder / f"{name}.opus" for name in self.people], [speech_track()])
        self.heard: dict[str, Speech] = {one.video.stem: one.tracks[SPEECH] for one in indexed}
        self.names = tuple(self.people)

    @cache  # noqa: B019
    def ready(self, names: tuple[str, ...]) -> matcher.Transcripts:
        return matcher.Transcripts([self.heard[name] for name in names])

    def others(self, chapter: str) -> tuple[str, ...]:
        return tuple(name for name in self.names if name != chapter)

    def quotations(self, split: str, length: int) -> Iterator[Asked]:
        """From people's transcripts. Every other utterance is held out, and each is cut into runs of this length."""
        for chapter, utterances in self.people.items():
            for one in utterances[SPLITS.index(split) :: 2]:
                words = one["text"].split()
                for first in range(0, len(words) - length + 1, length):
                    yield Asked(chapter, " ".join(words[first : first + length]), one["start"], one["end"])

    def says(self, names: tuple[str, ...], sentence: str) -> bool:
        return any(f" {sentence} " in f" {one['text']} " for name in names for one in self.people[name])

    def ours(self, sentence: str, names: tuple[str, ...], pictured: bool = False) -> Found:
        best = self.ready(names).rank(sentence, 1, [pictured] * len(names))
        return (best[0].score, names[best[0].video], best[0].start, best[0].end) if best else (0.0, "", 0, 0)

    def plain(self, sentence: str, names: tuple[str, ...], substring: bool) -> Found:
        """The shortest passage with the words in a row, or with the largest share of the telling ones."""
        words = split_words(sentence)
        run, telling = f" {' '.join(words)} ", set(words) - COMMON
        scored = (
            (float(run in text) if substring else len(telling & there) / max(1, len(telling)), -len(text), name, *span)
            for name in names
            for text, there, span in self._passages(name)
        )
        score, _, *where = max(scored)
        return score, *where

    @cache  # noqa: B019
    def _passages(self, name: str) -> list[tuple[str, set[str], tuple[float, float]]]:
        pieces = [self.heard[name].pieces[first:end] for first, end in self.heard[name].passages]
        words = [split_words(words_of(some)) for some in pieces]
        return [(f" {' '.join(w)} ", set(w), (p[0][0], p[-1][1])) for w, p in zip(words, pieces, strict=True)]


def labelled(name: str, split: str) -> list[dict]:
    return [row for row in map(json.loads, (HERE / name).read_text().splitlines()) if row["split"] == split]


def topics(split: str) -> list[Asked]:
    return [Asked(row["vid"], row["query"], *row["relevant_windows"][0]) for row in labelled("topics.jsonl", split)]


def is_right(asked: Asked, chapter: str, start: float, end: float) -> bool:
    return chapter == asked.chapter and min(end, asked.end) - max(start, asked.start) > 0.5


def answers(chapters: Chapters, rows: list[Asked], search: Search, together: bool) -> tuple[np.ndarray, ...]:
    """The scores where it was said, whether each is of the right passage, and the scores where it was not."""
    own = [search(row.sentence, chapters.names if together else (row.chapter,)) for row in rows]
    absent = [
        search(row.sentence, names)[0]
        for row in rows
        for names in ([chapters.others(row.chapter)] if together else [(one,) for one in chapters.others(row.chapter)])
    ]
    right = [is_right(row, *found[1:]) for row, found in zip(rows, own, strict=True)]
    return np.array([found[0] for found in own]), np.array(right), np.array(absent)


def report(title: str, present: np.ndarray, right: np.ndarray, absent: np.ndarray, threshold: float = 0.5) -> None:
    even = np.concatenate([present.repeat(len(absent) // len(present)), absent])
    error = expected_calibration_error(even, np.arange(len(even)) < len(absent))
    print(
        f"{title:<50} of {len(present)}: first {100 * right.mean():.1f}, "
        f"found {100 * np.mean(right & (present > threshold)):.1f}, rejected {100 * np.mean(absent <= threshold):.1f}, "
        f"AUROC {100 * auroc(present, absent):.1f}, ECE {100 * error:.1f}",
        flush=True,
    )


def accuracy(chapters: Chapters, split: str) -> None:
    def keywords(sentence: str, names: tuple[str, ...]) -> Found:
        return chapters.plain(sentence, names, substring=False)

    for kind, rows in (("quotations", lambda split: list(chapters.quotations(split, 6))), ("topics", topics)):
        for together in (False, True):
            title = f"{kind}, {'all chapters' if together else 'one chapter'}"
            report(title, *answers(chapters, rows(split), chapters.ours, together))
            if not together:
                beside = answers(chapters, rows(split), lambda *asked: chapters.ours(*asked, pictured=True), together)
                report(f"{title}, beside pictures", *beside)
            plain = answers(chapters, rows(split), lambda *asked: chapters.plain(*asked, substring=True), together)
            report(f"{title}, substring", *plain)
            present, right, absent = answers(chapters, rows("dev"), keywords, together)
            best = max(np.unique(absent), key=lambda at: np.mean(right & (present > at)) + np.mean(absent <= at))
            report(f"{title}, keywords over {best:.2f}", *answers(chapters, rows(split), keywords, together), best)
    shown = {row["query"] for name in ("queries.jsonl", "near-misses.jsonl") for row in labelled(name, split)}
    pairs = [(one, chapters.names[(index + turn) % 8]) for index, one in enumerate(sorted(shown)) for turn in (0, 3, 5)]
    for pictured in (False, True):
        heard = [(one, name) for one, name in pairs if chapters.ours(one, (name,), pictured)[0] > 0.5]
        print(f"sentences about pictures{', beside pictures' * pictured}: {len(heard)} of {len(pairs)} accepted")
    print(heard)


def fit(chapters: Chapters) -> None:
    """Logistic regression on the best candidate of each search, from even odds, on the dev split."""
    rng = random.Random(0)
    quoted = [row for size in (1, 2, 3, 4, 6, 10) for row in rng.sample(list(chapters.quotations("dev", size)), 60)]
    quoted = [row for row in quoted if not COMMON.issuperset(row.sentence.split())]
    misled = [bag for row in list(chapters.quotations("dev", 6))[::2] for bag in _bags(chapters, row, False, rng, 2)]
    searches = {
        "WORDING": [bag for row in quoted for bag in _bags(chapters, row, True, rng, 2)],
        # The meaning of a quotation from elsewhere must not pass either. They weigh about half as much as the topics.
        "MEANING": [bag for row in topics("dev") for bag in _bags(chapters, row, False, rng, 7)]
        + [(signs, present, share / 5) for signs, present, share in misled if not present],
    }
    for name, bags in searches.items():
        print(name, "=", _regress(bags).round(2).tolist())


def _bags(chapters: Chapters, row: Asked, by_wording: bool, rng: random.Random, singles: int) -> Iterator[tuple]:
    """For each search: the signs of its candidates, or of the right ones; whether it was said; and its weight."""
    others = chapters.others(row.chapter)
    for names in [(row.chapter,), chapters.names, others, *((one,) for one in rng.sample(others, singles))]:
        ready, present = chapters.ready(names), row.chapter in names
        found = [one for one in ready.candidates(Question.of(row.sentence)) if one.by_wording == by_wording]
        if any(one.exact for one in found) or (not present and chapters.says(names, row.sentence)):
            continue
        signs = [
            one.signs
            for one, (video, start, end) in zip(found, map(ready.span, found), strict=True)
            if not present or is_right(row, names[video], start, end)
        ]
        if signs:
            yield signs, present, 1 if present or len(names) > 1 else 1 / singles


def _regress(bags: list) -> np.ndarray:
    most = max(len(signs) for signs, _, _ in bags)
    signs = torch.tensor([(some * most)[:most] for some, _, _ in bags], dtype=torch.float64)
    truth, shares = (torch.tensor([float(bag[part]) for bag in bags], dtype=torch.float64) for part in (1, 2))
    weights = torch.zeros(signs.shape[2], dtype=torch.float64)
    weights[0] = 5
    optimizer = torch.optim.LBFGS([weights.requires_grad_()], max_iter=300, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        value = F.binary_cross_entropy_with_logits((signs @ weights).amax(1), truth, shares, reduction="sum")
        (value := value + 0.002 * weights.square().sum()).backward()
        return value

    optimizer.step(loss)
    return weights.detach().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["accuracy", "fit"])
    parser.add_argument("speech", type=Path)
    parser.add_argument("--split", choices=SPLITS, default="held-out")
    args = parser.parse_args()
    chapters = Chapters(args.speech)
    return fit(chapters) if args.job == "fit" else accuracy(chapters, args.split)


if __name__ == "__main__":
    main()
