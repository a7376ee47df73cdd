import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch
from torch.nn import functional

import kerasish
from kerasish import GradientTape, Input, Model, Sequential, layers, ops
from kerasish.base import observing
from kerasish.debugging import Hook
from tests.support import assert_close, assert_identical, floats, randomize_weights, to_array
from tests.training.test_jit import compilations  # noqa: F401


class Subclassed(Model):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def call(self, x):
        return self.second(self.first(x))


class OwnStep(Subclassed):
    def train_step(self, data):
        with GradientTape() as tape:
            loss = self.compute_loss(y=data[1], y_pred=self(data[0], training=True))
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}


def functional_model(first, second):
    return Model(x := Input((4,)), second(first(x)))


KINDS = {
    "sequential": lambda *pair: Sequential([Input((4,)), *pair]),
    "nested": lambda first, second: Sequential([Sequential([first]), second]),
    "functional": functional_model,
    "subclassed": Subclassed,
    "own_step": OwnStep,
}
# The last activation, our loss, and the same in torch, of the outputs.
LOSSES = {
    "mse": (None, lambda y, p: ((y - p) ** 2).mean()),
    "binary_crossentropy": ("sigmoid", lambda y, p: functional.binary_cross_entropy(p, y)),
    "categorical_crossentropy": (
        "softmax",
        lambda y, p: -(y * (p / p.sum(1, keepdim=True)).log()).sum(1).mean(),
    ),
}


def listen(layer):
    outputs, gradients = [], []
    return Hook(layer, outputs.append, gradients.append), outputs, gradients


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("kind", KINDS)
def test_fit_gives_torchs_outputs_and_gradients(rng, kind, loss):
    activation, reference = LOSSES[loss]
    first, second = layers.Dense(5, "relu"), layers.Dense(3, activation)
    model = KINDS[kind](first, second)
    x, y = floats(rng, 8, 4), np.eye(3, dtype="float32")[rng.integers(0, 3, 8)]
    model(x)
    a, b, c, d = (torch.tensor(w, requires_grad=True) for w in model.get_weights())
    hidden = (torch.tensor(x) @ a + b).relu()
    squash = {None: lambda z: z, "sigmoid": torch.sigmoid, "softmax": lambda z: z.softmax(1)}
    final = squash[activation](hidden @ c + d)
    slopes = torch.autograd.grad(reference(torch.tensor(y), final), [hidden, final, final])
    model.compile("sgd", loss)
    heard = [listen(layer) for layer in (first, second, model)]
    model.fit(x, y, shuffle=False, verbose=0)
    for (hook, outputs, gradients), *expected in zip(
        heard, [hidden, final, final], slopes, strict=True
    ):
        hook.remove()
        assert_close([*outputs, *gradients], expected)


@pytest.mark.parametrize("dtype", ["float32", "mixed_bfloat16"])
def test_hooks_change_no_number_even_if_they_write(rng, dtype):
    x, y, weights = 30 * floats(rng, 40, 4), rng.integers(0, 3, 40), []
    for is_hooked in False, True:
        kerasish.utils.set_random_seed(1)
        parts = (
            layers.Dense(5, "relu", dtype=dtype),
            layers.Dropout(0.3),
            layers.Dense(3, "softmax"),
        )
        model, dtypes = Sequential([Input((4,)), *parts]), []
        model.compile("adam", "sparse_categorical_crossentropy")
        hooks = [Hook(part, torch.zero_, torch.zero_) for part in parts if is_hooked]
        with Hook(parts[0], lambda y, to=dtypes: to.append(ops.dtype(y))):
            model.fit(x, y, epochs=2, verbose=0)
        weights.append(model.get_weights())
        assert dtypes == [parts[0].compute_dtype] * 4
        for hook in hooks:
            hook.remove()
    assert_identical(*weights)


def test_a_tape_reaches_each_call_of_a_shared_layer_and_only_its_own_use_of_an_input():
    double, same, x = layers.Rescaling(2.0), layers.Identity(), ops.ones((1, 2))
    (hook, outputs, gradients), (other, _, passed) = listen(double), listen(same)
    with hook, other:
        for _ in range(2):
            with GradientTape() as tape:
                tape.watch(x)
                y = 3 * double(double(x)) + 5 * same(x) + 7 * x
            assert_close(tape.gradient(y, x), [[24, 24]])
    assert [float(y[0, 0]) for y in outputs] == [2, 4] * 2
    assert [float(y[0, 0]) for y in gradients] == [3, 6] * 2
    assert [float(y[0, 0]) for y in passed] == [5] * 2


