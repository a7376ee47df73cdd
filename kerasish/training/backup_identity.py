"""Whether a backup is of this run."""

import json

import numpy as np

from kerasish.base import paths
from kerasish.base.digests import digest
from kerasish.base.errors import FileError, describe
from kerasish.base.types import Config
from kerasish.formats.weights import _listed
from kerasish.training import data_identity, run_identity
from kerasish.training.backup_files import Call
from kerasish.training.backup_sources import Source
from kerasish.training.protocol import Trainable
from kerasish.training.run_identity import ANY_ORDER, Parts, differences


def _of_data(facts: dict[str, Parts]) -> Parts:
    return {
        f"the {name} data{', ' * bool(path)}{path}": one
        for name, parts in facts.items()
        for path, one in parts.items()
    }


def _restored_paths(saved: Config) -> set[str]:
    found = set()
    for name, source in saved.items():
        for path, (_, state) in json.loads(source["now"]["own"]).items():
            fields = [f"{path}.{field}" for field in state] if isinstance(state, dict) else []
            found |= {f"the {name} data, {one.strip()}" for one in (path, *fields)}
    return found


class Identity:
    """Made before training begins."""

    def __init__(self, model: Trainable, sources: dict[str, Source], epochs: range) -> None:
        self.model, self.sources, self.epochs = model, sources, epochs
        self.start = self._facts({name: source.start for name, source in sources.items()})

    def _facts(self, data: dict[str, Parts]) -> Config:
        return {
            "model": run_identity.of_model(self.model),
            "settings": run_identity.of_settings(self.model),
            "data": _of_data(data),
        }

    def now(self) -> Config:
        """For a later call in this process, which finds the objects as this one leaves them."""
        data = {name: source.identity() for name, source in self.sources.items()}
        return self._facts(data) | {"start": self.start}

    def call(self) -> Call:
        weights = [digest(np.ascontiguousarray(w.numpy()).tobytes()) for w in self.model.weights]
        return Call(*(digest(repr(x).encode()) for x in ((self.start, self.epochs), weights)))

    def adopt(self, run: Config) -> None:
        """Later backups are of the run that this one goes on with."""
        is_current = "settings" in run["start"]
        self.start = run["start"] if is_current else self.start | {"model": run["start"]["model"]}

    def _of_version_1(self, run: Config) -> list[str]:
        found = []
        for name, saved in run["start"]["data"].items():
            adapter = self.sources[name].adapter if name in self.sources else None
            if saved != data_identity.as_in_version_1(adapter):
                found.append(f"the {name} data: other values, or another batch size")
        rate = self.start["settings"].get("optimizer", {}).get("learning_rate")
        if run["rate"] is not None and rate not in map(str, (run["rate"], run["start"]["rate"])):
            found.append(f"optimizer: the backup has learning_rate={run['start']['rate']:g}")
        return found

    def _of_data(self, run: Config, left: Parts | None) -> list[str]:
        saved, ours = dict(run["start"]["data"]), self.start["data"]
        for path in _restored_paths(run["sources"]) & saved.keys() & ours.keys():
            if ANY_ORDER in saved[path] and saved[path][ANY_ORDER] == ours[path].get(ANY_ORDER):
                saved[path] = ours[path]  # It was shuffled, and the backup has its order.
        validation = saved.get("the validation data", {})
        if validation.get("kind") == "ArrayFeed" and not run["place"]["validated"]:
            saved["the validation data"] = {"kind": "ArrayFeed"}  # Any batch size will do.
        return differences(saved, ours, left)

    def objection(self, path: str, saved: Config, left: Config | None) -> FileError | None:
        run = saved["run"]
        left = left if left and left["start"] == run["start"] else {}
        models = run["start"]["model"], run["model"], left.get("model", run["model"])
        found = min((differences(x, self.start["model"]) for x in models), key=len)
        if "settings" not in run["start"]:
            found += self._of_version_1(run)
        else:
            settings = run["start"]["settings"], self.start["settings"], left.get("settings")
            found = (found or differences(*settings)) + self._of_data(run, left.get("data"))
        return self.refusal(path, found) if found else None

    def refusal(self, path: str, found: list[str]) -> FileError:
        seed = " If the data is made, split or shuffled at random, seed that."
        return FileError(
            f"BackupAndRestore: {paths.shown(path)!r} is the backup of another model or another "
            f"run than that of {describe(self.model)}, and was left as it is:{_listed(found[:8])}\n"
            "Give each run a backup_dir of its own, or delete that folder to start afresh. To take "
            "over only its weights, use Checkpoint(model=model).restore."
            + seed
            * any(line.startswith(("the training data", "the valid")) for line in found)
        )
