"""Scripts whose results the tests compare, between ranks and with one process's.

Run as a module, it runs them all and writes `results-RANK.json` into the current folder. Then the
last rank leaves the others, in the way that the first argument names. Further ones pick scenarios.
"""

import contextlib
import faulthandler
import io
import itertools
import json
import os
import re
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from functools import partial, wraps
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import xxhash

import kerasish as ks
from kerasish import callbacks, layers, losses, metrics, ops, optimizers, processes
from kerasish.backend.selection import kernels
from kerasish.backend.torch import buckets
from kerasish.callbacks import progress
from kerasish.data.arrays import Arrays
from kerasish.tensors import collective_checks
from kerasish.utils import images
from tests.training.several import left_out, watched

RANK = processes.rank()
LIKE_ONE_PROCESS, OTHERS = {}, {}
PATIENCE = 180


def like_one_process(function):
    LIKE_ONE_PROCESS[function.__name__] = function
    return function


def other(function):
    OTHERS[function.__name__] = function
    return function


for _name, _case in watched.CASES.items():
    LIKE_ONE_PROCESS[_name] = _case
OTHERS |= watched.OTHERS


def run(function):
    """What it returns, warns of and prints."""
    ks.utils.set_random_seed(0)
    with warnings.catch_warnings(record=True) as caught, contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("always", UserWarning)
        value = json.loads(json.dumps(function(), default=lambda x: np.asarray(x).tolist()))
        printed = sys.stdout.getvalue()
    warned = [str(w.message) for w in caught if w.category is UserWarning]
    return {"value": value, "warned": warned, "printed": printed}


