"""An optimizer of `torch.optim` as one of ours."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.backend.sharding import NO_TORCH_OPTIMIZER
from kerasish.backend.traces import TracingError
from kerasish.base import checks, nest, registry, signatures, torch_objects
from kerasish.base.context import context
from kerasish.base.errors import describe
from kerasish.base.types import Config, Shape, Tensor
from kerasish.graph.boundary import plain
from kerasish.optimizers import torch_state
from kerasish.optimizers.optimizer import Optimizer, family
from kerasish.optimizers.torch_state import Entry, Number, Slot
from kerasish.tracking.variable import HostScalar, Variable

_TORCHS, _STARTED = "torch.optim.", "has_state"
_MEMBERS = "params", "param_names"
_PLAIN = bool, int, float, str, type(None)


def _is_plain(value: Any) -> bool:
    return all(isinstance(leaf, _PLAIN) for leaf in nest.flatten(value))


def _as_data(options: Config) -> Config:
    numbers = {k: x for k, x in options.items() if k not in _MEMBERS}
    numbers = nest.map_leaves(lambda x: x.item() if getattr(x, "ndim", 1) == 0 else x, numbers)
    return {key: x for key, x in numbers.items() if _is_plain(x)}


def _with_tuples(options: Config) -> Config:
    return {key: tuple(x) if isinstance(x, list) else x for key, x in options.items()}


@family.register
class TorchOptimizer(Optimizer, built_in=True):
    """Updates by a torch optimizer's own `step`. `compile` makes one of a torch optimizer.

    Args:
        optimizer: A class, a `functools.partial` of one, or an instance over the model's weights.
        learning_rate: By default torch's. It is the first group's, and the other groups keep their
            ratio to it.
        weight_decay: Only None is accepted. Give it to torch's, as in `partial(torch.optim.AdamW,
            weight_decay=0.1)`.

    >>> import torch
    >>> weight = kerasish.Variable([1.0])
    >>> kerasish.optimizers.TorchOptimizer(torch.optim.SGD, 0.25).apply([np.ones(1)], [weight])
    >>> float(weight)
    0.75
    """

    _kerasish_is_eager = True  # No failed check on a device would hold back torch's writes.

    def __init__(self, optimizer: Any, learning_rate: Any = None, **kwargs: Any) -> None:
        super().__init__(0.0, **kwargs)
        if not torch_objects.is_optimizer(optimizer):
            expected = "a torch optimizer, its class, or a partial of that"
            raise checks.refuse(self, "optimizer", optimizer, expected)
        if self.weight_decay is not None:
            fix = "Give it to torch's, as in partial(torch.optim.AdamW, weight_decay=0.1)."
            raise checks.refuse(self, "weight_decay", self.weight_decay, "None", fix)
        # Whether it takes any variable into its first group.
        self._kerasish_is_open = isinstance(optimizer, type | partial)
        given: Any = optimizer
        theirs = given([{"params": []}]) if self._kerasish_is_open else optimizer
        self._kerasish_torch = theirs
        cls: Any = type(theirs)
        keywords = checks.keywords_of(cls.__init__)[0]
        options = {key: x for key, x in theirs.defaults.items() if key in keywords}
        self._kerasish_make = partial(cls, **options | getattr(optimizer, "keywords", {}))
        closure = signatures.signature(cls.step).parameters.get("closure")
        if (closure and closure.default is closure.empty) or cls.__name__ == "SparseAdam":
            expected = "one that takes dense gradients and needs no closure"
            raise checks.refuse(self, "optimizer", cls, expected, "Step it in a loop of your own.")
        self._kerasish_entries: dict[Variable, dict[str, Entry]] = {}
        self._kerasish_weights: list[
            Variable
        ] = []  # The model's, whether or not they have trained.
        self._kerasish_tried: dict[tuple, dict[str, Entry]] = {}
        self._kerasish_groups: list[list[Variable]] = []  # What a scheduler changes of each.
        starts = [self._get(i, "initial_lr") or self._get(i, "lr") for i in self._group_numbers]
        self._kerasish_lead = next((i for i, rate in enumerate(starts) if rate), 0)
        self._rate = Number(
            partial(self._get, self._kerasish_lead, "lr"),
            self._set_rate,
            "float64",
            "learning_rate",
        )
        if learning_rate is not None:
            self.learning_rate = learning_rate

    @property
    def torch_optimizer(self) -> Any:
        """torch's own, with its groups and its state. A scheduler takes this."""
        return self._kerasish_torch

    @property
    def _kerasish_kind(self) -> str:
        cls = type(self._kerasish_torch)
        is_torchs = vars(sys.modules["torch.optim"]).get(cls.__name__) is cls
        return _TORCHS * is_torchs + cls.__name__

    # --- Groups.

    @property
    def _group_numbers(self) -> range:
        return range(len(self._kerasish_torch.param_groups))

    def _get(self, group: int, key: str) -> float:
        value = self._kerasish_torch.param_groups[group].get(key)
        return float((value[0] if isinstance(value, tuple | list) else value) or 0)

    def _set(self, group: int, key: str, number: float) -> None:
        if number != self._get(group, key):
            options = self._kerasish_torch.param_groups[group]
            is_pair = isinstance(old := options.get(key), tuple | list)
            options[key] = (number, *old[1:]) if is_pair else number

    def _set_rate(self, rate: float) -> None:
        if rate != (old := self._rate.number):
            for i, (ratio, *_) in enumerate(self._by_group()):
                if old:  # At a rate of 0 the last ratio stands.
                    ratio.number = self._get(i, "lr") / old
                self._set(i, "lr", rate * ratio.number)

    def _by_group(self) -> list[list[Any]]:
        """For each group, its ratio to `learning_rate`, and the options that schedulers set."""
        groups, lead = self._kerasish_groups, self._kerasish_lead
        for i in self._group_numbers[len(groups) :]:
            key = "initial_lr" if self._get(lead, "initial_lr") else "lr"
            ratio = self._get(i, key) / self._get(lead, key) if self._get(lead, key) else 1.0
            options = [
                Number(partial(self._get, i, k), partial(self._set, i, k), "float64", f"{k}_{i}")
                for k in ("lr", "momentum", "betas")
                if k in self._kerasish_torch.defaults
            ]
            groups.append([HostScalar(ratio, "float64", f"ratio_{i}"), *options])
        return groups

    @property
    def _kerasish_added(self) -> list[Variable]:
        return [variable for group in self._by_group() for variable in group]

    @_kerasish_added.setter
    def _kerasish_added(self, nothing: list[Variable]) -> None:
        """The base class starts the list."""

    def _kerasish_groups_of(self, weights: Sequence[Variable]) -> list[int | None]:
        groups = enumerate(self._kerasish_torch.param_groups)
        numbers = {id(x): i for i, group in groups for x in group["params"]}
        return [numbers.get(id(variable.storage)) for variable in weights]

    def _kerasish_place(self, weights: Sequence[Variable], groups: Sequence[int | None]) -> None:
        """Puts each weight that is in no group yet into that one."""
        for variable, old, new in zip(
            weights, self._kerasish_groups_of(weights), groups, strict=True
        ):
            if old is None and new is not None:
                self._kerasish_torch.param_groups[new]["params"].append(variable.storage)

    def _refuse_sharded(self, weights: Sequence[Variable]) -> None:
        if any(variable.is_sharded for variable in weights):
            raise NotImplementedError(
                f"{type(self._kerasish_torch).__name__}: {NO_TORCH_OPTIMIZER}"
            )

    def _kerasish_check_model(self, model: Any) -> None:
        theirs, weights = self._kerasish_torch, model.weights
        self._refuse_sharded(weights)
        self._kerasish_weights = list(weights)
        held = {id(variable.storage) for variable in weights}
        given = [x for group in theirs.param_groups for x in group["params"]]
        if not self._kerasish_is_open and (others := [x for x in given if id(x) not in held]):
            raise ValueError(
                f"compile: {len(others)} of the {len(given)} parameters of the "
                f"{type(theirs).__name__} are not weights of {describe(model)}, such as one of "
                f"shape {tuple(others[0].shape)}. Make it from model.parameters() once the model "
                "is built, or pass its class."
            )
        if started := [v for v in weights if theirs.state.get(v.storage)]:
            self.build(started)  # So that a file gets the state that it came with.

    # --- State.

    def _entries(self, variable: Variable) -> dict[str, Entry]:
        return self._kerasish_entries.get(variable, {})

    def _learn_entries(self, variables: Sequence[Variable]) -> None:
        new = [v for v in variables if v not in self._kerasish_entries]
        self._refuse_sharded(new)
        if new and self._kerasish_is_open:
            self._kerasish_place(new, [0] * len(new))
        for variable, number in zip(new, self._kerasish_groups_of(new) if new else (), strict=True):
            if number is None:
                continue
            like, group = variable.storage, self._kerasish_torch.param_groups[number]
            if (key := (number, like.shape, like.dtype, like.device)) not in self._kerasish_tried:
                try:
                    found = torch_state.entries_for(self._kerasish_make, group, like)
                except Exception as error:
                    raise ValueError(
                        f"{self._kerasish_kind} cannot train {variable.path!r}: {error}"
                    ) from error
                self._kerasish_tried[key] = found
            self._kerasish_entries[variable] = self._kerasish_tried[key]

    def _layout(self, variables: Sequence[Variable]) -> list[tuple[str, Variable]]:
        """Whether torch has state comes last: where it had none, that drops the zeros before it."""
        self._learn_entries(variables)
        kind = self._kerasish_kind  # In each name, so that another kind's state is never taken.
        return super()._layout(variables) + [
            (f"{kind}:{key}", variable)
            for variable in variables
            if (entries := self._entries(variable))
            for key in (*entries, _STARTED)
        ]

    def _slot_shape(self, name: str, variable: Variable) -> Shape:
        key = name.partition(":")[2]
        return (
            variable.shape
            if not key
            else ()
            if key == _STARTED
            else self._entries(variable)[key].shape
        )

    def _slot(self, name: str, variable: Variable) -> Variable:
        slots = self._kerasish_slots.setdefault(name, {})
        if variable not in slots and (key := name.partition(":")[2]):
            slots[variable] = self._new_slot(key, variable)
            self._give_path(slots[variable])
        return super()._slot(name, variable)

    def _new_slot(self, key: str, variable: Variable) -> Variable:
        if key == _STARTED:
            access = partial(self._has_state, variable), partial(self._keep_state, variable)
            return Number(*access, "int64", f"{variable.path}/{key}")
        slot = Slot(self._kerasish_torch, variable, key, self._entries(variable)[key])
        if slot.on_host is None:
            return slot
        return Number(slot.read_number, slot.write_number, slot.dtype, slot.name)

    def _has_state(self, variable: Variable) -> int:
        return int(bool(self._kerasish_torch.state.get(variable.storage)))

    def _keep_state(self, variable: Variable, is_kept: int) -> None:
        if not is_kept:
            self._kerasish_torch.state.pop(variable.storage, None)

    def _kerasish_keep_only(self, variables: Sequence[Variable]) -> None:
        for variable in self._kerasish_index.keys() - set(variables):
            self._keep_state(variable, False)
        super()._kerasish_keep_only(variables)

    # --- Updates.

    def _update(
        self, gradients: Sequence[Tensor], variables: Sequence[Variable], rate: float
    ) -> None:
        if context.tracer is not None or context.stateless is not None:
            raise TracingError("It uses an optimizer of torch's. Use one of kerasish.optimizers.")
        theirs = self._kerasish_torch
        if None in (groups := self._kerasish_groups_of(variables)):
            lacking = [v.path for v, group in zip(variables, groups, strict=True) if group is None]
            raise ValueError(
                f"The {type(theirs).__name__} was made without {len(lacking)} of the weights that "
                f"train, such as {lacking[0]!r}. Make it from model.parameters() once the model is "
                "built, or freeze those, or pass its class."
            )
        if context.write_gate is not None and not context.write_gate:
            return
        if self._schedule is not None:
            self._set_rate(rate)
        # Copies, since torch's optimizers may change a gradient, and two may share their memory.
        copies = {
            variable.writable(): variable.storage.new_empty(variable.shape).copy_(plain(gradient))
            for variable, gradient in zip(variables, gradients, strict=True)
        }
        torch_state.step(theirs, copies)
        for variable in variables:
            state = theirs.state.get(variable.storage, {})
            if (keys := {k for k in state if state[k] is not None}) != self._entries(
                variable
            ).keys():
                raise ValueError(
                    f"{self._kerasish_kind} now keeps {sorted(keys)} for {variable.path!r}, "
                    f"expected {sorted(self._entries(variable))} as at its first step. Compile "
                    "with a new one."
                )

    # --- Copies and configs.

    def __getstate__(self) -> dict[str, Any]:
        known = (*self._kerasish_weights, *self._kerasish_entries)
        return vars(self) | {"_kerasish_tensors": [(v.storage, v) for v in known]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A variable's copy has a new tensor, which is not the copy that torch's groups got."""
        new = {old: variable.storage for old, variable in state.pop("_kerasish_tensors")}
        vars(self).update(state)
        theirs = self._kerasish_torch
        for group in theirs.param_groups:
            group["params"] = [new.get(old, old) for old in group["params"]]
        for old in list(theirs.state):
            theirs.state[new.get(old, old)] = theirs.state.pop(old)

    def get_config(self) -> Config:
        options = _as_data(keywords := self._kerasish_make.keywords)
        config = Optimizer.get_config(self) | {
            "optimizer": self._kerasish_kind,
            "options": options,
            "groups": [_as_data(group) for group in self._kerasish_torch.param_groups],
            "unsaved": sorted(keywords.keys() - options.keys()),
        }
        return config if self._schedule else config | {"learning_rate": None}

    @classmethod
    def from_config(cls, config: Config, custom_objects: registry.CustomObjects = None) -> Any:
        """Any class but torch's own comes from `custom_objects`. Nothing is imported by name."""
        config = dict(config)
        kind, options, groups, unsaved = map(
            config.pop, ("optimizer", "options", "groups", "unsaved")
        )
        kernels.prepare_training()  # Another backend refuses here.
        found: Any = {**registry.custom_objects(), **(custom_objects or {})}.get(kind)
        if found is None and kind.startswith(_TORCHS):
            found = vars(sys.modules["torch.optim"]).get(kind.removeprefix(_TORCHS))
        is_maker = isinstance(found, type | partial) and torch_objects.is_optimizer(found)
        if not is_maker or set(unsaved) - set(getattr(found, "keywords", ())):
            wanted = f"a partial of its class that gives {unsaved}" if unsaved else "its class"
            raise ValueError(
                f"Unknown torch optimizer {kind!r}. Pass {wanted} by that name in custom_objects."
            )
        make = partial(found, **_with_tuples(options))
        theirs = make([_with_tuples(group) | {"params": []} for group in groups])
        made = super().from_config(config | {"optimizer": theirs}, custom_objects)
        made._kerasish_make, made._kerasish_is_open = make, len(groups) == 1
        return made
