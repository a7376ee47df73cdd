"""Keras 2's spellings of arguments and methods, translated before a built-in class sees them."""

import functools
from collections.abc import Callable, Collection
from typing import Any

from kerasish.base import checks, nest, registry
from kerasish.base.built_in import built_in_names, is_built_in
from kerasish.base.types import Config

# Where a layer keeps what `input_shape=` and its kin said, and what `weights=` gave.
DECLARED_INPUT, FIRST_WEIGHTS = "_kerasish_declared_input", "_kerasish_first_weights"

# It edits the keywords that the constructor lacks, and may edit those that it has.
Rule = Callable[[Any, Config, Config], None]


def _layer(layer: Any, old: Config, current: Config) -> None:
    batch_size, shape = old.pop("batch_size", None), old.pop("input_shape", None)
    sizes = [old.pop(name) for name in ("input_length", "input_dim") if name in old]
    if shape is None and sizes:
        takes_steps = len(sizes) == 1 and any(
            c.__name__ in ("RNN", "Conv1D") for c in type(layer).__mro__
        )
        shape = [None] * takes_steps + sizes
    batch_shape = old.pop("batch_input_shape", None) or (
        None if shape is None else (batch_size, *shape)
    )
    if batch_shape is not None:
        vars(layer)[DECLARED_INPUT] = tuple(batch_shape)
    if (weights := old.pop("weights", None)) is not None:
        vars(layer)[FIRST_WEIGHTS] = list(weights)


def _get_decay(optimizer: Any) -> float:
    """Keras 2's `decay`: the learning rate is divided by `1 + decay * iterations`."""
    return optimizer._kerasish_time_decay


def _set_decay(optimizer: Any, decay: float) -> None:
    vars(optimizer)["_kerasish_time_decay"] = checks.number(optimizer, "decay", decay)


def _optimizer(optimizer: Any, old: Config, current: Config) -> None:
    if decay := old.pop("decay", None):
        _set_decay(optimizer, decay)
    if current.get("epsilon", 0) is None:
        del current["epsilon"]


def _axis_in_a_list(layer: Any, old: Config, current: Config) -> None:
    if isinstance(current.get("axis"), list | tuple) and len(current["axis"]) == 1:
        (current["axis"],) = current["axis"]


def _rename(**new_by_old: str) -> Rule:
    def rename(instance: Any, old: Config, current: Config) -> None:
        for name in old.keys() & new_by_old.keys():
            old[new_by_old[name]] = old.pop(name)

    return rename


def _drop(**harmless: Collection[Any]) -> Rule:
    """For arguments that chose between ways of computing the same numbers."""

    def drop(instance: Any, old: Config, current: Config) -> None:
        for name in old.keys() & harmless.keys():
            checks.choice(type(instance).__name__, name, old.pop(name), harmless[name])

    return drop


_RECURRENT = [
    _drop(implementation=(0, 1, 2), time_major=(False,), consume_less=("cpu", "mem", "gpu"))
]
# By the name of a built-in class. They hold for its subclasses too.
_RULES: dict[str, list[Rule]] = {
    "Layer": [_layer, _drop(dynamic=(False, True))],
    "Optimizer": [_rename(lr="learning_rate"), _optimizer, _drop(jit_compile=(False, True))],
    "Nadam": [_drop(schedule_decay=(0.004,))],
    "LeakyReLU": [_rename(alpha="negative_slope")],
    "BatchNormalization": [
        _axis_in_a_list,
        _drop(fused=(None, False, True), virtual_batch_size=(None,), adjustment=(None,), mode=(0,)),
    ],
    "Embedding": [_drop(dropout=(0,))],
    "CategoryEncoding": [_rename(max_tokens="num_tokens")],
    "IntegerLookup": [
        _rename(max_values="max_tokens", mask_value="mask_token", oov_value="oov_token")
    ],
    "L1": [_rename(l="l1")],
    "L2": [_rename(l="l2")],
    "RNN": _RECURRENT,
    "LSTMCell": _RECURRENT,
    "GRUCell": _RECURRENT,
}