def data(rows=17, outputs=1, seed=0):
    """In batches of 8, 17 rows leave a last one that only rank 0 has a row of."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, 4)).astype("f"), rng.uniform(size=(rows, outputs)).astype("f")


def network(*middle, outputs=1, activation=None):
    ends = layers.Dense(5, "tanh"), layers.Dense(outputs, activation)
    return ks.Sequential([ks.Input((4,)), ends[0], *middle, ends[1]])


def compiled(model=None, loss="mse", optimizer=None, **options):
    model = network() if model is None else model
    model.compile(optimizer or optimizers.SGD(0.1, momentum=0.5), loss, **options)
    return model


def trained(model, *arrays, **options):
    options = {"batch_size": 8, "epochs": 2, "verbose": 0} | options
    return {"history": model.fit(*(arrays or data()), **options).history, "w": model.get_weights()}


def failure(function):
    try:
        function()
    except BaseException as error:
        return f"{type(error).__name__}: {error}"


# --- One process's numbers.


@like_one_process
def classifier_with_adam_clipping_and_validation():
    x, y = data(27)
    labels = (y[:, 0] * 3).astype(int)
    model = network(outputs=3, activation="softmax")
    adam = optimizers.Adam(0.01, global_clipnorm=0.1, use_ema=True)
    compiled(model, "sparse_categorical_crossentropy", adam, metrics=["accuracy"])
    weights = {0: 1.0, 1: 3.0, 2: 0.5}
    result = trained(model, x, labels, validation_data=(x[:9], labels[:9]), class_weight=weights)
    return result, model.evaluate(x, labels, 5, verbose=0), model.predict(x, 5, verbose=0)


@like_one_process
def single_batches():
    model, (x, y) = compiled(metrics=["mae"]), data()
    results = [model.train_on_batch(x[:n], y[:n], y[:n, 0]) for n in (1, 2, 7)]
    return results, model.test_on_batch(x, y), model.predict_on_batch(x), model.get_weights()


@like_one_process
def reductions_with_weights_and_masks():
    rng = np.random.default_rng(0)
    x = rng.integers(1, 5, (9, 4)) * (np.arange(4) < rng.integers(1, 5, (9, 1)))
    x[4:8], y, results = 0, rng.integers(0, 3, (9, 4)), []  # All of a rank's rows are padding.
    for reduction in "sum_over_batch_size", "mean_with_sample_weight", "sum", None:
        for weights in (
            rng.uniform(size=(9, 4)),
            None if reduction == "sum" else rng.uniform(size=9),
        ):
            embedding = layers.Embedding(5, 3, mask_zero=True)
            model = ks.Sequential([embedding, layers.Dense(3, "softmax")])
            loss = losses.SparseCategoricalCrossentropy(reduction=reduction, ignore_class=2)
            compiled(model, loss, weighted_metrics=["accuracy"])
            results.append(trained(model, x, y, sample_weight=weights, shuffle=False, epochs=1))
    return results


@like_one_process
def gaps_and_ignored_labels():
    return [left_out.run(case) for case in left_out.CASES] + [left_out.with_users_metrics()]


def _classes_of(namespace, base):
    found = vars(namespace).values()
    classes = {c for c in found if isinstance(c, type) and issubclass(c, base) and c is not base}
    return sorted(classes, key=lambda cls: cls.__name__)


@like_one_process
def every_loss():
    (x, y), results = data(7, 3), {}
    for cls in _classes_of(losses, losses.Loss):
        model, targets = network(outputs=3, activation="softmax"), y
        if re.search("Sparse|Generalized|Circle", cls.__name__):
            targets = y.argmax(1)
        elif cls is losses.TorchLoss:
            continue
        elif cls is losses.CTC:
            model = network(outputs=12)
            model.add(layers.Reshape((4, 3)))
            targets = 1 + (y[:, :2] > 0.5)
        compiled(model, cls(), optimizers.SGD(0.001 if "Percent" in cls.__name__ else 0.1))
        results[cls.__name__] = trained(model, x, targets, epochs=1)
    return results


class Median(metrics.Metric):
    """Its state cannot be added up, and is not even in variables."""

    def reset_state(self):
        self.errors = []

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.errors += np.abs((y_true - y_pred).numpy()).ravel().tolist()

    def result(self):
        return float(np.median(self.errors or [0]))


class Worst(metrics.Metric):
    def __init__(self):
        super().__init__()
        self.worst, self.mean = self.add_variable(), metrics.Mean()

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.worst.assign(ops.maximum(self.worst, ops.max(y_true - y_pred)))
        self.mean.update_state(ops.std(y_pred))

    def result(self):
        return self.worst + self.mean.result()


@like_one_process
def every_metric():
    def made(cls):
        name = cls.__name__
        if "IoU" in name and cls is not metrics.BinaryIoU:
            return cls(3) if "Mean" in name else cls(3, [0, 1])
        return cls(0.5) if "At" in name else cls(k=2) if "TopK" in name else cls()

    unfit = metrics.Mean, metrics.Sum, metrics.MeanMetricWrapper  # They take other arguments.
    classes = [cls for cls in _classes_of(metrics, metrics.Metric) if cls not in unfit]
    of_ids = metrics.IoU, metrics.MeanIoU, metrics.Accuracy
    groups = [
        [made(c) for c in classes if "Sparse" not in c.__name__ and c not in of_ids]
        + [Median(), Worst(), lambda a, b: ops.max(a * b) - b],
        [made(cls) for cls in classes if "Sparse" in cls.__name__],
        [made(cls) for cls in of_ids],
    ]
    x, y = data(19, 3)
    inputs = ks.Input((4,))
    scores = network(outputs=3, activation="softmax")(inputs)
    model = ks.Model(inputs, [scores, layers.Identity()(scores), ops.argmax(scores, -1)])
    compiled(
        model,
        ["mse", "sparse_categorical_crossentropy", None],
        metrics=[[metrics.CosineSimilarity("across_rows", axis=0)], [], []],
        weighted_metrics=groups,
    )
    targets = [np.eye(3)[y.argmax(1)], y.argmax(1), y.argmin(1)]
    weighted = model.evaluate(x, targets, 8, 0, y[:, 0])
    return weighted, model.evaluate(x[:13], [t[:13] for t in targets], 13, 0)


@like_one_process
def losses_that_relate_rows():
    def root(y_true, y_pred):
        return ops.sqrt(ops.mean(ops.square(y_true - y_pred)))

    class Centred(losses.Loss):
        def call(self, y_true, y_pred):
            return ops.square(y_true - y_pred + ops.mean(y_pred))[:, 0]

    def saturated(y_true, y_pred):  # It is right only if the logits came along.
        return losses.binary_crossentropy(y_true, y_pred)

    x, y = data(7)
    results = [trained(compiled(loss=root), epochs=1)]
    for loss in Centred(), Centred(reduction=None), Centred(reduction="sum"):
        results.append(trained(compiled(loss=loss), x, y, sample_weight=y[:, 0], epochs=1))
    model = network(layers.Rescaling(50.0), activation="sigmoid")
    return results, compiled(model, saturated).evaluate(x, y, verbose=0)


class Penalty(layers.Layer):
    def __init__(self, reduce):
        super().__init__()
        self.reduce = reduce

    def call(self, x):
        self.add_loss(0.01 * self.reduce(ops.square(x)))
        self.add_metric(ops.mean(x), "level")
        return x


@like_one_process
def penalties_count_once():
    dense = layers.Dense(5, kernel_regularizer="l2", activity_regularizer="l1")
    model = network(dense, Penalty(ops.mean))
    dense.add_loss(lambda: 0.1 * ops.sum(ops.square(dense.bias - 1)))
    return trained(compiled(model))


@like_one_process
def batch_normalization():
    (x, y), results = data(19), []
    for options in {}, {"renorm": True, "momentum": 0.5}, {"scale": False, "center": False}:
        norms = layers.BatchNormalization(**options), layers.BatchNormalization(momentum=0.5)
        model = compiled(network(norms[0], layers.Dense(3), norms[1]), optimizer="sgd")
        results.append(trained(model, x, y, validation_split=0.1, epochs=1))
    x = np.random.default_rng(0).normal(size=(9, 3, 2)).astype("f")
    x[4:8, 1:] = 0
    stack = [layers.Masking(), layers.Dense(2), layers.BatchNormalization(), layers.GRU(1)]
    return results, trained(compiled(ks.Sequential(stack)), x, y[:9], shuffle=False)


@like_one_process
def batch_normalization_far_from_zero():
    x, y = data(16, 4)
    model = compiled(ks.Sequential([layers.BatchNormalization(momentum=0.0)]), optimizer="sgd")
    model.train_on_batch(x + 1e4, y)
    return model.layers[0].moving_variance.numpy() / (x + 1e4).astype("d").var(0)


class Adversaries(ks.Model):
    def __init__(self):
        super().__init__()
        self.maker = ks.Sequential([layers.Dense(4)])  # Built only by the first step.
        self.judge = network(layers.BatchNormalization())
        self.optimizers = [optimizers.SGD(0.1, clipnorm=0.1), optimizers.SGD(0.05)]
        self.tracker, self.steps = metrics.Mean("judge_loss"), 0

    def train_step(self, batch):
        x, y = batch
        self.steps += 1
        loss_of = losses.BinaryCrossentropy(from_logits=True)
        with ks.GradientTape() as tape:
            both = ops.concatenate([x, self.maker(y)])
            labels = ops.concatenate([ops.ones_like(y), ops.zeros_like(y)])
            judged = loss_of(labels, self.judge(both, training=True))
        weights = self.judge.trainable_weights
        self.optimizers[0].apply(tape.gradient(judged, weights), weights)
        self.zero_grad()
        made = ops.mean(ops.softplus(-self.judge(self.maker(y)))) / self.steps
        made.backward()
        weights = self.maker.trainable_weights
        self.optimizers[1].apply([v.value.grad for v in weights], weights)
        self.tracker.update_state(judged, sample_weight=len(x))
        return {"judge_loss": self.tracker.result(), "maker_loss": float(made.detach())}


@like_one_process
def custom_step_with_two_optimizers():
    model = Adversaries()
    model.compile()
    return trained(model, *data(19))


@like_one_process
def custom_steps_of_other_styles():
    class ByTheBook(ks.Sequential):
        def train_step(self, batch):
            with ks.GradientTape() as tape:
                y_pred = self(batch[0], training=True)
                loss = self.compute_loss(y=batch[1], y_pred=y_pred)
            gradients = tape.gradient(loss, self.trainable_weights)
            self.optimizer.apply_gradients(zip(gradients, self.trainable_weights, strict=True))
            return self.compute_metrics(*batch, y_pred)

    class Inherits(ks.Sequential):
        def train_step(self, batch):
            return super().train_step((2 * batch[0], batch[1]))

        def compute_loss(self, x, y, y_pred, sample_weight=None):
            return ops.sqrt(super().compute_loss(x, y, y_pred)) + ops.mean(y_pred)

    class ByHand(ks.Sequential):
        def train_step(self, batch):
            with ks.GradientTape() as tape:
                loss = ops.mean(ops.square(self(batch[0]) - batch[1]))
            for v, gradient in zip(self.weights, tape.gradient(loss, self.weights), strict=True):
                v.assign_sub(0.1 * gradient)
            return {"loss": loss}

    class ByTorch(ks.Sequential):
        def train_step(self, batch):
            loss = ops.mean(ops.square(self(batch[0]) - batch[1]))
            self.zero_grad()
            loss.backward()
            if not hasattr(self, "adam"):
                self.adam = torch.optim.Adam([v.value for v in self.weights], 0.1)
            self.adam.step()
            return {"loss": loss}

    styles = ByTheBook, Inherits, ByHand, ByTorch
    return [trained(compiled(cls([layers.Dense(1)]), metrics=["mae"]), epochs=1) for cls in styles]


@like_one_process
def torch_optimizer():
    model = ks.Sequential([layers.Dense(3), layers.TorchModuleWrapper(torch.nn.Linear(3, 1))])
    model.compile(partial(torch.optim.Adam, lr=0.1), "mse")
    return trained(model, epochs=1)


@like_one_process
def gradient_missing_on_one_rank():
    class Experts(ks.Model):
        def __init__(self):
            super().__init__()
            self.common, self.rare, self.unused = (ks.Variable(0.5) for _ in range(3))

        def call(self, x):
            y, chosen = x[:, :1] * self.common, x[:, 1:2] > 5
            return ops.where(chosen, y + self.rare, y) if ops.any(chosen) else y

    x, y = data(16)
    x[[7, 8], 1] = 9
    model = compiled(Experts(), optimizer=optimizers.AdamW(0.1, weight_decay=0.1))
    # The warning is of the weight that no rank uses.
    with warnings.catch_warnings(action="ignore"), processes.always_divide():
        return trained(model, x, y, shuffle=False)


@like_one_process
def torch_module_with_batch_norm():
    nn = torch.nn
    parts = nn.Unflatten(1, (1, 5)), nn.Conv1d(1, 2, 2), nn.BatchNorm1d(2), nn.Flatten()
    module = nn.Sequential(*parts, nn.BatchNorm1d(8, momentum=None, affine=False))
    return trained(compiled(network(layers.TorchModuleWrapper(module)), optimizer="sgd"), *data(19))


@like_one_process
def text_dicts_and_a_generator():
    words, (x, y) = np.array(list("abcabcabc"), object), data(9)
    inputs = {"word": ks.Input((), dtype="string"), "x": ks.Input((4,))}
    ids = layers.StringLookup(vocabulary=list("abc"))(inputs["word"])
    features = layers.Concatenate()([layers.Embedding(4, 2)(ids), inputs["x"]])
    model = compiled(ks.Model(inputs, layers.Dense(1)(features)))
    batches = (({"word": words[:n], "x": x[:n]}, y[:n]) for n in (9, 1, 4))
    return trained(model, batches, epochs=1)


@like_one_process
def accumulated_gradients_and_compiled_step():
    optimizer = optimizers.SGD(0.1, gradient_accumulation_steps=2)
    return trained(compiled(optimizer=optimizer, jit_compile=processes.count() > 1))


@like_one_process
def shuffled_loader_and_dataset():
    x, y = data()
    loader = torch.utils.data.DataLoader(list(zip(x, y, strict=True)), 8, shuffle=True)
    dataset = ks.data.Dataset.from_tensor_slices((x, y)).shuffle(17).batch(8)
    return [trained(compiled(), source, batch_size=None) for source in (loader, dataset)]


class Summing(ks.Sequential):
    def train_step(self, batch):
        with ks.GradientTape() as tape:
            errors = ops.square(self(batch[0]) - batch[1])  # The tape sums them.
        self.optimizer.apply(tape.gradient(errors, self.weights), self.weights)
        return {"loss": ops.mean(errors)}


@like_one_process
def undivided_for_a_sum_in_add_loss():
    return trained(compiled(network(Penalty(ops.sum))))


@like_one_process
def undivided_for_a_sum_beside_torchs_dropout():
    return trained(
        compiled(network(layers.TorchModuleWrapper(torch.nn.Dropout()), Penalty(ops.sum)))
    )


@like_one_process
def undivided_for_a_sum_into_a_weight():
    class Counting(layers.Layer):
        def build(self, shape):
            self.total = self.add_weight(shape[1:], "zeros", trainable=False)

        def call(self, x):
            self.total.assign_add(ops.sum(ops.stop_gradient(x), 0))
            return x

    return trained(compiled(ks.Sequential([Counting(), layers.Dense(1)])))


@like_one_process
def undivided_for_inputs_of_unequal_length():
    queries, table, (x, _) = ks.Input((None,)), ks.Input((None,)), data()
    model = ks.Model(
        [queries, table], layers.Dense(1)(ops.sum(queries, 1, keepdims=True) * ops.sum(table))
    )
    rules = optimizers.OptimizerMap(optimizers.Adam(), {".*/bias": optimizers.SGD()})
    model.compile(optimizers.MultiOptimizer(rules), "mse")
    return [model.train_on_batch([x[:3], x[:5]], x[:3, 0]) for _ in "ab"], model.get_weights()


@like_one_process
def undivided_for_a_sum_in_a_step():
    return trained(compiled(Summing([layers.Dense(1)]), optimizer="sgd"))


@like_one_process
def undivided_for_a_layer_that_mixes_rows():
    return trained(
        compiled(network(layers.Lambda(lambda x: x - ops.mean(x, 0)), layers.Dropout(0.5)))
    )


@like_one_process
def undivided_for_mixing_that_hardly_moves_the_loss():
    (x, y), centre = data(), layers.Lambda(lambda x: 0.01 * (x - ops.mean(x, 0)))
    model = network(centre, outputs=10, activation="softmax")
    return trained(compiled(model, "sparse_categorical_crossentropy"), x, (y * 10).astype(int))


@like_one_process
def undivided_for_gradients_clipped_by_hand():
    class Clipping(ks.Sequential):
        def train_step(self, batch):
            with ks.GradientTape() as tape:
                loss = ops.mean(ops.square(self(batch[0]) - batch[1]))
            gradients = [g * 0.1 / ops.norm(g) for g in tape.gradient(loss, self.weights)]
            self.optimizer.apply(gradients, self.weights)
            return {"loss": loss}

    x, y = data()
    return trained(compiled(Clipping([layers.Dense(1)])), x + 1, y + 9)


@like_one_process
def undivided_for_a_fixed_batch_size():
    fixed = layers.Lambda(lambda x: ops.reshape(x, (8, 5)), output_shape=(5,))
    return trained(compiled(network(fixed)), *data(16))


@like_one_process
def divided_after_a_first_step_that_failed():
    model, (x, _) = network(outputs=2, activation="softmax"), data(8)
    compiled(model, "sparse_categorical_crossentropy")
    assert failure(lambda: model.train_on_batch(x, np.full(8, 9)))
    return trained(model, x, np.arange(8) % 2)


@like_one_process
def vocabularies_that_differ():
    words = np.array(list("abcabcaab"))
    lookup = layers.StringLookup(vocabulary=list("cba" if RANK else "abc"))
    vectorizer = layers.TextVectorization(output_mode="tf_idf")
    vectorizer.adapt(["a b c", "c"] if RANK else ["a b c", "a b", "a"])
    inputs = ks.Input((), dtype="string")
    features = layers.concatenate([layers.Embedding(4, 2)(lookup(inputs)), vectorizer(inputs)])
    return trained(compiled(ks.Model(inputs, layers.Dense(1)(features))), words, data(9)[1])


@like_one_process
def torch_batch_norm_inside_a_loss():
    norm = torch.nn.BatchNorm1d(1).requires_grad_(False)
    model = compiled(network(layers.TorchModuleWrapper(torch.nn.Tanh())), lambda a, b: a * norm(b))
    return trained(model, *data(16))


@like_one_process
def undivided_for_a_stateful_layer():
    x, y = data(16)
    stack = [ks.Input(batch_shape=(8, 4, 1)), layers.GRU(1, stateful=True, dropout=0.2)]
    return trained(compiled(ks.Sequential(stack)), x[..., None], y, shuffle=False)


# --- What only several processes have.


def unwatched(function):
    """For a scenario that reads its rows, which would otherwise keep them together."""

    @wraps(function)
    def run():
        with processes.always_divide():
            return function()

    return run


class Spy(layers.Layer):
    def __init__(self):
        super().__init__()
        self.seen = []

    def call(self, x):
        self.seen.append(ops.convert_to_numpy(x).tolist())
        return x


@other
@unwatched
def rows_of_each_rank():
    spy, x = Spy(), np.arange(12.0).reshape(-1, 1)
    trained(
        compiled(ks.Sequential([spy, layers.Dense(1)])),
        x / 10,
        x,
        batch_size=11,
        epochs=1,
        shuffle=False,
    )
    return [np.round(np.ravel(rows) * 10) for rows in spy.seen[-2:]]


@other
@unwatched
def dropout_masks():
    class TorchDropout(layers.Layer):
        def call(self, x):
            return torch.nn.functional.dropout(x, 0.5)

    class Noise(layers.Layer):
        def call(self, x):
            return x * ks.random.truncated_normal(ops.shape(x))

    class Augmented(layers.Layer):
        def __init__(self):
            super().__init__()
            self.inner = layers.RandomBrightness(0.2, (0, 2))

        def call(self, x):
            return self.inner(x[..., None])[..., 0]

    class Attention(layers.MultiHeadAttention):
        def __call__(self, x):
            return super().__call__(x, x)

    class Spied(ks.Model):
        def __init__(self, layer):
            super().__init__()
            self.layer, self.spy, self.dense = layer, Spy(), layers.Dense(1)

        def call(self, x):
            return self.dense(self.spy(self.layer(x)))

    seen = []
    kinds = layers.Dropout(0.5), layers.Dropout(0.5, seed=1), TorchDropout(), Noise()
    for layer in *kinds, Augmented(), Attention(2, 2, dropout=0.5):
        model = compiled(Spied(layer))
        trained(model, np.ones((6, 8, 4)), np.ones((6, 8, 1)))
        seen.append(model.spy.seen[-2:])
    return seen


@like_one_process
def unseeded():
    """Rank 0 has one process's seed, and an optimizer that has already taken a step."""
    ks.utils.set_random_seed(RANK)
    model = compiled(optimizer=optimizers.Adam(0.01 * (1 + RANK)))
    if not RANK:
        with processes.alone():
            model.train_on_batch(*data())
    return trained(model)


