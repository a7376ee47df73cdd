"""Whole models in `.keras` files and in configs, against Keras 3."""

import functools
import io
import json
import os
import zipfile

import numpy as np
import pytest

import kerasish
from kerasish import layers, ops
from kerasish.formats import op_configs
from kerasish.models import load_model, model_from_json
from tests.support import ROOT, assert_close, assert_identical, floats, randomize_weights

X = floats(np.random.default_rng(0), 6, 4)
Y = floats(np.random.default_rng(1), 6, 2)


def predict(model, x=X):
    return model.predict_on_batch(x)


def reloaded(model, *custom, **named):
    file = io.BytesIO()
    model.save(file)
    return load_model(file, {item.__name__: item for item in custom} | named)


def sequential(lib=kerasish):
    dense = lib.layers.Dense
    stack = [dense(3, "relu"), lib.layers.BatchNormalization(), dense(2)]
    return lib.Sequential([lib.Input((4,)), *stack])


def functional(lib=kerasish):
    x, shared = lib.Input((4,)), lib.layers.Dense(4, "tanh")
    inner_x = lib.Input((4,))
    inner = lib.Model(inner_x, lib.layers.Dense(4)(inner_x) + inner_x)
    h = inner(shared(inner(shared(x))) * 2 - np.arange(4, dtype="float32"))
    h = lib.layers.Concatenate()([h[:, 1:], x[..., :1]])
    return lib.Model(x, sequential(lib)(h))


def nested_last(lib=kerasish):
    x, inner = lib.Input((4,)), functional(lib)
    inner(x)  # A call that is no part of the model.
    return lib.Model(x, inner(lib.ops.abs(x)))


@functools.cache
def subclass(lib):
    class Net(lib.Model):
        def __init__(self, width=3, **kwargs):
            super().__init__(**kwargs)
            self.blocks = [lib.layers.Dense(width, "relu") for _ in range(2)]
            self.head = lib.layers.Dense(2)
            self.tracker = lib.metrics.Mean(name="mean")

        def call(self, x):
            return self.head(self.blocks[1](self.blocks[0](x)))

    return Net


def subclassed(lib=kerasish):
    model = subclass(lib)(width=5 if lib is kerasish else 3)  # Keras would record the default.
    model(X)
    return model


def unshaped(lib=kerasish):
    model = lib.Sequential([lib.layers.Dense(3), lib.layers.Dense(2)])
    model(X)
    return model


Net = subclass(kerasish)
every_kind = pytest.mark.parametrize(
    "make", [sequential, functional, nested_last, subclassed, unshaped]
)


@every_kind
def test_training_goes_on_exactly(make):
    model = make()
    schedule = kerasish.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5)
    optimizer = kerasish.optimizers.AdamW(schedule, weight_decay=0.1, decay=0.3)
    optimizer.exclude_from_weight_decay([model.weights[0]], ["bias"])
    model.compile(optimizer, kerasish.losses.Huber(0.3), metrics=["mae"])
    model.layers[-1].trainable = make is nested_last
    model.fit(X, Y, epochs=2, verbose=0)
    twin = reloaded(model, Net)
    assert type(twin) is type(model) and twin.name == model.name
    logs = [m.fit(X, Y, 4, 2, shuffle=False, verbose=0).history for m in (model, twin)]
    assert logs[0] == logs[1]
    assert_identical(twin.weights, model.weights)


@every_kind
def test_keras_and_we_go_on_training_each_others_files(make, keras, tmp_path):
    for writer, reader in (kerasish, keras), (keras, kerasish):
        model = make(writer)
        model.compile(
            writer.optimizers.Adam(0.05, epsilon=0.01),
            "mse",
            metrics=[writer.metrics.mean_absolute_error],
        )
        model.train_on_batch(X, Y)
        model.save(tmp_path / "m.keras")
        twin = reader.models.load_model(tmp_path / "m.keras", {"Net": subclass(reader)})
        assert_close(predict(twin), predict(model))
        assert_close(twin.evaluate(X, Y, verbose=0), model.evaluate(X, Y, verbose=0))
        for one in model, twin:
            one.train_on_batch(X, Y)
        assert_close(predict(twin), predict(model), 1e-3)


