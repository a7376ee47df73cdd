"""Finds classes and functions by name, and turns objects into Keras's configs and back."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from kerasish.base import nest
from kerasish.base.naming import snake_case, suggest
from kerasish.base.types import Identifier

Member = TypeVar("Member", bound=Callable[..., Any])
CustomObjects = Mapping[str, Any] | None

_families: dict[str, "Family"] = {}
_family_of: dict[Any, "Family"] = {}
_registered: dict[str, Any] = {}
_in_scope: ContextVar[CustomObjects] = ContextVar("custom_objects", default=None)


class Family:
    """The built-in objects of one kind, such as the losses, by every name that they go by.

    Args:
        kind: What messages call a member.
        module: The module that Keras's configs give for a member.
    """

    def __init__(self, kind: str, module: str) -> None:
        self.kind, self.module = kind, module
        self.members: dict[str, Any] = {}
        _families[module] = self

    def register(self, member: Member) -> Member:
        self.members[member.__name__] = member
        if isinstance(member, type):
            self.members.setdefault(snake_case(member.__name__), member)
        _family_of.setdefault(member, self)
        return member

    def alias(self, member: Any, *names: str) -> None:
        self.members.update(dict.fromkeys(names, member))

    def find(self, name: str) -> Any:
        custom = custom_objects()
        for table, key in (custom, name), (self.members, name), (self.members, name.lower()):
            if key in table:
                return table[key]
        raise ValueError(f"Unknown {self.kind} {name!r}. {suggest(name, [*self.members, *custom])}")

    def get(self, identifier: Identifier) -> Any:
        """The object that a name, a config, a class or the object itself stands for."""
        if isinstance(identifier, str):
            identifier = self.find(identifier)
        elif isinstance(identifier, dict):
            return self.deserialize(identifier)
        if isinstance(identifier, type):
            return identifier()
        if identifier is None or callable(identifier) or hasattr(identifier, "get_config"):
            return identifier
        raise ValueError(
            f"Got {identifier!r} as {self.kind}, expected a name, a config dict or an object."
        )

    def deserialize(self, config: Identifier, custom_objects: CustomObjects = None) -> Any:
        """The inverse of `serialize`. `custom_objects` supplies what is not built in."""
        with custom_object_scope(custom_objects):
            if not isinstance(config, dict):
                return self.get(config)
            if "class_name" not in config:
                raise ValueError(f"The {self.kind} config {config!r} has no 'class_name'.")
            if config["class_name"] == "function":
                return self.find(config["config"])
            name = config.get("registered_name") or config["class_name"]
            found = self.find(name if name in _registered else config["class_name"])
            return found.from_config(config.get("config", {}))


_USERS_OWN = Family("custom object", "")


def namespace(name: str) -> Any:
    """Lets a lower package reach a public namespace of a higher one, such as "ops"."""
    return getattr(sys.modules["kerasish"], name)


def custom_objects() -> Mapping[str, Any]:
    return {**_registered, **(_in_scope.get() or {})}


def get_custom_objects() -> dict[str, Any]:
    """The process-wide table of users' classes and functions by name. It may be edited."""
    return _registered


@contextmanager
def custom_object_scope(objects: CustomObjects) -> Iterator[None]:
    """Makes users' classes and functions known by name inside a `with` block."""
    token = _in_scope.set({**(_in_scope.get() or {}), **(objects or {})})
    try:
        yield
    finally:
        _in_scope.reset(token)


def register_keras_serializable(
    package: str = "Custom", name: str | None = None
) -> Callable[[Member], Member]:
    """A decorator that makes a class or function known as `package>name`."""

    def register(member: Member) -> Member:
        _registered[f"{package}>{name or member.__name__}"] = member
        return member

    return register


def _registered_name(member: Any) -> str:
    name = getattr(member, "__name__", type(member).__name__)
    return next((key for key, known in _registered.items() if known is member), name)


def serialize(value: Any) -> Any:
    """Describes `value` with dicts, lists and plain values, in Keras 3's format."""
    if isinstance(value, nest.NESTS):
        return nest.map_leaves(serialize, value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, type):
        return value
    if hasattr(value, "get_config"):
        family = _family_of.get(type(value))
        return {
            "module": family.module if family else type(value).__module__,
            "class_name": type(value).__name__,
            "config": serialize(value.get_config()),
            "registered_name": None if family else _registered_name(type(value)),
        }
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        config = {"value": array.tolist(), "dtype": array.dtype.name}
        return {"class_name": "__numpy__", "config": config}
    if not callable(value):
        return value
    if getattr(value, "__hash__", None) and value in _family_of:
        return value.__name__
    name = _registered_name(value)
    return {"module": "builtins", "class_name": "function", "config": name, "registered_name": None}


def _is_config(value: Any) -> bool:
    return isinstance(value, dict) and "class_name" in value and "config" in value


def revive(value: Any) -> Any:
    """Turns each config inside `value` into the object that it describes."""

    def revive_one(config: Any) -> Any:
        if not _is_config(config):
            return config
        inner = config["config"]
        if config["class_name"] in ("__numpy__", "__tensor__"):
            return np.array(inner["value"], inner["dtype"])
        if config["class_name"] == "__tuple__":
            return tuple(revive(inner["value"]))
        if config["class_name"] == "DTypePolicy":
            return inner["name"]
        module = config.get("module")
        if module is None:  # Keras 2 states no module: the constructor knows what it takes.
            return config
        with suppress(AttributeError):  # A family registers itself when its namespace is imported.
            namespace(module.removeprefix("keras.").partition(".")[0])
        return _families.get(module, _USERS_OWN).deserialize(config)

    return nest.map_leaves(revive_one, value, _is_config)
