"""Without any one of torch's private names, the numbers are right or the feature is refused."""

import ast
import re
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

import kerasish
from kerasish import layers, ops, optimizers
from kerasish.backend.selection import kernels
from kerasish.backend.torch import compiling, onednn, private
from kerasish.base import nest
from tests.support import ROOT, assert_close, floats, run_python, to_array

X, LABELS = floats(np.random.default_rng(0), 8, 3, 2), np.arange(8) % 2


def forget():
    private.has.cache_clear()
    for name in private.TABLE:
        vars(private).pop(name, None)


@pytest.fixture(autouse=True)
def _probed_anew():
    forget()
    yield
    forget()


class Residual(layers.Layer):
    def build(self, shape):
        self.inner = layers.Dense(shape[-1], "tanh")

    def call(self, x):
        x += self.inner(x)
        return x


def defaults():
    """What has to work whatever is missing."""
    results = []
    for optimizer in "adam", optimizers.RMSprop(centered=True), optimizers.SGD(momentum=0.5):
        model = kerasish.Sequential([
            kerasish.Input((3, 2)), layers.Conv1D(3, 2, activation="relu"), Residual(),
            layers.BatchNormalization(), layers.RNN(layers.GRUCell(2)), layers.Dropout(0.2),
            layers.Dense(2, "softmax"),
        ])  # fmt: skip
        model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
        results += model.fit(X, LABELS, batch_size=4, verbose=0).history["loss"]
        results += model.get_weights()
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.keras"))
        model = kerasish.saving.load_model(path, custom_objects={"Residual": Residual})
    return results, model.predict(X, verbose=0), model.evaluate(X, LABELS, verbose=0)


