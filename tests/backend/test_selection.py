"""How the backend and the device are chosen. A choice lasts, so most tests start a process."""

import os
import textwrap

import numpy as np
import pytest
import torch

import kerasish
from kerasish import layers, ops
from kerasish.backend.torch import devices
from tests.support import ROOT, assert_close, floats, run_python

NO_SUCH_GPU = f"cuda:{torch.cuda.device_count()}"


def python(code, *arguments, path=(), **environment):
    environment.setdefault("KERASISH_BACKEND", "")
    search = os.pathsep.join(map(str, (ROOT, *path)))
    return run_python(code, *arguments, PYTHONPATH=search, **environment).stdout.split()


def test_imports_and_host_data_load_no_heavy_package_and_torch_is_the_default():
    code = """
        import sys, kerasish
        for name in {*kerasish.__all__} - {"Checkpoint", "CheckpointManager", "saved_model"}:
            getattr(kerasish, name)
        kerasish.utils.to_categorical(kerasish.ops.convert_to_numpy([0, 1]))
        print(kerasish.backend.backend(), *{"torch", "h5py", "scipy", "PIL"} & set(sys.modules))
    """
    assert python(code) == ["torch"]


def test_set_backend_beats_the_variable_until_the_first_tensor():
    code = """
        import sys, kerasish
        from kerasish.backend import backend, set_backend
        print(backend())
        set_backend("torch")
        set_backend("numpy")
        print(backend(), kerasish.ops.ones(1).__class__.__base__.__name__, "torch" in sys.modules)
        set_backend("numpy")
        try:
            set_backend("torch")
        except RuntimeError as error:
            print("already in use" in str(error), backend())
    """
    printed = python(code, KERASISH_BACKEND="torch")
    assert printed == ["torch", "numpy", "ndarray", "False", "True", "numpy"]


def test_an_unknown_backend_is_refused_with_the_near_name():
    with pytest.raises(ValueError, match="Unknown backend 'numpi'.*'numpy'"):
        kerasish.backend.set_backend("numpi")
    code = "import kerasish; kerasish.ops.ones(1)"
    done = run_python(code, check=False, cwd=ROOT, KERASISH_BACKEND="trch")
    assert "Unknown backend 'trch'" in done.stderr and "'torch'" in done.stderr


def test_another_package_adds_a_backend(tmp_path):
    (tmp_path / "sevens.py").write_text(
        "import numpy as np\n"
        "from kerasish.backend.numpy import *\n"
        "def full(shape, value, dtype): return np.full(shape, 7, dtype)\n"
    )
    (tmp_path / "halfway.py").write_text("from kerasish.backend.numpy import *\ndel matmul\n")
    metadata = tmp_path / "sevens-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: sevens\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "[kerasish.backends]\nsevens = sevens\nhalfway = halfway\n"
    )
    code = """
        import kerasish
        try:
            kerasish.ops.ones(())
        except TypeError as error:
            print("'halfway' lacks matmul" in str(error))
        kerasish.backend.set_backend("sevens")
        print(kerasish.backend.backend(), kerasish.ops.ones(()).numpy())
    """
    assert python(code, path=[tmp_path], KERASISH_BACKEND="halfway") == ["True", "sevens", "7.0"]


def test_numpy_loads_predicts_and_evaluates_without_torch(tmp_path, rng):
    x, y = floats(rng, 20, 6, 6, 1), rng.integers(0, 3, 20)
    recipe = """
        model = kerasish.Sequential([
            kerasish.Input((6, 6, 1)), layers.Conv2D(2, 3), layers.BatchNormalization(),
            layers.Flatten(), layers.Dropout(0.2), layers.Dense(3, "softmax"),
        ])
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    """
    scope = {"kerasish": kerasish, "layers": layers}
    exec(textwrap.dedent(recipe), scope)
    model = scope["model"]
    model.fit(x, y, verbose=0)
    model.save_weights(tmp_path / "m.weights.h5")
    np.savez(tmp_path / "data.npz", x, y)
    code = f"""
        import os, sys, numpy as np, kerasish
        from kerasish import layers
        os.chdir(sys.argv[1])
        {recipe}
        model.load_weights("m.weights.h5")
        x, y = np.load("data.npz").values()
        np.savez("found.npz", model.predict(x, verbose=0), model.evaluate(x, y, verbose=0))
        try:
            model.fit(x, y, verbose=0)
        except NotImplementedError as error:
            print("use torch" in str(error), "torch" in sys.modules)
    """
    assert python(code, tmp_path, KERASISH_BACKEND="numpy") == ["True", "False"]
    wanted = [model.predict(x, verbose=0), np.array(model.evaluate(x, y, verbose=0))]
    assert_close(list(np.load(tmp_path / "found.npz").values()), wanted)


