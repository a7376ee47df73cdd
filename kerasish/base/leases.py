"""Keeps a folder for one live process, with nothing but plain files: NFS and buckets have no locks.

Each process writes a file of its own there, and then looks for others'. One from the same machine
is as alive as its process. One from elsewhere is alive if it changes while it is watched, so no
two clocks need to agree.
"""

import json
import os
import re
import socket
import threading
import time
from contextlib import suppress

from kerasish.base import paths
from kerasish.base.atomic import write_bytes

BEAT_SECONDS, PATIENCE_SECONDS = 5.0, 30.0
_NAME = re.compile(r"\.job-[0-9a-f]{12}\.lock")
_ATTEMPTS = 4  # Two that start together both step back, each for a time of its own.
_held: set["Lease"] = set()
_lock = threading.RLock()
_beating: threading.Event | None = None  # Setting it ends the thread.


class TakenError(RuntimeError):
    """Its message says by whom."""


def _machine() -> str | None:
    """The same wherever a process id means the same process. None without Linux's /proc."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return f"{file.read().strip()} {os.readlink('/proc/self/ns/pid')} {os.getuid()}"
    return None


def _start_of(pid: int) -> str | None:
    """None if there is no such live process. An id may be used again, but with another start."""
    with suppress(OSError), open(f"/proc/{pid:d}/stat", "rb") as file:
        state, *fields = file.read().rpartition(b")")[2].split()
        return None if state in b"ZX" else fields[18].decode()
    return None


def _read(path: str) -> bytes | None:
    with suppress(FileNotFoundError):
        return paths.read_bytes(path)
    return None


def _live_owner(path: str, folder: str) -> str | None:
    first, who = _read(path), "another process"
    with suppress(ValueError, KeyError, TypeError):  # It may be half written.
        owner = json.loads(first or b"")
        who = f"process {owner['pid']} on {owner['host']}"
        if owner["machine"] and owner["start"] and owner["machine"] == _machine():
            if _start_of(owner["pid"]) != owner["start"]:
                return None
            if owner["folder"] == paths.shown(folder):  # Else the file may be a copy.
                return who
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (now := _read(path)) is not None and now == first and time.monotonic() < deadline:
        time.sleep(BEAT_SECONDS / 5)
    return None if now in (None, first) else who


class Lease:
    def __init__(self, folder: str) -> None:
        self.folder, self.beats = folder, 0
        self.path = paths.join(folder, f".job-{os.urandom(6).hex()}.lock")

    def _content(self) -> bytes:
        self.beats += 1
        owner = {"host": socket.gethostname(), "pid": os.getpid(), "machine": _machine()}
        owner |= {"start": _start_of(os.getpid()), "folder": paths.shown(self.folder)}
        return json.dumps(owner | {"beats": self.beats}).encode()

    def _write(self) -> None:
        write_bytes(self.path, self._content())

    def _rival(self) -> str | None:
        for name in filter(_NAME.fullmatch, paths.list_dir(self.folder)):
            if (path := paths.join(self.folder, name)) != self.path:
                if who := _live_owner(path, self.folder):
                    return who
                paths.remove(path)
        return None

    def hold(self) -> None:
        """Takes the folder, or makes sure that nobody took it over while this process stood still.

        Raises TakenError.
        """
        if self in _held and paths.exists(self.path):
            return
        for _ in range(_ATTEMPTS):
            if who := self._rival():
                break
            paths.make_dirs(self.folder)
            self._write()
            _start_beating(self)
            if not (who := self._rival()):
                return
            self.release()
            time.sleep(os.urandom(1)[0] / 500)
        self.release()
        raise TakenError(who)

    def release(self) -> None:
        global _beating
        with _lock:
            if self not in _held:
                return
            _held.discard(self)
            if _beating and not _held:
                _beating.set()
                _beating = None
        with suppress(Exception):  # The next process will find it dead.
            paths.remove(self.path)

    def _beat(self) -> None:
        """A file that is gone is not made again."""
        if not paths.is_url(self.path):
            with open(self.path, "r+b") as file:
                file.write(self._content())
        elif paths.exists(self.path):
            self._write()


def _start_beating(lease: Lease) -> None:
    global _beating
    with _lock:
        _held.add(lease)
        if _beating is None:
            _beating = threading.Event()
            threading.Thread(None, _beat_until, "kerasish-lease", [_beating], daemon=True).start()


def _beat_until(over: threading.Event) -> None:
    while not over.wait(BEAT_SECONDS):
        for lease in list(_held):
            with _lock, suppress(Exception):  # The network may be back by the next beat.
                if lease in _held:
                    lease._beat()


def _leave_them_to_the_parent() -> None:
    global _beating, _lock
    _held.clear()
    _beating, _lock = None, threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_them_to_the_parent)
