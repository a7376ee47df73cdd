"""LoRA and quantization: numbers against Keras, files, and training."""

import copy
import os
import pickle
import warnings

import numpy as np
import pytest

import kerasish as k
from kerasish import layers, ops
from kerasish.base.errors import FileError
from tests.support import assert_close, assert_identical, floats, to_array

LAYERS = {
    "dense": (lambda L, **kw: L.Dense(5, "tanh", **kw), (3, 2, 7)),
    "no bias": (lambda L, **kw: L.Dense(4, use_bias=False, **kw), (3, 7)),
    "heads": (
        lambda L, **kw: L.EinsumDense("abc,cde->abde", (2, 3, 3), None, "de", **kw),
        (3, 2, 7),
    ),
    "joined": (
        lambda L, **kw: L.EinsumDense("abcd,cde->abe", (2, 5), None, "e", **kw),
        (3, 2, 3, 4),
    ),
    "turned": (lambda L, **kw: L.EinsumDense("btd,ndh->btnh", (2, 3, 4), **kw), (3, 2, 5)),
    "summed last": (lambda L, **kw: L.EinsumDense("...d,vd->...v", 4, **kw), (3, 2, 6)),
    "embedding": (lambda L, **kw: L.Embedding(9, 7, **kw), None),
    "tied": (lambda L, **kw: L.ReversibleEmbedding(9, 7, **kw), None),
    "untied": (lambda L, **kw: L.ReversibleEmbedding(9, 7, tie_weights=False, **kw), None),
    "conv": (lambda L, **kw: L.Conv2D(4, 2, groups=2, **kw), (2, 4, 4, 4)),
}
CONFIGS = {
    "float": lambda q: None,
    "int8": lambda q: q.Int8QuantizationConfig(),
    "int8 weights": lambda q: q.Int8QuantizationConfig(activation_quantizer=None),
    "int4": lambda q: q.Int4QuantizationConfig(block_size=4),
    "int4 whole": lambda q: q.Int4QuantizationConfig(block_size=None),
}


def model_of(library, kind, **options):
    make, shape = LAYERS[kind]
    layer = make(library.layers, **options)
    x = library.Input(shape[1:]) if shape else library.Input((2,), dtype="int32")
    y = layer(layer(x), reverse=True) if "tied" in kind else layer(x)
    return library.Model(x, y), layer


def inputs_for(kind, rng):
    shape = LAYERS[kind][1]
    return floats(rng, *shape) if shape else rng.integers(9, size=(3, 2)).astype("int32")


def train_factors(rng, *models):
    for factors in zip(*([v for v in m.weights if "lora" in v.name] for m in models), strict=True):
        values = floats(rng, *factors[0].shape) / 4
        for factor in factors:
            factor.assign(values)


def described(model):
    return [(v.name, tuple(v.shape), v.dtype, v.trainable) for v in model.weights]


CASES = [(kind, mode) for kind in LAYERS for mode in CONFIGS if kind != "conv" or mode == "float"]
if not os.environ.get("KERASISH_LONG_TESTS"):
    CASES = [case for case in CASES if " " not in case[1] or case[0] in ("dense", "tied")]


@pytest.mark.parametrize(("kind", "mode"), CASES)
def test_numbers_and_files_are_keras_s(keras, kind, mode, rng, tmp_path):
    (ours, layer), (theirs, their_layer) = model_of(k, kind), model_of(keras, kind)
    x, path = inputs_for(kind, rng), tmp_path / "m.keras"
    ours.set_weights([floats(rng, *v.shape) / 2 for v in ours.weights])
    theirs.set_weights(ours.get_weights())
    if mode != "float":
        layer.quantize(config=CONFIGS[mode](k.quantizers))
        their_layer.quantize(config=CONFIGS[mode](keras.quantizers))
        assert layer.dtype_policy.name == their_layer.dtype_policy.name
        assert_close(ours.get_weights(), theirs.get_weights(), 1e-6)
        assert_close(ours(x), theirs(x))
    layer.enable_lora(2, lora_alpha=3)
    their_layer.enable_lora(2, lora_alpha=3)
    train_factors(rng, ours, theirs)
    assert described(ours) == described(theirs)
    assert_close(ours(x), theirs(x))
    if (kind, mode) == ("untied", "float"):
        return  # Keras cannot load its own file.
    theirs.save(path)
    from_keras, merged = k.models.load_model(path), keras.models.load_model(path)(x)
    assert_close(from_keras(x), merged)
    ours.save(path)
    assert_close(keras.models.load_model(path)(x), merged)
    assert_identical(k.models.load_model(path).get_weights(), ours.get_weights())


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_gradients_pass_through_a_quantized_layer_as_in_keras(keras, mode, rng):
    import torch

    x, kernel, found = floats(rng, 3, 6), floats(rng, 6, 4), []
    for library in k, keras:
        layer = library.layers.Dense(4, "tanh", use_bias=False)
        layer.build((None, 6))
        layer.set_weights([kernel])
        layer.quantize(mode)
        layer(inputs := torch.tensor(x, requires_grad=True)).sum().backward()
        found.append(to_array(inputs.grad))
    assert_close(*found)


