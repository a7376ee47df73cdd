import copy
import pickle

import numpy as np
import pytest
import torch

import kerasish
from kerasish import layers, losses, metrics, mixed_precision, ops
from kerasish.mixed_precision import Policy, set_global_policy
from tests.support import assert_close, floats, randomize_weights, to_array, using_backend
from tests.training.test_late_checks import pretend_queued


@pytest.mark.parametrize("name", ["mixed_float16", "mixed_bfloat16", "float16", "float64"])
def test_a_policy_says_what_kerass_does(name, keras):
    for given in name, Policy(name), keras.saving.serialize_keras_object(keras.DTypePolicy(name)):
        ours, theirs = layers.Dense(1, dtype=given), keras.layers.Dense(1, dtype=name)
        for fact in "dtype", "compute_dtype", "variable_dtype":
            assert getattr(ours, fact) == getattr(theirs, fact)
        assert repr(ours.dtype_policy) == repr(theirs.dtype_policy)
    assert set(mixed_precision.__all__) == {n for n in dir(keras.mixed_precision) if n[0] != "_"}
    assert kerasish.DTypePolicy is Policy


def test_clear_session_resets_the_policy(mixed):
    kerasish.utils.clear_session(free_memory=False)
    assert layers.Dense(1).compute_dtype == "float32"


def test_mistakes_are_explained():
    with pytest.raises(ValueError, match="mixed_float16"):
        set_global_policy("mixed_fp16")
    with pytest.raises(ValueError, match="expected one of mixed_float16"):
        set_global_policy("int32")
    with pytest.raises(TypeError, match="expected a name"):
        Policy(16)
    layer = layers.Dense(2)
    layer.build((None, 3))
    with pytest.raises(ValueError, match="keeps its weights in float32"):
        layer.dtype_policy = "float64"


class Scale(kerasish.Layer):
    def build(self, shape):
        self.w = self.add_weight((shape[-1], 2), regularizer="l2")
        self.exact = self.add_weight((), "ones", autocast=False)
        self.inner, self.wide = layers.Dense(2), layers.Dense(2, dtype="float32")

    def call(self, x):
        self.seen = [ops.dtype(t) for t in (x, self.w.value, self.exact.value, self.wide(x))]
        self.add_loss(ops.mean(x))
        return self.inner(x @ self.w) * ops.cast(self.exact, self.compute_dtype)


def test_a_users_layer_reads_narrow_weights_and_gets_wide_gradients(mixed, rng):
    layer, x = Scale(activity_regularizer="l2"), floats(rng, 4, 3)
    for _ in range(2):
        with kerasish.GradientTape() as tape:
            y = layer(x)
        assert layer.seen == [mixed, mixed, "float32", "float32"] and ops.dtype(y) == mixed
    gradients = tape.gradient(y, [layer.w, layer.exact])
    assert {ops.dtype(t) for t in (*gradients, *layer.losses, layer.w.value)} == {"float32"}
    assert_close(layer.losses[-1], 0.01 * (layer.w.numpy() ** 2).sum(), 1e-7)
    for twin in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert ops.dtype(twin(x)) == mixed


def test_a_count_is_exact_or_refused(mixed):
    class Counter(kerasish.Layer):
        def __init__(self, step, autocast=True):
            super().__init__()
            first = kerasish.initializers.Constant(2048)
            self.count = self.add_weight((), first, trainable=False, autocast=autocast)
            self.step = step

        def call(self, x):
            self.step(self.count)
            return x

    with pytest.raises(ValueError, match="read in 16 bits and then assigned.*autocast=False"):
        Counter(lambda n: n.assign(n + 1))(IDS)
    for layer in Counter(lambda n: n.assign(n + 1), False), Counter(lambda n: n.assign_add(n / n)):
        layer(IDS)
        assert float(layer.count) == 2049


