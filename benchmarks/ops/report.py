"""The benchmarks' table, JSON and plot."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.ops.case import IN_GRAPH
from benchmarks.ops.timing import OURS

HEADER = (
    "| Work | Threads | Ours, µs | Fastest peer, µs | Ratio | Limit, µs | Other peers, µs |\n"
    "|---|---|--:|---|--:|---|---|"
)


@dataclass
class Row:
    name: str
    threads: int
    seconds: dict[str, float]
    limits: dict[str, float]

    @property
    def peers(self) -> list[tuple[float, str]]:
        return sorted((seconds, name) for name, seconds in self.seconds.items() if name != OURS)

    @property
    def ratio(self) -> float:
        return self.peers[0][0] / self.seconds[OURS]

    def __str__(self) -> str:
        fastest, *others = (f"{name} {_microseconds(seconds)}" for seconds, name in self.peers)
        ours, limit = self.seconds[OURS], ""
        if self.limits:
            seconds, name = max((seconds, name) for name, seconds in self.limits.items())
            limit = f"{name} {_microseconds(seconds)} ({seconds / ours:.0%} of our time)"
        cells = self.name, self.threads, _microseconds(ours), fastest, f"{self.ratio:.2f}x", limit, "; ".join(others)
        return f"| {' | '.join(map(str, cells))} |"


def rows_of(name: str, threads: int, seconds: dict[str, float], limits: Collection[str]) -> list[Row]:
    """Like beside like: one row for the plain calls, and one for those replayed from a CUDA graph.

    Where no peer can be captured, the second row sets ours beside the plain peers.
    """
    plain = {side: time for side, time in seconds.items() if not side.endswith(IN_GRAPH) and side not in limits}
    replayed = {side.removesuffix(IN_GRAPH): time for side, time in seconds.items() if side.endswith(IN_GRAPH)}
    rows = [Row(name, threads, plain, {side: time for side, time in seconds.items() if side in limits})]
    if len(replayed) > 1:
        rows.append(Row(f"{name}, all in CUDA graphs", threads, replayed, {}))
    elif replayed:
        rows.append(Row(f"{name}, ours alone in a CUDA graph", threads, plain | replayed, {}))
    return rows


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.{1 if seconds < 1e-4 else 0}f}"


def write(folder: Path, rows: list[Row], machine: dict[str, str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    about = "; ".join(f"{name}: {fact}" for name, fact in machine.items())
    (folder / "ops.md").write_text("\n".join([HEADER, *map(str, rows), "", about, ""]), encoding="utf-8")
    results = {"machine": machine, "rows": [asdict(row) | {"ratio": row.ratio} for row in rows]}
    (folder / "ops.json").write_text(json.dumps(results, indent=1))
    _plot(folder / "ops.png", rows)


def _plot(path: Path, rows: list[Row]) -> None:
    from matplotlib.figure import Figure

    names, counts = list(dict.fromkeys(row.name for row in rows)), sorted({row.threads for row in rows})
    figure = Figure(figsize=(9, 1.2 + 0.36 * len(names)), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(counts)
    for place, threads in enumerate(counts):
        some = [row for row in rows if row.threads == threads]
        centres = [names.index(row.name) - 0.4 + (place + 0.5) * height for row in some]
        bars = axes.barh(centres, [row.ratio - 1 for row in some], height, left=1, label=f"threads: {threads}")
        axes.bar_label(bars, [f"{row.ratio:.1f}x {row.peers[0][1]}" for row in some], fontsize=7, padding=2)
    axes.set(xscale="log", xlabel="Speed, as a multiple of the fastest peer's", ylim=(len(names) - 0.5, -0.5))
    axes.set_xlim(right=3 * max(row.ratio for row in rows))
    axes.set_yticks(range(len(names)), names, fontsize=8)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.legend()
    figure.savefig(path, dpi=110)
