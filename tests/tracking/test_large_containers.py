"""How large a container is changes what a walk costs, and never what it finds."""

from collections import deque
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import kerasish
from kerasish import Variable, layers
from tests.support import assert_identical

SIZE, MIDDLE = 3000, 1500
X = np.ones((4, 2), "float32")


@dataclass
class Slot:
    part: object


# How to make one with a part in its middle, and how to get the part back.
CONTAINERS = {
    "list": (lambda items: items, lambda c: c[MIDDLE]),
    "tuple": (tuple, lambda c: c[MIDDLE]),
    "deque": (deque, lambda c: c[MIDDLE]),
    "dict": (lambda items: dict(enumerate(items)), lambda c: c[MIDDLE]),
    "pairs": (lambda items: [(0, {"x": x}) for x in items], lambda c: c[MIDDLE][1]["x"]),
    "dataclasses": (lambda items: [*map(Slot, items)], lambda c: c[MIDDLE].part),
}
PARTS = {
    "layer": lambda: layers.Dense(2),
    "module": lambda: torch.nn.Linear(2, 2),
    "variable": lambda: Variable(np.ones(2)),
}


class Net(kerasish.Model):
    def __init__(self, items, pick=lambda items: items[MIDDLE]):
        super().__init__()
        self.items, self.pick, self.head = items, pick, layers.Dense(1)

    def call(self, x):
        part = self.pick(self.items)
        return self.head(x if part is None else part(x) if callable(part) else x * part)


def assert_trains(model, count):
    before = model.get_weights()
    model.fit(X, X[:, 0] * 9, verbose=0)
    assert len(before) == count and not any(map(np.array_equal, before, model.get_weights()))


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("container", CONTAINERS)
def test_a_part_in_the_middle_is_trained_and_saved(container, part, tmp_path):
    make, pick = CONTAINERS[container]
    model, other = (
        Net(make([PARTS[part]() if i == MIDDLE else None for i in range(SIZE)]), pick) for _ in "ab"
    )
    model(X), model.compile("sgd", "mse")
    assert_trains(model, 3 if part == "variable" else 4)
    model.save_weights(tmp_path / "m.weights.h5")
    other.load_weights(tmp_path / "m.weights.h5")
    assert_identical(other(X), model(X))


@pytest.mark.parametrize("is_new", [True, False])
def test_a_layer_that_is_put_there_later_is_found(is_new):
    model, old = Net([None] * SIZE), layers.Dense(2)
    old(X), model.compile("sgd", "mse"), model.fit(X, X[:, 0], verbose=0)
    model.items[MIDDLE] = layers.Dense(2) if is_new else old
    model(X)
    assert_trains(model, 4)


@pytest.mark.parametrize("part", PARTS)
def test_a_part_that_exists_already_is_found_as_soon_as_it_is_put_there(part):
    model, old = Net([None] * SIZE), PARTS[part]()
    model(X), part == "layer" and old(X)
    assert len(model.weights) == 2
    model.items[MIDDLE] = old
    assert len(model.weights) == (3 if part == "variable" else 4)


def test_a_replay_buffer_is_not_searched_at_each_step():
    looked_at = []

    class Item(list):
        def __iter__(self):
            looked_at.append(self)
            return super().__iter__()

    model = Net(deque((Item() for _ in range(SIZE)), SIZE), lambda items: None)
    model.compile("sgd", "mse")
    for _ in range(4):
        looked_at.clear()
        model.items.append(Item())
        model.fit(X, X[:, 0], verbose=0), model.train_on_batch(X, X[:, 0]), model(X)
        assert len(model.trainable_weights) == 2
    assert 0 < len(looked_at) < SIZE / 4


def test_a_container_that_holds_itself_ends():
    items = [[] for _ in range(SIZE)]
    for item in items:
        item.append(items)
    assert Net(items).weights == []


def test_a_checkpoint_finds_a_generator_there(tmp_path):
    model = Net([np.random.default_rng(1) if i == 9 else None for i in range(SIZE)])
    path = kerasish.Checkpoint(model=model).save(tmp_path / "c")
    drawn = model.items[9].random()
    kerasish.Checkpoint(model=model).restore(path)
    assert model.items[9].random() == drawn