def test_inner_layers_inherit_the_policy_and_follow_a_change():
    x, name = np.ones((2, 3, 4), "float32"), "mixed_bfloat16"
    attention, lstm = layers.MultiHeadAttention(2, 2, dtype=name), layers.LSTM(2, dtype=name)
    own = Scale(dtype=name)
    attention(x, x), lstm(x), own(x)
    assert {part.dtype_policy.name for part in (*attention.layers, lstm.cell, own.inner)} == {name}
    assert layers.Dense(1).compute_dtype == own.wide.compute_dtype == "float32"
    lstm.dtype_policy = "mixed_float16"
    assert ops.dtype(lstm(x)) == lstm.cell.compute_dtype == "float16"
    assert ops.dtype(layers.RNN(layers.GRUCell(2, dtype=name))(x)) == "float32"
    assert ops.dtype(layers.RNN(layers.GRUCell(2), dtype=name)(x)) == "bfloat16"
    clone = kerasish.models.clone_model(kerasish.Sequential([kerasish.Input((3, 4)), lstm]))
    assert clone.layers[0].cell.compute_dtype == "float16"


IDS = np.array([[257, 2049], [4099, 1]], "float32")


def table():
    """Each row holds the digits of its number in base 128, which 16 bits keep."""
    digits = np.stack(np.divmod(np.arange(5000), 128), 1)
    return layers.Embedding(5000, 2, kerasish.initializers.Constant(digits))


class Block(kerasish.Layer):
    def __init__(self):
        super().__init__()
        self.table, self.unused = table(), self.add_weight((), "ones")

    def call(self, x):
        return self.table(x[:, :2])


class OwnTable(kerasish.Layer):
    def build(self, shape):
        self.rows = self.add_weight((5000, 2), table().embeddings_initializer)

    def call(self, x):
        return ops.take(self.rows, ops.cast(x, "int32"), 0)


class Slicer(kerasish.Layer):
    def call(self, x):
        return x[:, :2]


class Subclassed(kerasish.Model):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, x):
        return self.inner(x)


def joined(x):
    return layers.Concatenate()([x, layers.Dense(1)(x * 0)])


