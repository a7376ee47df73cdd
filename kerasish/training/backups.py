"""All the state of a `fit`, on its way into a backup and out again."""

import copy
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kerasish.base import paths, ranks
from kerasish.base.built_in import is_built_in
from kerasish.base.digests import digest
from kerasish.base.errors import FileError, describe, warn
from kerasish.base.types import Config, Logs
from kerasish.callbacks import Callback
from kerasish.data.adapters import DataAdapter
from kerasish.formats import parts
from kerasish.formats.checkpoint import Checkpoint, nodes
from kerasish.formats.checkpoint.restoring import Restoration
from kerasish.formats.weights import _listed
from kerasish.metrics import Metric
from kerasish.tensors import collective_checks, rng
from kerasish.tracking import structure
from kerasish.tracking.trackable import Trackable
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import StateHolder, search
from kerasish.training import interrupts, run_identity, termination
from kerasish.training.attributes import Attributes
from kerasish.training.backup_files import BackupFiles, Call
from kerasish.training.place import Place
from kerasish.training.protocol import Trainable
from kerasish.training.runner import Runner
from kerasish.training.strategy import Strategy

_NO_STATE = "_kerasish", "stop_evaluating", "stop_predicting"


def _by_kind(objects: list[Any]) -> dict[str, Any]:
    """Under keys that stay the same when one of another class is added."""
    counts: Counter[str] = Counter()
    found = {}
    for one in objects:
        kind = type(one).__name__
        found[f"{kind} {counts[kind]}"] = one
        counts[kind] += 1
    return found


def _numbers(item: Any) -> Config:
    own = vars(item).items() if isinstance(item, StateHolder) else ()
    kinds = int | float | np.number
    return {k: v for k, v in own if isinstance(v, kinds) and not k.startswith(_NO_STATE)}


def _changed_numbers(item: Any, before: Config) -> Config:
    """What a built-in object has gained since `before` is only what its build worked out."""
    counts_new = not is_built_in(type(item))
    return {
        name: value
        for name, value in _numbers(item).items()
        if name != "built" and (value != before[name] if name in before else counts_new)
    }


def _set_trainable(item: Any, trainable: bool) -> None:
    if isinstance(item, Trackable):
        item._kerasish_ledger.trainable = trainable
    elif isinstance(item, Variable) and item.trainable != trainable:
        item.trainable = trainable


