"""What the library keeps about a layer, out of the way of the user's attributes."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

from kerasish.base import signatures
from kerasish.base.built_in import definer, is_built_in
from kerasish.base.context import Autocast
from kerasish.base.errors import describe
from kerasish.base.locks import Lock
from kerasish.base.observing import Observer
from kerasish.base.types import Config, Nest, Tensor
from kerasish.graph.symbol import Node, shapes_of
from kerasish.layers.standing_losses import StandingLoss as StandingLoss  # Pickles name it here.

if TYPE_CHECKING:
    from kerasish.layers.layer import Layer


@dataclass(frozen=True, slots=True)
class Traits:
    """What a layer class's methods take and which of them it defines."""

    positional: tuple[str, ...]  # The parameters of `call` that can be given by position.
    keywords: frozenset[str]
    required: int
    takes_any_keyword: bool
    training_is_required: bool
    leads_with_inputs: bool  # Whether `inputs=` means the first parameter, as it did in Keras 2.
    defines_build: bool
    defines_call: bool
    defines_mask: bool
    is_users_code: bool  # Whether its `call` may run any.
    states_shape: bool  # `compute_output_shape` was written for this `call`.
    checks_shape: bool  # It is built in too, and so raises a clear error for a bad shape.


def has_users_mask(cls: type) -> bool:
    """A `compute_mask` of the user's may make a mask out of none."""
    return not is_built_in(definer(cls, "compute_mask"))


def _read_traits(cls: Any) -> Traits:
    parameters = list(signatures.signature(cls.call).parameters.values())[1:]
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    base = [b for b in cls.__mro__ if "compute_output_spec" in vars(b)][-1]  # `Layer` itself.
    call, shape, mask = (definer(cls, m) for m in ("call", "compute_output_shape", "compute_mask"))
    states_shape = shape is not base and (is_built_in(call) or issubclass(shape, call))
    needs_graph = "_kerasish_call_needs_graph" in vars(call)
    required = [p.name for p in named if p.default is p.empty]
    return Traits(
        positional=tuple(p.name for p in named if p.kind is not p.KEYWORD_ONLY),
        keywords=frozenset(p.name for p in named),
        required=len(set(required) - {"training", "mask"}),
        takes_any_keyword=any(p.kind is p.VAR_KEYWORD for p in parameters),
        leads_with_inputs=bool(named)
        and named[0].kind is not named[0].KEYWORD_ONLY
        and all(p.name != "inputs" for p in named[1:]),
        training_is_required="training" in required,
        # A first call builds a `Sequential` without its `build`, which knows no dtypes.
        defines_build=definer(cls, "build") is not base
        and not hasattr(cls.build, "for_direct_use"),
        defines_call=call is not base and not needs_graph,
        is_users_code=not (
            is_built_in(cls) or (is_built_in(call) and hasattr(cls, "_kerasish_graph"))
        ),
        defines_mask=mask is not base,
        states_shape=states_shape,
        checks_shape=states_shape and is_built_in(shape),
    )


traits_of: Callable[[Any], Traits] = cache(_read_traits)


class LastCall(threading.local):
    """Each thread has its own last call of a layer."""

    stamp = 0  # Of the call context that it was made in.
    losses: tuple[tuple[int, Tensor], ...] = ()  # What `add_loss` got, each with such a stamp.


@dataclass(slots=True, eq=False)
class LayerState:
    traits: Traits
    accepted: Any = None  # The layout of the last arguments that needed no cast.
    first_call: tuple[tuple, Config] | None = None  # Its arguments as specs, for `summary`.
    compute_dtype: str = ""
    inner_dtype: str = ""  # What it works in, before its result is cast to `compute_dtype`.
    autocast: Autocast | None = None  # Only a 16-bit layer has one.
    spares: tuple[int, bool] = (-1, False)  # See `precision`. With the time that it holds for.
    build_shapes: Any = None
    build_depth: int = 0
    lock: Lock = field(default_factory=Lock)  # See `building.FirstCall`.
    is_in_first_call: bool = False
    set_in_call: frozenset[str] = frozenset()  # The attributes that a `call` has assigned.
    callers: set[int] = field(default_factory=set)  # The ids of the users' layers that called it.
    nodes: list[Node] = field(default_factory=list)
    last_call: LastCall = field(default_factory=LastCall)
    standing_losses: list[Callable[[], Tensor]] = field(default_factory=list)
    added_metrics: dict[str, Any] = field(default_factory=dict)
    hooks: tuple[Observer, ...] = ()  # No copy or file keeps them.


def require_init(layer: object) -> None:
    if "_kerasish_state" not in vars(layer):
        raise RuntimeError(
            f"{type(layer).__name__}.__init__ did not call super().__init__(). Make "
            "`super().__init__(**kwargs)` its first line."
        )


def named_arguments(traits: Traits, args: tuple, kwargs: Config) -> Config:
    return dict(zip(traits.positional, args, strict=False)) | kwargs


def first_argument(traits: Traits, args: tuple, kwargs: Config) -> Nest:
    return args[0] if args else kwargs.get(traits.positional[0]) if traits.positional else None


@cache
def parameter_names(function: Callable[..., Any]) -> list[str]:
    parameters = list(signatures.signature(function).parameters.values())[1:]
    return [p.name for p in parameters if p.kind is not p.VAR_KEYWORD]


@cache
def _required(function: Callable[..., Any]) -> list[str]:
    parameters = list(signatures.signature(function).parameters.values())[1:]
    return [
        p.name for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD
    ]


def call_with_shapes(layer: "Layer", method: str, args: tuple, kwargs: Config) -> Any:
    """Calls `build` or `compute_output_shape` with the shapes of a call's arguments.

    A method with one parameter gets the first argument's. Otherwise `x_shape` gets that of `x`.
    """
    traits, names = layer._kerasish_state.traits, parameter_names(getattr(type(layer), method))
    given = named_arguments(traits, args, kwargs)
    shapes = {
        name: shapes_of(given[name.removesuffix("_shape")])
        for name in names
        if name.endswith("_shape") and name.removesuffix("_shape") in given
    }
    if unknown := [
        name for name in _required(getattr(type(layer), method))[1:] if name not in shapes
    ]:
        raise ValueError(
            f"{describe(layer)}: its {method} takes {unknown[0]!r}, which is the shape of no "
            f"argument of this call. Expected names such as {[f'{x}_shape' for x in given]}."
        )
    if names and names[0] not in shapes:
        return getattr(layer, method)(shapes_of(first_argument(traits, args, kwargs)), **shapes)
    return getattr(layer, method)(**shapes)
