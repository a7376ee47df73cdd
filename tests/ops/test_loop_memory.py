"""What a loop keeps for its backward pass, and the two options that keep less."""

import collections
import gc
import os
import random
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import kerasish
from kerasish import GradientTape, Variable, layers, ops
from kerasish.base import swap_file
from kerasish.base.context import context
from tests.ops.kept import Alive, kept_bytes
from tests.ops.test_loops import OPTIONS
from tests.support import assert_close, floats, run_python

each_saving = pytest.mark.parametrize("options", OPTIONS[1:], ids="+".join)
on_linux = pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="reads /proc")
STATE, WEIGHT = 8 * 64 * 4, 64 * 64 * 4


@pytest.fixture
def w(rng):
    return Variable(floats(rng, 64, 64) / 8)


@pytest.fixture
def start(rng):
    return ops.convert_to_tensor(floats(rng, 8, 64))


def test_a_value_is_kept_once_however_many_terms_use_it(w, start):
    def body(i, h):
        t = ops.tanh(h)  # Five terms of the gradient need it, some through views.
        return t * t + t @ w + ops.transpose(ops.sin(ops.transpose(t)))

    assert kept_bytes(ops.fori_loop(0, 50, body, start)) == 50 * STATE + WEIGHT


INVARIANTS = {
    "a weight": lambda w: w,
    "a transposed weight": ops.transpose,
    "a cast": lambda w: ops.cast(ops.cast(w, "float64"), "float32"),
    "a rearranged copy": lambda w: ops.flip(w, 0),
    "a product": lambda w: w * 0.5,
    "a constant made inside": lambda w: ops.eye(64) * 0.9,
    "an array": lambda w: np.eye(64, k=1) + np.eye(64),
}


@pytest.mark.parametrize("name", INVARIANTS)
@pytest.mark.parametrize("taped", [False, True])
def test_what_never_changes_is_not_kept_per_iteration_in_nested_loops(w, start, name, taped):
    def inner(h, _):
        return ops.tanh(h @ INVARIANTS[name](w)), None

    def outer(i, h):
        return i + 1, ops.scan(inner, h, length=5)[0]

    with GradientTape() if taped else torch.enable_grad():
        h = ops.while_loop(lambda i, h: i < 12, outer, (0, start + w[0]))[1]
    assert 60 * STATE + WEIGHT <= kept_bytes(h) <= 61 * STATE + WEIGHT


def test_a_weight_that_is_a_loop_variable_is_kept_once(w, start):
    h, _ = ops.fori_loop(0, 40, lambda i, s: (ops.tanh(s[0] @ s[1]), s[1]), (start, w))
    assert kept_bytes(h) == 41 * STATE + WEIGHT


def test_a_fused_kernels_copy_of_its_weights_is_not_kept_per_iteration(rng):
    gru, x = layers.GRU(128), ops.convert_to_tensor(floats(rng, 1, 2, 128))
    sizes = [
        kept_bytes(ops.fori_loop(0, n, lambda i, h: gru(x, initial_state=h), x[:, 0]), least=65536)
        for n in (1, 12)
    ]
    assert sizes[0] == sizes[1] > 0


def test_values_that_differ_in_one_element_are_not_taken_for_one():
    x, rows = Variable(np.ones(512)), np.eye(512, dtype="float32")[:100]
    with GradientTape() as tape:
        y = ops.fori_loop(0, 100, lambda i, total: total + x * rows[i] * (i + 1), ops.zeros((512,)))
    assert_close(tape.gradient(y, x), np.r_[1:101, np.zeros(412)])


@pytest.mark.parametrize("options", OPTIONS, ids="+".join)
def test_how_many_states_stay_in_memory(w, start, options):
    alive, peak = Alive(), []

    def body(i, h):
        h = alive(ops.tanh(h @ w))
        if h.requires_grad:
            h.register_hook(lambda _: peak.append(alive.count()))
        return i + 1, h

    with GradientTape() as tape:
        h = ops.while_loop(lambda i, h: i < 200, body, (0, start), **options)[1]
    after_forward = alive.count()
    tape.gradient(h, w)
    most = {(): 200, ("swap_memory",): 2, ("recompute",): 22}.get(tuple(options), 2)
    assert most - 2 <= after_forward <= most
    assert max(peak) <= most + 20 * ("recompute" in options)
    del h
    assert alive.count() == 0


