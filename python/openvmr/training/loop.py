"""The training loop, for any module and task: early stopping, exact resume, mixed precision, several processes."""

import copy
import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from openvmr.common.device import fast_dtype
from openvmr.common.errors import OpenVMRError
from openvmr.common.settings import setting
from openvmr.training.processes import gradient_group, on_first, rank, world_size
from openvmr.training.runs import Record, Run

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Schedule:
    """`patience` is in epochs. `averaging` is the decay of a moving average of the weights. 0 turns either off."""

    seed: int = setting(0, high=2**32 - 1)
    epochs: int = setting(40, low=1)
    patience: int = 8
    learning_rate: float = setting(2e-3, high=1)
    decay: Literal["none", "cosine"] = "none"
    weight_decay: float = 0.05
    decoupled_decay: bool = True  # AdamW; otherwise Adam with an L2 penalty.
    averaging: float = setting(0.99, high=0.9999)
    max_gradient_norm: float = 0.0
    mixed_precision: bool = True


class Task(Protocol):
    """What to learn. Whatever it must remember between epochs belongs in the module's buffers."""

    def plan(self, epoch: int) -> Sequence[Any]:
        """A light description of each batch of an epoch (counted from 1), drawn with torch's generator."""

    def losses(self, module: nn.Module, batch: Any) -> dict[str, Tensor]:
        """Scalars to log, from one call of `module`. The one named `loss` is minimised."""

    def validate(self, module: Any) -> dict[str, float]:
        """Figures to log. The weights with the highest `score` are kept; with no `score`, the last ones."""


@contextmanager
def seeded(*numbers: int) -> Iterator[None]:
    """Draw from a stream that only `numbers` decide, and leave the caller's as it was."""
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
        torch.manual_seed(int(np.random.SeedSequence(numbers).generate_state(1)[0]))
        yield


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """On CUDA, take torch's deterministic algorithms. An op of a user's network that has none only warns."""
    with ExitStack() as on_exit:
        if device.type == "cuda":
            on_exit.enter_context(sdpa_kernel(SDPBackend.MATH))  # The fused backward passes would only warn too.
            if not torch.are_deterministic_algorithms_enabled():
                torch.use_deterministic_algorithms(True, warn_only=True)
                on_exit.callback(torch.use_deterministic_algorithms, False)
        yield


