"""Other launchers than one torchrun, and what processes see of each other's files."""

import json
import os
import sys
import threading
from functools import cache
from types import SimpleNamespace

import pytest
import torch
from torch import distributed

from kerasish.backend.torch import devices, process_group
from kerasish.base import ranks
from tests.distribution.test_micro_batches import assert_close
from tests.training.several import launched
from tests.training.several.launch import environment, free_port, started_together


def results_in(folder):
    return [json.loads((folder / f"results-{rank}.json").read_text()) for rank in range(2)]


@pytest.fixture(scope="module")
def by_srun(tmp_path_factory):
    folder = tmp_path_factory.mktemp("srun")
    step = dict(SLURM_STEP_NUM_TASKS="2", SLURM_STEP_NODELIST="127.0.0.[1-2]")
    step |= dict(MASTER_PORT=str(free_port()))
    tasks = [environment(SLURM_PROCID=str(i), SLURM_LOCALID=str(i), **step) for i in range(2)]
    command = [sys.executable, "-m", "tests.training.several.launched"]
    for status, errors in started_together(folder, [(command, task) for task in tasks]):
        assert status == 0, errors
    return results_in(folder)


def test_the_tasks_of_srun_train_micro_batches_to_the_numbers_of_one_whole_batch(by_srun):
    assert [results["place"] for results in by_srun] == [[0, 2, False], [1, 2, False]]
    for name in launched.IN_PIECES:
        expected = launched.in_pieces(name, None)
        assert by_srun[0][name] == by_srun[1][name], name
        assert_close(by_srun[0][name], expected)
    assert by_srun[0]["reductions"] == 4
    # One test, since under pytest-xdist each would start the processes again.
    assert [len(results["seen"]) for results in by_srun] == [30, 32]
    assert all(all(results["seen"]) for results in by_srun)
    # After each epoch's start, and after the two saves in 12 batches.
    assert [results["meetings"] for results in by_srun] == [4, 4]


@pytest.mark.skipif(os.environ.get("KERASISH_LONG_TESTS") != "1", reason="starts six processes")
def test_machines_that_count_their_restarts_apart_resume_bit_for_bit(tmp_path):
    """The machine on which nothing has failed sees only a new member, and counts no restart."""
    command = [
        sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1",
        "--max-restarts=3", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}",
        "--rdzv-id=test", "--local-addr=127.0.0.1", "-m", "tests.training.several.dying", "1", "5",
        "9",
    ]  # fmt: skip
    ended = started_together(tmp_path, [(command, environment())] * 2)
    assert [status for status, _ in ended] == [0, 0], ended
    first, second = results_in(tmp_path)
    assert first == second and first["resumed"] == first["unbroken"] and first["steps"] in (4, 5)


def test_a_restarted_process_that_is_early_waits_for_the_new_rank_0(monkeypatch):
    shared = distributed.HashStore()
    shared.set("attempt", "old")
    for key in "claims/1", "note/0", "note/1", "complete":
        shared.set(f"old/{key}", "1")
    monkeypatch.setattr(process_group, "_launchers_store", lambda: shared)
    monkeypatch.setattr(process_group, "_claimed", cache(process_group._claimed.__wrapped__))
    monkeypatch.setattr(ranks, "_COUNT", 2)
    monkeypatch.setattr(ranks, "_RANK", 1)

    def first():
        shared.multi_set(["attempt", "new/note/0"], ["new", '"first"'])
        while not shared.check(["new/note/1"]):
            pass
        shared.set("new/complete", "")

    threading.Timer(0.05, first).start()
    assert process_group._roll_call("second") == ["first", "second"]


SRUN = dict(SLURM_PROCID="3", SLURM_NTASKS="4", SLURM_STEP_NUM_TASKS="4")


@pytest.mark.parametrize(
    "variables, place",
    [
        (SRUN, (3, 4)),
        (dict(SLURM_PROCID="0", SLURM_NTASKS="4"), (0, 1)),  # A batch script, without srun.
        (SRUN | dict(RANK="5", WORLD_SIZE="8"), (5, 8)),  # srun has started torchrun.
        (SRUN | dict(SLURM_PTY_PORT="1"), (0, 1)),
        (SRUN | dict(WORLD_SIZE="1"), (0, 1)),
        (dict(RANK="high"), (0, 1)),
        (dict(RANK="2", WORLD_SIZE="2"), "less than WORLD_SIZE"),
        (dict(RANK="0", WORLD_SIZE="two"), "WORLD_SIZE: got 'two'"),
    ],
)
def test_the_rank_and_the_count_follow_the_launchers_variables(monkeypatch, variables, place):
    monkeypatch.setattr(ranks.os, "environ", variables)
    if isinstance(place, str):
        pytest.raises(ValueError, ranks._place).match(place)
    else:
        assert ranks._place() == place


def test_a_slurm_step_meets_on_its_first_node_at_a_port_of_its_own(monkeypatch):
    def place(nodes, step="0", **more):
        variables = dict(SLURM_STEP_NODELIST=nodes, SLURM_JOB_ID="77", SLURM_STEP_ID=step, **more)
        monkeypatch.setattr(ranks.os, "environ", variables)
        return tuple(ranks.meeting_place().values())

    lists = "one", "a,b[1-2]", "gpu[03-05,09],big1", "r[1,2]n[7-8].ib"
    assert [place(nodes)[0] for nodes in lists] == ["one", "a", "gpu03", "r1n7.ib"]
    assert place("a")[1] != place("a", "1")[1]
    assert place("a", MASTER_ADDR="b", MASTER_PORT="9") == ("b", "9")
    pytest.raises(ValueError, place, "").match("Set MASTER_ADDR and MASTER_PORT")


def test_a_process_that_sees_one_gpu_takes_it(monkeypatch):
    monkeypatch.setattr(ranks, "_COUNT", 4)
    monkeypatch.setenv("SLURM_LOCALID", "3")
    for visible, index in (1, 0), (4, 3):
        monkeypatch.setattr(torch.cuda, "device_count", lambda visible=visible: visible)
        assert devices._parse("cuda", "x") == torch.device("cuda", index)


def test_nccl_is_used_only_where_all_have_it_and_a_gpu_of_their_own(monkeypatch):
    def described(uuid, has_nccl=True, kind="cuda"):
        monkeypatch.setattr(distributed, "is_backend_available", lambda name: has_nccl)
        monkeypatch.setattr(
            torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid=uuid)
        )
        return process_group._described(torch.device(kind))

    choose = process_group._backends
    assert choose([described("a"), described("b")]) == "cpu:gloo,cuda:nccl"
    assert choose([described("a"), described("b", has_nccl=False)]) == "gloo"
    assert choose([described("a"), described("b", kind="cpu")]) == "gloo"
    assert choose([described("a", kind="mps")] * 2) == "gloo"
    with pytest.warns(UserWarning, match="2 processes share 1 GPUs"):
        assert choose([described("a")] * 2) == "gloo"
    for backends, wire in ("gloo", "cpu"), ("cpu:gloo,cuda:nccl", "cuda"):
        monkeypatch.setattr(process_group, "_joined", lambda backends=backends: (None, backends))
        assert process_group.travels_from(torch.device("cuda")).type == wire