def saturated():
    """Only a loss that is computed from the logits gets this right."""
    model = kerasish.Sequential([layers.Flatten(), layers.Dense(2, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    loss = model.fit(X * 100, LABELS, verbose=0).history["loss"]
    own = kerasish.losses.sparse_categorical_crossentropy(LABELS, model(X * -100))
    return loss, own, model.evaluate(X * -100, LABELS, verbose=0)


def large_product():
    with mock.patch.multiple(onednn, _IS_FASTER=True, _LEAST_MULTIPLICATIONS=0):
        return layers.Dense(2)(X)


def checks():
    return [kernels.all_finite([torch.ones(2), torch.tensor([x])]) for x in (1.0, np.nan)]


def tape():
    weight, x = kerasish.Variable(2.0), ops.convert_to_tensor(3.0)
    with kerasish.GradientTape() as recording:
        recording.watch(x)
        y = ops.tanh(weight * x / 9)
    weight.assign(5.0)
    recording.gradient(y, x).backward()
    return x.grad, weight.storage.grad


def defined_gradient():
    doubling = ops.custom_gradient(lambda x: (x, lambda upstream: upstream * np.array(2.0)))
    x = torch.ones(2, requires_grad=True)
    return torch.autograd.grad(doubling(x).sum(), x)


def loop(**options):
    x = torch.linspace(0, 1, 99).requires_grad_()
    y = ops.fori_loop(0, 4, lambda i, y: ops.sin(y * x), x, **options)
    return torch.autograd.grad(y.sum(), x)


def swapping_loop():
    return loop(swap_memory=True)


def recomputing_loop():
    return loop(recompute=True)


def modules():
    block = layers.TorchModuleWrapper(nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)))
    model = kerasish.Sequential([kerasish.Input((2,)), block, layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(X[:, 0], LABELS, verbose=0)
    clone = kerasish.models.clone_model(model)
    return model.as_torch_module().float().eval()(torch.ones(1, 2)), clone.get_weights()


def function():
    signature = [kerasish.TensorSpec((None, 3, 2))]
    return kerasish.function(lambda x: ops.sum(x * x, 0), input_signature=signature)(X)


def compiled():
    model = kerasish.Sequential([layers.Flatten(), layers.Dense(1)])
    model.compile("sgd", "mse", jit_compile=True)
    uncompiled = mock.patch(  # A compiled program records no history.
        "torch._inductor.compile_fx.compile_fx", lambda f, _, config_patches: torch.no_grad()(f)
    )
    with warnings.catch_warnings(record=True) as said, uncompiled, torch.no_grad():
        warnings.simplefilter("always")
        with mock.patch.object(compiling, "_programs", {}):
            model.fit(X, LABELS, batch_size=2, verbose=0)
    assert all(torch.__version__ in str(w.message) for w in said if w.category is UserWarning)
    return model.get_weights()


FEATURES = (
    defaults, saturated, large_product, checks, tape, defined_gradient, loop, swapping_loop,
    recomputing_loop, modules, function, compiled,
)  # fmt: skip


def run(feature):
    kerasish.utils.set_random_seed(0)
    return [to_array(x) for x in nest.flatten(feature())]


@cache
def as_usual(feature):
    """Its results, and the names that it uses."""
    forget()
    with mock.patch.object(private, "has", wraps=private.has) as has:
        results = run(feature)
    forget()
    return results, {call.args[0] for call in has.call_args_list}


@pytest.mark.parametrize("name", private.TABLE)
def test_without_a_name(name, monkeypatch):
    affected = {
        feature: as_usual(feature)[0] for feature in FEATURES if name in as_usual(feature)[1]
    }
    monkeypatch.setitem(private.TABLE, name, private.TABLE[name]._replace(where="torch:_gone"))
    for feature, wanted in affected.items():
        try:
            assert_close(run(feature), wanted)
        except NotImplementedError as error:
            assert feature not in (defaults, saturated, large_product, checks, loop, compiled)
            assert re.match(
                rf"kerasish cannot \w.* torch {re.escape(torch.__version__)}", str(error)
            )


def _fails(*args, **kwargs):
    raise TypeError("Its arguments have changed.")


@pytest.mark.parametrize("name", private.TABLE)
def test_a_probe_tells_torchs_own_from_one_that_misbehaves(name):
    assert private.has(name)
    results = None, 0, 1, {}, nullcontext(), torch.ones(2)
    for other in _fails, *(lambda *args, result=result, **kwargs: result for result in results):
        try:
            passes = private.on_new_thread(lambda: bool(private.TABLE[name].probe(other)))  # noqa: B023
        except Exception:
            passes = False
        assert not passes


def test_probes_pass_in_any_mode_and_leave_no_trace():
    def probe():
        forget()
        assert [name for name in private.TABLE if not private.has(name)] == []

    def traced(x):
        probe()
        return -x

    state, clock = torch.get_rng_state(), private.history_clock()
    hooks = torch.autograd.graph.saved_tensors_hooks(_fails, _fails)
    with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"), hooks:
        probe()
    assert private.history_clock() == clock
    graph = private.proxy_tensor.make_fx(traced, tracing_mode="fake")(torch.ones(1)).graph
    assert len(graph.nodes) == 3
    with ThreadPoolExecutor(1) as pool:
        pool.submit(probe).result()
    assert torch.equal(torch.get_rng_state(), state)


def test_a_torch_that_has_lost_or_changed_many_before_the_backend_loads(tmp_path):
    script = """
        import sys, numpy as np, torch, torch.utils.checkpoint as checkpoint
        for name in [name for name in dir(torch) if name.startswith(("_foreach_", "_amp_"))]:
            delattr(torch, name)
        del torch._C._is_alias_of, torch._C._increment_version, torch._C._storage_Use_Count
        del torch._C._EnableTorchFunction, torch._C._current_graph_task_id
        del torch._C.DisableTorchFunctionSubclass, torch.autograd._get_sequence_nr
        del torch._C._autograd._top_saved_tensors_default_hooks
        del checkpoint._checkpoint_without_reentrant_generator
        torch._fused_adam_ = lambda *args, **kwargs: None
        torch.Tensor._version, torch.Tensor._base = 0, None
        from tests.backend.test_private import defaults, run
        np.savez(sys.argv[1], *run(defaults))
    """
    run_python(script, tmp_path / "found.npz", cwd=ROOT)
    assert_close(list(np.load(tmp_path / "found.npz").values()), as_usual(defaults)[0])


def test_no_other_file_names_a_private_of_torchs():
    def is_private(name):
        return re.fullmatch(r"_[A-Za-z]\w*", name) and not name.startswith("_keras")

    def privates(*owners):
        return {name for owner in owners for name in dir(owner) if is_private(name)}

    attributes = privates(torch.Tensor, nn.MultiheadAttention(1, 1), torch.fx.Graph())
    torchs = attributes | privates(torch, torch._C, torch.autograd)
    found = []
    for path in set((ROOT / "kerasish").rglob("*.py")) - {Path(private.__file__)}:
        is_backend = path.parent == Path(private.__file__).parent
        nodes = list(ast.walk(ast.parse(path.read_text())))
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        own |= {n.attr for n in nodes if isinstance(n, ast.Attribute) and type(n.ctx) is ast.Store}
        for node in nodes:
            match node:
                case ast.Attribute(ast.Name("self"), name) if is_backend:
                    is_bad = is_private(name) and (name not in own or name in privates(nn.Module()))
                case ast.Attribute(ast.Name("self"), _):
                    is_bad = False
                case ast.Attribute(_, name) | ast.keyword(str(name)):
                    is_bad = is_private(name) and (is_backend or name in torchs - own)
                case ast.Constant(str(name)):
                    is_bad = name in ("fake_mode", "shape_env") or name in attributes - own
                case ast.Import() | ast.ImportFrom():
                    is_bad = re.search(r"\btorch\b.*([ .]_|fx\.experimental)", ast.unparse(node))
                case _:
                    is_bad = False
            found += [f"{path}:{node.lineno}: {ast.unparse(node)}"] if is_bad else []
    assert not found, "\n".join(found)
