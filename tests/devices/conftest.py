"""These tests compare a device with the CPU, and each of its fast paths with the plain one.

They use CUDA or Apple's `mps` where there is one. `test_simulated.py` runs them all on a simulated
device, in a process of its own.
"""

from contextlib import contextmanager

import pytest
import torch

import kerasish
from kerasish.training.runner import Runner
from tests.devices import simulated
from tests.devices.models import GPU, IS_SIMULATED

DEVICE = simulated.install() if IS_SIMULATED else GPU


@pytest.fixture
def device(monkeypatch):
    if DEVICE is None:
        pytest.skip("needs a GPU")
    monkeypatch.delenv("KERASISH_CUDA_GRAPHS", raising=False)
    monkeypatch.setenv("KERASISH_CUDA_SHORTCUTS", "1")
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    yield DEVICE
    torch.backends.cudnn.allow_tf32 = before


@pytest.fixture
def sim(device, monkeypatch):
    """The simulated device's module, for what only it can show."""
    if device != "sim":
        pytest.skip("needs the simulated device")
    monkeypatch.setattr(simulated.module, "launched", [])
    return simulated.module


@pytest.fixture
def graphs(device, monkeypatch):
    if not hasattr(torch.get_device_module(device), "CUDAGraph"):
        pytest.skip("needs CUDA graphs")
    monkeypatch.setenv("KERASISH_CUDA_GRAPHS", "1")


@pytest.fixture
def no_waits(device, monkeypatch):
    """Inside, it is an error to wait for the device from the end of a pass's first steps to the end
    of its last. Gives the steps that were watched.
    """
    set_mode = getattr(torch.get_device_module(device), "set_sync_debug_mode", str)
    call, flush = Runner.__call__, Runner.flush

    @contextmanager
    def watching(after=1):
        watched = []

        def run(runner, batch, rows):
            call(runner, batch, rows)
            runner.done = vars(runner).get("done", 0) + 1
            watched.extend([runner.done] * (runner.done > after))
            if runner.done == after:
                set_mode("error")

        def end(runner):
            set_mode("default")
            runner.done = 0
            flush(runner)

        with monkeypatch.context() as patch:
            patch.setattr(Runner, "__call__", run)
            patch.setattr(Runner, "flush", end)
            try:
                yield watched
            finally:
                set_mode("default")

    return watching


@pytest.fixture
def on_both(device):
    """Gives what a function gives on the device, and on the CPU."""

    def run(function):
        results = []
        for name in device, "cpu":
            kerasish.utils.set_random_seed(0)
            with kerasish.device(name):
                results.append(function())
        return results

    return run
