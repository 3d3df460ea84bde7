"""Search a sample video for one thing that is in it and one that is not."""

import argparse
from pathlib import Path

import openvmr
from openvmr.cli._search import print_answer

SAMPLE = Path(openvmr.__file__).parent / "assets" / "sample.mp4"
PRESENT, ABSENT = "a rocket on the launch pad", "a dog catches a frisbee"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> int:
    print(
        f"The sample shows an astronaut, a cup of coffee, a rocket, a cat, a cameraman and galaxies:\n  {SAMPLE}",
        flush=True,
    )
    for sentence in (PRESENT, ABSENT):
        answer = openvmr.find(SAMPLE, sentence)
        print(f'\n$ openvmr find {SAMPLE.name} "{sentence}"')
        print_answer(answer, name_videos=False)
    print('\nNow try your own: openvmr find VIDEO_OR_FOLDER "what to look for", or openvmr serve FOLDER')
    return 0
