"""A SavedModel's functions: which of its graphs a call runs, and on what."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import dtypes, nest, text
from kerasish.base.errors import FileError
from kerasish.base.types import Config, Nest
from kerasish.export.signatures import Mismatch
from kerasish.formats.tensorflow import protos, strings
from kerasish.formats.tensorflow.runtime import Plan
from kerasish.graph.boundary import at_boundary
from kerasish.graph.spec import TensorSpec
from kerasish.graph.symbol import is_symbol
from kerasish.tensors.convert import as_tensor, numeric_array

_COMPOSITE = "sparse, ragged or other composite"


class Spec(TensorSpec):
    """Its shape is None if even the rank is unknown."""

    def __init__(self, shape: Any, dtype: str, name: str | None = None) -> None:
        self.shape, self.dtype, self.name = shape, dtype, name or None


def composite() -> Spec:
    return Spec(None, _COMPOSITE)


def is_spec(x: Any) -> bool:
    return isinstance(x, Spec)


def structure(proto: Any) -> Any:
    """Of a `StructuredValue`. A named tuple becomes a tuple."""
    kind = proto.WhichOneof("kind") or "none_value"
    value = getattr(proto, kind)
    match kind.removesuffix("_value"):
        case "list":
            return [*map(structure, value.values)]
        case "tuple":
            return tuple(map(structure, value.values))
        case "named_tuple":
            return tuple(structure(pair.value) for pair in value.values)
        case "dict":
            return {key: structure(item) for key, item in sorted(value.fields.items())}
        case "tensor_spec" | "bounded_tensor_spec":
            return Spec(protos.shape_of(value.shape), protos.dtype_of(value.dtype), value.name)
        case "tensor_dtype":
            return protos.dtype_of(value)
        case "tensor_shape":
            return protos.shape_of(value)
        case "float64" | "int64" | "string" | "bool":
            return value
    return None if kind == "none_value" else composite()


def parameters(proto: Any) -> inspect.Signature:
    """Of a `FunctionSpec`."""
    names, many, keywords, defaults, only, only_defaults, *_ = structure(proto.fullargspec)
    made, given = inspect.Parameter, dict(zip(names[::-1], (defaults or ())[::-1], strict=False))
    given |= only_defaults or {}
    kinds: list[tuple[Any, Any]] = [
        (x, made.POSITIONAL_OR_KEYWORD) for x in names[proto.is_method :]
    ]
    kinds += [(many, made.VAR_POSITIONAL), *((name, made.KEYWORD_ONLY) for name in only or ())]
    kinds += [(keywords, made.VAR_KEYWORD)]
    return inspect.Signature(
        [made(x, kind, default=given.get(x, made.empty)) for x, kind in kinds if x]
    )


def by_position(names: Iterable[str]) -> inspect.Signature:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(re.sub(r"\W", "_", x), kind) for x in names])


def _converted(spec: Spec, value: Any, is_exact: bool) -> Any:
    """Numbers take the spec's dtype, unless they would lose a fraction."""
    if is_symbol(value):
        dtype = value.dtype
    elif (items := text.as_text(value)) is not None:
        value, dtype = strings.each(strings.encoded, items), "string"
    elif kernels.is_tensor(value) or hasattr(value, "__kerasish_tensor__"):
        dtype = kernels.dtype(value := as_tensor(value))
    elif value is None or isinstance(value, dict):
        raise Mismatch(f"got {value!r:.60} for {spec}")
    else:
        dtype = (value := numeric_array(value, "an input")).dtype.name
    shape = tuple(value.shape)
    wanted = shape if spec.shape is None else spec.shape
    sizes_fit = len(shape) == len(wanted) and all(
        None in (m, n) or m == n for m, n in zip(shape, wanted, strict=True)
    )
    casts = spec.dtype in (dtypes.FLOATS + dtypes.INTEGERS * (dtype not in dtypes.FLOATS))
    if not sizes_fit or (dtype != spec.dtype and (is_exact or not casts or dtype == "string")):
        raise Mismatch(f"got shape {shape} and dtype {dtype} for {spec}")
    return value if is_symbol(value) or dtype == "string" else as_tensor(value, spec.dtype)


def _fit(saved: Nest, given: Nest, is_exact: bool, into: dict[int, Any]) -> None:
    if is_spec(saved):
        into[id(saved)] = _converted(saved, given, is_exact)
    elif isinstance(saved, dict) and isinstance(given, dict) and saved.keys() == given.keys():
        for key, item in saved.items():
            _fit(item, given[key], is_exact, into)
    elif isinstance(saved, list | tuple) and isinstance(given, list | tuple):
        if len(saved) != len(given):
            raise Mismatch(f"got {len(given)} items for {saved}")
        for item, other in zip(saved, given, strict=True):
            _fit(item, other, is_exact, into)
    elif isinstance(given, nest.NESTS) or np.ndim(given) or saved != given:
        raise Mismatch(f"got {given!r:.60} for {saved!r}")


