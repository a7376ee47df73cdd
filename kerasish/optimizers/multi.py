"""Other optimizers, or other learning rates, for different variables."""

import re
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, Self

from kerasish.base import checks, registry
from kerasish.base.configurable import is_constructed
from kerasish.base.errors import describe, warn
from kerasish.base.types import Config, Shape, Tensor
from kerasish.optimizers.loss_scale import LossScaleOptimizer, hand_on
from kerasish.optimizers.optimizer import Optimizer, family
from kerasish.tracking.layer_utils import unique
from kerasish.tracking.variable import Variable

_SAME_AS = "kerasish_same_as"  # A config repeats an optimizer that has several keys.


def _checked(owner: object, name: str, optimizer: Any) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise checks.refuse(owner, name, optimizer, "an optimizer such as Adam()")
    if isinstance(optimizer, LossScaleOptimizer | MultiOptimizer):
        raise ValueError(
            f"{describe(owner)}: got {describe(optimizer)}, expected an optimizer with a formula "
            "of its own. For a loss scale, put the MultiOptimizer inside the LossScaleOptimizer."
        )
    return optimizer


@family.register
class OptimizerMap(MutableMapping[str, Optimizer]):
    """Chooses a variable's optimizer by its path, such as "sequential/head/kernel".

    A key that matches no trained weight gives a warning.

    Args:
        default_optimizer: For the paths that no key matches.
        optimizer_map: From a path, or a regular expression for whole paths, to an optimizer.

    >>> slow, fast = kerasish.optimizers.SGD(0.001), kerasish.optimizers.Adam(0.01)
    >>> chosen = kerasish.optimizers.OptimizerMap(slow, {".*head.*": fast})
    >>> chosen["model/head/kernel"] is fast, chosen["model/base/kernel"] is slow
    (True, True)
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(
        self, default_optimizer: Optimizer, optimizer_map: Mapping[str, Optimizer] | None = None
    ) -> None:
        self.default_optimizer = _checked("OptimizerMap", "default_optimizer", default_optimizer)
        self._optimizer_map: dict[str, Optimizer] = {}
        self.update(optimizer_map or {})

    def __getitem__(self, path: str) -> Optimizer:
        if path in self._optimizer_map:
            return self._optimizer_map[path]
        keys = [key for key in self._optimizer_map if re.fullmatch(key, path)]
        if len(keys) > 1:
            raise ValueError(f"OptimizerMap: {path!r} matches the keys {keys}, expected one.")
        return self._optimizer_map[keys[0]] if keys else self.default_optimizer

    def __call__(self, variable: Variable) -> Optimizer:
        return self[variable.path]

    def __setitem__(self, key: str, optimizer: Optimizer) -> None:
        if not isinstance(key, str) or key in self._optimizer_map:
            raise checks.refuse("OptimizerMap", "key", key, "a string that it does not have yet")
        self._optimizer_map[key] = _checked("OptimizerMap", "optimizer", optimizer)

    def __delitem__(self, key: str) -> None:
        del self._optimizer_map[key]

    def __contains__(self, key: object) -> bool:
        return key in self._optimizer_map

    def __iter__(self) -> Iterator[str]:
        return iter(self._optimizer_map)

    def __len__(self) -> int:
        return len(self._optimizer_map)

    def get_config(self) -> Config:
        listed = [*self.values(), self.default_optimizer]
        firsts = [listed.index(optimizer) for optimizer in listed]
        config = dict(default_optimizer=self.default_optimizer, optimizer_map=self._optimizer_map)
        return registry.serialize(
            config | ({_SAME_AS: firsts} if len(set(firsts)) < len(firsts) else {})
        )

    @classmethod
    def from_config(cls, config: Config, custom_objects: registry.CustomObjects = None) -> Self:
        entries = [*config["optimizer_map"].values(), config["default_optimizer"]]
        made = [family.deserialize(entry, custom_objects) for entry in entries]
        *keyed, default = (made[i] for i in config.get(_SAME_AS, range(len(made))))
        return cls(default, dict(zip(config["optimizer_map"], keyed, strict=True)))


@family.register
class MultiOptimizer(Optimizer, built_in=True):
    """Hands each variable to one of several optimizers, which `optimizers` lists.

    Each has its own learning rate, and clips and decays only its own variables.

    That also holds for `global_clipnorm`. If one update overflows, all are undone. Saving, backups
    and `LossScaleOptimizer` reach them all. The callbacks that set learning rates set each one's,
    and log `learning_rate_<name>`.

    Args:
        optimizer_map: An `OptimizerMap`, or a function from a variable to its optimizer. It is
            asked once for each variable.
        loss_scale_factor: For all of them. It replaces their own.

    >>> SGD, a, b = kerasish.optimizers.SGD, kerasish.Variable(1.0), kerasish.Variable(1.0)
    >>> slow, fast = SGD(0.25), SGD(0.5)
    >>> both = kerasish.optimizers.MultiOptimizer(lambda v: fast if v is b else slow)
    >>> both.apply([np.array(1.0), np.array(1.0)], [a, b])
    >>> float(a), float(b)
    (0.75, 0.5)
    """

    def __init__(
        self,
        optimizer_map: Callable[[Variable], Optimizer],
        loss_scale_factor: float | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(0.0, loss_scale_factor=loss_scale_factor, name=name or "multi_optimizer")
        if not callable(optimizer_map):
            expected = "an OptimizerMap, or a function from a variable to its optimizer"
            raise checks.refuse(self, "optimizer_map", optimizer_map, expected)
        self._optimizer_map: Any = optimizer_map
        self._kerasish_routes: dict[Variable, Optimizer] = {}
        self.optimizers: list[Optimizer] = []
        self._shares(())

    @property
    def learning_rate(self) -> Any:
        raise AttributeError(f"{describe(self)} has no learning_rate: each of its optimizers has.")

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        if is_constructed(self):
            raise AttributeError(f"{describe(self)}: set the learning_rate of one of `optimizers`.")
        self._schedule = None

    def _present_rate(self) -> float:
        return 0.0

    def _inner_optimizers(self) -> list[Optimizer]:
        return self.optimizers

    def _shares(self, variables: Sequence[Variable]) -> dict[Optimizer, list[Variable]]:
        """The variables of each optimizer, in the order of Keras's files."""
        chosen, routes = self._optimizer_map, self._kerasish_routes
        is_map = isinstance(chosen, OptimizerMap)
        listed = [*chosen.values(), chosen.default_optimizer] if is_map else []
        shares: dict[Optimizer, list[Variable]] = {optimizer: [] for optimizer in listed}
        for variable in variables:
            if variable not in routes:
                routes[variable] = _checked(self, variable.path, chosen(variable))
            shares.setdefault(routes[variable], []).append(variable)
        if any(optimizer not in self.optimizers for optimizer in shares):
            for optimizer in shares:
                optimizer.loss_scale_factor = None
            self.optimizers = unique([*listed, *self.optimizers, *shares])
        return shares

    # --- State.

    @property
    def _takes_new_variables(self) -> bool:
        return all(optimizer._takes_new_variables for optimizer in self.optimizers)

    def build(self, variables: Sequence[Variable]) -> None:
        shares = self._shares(variables := list(variables))
        keyed = self._optimizer_map.items() if isinstance(self._optimizer_map, OptimizerMap) else ()
        idle = [key for key, optimizer in keyed if not shares[optimizer]]
        if idle and variables and not self.built:
            warn(
                f"{describe(self)}: {idle} match none of the weights that it trains. A key has to "
                f"match a whole path, such as {variables[0].path!r}. Put '.*' around a name."
            )
        for optimizer, own in shares.items():
            if own and (optimizer._takes_new_variables or not optimizer.built):
                optimizer._meet(own)
        super().build(variables)

    @property
    def variables(self) -> list[Variable]:
        """Its own two counters, then those of `optimizers`."""
        return self._counters + [v for optimizer in self.optimizers for v in optimizer.variables]

    def _kerasish_states_for(self, variables: Sequence[Variable]) -> dict[Any, list[Variable]]:
        if not self.built or self._takes_new_variables:
            self.build(variables)
        shares = self._shares(variables).items()
        return {one: one._kerasish_state_for(own) if own else one._counters for one, own in shares}

    def _kerasish_state_for(self, variables: Sequence[Variable]) -> list[Variable]:
        states = self._kerasish_states_for(variables).values()
        return self._counters + [variable for state in states for variable in state]

    def _kerasish_state_shapes(self, variables: Sequence[Variable]) -> list[Shape]:
        shapes: list[Shape] = [()] * len(self._counters)
        for one, own in self._shares(variables).items():
            shapes += one._kerasish_state_shapes(own) if own else [()] * len(one._counters)
        return shapes

    def _kerasish_keep_only(self, variables: Sequence[Variable]) -> None:
        super()._kerasish_keep_only(variables)
        for optimizer, own in self._shares(variables).items():
            optimizer._kerasish_keep_only(own)

    def get_config(self) -> Config:
        chosen = registry.serialize(self._optimizer_map)
        return dict(optimizer_map=chosen, loss_scale_factor=self.loss_scale_factor, name=self.name)

    # --- Updates. All gradients have been checked before any optimizer gets its own.

    def exclude_from_weight_decay(self, *args: Any, **kwargs: Any) -> None:
        super().exclude_from_weight_decay(*args, **kwargs)
        if not isinstance(self._optimizer_map, OptimizerMap) and not self.built:
            raise ValueError(f"{describe(self)}: call this on the optimizers that its map gives.")
        for optimizer in self.optimizers:
            optimizer._kerasish_undecayed = self._kerasish_undecayed

    def _squares_as_given(self, variable: Variable) -> bool:
        return self._kerasish_routes[variable]._squares_as_given(variable)

    def _apply_and_check(
        self, gradients: Sequence[Tensor], variables: list[Variable], rate: float, is_due: bool
    ) -> None:
        by_variable = dict(zip(variables, gradients, strict=True))
        waiting = [share for share in self._shares(variables).items() if share[1]][::-1]

        def update_the_rest() -> None:
            """A member calls this too: while it can still undo its update, or before one that
            cannot fail. So all updates last, or none.
            """
            while waiting:
                member, own = waiting.pop()
                vars(member)["_kerasish_with_others"] = update_the_rest
                try:
                    hand_on(member, [by_variable[v] for v in own], own, self._kerasish_only_if)
                finally:
                    del vars(member)["_kerasish_with_others"]

        update_the_rest()

    def finalize_variable_values(self, var_list: Sequence[Variable]) -> None:
        for optimizer, own in self._shares(var_list).items():
            optimizer.finalize_variable_values(own)