@each_saving
def test_a_loop_that_is_never_differentiated_is_freed(w, start, options):
    alive = Alive()

    def run():
        seen = []

        def body(i, x):
            seen.append(x)
            return alive(ops.tanh(x @ w + h))

        h = start
        h = ops.fori_loop(0, 20, body, h, **options)

    run()
    gc.collect()
    assert len(alive.noted) == 20
    assert alive.count() == 0


def open_swap_files(folder):
    links = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    return [link for link in links if link.startswith(str(folder))]


@pytest.fixture
def swap_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(swap_file, "_current", lambda: None)
    monkeypatch.setattr(swap_file, "_folder", lambda default, is_chosen: default)
    return tmp_path


@on_linux
def test_the_swap_file_has_no_name_and_closes_after_the_gradient(w, start, swap_folder):
    with GradientTape() as tape:
        h = ops.fori_loop(0, 30, lambda i, h: ops.tanh(h @ w), start, swap_memory=True)
    assert len(open_swap_files(swap_folder)) == 1
    assert not os.listdir(swap_folder)  # So a kill leaves nothing.
    assert swap_file._current().size == 29 * STATE  # Each state once, and never the weight.
    tape.gradient(h, w)
    assert not open_swap_files(swap_folder)


@on_linux
def test_the_swap_file_closes_after_an_error(w, start, swap_folder):
    def body(i, h):
        assert i < 5 or len(open_swap_files(swap_folder)) == 1
        return ops.tanh(h @ w) + 1 / (9 - i)

    with pytest.raises(ZeroDivisionError):
        ops.fori_loop(0, 30, body, start, swap_memory=True)
    gc.collect()
    assert not open_swap_files(swap_folder)
    assert torch._C._autograd._top_saved_tensors_default_hooks(False) is None


@on_linux
def test_full_swap_files_close_as_a_stack_empties(swap_folder, monkeypatch):
    monkeypatch.setattr(swap_file, "_FULL", 4000)
    stack = ops.Stack()
    for i in range(6):
        stack.push(np.full(500, i, "float32"), swap_memory=True)
    assert len(open_swap_files(swap_folder)) == 3
    assert [stack.pop().numpy().mean() for _ in range(3)] == [5, 4, 3]
    assert len(open_swap_files(swap_folder)) == 2
    stack.close()
    assert not open_swap_files(swap_folder)


def test_a_full_disk_is_an_error_that_names_the_folder(swap_folder, monkeypatch):
    def full(*args):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(swap_file._File, "move", full)
    stack = ops.Stack()
    with pytest.raises(OSError, match="could not write to .* Set TMPDIR"):
        stack.push(np.ones(9), swap_memory=True)
    assert len(stack) == 0


def test_a_temporary_folder_in_memory_is_avoided_or_else_named(tmp_path, monkeypatch):
    in_memory, choose = str(tmp_path / "ram"), swap_file._folder.__wrapped__
    monkeypatch.setattr(swap_file, "_is_in_memory", lambda folder: folder == in_memory)
    monkeypatch.setattr(swap_file, "_ON_DISK", str(tmp_path))
    assert choose(in_memory, False) == str(tmp_path)
    with pytest.warns(UserWarning, match="held in memory.*TMPDIR"):
        assert choose(in_memory, True) == in_memory


@on_linux
def test_memory_file_systems_are_recognised():
    mounts = dict(line.split()[1:3] for line in Path("/proc/mounts").read_text().splitlines())
    if mounts.get("/dev/shm") != "tmpfs":
        pytest.skip("no tmpfs here")
    assert swap_file._is_in_memory("/dev/shm")
    assert not swap_file._is_in_memory("/proc")


