"""Holds each backend to the optional capabilities that it has."""

import re
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import kerasish
import tests.backend.test_backward_hooks
import tests.backend.test_conformance  # For what it covers.
import tests.backend.test_sharding  # noqa: F401
from kerasish import layers
from kerasish.backend import Backend, selection
from kerasish.backend.capabilities import CAPABILITIES, Kernels, completed, names_in
from kerasish.backend.traces import UnknownValueError
from kerasish.tracking.transaction import Transaction
from tests.backend.suite import COVERED, covers
from tests.support import ROOT, assert_close, floats, run_python, using_backend
from tests.training.several.launch import environment, free_port


def test_every_kernel_is_covered():
    assert set(names_in(Kernels)) == COVERED


def test_the_library_uses_every_kernel():
    backends = ROOT / "kerasish/backend/torch", ROOT / "kerasish/backend/numpy"
    files = [path for path in (ROOT / "kerasish").rglob("*.py") if path.parent not in backends]
    text = "".join(path.read_text() for path in files if path.name != "capabilities.py")
    assert set(names_in(Kernels)) <= set(re.findall(r'(?:kernels\.|")(\w+)', text))


def only(names, backend):
    return SimpleNamespace(**{name: getattr(selection.find(backend)(), name) for name in names})


def test_the_required_names_are_enough_to_predict_evaluate_save_and_load(
    backend, monkeypatch, rng, tmp_path
):
    def new_model():
        model = kerasish.Sequential([
            kerasish.Input((4, 2)), layers.Conv1D(3, 2, activation="relu"), layers.LSTM(3),
            layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(2, "softmax"),
        ])  # fmt: skip
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
        return model

    def results(model):
        return model.predict(x, verbose=0), model.evaluate(x, y, verbose=0)

    x, y, full = floats(rng, 9, 4, 2), rng.integers(0, 2, 9), new_model()
    wanted, weights = results(full), full.get_weights()
    least, find = only(names_in(Backend), backend), selection.find
    assert len(vars(least)) == 64
    monkeypatch.setattr(selection, "find", lambda n: (lambda: least) if n == "least" else find(n))
    with using_backend("least"):
        model = new_model()
        model.set_weights(weights)
        model.save(tmp_path / "model.keras")
        loaded = kerasish.saving.load_model(tmp_path / "model.keras")
        assert_close([results(model), results(loaded)], [wanted] * 2)
        with pytest.raises(NotImplementedError, match="least backend only loads"):
            model.fit(x, y, verbose=0)


@pytest.mark.parametrize("protocol", [c.protocol for c in CAPABILITIES], ids=lambda p: p.__name__)
def test_half_a_capability_is_refused(protocol):
    *some, last = names_in(protocol)
    with pytest.raises(TypeError, match=f"'half' lacks {last}\\."):
        completed("half", only([*names_in(Backend), *some], "torch"))


# History.


def slope(k, y, x, **options):
    return k.to_numpy(k.gradients([y], [x], **options)[0]).tolist()


@covers("is_recording is_differentiable")
def test_what_gets_a_history(k):
    assert not k.is_differentiable(k.tensor(1.0))
    with k.recording(False):
        assert not k.is_recording() and not k.is_differentiable(k.source(1.0) * 2)


@covers("comes_from is_recording is_differentiable")
def test_comes_from(k):
    x, other = k.branch(k.tensor(1.0)), k.branch(k.tensor(2.0))
    with k.recording(True):
        early, start = x * 2, k.history_clock()
        y, weighted = early * 3, k.source(2.0) * 3
        assert k.is_recording() and k.is_differentiable(y)
    late, always = [(start, k.history_clock())], [(0, k.history_clock())]
    assert k.comes_from(y, [x], always, False) and k.comes_from(y, [early], late, False)
    assert not k.comes_from(y, [x], late, False) and not k.comes_from(y, [other], always, True)
    assert k.comes_from(weighted, [], late, True) and not k.comes_from(weighted, [], late, False)


