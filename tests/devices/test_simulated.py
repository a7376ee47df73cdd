"""Runs this folder's tests on the simulated device, and shows that it catches what it is for."""

import os

import pytest
import torch

from tests.devices import simulated
from tests.support import ROOT, run_python


@pytest.mark.skipif("KERASISH_TEST_DEVICE" in os.environ, reason="this is that run")
@pytest.mark.skipif(not simulated.can_install(), reason="this torch has no backends in Python")
def test_everything_on_the_simulated_device():
    script = "import sys, pytest; sys.exit(pytest.main(sys.argv[1:]))"
    options = "-q", "-p", "no:cacheprovider", "--tb=short", "tests/devices"
    done = run_python(
        script, *options, check=False, cwd=ROOT, KERASISH_TEST_DEVICE="simulated",
        CUDA_VISIBLE_DEVICES="",
    )  # fmt: skip
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout[-8000:] + done.stderr


def test_it_refuses_a_tensor_of_the_hosts(sim):
    x = torch.ones(2, device="sim")
    with pytest.raises(RuntimeError, match="same device"):
        x + torch.ones(2)
    assert (x + torch.tensor(1.0)).tolist() == [2, 2]


@pytest.mark.parametrize(
    "read",
    [torch.Tensor.cpu, lambda x: bool(x[0]), lambda x: x[x > 0], lambda x: x.new_tensor([1])],
)
def test_it_reports_a_wait(sim, read, monkeypatch):
    x = torch.ones(2, device="sim")
    monkeypatch.setattr(sim, "refuses_waits", True)
    with pytest.raises(RuntimeError, match="waits for the device"):
        read(x)


def test_its_graphs_keep_addresses_and_numbers(sim):
    x, number, graph = torch.ones(1, device="sim"), torch.tensor(2.0), sim.CUDAGraph()
    with sim.graph(graph):
        y = x.add_(1) * number
    assert x.item() == 1 and y.isnan().item()
    number.fill_(100)
    graph.replay()
    assert y.item() == 4
    x.data = torch.zeros(1, device="sim")
    graph.replay()
    assert (x.item(), y.item()) == (0, 6)
