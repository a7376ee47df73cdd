"""A backup folder: who holds it, which call of `fit` each backup is of, and when they go.

A script's first call has the folder itself, and later ones have "call-2" and so on inside it. A
call that has finished keeps its place until the process ends cleanly.
"""

import atexit
import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from kerasish.base import exits, leases, paths, ranks
from kerasish.base.atomic import check_writable, write_bytes
from kerasish.base.errors import FileError, warn
from kerasish.base.types import Config
from kerasish.callbacks import BackupAndRestore
from kerasish.formats.checkpoint import document
from kerasish.formats.checkpoint.stored_shards import FOLDER
from kerasish.tensors import collective_checks
from kerasish.training import termination

_LATEST, _PREVIOUS, _LABEL = "backup.h5", "previous.h5", "call.txt"
_EARLIER, _EARLIER_CALLS = "earlier", "earlier_calls.txt"  # Of format version 1.
# A loop of calls must not fill the disk: older finished backups go once both limits are passed.
KEPT_CALLS, KEPT_BYTES = 10, 1 << 30


class Call(NamedTuple):
    """Digests that tell the calls of a script apart without reading their backups."""

    run: str  # Of the model's settings, the data and the epochs.
    weights: str  # At its start. Without a seed they differ in each attempt.


class _Folder:
    """What this process knows of one."""

    def __init__(self, path: str) -> None:
        self.path, self.lease = path, leases.Lease(path)
        self.finished: dict[str, int] = {}  # The places of calls, with their sizes.
        self.kept: set[str] = set()  # Those that finished with `delete_checkpoint=False`.
        self.doomed: set[str] = set()
        self.in_use = threading.Lock()
        self.was_interrupted = False
        self.left: Config | None = None  # The run as the last call that can be resumed left it.

    def places(self) -> list[str]:
        """In the order of their calls."""
        found, names = [self.path], paths.list_dir(self.path)
        while _EARLIER in paths.list_dir(found[0]):
            found.insert(0, paths.join(found[0], _EARLIER))
        numbered = (re.fullmatch("call-([0-9]+)", name) for name in names)
        found += [
            paths.join(self.path, name)
            for _, name in sorted((int(match[1]), match[0]) for match in numbered if match)
        ]
        own = {_LATEST, _PREVIOUS, _LABEL}
        known = self.finished.keys() - {self.path}  # A loop of calls leaves many.
        return [place for place in found if place in known or own & {*paths.list_dir(place)}]

    def new_place(self, places: list[str]) -> str:
        numbers = (re.fullmatch("call-([0-9]+)", name) for name in paths.list_dir(self.path))
        last = max((int(match[1]) for match in numbers if match), default=1)
        return paths.join(self.path, f"call-{last + 1}") if places else self.path


_folders: dict[str, _Folder] = {}


def _backups_in(place: str) -> list[str]:
    names = paths.list_dir(place)
    return [paths.join(place, name) for name in (_LATEST, _PREVIOUS) if name in names]


def _shard_folders(place: str) -> list[str]:
    return [paths.join(place, name) for name in paths.list_dir(place) if FOLDER.fullmatch(name)]


def _files_in(folder: str) -> list[str]:
    return [paths.join(folder, name) for name in paths.list_dir(folder)]


def _shards_in(place: str) -> list[str]:
    """In an order in which they can be removed."""
    return [x for folder in _shard_folders(place) for x in (*_files_in(folder), folder)]


def _label_of(place: str) -> tuple[str, ...]:
    with suppress(FileNotFoundError):
        return tuple(paths.read_bytes(paths.join(place, _LABEL)).decode(errors="replace").split())
    return ()


def _read(place: str) -> tuple[str, Config]:
    """The newest sound backup, with its path."""
    *newer, oldest = _backups_in(place)
    for path in *newer, oldest:
        try:
            saved = document.read(path)
        except FileError as error:
            if path == oldest:
                fix = f"To start afresh, delete {paths.shown(path)!r}."
                raise FileError(f"BackupAndRestore: {error} {fix}") from error
            warn(f"BackupAndRestore goes on from the backup before the latest. {error}")
        else:
            break
    if "run" not in saved:
        raise FileError(
            f"BackupAndRestore: {paths.shown(path)!r} is no backup. Use another folder."
        )
    return path, saved


