"""Run by TensorFlow's Python: writes checkpoints and SavedModels, with its answers, to a folder.

    python in_tensorflow.py FOLDER [NAME ...]

`written.tar.xz` is such a folder, for the names tiny, module, session and loop.
"""

import os
import pickle
import sys
from pathlib import Path

import graph_operations
import keras as keras_3
import models
import numpy as np
import tensorflow as tf
import tf_keras as keras

os.chdir(sys.argv[1])
keras.utils.set_random_seed(0)
rng, L, v1, answers = np.random.default_rng(0), keras.layers, tf.compat.v1, {}


def floats(*shape):
    return rng.normal(size=shape).astype("float32")


def keep(name, model, x, optimizer=None):
    """The outputs when saved, and after one more step of training."""
    y = np.ones_like(model(x))
    for weight in model.trainable_weights:
        weight.assign_add(0.1 * floats(*weight.shape))
    if optimizer is not None:
        model.compile(optimizer, "mse", metrics=["mae"], run_eagerly=True)
        model.train_on_batch(x, y)
    model.save(name)
    model.save_weights(f"{name}_weights/ckpt")
    answers[name] = {"x": x, "y": model(x).numpy()}
    if optimizer is not None:
        tf.train.Checkpoint(net=model, opt=optimizer, step=tf.Variable(7)).save(f"{name}_run/ckpt")
        model.train_on_batch(x, y)
        answers[name]["next"] = model(x).numpy()


def text():
    words = L.TextVectorization(output_sequence_length=4)
    words.adapt(["The cat sat", "the dog, the end", "a cat"])
    return keras.Sequential([keras.Input((1,), dtype="string"), words, L.Embedding(9, 2)])


def table():
    number, kind = keras.Input((1,), name="number"), keras.Input((1,), dtype="string", name="kind")
    count = keras.Input((1,), dtype="int64", name="count")
    norm, bins = L.Normalization(), L.Discretization(num_bins=3, output_mode="one_hot")
    kinds, weighed = (
        L.StringLookup(output_mode="one_hot"),
        L.TextVectorization(output_mode="tf_idf"),
    )
    for layer in norm, bins:
        layer.adapt(floats(20, 1) * 3 + 1)
    kinds.adapt(["a", "b", "b"])
    weighed.adapt(["a b", "b", "c b"])
    counts = L.IntegerLookup(vocabulary=[5, 7], output_mode="multi_hot")
    parts = [norm(number), bins(number), kinds(kind), counts(count), weighed(kind)]
    inputs = {"number": number, "kind": kind, "count": count}
    return keras.Model(inputs, L.Dense(2)(L.Concatenate()(parts)))


class Module(tf.Module):
    def __init__(self):
        self.w, self.calls = tf.Variable(floats(3, 3)), tf.Variable(0)
        self.parts, self.shift = [tf.Variable(2.0), {"b": tf.Variable(floats(3))}], tf.constant(1.5)
        with open("words.txt", "w") as file:
            file.write("no\nyes\n")
        words = tf.lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1)
        self.table = tf.lookup.StaticHashTable(words, -1)

    @tf.function(input_signature=[tf.TensorSpec((None, 3))])
    def __call__(self, x):
        self.calls.assign_add(1)
        steps = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        for i in tf.range(tf.shape(x)[0]):
            x = tf.tanh(x @ self.w) if i % 2 == 0 else x * self.parts[0] + self.parts[1]["b"]
            steps = steps.write(i, x)
        return tf.reduce_sum(steps.stack(), 0) + self.shift

    @tf.function(input_signature=[tf.TensorSpec((None,), tf.string)])
    def ids(self, words):
        return {"ids": self.table.lookup(words), "count": tf.size(words)}

    @tf.function
    def scaled(self, x, double=False):
        return x * (2 if double else 1)


def module():
    made, x = Module(), floats(3, 3)
    for double in False, True:
        made.scaled(tf.ones(2), double)
    tf.saved_model.save(made, "module", {"serving_default": made.__call__, "ids": made.ids})
    with tf.GradientTape() as tape:
        y = made(x)
    answers["module"] = {"x": x, "y": y.numpy(), "gradient": tape.gradient(y, made.w).numpy()}


