"""Matches losses, metrics, targets and weights to a model's outputs."""

from collections.abc import Sequence
from typing import Any

from kerasish.base import nest
from kerasish.base.naming import suggest
from kerasish.base.types import Nest


class UnorderedError(ValueError):
    """A list was given for a dict of outputs."""


class Outputs:
    """The names of a model's outputs, in the order of `nest.flatten`.

    Args:
        structure: The outputs, or anything of their structure.
        layer_names: In a graph, the layer that gives each.
    """

    tells_tuples_from_lists = False  # Whether `parts_for` has had to, which no config can.

    def __init__(self, structure: Nest, layer_names: Sequence[str] | None) -> None:
        paths = nest.paths(structure)
        self.whole = nest.pack(structure, range(len(paths)))  # With each output's position.
        self.keyed = any(isinstance(key, str) for path in paths for key in path)
        if layer_names is not None and len(layer_names) != len(paths):
            layer_names = None  # A subclass's `call` gives something other than its graph does.
        if self.keyed:
            self.names = ["_".join(map(str, path)) for path in paths]
        else:
            self.names = list(layer_names or (f"output_{i + 1}" for i in range(len(paths))))
        self.positions = {
            name: i for names in (layer_names or (), self.names) for i, name in enumerate(names)
        }

    def __len__(self) -> int:
        return len(self.names)

    def by_name(self, given: dict, what: str, prefix: str = "") -> list[Any]:
        """The entry for each output, or None."""
        entries: list[Any] = [None] * len(self)
        for key, entry in given.items():
            name = f"{prefix}{key}"
            if name in self.positions:
                entries[self.positions[name]] = entry
            elif isinstance(entry, nest.NESTS) and any(
                n.startswith(f"{name}_") for n in self.names
            ):
                inner = entry if isinstance(entry, dict) else dict(enumerate(entry))
                found = self.by_name(inner, what, f"{name}_")
                entries = [
                    old if new is None else new for old, new in zip(entries, found, strict=True)
                ]
            else:
                raise self._unknown(name, what)
        return entries

    def _unknown(self, name: str, what: str) -> ValueError:
        return ValueError(
            f"Got the key {name!r} in {what}, but the model's outputs are {self.names}. "
            + suggest(name, self.names)
        )

    def by_position(self, given: Sequence[Any], what: str) -> list[Any]:
        if self.keyed and len(self) > 1:
            raise UnorderedError(
                f"Got a list as {what}, but the model's outputs are a dict, which has no order. "
                f"Pass a dict with the keys {self.names}."
            )
        if len(given) != len(self):
            raise ValueError(
                f"Got {len(given)} entries in {what}, expected {len(self)}: one for each of the "
                f"model's outputs {self.names}."
            )
        return list(given)

    def spread(self, given: Nest, what: str) -> list[Any]:
        """An entry for each output, from a dict by name, a list by position, or one for all."""
        if isinstance(given, dict) and not is_config(given):
            return self.by_name(given, what)
        if isinstance(given, list | tuple):
            return self.by_position(nest.flatten(given, is_config), what)
        return [given] * len(self)

    def has_one_each(self, loss: Nest) -> bool:
        """Whether `spread` can place `loss`, or say what is wrong with it."""
        if isinstance(loss, dict):
            try:
                return not any(isinstance(x, nest.NESTS) for x in self.by_name(loss, "loss"))
            except ValueError:
                return False
        if not isinstance(loss, nest.NESTS) or _is_flat(loss):
            return True
        return not self.keyed and len(nest.flatten(loss)) == len(self)

    def parts_for(self, loss: Nest, part: Nest) -> list[Nest]:
        """For each leaf of `loss`, which is for `part` of the outputs: the part that it gets.

        As in Keras, a list that does not mirror its part has several losses for all of that.
        """
        if not isinstance(loss, nest.NESTS):
            return [part]
        if isinstance(loss, dict):
            keys = nest.flatten({key: key for key in loss})
            pairs = [(loss[key], self._inside(part, key)) for key in keys]
        elif not isinstance(part, nest.NESTS):
            pairs = [(entry, part) for entry in loss]
        elif _is_flat(loss) and len(loss) == len(leaves := nest.flatten(part)):
            return self.by_position(loss, "loss") if isinstance(part, dict) else leaves
        else:
            may_mirror = not isinstance(part, dict) and len(loss) == len(part)
            self.tells_tuples_from_lists |= may_mirror and not type(loss) is type(part) is list
            mirrors = may_mirror and isinstance(part, type(loss))
            pairs = list(zip(loss, part if mirrors else [part] * len(loss), strict=True))
        return [one for entry, inner in pairs for one in self.parts_for(entry, inner)]

    def _inside(self, part: Nest, key: Any) -> Nest:
        if isinstance(part, dict) and key in part:
            return part[key]
        if part is self.whole and key in self.positions:
            return self.positions[key]
        raise self._unknown(key, "loss")

    def targets(self, y: Nest, needed: Sequence[bool], may_be_several: bool) -> list[Any]:
        """The target of each output. Those that are `needed` must have one.

        With `may_be_several`, a lone output's target may be a list or dict of arrays.
        """
        if may_be_several and len(self) == 1 and isinstance(y, nest.NESTS) and len(y) > 1:
            is_named = isinstance(y, dict) and y.keys() & self.positions.keys()
            if not is_named:
                return [y]
        if not isinstance(y, nest.NESTS) and y is not None and sum(needed) > 1:
            raise ValueError(
                f"Got one array as y, expected one for each of the model's outputs {self.names}."
            )
        targets = self.spread(y, "y")
        for name, target, is_needed in zip(self.names, targets, needed, strict=True):
            if is_needed and target is None:
                raise ValueError(
                    f"Got no target for the output {name!r}, which has a loss or a metric. "
                    "Pass it in y."
                )
        return targets


def _is_flat(entries: Nest) -> bool:
    return not any(isinstance(entry, nest.NESTS) for entry in entries)


def is_config(value: Any) -> bool:
    return isinstance(value, dict) and "class_name" in value
