"""What the training benchmarks share: results that are kept between calls, and their tables."""

import json
import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from benchmarks.annotations import write_annotations
from openvmr.common.atomic import write_json
from openvmr.encoders.sentences import EncodedSentence, SentenceEncoder
from openvmr.formats.annotations.moments import Annotation, read_annotations

SEEDS = (0, 1, 2)
SAMPLE = 1500
TEST_FILES = {
    "Charades-STA": "charades_sta/charades_sta_test.txt",
    "TACoS": "tacos/test.json",
    "ActivityNet": "activitynet_captions/test.json",
}

Figures = dict[str, float]


def remembered(file: Path, measure: Callable[[], Figures]) -> Figures:
    """Measure once, so that a stopped benchmark goes on where it was."""
    if not file.exists():
        write_json(file, measure())
    return json.loads(file.read_text())


def encode_each_sentence_once() -> None:
    """Every run reads the same sentences through the same frozen encoder."""
    encode, known = SentenceEncoder.encode, dict[str, EncodedSentence]()

    def cached(encoder: SentenceEncoder, sentences: Sequence[str]) -> list[EncodedSentence]:
        new = [sentence for sentence in sentences if sentence not in known]
        known.update(zip(new, encode(encoder, new), strict=True))
        return [known[sentence] for sentence in sentences]

    SentenceEncoder.encode = cached


def sample_others(annotations: Path, out: Path, names: Sequence[str]) -> dict[str, Path]:
    """A file of SAMPLE random test sentences for each named dataset, so that each counts equally."""
    files = {}
    for name in names:
        rows: list[Annotation] = read_annotations(annotations / TEST_FILES[name], clip=False)
        files[name] = out / f"{name}.jsonl"
        write_annotations(files[name], random.Random(0).sample(rows, SAMPLE))
    return files


def print_table(title: str, rows: Mapping[str, Sequence[Figures]], columns: Sequence[str]) -> None:
    """Each cell is the mean over a row's runs, with their deviation if they differ."""
    print(f"\n| {title} | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for name, runs in rows.items():
        cells = []
        for column in columns:
            values = [run[column] for run in runs if run.get(column) is not None]
            spread = f" ± {statistics.stdev(values):.1f}" if len(set(values)) > 1 else ""
            cells.append(f"{statistics.mean(values):.1f}{spread}" if values else "")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
