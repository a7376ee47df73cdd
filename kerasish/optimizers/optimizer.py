"""The base class: everything about an update but its formula."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import checks, fast_paths, naming, policies, registry, torch_objects
from kerasish.base.built_in import has_built_in, is_built_in
from kerasish.base.configurable import Configurable
from kerasish.base.context import CallContext, context
from kerasish.base.errors import describe
from kerasish.base.types import Config, Identifier, Tensor
from kerasish.graph.boundary import at_boundary, call_given, call_user_code, plain
from kerasish.graph.dry_run import is_dry_run
from kerasish.ops import guard
from kerasish.optimizers import clipping, headroom, pairing
from kerasish.optimizers.scalings import Scalings
from kerasish.optimizers.schedules import HostSchedule, LearningRateSchedule
from kerasish.optimizers.slots import ACCUMULATOR, AVERAGE, SlotGroups, SlotKeeper
from kerasish.optimizers.undoing import Update, undoable, will_write
from kerasish.tensors import batch
from kerasish.tensors.convert import as_array, as_tensor
from kerasish.tracking import sharding
from kerasish.tracking.variable import HostScalar, Variable


class _Optimizers(registry.Family):
    def get(self, identifier: Identifier) -> Any:
        """The optimizer that a name, a config, a class or one of torch's stands for."""
        if torch_objects.is_optimizer(identifier):
            return registry.namespace("optimizers").TorchOptimizer(identifier)
        return super().get(identifier)


family = _Optimizers("optimizer", "keras.optimizers")
get, deserialize = family.get, family.deserialize
updates = 0  # Of all optimizers. It tells a training loop from one that only reads data.
_CLIPS = "clipnorm", "clipvalue", "global_clipnorm"
_constraint_of, _dtype_of = attrgetter("_constraint"), attrgetter("dtype")


class _Updates(HostScalar):
    """Counts at each read, so that a compiled step follows it."""

    def __init__(self, optimizer: "Optimizer") -> None:
        self.optimizer = optimizer
        super().__init__(0, "int64", "iteration")

    number = property(lambda self: self.optimizer._updates_done, lambda self, number: None)


