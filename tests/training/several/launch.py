"""Starts a script under the real torchrun, on the loopback interface."""

import os
import socket
import subprocess
import sys
from contextlib import suppress

from tests.support import ROOT

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def environment(**more):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    fixed = dict(GLOO_SOCKET_IFNAME=_LOOPBACK, OMP_NUM_THREADS="1", KERASISH_DEVICE="cpu")
    return os.environ | fixed | {"PYTHONPATH": path} | more


def started_together(folder, commands):
    """The exit status and errors of each command, which comes with its environment."""
    started, logs = [], [folder / f"errors-{number}" for number in range(len(commands))]
    try:
        for (command, variables), log in zip(commands, logs, strict=True):
            with log.open("w") as file:
                started.append(subprocess.Popen(command, cwd=folder, env=variables, stderr=file))
        return [(one.wait(900), log.read_text()) for one, log in zip(started, logs, strict=True)]
    finally:
        for process in started:
            process.terminate()  # Unlike a kill, this lets torchrun end its workers.
            with suppress(subprocess.TimeoutExpired):
                process.wait(40)
            process.kill()
            process.wait()


def without_torchrun(folder, module, *arguments, count):
    """Each rank's exit status and errors. Nothing ends the others when one dies."""
    shared = dict(WORLD_SIZE=str(count), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port()))
    command = [sys.executable, "-m", f"tests.training.several.{module}", *arguments]
    each = [environment(RANK=str(rank), **shared) for rank in range(count)]
    return started_together(folder, [(command, variables) for variables in each])


def torchrun(folder, module, *arguments, count=2, options=()):
    command = [
        sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}",
        "--master-addr=127.0.0.1", f"--master-port={free_port()}", "--local-addr=127.0.0.1",
        *options, "-m", f"tests.training.several.{module}", *arguments,
    ]  # fmt: skip
    with subprocess.Popen(
        command, cwd=folder, env=environment(), text=True, stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:  # fmt: skip
        try:
            output, errors = process.communicate(timeout=900)
        finally:
            process.terminate()  # Unlike a kill, this lets torchrun end its workers.
    return subprocess.CompletedProcess(command, process.returncode, output, errors)
