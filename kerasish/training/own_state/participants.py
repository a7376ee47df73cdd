"""The own state of all that takes part in a `fit` but its data: layers, losses, callbacks."""

import copy
import json
from contextlib import suppress
from typing import Any

import numpy as np

from kerasish.base import torch_objects
from kerasish.base.built_in import is_built_in
from kerasish.base.errors import warn
from kerasish.base.types import Config
from kerasish.callbacks import Callback
from kerasish.formats.checkpoint import Checkpoint, nodes
from kerasish.formats.weights import _listed
from kerasish.tensors import rng
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import StateHolder, search
from kerasish.training.own_state import kinds, parts
from kerasish.training.own_state.codec import Decoder, Encoder, UnfitError
from kerasish.training.own_state.snapshots import OwnState


def _found_in(root: Checkpoint) -> Config:
    return {path: item for path, item, _ in nodes.walk(root)}


class Participants:
    """Made before `on_train_begin`."""

    def __init__(self, callbacks: dict[str, Callback]) -> None:
        self.callbacks, self.own = callbacks, OwnState()
        self.users = {key: one for key, one in callbacks.items() if not is_built_in(type(one))}
        self.before = {key: dict(vars(one)) for key, one in self.users.items()}
        self.awaited: dict[str, str] = {}  # What the restored backup had no form for.

    def _follow(self, found: Config, more: Config, are_new: bool) -> None:
        """`found` is what the checkpoint holds."""
        holders = {path: x for path, x in found.items() if path and isinstance(x, StateHolder)}
        rest = {p: x for p, x in found.items() if p not in holders and not rng.access(x)}
        rules = {
            f"{path}.{name}": getattr(x, name)
            for path, x in found.items()
            for name in ("regularizer", "constraint")
            if isinstance(x, Variable)
        }
        self.own.point_to(rest)
        self.own.add(holders | more | rules, are_new)

    def begin(self, root: Checkpoint, given: Config, sources: dict[str, OwnState]) -> Config:
        """After `on_train_begin`, since a resumed run repeats what that has done.

        Gives the variables and holders that it has come across, which `root` lacks.
        """
        found = _found_in(root)
        for name, source in sources.items():
            kept = {
                p: x for p, x in source.parts.items() if type(x) not in (parts.Part, parts.Name)
            }
            self.own.point_to({f"{name} {path}": part.live for path, part in kept.items()})
        self._follow(found, given | self.callbacks, False)
        self._keep_arrays_of_begin()
        self.state(found)
        self.check()
        held, outside = set(map(id, found.values())), {}
        for name, reach in ({"": self.own} | sources).items():
            for path, part in reach.parts.items():
                x = part.live
                if isinstance(x, Variable | StateHolder) or torch_objects.is_module_or_parameter(x):
                    with suppress(ValueError):  # It is torch's view of variables that are held.
                        for at, item in search(x, f"{name} {path}", set(held), self):
                            outside[at] = item
                            held |= {id(inner) for _, inner, _ in nodes.walk(item)}
        return outside

    def _keep_arrays_of_begin(self) -> None:
        """Such as a copy of the first weights, which a restart without a seed has otherwise."""
        made = tuple(
            f"{key}.{name}{end}"
            for key, before in self.before.items()
            for name, value in vars(self.users[key]).items()
            if value is not before.get(name)
            for end in (".", "[")
        )
        for path, part in self.own.parts.items():
            part.is_kept |= isinstance(part, parts.Array) and f"{path}.".startswith(made)

    def state(self, found: Config) -> Config:
        self._follow(found, {}, True)
        arrays: dict[str, np.ndarray] = {}
        named = {}
        for key, one in self.users.items():
            try:
                named[key] = Encoder(lambda _: None, arrays)(one.state_dict())
            except UnfitError as error:
                raise TypeError(
                    f"BackupAndRestore: cannot save the {type(error.args[0]).__name__} in the "
                    f"state_dict of {type(one).__name__}. Expected data, such as numbers, text, "
                    "arrays, generators, and containers of those."
                ) from None
        changes = self.own.snapshot(arrays)
        lost = {path: type(x).__name__ for path, x in self.own.lost.items()}
        lacking = [f"{path}: {kind}" for path, kind in self.awaited.items() if path not in lost]
        self.awaited = {}
        if lacking:
            warn(
                "BackupAndRestore: the interrupted run had made these, which are no data, and this "
                f"one has not made them again:{_listed(lacking)}\nMake them in on_train_begin."
            )
        return {"named": json.dumps(named), "changes": changes, "arrays": arrays, "lost": lost}

    def check(self) -> None:
        self.own.refuse_iterators()

    def restore(self, root: Checkpoint, run: Config) -> None:
        self._follow(found := _found_in(root), {}, True)
        if "own" not in run:
            self._restore_version_1(found, run)
            return
        saved = run["own"]
        self.own.restore(saved["changes"], saved["arrays"])
        for key, state in json.loads(saved["named"]).items():
            if key in self.users:
                self.users[key].load_state_dict(Decoder(str, saved["arrays"])(state))
        self.awaited = saved["lost"]

    def _restore_version_1(self, found: Config, run: Config) -> None:
        pairs = [(found.get(path), state) for path, state in run["numbers"].items()]
        pairs += [(self.users.get(key), x) for key, x in run.get("attributes", {}).items()]
        for owner, state in pairs:
            for name, value in copy.deepcopy(state).items() if owner is not None else ():
                live: Any = vars(owner).get(name)
                if isinstance(live, list | dict) and isinstance(live, type(value)):
                    kinds.fill(live, kinds.items_of(value))
                else:
                    setattr(owner, name, value)
