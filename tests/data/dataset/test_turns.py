"""A pipeline's threads rest during a step where both would fill the cores. The clocks are fakes."""

import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import kerasish
from kerasish.backend.selection import kernels
from kerasish.base import fast_paths
from kerasish.data import Dataset
from kerasish.data.dataset import passes, turns
from tests.support import assert_identical, run_python


@pytest.fixture
def machine(monkeypatch):
    """Four cores, all of which a step takes."""
    state = SimpleNamespace(wall=0.0, cpu=0.0, taken=4, releases=[])
    monkeypatch.setattr(turns, "core_count", lambda: 4)
    monkeypatch.setattr(turns, "monotonic", lambda: state.wall)
    monkeypatch.setattr(turns, "process_time", lambda: state.cpu)
    monkeypatch.setattr(kernels, "cores_taken", lambda: state.taken)
    monkeypatch.setattr(kernels, "release_cores", lambda: state.releases.append(state.wall))
    return state


def made(machine, costs):
    for seconds, cores in costs:
        machine.wall += seconds
        machine.cpu += seconds * cores
        yield seconds


def rests(machine, costs):
    one = turns.Turns()
    return [not one._may_read.is_set() for _ in one.with_steps(made(machine, costs))]


@pytest.mark.parametrize(
    ("seconds", "cores", "taken", "expected"),
    [(0.03, 4, 4, True), (0.03, 1, 4, False), (0.001, 4, 4, False), (0.03, 4, 2, False)],
    ids=["decoding", "slow storage", "cheap batches", "cores to spare"],
)
def test_who_takes_turns(machine, seconds, cores, taken, expected):
    machine.taken = taken
    assert rests(machine, [(seconds, cores)] * 3) == [expected] * 3
    assert len(machine.releases) == 3 * (seconds > 0.01 and taken == 4)


def test_it_ends_when_the_storage_slows_down(machine):
    found = rests(machine, [(0.03, 4)] * 20 + [(0.3, 0.4)] * 2)
    assert found == [True] * 20 + [False] * 2


def test_the_plain_path_takes_no_turns(machine, monkeypatch):
    monkeypatch.setattr(fast_paths, "enabled", False)
    assert rests(machine, [(0.03, 4)]) == [False]


@pytest.mark.parametrize("end", ["next", "close", "snapshot", "neglect"])
def test_a_resting_thread_goes_on(machine, monkeypatch, end):
    monkeypatch.setattr(turns, "_LONGEST_TURN", 0.2 if end == "neglect" else 60)
    one, done = turns.Turns(), threading.Event()
    next(stream := one.with_steps(made(machine, [(0.03, 4)])))
    threading.Thread(target=one.in_turn, args=[done.set], daemon=True).start()
    assert end == "neglect" or not done.wait(0.02)
    ends = {"next": lambda: list(stream), "close": stream.close}
    (ends | {"snapshot": passes.let_threads_finish, "neglect": bool})[end]()
    assert done.wait(30)


def test_a_fit_that_takes_turns_learns_the_same(machine):
    def read(x, y):
        machine.wall += 0.01
        machine.cpu += 1
        return x * 2, y

    def weights(taken):
        machine.taken = taken
        kerasish.utils.set_random_seed(0)
        x = np.random.default_rng(0).random((60, 3), "float32")
        data = Dataset.from_tensor_slices((x, x[:, 0])).shuffle(60).map(read, 2).batch(6)
        (model := kerasish.Sequential([kerasish.layers.Dense(1)])).compile("sgd", "mse")
        model.fit(data.prefetch(2), epochs=2, verbose=0)
        return model.get_weights()

    side_by_side = weights(0)
    assert not machine.releases
    assert_identical(weights(4), side_by_side)
    assert machine.releases


FORKED = """
import multiprocessing, os, signal, torch

def release():
    signal.alarm(60)
    from kerasish.backend.torch.threads import release_cores
    release_cores()

torch.set_num_threads(2)
torch.ones(1 << 22).exp()
(child := multiprocessing.get_context("fork").Process(target=release)).start()
child.join()
from kerasish.backend.torch.threads import _may_be_a_fork
print(child.exitcode, _may_be_a_fork(os.getpid()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It is about GNU's OpenMP after a fork.")
def test_a_fork_does_not_wait_for_its_parents_threads():
    assert run_python(FORKED).stdout.split() == ["0", "False"]
