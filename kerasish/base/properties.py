"""A property that users' subclasses may shadow."""

from typing import Any


class soft_property:
    """A read-only property that gives way when a subclass assigns an attribute of its name."""

    def __init__(self, getter: Any) -> None:
        self.getter, self.__doc__ = getter, getter.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else self.getter(instance)
