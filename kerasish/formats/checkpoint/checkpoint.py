"""`Checkpoint`, and the status that a restore returns."""

import re
from itertools import chain
from typing import Any, Self

from kerasish.base import checks, paths, seeds
from kerasish.base.atomic import is_path, is_stream
from kerasish.base.types import Config, PathLike
from kerasish.formats import prefixes
from kerasish.formats.checkpoint import document, nodes
from kerasish.formats.checkpoint.finding import last_number, numbered
from kerasish.formats.checkpoint.restoring import Restoration
from kerasish.formats.checkpoint.tensorflow import TensorFlowRestoration
from kerasish.formats.weights import _listed
from kerasish.tensors import collective_checks
from kerasish.tracking.trackable import Trackable, check_nothing_is_missed
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import StateHolder, contents, search


class Status:
    """How a restore went. If it is dropped unasked, it warns of weights that did not match."""

    def __init__(self, restoration: Restoration | None) -> None:
        self._restoration, self._asked = restoration, False

    def assert_consumed(self) -> Self:
        """Raises AssertionError unless every value in the file and every variable has matched."""
        return self._require(True)

    def assert_existing_objects_matched(self) -> Self:
        """Raises AssertionError unless every variable that exists now got a value."""
        return self._require(False)

    def assert_nontrivial_match(self) -> Self:
        """Raises AssertionError if the path was None. A file of which nothing fits has raised."""
        return self if self._restoration else self._require(False)

    def expect_partial(self) -> Self:
        """Turns off the warning."""
        self._asked = True
        return self

    def _require(self, consumed: bool) -> Self:
        restoration, self._asked = self._restoration, True
        if restoration is None:
            raise AssertionError("Nothing was restored, since the path was None.")
        problems = [f"{path}: not in the file" for path in restoration.unrestored()]
        if consumed:
            problems += [f"{path}: in the file, but not restored" for path in restoration.unused()]
        if problems:
            raise AssertionError(
                f"{restoration.name!r} was restored only in part:{_listed(problems)}"
            )
        return self

    def __del__(self) -> None:
        if self._restoration is not None and not self._asked:
            self._restoration.warns = True
            self._restoration.warn_of_gaps(self._restoration.nodes.values())


class LoadStatus(Status):
    """Of `load_weights`, which itself raises unless the weights fit."""

    def __init__(self) -> None:
        super().__init__(None)

    def _require(self, consumed: bool) -> Self:
        return self