def network(library=k, **options):
    L, ids = library.layers, library.Input((6,), dtype="int32")
    x = L.Embedding(50, 8, **options)(ids)
    x = L.MultiHeadAttention(2, 4)(x, x)
    x = L.MaxPooling1D()(L.Conv1D(8, 2, activation="relu", **options)(x))
    x = L.BatchNormalization()(L.Dense(8, **options)(x))
    return library.Model(ids, L.Dense(2, **options)(L.Flatten()(x)))


class Subclassed(k.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.table, self.conv = layers.Embedding(50, 8), layers.Conv1D(4, 2)
        self.head = layers.Dense(2)

    def call(self, ids):
        return self.head(ops.mean(self.conv(self.table(ids)), 1))


def with_lora(model, rng, rank=2):
    for layer in k.layers.layer.layers_in(model):
        if hasattr(layer, "enable_lora"):
            layer.enable_lora(rank)
    train_factors(rng, model)
    return model


@pytest.fixture
def ids(rng):
    return rng.integers(50, size=(16, 6)).astype("int32")


@pytest.mark.parametrize("name", ["w.weights.h5", "w.h5", "w.safetensors", "w.weights.json"])
def test_a_lora_file_loads_merged_and_a_plain_one_restarts_lora(name, ids, rng, tmp_path):
    if name.endswith("tensors"):
        pytest.importorskip("safetensors")
    model, path = with_lora(network(), rng), tmp_path / name
    options = {"max_shard_size": 2000 / 2**30} if name.endswith("json") else {}
    model.save_weights(path, **options)
    plain, same, other = network(), with_lora(network(), rng), with_lora(network(), rng, rank=3)
    for target in plain, same, other:
        target.load_weights(path)
        assert_close(target(ids), model(ids))
    if not name.endswith("tensors"):
        assert_identical(same.get_weights(), model.get_weights())
    plain.save_weights(path, **options)
    model.load_weights(path)
    assert_close(model(ids), plain(ids))


def test_keras_and_we_read_each_other_s_merged_weights(keras, ids, rng, tmp_path):
    ours, theirs = with_lora(network(), rng), network(keras)
    for name in "w.weights.h5", "w.h5":
        ours.save_weights(tmp_path / name)
        theirs.load_weights(tmp_path / name)
        assert_close(theirs(ids), ours(ids))
    network(keras, lora_rank=2).save(tmp_path / "m.keras")
    loaded = k.models.load_model(tmp_path / "m.keras")
    assert np.any(loaded.layers[-1].lora_kernel_a.numpy())  # Or it could never learn.


@pytest.mark.parametrize("mode", [None, "int8", "int4"])
@pytest.mark.parametrize("make", [network, Subclassed])
def test_saves_and_copies_go_on_exactly(make, mode, ids, rng, tmp_path):
    model, y = make(), floats(rng, 16, 2)
    model(ids)
    with_lora(model, rng)
    if mode:
        model.quantize(mode, verbose=False)
    frozen = [(v, v.numpy()) for v in model.weights if v.name in ("kernel", "embeddings")]
    model.compile("adam", "mse")
    first = model.train_on_batch(ids, y)
    model.save(tmp_path / "m.keras")
    loaded = k.models.load_model(tmp_path / "m.keras", {"Subclassed": Subclassed})
    copies = [loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    clone = k.models.clone_model(model) if make is network else loaded
    assert described(clone) == described(model)
    for one in model, *copies:
        assert one.fit(ids, y, epochs=2, shuffle=False, verbose=0).history["loss"][-1] < first
        assert_identical(one.get_weights(), model.get_weights())
    assert all(np.array_equal(v.numpy(), before) for v, before in frozen)


def test_a_backup_resumes_exactly(ids, rng, tmp_path):
    class Crash(k.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 2:
                raise ZeroDivisionError

    def run(folder, *callbacks):
        k.utils.set_random_seed(0)
        model = network(lora_rank=2)
        model.quantize("int8", filters=lambda x: x is model.layers[-1], verbose=False)
        model.compile("adam", "mse")
        backup = k.callbacks.BackupAndRestore(tmp_path / folder)
        model.fit(ids, y, 8, epochs=3, verbose=0, callbacks=[backup, *callbacks])
        return model.get_weights()

    y = floats(rng, 16, 2)
    with pytest.raises(ZeroDivisionError):
        run("a", Crash())
    assert_identical(run("a"), run("b"))


@pytest.mark.parametrize("mode", [None, "int8"])
def test_fast_paths_see_adapters(mode, ids, rng, backend, monkeypatch):
    model = network()
    model.predict_on_batch(ids)
    with_lora(model, rng)
    if mode:
        model.quantize(mode, verbose=False)
    fast = model.predict_on_batch(ids)
    monkeypatch.setattr(k.base.fast_paths, "enabled", False)
    assert_close(fast, model.predict_on_batch(ids))


def test_an_int8_file_is_under_035_of_the_size(keras, rng, tmp_path):
    def make(library):
        dense = library.layers.Dense
        return library.Sequential([library.Input((256,)), dense(512, "relu"), dense(256)])

    model, x = make(k), floats(rng, 4, 256)
    exact = to_array(model(x))
    model.save(whole := tmp_path / "float.keras")
    assert model.quantize("int8", verbose=False).num_quantized == 2
    assert "262,144 parameters in 265,216 bytes" in model.quantization_summary(verbose=False)
    model.save(small := tmp_path / "int8.keras")
    assert small.stat().st_size < 0.35 * whole.stat().st_size
    assert np.abs(to_array(model(x)) - exact).max() < 0.05
    assert_close(keras.models.load_model(small)(x), model(x))
    with pytest.raises(FileError, match="Call quantize first"):
        make(k).load_weights(small)


def test_a_failed_quantize_changes_nothing(ids):
    model = network()
    model.layers[-1].kernel.assign(np.full((16, 2), np.nan))
    before = described(model), model.get_config()
    with pytest.raises(ValueError, match="cannot quantize its kernel.*NaN"):
        model.quantize("int8")
    for mode in "gptq", "awq", "ternary", "float8":
        with pytest.raises(NotImplementedError, match="does not offer"):
            model.quantize(mode)
    with pytest.raises(ValueError, match="int7"):
        model.quantize("int7")
    with pytest.raises(ValueError, match="Unknown initializer"):
        model.layers[-1].enable_lora(2, b_initializer="zero_s")
    with warnings.catch_warnings(record=True, action="always") as seen:
        model.quantize("int8", filters="no such name", verbose=False)
    assert "no layer was quantized" in str(seen[0].message)
    assert (described(model), model.get_config()) == before


def test_refusals():
    with pytest.raises(NotImplementedError, match="only Dense"):
        layers.Conv1D(2, 2, dtype="int8_from_float32")
    with pytest.raises(ValueError, match="mixed_float16"):
        layers.Dense(2, dtype="int8_from_mixed_float16")
    with pytest.raises(ValueError, match="isn't yet built"):
        layers.Dense(2).enable_lora(2)
    with pytest.raises(ValueError, match="constraint"):
        layers.Dense(2, lora_rank=2, kernel_constraint="non_neg").build((None, 2))
    (layer := layers.Dense(2, lora_rank=2, dtype="int8_from_float32")).build((None, 3))
    with pytest.raises(ValueError, match="already enabled"):
        layer.lora_rank = 3
    with pytest.raises(ValueError, match="already quantized"):
        layer.dtype_policy = "float32"
    with pytest.raises(TypeError, match="computed from other variables"):
        layer.kernel.assign(np.ones((3, 2)))


@pytest.mark.parametrize("mode", [None, "int8", "int4"])
def test_mixed_precision(mode, rng):
    layer, x = layers.Dense(4, lora_rank=2, dtype="mixed_bfloat16"), floats(rng, 3, 6)
    layer.build((None, 6))
    train_factors(rng, layer)
    if mode:
        layer.quantize(mode)
    assert ops.dtype(y := layer(x)) == "bfloat16"
    assert_close(to_array(y), x @ layer.kernel.numpy(), 0.05)


def test_a_subclass_reads_the_adapted_kernel(rng, tmp_path):
    class Twice(layers.Dense):
        def call(self, x):
            return ops.matmul(x, self.kernel) + super().call(x)

    model, x = with_lora(k.Sequential([k.Input((3,)), Twice(2)]), rng), floats(rng, 4, 3)
    layer = model.layers[0]
    a, b = layer.lora_kernel_a.numpy(), layer.lora_kernel_b.numpy()
    assert_close(model(x), 2 * x @ (layer._kernel.numpy() + a @ b))
    with pytest.raises(NotImplementedError, match="type_check=False"):
        layer.quantize("int8")
    layer.quantize("int8", type_check=False)
    model.save(tmp_path / "m.keras")
    assert_identical(k.models.load_model(tmp_path / "m.keras", {"Twice": Twice})(x), model(x))


def test_a_kernel_that_is_held_twice(tmp_path):
    normalized = layers.SpectralNormalization(inner := layers.Dense(3))
    model = k.Sequential([k.Input((3,)), normalized, layers.Dense(2)])
    report = model.quantize("int8", verbose=False)
    assert report.num_quantized == 1 and report.skipped_by_reason(report.SKIP_SHARED) == [
        inner.path
    ]
    inner.enable_lora(2)
    with pytest.raises(ValueError, match="another layer holds too"):
        model.save_weights(tmp_path / "w.weights.h5")
    with pytest.raises(TypeError, match="cannot be changed"):
        inner.kernel = normalized.kernel
    with pytest.raises(ValueError, match="an op of the graph"):
        k.Model(x := k.Input((3,)), ops.matmul(inner(x), inner.kernel)).get_config()


class Halved(layers.Layer):
    """Keeps twice its factors as integers."""

    def build(self, shape):
        if self.quantization_mode:
            return self.quantized_build(shape, self.quantization_mode)
        self.factors = self.add_weight(shape[-1:], k.initializers.Constant(1.6))

    def _int8_build(self, shape):
        self.factors = self.add_weight(shape[-1:], dtype="int8", trainable=False)

    def quantize(self, mode, **kwargs):
        doubled = np.round(self.factors.numpy() * 2).astype("int8")
        self.quantized_build(doubled.shape, mode)
        self.factors.assign(doubled)
        self.dtype_policy = f"{mode}_from_{self.dtype_policy.name}"

    def call(self, x):
        return x * self.factors

    def _int8_call(self, x):
        return self.call(x) / 2


def test_a_users_layer_can_quantize_itself(tmp_path):
    model, x = k.Sequential([k.Input((3,)), Halved()]), np.ones((1, 3))
    model.quantize("int8", verbose=False)
    assert "3 parameters in 3 bytes" in model.quantization_summary(verbose=False)
    model.save(tmp_path / "m.keras")
    loaded = k.saving.load_model(tmp_path / "m.keras", {"Halved": Halved})
    for one in model, loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert_close(one(x), x * 1.5)
    with pytest.raises(NotImplementedError, match="_int4_call"):
        Halved(dtype="int4_from_float32")


def test_a_layer_as_the_activation_stays_as_it_is():
    layer = layers.Dense(2, activation=layers.ReLU())
    layer.quantized_build((None, 3), "int8")
    assert (layer.quantization_mode, layer.activation.quantization_mode) == ("int8", None)
