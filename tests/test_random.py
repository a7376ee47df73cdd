import inspect

import numpy as np
import pytest
from scipy import special, stats

import kerasish
from kerasish import GradientTape, Input, Variable, ops, random
from tests.support import assert_close, assert_identical, to_array

GRID = np.arange(600, dtype="float32").reshape(20, 30)
CALLS = {
    "beta": ((20, 3), 2.0, 0.5),
    "binomial": ((20, 3), 9.0, 0.5),
    "categorical": (GRID / 100, 7),
    "dropout": (GRID, 0.5),
    "gamma": ((20, 3), 2.0),
    "normal": ((20, 3),),
    "randint": ((20, 3), 0, 9),
    "shuffle": (GRID,),
    "truncated_normal": ((20, 3),),
    "uniform": ((20, 3),),
}


def test_every_function_is_enrolled():
    assert {*CALLS, "SeedGenerator"} == {*random.__all__}


@pytest.mark.parametrize("name", CALLS)
def test_signatures_shapes_and_dtypes_are_kerass(backend, keras, name):
    def describe(namespace):
        function = getattr(namespace, name)
        x = to_array(function(*CALLS[name]))
        parameters = inspect.signature(function).parameters.values()
        return x.shape, x.dtype, [(p.name, p.default) for p in parameters]

    assert describe(random) == describe(keras.random)


@pytest.mark.parametrize("name", CALLS)
def test_seeds(backend, name):
    def two_draws(seed):
        return [getattr(random, name)(*CALLS[name], seed=seed).numpy() for _ in range(2)]

    def after_seeding():
        kerasish.utils.set_random_seed(4)
        return two_draws(None)

    assert np.array_equal(*two_draws(1)) and not np.array_equal(two_draws(1), two_draws(2))
    for series in after_seeding, lambda: two_draws(random.SeedGenerator(1)):
        assert_identical(series(), series())
        assert not np.array_equal(*series())


@pytest.mark.parametrize(
    "name, law",
    [
        ("normal", stats.norm(1, 3)),
        ("truncated_normal", stats.truncnorm(-2, 2, 1, 3)),
        ("uniform", stats.uniform(1, 2)),
    ],
)
def test_continuous_distributions(backend, name, law):
    draws = getattr(random, name)((20000,), 1.0, 3.0).numpy()
    assert stats.kstest(draws, law.cdf).pvalue > 1e-3
    assert law.support()[0] <= draws.min() and draws.max() <= law.support()[1]
    for dtype in "float16", "float64":
        assert ops.dtype(getattr(random, name)((), np.float32(1), [3.0], dtype)) == dtype


def test_randint(backend):
    values, counts = np.unique(random.randint((9000,), -2, 4).numpy(), return_counts=True)
    assert values.tolist() == list(range(-2, 4)) and stats.chisquare(counts).pvalue > 1e-3
    assert set(random.randint((99,), 2**62, 2**62 + 2, "int64").numpy()) == {2**62, 2**62 + 1}
    assert random.randint((5000,), 0, 256, "uint8").numpy().max() == 255


def test_categorical(backend):
    logits = np.array([[0.0, 1.0, -np.inf, 2.0], [-np.inf, 900.0, 899.0, -np.inf]])
    for row, p in zip(
        random.categorical(logits, 9000).numpy(), special.softmax(logits, 1), strict=True
    ):
        counts = np.bincount(row, minlength=4)
        assert not counts[p == 0].any()
        assert stats.chisquare(counts[p > 0], 9000 * p[p > 0]).pvalue > 1e-3


def test_shuffle_moves_whole_slices(backend):
    for axis in 0, -1:
        shuffled = random.shuffle(GRID, axis).numpy()
        assert_identical(np.sort(shuffled, axis), GRID)
        assert len(np.unique(np.argsort(shuffled, axis), axis=axis + 1).ravel()) == GRID.shape[axis]


def test_dropout_shares_a_draw_along_the_noise_shape(backend):
    y = random.dropout(ops.ones((200, 5, 10)), 0.75, (None, 1, None)).numpy()
    assert set(y.ravel()) == {0, 4} and (y == y[:, :1]).all()
    assert y.mean() == pytest.approx(1, abs=0.15)


def test_draws_are_differentiable_in_their_parameters():
    mean, stddev = Variable([1.0, 2.0]), Variable([3.0, 4.0])
    with GradientTape() as tape:
        draws = random.normal((5, 2), mean, stddev)
    assert_close(
        tape.gradient(draws, [mean, stddev]), [ops.full(2, 5), ops.sum((draws - mean) / stddev, 0)]
    )


def test_in_a_model_each_call_draws_anew():
    x, seed = Input((30,)), random.SeedGenerator(1)
    outputs = [
        random.dropout(x, 0.5, seed=seed),
        random.categorical(x * 0, 7, seed=seed),
        random.shuffle(x, 1, seed=seed),
        random.truncated_normal((30,), mean=x, seed=seed),
    ]
    assert [y.shape[1:] for y in outputs] == [(30,), (7,), (30,), (30,)] and seed.draws == 0
    model = kerasish.Model(x, outputs)
    assert not any(map(np.array_equal, model(GRID), model(GRID)))


@pytest.mark.parametrize(
    "name, args, message",
    [
        ("categorical", ([0.0, 1.0], 1), r"logits\[None\]"),
        ("categorical", ([[0.0, np.nan]], 1), "NaN"),
        ("dropout", (GRID, 1.5), "from 0 to 1"),
        ("dropout", (GRID, 0.5, (3, 1)), "noise_shape"),
        ("normal", ((2,), 0, 1, "int32"), "dtype='int32'"),
        ("normal", ((None, 2),), "None"),
        ("randint", ((2,), 3, 3), "minval < maxval"),
        ("randint", ((2,), 0, 300, "uint8"), "fitting in uint8"),
        ("uniform", ((2,), 0, 1, None, 0.5), "seed=0.5"),
    ],
)
def test_refusals(backend, name, args, message):
    with pytest.raises(ValueError, match=message):
        getattr(random, name)(*args)


@pytest.mark.parametrize("seed", [7, -3, 2**63 + 1, None])
def test_a_generators_state_can_be_put_back(backend, seed):
    stream = random.SeedGenerator(seed)
    random.normal((2,), seed=stream)
    before = stream.state.numpy()
    first = random.normal((3,), seed=stream)
    assert stream.state is stream.state and (stream.state.numpy() - before).tolist() == [0, 1]
    stream.state.assign(before)
    assert_identical(random.normal((3,), seed=stream), first)
    assert seed != 7 or before.tolist() == [7, 1]