@covers("alias_of_weight")
def test_an_alias_outlasts_an_update(k):
    weight = k.source(3.0)
    alias = k.alias_of_weight(weight, None)
    y = alias.read() * alias.read()
    assert alias.stands_for(weight, None) and not alias.stands_for(k.source(3.0), None)
    assert not alias.before_write(True)
    k.assign(weight, k.tensor(5.0))
    assert slope(k, y, weight) == 6
    alias = k.alias_of_weight(weight, None)
    k.assert_equal(alias.read(), 5.0)
    k.assign(weight, k.tensor(7.0))
    assert alias.is_spoiled()


@covers("lazily_differentiable")
def test_a_gradient_gets_a_history_when_it_needs_one(k):
    weight, x, start = k.source(2.0), k.branch(k.tensor(3.0)), k.history_clock()
    y = weight * x * x
    given, periods = ([y], [x], [k.tensor(1.0)]), [(start, k.history_clock())]
    values = k.gradients(*given, keep_history=True)
    (found,), _ = k.lazily_differentiable(values, *given, periods, None)
    k.assert_equal(found, 12.0)
    assert slope(k, found, weight) == 6


@covers("with_gradient")
def test_with_gradient(k):
    def backward(upstream, outputs, inputs):
        return [upstream[0] * outputs[0] * inputs[0] + upstream[1]]

    x = k.source(3.0)
    y, _ = k.with_gradient([k.tensor(5.0), k.tensor(7.0)], [x], backward, True, True)
    k.assert_equal(y, 5.0)
    assert not k.is_differentiable(x) or slope(k, y * 2, x) == 30


@covers("checkpoint")
def test_a_checkpoint_runs_again_for_the_gradient(k):
    x, runs = k.source(3.0), []
    y = k.checkpoint(lambda x, factor: runs.append(1) or (x * factor) * x, x, 2.0)
    k.assert_equal(y, 18.0)
    assert slope(k, y, x) == 12 and len(runs) == 2


@covers("saved_tensors_hooks current_pack_hook")
def test_hooks_get_what_the_backward_pass_needs(k):
    x = k.source(3.0)
    assert k.current_pack_hook() is None
    with k.saved_tensors_hooks(lambda kept: lambda: k.tensor(10.0)):
        y = x * x
        k.assert_equal(k.current_pack_hook()(x)(), 10.0)
    assert slope(k, y, x) == 20


@covers("compact_pack_hook")
@pytest.mark.parametrize("swap", [False, True])
def test_compact_pack_hook(k, rng, swap):
    pack, (a, b) = k.compact_pack_hook(swap), rng.random((2, 20, 20))
    fetches = [pack(k.copy(k.tensor(array))) for array in (a, b, a)]
    pack.settle()
    for fetch, array in zip(fetches, (a, b, a), strict=True):
        k.assert_equal(fetch(), array, 0)


@covers("swapped_out")
def test_swapped_out(k, rng):
    for array in rng.random((3, 4)), np.zeros((0, 2), "int32"):
        k.assert_equal(k.swapped_out(k.transpose(k.tensor(array), (1, 0)))(), array.T, 0)


@covers("replay")
def test_replay(k):
    replay, norm, x = k.replay(None), nn.BatchNorm1d(1, momentum=0.5), torch.tensor([[1.0], [3.0]])
    with replay.first():
        replay.expect([y := norm(x)])
    norm.eval()
    with replay.again():
        assert replay.agrees([norm(x)]) and not replay.agrees([y + 1])
    assert norm.running_mean.item() == 1 and not norm.training


# Compiling.


@covers("is_asynchronous")
def test_only_a_device_is_waited_for(k):
    x = k.tensor(1.0)
    assert k.is_asynchronous(x) == (str(x.device) != "cpu")


@covers("gpu_count free_memory can_replay")
def test_what_there_is_of_devices(k, monkeypatch):
    assert k.gpu_count() == torch.cuda.device_count() * (k.name == "torch")
    monkeypatch.setenv("KERASISH_CUDA_SHORTCUTS", "1")
    assert (k.free_memory() > 0) == k.is_asynchronous(k.tensor(1.0)) == k.can_replay()


