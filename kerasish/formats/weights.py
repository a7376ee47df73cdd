"""`save_weights` and `load_weights`. A load changes every weight or none."""

import math
import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import checks, paths, takeover
from kerasish.base.atomic import is_path, name_of
from kerasish.base.errors import FileError, describe, warn
from kerasish.base.types import Config
from kerasish.formats import (
    adapted_state,
    column_names,
    hdf5,
    keras2_weights,
    keras3_weights,
    lora_state,
    optimizer_state,
    own_state,
    prefixes,
    safetensors_files,
    shards,
    unsupported,
)
from kerasish.formats.hdf5 import Array
from kerasish.formats.matching import PATH, Match
from kerasish.graph.dry_run import for_real
from kerasish.layers import building
from kerasish.layers.layer import Layer, layers_in
from kerasish.tensors import collective_checks
from kerasish.tensors.convert import as_tensor
from kerasish.tracking import pending, sharding
from kerasish.tracking.trackable import Trackable, check_nothing_is_missed, weights_by_path
from kerasish.tracking.transaction import Transaction
from kerasish.tracking.variable import Variable

_MOST_LISTED = 40


def to_array(values: Any) -> Any:
    return kernels.to_numpy(values.whole()) if isinstance(values, Variable) else values


def write_tree(target: Any, tree: hdf5.Tree) -> None:
    hdf5.write(target, tree, to_array)


def check_can_save(
    action: str, model: Layer, target: Any, overwrite: bool, needs_weights: bool = True
) -> None:
    if not overwrite and is_path(target) and paths.exists(target):
        raise FileExistsError(f"{action}: {name_of(target)!r} exists, and overwrite is False.")
    if needs_weights:
        building.require_built(model, "save its weights")
    check_nothing_is_missed(model)


def keras3_tree(model: Layer, include_optimizer: bool = True) -> hdf5.Tree:
    tree = keras3_weights.to_tree(model)
    if include_optimizer:
        optimizer_state.add_to(tree, model)
    add_other_state(tree, model, keras3_weights.prefixes(model))
    return tree


def add_other_state(tree: hdf5.Tree, model: Layer, groups: dict[int, str]) -> None:
    """What is in no variable, and goes with the weights in either layout."""
    adapted_state.add_to(tree, model)
    column_names.add_to(tree, model)
    own_state.add_to(tree, model, groups)
    lora_state.add_to(tree, model)


def save_weights(
    model: Layer,
    target: Any,
    overwrite: bool,
    max_shard_size: float | None = None,
    save_format: str | None = None,
) -> None:
    name, prefix = name_of(target), None
    is_named = name.lower().endswith((".h5", ".hdf5"))
    checks.choice("save_weights", "save_format", save_format, (None, "tf", "h5"))
    if max_shard_size is not None:
        return _save_shards(model, target, overwrite, max_shard_size)
    if name.lower().endswith(safetensors_files.SUFFIX):
        checks.choice("save_weights", "save_format", save_format, (None,))
        return _save_safetensors(model, target, overwrite)
    if is_path(target) and name.lower().endswith((".keras", ".json")):
        raise ValueError(
            f"save_weights: got {name!r}, expected a name that ends in '.weights.h5' (Keras 3's "
            "layout), or in '.h5' or '.hdf5' (Keras 2's)."
        )
    if is_path(target) and not is_named and save_format != "h5" and not prefixes.is_taken(target):
        prefix = paths.resolve(target)
        target = prefix + prefixes.OURS

    def write() -> None:
        is_as_tf_keras = prefix is not None and takeover.is_tensorflow  # Which saves what there is.
        check_can_save("save_weights", model, target, overwrite, not is_as_tf_keras)
        if prefix is not None:
            paths.make_dirs(paths.split(target)[0])
        if name.lower().endswith(".weights.h5") or not (is_named or save_format == "h5"):
            tree = keras3_tree(model)
        else:
            tree = keras2_weights.to_tree(model)
            add_other_state(tree, model, {})
        write_tree(target, tree)
        if prefix is not None:
            prefixes.note_as_latest(prefix)

    collective_checks.write_once(target, write)


