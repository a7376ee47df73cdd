import os
import signal

import h5py
import numpy as np
import pytest

import kerasish
from kerasish import Input, Sequential, layers
from tests.support import (
    ROOT,
    assert_close,
    assert_identical,
    floats,
    randomize_weights,
    run_python,
    shared_file,
)

X = np.linspace(-1, 1, 12, dtype="float32").reshape(4, 3)
both_layouts = pytest.mark.parametrize("name", ["m.weights.h5", "m.h5"])


def subclassed(k=kerasish, width=2):
    class Block(k.layers.Layer):
        def __init__(self):
            super().__init__()
            self.steps = k.Variable(np.zeros(1, "float32"), trainable=False)
            self.norm, self.gain = k.layers.BatchNormalization(), k.Variable(np.ones(3, "float32"))

        def call(self, x):
            return self.norm(x) * self.gain

    class Net(k.Model):
        def __init__(self):
            super().__init__()
            self.proj, self.body = k.layers.Dense(3), k.layers.Dense(3)
            self.blocks = [Block(), {"z": k.layers.Dense(3), "a": k.layers.Dense(3)}]
            self._head = k.layers.Dense(width)
            self.offsets = [k.Variable(np.zeros(width, "float32")), k.Variable(np.float32(0))]

        def call(self, x):
            x = self.blocks[0](self.body(self.proj(x)))
            return (
                self._head(self.blocks[1]["a"](self.blocks[1]["z"](x)))
                + self.offsets[0]
                + self.offsets[1]
            )

    return Net()


def functional(k=kerasish, width=2):
    x = k.Input((3,))
    inner = k.Model(x, k.layers.Dense(3)(k.layers.BatchNormalization()(x)))
    x, shared = k.Input((3,)), k.layers.Dense(3)
    stack = k.Sequential([k.layers.Dropout(0.1), k.layers.Dense(3)])
    return k.Model(x, k.layers.Dense(width)(shared(inner(x)) + stack(shared(x))))


def sequential(k=kerasish, width=2):
    return k.Sequential([k.layers.Dense(3), k.layers.BatchNormalization(), k.layers.Dense(width)])


every_kind = pytest.mark.parametrize("make", [subclassed, functional, sequential])


def built(model, seed=0):
    model(X)
    randomize_weights(model, np.random.default_rng(seed))
    return model


@every_kind
@both_layouts
def test_round_trip_whatever_is_frozen(make, name, tmp_path, backend):
    model, twin = built(make()), built(make(), 1)
    model.layers[1].trainable = False
    model.save_weights(tmp_path / name)
    twin.load_weights(str(tmp_path / name))
    assert_identical(twin.weights, model.weights)
    assert os.listdir(tmp_path) == [name]


@both_layouts
def test_files_of_format_version_1_still_open(name):
    model = subclassed()
    model.load_weights(ROOT / "tests/formats/version_1" / name)
    assert_close(model(X), built(subclassed())(X))


@every_kind
def test_keras_and_we_open_each_others_files_with_the_optimizer(make, keras, tmp_path):
    path, y = tmp_path / "m.weights.h5", np.ones((4, 2), "float32")
    for writer, reader in (kerasish, keras), (keras, kerasish):
        model, twin = built(make(writer)), built(make(reader), 1)
        for one in model, twin:
            one.compile("adam", "mse")
        twin.train_on_batch(X, y)
        model.fit(X, y, epochs=3, verbose=0)
        model.save_weights(path)
        twin.load_weights(path)
        assert_identical(twin.get_weights(), model.get_weights())
        assert_identical(twin.optimizer.variables, model.optimizer.variables)


# Keras on torch cannot write this layout for a model that has variables of its own.
@pytest.mark.parametrize("make", [functional, sequential])
def test_keras_and_we_open_each_others_keras_2_layout(make, keras, tmp_path):
    from keras.src.legacy.saving.legacy_h5_format import save_weights_to_hdf5_group

    ours, theirs = built(make()), built(make(keras), 1)
    ours.layers[2].trainable = theirs.layers[2].trainable = False
    ours.save_weights(tmp_path / "ours.h5")
    with h5py.File(tmp_path / "theirs.h5", "w") as file:
        save_weights_to_hdf5_group(file, theirs)
    expected = theirs.get_weights(), ours.get_weights()
    ours.load_weights(tmp_path / "theirs.h5")
    theirs.load_weights(tmp_path / "ours.h5")
    assert_identical((ours.get_weights(), theirs.get_weights()), expected)


