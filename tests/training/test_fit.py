import io
import tracemalloc
import warnings

import numpy as np
import pytest
import torch

import kerasish
from kerasish import Input, Model, Sequential, Variable, layers, losses, metrics, ops
from kerasish.callbacks import Callback
from tests.support import assert_close, assert_identical, floats, using_backend


def regressor(optimizer="sgd", loss="mse", **options):
    model = Sequential([Input((3,)), layers.Dense(4, "tanh"), layers.Dense(1)])
    model.compile(optimizer, loss, **options)
    return model


@pytest.fixture
def data(rng):
    return floats(rng, 20, 3), floats(rng, 20, 1)


class Recorder(Model):
    """Notes the rows of each batch, and whether it was training."""

    def __init__(self):
        super().__init__()
        self.w, self.batches = Variable(1.0), []
        self.compile("sgd", "mse")
        self.built = True

    def call(self, x, training=False):
        if training:
            self.batches.append(x[:, 0].int().tolist())
        return x * self.w * 0


def test_shuffling_covers_each_row_once_and_follows_the_seed():
    rows, orders = np.arange(1000.0)[:, None], []
    for _ in range(2):
        kerasish.utils.set_random_seed(7)
        model = Recorder()
        model.fit(rows, rows, batch_size=3, epochs=2, verbose=0)
        orders.append(sum(model.batches, []))
    first, second = orders[0][:1000], orders[0][1000:]
    assert orders[0] == orders[1] and first != second
    assert sorted(first) == sorted(second) == list(range(1000))


def test_steps_per_epoch_goes_on_and_wraps():
    model, rows = Recorder(), np.arange(5.0)[:, None]
    history = model.fit(
        rows, rows, 2, epochs=4, initial_epoch=2, steps_per_epoch=2, shuffle=False, verbose=0
    )
    assert model.batches == [[0, 1], [2, 3], [4], [0, 1]] and history.epoch == [2, 3]


@pytest.mark.parametrize("frequency, count", [(2, 2), ([1, 2, 5], 3)])
def test_validation_freq(data, frequency, count):
    history = regressor().fit(
        *data, epochs=5, validation_data=data, validation_freq=frequency, verbose=0
    )
    assert len(history.history["val_loss"]) == count and len(history.history["loss"]) == 5


def test_results_are_means_over_samples_whatever_the_batches(data, backend):
    model = regressor(metrics=["mae", lambda y, p: ops.mean(ops.abs(y - p))])
    errors = model.predict(data[0], verbose=0) - data[1]
    for batch_size in 3, 19:
        expected = [np.mean(errors**2), np.mean(abs(errors)), np.mean(abs(errors))]
        assert_close(model.evaluate(*data, batch_size=batch_size, verbose=0), expected)
    assert model.metrics_names == ["loss", "mae", "<lambda>"]


def test_on_batch_methods_report_that_batch_alone(data):
    model, (x, y) = regressor(kerasish.optimizers.SGD(0.0), metrics=["mae"]), data
    model.train_on_batch(x[:5], y[:5])
    errors = model.predict_on_batch(x[5:]) - y[5:]
    for method in model.train_on_batch, model.test_on_batch:
        assert_close(method(x[5:], y[5:]), [np.mean(errors**2), np.mean(abs(errors))])


def test_log_keys_depend_on_that_compile_alone(data):
    for _ in range(2):
        model = regressor(
            metrics=[metrics.Precision(), metrics.Precision(0.1)], weighted_metrics=["precision"]
        )
        keys = list(model.evaluate(*data, verbose=0, return_dict=True))
    assert keys == ["loss", "precision", "precision_1", "weighted_precision"]


def test_accuracy_follows_the_loss():
    x, y = np.array([[0.2, -0.2], [0.2, 0.3]]), np.array([[1, 0], [1, 1]])
    model = Sequential([layers.Activation(None)])
    model.compile(loss=losses.BinaryCrossentropy(from_logits=True), metrics=["accuracy"])
    assert model.evaluate(x, y, verbose=0)[1] == 1


