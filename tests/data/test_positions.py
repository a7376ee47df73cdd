"""A adapter that is resumed at any position gives what the uninterrupted one gave from there."""

import json
import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, WeightedRandomSampler

import kerasish
from kerasish.base import seeds
from kerasish.preprocessing.image import ImageDataGenerator
from kerasish.training import inputs
from kerasish.utils import timeseries_dataset_from_array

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


class Noisy(Dataset):
    def __len__(self):
        return 11

    def __getitem__(self, index):
        return X[index] + torch.rand(1).item() + np.random.rand(), Y[index]


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


def slices():
    return kerasish.data.Dataset.from_tensor_slices((X, Y))


def noisy_pipeline():
    return slices().shuffle(5).map(lambda x, y: (x + float(kerasish.random.uniform(())), y), 2)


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
    "list": lambda: ([Plain()[index] for index in range(4)], None),
    "samples": lambda: (Noisy(), None),
    "loader": lambda: (DataLoader(Noisy(), 3, shuffle=True), None),
    "weighted": lambda: (DataLoader(Noisy(), 3, sampler=WeightedRandomSampler(Y, 11)), None),
    "pipeline": lambda: (slices().shuffle(11).batch(3), None),
    "seeded pipeline": lambda: (slices().shuffle(4, seed=1).batch(3), None),
    "mapped pipeline": lambda: (slices().shuffle(5).map(lambda x, y: (-x, y)).batch(3), None),
    "filtered pipeline": lambda: (noisy_pipeline().filter(lambda x, y: True).batch(3), None),
    "cached pipeline": lambda: (noisy_pipeline().cache().shuffle(5).batch(3).prefetch(1), None),
    "windows": lambda: (timeseries_dataset_from_array(X, Y, 2, batch_size=3, shuffle=True), None),
    "flow": lambda: flow(None),
    "seeded flow": lambda: flow(4),
}


def feed_of(make, steps, seed=0):
    kerasish.utils.set_random_seed(seed)
    model = kerasish.Sequential([kerasish.layers.Dense(1)])
    model.compile("sgd", "mse")
    data = (*make(), None)
    adapter, _ = inputs.for_training(model, model._kerasish_compiled, data, 3, steps, True, None, 0)
    adapter.peek()
    return adapter


def streams():
    own = seeds._global.seed, seeds._global.draws
    return own, random.getstate(), np.random.get_state(), torch.get_rng_state()


def restore(own, python, numpy, torchs):
    seeds._global.seed, seeds._global.draws = own
    random.setstate(python)
    np.random.set_state(numpy)
    torch.set_rng_state(torchs)


def run(adapter, first_epoch=0):
    """What each step and each epoch's end gave, and what a backup made then would hold."""
    events, backups = [], []
    for epoch in range(first_epoch, EPOCHS):
        for batch, _ in adapter.epoch():
            events.append([part.tolist() for part in batch])
            seeds.next_seed(None), np.random.rand(), torch.rand(1)  # As a model might.
            backups.append((epoch, json.dumps(adapter.position()), streams()))
        events.append("end")
        backups.append((epoch + 1, json.dumps(adapter.position()), streams()))
    adapter.close()
    return events, backups


def check_every_position(make, steps):
    events, backups = run(feed_of(make, steps))
    assert len(events) == EPOCHS * ((steps or 4) + 1)
    for done, (epoch, position, state) in enumerate(backups, 1):
        adapter = feed_of(make, steps)
        np.random.rand(), torch.rand(1), seeds.next_seed(None)
        adapter.resume(json.loads(position))
        restore(*state)
        assert run(adapter, epoch)[0] == events[done:], position
    return adapter


@pytest.mark.parametrize("steps", [None, 3, 4, 6])
@pytest.mark.parametrize("name", SOURCES)
def test_resumes_exactly(name, steps):
    assert check_every_position(SOURCES[name], steps).inexact is None


@pytest.mark.parametrize("name", ["reshuffling", "samples", "loader", "seeded pipeline"])
def test_a_backup_goes_on_to_the_same_weights(name, tmp_path):
    def train(folder, fails_at=None):
        def fail(batch, logs):
            if int(model.optimizer.iterations) == fails_at:
                raise InterruptedError

        kerasish.utils.set_random_seed(0)
        model = kerasish.Sequential([kerasish.layers.Dropout(0.3), kerasish.layers.Dense(1)])
        model.compile("adam", "mse")
        callbacks = [
            kerasish.callbacks.BackupAndRestore(tmp_path / folder, save_freq=3),
            kerasish.callbacks.LambdaCallback(on_train_batch_begin=fail),
        ]
        source, validation = SOURCES[name]()[0], SOURCES[name]()[0]
        options = dict(batch_size=3, epochs=4, callbacks=callbacks, verbose=0)
        history = model.fit(source, validation_data=validation, **options).history
        return [weight.tolist() for weight in model.get_weights()], history

    for step in 4, 10, 13:
        with pytest.raises(InterruptedError):
            train("interrupted", step)
    assert train("interrupted") == train("whole")


def test_a_generator_is_run_again_up_to_its_position():
    check_every_position(lambda: (endless(), None), 3)


def test_a_loader_s_workers_draw_what_they_drew():
    def make():
        return DataLoader(Noisy(), 3, shuffle=True, num_workers=1), None

    events, backups = run(feed_of(make, None))
    epoch, position, state = backups[11]
    adapter = feed_of(make, None)
    adapter.resume(json.loads(position))
    restore(*state)
    assert run(adapter, epoch)[0] == events[12:] and adapter.inexact is None


@pytest.mark.parametrize(
    "make, reason",
    [
        (lambda: DataLoader(Noisy(), num_workers=1, persistent_workers=True), "persistent"),
        (lambda: DataLoader(Noisy(), num_workers=1, in_order=False), "in_order"),
        (lambda: Plain(workers=2), "workers"),
    ],
)
def test_other_sources_say_why_they_may_differ(make, reason):
    assert reason in feed_of(lambda: (make(), None), None).inexact


def test_an_iterable_goes_on_from_its_position():
    check_every_position(lambda: (Stream(), None), 3)


@pytest.mark.parametrize("at", [1, 4, 7])
def test_a_dataset_that_starts_from_another_order_is_found_out(at):
    _, backups = run(feed_of(SOURCES["reshuffling"], None))
    adapter = feed_of(SOURCES["reshuffling"], None, seed=1)
    with pytest.warns(UserWarning, match="Reshuffling cannot be resumed exactly.*set_random_seed"):
        adapter.resume(json.loads(backups[at][1]))
    assert adapter.inexact


@pytest.mark.parametrize("at", [2, 4, 7])
@pytest.mark.parametrize("state", ["its own", "global, in later calls"])
def test_a_function_with_hidden_state_is_found_out(state, at):
    def make():
        draw = np.random.default_rng(0).random if state == "its own" else np.random.rand
        return slices().map(lambda x, y: (x + draw() if y else x, y)).batch(3), None

    _, backups = run(feed_of(make, None))
    adapter = feed_of(make, None)
    assert adapter.inexact is None
    with pytest.warns(UserWarning, match="Dataset does not give the batches that it gave"):
        adapter.resume(json.loads(backups[at][1]))
    assert adapter.inexact
