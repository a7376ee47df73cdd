import random
from collections import OrderedDict, defaultdict, deque, namedtuple

import pytest

from kerasish import tree

Pair = namedtuple("Pair", "second first")


def random_tree(draw, depth=3):
    if not depth or draw.random() < 0.2:
        return draw.choice([None, "text", 2.5, draw.randrange(99)])
    children = [random_tree(draw, depth - 1) for _ in range(draw.randrange(4))]
    items = list(zip(draw.sample("abcd", 4), children, strict=False))
    pair = Pair(*[*children, 0, 1][:2])
    mappings = dict(items), OrderedDict(items), defaultdict(list, items)
    return draw.choice([children, tuple(children), deque(children), pair, *mappings])


def test_random_trees_give_what_they_give_in_keras(keras):
    for seed in range(200):
        x = random_tree(random.Random(seed))

        def results(module, x=x):
            count = len(module.flatten(x))
            return [
                module.is_nested(x),
                module.flatten(x),
                module.pack_sequence_as(x, list(range(count))),
                module.map_structure(lambda a, b: (a, b), x, x),
                module.map_structure(str, x, none_is_leaf=False),
                module.map_structure_up_to([None], str, [x]),
                module.map_shape_structure(str, x),
                module.lists_to_tuples(x),
                module.traverse(lambda part: module.MAP_TO_NONE if part == "text" else None, x),
            ]

        assert results(tree) == results(keras.tree)


def test_paths_lead_to_their_leaves():
    assert tree.flatten_with_path({"b": [1, Pair(2, 3)], "a": None}) == [
        (("a",), None), (("b", 0), 1), (("b", 1, 0), 2), (("b", 1, 1), 3),
    ]  # fmt: skip


@pytest.mark.parametrize(
    "other", [{"a": (1, 2)}, {"a": [1]}, {"a": [1, [2]]}, {"a": 1}, {"b": [1, 2]}]
)
def test_structures_that_differ_are_refused(other):
    with pytest.raises(ValueError, match="differ at the path"):
        tree.assert_same_structure({"a": [1, 2]}, other)
    if other == {"a": (1, 2)}:
        tree.assert_same_paths({"a": [1, 2]}, other)
    else:
        with pytest.raises(ValueError, match="only the first"):
            tree.assert_same_paths({"a": [1, 2]}, other)


def test_too_many_leaves_are_refused():
    with pytest.raises(ValueError, match="got 3 leaves, expected 2"):
        tree.pack_sequence_as([0, 0], [1, 2, 3])