def test_metric_functions_get_detached_tensors(data):
    def on_host(y_true, y_pred):
        assert not y_pred.requires_grad
        return np.abs(y_true.numpy() - y_pred.numpy())

    logs = regressor(metrics=[on_host, "mae"]).fit(*data, verbose=0).history
    assert_close(logs["on_host"], logs["mae"])


def test_dicts_match_by_name(rng):
    a, b = Input((1,), name="a"), Input((1,), name="b")
    model = Model([b, a], {"sum": a + b, "diff": a - b})
    model.compile(loss={"sum": "mse", "diff": "mae"}, metrics={"diff": "mse"})
    x = {"a": np.full((2, 1), 5), "b": np.ones((2, 1))}
    logs = model.evaluate(
        x, {"diff": np.full(2, 2), "sum": np.full(2, 3)}, verbose=0, return_dict=True
    )
    assert logs == {"loss": 11, "diff_loss": 2, "sum_loss": 9, "diff_mse": 4}
    with pytest.raises(ValueError, match="dict, which has no order"):
        model.evaluate(x, [np.ones(2), np.ones(2)], verbose=0)
    with pytest.raises(ValueError, match="'b' is missing"):
        model.predict({"a": x["a"], "c": x["b"]}, verbose=0)
    with pytest.raises(ValueError, match="Did you mean 'diff'"):
        model.compile(loss={"dif": "mse"})


def test_callbacks_hear_everything_and_can_stop(data):
    events = []

    class Listener(Callback):
        def __init__(self):
            self.batch_losses = []

        def on_batch_end(self, batch, logs=None):
            self.batch_losses.append(logs["loss"])

        def on_test_batch_begin(self, batch, logs=None):
            events.append("test batch")

        def on_epoch_end(self, epoch, logs=None):
            logs["extra"] = self.params["steps"]
            self.model.stop_training = epoch == 1

        def on_train_end(self, logs=None):
            events.append(sorted(logs))

    listener = Listener()
    history = regressor().fit(*data, 8, 5, 0, [listener], validation_data=data)
    assert (
        history.history["extra"] == [3, 3]
        and listener.batch_losses[2::3] == history.history["loss"]
    )
    assert events == ["test batch"] * 6 + [["extra", "loss", "val_loss"]]


