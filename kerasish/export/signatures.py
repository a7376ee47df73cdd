"""Describes a call's arguments with specs, and fits later arguments to them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import dtypes, nest, sizes, text
from kerasish.base.context import CallContext
from kerasish.base.types import Nest, Shape
from kerasish.graph import tags
from kerasish.graph.spec import TensorSpec
from kerasish.graph.symbol import is_symbol
from kerasish.tensors.convert import as_tensor, cast_if_exact, numeric_array
from kerasish.tracking.variable import read

# The backend keeps these in a wider dtype.
_WIDENED = {"uint16": "int32", "uint32": "int64", "uint64": "int64"}


@dataclass(init=False, unsafe_hash=True, repr=False)
class MaskedSpec(TensorSpec):
    """Of a tensor that carries a mask over its first `mask_axes` axes."""

    mask_axes: int

    def __repr__(self) -> str:
        return f"{super().__repr__()} with a mask"


class Mismatch(TypeError, ValueError):
    """An argument does not fit its spec. TensorFlow has raised each of the two for this."""


def make_spec(shape: Shape, dtype: str, name: str | None, mask_axes: int | None) -> TensorSpec:
    if mask_axes is None:
        return TensorSpec(sizes.fixed(shape), dtype, name)
    spec = MaskedSpec(sizes.fixed(shape), dtype, name)
    spec.mask_axes = mask_axes
    return spec


def spec_of(x: Any) -> Any:
    """The spec of a tensor or an array. Anything else, a variable too, passes through."""
    if is_symbol(x):
        return make_spec(x.shape, x.dtype, x.name, x.mask_shape and len(x.mask_shape))
    if text.is_text(x):
        return make_spec(x.shape, "string", None, None)
    if kernels.is_tensor(x):
        mask = tags.mask_of(x)
        return make_spec(x.shape, kernels.dtype(x), None, None if mask is None else mask.ndim)
    if isinstance(x, np.ndarray):
        return TensorSpec(x.shape, None if x.dtype == "float64" else x.dtype.name)
    return x


def is_same(first: Nest, second: Nest) -> bool:
    """For nests of specs and Python values. 1, 1.0 and True differ, as their traces do."""

    def same(a: Any, b: Any) -> bool:
        is_plain = isinstance(a, TensorSpec | int | float | str | bytes | np.generic)
        return a is b or (is_plain and type(a) is type(b) and bool(a == b))

    return nest.paths(first) == nest.paths(second) and all(
        map(same, nest.flatten(first), nest.flatten(second))
    )


def _tensor(spec: TensorSpec, given: Any, where: str, with_mask: bool) -> Any:
    x = read(given)
    strings = None if kernels.is_tensor(x) else text.as_text(x)
    if strings is not None or (spec.dtype == "string" and not np.size(x)):
        x, dtype = np.array(x, object) if strings is None else strings, "string"
    elif x is None or isinstance(x, dict):
        raise Mismatch(f"got {x!r:.60} as {where}, expected {spec}")
    else:
        if not kernels.is_tensor(x) and not any(map(kernels.is_tensor, nest.flatten(x))):
            x = numeric_array(x, where)  # In its own precision, until the spec's is applied.
            x = as_tensor(x, x.dtype.name if x.size else spec.dtype)
        x = as_tensor(x)
        if spec.dtype in dtypes.FLOATS or {kernels.dtype(x), spec.dtype} <= {*dtypes.INTEGERS}:
            x = cast_if_exact(x, spec.dtype)
        x, dtype = tags.with_mask(x, tags.mask_of(given)), kernels.dtype(x)
    pairs = zip(x.shape, spec.shape, strict=False)
    with CallContext():  # In a trace, the library may ask about a free size: each run checks it.
        differs = any(n is not None and m != n for m, n in pairs)
    if len(x.shape) != len(spec.shape) or differs:
        raise Mismatch(f"got shape {tuple(x.shape)} as {where}, expected {spec.shape}")
    if dtype != spec.dtype and dtype != _WIDENED.get(spec.dtype):
        raise Mismatch(f"got dtype {dtype} as {where}, expected {spec.dtype}")
    if with_mask and getattr(spec_of(x), "mask_axes", None) != getattr(spec, "mask_axes", None):
        raise Mismatch(
            f"got {spec_of(x)} as {where}, but it was traced for {spec}. Trace it on a tensor "
            "with such a mask, or pass the mask as an argument"
        )
    return x


def fitted(specs: Nest, given: Nest, where: str, with_masks: bool = True) -> Nest:
    """`given` in the structure of `specs`, with a tensor of the right dtype for each spec."""
    if isinstance(specs, TensorSpec):
        if isinstance(given, dict) and given.keys() == {specs.name}:
            given = given[specs.name]
        elif isinstance(given, list | tuple) and len(given) == 1:  # As models take one input.
            is_whole = len(getattr(given[0], "shape", ())) == len(specs.shape) > 0
            given = given[0] if is_whole else given
        return _tensor(specs, given, where, with_masks)
    if isinstance(specs, dict):
        if not isinstance(given, dict) or given.keys() != specs.keys():
            got = f"the keys {list(given)}" if isinstance(given, dict) else type(given).__name__
            raise Mismatch(f"got {got} as {where}, expected a dict with the keys {list(specs)}")
        return {k: fitted(v, given[k], f"{where}[{k!r}]", with_masks) for k, v in specs.items()}
    if isinstance(specs, list | tuple):
        names = [getattr(spec, "name", None) for spec in specs]
        if isinstance(given, dict) and given.keys() == set(names):
            given = [given[name] for name in names]
        if not isinstance(given, list | tuple) or len(given) != len(specs):
            got = f"{len(given)} items" if isinstance(given, list | tuple) else type(given).__name__
            raise Mismatch(f"got {got} as {where}, expected a list or a tuple of {len(specs)}")
        pairs = enumerate(zip(specs, given, strict=True))
        return nest.like(specs, [fitted(*pair, f"{where}[{i}]", with_masks) for i, pair in pairs])
    if not is_same(specs, given):
        raise Mismatch(
            f"got {given!r:.60} as {where}, but it was traced for {specs!r:.60}. A value that is "
            "not a tensor is fixed by a trace"
        )
    return given