@on_linux
def test_resident_memory_grows_by_a_fraction_of_the_values():
    code = """
import sys, numpy as np, kerasish
from kerasish import ops
def mb(field):
    return int(open("/proc/self/status").read().split(field + ":")[1].split()[0]) / 1024
w, start = kerasish.Variable(np.ones(256)), ops.convert_to_tensor(np.random.rand(256, 256))
for option in "swap_memory", "recompute":
    for count in 3, 900:
        open("/proc/self/clear_refs", "w").write("5")
        before = mb("VmRSS")
        with kerasish.GradientTape() as tape:
            h = ops.fori_loop(0, count, lambda i, h: ops.tanh(h * w), start, **{option: True})
        tape.gradient(h, w)
    print(mb("VmHWM") - before)
"""
    growths = list(map(float, run_python(code).stdout.split()))
    assert len(growths) == 2
    assert max(growths) < 0.45 * 900 / 4  # Each state is a quarter of a megabyte.


@each_saving
def test_second_derivatives_persistent_tapes_and_outer_tensors(rng, options):
    w = Variable(floats(rng, 16, 16) / 3, dtype="float64")
    x = ops.convert_to_tensor(floats(rng, 8, 16), "float64")

    def derivatives(options):
        with GradientTape(persistent=True) as outer:
            with GradientTape(persistent=True) as inner:
                inner.watch(x)
                drive = ops.sin(x)
                h, ys = ops.scan(
                    lambda h, _: (ops.tanh(h @ w + drive), h * h), x, length=12, **options
                )
            first = inner.gradient(h, [x, drive])
            penalty = ops.sum(first[0] ** 2) + ops.sum(inner.gradient(ys, w) ** 2) / 1000
        return [
            *first,
            outer.gradient(penalty, w),
            outer.gradient(penalty, w),
            outer.gradient(h, w),
        ]

    assert_close(derivatives(options), derivatives({}))


@each_saving
def test_a_tape_inside_the_body(w, start, options):
    def descend(i, h):
        with GradientTape() as tape:
            tape.watch(h)
            energy = ops.sum(ops.tanh(h @ w) ** 2)
        return h - 0.1 * tape.gradient(energy, h)

    def gradient(options):
        with GradientTape() as tape:
            h = ops.fori_loop(0, 8, descend, start * 1, **options)
        untaped = ops.fori_loop(0, 4, lambda i, h: descend(i, h) @ w, start * 1, **options)
        return tape.gradient(h, w), torch.autograd.grad(untaped.sum(), w.value)

    assert_close(gradient(options), gradient({}))


@each_saving
def test_torchs_autocast_holds_in_the_second_run(w, start, options):
    def gradient(options):
        with torch.autocast("cpu"):
            h = ops.fori_loop(0, 5, lambda i, h: ops.tanh(h @ w).float(), start, **options)
        return torch.autograd.grad(h.sum(), w.value)

    assert_close(gradient(options), gradient({}))


@each_saving
def test_a_tape_keeps_its_weights_through_an_update_and_ignores_a_pause(w, start, options):
    def gradient(options):
        first = w.numpy()
        with GradientTape() as tape:
            with tape.stop_recording():
                h = ops.fori_loop(0, 4, lambda i, h: ops.tanh(h @ w), start, **options)
            h = ops.fori_loop(0, 9, lambda i, h: ops.tanh(h @ w), h, **options)
        w.assign(first * 0)
        found = tape.gradient(h, w)
        w.assign(first)
        return found

    assert_close(gradient(options), gradient({}))


def test_a_recomputed_loop_keeps_what_it_read_through_an_assignment(w, start):
    gain = Variable(0.9, trainable=False)

    def loop(**options):
        return ops.fori_loop(0, 9, lambda i, h: ops.tanh(h @ w) * (gain + 0), start, **options)

    wanted, h = torch.autograd.grad(loop().sum(), w.value), loop(recompute=True)
    w.assign(w * 2), gain.assign(0.1)
    assert_close(torch.autograd.grad(h.sum(), w.value), wanted)


