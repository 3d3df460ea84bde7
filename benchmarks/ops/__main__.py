"""Time the ops beside their fastest peers, and write a table, JSON and a plot."""

import argparse
import os
import platform
import sys
from pathlib import Path

import torch

import openvmr_ext
from benchmarks.ops import call, flow, iou, nms, pu, report, timing
from benchmarks.ops.case import Setup, absent_peers

OPS = {"call": call, "flow": flow, "iou": iou, "nms": nms, "pu": pu}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ops", description=__doc__)
    parser.add_argument("ops", nargs="*", metavar="OP", help=f"any of {', '.join(OPS)} (default: all)")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, nargs="+", help="default: 1 and all on a CPU")
    parser.add_argument("--sweep", action="store_true", help="sizes between and beyond the usual ones")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which is slow to start")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"))
    args = parser.parse_args()
    if unknown := set(args.ops) - set(OPS):
        parser.error(f"no op is named {', '.join(unknown)}; choose from {', '.join(OPS)}")
    return args


def main() -> None:
    args = parse_arguments()
    # Held to another instruction set, torch.compile would reuse its cached code, and give wrong results.
    cache = Path("build", f"inductor-{torch.backends.cpu.get_cpu_capability()}").resolve()
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache))
    setup = Setup(args.device, not args.no_compile, args.sweep)
    machine = {"machine": platform.machine(), "torch": torch.__version__} | openvmr_ext.kernel_info()

    rows = []
    print(report.HEADER)
    for op in args.ops or OPS:
        for threads in args.threads or sorted({1, torch.get_num_threads() if setup.on_cpu else 1}):
            all_threads = torch.get_num_threads()
            torch.set_num_threads(threads)
            torch.manual_seed(0)
            for case in OPS[op].cases(setup):
                torch.compiler.reset()
                seconds = timing.measure(case, args.device)
                found = report.rows_of(case.name, threads, seconds, case.limits)
                print(*found, sep="\n", flush=True)
                rows += found
            torch.set_num_threads(all_threads)
    report.write(args.out, rows, machine)
    print(f"Wrote ops.md, ops.json and ops.png in {args.out}.", file=sys.stderr)
    if absent_peers:
        print(f"These peers did not import, and were left out: {', '.join(sorted(absent_peers))}.", file=sys.stderr)


if __name__ == "__main__":
    main()