def _save_shards(model: Layer, target: Any, overwrite: bool, gigabytes: float) -> None:
    index = shards.index_for(target)

    def write() -> None:
        check_can_save("save_weights", model, index, overwrite)
        shards.write(index, keras3_tree(model), gigabytes, to_array)

    collective_checks.write_once(index, write)


def _save_safetensors(model: Layer, target: Any, overwrite: bool) -> None:
    def write() -> None:
        check_can_save("save_weights", model, target, overwrite)
        safetensors_files.write(target, keras3_tree(model, include_optimizer=False), to_array)

    collective_checks.write_once(target, write)


class _ReadAgain:
    """Stands for an array that has been verified, where all of them at once might not fit."""

    def __init__(self, reader: hdf5.Reader, array: Array) -> None:
        self.read, self.shape, self.dtype = partial(reader.read, array), array.shape, array.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.read(), dtype)


def _assign(variable: Variable, values: Any) -> None:
    if hasattr(values, "give_to"):
        return values.give_to(variable)
    # `assign` would copy the array once more.
    native = np.asarray(values, values.dtype.newbyteorder("="), order="C")
    variable.assign(kernels.from_numpy(native))


def _restore_adapted(layer: Any, state: Config | None) -> None:
    layer._kerasish_restore_adapted(state)


def _read_into(variable: Variable, array: Array, reader: hdf5.Reader) -> None:
    """Straight into the weight's memory, where that is on the host. A failure spoils the weight."""
    is_alike = array.dtype.name == variable.dtype and array.dtype.isnative
    if is_alike and math.prod(array.shape) > 1 and not variable.is_sharded:
        memory, again = (kernels.to_numpy(variable.writable()) for _ in range(2))
        if memory.dtype == array.dtype and np.may_share_memory(memory, again):
            reader.read(array, into=memory)
            return
    with for_real():
        _assign(variable, reader.read(array))


