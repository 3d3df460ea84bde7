"""What searching speech costs: transcription beside transformers' pipeline, a silent track, a query, and false finds.

python -m benchmarks.search.speech_costs JOB... --speech FOLDER [--videos FOLDER] [--chapters N] [--defaults]

Times are processor time on one thread. Needs the `bench` extra. docs/results/speech.md describes the folders.
"""

import argparse
import json
import os
import tempfile
from argparse import Namespace
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from unittest import mock

import av
import jiwer
import numpy as np

import openvmr
from benchmarks.search.speech import Chapters, labelled, topics
from benchmarks.search.speed import count_processor_time, indexed_hours, timed
from openvmr.common.defaults import SPEECH_MODEL
from openvmr.encoders.hub import fetch_model
from openvmr.encoders.whisper import load_transcriber
from openvmr.indexing.passages import words_of
from openvmr.indexing.speech import speech_track
from openvmr.indexing.transcripts import write_speech
from openvmr.video.sound import RATE, Sound


def samples(path: Path) -> np.ndarray:
    return np.concatenate(list(Sound(path)))


def transcription(args: Namespace, scratch: Path) -> None:
    """From samples to text, with the models loaded, on the shortest chapters. Whisper's own normaliser tidies all."""
    import transformers
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    chapters, folder, ours = Chapters(args.speech), fetch_model(SPEECH_MODEL), load_transcriber()
    tidy = EnglishTextNormalizer(json.loads((folder / "normalizer.json").read_text()))

    def errors(texts: dict[str, str]) -> str:
        truth = [tidy(" ".join(one["text"] for one in chapters.people[name])) for name in texts]
        counts = jiwer.process_words(truth, list(map(tidy, texts.values())))
        return f"word error rate {100 * counts.wer:.1f} of {len(' '.join(truth).split())} words"

    print("openvmr, all chapters:", errors({name: words_of(one.pieces) for name, one in chapters.heard.items()}))
    pipeline = transformers.pipeline("automatic-speech-recognition", str(folder), device="cpu")
    runs = {
        "openvmr": lambda sound: words_of([*chain(*ours.transcribe([one.samples for one in ours.voices([sound])]))]),
        "pipeline, greedy": lambda sound: pipeline(sound, return_timestamps=True, num_beams=1)["text"],
    }
    if args.defaults:
        runs["pipeline, defaults"] = lambda sound: pipeline(sound, return_timestamps=True)["text"]
    names = sorted(chapters.names, key=lambda name: chapters.heard[name].duration)[: args.chapters]
    sounds = {name: samples(args.speech / f"{name}.opus") for name in names}
    runs["openvmr"](sounds[names[0]][: 2 * RATE])
    for title, run in runs.items():
        seconds, texts = timed(lambda run=run: {name: run(sound) for name, sound in sounds.items()})
        print(
            f"{title}: {seconds:.1f} s for {sum(map(len, sounds.values())) / RATE:.0f} s, {errors(texts)}", flush=True
        )


def with_sound(video: Path, out: Path, sound: np.ndarray | None, repeats: int = 1, rate: int = RATE) -> Path:
    """The video's packets and the sound as AAC, both so many times over."""
    with av.open(video) as source, av.open(out, "w") as container:
        pictures, seconds = container.add_stream_from_template(source.streams.video[0]), source.duration / 1e6
        packets = [(pictures, packet) for packet in source.demux(video=0) if packet.size]
        if sound is not None:
            stream, sound = container.add_stream("aac", rate, layout="mono"), np.resize(sound, int(seconds * rate))
            for at in range(0, len(sound) - 3 * 1024, 1024):
                frame = av.AudioFrame.from_ndarray(sound[None, at : at + 1024], "fltp", "mono")
                frame.sample_rate, frame.pts = rate, at
                packets += [(stream, packet) for packet in stream.encode(frame)]
        packets.sort(key=lambda one: one[1].dts * one[1].time_base)
        for repeat in range(repeats):
            for stream, packet in packets:
                copy, shift = av.Packet(bytes(packet)), round(repeat * seconds / packet.time_base)
                copy.stream, copy.time_base, copy.is_keyframe = stream, packet.time_base, packet.is_keyframe
                copy.pts, copy.dts, copy.duration = packet.pts + shift, packet.dts + shift, packet.duration
                container.mux(copy)
    return out


