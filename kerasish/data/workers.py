"""Makes a `PyDataset`'s batches ahead, on threads or in processes.

Processes start anew for each pass, so they see what the data set's hooks did. What they draw
depends on the pass's seed and the batch's position, and not on which of them makes the batch.
"""

import gc
import multiprocessing
import os
import pickle
import queue
import signal
import stat
import sys
import threading
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from multiprocessing.util import Finalize
from typing import Any

from kerasish.base.context import context
from kerasish.base.types import Nest
from kerasish.data.dataset.passes import mix
from kerasish.data.sequence import PyDataset
from kerasish.data.worker_draws import Generators
from kerasish.tensors import rng

_FORKS = sys.platform == "linux"  # Elsewhere a fork is unsafe, or there is none.
_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


def on_threads(dataset: PyDataset, indices: Sequence[int]) -> Iterator[Nest]:
    """The batches at `indices`, in that order."""
    pool, waiting = ThreadPoolExecutor(dataset.workers), deque[Future]()
    try:
        for index in indices:
            waiting.append(pool.submit(dataset.__getitem__, index))
            if len(waiting) > dataset.max_queue_size:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def in_processes(
    dataset: PyDataset, indices: Sequence[int], seed: int, start: int
) -> Iterator[Nest]:
    """The batches at `indices`, the first of which is at position `start` of its pass."""
    workers: list[tuple[BaseProcess, Connection]] = []
    # If a pass is still open at exit, this runs before multiprocessing waits for its children.
    stop = Finalize(None, _stop, (workers,), exitpriority=1)
    count = min(dataset.workers, len(indices))
    ahead = max(dataset.max_queue_size, count)

    def ask(number: int) -> None:
        if number < len(indices):
            with suppress(OSError):  # A worker's death is reported when its turn comes.
                workers[number % count][1].send((number, indices[number]))

    try:
        # Looked for here, a worker would copy every page that holds an object.
        generators = Generators(dataset._kerasish_users_own()) if _FORKS and count else None
        with rng.seeded(seed), _stop_signals_held():
            for _ in range(count):
                workers.append(_start(dataset, generators, seed, start))
        for number in range(min(ahead, len(indices))):
            ask(number)
        for number, index in enumerate(indices):
            batch = _receive(*workers[number % count], f"batch {index} of {_name(dataset)}")
            dataset._kerasish_skip(1)
            ask(number + ahead)
            yield batch
    finally:
        stop()


def _name(dataset: PyDataset) -> str:
    return type(dataset._kerasish_users_own()).__name__


@contextmanager
def _stop_signals_held() -> Iterator[None]:
    """So that none reaches a forked worker while it still has the parent's handlers."""
    if not _FORKS:
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start(dataset: PyDataset, *arguments: object) -> tuple[BaseProcess, Connection]:
    starter: Any = multiprocessing.get_context("fork" if _FORKS else "spawn")
    ours, theirs = starter.Pipe()
    process = starter.Process(target=_work, args=(theirs, dataset, *arguments))
    try:
        process.start()
    except Exception as error:
        error.add_note(
            f"The worker processes of {_name(dataset)} could not start. For threads, pass "
            "use_multiprocessing=False."
        )
        raise
    finally:
        theirs.close()
    return process, ours


def _stop(workers: list[tuple[BaseProcess, Connection]]) -> None:
    for process, _ in workers:
        process.kill()
    for process, connection in workers:
        process.join()
        connection.close()


def _receive(process: BaseProcess, connection: Connection, what: str) -> Nest:
    try:
        # A child of the worker's may keep the pipe open after the worker has died.
        while not connection.poll(0.2):
            if not process.is_alive() and not connection.poll():
                raise EOFError
        message = connection.recv_bytes()
    except (EOFError, OSError):
        process.join(5)
        code = process.exitcode or 0
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        hint = " The machine may be out of memory: try fewer workers." * (code == -9)
        raise RuntimeError(f"A worker process {how} before it gave {what}.{hint}") from None
    batch, error, trace = pickle.loads(message)
    if error is None:
        return batch
    error.add_note(f"In the worker process that made {what}:\n{trace}")
    raise error


# --- In a worker.


def _work(
    connection: Connection, dataset: PyDataset, generators: Generators | None, seed: int, start: int
) -> None:
    # A terminal or a scheduler signals the whole group. The parent decides when its workers end.
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    if _FORKS:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        _read_files_apart()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # Its pool of threads does not survive a fork.
    generators = generators or Generators(dataset._kerasish_users_own())
    made = queue.SimpleQueue[bytes]()
    gc.freeze()  # The parent's garbage is the parent's to finalize.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    threading.Thread(target=_send, args=(made, connection), daemon=True).start()
    following = 0
    with context.resuming({}), suppress(EOFError, ConnectionError):
        while True:
            number, index = connection.recv()
            dataset._kerasish_skip(number - following)
            following = number + 1
            with generators.seeded(mix(seed, start + number)):
                made.put(_outcome(dataset, index))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _send(made: "queue.SimpleQueue[bytes]", connection: Connection) -> None:
    with suppress(OSError):
        while True:
            connection.send_bytes(made.get())


def _outcome(dataset: PyDataset, index: int) -> bytes:
    try:
        return pickle.dumps((dataset[index], None, None), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        trace = traceback.format_exc()
        with suppress(Exception):  # Not every error survives pickling.
            pickle.loads(message := pickle.dumps((None, error, trace)))
            return message
        return pickle.dumps((None, RuntimeError(f"{type(error).__name__}: {error}"), trace))
    finally:
        for stream in sys.stdout, sys.stderr:  # A worker is killed, so it cannot flush at exit.
            with suppress(Exception):
                stream.flush()


def _read_files_apart() -> None:
    """Forked processes share their place in each open file, so one's seek would move another's."""
    import fcntl

    for name in os.listdir("/proc/self/fd") if os.path.isdir("/proc/self/fd") else ():
        with suppress(OSError):
            old = int(name)
            mode = fcntl.fcntl(old, fcntl.F_GETFL) & os.O_ACCMODE
            if mode == os.O_RDONLY and stat.S_ISREG(os.fstat(old).st_mode):
                new = os.open(f"/proc/self/fd/{old}", os.O_RDONLY)
                os.lseek(new, os.lseek(old, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(new, old, os.get_inheritable(old))
                os.close(new)
