import numpy as np
import pytest
import torch

import kerasish
from kerasish import Input, Layer, Model, Sequential, Variable, layers, ops
from tests.support import assert_close, assert_identical, floats


class Scale(Layer):
    def __init__(self, factor=2.0, activation="relu", dropout=0.1, **kwargs):
        super().__init__(**kwargs)
        self.factor, self.activation = factor, kerasish.activations.get(activation)
        self.dropout = layers.Dropout(dropout)

    def build(self, input_shape):
        self.gain = self.add_weight(input_shape[-1:], "ones", name="gain")

    def call(self, x):
        return self.activation(self.dropout(x * self.gain * self.factor))


class ModeProbe(Layer):
    def call(self, x, training=True):
        self.seen = training
        return x


def test_config_comes_from_the_constructor_and_follows_edits():
    layer = Scale(3.0, name="s")
    layer.factor = 4.0
    config = layer.get_config()
    assert config == {
        "factor": 4.0, "activation": "relu", "dropout": 0.1, "name": "s",
        "trainable": True, "dtype": "float32",
    }  # fmt: skip
    assert_close(Scale.from_config(config)(np.ones((1, 2))), [[4, 4]])


def test_an_edited_activation_changes_the_next_call_and_the_config():
    layer = layers.Dense(1, "relu", kernel_initializer="ones")
    assert_close(layer([[-1.0]]), [[0]])
    layer.activation = None
    assert_close(layer([[-1.0]]), [[-1]])
    assert layer.get_config()["activation"] is None


def test_training_mode_is_inherited_through_a_call_that_ignores_it():
    class Outer(Layer):
        def __init__(self):
            super().__init__()
            self.inherits, self.fixed = ModeProbe(), ModeProbe()

        def call(self, x):
            return self.fixed(self.inherits(x), False)

    outer = Outer()
    outer(np.ones((1, 1)), training=True)
    assert (outer.inherits.seen, outer.fixed.seen) == (True, False)
    outer(np.ones((1, 1)), training=False)
    assert outer.inherits.seen is False


def test_a_default_in_a_signature_is_not_explicit():
    class Outer(Layer):
        def __init__(self):
            super().__init__()
            self.dropout = layers.Dropout(0.5)

        def call(self, x, training=True):
            return self.dropout(x)

    assert_identical(Outer()(np.ones((4, 8))), np.ones((4, 8)))


def test_an_explicit_mode_in_a_graph_wins():
    x = Input((64,))
    model = Model(x, layers.Dropout(0.5)(x, training=True))
    assert set(model.predict(np.ones((2, 64)), verbose=0).flat) == {0, 2}


def test_users_code_gets_user_tensors_inside_and_outside():
    seen = []

    class Spy(Layer):
        def call(self, x):
            seen.append(type(x))
            return x

    y = Spy()(layers.Dense(2)(np.ones((3, 4))))
    assert seen == [type(y)] and isinstance(y, torch.Tensor) and y.requires_grad
    array = y.numpy()
    for result in np.ones(2) + y, y + np.ones(2), y[:, ::-1][:, ::-1] + 1:
        assert_close(result.numpy(), array + 1)
    assert_close(np.asarray(y), array)
    assert_close(np.mean(y), array.mean())
    assert_close(np.argmax(y, axis=1), array.argmax(1))
    assert f"{y[0, 0]:.2f}" == f"{array[0, 0]:.2f}"


def test_a_layer_that_works_in_place_changes_neither_the_array_nor_another_branch(backend):
    class InPlace(Layer):
        def call(self, x):
            x[...] = x + 1
            return x

    data, x = np.zeros((4, 2), "float32"), Input((2,))
    model = Model(x, [InPlace()(x), x * 1])
    InPlace()(data)
    assert_identical(model.predict(data, verbose=0), [data + 1, data])
    assert not data.any()


def test_shape_inference_leaves_no_trace():
    class Noisy(Layer):
        def __init__(self):
            super().__init__()
            self.norm, self.dropout = layers.BatchNormalization(), layers.Dropout(0.5, seed=1)
            self.calls = Variable(0, trainable=False)

        def call(self, x):
            self.calls.assign_add(1)
            return self.dropout(self.norm(x + torch.rand(1), training=True), training=True)[:, 1:]

    layer, state = Noisy(), torch.get_rng_state()
    assert layer(Input((None, 3))).shape == (None, None, 3)
    assert layer.compute_output_shape((None, 5, 3)) == (None, 4, 3)
    assert int(layer.calls) == layer.dropout.seed_generator.draws == 0
    assert_identical(layer.norm.moving_variance, np.ones(3))
    assert torch.equal(state, torch.get_rng_state())


def test_layers_built_by_shape_inference_get_different_weights():
    class Two(Layer):
        def __init__(self):
            super().__init__()
            self.a, self.b = layers.Dense(3), layers.Dense(3)

        def call(self, x):
            return self.b(self.a(x))

    two = Two()
    two(Input((3,)))
    assert not np.allclose(two.a.kernel, two.b.kernel)


def test_build_takes_each_arguments_shape_by_name():
    class Pair(Layer):
        def build(self, a_shape, b_shape):
            self.shapes = a_shape, b_shape

        def call(self, a, b):
            return a

    layer = Pair()
    layer(np.ones((1, 2)), b=np.ones((1, 3)))
    assert layer.shapes == ((1, 2), (1, 3))


def test_building_twice_keeps_the_weights():
    layer = layers.Dense(2)
    layer.build((None, 3))
    kernel = layer.kernel
    layer.build((8, 3))
    assert layer.weights[0] is kernel and layer.count_params() == 8


