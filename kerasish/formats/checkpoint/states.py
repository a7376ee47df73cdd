"""State that is in no variable: random streams, and objects with a `state_dict`."""

from typing import Any

from kerasish.base.built_in import has_built_in
from kerasish.tensors import rng


def access(x: Any) -> rng.Access | None:
    """Functions that get and set the state of `x` as plain data, if it has such state."""
    if generator := rng.access(x):
        return generator
    # The walk finds the variables of a torch module.
    if hasattr(cls := type(x), "load_state_dict") and (
        not has_built_in(cls, "load_state_dict")
        if hasattr(x, "_kerasish_state")
        else not hasattr(cls, "named_parameters")
    ):
        return rng.Access(x.state_dict, x.load_state_dict)
    return None
