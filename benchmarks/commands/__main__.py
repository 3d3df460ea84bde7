"""Time every command, and its Python call, on a tiny input, a usual one, and one ten times larger."""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from benchmarks.commands.jobs import JOBS, OUT, Work
from benchmarks.search.speed import OURS, count_processor_time, run, timed
from openvmr.encoders.paired import load_encoder

SIZES = {0: "Tiny", 1: "Usual", 10: "Ten times that"}
QUICK = 1.0  # Seconds. A call that is quicker than this is timed again, now that all is loaded.


def reset(work: Work) -> None:
    shutil.rmtree(OUT, ignore_errors=True)
    load_encoder().remembered.clear()
    if work.unindexed:
        work.unindexed.touch()


def seconds_of_call(work: Work) -> float:
    reset(work)
    return timed(work.call)[0]


def measure(work: Work) -> str:
    seconds = seconds_of_call(work)
    if seconds < 5 * QUICK:
        seconds = min(seconds_of_call(work) for _ in range(3 if seconds < QUICK else 1))
    call = f"{seconds * 1e3:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
    if work.arguments is None:
        return f"{work.about}: call {call}"
    reset(work)
    seconds, megabytes = run(*OURS, *work.arguments)
    return f"{work.about}: {seconds:.1f} s, {megabytes / 1e3:.1f} GB; call {call}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)} (default: all)")
    parser.add_argument("--sizes", type=int, nargs="+", choices=SIZES, default=[*SIZES])
    parser.add_argument("--processor-time", action="store_true", help=count_processor_time.__doc__)
    args = parser.parse_args()
    names = args.jobs
    if args.processor_time:
        count_processor_time()
    if unknown := set(names) - set(JOBS):
        parser.error(f"no job is named {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["OPENVMR_CACHE"] = str(Path(scratch, "cache"))
        print(f"| Job | {' | '.join(map(SIZES.get, args.sizes))} |\n|---|{'---|' * len(args.sizes)}")
        for name in names or JOBS:
            print(f"| {name} | {' | '.join(measure(JOBS[name](size)) for size in args.sizes)} |", flush=True)
        for command in () if names else ("--help", "info", "demo", "cache"):
            print(f"| {command} | {run(*OURS, command)[0]:.2f} s |")


if __name__ == "__main__":
    main()
