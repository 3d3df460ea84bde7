"""Search by picture, and leaving things out, on MSR-VTT's clips, beside plain cosines.

python benchmarks/search/pictures.py DATA CLIPS CACHE [--split val] [--fit]

DATA holds clips.json and features.npz, CLIPS the videos, and CACHE keeps the pictures' embeddings.
docs/results/search-pictures.md describes the method.
"""

import argparse
import json
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from openvmr.encoders.paired import load_encoder
from openvmr.metrics.ranking import auroc, expected_calibration_error
from openvmr.untrained.likeness import Likeness, usual_frames
from openvmr.untrained.matcher import Prepared, load_matcher
from openvmr.untrained.unwanted import unwanted_rows
from openvmr.video.cutting import frame_at

STRIDE = 2.0
SIZES = (1, 8, 100)
PLAIN_CUT = 0.053  # The plain cosine that best told the unwanted rows on the training and validation clips.
WORDS = {
    "a car": "cars?",
    "a cartoon": "cartoons?|animated|animation|anime",
    "a video game": "video ?games?|minecraft|gameplay",
    "a man": "man|men|guy|he",
    "a woman": "woman|women|lady|girl|she",
    "a dog": "dogs?",
    "a child": "child|children|kids?|boy|baby",
    "a kitchen": "kitchen",
    "a stage": "stage",
    "basketball": "basketball",
    "a news broadcast": "news",
    "food": r"food|dish|cook\w*",
    "someone sings": r"sing\w*",
    "sports": r"sports?|soccer|football|basketball|tennis|wrestl\w*",
    "people talk": r"talk\w*",
    "an animal": "animals?|dogs?|cats?|horses?|birds?",
}
WITHOUT = {
    "a car": ["a cartoon", "a video game"],
    "people talk": ["a cartoon", "a news broadcast"],
    "a man": ["a woman", "a video game", "a car", "a kitchen"],
    "a woman": ["food", "a child", "a man"],
    "someone sings": ["a stage"],
    "sports": ["basketball"],
    "an animal": ["a dog", "a cartoon"],
}


def held_out(video: Path, rows: int, which: int) -> Tensor:
    """(2, D): a frame midway between two indexed ones, cropped and mirrored, and then that mirrored back."""
    random, encoder = np.random.default_rng([zlib.crc32(video.stem.encode()), which]), load_encoder()
    frame = frame_at(video, STRIDE * random.integers(1, rows), 1024)
    size = (np.array(frame.shape[:2]) * random.uniform(0.7, 0.9, 2)).astype(int)
    top, left = random.integers(0, frame.shape[:2] - size + 1)
    picture = Image.fromarray(frame[top : top + size[0], left : left + size[1]][:, ::-1])
    square = np.asarray(picture.resize((encoder.frame_size,) * 2, Image.Resampling.BILINEAR))
    return encoder.embed_frames(torch.from_numpy(np.stack([square, square[:, ::-1]])))


def folders(videos: list[Tensor], size: int) -> Iterator[tuple[Prepared, list[int], list[int]]]:
    """Clips that are searched together, and as many that are left out. Each clip is asked for in both ways."""
    matcher, order = load_matcher(load_encoder()), np.random.default_rng(0).permutation(len(videos))
    for first in range(0, len(videos), size):
        inside, outside = np.split(np.roll(order, -first)[: 2 * size], [size])
        yield matcher.prepare([videos[clip] for clip in inside], [STRIDE] * size), inside.tolist(), outside.tolist()


def by_picture(videos: list[Tensor], pictures: Tensor, size: int) -> dict[str, np.ndarray]:
    """`pictures` is (clips, N, 2, D). Each column has a value for each question."""
    usual, records = usual_frames(load_encoder()), []
    for prepared, inside, outside in folders(videos, size):
        likeness, reel = Likeness(prepared, usual), prepared.reel
        for place, clip in enumerate(inside + outside):
            both = F.normalize(pictures[clip].sum(1))
            match = likeness.match(likeness.of(both), 1)
            record = {"there": place < size, "peak": float(match.evidence), "scenes": math.log(prepared.variety)}
            record |= {"ours": float(match.logits.sigmoid()), "ours first": int(match.video) == place}
            for name, query in (("plain", pictures[clip, :, 0].sum(0)), ("plain, both ways", both.sum(0))):
                cosine, row = (reel.rows.float() @ F.normalize(query, dim=0)).max(0)
                found = reel.offsets.searchsorted(int(row), "right") - 1
                record |= {name: float(cosine), f"{name} first": found == place}
            records.append(record)
    return {name: np.array([record[name] for record in records]) for name in records[0]}