def _for_user(value: Any) -> Any:
    """Strings are text, as elsewhere in a model, unless they are no UTF-8."""
    if not text.is_text(value):
        return kernels.copy(value)  # It may be a variable's or a constant's own memory.
    try:
        return strings.each(bytes.decode, value)
    except UnicodeDecodeError:
        return value


class Concrete:
    """One graph.

    Args:
        inputs: Its arguments and keywords, with a `Spec` for each tensor.
        captures: From its plan to the values that follow those of `inputs`.
    """

    def __init__(
        self,
        name: str,
        inputs: Nest,
        outputs: Nest,
        plan: Callable[[], Plan],
        captures: Callable[[Plan], list[Any]],
    ) -> None:
        self.name, self.structured_input_signature, self.structured_outputs = name, inputs, outputs
        self.plan, self._captures = plan, captures
        self.inputs = list(filter(is_spec, nest.flatten(inputs)))

    def problem(self) -> str | None:
        """Why it cannot run."""
        specs = nest.flatten([self.inputs, self.structured_outputs])
        if any(is_spec(x) and x.dtype == _COMPOSITE for x in specs):
            return (
                f"{self.name} takes or gives a {_COMPOSITE} tensor, which kerasish does not have."
            )
        if unknown := sorted(self.plan().unknown):
            return (
                f"{self.name} uses TensorFlow operations that kerasish does not run: "
                f"{', '.join(unknown)}. To supply one, write it with kerasish.ops, and pass "
                f"load_model custom_objects={{{unknown[0]!r}: function}}."
            )
        return None

    @functools.cached_property
    def _ready(self) -> tuple[Plan, list[Any]]:
        if problem := self.problem():
            raise FileError(problem)
        return self.plan(), self._captures(self.plan())

    def run(self, values: list[Any]) -> Nest:
        plan, captured = self._ready
        results = map(_for_user, plan(*values, *captured))
        return nest.map_leaves(
            lambda x: next(results) if is_spec(x) else x, self.structured_outputs
        )

    def __call__(self, *inputs: Any) -> Nest:
        """Takes the tensors alone, in order."""

        def call(*inputs: Any) -> Nest:
            try:
                values = [_converted(*x, False) for x in zip(self.inputs, inputs, strict=True)]
            except Mismatch as error:
                raise Mismatch(f"{self.name}: {error}.") from None
            return self.run(values)

        return at_boundary(call, *inputs)


class Function:
    """A call runs the first of `concrete_functions` that its arguments fit."""

    def __init__(self, name: str, signature: inspect.Signature, traces: list[Concrete]) -> None:
        self.name, self.signature, self.concrete_functions = name, signature, traces

    def by_name(self, args: Any, kwargs: Config) -> Config:
        call = self.signature.bind(*args, **kwargs)
        call.apply_defaults()
        return call.arguments

    @property
    def takes_training(self) -> bool:
        saved = (x.structured_input_signature[1] for x in self.concrete_functions)
        return "training" in self.signature.parameters or any("training" in x for x in saved)

    @property
    def needs_several(self) -> bool:
        listed = (x for x in self.signature.parameters.values() if x.name != "training")
        return sum(x.default is x.empty and x.kind is x.POSITIONAL_OR_KEYWORD for x in listed) > 1

    def choose(self, args: Any, kwargs: Config) -> tuple[Concrete, list[Any]]:
        try:
            given, reasons = self.by_name(args, kwargs), {}
        except TypeError as error:
            raise TypeError(f"{self.name}{self.signature}: {error}.") from None
        for is_exact in True, False:
            for concrete in self.concrete_functions:
                saved, found = self.by_name(*concrete.structured_input_signature), dict[int, Any]()
                try:
                    _fit(saved, given, is_exact, found)
                except Mismatch as error:
                    reasons[concrete] = f"\n  {saved}: {error}."
                else:
                    return concrete, [found[id(spec)] for spec in concrete.inputs]
        raise Mismatch(f"{self.name} was not saved for these arguments:{''.join(reasons.values())}")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Nest:
        return at_boundary(lambda a, k: Concrete.run(*self.choose(a, k)), args, kwargs)

    def __repr__(self) -> str:
        return f"<loaded function {self.name}{self.signature}>"
