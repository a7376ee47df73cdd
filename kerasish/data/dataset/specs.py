"""The shapes and dtypes of elements: those that users state, and those that a pipeline reports."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kerasish.base import checks, dtypes, nest
from kerasish.base.shapes import UNKNOWN
from kerasish.base.types import Nest
from kerasish.data.dataset import elements
from kerasish.graph.spec import TensorSpec


def shape_of(value: Any) -> tuple | None:
    """A shape as `tf.data` takes it: an int is one axis, and -1 or None is any size."""
    if value is None or value is UNKNOWN:
        return None
    sizes = [value] if checks.is_int(value) else value
    return tuple(None if size is None or size == -1 else int(size) for size in sizes)


def for_each_leaf(name: str, template: Nest, values: Nest, one_for_all: bool = False) -> list:
    """`values` in the order of the leaves of `template`. A value may itself be a list or tuple."""
    if not isinstance(template, tuple | dict):
        return [values]
    if values is None or (one_for_all and not isinstance(values, (*nest.NESTS, Mapping))):
        return [values] * len(nest.flatten(template))
    keys: Any = range(len(template))
    if isinstance(template, dict):
        keys = [key for (key,) in nest.paths(dict.fromkeys(template))]
        fits = isinstance(values, Mapping) and values.keys() == template.keys()
    else:
        fits = isinstance(values, list | tuple) and len(values) == len(template)
    if not fits:
        raise ValueError(
            f"Got {values!r:.100} as {name}, expected the structure of "
            f"{elements.summary(template)}."
        )
    return [x for k in keys for x in for_each_leaf(name, template[k], values[k], one_for_all)]


def padded_to(element: Nest, shapes: Nest, length: int) -> Nest:
    """`shapes`, with `length` for each size that is free. Where none is stated, the first is."""

    def filled(leaf: Any, stated: Any) -> list[int]:
        found = np.shape(leaf)
        shape = (None, *found[1:])[: len(found)] if stated is None else shape_of(stated)
        return [length if size is None else size for size in shape or ()]

    stated = for_each_leaf("padded_shapes", element, shapes)
    return nest.pack(element, map(filled, nest.flatten(element), stated))


def _conformer(template: Nest, stated: list[tuple[tuple | None, Any]]) -> Callable[[Any], Nest]:
    """Casts and checks a generator's items, given a shape and a dtype for each leaf."""
    stated = [(shape, dtypes.standardize_dtype(dtype)) for shape, dtype in stated]

    def conform(value: Any, shape: tuple | None, dtype: str) -> Any:
        is_python = isinstance(value, list | tuple | float) and dtype != "string"
        array = elements.to_array(value if is_python else elements.to_leaf(value))
        array = array.astype(object) if array.dtype.kind in "SU" else array
        if array.size and (array.dtype.kind == "O") != (dtype == "string"):
            raise TypeError(f"Got {elements.summary(array)}, expected {dtype}.")
        if shape is not None and (
            len(shape) != array.ndim
            or any(size not in (None, n) for size, n in zip(shape, array.shape, strict=True))
        ):
            raise TypeError(f"Got an array of shape {array.shape}, expected {shape}.")
        with np.errstate(invalid="ignore"):
            cast = array.astype(object if dtype == "string" else dtype)
        if dtype in (*dtypes.INTEGERS, "bool") and (cast != array).any():
            raise TypeError(f"Got {array[cast != array][0]}, which {dtype} cannot hold.")
        return cast[()]

    def convert(item: Any) -> Nest:
        values = for_each_leaf("an element", template, item)
        return nest.pack(template, [conform(v, *s) for v, s in zip(values, stated, strict=True)])

    return convert


def declared(owner: str, types: Nest, shapes: Nest, signature: Nest) -> tuple[Callable, Nest]:
    """What converts a generator's items, and their specs if every shape is stated."""
    if types is None and shapes is None and signature is None:
        return elements.from_result, None
    if (types is None) == (signature is None) or (types is None and shapes is not None):
        raise TypeError(
            f"{owner}: expected either output_signature, or output_types with optional "
            "output_shapes."
        )
    template = types if signature is None else signature
    template = tuple(template) if isinstance(template, list) else template
    leaves = nest.flatten(template)
    if signature is None:
        each = for_each_leaf("output_shapes", template, shapes)
        stated = list(zip(map(shape_of, each), leaves, strict=True))
    else:
        stated = [(shape_of(spec.shape), spec.dtype) for spec in leaves]
    is_whole = all(shape is not None for shape, _ in stated)
    specs = nest.pack(template, [TensorSpec(*pair) for pair in stated]) if is_whole else None
    return _conformer(template, stated), specs


def of_element(element: Nest, free_axes: frozenset[int] = frozenset()) -> Nest:
    def spec(leaf: Any) -> Any:
        if leaf is None or hasattr(leaf, "element_spec"):
            return leaf and leaf.element_spec
        array = elements.to_array(leaf)
        shape = [None if axis in free_axes else size for axis, size in enumerate(array.shape)]
        return TensorSpec(shape, array.dtype)

    return nest.map_leaves(spec, element)


def free_axes(specs: Nest) -> frozenset[int]:
    shapes = [spec.shape for spec in nest.flatten(specs) if spec is not None]
    return frozenset(i for shape in shapes for i, size in enumerate(shape) if size is None)


def reshaped(specs: Nest, change: Callable[[tuple], tuple]) -> Nest:
    def one(spec: Any) -> Any:
        return spec and TensorSpec(change(spec.shape), spec.dtype)

    return nest.map_leaves(one, specs)
