"""Saved models, against the objects that were saved."""

import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import kerasish
from kerasish import GradientTape, TensorSpec, Variable, function, layers, ops, random, saved_model
from kerasish.base.errors import FileError
from kerasish.saved_model import Asset, folder, load, load_partial, save
from kerasish.tracking import List, Mapping, Trackable, no_dependency
from tests.support import assert_close, floats, run_python, using_backend
from tests.training.several.launch import torchrun
from tests.training.several.saved_model import fitted

IDS, ROWS = TensorSpec((None, None), "int32"), TensorSpec((None, 3))
SAMPLE = Path(__file__).parent / "version_1"


@ops.custom_gradient
def clipped(x):
    return x * 1, lambda upstream: ops.clip(upstream, -0.5, 0.5)


class Tagger(kerasish.Model):
    def __init__(self, notes):
        super().__init__()
        self.embed = layers.Embedding(6, 3, mask_zero=True)
        self.body = layers.Dense(3, "tanh")
        self.memory = layers.GRU(2)
        self.words = layers.TextVectorization(vocabulary=["a", "b", "c"])
        self.names = layers.StringLookup(vocabulary=["no", "yes"], invert=True)
        self.calls = Variable(0, trainable=False)
        self.offset = ops.convert_to_tensor([1.0, 2.0, 3.0])
        self.notes, self.labels = Asset(notes), {"kinds": ("x", 2.5)}

    def call(self, ids):
        return self.memory(self.body(self.embed(ids)))

    @function(input_signature=[ROWS, TensorSpec((), "int32")])
    def repeat(self, x, n):
        self.calls.assign_add(1)
        return ops.fori_loop(0, n, lambda i, h: clipped(self.body(h)), x) + self.offset

    @function(input_signature=[TensorSpec((None,), "string")])
    def classify(self, texts):
        return self.names(ops.argmax(self(self.words(texts)), -1) + 1)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("tagger")
    (root / "notes.txt").write_text("hello")
    kerasish.utils.set_random_seed(0)
    model = Tagger(root / "notes.txt")
    model(np.array([[1, 2]]))
    model.embed.trainable = False
    save(model, root / "model", input_signature=[IDS])
    return model, root / "model"


def holder(**attributes):
    root = Trackable()
    for name, value in attributes.items():
        setattr(root, name, value)
    return root


def weight_gradients(model, compute):
    with GradientTape() as tape:
        y = compute(model)
    return tape.gradient(y, model.trainable_variables, unconnected_gradients="zero")


def test_a_moved_folder_loads_in_a_process_without_the_classes(saved, tmp_path):
    model, path = saved
    shutil.move(shutil.copytree(path, tmp_path / "first"), tmp_path / "moved")
    script = """
        import json, sys
        import kerasish
        loaded = kerasish.saved_model.load(sys.argv[1])
        with kerasish.GradientTape() as tape:
            y = loaded.repeat([[1, 2, 3]], 2) * 3
        found = loaded([[1, 3, 0], [2, 2, 5]]), y, tape.gradient(y, loaded.body.kernel)
        words = loaded.classify(["a b", "c", "what"]).tolist()
        print(json.dumps([[x.numpy().tolist() for x in found], words, loaded.notes.asset_path]))
    """
    numbers, words, notes = json.loads(run_python(script, tmp_path / "moved").stdout)
    with GradientTape() as tape:
        y = model.repeat([[1, 2, 3]], 2) * 3
    expected = model(np.array([[1, 3, 0], [2, 2, 5]])), y, tape.gradient(y, model.body.kernel)
    assert_close([np.array(x) for x in numbers], expected)
    assert words == model.classify(["a b", "c", "what"]).tolist()
    assert tmp_path / "moved" in Path(notes).parents and Path(notes).read_text() == "hello"