@like_one_process
def different_data():
    words = np.array([f"w{i % (3 + RANK)}é" for i in range(9)], object)
    inputs = ks.Input((), dtype="string"), ks.Input((4,))
    ids = layers.StringLookup(vocabulary=["w0é", "w1é", "w2é"])(inputs[0])
    features = layers.Concatenate()([layers.Embedding(4, 2)(ids), inputs[1]])
    model, (x, y) = compiled(ks.Model(inputs, layers.Dense(1)(features))), data(9, seed=RANK)
    sizes = (9, 4) if RANK else (5, 9)
    return trained(model, (((words[:n], x[:n]), y[:n]) for n in sizes), epochs=1)


@other
@unwatched
def assigned_on_one_rank_and_built_by_numpy():
    class Odd(layers.Layer):
        def build(self, shape):
            self.drawn = ks.Variable(np.random.default_rng(RANK).normal())
            self.seen = self.add_weight((), "zeros", trainable=False)

        def call(self, x):
            if ops.any(x > 5):
                self.seen.assign(1.0)
            return x * self.drawn

    x, y = data(8, 4)
    x[7], model = 9, compiled(ks.Sequential([Odd()]))
    model.train_on_batch(x, y)
    return model.get_weights()


@other
def always_divided():
    spy = Spy()
    with processes.always_divide():
        result = trained(compiled(network(spy, Penalty(ops.sum))), *data(6))
    return {"rows": len(spy.seen[-1]), "w": result["w"]}