def test_a_published_tf_keras_file():
    path = shared_file("keras-files", "k2_mtcnn12.h5")
    model = Sequential([Input((12, 12, 3)), layers.Conv2D(10, 3, name="conv1")])
    with pytest.warns(UserWarning, match="in the file, but not in the model"):
        model.load_weights(path, by_name=True)
    with h5py.File(path) as file:
        group = file.get("model_weights", file)["conv1"]
        assert_identical(model.weights, [group[name][()] for name in group.attrs["weight_names"]])


def test_both_of_kerass_names_for_an_attribute_are_read(keras, tmp_path):
    theirs, path = built(subclassed(keras)), tmp_path / "m.weights.h5"
    theirs.save_weights(path)
    with h5py.File(path, "r+") as file:
        file.move("layers/dense", "proj")
    ours = subclassed()
    ours.load_weights(path)
    assert_close(ours(X), theirs(X))


def test_training_goes_on_exactly_and_another_optimizer_is_left_alone(tmp_path, rng):
    path, y = tmp_path / "m.weights.h5", floats(rng, 4, 2)
    model, twin, other = subclassed(), subclassed(), subclassed()
    for one, optimizer in (model, "adam"), (twin, "adam"), (other, "rmsprop"):
        one.compile(optimizer, "mse")
    model.fit(X, y, epochs=2, verbose=0)
    model.save_weights(path)
    for one in twin, other:
        one.load_weights(path)
    for one in model, twin, other:
        one.train_on_batch(X, y)
    assert_identical(twin.weights, model.weights)
    assert int(other.optimizer.iterations) == 1


@both_layouts
@pytest.mark.parametrize("make", [subclassed, sequential])
@pytest.mark.parametrize(
    "build",
    [
        lambda m: m(X),
        lambda m: m.build((None, 3)),
        lambda m: m(Input((3,))),
        lambda m: m.predict(X),
    ],
)
def test_an_unbuilt_model_gets_the_weights_as_it_builds(make, name, build, tmp_path):
    model, twin, wider = built(make()), make(), make(width=5)
    model.save_weights(tmp_path / name)
    twin.load_weights(tmp_path / name)
    wider.load_weights(tmp_path / name)
    os.remove(tmp_path / name)
    result = build(twin)
    assert_identical(twin.weights, model.weights)
    if hasattr(result, "tolist"):
        assert_identical(result, model(X))
    with pytest.raises(ValueError, match=r"the file has shape \(3, 2\), the model \(3, 5\)"):
        build(wider)


@both_layouts
def test_another_models_file_lists_every_difference_and_changes_nothing(name, tmp_path):
    source = built(subclassed(width=5))
    source.spare = kerasish.Variable(1.0)
    source.save_weights(tmp_path / name)
    model = built(subclassed(), 1)
    model.needed = kerasish.Variable(1.0)
    before = model.get_weights()
    with pytest.raises(
        ValueError, match=r"(?s)_head.kernel.*\(3, 5\).*needed.*missing.*spare.*not in the model"
    ):
        model.load_weights(tmp_path / name)
    assert_identical(model.weights, before)
    with pytest.warns(UserWarning, match=r"(?s)skipped.*_head.kernel"):
        model.load_weights(tmp_path / name, skip_mismatch=True)
    assert_identical(model.body.weights, source.body.weights)


def test_layers_without_weights_do_not_shift_positions(tmp_path):
    model, x = built(sequential()), Input((3,))
    model.save_weights(tmp_path / "m.weights.h5")
    hidden = layers.BatchNormalization()(layers.Dropout(0.5)(layers.Dense(3)(x)))
    twin = kerasish.Model(x, layers.Dense(2)(hidden))
    twin.load_weights(tmp_path / "m.weights.h5")
    assert_identical(twin.weights, model.weights)


def test_by_name_and_odd_names(tmp_path):
    def make(*names):
        return built(Sequential([layers.Dense(3, name=name) for name in names]), len(names))

    model, twin = make("a/b", "..", "größe"), make("größe", "new", "a/b", "..")
    model.save_weights(tmp_path / "m.h5")
    with pytest.warns(UserWarning, match="layer 'new': missing"):
        twin.load_weights(tmp_path / "m.h5", by_name=True)
    for layer in model.layers:
        assert_identical(twin.get_layer(layer.name).weights, layer.weights)


