"""`torch.utils.checkpoint` around layers gives what the plain call gives."""

import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import kerasish
from kerasish import GradientTape, Variable, layers, ops
from kerasish.base.context import context
from tests.support import assert_close, floats, run_python

pytestmark = pytest.mark.filterwarnings(
    "ignore:None of the inputs have requires_grad", "ignore:No gradient for"
)
each_form = pytest.mark.parametrize("reentrant", [False, True])


def plainly(function, *args):
    return function(*args)


class Block(layers.Layer):
    """Has everything that a second run could get wrong."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense = layers.Dense(6, activity_regularizer="l2")
        self.frozen = layers.Dense(6, trainable=False)
        self.norm = layers.BatchNormalization(momentum=0.7)
        self.drops = [layers.Dropout(0.2), layers.Dropout(0.2, seed=3)]
        self.module = nn.Sequential(nn.BatchNorm1d(6), nn.Dropout(0.1)).eval()
        self.still = layers.TorchModuleWrapper(nn.Linear(6, 6), trainable=False)
        self.calls = Variable(0.0, trainable=False)

    def build(self, shape):
        self.scale = self.add_weight((6,), lambda shape, dtype: torch.rand(shape))

    def call(self, x):
        self.calls.assign_add(1)
        h = self.norm(self.frozen(self.dense(x))) * (self.scale + ops.sin(self.calls))
        h = self.drops[1](self.drops[0](self.still(self.module(h))))
        self.add_loss(ops.mean(h**2) / 10)
        return ops.tanh(h * kerasish.random.normal((6,), dtype=h.dtype) * np.random.rand())


USES = {
    "layer": lambda run, a, b, x: run(a, x),
    "twice": lambda run, a, b, x: run(a, a(run(a.__call__, x))),
    "nested": lambda run, a, b, x: run(lambda x: b(run(a, run(b, x))), x),
    "loop": lambda run, a, b, x: ops.fori_loop(
        0, 4, lambda i, h: run(a, h), b(x), recompute=run is not plainly
    ),
    "sequential": lambda run, a, b, x: (
        a(b(a(x))) if run is plainly else checkpoint_sequential([a, b, a], 3, x, **run.keywords)
    ),
}


class Net(kerasish.Model):
    def __init__(self, use, **kwargs):
        super().__init__(**kwargs)
        self.use, self.a, self.b = use, Block(), Block()

    def call(self, x):
        return self.use(self.a, self.b, x)


def by_fit(model, x):
    model.compile(kerasish.optimizers.SGD(0.05), "mse")
    return model.fit(x, x, batch_size=8, shuffle=False, verbose=0).history["loss"]


def by_tape(model, x):
    with GradientTape() as tape:
        loss = ops.mean(model(x, training=True) ** 2) + sum(model.losses)
    return tape.gradient(loss, model.a.trainable_weights)


def by_backward_on_a_thread(model, x):
    loss = model(x, training=True).square().mean() + sum(model.losses)
    with ThreadPoolExecutor() as pool:
        pool.submit(loss.backward).result()
    return [v.value.grad for v in model.a.trainable_weights]


def as_a_module(model, x):
    model(x)
    (model.as_torch_module()(torch.tensor(x)).square().mean() + sum(model.losses)).backward()
    return [v.value.grad for v in model.a.trainable_weights]


def at_top_level(model, x):
    a, b = (partial(block, training=True) for block in (model.a, model.b))
    (model.use(a, b, torch.tensor(x)).square().mean() + sum(model.a.losses)).backward()
    return [v.value.grad for v in model.a.trainable_weights]


def compare(use, train, reentrant, is_built=True, dtype="float32"):
    x = floats(np.random.default_rng(0), 16, 6)

    def outcome(run):
        kerasish.utils.set_random_seed(1)
        model = Net(partial(USES[use], run), dtype=dtype)
        if is_built:
            model(x)
        results = train(model, x)
        draws = kerasish.random.normal((2,)), torch.rand(2), np.random.rand()
        return [*results, *model.a.get_weights(), len(model.a.losses), *draws]

    assert_close(outcome(partial(checkpoint, use_reentrant=reentrant)), outcome(plainly))


@each_form
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    "train", [by_fit, by_tape, by_backward_on_a_thread, as_a_module, at_top_level]
)
def test_it_trains_as_the_plain_call(use, train, reentrant):
    compare(use, train, reentrant)


@each_form
@pytest.mark.parametrize("use", ["layer", "nested"])
@pytest.mark.parametrize("train", [by_fit, at_top_level])
def test_the_first_step_of_an_unbuilt_layer(use, train, reentrant):
    compare(use, train, reentrant, is_built=False)


@each_form
def test_a_layer_with_a_tape_of_its_own_at_top_level(reentrant):
    class Slope(layers.Layer):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(3, "tanh")

        def call(self, x):
            with GradientTape() as tape:
                tape.watch(x)
                y = self.dense(x)
            return tape.gradient(y, x)

    def gradient(run):
        kerasish.utils.set_random_seed(0)
        layer, x = Slope(), torch.rand(2, 3, requires_grad=True)
        layer(x)
        run(layer, run(layer, x)).square().sum().backward()
        return [x.grad, layer.dense.kernel.value.grad]

    assert_close(gradient(partial(checkpoint, use_reentrant=reentrant)), gradient(plainly))


def test_a_16_bit_policy():
    compare("nested", by_tape, False, dtype="mixed_bfloat16")


@each_form
def test_masks_reach_the_second_run(reentrant):
    embed, lstm = layers.Embedding(5, 8, mask_zero=True), layers.LSTM(8, return_sequences=True)
    ids = np.array([[1, 0, 2, 0], [3, 4, 0, 0]])

    def gradients(run):
        with GradientTape() as tape:
            h = run(lambda h: run(lstm, run(lstm, h)), embed(ids))
        return [h, *tape.gradient(h, [*embed.weights, *lstm.weights])]

    assert_close(gradients(plainly), gradients(partial(checkpoint, use_reentrant=reentrant)))


class InPlace(nn.Linear):
    def forward(self, x):
        h = same = super().forward(x)
        h += 1
        return nn.functional.dropout(same.sin(), 0.5, self.training).sin()


@each_form
def test_a_module_in_a_call_runs_again_as_it_did_in_that_call(reentrant):
    class Holder(layers.Layer):
        def call(self, x, run):
            return run(self.module, x)

    layer = Holder()
    layer.module = InPlace(4, 4).eval()

    def gradients(run):
        torch.manual_seed(0)
        with GradientTape() as tape:
            y = layer(torch.ones(3, 4), run=run, training=True)
        return tape.gradient(y, layer.weights)

    assert_close(gradients(plainly), gradients(partial(checkpoint, use_reentrant=reentrant)))


def test_a_cell_that_checkpoints_its_dropout():
    class Cell(layers.Layer):
        state_size = 4

        def __init__(self, run):
            super().__init__()
            self.run, self.cell = run, layers.GRUCell(4, dropout=0.5)
            self.drop = layers.Dropout(0.5)

        def call(self, x, states):
            h = self.run(lambda x, h: self.drop(self.cell(x, [h])[0]).sin(), x, states[0])
            return h, [h]

    def gradients(run):
        kerasish.utils.set_random_seed(0)
        layer, x = layers.RNN(Cell(run)), torch.ones(5, 3, 4)
        layer(x)
        with GradientTape() as tape:
            y = layer(x, training=True)
        return tape.gradient(y, layer.weights)

    assert_close(gradients(plainly), gradients(partial(checkpoint, use_reentrant=False)))


def test_a_layer_that_is_unfrozen_before_the_backward_pass():
    norm, x = layers.BatchNormalization(), torch.randn(4, 3, requires_grad=True)

    def gradient(run):
        norm.trainable = False
        y = run(partial(norm, training=True), x)
        norm.trainable = True
        return torch.autograd.grad(y.square().sum(), x)

    assert_close(gradient(plainly), gradient(partial(checkpoint, use_reentrant=False)))


@each_form
def test_activations_are_dropped_and_weights_are_not_copied(reentrant):
    first, second, memory = layers.Dense(4, "tanh"), layers.Dense(4), []

    def block(x):
        memory.append(weakref.ref((hidden := first(x)).untyped_storage()))
        return second(hidden)

    block(x := torch.ones(2, 4, requires_grad=True))
    y, address = checkpoint(block, x, use_reentrant=reentrant), first.kernel.value.data_ptr()
    assert memory[-1]() is None
    y.sum().backward()
    first.kernel.assign(first.kernel * 2)
    assert first.kernel.value.data_ptr() == address


@each_form
def test_torchs_own_code_is_left_alone(reentrant):
    norm, calls = nn.BatchNorm1d(3), []
    x = torch.randn(4, 3, requires_grad=True)
    y = checkpoint(lambda x: calls.append(1) or norm(x).sin(), x, use_reentrant=reentrant)
    y.sum().backward()
    assert ("Checkpoint" in y.grad_fn.name()) == reentrant
    assert len(calls) == norm.num_batches_tracked == 2


def test_a_name_that_is_bound_again_is_an_error():
    blocks, x = [layers.Dense(3), layers.Dense(3)], torch.ones(1, 3)
    blocks[1](blocks[0](x))
    for block in blocks:
        x = checkpoint(lambda x: block(x), x, use_reentrant=False)  # noqa: B023
    with pytest.raises(RuntimeError, match="bound again"):
        x.sum().backward()


@each_form
def test_an_error_inside_leaves_the_context_as_it_was(reentrant):
    layer = layers.Dense(3)
    layer(torch.ones(1, 3))
    with pytest.raises(ValueError):
        checkpoint(layer, torch.ones(1, 4), use_reentrant=reentrant)
    assert (context.journal, context.seed_source, context.tapes) == (None, None, ())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_compiled_step():
    def weights(run, jit):
        kerasish.utils.set_random_seed(0)
        block = kerasish.Sequential([layers.Dense(4), layers.Dropout(0.5), layers.Dense(1)])

        class Wrapping(kerasish.Model):
            def call(self, x):
                return run(self.block, x)

        model = Wrapping()
        model.block = block
        model.compile("sgd", "mse", jit_compile=jit)
        model.fit(np.ones((8, 3)), np.ones(8), epochs=3, verbose=0)
        return model.get_weights()

    assert_close(weights(partial(checkpoint, use_reentrant=False), True), weights(plainly, False))


FIRST_USE = """
from kerasish import layers
import torch, torch.utils.checkpoint as module
{before}
drop, x = layers.Dropout(0.5), torch.ones(99, requires_grad=True)
y = module.checkpoint(lambda x: drop(x, training=True), x, use_reentrant=False)
try:
    y.sum().backward()
    print(torch.equal(x.grad, y.detach()))
except RuntimeError as error:
    print(error)
"""
# It loads the backend, and hides the function to hook from it meanwhile.
WITHOUT_HOOK = """
hidden = {k: vars(module).pop(k) for k in dir(module) if k.startswith("_checkpoint_without")}
import kerasish.backend.torch
vars(module).update(hidden)
"""


@pytest.mark.parametrize(
    ("before", "wanted"), [("", "True"), (WITHOUT_HOOK, "no record")], ids=["hook", "none"]
)
def test_the_first_use_in_a_process_is_right_or_without_the_hook_an_error(before, wanted):
    assert wanted in run_python(FIRST_USE.format(before=before)).stdout
