"""The folder of a training run: what was asked for, each stage's state, the logs and their curves."""

import hashlib
import json
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from tensorboardX import SummaryWriter
from torch import Tensor

from openvmr.common.atomic import write_json, write_text
from openvmr.common.errors import OpenVMRError
from openvmr.formats.checkpoints import MODEL_FILE, VERSION, load_state, save_state
from openvmr.formats.text import read_json
from openvmr.metrics.plots import plot_curves
from openvmr.training.processes import on_first, process_group, rank, world_size

logger = logging.getLogger(__name__)

RUN_FILE = "run.json"
LOG_FILE = "metrics.jsonl"
CURVES_FILE = "curves.png"
TENSORBOARD_FOLDER = "tensorboard"

Record = dict[str, Any]
OnEpoch = Callable[[Record], object]


def data_digest(items: Iterable[object]) -> str:
    """A short digest of the items' reprs, by which a resumed run knows its data."""
    return hashlib.sha256("".join(map(repr, items)).encode()).hexdigest()[:16]


class Run:
    """Made by `open_run`. Only the first process touches the folder, so machines need not share it."""

    def __init__(self, folder: Path, device: torch.device, listeners: Sequence[OnEpoch] = ()) -> None:
        self.folder, self.device, self._listeners = folder, device, listeners
        self._history: dict[str, list[Record]] = {}

    def declare(self, request: Mapping[str, Any]) -> None:
        """Record the settings and data of a new run, or check that a resumed one has the same, bar its length."""
        asked = json.loads(json.dumps({"version": VERSION, "processes": world_size(), **request}))

        def record() -> None:
            file = self.folder / RUN_FILE
            before = read_json(file) if file.exists() else asked
            if asked.get("epochs", 0) >= before.get("epochs", 0):
                before = before | {name: asked[name] for name in ("epochs", "patience") if name in asked}
            if changed := [f"{k} was {before.get(k)!r}, now {v!r}" for k, v in asked.items() if before.get(k) != v]:
                raise OpenVMRError(f"Cannot resume {self.folder}: {'; '.join(changed)}.")
            write_json(file, asked)

        on_first(record)

    def load(self, stage: str) -> tuple[Record, dict[str, Tensor]] | None:
        file = self.folder / f"{stage}.state.safetensors"
        state = on_first(lambda: load_state(file) if file.exists() else None)
        if state:
            self._history[stage] = state[0]["history"]
        return state

    def save(self, stage: str, about: Record, tensors: Mapping[str, Tensor]) -> None:
        """`about["history"]` holds one record per epoch. The log is rewritten from it, so a kill repeats no line."""
        self._history[stage] = about["history"]
        if rank() == 0:
            save_state(self.folder / f"{stage}.state.safetensors", about, tensors)
            write_text(self.folder / LOG_FILE, "".join(json.dumps(record) + "\n" for record in self._records()))
            for listener in self._listeners:
                listener({"stage": stage, **about["history"][-1]})

    def draw(self) -> None:
        if rank() == 0 and self._history:
            plot_curves(self._records(), self.folder / CURVES_FILE)

    def _records(self) -> list[Record]:
        return [{"stage": stage, **record} for stage, history in self._history.items() for record in history]


def _claim(folder: Path, resume: bool, held: ExitStack) -> None:
    started = (folder / RUN_FILE).exists()
    if resume and (folder.is_file() or ((folder / MODEL_FILE).exists() and not any(folder.glob("*.state.*")))):
        raise OpenVMRError(
            f"{folder} holds only weights, not the optimizer's state, so it cannot be resumed. "
            f"To fine-tune from them, pass the model's folder as `init`, and a new `out`."
        )
    if started and not resume:
        raise OpenVMRError(f"{folder} already holds a run. Pass `resume` to continue it, or choose another `out`.")
    if not started and folder.exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
        raise OpenVMRError(f"{folder} is not an empty folder. Choose another `out`.")
    if resume and not started:
        logger.info("%s holds no run to resume, so one is started.", folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held.enter_context(FileLock(folder / ".lock", timeout=0))
    except Timeout:
        raise OpenVMRError(f"Another process is training in {folder}.") from None
    for leftover in folder.glob(".partial-*"):
        leftover.unlink()


def _tensorboard(folder: Path, held: ExitStack) -> OnEpoch:
    """It opens its file at the first record, so a run that fails its checks leaves the folder empty."""
    suffix = f".{time.time_ns()}"  # The writer's own names would collide within one second.
    writer = cache(
        lambda: held.enter_context(SummaryWriter(str(folder.absolute()), flush_secs=5, filename_suffix=suffix))
    )

    def write(record: Record) -> None:
        for name in record.keys() - {"stage", "epoch"}:
            writer().add_scalar(f"{record['stage']}/{name.replace('@', '_')}", record[name], record["epoch"])

    return write


@contextmanager
def open_run(
    folder: str | Path, device: torch.device, *, resume: bool = False, on_epoch: OnEpoch | None = None
) -> Iterator[Run]:
    """Join any other processes and take the folder, which must be new or empty unless `resume` is set.

    The first process calls `on_epoch` with each epoch's record, once that epoch is saved.
    """
    with process_group(device), ExitStack() as held:
        on_first(lambda: _claim(Path(folder), resume, held))
        listeners = [_tensorboard(Path(folder, TENSORBOARD_FOLDER), held), *([on_epoch] if on_epoch else [])]
        try:
            yield Run(Path(folder), device, listeners)
        except KeyboardInterrupt:
            logger.warning("Interrupted. To go on from the last whole epoch, repeat the command with `resume`.")
            raise