def test_it_has_the_attributes_and_the_variables(saved):
    model, loaded = saved[0], load(saved[1])
    for kind in "variables", "trainable_variables", "non_trainable_variables", "weights":
        assert [v.path for v in getattr(loaded, kind)] == [v.path for v in getattr(model, kind)]
    assert_close(loaded.body.kernel, model.body.kernel, 0)
    assert (loaded.embed.trainable, loaded.calls.trainable) == (False, False)
    assert (loaded.labels, loaded.body.units, loaded.name) == (model.labels, 3, model.name)
    assert loaded.words.get_vocabulary() == model.words.get_vocabulary()
    assert_close(loaded.offset, [1, 2, 3])
    assert "while_loop" in [op.type for op in loaded.repeat.get_concrete_function().operators]
    with pytest.raises(AttributeError, match="assign"):
        loaded.body.kernel = Variable(np.zeros((3, 3)))
    with pytest.raises(TypeError, match=r"repeat was not saved for(.|\n)*got shape \(1, 2\) as x"):
        loaded.repeat([[1, 2]], 1)
    with pytest.raises(TypeError, match="outermost layers"):
        loaded.memory.cell(np.ones((1, 3)))


def test_functions_share_the_loaded_variables(saved):
    loaded, other, ids = load(saved[1]), load(saved[1]), np.array([[1, 2, 3]])
    before, calls = loaded(ids), int(loaded.calls)
    loaded.body.kernel.assign(np.zeros((3, 3)))
    assert_close(loaded.repeat([[5, 5, 5]], 1), [[1, 2, 3]])
    assert_close(loaded(ids), np.zeros((1, 2)))
    assert_close(other(ids), before)
    assert (int(loaded.calls), int(other.calls)) == (calls + 1, calls)


def test_it_has_the_gradients_and_can_be_fitted_and_saved_again(saved, tmp_path, rng):
    model, loaded, ids = saved[0], load(saved[1]), rng.integers(0, 6, (16, 4))
    for compute in lambda m: m(ids), lambda m: m.repeat(np.ones((2, 3)), 3) * 9:
        assert_close(weight_gradients(loaded, compute), weight_gradients(model, compute))
    outer = kerasish.Sequential([kerasish.Input((None,), dtype="int32"), loaded, layers.Dense(1)])
    for trained, width in (outer, 1), (loaded, 2):
        before = loaded.body.kernel.numpy()
        trained.compile("adam", "mse")
        trained.fit(ids, np.ones((16, width)), verbose=0)
        assert not np.array_equal(loaded.body.kernel, before)
    assert_close(loaded.embed.embeddings, model.embed.embeddings, 0)
    save(outer, tmp_path)
    again = load(tmp_path)
    assert_close(again(ids[:3, :2]), outer(ids[:3, :2]))
    assert_close(again.layers[0].repeat([[1, 2, 3]], 2), loaded.repeat([[1, 2, 3]], 2))
    with pytest.raises(NotImplementedError, match="saved_model.save"):
        outer.save(tmp_path / "model.keras")


def test_a_functional_model_keeps_its_inputs_and_outputs(tmp_path, rng):
    a, word = kerasish.Input((None, 3), name="a"), kerasish.Input((1,), dtype="string", name="word")
    steps = layers.Dropout(0.5)(layers.BatchNormalization()(a))
    steps = layers.MultiHeadAttention(2, 2)(steps, steps, use_causal_mask=True)
    hot = layers.StringLookup(vocabulary=["u", "v"], output_mode="one_hot")(word)
    joined = layers.concatenate([layers.Bidirectional(layers.LSTM(2))(steps), hot])
    model = kerasish.Model([a, word], {"y": layers.Dense(2)(joined), "steps": steps * 2})
    save(model, tmp_path)
    loaded = load(tmp_path)
    for shape in (1, 1, 3), (3, 3, 3), (2, 5, 3):
        x = [floats(rng, *shape), np.array([["v"], ["?"], ["u"]])[: shape[0]]]
        assert_close(loaded(x), model(x))
    assert_close(loaded({"word": x[1], "a": x[0]}), model(x))
    assert [layer.name for layer in loaded.layers] == [layer.name for layer in model.layers]