def session(name, compute):
    with tf.Graph().as_default(), v1.Session() as run:
        y = compute(x := v1.placeholder(tf.float32, (None, 3), "x"))
        run.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(run, name, {"x": x}, {"y": y})
        v1.train.Saver().save(run, f"{name}_weights/ckpt", write_meta_graph=False)
        answers[name] = {"x": (given := floats(4, 3)), "y": run.run(y, {x: given})}


def softmax(x):
    kernel = v1.Variable(floats(3, 2), name="dense/kernel", use_resource=False)
    return tf.nn.softmax(x @ kernel + v1.Variable(floats(2), name="dense/bias"), name="y")


def loop(x):
    """TensorFlow 1's loops and branches, in one another, and a variable in three parts."""
    v1.disable_control_flow_v2()
    w = v1.get_variable("w", (70, 3), partitioner=v1.fixed_size_partitioner(3))
    w, scale = tf.convert_to_tensor(w), v1.Variable(0.5, use_resource=False)

    def step(h, column):
        inner = v1.while_loop(lambda i, h: i < 2, lambda i, h: (i + 1, h * scale + 1), (0, h))[1]
        return tf.cond(column[0] > 0, lambda: inner + column, lambda: tf.tanh(h) * w[69, 0])

    y = tf.transpose(tf.scan(step, tf.transpose(x), x[:, 0]))
    y = tf.cond(v1.placeholder_with_default(False, ()), lambda: y * 0, lambda: y + w[30])
    v1.enable_control_flow_v2()
    return y


def export():
    L, x = keras_3.layers, keras_3.Input((None,), dtype="int32")
    h = L.Conv1D(4, 2, padding="same")(L.Embedding(9, 4)(x))
    h = L.LayerNormalization()(L.MultiHeadAttention(2, 2)(h, h, use_causal_mask=True))
    h = L.GRU(3)(L.Bidirectional(L.LSTM(2, return_sequences=True))(L.Dropout(0.5)(h)))
    model, given = (
        keras_3.Model(x, L.Dense(2, "gelu")(h)),
        np.array([[1, 2, 3], [8, 4, 0]], "int32"),
    )
    model.export("export", verbose=False)
    answers["export"] = {"x": given, "y": model(given).numpy()}


def operations():
    made, cases = tf.Module(), {}
    for name, (compute, *inputs) in graph_operations.cases(tf, floats).items():
        specs = [tf.TensorSpec(np.shape(x), tf.constant(x).dtype) for x in inputs]
        setattr(made, name, function := tf.function(compute, specs, autograph=False))
        cases[name] = inputs, [np.array(y, y.dtype.as_numpy_dtype) for y in function(*inputs)]
    tf.saved_model.save(made, "operations", {})
    answers["operations"] = cases


def model(name, x, optimizer=None):
    return lambda: keep(name, getattr(models, name)(keras), x, optimizer)


new, old = keras.optimizers, keras.optimizers.legacy
rows = {"number": floats(2, 1), "kind": np.array([["b"], ["z"]], object), "count": np.c_[[7, 1]]}
MAKERS = {
    "dense": model("dense", floats(4, 3), new.Adam(0.05)),
    "tiny": model("tiny", floats(4, 3), old.Adam(0.05)),
    "conv": model("conv", floats(2, 9, 8, 3), old.RMSprop(momentum=0.5)),
    "recurrent": model("recurrent", np.array([[1, 2, 3, 0], [8, 4, 0, 0]], "int32")),
    "attention": model("attention", floats(2, 5, 4), new.SGD(0.05, 0.9)),
    "custom": model("custom", floats(4, 3), new.RMSprop(0.01, centered=True)),
    "subclassed": model("subclassed", floats(4, 3), old.SGD(0.1, 0.9)),
    "nested": model("nested", floats(4, 2, 3), new.SGD(1e-3)),
    "masked": model("masked", np.array([[1, 2, 3, 0], [8, 4, 0, 0]], "int32")),
    "text": lambda: keep("text", text(), np.array([["The dog sat!"], ["an odd cat"]], object)),
    "table": lambda: keep("table", table(), rows),
    "module": module,
    "export": export,
    "operations": operations,
    "session": lambda: session("session", softmax),
    "loop": lambda: session("loop", loop),
}
if os.path.exists("answers.pickle"):
    answers |= pickle.loads(Path("answers.pickle").read_bytes())
for name in sys.argv[2:] or MAKERS:
    MAKERS[name]()
    Path("answers.pickle").write_bytes(pickle.dumps(answers))