@covers("together map_together update_together")
def test_many_tensors_at_once(k, rng):
    arrays = [floats(rng, 2, 3), floats(rng, 0, 2), rng.random(4), floats(rng)]
    weights, terms = ([k.new_weight(k.tensor(x)) for x in arrays] for _ in "ab")
    sizes = {
        i: int(np.prod(x.shape)) for group, (x, _) in k.together(weights, terms) for i in group
    }
    assert sizes.keys() == {0, 1, 2, 3} and sizes[2] == 4
    doubled = k.map_together(lambda x: x * 2, terms)
    k.update_together(lambda weight, term: [weight - term], [weights], [doubled])
    for weight, array in zip(weights, arrays, strict=True):
        k.assert_equal(weight, -array)


@covers("update_by_parts norms_of_parts")
@pytest.mark.parametrize("stacks", [False, True])
@pytest.mark.parametrize("order", [2, np.inf])
def test_each_of_many_tensors_has_its_own_norm(k, rng, stacks, order):
    arrays = [floats(rng, 2, 3), floats(rng, 0, 2), floats(rng, 2, 3), floats(rng)]
    weights = [k.new_weight(k.tensor(x)) for x in arrays]
    k.update_by_parts(lambda sizes, x: [k.norms_of_parts(x, sizes, order)], [weights], [], stacks)
    norms = [np.full(x.shape, np.linalg.norm([0, *x.flat], order), "float32") for x in arrays]
    for weight, expected in zip(weights, norms, strict=True):
        k.assert_equal(weight, expected)
    joined = k.tensor(np.concatenate(arrays, None))
    k.assert_equal(k.norms_of_parts(joined, [6, 0, 6, 1], order), np.concatenate(norms, None))


@covers("fill read_later")
def test_fill_and_read_later(k):
    x = k.full((2,), 0, "float32")
    k.fill(x, 1.5)
    assert k.read_later(x)(True).tolist() == [1.5, 1.5]


@covers("layout_of library_settings is_constant is_library_optimizer")
def test_what_a_program_is_made_for(k):
    x, before = k.full((2, 2), 0, "float32"), k.library_settings()
    others = k.cast(x, "float64"), k.reshape(x, (4,)), k.transpose(x, (1, 0))
    assert k.layout_of(x + 1) == k.layout_of(x) not in map(k.layout_of, others)
    assert k.library_settings() == before
    assert k.is_constant(x.dtype) and not k.is_constant(x) and not k.is_constant([])
    assert not k.is_library_optimizer(kerasish.optimizers.SGD())


@covers("compile_program")
def test_compile_program(k, monkeypatch):
    def step(arguments):
        k.assign(weight, weight + arguments[0])
        return [weight * 2]

    # The compiler itself takes seconds, and `tests/training/test_jit.py` runs it.
    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", lambda f, _, config_patches: f)
    weight, x = k.new_weight(k.tensor([1.0, 2.0])), k.tensor([3.0, 4.0])
    program, captured = k.compile_program(step, [x], [])(True, {})
    k.assert_equal(weight, [1.0, 2.0])
    k.assert_equal(program([x * 10, *captured])[0], [62.0, 84.0])
    k.assert_equal(weight, [31.0, 42.0])
    with pytest.raises(UnknownValueError):
        k.compile_program(lambda xs: xs if weight.tolist()[0] else [], [x], [])


# Traces.


@covers("recorder is_traced outside_trace free_range")
def test_recording(k):
    def function():
        x = recorder.input([None], "float32", "x")
        assert k.is_traced(k.unary("exp", x)) and k.is_traced(k.free_range(0, x.shape[0], 1))
        with k.outside_trace():
            assert not k.is_traced(k.full((), 1, "float32"))

    recorder = k.recorder()
    recorder.run(function)
    (exp,) = [one for one in recorder.operators if one["type"] == "aten.exp.default"]
    assert exp["args"] == {"self": {"value": "x"}}
    for bounds in (0, 3, 1), (5, -1, -2), (0.5, 2, 0.5), (2, 1, 1):
        k.assert_equal(k.free_range(*bounds), np.arange(*bounds))