def test_losses_are_those_of_the_last_call():
    class Penalised(Layer):
        def call(self, x):
            self.add_loss(ops.sum(x))
            return x

    shared, x = Penalised(), Input((1,))
    model = Model(
        x, layers.Dense(1, kernel_initializer="ones", kernel_regularizer="l2")(shared(shared(x)))
    )
    assert_close(model.losses, [0.01])
    for value in 1.0, 3.0:
        model(np.full((1, 1), value))
        model.summary(print_fn=lambda line: None)
        assert_close(model.losses, [value, value, 0.01])


def test_set_weights_changes_all_or_nothing():
    layer = layers.Dense(2)
    layer.build((None, 3))
    before = layer.get_weights()
    with pytest.raises(ValueError, match=r"got shape \(5,\) for 'dense.*/bias', expected \(2,\)"):
        layer.set_weights([np.ones((3, 2)), np.ones(5)])
    with pytest.raises(ValueError, match="got 1 arrays, expected 2"):
        layer.set_weights(before[:1])
    assert_identical(layer.get_weights(), before)


def test_masks_reach_layers_and_losses_and_a_lost_one_warns(rng):
    class MeanOverSteps(Layer):
        def call(self, x, mask=None):
            weights = ops.cast(mask, "float32")[..., None]
            return ops.sum(x * weights, 1) / ops.sum(weights, 1)

    embed = layers.Embedding(5, 2, mask_zero=True)
    model = Sequential([Input((None,), dtype="int32"), embed, layers.Dense(2), MeanOverSteps()])
    assert_close(model([[1, 2, 0, 0]]), model([[1, 2]]))

    tagger, y = Sequential([embed, layers.Dense(1)]), floats(rng, 1, 4, 1)
    tagger.compile(loss="mse", metrics=["mae"])
    assert_close(tagger.test_on_batch([[1, 2, 0, 0]], y), tagger.test_on_batch([[1, 2]], y[:, :2]))
    with pytest.warns(UserWarning, match="Flatten 'flat' does not support masking"):
        layers.Flatten(name="flat")(embed([[1, 0]]))


def test_input_spec_is_checked():
    layer = Scale()
    layer(np.ones((1, 2)))
    layer.input_spec = kerasish.InputSpec(ndim=3)
    with pytest.raises(ValueError, match=r"got shape \(1, 2\).*expected 3 axes"):
        layer(np.ones((1, 2)))


def test_named_input_specs_match_a_dicts_keys():
    layer = layers.Identity()
    layer.input_spec = [
        kerasish.InputSpec(shape=(None, n), name=x) for x, n in (("z", 3), ("a", 2))
    ]
    with pytest.raises(ValueError, match="size 3 at axis 1"):
        layer({"a": np.ones((1, 3)), "z": np.ones((1, 2))})
    with pytest.raises(ValueError, match=r"expected \['z'\]"):
        layer({"a": np.ones((1, 2))})
    assert layer({"a": np.ones((1, 2)), "z": np.ones((1, 3))})["z"].shape == (1, 3)


def test_a_forgotten_super_init_is_named():
    class Forgetful(Model):
        def __init__(self):
            self.dense = layers.Dense(1)

    with pytest.raises(RuntimeError, match=r"Forgetful.__init__ did not call super\(\).__init__"):
        Forgetful()


def test_augmented_assignment_and_arrays_in_call_mean_what_they_do_in_keras(rng, backend):
    class Written(Layer):
        def __init__(self):
            super().__init__()
            self.dense, self.table = layers.Dense(3, "relu"), np.arange(3.0, dtype="float32")

        def call(self, x):
            h = skip = self.dense(x)
            h += self.table
            weights = ops.exp(h)
            weights /= ops.sum(weights, -1, keepdims=True)
            return weights * self.table + skip

    layer, x = Written(), floats(rng, 4, 2)
    model = Sequential([layer, layers.Dense(1)])
    h = layer.dense(x).numpy()
    assert_close(layer(x), ops.softmax(h + layer.table).numpy() * layer.table + h)
    if backend == "torch":
        model.compile("sgd", "mse")
        assert model.train_on_batch(x, x[:, :1]) > model.train_on_batch(x, x[:, :1])


def test_each_call_with_several_arguments_is_checked_and_cast(rng):
    add, attention = layers.Add(), layers.MultiHeadAttention(1, 2)
    x = ops.convert_to_tensor(floats(rng, 2, 3, 4))
    for _ in range(2):
        add([x, x]), attention(x, x)
    assert ops.dtype(add([ops.cast(x, "float64")] * 2)) == "float32"
    assert_close(attention(x, ops.cast(x, "float64")), attention(x, x))
    with pytest.raises(ValueError, match="Add"):
        add([x, x[:, :2]])
    for wrong in {"value": x[..., :3]}, {"value": x, "key": x[:, :2]}:
        with pytest.raises(ValueError, match="MultiHeadAttention.*expected"):
            attention(x, **wrong)


def test_a_call_that_changes_its_list_never_reaches_the_callers(rng):
    class Last(Layer):
        def call(self, xs):
            return xs.pop()

    class Outer(Layer):
        def __init__(self):
            super().__init__()
            self.last, self.identity = Last(), layers.Identity()

        def call(self, x):
            xs = [x, x]
            self.identity(xs).append(x)
            return self.last(xs) * len(xs)

    outer, x = Outer(), floats(rng, 2, 3)
    for _ in range(3):
        assert_close(outer(x), 2 * x)
