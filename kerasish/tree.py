"""Functions over nests of lists, tuples, named tuples, deques and dicts.

A dict's values come in the order of its sorted keys, and an `OrderedDict`'s in its own order.
Everything else is a leaf: None, strings, arrays, and other subclasses of those containers.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from kerasish.base import checks, nest
from kerasish.base.types import Nest

__all__ = [
    "MAP_TO_NONE", "assert_same_paths", "assert_same_structure", "flatten", "flatten_with_path",
    "is_nested", "lists_to_tuples", "map_shape_structure", "map_structure", "map_structure_up_to",
    "pack_sequence_as", "traverse",
]  # fmt: skip

_CONTAINERS = frozenset({list, tuple, deque, dict, OrderedDict, defaultdict})


class MAP_TO_NONE:
    """What the function of `traverse` returns to replace a part by None.

    >>> tree = kerasish.tree
    >>> tree.traverse(lambda x: tree.MAP_TO_NONE if x == 2 else None, [1, 2])
    [1, None]
    """


def is_nested(structure: Nest) -> bool:
    """Whether it is a container, as opposed to a leaf."""
    is_named = isinstance(structure, tuple) and hasattr(structure, "_fields")
    return is_named or type(structure) in _CONTAINERS


def _keys(node: Nest) -> Sequence:
    if isinstance(node, OrderedDict):
        return list(node)
    return nest._sorted_keys(node) if isinstance(node, dict) else range(len(node))


def _rebuilt(node: Nest, child: Callable[[Any], Any]) -> Nest:
    """A container like `node`, with `child(key)` at each key."""
    children = {key: child(key) for key in _keys(node)}
    if isinstance(node, dict):
        copy = node.copy()
        copy.update(children)
        return copy
    if isinstance(node, deque):
        return deque(children.values(), node.maxlen)
    return nest.like(node, list(children.values()))


def _outline(node: Nest) -> str:
    if not is_nested(node):
        return "a leaf"
    content = f"keys {list(node)}" if isinstance(node, dict) else f"length {len(node)}"
    return f"a {type(node).__name__} of {content}"


def _matches(node: Nest, other: Nest) -> bool:
    if isinstance(node, dict):
        return isinstance(other, dict) and node.keys() == other.keys()
    return type(node) is type(other) and len(node) == len(other)


def _zipped(
    owner: str, func: Callable[..., Any], nodes: Sequence, is_shallow: bool, path: tuple = ()
) -> Nest:
    """With `is_shallow`, the others may go on below a leaf of the first."""
    first, *others = nodes
    is_leaf = not is_nested(first)
    for other in others:
        if not ((is_shallow or not is_nested(other)) if is_leaf else _matches(first, other)):
            raise ValueError(
                f"{owner}: the structures differ at the path {path}: got {_outline(other)}, "
                f"expected {_outline(first)}."
            )
    if is_leaf:
        return func(*nodes)
    return _rebuilt(
        first, lambda key: _zipped(owner, func, [x[key] for x in nodes], is_shallow, (*path, key))
    )


def flatten_with_path(structure: Nest) -> list[tuple[tuple, Any]]:
    """Each leaf, after the keys and indices that lead to it."""
    if not is_nested(structure):
        return [((), structure)]
    return [
        ((key, *path), leaf)
        for key in _keys(structure)
        for path, leaf in flatten_with_path(structure[key])
    ]


def flatten(structure: Nest) -> list[Any]:
    """The leaves."""
    return [leaf for _, leaf in flatten_with_path(structure)]


def pack_sequence_as(structure: Nest, flat_sequence: Iterable[Any]) -> Nest:
    """The inverse of `flatten`."""
    leaves, count = list(flat_sequence), len(flatten(structure))
    if len(leaves) != count:
        raise ValueError(f"pack_sequence_as: got {len(leaves)} leaves, expected {count}.")
    remaining = iter(leaves)
    return map_structure(lambda _: next(remaining), structure)


def map_structure(func: Callable[..., Any], *structures: Nest, none_is_leaf: bool = True) -> Nest:
    """Calls `func` with the leaves at each place of equal structures, and keeps the structure.

    Args:
        func: Takes one leaf from each structure.
        *structures: One or more, with the same containers and keys.
        none_is_leaf: If False, a place where all have None stays None, without a call.

    >>> kerasish.tree.map_structure(max, {"a": [1, 5]}, {"a": [3, 2]})
    {'a': [3, 5]}
    """
    if not structures:
        raise checks.refuse("map_structure", "structures", structures, "at least one")

    def at_leaves(*leaves: Any) -> Any:
        absent = {leaf is None and not none_is_leaf for leaf in leaves}
        if len(absent) > 1:
            raise ValueError("map_structure: got None in only some structures, expected it in all.")
        return None if True in absent else func(*leaves)

    return _zipped("map_structure", at_leaves, structures, is_shallow=False)


def map_structure_up_to(
    shallow_structure: Nest, func: Callable[..., Any], *structures: Nest
) -> Nest:
    """Like `map_structure`, with whatever lies at each leaf of `shallow_structure`."""
    if not structures:
        raise checks.refuse("map_structure_up_to", "structures", structures, "at least one")
    nodes = shallow_structure, *structures
    return _zipped("map_structure_up_to", lambda _, *parts: func(*parts), nodes, is_shallow=True)


def assert_same_structure(a: Nest, b: Nest, check_types: bool | None = None) -> None:
    """Raises ValueError unless containers and keys match. As in Keras, types are always checked."""
    if check_types is False:
        fix = "assert_same_paths lets lists and tuples match."
        raise checks.refuse("assert_same_structure", "check_types", False, "True or None", fix)
    _zipped("assert_same_structure", lambda *leaves: None, (a, b), is_shallow=False)


def assert_same_paths(a: Nest, b: Nest) -> None:
    """Raises ValueError unless the same paths lead to leaves, through containers of any type."""
    first, second = ({path for path, _ in flatten_with_path(x)} for x in (a, b))
    if first != second:
        raise ValueError(
            f"assert_same_paths: only the first structure has {list(first - second)}, and only "
            f"the second has {list(second - first)}."
        )


def traverse(func: Callable[[Nest], Any], structure: Nest, top_down: bool = True) -> Nest:
    """Calls `func` on containers and leaves alike. A result other than None replaces the part.

    Args:
        func: Takes a container or a leaf. It returns `MAP_TO_NONE` to replace that by None.
        structure: It is not changed: its containers are made anew.
        top_down: Whether a container comes before its content, which is skipped if it is replaced.
    """
    result = func(structure) if top_down else None
    if result is None:
        node = structure
        if is_nested(node):
            node = _rebuilt(node, lambda key: traverse(func, structure[key], top_down))
        if top_down or (result := func(node)) is None:
            return node
    return None if result is MAP_TO_NONE else result


def lists_to_tuples(structure: Nest) -> Nest:
    """The structure with a tuple in place of each list."""
    return traverse(lambda x: tuple(x) if isinstance(x, list) else None, structure, top_down=False)


def map_shape_structure(func: Callable[[Any], Any], structure: Nest) -> Nest:
    """Like `map_structure`, where a list or tuple of ints and None is one leaf."""
    is_sequence = isinstance(structure, list | tuple)
    is_shape = is_sequence and all(isinstance(size, int | None) for size in structure)
    if is_shape or not is_nested(structure):
        return func(structure)
    return _rebuilt(structure, lambda key: map_shape_structure(func, structure[key]))
