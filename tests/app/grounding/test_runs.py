import json
import os
import signal
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import openvmr
from openvmr import OpenVMRError
from openvmr.training.loop import Schedule, fit
from openvmr.training.runs import Run, open_run

CPU = torch.device("cpu")
SETTINGS = {"epochs": 4, "batch_size": 32, "width": 16, "decay": "cosine", "least_steps": 1}


def train(data, out, settings=SETTINGS, **options):
    openvmr.train(
        data.train,
        data.features,
        out,
        val=data.val,
        text_features=data.text,
        settings=settings,
        device="cpu",
        **options,
    )
    return (out / "model.safetensors").read_bytes()


def arguments(data, out, epochs):
    files = {"train": data.train, "val": data.val, "features": data.features, "text-features": data.text, "out": out}
    options = [part for name, path in files.items() for part in (f"--{name}", str(path))]
    return [
        "-m",
        "openvmr",
        "train",
        *options,
        "--device",
        "cpu",
        "--set",
        f"epochs={epochs}",
        "width=16",
        "batch_size=40",
        "least_steps=1",
        "patience=0",
    ]


def log(out):
    return [json.loads(line) | {"seconds": 0} for line in (out / "metrics.jsonl").read_text().splitlines()]


def test_the_seed_decides_the_weights_and_the_callers_generator_is_untouched(small, tmp_path):
    state = torch.get_rng_state()
    assert train(small, tmp_path / "a", seed=1) == train(small, tmp_path / "b", seed=1) != train(small, tmp_path / "c")
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("stage", ["flow", "grounding"])
def test_a_stopped_run_resumes_exactly(planted, tmp_path, monkeypatch, caplog, stage):
    save = Run.save

    def stop_after_two(run, name, about, tensors):
        save(run, name, about, tensors)
        if name == stage and about["history"][-1]["epoch"] == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "save", stop_after_two)
        train(planted, tmp_path / "stopped")
    assert "repeat the command with `resume`" in caplog.text
    assert train(planted, tmp_path / "stopped", resume=True) == train(planted, tmp_path / "whole")
    assert log(tmp_path / "stopped") == log(tmp_path / "whole")
    last = [load_file(tmp_path / run / "grounding.state.safetensors") for run in ("stopped", "whole")]
    torch.testing.assert_close(*last, rtol=0, atol=0)


def test_two_processes_train_and_resume_after_a_kill(planted, tmp_path):
    """Three batches do not divide between two processes. Everything is on this machine's loopback."""
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    options = {"env": os.environ | {"OMP_NUM_THREADS": "1"}, "text": True, "stderr": subprocess.STDOUT}
    whole = subprocess.run(
        torchrun + arguments(planted, tmp_path / "whole", 12), stdout=subprocess.PIPE, timeout=300, **options
    )
    assert whole.returncode == 0 and whole.stdout.count("calibrated on") == 1, whole.stdout
    assert json.loads((tmp_path / "whole/run.json").read_text())["processes"] == 2

    command = torchrun + arguments(planted, tmp_path / "killed", 12)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as running:
        while running.poll() is None and not (tmp_path / "killed/grounding.state.safetensors").exists():
            time.sleep(0.005)
        running.send_signal(signal.SIGTERM)
    resumed = subprocess.run([*command, "--resume"], stdout=subprocess.PIPE, timeout=300, **options)
    assert resumed.returncode == 0, resumed.stdout
    assert (tmp_path / "killed/model.safetensors").read_bytes() == (tmp_path / "whole/model.safetensors").read_bytes()


def test_nothing_is_overwritten_and_only_the_same_run_resumes(small, tmp_path):
    weights = train(small, tmp_path / "a")
    with pytest.raises(OpenVMRError, match="already holds a run"):
        train(small, tmp_path / "a")
    with pytest.raises(OpenVMRError, match="not an empty folder"):
        train(small, small.features)
    with pytest.raises(OpenVMRError, match="width was 16, now 32"):
        train(small, tmp_path / "a", SETTINGS | {"width": 32}, resume=True)
    small.train.write_text(small.train.read_text().partition("\n")[2])
    with pytest.raises(OpenVMRError, match="data was"):
        train(small, tmp_path / "a", resume=True)
    for state in (tmp_path / "a").glob("*.state.*"):
        state.unlink()
    for weights_only in (tmp_path / "a", tmp_path / "a/model.safetensors"):
        with pytest.raises(OpenVMRError, match=r"only weights.*`init`"):
            train(small, weights_only, resume=True)
    assert (tmp_path / "a/model.safetensors").read_bytes() == weights


def test_a_run_that_failed_its_checks_leaves_the_folder_usable(small, tmp_path):
    (small.features / "val1.npy").rename(tmp_path / "aside")
    with pytest.raises(OpenVMRError, match="1 of 6 videos have no features"):
        train(small, tmp_path / "a")
    (tmp_path / "aside").rename(small.features / "val1.npy")
    assert train(small, tmp_path / "a")


def test_one_folder_takes_one_run_at_a_time(tmp_path):
    with open_run(tmp_path, CPU), pytest.raises(OpenVMRError, match="Another process"), open_run(tmp_path, CPU):
        pass


class Climb:
    """The weight rises by 1 an epoch, and is best at `peak`."""

    def __init__(self, peak, slope=-1.0):
        self.peak, self.slope = peak, slope

    def plan(self, epoch):
        return [None]

    def losses(self, module, batch):
        return {"loss": self.slope * module(torch.ones(1)).sum()}

    def validate(self, module):
        return {"score": -abs(float(module.weight) - self.peak)}


def climb(folder, task, **options):
    module = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(module.weight)
    with open_run(folder, CPU) as run:
        kept = fit(
            module, task, Schedule(learning_rate=1, weight_decay=0, averaging=0, patience=2), run, "toy", **options
        )
    return kept["epoch"], round(module.weight.item()), log(folder)[-1]["epoch"]


def test_the_loop_stops_early_and_keeps_the_best_for_any_task(tmp_path):
    assert climb(tmp_path / "a", Climb(3)) == (3, 3, 5)
    assert climb(tmp_path / "b", Climb(1), start_margin=1.5) == (0, 0, 3)
    with pytest.raises(OpenVMRError, match="diverged"):
        climb(tmp_path / "c", Climb(3, slope=torch.nan))