def test_containers_cycles_modules_metrics_and_seeds(tmp_path):
    shared, module, metric = Variable(2.0), torch.nn.Linear(3, 1), kerasish.metrics.Sum()
    root = holder(items=List([shared, Mapping(again=shared)]), plain={"v": [shared, len]})
    root.child, root.module, root.metric = holder(parent=root), module, metric
    root.generator = random.SeedGenerator(1)

    def f(x):
        metric.update_state(x)
        return module(x) * shared + random.normal((1,), seed=root.generator), metric.result()

    root.f, root.cube = function(f, [ROWS]), function(lambda x: x**3).get_concrete_function(ROWS)
    save(root, tmp_path)
    loaded = load(tmp_path)
    assert loaded.items[0] is loaded.items[1]["again"] is loaded.plain["v"][0]
    assert loaded.child.parent is loaded and len(loaded.variables) == 3
    assert_close(loaded.module.weight, module.weight)
    for _ in range(2):
        assert_close(loaded.f([[1, 2, 3]]), root.f([[1, 2, 3]]))
    assert_close(loaded.cube([[1, 2, 3]]), [[1, 8, 27]])


def test_tables_and_constants_come_back_whether_or_not_an_attribute_has_them(tmp_path):
    words = layers.TextVectorization(output_mode="tf_idf", ngrams=2)
    words.adapt(["the cat sat", "the dög", "a cat"])
    numbers, hashing = layers.IntegerLookup(vocabulary=[2**40, 7]), layers.Hashing(9, salt=3)
    table = torch.arange(4)

    def f(texts, ids):
        found = table.to(device="cpu", dtype=torch.float64)[numbers(ids)]
        return words(texts), hashing(texts), found, ops.image.resize(ops.ones((2, 2, 1)), (3, 3))

    root = holder(words=words)
    root.f = function(f, [TensorSpec((None,), "string"), TensorSpec((None,), "int64")])
    save(root, tmp_path)
    loaded, given = load(tmp_path), (["The dög sat", b"a cat"], [7, 2**40, 5])
    assert_close(loaded.f(*given), root.f(*given))
    assert_close(loaded.f(*given)[2], [2, 1, 0])
    assert loaded.f([], [])[0].shape == (0, words.vocabulary_size())


def test_a_function_is_saved_for_its_traces_and_calls(tmp_path):
    class Callable(Trackable):
        @function
        def __call__(self, x, double=False, activation=ops.relu):
            return activation(x) * (2 if double else 1)

    root = Callable()
    with pytest.raises(ValueError, match="Give it an input_signature") as caught:
        save(root, tmp_path)
    assert "root.__call__" in caught.value.__notes__[0] and not list(tmp_path.iterdir())
    root.__call__.get_concrete_function(ROWS)
    root(np.ones((1, 3), "int32"))
    root(np.ones(2), double=True)
    save(root, tmp_path)
    loaded = load(tmp_path)
    assert_close(loaded([[-1.0, 2, 3]] * 2), [[0, 2, 3]] * 2)
    assert_close(loaded([1, 2], True), [2, 4])
    assert len(loaded.__dict__["__call__"].concrete_functions) == 3
    for args in (np.ones(2),), (np.ones((1, 3)), False, ops.tanh):
        with pytest.raises(TypeError, match="not saved for these arguments"):
            loaded(*args)


def test_what_could_not_come_back_is_refused_by_name(tmp_path):
    stray, teacher = Variable(1.0, name="stray"), layers.Dense(1, name="teacher")
    on_host = ops.define_op("HostSine", np.sin)
    words = layers.TextVectorization(standardize=str.upper, vocabulary=["A"], name="words")
    for f, spec, message in [
        (lambda x: x * stray, ROWS, "root.f uses the variable 'stray'"),
        (teacher, ROWS, "'teacher/"),
        (torch.nn.Linear(3, 1).forward, ROWS, r"variable of shape \(1, 3\)"),
        (on_host, ROWS, "operator 'HostSine'"),
        (torch.special.airy_ai, ROWS, "aten.special_airy_ai"),
        (words, TensorSpec((None,), "string"), "'words', which runs your own Python code"),
    ]:
        root = holder(teacher=no_dependency(teacher), words=words)
        root.f = function(lambda x, f=f: f(x), [spec])
        with pytest.raises(ValueError, match=message):
            save(root, tmp_path / "never")
    with pytest.raises(FileNotFoundError, match="root.file"):
        save(holder(file=Asset(tmp_path / "absent")), tmp_path / "never")
    with pytest.raises(ValueError, match="not built"):
        save(layers.Dense(1), tmp_path / "never")
    with pytest.raises(ValueError, match="Trackable"):
        save(function(abs), tmp_path / "never")
    assert not list(tmp_path.iterdir())