@covers("run_operator is_allowed_operator operator_constant size_function device_name")
def test_running_a_graph(k):
    x = k.tensor([1.0, 2.0])
    k.assert_equal(k.run_operator("aten.add.Tensor", {"self": x, "other": x, "alpha": 2}), [3.0, 6])
    names = "aten.add.Tensor", "aten.add.out", "aten.from_file.default", "os.system"
    assert [*map(k.is_allowed_operator, names)] == [True, False, False, False]
    assert k.operator_constant("dtype", "float64") == x.dtype
    with pytest.raises(ValueError):
        k.operator_constant("dtype", "load")
    assert k.size_function("//")(7, 2) == 3 and k.size_function("max")(1, 5, 2) == 5
    assert k.device_name() == str(x.device)


# Modules.


@pytest.fixture
def module():
    return nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))


@covers("claim is_claimed parameters_behind")
def test_claims(k):
    ours, theirs = k.claim(k.source(1.0)), k.source(2.0)
    assert k.is_claimed(ours) and not k.is_claimed(theirs)
    inner = ours * 2
    assert {*map(id, k.parameters_behind([inner * theirs, None], []))} == {id(ours), id(theirs)}
    assert [*map(id, k.parameters_behind([inner * theirs], [inner]))] == [id(theirs)]


@covers("module_parts module_buffers module_state unsaved_state")
def test_a_modules_state(k, module):
    norm = module[1]
    norm.register_buffer("scratch", torch.ones(1), persistent=False)
    assert k.module_parts(module) == ({}, {}, {"0": module[0], "1": norm})
    parameters, buffers, _ = k.module_parts(norm)
    assert [*parameters, *buffers] == [*norm.state_dict()] == [*k.module_state(norm)]
    assert k.module_state(module)["0.bias"] is module[0].bias and k.unsaved_state(module) == []
    table, norm.scratch = k.module_buffers(norm), torch.zeros(1)
    assert table["scratch"] is norm.scratch
    norm.register_state_dict_post_hook(lambda part, state, *rest: state.update(extra=1))
    assert k.unsaved_state(norm) == ["extra"]


@covers("make_usable make_contiguous reinitialized")
def test_changing_parameters(k, module):
    weight = nn.Parameter(torch.arange(4.0).view(2, 2).t())
    k.make_usable(weight)
    k.make_contiguous(weight)
    assert weight.is_contiguous() and weight.device == k.tensor(1.0).device
    assert weight.tolist() == [[0, 2], [1, 3]]
    assert not torch.equal(k.reinitialized(module)[0].weight, module[0].weight)


@covers("switch_module")
def test_switch_module(k, module):
    for training, frozen in (False, False), (True, False), (True, True):
        back = k.switch_module(module.train(not training), training, frozen)
        assert [part.training for part in module] == [training, training and not frozen]
        back()
        assert [part.training for part in module] == [not training] * 2


@covers("library_autocast")
def test_library_autocast(k):
    x = k.full((2, 2), 1, "float32")
    with k.library_autocast("bfloat16"), k.library_autocast(None):
        assert k.dtype(k.matmul(x, x)) == "float32"


@covers("taking_plain_tensors observing library_autocast")
def test_calling_a_module(k):
    module, seen = nn.Linear(2, 2), []
    module.register_forward_hook(lambda part, args, y: seen.append(k.is_user_tensor(args[0])))
    x = k.as_user_tensor(k.full((1, 2), 1, "float32"))
    observing = k.observing(module.to(x.device), lambda part, y: seen.append(k.dtype(y)))
    with observing, k.taking_plain_tensors(module, lambda x: x), k.library_autocast("bfloat16"):
        assert k.is_user_tensor(module(x))
    module(x)
    assert seen == [False, "bfloat16", True]


