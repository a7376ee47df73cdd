import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import kerasish
from kerasish import layers
from kerasish.cli import main
from tests.support import (
    ROOT,
    assert_close,
    assert_identical,
    floats,
    run_python,
    shared_file,
    using_backend,
)

pytestmark = pytest.mark.filterwarnings("default::UserWarning")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in a folder of its own, and gives its output and its errors."""

    def run(*arguments, status=0):
        capsys.readouterr()
        with using_backend("numpy"):
            try:
                found = main(list(map(str, arguments)))
            except SystemExit as stop:
                found = stop.code
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture
def x(cli, rng):
    np.save("x.npy", values := floats(rng, 5, 3))
    return values


def small(library):
    dense = library.layers.Dense
    return library.Sequential([library.Input((3,)), dense(4, "relu", name="hidden"), dense(2)])


@pytest.mark.parametrize("command", [[], ["summary"], ["convert"], ["predict"], ["demo"]])
def test_help(command, cli):
    assert cli(*command, "--help").out.startswith(" ".join(["usage: kerasish", *command]))


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_summary_shows_the_writer_and_the_layers(name, cli, keras):
    for library, writer in (keras, f"Keras {keras.__version__}"), (kerasish, "kerasish"):
        small(library).save(name)
        printed = cli("summary", name).out
        assert f"Written by: {writer}" in printed
        assert "hidden (Dense)" in printed and "Total params: 26" in printed


def test_summary_lists_a_weights_file_s_arrays(cli, keras):
    small(keras).save_weights("m.weights.h5")
    lines = [" ".join(line.split()) for line in cli("summary", "m.weights.h5").out.splitlines()]
    assert lines[:2] == ["Format: weights in Keras 3's layout", "Written by: the file does not say"]
    assert "layers/dense/vars/0 (3, 4) float32 12" in lines
    assert lines[-1] == "4 arrays, 26 values"


def test_keras_opens_what_is_converted_and_training_goes_on(cli, keras, x):
    model = small(kerasish)
    model.compile("adam", "mse")
    model.train_on_batch(x, x[:, :2])
    model.save("first.h5")
    cli("convert", "first.h5", "second.keras")
    cli("convert", "second.keras", "third.weights.h5")
    (theirs := small(keras)).load_weights("third.weights.h5")
    for opened in theirs, keras.saving.load_model("second.keras"):
        assert_close(opened.predict(x, verbose=0), model.predict(x, verbose=0))
    resumed = kerasish.models.load_model("second.keras")
    for each in model, resumed:
        each.train_on_batch(x, x[:, :2])
    assert_identical(resumed.get_weights(), model.get_weights())


def test_json_and_weights_from_theano_become_one_file(cli):
    old, arrays = shared_file("keras-files"), np.load(shared_file("keras-files", "k1_mnist_th.npz"))
    command = "convert", old / "k1_mnist_th.json", "m.keras"
    assert "Add --weights" in cli(*command, status=1).err
    command += "--weights", old / "k1_mnist_th.h5"
    [warning] = cli(*command).err.splitlines()
    assert warning.startswith("kerasish: warning: ") and "--written-by theano" in warning
    assert cli(*command, "--written-by", "theano").err == ""
    np.save("x.npy", arrays["x0"])
    cli("predict", "m.keras", "x.npy", "-o", "y.npy")
    assert_close(np.load("y.npy"), arrays["y0"], 1e-4)


def test_predict_gives_keras_s_numbers_and_no_command_imports_torch(keras, x, monkeypatch):
    (model := small(keras)).save("m.keras")
    monkeypatch.delenv("KERASISH_BACKEND", raising=False)
    script = """
        import sys
        from kerasish.cli import main
        assert main("convert m.keras m.h5".split()) == 0
        assert main("summary m.h5".split()) == 0
        assert main("predict m.h5 x.npy -o y.npy --batch-size 2".split()) == 0
        assert "torch" not in sys.modules
    """
    run_python(script, PYTHONPATH=str(ROOT))
    assert_close(np.load("y.npy"), model.predict(x, verbose=0))


@pytest.mark.parametrize("as_dicts", [False, True])
def test_several_inputs_and_outputs(as_dicts, cli, x):
    a, b = kerasish.Input((3,), name="a"), kerasish.Input((3,), name="b")
    ends = (
        {"a": a, "b": b},
        {"less": layers.Subtract(name="less")([a, b]), "file": layers.Add(name="file")([a, b])},
    )
    kerasish.Model(*(end if as_dicts else list(end.values()) for end in ends)).save("m.keras")
    np.save("ones.npy", np.ones_like(x))
    cli("predict", "m.keras", "x.npy", "ones.npy", "-o", "y.npz")
    with np.load("y.npz") as found:
        assert_close(dict(found), {"file": x + 1, "less": x - 1})
    assert ".npz" in cli("predict", "m.keras", "x.npy", "x.npy", "-o", "y.npy", status=1).err


def test_strings_go_in_and_out_without_pickles(cli):
    lookups = [layers.StringLookup(vocabulary=["cat", "dog"], invert=x) for x in (False, True)]
    kerasish.Sequential([kerasish.Input((1,), dtype="string"), *lookups]).save("m.keras")
    np.save("x.npy", [["dog"], ["eel"]])
    cli("predict", "m.keras", "x.npy", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [["dog"], ["[UNK]"]]


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("summary absent.h5", 1, "No such file or directory: 'absent.h5'"),
        ("summary page.h5", 1, "web page"),
        ("summary cut.keras", 1, "truncated or damaged"),
        ("summary other.h5", 1, "holds no model or weights"),
        ("summary broken.json", 1, "JSON"),
        ("summary .", 1, "directory"),
        ("convert m.weights.h5 out.keras", 1, "load_weights"),
        ("convert m.keras absent/out.keras", 1, "its folder does not exist"),
        ("convert m.keras out.tflite", 2, "expected it to end in .keras"),
        ("predict m.keras objects.npy -o y.npy", 1, "Pickles are never read"),
        ("predict m.keras cut.npy -o y.npy", 1, "not a whole .npy file"),
        ("predict m.keras page.h5 -o y.npy", 1, "not a whole .npy file"),
        ("predict m.keras wide.npy -o y.npy", 1, "(5, 4)"),
        ("predict m.keras x.npy x.npy -o y.npy", 1, "expected one file for each of"),
        ("predict m.keras x.npy -o y.npy --batch-size 0", 1, "batch_size=0"),
        ("predict m.keras x.npy -o y.csv", 2, "expected it to end in .npy"),
        ("demo --output kept.txt", 2, "expected it to end in .h5"),
    ],
)
def test_a_failure_is_one_line_and_changes_no_file(command, status, cause, cli, x, tmp_path):
    small(kerasish).save("m.keras")
    small(kerasish).save_weights("m.weights.h5")
    np.save("objects.npy", np.array([{}]))
    np.save("wide.npy", np.ones((5, 4)))
    np.save("y.npy", x)
    h5py.File("other.h5", "w").close()
    Path("page.h5").write_text("<!DOCTYPE html>")
    Path("broken.json").write_text('{"class_name": ')
    Path("cut.keras").write_bytes(Path("m.keras").read_bytes()[:-99])
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-4])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    [line] = cli(*command.split(), status=status).err.splitlines()
    assert line.startswith("kerasish: ") and cause in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_module_is_quiet_when_its_reader_has_gone(cli):
    small(kerasish).save("m.keras")
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        command = [sys.executable, "-m", "kerasish", "summary", os.path.abspath("m.keras")]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, cwd=ROOT)
    assert (done.returncode, done.stderr) == (141, b"")