@functools.cache
def _rules_for(cls: Any) -> list[Rule]:
    return [rule for name in built_in_names(cls) for rule in _RULES.get(name, ())]


def translate(instance: Any, kwargs: Config, own_keywords: Collection[str]) -> Config:
    """`kwargs` in today's spelling. A name in `own_keywords` is never taken for an old one."""
    old = {name: value for name, value in kwargs.items() if name not in own_keywords}
    current = {name: value for name, value in kwargs.items() if name in own_keywords}
    cls: Any = type(instance)
    for rule in _rules_for(cls):
        rule(instance, old, current)
    for name in old.keys() & current.keys():
        raise ValueError(
            f"{cls.__name__}: got {name!r} and its Keras 2 spelling. Pass only {name!r}."
        )
    return current | old


def _name_first(add_weight: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(add_weight)
    def add(self: Any, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], str):
            third = "initializer" if hasattr(self, "update_state") else "dtype"
            names = "name", "shape", third, "initializer", "regularizer", "trainable"
            return add_weight(self, **dict(zip(names, args, strict=False)), **kwargs)
        return add_weight(self, *args, **kwargs)

    return add


def _state_for_inputs(get_initial_state: Callable[..., Any]) -> Callable[..., Any]:
    """Keras 2 passed the inputs where Keras 3 passes their batch size."""

    @functools.wraps(get_initial_state)
    def get(self: Any, batch_size: Any = None, inputs: Any = None, dtype: Any = None) -> Any:
        given = inputs if batch_size is None else batch_size
        return get_initial_state(self, given.shape[0] if getattr(given, "ndim", 0) else given)

    return get


def _without_inputs(add_loss: Callable[..., None]) -> Callable[..., None]:
    """Keras 2 asked which inputs a loss depends on."""

    @functools.wraps(add_loss)
    def add(self: Any, loss: Any, inputs: Any = None) -> None:
        add_loss(self, loss)

    return add


def _get_weights(holder: Any) -> list[Any]:
    """The values of its `variables`, as a list of arrays."""
    return [variable.numpy() for variable in holder.variables]


def _minimize(optimizer: Any, loss: Any, var_list: Any, tape: Any = None) -> None:
    """One update. `loss` is a function without arguments, or a tensor that `tape` recorded."""
    if callable(loss):
        with registry.namespace("GradientTape")() as tape:
            loss = loss()
    elif tape is None:
        raise ValueError("minimize: got a tensor as loss. Pass its tape too, or pass a function.")
    ones_like = registry.namespace("ops").ones_like
    variables = nest.flatten(var_list() if callable(var_list) else var_list)
    scale = nest.map_leaves(lambda x: optimizer.scale_loss(ones_like(x)), loss)
    optimizer.apply(tape.gradient(loss, variables, scale), variables)


def extend(cls: Any) -> None:
    """Gives a new class Keras 2's method names, and heeds them in a user's subclass."""
    names, own = built_in_names(cls), vars(cls)
    if is_built_in(cls):
        if "add_weight" in own:
            cls.add_weight = _name_first(own["add_weight"])
        if "get_initial_state" in own:
            cls.get_initial_state = _state_for_inputs(own["get_initial_state"])
        if "add_loss" in own:
            cls.add_loss = _without_inputs(own["add_loss"])
        if cls.__name__ == "Optimizer":
            cls.lr, cls.get_weights, cls.minimize = cls.learning_rate, _get_weights, _minimize
            cls.decay = property(_get_decay, _set_decay)
        if cls.__name__ == "Metric":
            cls.reset_states, cls.get_weights = _reset_states, _get_weights
    elif "Optimizer" in names and "decay" not in own:
        cls.decay = None  # A user's optimizer may have an attribute of that name.
    elif "Metric" in names and "reset_states" in own and "reset_state" not in own:
        cls.reset_state = own["reset_states"]


def _reset_states(metric: Any) -> None:
    """Keras 2's name for `reset_state`."""
    # A user's `reset_states` serves as `reset_state`, and may call this one through `super()`.
    methods = (vars(cls).get("reset_state") for cls in type(metric).__mro__)
    next(m for m in methods if m is not None and m.__name__ != "reset_states")(metric)