@every_kind
def test_json_and_config_give_the_same_architecture(make, keras):
    model = make()
    custom = {"Net": Net}
    twins = [model_from_json(model.to_json(), custom)]
    twins += [model_from_json(make(keras).to_json())] if make is not subclassed else []
    twins += [type(model).from_config(model.get_config())]
    assert twins[0].get_config() == model.get_config() or make is unshaped  # Its input's name.
    for twin in twins:
        predict(twin)
        twin.set_weights(model.get_weights())
        assert_identical(predict(twin), predict(model))


USES = {
    "operators": lambda o, x: [1 - x / 2, -(x**2), x @ np.ones((4, 2), "float32"), abs(x), x > 0],
    "slices": lambda o, x: [x[:, 1], x[:, 1:3], x[..., ::2], x[:, None], x[1:, :]],
    "joins": lambda o, x: [o.concatenate([x, x], -1), o.stack([x, x], 1), *o.split(x, 2, 1)],
    "shapes": lambda o, x: [o.reshape(x, (-1, 2, 2)), o.expand_dims(x, 1), o.tile(x, (1, 2))],
    "pads": lambda o, x: [o.pad(x, ((0, 0), (1, 2)), constant_values=3), o.flip(x, 1)],
    "sums": lambda o, x: [o.sum(x, 1, True), o.mean(x, (0, 1)), o.max(x, -1), o.cumsum(x, 1)],
    "choices": lambda o, x: [o.where(x > 0, x, 0.5), o.clip(x, 0, 1), o.take(x, [2, 0], 1)],
    "ints": lambda o, x: [o.one_hot(o.argmax(x, -1), 4), o.cast(x, "int32"), *o.top_k(x, 2)],
    "nn": lambda o, x: [o.softmax(x), o.gelu(x), o.leaky_relu(x, 0.3), o.normalize(x), o.relu(x)],
    "products": lambda o, x: [o.einsum("bi,bj->bij", x, x), o.norm(x, axis=1), o.erf(x)],
    "images": lambda o, x: [o.image.resize(o.reshape(x, (-1, 2, 2, 1)), (3, 4))],
}


@pytest.mark.parametrize("name", [*USES, "activations"])
def test_ops_go_both_ways(name, keras, tmp_path):
    def activations(a, x):
        return [a.relu(x, 0.1, 1.0), a.gelu(x), a.softmax(x), a.softsign(x), a.hard_sigmoid(x)]

    for writer, reader in (kerasish, keras), (keras, kerasish):
        x = writer.Input((4,))
        outputs = USES[name](writer.ops, x) if name in USES else activations(writer.activations, x)
        model = writer.Model(x, outputs)
        model.save(tmp_path / "m.keras")
        assert_close(reader.models.load_model(tmp_path / "m.keras")(X), model(X))


def test_each_op_is_split_as_its_class_in_keras_is(keras):
    import importlib
    import inspect

    for function, (name, module) in op_configs._keras_classes().items():
        cls = getattr(importlib.import_module(module), name)
        tensors = op_configs._called_with(name, function)
        taken = [p for p in inspect.signature(cls.call).parameters if p not in ("self", "kwargs")]
        assert len(taken) == len(tensors) and taken[1:] == tensors[1:], name
        settings = inspect.signature(function).parameters.keys() - {*tensors, "bias"}
        assert settings <= inspect.signature(cls.__init__).parameters.keys(), name


def test_what_keras_cannot_describe_comes_back_and_keras_refuses_it(keras, tmp_path, rng):
    x, dense = kerasish.Input((4,)), layers.Dense(3)
    scale = kerasish.Variable(np.ones(4, "float32"))
    h = dense(ops.clip(x * scale, -ops.abs(x), 1.0))
    tied = ops.einsum("bj,ij->bi", h, dense.kernel)
    model = kerasish.Model(x, {"a": tied[:, [2, 0]], "b": kerasish.losses.huber(x, tied)})
    model.add_loss(ops.mean(h**2))
    model.add_metric(ops.sum(h), "total")
    randomize_weights(model, rng)
    model.compile("sgd", {"a": "mse"})
    twin = reloaded(model)
    assert len(twin.weights) == 3
    for _ in range(2):
        assert twin.train_on_batch(X, {"a": Y}) == model.train_on_batch(X, {"a": Y})
    model.save(tmp_path / "m.keras")
    with pytest.raises(TypeError):
        keras.models.load_model(tmp_path / "m.keras")