class _Trainer:
    """Each epoch is seeded by its number, so the state to save holds no random generator."""

    def __init__(self, module: nn.Module, task: Task, schedule: Schedule, device: torch.device) -> None:
        self.module, self.task, self.schedule, self.device = module.to(device), task, schedule, device
        self.averaged = copy.deepcopy(module) if schedule.averaging else module
        self.optimizer = (torch.optim.AdamW if schedule.decoupled_decay else torch.optim.Adam)(
            module.parameters(), schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
        )
        self.mixed = schedule.mixed_precision and device.type == "cuda"
        self.half = torch.bfloat16 if not self.mixed or fast_dtype(device) == torch.bfloat16 else torch.float16
        self.scaler = torch.amp.GradScaler("cuda", enabled=self.half == torch.float16)
        self.parallel = module
        if world_size() > 1:
            group = gradient_group(device)
            self.parallel = DistributedDataParallel(module, process_group=group, find_unused_parameters=True)
        self.history: list[Record] = []
        self.best: dict[str, Tensor] = {}
        self.best_epoch, self.best_score, self.steps = 0, -math.inf, 0

    def finished(self) -> bool:
        """Patience counts from the best trained epoch, so a run that is still catching up with its start goes on."""
        scores: list[Any] = [record.get("val_score", record["epoch"]) for record in self.history if record["epoch"]]
        stalled = len(scores) - 1 - int(np.argmax(scores)) if scores else 0
        return len(scores) >= self.schedule.epochs or 0 < self.schedule.patience <= stalled

    def train_epoch(self, epoch: int, stage: str) -> dict[str, float]:
        """Every process takes as many batches as the others, repeating the first ones where they do not divide."""
        with seeded(self.schedule.seed, epoch):
            plan = self.task.plan(epoch)
        count = math.ceil(len(plan) / world_size())
        totals: Any = Counter()
        self.parallel.train()
        with seeded(self.schedule.seed, epoch, rank() + 1):
            for step in tqdm(range(count), f"{stage}, epoch {epoch}", leave=False, disable=True if rank() else None):
                batch = plan[(step * world_size() + rank()) % len(plan)]
                totals.update(self._step(batch, progress=(epoch - 1 + step / count) / self.schedule.epochs))
        if not all(weight.isfinite().all() for weight in self.module.parameters()):
            raise OpenVMRError(
                f"Training diverged in epoch {epoch} of {stage}. Start again with a lower learning_rate."
            )
        return {name: float(total) / count for name, total in totals.items()}

    def _step(self, batch: Any, progress: float) -> dict[str, Tensor]:
        if self.schedule.decay == "cosine":
            self.optimizer.param_groups[0]["lr"] = self.schedule.learning_rate * (1 + math.cos(math.pi * progress)) / 2
        with torch.autocast("cuda" if self.mixed else "cpu", self.half, enabled=self.mixed):
            losses = self.task.losses(self.parallel, batch)
        self.optimizer.zero_grad()
        self.scaler.scale(losses["loss"]).backward()
        if self.schedule.max_gradient_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.module.parameters(), self.schedule.max_gradient_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.steps += 1
        if self.averaged is not self.module:
            decay = min(self.schedule.averaging, self.steps / (self.steps + 9))  # Short runs forget their start too.
            with torch.no_grad():
                torch._foreach_lerp_(list(self.averaged.parameters()), list(self.module.parameters()), 1 - decay)
        return {name: loss.detach() for name, loss in losses.items()}

    @torch.no_grad()
    def validate(self, epoch: int, bonus: float = 0.0) -> dict[str, float]:
        for kept, current in zip(self.averaged.buffers(), self.module.buffers(), strict=True):
            kept.copy_(current)
        with seeded(self.schedule.seed):
            figures = on_first(lambda: self.task.validate(self.averaged.eval()))
        score = figures.get("score", epoch) + bonus
        if score > self.best_score or not self.best:
            self.best = {name: tensor.cpu().clone() for name, tensor in self.averaged.state_dict().items()}
            self.best_epoch, self.best_score = epoch, score
        return {f"val_{name}": value for name, value in figures.items()}

    def state(self) -> tuple[Record, dict[str, Tensor]]:
        parts = {"module": self.module.state_dict(), "averaged": self.averaged.state_dict(), "best": self.best}
        parts |= {f"optimizer{index}": slots for index, slots in self.optimizer.state_dict()["state"].items()}
        about = {name: getattr(self, name) for name in ("history", "best_epoch", "best_score", "steps")}
        tensors = {f"{part}/{name}": tensor for part, named in parts.items() for name, tensor in named.items()}
        return {**about, "scaler": self.scaler.state_dict()}, tensors

    def restore(self, about: Record, tensors: dict[str, Tensor]) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            part, _, name = key.partition("/")
            parts.setdefault(part, {})[name] = tensor
        self.module.load_state_dict(parts.pop("module"))
        self.averaged.load_state_dict(parts.pop("averaged"))
        self.best = parts.pop("best")
        slots = {int(part.removeprefix("optimizer")): named for part, named in parts.items()}
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": slots})
        if about["scaler"]:
            self.scaler.load_state_dict(about["scaler"])
        for name in ("history", "best_epoch", "best_score", "steps"):
            setattr(self, name, about[name])


def fit(
    module: nn.Module, task: Task, schedule: Schedule, run: Run, stage: str, *, start_margin: float | None = None
) -> Record:
    """Train `module`, or go on from the run's saved state, and leave it in eval mode with its best weights.

    Args:
        stage: names this call's state and log lines; a run may have several stages.
        start_margin: if given, the starting weights are kept unless an epoch beats their score by more than this.

    Returns:
        The log's record of the epoch that was kept.
    """
    trainer = _Trainer(module, task, schedule, run.device)
    if state := run.load(stage):
        trainer.restore(*state)
        if trainer.finished() and (done := trainer.history[-1]["epoch"]) < schedule.epochs and rank() == 0:
            logger.info(
                "%s stopped improving, and ended at epoch %d. Its patience is %d.", stage, done, schedule.patience
            )
    elif start_margin is not None:
        trainer.history.append({"epoch": 0, **trainer.validate(0, start_margin)})
    with repeatable(run.device):
        while not trainer.finished():
            epoch, began = 1 + (trainer.history[-1]["epoch"] if trainer.history else 0), time.perf_counter()
            figures = trainer.train_epoch(epoch, stage) | trainer.validate(epoch)
            trainer.history.append({"epoch": epoch, **figures, "seconds": round(time.perf_counter() - began, 2)})
            run.save(stage, *trainer.state())
            if rank() == 0:
                shown = (f"{name} {value:.4g}" for name, value in figures.items() if name.startswith(("loss", "val_")))
                logger.info("%s, epoch %d: %s", stage, epoch, ", ".join(shown))
    run.draw()
    module.load_state_dict(trainer.best)
    module.eval()
    return next(record for record in trainer.history if record["epoch"] == trainer.best_epoch)