@other
def stop_on_last_rank():
    results = []
    for hook in "on_train_batch_end", "on_epoch_end":
        model = compiled()

        def stop(index, logs, model=model):
            model.stop_training = index == 1 and processes.count() - 1 == RANK

        trained(model, epochs=5, callbacks=[callbacks.LambdaCallback(**{hook: stop})])
        results.append(int(model.optimizer.iterations))
    return results


@other
def nan_in_last_rows():
    class Root(layers.Layer):  # Its NaN is in this rank's own part of the loss.
        def call(self, x):
            self.add_loss(ops.mean(ops.sqrt(x + 100)))
            return x

    results = []
    for bad, first in (np.nan, layers.Identity), (-200, Root):
        x, y = data(16)
        x[15, 0] = bad
        stack = [ks.Input((4,)), first(), layers.BatchNormalization(), layers.Dense(1)]
        model = compiled(ks.Sequential(stack))
        trained(model, x, y, shuffle=False, callbacks=[callbacks.TerminateOnNaN()])
        before = model.get_weights()
        error = failure(lambda: model.train_on_batch(x[8:], y[8:]))  # noqa: B023
        steps = int(model.optimizer.iterations)
        results.append(dict(steps=steps, error=error, before=before, after=model.get_weights()))
    return results


@other
def errors_on_last_rank():
    (x, y), labels, is_last = data(8), [0] * 7 + [9], processes.count() - 1 == RANK
    model = compiled(network(outputs=2, activation="softmax"), "sparse_categorical_crossentropy")
    results = {"label": failure(lambda: model.fit(x, np.array(labels), shuffle=False, verbose=0))}
    for error in ZeroDivisionError, KeyboardInterrupt:

        def fail(index, logs, error=error):
            if is_last:
                raise error("in a callback")

        hook = callbacks.LambdaCallback(on_epoch_end=fail)
        results[error.__name__] = failure(lambda: trained(compiled(), callbacks=[hook]))  # noqa: B023
    model = compiled()
    saver = callbacks.LambdaCallback(on_epoch_end=lambda *_: (1 / RANK, model.save("late.keras")))
    results["saving"] = failure(lambda: trained(model, callbacks=[saver]))
    results["batches"] = failure(lambda: trained(compiled(), *data(16 + 8 * is_last)))
    results["models"] = failure(lambda: trained(compiled(network(layers.Dense(5 + is_last)))))
    model = compiled()
    results["calls"] = failure(lambda: (model.evaluate if is_last else model.fit)(x, y))
    return results | {"afterwards": trained(compiled())}


