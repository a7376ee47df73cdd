"""Runs in TensorFlow's environment: `python in_tensorflow.py FOLDER`.

It opens each `NAME.h5` of ours there and saves it again as `NAME.theirs`, and makes the models
below. What came of each goes into `NAME.result`.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tf_keras import layers

rng = np.random.default_rng(0)
MAKERS = {}
# It has SpectralNormalization, but does not find it in its own .h5 files either.
CUSTOM = {"triple": lambda x: x * 3, "SpectralNormalization": layers.SpectralNormalization}


def floats(*shape):
    return rng.standard_normal(shape).astype("float32")


def maker(function):
    MAKERS[function.__name__] = function


def on(shape, compute):
    x = keras.Input(shape)
    return keras.Model(x, compute(x)), floats(3, *(size or 6 for size in shape))


def block(name):
    parts = [layers.Dense(4), layers.BatchNormalization()]
    return keras.Sequential([*parts, layers.Dense(4), layers.BatchNormalization()], name=name)


@maker
def nested_and_shared():
    inner, _ = on((4,), lambda x: [block("a")(x), layers.Dense(4, name="odd/name")(x)])
    stack = keras.Sequential([layers.Dense(4, "hard_sigmoid", input_shape=(4,))])
    late = block("late")
    return on((4,), lambda x: [inner(stack(stack(x)))[1], inner(late(x))[0], late(2 * x)])


@maker
def shared_between_models():
    dense = layers.Dense(4)
    both = keras.Sequential([on((4,), dense)[0], layers.BatchNormalization()])
    return on((4,), lambda x: both(dense(x)))


@maker
def steps_through_a_model():
    inner = layers.TimeDistributed(block("step"), input_shape=(5, 4))
    return keras.Sequential([inner, layers.GRU(2, reset_after=False)]), floats(3, 5, 4)


@maker
def partly_frozen():
    inner = keras.Sequential([block("a"), block("b"), layers.BatchNormalization()])
    model, x = on((4,), inner)
    inner.layers[0].trainable = inner.layers[1].layers[1].trainable = False
    return model, x


@maker
def states_and_keywords():
    a, b = keras.Input((5, 3), name="z"), keras.Input((4,), dtype="int32", name="a")
    _, *state = layers.LSTM(3, return_state=True)(a)
    y = layers.Embedding(7, 3, mask_zero=True)(b)
    y = layers.LSTM(3, return_sequences=True)(y, initial_state=state)
    y = layers.Bidirectional(layers.GRU(3, return_sequences=True))(y, initial_state=state)
    y = layers.MultiHeadAttention(2, 3)(y, a, key=a * 2)
    y = layers.Dropout(0.5)(y, training=False)
    data = {"z": floats(3, 5, 3), "a": rng.integers(1, 7, (3, 4)).astype("int32")}
    return keras.Model({"z": a, "a": b}, {"y": y, "state": state[0]}), data


@maker
def padded_attention():
    ids = keras.Input((4,), dtype="int32")
    x = layers.Embedding(7, 3, mask_zero=True)(ids)
    x = layers.MultiHeadAttention(2, 3)(x, x)
    y = layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True)
    return keras.Model(ids, [x, y]), np.int32([[1, 2, 0, 0], [0, 3, 4, 5], [0, 0, 0, 0]])


@maker
def old_layers():
    return on((4,), lambda x: layers.ThresholdedReLU(0.3)(layers.LeakyReLU(0.1)(x)))


@maker
def with_lambda():
    return on((4,), layers.Lambda(lambda x: x * 3, name="triple"))


@maker
def with_added_loss():
    model, x = on((4,), layers.Dense(2))
    model.add_loss(tf.reduce_mean(tf.square(model.output)))
    return model, x


@maker
def arithmetic():
    def compute(x):
        unary = tf.abs, tf.exp, tf.tanh, tf.nn.relu6, tf.nn.swish, tf.math.erf, tf.nn.softmax
        more = tf.nn.gelu, tf.nn.leaky_relu, tf.math.softplus, tf.stop_gradient, tf.identity
        return [
            *(f(x) for f in (*unary, *more)),
            1 - x / 2 + -x * np.arange(4) + 2**x + x // 0.7 + x % 0.7,
            tf.where(x > 0, x, 0.5) + tf.cast(tf.equal(x, 1.0), "float32") + tf.maximum(x, 0),
            tf.clip_by_value(x, -0.5, 0.5) + tf.math.l2_normalize(x, 1) + tf.add_n([x, x]),
            tf.reduce_mean(x, [1, 2]) + tf.math.reduce_std(x) + tf.norm(x[:, 0], axis=1),
            tf.reduce_max(x, axis=-1, keepdims=True) + tf.cumsum(x, 1, True, True),
            tf.matmul(x, x, transpose_b=True) @ floats(3, 2),
            tf.one_hot(tf.argmax(x, -1), 4) + tf.math.squared_difference(x, 1.0),
            tf.math.top_k(x, 2)[0],
            keras.backend.sum(keras.backend.square(x), axis=1),
        ]

    return on((3, 4), compute)


@maker
def shapes_and_slices():
    def compute(x):
        sizes = tf.shape(x)
        flat = tf.reshape(x, [sizes[0], sizes[1] * 2, 2])
        return [
            layers.Dense(2)(flat),
            tf.reshape(x, tf.stack([sizes[0], -1])) + tf.zeros((sizes[0], 1)),
            x[:, 1:, ::-1][..., None][:, : sizes[1] - 2, 0],
            tf.concat([x, tf.tile(x, [1, 1, 2])], -1),
            tf.stack(tf.split(x, 2, -1), 1),
            tf.split(x, [1, -1], axis=2)[1] + tf.unstack(x, axis=2)[1][..., tf.newaxis],
            tf.squeeze(tf.expand_dims(tf.transpose(x, [0, 2, 1]), 1), [1]),
            tf.pad(x, [[0, 0], [1, 2], [0, 1]], "REFLECT"),
            tf.gather(x, [2, 0], axis=2) + tf.slice(tf.reverse(x, [1]), [0, 0, 1], [-1, -1, 2]),
            tf.gather(x, tf.argmax(x, 1), batch_dims=1),
            tf.range(sizes[1]) + tf.zeros_like(x[..., 0], "int32"),
            x + layers.Embedding(40, 4)(tf.range(sizes[1])),
        ]

    return on((None, 4), compute)


@maker
def images():
    def compute(x):
        old = tf.compat.v1.image
        return [
            tf.image.resize(x, (7, 3)),
            tf.image.resize(x, tf.shape(x)[1:3] * 2, "nearest"),
            tf.nn.space_to_depth(tf.nn.depth_to_space(x, 2)[:, ::-1], 2),
            old.resize_bilinear(x, (8, 9)) + old.resize_bilinear(x, (8, 9), align_corners=True),
            old.resize_nearest_neighbor(x, (7, 9), half_pixel_centers=True),
        ]

    return on((4, 5, 8), compute)


def as_graph_ops(compute, x):
    """The ops of a traced function as TensorFlowOpLayers, which is how tf.keras had them to 2.3."""
    graph = tf.function(compute).get_concrete_function(tf.TensorSpec(x.shape)).graph
    made = {graph.inputs[0].name: x}
    for op in graph.get_operations():
        if op.type not in ("Const", "Placeholder"):
            given = dict(enumerate(op.inputs))
            constants = {i: tf.get_static_value(t) for i, t in given.items() if t.name not in made}
            layer = keras.src.engine.base_layer.TensorFlowOpLayer(
                op.node_def.SerializeToString(), op.name, constants
            )
            outputs = layer([made[t.name] for t in op.inputs if t.name in made])
            made |= dict(zip((t.name for t in op.outputs), tf.nest.flatten(outputs), strict=True))
    return [made[t.name] for t in graph.outputs]


@maker
def graph_ops():
    def compute(x):
        return [
            tf.reshape(1 - x * 2 / 3, [tf.shape(x)[0], 12]),
            tf.einsum("bij,bkj->bik", x, x),
            tf.reduce_mean(tf.nn.leaky_relu(x, 0.3), 1, keepdims=True),
            tf.concat([x[:, 1:, ::2], tf.split(x, 2, 2)[1]], 1)[..., None, 0],
            tf.stack([tf.matmul(x, x, transpose_b=True), tf.nn.softmax(x[..., :3])], 2),
            tf.pad(tf.cast(tf.argmax(x, 2), "float32"), [[0, 0], [1, 1]], "SYMMETRIC"),
            tf.squeeze(tf.gather(tf.math.rsqrt(tf.exp(x)), [1], axis=1), 1),
            tf.pad(tf.split(x, [1, 3], -1)[1], [[0, 0], [1, 0], [0, 0]], constant_values=2.0),
        ]

    return on((3, 4), lambda x: as_graph_ops(compute, x))


def trained(optimizer):
    model = keras.Sequential([layers.Dense(4, "tanh", input_shape=(4,)), layers.Dense(3)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, ["accuracy", keras.metrics.SparseTopKCategoricalAccuracy(2)])
    return model, floats(3, 4)


OPTIMIZERS = {
    "adam": lambda kinds: kinds.Adam(0.1, amsgrad=True),
    "sgd": lambda kinds: kinds.SGD(keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5), 0.9),
    "rmsprop": lambda kinds: kinds.RMSprop(0.01, momentum=0.5, centered=True),
    "adadelta": lambda kinds: kinds.Adadelta(1.0),
}
for key, make in OPTIMIZERS.items():
    MAKERS[f"new_{key}"] = lambda make=make: trained(make(keras.optimizers))
    MAKERS[f"old_{key}"] = lambda make=make: trained(make(keras.optimizers.legacy))


def one_step(model, x):
    model.run_eagerly = True
    logs = model.train_on_batch(x, np.arange(3), return_dict=True)
    return {"logs": logs, "weights": model.get_weights()}


def outputs_of(model, x):
    outputs = model(tf.nest.map_structure(tf.constant, x), training=False)
    return tf.nest.map_structure(np.asarray, outputs)


def make(name, folder):
    model, x = MAKERS[name]()
    for weight in model.weights:
        values = floats(*weight.shape) / 2
        weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)
    if model.optimizer:
        one_step(model, x)
    model.save(folder / f"{name}.theirs", save_format="h5")
    model.save_weights(folder / f"{name}.their_weights", save_format="h5")
    result = {"x": x, "y": outputs_of(model, x), "json": model.to_json()}
    return result | (one_step(model, x) if model.optimizer else {})


def reopen(name, folder):
    x = pickle.loads((folder / f"{name}.x").read_bytes())
    model = keras.models.load_model(folder / f"{name}.h5", CUSTOM)
    result = {"y": outputs_of(model, x), "is_compiled": bool(model.optimizer)}
    if name.startswith("compiled"):
        return result
    try:
        model.save(folder / f"{name}.theirs", save_format="h5")
    except NotImplementedError:  # It cannot write lookup tables to HDF5.
        (folder / f"{name}.theirs").unlink()
    return result | (one_step(model, x) if model.optimizer else {})


def main(folder):
    jobs = [(reopen, path.stem) for path in folder.glob("*.h5")] + [(make, name) for name in MAKERS]
    for job, name in jobs:
        try:
            result = job(name, folder)
        except Exception as error:
            result = {"error": f"{type(error).__name__}: {error}"}
        (folder / f"{name}.result").write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