def test_a_layer_shared_across_nested_models_is_still_one():
    shared, x = layers.Dense(4), kerasish.Input((4,))
    stack = kerasish.Sequential([shared, layers.Dense(4), shared])
    model = kerasish.Model(x, layers.TimeDistributed(shared)(stack(shared(x))[:, None]))
    for twin in reloaded(model), kerasish.Model.from_config(model.get_config()):
        one, inner, wrapper = twin.layers[1:]
        assert one is inner.layers[0] is inner.layers[2] is wrapper.layer
    assert_identical(predict(reloaded(model)), predict(model))


def test_a_model_cut_from_the_middle_keeps_its_optimizer():
    whole = sequential()
    model = kerasish.Model(whole.layers[0].output, whole.output)
    model.compile("adam", "mse")
    model.train_on_batch(X[:, :3], Y)
    twin = reloaded(model)
    for _ in range(2):
        assert twin.train_on_batch(X[:, :3], Y) == model.train_on_batch(X[:, :3], Y)


def test_flags_survive_at_every_depth():
    net, x = subclassed(), kerasish.Input((4,))
    inner = sequential()
    model = kerasish.Model(x, net(x) + inner(x))
    inner.trainable, inner.layers[0].trainable, net.blocks[1].trainable = False, True, False
    net.head.bias.trainable = False

    def flags(m):
        return [x.trainable for x in (*layers.layer.layers_in(m), *m.weights)]

    assert flags(reloaded(model, Net)) == flags(model)


def test_seeded_dropout_goes_on_with_its_series():
    model = kerasish.Sequential([kerasish.Input((4,)), layers.Dropout(0.5, seed=1)])
    model(X, training=True)
    assert_identical(reloaded(model)(X, training=True), model(X, training=True))


def test_a_sequential_built_by_a_call_still_takes_other_lengths():
    model = kerasish.Sequential([layers.Embedding(9, 2), layers.GRU(2)])
    model(np.ones((2, 3), "int32"))
    ids = np.ones((2, 7), "int32")
    assert_identical(predict(reloaded(model), ids), predict(model, ids))


def test_subclasses_of_every_style_need_no_config():
    class Stepped(kerasish.Model):
        def train_step(self, data):
            return super().train_step(data)

    class Wired(kerasish.Model):
        def __init__(self, units):
            x = kerasish.Input((4,))
            super().__init__(x, layers.Dense(units)(x))

    class Stack(kerasish.Sequential):
        def __init__(self, units):
            super().__init__([layers.Dense(units)])

    class Attention(layers.Layer):  # As a built-in one is called.
        def __init__(self, shape, table, kind=layers.Dense, **kwargs):
            super().__init__(**kwargs)
            self.shape, self.table, self.inner = shape, table, kind(2)

        def call(self, x):
            return self.inner(ops.reshape(x, (-1,) + self.shape)) * self.table[1]

    x, stack = kerasish.Input((4,)), Stack(3)
    stack.add(layers.Dense(2))
    h = Attention((2, 2), {1: 3.0})(x)
    for model in Stepped(x, layers.Attention()([h, h])), Wired(2), stack:
        expected = predict(model)
        twin = reloaded(model, Stepped, Wired, Stack, Attention)
        assert type(twin) is type(model)
        assert_identical(predict(twin), expected)


def test_a_model_without_call_is_built_part_by_part():
    class Pair(kerasish.Model):
        def __init__(self, encoder):
            super().__init__()
            self.encoder, self.table = encoder, layers.Embedding(5, 2)

    model = Pair(subclassed())
    model.table(np.array([1]))
    twin = reloaded(model, Pair, Net)
    assert_identical(twin.weights, model.weights)


def test_one_error_lists_all_that_is_missing():
    class First(layers.Identity):
        pass

    def squash(x):
        return x / 2

    stack = [First(), layers.Lambda(lambda x: x * 2, name="softmax"), layers.Dense(4, squash)]
    stack += [layers.Dense(4, lambda x: x + 1, name="odd"), layers.Dense(4, "softmax"), Net()]
    model = kerasish.Sequential([kerasish.Input((4,)), *stack])
    with pytest.raises(ValueError, match="custom_objects") as error:
        reloaded(model)
    for name in "'First'", "'Net'", "'squash'", "Lambda layer 'softmax'", "'odd.activation'":
        assert name in str(error.value)
    functions = {"softmax": lambda x: x * 2, "odd.activation": lambda x: x + 1}
    twin = reloaded(model, First, Net, squash, **functions)
    assert_identical(predict(twin), predict(model))


