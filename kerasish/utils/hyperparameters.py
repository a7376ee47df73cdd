"""`Config`, a set of named settings."""

import json
from collections.abc import Iterator, MutableMapping
from typing import Any

from kerasish.base.naming import suggest


class Config(MutableMapping[str, Any]):
    """Named values that are read and set as attributes or as items, and can be frozen.

    Args:
        **kwargs: The first values.

    >>> config = Config(learning_rate=0.1)
    >>> config.epochs = 3
    >>> config.as_dict()
    {'learning_rate': 0.1, 'epochs': 3}
    """

    def __init__(self, **kwargs: Any) -> None:
        vars(self).update(_chosen=kwargs, _frozen=False)

    @property
    def frozen(self) -> bool:
        """Whether changes are refused."""
        return self._frozen

    def freeze(self) -> None:
        """Refuses changes from now on."""
        vars(self)["_frozen"] = True

    def unfreeze(self) -> None:
        """Allows changes again."""
        vars(self)["_frozen"] = False

    def as_dict(self) -> dict[str, Any]:
        """A shallow copy of the values."""
        return dict(self._chosen)

    def to_json(self) -> str:
        """The values as a JSON object."""
        return json.dumps(self._chosen)

    def keys(self) -> Any:
        return self._chosen.keys()

    def values(self) -> Any:
        return self._chosen.values()

    def items(self) -> Any:
        return self._chosen.items()

    def _to_change(self, key: str) -> dict[str, Any]:
        if self._frozen:
            raise ValueError(f"Config: cannot change {key!r} while frozen. Call unfreeze() first.")
        return self._chosen

    def __getitem__(self, key: str) -> Any:
        return self._chosen[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._to_change(key)[key] = value

    def __delitem__(self, key: str) -> None:
        del self._to_change(key)[key]

    def __getattr__(self, name: str) -> Any:
        values = vars(self).get("_chosen", {})  # A copy is asked before it has any.
        if name not in values:
            raise AttributeError(f"Config has no {name!r}. {suggest(name, values)}")
        return values[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(type(self), name):
            raise AttributeError(f"Config: {name!r} is a method. Set config[{name!r}] instead.")
        self[name] = value

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._chosen))

    def __len__(self) -> int:
        return len(self._chosen)

    def __repr__(self) -> str:
        return f"<Config {self._chosen}>"