@other
def printing_and_writing():
    folder, model = Path(f"rank{RANK}"), compiled()
    folder.mkdir()
    hooks = [
        callbacks.CSVLogger(folder / "log.csv"),
        callbacks.ModelCheckpoint(folder / "{epoch}.keras", verbose=1),
        callbacks.TensorBoard(folder / "events"),
        callbacks.BackupAndRestore(folder / "backup", delete_checkpoint=False),
        callbacks.LambdaCallback(on_train_end=lambda logs: print("from a callback")),
    ]
    model.summary()
    trained(model, verbose=1, callbacks=hooks)
    model.evaluate(*data())
    model.predict(data()[0])
    return sorted(path.name for path in folder.iterdir())


@other
def saving_and_loading():
    model, results, renames, replace = compiled(), [], [], os.replace
    os.replace = lambda *paths: renames.append(paths) or replace(*paths)
    manager = ks.CheckpointManager(ks.Checkpoint(model=model), "checkpoints", max_to_keep=2)
    for _ in range(3):
        trained(model, epochs=1)
        model.save("model.keras")
        model.save_weights("model.weights.h5")
        copies = [ks.models.load_model("model.keras"), network(), network()]
        copies[1].load_weights("model.weights.h5")
        ks.Checkpoint(model=copies[2]).restore(manager.save()).expect_partial()
        results.append([one.get_weights() for one in (model, *copies)])
    os.replace = replace
    error = failure(lambda: model.save("absent/model.keras"))
    return {"weights": results, "files": len(renames), "error": error}


@other
def calls_on_one_rank():
    model, (x, y) = compiled(), data()
    for rank in range(processes.count()):
        trained(model, epochs=1)
        if rank == RANK:
            model.save(f"only{rank}.keras")
            outputs = model.predict(x, verbose=0)
            with processes.alone():
                loss = model.evaluate(x, y, verbose=0)
    model.save(f"each{RANK}.keras")
    trained(model, epochs=1)
    files = sorted(path.name for name in ("only*", "each*") for path in Path().glob(name))
    return {"files": files, "loss": loss, "expected": np.mean(np.square(outputs - y))}