def test_registered_classes_need_no_custom_objects(monkeypatch):
    monkeypatch.setattr(kerasish.base.registry, "_registered", {})

    @kerasish.saving.register_keras_serializable("mine")
    class Double(layers.Layer):
        def call(self, x):
            return 2 * x

    assert kerasish.saving.get_registered_name(Double) == "mine>Double"
    assert kerasish.saving.get_registered_object("mine>Double") is Double
    model = kerasish.Sequential([kerasish.Input((4,)), Double(), layers.Lambda(ops.square)])
    assert_close(predict(reloaded(model)), 4 * X**2)


def test_bytecode_from_keras_is_not_run(keras, tmp_path):
    doubling = keras.layers.Lambda(lambda x: x * 2, lambda shape: shape, name="double")
    keras.Sequential([keras.Input((4,)), doubling]).save(tmp_path / "m.keras")
    with pytest.raises(ValueError, match=r"custom_objects=\{'double': function\}"):
        load_model(tmp_path / "m.keras")
    assert_close(predict(load_model(tmp_path / "m.keras", {"double": lambda x: x * 3})), X * 3)


def test_a_missing_loss_warns_and_leaves_the_model_uncompiled(tmp_path):
    def cubed(y_true, y_pred):
        return ops.abs(y_true - y_pred) ** 3

    model = sequential()
    model.compile("sgd", cubed, metrics=[cubed, kerasish.metrics.MeanSquaredError])
    with pytest.warns(UserWarning, match="not compiled.*cubed"):
        assert not reloaded(model).compiled
    assert reloaded(model, cubed).test_on_batch(X, Y) == model.test_on_batch(X, Y)
    model.save(tmp_path / "m.keras")
    assert not load_model(tmp_path / "m.keras", compile=False).compiled
    model.save(tmp_path / "m.keras", include_optimizer=False)
    assert not load_model(tmp_path / "m.keras").compiled


def test_an_argument_that_json_cannot_hold_is_named(tmp_path):
    class Odd(layers.Identity):
        def __init__(self, table):
            super().__init__(name="odd")

    with pytest.raises(TypeError, match="Odd 'odd' has table=<object"):
        kerasish.Sequential([kerasish.Input((4,)), Odd(object())]).save(tmp_path / "m.keras")
    assert not os.listdir(tmp_path)


def test_folders_packed_zips_and_pipes(keras, tmp_path):
    model = functional()
    model.save(tmp_path / "folder", zipped=False)
    assert_close(predict(keras.models.load_model(tmp_path / "folder")), predict(model))
    with zipfile.ZipFile(tmp_path / "packed.zip", "w", zipfile.ZIP_DEFLATED) as packed:
        for path in (tmp_path / "folder").iterdir():
            packed.write(path, f"folder/{path.name}")

    class Pipe:
        def __init__(self):
            self.content = io.BytesIO()
            self.read, self.write = self.content.read, self.content.write

    model.save(pipe := Pipe())
    assert zipfile.ZipFile(pipe.content).testzip() is None
    pipe.content.seek(0)
    for source in tmp_path / "folder", tmp_path / "packed.zip", pipe:
        assert_identical(predict(load_model(source)), predict(model))


def test_weights_load_from_archives_and_file_objects(tmp_path):
    model = functional()
    model.save(tmp_path / "m.keras")
    model.save(tmp_path / "folder", zipped=False)
    model.save_weights(file := io.BytesIO())
    for source in tmp_path / "m.keras", tmp_path / "folder", file:
        (twin := functional()).load_weights(source)
        assert_identical(twin.weights, model.weights)


