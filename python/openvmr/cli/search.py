"""The commands that work on video files."""

import json
import logging
import sys
from argparse import Namespace
from pathlib import Path

import openvmr
from openvmr.cli import show
from openvmr.cli.narrowing import NARROWING, WORDS, question
from openvmr.cli.options import ENCODER, JSON, NETWORK, call, command, option, switch
from openvmr.common.defaults import DEFAULT_PORT, DEFAULT_THRESHOLD, DEFAULT_TOP, SAMPLE
from openvmr.common.display import clock, printable

_PATH = option("path", "PATH", "a video, or a folder of videos at any depth", type=Path)
_TRANSCRIBE = (
    "--no-transcribe",
    {"action": "store_false", "dest": "transcribe", "help": "take speech from subtitles only"},
)
_MODEL = option("--model", "DIR", "search with a model from `openvmr train`")


@command(
    "find",
    *WORDS,
    option("--top", "N", "the most moments to show", type=int, default=DEFAULT_TOP),
    *NARROWING,
    option("--threshold", "P", "the probability to exceed; 0 shows the closest", type=float, default=DEFAULT_THRESHOLD),
    switch("--quick", "answer from the index alone, with no second look"),
    _TRANSCRIBE,
    option("--clips", "DIR", "save each moment as an MP4 in this folder"),
    JSON,
    _MODEL,
    NETWORK,
    *ENCODER,
)
def find(args: Namespace) -> int:
    """Find the moments that a sentence describes in a video or a folder.

    The exit status is 0 if they were found, 1 if they are not there, and 2 on any error, an unreadable file included.
    """
    answer = call(openvmr.find, args, **(asked := question(args)))
    show.report_skipped(answer.skipped)
    show.report_reading(answer, args.without or [])
    if args.json:
        print(json.dumps(answer.to_json(), indent=2))
    else:
        several = len(asked["path"]) > 1 or asked["path"][0].expanduser().is_dir()
        show.print_answer(answer, name_videos=several, trained=args.model is not None)
    for clip in openvmr.cut_clips(answer.moments, args.clips) if args.clips else ():
        logging.getLogger(__name__).info("Saved %s", printable(clip))
    return 2 if answer.skipped else 0 if answer.moments else 1


@command("index", option("path", "PATH", "videos, or folders of them", nargs="+"), _TRANSCRIBE, *ENCODER)
def index(args: Namespace) -> int:
    """Index pictures and speech ahead of time, so that searching them is instant.

    It goes on where an interrupted run stopped. Under torchrun, the ranks share the files.
    """
    return show.report_files("Indexed", *call(openvmr.index, args))


@command("extract", _PATH, option("--out", "STORE", "the folder to write or add to", required=True), *ENCODER)
def extract(args: Namespace) -> int:
    """Turn videos into a feature store for training.

    A video's id is its path within PATH. Under torchrun, the ranks share the files.
    """
    return show.report_files("Extracted", *call(openvmr.extract, args))


@command(
    "serve",
    _PATH,
    option("--port", "N", f"default: {DEFAULT_PORT}, or any free port if that is taken", type=int),
    switch("--no-browser", "only print the address"),
    _TRANSCRIBE,
    _MODEL,
    NETWORK,
    *ENCODER,
)
def serve(args: Namespace) -> None:
    """Open a page to search a video or a folder and watch the results.

    Only this machine can reach it, and only with the token in the printed address. OPENVMR_TOKEN sets that token.
    """
    call(openvmr.serve, args, open_browser=sys.stdout.isatty() and not args.no_browser)


@command("demo")
def demo(args: Namespace) -> None:
    """Search a sample video for one thing that is in it and one that is not."""
    print(f"The sample shows an astronaut, a cup of coffee, a rocket, a cat, a cameraman and galaxies:\n  {SAMPLE}")
    sys.stdout.flush()
    for sentence in ("a rocket on the launch pad", "a dog catches a frisbee"):
        answer = openvmr.find(SAMPLE, sentence)
        print(f'\n$ openvmr find {SAMPLE.name} "{sentence}"')
        show.print_answer(answer, name_videos=False)
    print('\nNow try your own: openvmr find VIDEO_OR_FOLDER "what to look for", or openvmr serve FOLDER')


@command("cache", option("action", "ACTION", "list or clear", nargs="?", choices=["list", "clear"], default="list"))
def cache(args: Namespace) -> None:
    """List the indexes of the videos searched so far, or clear them. Calibrations and downloaded models stay."""
    from openvmr.common.cache import cache_folder
    from openvmr.indexing.cache import clear_index, list_entries

    if args.action == "clear":
        return print(f"Freed {clear_index() / 1e6:.1f} MB in {cache_folder()}")
    for about, size in (entries := list_entries()):
        made_with = f"{about.encoder}, every {about.stride:g} s"
        print(f"{clock(about.duration):>9} {size / 1e6:7.2f} MB  {printable(about.video)}  ({made_with})")
    print(f"{len(entries)} indexed, {sum(size for _, size in entries) / 1e6:.1f} MB in {cache_folder()}")


@command("info")
def info(args: Namespace) -> None:
    """Show versions, devices, and which kernels are active."""
    import platform
    from importlib.metadata import version

    import openvmr_ext

    facts = {"openvmr": version("openvmr"), "python": f"{platform.python_version()} on {platform.platform()}"}
    facts |= {package: version(package) for package in ("torch", "transformers", "av")}
    for name, fact in (facts | openvmr_ext.kernel_info()).items():
        print(f"{name:<13}{fact}")