@other
def saving_in_callbacks_of_the_last_rank():
    model, hooks = compiled(), ("on_train_batch_begin", "on_epoch_end")
    savers = {hook: lambda *_, hook=hook: model.save(f"{hook}.keras") for hook in hooks}
    saver = callbacks.LambdaCallback(**savers)
    trained(model, *data(16), epochs=1, callbacks=[saver] * bool(RANK))
    return sorted(path.stem for path in Path().glob("on_*.keras"))


def per_step(train):
    """The collectives, checksums and walks by which a pass of 3 steps exceeds one of 2."""
    calls, counts = [], []

    def counted(owner, name):
        original = getattr(owner, name)
        return patch.object(owner, name, lambda *a, **k: calls.append(name) or original(*a, **k))

    def weights(model):
        calls.append("walks")
        return original_weights.fget(model)

    original_weights = ks.Model.weights
    with contextlib.ExitStack() as stack:
        for name in "all_gather", "all_reduce", "broadcast", "barrier":
            stack.enter_context(counted(torch.distributed, name))
        stack.enter_context(counted(kernels, "loss_slope"))
        stack.enter_context(counted(xxhash, "xxh3_64_hexdigest"))
        stack.enter_context(patch.object(ks.Sequential, "weights", property(weights)))
        for steps in 2, 2, 3:
            calls.clear()
            train(steps)
            counts.append(Counter(calls))
    return counts[2] - counts[1]


def _batches(steps):
    return (data(8, seed=step) for step in range(steps))


@other
def exchanges_of_a_step():
    def fit(model, source=_batches, **options):
        return per_step(lambda n: model.fit(source(n), verbose=0, **options))

    def weighted(steps):
        return ((x, y, y[:, 0]) for x, y in _batches(steps))

    def samples(steps):
        return torch.utils.data.TensorDataset(*map(torch.tensor, data(32 * steps)))

    listener = callbacks.LambdaCallback(on_train_batch_end=lambda *_: None)
    regularized = network(layers.Dense(3, kernel_regularizer="l2"), layers.Dropout(0.5))
    masked = ks.Sequential([ks.Input((4,)), layers.Embedding(2, 1, mask_zero=True)])
    model, y = compiled(metrics=["mae"], optimizer="adam"), np.ones((8, 4, 1))
    return {
        "stream": fit(model),
        "samples": fit(model, samples),
        "weighted": fit(compiled(regularized, weighted_metrics=["mae"]), weighted),
        "normalized": fit(compiled(network(layers.BatchNormalization()))),
        "masked": fit(compiled(masked), lambda n: ((np.eye(8, 4), y) for _ in range(n))),
        "observed": fit(model, callbacks=[listener]),
        "evaluated": per_step(lambda n: model.evaluate(_batches(n), verbose=0)),
    }


def small_buckets(function):
    @wraps(function)
    def run():
        with patch.object(buckets, "BUCKET_BYTES", (1, 200)):
            return function()

    return run


def deep(*first):
    return network(*first, *(layers.Dense(5, "tanh") for _ in range(6)))


@like_one_process
@small_buckets
def several_buckets():
    with_module = layers.TorchModuleWrapper(torch.nn.Linear(5, 5))
    firsts = (), [layers.BatchNormalization()], [Penalty(ops.mean), with_module]
    return [trained(compiled(deep(*first), metrics=["mae"])) for first in firsts]


@like_one_process
@small_buckets
def weights_that_a_recomputation_or_nothing_reaches():
    class Recomputed(ks.Model):
        def __init__(self):
            super().__init__()
            self.first, self.last = network(outputs=3), layers.Dense(1)
            self.shared, self.unused = layers.Dense(3), ks.Variable(1.0)

        def call(self, x):
            x = self.shared(self.first(x))
            return self.last(ops.fori_loop(0, 2, lambda i, x: self.shared(x), x, recompute=True))

    with warnings.catch_warnings(action="ignore"), processes.always_divide():
        return trained(compiled(Recomputed(), optimizer=optimizers.SGD(0.1, weight_decay=0.1)))


@other
@small_buckets
def order_of_buckets_and_gradients():
    """When buckets leave, and when the first layer's gradient comes."""
    results, all_reduce = [], torch.distributed.all_reduce
    for model in compiled(deep()), compiled(deep(Penalty(ops.mean))):
        events = []
        model.weights[0].storage.register_hook(lambda _, events=events: events.append("first"))

        def sending(x, events=events, **options):
            events.append(x.numel())
            return all_reduce(x, **options)

        with patch.object(torch.distributed, "all_reduce", sending):
            model.train_on_batch(*data())
        results.append({"events": events, "weights": model.count_params()})
    return results


@other
@small_buckets
def failures_between_buckets():
    def fail(gradient):
        if RANK and next(steps) == 1:
            raise ZeroDivisionError("in a backward pass")

    model, steps = compiled(deep(layers.BatchNormalization())), itertools.count()
    model.weights[-6].storage.register_hook(fail)
    results = {
        "backward": failure(lambda: trained(model)),
        "steps": int(model.optimizer.iterations),
    }
    results["batches"] = failure(lambda: model.fit(_batches(2 + RANK), verbose=0))
    sizes = 8, 8 + RANK
    results["rows"] = failure(lambda: model.fit((data(n) for n in sizes), verbose=0))
    return results | {"afterwards": trained(model)}


@like_one_process
def logs_that_one_rank_reads():
    seen, (x, y) = [], data(25)
    reader = callbacks.LambdaCallback(on_train_batch_end=lambda i, logs: seen.append(dict(logs)))
    model = compiled(metrics=["mae", metrics.RootMeanSquaredError()])
    result = trained(model, x, y, callbacks=[reader] * (RANK == 0))
    return result, (collective_checks.check("seen", seen)[0] if processes.count() > 1 else seen)


