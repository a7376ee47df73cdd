"""Masks through the layers that have no recurrence or attention."""

import numpy as np
import pytest

import kerasish
from kerasish import Input, Model, Sequential, layers
from kerasish.graph import tags
from tests.support import assert_close, assert_identical, floats, randomize_weights, to_array

MERGES = ["Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate"]


def embedded(ids, masked=True):
    return layers.Embedding(9, 4, mask_zero=masked)(ids)


def summary(ids):
    return layers.GlobalAveragePooling1D()(embedded(ids))


BODIES = {
    "global max": lambda ids: layers.GlobalMaxPooling1D()(embedded(ids)),
    "layer norm": lambda ids: layers.LayerNormalization()(embedded(ids)),
    "group norm": lambda ids: layers.GroupNormalization(2)(embedded(ids)),
    "batch norm": lambda ids: layers.BatchNormalization()(embedded(ids)),
    "rms norm": lambda ids: layers.RMSNormalization()(embedded(ids)),
    "prelu": lambda ids: layers.PReLU(shared_axes=1)(embedded(ids)),
    "identity": lambda ids: layers.Identity()(embedded(ids)),
    "einsum": lambda ids: layers.EinsumDense("abc,cd->abd", (None, 3))(embedded(ids)),
    "softmax of features": lambda ids: layers.Softmax()(embedded(ids)),
    "softmax of steps": lambda ids: layers.Softmax(1)(embedded(ids)),
    "dot of steps": lambda ids: layers.Flatten()(
        layers.dot([embedded(ids), embedded(ids)], 1, normalize=True)
    ),
    "add a summary": lambda ids: layers.add([summary(ids), embedded(ids)]),
    "gate by one id": lambda ids: layers.multiply([embedded(ids[:, 2]), embedded(ids)]),
}
for pool in "MaxPooling1D", "AveragePooling1D":
    for window in (2, 2, "valid"), (3, 1, "valid"), (2, 2, "same"), (3, 1, "same"):
        BODIES[f"{pool}{window}"] = lambda ids, pool=pool, window=window: getattr(layers, pool)(
            *window
        )(embedded(ids))
for merge in MERGES:
    for both in False, True:
        BODIES[f"{merge} of {1 + both} masked"] = lambda ids, merge=merge, both=both: getattr(
            layers, merge
        )()([embedded(ids, both), embedded(ids)])


@pytest.mark.parametrize("name", BODIES)
def test_adding_padding_changes_no_result(name, backend, rng):
    ids = Input((None,), dtype="int32")
    y = BODIES[name](ids)
    model = Model(ids, y if y.ndim == 2 else layers.GlobalAveragePooling1D()(y))
    randomize_weights(model, rng)
    short = np.array([[1, 2, 3, 4], [5, 6, 7, 0]])
    padded = np.pad(short, [(0, 0), (0, 3)])
    assert_close(model(padded, training=True), model(short, training=True))
    assert_close(model(padded)[1:], model(short[1:, :3]))


def masked_pair(rng):
    first, second = floats(rng, 2, 4, 3), floats(rng, 2, 4, 3)
    first[0, 2:], first[1, 3:], second[0, 3:], second[1, :1] = 0, 0, 0, 0
    return first, second


@pytest.mark.parametrize("name, options", [*((n, {}) for n in MERGES), (MERGES[-1], {"axis": 1})])
def test_values_and_masks_of_a_merge_equal_keras(name, options, keras, rng):
    data, results = masked_pair(rng), []
    for library in kerasish, keras:
        y = getattr(library.layers, name)(**options)([library.layers.Masking()(x) for x in data])
        results.append([y, tags.mask_of(y)])
    assert_close(*results)


def test_concatenating_steps_keeps_those_of_an_unmasked_input(rng):
    first, second = masked_pair(rng)
    y = layers.concatenate([layers.Masking()(first), second[:, :1]], axis=1)
    assert to_array(tags.mask_of(y)).tolist() == [[1, 1, 0, 0, 1], [1, 1, 1, 0, 1]]


@pytest.mark.parametrize("value", [-1, np.nan, [7, 8]])
def test_masking_needs_every_feature_to_match_and_zeroes_the_step(value, backend):
    x = np.ones((1, 3, 2), "float32")
    x[0, 1], x[0, 2, 0] = value, np.ravel(value)[0]
    y = layers.Masking(value)(x)
    assert to_array(tags.mask_of(y)).tolist() == [[True, False, True]]
    assert_identical(to_array(y)[0, :2], [[1, 1], [0, 0]])


@pytest.mark.parametrize("pool", [layers.GlobalAveragePooling1D, layers.GlobalMaxPooling1D])
def test_a_sample_of_nothing_but_padding_pools_to_zero_and_trains(pool):
    model = Sequential([Input((2,)), layers.Embedding(5, 3, mask_zero=True), pool()])
    ids, table = np.array([[0, 0], [2, 0]]), model.get_weights()[0]
    assert_close(model(ids), [np.zeros(3), table[2]])
    model.compile("sgd", "mse")
    model.train_on_batch(ids, np.ones((2, 3)))
    assert (model.get_weights()[0] != table).any(1).tolist() == [0, 0, 1, 0, 0]


def test_global_pooling_takes_a_mask_of_steps_with_channels_first(rng):
    x, mask = floats(rng, 1, 3, 4), np.array([[True, False, True, False]])
    layer = layers.GlobalAveragePooling1D("channels_first", keepdims=True)
    assert_close(layer(x, mask=mask), x[..., ::2].mean(-1, keepdims=True))
    with pytest.raises(ValueError, match=r"got a mask of shape \(1, 3\)"):
        layer(x, mask=mask[:, :3])


def test_a_masked_softmax_gives_zeros_even_for_a_whole_row(backend):
    scores, mask = np.log([[1.0, 3, 5], [1, 1, 1]]), np.array([[1, 1, 0], [0, 0, 0]], bool)
    assert_close(layers.Softmax()(scores, mask=mask), [[0.25, 0.75, 0], [0, 0, 0]])
    with pytest.raises(ValueError, match=r"mask of shape \(2, 2\), expected one that broadcasts"):
        layers.Softmax()(scores, mask=mask[:, :2])


def test_batch_normalization_along_the_steps_leaves_masked_samples_out(rng):
    x, _ = masked_pair(rng)
    layer = layers.BatchNormalization(axis=1, momentum=0)
    layer(layers.Masking()(x), training=True)
    assert_close(layer.moving_mean, [x[:, 0].mean(), x[:, 1].mean(), x[1, 2].mean(), 0])


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Conv1D(2, 2),
        lambda: layers.AdaptiveMaxPooling1D(2),
        lambda: layers.EinsumDense("abc,bd->adc", (2, 3)),
    ],
)
def test_a_layer_that_mixes_steps_warns_that_it_drops_the_mask(make, rng):
    with pytest.warns(UserWarning, match="does not support masking"):
        make()(layers.Masking()(masked_pair(rng)[0]))


@pytest.mark.parametrize("pool", [layers.AveragePooling1D, layers.MaxPooling1D])
def test_pooling_of_steps_takes_a_mask_with_channels_first(pool, rng):
    x, mask = floats(rng, 1, 2, 6), np.arange(6)[None] < 3
    layer = pool(2, padding="same", data_format="channels_first")
    assert_close(to_array(layer(x, mask=mask))[..., :2], layer(x[..., :3]))
