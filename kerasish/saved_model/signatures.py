"""A saved function as TensorFlow serves it: from named tensors to named tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kerasish.base import naming, nest
from kerasish.base.types import Config, Nest
from kerasish.export.concrete import ConcreteFunction
from kerasish.export.signatures import Mismatch
from kerasish.graph.spec import TensorSpec

DEFAULT = "serving_default"


class OneOutput(dict):
    """A signature's only result, under its name as in TensorFlow. It also serves as that array."""

    def numpy(self) -> Any:
        return np.asarray(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(np.asarray(*self.values()), dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(next(iter(self.values())).shape)


class Signature:
    """Takes its inputs by name, or in a dict; a lone one also by position. Gives a dict.

    Args:
        run: From the values of `inputs`, in order, to those of `outputs`.
    """

    def __init__(self, name: str, inputs: Config, outputs: Config, run: Callable[..., Any]) -> None:
        self.name, self.structured_outputs, self.run = name, outputs, run
        self.structured_input_signature: Any = (), inputs

    @property
    def inputs(self) -> list[TensorSpec]:
        return list(self.structured_input_signature[1].values())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Config:
        names, lone = list(self.structured_input_signature[1]), args[0] if len(args) == 1 else None
        if isinstance(lone, dict):
            args, kwargs = (), lone | kwargs
        elif len(args) == len(names) == 1 and not kwargs:
            args, kwargs = (), {names[0]: lone}
        if args or kwargs.keys() != set(names):
            raise Mismatch(
                f"The signature {self.name!r} got {len(args)} arguments by position and "
                f"{sorted(kwargs)} by name, expected {names} by name."
            )
        results = nest.flatten(self.run(*(kwargs[name] for name in names)))
        named = dict(zip(self.structured_outputs, results, strict=True))
        return OneOutput(named) if len(named) == 1 else named

    def __repr__(self) -> str:
        inputs = self.structured_input_signature[1]
        return f"<signature {self.name}: {inputs} -> {self.structured_outputs}>"


def _named(names: Sequence[str], specs: Sequence[Any]) -> Config:
    found: Config = {}
    for name, spec in zip(names, specs, strict=True):
        found[naming.unused_name(name, found)] = spec
    return found


def of_model(model: Any, concrete: ConcreteFunction) -> dict[str, Signature]:
    return {DEFAULT: of_trace(DEFAULT, concrete, getattr(model, "output_names", None) or ())}


def of_trace(name: str, concrete: ConcreteFunction, output_names: Sequence[str] = ()) -> Signature:
    """Results that are in no dict are named by `output_names`, or else by their positions."""
    given, outputs = concrete._kerasish_specs, concrete.structured_outputs
    leaves = zip(nest.paths(given), nest.flatten(given), strict=True)
    specs = [(path, x) for path, x in leaves if isinstance(x, TensorSpec)]
    names = [str(path[-1] if isinstance(path[-1], str) and path[2:] else "") for path, _ in specs]
    names = [key or x.name or path[0] for key, (path, x) in zip(names, specs, strict=True)]
    results = nest.flatten(outputs)
    if isinstance(outputs, dict):
        output_names = ["/".join(map(str, path)) for path in nest.paths(outputs)]
    elif len(output_names) != len(results):
        output_names = [f"output_{i}" for i in range(len(results))]

    def run(*inputs: Any) -> Nest:
        rest = iter(inputs)
        call = concrete._kerasish_signature.bind_partial()
        call.arguments |= nest.map_leaves(
            lambda x: next(rest) if isinstance(x, TensorSpec) else x, given
        )
        return concrete(*call.args, **call.kwargs)

    return Signature(name, _named(names, [x for _, x in specs]), _named(output_names, results), run)
