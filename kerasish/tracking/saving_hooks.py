"""Keras's hooks for state that is in no variable. Files call those that a class overrides."""

from collections.abc import Mapping, MutableMapping
from typing import Any

from kerasish.base.built_in import MayBeBuiltIn
from kerasish.base.errors import describe
from kerasish.tracking.variable import Variable


def held_variables(owner: Any) -> list[Variable]:
    """What Keras counts as an object's own variables: those in its containers too."""
    if not hasattr(owner, "weights") or not hasattr(owner, "trainable"):
        return list(getattr(owner, "variables", ()))  # An optimizer or a metric.
    found, seen = [], set()
    stack = owner._kerasish_holdings()[::-1]
    while stack:
        if id(item := stack.pop().item) not in seen:
            seen.add(id(item))
            if isinstance(item, Variable):
                found.append(item)
            elif "_kerasish_items" in vars(item):
                stack += item._kerasish_holdings()[::-1]
    found.sort(key=lambda variable: not variable.is_parameter)
    return getattr(owner, "_kerasish_in_file_order", list)(found)


class SavingHooks(MayBeBuiltIn, built_in=True):
    """Mixed into layers, optimizers and metrics."""

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Puts arrays into `store`. By default its own variables, under "0", "1" and so on."""
        lora = getattr(self, "_kerasish_lora", None)
        merged = {} if lora is None else dict(zip(lora.frozen, lora.merged(), strict=True))
        for i, variable in enumerate(held_variables(self)):
            store[str(i)] = merged.get(variable, variable)

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        """Gets what `save_own_variables` stored, as NumPy arrays."""
        variables = held_variables(self)
        if (count := sum(key.isdecimal() for key in store)) != len(variables):
            raise ValueError(
                f"{describe(self)}: got {count} numbered arrays, expected {len(variables)}."
            )
        for i, variable in enumerate(variables):
            variable.assign(store[str(i)])
        if (lora := getattr(self, "_kerasish_lora", None)) is not None:
            lora.restart()

    def save_assets(self, dir_path: str) -> None:
        """Writes files into an empty folder. They are saved with the weights."""

    def load_assets(self, dir_path: str) -> None:
        """Reads the files that `save_assets` wrote. The folder is deleted afterwards."""