class _Load:
    """One file on its way into one model."""

    def __init__(
        self, model: Layer, reader: hdf5.Reader, skip_mismatch: bool, by_name: bool
    ) -> None:
        refuse_checkpoint(reader)
        path, tree = reader.path, reader.tree
        self.model, self.path, self.tree = model, path, tree
        self.skip_mismatch, self.by_name = skip_mismatch, by_name
        self.root = keras2_weights.root_of(tree)
        if self.root is None and not any(key.rpartition("/")[2] == "vars" for key in tree.groups):
            raise FileError(f"{path!r} is HDF5, but holds no weights in a layout of Keras's.")
        if self.root is None and by_name:
            raise FileError(
                f"by_name needs Keras 2's layout, and {path!r} has Keras 3's. Use skip_mismatch, "
                "or save to a name that ends in '.h5' but not in '.weights.h5'."
            )
        self.adapted = adapted_state.read(reader)

    def match(self) -> Match:
        result = self._match_variables()
        lora_state.match(result, self.model, self.tree)
        adapted_state.match(result, self.model, self.adapted, self.by_name, self.skip_mismatch)
        own_state.add_the_rest(result, self.model)
        return result

    def _match_variables(self) -> Match:
        model, tree = self.model, self.tree
        if self.root is None and not tree.is_ours:
            return keras3_weights.match(model, tree, self.path)
        by_path = tree.is_ours and not self.by_name
        result = (
            Match() if by_path else keras2_weights.match(model, tree, self.root or "", self.by_name)
        )
        merged = (a for key, a in tree.arrays.items() if not key.startswith(f"{lora_state.KEY}/"))
        arrays = {a.attributes[PATH]: a for a in merged if PATH in a.attributes}
        theirs, ours = own_state.match(result, model, tree, arrays, self.by_name)
        if by_path:
            result.pair_by_path(
                {
                    path: variable
                    for path, variable in weights_by_path(model)
                    if variable not in ours
                },
                {path: array for path, array in arrays.items() if path not in theirs},
            )
        return result

    def checked_match(self) -> Match:
        result = self.match()
        hooked = any(saved.store or saved.assets for saved in result.own.values())
        refused = (
            [] if self.skip_mismatch else result.misshapen if self.by_name else result.problems
        )
        if refused or (result.problems and not (result.pairs or result.adapted or hooked)):
            if not self.tree.is_ours:
                unsupported.refuse_shard(self.path)
            raise FileError(
                f"{self.path!r} does not fit {describe(self.model)}, so no weight was changed:"
                f"{_listed(refused or result.problems)}\nBuild the model as it was when saved. "
                + (
                    "Nothing in the file fits."
                    if not refused
                    else "To load only what fits, pass skip_mismatch=True."
                )
            )
        return result

    def apply(
        self, result: Match, read: Callable[[list[Array]], None], done: set[Variable]
    ) -> None:
        """`read` fills in the arrays' values. Nothing is assigned until it has returned.

        `done` has the variables that have their values already.
        """
        pairs = {variable: a for variable, a in result.pairs.items() if variable not in done}
        stored = [x for saved in result.own.values() for x in (saved.store, saved.assets) if x]
        states = [] if result.problems else optimizer_state.find(self.tree, self.model)
        arrays = [*pairs.values(), *(array for store in stored for array in store.values())]
        read(arrays + [array for state in states for array in state.arrays + state.scale])
        # Only a hook of the user's can fail from here on, so only then are old values kept.
        with for_real(), Transaction() if result.own else nullcontext() as changes:
            for variable, array in pairs.items():
                _assign(variable, array.values)
            for lora in result.merged:
                lora.restart()
            for layer, adapted in result.adapted.items():
                if changes:
                    changes.on_rollback(partial(_restore_adapted, layer, layer._kerasish_adapted()))
                _restore_adapted(layer, adapted)
            self._call_hooks(result, of_layers=True)
            for state in states:
                optimizer_state.restore(state)
            self._call_hooks(result, of_layers=False)
        column_names.restore(self.model, self.tree, result)
        if result.problems:
            warn(f"Loading {self.path!r} skipped:{_listed(result.problems)}")

    def _call_hooks(self, result: Match, of_layers: bool) -> None:
        for holder, saved in result.own.items():
            if isinstance(holder, Trackable) == of_layers:
                try:
                    own_state.give(holder, saved, self.path)
                except FileError as error:
                    if not self.skip_mismatch:
                        raise
                    result.misshapen.append(f"{describe(holder)}: {error.__cause__!r}")


def refuse_checkpoint(reader: hdf5.Reader) -> None:
    if "kerasish_checkpoint" in reader.tree.arrays:
        raise FileError(
            f"{reader.path!r} is a checkpoint. Make the model in code, and restore it under the "
            "name that it was saved with, as in kerasish.Checkpoint(model=model).restore(path)."
        )


def _listed(problems: list[str]) -> str:
    more = [f"and {len(problems) - _MOST_LISTED} more"] * (len(problems) > _MOST_LISTED)
    return "".join(f"\n  - {problem}" for problem in problems[:_MOST_LISTED] + more)