class Optimizer(SlotKeeper, Configurable, built_in=True):
    """Applies gradients to variables.

    A subclass defines `update_step(gradient, variable, learning_rate)`, and makes its state in
    `build`, as in Keras. Clipping, weight decay, averaging and accumulation then come from this
    class. The built-in ones also accept variables that they have not seen before, and take the
    arguments below after their own, by position or by name.

    Args:
        learning_rate: A number, a `LearningRateSchedule`, or a function without arguments.
        weight_decay: Each update first shrinks weights by `learning_rate * weight_decay`.
        clipnorm: The largest norm of each gradient. Only one of the three kinds of clipping may be
            set.
        clipvalue: The largest magnitude of each element of a gradient.
        global_clipnorm: The largest norm of all gradients together.
        use_ema: Keep a moving average of the weights, which replaces them when `fit` ends.
        ema_momentum: For `use_ema`, the share of the average that an update keeps.
        ema_overwrite_frequency: For `use_ema`, also replace the weights after every so many
            updates.
        loss_scale_factor: `scale_loss` multiplies by it, and `apply` divides gradients by it.
        gradient_accumulation_steps: Update once in so many calls, with the mean gradient.
        name: The start of its variables' paths. By default made from the class's name.

    >>> class SignDescent(kerasish.optimizers.Optimizer):
    ...     def update_step(self, gradient, variable, learning_rate):
    ...         self.assign_sub(variable, learning_rate * ops.sign(gradient))
    >>> weight = kerasish.Variable([1.0, 1.0])
    >>> SignDescent(0.25).apply([np.array([9.0, -0.1])], [weight])
    >>> weight.numpy().tolist()
    [0.75, 1.25]
    """

    # Keras 2's `decay`: the rate of update `n` is divided by `1 + n * decay`.
    _kerasish_time_decay = 0.0
    # Set by a `LossScaleOptimizer`: whether the gradients are finite, and so are to be used.
    _kerasish_only_if: Tensor | None = None
    # Set by a `MultiOptimizer`: the other members' updates, which stand or fall with this one.
    _kerasish_with_others: Callable[[], object] = bool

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
        super().__init__()
        default_name = str.lower if is_built_in(type(self)) else naming.snake_case
        self.name = name or default_name(type(self).__name__)
        self._calls = HostScalar(0, "int64", "iteration")
        rate_dtype = "float64" if policies.full_dtype() == "float64" else "float32"
        self._rate = HostScalar(0, rate_dtype, "learning_rate")
        if type(learning_rate) is Variable:
            raise TypeError(
                f"{describe(self)}: got a Variable as learning_rate, whose later changes it would "
                "miss. Pass a number and assign to optimizer.learning_rate, or pass a function."
            )
        self.learning_rate = learning_rate
        self.weight_decay = self._optional("weight_decay", weight_decay)
        self.clipnorm = self._optional("clipnorm", clipnorm)
        self.clipvalue = self._optional("clipvalue", clipvalue)
        self.global_clipnorm = self._optional("global_clipnorm", global_clipnorm)
        self.use_ema = use_ema
        self.ema_momentum = checks.number(self, "ema_momentum", ema_momentum, most=1.0)
        self.ema_overwrite_frequency = self._optional(
            "ema_overwrite_frequency", ema_overwrite_frequency, checks.integer
        )
        self.loss_scale_factor = self._optional("loss_scale_factor", loss_scale_factor)
        self.gradient_accumulation_steps = self._optional(
            "gradient_accumulation_steps", gradient_accumulation_steps, checks.integer
        )
        self._kerasish_undecayed: list[Variable | str] = []
        self._kerasish_warned: set[Variable] = set()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "update_step":
            raise NotImplementedError(
                f"{describe(self)}: update_step is looked up on the class. Override it there."
            )
        if name in _CLIPS and value and any(vars(self).get(x) for x in _CLIPS if x != name):
            raise ValueError(
                f"{describe(self)}: set only one of clipnorm, clipvalue and global_clipnorm."
            )
        super().__setattr__(name, value)

    def _optional(self, name: str, value: Any, check: Any = checks.number) -> Any:
        return None if value is None else check(self, name, value)

    # --- What a built-in subclass supplies.

    def _kerasish_check_model(self, model: Any) -> None:
        """As `compile` gets it."""
        for inner in self._inner_optimizers():
            inner._kerasish_check_model(model)  # type: ignore[attr-defined]

    # Whether `_update` uses only the backend's in-place kernels, and `_reach` bounds it.
    _update_is_fused = False

    def _reach(self, gradient: float, momentum: float, rate: float) -> tuple[float, float]:
        """See `headroom.Reach`."""
        return math.inf, math.inf

    def _squares_gradient(self, variable: Variable) -> bool:
        """Whether the formula takes the square of this variable's gradient."""
        return False

    def _begin_update(self) -> None:
        """Runs once before each update that is not fused, however many variables it covers."""

    def _update(
        self, gradients: Sequence[Tensor], variables: Sequence[Variable], rate: float
    ) -> None:
        """Updates all variables. By default, by `update_step` for each."""
        for gradient, variable in zip(gradients, variables, strict=True):
            whole = variable.joined(gradient)
            call_user_code(self.update_step, whole, variable, as_tensor(rate, variable.dtype))

    # --- What a user's subclass supplies, and uses.

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        """Updates one variable by the formula alone. A subclass defines it, and `apply` calls it.

        Args:
            gradient: The variable's, after any clipping and accumulation.
            variable: To be changed, as by `assign_sub`.
            learning_rate: The present rate, as a scalar tensor.
        """
        if type(self)._update is Optimizer._update:
            raise NotImplementedError(f"{type(self).__name__} must define update_step.")
        gradient, rate = as_tensor(gradient, variable.dtype), float(as_array(learning_rate))
        if isinstance(context.transaction, Update):
            at_boundary(self._update_one, gradient, variable, rate)
            return
        with undoable() as update:  # It was not called by `apply`.
            at_boundary(self._update_one, gradient, variable, rate)
            update.check(f"The update by {describe(self)}")

    def _update_one(self, gradient: Tensor, variable: Variable, rate: float) -> None:
        will_write(self._formula_state([variable]))
        self._update([variable.cut(plain(gradient))], [variable], rate)

    def assign(self, variable: Variable, value: Any) -> None:
        """For `update_step`: the same as `variable.assign(value)`."""
        variable.assign(value)

    def assign_add(self, variable: Variable, value: Any) -> None:
        """For `update_step`: the same as `variable.assign_add(value)`."""
        variable.assign_add(value)

    def assign_sub(self, variable: Variable, value: Any) -> None:
        """For `update_step`: the same as `variable.assign_sub(value)`."""
        variable.assign_sub(value)

    # --- State.

    @property
    def learning_rate(self) -> Any:
        """A variable that can be assigned to, or a schedule's present value."""
        if self._schedule is None:
            return self._rate
        scheduled = isinstance(self._schedule, LearningRateSchedule)
        rate = call_given(self._schedule, *([self._calls.value] if scheduled else []))
        return kernels.as_user_tensor(kernels.alias(as_tensor(rate, "float32")))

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

    def _present_rate(self) -> float:
        """The rate that the next update uses."""
        if type(self).learning_rate is not Optimizer.learning_rate:
            rate = as_array(call_user_code(getattr, self, "learning_rate")).item()
        elif self._schedule is None:
            rate = self._rate.number
        elif type(self._schedule).__call__ is HostSchedule.__call__:
            rate = float(self._schedule.rate_at(self._calls.number))
        else:
            rate = as_array(self.learning_rate).item()
        if rate != rate:  # A schedule may give NaN.
            checks.number(self, "learning_rate", rate, least=-math.inf)
        decay = self._kerasish_time_decay
        return rate / (1 + decay * self._updates_done) if decay else rate

    @property
    def _updates_done(self) -> int:
        return self._calls.number // (self.gradient_accumulation_steps or 1)

    @property
    def iterations(self) -> Variable:
        """The number of updates so far."""
        if self.gradient_accumulation_steps:
            return _Updates(self)
        return self._calls

    @property
    def _counters(self) -> list[Variable]:
        return [self._calls] if self._schedule else [self._calls, self._rate]

    def _option_slot_groups(self) -> SlotGroups:
        used = {AVERAGE: self.use_ema, ACCUMULATOR: self.gradient_accumulation_steps}
        return [(name,) for name in used if used[name]]

    def _slot_start(self, name: str, variable: Variable) -> Any:
        # The average of a variable that was unfrozen later starts from where that is.
        return variable.storage if name == AVERAGE and self._calls.number else 0.0

    def get_config(self) -> Config:
        """The constructor's arguments, with the present learning rate or its schedule. No state."""
        config = super().get_config()
        if has_built_in(type(self), "__init__"):
            config.pop("*", None)  # What was handed on by position is listed by name.
            shared = sorted(checks.keywords_of(Optimizer.__init__)[0] - {"learning_rate"})
            config |= {name: getattr(self, name) for name in shared}
        rate = registry.serialize(self._schedule) if self._schedule else self._rate.number
        return config | {"name": self.name, "learning_rate": rate}

    def exclude_from_weight_decay(
        self, var_list: Iterable[Variable] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        """Spares some variables from `weight_decay`. Each call replaces the one before.

        Args:
            var_list: The variables themselves.
            var_names: Regular expressions such as "bias", searched for in each variable's name.
        """
        self._kerasish_undecayed = [*(var_list or ()), *(var_names or ())]

    def _decays(self, variable: Variable) -> bool:
        return not any(
            re.search(rule, variable.name) if isinstance(rule, str) else rule is variable
            for rule in self._kerasish_undecayed
        )

    # --- Updates.

    def scale_loss(self, loss: Tensor) -> Tensor:
        """What to differentiate in place of `loss`: it times any `loss_scale_factor`."""
        factor = self.loss_scale_factor
        return self._kerasish_scalings.noting(loss, loss * factor, factor) if factor else loss

    @cached_property
    def _kerasish_scalings(self) -> Scalings:
        return Scalings()

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Variable]]) -> Variable:
        """`apply` for pairs of `(gradient, variable)`. Returns the counter of its calls."""
        pairs = list(grads_and_vars)
        self.apply([pair[0] for pair in pairs], [pair[1] for pair in pairs])
        return self._calls

    def apply(
        self, grads: Sequence[Any], trainable_variables: Sequence[Variable] | None = None
    ) -> None:
        """Updates each variable by its gradient.

        If a gradient is NaN or infinite, or if a weight or the optimizer's state would become so,
        it raises a `NonFiniteError` and changes nothing.

        Args:
            grads: A gradient for each variable, in the same order. A None is skipped, with a
                warning.
            trainable_variables: By default those that it was built for.
        """
        variables = list(
            self._kerasish_index if trainable_variables is None else trainable_variables
        )
        gradients = pairing.checked_gradients(self, list(grads), variables)
        if context.stateless is not None:
            self._kerasish_lend_state(variables)
        kernels.prepare_training()
        if variables:
            with CallContext(), context.setting(autocast=None):
                self._kerasish_apply(gradients, variables)

    def _kerasish_apply(
        self,
        gradients: Sequence[Tensor | None],
        variables: list[Variable],
        size: float | None = None,
    ) -> None:
        """`apply`, inside a call, for gradients that are known to fit.

        `size` is a bound on their norm, from a caller who has found that far from overflowing.
        """
        if not self.built or not all(map(self._kerasish_index.__contains__, variables)):
            self._meet(variables)
        if batch.updated_over_batch(self, gradients, variables):
            return
        for gradient in gradients:
            if gradient is None:
                gradients, variables = pairing.without_missing(
                    gradients, variables, self._kerasish_warned
                )
                break
        if self.loss_scale_factor:
            self._kerasish_scalings.spend(self, variables)
            gradients = kernels.map_together(lambda x: x / self.loss_scale_factor, gradients)
        given = gradients, variables, self._squares_as_given, self._kerasish_only_if
        if is_sharded := sharding.any_in(variables):
            self._shard_slots()
            size = max(
                sharding.agreed("the gradients' check", lambda: guard.check_gradients(*given))
            )
        elif size is None or self.loss_scale_factor:
            size = guard.check_gradients(*given)
        if is_dry_run():
            return
        global updates
        updates += 1
        work, steps = context.execution, self.gradient_accumulation_steps
        is_due = not steps or work.choice(lambda: (self._calls.number + 1) % steps == 0)
        rate = work.number(self._present_rate) if is_due else 0.0
        proof = partial(self._cannot_overflow, size, variables, is_due, work.defers_checks)
        is_proved = work.proves(proof, rate)
        if is_sharded:
            is_proved = all(sharding.agreed("an update", partial(bool, is_proved)))
        if not is_proved:
            self._apply_and_check(gradients, variables, rate, is_due)
            work.advance(self._calls, lambda: self._calls.number + 1)
            return
        self._kerasish_with_others()
        if (gate := work.gate()) is None and self._is_bare():
            self._update(gradients, variables, rate)
            self._calls.number += 1
            self._seal()
        else:
            final = context.setting(tapes=(), transaction=None, write_gate=gate)
            with kernels.recording(False), final:
                self._apply_with_options(gradients, variables, rate, is_due)
            work.advance(self._calls, lambda: self._calls.number + 1)
            work.when_done(self._seal)

    def _seal(self) -> None:
        self._kerasish_headroom.seal(self._calls.number)

    def _for_this_update(self, compute: Callable[[int], float]) -> Any:
        """`compute` of the update's number, from 1. In a compiled step it is a scalar tensor."""
        return context.execution.number(lambda: compute(self._updates_done + 1))

    def _squares_as_given(self, variable: Variable) -> bool:
        """Refusing such a gradient at once also keeps it from spoiling the accumulated ones."""
        is_changed = self.clipnorm or self.global_clipnorm or self.clipvalue
        is_changed = is_changed or type(self).update_step is not Optimizer.update_step
        return not is_changed and self._squares_gradient(variable)

    @cached_property
    def _kerasish_headroom(self) -> headroom.Headroom:
        return headroom.Headroom()

    def _cannot_overflow(
        self, size: float, variables: list[Variable], is_due: bool, is_deferred: bool, rate: float
    ) -> bool:
        """Whether it is proved that this update, of gradients up to `size`, needs no undoing."""
        if (
            not self._update_is_fused or not fast_paths.enabled
            or type(self).update_step is not Optimizer.update_step or self.ema_overwrite_frequency
            or (self.weight_decay and not 0 <= rate * self.weight_decay < 0.5)
            or any(map(_constraint_of, variables))
            or not headroom.DTYPES.issuperset(map(_dtype_of, variables))
        ):  # fmt: skip
            return False
        clip = self.clipnorm or self.global_clipnorm or self.clipvalue or math.inf
        most = headroom.SMALL_SQUARE if self._squares_gradient(variables[0]) else math.inf
        if is_deferred and self._squares_as_given(variables[0]):
            if any(variable.dtype == "float64" for variable in variables):
                return False
            size, most = headroom.FINITE_SQUARE, math.inf  # Or else its check has closed the gate.
        steps = self.gradient_accumulation_steps or 1
        update = self._reach, size, clip, most, rate, steps, is_due
        room, slots = self._kerasish_headroom, self._kerasish_slots
        if room.is_about(slots, variables, self._calls.number) and room.take(*update):
            return True
        room.measure(slots, variables)
        return room.take(*update)

    def _is_bare(self) -> bool:
        """Whether the update is the formula and nothing else."""
        return self._kerasish_only_if is None and not (
            self.weight_decay or self.use_ema or self.gradient_accumulation_steps
            or self.clipnorm or self.clipvalue or self.global_clipnorm
        )  # fmt: skip

    def _apply_and_check(
        self, gradients: Sequence[Tensor], variables: list[Variable], rate: float, is_due: bool
    ) -> None:
        def apply() -> None:
            self._apply_with_options(gradients, variables, rate, is_due)
            # An average is infinite only where its weight has been.
            averages = self._kerasish_slots.get(AVERAGE, {}).values()
            update.check(f"The update by {describe(self)}", but_for=averages)
            for variable in variables:
                if variable.constraint is not None:
                    update.constrain(variable, variable.constraint)

        with undoable() as update:
            if sharding.any_in(variables):  # A part that overflows undoes them all.
                sharding.agreed("the end of an update", apply)
            else:
                apply()
            self._kerasish_with_others()

    def _formula_state(self, variables: Sequence[Variable]) -> Iterator[Variable]:
        """The weights, and what the formula keeps for them."""
        yield from variables
        for name, variable in self._layout(variables):
            if name not in (AVERAGE, ACCUMULATOR):
                yield self._slot(name, variable)

    def _option_slots(self, name: str, variables: list[Variable]) -> list[Tensor]:
        will_write(self._slot(name, variable) for variable in variables)
        return self._slots(name, variables)

    def _apply_with_options(
        self, gradients: Sequence[Tensor], variables: list[Variable], rate: float, is_due: bool
    ) -> None:
        finite, gate = self._kerasish_only_if, context.write_gate
        if finite is not None:
            gate = finite if gate is None else gate & finite
        if steps := self.gradient_accumulation_steps:
            sums = self._option_slots(ACCUMULATOR, variables)
            with context.setting(write_gate=gate):  # A step that overflowed adds nothing.
                kernels.scale_and_add(sums, 1, gradients, 1)
            if is_due:
                self._descend(kernels.map_together(lambda x: x / steps, sums), variables, rate)
                kernels.scale_and_add(sums, 0, None, 0)
        else:
            with context.setting(write_gate=gate):
                self._descend(gradients, variables, rate)
        if self.use_ema:
            keep = self._for_this_update(lambda count: self.ema_momentum if count > 1 else 0.0)
            weights = [variable.storage for variable in variables]
            kernels.scale_and_add(self._option_slots(AVERAGE, variables), keep, weights, 1 - keep)
            every = self.ema_overwrite_frequency
            if every and context.execution.choice(lambda: (self._updates_done + 1) % every == 0):
                self.finalize_variable_values(variables)

    def _descend(self, gradients: Sequence[Tensor], variables: list[Variable], rate: float) -> None:
        if limit := self.clipnorm or self.global_clipnorm:
            clip = clipping.by_norm if self.clipnorm else clipping.by_joint_norm
            gradients = clip(gradients, limit, clipping.as_large(gradients, variables))
        elif self.clipvalue:
            gradients = clipping.by_value(gradients, self.clipvalue)
        will_write(self._formula_state(variables))
        will_write(self._kerasish_added)
        self._decay(variables, rate)
        self._begin_update()
        overridden = type(self).update_step is not Optimizer.update_step
        (Optimizer._update if overridden else type(self)._update)(self, gradients, variables, rate)

    def _decay(self, variables: Sequence[Variable], rate: float) -> None:
        self._shrink(variables, rate, self.weight_decay)

    def _shrink(self, variables: Sequence[Variable], rate: float, decay: float | None) -> None:
        if decay and (decayed := [v.writable() for v in variables if self._decays(v)]):
            kernels.scale_and_add(decayed, 1 - rate * decay, None, 0)  # An infinity stays one.

    def finalize_variable_values(self, var_list: Sequence[Variable]) -> None:
        """With `use_ema`, replaces the variables by their moving averages."""
        averages = self._kerasish_slots.get(AVERAGE, {}) if self.use_ema else {}
        for variable in var_list:
            if variable in averages and variable not in self._kerasish_warned:
                variable.assign(averages[variable])
