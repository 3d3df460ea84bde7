"""Speed and memory of the search, beside the scripts of plain.py in the same run.

python -m benchmarks.search.speed JOB... [--videos FOLDER] [--onnx] [--processor-time]

Needs Linux or macOS, the model already downloaded, and the `bench` extra.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache as once
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
import torch

import openvmr
import openvmr_ext
from openvmr.common.defaults import SAMPLE
from openvmr.common.device import Runtime, choose_runtime, fast_dtype
from openvmr.encoders.paired import PretrainedEncoder, load_encoder
from openvmr.indexing import cache
from openvmr.indexing.frames import FrameTrack
from openvmr.indexing.indexer import index_videos
from openvmr.video.sampling import Samples

PLAIN = [sys.executable, Path(__file__).with_name("plain.py")]
OURS = [sys.executable, "-m", "openvmr"]
SENTENCES = [
    f"{thing} {place}"
    for thing in ("a cat", "a rocket", "two dogs play", "a cup")
    for place in ("", "at night", "indoors", "seen from above", "in the rain")
]
clock = time.perf_counter

# A child's peak memory starts at its parent's, so a small process stands between.
_LAUNCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - began, used.ru_utime + used.ru_stime, used.ru_maxrss)
"""


def run(*command: object) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    wall, used, peak = map(
        float, subprocess.check_output([sys.executable, "-c", _LAUNCHER, *map(str, command)]).split()
    )
    return used if clock is time.process_time else wall, peak / (1e6 if sys.platform == "darwin" else 1e3)


def count_processor_time() -> None:
    """For a shared machine: run on one thread, and leave out the time spent waiting for a core."""
    global clock
    clock, os.environ["OMP_NUM_THREADS"] = time.process_time, "1"
    torch.set_num_threads(1)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    began = clock()
    result = work()
    return clock() - began, result


def compare(title: str, seconds: dict[str, float]) -> None:
    cells = [f"{name} {own:.4g} s ({own / seconds['openvmr']:.2f}x)" for name, own in seconds.items()]
    print(f"{title}: {'; '.join(cells)}", flush=True)


@once
def peers() -> dict[str, Any]:
    """Each in the best float type that it has on this CPU."""
    from benchmarks.search.plain import Plain

    return {"transformers": Plain(fast_dtype(torch.device("cpu")))}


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


def index_all(title: str, videos: list[Path]) -> None:
    """Decoding and embedding, with the models loaded. The peers take turns at each video."""
    encoder, others = load_encoder(), peers()
    encoder.embed_frames(torch.zeros(1, 224, 224, 3, dtype=torch.uint8))
    for peer in others.values():
        peer.vision(torch.zeros(1, 3, 224, 224))
    cache.clear_index()
    seconds, cosines = dict.fromkeys(["openvmr", *others], 0.0), []
    for video in videos:
        seconds["openvmr"] += timed(partial(openvmr.index, video))[0]
        for name, peer in others.items():
            spent, theirs = timed(partial(peer.index, video))
            seconds[name] += spent
        (ours,) = index_videos([video], [FrameTrack(encoder)])
        cosines += [mine @ other for mine, other in zip(ours.frames.rows.numpy(), theirs, strict=False)]
    compare(title, seconds)
    print(f"  cosine of our {len(cosines)} rows with {name}'s: median {np.median(cosines):.4f}")


def index(scratch: Path, videos: Path) -> None:
    index_all("Index the videos", sorted(videos.glob("*.mp4")))


def busy(scratch: Path, _: Path) -> None:
    index_all("Index 1 min of busy 720p", [write_busy_video(scratch / "busy.mp4", 60, (1280, 720), 25)])


def encoders(scratch: Path, videos: Path) -> None:
    """The vision tower alone, and how far the default format moves both towers from float32."""
    ours = load_encoder()
    exact = PretrainedEncoder(ours.name, Runtime(torch.device("cpu"), torch.float32))
    samples = [list(Samples(video, 10.0, ours.frame_size)) for video in {SAMPLE, *videos.glob("*.mp4")}]
    frames = torch.from_numpy(np.concatenate(samples))
    for name, embed, inputs in (("frames", "embed_frames", frames), ("sentences", "embed_sentences", SENTENCES)):
        cosines = (getattr(ours, embed)(inputs) * getattr(exact, embed)(inputs)).sum(1)
        print(f"Cosine with float32, {len(cosines)} {name}: median {cosines.median():.4f}, least {cosines.min():.4f}")
    towers = {name: partial(peer.vision, torch.randn(4, 3, 224, 224)) for name, peer in peers().items()}
    towers["openvmr"] = partial(ours.embed_frames, frames[:4])
    rounds = [[timed(torch.no_grad()(tower))[0] / 4 for tower in towers.values()] for _ in range(3)]
    compare("Embed a frame", dict(zip(towers, np.min(rounds, 0), strict=True)))


def cold(scratch: Path, _: Path) -> None:
    """Whole commands, from the start of the process."""
    (sample,) = index_videos([SAMPLE], [FrameTrack(load_encoder())])
    np.save(scratch / "sample.npy", sample.frames.rows.float().numpy())
    commands = {
        "openvmr": [*OURS, "find", SAMPLE, "a cat", "--quick"],
        "transformers": [*PLAIN, scratch / "sample.npy", "a cat"],
        "importing torch": [sys.executable, "-c", "import torch"],
    }
    seconds, peaks = np.median([[run(*command) for command in commands.values()] for _ in range(3)], 0).T
    compare("Cold find", dict(zip(commands, seconds, strict=True)))
    print(f"  peak memory {peaks[0]:.0f} MB; transformers {peaks[1]:.0f} MB")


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
    for hours in (1, 100):
        rows = np.concatenate(list(indexed_hours(folder := scratch / f"{hours}h", hours)))
        searches = {"openvmr": partial(openvmr.find, folder, quick=True, source="seen")}
        searches |= {name: partial(peer.find, rows) for name, peer in peers().items()}
        searches["openvmr, asked again"] = searches["openvmr"]
        sentences = [f"{sentence}, take {hours}" for sentence in ["warm up", *SENTENCES]]
        times = [[timed(partial(search, sentence))[0] for search in searches.values()] for sentence in sentences]
        compare(f"Warm query, {hours} h", dict(zip(searches, np.median(times[1:], 0), strict=True)))


def long(scratch: Path, _: Path) -> None:
    for minutes in (10, 100):
        seconds, peak = run(*OURS, "index", write_busy_video(scratch / "long.mp4", 60 * minutes, (640, 360), 5))
        print(f"Index {minutes} min of busy 360p: {seconds:.0f} s, peak memory {peak:.0f} MB", flush=True)


def main() -> None:
    jobs = {job.__name__: job for job in (index, busy, encoders, cold, warm, long)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="+", choices=jobs)
    parser.add_argument("--videos", type=Path, default=SAMPLE.parent, help="MP4 files from fixed cameras")
    parser.add_argument("--processor-time", action="store_true", help=count_processor_time.__doc__)
    parser.add_argument("--onnx", action="store_true", help="time ONNX Runtime too; it cannot be held to AVX2")
    args = parser.parse_args()
    if args.processor_time:
        count_processor_time()
    print(f"{torch.get_num_threads()} threads; {choose_runtime()}; {openvmr_ext.kernel_info()['cpu']}")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["OPENVMR_CACHE"] = scratch
        if args.onnx:
            from benchmarks.search.plain import PlainOnnx

            peers()["ONNX Runtime"] = PlainOnnx(Path(scratch))
        for name in args.jobs:
            jobs[name](Path(scratch), args.videos)


if __name__ == "__main__":
    main()
