"""Records constructor arguments in one place, so that no class needs its own `get_config`."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, Self

from kerasish.base import (
    hooks,
    keras1,
    nest,
    policies,
    registry,
    signatures,
    spellings,
    torch_objects,
    tracebacks,
)
from kerasish.base.built_in import MayBeBuiltIn, is_built_in
from kerasish.base.checks import keywords_of, unknown_argument
from kerasish.base.context import context
from kerasish.base.properties import soft_property
from kerasish.base.signatures import replace_method
from kerasish.base.types import Config

_ARGUMENTS, _BY_HAND = "_kerasish_arguments", "_kerasish_by_hand"
_CONSTRUCTING: Config = {}  # In place of the arguments, until the constructor has returned.
LENGTHS = "_kerasish_lengths"  # Of the lists and dicts that a constructor of the user's left.
# A layer works these out by itself, whatever a constructor means by them.
_LAYER_PROPERTIES = ("input_shape", "output_shape", "layers", "weights", "inputs", "outputs")
_signature = functools.cache(signatures.signature)


def _all_keywords(cls: type, only: Callable[[type], bool] = callable) -> set[str]:
    bases = filter(only, cls.__mro__)
    constructors = [vars(base)["__init__"] for base in bases if "__init__" in vars(base)]
    return {name for function in constructors for name in keywords_of(function)[0]}


def _bind(constructor: Callable[..., None], args: tuple, kwargs: Config) -> Config:
    signature = _signature(constructor)
    bound = signature.bind(None, *args, **kwargs)
    bound.apply_defaults()
    arguments: Config = {}
    for name, value in list(bound.arguments.items())[1:]:
        kind = signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_KEYWORD:
            arguments.update(value)
        elif kind is not inspect.Parameter.VAR_POSITIONAL:
            arguments[name] = value
        elif value:
            arguments["*"] = value
    return arguments


def _recording(cls: type, constructor: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(constructor)
    def construct(self: "Configurable", *args: Any, **kwargs: Any) -> None:
        try:
            keywords, takes_any = keywords_of(constructor)
            if is_built_in(cls):
                args = keras1.translate(self, args, kwargs, keywords, lambda: _all_keywords(cls))
                kwargs = spellings.translate(self, kwargs, keywords)
            for name in () if takes_any else kwargs:
                if name not in keywords:
                    raise unknown_argument(type(self).__name__, name, _all_keywords(type(self)))
            if _ARGUMENTS in vars(self):
                return constructor(self, *args, **kwargs)
            if context.is_by_hand and "_kerasish_ledger" in vars(self):
                vars(self)[_BY_HAND] = True
            if not is_built_in(type(self)):
                hooks.check(self)
            vars(self)[_ARGUMENTS] = _CONSTRUCTING
            with policies.handing_down():  # A layer's policy goes to the layers that it makes.
                constructor(self, *args, **kwargs)
            vars(self)[_ARGUMENTS] = _bind(constructor, args, kwargs)
            if "_kerasish_ledger" in vars(self) and not is_built_in(type(self)):
                held = vars(self).items()
                vars(self)[LENGTHS] = {name: len(x) for name, x in held if type(x) in (list, dict)}
            self._kerasish_constructed()
        except Exception as error:
            tracebacks.filter_error(error)
            raise

    construct.records_arguments = True  # type: ignore[attr-defined]
    return construct


def _holds_objects(value: Any) -> bool:
    return any(
        hasattr(leaf, "trainable") or torch_objects.is_module_or_parameter(leaf)
        for leaf in nest.flatten(value)
    )


def given_arguments(instance: object) -> Config:
    return vars(instance).get(_ARGUMENTS, {})


def is_made_by_hand(instance: object) -> bool:
    """Whether it is a layer that no other's constructor, `build` or `call` made."""
    return _BY_HAND in vars(instance) and hasattr(instance, "trainable")


def is_constructed(instance: object) -> bool:
    return vars(instance).get(_ARGUMENTS, _CONSTRUCTING) is not _CONSTRUCTING


