"""Keeps the processes of a run in step.

At a collective check each process says what it is about to do. So one that has failed, or gone
another way, raises an error on all of them, where `torch.distributed` alone would hang or mix up
the tensors. Every exchange follows a check, but for a steady step's gradients: whoever waits for
those learns if another process waits at a check, and goes there too.
"""

import atexit
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kerasish.backend.selection import backend, kernels
from kerasish.base import ranks
from kerasish.base.atomic import is_path
from kerasish.base.context import context
from kerasish.base.errors import NonFiniteError

PATIENCE_SECONDS = 30.0
_FAILED, _ASKS = "failed", "asks"
# What one process may `ask` all to do together, by name.
services: dict[str, Callable[..., Any]] = {}
# Errors that the others raise as they are, since the loop and scripts react to their kind.
_SHARED_KINDS = {kind.__name__: kind for kind in (NonFiniteError, KeyboardInterrupt)}
_FIX = (
    "Every process must make the same calls of fit, evaluate, train_on_batch and test_on_batch, "
    "with as many batches. Put a call that only one makes in `with kerasish.processes.alone():`."
)
_SERVING = "They do so in any call of kerasish that all make, and at their end, but in no barrier."


class _State:
    checks = 0  # So far. It is the same on all processes.
    writes = 0  # By this process, since the last check.
    all_know = False  # Whether the last check ended with an error on every process.
    broken = False  # Whether an exchange was cut short, so that no other can follow.


@contextmanager
def exchanging(doing: str) -> Iterator[None]:
    """Around the kernels that all call together. Nothing may fail between a check and this."""
    if _State.broken:
        raise RuntimeError(f"Rank {ranks.rank()} has lost the others. Start the run again.")
    _State.broken = True
    try:
        yield
    except ConnectionError as error:
        raise RuntimeError(
            f"Rank {ranks.rank()} lost another process at {doing}: it has died, or ended without "
            f"making this call. {_FIX}"
        ) from error
    _State.broken = False


def _exchange(doing: str, note: Any) -> list[list]:
    _State.checks, _State.writes = _State.checks + 1, 0
    with exchanging(doing):
        heard = list(map(json.loads, kernels.all_gather_bytes(json.dumps([doing, note]).encode())))
        if doing == _FAILED or any(theirs != doing for theirs, _ in heard):
            kernels.drop_buckets()
    return heard


def _raise_if_one_failed(heard: list[list]) -> None:
    for rank, (theirs, failure) in enumerate(heard):
        if theirs == _FAILED:
            _State.all_know, (kind, message) = True, failure
            if kind in _SHARED_KINDS:
                raise _SHARED_KINDS[kind](message)
            raise RuntimeError(f"Rank {rank} failed with {kind}: {message}")


def _serve(heard: list[list]) -> Any:
    """Does what any process has asked for. Gives the result of what this one has."""
    _raise_if_one_failed(heard)
    _State.all_know, result = False, None
    for request in sorted({json.dumps(note) for theirs, note in heard if theirs == _ASKS}):
        name, *arguments = note = json.loads(request)
        with exchanging(f"a {name} of sharded weights"):
            served = services[name](*arguments)
        result = served if heard[ranks.rank()] == [_ASKS, note] else result
    return result


def ask(service: str, *arguments: Any) -> Any:
    """Has all processes run one of `services`. The others do so from the check that they reach."""
    if context.shard is not None:
        return _serve(_exchange(_ASKS, [service, *arguments]))
    _announce_write(None, _ASKS)  # Another may be waiting for a file.
    with _saying_if_long(f"the others to {service} sharded weights. {_SERVING}"):
        heard = _exchange(_ASKS, [service, *arguments])
    return _serve(heard)


def check(doing: str, note: Any = None) -> list[Any]:
    """Every process's `note`, by rank, by way of JSON. Raises unless all are `doing` the same."""
    heard = _exchange(doing, note)
    while any(theirs == _ASKS for theirs, _ in heard):
        _serve(heard)
        _announce_write(None)
        heard = _exchange(doing, note)
    _raise_if_one_failed(heard)
    _State.all_know = any(theirs != doing for theirs, _ in heard)
    if _State.all_know:
        places = "; ".join(f"rank {rank} is at {theirs}" for rank, (theirs, _) in enumerate(heard))
        raise RuntimeError(f"The processes have gone different ways: {places}. {_FIX}")
    return [note for _, note in heard]


@contextmanager
def failing_together() -> Iterator[None]:
    """If the block raises on one process, the others' next check raises. So end it with one."""
    try:
        yield
    except BaseException as error:
        if not (_State.all_know or _State.broken):
            _announce_write(None)  # Another may be waiting for a file.
            with suppress(RuntimeError):  # This error says more than that another process is gone.
                _exchange(_FAILED, [type(error).__name__, str(error)])
            _State.all_know = True
        raise


@contextmanager
def _saying_if_long(awaited: str) -> Iterator[None]:
    message = f"Rank {ranks.rank()} has waited {PATIENCE_SECONDS:g} s for {awaited}\n"
    timer = threading.Timer(PATIENCE_SECONDS, sys.stderr.write, [message])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def arrive(call: str, note: Any) -> list[Any]:
    """The first check of a user's call, which the other processes may never make."""
    _announce_write(None)
    with _saying_if_long(f"the others to call {call}. {_FIX}"):
        return check(f"the start of {call}", note)


def leave() -> None:
    """The last check, until which the others may still `ask`."""
    _announce_write(None)
    check("the end of the script")


def _write_key() -> str:
    """It serves again after the next check, or else the store would grow with every gather."""
    return f"write/{_State.writes}"


def _announced() -> list | None:
    """Rank 0's next path and failure, if it has got so far."""
    checks, *said = json.loads(kernels.posted(_write_key()) or "[null]")
    return said if checks == _State.checks else None


def _announce_write(path: str | None, failure: str | None = None) -> None:
    """With None: rank 0 writes nothing more before the next check."""
    if not ranks.rank():
        with suppress(ConnectionError):  # Then nobody is waiting.
            kernels.post(_write_key(), json.dumps([_State.checks, path, failure]).encode())
        _State.writes += 1
        atexit.unregister(_announce_write)
        atexit.register(_announce_write, None)


def _written_by_first(path: str) -> bool | None:
    """None if it has served rank 0, which is still at work."""
    try:
        with _saying_if_long(f"rank 0 to write {path!r}."):
            while (message := _announced()) is None:
                if kernels.first_is_waiting() and _announced() is None:
                    return False
                time.sleep(0.01)
    except ConnectionError:  # Rank 0 has ended. Without torchrun, its messages end with it.
        return False
    theirs, failure = message
    if failure == _ASKS:
        _serve(_exchange("the wait for a file", None))
        return None
    if theirs == path and failure:
        _State.writes += 1
        raise OSError(f"Rank 0 could not write {path!r}. {failure}")
    _State.writes += theirs is not None
    return theirs == path


def write_once(target: Any, write: Callable[[], object]) -> None:
    """Calls `write` on rank 0, and on the others waits for that.

    Rank 0 waits for nobody, since a script may save on it alone. A process that names a file which
    rank 0 does not write, writes it itself.
    """
    if not (ranks.together() and is_path(target)) or backend() == "numpy":
        write()
        return
    path, failure = os.fsdecode(target), None
    is_written = None if ranks.rank() else False
    while is_written is None:
        is_written = _written_by_first(path)
    if is_written:
        return
    try:
        with ranks.alone():
            write()
    except BaseException as error:
        failure = f"{type(error).__name__}: {error}"
        raise
    finally:
        _announce_write(path, failure)