def test_load_partial(saved, tmp_path):
    model, path = saved
    parts = load_partial(path, ["root.body", "root.embed"])
    assert list(parts) == ["root.body", "root.embed"]
    assert_close(parts["root.embed"]([[1, 2]]), model.embed(np.array([[1, 2]])))
    assert_close(parts["root.body"].kernel, model.body.kernel, 0)
    parts = load_partial(path, ["root.repeat", "root.body", "root.calls", "root.labels.kinds"])
    parts["root.body"].kernel.assign(np.zeros((3, 3)))
    assert_close(parts["root.repeat"]([[5, 5, 5]], 1), [[1, 2, 3]])
    assert parts["root.labels.kinds"] == ("x", 2.5)
    for paths, message in [
        (["root.repeat", "root.calls"], r"'root.repeat' uses \['root.body.kernel', 'root.body.b"),
        (["root.classify", "root.body", "root.embed", "root.memory"], "'root.words'"),
        (["root.bdoy"], "Did you mean 'body'"),
        (["body"], "starts with 'root'"),
        ("root.body", "a list such as"),
    ]:
        with pytest.raises(ValueError, match=message):
            load_partial(path, paths)


class Noisy(kerasish.Model):
    def call(self, x, training=False, factor=1):
        return random.dropout(x, 0.5) if training else x * factor


def test_a_first_call_in_training_does_not_make_the_saved_one_train():
    model, x = Noisy(), np.ones((2, 9))
    model(x, True, 3)
    assert_close(kerasish.export.inference_function(model)(x), 3 * x)


def test_a_loaded_model_keeps_its_own_precision(tmp_path, rng):
    x = floats(rng, 2, 3)
    for own, other in ("float32", "mixed_float16"), ("mixed_float16", "float32"):
        model = layers.Dense(2, dtype=own)
        expected = model(x)
        assert (
            kerasish.export.inference_function(model)._kerasish_specs["inputs"].dtype == "float32"
        )
        save(kerasish.Sequential([kerasish.Input((3,)), model]), tmp_path)
        kerasish.mixed_precision.set_global_policy(other)
        try:
            loaded = load(tmp_path)
        finally:
            kerasish.mixed_precision.set_global_policy("float32")
        assert_close(loaded(x), expected, 0)
        loaded.compile("sgd", "mse")
        is_scaled = isinstance(loaded.optimizer, kerasish.optimizers.LossScaleOptimizer)
        assert is_scaled == (own == "mixed_float16")


# --- The folder.


def edited(source, target, change):
    """A copy whose index is changed, with a checksum to suit."""
    shutil.copytree(source, target)
    index = json.loads(change((target / folder.INDEX).read_text()))
    index["xxh3"] = folder._checksum({key: index[key] for key in ("variables", "nodes")})
    (target / folder.INDEX).write_text(json.dumps(index))
    return target


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("aten.tanh.default", "aten.from_file.default", "aten.from_file.default', which is not on"),
        ("aten.tanh.default", "aten.tanh.out", "allowed list"),
        ("aten.tanh.default", "builtins.print.__call__", "allowed list"),
        ("aten.tanh.default", "python", "allowed list"),
        ('"name": "lookup"', '"name": "print"', "allowed list"),
        ('"class_name": "StringLookup"', '"class_name": "Lambda"', "not a lookup layer"),
        ('"num_oov_indices": 1', '"num_oov_indices": 20000000', "num_oov_indices=20000000"),
        (
            '"mask_token": null',
            '"mask_token": {"class_name": "Dense", "config": {}}',
            "hold a Dense",
        ),
        ('"file": "assets/', '"file": "../assets/', "outside it"),
        ('"variables": "', '"variables": "../', "outside it"),
        ('"kerasish_saved_model": 2', '"kerasish_saved_model": 3', "Upgrade"),
        ('"kind": "variable"', '"kind": "other"', "damaged"),
        ('"operators"', '"others"', "damaged"),
    ],
)
def test_an_edited_index_is_refused(saved, tmp_path, old, new, message):
    path = edited(saved[1], tmp_path / "model", lambda text: text.replace(old, new))
    with pytest.raises(FileError, match=message):
        load(path)