def current_arguments(instance: object) -> Config:
    arguments = {}
    for name, given in given_arguments(instance).items():
        current = getattr(instance, name, given)
        # `self.dropout = Dropout(dropout)` reuses the name for something else.
        reused = _holds_objects(current) and not _holds_objects(given)
        is_soft = isinstance(getattr(type(instance), name, None), soft_property)
        is_derived = inspect.ismethod(current) or (
            (is_soft or name in _LAYER_PROPERTIES) and name not in vars(instance)
        )
        arguments[name] = given if reused or is_derived else current
    return arguments


class _Inherited(dict):
    """What a user's `get_config` gets from `super()`. Unpacking it leaves out the subclass's own
    arguments, which Keras's would lack: `dict(units=..., **super().get_config())` names them again.
    """

    own: set[str]

    def __iter__(self) -> Iterator[str]:
        return (key for key in super().__iter__() if key not in self.own)

    def keys(self) -> Any:
        return dict.fromkeys(iter(self)).keys()


def _inheritable(get_config: Callable[..., Config]) -> Callable[..., Config]:
    @functools.wraps(get_config)
    def built_in(self: object) -> Config:
        if context.withheld is None or context.withheld[0] is not self:
            return get_config(self)
        with context.setting(withheld=None):
            config = _Inherited(get_config(self))
        config.own = given_arguments(self).keys() - _all_keywords(type(self), is_built_in)
        context.withheld[1].append(config)
        return config

    return built_in


def _completed(get_config: Callable[..., Config]) -> Callable[..., Config]:
    """A user's `get_config`, whose result gets back what unpacking an `_Inherited` left out."""

    @functools.wraps(get_config)
    def users(self: object, *args: Any, **kwargs: Any) -> Config:
        if context.withheld is not None and context.withheld[0] is self:
            return get_config(self, *args, **kwargs)
        inherited: list[_Inherited] = []
        with context.setting(withheld=(self, inherited)):
            config = get_config(self, *args, **kwargs)
        if not (inherited and isinstance(config, dict)):
            return config
        own = {key: x for one in inherited for key, x in one.items() if key in one.own}
        return own | dict(config.items())

    return users


class Configurable(MayBeBuiltIn, built_in=True):
    """A class whose `get_config` and `from_config` follow from its constructor's arguments."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        spellings.extend(cls)
        if inspect.isfunction(vars(cls).get("get_config")):
            replace_method(cls, "get_config", _inheritable if is_built_in(cls) else _completed)
        constructor = cls.__init__
        inherited = "__init__" not in vars(cls) and hasattr(constructor, "records_arguments")
        if not inherited and constructor is not object.__init__:
            replace_method(cls, "__init__", functools.partial(_recording, cls))

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if not name.startswith("_kerasish")]

    def _kerasish_constructed(self) -> None:
        """Runs once, when the outermost constructor has returned."""

    @_inheritable
    def get_config(self) -> Config:
        """Each constructor argument: from the attribute of that name, else as it was given."""
        return registry.serialize(current_arguments(self))

    @classmethod
    def from_config(cls, config: Config) -> Self:
        """The inverse of `get_config`."""
        arguments = registry.revive(dict(config))
        keywords, takes_any = keywords_of(cls.__init__)
        # Every layer's config has these, but a subclass's constructor may not take them.
        late = {
            name: arguments.pop(name)
            for name in ("name", "trainable", "dtype")
            if name in arguments and not takes_any and name not in keywords
        }
        rest = arguments.pop("*", ())
        parameters = list(_signature(cls.__init__).parameters.values())[1:] if rest else []
        leading = [arguments.pop(p.name) for p in parameters if p.kind < p.VAR_POSITIONAL]
        with policies.handing_down(policies.get(late["dtype"]) if "dtype" in late else None):
            instance = cls(*leading, *rest, **arguments)
        for name in late.keys() - {"dtype"}:
            setattr(instance, name, late[name])
        return instance
