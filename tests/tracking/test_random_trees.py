"""Random trees of layers, containers and variables, against a plain recursive reference."""

from collections import deque

import numpy as np
import pytest

from kerasish import Layer, Model, Variable, tracking
from tests.support import assert_identical, randomize_weights


class Tree:
    """Builds a tree, and notes what each owner holds, in order, without asking the library."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.variables, self.layers, self.held = [], [], {}
        self.root = self.layer(depth=0)

    def chance(self, p):
        return self.rng.random() < p

    def variable(self):
        if not self.variables or not self.chance(0.2):
            shape = self.rng.integers(1, 4, self.rng.integers(3))
            self.variables.append(Variable(np.zeros(shape), trainable=self.chance(0.7)))
            return self.variables[-1]
        return self.variables[self.rng.integers(len(self.variables))]

    def value(self, depth, held, explicit=False):
        """An attribute's value. What it holds is appended to `held`."""
        kind = self.rng.integers(5) if depth < 4 else 0
        if kind < 2:
            held.append(self.variable() if kind == 0 else self.layer(depth + 1))
            return held[-1]
        is_explicit = explicit or kind == 4
        inner = [] if is_explicit else held
        items = [self.value(depth + 1, inner, is_explicit) for _ in range(self.rng.integers(4))]
        keyed = {f"{'zyx'[i]}.{i}": item for i, item in enumerate(items)}
        if not is_explicit:
            return [items, tuple(items), deque(items), keyed][self.rng.integers(4)]
        held.append(tracking.List(items) if self.chance(0.5) else tracking.Mapping(keyed))
        self.held[held[-1]] = inner
        return held[-1]

    def layer(self, depth):
        if self.layers and self.chance(0.15):
            return self.layers[self.rng.integers(len(self.layers))]
        owner, held = Model() if depth == 0 or self.chance(0.3) else Layer(), []
        for i in range(self.rng.integers(3 if depth == 0 else 0, 5)):
            if self.chance(0.15):
                held.append(owner.add_weight((2,), trainable=self.chance(0.7)))
                self.variables.append(held[-1])
            else:
                setattr(owner, f"{'_' * self.chance(0.2)}{'qmbxa'[i]}", self.value(depth, held))
        owner.built = True
        self.held[owner] = held
        self.layers.append(owner)
        return owner

    def freeze_at_random(self, rng):
        for owner in reversed(self.held):  # Outer ones first, so that inner ones can differ.
            if rng.random() < 0.3:
                owner.trainable = bool(rng.random() < 0.4)

    def parts(self, owner):
        held = once(self.held[owner])
        return [x for x in held if x in self.held], [x for x in held if x not in self.held]

    def trainable(self, owner, even_if_frozen=False):
        subs, extras = self.parts(owner)
        found = [v for sub in subs for v in self.trainable(sub)] + [
            v for v in extras if v.trainable
        ]
        return once(found) if owner.trainable or even_if_frozen else []

    def non_trainable(self, owner):
        subs, extras = self.parts(owner)
        found = [] if owner.trainable else self.trainable(owner, even_if_frozen=True)
        found += [v for sub in subs for v in self.non_trainable(sub)]
        found += [v for v in extras if not v.trainable]
        return [v for v in once(found) if v not in self.trainable(owner)]

    def weights(self, owner):
        subs, extras = self.parts(owner)
        own = [v for v in extras if v.trainable] + [v for v in extras if not v.trainable]
        return once(own + [v for sub in subs for v in self.weights(sub)])


def once(items):
    return list(dict.fromkeys(items))


@pytest.mark.parametrize("seed", range(60))
def test_every_variable_is_gathered_once_in_order_and_comes_back_from_a_file(seed, tmp_path, rng):
    tree = Tree(seed)
    tree.freeze_at_random(np.random.default_rng(seed))
    for owner in tree.held:
        assert owner.trainable_weights == tree.trainable(owner)
        assert owner.non_trainable_weights == tree.non_trainable(owner)
        assert owner.weights == tree.weights(owner)
    root = tree.root
    assert len(root.variables) == len(set(root.variables)) and set(root.variables) == set(
        tree.variables
    )

    randomize_weights(root, rng)
    for name in "tree.weights.h5", "tree.h5":
        twin = Tree(seed)
        twin.freeze_at_random(rng)
        root.save_weights(tmp_path / name)
        twin.root.load_weights(tmp_path / name)
        assert_identical(twin.variables, tree.variables)