@covers("is_lazy initializing_in")
def test_lazy_modules(k):
    @contextmanager
    def scope():
        seen.append(k.is_lazy(module))
        yield
        seen.append(k.is_lazy(module[0].weight))

    module, seen = nn.Sequential(nn.LazyLinear(2)), []
    with k.initializing_in(module, scope):
        module(torch.ones(1, 3))
    assert seen == [True, False]


@covers("model_as_module")
def test_model_as_module(k):
    variable = SimpleNamespace(storage=(x := k.source(2.0)), for_torch=x, is_parameter=True)
    module = k.model_as_module("model", lambda *call: call, {"a.b": variable})
    assert module.eval()(1, x=2) == ("model", False, (1,), {"x": 2})
    assert module.get_parameter("a.b") is variable.storage


# Collectives. `tests/training/test_several_processes.py` has worlds of two and three.


@covers(
    "all_gather_bytes all_sum drop_buckets first_is_waiting from_first gradient_buckets post posted"
)
def test_exchanges_in_a_world_of_one(k):
    script = """
        import numpy as np
        from kerasish.backend.selection import kernels as k

        def values(tensors):
            return [k.to_numpy(x).tolist() for x in tensors]

        assert k.all_gather_bytes(b"ab" * 999) == [b"ab" * 999]
        tensors = [k.full((2,), 3, "float16"), k.full((), np.inf, "float64")]
        assert values(k.from_first(tensors)) == [[3, 3], np.inf]
        assert values(k.all_sum(tensors, 0.5)) == [[1.5, 1.5], np.inf]
        assert values(k.all_sum(tensors, 0)) == [[0, 0], 0]
        buckets = k.gradient_buckets(tensors, 1)
        for factor in 1, 0.5:  # The first round is given up.
            k.drop_buckets()
            buckets.begin(factor)
            buckets.add(0, tensors[0])
        sums, notes = buckets.finish([7])
        assert (values(sums), k.dtype(sums[0]), notes) == ([[1.5, 1.5], 0], "float16", [[7]])
        assert not k.first_is_waiting()
        k.post("key", b"message")
        assert (k.posted("key"), k.posted("other")) == (b"message", None)
    """
    world = dict(RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port()))
    run_python(script, **environment(KERASISH_BACKEND=k.name, **world))


@covers("linear_map keep_gradients")
def test_gradients_of_an_exchange(k):
    x = k.source(3.0)
    restore = k.keep_gradients([x])
    y = k.linear_map(x, lambda x: x * 2, lambda upstream: upstream * 5)
    k.assert_equal(y, 6.0)
    y.backward()
    k.assert_equal(x.grad, 5.0)
    restore()
    assert x.grad is None


@covers("library_joining")
def test_library_joining(k, module):
    shard = SimpleNamespace(
        joined=lambda gradients, weights: nullcontext([torch.full((2,), 4.0)]),
        before_update=id,
        require=lambda holds, otherwise: None,
    )
    norm, moments = module[1], [torch.ones(2), torch.full((2,), 4.0), torch.tensor(9.0)]
    with k.library_joining(lambda x: moments, shard):
        assert_close(norm(torch.full((3, 2), 7.0)), np.full((3, 2), 3.0))
        torch.optim.SGD([norm.bias], 0.5).step()
    assert norm.bias.tolist() == [-2, -2]


@covers("row_watch")
@pytest.mark.parametrize(("reduction", "obstacle"), [("mean", None), ("sum", "sums over rows")])
def test_row_watch(k, reduction, obstacle):
    traces, counts = [], [2, 3]
    for rows in counts:
        with Transaction() as undo:
            shard = SimpleNamespace(counts=counts, rows=slice(0, rows), transaction=undo)
            watch, x = k.row_watch(shard, counts, []), k.full((rows, 4), 1, "float32")
            with watch.watching():
                watch.give("rows", x)
                watch.expect("mean", y := k.reduce(reduction, x * x, (0,), False), "a test")
        assert watch.is_own(y) and watch.has_seen(x)
        traces.append(watch.take())
    assert watch.follow(traces) == obstacle