def test_several_outputs_come_together(rng):
    lstm = layers.LSTM(3, return_sequences=True, return_state=True)
    hook, outputs, gradients = listen(lstm)
    with hook, GradientTape() as tape:
        results = lstm(floats(rng, 2, 4, 5))
        tape.gradient(2 * ops.sum(results[0]), lstm.weights)
    assert_identical(outputs, [results])
    assert len(gradients) == 1 and gradients[0][2] is None
    assert_close(gradients[0][0], np.full((2, 4, 3), 2))


def test_fused_layers_give_their_own_outputs(rng):
    conv, norm = layers.Conv2D(4, 3), layers.BatchNormalization()
    pooled = layers.Conv2D(4, 3, activation="relu")
    model = Sequential([Input((12, 12, 2)), conv, norm, pooled, layers.GlobalMaxPooling2D()])
    randomize_weights(model, rng)
    x = floats(rng, 6, 12, 12, 2)
    model.compile("sgd", "mse")
    for layer, expected in (conv, conv(x)), (pooled, pooled(norm(conv(x)))):
        hook, outputs, _ = listen(layer)
        with hook:
            model.predict(x, verbose=0)
        assert_close(outputs, [expected])
    hook, outputs, gradients = listen(pooled)
    with hook:
        model.train_on_batch(x, floats(rng, 6, 4))
    assert outputs[0].shape == gradients[0].shape == (6, 8, 8, 4) and outputs[0].min() == 0


@pytest.mark.parametrize("options", [{}, {"recompute": True}, {"dropout": 0.5}])
def test_a_fused_cell_is_called_at_each_step(rng, options):
    gru, x = layers.GRU(3, return_sequences=True, **options), floats(rng, 2, 5, 4)
    gru(x)
    kerasish.utils.set_random_seed(1)
    expected = gru(x, training=True)
    hook, outputs, gradients = listen(gru.cell)
    kerasish.utils.set_random_seed(1)
    with hook, GradientTape() as tape:
        tape.gradient(gru(x, training=True), gru.weights)
    assert_close(ops.stack([output for output, _ in outputs], 1), expected)
    assert len(gradients) == 5


def test_a_compiled_model_runs_eagerly_just_while_it_is_hooked(rng, compilations):  # noqa: F811
    critic, calls = layers.Dense(1, trainable=False), []
    critic.build((None, 2))
    model = Sequential([Input((4,)), layers.Dense(2)])
    model.compile("sgd", lambda y, p: ops.mean(critic(y - p) ** 2), jit_compile=True)
    data = floats(rng, 64, 4), floats(rng, 64, 2)
    for layer, compiled in (model.layers[0], 0), (critic, 1), (model.layers[0], 1):
        hook, outputs, gradients = listen(layer)
        with hook:
            model.fit(*data, verbose=0)
        assert (len(outputs), len(gradients), len(compilations)) == (2, 2, compiled)
    jit = model._kerasish_compiled.jit
    ((variant,),) = jit.variants.values()
    program, variant.program = variant.program, lambda x: calls.append(1) or program(x)
    with Hook(layers.Dense(1), print):
        model.fit(*data, verbose=0)
    assert len(calls) == 2


def test_a_recomputed_layer_is_heard_once(rng):
    dense, x = layers.Dense(2), floats(rng, 3, 4)
    dense.build(x.shape)
    hook, outputs, gradients = listen(dense)
    with hook, GradientTape() as tape:
        tape.gradient(3 * kerasish.remat(lambda x: dense(x) ** 2)(ops.array(x)), dense.weights)
    assert_close([*outputs, *gradients], [dense(x), 6 * dense(x)])


@pytest.mark.parametrize("loss", ["mse", lambda y, p: ops.mean((y - p) ** 2)])
def test_micro_batches_are_heard_piece_by_piece(rng, loss):
    x, y, heard = floats(rng, 12, 4), floats(rng, 12, 2), []
    model = Sequential([Input((4,)), layers.Dense(2), layers.Lambda(ops.sin)])
    model.compile(kerasish.optimizers.SGD(0.0), loss)
    for size in None, 4:
        hook, outputs, gradients = listen(model.layers[0])
        with hook:
            model.fit(x, y, shuffle=False, verbose=0, micro_batch_size=size)
        heard.append([ops.concatenate(outputs), ops.sort(ops.concatenate(gradients), 0)])
    assert len(outputs) == 3
    assert_close(*heard)


