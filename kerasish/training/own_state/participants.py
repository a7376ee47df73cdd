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
from kerasish.layers.building import is_layer
from kerasish.metrics import Metric
from kerasish.tensors import rng
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import StateHolder, search
from kerasish.training.own_state import kinds, parts
from kerasish.training.own_state.codec import Decoder, Encoder, UnfitError
from kerasish.training.own_state.reach import is_plain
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
        self.at_begin: set[str] = set()  # The names in the checkpoint then.
        self.late: Config = {}  # Those with weights that have come since.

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
        self._keep_arrays_of_begin(found)
        self.at_begin = set(nodes.children_of(root))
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

    def _keep_arrays_of_begin(self, found: Config) -> None:
        """A layer's random projection or a copy of the first weights differs without a seed."""
        made = tuple(
            f"{key}.{name}{end}"
            for key, before in self.before.items()
            for name, value in vars(self.users[key]).items()
            if value is not before.get(name)
            for end in (".", "[")
        )
        for path, part in self.own.parts.items():
            is_layers = is_layer(found.get(path.rpartition(".")[0]))
            if isinstance(part, parts.Array) and (is_layers or f"{path}.".startswith(made)):
                part.is_kept = True

    def state(self, found: Config) -> Config:
        self._follow(found, {}, True)
        # A resumed run would have nothing to restore these into. A metric starts anew each epoch.
        owners = {path.partition(".")[0] for path, x in found.items() if isinstance(x, Variable)}
        new = {name: found[name] for name in owners - self.at_begin if not name.startswith("@")}
        self.late = {name: x for name, x in new.items() if not isinstance(x, Metric)}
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
        lost = {path: x for path, x in self.own.lost.items() if self._is_state(x)}
        for path, x in (lost | self.late).items():
            raise TypeError(
                f"BackupAndRestore: training has put a {type(x).__name__} into {path.strip()}, "
                "which no backup can make again, so a resumed run could differ. Make it in "
                "on_train_begin, or keep it in a local variable, or keep only its values."
            )

    def _is_state(self, x: object) -> bool:
        """As opposed to a handle, or to a model that is made of layers that are saved."""
        if isinstance(x, StateHolder):
            inside = (item for _, item, _ in nodes.walk(x) if isinstance(item, Variable))
            return any(id(variable) not in self.own.paths for variable in inside)
        is_data = is_plain(x, set()) and not isinstance(x, kinds.VALUES)
        return is_data or torch_objects.is_module_or_parameter(x)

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
