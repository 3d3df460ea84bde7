"""Try the same settings on every method, with only the training videos and known classes of split 0.

python -m benchmarks.actions.tune DATA
"""

from statistics import fmean
from typing import Any

from benchmarks.actions.protocol import parser_for, print_table, run, tuning_trial

#: As published, but for `rho`, which the last rows vary.
_COMMON = {"learning_rate": 1e-3, "decay": "none", "dropout": 0.0}
PUBLISHED: dict[str, dict[str, Any]] = {
    "opental": _COMMON | {"epochs": 25, "class_weight": 10, "location_weight": 1, "rho": 0.25},
    "softmax": _COMMON | {"epochs": 16, "class_weight": 1, "location_weight": 10},
    "edl": _COMMON | {"epochs": 25, "class_weight": 10, "location_weight": 1},
}
_GENTLE = {"epochs": 25, "decay": "cosine", "dropout": 0.2}
CHANGES: list[dict[str, Any]] = [
    {},
    {"epochs": 25, "learning_rate": 3e-4},
    _GENTLE,
    _GENTLE | {"class_weight": 10, "location_weight": 10},
]
TRIALS = [(method, changes) for changes in CHANGES for method in PUBLISHED]
TRIALS += [("opental", {"rho": rho}) for rho in (1, 0.5)]


def main() -> None:
    args = parser_for(__doc__).parse_args()
    trials = [tuning_trial(args.data, args.work, dataset) for dataset in args.datasets]

    def row(method: str, changes: dict[str, Any]) -> list[str]:
        results = [run(trial, {"method": method} | PUBLISHED[method] | changes) for trial in trials]
        columns = ([result[name] for result in results] for name in ("map", "auroc", "osdr"))
        rates = ("-" if None in values else f"{100 * fmean(values):.1f}" for values in columns)
        found = fmean(result["n_unknown"] for result in results)
        return [method, ", ".join(f"{name}={value}" for name, value in changes.items()), *rates, f"{found:.1f}"]

    print_table(["method", "changes", "mAP", "AUROC", "OSDR", "unknown matched"], (row(*trial) for trial in TRIALS))


if __name__ == "__main__":
    main()