@pytest.mark.parametrize("options", OPTIONS, ids="+".join)
def test_a_weight_changed_before_backward_is_an_error(w, start, options):
    h = ops.fori_loop(0, 9, lambda i, h: ops.tanh(h @ w), start, **options)
    w.value.detach().mul_(1.00001)  # As torch's optimizers do.
    with pytest.raises(RuntimeError, match="inplace operation|has changed since"):
        h.sum().backward()


@pytest.mark.parametrize("options", OPTIONS[:2], ids="+".join)
def test_a_value_changed_in_place_is_an_error(w, start, options):
    h = ops.fori_loop(0, 9, lambda i, h: ops.tanh(h @ w).mul_(2), start, **options)
    with pytest.raises(RuntimeError, match="inplace operation"):
        h.sum().backward()


class Noisy(layers.Layer):
    """Has everything that a second run could get wrong."""

    def __init__(self, options):
        super().__init__()
        self.options = options
        self.dense = layers.Dense(16, activity_regularizer="l2")
        self.late = layers.Dense(16)
        self.norm = layers.BatchNormalization(momentum=0.7)
        self.drops = [layers.Dropout(0.2), layers.Dropout(0.2, seed=3)]
        self.module = torch.nn.Sequential(torch.nn.BatchNorm1d(16), torch.nn.Dropout(0.1))
        self.calls = Variable(0.0, trainable=False)

    def body(self, i, h):
        self.calls.assign_add(1)
        h = self.norm(self.dense(h)) + ops.sin(self.calls) + self.norm.moving_mean
        h = self.drops[1](self.drops[0](self.module(h)))
        h = ops.cond(i > 4, lambda: self.late(h), lambda: h)  # It is built in the middle.
        self.add_loss(ops.mean(h**2) / 10)
        noise = kerasish.random.normal((16,)) + random.random() + np.random.rand()
        return i + 1, ops.tanh(h + noise / 10)

    def call(self, x):
        return ops.while_loop(lambda i, h: i < 9, self.body, (0, x), **self.options)[1]


def by_fit(model, x):
    model.compile(kerasish.optimizers.SGD(0.05), "mse")
    return model.fit(x, x, batch_size=8, shuffle=False, verbose=0).history["loss"]


def by_tape(model, x):
    with GradientTape() as tape:
        loss = ops.mean(model(x, training=True) ** 2) + sum(model.losses)
    return [*tape.gradient(loss, model.trainable_weights), len(model.losses), sum(model.losses)]


def by_backward(model, x):
    (model(x, training=True).square().mean() + sum(model.losses)).backward()
    return [*(v.value.grad for v in model.trainable_weights), len(model.losses)]


def outside_a_call(model, x):
    noisy = model.layers[0]

    def body(i, h):
        h = noisy.drops[0](noisy.norm(noisy.dense(h), training=True), training=True)
        h += x
        return ops.tanh(h)

    with GradientTape() as tape:
        h = ops.fori_loop(0, 9, body, x, **noisy.options)
    return [tape.gradient(h, noisy.dense.kernel), *noisy.dense.losses]


@each_saving
@pytest.mark.parametrize("train", [by_fit, by_tape, by_backward, outside_a_call])
def test_layers_in_the_body_train_as_in_the_plain_loop(rng, options, train):
    x = floats(rng, 16, 16)

    def outcome(options):
        kerasish.utils.set_random_seed(1)
        model = kerasish.Sequential([Noisy(options)])
        results = train(model, x)
        draws = kerasish.random.normal((2,)), torch.rand(2), np.random.rand(), random.random()
        return [*results, *model.layers[0].get_weights(), *draws]

    assert_close(outcome(options), outcome({}))


def test_nested_loops_draw_from_the_contexts_source_of_seeds(w, start):
    def gradient(recompute):
        def inner(i, h):
            return ops.tanh(h @ w + kerasish.random.normal((64,)))

        def outer(i, h):
            return ops.fori_loop(0, 4, inner, h, recompute=recompute)

        seeds = iter(range(99))
        with context.setting(seed_source=lambda stream: next(seeds)), GradientTape() as tape:
            h = ops.fori_loop(0, 4, outer, start, recompute=recompute)
        return tape.gradient(h, w), next(seeds)

    assert_close(gradient(True), gradient(False))


