"""Speed and memory of the search, beside plain.py in the same run.

python benchmarks/search/speed.py JOB... [--videos FOLDER]

Commands are timed whole, from process start, with the model already downloaded. Needs Linux or macOS.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import av
import numpy as np
import torch

import openvmr
from openvmr.common.defaults import SAMPLE
from openvmr.common.device import fast_dtype
from openvmr.encoders.paired import load_encoder
from openvmr.indexing import cache
from openvmr.indexing.frames import FrameTrack
from openvmr.indexing.indexer import index_videos

PLAIN = [sys.executable, Path(__file__).with_name("plain.py")]
OURS = [sys.executable, "-m", "openvmr"]
SENTENCES = [
    f"{thing} {place}"
    for thing in ("a cat", "a rocket", "two dogs play", "a cup")
    for place in ("", "at night", "indoors", "seen from above", "in the rain")
]


# A child's peak memory starts at its parent's, so a small process stands between.
_LAUNCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run(*command: object) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    seconds, peak = subprocess.check_output([sys.executable, "-c", _LAUNCHER, *map(str, command)]).split()
    return float(seconds), int(peak) / (1e6 if sys.platform == "darwin" else 1e3)


def compare(title: str, ours: float, **others: float) -> None:
    beside = "".join(f"; {name} {seconds:.3f} s ({seconds / ours:.1f}x)" for name, seconds in others.items())
    print(f"{title}: openvmr {ours:.3f} s{beside}", flush=True)


def write_busy_video(path: Path, seconds: int, size: tuple[int, int], rate: int) -> Path:
    """A pan over the sample's scenes, so that no two embedded frames are alike."""
    with av.open(SAMPLE) as sample:
        wide = [
            frame.reformat(2 * size[0], size[1], "yuv420p").to_ndarray() for frame in list(sample.decode(video=0))[::72]
        ]
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate, {"preset": "superfast"})
        stream.codec_context.width, stream.codec_context.height = size
        for tick in range(seconds * rate):
            shift = 2 * round(size[0] / 2 * (tick / rate % 17) / 17)
            picture = np.ascontiguousarray(wide[tick // (17 * rate) % len(wide)][:, shift : shift + size[0]])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "yuv420p")))
        container.mux(stream.encode())
    return path


def index_both(title: str, videos: list[Path], scratch: Path) -> None:
    cache.clear_index()
    others = {"plain": run(*PLAIN, "index", scratch, *videos)[0]}
    if fast_dtype(torch.device("cpu")) == torch.bfloat16:
        others["plain in bfloat16"] = run(*PLAIN, "index", scratch, *videos, "--bfloat16")[0]
    compare(title, run(*OURS, "index", *videos)[0], **others)
    cosines = [
        (one.frames.rows.numpy()[: len(theirs)] * theirs[: len(one.frames.rows)]).sum(1)
        for one in index_videos(videos, [FrameTrack(load_encoder())])
        for theirs in [np.load(scratch / f"{one.video.stem}.npy")]
    ]
    print(f"  cosine of our rows with its rows: median {np.median(np.concatenate(cosines)):.4f}")


def index(scratch: Path, videos: Path) -> None:
    index_both("Index the videos", sorted(videos.glob("*.mp4")), scratch)


def busy(scratch: Path, _: Path) -> None:
    index_both("Index 1 min of busy 1080p", [write_busy_video(scratch / "busy.mp4", 60, (1920, 1080), 30)], scratch)


def cold(scratch: Path, _: Path) -> None:
    run(*OURS, "index", SAMPLE)
    run(*PLAIN, "index", scratch, SAMPLE)
    pairs = [
        (run(*OURS, "find", SAMPLE, "a cat", "--quick"), run(*PLAIN, "find", scratch / "sample.npy", "a cat"))
        for _ in range(5)
    ]
    ours, plain = np.median(pairs, 0)
    compare("Cold find", ours[0], plain=plain[0])
    print(f"  peak memory {ours[1]:.0f} MB; plain {plain[1]:.0f} MB")


def seconds_each(search: Callable[[str], object], sentences: list[str]) -> np.ndarray:
    search("warm up")
    times = []
    for sentence in sentences:
        began = time.perf_counter()
        search(sentence)
        times.append(time.perf_counter() - began)
    return np.array(times)


def indexed_hours(folder: Path, hours: int) -> Iterator[np.ndarray]:
    """Stand-in files of an hour each, with cache entries made of the sample's rows, shuffled in scenes, with noise."""
    folder.mkdir()
    encoder, rng = load_encoder(), np.random.default_rng(0)
    (sample,) = index_videos([SAMPLE], [FrameTrack(encoder)])
    for hour in range(hours):
        rows = sample.frames.rows.numpy()[rng.integers(18, size=180).repeat(10)] + rng.normal(0, 0.01, (1800, 768))
        (path := folder / f"{hour}.mp4").write_text(f"hour {hour}")
        entry = cache.entry_path(path, encoder.name, encoder.revision, 2.0)
        cache.write_rows(entry, rows.astype(np.float16), cache.Description(str(path), encoder.name, 2.0, 3600))
        yield rows.astype(np.float32)


def warm(scratch: Path, _: Path) -> None:
    from plain import Plain

    plain = Plain()
    for hours in (1, 100):
        rows = np.concatenate(list(indexed_hours(folder := scratch / f"{hours}h", hours)))
        sentences = [f"{sentence}, take {hours}" for sentence in SENTENCES]
        whole, after_encoder = (
            seconds_each(lambda text: openvmr.find(folder, text, quick=True), sentences) for _ in range(2)
        )
        theirs = seconds_each(lambda text: plain.find(rows, text), sentences)  # noqa: B023
        compare(f"Warm query, {hours} h", float(np.median(whole)), plain=float(np.median(theirs)))
        rest = f"{1e3 * np.median(after_encoder):.1f} ms (slowest {1e3 * after_encoder.max():.1f})"
        print(f"  slowest {whole.max():.3f} s; after the text encoder {rest}")
        print(f"  cold find {run(*OURS, 'find', folder, 'a cat', '--quick')[0]:.1f} s")


def long(scratch: Path, _: Path) -> None:
    for minutes in (10, 100):
        seconds, peak = run(*OURS, "index", write_busy_video(scratch / "long.mp4", 60 * minutes, (640, 360), 5))
        print(f"Index {minutes} min of busy 360p: {seconds:.0f} s, peak memory {peak:.0f} MB", flush=True)


def main() -> None:
    jobs = {job.__name__: job for job in (index, busy, cold, warm, long)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="+", choices=jobs)
    parser.add_argument("--videos", type=Path, default=SAMPLE.parent, help="the MP4 files for the job `index`")
    args = parser.parse_args()
    for name in args.jobs:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["OPENVMR_CACHE"] = scratch
            jobs[name](Path(scratch), args.videos)


if __name__ == "__main__":
    main()
