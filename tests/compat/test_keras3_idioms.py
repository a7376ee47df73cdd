"""What libraries that are written for Keras 3 rely on."""

import numpy as np
import pytest

from kerasish import Input, KerasTensor, Model, Variable, initializers, layers, ops, saving

X = np.arange(6, dtype="float32").reshape(3, 2)


class StatesItsSpec(layers.Layer):
    def compute_output_spec(self, x):
        return KerasTensor(x.shape, x.dtype)


class WithBuild(StatesItsSpec):
    def build(self, input_shape):
        self.scale = self.add_weight(input_shape[-1:], "random_normal")

    def call(self, x):
        return x * self.scale


class WithPart(StatesItsSpec):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.part = layers.Dense(2, use_bias=False)

    def call(self, x):
        return self.part(x)


@pytest.mark.parametrize(("cls", "shape"), [(WithBuild, (2,)), (WithPart, (2, 2))])
def test_a_layer_that_states_its_spec_is_built_when_connected(cls, shape, tmp_path):
    x = Input((2,))
    model = Model(x, cls()(x))
    assert [tuple(w.shape) for w in model.weights] == [shape]
    model.save(tmp_path / "a.keras")
    loaded = saving.load_model(tmp_path / "a.keras", {cls.__name__: cls})
    np.testing.assert_array_equal(loaded.predict(X, verbose=0), model.predict(X, verbose=0))


def test_the_shapes_of_a_dict_of_inputs_follow_the_flat_inputs():
    named = {"b": Input((3,), name="b"), "a": Input((2,), name="a")}
    model = Model(named, {"y": layers.concatenate(list(named.values()))})
    assert model.input_shape == [x.shape for x in model.inputs]
    assert model.output_shape == (None, 5)


def test_a_scalar_tensor_is_a_number_unless_it_may_change():
    made = initializers.RandomNormal(stddev=1 / ops.sqrt(16))
    assert made.get_config()["stddev"] == 0.25
    assert layers.Dropout(np.array(0.5)).rate == 0.5
    for value in Variable(0.5), ops.ones(1), Input(batch_shape=()):
        with pytest.raises(ValueError, match="stddev"):
            initializers.RandomNormal(stddev=value)
