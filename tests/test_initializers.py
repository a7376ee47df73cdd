import numpy as np
import pytest
from scipy import stats

from kerasish import initializers, random
from tests.support import assert_close, assert_identical, to_array, using_backend

PRESETS = ["GlorotNormal", "GlorotUniform", "HeNormal", "HeUniform", "LecunNormal", "LecunUniform"]
RANDOM = [
    *((name, {}) for name in (*PRESETS, "RandomNormal", "RandomUniform", "TruncatedNormal")),
    ("HeNormal", {"input_axes": [0], "output_axes": [1, 2]}),
    ("Orthogonal", {"gain": 2.0}),
    ("RandomNormal", {"mean": 1.0, "stddev": 3.0}),
    ("RandomUniform", {"minval": -1.0, "maxval": 4.0}),
    ("TruncatedNormal", {"mean": 1.0, "stddev": 3.0}),
    ("VarianceScaling", {}),
    ("VarianceScaling", {"scale": 3.0, "mode": "fan_out", "distribution": "untruncated_normal"}),
    ("VarianceScaling", {"mode": "fan_avg", "distribution": "normal"}),
]
FIXED = [("Constant", {"value": 2.5}), ("Identity", {"gain": 3.0}), ("Ones", {}), ("Zeros", {})]


def test_every_initializer_is_enrolled_and_aliased_as_in_keras(keras):
    names = [n for n in initializers.__all__ if isinstance(getattr(initializers, n), type)]
    classes = {name: getattr(initializers, name).__name__ for name in names}
    assert classes == {name: getattr(keras.initializers, name).__name__ for name in names}
    assert {*classes.values()} == {
        "Initializer",
        "STFT",
        *dict(RANDOM + FIXED),
    }  # See test_audio.py.
    for name in {*names} - {"Initializer"}:
        assert type(initializers.get(name)).__name__ == classes[name]


@pytest.mark.parametrize("name, options", RANDOM)
def test_distributions_are_kerass(keras, name, options):
    shapes = [(60, 20, 15), (3, 3, 50, 40), (30, 600), (18000,)]
    for shape in shapes[: 2 if "input_axes" in options else 3 if name == "Orthogonal" else 4]:
        ours, theirs = (
            to_array(getattr(space, name)(**options, seed=1)(shape))
            for space in (initializers, keras.initializers)
        )
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert stats.ks_2samp(ours.ravel(), theirs.ravel(), method="asymp").pvalue > 1e-3
        assert ours.std() == pytest.approx(theirs.std(), rel=0.03)


@pytest.mark.parametrize("name, options", FIXED)
def test_fixed_values_are_kerass(backend, keras, name, options):
    ours, theirs = (getattr(space, name)(**options) for space in (initializers, keras.initializers))
    assert_identical(ours((3, 5)), theirs((3, 5)))


@pytest.mark.parametrize("name, options", RANDOM + FIXED)
def test_configs_are_kerass_and_a_seed_gives_the_same_on_each_backend(keras, name, options):
    seeded = options | {"seed": 5} if (name, options) in RANDOM else options
    ours, shape = getattr(initializers, name)(**seeded), (3, 4, 2)[: 2 if name == "Identity" else 3]
    theirs = keras.initializers.deserialize(initializers.serialize(ours))
    assert theirs.get_config() == getattr(keras.initializers, name)(**seeded).get_config()
    wanted = to_array(ours(shape, "float64"))
    assert wanted.dtype == "float64"
    with using_backend("numpy"):
        again = initializers.deserialize(keras.initializers.serialize(theirs))
        assert_identical(again(shape, "float64"), wanted)


def test_only_an_int_seed_repeats_its_draw():
    for seed, repeats in (3, True), (None, False), (random.SeedGenerator(3), False):
        initializer = initializers.HeNormal(seed)
        assert np.array_equal(initializer((4, 4)), initializer((4, 4))) == repeats


@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (2, 2, 3, 4)])
def test_orthogonal(backend, shape):
    q = to_array(initializers.Orthogonal(2.0)(shape)).reshape(-1, shape[-1])
    assert_close(q.T @ q if len(q) > shape[-1] else q @ q.T, 4 * np.eye(min(q.shape)))


def test_a_constant_array_is_broadcast_and_survives_its_config(backend):
    initializer = initializers.Constant(np.array([1.0, 2.0]))
    again = initializers.deserialize(initializers.serialize(initializer))
    assert_identical(again((2, 2)), [[1, 2], [1, 2]])


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: initializers.get("he_nromal"), "'he_normal'"),
        (lambda: initializers.HeNormal(seed=0.5), "HeNormal: got seed=0.5"),
        (lambda: initializers.HeNormal(input_axes=[0]), "output_axes"),
        (lambda: initializers.Identity()((2, 2, 2)), "two axes"),
        (lambda: initializers.Orthogonal()((4,)), "at least two axes"),
        (lambda: initializers.RandomNormal(stddev=-1), "stddev=-1"),
        (lambda: initializers.RandomUniform(maxval=None), "maxval=None"),
        (lambda: initializers.VarianceScaling(mode="fan"), "'fan_in'"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_an_array_fills_a_weight_in_order_or_is_broadcast(backend):
    first = initializers.get(np.arange(4.0))
    assert_identical(first((2, 1, 2)), np.arange(4, dtype="float32").reshape(2, 1, 2))
    assert_identical(first((2, 4)), np.tile(np.arange(4, dtype="float32"), (2, 1)))
    with pytest.raises(ValueError, match=r"values of shape \(4,\)"):
        first((4, 2))
