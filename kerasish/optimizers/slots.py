"""What an optimizer keeps between updates, and the order that Keras's files list it in."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import registry
from kerasish.base.context import context
from kerasish.base.errors import describe
from kerasish.base.types import Config, DType, Identifier, Shape, Tensor
from kerasish.tensors.convert import as_tensor
from kerasish.tracking import sharding, stateless, structure
from kerasish.tracking.variable import HostScalar, Variable
from kerasish.tracking.walk import StateHolder

SlotGroups = list[tuple[str, ...]]
AVERAGE, ACCUMULATOR = "average", "gradient_accumulator"
storage_of = attrgetter("storage")  # With `map`, a step runs no Python for each slot.


class SlotKeeper(StateHolder, built_in=True):
    """The state of an optimizer. A slot is a named tensor that goes with one variable.

    A built-in optimizer declares its slots, and gets them when it first meets a variable. A user's
    makes its state in `build`, once, with `add_variable` and its kin.
    """

    def __init__(self) -> None:
        self.built = False
        self._kerasish_index: dict[Variable, int] = {}
        self._kerasish_slots: dict[str, dict[Variable, Variable]] = {}
        self._kerasish_added: list[Variable] = []

    name: str
    apply: Callable[..., None]

    def _kerasish_constructed(self) -> None:
        for value in vars(self).values():
            if isinstance(value, HostScalar):
                self._give_path(value)

    @classmethod
    def from_config(cls, config: Config, custom_objects: registry.CustomObjects = None) -> Any:
        """The inverse of `get_config`. `custom_objects` supplies what is not built in."""
        with registry.custom_object_scope(custom_objects):
            return super().from_config(config)  # type: ignore[misc]

    def _give_path(self, variable: Variable) -> None:
        variable.path = f"{self.name}/{variable.name.replace('/', '_')}"

    def _inner_optimizers(self) -> Sequence["SlotKeeper"]:
        """Those that it hands updates on to."""
        return ()

    # --- What a subclass declares.

    @property
    def _counters(self) -> list[Variable]:
        """The state that exists before any variable is known."""
        return []

    def _slot_groups(self) -> SlotGroups:
        """The formula's slots. Keras's files interleave those of one group."""
        return []

    def _option_slot_groups(self) -> SlotGroups:
        """Slots that do not depend on the formula. They come first."""
        return []

    def _slot_shape(self, name: str, variable: Variable) -> Shape:
        """None if this variable has no such slot."""
        return variable.shape

    def _slot_start(self, name: str, variable: Variable) -> Any:
        """A number to fill the slot with, or its first value."""
        return 0.0

    # --- For users' subclasses.

    def build(self, variables: Sequence[Variable]) -> None:
        """Makes the state for `variables`."""
        if lost := vars(self).get("_kerasish_lost"):  # Why a file's state for it is missing.
            raise ValueError(lost)
        variables = list(variables)
        for variable in variables:
            self._kerasish_index.setdefault(variable, len(self._kerasish_index))
        for name, variable in self._layout(variables):
            self._slot(name, variable)
        self.built = True

    def add_variable(
        self,
        shape: Shape,
        initializer: Identifier = "zeros",
        dtype: DType = None,
        aggregation: str = "none",
        name: str | None = None,
        layout: None = None,
    ) -> Variable:
        """For a subclass's `build`: a new variable of the optimizer's state, which files keep.

        Args:
            shape: Its shape.
            initializer: Its first value, or an initializer or its name.
            dtype: By default `floatx()`.
            aggregation, layout: As for `Variable`.
            name: The end of its path.
        """
        variable = Variable(
            initializer, shape, dtype, False, True, aggregation, name, layout=layout
        )
        self._give_path(variable)
        self._kerasish_added.append(variable)
        return variable

    def add_variable_from_reference(
        self,
        reference_variable: Variable,
        name: str | None = None,
        initializer: Identifier = "zeros",
    ) -> Variable:
        """`add_variable` with another variable's shape and dtype, as for that one's momentum."""
        like = reference_variable
        made = self.add_variable(like.shape, initializer, like.dtype, name=f"{like.path}/{name}")
        if like.is_sharded:
            sharding.shard(made)
        return made

    def add_optimizer_variables(
        self,
        trainable_variables: Sequence[Variable],
        name: str | Sequence[str],
        initializer: Any = "zeros",
    ) -> Any:
        """A list with a new variable like each one given. For several names, a list for each."""
        names = [name] if isinstance(name, str) else name
        fills = initializer if isinstance(initializer, list | tuple) else [initializer] * len(names)
        kinds = list(zip(names, fills, strict=True))
        made = [
            self.add_variable_from_reference(variable, *kind)
            for variable in trainable_variables
            for kind in kinds
        ]
        lists = tuple(made[i :: len(kinds)] for i in range(len(kinds)))
        return lists[0] if isinstance(name, str) else lists

    def _get_variable_index(self, variable: Variable) -> int:
        return self._kerasish_index[variable]

    # --- Slots.

    def _layout(self, variables: Sequence[Variable]) -> list[tuple[str, Variable]]:
        """The name and the variable of each slot, in Keras's order."""
        return [
            (name, variable)
            for group in self._option_slot_groups() + self._slot_groups()
            for variable in variables
            for name in group
            if self._slot_shape(name, variable) is not None
        ]

    def _slot(self, name: str, variable: Variable) -> Variable:
        slots = self._kerasish_slots.setdefault(name, {})
        if variable not in slots:
            start = as_tensor(self._slot_start(name, variable), variable.dtype)
            shape, path = self._slot_shape(name, variable), f"{variable.path}/{name}"
            if isinstance(variable, sharding.Sharded) and shape == variable.shape:
                slots[variable] = variable.like(start, path)
            else:
                first = kernels.broadcast_to(start, shape)
                slots[variable] = Variable(first, trainable=False, name=path)
            self._give_path(slots[variable])
        return slots[variable]

    def _shard_slots(self) -> None:
        """Those that a pickle has brought whole, beside a weight that is now sharded."""
        for slots in self._kerasish_slots.values():
            for variable, slot in slots.items():
                if variable.is_sharded and not slot.is_sharded and slot.shape == variable.shape:
                    sharding.shard(slot)

    def _slots(self, name: str, variables: Sequence[Variable]) -> list[Tensor]:
        """The tensors of one slot, to change in place."""
        try:
            return [*map(storage_of, map(self._kerasish_slots[name].__getitem__, variables))]
        except KeyError:
            return [self._slot(name, variable).storage for variable in variables]

    @property
    def _takes_new_variables(self) -> bool:
        return getattr(self.build, "__func__", None) is SlotKeeper.build

    def _meet(self, variables: Sequence[Variable]) -> None:
        """Builds for `variables`, of which at least one is new."""
        if self.built and not self._takes_new_variables:
            stranger = next(v for v in variables if v not in self._kerasish_index)
            raise ValueError(
                f"{describe(self)}: it was built without {stranger.path!r}. Call its build() with "
                "every variable that it will update, or make a new optimizer."
            )
        self.build(variables)
        self.built = True

    # --- The whole state.

    @property
    def variables(self) -> list[Variable]:
        """The step count, the learning rate, then the state for each variable."""
        if not self.built:
            return self._counters
        return self._kerasish_state_for(list(self._kerasish_index))

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Assigns to all of `variables`, or to none if a value does not fit."""
        variables = self.variables
        given, wanted = [tuple(as_tensor(w).shape) for w in weights], [v.shape for v in variables]
        if given != wanted:
            raise ValueError(
                f"{describe(self)}: got values of shapes {given}, expected {wanted}. "
                "First call its build() with the variables that the state is for."
            )
        for variable, value in zip(variables, weights, strict=True):
            variable.assign(value)

    def stateless_apply(
        self,
        optimizer_variables: Sequence[Any],
        grads: Sequence[Any],
        trainable_variables: Sequence[Any],
    ) -> tuple[list[Tensor], list[Tensor]]:
        """An update of these values, which stand for `variables` and for those it was built with.

        Returns the new values of the trainable variables, and of its own. No variable changes.
        """
        if not self.built:
            raise ValueError(f"{describe(self)}: call build(variables) before stateless_apply.")
        trained, own = list(self._kerasish_index), self.variables
        with stateless.scope_for(
            self,
            optimizer_variables=(own, optimizer_variables),
            trainable_variables=(trained, trainable_variables),
        ) as scope:
            self.apply(grads, trained)
        return scope.values_of(trained), scope.values_of(own)

    def _kerasish_lend_state(self, variables: Sequence[Variable]) -> None:
        """Before an update in a `StatelessScope`, which would not see it write in place."""
        if not self.built or any(v not in self._kerasish_index for v in variables):
            self._meet(variables)
        context.stateless.lend([*variables, *self.variables])

    def _kerasish_state_for(self, variables: Sequence[Variable]) -> list[Variable]:
        """Its state in the order of Keras's files, were it built for `variables` in that order."""
        if not self.built or self._takes_new_variables:
            self.build(variables)
        slots = [self._slot(*place) for place in self._layout(variables)]
        return self._counters + slots + self._kerasish_added

    def _kerasish_state_shapes(self, variables: Sequence[Variable]) -> list[Shape]:
        """The shapes of `_kerasish_state_for(variables)`, without making that state if it can."""
        if not self._takes_new_variables:
            return [variable.shape for variable in self._kerasish_state_for(variables)]
        slots = [self._slot_shape(*place) for place in self._layout(variables)]
        return [()] * len(self._counters) + slots + [v.shape for v in self._kerasish_added]

    def _kerasish_slots_by_variable(self) -> dict[Variable, dict[str, Variable]]:
        """In the order that it was built in."""
        found: dict[Variable, dict[str, Variable]] = {v: {} for v in self._kerasish_index}
        for name, slots in self._kerasish_slots.items():
            for variable, slot in slots.items():
                found.setdefault(variable, {})[name] = slot
        return found

    def _kerasish_keep_only(self, variables: Sequence[Variable]) -> None:
        """Forgets the state of any other variable."""
        if self._takes_new_variables:
            self._kerasish_index = {variable: i for i, variable in enumerate(variables)}
            for slots in self._kerasish_slots.values():
                for variable in slots.keys() - self._kerasish_index.keys():
                    del slots[variable]
            structure.changed()
