"""Nested lists, tuples and dicts. Dicts are flattened in the order of their sorted keys."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from kerasish.base.types import Nest, Shape

NESTS = (list, tuple, dict)
_MOST_PARTS = 100  # A longer list is rows of data.
IsLeaf = Callable[[Any], bool] | None


def _sorted_keys(mapping: dict) -> list:
    try:
        return sorted(mapping)
    except TypeError:
        return sorted(mapping, key=repr)


def like(template: list | tuple, items: list) -> Nest:
    if isinstance(template, list):
        return items
    return type(template)(*items) if hasattr(template, "_fields") else tuple(items)


def flatten(nest: Nest, is_leaf: IsLeaf = None) -> list[Any]:
    if not isinstance(nest, NESTS) or (is_leaf and is_leaf(nest)):
        return [nest]
    leaves = []
    for child in map(nest.__getitem__, _sorted_keys(nest)) if isinstance(nest, dict) else nest:
        if isinstance(child, NESTS):
            leaves += flatten(child, is_leaf)
        else:
            leaves.append(child)
    return leaves


def paths(nest: Nest) -> list[tuple]:
    """The keys and indices that lead to each leaf, in the order of `flatten`."""
    if not isinstance(nest, NESTS):
        return [()]
    keys = _sorted_keys(nest) if isinstance(nest, dict) else range(len(nest))
    return [(key, *rest) for key in keys for rest in paths(nest[key])]


def map_leaves(function: Callable[[Any], Any], nest: Nest, is_leaf: IsLeaf = None) -> Nest:
    """Applies `function` to each leaf, in the order of `flatten`, and keeps the structure."""
    if not isinstance(nest, NESTS) or (is_leaf and is_leaf(nest)):
        return function(nest)
    if isinstance(nest, dict):
        mapped = {key: map_leaves(function, nest[key], is_leaf) for key in _sorted_keys(nest)}
        return {key: mapped[key] for key in nest}
    return like(
        nest,
        [map_leaves(function, x, is_leaf) if isinstance(x, NESTS) else function(x) for x in nest],
    )


def _is_other_mapping(x: object) -> bool:
    """Not an HDF5 file or group, which is given by mistake for one of its datasets."""
    return isinstance(x, Mapping) and not (isinstance(x, dict) or hasattr(x, "create_dataset"))


def with_dicts(nest: Nest) -> Nest:
    """With dicts for other mappings, such as a tokenizer's output, at its top or just below."""
    if isinstance(nest, NESTS):
        items = nest.values() if isinstance(nest, dict) else nest[:_MOST_PARTS]
        if not any(map(_is_other_mapping, items)):
            return nest
    return map_leaves(lambda x: dict(x) if _is_other_mapping(x) else x, nest)


def pack(template: Nest, leaves: Iterable[Any], is_leaf: IsLeaf = None) -> Nest:
    """The inverse of `flatten`."""
    remaining: Iterator[Any] = iter(leaves)
    return map_leaves(lambda _: next(remaining), template, is_leaf)


def is_shape(value: Shape) -> bool:
    """Whether `value` is one shape, as opposed to a nest of shapes."""
    return isinstance(value, list | tuple) and not any(isinstance(size, NESTS) for size in value)