@pytest.fixture
def device_variable(monkeypatch):
    """Sets KERASISH_DEVICE as if the process had started with it."""
    devices.default_device.cache_clear()
    yield lambda name: monkeypatch.setenv("KERASISH_DEVICE", name)
    devices.default_device.cache_clear()


def test_the_device_variable(device_variable):
    device_variable("tpu")
    with pytest.raises(ValueError, match="KERASISH_DEVICE: got 'tpu', expected 'cpu'"):
        ops.ones(1)
    with kerasish.device("cpu"):
        assert ops.ones(1).is_cpu
    device_variable(NO_SUCH_GPU)
    with pytest.raises(ValueError, match="KERASISH_DEVICE: .* CUDA devices. Use 'cpu'"):
        ops.ones(1)
    device_variable("CPU")
    assert ops.ones(1).is_cpu


@pytest.mark.parametrize("name", ["cpu", "CPU:0", "/cpu:0"])
def test_spellings_of_the_cpu(backend, name):
    with kerasish.device(name):
        assert str(kerasish.Variable([1.0]).value.device) == "cpu"


@pytest.mark.parametrize("name", ["tpu", "cuda:one", NO_SUCH_GPU, "gpu:99"])
def test_a_device_that_is_not_there_is_refused(backend, name):
    with pytest.raises(ValueError, match="kerasish.device: got .*'cpu'"), kerasish.device(name):
        pass


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_is_the_default_and_scopes_nest(device_variable):
    device_variable("")
    with kerasish.device("cpu"):
        with kerasish.device("gpu:0"):
            assert ops.ones(1).is_cuda
        assert ops.ones(1).is_cpu
    assert ops.ones(1).is_cuda


@pytest.mark.parametrize("setting", ["", "gc.disable()", "gc.freeze()"])
def test_loading_a_backend_leaves_the_garbage_collector_as_it_was(setting):
    script = f"""
import gc, weakref, kerasish
kerasish.backend.set_backend("numpy")
{setting}
class Cycle: pass
cycle = Cycle()
cycle.itself, seen = cycle, weakref.ref(cycle)
before = gc.isenabled(), bool(gc.get_freeze_count())
del cycle
kerasish.ops.ones(1)
assert (gc.isenabled(), bool(gc.get_freeze_count())) == before
gc.collect()
assert seen() is None
"""
    run_python(script)


def test_fitting_arrays_loads_no_pipelines_plots_or_compiler():
    run_python("""
        import sys, kerasish
        kerasish.utils.set_random_seed(0)
        model = kerasish.Sequential([kerasish.layers.Dense(1)])
        model.compile("adam", "mse")
        model.fit([[1.0]], [1.0], verbose=0)
        late = ["kerasish.data.dataset", "kerasish.utils.plotting", "kerasish.training.capture"]
        assert not [name for name in [*late, "torch._dynamo"] if name in sys.modules]
        assert kerasish.utils.plotting.plot_model is kerasish.utils.plot_model
        for namespace in kerasish.data, kerasish.utils:
            assert set(namespace.__all__) <= set(dir(namespace))
            assert all(hasattr(namespace, name) for name in namespace.__all__)
    """)


def test_shortcuts_that_have_not_run_on_cuda_are_off_there_until_asked_for(monkeypatch):
    import torch

    from kerasish.backend.torch.devices import takes_shortcuts

    monkeypatch.delenv("KERASISH_CUDA_SHORTCUTS", raising=False)
    assert not takes_shortcuts(torch.device("cuda"))
    monkeypatch.setenv("KERASISH_CUDA_SHORTCUTS", "1")
    assert takes_shortcuts(torch.device("cuda"))
