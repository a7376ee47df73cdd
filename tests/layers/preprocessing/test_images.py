import numpy as np
import pytest

import kerasish
from kerasish import layers
from tests.support import assert_close, assert_identical, floats, using_backend

RANDOM = {
    "RandomFlip": ["horizontal_and_vertical"],
    "RandomRotation": [0.2],
    "RandomTranslation": [0.2, 0.2],
    "RandomZoom": [0.2, 0.3],
    "RandomCrop": [3, 4],
    "RandomBrightness": [0.2],
    "RandomContrast": [0.5],
}


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@pytest.mark.parametrize("fill_mode", ["reflect", "constant", "nearest"])
@pytest.mark.parametrize(
    "name, factors",
    [
        ("RandomRotation", [(0.1, 0.1)]),
        ("RandomTranslation", [(0.2, 0.2), (-0.3, -0.3)]),
        ("RandomZoom", [(0.3, 0.3)]),
        ("RandomZoom", [(-0.3, -0.3), (0.2, 0.2)]),
    ],
)
def test_a_fixed_warp_equals_keras(name, factors, fill_mode, data_format, rng, keras):
    x, options = floats(rng, 2, 5, 7, 4), {"fill_mode": fill_mode, "data_format": data_format}
    ours, theirs = (getattr(k.layers, name)(*factors, **options) for k in (kerasish, keras))
    assert_close(ours(x), theirs(x), 1e-4)
    assert_close(ours(x[0]), theirs(x[0]), 1e-4)


@pytest.mark.parametrize("name", RANDOM)
def test_a_seed_gives_one_series_on_both_backends(name, rng):
    x = rng.integers(0, 255, (8, 6, 7, 3), "uint8")

    def series():
        layer = getattr(layers, name)(*RANDOM[name], seed=1)
        return [layer(x).numpy() for _ in range(3)]

    expected = series()
    assert expected[0].dtype == "float32" and not np.array_equal(expected[0], expected[1])
    with using_backend("numpy"):
        assert_close(series(), expected, 1e-3)


def test_fit_augments_and_predict_does_not():
    x = np.full((4, 2, 2, 1), 10.0)
    brighter = layers.Pipeline([layers.RandomBrightness((0.5, 0.5), value_range=(0, 20))])
    model = kerasish.Sequential([brighter, layers.Dense(1, kernel_initializer="ones")])
    model.compile(kerasish.optimizers.SGD(0.0), "mae")
    assert model.fit(x, x, verbose=0).history["loss"] == [10]
    assert model.evaluate(x, x, verbose=0) == 0
    assert_identical([brighter(x), brighter(x, training=False)], [x + 10, x])


def test_flips_are_independent_and_even(backend):
    x = np.tile(np.arange(4).reshape(1, 2, 2, 1), (2000, 1, 1, 1))
    for mode, shares in [
        ("horizontal", [0.5, 0.5, 0, 0]),
        ("vertical", [0.5, 0, 0.5, 0]),
        ("horizontal_and_vertical", [0.25] * 4),
    ]:
        corners = layers.RandomFlip(mode)(x).numpy()[:, 0, 0, 0].astype(int)
        assert np.bincount(corners, minlength=4) / 2000 == pytest.approx(shares, abs=0.04)


def test_brightness_and_contrast_cover_their_ranges():
    x = np.tile(np.array([90.0, 110.0]).reshape(1, 1, 2, 1), (2000, 1, 1, 1))
    for layer, least, greatest in [
        (layers.RandomBrightness(0.2), 110 - 51, 110 + 51),
        (layers.RandomContrast(0.5), 105, 115),
        (layers.RandomContrast((0.1, 2)), 109, 130),
        (layers.RandomContrast(0.5, value_range=(0, 112)), 105, 112),
    ]:
        y = layer(x).numpy()[:, 0, 1]
        assert (y.min(), y.max()) == pytest.approx((least, greatest), abs=0.3)


def test_random_crop_reaches_every_place_and_resizes_in_inference(keras):
    x = np.arange(12.0, dtype="float32").reshape(1, 3, 4, 1)
    layer = layers.RandomCrop(2, 2)
    assert {float(layer(x)[0, 0, 0, 0]) for _ in range(60)} == {0, 1, 2, 4, 5, 6}
    expected = keras.ops.image.resize(x, (2, 2), crop_to_aspect_ratio=True)
    assert_close(layer(x, training=False), expected)


@pytest.mark.parametrize(
    "act, message",
    [
        (lambda: layers.RandomRotation(15), "from -1 to 1"),
        (lambda: layers.RandomFlip("left"), "mode='left'"),
        (lambda: layers.RandomZoom(0.1, fill_mode="edge"), "fill_mode='edge'"),
        (lambda: layers.RandomBrightness(0.1, value_range=255), "value_range=255"),
        (lambda: layers.Resizing(4, 4)(kerasish.Input((8, 8))), r"x\[..., None\]"),
        (lambda: layers.Pipeline([abs]), "Wrap a function in Lambda"),
    ],
)
def test_refusals(act, message):
    with pytest.raises(ValueError, match=message):
        act()