def test_evaluating_in_a_batch_callback_leaves_the_epochs_means(data):
    class Evaluates(Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.evaluate(data[0], data[1] + 100, verbose=0)

    model = regressor(kerasish.optimizers.SGD(0.0), metrics=["mae"])
    runs = [model.fit(*data, 8, verbose=0, callbacks=c).history for c in ([Evaluates()], [])]
    assert_close(*runs)


def test_progress_in_a_log_and_in_a_terminal(data, capsys, monkeypatch):
    model = regressor()
    for verbose, lines in (0, 0), (1, 2), (2, 2), ("auto", 2):
        model.fit(*data, epochs=2, verbose=verbose)
        printed = capsys.readouterr().out
        assert len(printed.splitlines()) == lines and "\r" not in printed
    assert printed.startswith("Epoch 1/2 - 1/1 - ") and " - loss: " in printed

    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stdout", terminal)
    model.fit(*data)
    assert "\rEpoch 1/1 0/1 |" in terminal.getvalue() and "loss: " in terminal.getvalue()


def array_variants(x, folder):
    read_only = x.astype("float32")
    read_only.flags.writeable = False
    np.save(folder / "x.npy", read_only)
    yield from (
        x.astype(t) for t in ("float64", "float16", "uint8", "bool", "uint16", "int64", ">f4")
    )
    yield from (
        read_only,
        x[::-1].copy()[::-1],
        np.asfortranarray(x),
        np.load(folder / "x.npy", mmap_mode="r"),
    )
    yield from (x.tolist(), list(x), torch.tensor(x), ops.convert_to_tensor(x))


@pytest.mark.parametrize("subclassed", [False, True])
def test_all_kinds_of_array_just_work(rng, tmp_path, subclassed):
    class Net(Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(1)

        def call(self, x):
            return self.dense(x)

    x, y, results = rng.integers(0, 2, (10, 3)), rng.integers(0, 2, 10), []
    for variant in array_variants(x, tmp_path):
        if subclassed and isinstance(variant, list) and isinstance(variant[0], np.ndarray):
            continue  # To a subclassed model, a list of arrays is several inputs.
        kerasish.utils.set_random_seed(1)
        model = Net() if subclassed else Sequential([Input((3,)), layers.Dense(1)])
        model.compile("adam", "mse")
        model.fit(variant, y.tolist(), batch_size=4, verbose=0)
        results.append(model.predict(variant, verbose=0))
        assert_close(results[-1], results[0])
        assert_identical(np.asarray(variant), x)


def test_a_float64_model_keeps_float64_data():
    model = Sequential([layers.Dense(1, kernel_initializer="ones", dtype="float64")])
    assert model.predict(np.array([[1 + 1e-12]]), verbose=0)[0, 0] == 1 + 1e-12


@pytest.mark.parametrize(
    "act, error, message",
    [
        (lambda m, x, y: m.fit(x, y[:5]), ValueError, "x has 20, y has 5"),
        (lambda m, x, y: m.fit(x[:0], y[:0]), ValueError, "empty array"),
        (lambda m, x, y: m.predict([]), ValueError, "empty array"),
        (
            lambda m, x, y: m.fit(x[:, :2], y),
            ValueError,
            r"got shape \(20, 2\).*expected \(None, 3\)",
        ),
        (lambda m, x, y: m.predict(x[0]), ValueError, r"got shape \(3,\).*x\[None\]"),
        (
            lambda m, x, y: m.fit(x, x),
            ValueError,
            r"targets of shape \(20, 3\) for outputs of shape \(20, 1\)",
        ),
        (lambda m, x, y: m.fit(np.full(x.shape, None), y), ValueError, "dtype object"),
        (lambda m, x, y: m.fit(x, ["cat"] * 20), ValueError, "strings, such as 'cat' as y"),
        (lambda m, x, y: m.fit([[1, 2, 3], [1]], [1, 2]), ValueError, "rows of different lengths"),
        (lambda m, x, y: m.fit(x), ValueError, "no target"),
        (lambda m, x, y: m.fit(x, y, epoch=2), TypeError, "Did you mean 'epochs'"),
        (lambda m, x, y: m.fit(x, y, batch_size=0), ValueError, "batch_size=0"),
        (lambda m, x, y: m.fit(x, y, validation_split=20), ValueError, "validation_split=20"),
        (lambda m, x, y: m.fit(x, y, validation_data=(x[:, :2], y)), ValueError, r"\(20, 2\)"),
        (
            lambda m, x, y: m.fit(x, y, sample_weight=x),
            ValueError,
            r"sample_weight of shape \(20, 3\)",
        ),
        (lambda m, x, y: m.fit(x, y, class_weight=[1, 2]), ValueError, "dict from class index"),
        (lambda m, x, y: m.fit(x, y, callbacks=[Callback]), TypeError, r"Callback\(\)"),
        (
            lambda m, x, y: m.compile("adma"),
            ValueError,
            "Unknown optimizer 'adma'. Did you mean 'adam'",
        ),
        (
            lambda m, x, y: m.compile(loss="binary_cross_entropy"),
            ValueError,
            "Did you mean 'binary_crossentropy'",
        ),
        (lambda m, x, y: m.compile(metrics=["acuracy"]), ValueError, "Did you mean 'accuracy'"),
        (lambda m, x, y: m.compile(jit_compile="xla"), ValueError, "jit_compile"),
        (lambda m, x, y: (m.compile(), m.fit(x, y)), ValueError, "no loss"),
        (
            lambda m, x, y: Sequential([layers.Dense(1)]).fit(x, y),
            RuntimeError,
            "compiled before fit",
        ),
    ],
)
def test_bad_input_is_named_and_changes_nothing(data, act, error, message):
    model = regressor()
    before = model.get_weights()
    with pytest.raises(error, match=message):
        act(model, *data)
    assert_identical(model.get_weights(), before)


def test_the_numpy_backend_says_to_use_torch(data):
    with using_backend("numpy"), pytest.raises(NotImplementedError, match="use torch"):
        regressor().fit(*data)


def test_warnings(data):
    model = regressor()
    model.unused = Variable(1.0, name="forgotten")
    with pytest.warns(UserWarning, match="No gradient for 'forgotten'"):
        model.fit(*data, verbose=0)
    model.trainable = False
    model.compile("sgd", "mse")
    with pytest.warns(UserWarning, match="no trainable weights"):
        model.fit(*data, verbose=0)


@pytest.mark.parametrize("one_hot", [False, True])
def test_a_split_that_hides_a_class_warns(data, one_hot):
    labels = np.repeat([0, 1, 2], [8, 8, 4])
    model = Sequential([layers.Dense(3, "softmax")])
    model.compile(
        "sgd", "categorical_crossentropy" if one_hot else "sparse_categorical_crossentropy"
    )
    with pytest.warns(UserWarning, match="never sees: 2"):
        model.fit(
            data[0], np.eye(3)[labels] if one_hot else labels, validation_split=0.2, verbose=0
        )
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        regressor().fit(data[0], labels, validation_split=0.2, verbose=0)


def test_fit_makes_no_second_copy_of_the_array(rng):
    x, y = floats(rng, 12000, 1000), floats(rng, 12000)
    model = Sequential([layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(x[:64], y[:64], verbose=0)
    tracemalloc.start()
    model.fit(x, y, validation_split=0.1, verbose=0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def test_targets_of_several_outputs_may_be_plain_lists(data):
    x = Input((3,))
    model = Model(x, [x[:, :1], x[:, 1:2]])
    model.compile(loss="mse")
    assert_close(model.evaluate(data[0], data[0].T[:2].tolist(), verbose=0), [0.0] * 3)


def test_a_layer_that_is_called_but_not_held_warns(data):
    stray = layers.Dense(3, name="stray")

    class Net(Model):
        def __init__(self):
            super().__init__()
            self.head = layers.Dense(1)

        def call(self, x):
            return self.head(stray(x))

    model = Net()
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="calls Dense 'stray' but does not hold it"):
        model.fit(*data, verbose=0)
    model.stray = kerasish.tracking.no_dependency(stray)
    model.compile("sgd", "mse")
    model.fit(*data, verbose=0)


def test_binary_targets_outside_0_to_1_are_refused(data):
    model = regressor(loss=losses.BinaryCrossentropy(from_logits=True))
    with pytest.raises(ValueError, match="got the target -1, expected 0 to 1"):
        model.fit(data[0], np.sign(data[1]), verbose=0)


@pytest.mark.parametrize("dtype", ["float32", "float64", ">f4", "float16", "int64", "uint16", bool])
@pytest.mark.parametrize("wanted", ["float32", "float64"])
def test_predict_on_a_few_rows_is_predict_through_the_loop(backend, dtype, wanted):
    class Odd(kerasish.Model):
        def build(self, shape):
            self.table = kerasish.Variable(np.ones(3))

        def call(self, x):
            x *= x
            return {"x": x, "total": kerasish.ops.sum(x), "table": self.table[:2], "none": None}

    x = (np.arange(6).reshape(3, 2).T * 1.1).astype(dtype)
    model, given = Odd(dtype=wanted), x.copy()
    quick, looped = model.predict(x, verbose=0), model.predict(x, batch_size=32, verbose=0)
    assert quick.pop("none") is looped.pop("none")
    for name, array in quick.items():
        np.testing.assert_array_equal(array, looped[name], strict=True)
    quick["table"] += 1
    assert model.table.numpy().tolist() == [1, 1, 1] and np.array_equal(x, given)


def test_large_shuffled_batches_keep_each_row_with_its_target(rng):
    x = floats(rng, 100, 4096)
    model = Sequential([Input((4096,)), layers.Dense(1, kernel_initializer="zeros")])
    model.layers[0].kernel.assign(np.eye(4096, 1))
    model.compile(kerasish.optimizers.SGD(0.0), "mse")
    assert model.fit(x, x[:, 0], verbose=0).history["loss"] == [0.0]
