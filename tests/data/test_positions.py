"""A feed that is resumed at any position gives what the uninterrupted one gave from there."""

import json
import random

import numpy as np
import pytest
import torch

import kerasish
from kerasish.base import seeds
from kerasish.preprocessing.image import ImageDataGenerator
from kerasish.training import inputs

X = np.arange(22, dtype="float32").reshape(11, 2)
Y = np.arange(11, dtype="float32")
EPOCHS = 3


class Plain(kerasish.utils.PyDataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        rows = slice(3 * index, 3 * index + 3)
        return X[rows] + np.random.rand(), Y[rows]


class Reshuffling(Plain):
    def __init__(self):
        self.order = np.random.permutation(11)

    def __getitem__(self, index):
        rows = self.order[3 * index : 3 * index + 3]
        return X[rows] + random.random(), Y[rows]

    def on_epoch_end(self):
        np.random.shuffle(self.order)


def endless():
    for count in range(1000):
        yield X[:3] + count, Y[:3]


def flow(seed):
    images = np.arange(11 * 16.0).reshape(11, 4, 4, 1)
    return ImageDataGenerator(rotation_range=40).flow(images, Y, batch_size=3, seed=seed), None


SOURCES = {
    "arrays": lambda: (X, Y),
    "plain": lambda: (Plain(), None),
    "reshuffling": lambda: (Reshuffling(), None),
    "flow": lambda: flow(None),
    "seeded flow": lambda: flow(4),
}


def feed_of(make, steps, seed=0):
    kerasish.utils.set_random_seed(seed)
    model = kerasish.Sequential([kerasish.layers.Dense(1)])
    model.compile("sgd", "mse")
    data = (*make(), None)
    feed, _ = inputs.for_training(model, model._kerasish_compiled, data, 3, steps, True, None, 0)
    feed.peek()
    return feed


def streams():
    own = seeds._global.seed, seeds._global.draws
    return own, random.getstate(), np.random.get_state(), torch.get_rng_state()


def restore(own, python, numpy, torchs):
    seeds._global.seed, seeds._global.draws = own
    random.setstate(python)
    np.random.set_state(numpy)
    torch.set_rng_state(torchs)


def run(feed, first_epoch=0):
    """What each step and each epoch's end gave, and what a backup made then would hold."""
    events, backups = [], []
    for epoch in range(first_epoch, EPOCHS):
        for batch, _ in feed.epoch():
            events.append([part.tolist() for part in batch])
            seeds.next_seed(None), np.random.rand(), torch.rand(1)  # As a model might.
            backups.append((epoch, json.dumps(feed.position()), streams()))
        events.append("end")
        backups.append((epoch + 1, json.dumps(feed.position()), streams()))
    return events, backups


def check_every_position(make, steps):
    events, backups = run(feed_of(make, steps))
    assert len(events) == EPOCHS * ((steps or 4) + 1)
    for done, (epoch, position, state) in enumerate(backups, 1):
        feed = feed_of(make, steps)
        np.random.rand(), torch.rand(1), seeds.next_seed(None)
        feed.resume(json.loads(position))
        restore(*state)
        assert run(feed, epoch)[0] == events[done:], position
    return feed


@pytest.mark.parametrize("steps", [None, 3, 4, 6])
@pytest.mark.parametrize("name", SOURCES)
def test_resumes_exactly(name, steps):
    assert check_every_position(SOURCES[name], steps).inexact is None


def test_a_generator_is_run_again_up_to_its_position():
    assert "generator" in check_every_position(lambda: (endless(), None), 3).inexact


@pytest.mark.parametrize("at", [1, 4, 7])
def test_a_dataset_that_starts_from_another_order_is_found_out(at):
    _, backups = run(feed_of(SOURCES["reshuffling"], None))
    feed = feed_of(SOURCES["reshuffling"], None, seed=1)
    with pytest.warns(UserWarning, match="Reshuffling cannot be resumed exactly.*set_random_seed"):
        feed.resume(json.loads(backups[at][1]))
    assert feed.inexact
