"""One process, or several under torchrun."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import distributed

from openvmr.common.errors import OpenVMRError

Result = TypeVar("Result")


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    """Join the other processes if torchrun started several, unless the caller has done so."""
    joins = int(os.environ.get("WORLD_SIZE", "1")) > 1 and not distributed.is_initialized()
    if joins:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group("gloo")
    try:
        yield
        if joins:
            distributed.barrier()
    finally:
        if joins:
            gc.collect()  # A wrapper left in a cycle keeps the group's threads alive, and they can abort the exit.
            distributed.destroy_process_group()


def gradient_group(device: torch.device) -> Any:
    """A faster group than gloo's, or None. NCCL needs a GPU for each process: it refuses two that share one."""
    gpus: list[Any] = [None] * world_size()
    own = str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None
    distributed.all_gather_object(gpus, own)
    faster = all(gpus) and len(set(gpus)) == len(gpus) and distributed.is_nccl_available()
    return distributed.new_group(backend="nccl") if faster and distributed.get_backend() == "gloo" else None


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def on_first(work: Callable[[], Result]) -> Result:
    """Do `work` in the first process alone. Every process gets its result, or its error."""
    if world_size() == 1:
        return work()
    outcome: list[Any] = [None, None]
    if rank() == 0:
        try:
            outcome[0] = work()
        except (OpenVMRError, OSError) as error:
            outcome[1] = error
    distributed.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]
