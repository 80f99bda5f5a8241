"""Choosing a device, setting torch up for it, and running out of its memory."""

import gc
import runpy
import sys
import weakref
from pathlib import Path
from unittest import mock

import pytest
import torch

from causalcheck.engine import CausalcheckError, Model, Scale
from causalcheck.engine.model import batch
from causalcheck.engine.model.hardware import Hardware
from causalcheck.engine.model.kernels.check import kernels_work

import tiny

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")


def program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Makes this a machine whose nvidia-smi runs the given script, and whose torch sees no GPU."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    return lambda script: program(tmp_path / "nvidia-smi", script)


@pytest.mark.parametrize(
    ("script", "build", "cause"),
    [
        ("echo 'NVIDIA A10G, 550.54'", "13.0", "A10G: it is built for CUDA 13.0.* version 550.54"),
        ("echo 'NVIDIA A10G, 580.10'", None, "built for the CPU alone"),
        ("echo 'NVML: Driver/library version mismatch'; exit 18", "13.0", "needs a restart"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_an_error(driver, monkeypatch, script, build, cause):
    driver(script)
    monkeypatch.setattr(torch.version, "cuda", build)
    for device in ("auto", "cuda"):
        with pytest.raises(CausalcheckError, match=cause):
            Hardware.choose(device)
    assert not Hardware.choose("cpu").is_gpu
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not Hardware.choose().is_gpu


def test_a_driver_with_no_gpu_leaves_the_cpu(driver):
    driver("echo 'No devices were found'; exit 6")
    assert not Hardware.choose().is_gpu


@pytest.mark.parametrize(("gpu", "works", "installs"), [(0, 1, True), (0, 0, False), (6, 1, False)])
def test_run_py_installs_a_torch_that_fits_the_driver(driver, tmp_path, gpu, works, installs):
    driver(f"exit {gpu}")
    log = tmp_path / "log"
    python = program(tmp_path / "python", f'echo "$@" >> {log}; [ "$1" != -c ] || exit {works}')
    assert runpy.run_path(Path(__file__).parents[1] / "run.py")["fit_torch"](python) == 0
    assert ("--torch-backend=auto" in log.read_text()) == installs


def test_a_folder_with_no_metadata_does_not_hide_the_libraries(tmp_path, monkeypatch):
    for name in ("broken-1.dist-info", "nvidia_cublas-13.1.dist-info"):
        (tmp_path / name).mkdir()
    (tmp_path / name / "METADATA").write_text("Name: nvidia-cublas\nVersion: 13.1\n")
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    with mock.patch.multiple(Hardware, is_gpu=True, has_kernels=False):
        assert Hardware.choose("cpu").libraries == {"nvidia-cublas": "13.1"}


def test_kernels_that_differ_from_pytorch_give_way_with_a_message():
    attention = pytest.importorskip("causalcheck.engine.model.kernels.attention")
    with (
        mock.patch.object(attention, "attend", lambda query, *_: query),
        pytest.warns(UserWarning, match="their attention differs from PyTorch's"),
    ):
        assert not kernels_work.__wrapped__(torch.device("cpu"), torch.float32)


def test_a_failed_attempts_cache_is_freed_and_the_batch_grows_back(folder_of):
    model, prompts = Model.load(folder_of("llama"), cache_gb=1), [f"{n}" for n in range(8)]
    expected, stages, budgets = model.generate(prompts, max_new_tokens=2), [], []
    step = batch.Batch.step

    def failing_once(self, predicting):
        budgets.append(model.memory.bytes)
        if not stages:
            stages.append(weakref.ref(self._stages[0]))
            raise torch.OutOfMemoryError
        assert stages[0]() is None
        return step(self, predicting)

    with mock.patch.object(batch.Batch, "step", failing_once), mock.patch.object(gc, "collect"):
        assert model.generate(prompts, max_new_tokens=2) == expected
    assert budgets == [2**30, 2**29, 2**29, 2**30, 2**30]


def test_guessing_that_silent_edits_stay_silent_changes_no_output(model):
    arms = [None, *(Scale(tiny.direction(n % 3, n, bias=-1.0, strength=9), 5.0) for n in range(9))]
    prompts, outputs, settle = ["Hi", "Hello", "Hey there"], [], batch.Batch.settle
    held = []

    def noting(self):
        held.append(settle(self))
        return held[-1]

    for guesses in (False, True):
        with (
            mock.patch.object(Hardware, "guesses_firing", guesses),
            mock.patch.object(batch.Batch, "settle", noting),
        ):
            outputs.append(model.generate(prompts, arms, max_new_tokens=12))
    assert outputs[0] == outputs[1]
    assert not all(each.all() for each in held), "no guess was wrong"