def test_only_real_calls_are_heard(rng, backend):
    first = layers.Dense(5)
    model = Subclassed(first, layers.Dense(3))
    hook, outputs, _ = listen(first)
    with hook:
        model.build((None, 4))
        model.summary(print_fn=len)
        model(Input((4,)))
        assert not outputs
        model.predict(floats(rng, 3, 4), verbose=0)
    model.predict(floats(rng, 3, 4), verbose=0)
    hook.remove()
    assert len(outputs) == 1 and id(first) not in observing.hooked


def test_a_removed_hook_misses_a_later_backward_pass():
    dense = layers.Dense(1)
    hook, _, gradients = listen(dense)
    with hook, GradientTape() as tape:
        y = dense(ops.ones((1, 2)))
    tape.gradient(y, dense.weights)
    assert not gradients


def test_copies_and_files_have_no_hooks(rng, tmp_path):
    model, x, heard = KINDS["sequential"](layers.Dense(2)), floats(rng, 2, 4), []
    with Hook(model.layers[0], lambda y: heard.append(y)) as model.hook:
        model.save(tmp_path / "model.keras")
        model.export(tmp_path / "exported")
        copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
        for other in *copies, kerasish.models.load_model(tmp_path / "model.keras"):
            other(x)
    assert not heard


def test_a_hook_keeps_neither_its_layer_nor_a_history_alive():
    dense = layers.Dense(2, "softmax")
    listen(dense)
    y = dense(ops.ones((1, 2)))
    assert to_array(y).shape == (1, 2)
    gone = [weakref.ref(y), weakref.ref(dense)]
    del dense, y
    gc.collect()
    assert [reference() for reference in gone] == [None, None]


def test_mistakes():
    model = functional_model(layers.Dense(2), layers.Dense(1))
    for arguments, message in [
        (("dense", print), "get_layer"),
        ((model.layers[0], print), "never called"),
        ((model,), "no function"),
        ((model, []), "on_outputs"),
    ]:
        with pytest.raises(ValueError, match=message):
            Hook(*arguments)


@pytest.mark.parametrize(
    "kind", ["fixed", "dynamic", "float16", "micro_batches", "micro_batches_and_own_loss"]
)
def test_gradients_have_no_loss_scale(kind, rng):
    x, y = floats(rng, 4, 4), np.eye(2, dtype="float32")[[0, 1, 1, 0]]
    cross_entropy = kerasish.losses.categorical_crossentropy
    loss = (lambda a, b: cross_entropy(a, b)) if "own_loss" in kind else "categorical_crossentropy"

    def heard(optimizer, dtype="float32"):
        kerasish.utils.set_random_seed(0)
        pair = layers.Dense(3, dtype=dtype), layers.Dense(2, "softmax", dtype=dtype)
        model, gradients = Sequential([Input((4,)), *pair]), ([], [])
        model.compile(optimizer, loss)
        with Hook(pair[0], None, gradients[0].append), Hook(pair[1], None, gradients[1].append):
            size = 2 if "micro" in kind else None
            model.fit(x, y, shuffle=False, micro_batch_size=size, verbose=0)
        return [np.concatenate([to_array(part) for part in parts]) for parts in gradients]

    scaling = kerasish.optimizers.LossScaleOptimizer("sgd", 256)
    if kind == "fixed":
        scaling = kerasish.optimizers.SGD(loss_scale_factor=256)
    scaled = heard(scaling, "mixed_float16" if kind == "float16" else "float32")
    for a, b in zip(scaled, heard("sgd"), strict=True):
        np.testing.assert_allclose(a, b, rtol=0.02, atol=1e-3)


def test_a_failed_pass_leaves_no_loss_scale_behind(rng):
    layer, heard = layers.Dense(1), []
    optimizer = kerasish.optimizers.SGD(loss_scale_factor=256)
    with Hook(layer, on_gradients=heard.append):
        (y := layer(floats(rng, 1, 2))).register_hook(lambda gradient: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            optimizer.scale_loss(y.sum()).backward()
        layer(floats(rng, 1, 2)).sum().backward()
    assert float(heard[-1]) == 1
