"""State that is in no variable: random streams, and objects with a `state_dict`."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import nest, seeds
from kerasish.base.types import Config

Access = tuple[Callable[[], Any], Callable[[Any], Any]]


def _filled(state: Any, arrays: list[np.ndarray]) -> Any:
    """torch's generators take only tensors on the host, so their own are written into."""
    for tensor, values in zip(_tensors(state), arrays, strict=False):
        kernels.to_numpy(tensor)[...] = values
    return state


def _tensors(state: Any) -> list[Any]:
    return [x for x in nest.flatten(state) if kernels.is_tensor(x) and type(x) is not np.ndarray]


def _by_tensors(get: Callable[[], Any], put: Callable[[Any], Any]) -> Access:
    return (
        lambda: [kernels.to_numpy(tensor) for tensor in _tensors(get())],
        lambda arrays: put(_filled(get(), arrays)),
    )


def access(x: Any) -> Access | None:
    """Functions that get and set the state of `x` as plain data, if it has such state."""
    if isinstance(x, seeds.SeedGenerator):
        return lambda: {"seed": x.seed, "draws": x.draws}, vars(x).update
    if isinstance(x, np.random.Generator):
        return lambda: x.bit_generator.state, lambda state: setattr(x.bit_generator, "state", state)
    if isinstance(x, np.random.RandomState):
        return lambda: x.get_state(legacy=False), x.set_state
    if type(x) is random.Random:
        return x.getstate, x.setstate
    if hasattr(type(x), "manual_seed"):
        return _by_tensors(x.get_state, x.set_state)
    # The walk finds the variables of a torch module.
    if hasattr(type(x), "load_state_dict") and not hasattr(type(x), "named_parameters"):
        return x.state_dict, x.load_state_dict
    return None


def _global_streams() -> dict[str, Access]:
    return {
        "kerasish": (seeds.global_state, seeds.set_global_state),
        "python": (random.getstate, random.setstate),
        "numpy": (lambda: np.random.get_state(legacy=False), np.random.set_state),
        "library": _by_tensors(kernels.library_random_state, kernels.set_library_random_state),
    }


def global_streams() -> Config:
    return {name: get() for name, (get, _) in _global_streams().items()}


def set_global_streams(state: Config) -> None:
    for name, (_, put) in _global_streams().items():
        put(state[name])