def silence(args: Namespace, scratch: Path) -> None:
    """An hour of one camera's footage, indexed with no sound, with a silent track, and with the hiss of a room."""
    video = args.videos / "one-by-one-person-detection.mp4"
    with av.open(video) as source:
        repeats = round(args.minutes * 60e6 / source.duration)
    hiss = np.random.default_rng(0).normal(0, 0.005, 480_000).astype(np.float32)
    openvmr.find(with_sound(video, scratch / "first.mp4", hiss, rate=48_000), "warm up", quick=True)
    for title, sound in (("none", None), ("silent", 0 * hiss), ("hiss", hiss)):
        path = with_sound(video, scratch / f"{title}.mp4", sound, repeats, 48_000)
        speech = timed(partial(openvmr.find, path, "hello", source="said"))[0]
        pictures = timed(partial(openvmr.index, path))[0] if title != "hiss" else np.nan
        print(f"Sound {title}: pictures {pictures:.1f} s, speech {speech:.2f} s", flush=True)


def query(args: Namespace, scratch: Path) -> None:
    """Each hour has the chapters' passages at their own pace. A tenth of its words are altered, for a vocabulary."""
    chapters, rng, folder, maker = Chapters(args.speech), np.random.default_rng(0), scratch / "hours", speech_track()
    os.environ["OPENVMR_CACHE"] = str(scratch / "cache")
    for hour, _ in enumerate(indexed_hours(folder, 100)):
        pieces, passages, vectors, at = [], [], [], 0.0
        while at < 3600:
            one = chapters.heard[rng.choice(chapters.names)]
            passages.append(one.passages + len(pieces))
            vectors.append(one.vectors)
            for start, end, text in one.pieces:
                words = [word if rng.random() > 0.1 else f"{chr(97 + hour % 26)}{word}" for word in text.split()]
                pieces.append((at + start, at + end, " ".join(words)))
            at += one.duration
        speech = replace(one, pieces=pieces, passages=np.concatenate(passages), vectors=np.concatenate(vectors))
        write_speech(maker.named(folder / f"{hour}.mp4"), replace(speech, heard={}))
    print(
        f"The first query, which reads the index: {timed(lambda: openvmr.find(folder, 'hello', quick=True))[0]:.1f} s"
    )
    sentences = [row.sentence for row in topics("held-out")[:20] + list(chapters.quotations("held-out", 6))[::15]]
    for source in (None, "said"):
        openvmr.find(folder, "warm up", quick=True, source=source)
        times = [
            timed(partial(openvmr.find, folder, f"{one} {source}", quick=True, source=source))[0] for one in sentences
        ]
        print(f"Over 100 hours, source {source}: median {np.median(times):.3f} s, most {max(times):.3f} s", flush=True)


def pictures(args: Namespace, scratch: Path) -> None:
    """The sentences about pictures, asked of their videos with a chapter laid under each."""
    rows = [
        row
        for name in ("queries.jsonl", "near-misses.jsonl")
        for split in ("dev", "held-out")
        for row in labelled(name, split)
    ]
    for video, chapter in zip(sorted(args.videos.glob("*.mp4")), sorted(args.speech.glob("*.opus"))[-3:], strict=False):
        path = with_sound(video, scratch / video.name, samples(chapter))
        own = [row for row in rows if row["vid"] == video.stem]
        asked = [[openvmr.find(path, row["query"], quick=True, source=how) for how in ("seen", None)] for row in own]
        changed = [
            seen.sentence for seen, both in asked if (seen.present, seen.moments) != (both.present, both.moments)
        ]
        print(f"{video.name}: {len(changed)} of {len(own)} answers change with speech {changed}", flush=True)


def main() -> None:
    jobs = {job.__name__: job for job in (transcription, silence, query, pictures)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="+", choices=jobs)
    parser.add_argument("--speech", type=Path, required=True)
    parser.add_argument("--videos", type=Path)
    parser.add_argument("--chapters", type=int, default=8, help="how many to give the pipeline")
    parser.add_argument("--defaults", action="store_true", help="also run the pipeline with its five beams")
    parser.add_argument("--minutes", type=float, default=60, help="of footage with a silent track")
    args = parser.parse_args()
    count_processor_time()
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.jobs:
            with mock.patch.dict(os.environ):  # A job may move the cache.
                jobs[name](args, Path(scratch))


if __name__ == "__main__":
    main()
