import numpy as np
import pytest
import torch

import kerasish
from kerasish.layers import Discretization, Normalization, Rescaling
from tests.support import assert_close, floats


@pytest.mark.parametrize("axis", [-1, None, 1, (1, 2)])
def test_normalization_adapts_as_keras_does(axis, rng, keras, backend):
    x = floats(rng, 20, 4, 3) * 3 + 5
    theirs = keras.layers.Normalization(axis)
    theirs.adapt(x)
    pairs = torch.utils.data.TensorDataset(torch.tensor(x), torch.zeros(20))
    for data in x, x.tolist(), [x[:3], x[3:]], torch.utils.data.DataLoader(pairs, 7):
        ours = Normalization(axis)
        ours.adapt(data)
        assert_close([ours(x), ours.mean, ours.variance], [theirs(x), theirs.mean, theirs.variance])
        assert_close(ours.get_weights(), theirs.get_weights())


def test_normalization_is_exact_where_the_mean_dwarfs_the_spread(rng):
    x = rng.normal(1e6, 1, (1000, 1)).astype("float32")
    layer = Normalization()
    layer.adapt(iter(np.split(x, 10)))
    assert_close(layer.variance.numpy()[0], x.astype("float64").var(0))


def test_a_flat_array_is_one_feature():
    layer = Normalization()
    layer.adapt([1, 3])
    model = kerasish.Sequential([kerasish.Input((1,)), layer])
    assert model.predict([2, 5], verbose=0).tolist() == [[0], [3]]
    layer.adapt(iter([np.array([0, 4]), np.array([0, 4, 0, 4])]))
    assert layer([2, 6]).tolist() == [0, 2]


@pytest.mark.parametrize("size, bins", [(30, 4), (250, 7), (5003, 20)])
@pytest.mark.parametrize("parts", [1, 5])
def test_discretization_finds_keras_boundaries(size, bins, parts, rng, keras):
    x = floats(rng, size)
    data = x if parts == 1 else np.array_split(x, parts)
    ours, theirs = Discretization(num_bins=bins), keras.layers.Discretization(num_bins=bins)
    ours.adapt(data)
    theirs.update_state(x) if parts == 1 else list(map(theirs.update_state, data))
    theirs.finalize_state()
    assert_close(np.array(ours.bin_boundaries), np.array(theirs.bin_boundaries))
    assert_close(Discretization.from_config(ours.get_config())(x), ours(x))


@pytest.mark.parametrize("bins", [49, 200])
def test_every_bin_gets_its_share(bins):
    x = np.arange(bins * 100.0)
    layer = Discretization(num_bins=bins)
    layer.adapt(x)
    assert np.bincount(layer(x).numpy()) == pytest.approx([100] * bins, abs=2)


def test_a_boundary_belongs_to_the_bin_above(backend):
    layer = Discretization([0.1, 0.7, 2**24 + 1])
    for dtype in "float32", "float64":
        assert layer(np.array([0.0, 0.1, 0.7], dtype)).tolist() == [0, 1, 2]
    assert layer([2**24, 2**24 + 1]).tolist() == [2, 3]


@pytest.mark.parametrize(
    "act, message",
    [
        (lambda: Normalization().adapt([[1, 2], [3, np.nan]]), r"nan at index \[1, 1\]"),
        (lambda: Normalization().adapt([np.ones((2, 3)), np.ones((2, 4))]), "last axis 3"),
        (lambda: Normalization().adapt(["a"]), "got strings"),
        (lambda: Normalization(mean=1), "only one of mean and variance"),
        (lambda: Normalization(mean=1, variance=1).adapt([1]), "was given a mean"),
        (lambda: Normalization(mean=[1, 2], variance=[1, 2])(np.ones((1, 3))), "last axis 2"),
        (lambda: Normalization()(kerasish.Input(())), "pass axis=None"),
        (lambda: Discretization([1, 0]), "rising order"),
        (lambda: Discretization(), "either it or bin_boundaries"),
        (lambda: Discretization(num_bins=3)([1.0]), "no boundaries yet"),
        (lambda: Discretization([0])([np.nan]), "Fill missing values"),
        (lambda: Rescaling([1, 2])(np.ones((1, 3))), "ends as its scale does"),
    ],
)
def test_refusals(act, message):
    with pytest.raises(ValueError, match=message):
        act()