def test_damage_is_reported(saved, tmp_path):
    def flip(path):
        data = bytearray(path.read_bytes())
        data[data.index(saved[0].body.kernel.numpy().tobytes())] ^= 1
        path.write_bytes(data)

    def link(path):
        path.rename(tmp_path / "elsewhere")
        path.symlink_to(tmp_path / "elsewhere")

    damages = [
        ("*.json", lambda p: p.write_text(p.read_text()[:-9]), "damaged"),
        ("*.json", lambda p: p.write_text(p.read_text().replace("tanh", "sin")), "checksum"),
        ("*.json", Path.unlink, "not a saved model"),
        ("*.h5", flip, "checksum"),
        ("*.h5", Path.unlink, "lacks its file"),
        ("assets/*/*", lambda p: p.write_text("jello"), "checksum"),
        ("assets/*/*", link, "outside it"),
    ]
    for i, (pattern, damage, message) in enumerate(damages):
        damage(next(shutil.copytree(saved[1], tmp_path / str(i)).glob(pattern)))
        with pytest.raises(FileError, match=message):
            load(tmp_path / str(i))
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "absent")
    with using_backend("numpy"), pytest.raises(NotImplementedError, match="Use torch"):
        load(saved[1])


def test_overwriting_is_all_or_nothing_and_spares_other_files(saved, tmp_path, monkeypatch):
    def names():
        return sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*"))

    shutil.copytree(saved[1], tmp_path, dirs_exist_ok=True)
    (tmp_path / "README").write_text("mine")
    save(load(tmp_path), tmp_path)
    before = names()

    def full_disk(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(folder, "_copy", full_disk)
        save(holder(v=Variable(1.0)), tmp_path)
    assert names() == before and Path(load(tmp_path).notes).read_text() == "hello"
    save(holder(v=Variable(1.0)), tmp_path)
    assert float(load(tmp_path).v) == 1 and len(names()) == 3 and "README" in names()


def test_two_processes_save_one_folder_and_load_another(saved, tmp_path):
    done = torchrun(tmp_path, "saved_model", saved[1], tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert_close(load(tmp_path / "out")([[1, 2, 3]]), fitted(saved[1])([[1, 2, 3]]))


def test_version_1_still_loads():
    """The numbers are those that the `Tagger` gave which was saved there."""
    loaded, expected = saved_model.load(SAMPLE), json.loads((SAMPLE / "expected.json").read_text())
    with GradientTape() as tape:
        y = loaded.repeat([[1, 2, 3]], 2) * 3
    assert_close(y, expected["repeat"])
    assert_close(tape.gradient(y, loaded.body.kernel), expected["gradient"])
    assert_close(loaded([[1, 3, 0], [2, 2, 5]]), expected["call"])
    assert loaded.classify(["a b", "c", "what"]).tolist() == expected["classify"]
    assert Path(loaded.notes).read_text() == "hello"


def test_version_1_of_the_usual_operators_still_runs():
    """It fails if torch renames one of them or an argument, or if one of ours changes."""
    loaded = load(SAMPLE / "operators")
    expected = json.loads((SAMPLE / "operators" / "expected.json").read_text())
    images = np.sin(np.arange(2 * 5 * 6 * 2, dtype="float32")).reshape(2, 5, 6, 2)
    assert_close(loaded.serve(images), expected)
