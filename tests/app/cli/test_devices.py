"""GPUs that cannot be used, and memory that runs out. The GPUs are mocks."""

from types import SimpleNamespace

import pytest
import torch

from openvmr.common import device as devices
from openvmr.training import processes
from openvmr.training.loop import repeatable

CPU = torch.device("cpu")


@pytest.fixture(params=["CUDA error: no kernel image is available", "CUDA error: out of memory"])
def broken_gpu(request, monkeypatch):
    ones = torch.ones

    def fail(*size, device="cpu", **how):
        if str(device).startswith("cuda"):
            raise RuntimeError(f"{request.param}\nCompile with TORCH_USE_CUDA_DSA")
        return ones(*size, device=device, **how)

    monkeypatch.setattr(torch, "ones", fail)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    devices._tried.cache_clear()
    yield request.param
    devices._tried.cache_clear()


def test_an_unusable_gpu_gives_way_to_the_cpu_with_one_notice(broken_gpu, caplog):
    assert devices.choose_runtime().device == devices.choose_device() == CPU
    assert caplog.messages == [f"The GPU cannot be used, so the CPU is ({broken_gpu})."]


@pytest.mark.parametrize("name", ["cuda", "cuda:0", "gpu"])
def test_a_device_that_was_named_is_not_swapped(broken_gpu, name, colour_video, command, tmp_path):
    video = colour_video("a.mp4", 2)
    for arguments in (["find", video, "red"], ["index", video], ["extract", video, "--out", tmp_path / "store"]):
        status, _, errors = command(*arguments, "--device", name)
        assert (status, errors.count("\n")) == (2, 1)
        assert f"The device {name!r} cannot be used" in errors


def test_models_that_need_float64_stay_off_apple_gpus():
    assert devices.choose_device("mps") == devices.choose_device("mps:0") == CPU


@pytest.mark.parametrize(("others", "backend"), [(["b"], "nccl"), (["a"], None), (["b", "a"], None), ([None], None)])
def test_nccl_is_used_only_with_a_gpu_for_each_process(monkeypatch, others, backend):
    group = SimpleNamespace(
        is_initialized=lambda: False,
        all_gather_object=lambda into, own: into.__setitem__(slice(None), [own, *others]),
        is_nccl_available=lambda: True,
        get_backend=lambda: "gloo",
        new_group=lambda backend: backend,
    )
    monkeypatch.setattr(processes, "distributed", group)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="a"))
    assert processes.gradient_group(torch.device("cuda", 0)) == backend


def test_training_on_cuda_takes_no_fused_attention():
    def state():
        cuda = torch.backends.cuda
        return cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), torch.are_deterministic_algorithms_enabled()

    with repeatable(torch.device("cuda")):
        assert state() == (False, False, True)
    assert state() == (True, True, False)


def full_gpu(_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB.")


@pytest.mark.parametrize(
    ("embed", "message"),
    [
        (lambda _: torch.empty(2**60, dtype=torch.uint8), "this machine ran out of memory"),
        (lambda _: bytes(2**60), "this machine ran out of memory"),
        (full_gpu, "the GPU ran out of memory. Stop other programs that use it, or set --device to cpu."),
    ],
)
def test_running_out_of_memory_is_said_plainly(colours, colour_video, command, monkeypatch, embed, message):
    monkeypatch.setattr(colours, "embed_frames", embed)
    status, _, errors = command("find", colour_video("a.mp4", 2), "red")
    assert (status, message in errors, "Traceback" in errors) == (2, True, False)
