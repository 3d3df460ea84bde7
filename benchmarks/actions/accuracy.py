"""Train and test every method on fold 1 with three class splits, then the ablations, and print the tables.

python -m benchmarks.actions.accuracy DATA
"""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from benchmarks.actions.protocol import DATASETS, SPLITS, Result, Trial, final_trial, parser_for, print_table, run

METHODS: dict[str, dict[str, Any]] = {
    "SoftMax": {"method": "softmax"},
    "OpenMax": {"method": "openmax"},
    "EDL": {"method": "edl"},
    "OpenTAL": {"method": "opental"},
    "OpenTAL, rho = 0.5": {"method": "opental", "rho": 0.5},
    "OpenTAL, rho = 1": {"method": "opental", "rho": 1},
}
ABLATIONS: dict[str, dict[str, Any]] = {
    "OpenTAL": {"method": "opental"},
    "no MIB": {"method": "opental", "mib": False},
    "no momentum": {"method": "opental", "mib_momentum": 0},
    "no IoUC": {"method": "opental", "iouc": False},
    "no ACT": {"method": "opental", "actionness": False},
}
RATES = {"mAP": "map", "FAR@95": "far95", "AUROC": "auroc", "AUPR": "aupr", "OSDR": "osdr"}
COUNTS = {"Known": "n_known", "Unknown": "n_unknown"}
CAUSES = {
    "Named right": "named",
    "AUROC, named right": "auroc_named",
    "AUROC, misnamed": "auroc_misnamed",
    "AUROC by 1 - score": "auroc_by_score",
}
DECISIONS = {
    "Known rejected": "known_rejected_matched",
    "Unknown rejected": "unknown_rejected_matched",
    "Known rejected, all": "known_rejected_all",
    "Unknown rejected, all": "unknown_rejected_all",
}


def cell(results: Sequence[Result], name: str) -> str:
    """The mean and standard deviation over the splits where the metric is defined; their number, if not all."""
    values = [result[name] for result in results if result[name] is not None]
    if name in COUNTS.values():
        return f"{fmean(values):.1f}"
    shown = f"{100 * fmean(values):.1f}" if values else "-"
    shown += f" ± {100 * stdev(values):.1f}" if len(values) > 1 else ""
    return shown + (f" ({len(values)})" if 0 < len(values) < len(results) else "")


def rows(trials: Sequence[Trial], variants: Mapping[str, Any], columns: Mapping[str, str]) -> Iterator[list[str]]:
    for name, settings in variants.items():
        results = [run(trial, settings) for trial in trials]
        yield [name, *(cell(results, key) for key in columns.values())]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--ablate", nargs="*", choices=DATASETS, default=list(DATASETS), help="default: both")
    args = parser.parse_args()
    tables = [(name, METHODS, columns) for name in args.datasets for columns in (RATES | COUNTS, CAUSES, DECISIONS)]
    for dataset, variants, columns in tables + [(name, ABLATIONS, RATES | COUNTS) for name in args.ablate]:
        trials = [final_trial(args.data, args.work, dataset, split) for split in SPLITS]
        print_table([dataset, *columns], rows(trials, variants, columns))


if __name__ == "__main__":
    main()