@other
def progress_bar():
    with patch.multiple(progress, is_watched=lambda: True, _REDRAW_SECONDS=0):
        model = compiled(metrics=["mae"])
        result = trained(model, *data(32), verbose=1, epochs=1)
        return result, model.evaluate(*data(32), batch_size=8)


@other
def stop_without_a_callback():
    def batches():
        for step, batch in enumerate(_batches(5)):
            model.stop_training = bool(RANK and step == 2)
            yield batch

    model = compiled()
    model.fit(batches(), verbose=0)
    return int(model.optimizer.iterations)


class Samples(torch.utils.data.Dataset):
    """Notes the rows that it gives in a file, since workers may be the ones to read them."""

    def __init__(self, log=os.devnull):
        self.log, (self.x, self.y) = log, data(19)

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        assert "workers" not in self.log or torch.utils.data.get_worker_info()
        with open(self.log, "a") as file:
            print(row, file=file)
        return self.x[row], self.y[row]


def _indexed_sources(samples):
    loader = partial(torch.utils.data.DataLoader, batch_size=8, shuffle=True)
    return {
        "samples": lambda: samples("samples"),
        "loader": lambda: loader(samples("loader"), generator=torch.Generator().manual_seed(0)),
        "workers": lambda: loader(samples("workers"), num_workers=1, persistent_workers=True),
    }


@like_one_process
def sources_that_are_read_by_row():
    sources = _indexed_sources(lambda name: Samples()).values()
    models = (lambda: ks.Sequential([layers.Dense(1)])), lambda: network(Penalty(ops.mean))
    return [trained(compiled(model()), source()) for source in sources for model in models]


@like_one_process
def undivided_though_read_by_row():
    sources = _indexed_sources(lambda name: Samples()).values()
    return [trained(compiled(network(Penalty(ops.sum))), source()) for source in sources]


@like_one_process
def loader_that_mixes_its_samples():
    def centred(samples):
        x, y = torch.utils.data.default_collate(samples)
        return x - x.mean(0), y

    return trained(compiled(), torch.utils.data.DataLoader(Samples(), 8, collate_fn=centred))


@other
def rows_that_each_rank_loads():
    results = {}
    for name, source in _indexed_sources(lambda name: Samples(f"{name}-{RANK}")).items():
        trained(compiled(), source(), epochs=1)
        results[name] = list(map(int, Path(f"{name}-{RANK}").read_text().split()))
    x, y = data(19)
    mapped = np.lib.format.open_memmap(f"x-{RANK}.npy", "w+", x.dtype, x.shape)
    pipeline = ks.data.Dataset.from_tensor_slices((x, y)).shuffle(19).batch(8)
    chunk = Arrays._chunk
    for name, source in dict(arrays=(x, y), mapped=(mapped, y), pipeline=[pipeline]).items():
        with patch.object(Arrays, "_chunk", autospec=True, side_effect=chunk) as reads:
            trained(compiled(), *source, epochs=1)
        results[name] = [int(row) for call in reads.call_args_list[::2] for row in call.args[2]]
    return results


@like_one_process
def directories():
    """Each process has a copy of the files, as on a machine of its own."""
    from PIL import Image

    rng, results = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as root:
        for row in range(11):
            (folder := Path(root, "ab"[row % 2])).mkdir(exist_ok=True)
            Image.fromarray(rng.integers(0, 9, (2, 2), "uint8")).save(folder / f"{row}.png")
            (folder / f"{row}.txt").write_text("abc"[row % 3])
        options = {"batch_size": 4, "verbose": False}
        pictures = ks.utils.image_dataset_from_directory(root, image_size=(2, 2), **options)
        model = ks.Sequential([ks.Input((2, 2, 3)), layers.Flatten(), layers.Dense(1)])
        with patch.object(images, "read_pixels", side_effect=images.read_pixels) as reads:
            results.append(trained(compiled(model, "mae"), pictures.prefetch(1), batch_size=None))
        # A batch of 4, 4 and 3 rows in each of two epochs.
        assert reads.call_count == (22 if processes.count() == 1 else [12, 10][RANK])
        texts = ks.utils.text_dataset_from_directory(root, **options)
        lookup = layers.StringLookup(vocabulary=list("abc"))
        model = ks.Sequential([lookup, layers.Embedding(4, 2), layers.Dense(1)])
        return results, trained(compiled(model), texts, batch_size=None, validation_data=texts)


@other
def draws_of_a_data_set():
    class Noise(Samples):
        def __getitem__(self, row):
            drawn.append(float(torch.rand(())))
            return self.x[row] + drawn[-1] + np.random.default_rng().normal(), self.y[row]

    drawn = []
    trained(compiled(), Noise())
    return drawn[34:]  # The first are for the comparison of the sources.


class Noisy(Samples):
    def __getitem__(self, row):
        return self.x[row] + torch.rand(()).item(), self.y[row]


@other
def resumed_with_own_rows():
    def train(source, name, *hooks):
        ks.utils.set_random_seed(0)
        backup = callbacks.BackupAndRestore(name, save_freq=1)
        return trained(compiled(metrics=["mae"]), source(), callbacks=[backup, *hooks])

    def fail(step, logs):
        if step == 1 and not Path(failed := f"failed-{name}-{RANK}").exists():
            Path(failed).touch()
            raise ZeroDivisionError

    results, hook = [], callbacks.LambdaCallback(on_train_batch_begin=fail)
    loader = partial(torch.utils.data.DataLoader, batch_size=8, shuffle=True)
    sources = Noisy, lambda: loader(Noisy()), lambda: loader(Noisy(), num_workers=1)
    for name, source in zip(("of samples", "of loader", "of workers"), sources, strict=True):
        assert "ZeroDivisionError" in failure(partial(train, source, name, hook))
        results.append([train(source, name, hook), train(source, f"unbroken {name}", hook)])
    return results


@like_one_process
def different_splits():
    order = np.random.default_rng(RANK).permutation(17) + 1
    subset = torch.utils.data.Subset(Samples(), [0, *order[:9], 18])
    return trained(compiled(), subset), trained(compiled(), *data(seed=RANK))