class Backups:
    """Made before training begins. It raises if the folder holds another model's backup."""

    def __init__(
        self,
        files: BackupFiles,
        callbacks: list[Callback],
        model: Trainable,
        strategy: Strategy,
        epochs: range,
        *adapters: DataAdapter | None,
    ) -> None:
        self.files, self.settings = files, files.settings
        self.callbacks, self.model = _by_kind(callbacks), model
        self.strategy, self.epochs = strategy, epochs
        self.adapters = dict(zip(("training", "validation"), adapters, strict=True))
        self.compiled, self.said = model._kerasish_compiled, set[str]()
        self.start: Config = {
            "model": run_identity.of_model(model),
            "data": {
                name: run_identity.of_data(adapter) for name, adapter in self.adapters.items()
            },
            "rate": self._rate(),
        }
        # Numbers on attributes that training changes are state; the others are the script's.
        self.numbers = {path: _numbers(item) for path, item, _ in nodes.walk(self._checkpoint())}
        self.place, self.steps = Place(epochs.start), 0
        self.validator: Runner | None = None  # While it validates.
        # The epoch in which the script's handler of a signal ran. What that sets may be about to
        # end the run, and must not reach a backup, or it would end the next attempt too.
        self.signalled_in: int | None = None
        weights = "".join(digest(np.ascontiguousarray(w.numpy()).tobytes()) for w in model.weights)
        call = Call(digest(repr((self.start, epochs)).encode()), digest(weights.encode()))
        self.path, self.saved = files.find(call, epochs, self._objection)
        self.path = paths.shown(self.path)
        self.has_file = bool(self.saved)
        if ranks.together():
            steps = self.saved and self.saved["run"]["steps"]
            if any(x != steps for x in collective_checks.check("the reading of the backup", steps)):
                raise FileError(
                    f"BackupAndRestore: the processes find different backups in "
                    f"{paths.shown(files.place)!r}. Use a folder that every machine sees."
                )
        files.begin()
        self._warn_if_inexact()

    def _warn_once(self, message: str) -> None:
        if message not in self.said and ranks.is_first():
            self.said.add(message)
            warn(f"BackupAndRestore: {message}")

    def _warn_if_inexact(self) -> None:
        for name, adapter in self.adapters.items():
            if adapter and adapter.inexact:
                self._warn_once(
                    f"the {name} data cannot be resumed exactly, since {adapter.inexact}. A "
                    "resumed run may see other batches. Arrays and a data.Dataset can be resumed "
                    "exactly."
                )
        if self.model._kerasish_compiled is not self.compiled:
            self._warn_once(
                "a callback has compiled the model again, which a resumed run will not repeat. "
                "Call fit once for each compile, each with a backup_dir of its own."
            )

    def _rate(self) -> float | None:
        rate = getattr(self.model.optimizer, "learning_rate", None)
        return float(rate) if isinstance(rate, Variable) else None

    def _checkpoint(self) -> Checkpoint:
        compiled = self.model._kerasish_compiled
        root = Checkpoint(model=self.model, loss=compiled.loss_mean, metrics=compiled.objective)
        # A variable that a callback anneals may be known only to it and to a loss.
        for key, owner in (self.callbacks | _by_kind(compiled.objective.all_losses)).items():
            if not is_built_in(type(owner)):
                for path, item in search(vars(owner), key, {id(self.model)}, owner):
                    setattr(root, path.replace(".", " "), item)
        return root

    # --- Resuming.

    def _objection(self, path: str, saved: Config) -> FileError | None:
        # The model may be as the run began, or as an interruption in this process left it.
        run, ours = saved["run"], self.start["model"]
        candidates = run["start"]["model"], run["model"]
        found = min((run_identity.differences(x, ours) for x in candidates), key=len)
        return self._refusal(path, found) if found else None

    def _refusal(self, path: str, found: list[str]) -> FileError:
        return FileError(
            f"BackupAndRestore: {paths.shown(path)!r} is the backup of another model than "
            f"{describe(self.model)}, and was left as it is:{_listed(found[:8])}\nGive each "
            "model and each call of fit a backup_dir of its own, or delete that folder to "
            "start afresh."
        )

    def resume(self, place: Place, verbose: int) -> Place:
        """Restores the backup, if there is one, and says where the run goes on."""
        self.attributes = {
            key: Attributes(one)
            for key, one in self.callbacks.items()
            if not is_built_in(type(one)) and type(one).state_dict is Callback.state_dict
        }
        if not self.saved:
            return place
        run = self.saved["run"]
        self.place, self.steps = Place(**run["place"]), run["steps"]
        is_over = run["stops"] or self.place.epoch >= self.epochs.stop
        if self.place.epoch + bool(self.place.step) > self.epochs.stop:
            self._warn_once(
                f"{self.path!r} has been trained beyond epochs={self.epochs.stop}, and is restored "
                "as it is. To start afresh, delete it."
            )
        elif is_over and self.files.place in self.files.folder.kept:
            self._warn_once(
                f"this call of fit trains nothing, since it restores {self.path!r}, which an "
                "earlier call has finished. With delete_checkpoint=False, give each call a "
                "backup_dir of its own."
            )
        if self.start["rate"] not in (run["start"]["rate"], run["rate"]):
            self._warn_once(
                f"training goes on with the backup's learning rate, {run['rate'] or 0:g}, not the "
                "script's. To change it, use a LearningRateScheduler."
            )
        for name, adapter in self.adapters.items():
            saved, ours = run["start"]["data"][name], self.start["data"][name]
            if saved != ours:
                self._warn_once(
                    f"the {name} data or its batch size is not that of the backup in "
                    f"{self.path!r}, so this is not the same run. Seed whatever makes or splits "
                    "the data, and give each call of fit a backup_dir of its own."
                )
            if adapter and saved[0] == ours[0]:
                adapter.resume(run["positions"][name])
            elif name == "training" and not self.place.is_trained:
                self.place = Place(self.place.epoch, logs=self.place.logs)
        self.start["model"], self.start["rate"] = run["start"]["model"], run["start"]["rate"]
        self._build(run)
        self._restore()
        if self.place.step:  # The rest of that epoch comes first.
            self.model.stop_training = False
        if verbose:
            step = f", after step {self.place.step}" * bool(self.place.step)
            print(f"Resuming from {self.path} at epoch {self.place.epoch + 1}{step}.", flush=True)
        return self.place

    def _build(self, run: Config) -> None:
        """Builds what a custom step would, since no step may be left to do that."""
        parts.build(self.model, {parts.KEY: run["parts"]}, [])
        saved, ours = map(
            run_identity.weights_in, (run["model"], run_identity.of_model(self.model))
        )
        if found := run_identity.differences({p: saved[p] for p in ours if p in saved}, ours):
            raise self._refusal(self.path, found)
        if self.model.built and (absent := [path for path in saved if path not in ours]):
            self._warn_once(f"the backup has weights that the model lacks:{_listed(absent)}")

    def _restore(self) -> None:
        run = self.saved["run"]
        with interrupts.hold:
            restoration = Restoration(self.path, self.saved)
            restoration.start(self._checkpoint())
            restoration.restores_streams = True
            frozen = set(run["frozen"])
            for path, node in restoration.nodes.items():
                _set_trainable(node.live, path not in frozen)
                for name, value in run["numbers"].get(path, {}).items():
                    if node.live is not None:
                        setattr(node.live, name, value)
                        self.numbers.setdefault(path, {})[name] = None  # It stays state.
                if isinstance(node.live, Metric) and not self.place.step:
                    node.live._kerasish_ledger.pending = ()  # The next epoch starts from zero.
            structure.changed()
            for key, state in run["callbacks"].items():
                if key in self.callbacks:
                    self.callbacks[key].load_state_dict(copy.deepcopy(state))
            for key, state in run.get("attributes", {}).items():
                if key in self.attributes:
                    self.attributes[key].restore(copy.deepcopy(state))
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

    def after_lost_source(self, steps: int, read_logs: Callable[[], Logs]) -> None:
        """SIGTERM may have ended the workers that were to give the next batch."""
        if termination.heard() == termination.END and steps:
            self._save(self._after(steps, read_logs()))

    def after_training(self, step: int, logs: Logs) -> None:
        """Only a backup lets a restart take back the row that the first epoch adds to a log."""
        self.place = replace(self.place, step=step, is_trained=True, logs=dict(logs))
        if not self.has_file and not self.model.stop_training and self.signalled_in is None:
            self._save(self.place)

    def after_epoch(self, logs: Logs) -> None:
        epoch, self.validator = self.place.epoch, None
        stops = self.strategy.stops(self.model, "stop_training", epoch)
        is_last, signal = epoch + 1 == self.epochs.stop, self.strategy.signal()
        if is_last and not stops:
            self.signalled_in = None
        if self.settings.save_freq == "epoch" or is_last or stops or signal:
            self._save_and_answer(Place(epoch + 1, logs=logs), signal)

    def finish(self) -> None:
        was_stopped = self.signalled_in is not None and self.model.stop_training
        if was_stopped or termination.heard() == termination.END:
            self.files.folder.was_interrupted = True
        else:
            self.files.finish()

    def _save_and_answer(self, place: Place, signal: int) -> None:
        if self.signalled_in is None or (signal and not self.model.stop_training):
            self._save(place)
        if signal:
            if ranks.together():  # `torchrun` kills the rest once one has ended.
                collective_checks.check("the backup after a signal")
            self.signalled_in = self.place.epoch
            termination.deliver(signal)

    def _save(self, place: Place) -> None:
        self.has_file = True
        if not ranks.is_first():
            return
        self._warn_if_inexact()
        root = self._checkpoint()
        found = {path: item for path, item, _ in nodes.walk(root)}
        numbers = {p: _changed_numbers(x, self.numbers.get(p, {})) for p, x in found.items()}
        run = {
            "place": vars(place),
            "steps": self.steps,
            "epochs": self.epochs.stop,
            "stops": bool(self.model.stop_training),
            "start": self.start,
            "model": run_identity.of_model(self.model),
            "rate": self._rate(),
            "parts": {"built": parts.record(self.model)["built"]},
            "frozen": [path for path, x in found.items() if not getattr(x, "trainable", True)],
            "numbers": {path: changed for path, changed in numbers.items() if changed},
            "positions": {
                name: adapter.position() for name, adapter in self.adapters.items() if adapter
            },
            "callbacks": {key: one.state_dict() for key, one in self.callbacks.items()},
            "attributes": {key: one.changed() for key, one in self.attributes.items()},
            "runner": self.runner.step.state(),
            "validator": self.validator and self.validator.step.state(),
            "streams": rng.global_state(),
        }
        saved = root._kerasish_document() | {"run": run}
        with interrupts.hold:
            self.files.write(saved)
