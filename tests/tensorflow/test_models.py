"""`tf` functions in models, datasets and tapes."""

import numpy as np
import pytest

import kerasish
import kerasish.tensorflow as tf
from kerasish import layers
from tests.support import assert_close, floats, run_python


def block(x):
    batch, steps = tf.shape(x)[0], tf.unstack(tf.shape(x))[1]
    heads = tf.transpose(tf.reshape(x, (batch, -1, 2, x.shape[-1] // 2)), perm=[0, 2, 1, 3])
    scores = tf.matmul(heads, heads, transpose_b=True) / tf.math.sqrt(tf.cast(2, tf.float32))
    scores += (1 - tf.linalg.band_part(tf.ones((steps, steps)), -1, 0)) * -1e9
    mixed = tf.einsum("bhqk,bhkd->bqhd", tf.nn.softmax(scores, name="weights"), heads)
    left, right = tf.split(tf.reshape(mixed, tf.shape(x)), 2, axis=-1)
    joined = tf.concat([left * tf.constant([1.0, 2.0]), tf.maximum(right, np.zeros(2))], -1)
    return tf.reduce_mean(joined, axis=1) + tf.cast(tf.math.top_k(x[:, 0]).indices, x.dtype)


def graph():
    x = kerasish.Input((None, 4))
    y = layers.Lambda(tf.math.lgamma)(layers.Dense(2, activation=tf.exp)(block(x)))
    return kerasish.Model(x, layers.Dense(2, activation=tf.nn.softmax)(y))


def test_symbolic_tensors_give_what_real_ones_do(rng):
    x, data = kerasish.Input((None, 4)), floats(rng, 3, 5, 4)
    y = block(x)
    assert y.shape == (None, 4) and y.dtype == tf.float32
    assert_close(kerasish.Model(x, y)(data), block(tf.constant(data)))


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_such_a_model_trains_saves_and_loads(name, rng, tmp_path):
    model, x = graph(), floats(rng, 4, 3, 4)
    assert model.layers[-1].activation is kerasish.activations.softmax
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(x, np.array([0, 1, 0, 1]), verbose=0)
    model.save(tmp_path / name)
    assert_close(kerasish.models.load_model(tmp_path / name)(x), model(x))


def test_its_file_opens_in_a_process_that_never_names_tf(rng, tmp_path):
    model = graph()
    model.save(tmp_path / "model.keras")
    code = """
        import sys, numpy, kerasish
        model = kerasish.models.load_model(sys.argv[1])
        print(model.predict(numpy.ones((1, 2, 4)), verbose=0)[0, 0])
    """
    printed = run_python(code, tmp_path / "model.keras", KERASISH_BACKEND="numpy").stdout
    assert float(printed) == pytest.approx(float(model(np.ones((1, 2, 4)))[0, 0]), abs=1e-5)


@pytest.mark.parametrize(
    "path", ["io.read_file", "print", "take_over", "keras.models", "py_function"]
)
def test_a_file_names_only_functions_that_compute(path):
    config = graph().to_json().replace('"tensorflow": "reshape"', f'"tensorflow": "{path}"')
    with pytest.raises(ValueError):
        kerasish.models.model_from_json(config)


def test_a_layer_over_tf_is_exported_with_its_sizes_free(rng, tmp_path):
    model = kerasish.Sequential([kerasish.Input((None, 4)), layers.Lambda(block), layers.Dense(1)])
    tf.saved_model.save(model, tmp_path)
    x = floats(rng, 3, 5, 4)
    assert_close(tf.saved_model.load(tmp_path)(x), model(x))


def test_a_random_op_in_a_graph_draws_at_each_call():
    x = kerasish.Input((3,))
    model = kerasish.Model(x, x + tf.random.normal(tf.shape(x), seed=1))
    assert not np.allclose(model(np.zeros((2, 3))), model(np.zeros((2, 3))))


def test_a_dataset_maps_with_them():
    def prepare(x, word):
        label = tf.argmax(tf.equal(word, ["no", "yes"]))
        return tf.cast(x, tf.float32) / tf.reduce_max(x), tf.one_hot(label, 2), tf.stack([word])

    source = kerasish.data.Dataset.from_tensor_slices(([[1, 2], [4, 1]], ["yes", "no"]))
    x, y, words = next(iter(source.map(prepare).batch(2)))
    assert_close((x, y), (np.array([[0.5, 1], [1, 0.25]]), np.array([[0, 1], [1, 0]])))
    assert words.numpy().tolist() == [[b"yes"], [b"no"]]


def test_gradients_at_ties_go_where_tensorflow_sends_them():
    x = tf.Variable([0.0, 1.0])
    with tf.GradientTape(persistent=True) as tape:
        ys = [tf.maximum(x, 0.0), tf.maximum(0.0, x), tf.clip_by_value(x, 0, 1), tf.minimum(x, 1.0)]
    assert [tape.gradient(y, x).numpy().tolist() for y in ys] == [[1, 1], [0, 1], [1, 1], [1, 1]]


class Line(tf.Module):
    def __init__(self):
        super().__init__()
        self.weights, self.bias = tf.Variable(5.0), tf.Variable(0.0)
        self.calls = tf.Variable(0, trainable=False)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32)])
    def __call__(self, x):
        self.calls.assign_add(1)
        return tf.add(self.weights * x, self.bias)


def test_a_module_trains_restores_and_saves(tmp_path):
    line, x, optimizer = Line(), tf.linspace(-1.0, 1.0, 9), tf.optimizers.SGD(0.5)
    assert line.name == "line" and line.trainable_variables == (line.bias, line.weights)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(line(x) - (3 * x + 2)))
        pairs = zip(
            tape.gradient(loss, line.trainable_variables), line.trainable_variables, strict=True
        )
        optimizer.apply_gradients(pairs)

    for _ in range(30):
        step()
    path, restored = tf.train.Checkpoint(line=line).save(tmp_path / "ckpt"), Line()
    tf.train.Checkpoint(line=restored).restore(path).assert_consumed()
    assert_close(restored.variables, [2, 30, 3], 1e-4)
    tf.saved_model.save(line, tmp_path / "saved")
    assert_close(tf.saved_model.load(tmp_path / "saved")([1.0, 2.0]), [5, 8], 1e-4)


def test_a_signature_of_any_shape_is_saved_for_those_that_fit(tmp_path):
    module = tf.Module()
    module.first = tf.function(lambda x: x[0] * 2, input_signature=[tf.TensorSpec(None)])
    tf.saved_model.save(module, tmp_path)
    first = tf.saved_model.load(tmp_path).first
    assert_close([first(tf.ones(2)), first(tf.ones((1, 2, 1)))], [2, np.full((2, 1), 2)])