@like_one_process
def samplers_with_other_orders():
    order = np.random.default_rng(RANK).permutation(19).tolist()
    return trained(compiled(), torch.utils.data.DataLoader(Samples(), 8, sampler=order))


Loader = partial(torch.utils.data.DataLoader, batch_size=8)


class Split(torch.utils.data.Dataset):
    """Each process picks other rows, and augments them."""

    def __init__(self, noise, labels):
        self.x, self.noise, self.labels = data(seed=RANK)[0], noise, labels

    def __len__(self):
        return len(self.x)

    def __getitem__(self, i):
        return (self.x[i] + 1e-6 * self.noise(4)).astype("f"), self.labels[i]


@like_one_process
def different_splits_under_augmentation():
    zeros, labels = np.zeros((17, 1), "f"), data(seed=RANK)[1]
    labels[[0, -1]] = 0
    results = [
        trained(compiled(), Split(np.random.rand, zeros)),
        trained(compiled(), Loader(Split(np.random.rand, zeros), num_workers=1), epochs=1),
    ]
    return results, trained(compiled(), Loader(Split(np.random.default_rng().random, labels)))


@like_one_process
def different_data_after_a_callback():
    (x, y), tensors = data(), [*map(torch.tensor, data())]

    def relabel(epoch, logs):
        y[5] += not RANK
        tensors[1].add_(int(not RANK))

    hooks = [callbacks.LambdaCallback(on_epoch_end=relabel)]
    loader = Loader(torch.utils.data.TensorDataset(*tensors))
    return [
        trained(compiled(), x, y, validation_data=(x, y), callbacks=hooks),
        trained(compiled(), loader, callbacks=hooks),
    ]


class Scaled(torch.utils.data.Dataset):
    def __len__(self):
        return 17

    def __getitem__(self, i):
        return self.__getitems__([i])[0]

    def __getitems__(self, keys):
        x, y = (part[keys] for part in data())
        return list(zip(x / abs(x).max(), y, strict=True))


@like_one_process
def data_set_that_reads_whole_batches():
    return trained(compiled(), Loader(torch.utils.data.Subset(Scaled(), range(16))))


class Damaged(torch.utils.data.TensorDataset):
    def __getitem__(self, i):
        if not i:
            raise FileNotFoundError
        return super().__getitem__(i)


@like_one_process
def sampler_that_avoids_a_damaged_sample():
    return trained(compiled(), Loader(Damaged(*map(torch.tensor, data())), sampler=range(1, 17)))


@like_one_process
def model_that_only_rank_zero_has_built():
    model = compiled(ks.Sequential([layers.Dense(3), layers.Dense(1)]))
    if not RANK:
        model.predict(data()[0], verbose=0)
    return trained(model, Loader(torch.utils.data.TensorDataset(*map(torch.tensor, data()))))


def _augmenting(layer):
    return compiled(network(layers.Dense(48), layers.Reshape((4, 4, 3)), layer, layers.Flatten()))


class Mixing(ks.Sequential):
    def train_step(self, batch):
        mixed = self.mix({"images": ops.reshape(batch[0], (-1, 2, 2, 1)), "labels": batch[1]})
        return super().train_step((ops.reshape(mixed["images"], (-1, 4)), mixed["labels"]))


@like_one_process
def augmentations_of_a_whole_batch():
    kinds = layers.MixUp, layers.CutMix, layers.Mosaic, partial(layers.RandomCrop, 2, 2)
    results = [trained(_augmenting(kind(seed=1))) for kind in kinds]
    model = Mixing([ks.Input((4,)), layers.Dense(1)])
    vars(model)["mix"] = layers.MixUp(1.0, seed=1)
    cropping = _augmenting(layers.RandomCrop(2, 2, seed=1))
    return results, trained(compiled(model)), trained(cropping, micro_batch_size=2)


@like_one_process
def recomputed_where_only_one_shard_is_large():
    with ks.RematScope("larger_than", output_size_threshold=22):
        model = network(layers.BatchNormalization(), layers.Dense(5), layers.BatchNormalization())
    return trained(compiled(model), *data(40), batch_size=9)


@other
def torchs_draws_in_micro_batches():
    model, seeds = network(layers.TorchModuleWrapper(torch.nn.Dropout())), []
    for _ in range(2):
        compiled(model, optimizer=optimizers.SGD(0.1, gradient_accumulation_steps=4))
        with patch.object(kernels, "seed_library", side_effect=kernels.seed_library) as seed:
            trained(model, *data(32), epochs=1, micro_batch_size=2)
        seeds += [str(call.args[0]) for call in seed.call_args_list]
    return seeds


def abandon():
    """Only rank 0 calls `evaluate`. The other ends once rank 0 has said what it waits for."""
    said = Path("said")
    if RANK:
        while not (said.exists() and said.read_text()):
            time.sleep(0.05)
        return
    collective_checks.PATIENCE_SECONDS = 0.1
    with said.open("w", buffering=1) as file, contextlib.redirect_stderr(file):
        compiled().evaluate(*data())


def die():
    def kill(batch, logs):
        if batch and processes.count() - 1 == RANK:
            os.kill(os.getpid(), signal.SIGKILL)

    trained(compiled(), callbacks=[callbacks.LambdaCallback(on_train_batch_begin=kill)])


if __name__ == "__main__":
    results = {}
    for name, function in (LIKE_ONE_PROCESS | OTHERS).items():
        if name in sys.argv[2:] or not sys.argv[2:]:
            faulthandler.dump_traceback_later(PATIENCE, exit=True)  # Shows where a hang is.
            try:
                results[name] = run(function)
            except Exception:
                results[name] = {"error": traceback.format_exc()}
    Path(f"results-{RANK}.json").write_text(json.dumps(results))
    {"abandon": abandon, "die": die}[sys.argv[1]]()