def test_a_large_list_that_the_body_changes_is_as_it_was(w, start):
    def gradient(recompute):
        gains = [1.0] * 200_000

        def body(i, h):
            gains[0] *= 0.9
            return ops.tanh(h @ w) * gains[0]

        with GradientTape() as tape:
            h = ops.fori_loop(0, 6, body, start, recompute=recompute)
        return tape.gradient(h, w), gains[0]

    assert_close(gradient(True), gradient(False))


def test_names_that_are_bound_again_after_the_loop(rng, start):
    weights = [Variable(floats(rng, 64, 64) / 8) for _ in range(3)]
    script = """
def layer(x):
    return ops.tanh(x @ w + h)
for w in weights:
    h = ops.fori_loop(0, 7, lambda i, x: layer(x), h, recompute=recompute)
"""

    def gradients(recompute):
        h, calls, seen = start, 0, []

        def body(i, x):
            nonlocal calls
            calls += 1
            seen.append(i)
            return ops.tanh(x @ w + h) * (1 + 1 / calls)

        with GradientTape() as tape:
            for w in weights:  # noqa: B007 - The body reads it.
                h = ops.fori_loop(0, 7, body, h, recompute=recompute)
            scope = {"ops": ops, "weights": weights, "h": h, "recompute": recompute}
            exec(script, scope)
        return [*tape.gradient(scope["h"], weights), calls, len(seen)]

    assert_close(gradients(True), gradients(False))


@pytest.mark.parametrize("size", [1, 1e-4, 1e-9])
def test_a_generator_of_the_bodys_own_is_an_error_however_small_the_step(start, rng, size):
    spread = Variable(np.ones(64))

    def body(i, h):
        return h + size * ops.sin(spread * floats(rng, 8, 64))

    with GradientTape() as tape:
        h = ops.fori_loop(0, 9, body, start, recompute=True)
    with pytest.raises(RuntimeError, match="fori_loop: with recompute=True.*something else"):
        tape.gradient(h, spread)


@pytest.mark.parametrize("scale", [1, 1e-9])
def test_small_results_are_compared_by_their_own_size(start, rng, scale):
    spread = Variable(np.ones(64))

    def body(i, h):
        return h + spread * (floats(rng, 8, 64) * scale / 1e4)

    with GradientTape() as tape:
        h = ops.fori_loop(0, 9, body, ops.ones_like(start) * scale, recompute=True)
    with pytest.raises(RuntimeError, match="something else"):
        tape.gradient(h, spread)


def test_a_change_that_reaches_only_a_stack_is_an_error(w, start):
    stack, settings = ops.Stack(), SimpleNamespace(gain=1.0)

    def body(i, h):
        stack.push(ops.sin(h * settings.gain))
        return ops.tanh(h @ w)

    with GradientTape() as tape:
        ops.fori_loop(0, 9, body, start, recompute=True)
        total = sum(stack.pop() for _ in range(9))
    settings.gain = 2.0
    with pytest.raises(RuntimeError, match="something else"):
        tape.gradient(total, w)


def test_an_optimizer_in_a_recomputed_body_is_refused_before_a_second_update(w, start):
    other, optimizer = Variable(0.0), kerasish.optimizers.SGD(1.0)

    def body(i, h):
        optimizer.apply([ops.ones(())], [other])
        return ops.tanh(h @ w)

    h = ops.fori_loop(0, 9, body, start, recompute=True)
    with pytest.raises(RuntimeError, match="would update twice"):
        h.sum().backward()
    assert float(other) == -9


class Centering(torch.nn.Module):
    """It binds a new tensor to its buffer, where a BatchNorm writes into the old one."""

    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(64))

    def forward(self, x):
        self.mean = 0.9 * self.mean + 0.1 * x.detach().mean(0)
        return x - self.mean


def noisy_module():
    return torch.nn.Sequential(torch.nn.BatchNorm1d(64), torch.nn.Dropout(0.2))


