"""All the state of a `fit`, on its way into a backup and out again."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from kerasish.base import paths, ranks
from kerasish.base.built_in import is_built_in
from kerasish.base.errors import FileError, warn
from kerasish.base.types import Config, Logs
from kerasish.callbacks import BackupAndRestore, Callback
from kerasish.data.adapters import DataAdapter
from kerasish.formats import parts
from kerasish.formats.checkpoint import Checkpoint, nodes
from kerasish.formats.checkpoint.restoring import Restoration
from kerasish.formats.weights import _listed
from kerasish.metrics import Metric
from kerasish.tensors import collective_checks, rng
from kerasish.tracking import sharding, structure
from kerasish.tracking.trackable import Trackable
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import search
from kerasish.training import interrupts, run_identity, termination
from kerasish.training.backup_files import BackupFiles
from kerasish.training.backup_identity import Identity
from kerasish.training.backup_sources import Source
from kerasish.training.own_state.participants import Participants
from kerasish.training.place import Place
from kerasish.training.protocol import Trainable
from kerasish.training.runner import Runner
from kerasish.training.strategy import Strategy


def _by_kind(objects: list[Any]) -> dict[str, Any]:
    """Under keys that stay the same when one of another class is added."""
    counts: Counter[str] = Counter()
    found = {}
    for one in objects:
        kind = type(one).__name__
        found[f"{kind} {counts[kind]}"] = one
        counts[kind] += 1
    return found


def _set_trainable(item: Any, trainable: bool) -> None:
    if isinstance(item, Trackable):
        item._kerasish_ledger.trainable = trainable
    elif isinstance(item, Variable) and item.trainable != trainable:
        item.trainable = trainable


class Backups:
    """Made before any batch is read. Train inside `opened`."""

    def __init__(
        self,
        settings: BackupAndRestore,
        model: Trainable,
        strategy: Strategy,
        epochs: range,
        *adapters: DataAdapter | None,
    ) -> None:
        self.settings, self.files = settings, BackupFiles(settings)
        self.model, self.strategy, self.epochs = model, strategy, epochs
        models = {f"model.{path}": item for path, item, _ in nodes.walk(model)}
        named = zip(("training", "validation"), adapters, strict=True)
        self.sources = {name: Source(x, epochs.stop, models) for name, x in named if x}
        self.place, self.steps = Place(epochs.start), 0
        self.validator: Runner | None = None  # While it validates.
        self.outside: Config = {}  # Variables and their holders that only users' code reaches.
        # The epoch in which the script's handler of a signal ran. What that sets may be about to
        # end the run, and must not reach a backup, or it would end the next attempt too.
        self.signalled_in: int | None = None

    @contextmanager
    def opened(self, callbacks: list[Callback]) -> Iterator[None]:
        """Raises if the folder is in use, or holds another run's backup."""
        self.callbacks, files = _by_kind(callbacks), self.files
        with termination.watching(), files.held():
            self.identity = Identity(self.model, self.sources, self.epochs)
            path, self.saved = files.find(self.identity.call(), self.epochs, self._objection)
            self.path, self.has_file = paths.shown(path), bool(self.saved)
            self._check_that_all_agree()
            files.begin()
            self.participants = Participants(self.callbacks)
            try:
                yield
                was_stopped = self.signalled_in is not None and self.model.stop_training
                if was_stopped or termination.heard() == termination.END:
                    files.folder.was_interrupted = True
                else:
                    files.finish()
            finally:
                is_over = files.place in files.folder.finished or termination.heard()
                with suppress(Exception):  # It must not hide what went wrong.
                    files.folder.left = None if is_over else self.identity.now()

    def _check_that_all_agree(self) -> None:
        if ranks.together():
            steps = self.saved and self.saved["run"]["steps"]
            if any(x != steps for x in collective_checks.check("the reading of the backup", steps)):
                raise FileError(
                    f"BackupAndRestore: the processes find different backups in "
                    f"{paths.shown(self.files.place)!r}. Use a folder that every machine sees."
                )

    def _checkpoint(self) -> Checkpoint:
        compiled = self.model._kerasish_compiled
        root = Checkpoint(model=self.model, loss=compiled.loss_mean, metrics=compiled.objective)
        # A variable that a callback anneals may be known only to it and to a loss.
        for key, owner in (self.callbacks | _by_kind(compiled.objective.all_losses)).items():
            if not is_built_in(type(owner)):
                for path, item in search(vars(owner), key, {id(self.model)}, owner):
                    setattr(root, path.replace(".", " "), item)
        for path, item in self.outside.items():
            setattr(root, f"@{path}".replace(".", " "), item)
        return root

    # --- Resuming.

    def _objection(self, path: str, saved: Config) -> FileError | None:
        place = Place(**saved["run"]["place"])
        if error := self.identity.objection(path, saved, self.files.folder.left):
            return error
        if place.epoch + bool(place.step) > self.epochs.stop and self.settings.delete_checkpoint:
            found = f"epochs: the backup has been trained beyond epochs={self.epochs.stop}"
            return self.identity.refusal(path, [found])
        return None

    def _warn_if_kept_one_is_over(self, stops: bool) -> None:
        if not ranks.is_first():
            return
        if self.place.epoch + bool(self.place.step) > self.epochs.stop:
            warn(
                f"BackupAndRestore: {self.path!r} has been trained beyond "
                f"epochs={self.epochs.stop}, and is restored as it is. To start afresh, delete it."
            )
        elif self.files.place in self.files.folder.kept and (
            stops or self.place.epoch >= self.epochs.stop
        ):
            warn(
                f"BackupAndRestore: this call of fit trains nothing, since it restores "
                f"{self.path!r}, which an earlier call has finished. With delete_checkpoint=False, "
                "give each call a backup_dir of its own."
            )

    def resume(self, place: Place, verbose: int) -> Place:
        """After `on_train_begin`. Restores the backup, if any, and says where the run goes on."""
        self.compiled = self.model._kerasish_compiled
        self.as_compiled = run_identity.of_compile(self.model)
        objective = self.compiled.objective
        given = _by_kind([*objective.all_losses, *objective.given_metrics])
        sources = {name: source.own for name, source in self.sources.items()}
        self.outside = self.participants.begin(self._checkpoint(), given, sources)
        if not self.saved:
            return place
        run = self.saved["run"]
        self.place, self.steps = Place(**run["place"]), run["steps"]
        self._warn_if_kept_one_is_over(run["stops"])
        self.identity.adopt(run)
        for name, source in self.sources.items():
            if "sources" in run:
                source.resume(run["sources"][name])
            else:
                source.adapter.resume(run["positions"][name])
        self._build(run)
        self._restore()
        if self.place.step:  # The rest of that epoch comes first.
            self.model.stop_training = False
        if verbose and self.place.step + self.epochs.stop > self.place.epoch and not run["stops"]:
            step = f", after step {self.place.step}" * bool(self.place.step)
            print(f"Resuming from {self.path} at epoch {self.place.epoch + 1}{step}.", flush=True)
        elif verbose:
            print(f"Restored {self.path}, which has no training left.", flush=True)
        return self.place

    def _build(self, run: Config) -> None:
        """Builds what a custom step would, since no step may be left to do that."""
        parts.build(self.model, {parts.KEY: run["parts"]}, [])
        saved, ours = map(
            run_identity.weights_in, (run["model"], run_identity.of_model(self.model))
        )
        if found := run_identity.differences({p: saved[p] for p in ours if p in saved}, ours):
            raise self.identity.refusal(self.path, found)
        absent = [path for path in saved if path not in ours]
        if self.model.built and absent and ranks.is_first():
            warn(f"BackupAndRestore: the backup has weights that the model lacks:{_listed(absent)}")

    def _restore(self) -> None:
        run = self.saved["run"]
        with interrupts.hold:
            restoration = Restoration(self.path, self.saved)
            restoration.start(self._checkpoint())
            restoration.restores_streams = True
            frozen = set(run["frozen"])
            for path, node in restoration.nodes.items():
                _set_trainable(node.live, path not in frozen)
                if isinstance(node.live, Metric) and not self.place.step:
                    node.live._kerasish_ledger.pending = ()  # The next epoch starts from zero.
            structure.changed()
            for key, state in run["callbacks"].items():
                if key in self.callbacks:
                    self.callbacks[key].load_state_dict(copy.deepcopy(state))
            for name, saved in run.get("sources", {}).items():
                self.sources[name].restore(saved)
            self.participants.restore(self._checkpoint(), run)
            self.model.stop_training = run["stops"]
            rng.set_global_state(run["streams"])

    def begin_epoch(self, epoch: int, runner: Runner) -> Place:
        """In mid-epoch, undoes what the second `on_epoch_begin` of this epoch has changed."""
        termination.stay_in_front()
        self.runner = runner
        if self.saved and self.place.step:
            self._restore()
        else:
            self.place = Place(epoch)
        if self.saved:
            runner.resume(self.saved["run"]["runner"], in_epoch=bool(self.place.step))
        self.saved = self.saved if self.place.validated else {}
        return self.place

    def begin_validation(self, runner: Runner) -> Place:
        """Likewise for the second `on_test_begin`."""
        self.validator = runner
        if self.saved:
            self._restore()
            runner.resume(self.saved["run"]["validator"], in_epoch=True)
        self.saved = {}
        return self.place

    # --- Saving.

    def _is_due(self) -> bool:
        self.steps += 1
        every = self.settings.save_freq
        if not self.has_file and any(c._kerasish_logs_steps for c in self.callbacks.values()):
            return True  # Only a backup lets a restart take back what they write.
        return every != "epoch" and self.steps % int(every) == 0

    def _after(self, steps: int, logs: Logs) -> Place:
        if self.validator:
            return replace(self.place, validated=steps, results=logs)
        return Place(self.place.epoch, steps, False, logs)

    def after_step(self, steps: int, read_logs: Callable[[], Logs]) -> bool:
        """Of training or validation. Returns whether a handler of the script's has run."""
        if not self.validator and self.signalled_in != self.place.epoch:
            self.signalled_in = None
        is_due, signal = not self.validator and self._is_due(), self.strategy.signal()
        if is_due or signal:
            self._save_and_answer(self._after(steps, read_logs()), signal)
        return bool(signal)

    @contextmanager
    def if_source_fails(
        self, adapter: DataAdapter, read_logs: Callable[[], Logs]
    ) -> Iterator[None]:
        """SIGTERM may have ended the workers that were to give the next batch."""
        try:
            yield
        except Exception:
            position = adapter.failed_at
            if position and position["step"] and termination.heard() == termination.END:
                self._save(self._after(position["step"], read_logs()))
                termination.deliver(termination.END)
            raise

    def after_training(self, step: int, logs: Logs) -> None:
        """Only a backup lets a restart take back the row that the first epoch adds to a log."""
        self.place = replace(self.place, step=step, is_trained=True, logs=dict(logs))
        if not self.has_file and not self.model.stop_training and self.signalled_in is None:
            self._save_and_answer(self.place, termination.NOTHING)

    def after_epoch(self, logs: Logs) -> None:
        epoch, self.validator = self.place.epoch, None
        stops = self.strategy.stops(self.model, "stop_training", epoch)
        is_last, signal = epoch + 1 == self.epochs.stop, self.strategy.signal()
        if is_last and not stops:
            self.signalled_in = None
        if self.settings.save_freq == "epoch" or is_last or stops or signal:
            self._save_and_answer(Place(epoch + 1, logs=logs), signal)

    def _save_and_answer(self, place: Place, signal: int) -> None:
        if self.signalled_in is None or (signal and not self.model.stop_training):
            self._save(place)
        # `torchrun` kills the rest once one has ended, and shards are written by all.
        if ranks.together() and (signal or sharding.in_use()):
            collective_checks.check("the end of a backup")
        if signal:
            self.signalled_in = self.place.epoch
            termination.deliver(signal)

    def _refuse_another_compile(self) -> None:
        if self.model._kerasish_compiled is not self.compiled:
            ours = run_identity.of_compile(self.model)
            if found := run_identity.differences(self.as_compiled, ours):
                raise RuntimeError(
                    "BackupAndRestore: a callback has compiled the model again, in a way that a "
                    f"resumed run could not repeat:{_listed(found[:8])}\nCall fit once for each "
                    "compile, with initial_epoch. They may share the folder."
                )

    def _save(self, place: Place) -> None:
        self.has_file = True
        if not ranks.is_first():
            return
        self._refuse_another_compile()
        root = self._checkpoint()
        found = {path: item for path, item, _ in nodes.walk(root)}
        built_in = {key: one for key, one in self.callbacks.items() if is_built_in(type(one))}
        run = {
            "place": vars(place),
            "steps": self.steps,
            "epochs": self.epochs.stop,
            "stops": bool(self.model.stop_training),
            "start": self.identity.start,
            "model": run_identity.of_model(self.model),
            "parts": {"built": parts.record(self.model)["built"]},
            "frozen": [path for path, x in found.items() if not getattr(x, "trainable", True)],
            "sources": {name: source.state() for name, source in self.sources.items()},
            "callbacks": {key: one.state_dict() for key, one in built_in.items()},
            "own": self.participants.state(found),
            "runner": self.runner.step.state(),
            "validator": self.validator and self.validator.step.state(),
            "streams": rng.global_state(),
        }
        saved = root._kerasish_document() | {"run": run}
        with interrupts.hold:
            self.files.write(saved)
        # Raised after the write, so that the script can be mended and go on from here.
        self.participants.check()
        for source in self.sources.values():
            source.check()
        if unheld := nodes.trained_but_not_held(root):
            raise ValueError(
                f"BackupAndRestore: no backup holds these variables:{_listed(unheld)}\nKeep them "
                "on attributes of the model."
            )
