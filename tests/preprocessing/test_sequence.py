import random

import numpy as np
import pytest

import kerasish
from kerasish.preprocessing.sequence import TimeseriesGenerator, make_sampling_table, skipgrams
from tests.support import assert_close, assert_identical, floats


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sampling_rate": 2, "stride": 3, "reverse": True},
        {"start_index": 4, "end_index": 20, "stride": 2},
        {"shuffle": True},
    ],
)
def test_windows_equal_keras(legacy, rng, options):
    data, targets, results = floats(rng, 30, 2), floats(rng, 30), []
    for kind in TimeseriesGenerator, legacy.sequence.TimeseriesGenerator:
        np.random.seed(0)
        windows = kind(data, targets, 5, batch_size=4, **options)
        results.append([windows[i] for i in range(len(windows))])
    assert_identical(*results)


def test_a_loop_ends_and_next_starts_again():
    windows = TimeseriesGenerator(range(5), range(5), 2, batch_size=2)
    assert [y.tolist() for _, y in windows] == [[2, 3], [4]]
    assert [next(windows)[1].tolist() for _ in range(3)] == [[2, 3], [4], [2, 3]]
    with pytest.raises(IndexError, match="has 2 batches"):
        windows[2]
    with pytest.raises(ValueError, match="too few"):
        TimeseriesGenerator(range(5), range(5), 5)


def test_a_model_learns_from_windows():
    wave = np.sin(np.arange(100) * 0.7)
    windows = TimeseriesGenerator(wave, wave, 2, batch_size=16)
    model = kerasish.Sequential([kerasish.layers.Dense(1)])
    model.compile(kerasish.optimizers.SGD(0.5), "mse")
    model.fit(windows, epochs=15, verbose=0)
    assert_close(model.predict(windows, verbose=0)[:, 0], wave[2:], 0.02)


def test_sampling_table_equals_keras(legacy):
    assert_close(make_sampling_table(20_000), legacy.sequence.make_sampling_table(20_000), 1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {"seed": 3, "negative_samples": 0},
        {"window_size": 2, "categorical": True, "shuffle": False},
        {"negative_samples": 1.5, "sampling_table": [0.5] * 9, "shuffle": False},
    ],
)
def test_skipgrams_equal_keras(legacy, options):
    results = []
    for function in skipgrams, legacy.sequence.skipgrams:
        random.seed(0)
        results.append(function([1, 2, 0, 3, 4, 5, 1, 8], 9, **options))
    assert results[0] == results[1]


def test_a_seed_fixes_the_random_pairs_too():
    assert skipgrams([1, 2, 3], 1000, seed=1) == skipgrams([1, 2, 3], 1000, seed=1)