class Checkpoint(StateHolder, built_in=True):
    """Saves and restores the state of the objects on its attributes, by attribute path.

    Args:
        root: An object, under the name "root".
        **objects: Models, layers, optimizers, metrics, variables, random generators, objects with
            `state_dict` and `load_state_dict`, or lists and dicts of them.

    >>> step = kerasish.Variable(5, trainable=False)
    >>> checkpoint = kerasish.Checkpoint(step=step)
    >>> path, _ = checkpoint.save("run/ckpt"), step.assign(9)
    >>> status = checkpoint.restore(path)
    >>> int(step)
    5
    """

    _kerasish_number = 0

    def __init__(self, root: Any = None, **objects: Any) -> None:
        for name, value in (objects if root is None else {"root": root} | objects).items():
            if hasattr(type(self), name) or name.startswith("_kerasish"):
                raise ValueError(f"Checkpoint: the name {name!r} is taken. Choose another.")
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        # An empty container or a lazy torch module may be filled later.
        is_empty = contents(value) is not None and not any(True for _ in contents(value) or ())
        held = chain(search(value, name, set(), self), nodes.with_state(value, name))
        if not is_empty and not any(held):
            fix = "For a number, pass kerasish.Variable(0, trainable=False)."
            if hasattr(value, "__next__") or hasattr(value, "skip"):
                fix = "For a place in the data, count steps in a Variable, and skip as many."
            raise ValueError(
                f"Checkpoint: got {name}={value!r:.60}, which has no state to restore into. "
                f"Expected a model, a layer, an optimizer, a metric or a Variable. {fix}"
            )
        super().__setattr__(name, value)

    @property
    def save_counter(self) -> Variable:
        """The number in the name of the file that was last saved or restored, or else 0."""
        return Variable(self._kerasish_number, dtype="int64", trainable=False, name="save_counter")

    def _kerasish_note(self, path: str) -> None:
        if found := re.search(r"-([0-9]{1,18})(\.h5)?$", path):
            vars(self)["_kerasish_number"] = int(found[1])

    def _kerasish_document(self) -> Config:
        for _, item in self._kerasish_holdings():
            if isinstance(item, Trackable):
                check_nothing_is_missed(item)
        return {"nodes": nodes.record(self), "seeds": seeds.global_state()}

    def _kerasish_write(self, path: str) -> None:
        paths.make_dirs(paths.split(path)[0])
        document.write(path, self._kerasish_document())
        self._kerasish_note(path)
        if unheld := nodes.trained_but_not_held(self):
            raise ValueError(
                f"Checkpoint: {paths.shown(path)!r} was written, but cannot resume training, since "
                f"it does not hold these variables or their slots:{_listed(unheld)}\nPass them, or "
                "the model that has them, to Checkpoint too."
            )

    def save(self, file_prefix: PathLike) -> str:
        """Returns the path written: as given if it ends in ".h5", else "<prefix>-<number>.h5"."""
        if not is_path(file_prefix):
            raise checks.refuse("Checkpoint.save", "file_prefix", file_prefix, "a path")
        path = paths.resolve(file_prefix)
        if not paths.split(path)[1]:
            path = paths.join(path, "ckpt")
        if path.lower().endswith((".h5", ".hdf5")) or is_stream(path):
            collective_checks.write_once(path, lambda: self._kerasish_write(path))
            return path
        collective_checks.write_once(
            path, lambda: self._kerasish_write(f"{path}-{last_number(path) + 1}.h5")
        )
        return f"{path}-{last_number(path)}.h5"

    def write(self, file_prefix: PathLike) -> str:
        """Saves without a number, to "<prefix>.h5". `restore` takes the prefix too."""
        path = paths.resolve(file_prefix)
        self.save(path if path.lower().endswith((".h5", ".hdf5")) else f"{path}.h5")
        return path

    def restore(self, save_path: PathLike | None) -> Status:
        """What does not exist yet gets its value as it is made. None restores nothing.

        It also takes the prefix of a checkpoint of TensorFlow's, and, if it holds only a root
        model, the prefix given to `save_weights`.
        """
        if save_path is None:
            return Status(None)
        if not is_path(save_path):
            raise checks.refuse("Checkpoint.restore", "save_path", save_path, "a path or None")
        path, name = paths.resolve(save_path), paths.shown(save_path)
        if not paths.is_file(path) and paths.is_file(f"{path}.h5"):
            path += ".h5"
        elif (index := prefixes.file_of(path) or "").endswith(prefixes.THEIRS):
            return self._kerasish_start(TensorFlowRestoration(index.removesuffix(prefixes.THEIRS)))
        elif index and [held.path for held in self._kerasish_holdings()] == ["root"]:
            vars(self)["root"].load_weights(path)  # What `save_weights` wrote under that prefix.
            return LoadStatus()
        if not paths.is_file(path) and not is_stream(path):
            saved = numbered(paths.join(path, "ckpt") if paths.is_dir(path) else path)
            if saved:
                raise FileNotFoundError(
                    f"Checkpoint.restore: {name!r} is no file. Pass the path that save returned, "
                    f"such as {paths.shown(saved[max(saved)])!r}."
                )
        return self._kerasish_start(Restoration(name, document.read(path)))

    read = restore

    def _kerasish_start(self, restoration: Restoration) -> Status:
        restoration.start(self)
        self._kerasish_note(restoration.name)
        return Status(restoration)
