"""The base class: everything about an update but its formula."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from kerasish.backend.convert import as_array, as_tensor
from kerasish.backend.selection import kernels
from kerasish.base import checks, naming, registry
from kerasish.base.configurable import Configurable
from kerasish.base.errors import describe, warn
from kerasish.base.types import Config, DType, Identifier, Shape, Tensor
from kerasish.graph.frame import Frame, plain
from kerasish.ops import guard
from kerasish.optimizers import clipping
from kerasish.optimizers.schedules import LearningRateSchedule
from kerasish.tracking.variable import HostScalar, Variable, logging_to, open_tapes
from kerasish.tracking.walk import StateHolder

family = registry.Family("optimizer", "keras.optimizers")
get, serialize, deserialize = family.get, registry.serialize, family.deserialize

_AVERAGE, _ACCUMULATOR = "average", "gradient_accumulator"


class Optimizer(StateHolder, Configurable):
    """Applies gradients to variables.

    A subclass defines `update_step(gradient, variable, learning_rate)`, and makes its state in
    `build`, as in Keras. The built-in ones name their slots in `_slot_groups` and update all
    variables at once in `_update`, and so accept variables that they have not seen before.

    Args:
        learning_rate: A number, a `LearningRateSchedule`, or a function without arguments.
        weight_decay: Each update first shrinks weights by `learning_rate * weight_decay`.
        clipnorm: The largest norm of each gradient.
        clipvalue: The largest magnitude of each element.
        global_clipnorm: The largest norm of all gradients together.
        use_ema: Keep a moving average of the weights, which replaces them when `fit` ends.
        ema_momentum: The share of the average that an update keeps.
        ema_overwrite_frequency: Also replace the weights after every so many updates.
        loss_scale_factor: `scale_loss` multiplies by it, and `apply` divides gradients by it.
        gradient_accumulation_steps: Update once in so many calls, with the mean gradient.
    """

    def __init__(
        self,
        learning_rate: Any,
        weight_decay: float | None = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        use_ema: bool = False,
        ema_momentum: float = 0.99,
        ema_overwrite_frequency: int | None = None,
        loss_scale_factor: float | None = None,
        gradient_accumulation_steps: int | None = None,
        name: str | None = None,
    ) -> None:
        self.name = name or naming.snake_case(type(self).__name__)
        self._calls = HostScalar(0, "int64", "iteration")
        self._rate = HostScalar(0, "float32", "learning_rate")
        self.learning_rate = learning_rate

        def optional(name: str, value: Any, check: Any = checks.number) -> Any:
            return None if value is None else check(self, name, value)

        self.weight_decay = optional("weight_decay", weight_decay)
        self.clipnorm = optional("clipnorm", clipnorm)
        self.clipvalue = optional("clipvalue", clipvalue)
        self.global_clipnorm = optional("global_clipnorm", global_clipnorm)
        if sum(map(bool, (clipnorm, clipvalue, global_clipnorm))) > 1:
            raise ValueError(
                f"{describe(self)}: set only one of clipnorm, clipvalue and global_clipnorm."
            )
        self.use_ema = use_ema
        self.ema_momentum = checks.number(self, "ema_momentum", ema_momentum, most=1.0)
        self.ema_overwrite_frequency = optional(
            "ema_overwrite_frequency", ema_overwrite_frequency, checks.integer
        )
        self.loss_scale_factor = optional("loss_scale_factor", loss_scale_factor)
        self.gradient_accumulation_steps = optional(
            "gradient_accumulation_steps", gradient_accumulation_steps, checks.integer
        )
        self.built = False
        self._kerasish_index: dict[Variable, int] = {}
        self._kerasish_slots: dict[str, dict[Variable, Variable]] = {}
        self._kerasish_added: list[Variable] = []
        self._kerasish_undecayed: list[Variable | str] = []
        self._kerasish_warned: set[Variable] = set()

    # --- What a built-in subclass supplies.

    def _slot_groups(self) -> list[tuple[str, ...]]:
        """The names of each variable's slots. Keras's files interleave those of one group."""
        return []

    def _slot_shape(self, name: str, variable: Variable) -> Shape:
        return variable.shape

    def _slot_start(self, name: str) -> float:
        return 0.0

    def _update(
        self, gradients: Sequence[Tensor], variables: Sequence[Variable], rate: float
    ) -> None:
        """Updates all variables. By default, by `update_step` for each."""
        for gradient, variable in zip(gradients, variables, strict=True):
            self.update_step(gradient, variable, as_tensor(rate, variable.dtype))

    # --- What a user's subclass supplies, and uses.

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        if type(self)._update is Optimizer._update:
            raise NotImplementedError(f"{type(self).__name__} must define update_step.")
        self._update([plain(as_tensor(gradient))], [variable], float(as_array(learning_rate)))

    def build(self, variables: Sequence[Variable]) -> None:
        """Makes the state for `variables`."""
        for variable in variables:
            self._kerasish_index.setdefault(variable, len(self._kerasish_index))
        for group in self._all_slot_groups():
            for name in group:
                self._slots(name, variables)
        self.built = True

    def add_variable(
        self,
        shape: Shape,
        initializer: Identifier = "zeros",
        dtype: DType = None,
        aggregation: str = "none",
        name: str | None = None,
    ) -> Variable:
        self._kerasish_added.append(Variable(initializer, shape, dtype, False, name=name))
        return self._kerasish_added[-1]

    def add_variable_from_reference(
        self,
        reference_variable: Variable,
        name: str | None = None,
        initializer: Identifier = "zeros",
    ) -> Variable:
        like = reference_variable
        return self.add_variable(like.shape, initializer, like.dtype, name=f"{like.path}/{name}")

    def _get_variable_index(self, variable: Variable) -> int:
        return self._kerasish_index[variable]

    def assign(self, variable: Variable, value: Any) -> None:
        variable.assign(value)

    def assign_add(self, variable: Variable, value: Any) -> None:
        variable.assign_add(value)

    def assign_sub(self, variable: Variable, value: Any) -> None:
        variable.assign_sub(value)

    # --- State.

    @property
    def learning_rate(self) -> Any:
        """A variable that can be assigned to, or a schedule's present value."""
        if self._schedule is None:
            return self._rate
        scheduled = isinstance(self._schedule, LearningRateSchedule)
        rate = self._schedule(self.iterations.value) if scheduled else self._schedule()
        return kernels.expose(kernels.alias(as_tensor(rate, "float32")))

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        rate = registry.revive(rate)
        if callable(rate):
            self._schedule = rate
        elif isinstance(getattr(self, "_schedule", None), LearningRateSchedule):
            raise TypeError(
                f"{describe(self)}: its learning rate follows a schedule, and cannot also be set. "
                "Make the optimizer with a number as learning_rate."
            )
        else:
            number = as_array(rate).item() if hasattr(rate, "shape") else rate
            self._rate.assign(checks.number(self, "learning_rate", number))
            self._schedule = None

    @property
    def _updates_done(self) -> int:
        return self._calls.number // (self.gradient_accumulation_steps or 1)

    @property
    def iterations(self) -> Variable:
        """The number of updates so far."""
        if self.gradient_accumulation_steps:
            return HostScalar(self._updates_done, "int64", "iteration")
        return self._calls

    @property
    def _counters(self) -> list[Variable]:
        return [self._calls] if self._schedule else [self._calls, self._rate]

    def _all_slot_groups(self) -> list[tuple[str, ...]]:
        shared = [(_AVERAGE,)] * bool(self.use_ema)
        return (
            shared
            + [(_ACCUMULATOR,)] * bool(self.gradient_accumulation_steps)
            + self._slot_groups()
        )

    def _slots(self, name: str, variables: Sequence[Variable]) -> list[Tensor]:
        """The tensors of one slot, to change in place."""
        slots = self._kerasish_slots.setdefault(name, {})
        try:
            return [slots[variable].storage for variable in variables]
        except KeyError:
            for variable in variables:
                if variable not in slots:
                    first = kernels.full(
                        self._slot_shape(name, variable), self._slot_start(name), variable.dtype
                    )
                    if (
                        name == _AVERAGE and self._calls.number
                    ):  # Unfrozen later: start from where it is.
                        first = variable.storage
                    slots[variable] = Variable(
                        first, trainable=False, name=f"{variable.path}/{name}"
                    )
            return self._slots(name, variables)

    def _kerasish_state_for(self, variables: Sequence[Variable]) -> list[Variable]:
        """Its state in the order of Keras's files, were it built for `variables` in that order."""
        if not self.built or self._takes_new_variables:
            self.build(variables)
        groups, slots = self._all_slot_groups(), self._kerasish_slots
        slotted = [slots[name][v] for group in groups for v in variables for name in group]
        return self._counters + slotted + self._kerasish_added

    def _kerasish_state_shapes(self, variables: Sequence[Variable]) -> list[Shape]:
        """The shapes of `_kerasish_state_for(variables)`, without making that state if it can."""
        if not self._takes_new_variables:
            return [variable.shape for variable in self._kerasish_state_for(variables)]
        groups = self._all_slot_groups()
        slotted = [
            self._slot_shape(name, v) for group in groups for v in variables for name in group
        ]
        return [()] * len(self._counters) + slotted

    def _kerasish_keep_only(self, variables: Sequence[Variable]) -> None:
        """Forgets the state of any other variable."""
        if self._takes_new_variables:
            self._kerasish_index = {variable: i for i, variable in enumerate(variables)}
            for slots in self._kerasish_slots.values():
                for variable in slots.keys() - self._kerasish_index.keys():
                    del slots[variable]

    @property
    def _takes_new_variables(self) -> bool:
        return getattr(self.build, "__func__", None) is Optimizer.build

    @property
    def variables(self) -> list[Variable]:
        """The step count, the learning rate, then the state for each variable."""
        if not self.built:
            return self._counters
        return self._kerasish_state_for(list(self._kerasish_index))

    def get_config(self) -> Config:
        config = super().get_config()
        rate = registry.serialize(self._schedule) if self._schedule else self._rate.number
        return config | {"name": self.name, "learning_rate": rate}

    def exclude_from_weight_decay(
        self, var_list: Iterable[Variable] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        """`var_names` are regular expressions, searched for in each variable's name."""
        self._kerasish_undecayed = [*(var_list or ()), *(var_names or ())]

    def _decays(self, variable: Variable) -> bool:
        return not any(
            re.search(rule, variable.name) if isinstance(rule, str) else rule is variable
            for rule in self._kerasish_undecayed
        )

    # --- Updates.

    def scale_loss(self, loss: Tensor) -> Tensor:
        return loss * self.loss_scale_factor if self.loss_scale_factor else loss

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Variable]]) -> Variable:
        pairs = list(grads_and_vars)
        self.apply([pair[0] for pair in pairs], [pair[1] for pair in pairs])
        return self._calls

    def apply(
        self, grads: Sequence[Any], trainable_variables: Sequence[Variable] | None = None
    ) -> None:
        """Updates each variable by its gradient.

        If one is NaN or infinite, raises and changes none.
        """
        variables = list(
            self._kerasish_index if trainable_variables is None else trainable_variables
        )
        grads = list(grads)
        if len(grads) != len(variables):
            raise ValueError(
                f"{describe(self)}: got {len(grads)} gradients for {len(variables)} variables."
            )
        by_variable: dict[Variable, Tensor] = {}
        for gradient, variable in zip(grads, variables, strict=True):
            if not isinstance(variable, Variable):
                raise TypeError(
                    f"{describe(self)}: got {type(variable).__name__}, expected a Variable."
                )
            if variable in by_variable:
                raise ValueError(f"{describe(self)}: got {variable.path!r} twice. List it once.")
            if gradient is not None:
                gradient = kernels.stop_gradient(plain(as_tensor(gradient, variable.dtype)))
                if tuple(gradient.shape) != variable.shape:
                    raise ValueError(
                        f"{describe(self)}: got a gradient of shape {tuple(gradient.shape)} for "
                        f"{variable.path!r}, expected {variable.shape}."
                    )
            by_variable[variable] = gradient
        kernels.prepare_training()
        if variables:
            with Frame():
                self._kerasish_apply(list(by_variable.values()), variables)

    def _kerasish_apply(
        self, gradients: Sequence[Tensor | None], variables: list[Variable]
    ) -> None:
        """`apply`, inside a frame, for gradients that are known to fit."""
        if not self.built or not all(map(self._kerasish_index.__contains__, variables)):
            self._meet(variables)
        for gradient in gradients:
            if gradient is None:
                gradients, variables = self._without_missing(gradients, variables)
                break
        guard.check_gradients(gradients, variables)
        if self._is_plain(variables):
            self._update(gradients, variables, self._rate.number)
        else:
            token = open_tapes.set(())
            try:
                with kernels.recording(False), logging_to(None):
                    self._apply_with_options(gradients, variables)
            finally:
                open_tapes.reset(token)
        self._calls.number += 1

    def _is_plain(self, variables: list[Variable]) -> bool:
        """Whether the update is a built-in formula and nothing else."""
        cls = type(self)
        return not (
            self._schedule or self.weight_decay or self.use_ema or self.loss_scale_factor
            or self.clipnorm or self.clipvalue or self.global_clipnorm
            or self.gradient_accumulation_steps
            or cls.update_step is not Optimizer.update_step or not cls._update_is_fused
            or any([variable._constraint for variable in variables])
        )  # fmt: skip

    # Whether `_update` uses only the backend's in-place kernels, which record no history.
    _update_is_fused = False

    def _meet(self, variables: list[Variable]) -> None:
        if self.built and not self._takes_new_variables:
            stranger = next(v for v in variables if v not in self._kerasish_index)
            raise ValueError(
                f"{describe(self)}: it was built without {stranger.path!r}. Call its build() with "
                "every variable that it will update, or make a new optimizer."
            )
        self.build(variables)
        self.built = True

    def _without_missing(
        self, gradients: Sequence[Tensor | None], variables: list[Variable]
    ) -> tuple[list[Tensor], list[Variable]]:
        missing = [v for gradient, v in zip(gradients, variables, strict=True) if gradient is None]
        advice = (
            "The loss does not depend on them, or only through an operation without a gradient. "
            "Use them in `call`, or make them with trainable=False."
        )
        if len(missing) == len(variables):
            names = ", ".join(repr(variable.path) for variable in missing)
            raise ValueError(f"No gradients for any variable: {names}. {advice}")
        if new := [variable for variable in missing if variable not in self._kerasish_warned]:
            self._kerasish_warned.update(new)
            warn(
                f"No gradient for {', '.join(repr(v.path) for v in new)}: they will not train. "
                f"{advice}"
            )
        kept = [pair for pair in zip(gradients, variables, strict=True) if pair[0] is not None]
        return [pair[0] for pair in kept], [pair[1] for pair in kept]

    def _apply_with_options(self, gradients: Sequence[Tensor], variables: list[Variable]) -> None:
        if self.loss_scale_factor:
            gradients = [gradient / self.loss_scale_factor for gradient in gradients]
        steps = self.gradient_accumulation_steps
        if steps:
            kernels.scale_and_add(self._slots(_ACCUMULATOR, variables), 1, gradients, 1)
            if (self._calls.number + 1) % steps == 0:
                sums = self._slots(_ACCUMULATOR, variables)
                self._descend([total / steps for total in sums], variables)
                kernels.scale_and_add(sums, 0, None, 0)
        else:
            self._descend(gradients, variables)
        if self.use_ema:
            keep = self.ema_momentum if self._updates_done else 0.0
            weights = [variable.storage for variable in variables]
            kernels.scale_and_add(self._slots(_AVERAGE, variables), keep, weights, 1 - keep)
            if (every := self.ema_overwrite_frequency) and (self._updates_done + 1) % every == 0:
                self.finalize_variable_values(variables)
        for variable in variables:
            if variable.constraint is not None:
                variable.assign(variable.constraint(variable.storage))

    def _descend(self, gradients: Sequence[Tensor], variables: list[Variable]) -> None:
        if self.clipnorm:
            gradients = clipping.by_norm(gradients, self.clipnorm)
        elif self.global_clipnorm:
            gradients = clipping.by_joint_norm(gradients, self.global_clipnorm)
        elif self.clipvalue:
            gradients = clipping.by_value(gradients, self.clipvalue)
        rate = as_array(self.learning_rate).item() if self._schedule else self._rate.number
        checks.number(self, "learning_rate", rate, least=float("-inf"))  # A schedule may give NaN.
        if self.weight_decay and (decayed := [v.writable() for v in variables if self._decays(v)]):
            kernels.scale_and_add(decayed, 1, decayed, -rate * self.weight_decay)
        overridden = type(self).update_step is not Optimizer.update_step
        (Optimizer._update if overridden else type(self)._update)(self, gradients, variables, rate)

    def finalize_variable_values(self, var_list: Sequence[Variable]) -> None:
        """With `use_ema`, replaces the variables by their moving averages."""
        averages = self._kerasish_slots.get(_AVERAGE, {}) if self.use_ema else {}
        for variable in var_list:
            if variable in averages and variable not in self._kerasish_warned:
                variable.assign(averages[variable])