def report(title: str, found: dict[str, np.ndarray]) -> None:
    there, ours = found["there"], found["ours"]
    for name in ("ours", "plain", "plain, both ways"):
        first, area = found[f"{name} first"][there].mean(), auroc(found[name][there], found[name][~there])
        print(f"{title}, {name}: own clip first {100 * first:.1f}, AUROC {100 * area:.1f}")
    kept, rejected, error = (
        (ours[there] > 0.5).mean(),
        (ours[~there] <= 0.5).mean(),
        expected_calibration_error(ours, there),
    )
    print(f"{title}: found {100 * kept:.1f}, rejected {100 * rejected:.1f}, ECE {100 * error:.1f}", flush=True)


def fit(runs: list[dict[str, np.ndarray]]) -> list[float]:
    """Logistic regression by Newton's method."""
    peak, scenes, there = (np.concatenate([run[name] for run in runs]) for name in ("peak", "scenes", "there"))
    features, weights = np.stack([np.ones_like(peak), peak, scenes], 1), np.zeros(3)
    for _ in range(30):
        chance = 1 / (1 + np.exp(-features @ weights))
        weights += np.linalg.solve(features.T * chance * (1 - chance) @ features, features.T @ (there - chance))
    return weights.round(2).tolist()


def leaving_out(videos: list[Tensor], captions: list[list[str]]) -> None:
    """Of the clips that three captions say show one thing: five say that it shows the other too, or none does."""
    matcher, texts = (
        load_matcher(load_encoder()),
        dict(zip(WORDS, load_encoder().embed_sentences(list(WORDS)), strict=True)),
    )
    reel = matcher.prepare(videos, [STRIDE] * len(videos)).reel
    said = {
        thing: np.repeat(
            [sum(bool(re.search(rf"\b({words})\b", one)) for one in own) for own in captions], np.diff(reel.offsets)
        )
        for thing, words in WORDS.items()
    }
    shares: dict[str, list[float]] = {}
    for wanted, unwanted in ((wanted, one) for wanted, some in WITHOUT.items() for one in some):
        ours = unwanted_rows(matcher, reel, texts[unwanted][None], texts[wanted])
        plain = (reel.rows.float() @ texts[unwanted]).numpy() > PLAIN_CUT
        for kind, rows in (("unwanted", said[unwanted] >= 5), ("other", said[unwanted] == 0)):
            for name, hidden in (
                (("ours", ours), ("plain", plain)) if (rows := rows & (said[wanted] >= 3)).any() else ()
            ):
                shares.setdefault(f"{name}, {kind} rows left out", []).append(hidden[rows].mean())
    for name, some in shares.items():
        print(f"{name}: {100 * np.mean(some):.1f} over {len(some)} pairs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("data", "clips", "cache"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    parser.add_argument("--fit", action="store_true", help="print the weights that the validation clips give")
    args = parser.parse_args()
    split = "val" if args.fit else args.split
    about, features = json.loads((args.data / "clips.json").read_text()), np.load(args.data / "features.npz")
    videos = {clip: torch.from_numpy(features[clip]) for clip in sorted(about) if about[clip]["split"] == split}

    def pictures(which: int) -> Tensor:
        if not (file := args.cache / f"{split}-{which}.npy").exists():
            np.save(file, [held_out(args.clips / f"{clip}.mp4", len(rows), which) for clip, rows in videos.items()])
        return torch.from_numpy(np.load(file))[:, None]

    rows = list(videos.values())
    if args.fit:
        return print(fit([by_picture(rows, pictures(which), size) for which in (0, 1) for size in SIZES]))
    for size in SIZES:
        runs = [by_picture(rows, pictures(which), size) for which in (0, 1)]
        report(f"One picture, {size} clips", {name: np.concatenate([run[name] for run in runs]) for name in runs[0]})
    report("Two pictures, 100 clips", by_picture(rows, torch.cat([pictures(0), pictures(1)], 1), 100))
    leaving_out(rows, [about[clip]["captions"] for clip in videos])


if __name__ == "__main__":
    main()