class BackupFiles:
    """The files of one call of `fit`. Use them inside `held`."""

    def __init__(self, settings: BackupAndRestore) -> None:
        path = settings._folder
        path = re.sub("(?<=[^:/])/+$", "", path) if paths.is_url(path) else os.path.realpath(path)
        self.settings, self.folder = settings, _folders.setdefault(path, _Folder(path))
        self.place, self.new_label = path, ""
        self.is_sound = False  # Whether the latest file may replace the one before.
        self.has_finished = False

    def _taken(self, who: object) -> RuntimeError:
        return RuntimeError(
            f"BackupAndRestore: {paths.shown(self.folder.path)!r} is in use by {who}, which is "
            "still running. Give each job a backup_dir of its own."
        )

    def _hold(self) -> None:
        try:
            self.folder.lease.hold()
        except leases.TakenError as who:
            raise self._taken(who) from None

    @contextmanager
    def held(self) -> Iterator[None]:
        folder = self.folder
        if not folder.in_use.acquire(blocking=False):
            raise self._taken("another call of fit in this process")
        try:
            if ranks.is_first():
                try:
                    check_writable(paths.join(folder.path, _LATEST))
                except OSError as error:
                    shown = paths.shown(folder.path)
                    message = f"BackupAndRestore cannot write to {shown!r}. {error.strerror}"
                    raise OSError(error.errno, message) from error
                self._hold()
            if ranks.together():
                collective_checks.check("the taking of the backup folder")
            yield
        except BaseException as error:
            folder.was_interrupted |= not isinstance(error, Exception)
            self.has_finished = False
            raise
        finally:
            if not self.has_finished:
                folder.doomed.clear()  # A restart needs those of the calls before it too.
            if not folder.doomed:
                folder.lease.release()
            folder.in_use.release()

    def find(
        self, call: Call, epochs: range, objection: Callable[[str, Config], Exception | None]
    ) -> tuple[str, Config]:
        """Chooses this call's place. Gives the backup there, if any, with its path.

        Raises the `objection` to the backup that is next in turn, if no other is this call's.
        """
        folder, places = self.folder, self.folder.places()
        folder.finished = {p: size for p, size in folder.finished.items() if p in places}
        done = max((i for i, place in enumerate(places) if place in folder.finished), default=-1)
        labels = {place: _label_of(place) for place in places if place not in folder.finished}
        first: Exception | None = None
        # A script may skip the calls that it has finished, or make them in another order.
        for place in sorted(labels, key=lambda p: (labels[p] != call, labels[p][:1] != call[:1])):
            is_same = labels[place][:1] == call[:1]
            if not _backups_in(place):
                if is_same or not any(map(_backups_in, labels)):
                    return self._settle(place, call)
                continue
            path, saved = _read(place)
            error = objection(path, saved)
            if self._awaits_earlier_calls(place, saved, epochs, error):
                continue
            later = places[places.index(place) + 1 :]
            if not error and saved["run"].get("epochs", epochs.stop) != epochs.stop:
                error = _other_epochs(path) if any(map(_backups_in, later)) else None
            is_ahead = places.index(place) > done or not labels[place]  # As version 1 has none.
            if not error and (is_same or is_ahead):
                self.place, self.is_sound = place, path == paths.join(place, _LATEST)
                self.new_label = "" if labels[place] else " ".join(call)
                return path, saved
            first = first or (error if is_ahead else None)
        if first:
            again = [place for place in folder.finished if _label_of(place)[:1] == call[:1]]
            if not again:
                raise first
            # The script has begun again in this process, as a notebook's cell does.
            before = places[: places.index(again[0])]
            folder.finished = {p: size for p, size in folder.finished.items() if p in before}
            return self.find(call, epochs, objection)
        if not places and paths.exists(paths.join(folder.path, "latest.weights.h5")):
            raise FileError(
                f"BackupAndRestore: {paths.shown(folder.path)!r} holds a backup that Keras made, "
                "which cannot be resumed exactly. To go on from it, use model.load_weights, "
                "initial_epoch and another backup_dir. To start afresh, delete it."
            )
        return self._settle(folder.new_place(places), call)

    def _awaits_earlier_calls(
        self, place: str, saved: Config, epochs: range, objection: Exception | None
    ) -> bool:
        """Format version 1 kept no finished backups, but listed the calls that must run again."""
        if _label_of(place) or not paths.exists(listed := paths.join(place, _EARLIER_CALLS)):
            return False
        earlier = paths.read_bytes(listed).decode(errors="replace").split()
        left = earlier[len(self.folder.finished) :]
        call = hashlib.sha256(repr((saved["run"]["start"], epochs)).encode()).hexdigest()[:16]
        return bool(left) if objection else call in left

    def _settle(self, place: str, call: Call) -> tuple[str, Config]:
        self.place, self.new_label = place, " ".join(call)
        return "", {}

    def begin(self) -> None:
        """Once every process has chosen its place, and nothing has been refused."""
        if ranks.is_first() and self.new_label:
            paths.make_dirs(self.place)
            write_bytes(paths.join(self.place, _LABEL), self.new_label.encode())

    def write(self, saved: Config) -> None:
        self._hold()
        latest, previous = (paths.join(self.place, name) for name in (_LATEST, _PREVIOUS))
        paths.make_dirs(self.place)
        if self.is_sound and self.settings.double_checkpoint:
            with suppress(FileNotFoundError):
                if paths.is_url(latest):  # A bucket cannot rename.
                    system, inner = paths.file_system(latest)
                    system.cp_file(inner, paths.file_system(previous)[1])
                else:
                    os.replace(latest, previous)
        document.write(latest, saved, keeps_shards=not paths.is_url(latest))
        self.is_sound = True
        if folders := _shard_folders(self.place):
            needed = [document.shards_of(path) for path in _backups_in(self.place)]
            for folder in folders:
                if paths.split(folder)[1] not in needed:
                    exits.remove([*_files_in(folder), folder])

    def finish(self) -> None:
        folder = self.folder
        self.has_finished, folder.was_interrupted = True, False
        if not self.settings.delete_checkpoint:
            folder.kept.add(self.place)
            return
        folder.finished[self.place] = sum(
            map(paths.size, _backups_in(self.place) + _shards_in(self.place))
        )
        if ranks.is_first():
            places = folder.places()
            before = places[: places.index(self.place)] if self.place in places else []
            skipped = filter(_label_of, set(before) - folder.finished.keys())
            folder.doomed |= {*folder.finished, *skipped} - folder.kept
            for place in list(folder.finished)[:-KEPT_CALLS]:
                if folder.finished[place] and sum(folder.finished.values()) > KEPT_BYTES:
                    exits.remove(_backups_in(place) + _shards_in(place))
                    folder.finished[place] = 0
            exits.delete_at_clean_exit(_doomed)


def _other_epochs(path: str) -> FileError:
    return FileError(
        f"BackupAndRestore: {paths.shown(path)!r} is the backup of a call of fit with other "
        "epochs, and later calls have gone on from its result. Pass the epochs that it had, or "
        "delete that folder to start afresh."
    )


def _doomed() -> list[str]:
    """Files that are not its own stay. So does all, if a signal has cut the script short."""
    _release_all()
    if termination.came_after_fit() or any(one.was_interrupted for one in _folders.values()):
        return []
    found, own = [], (_LATEST, _PREVIOUS, _LABEL, _EARLIER_CALLS)
    for folder in _folders.values():
        for place in sorted({*folder.doomed, folder.path} if folder.doomed else (), reverse=True):
            with suppress(Exception):  # One that cannot be reached stays.
                names = paths.list_dir(place) if place in folder.doomed else []
                names = [name for name in names if name in own or name.startswith(f".{_LATEST}.")]
                found += [paths.join(place, name) for name in names]
                found += _shards_in(place) if place in folder.doomed else []
                found += [place] * (paths.exists(place) and place != os.getcwd())
    return found


@atexit.register
def _release_all() -> None:
    for folder in _folders.values():
        folder.lease.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_folders.clear)