@both_layouts
def test_a_flipped_byte_or_a_cut_gives_an_error_or_the_right_weights(name, tmp_path, rng):
    model, twin, path = built(sequential()), built(sequential(), 1), tmp_path / name
    model.save_weights(path)
    whole, before = path.read_bytes(), twin.get_weights()
    in_kernel = whole.index(model.get_weights()[0].tobytes())
    flips = [
        whole[:i] + bytes([whole[i] ^ 1 << rng.integers(8)]) + whole[i + 1 :]
        for i in [in_kernel, *rng.integers(len(whole), size=150)]
    ]
    refused = []
    for content in flips + [whole[:size] for size in (0, 7, 100, len(whole) // 2, len(whole) - 1)]:
        path.write_bytes(content)
        twin.set_weights(before)
        try:
            twin.load_weights(path)
        except ValueError as error:
            assert name in str(error)
            refused.append(content)
            assert_identical(twin.weights, before)
        else:
            assert len(content) == len(whole)
            assert_identical(twin.weights, model.weights)
    assert refused[0] == flips[0]


@pytest.mark.parametrize(
    "content, message",
    [(b"a,b\n1,2\n", "not an HDF5 file"), (b"<!DOCTYPE html>", "web page"), (b"", "empty")],
)
def test_a_file_that_is_not_hdf5(content, message, tmp_path):
    (tmp_path / "m.h5").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        subclassed().load_weights(tmp_path / "m.h5")


def test_files_that_are_refused(tmp_path):
    model, path = built(sequential()), tmp_path / "m.weights.h5"
    key = "layers/dense/vars/0"

    def refuse(edit, message, into=model):
        model.save_weights(path)
        with h5py.File(path, "r+") as file:
            edit(file)
        with pytest.raises(ValueError, match=message):
            into.load_weights(path)

    def replace(file, **options):
        attributes = dict(file.pop(key).attrs)
        file.create_dataset(key, dtype="float32", **options).attrs.update(attributes)

    (tmp_path / "other").write_bytes(bytes(36))
    refuse(lambda file: file.attrs.modify("kerasish_format", 99), "version 99.*Upgrade")
    refuse(
        lambda file: file.update({"link": h5py.ExternalLink("other.h5", "/")}),
        "reads no other file",
    )
    refuse(
        lambda file: replace(file, shape=(3, 3), external=str(tmp_path / "other")),
        "reads no other file",
    )
    refuse(
        lambda file: replace(file, shape=(10**6, 10**6), chunks=True), r"shape \(1000000, 1000000\)"
    )
    refuse(
        lambda file: replace(file, shape=(10**6, 10**6), chunks=True),
        "over the limit",
        sequential(),
    )
    with pytest.raises(FileNotFoundError):
        model.load_weights(tmp_path / "absent.h5")


def test_saves_that_are_refused(tmp_path):
    model = built(sequential())
    with pytest.raises(ValueError, match=r"ends in '\.weights\.h5'"):
        model.save_weights(tmp_path / "m.keras")
    with pytest.raises(ValueError, match="not built"):
        sequential().save_weights(tmp_path / "m.h5")
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        model.save_weights(tmp_path / "absent" / "m.h5")
    model.save_weights(tmp_path / "m.h5")
    with pytest.raises(FileExistsError):
        model.save_weights(tmp_path / "m.h5", overwrite=False)


SAVE_UNDER_A_SIZE_LIMIT = """
    import resource, signal, sys, kerasish
    model = kerasish.Sequential([kerasish.Input((500,)), kerasish.layers.Dense(500)])
    signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for limit in map(int, sys.argv[3:]):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        try:
            model.save_weights(sys.argv[1])
        except OSError as error:
            print(error)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs a file size limit")
@both_layouts
def test_a_full_disk_and_a_kill_in_mid_save_leave_the_old_file(name, tmp_path):
    model, path = built(sequential()), tmp_path / name
    model.save_weights(path)
    old = path.read_bytes()

    # A write past the limit fails as on a full disk, or kills the process on the spot.
    done = run_python(
        SAVE_UNDER_A_SIZE_LIMIT, path, "SIG_IGN", 10, 3000, 500_000, KERASISH_BACKEND="numpy"
    )
    assert done.stdout.count(f"Could not write {str(path)!r}") == 3 and not done.stderr
    assert path.read_bytes() == old and os.listdir(tmp_path) == [name]

    done = run_python(
        SAVE_UNDER_A_SIZE_LIMIT, path, "SIG_DFL", 500_000, check=False, KERASISH_BACKEND="numpy"
    )
    assert done.returncode == -signal.SIGXFSZ
    assert path.read_bytes() == old and len(os.listdir(tmp_path)) == 2
    model.save_weights(path)
    assert os.listdir(tmp_path) == [name]