WAYS = {
    "direct": lambda x: table()(x),
    "reshaped": lambda x: table()(layers.Flatten()(layers.Reshape((2, 1))(x))),
    "joined": lambda x: table()(layers.Lambda(lambda t: t[:, :2])(joined(x))),
    "joined as integers": lambda x: table()(joined(ops.cast(x, "int32"))[:, :2]),
    "in a block": lambda x: Block()(x),
    "own table": lambda x: OwnTable()(x),
    "sliced": lambda x: table()(Slicer()(x)),
    "nested": lambda x: Subclassed(kerasish.Sequential([layers.Flatten(), Subclassed(table())]))(x),
    "by step": lambda x: layers.TimeDistributed(table())(x[..., None])[:, :, 0],
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_ids_stay_exact(mixed, way):
    x = kerasish.Input((2,))
    for model in kerasish.Model(x, way(x)), Subclassed(kerasish.Model(x, way(x))):
        for given in IDS, IDS.astype("float64"), IDS.astype("int64"):
            assert (model.predict(given, verbose=0).astype(int) @ [128, 1] == IDS).all()


def test_ids_that_were_rounded_are_refused(mixed):
    with pytest.raises(ValueError, match=f"got ids as {mixed}, which rounds"):
        table()(layers.Add()([IDS, IDS * 0]))


class HiddenIds(OwnTable):
    def __init__(self, use, **kwargs):
        super().__init__(**kwargs)
        self.use = use

    def call(self, x):
        return self.use(self.rows, x)


USES = {
    "cast": lambda rows, x: rows[ops.cast(x, "int32")],
    "take": lambda rows, x: ops.take(rows, x, 0),
    "along": lambda rows, x: ops.take_along_axis(rows[None], x[..., None], 1),
    "one_hot": lambda rows, x: ops.matmul(ops.one_hot(x, 5000), rows),
}


MOVES = {
    "as given": lambda x: x,
    "sliced": lambda x: ops.reshape(ops.concatenate([x[:, :1], x[:, 1:]], 1), (-1, 2)),
    "by methods": lambda x: torch.stack(x.unbind(1), 1).long(),
    "shifted": lambda x: (x + 1) - 1,
    "by layers": lambda x: layers.Flatten()(layers.Reshape((2, 1))(x)),
    "by the user's layer": lambda x: Slicer()(x),
    "masked": lambda x: ops.where(x >= 0, x.masked_fill(x < 0, 0), ops.zeros_like(x)),
    "transposed": lambda x: x.T.t().index_select(1, torch.arange(2)),
    "widened": lambda x: ops.cast(x, "float32"),
}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_layer_that_narrows_its_ids_keeps_them_exact(mixed, use, move):
    layer = HiddenIds(lambda rows, x: use(rows, move(x)))
    assert (to_array(layer(IDS)).astype(int) @ [128, 1] == IDS).all()


def test_an_in_place_operation_on_a_narrowed_input_runs_once(mixed):
    layer = HiddenIds(lambda rows, x: torch.zeros(x.shape).add_(x))
    assert to_array(layer(np.array([[1.0, 2.0]]))).tolist() == [[1, 2]]


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_ids_that_have_lost_their_originals_are_exact_or_refused(mixed, use):
    limit = {"bfloat16": 256, "float16": 2048}[mixed]
    small, large = np.array([[[0.0, limit - 1]], [[0.0, limit + 1]]])
    for spoil in ops.relu, lambda x: x.add_(0):
        layer = HiddenIds(lambda rows, x, spoil=spoil: use(rows, spoil(x)))
        with pytest.raises(ValueError, match=f"{mixed} values of {limit} or more.*autocast=False"):
            layer(large)
        assert (to_array(layer(small)).astype(int) @ [128, 1] == small).all()
    assert (to_array(HiddenIds(use, autocast=False)(large)).astype(int) @ [128, 1] == large).all()


@pytest.mark.parametrize("word", ["int", "int32", "long", "one_hot", "width"])
def test_no_word_in_a_call_changes_a_dtype(mixed, word):
    scope = {"OwnTable": OwnTable, "ops": ops}
    exec(f"class Wordy(OwnTable):\n def call(self, x): self.{word} = ops.dtype(x); return x", scope)
    layer = scope["Wordy"]()
    assert ops.dtype(layer(IDS)) == getattr(layer, word) == mixed


@pytest.mark.parametrize(
    "loss",
    [
        losses.sparse_categorical_crossentropy,
        ops.sparse_categorical_crossentropy,
        metrics.sparse_categorical_accuracy,
        metrics.sparse_top_k_categorical_accuracy,
        losses.SparseCategoricalCrossentropy(),
        losses.SparseCategoricalCrossentropy(ignore_class=0),
        metrics.SparseCategoricalAccuracy(),
    ],
)
def test_labels_that_a_layer_has_rounded_are_refused(mixed, loss):
    layer = HiddenIds(lambda rows, y: loss(ops.relu(y), ops.softmax(rows[None, :, 0])))
    layer(np.array([255.0]))
    with pytest.raises(ValueError, match="or more to use as integers"):
        layer(np.array([2049.0]))


def test_a_step_that_reports_late_refuses_rounded_ids_too(mixed, monkeypatch):
    pretend_queued(monkeypatch)
    model = kerasish.Sequential(
        [kerasish.Input((2,)), HiddenIds(lambda rows, x: ops.take(rows, ops.relu(x), 0))]
    )
    model.compile("sgd", "mae")
    x = np.array([[0.0, 1]] * 4 + [[0, 2049]])
    with pytest.raises(ValueError, match="or more to use as integers"):
        model.fit(x, np.zeros((5, 2, 2)), batch_size=1, shuffle=False, verbose=0)


def test_targets_are_not_rounded(mixed):
    model = kerasish.Sequential([layers.Dense(1, kernel_initializer="zeros")])
    y, zeros = np.full((2, 1), 2049.25, "float32"), ops.zeros((2, 1), mixed)
    model.compile("sgd", "mae", metrics=["mae", metrics.RootMeanSquaredError(), losses.Huber()])
    assert model.evaluate(y, y, verbose=0) == [2049.25] * 3 + [2048.75]
    assert float(losses.mean_absolute_error(y, zeros)[0]) == 2049.25
    assert float(metrics.Accuracy()(np.array([2049]), ops.full((1,), 2048, mixed))) == 0


@pytest.mark.parametrize("tail", [[], ["linear"]])
def test_cross_entropy_comes_from_the_logits(mixed, tail):
    logits, sparse = np.array([[60.0, 0.0]], "float32"), "sparse_categorical_crossentropy"
    cases = [
        ("softmax", sparse, [1], 60),
        ("softmax", "categorical_crossentropy", [[0, 1]], 60),
        ("softmax", lambda y, p: losses.categorical_crossentropy(y, p), [[0, 1]], 60),
        ("sigmoid", "binary_crossentropy", [[0, 1]], (60 + np.log(2)) / 2),
    ]
    for activation, loss, y, expected in cases:
        ends = [layers.Activation(name, dtype="float32") for name in tail]
        model = kerasish.Sequential([layers.Activation(activation), *ends])
        model.compile("sgd", loss, metrics=[loss])
        for weights in None, np.ones(1):
            found = model.evaluate(logits, np.array(y), sample_weight=weights, verbose=0)
            assert_close(found, [expected] * 2)


@pytest.mark.parametrize(
    "make",
    [
        layers.BatchNormalization,
        layers.LayerNormalization,
        layers.RMSNormalization,
        layers.UnitNormalization,
        lambda **options: layers.GroupNormalization(2, **options),
        lambda **options: layers.Normalization(mean=1e5, variance=1e6, **options),
    ],
)
def test_normalizations_bear_zeros_and_large_values(mixed, make, rng):
    for x in np.zeros((4, 4), "float32"), 1e5 + 1e3 * floats(rng, 4, 4):
        narrow, wide = make(), make(dtype="float32")
        y = narrow(x, training=True)
        assert ops.dtype(y) == mixed
        np.testing.assert_allclose(to_array(y), wide(x, training=True), 1e-2)
        assert_close(narrow.get_weights(), wide.get_weights(), 1e-7)


def test_masks_and_long_sums_are_sound(mixed):
    x, mask = ops.full((2, 3000, 1), 100, mixed), np.ones((2, 3000), bool)
    mask[1] = False
    assert to_array(layers.GlobalAveragePooling1D()(x, mask=mask)).tolist() == [[100], [0]]
    assert to_array(layers.Softmax()(x[:, :2, 0], mask=mask[:, :2])).tolist() == [
        [0.5] * 2,
        [0] * 2,
    ]
    assert to_array(layers.Dot(1, True)([x[..., 0] * 0, x[..., 0]])).tolist() == [[0], [0]]
    attention, hidden = layers.MultiHeadAttention(1, 2), np.zeros((2, 3, 3), bool)
    for scores in False, True:
        with kerasish.GradientTape() as tape:
            y = attention(x[:, :3], x[:, :3], attention_mask=hidden, return_attention_scores=scores)
        assert all(np.isfinite(to_array(g)).all() for g in tape.gradient(y, attention.weights))


@pytest.mark.parametrize("kind", [layers.LSTM, layers.GRU, layers.SimpleRNN])
@pytest.mark.parametrize("options", [{}, {"use_cudnn": False}, {"recompute": True}])
def test_recurrences_follow_float32_on_every_path(mixed, kind, options, rng):
    options = {} if kind is layers.SimpleRNN and "use_cudnn" in options else options
    x, mask, found = floats(rng, 3, 8, 4), np.arange(8) < np.array([[8], [5], [2]]), []
    for dtype in None, "float32":
        kerasish.utils.set_random_seed(0)
        layer = kind(4, return_state=True, dtype=dtype, **options)
        with kerasish.GradientTape() as tape:
            y = layer(x, mask=mask)
        found.append([*y, *tape.gradient(y[-1], layer.weights)])
    assert_close(*found, 0.08 if mixed == "bfloat16" else 0.01)


def test_rewrites_keep_the_numbers(mixed, rng):
    def run(x):
        x = stack[2](stack[1](stack[0](x)))
        x = stack[4](stack[3](x))
        return stack[5](x, x)

    stack = [
        *(layers.Conv1D(4, 2, activation="relu"), layers.MaxPooling1D(), layers.Identity()),
        *(layers.Dense(4), layers.BatchNormalization(), layers.MultiHeadAttention(2, 2)),
    ]
    symbol, x = kerasish.Input((9, 3)), floats(rng, 8, 9, 3)
    model = kerasish.Model(symbol, run(symbol))
    randomize_weights(model, rng)
    assert ops.dtype(model(x)) == mixed
    assert_close(model(x), run(x), 1e-2)


def test_torch_modules_compute_narrow_too(mixed, rng):
    class Net(kerasish.Model):
        def __init__(self):
            super().__init__()
            self.first, self.module = layers.Dense(3), torch.nn.Linear(3, 3)
            self.head = layers.Dense(1, dtype="float32")

        def call(self, x):
            x = self.module(self.first(x))
            assert ops.dtype(x) == mixed
            y = self.head(x)
            assert ops.dtype(y) == "float32"
            return y

    model = kerasish.Sequential([layers.TorchModuleWrapper(torch.nn.Linear(2, 2)), Net()])
    model.compile("adam", "mse")
    history = model.fit(floats(rng, 8, 2), np.ones(8), epochs=8, verbose=0).history
    assert history["loss"][-1] < history["loss"][0]


@pytest.mark.parametrize("source", ["arrays", "generator", "dataset"])
@pytest.mark.parametrize("start", [list, lambda: [kerasish.Input((3,))]])
def test_float64_end_to_end(source, start, rng):
    set_global_policy("float64")
    x, y = rng.normal(size=(8, 3)), rng.normal(size=(8, 1))
    model = kerasish.Sequential([*start(), layers.Dense(1, use_bias=False)])
    model.build((None, 3))
    model.compile(kerasish.optimizers.SGD(0.1), losses.MeanSquaredError(), metrics=["mae"])
    (w,) = model.get_weights()
    assert_close(model.predict(x, verbose=0), x @ w, 1e-13)
    data = {
        "arrays": (x, y),
        "generator": (iter([(x, y)]),),
        "dataset": (kerasish.data.Dataset.from_tensor_slices((x, y)).batch(8),),
    }[source]
    logs, error = model.fit(*data, verbose=0).history, x @ w - y
    assert_close([logs["loss"][0], logs["mae"][0]], [(error**2).mean(), abs(error).mean()], 1e-13)
    assert_close(model.get_weights()[0], w - 0.1 * 2 * x.T @ error / 8, 1e-13)
    assert_close(losses.MeanSquaredError()(y, x @ w), (error**2).mean(), 1e-13)


def test_the_float64_policy_narrows_no_array_and_no_constant(rng):
    set_global_policy("float64")
    x, y = rng.normal(size=(2, 8, 1))
    assert_close(metrics.MeanSquaredError()(x, y), ((x - y) ** 2).mean(), 1e-13)
    assert_close(losses.mean_absolute_error(x, y), abs(x - y)[:, 0], 1e-13)
    assert_close(ops.exp(x) + ops.ones(1) / 3, np.exp(x) + 1 / 3, 1e-13)
    assert_close(kerasish.Variable(0.1).value, 0.1, 1e-13)
    set_global_policy("mixed_float16")
    assert ops.dtype(ops.exp(x)) == kerasish.backend.floatx() == "float32"


def test_numpy_computes_bfloat16_in_float32_and_says_so(rng):
    x = floats(rng, 2, 3)
    with using_backend("numpy"):
        with pytest.warns(UserWarning, match="numpy backend has no bfloat16"):
            layer = layers.Dense(2, dtype="mixed_bfloat16")
        assert_close(layer(x), x @ layer.get_weights()[0])
        assert layer.get_config()["dtype"] == "mixed_bfloat16"
        assert layers.Dense(2, dtype="mixed_float16")(x).dtype == "float16"


def test_config_sets_the_policy_as_in_keras(keras):
    assert set(kerasish.config.__all__) - set(dir(keras.config)) == {"fast_paths", "set_fast_paths"}
    for library in keras, kerasish:
        library.config.set_dtype_policy("mixed_bfloat16")
        assert library.config.dtype_policy().name == "mixed_bfloat16"
        assert library.layers.Dense(1).compute_dtype == "bfloat16"
