"""`tf.nest`. Without composite tensors, `expand_composites` has nothing to expand."""

from collections.abc import Callable
from typing import Any

from kerasish import tree
from kerasish.base.types import Nest

is_nested = tree.is_nested


def flatten(structure: Nest, expand_composites: bool = False) -> list[Any]:
    """The leaves."""
    return tree.flatten(structure)


def pack_sequence_as(structure: Nest, flat_sequence: Any, expand_composites: bool = False) -> Nest:
    """The inverse of `flatten`."""
    return tree.pack_sequence_as(structure, flat_sequence)


def assert_same_structure(
    nest1: Nest, nest2: Nest, check_types: bool = True, expand_composites: bool = False
) -> None:
    """Raises ValueError unless they match."""
    (tree.assert_same_structure if check_types else tree.assert_same_paths)(nest1, nest2)


def map_structure(
    func: Callable, *structure: Nest, check_types: bool = True, expand_composites: bool = False
) -> Nest:
    """Calls `func` with the leaves at each place, and keeps the first one's structure."""
    for other in structure[1:]:
        assert_same_structure(structure[0], other, check_types)
    return pack_sequence_as(structure[0], list(map(func, *map(flatten, structure))))