class PendingLoad(pending.PendingRestore):
    """A verified file that waits for a model to build.

    Parts that build earlier get theirs at once. If the file turns out not to fit, that is undone.
    """

    needs_whole_layer = True

    def __init__(self, load: _Load) -> None:
        self.load = load
        self.building_threads: set[int] = set()
        self.given: dict[Any, Any] = {}  # To each variable, and each layer with a vocabulary.
        self.transaction = Transaction()
        self.waiting = [layer for layer in layers_in(load.model) if not layer.built]
        with pending.lock:
            for layer in self.waiting:
                if (earlier := self.at(layer)) is not None:
                    earlier.cancel()
                self.wait_at(layer)
            undo = column_names.restore(load.model, load.tree, Match())  # Frames need them first.
            self.transaction.on_rollback(undo)
            self._give_what_fits()

    def __setstate__(self, state: Config) -> None:
        vars(self).update(state, building_threads=set())
        if "transaction" not in state:  # Format version 1.
            self.transaction = Transaction()
            self.transaction.before = {v: as_tensor(x, x.dtype) for v, x in state["before"].items()}
            for layer, before in state["adapted_before"].items():
                self.given[layer] = before
                self.transaction.on_rollback(partial(_restore_adapted, layer, before))

    def cancel(self) -> None:
        for layer in self.waiting:
            self.leave(layer)

    def _give_what_fits(self) -> None:
        result = self.load.match()
        for layer, state in result.adapted.items():
            if layer not in self.given:
                before, self.given[layer] = layer._kerasish_adapted(), state
                self.transaction.on_rollback(partial(_restore_adapted, layer, before))
                _restore_adapted(layer, state)
        with for_real():
            for variable, array in result.pairs.items():
                if self.given.get(variable) is not array:
                    self.transaction.note(variable)
                    self.given[variable] = array
                    _assign(variable, array.values)

    def complete(self, layer: Any, build_parts: Callable[[], object] | None = None) -> None:
        if (thread := threading.get_ident()) in self.building_threads:
            return
        if build_parts is not None:  # So that a first call's result is from the file's weights.
            if self.load.adapted:  # The sizes of later layers may follow from a vocabulary.
                with pending.lock:
                    self._give_what_fits()
            self.building_threads.add(thread)
            try:
                build_parts()
            finally:
                self.building_threads.discard(thread)
        with pending.lock:
            if self.at(layer) is self:  # Another thread may have finished it.
                self._after_build(layer)

    def _after_build(self, layer: Layer) -> None:
        model = self.load.model
        if layer is not model and model._kerasish_state.build_depth:
            return
        self.leave(layer)
        if layer is not model and (self.building_threads or building.unbuilt_inside(model)):
            return self._give_what_fits()
        self.cancel()
        try:
            # What was given earlier may have been trained since.
            result = self.load.checked_match()
            done = {v for v, array in result.pairs.items() if self.given.get(v) is array}
            self.load.apply(result, lambda arrays: None, done)
        except FileError:
            with for_real():
                self.transaction.roll_back()
            raise


def load_from(
    model: Layer,
    reader: hdf5.Reader,
    skip_mismatch: bool = False,
    by_name: bool = False,
    *,
    is_new: bool = False,
) -> None:
    """A model that `is_new` is dropped if the load fails, so it gets each array as it is read."""
    check_nothing_is_missed(model, may_be_saved=False)
    is_ready = building.has_all_weights(model)
    load = _Load(model, reader, skip_mismatch, by_name)
    everything = list(reader.tree.arrays.values())
    if not is_ready:
        reader.check_size(everything)
        for array in everything:
            array.values = reader.read(array)
    else:
        result = load.checked_match()
        streamed = {v: a for v, a in result.pairs.items() if is_new and type(a) is Array}
        for variable, array in streamed.items():
            _read_into(variable, array, reader)
        verified = set(streamed.values())

        def read(arrays: list[Array]) -> None:
            fitted = set(result.pairs.values())
            reader.check_size(
                [array for array in arrays if array not in fitted] if result.own else []
            )
            # Hooks and conversions need real arrays.
            may_wait = set(arrays) if sharding.any_in(result.pairs) and not result.own else ()
            for array in keras2_weights.sources(arrays):
                array.values = reader.read(array)
                if array in may_wait and array.shape:
                    array.values = _ReadAgain(reader, array)
            if reader.tree.is_ours:  # Damage anywhere is reported, used or not.
                unused = [a for a in everything if a.values is None and a not in verified]
                reader.check_size(unused)
                for array in unused:
                    reader.read(array)

        load.apply(result, read, set(streamed))
    if not is_ready:
        PendingLoad(load)
    elif (earlier := PendingLoad.at(model)) is not None:
        earlier.cancel()
