"""Dynamic loss scaling, which keeps small gradients from vanishing in float16."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from kerasish import ops
from kerasish.backend.selection import kernels
from kerasish.base import checks, registry
from kerasish.base.context import context
from kerasish.base.errors import NonFiniteError, describe
from kerasish.base.types import Config, Identifier, Tensor
from kerasish.base.value_checks import check, values_are_readable
from kerasish.graph.boundary import call_user_code, plain
from kerasish.graph.casting import wide_float
from kerasish.graph.dry_run import for_real, is_dry_run
from kerasish.ops import guard
from kerasish.optimizers.optimizer import Optimizer, family
from kerasish.optimizers.slots import SlotKeeper
from kerasish.tensors import batch
from kerasish.tensors.convert import as_tensor
from kerasish.tracking import sharding
from kerasish.tracking.variable import Variable

# Gradients that are all zero would let the scale grow until the scaled loss overflows.
_GROWS_BELOW = 2.0**64
_OF_THE_INNER = "decay", "learning_rate"
_COLLAPSED = guard.NonFinite("A gradient is NaN or infinite even at a loss scale of 1")


@family.register
class LossScaleOptimizer(Optimizer, built_in=True):
    """Multiplies the loss by a scale, and divides the gradients by it for `inner_optimizer`.

    A step whose gradients overflow changes no weight and halves the scale. It still counts in
    `iterations`. If they overflow at a scale of 1, that is a `NonFiniteError`. Attributes such as
    `learning_rate` are those of `inner_optimizer`.

    `compile` makes one for a "mixed_float16" model, whose small gradients would otherwise vanish.

    Args:
        inner_optimizer: The optimizer that makes the updates, or its name.
        initial_scale: Where `dynamic_scale` starts.
        dynamic_growth_steps: The scale doubles after so many steps in a row without overflow.
        dynamic: Only True is accepted. For a fixed scale, give an optimizer a `loss_scale_factor`.

    >>> optimizer = kerasish.optimizers.LossScaleOptimizer("sgd", initial_scale=1024)
    >>> weight = kerasish.Variable(1.0)
    >>> with kerasish.GradientTape() as tape:
    ...     scaled = optimizer.scale_loss(weight * 2)
    >>> optimizer.apply(tape.gradient(scaled, [weight]), [weight])
    >>> float(scaled), round(float(weight), 2)  # The step is that of the plain loss.
    (2048.0, 0.98)
    """

    _kerasish_was_unscaled = False

    def __init__(
        self,
        inner_optimizer: Identifier,
        initial_scale: float = 2.0**15,
        dynamic_growth_steps: int = 2000,
        name: str | None = None,
        dynamic: bool = True,
    ) -> None:
        SlotKeeper.__init__(self)
        self.name = name or "loss_scale_optimizer"
        if not dynamic:
            fix = "For a fixed scale, give the optimizer itself a loss_scale_factor."
            raise checks.refuse(self, "dynamic", dynamic, "True", fix)
        inner = family.get(inner_optimizer)
        if not isinstance(inner, Optimizer) or isinstance(inner, LossScaleOptimizer):
            raise checks.refuse(self, "inner_optimizer", inner, "an optimizer such as Adam()")
        if inner.loss_scale_factor:
            raise ValueError(
                f"{describe(self)}: {describe(inner)} has a fixed loss_scale_factor, so the loss "
                "would be scaled twice. Use it by itself, or leave that argument out."
            )
        self.initial_scale = checks.number(self, "initial_scale", initial_scale, least=1.0)
        self.dynamic_growth_steps = checks.integer(
            self, "dynamic_growth_steps", dynamic_growth_steps
        )
        with for_real():
            self.step_counter = Variable(0, (), "int32", False, name="step_counter")
            self.dynamic_scale = Variable(
                self.initial_scale, (), "float32", False, False, name="dynamic_scale"
            )
        for variable in self.step_counter, self.dynamic_scale:
            self._give_path(variable)
        self.inner_optimizer = inner

    # --- The inner optimizer's attributes.

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "inner_optimizer" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.inner_optimizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        inner = vars(self).get("inner_optimizer")
        is_own = name in vars(self) or name.startswith("_kerasish")
        if not is_own and (name in getattr(inner, "__dict__", ()) or name in _OF_THE_INNER):
            setattr(inner, name, value)
        else:
            super().__setattr__(name, value)

    @property
    def _kerasish_time_decay(self) -> float:  # type: ignore[override]
        return self.inner_optimizer._kerasish_time_decay

    @property  # type: ignore[misc]
    def learning_rate(self) -> Any:
        return self.inner_optimizer.learning_rate

    def _inner_optimizers(self) -> list[Optimizer]:
        return [self.inner_optimizer]

    def exclude_from_weight_decay(self, *args: Any, **kwargs: Any) -> None:
        self.inner_optimizer.exclude_from_weight_decay(*args, **kwargs)

    def finalize_variable_values(self, var_list: Sequence[Variable]) -> None:
        self.inner_optimizer.finalize_variable_values(var_list)

    # --- State.

    @property
    def _takes_new_variables(self) -> bool:
        return self.inner_optimizer._takes_new_variables

    def _layout(self, variables: Sequence[Variable]) -> list[tuple[str, Variable]]:
        return []

    def build(self, variables: Sequence[Variable]) -> None:
        variables, inner = list(variables), self.inner_optimizer
        if inner._takes_new_variables or not inner.built:
            inner._meet(variables)
        super().build(variables)

    @property
    def variables(self) -> list[Variable]:
        """The counter and the scale, then the inner optimizer's."""
        return [self.step_counter, self.dynamic_scale, *self.inner_optimizer.variables]

    def get_config(self) -> Config:
        return {
            "name": self.name,
            "inner_optimizer": registry.serialize(self.inner_optimizer),
            "initial_scale": self.initial_scale,
            "dynamic_growth_steps": self.dynamic_growth_steps,
        }

    @classmethod
    def from_config(cls, config: Config, custom_objects: registry.CustomObjects = None) -> Any:
        # Early versions of Keras 3 also list the base class's options, all unset.
        names = "name", "inner_optimizer", "initial_scale", "dynamic_growth_steps"
        own = {name: config[name] for name in names if name in config}
        return super().from_config(own, custom_objects)

    # --- Updates.

    def scale_loss(self, loss: Tensor) -> Tensor:
        """What to differentiate in place of `loss`. No scale mends a NaN, so that raises."""
        self._kerasish_was_unscaled = False
        if not (context.in_training_step or is_dry_run()):
            guard.check_losses([plain(wide_float(loss))])
        scale = kernels.copy(self.dynamic_scale.storage)
        return self._kerasish_scalings.noting(loss, ops.multiply(loss, scale), scale)

    # In tf.keras's scripts the user unscales the gradients, so updates do not.

    def get_scaled_loss(self, loss: Tensor) -> Tensor:
        """Keras 2's name for `scale_loss`."""
        return self.scale_loss(loss)

    def get_unscaled_gradients(self, grads: Sequence[Tensor | None]) -> list[Tensor | None]:
        """The gradients divided by the scale, as in Keras 2. `apply` then does not divide again."""
        self._kerasish_was_unscaled = True
        return [None if x is None else ops.divide(x, self.dynamic_scale.storage) for x in grads]

    @property
    def loss_scale(self) -> Variable:
        """Keras 2's name for `dynamic_scale`, the variable that holds the present scale."""
        return self.dynamic_scale

    def _kerasish_apply(
        self,
        gradients: Sequence[Tensor | None],
        variables: list[Variable],
        size: float | None = None,
    ) -> None:
        if not all(map(self._kerasish_index.__contains__, variables)):
            self.build(variables)
        if batch.updated_over_batch(self, gradients, variables):
            return None
        scale = self.dynamic_scale.storage
        if not self._kerasish_was_unscaled:
            gradients = [None if gradient is None else gradient / scale for gradient in gradients]
        present = [gradient for gradient in gradients if gradient is not None]
        if not present:
            return hand_on(self.inner_optimizer, gradients, variables, None)  # It says why not.
        self._kerasish_scalings.spend(self, variables)
        finite = kernels.finite_flag(present)
        if sharding.any_in(variables):
            finite = as_tensor(all(sharding.agreed("the loss scale", partial(bool, finite))))
        check(finite | (scale > 1), _COLLAPSED, lambda: NonFiniteError(str(_COLLAPSED)))
        only_if = None if values_are_readable() and finite else finite
        hand_on(self.inner_optimizer, gradients, variables, only_if)
        if not is_dry_run():
            self._adjust(scale, finite)
        return None

    def _adjust(self, scale: Tensor, finite: Tensor) -> None:
        count = self.step_counter.storage + 1
        grows = count >= self.dynamic_growth_steps
        grown = kernels.where(grows & (scale < _GROWS_BELOW), scale * 2, scale)
        self.dynamic_scale.assign(kernels.where(finite, grown, kernels.clip(scale / 2, 1.0, None)))
        self.step_counter.assign(kernels.where(finite & ~grows, count, count * 0))


def hand_on(
    inner: Optimizer, gradients: Sequence[Any], variables: list[Variable], finite: Any
) -> None:
    """An update by a wrapped optimizer, which counts only if `finite` is None or true."""
    inner._kerasish_only_if = finite
    shown = (variable.shown_gradient(x) for x, variable in zip(gradients, variables, strict=True))
    try:
        if type(inner).apply_gradients is not Optimizer.apply_gradients:
            call_user_code(inner.apply_gradients, list(zip(shown, variables, strict=True)))
        elif type(inner).apply is not Optimizer.apply:
            call_user_code(inner.apply, list(shown), variables)
        else:
            inner._kerasish_apply(gradients, variables)
    finally:
        inner._kerasish_only_if = None


def unwrapped(optimizer: Any) -> Any:
    """The optimizer that has the formula and the slots."""
    return optimizer.inner_optimizer if isinstance(optimizer, LossScaleOptimizer) else optimizer


def members(optimizer: Any) -> list[Any]:
    """Those with a formula and a learning rate: `optimizer`, or the ones that it wraps."""
    inner = optimizer._inner_optimizers() if isinstance(optimizer, Optimizer) else ()
    return [member for one in inner for member in members(one)] if inner else [optimizer]