MODULES = {
    "rebinding": Centering,
    "spectral": lambda: torch.nn.utils.parametrizations.spectral_norm(torch.nn.Linear(64, 64)),
    "noisy": noisy_module,
    "scripted": lambda: torch.jit.script(noisy_module()),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", MODULES)
def test_a_torch_module_runs_again_in_its_mode_and_with_its_buffers(w, start, name):
    def outcome(recompute):
        torch.manual_seed(0)
        module = MODULES[name]()
        h = ops.fori_loop(0, 9, lambda i, h: ops.tanh(module(h @ w)), start, recompute=recompute)
        module.eval()
        gradients = torch.autograd.grad(h.sum(), [w.value, *module.parameters()])
        assert not any(part.training for part in module.modules())
        return [*gradients, *module.buffers()]

    assert_close(outcome(True), outcome(False))


@pytest.mark.parametrize("how", ["own buffers", "forward", "lazy"])
def test_statistics_that_no_call_of_a_built_module_updates_are_updated_once(w, start, how):
    class Looping(torch.nn.BatchNorm1d):
        def body(self, i, h):
            return super().forward(h @ w).tanh()

        def forward(self, x, recompute):
            return ops.fori_loop(0, 9, self.body, x, recompute=recompute)

    def outcome(recompute):
        if how == "own buffers":
            h = (module := Looping(64))(start, recompute)
        else:
            module = torch.nn.LazyBatchNorm1d() if how == "lazy" else torch.nn.BatchNorm1d(64)
            call = module if how == "lazy" else module.forward
            h = ops.fori_loop(
                0, 9, lambda i, h: call(h @ w).tanh() if i > 3 else h, start, recompute=recompute
            )
        return [*torch.autograd.grad(h.sum(), w.value), *module.buffers()]

    assert_close(outcome(True), outcome(False))


@each_saving
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
@pytest.mark.parametrize("training", [False, True])
def test_a_loop_inside_a_wrapped_torch_module(start, options, policy, training):
    class Looping(torch.nn.Module):
        def __init__(self, options):
            super().__init__()
            self.options = options
            self.part = torch.nn.Sequential(torch.nn.Linear(64, 64), noisy_module())

        def forward(self, x):
            return ops.fori_loop(
                0, 7, lambda i, h: self.part(h).tanh().to(h.dtype), x, **self.options
            )

    def outcome(options):
        torch.manual_seed(0)
        layer = layers.TorchModuleWrapper(Looping(options), dtype=policy)
        with GradientTape() as tape:
            y = ops.cast(layer(start, training=training), "float32")
        return [*tape.gradient(y, layer.trainable_weights), *layer.get_weights()]

    assert_close(outcome(options), outcome({}))


@each_saving
@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_a_16_bit_layers_loop_keeps_one_cast_and_has_the_plain_gradient(start, options, policy):
    class Looping(layers.Layer):
        def build(self, shape):
            self.w = self.add_weight((64, 64), kerasish.initializers.Orthogonal(seed=0))

        def call(self, x, options):
            return ops.fori_loop(0, 12, lambda i, h: ops.tanh(h @ self.w), x, **options)

    layer = Looping(dtype=policy)
    with GradientTape(persistent=True) as tape:
        plain, saving = layer(start, options={}), layer(start, options=options)
    assert kept_bytes(plain) == (13 * STATE + WEIGHT) // 2
    assert_close(tape.gradient(saving, layer.w), tape.gradient(plain, layer.w))


def test_a_constant_buffer_is_copied_once_for_all_segments(w, start, monkeypatch):
    module, copies = torch.nn.Tanh(), []
    module.register_buffer("table", torch.ones(99))
    clone = torch.Tensor.clone
    monkeypatch.setattr(torch.Tensor, "clone", lambda x: copies.append(x.shape) or clone(x))
    ops.fori_loop(0, 30, lambda i, h: module(h @ w), start, recompute=True)
    assert copies.count((99,)) == 1


@each_saving
def test_a_sparse_matrix_in_the_body(w, start, options):
    def gradients(options):
        edges = torch.eye(8).roll(1, 0).to_sparse().requires_grad_()
        h = ops.fori_loop(0, 7, lambda i, h: torch.sparse.mm(edges, h @ w).tanh(), start, **options)
        return [g.to_dense() for g in torch.autograd.grad(h.sum(), [w.value, edges])]

    assert_close(gradients(options), gradients({}))


@pytest.mark.parametrize("options", OPTIONS, ids="+".join)
def test_a_tape_inside_the_body_notices_a_change_in_place(start, options):
    def body(i, h):
        with GradientTape() as tape:
            tape.watch(h)
            y = ops.exp(h)
            y = y.mul_(2) if i == 3 else y
        return tape.gradient(y, h) / 9

    with pytest.raises(RuntimeError, match="inplace operation"):
        ops.fori_loop(0, 5, body, start * 1, **options)


def test_a_swapped_tensor_is_not_read_again_for_each_of_its_rows(w, monkeypatch):
    moved, move = collections.Counter(), swap_file._File.move

    def counting(file, transfer, data, at):
        moved[transfer.__name__] += len(data)
        move(file, transfer, data, at)

    def gradient(swap):
        with GradientTape() as tape:
            h = ops.fori_loop(
                0, 12, lambda i, h: ops.map(lambda x: x @ w, ops.tanh(h)), rows, swap_memory=swap
            )
        return tape.gradient(h, w)

    rows = ops.reshape(ops.linspace(-1, 1, 20 * 8 * 64), (20, 8, 64))
    monkeypatch.setattr(swap_file._File, "move", counting)
    assert_close(gradient(True), gradient(False))
    assert 0 < moved["readinto"] <= 2 * moved["write"]


def test_a_plain_loop_makes_no_tensors_that_a_python_loop_would_not(w, start):
    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            counts[-1][function] += not function.is_view
            return function(*args, **kwargs or {})

    def in_python(lower, upper, body, h):
        for i in range(lower, upper):
            h = body(i, h)
        return h

    counts = []
    for loop in in_python, ops.fori_loop:
        counts.append(collections.Counter())
        with Counting():
            torch.autograd.grad(loop(0, 9, lambda i, h: ops.tanh(h @ w), start).sum(), w.value)
    assert +counts[0] == +counts[1] and counts[0].total() > 36


def test_a_recurrent_layer_without_options_leaves_its_values_to_torch(rng, monkeypatch):
    monkeypatch.setattr(torch.autograd.graph, "saved_tensors_hooks", None)
    for layer in layers.LSTM(4), layers.GRU(4, recurrent_dropout=0.5):
        assert layer(floats(rng, 2, 5, 3), training=True).requires_grad


def test_masks_on_loop_variables_reach_the_second_run(rng):
    embed, lstm = layers.Embedding(5, 8, mask_zero=True), layers.LSTM(8, return_sequences=True)
    ids = np.array([[1, 0, 2, 0], [3, 4, 0, 0]])

    def gradients(recompute):
        with GradientTape() as tape:
            h = ops.fori_loop(0, 5, lambda i, h: lstm(h), embed(ids), recompute=recompute)
        return [h, *tape.gradient(h, [*embed.weights, *lstm.weights])]

    assert_close(gradients(True), gradients(False))


def test_a_loop_works_inside_torchs_checkpoint_and_transforms(rng):
    w = torch.tensor(floats(rng, 16, 16) / 4, requires_grad=True)

    def run(w, **options):
        return ops.fori_loop(0, 6, lambda i, h: torch.tanh(h @ w), w, **options).sum()

    (wanted,) = torch.autograd.grad(run(w), w)
    assert_close(
        torch.func.grad(lambda w: ops.fori_loop(0, 6, lambda i, h: torch.tanh(h @ w), w).sum())(w),
        wanted,
    )
    for options in OPTIONS:
        y = torch.utils.checkpoint.checkpoint(run, w, use_reentrant=False, **options)
        assert_close(torch.autograd.grad(y, w)[0], wanted)
