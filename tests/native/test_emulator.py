"""The emulator notices what it is there to notice."""

import ctypes

import pytest

from tests.native import builds

# The values of `Fault` in faulty_kernels.cu, in order, and what each must draw.
COMPLAINTS = {
    "none": "",
    "a read before the barrier": "uninitialised: a read of shared memory",
    "a write before the barrier": "race: a read of shared memory",
    "trust in a warp's lockstep": "uninitialised: a read of shared memory",
    "two blocks write one word": "race: a write of global memory",
    "shared memory left by another block": "uninitialised: a read of shared memory",
    "a barrier in one warp": "divergence",
    "a shuffle in some lanes": "divergence",
}


def complaint(fault, device=builds.DEVICE, stream=builds.STREAM):
    run = ctypes.CDLL(builds.build("race_checked")).run_with_fault
    run.restype = ctypes.c_char_p
    return run(list(COMPLAINTS).index(fault), device, ctypes.c_void_p(stream)).decode()


@pytest.mark.parametrize("fault", list(COMPLAINTS)[1:])
def test_a_faulty_kernel_fails_and_the_next_runs(fault):
    assert complaint(fault).startswith(COMPLAINTS[fault])
    assert complaint("none") == ""


def test_a_launch_must_be_on_the_given_device_and_stream():
    assert complaint("none", device=0) == complaint("none", stream=0) == "wrong device or stream"


def test_a_device_that_cannot_be_opened_gives_cudas_reason():
    check_device = builds.emulated_module().cuda.check_device
    with pytest.raises(RuntimeError, match=r"CUDA error: .+"):
        check_device(9)
    check_device(builds.DEVICE)
