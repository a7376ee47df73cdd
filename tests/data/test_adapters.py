import itertools
import threading

import numpy as np
import pytest

import kerasish
from kerasish import Input, Model, Sequential, layers
from kerasish.data.sequence import PyDataset
from tests.support import assert_close, assert_identical, floats


@pytest.fixture
def data(rng):
    return floats(rng, 10, 3), rng.integers(0, 2, 10)


def classifier():
    kerasish.utils.set_random_seed(0)
    model = Sequential([Input((3,)), layers.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy", metrics=["acc"])
    return model


class Batches(PyDataset):
    def __init__(self, x, y):
        self.x, self.y, self.passes, self.threads = x, y, 0, set()

    def __len__(self):
        return 3

    def __getitem__(self, i):
        self.threads.add(threading.current_thread())
        return self.x[4 * i : 4 * i + 4], self.y[4 * i : 4 * i + 4]

    def on_epoch_end(self):
        self.passes += 1


class Reiterable:
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        return (list(batch) for batch in self.batches)


@pytest.mark.parametrize(
    "wrap, steps, options",
    [
        (lambda b: b, None, {}),
        (lambda b: b, None, {"workers": 3, "max_queue_size": 1}),
        (itertools.cycle, 10 / 4, {}),
        (Reiterable, None, {}),
        (Reiterable, 3, {}),
    ],
)
def test_sources_of_batches_train_as_arrays_do(data, wrap, steps, options):
    shared = {"epochs": 2, "shuffle": False, "verbose": 0, "class_weight": {0: 2.0}}
    expected, model, batches = classifier(), classifier(), Batches(*data)
    expected.fit(*data, batch_size=4, validation_data=data, **shared)
    model.fit_generator(
        wrap(batches),
        steps,
        validation_data=wrap(batches),
        validation_steps=steps,
        **shared,
        **options,
    )
    assert_close(
        [model.weights, model.history.history], [expected.weights, expected.history.history]
    )
    assert_close(
        model.evaluate_generator(wrap(batches), steps), expected.evaluate(*data, verbose=0)
    )
    assert_close(
        model.predict_generator(wrap(batches), steps), expected.predict(data[0], verbose=0)
    )
    assert (batches.threads != {threading.current_thread()}) == bool(options)


def test_a_dataset_hears_of_the_end_of_each_pass(data):
    batches = Batches(*data)
    classifier().fit(batches, epochs=2, verbose=0)
    assert batches.passes == 2


def test_a_spent_generator_is_an_error(data):
    for steps in None, 2:
        with pytest.raises(ValueError, match="ran out of batches. Pass one that never ends"):
            classifier().fit(iter(Batches(*data)), epochs=2, steps_per_epoch=steps, verbose=0)


def test_a_spent_generator_for_validation_is_told_apart(data):
    with pytest.raises(ValueError, match="never ends, with validation_steps"):
        classifier().fit(*data, epochs=2, validation_data=iter(Batches(*data)), verbose=0)


def test_arguments_that_need_arrays_are_refused(data):
    with pytest.raises(ValueError, match="Leave validation_split out"):
        classifier().fit(Batches(*data), validation_split=0.2)
    with pytest.raises(ValueError, match="Leave y out"):
        classifier().evaluate(Batches(*data), data[1])


def test_a_generator_may_give_a_list_of_inputs():
    a, b = Input((1,)), Input((1,))
    batches = ([np.full((2, 1), i), np.ones((2, 1))] for i in range(2))
    assert_identical(Model([a, b], a - b).predict(batches, verbose=0).ravel(), [-1, -1, 0, 0])