def test_a_vocabulary_is_read_from_assets(tmp_path):
    text = np.array(["b a a", "c"], object)
    vectorizer = layers.TextVectorization(output_mode="count")
    vectorizer.adapt(text)
    model = kerasish.Sequential([kerasish.Input((), dtype="string"), vectorizer, layers.Dense(2)])
    assert_identical(predict(reloaded(model), text), predict(model, text))

    # As Keras on TensorFlow lays it out.
    model.save(folder := tmp_path / "m", zipped=False)
    config = json.loads((folder / "config.json").read_text())
    config["config"]["layers"][1]["config"].update(vocabulary=None, has_input_vocabulary=False)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "metadata.json").write_text('{"keras_version": "3.3.0"}')
    (assets := folder / "assets/layers/text_vectorization").mkdir(parents=True)
    (assets / "vocabulary.txt").write_text("\n".join(vectorizer.get_vocabulary()))
    with pytest.importorskip("h5py").File(folder / "model.weights.h5", "r+") as file:
        del file["kerasish_adapted"]
        file.attrs.clear()
    assert_identical(predict(load_model(folder), text), predict(model, text))


def test_two_thousand_layers_need_no_recursion():
    x = h = kerasish.Input((4,))
    for i in range(2000):
        h = layers.Dense(4)(h) if i % 100 == 0 else layers.Activation("tanh")(h)
    model = kerasish.Model(x, h)
    assert_identical(predict(reloaded(model)), predict(model))


def test_a_loaded_model_draws_what_is_not_in_the_file():
    class Aside(layers.Identity):
        def build(self, shape):
            self.aside = kerasish.tracking.no_dependency([kerasish.Variable("he_normal", (9,))])

    twin = reloaded(kerasish.Sequential([kerasish.Input((4,)), Aside()]), Aside)
    assert twin.layers[0].aside[0].numpy().all()


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_models_of_format_version_1_still_open(name, backend):
    folder = ROOT / "tests/formats/version_1"
    model, expected = load_model(folder / name), np.load(folder / "outputs.npy")
    assert_close(predict(model), expected)
    assert int(model.optimizer.iterations) == 3


@pytest.mark.parametrize("writer", ["kerasish", "keras"])
def test_a_function_of_a_script_is_never_taken_for_a_built_in_one(writer, keras, tmp_path):
    def gelu(x):
        return x * 3

    gelu.__module__, lib = "__main__", keras if writer == "keras" else kerasish
    lib.Sequential([lib.Input((4,)), lib.layers.Lambda(gelu)]).save(tmp_path / "m.keras")
    with pytest.raises(ValueError, match="gelu"):
        load_model(tmp_path / "m.keras")
    assert_close(predict(load_model(tmp_path / "m.keras", {"gelu": gelu})), X * 3)


def test_two_lambdas_of_one_name_are_told_apart():
    inner = kerasish.Sequential([layers.Lambda(lambda x: x + 1, name="f")])
    model = kerasish.Sequential(
        [kerasish.Input((4,)), inner, layers.Lambda(lambda x: -x, name="f")]
    )
    with pytest.raises(ValueError, match="'f#2'"):
        reloaded(model, f=lambda x: x + 1)
    twin = reloaded(model, **{"f": lambda x: x + 1, "f#2": lambda x: -x})
    assert_close(predict(twin), -(X + 1))


@pytest.mark.parametrize("name", ["bins", "classifier", "words"])
def test_archives_that_tensorflow_wrote(name):
    folder = ROOT / "tests/formats/from_tensorflow"
    model, saved = load_model(folder / f"{name}.keras"), np.load(folder / f"{name}.npz")
    assert_close(predict(model, saved["x"]), saved["y"])
    assert name != "classifier" or int(model.optimizer.iterations) == 1


def test_a_model_that_refuses_zeros_gets_its_weights_at_its_next_call():
    class Picky(Net):
        def call(self, x):
            assert ops.any(x != 0)
            return super().call(x)

    model = Picky()
    expected = model(X)
    assert_identical(reloaded(model, Picky)(X), expected)


def test_large_weights_and_a_failed_save(tmp_path):
    model = kerasish.Sequential([kerasish.Input((4,)), layers.Embedding(1 << 20, 5)])
    model.save(path := tmp_path / "m.keras")
    assert zipfile.ZipFile(path).testzip() is None
    with pytest.raises(OSError, match="folder does not exist"):
        model.save(tmp_path / "absent" / "m.keras")
    assert_identical(load_model(path).weights, model.weights)


def test_a_checkpoint_says_what_reads_it():
    path = ROOT / "tests/formats/version_1/checkpoint.h5"
    for load in load_model, kerasish.Sequential([kerasish.layers.Dense(1)]).load_weights:
        with pytest.raises(ValueError, match=r"Checkpoint\(model=model\)\.restore"):
            load(path)
