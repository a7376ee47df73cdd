import numpy as np
import pytest

from kerasish import Input, KerasTensor, Model, Sequential, layers, ops
from tests.support import assert_close, assert_identical, floats


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: layers.Dense(0), "units=0, expected a positive int"),
        (lambda: layers.Dense(2, activaton="relu"), "Did you mean 'activation'"),
        (lambda: layers.Dense(2, trainabel=False), "Did you mean 'trainable'"),
        (lambda: layers.Dense(2, "rellu"), "Unknown activation 'rellu'. Did you mean 'relu'"),
        (lambda: layers.Dropout(20), "rate=20, expected 0 <= rate < 1"),
        (lambda: layers.Conv2D(2, (3, 3, 3)), "kernel_size"),
        (lambda: layers.Conv2D(2, 3, padding="full"), "padding='full'"),
        (
            lambda: layers.Conv2D(2, 3)(np.ones((8, 9, 9))),
            r"\(batch, height, width, channels\).*x\[..., None\]",
        ),
        (lambda: layers.Conv2D(2, 3)(Input((2, 2, 1))), "smaller than the window"),
        (lambda: layers.Dense(2)(np.ones(3)), r"got shape \(3,\)"),
        (lambda: layers.Dense(2)(Input((None,))), "a fixed size"),
        (lambda: layers.Dense(2)([np.ones((1, 2))] * 2), "expected one tensor"),
        (lambda: layers.Dense(2)(np.array([["a"]])), "strings"),
        (lambda: layers.Reshape((5,))(Input((4,))), r"target_shape=\(5,\)"),
        (lambda: layers.Add()([Input((4,)), Input((3,))]), "equal or broadcast"),
        (lambda: layers.Add()(Input((4,))), "a list of tensors"),
        (lambda: layers.Concatenate()([Input((2, 4)), Input((3, 4))]), "differ only at axis -1"),
        (lambda: layers.Subtract()([Input((4,))] * 3), "exactly two tensors"),
        (lambda: layers.Dot(1)([Input((4,)), Input((3,))]), "equal sizes at axes=1"),
        (lambda: layers.Dot(0)([Input((4,)), Input((4,))]), "other than the batch axis"),
        (lambda: layers.Dot((1, 1, 1)), "an int or two ints"),
        (lambda: layers.ReLU(max_value=-1), "max_value=-1"),
        (lambda: layers.LeakyReLU(None), "negative_slope=None"),
        (lambda: layers.PReLU()(Input((None, 3))), "a fixed size at axis 1"),
        (lambda: layers.Softmax(2)(Input((3,))), "each axis in axis=2"),
        (lambda: layers.Masking("pad"), "mask_value='pad'"),
        (lambda: layers.Embedding(5, 2)([[1, 5]]), "id 5, expected 0 <= id < 5"),
        (lambda: layers.Embedding(5, 2)([[-1]]), "id -1"),
        (lambda: layers.Embedding(5, 2)([[1.5]]), "id 1.5, expected a whole number"),
    ],
)
def test_bad_arguments_and_shapes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_an_argument_that_is_not_implemented_is_refused():
    with pytest.raises(ValueError, match="lora_rank=-4"):
        layers.Dense(2, lora_rank=-4)


def test_dense_remembers_its_width():
    layer = layers.Dense(2, name="head")
    layer(np.ones((1, 16)))
    with pytest.raises(
        ValueError, match=r"Dense 'head': got shape \(32, 20\), expected last axis 16"
    ):
        layer(np.ones((32, 20)))


def test_dropout_keeps_the_mean_and_draws_anew(backend):
    layer, x = layers.Dropout(0.25), np.ones((200, 200), "float32")
    first, second = (layer(x, training=True).numpy() for _ in range(2))
    assert_close(np.unique(first), [0, 4 / 3])
    assert abs((first == 0).mean() - 0.25) < 0.01
    assert abs(((first == 0) & (second == 0)).mean() - 0.25**2) < 0.01


def test_a_frozen_batch_normalization_uses_and_keeps_its_statistics(rng):
    layer, x = layers.BatchNormalization(trainable=False), 5 + floats(rng, 8, 3)
    assert_close(layer(x, training=True), x / np.sqrt(1.001))
    assert_identical(layer.moving_mean, np.zeros(3))


def test_a_nan_batch_never_reaches_the_moving_statistics():
    layer = layers.BatchNormalization()
    layer(np.full((2, 1), np.nan), training=True)
    assert_identical([layer.moving_mean, layer.moving_variance], [np.zeros(1), np.ones(1)])


def test_lambda_infers_its_shape_and_takes_arguments(backend):
    x = Input((None, 4))
    y = layers.Lambda(
        lambda t, scale: ops.mean(t, 1) * scale * np.ones(4, "float32"), arguments={"scale": 2}
    )(x)
    assert y.shape == (None, 4)
    assert_close(Model(x, y).predict(np.ones((3, 5, 4)), verbose=0), np.full((3, 4), 2))
    assert layers.Lambda(lambda t: t, output_shape=(7,))(x).shape == (None, 7)


def test_a_lambda_that_makes_weights_is_refused():
    with pytest.raises(ValueError, match="makes weights"):
        layers.Lambda(lambda t: layers.Dense(2)(t))(Input((4,)))


@pytest.mark.parametrize("declared", [None, "int32", "int64"])
def test_large_ids_are_not_rounded_through_a_float(declared):
    big = 2**24 + 1
    x = Input((1,), dtype=declared)
    model = Model(
        x, layers.Embedding(3, 1, weights=np.arange(3.0)[:, None])(layers.Flatten()(x) % 2)
    )
    assert_identical(model.predict(np.array([[big], [big + 1]]), verbose=0).ravel(), [1, 0])


def test_the_first_layer_may_state_the_input_shape():
    assert Sequential([layers.Dense(2, input_shape=(3,))]).output_shape == (None, 2)
    assert Sequential([layers.Dense(2, input_dim=3)]).count_params() == 8
    assert Sequential([layers.Embedding(9, 2, input_length=4)]).output_shape == (None, 4, 2)


def test_a_softmax_over_one_unit_warns():
    with pytest.warns(UserWarning, match="always 1. Use 'sigmoid'"):
        layers.Dense(1, "softmax").build((None, 2))


def test_an_input_may_be_a_given_symbol():
    symbol = KerasTensor((None, 2), "int32")
    assert Input(tensor=symbol) is symbol
    model = Model(symbol, layers.Identity()(symbol))
    assert model.predict_on_batch(np.array([[1, 2]])).tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="that nothing made"):
        Input(tensor=symbol)
    with pytest.raises(ValueError, match="batch_size=4"):
        Input(batch_shape=(2, 3), batch_size=4)


def test_only_built_in_layers_without_weights_start_built():
    class Mine(layers.Dropout):
        pass

    assert layers.Dropout(0.1).built and layers.MaxPooling2D().built
    assert not (Mine(0.1).built or layers.BatchNormalization().built)


def test_a_pipeline_hands_a_given_mask_to_each_layer_that_takes_one():
    pipeline = layers.Pipeline([layers.Rescaling(2.0), layers.GlobalAveragePooling1D()])
    assert pipeline(np.array([[[1.0], [5.0]]]), mask=np.array([[True, False]])).tolist() == [[2]]
