"""The compiled step gives the eager step's numbers.

Inductor takes many seconds for each graph, so most tests here replay the traced graph as it is.
"""

import abc
import argparse
import array
import copy
import dataclasses
import datetime
import enum
import functools
import importlib.util
import itertools
import logging
import math
import operator
import os
import pickle
import sys
import sysconfig
import threading
import time
from collections import OrderedDict, deque
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import kerasish
from kerasish import callbacks, layers, metrics, ops, optimizers
from kerasish.backend.torch import compiling
from kerasish.base.errors import NonFiniteError
from tests.support import assert_close, assert_identical, run_python
from tests.training import steps_to_compare
from tests.training.several import left_out
from tests.training.steps_to_compare import (
    OPTIMIZERS,
    Gan,
    Regressor,
    data,
    network,
    state_of,
)


@pytest.fixture
def compilations(monkeypatch):
    """The graphs that would have gone to Inductor."""
    graphs = []

    def replayed(module, examples, config_patches):
        graphs.append(module)
        strides = [x.stride() for x in examples if 1 not in x.shape]

        def run(*tensors):
            assert [x.stride() for x in tensors if 1 not in x.shape] == strides
            with torch.no_grad():
                return module(*tensors)

        return run

    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", replayed)
    monkeypatch.setattr(compiling, "_programs", {})
    return graphs


def assert_same_run(train, tolerance=2e-5):
    """`train(jit_compile)` gives a model and its history."""
    results = []
    for jit_compile in False, True:
        kerasish.utils.set_random_seed(0)
        model, history = train(jit_compile)
        results.append((state_of(model), history.history))
    (eager, expected), (compiled, logged) = results
    assert logged.keys() == expected.keys()
    for got, wanted in zip(
        [*compiled, *logged.values()], [*eager, *expected.values()], strict=True
    ):
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


def fitted(jit_compile, optimizer="adam", rows=24, model=None, **options):
    model = model or network()
    loss = "sparse_categorical_crossentropy"
    model.compile(optimizer, loss, metrics=["accuracy"], jit_compile=jit_compile)
    return model, model.fit(*data(rows), **{"batch_size": 8, "epochs": 2, "verbose": 0} | options)


def test_inductor_gives_the_eager_numbers_for_each_family_of_layers():
    def train(jit_compile):
        ids = kerasish.Input((6,), dtype="int32")
        x = layers.LSTM(4, return_sequences=True)(layers.Embedding(9, 3, "orthogonal")(ids))
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 2)(x, x))
        x = layers.MaxPooling1D()(layers.Conv1D(4, 3, activation="relu")(x))
        x = layers.Dropout(0.3)(layers.BatchNormalization()(layers.Flatten()(x)))
        model = kerasish.Model(ids, layers.Dense(3, activation="softmax")(x))
        optimizer = optimizers.Adam(0.01, epsilon=1e-2)  # So that it does not magnify rounding.
        loss = "sparse_categorical_crossentropy"
        model.compile(optimizer, loss, metrics=["accuracy"], jit_compile=jit_compile)
        x = np.random.default_rng(0).integers(0, 9, (24, 6))
        history = model.fit(x, x[:, 0] % 3, batch_size=8, epochs=2, verbose=0)
        before = state_of(model)
        model.layers[1].embeddings.assign(before[0] * np.nan)
        with pytest.raises(kerasish.NonFiniteError):
            model.fit(x, x[:, 0] % 3, batch_size=8, verbose=0)
        # It was the program that noticed, and not the eager run before a new trace.
        assert not jit_compile or model._kerasish_compiled.jit.traces == 1
        model.layers[1].embeddings.assign(before[0])
        assert_identical(state_of(model), before)
        return model, history

    assert_same_run(train, 1e-4)


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_every_optimizer_and_option(compilations, make):
    assert_same_run(lambda jit: fitted(jit, make()))
    assert 1 <= len(compilations) <= 3


def test_a_short_last_batch_and_new_rates_compile_twice_in_all(compilations):
    schedule = callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
    assert_same_run(lambda jit: fitted(jit, rows=21, epochs=4, callbacks=[schedule]))
    assert len(compilations) == 2


def test_the_default_compiles_nothing(compilations):
    fitted("auto")
    assert not compilations


def test_callbacks_freeze_edit_assign_and_read_logs(compilations):
    seen = {}

    class Meddler(callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            seen.setdefault(id(self), []).append(logs["loss"])
            self.model.layers[0].bias.assign_add(np.full(5, 0.01))

        def on_epoch_end(self, epoch, logs):
            self.model.layers[0].trainable = epoch != 0
            if epoch == 2:
                self.model.layers[2].rate = 0.6

    meddlers = [Meddler(), Meddler()]
    assert_same_run(lambda jit: fitted(jit, epochs=5, callbacks=[meddlers[jit]]))
    assert_close(*seen.values())
    assert len(compilations) == 2  # A dropout mask is an input of the graph.


def test_later_runs_use_the_same_program(compilations):
    model, _ = fitted(True, validation_data=data(8))
    for _ in range(12):
        model.fit(*data(8), verbose=0)
        model.train_on_batch(*data(8))
        model.predict(data(2)[0], verbose=0)
    assert model._kerasish_compiled.jit.traces == 1
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        before = model.get_weights()
        twin.train_on_batch(*data(8))
        assert_identical(model.get_weights(), before)
        assert not np.array_equal(twin.get_weights()[0], before[0])


def test_weights_masks_penalties_and_several_outputs(compilations):
    def train(jit_compile):
        ids, beta = kerasish.Input((5,), dtype="int32"), kerasish.Variable(0.5, trainable=False)
        x = layers.Embedding(6, 3, mask_zero=True, embeddings_regularizer="l2")(ids)
        x = layers.GRU(3, return_sequences=True, dropout=0.2, activity_regularizer="l1")(x)
        outputs = layers.Dense(1)(x), layers.Dense(1, "sigmoid")(layers.GlobalAvgPool1D()(x))
        model = kerasish.Model(ids, outputs)
        measured = [["mae"], [metrics.AUC(name="auc"), "accuracy"]]
        model.compile("sgd", ["mse", "bce"], [1, beta], None, measured, jit_compile=jit_compile)
        for i, layer in enumerate(model.layers):
            layer.name = f"layer_{i}"
        rng = np.random.default_rng(0)
        x = rng.integers(1, 6, (16, 5)) * (np.arange(5) < rng.integers(1, 6, (16, 1)))
        anneal = callbacks.LambdaCallback(on_epoch_end=lambda *_: beta.assign_add(1.0))
        y, weights = (x / 5, x[:, 0] % 2), rng.random(16)
        history = model.fit(x, y, 8, 2, 0, [anneal], sample_weight=weights)
        history.history = dict(enumerate(history.history.values()))
        return model, history

    assert_same_run(train)
    assert len(compilations) == 1


def test_a_custom_step_with_two_optimizers_and_a_tape(compilations):
    def train(jit_compile):
        model = Gan()
        model.compile(jit_compile=jit_compile)
        return model, model.fit(data(24)[0], batch_size=8, epochs=2, verbose=0)

    assert_same_run(train)
    assert len(compilations) == 1


def test_a_users_optimizer_that_reads_its_step_count(compilations):
    class Fading(optimizers.Optimizer):
        def update_step(self, gradient, variable, rate):
            count = ops.cast(self.iterations + 1, "float32")
            self.assign_sub(variable, gradient * rate / count)

    assert_same_run(lambda jit: fitted(jit, Fading(0.1)))
    assert len(compilations) == 1


def test_loops_of_fixed_length_and_defined_gradients(compilations):
    @ops.custom_gradient
    def halved_back(x):
        return x * 1, lambda upstream: upstream / 2

    def forward(model, x):
        return halved_back(ops.fori_loop(0, 3, lambda i, h: ops.tanh(h), model.dense(x)))

    assert_same_run(lambda jit: fitted(jit, model=Regressor(forward)))
    assert len(compilations) == 1


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda x, y: x.put(17 * 4, np.nan), kerasish.NonFiniteError, "step 3 .* in x"),
        (lambda x, y: y.put(17, 7), ValueError, "got the label 7"),
    ],
)
def test_a_bad_batch_changes_nothing(compilations, spoil, error, message):
    expected, _ = fitted(True, rows=16, epochs=1, shuffle=False)
    kerasish.utils.set_random_seed(0)
    model, (x, y) = network(), data(24)
    model.compile("adam", "sparse_categorical_crossentropy", jit_compile=True)
    spoil(x, y)
    with pytest.raises(error, match=message):
        model.fit(x, y, batch_size=8, shuffle=False, verbose=0)
    assert_identical(state_of(model), state_of(expected))


def _counts(model, x):
    model.calls = getattr(model, "calls", 0) + 1
    return model.dense(x) / model.calls


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (lambda m, x: m.dense(x if ops.sum(x) > 0 else -x), "reads a tensor's value"),
        (lambda m, x: m.dense(x * ops.convert_to_numpy(x).max()), "reads a tensor's value"),
        (lambda m, x: m.dense(x) + ops.sum(x[x > 0]) * 0, "a size depends"),
        (
            lambda m, x: m.dense(x) + np.random.rand(3).tolist()[0] * m.dense(x),
            "NumPy's or Python's generator",
        ),
        (lambda m, x: m.dense(x) * m.dense.bias.value[0].item(), "reads a tensor's value"),
        (lambda m, x: m.dense(x) / int(m.optimizer.iterations + 1), "reads a tensor's value"),
        (lambda m, x: m.dense(x) / (m.optimizer.iterations.value.item() + 1), "reads a tensor's"),
        (lambda m, x: m.dense(x) * m.dense.bias.value.tolist()[0], "reads a tensor's value"),
        (_counts, "sets the attribute 'calls'"),
    ],
)
def test_what_cannot_compile_says_why_once_and_runs_eagerly(compilations, forward, reason):
    with pytest.warns(UserWarning, match=f"without jit_compile, since .*{reason}") as said:
        assert_same_run(lambda jit: fitted(jit, model=Regressor(forward)), 0)
    assert len(said) == 1 and not compilations


SCALE = 1.0


class Options:
    scale = 1.0


def _changes():
    """For each place where a number may be kept: what a model holds, how it scales its inputs,
    and the change.
    """
    closed, layer = {"scale": 1.0}, layers.Rescaling(1.0)
    module = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LeakyReLU())

    def by_module(m, x):
        return m.held(x)

    def by_field(m, x):
        return x * m.held.scale

    return {
        "global": (None, lambda m, x: x * SCALE, lambda m: globals().update(SCALE=3.0)),
        "closure": (None, lambda m, x: x * closed["scale"], lambda m: closed.update(scale=3.0)),
        "class": (Options(), by_field, lambda m: setattr(Options, "scale", 3.0)),
        "instance": (Options(), by_field, lambda m: setattr(m.held, "scale", 3.0)),
        "namespace": (SimpleNamespace(scale=1), by_field, lambda m: setattr(m.held, "scale", 3)),
        "nested": ([[1.0]], lambda m, x: x * m.held[0][0], lambda m: m.held[0].insert(0, 3.0)),
        "array": (np.ones(4), lambda m, x: ops.multiply(x, m.held), lambda m: m.held.fill(3)),
        "by name": (
            1,
            lambda m, x: x * getattr(m, "HELD".lower()),
            lambda m: setattr(m, "held", 3),
        ),
        "outer layer": (None, lambda m, x: layer(x), lambda m: setattr(layer, "scale", 3.0)),
        "module": (module, by_module, lambda m: setattr(module[1], "negative_slope", 0.9)),
        "submodule": (module, by_module, lambda m: module.__setitem__(1, torch.nn.Tanh())),
        "requires_grad": (module, by_module, lambda m: module.requires_grad_(False)),
        "add_loss": (None, lambda m, x: x, lambda m: m.add_loss(lambda: ops.sum(m.dense.kernel))),
        "decay": (None, lambda m, x: x, lambda m: m.optimizer.exclude_from_weight_decay(m.weights)),
    }


@pytest.mark.parametrize("place", _changes())
def test_a_change_is_seen_wherever_it_is(compilations, monkeypatch, place):
    def train(jit_compile):
        monkeypatch.setitem(globals(), "SCALE", 1.0)
        monkeypatch.setattr(Options, "scale", 1.0)
        held, scaled, change = _changes()[place]
        model = Regressor(lambda m, x: m.dense(scaled(m, x)))
        model.held = held
        changing = callbacks.LambdaCallback(on_epoch_end=lambda *_: change(model))
        optimizer = optimizers.SGD(0.1, weight_decay=0.5)
        return fitted(jit_compile, optimizer, 8, model, callbacks=[changing])

    assert_same_run(train)
    assert len(compilations) == 2


class Slotted:
    __slots__ = ("scale",)

    def __init__(self):
        self.scale = 1.0

    @property
    def doubled(self):
        return 2 * self.scale


class Hidden(layers.Layer):
    scale = 1.0

    def call(self, x):
        return x * type(self).scale


def _installed(source):
    """A module, as if from an installed package."""
    module = ModuleType("far_away")
    module.__file__ = f"{sysconfig.get_path('purelib')}/far_away.py"
    exec(compile(source, module.__file__, "exec"), vars(module))
    return module


def _hidden_numbers():
    """Each has a function of the model that gives a number, and a change to that."""
    table, items, names = np.ones(50_000), [1.0] * 5000, dict.fromkeys(range(3000), 1.0)
    boxes, queue, slotted = np.array([[1.0], None], object), deque([1.0]), Slotted()
    far = _installed("SCALE = 1.0\ndef scale(): return SCALE\ndef of(m): return m.gain")
    ordered, tensor = OrderedDict(a=1.0, b=3.0), torch.ones(20_000)

    def defaults(m, a=1.0, *, b=1.0):
        return a * b * defaults.c

    def imports(m):
        import tests.training.steps_to_compare as module

        return getattr(module, "SCALE", 1.0)

    def gain(m):
        m.gain = 3.0

    defaults.c = 1.0
    return {
        "array": (lambda m: float(table[777]), lambda m: table.put(777, 3)),
        "list": (lambda m: items[777], lambda m: items.__setitem__(777, 3.0)),
        "dict": (lambda m: names[777], lambda m: names.update({777: 3.0})),
        "order": (lambda m: next(iter(ordered.values())), lambda m: ordered.move_to_end("a")),
        "tensor": (lambda m: tensor[777], lambda m: tensor.fill_(3)),
        "objects": (lambda m: boxes[0][0], lambda m: boxes[0].insert(0, 3.0)),
        "deque": (lambda m: queue[0], lambda m: queue.appendleft(3.0)),
        "slots": (lambda m: slotted.doubled, lambda m: setattr(slotted, "scale", 3.0)),
        "module": (lambda m: far.SCALE, lambda m: setattr(far, "SCALE", 3.0)),
        "installed": (lambda m: far.scale(), lambda m: setattr(far, "SCALE", 3.0)),
        "import": (imports, lambda m: setattr(steps_to_compare, "SCALE", 3.0)),
        "read afar": (far.of, gain),
        "attrgetter": (operator.attrgetter("gain"), gain),
        "format": (lambda m: float("{.gain}".format(m)), gain),  # noqa: UP032
        "vars": (lambda m: vars(m)["gain"], gain),
        "absent": (lambda m: getattr(m, "late", 1.0), lambda m: setattr(m, "late", 3.0)),
        "default": (defaults, lambda m: setattr(defaults, "__defaults__", (3.0,))),
        "keyword": (defaults, lambda m: defaults.__kwdefaults__.update(b=3.0)),
        "function": (defaults, lambda m: setattr(defaults, "c", 3.0)),
        "class": (lambda m: m.hidden(ops.ones(())), lambda m: setattr(Hidden, "scale", 3.0)),
        "variable": (
            lambda m: getattr(m.dense.bias, "gain", 1.0),
            lambda m: gain(m.dense.bias),
        ),
        "environment": (
            lambda m: float(os.getenv("GAIN")),
            lambda m: os.environ.update(GAIN="3"),
        ),
        "epsilon": (
            lambda m: kerasish.config.epsilon() * 1e7,
            lambda m: kerasish.config.set_epsilon(3e-7),
        ),
    }


def _train_scaled(jit_compile, number, change):
    model = Regressor(lambda m, x: m.dense(x) * number(m))
    model.gain, model.hidden = 1.0, Hidden()
    changing = callbacks.LambdaCallback(on_epoch_end=lambda *_: change(model))
    return fitted(jit_compile, "sgd", 8, model, callbacks=[changing])


@pytest.mark.parametrize("place", _hidden_numbers())
def test_what_a_step_reads_is_watched_whole(compilations, monkeypatch, place):
    def train(jit_compile):
        monkeypatch.setattr(Hidden, "scale", 1.0)
        monkeypatch.setattr(steps_to_compare, "SCALE", 1.0, raising=False)
        monkeypatch.setattr("kerasish.base.settings._epsilon", 1e-7)
        monkeypatch.setenv("GAIN", "1")
        return _train_scaled(jit_compile, *_hidden_numbers()[place])

    assert_same_run(train)
    assert len(compilations) == 1 + (place != "tensor")


def _unwatchable_numbers(folder):
    series, huge, counter = pd.Series({"w": 1.0}), np.ones(2_000_000), itertools.count(1)
    packed, cached = array.array("d", [1.0]), functools.cache(lambda: huge[0].item())
    file, calls = folder / "gain", [0]
    name, clock = str(file), functools.partial(time.time)
    file.write_text("1")

    def counts(m):
        calls[0] += 1
        return calls[0]

    return {
        "frame": (lambda m: float(series["w"]), lambda m: series.update({"w": 3.0})),
        "huge": (lambda m: float(huge[5]), lambda m: huge.fill(3)),
        "iterator": (lambda m: next(counter), id),
        "in C": (lambda m: packed[0], lambda m: packed.insert(0, 3.0)),
        "cache": (lambda m: cached(), lambda m: (huge.fill(3), cached.cache_clear())),
        "file": (lambda m: float(file.read_text()), lambda m: file.write_text("3")),
        "loadtxt": (lambda m: float(np.loadtxt(name)), lambda m: file.write_text("3")),
        "clock": (lambda m: min(clock(), 1.0), id),
        "entropy": (lambda m: 1 + 0 * np.random.default_rng().random(), id),
        "globals": (lambda m: globals()["SCALE"], id),
        "counter": (counts, id),
    }


@pytest.mark.parametrize(
    "place",
    "frame,huge,iterator,in C,cache,file,loadtxt,clock,entropy,globals,counter".split(","),  # noqa: SIM905
)
def test_what_cannot_be_watched_runs_eagerly(compilations, tmp_path, place):
    def train(jit_compile):
        number, change = _unwatchable_numbers(tmp_path)[place]
        kerasish.utils.set_random_seed(0)
        return _train_scaled(jit_compile, number, change)

    with pytest.warns(
        UserWarning, match="without jit_compile, since (it reads|it runs|a step sets)"
    ):
        assert_same_run(train, 0)
    assert not compilations


@dataclasses.dataclass
class Plan:
    gain: float = 1.0
    other: object = None


def _replacements():
    class Tripled(Plan):
        gain = property(lambda self: 3.0)

    plan, zero, bound = Plan(), [0.0], functools.partial(abs)
    table = kerasish.utils.get_custom_objects()

    def gain(m):
        plan.gain = 3.0

    return {
        "field": (lambda m: plan.gain, gain),
        "all fields": (lambda m: vars(plan)["gain"], gain),
        "unseen read": (lambda m: object.__getattribute__(plan, "gain"), gain),
        "class": (lambda m: plan.gain, lambda m: setattr(plan, "__class__", Tripled)),
        "dict": (lambda m: plan.gain, lambda m: setattr(plan, "__dict__", {"gain": 3.0})),
        "sign": (lambda m: math.copysign(1, zero[0]), lambda m: zero.__setitem__(0, -0.0)),
        "partial": (lambda m: getattr(bound, "a", 1), lambda m: setattr(bound, "a", 3)),
        "base class": (lambda m: m.shared, lambda m: setattr(layers.Layer, "shared", 3.0)),
        "custom object": (
            lambda m: kerasish.activations.get("bent")(ops.ones(())),
            lambda m: table.update(bent=ops.exp),
        ),
        "global policy": (
            lambda m: len(kerasish.mixed_precision.global_policy().name) / 7,
            lambda m: kerasish.mixed_precision.set_global_policy("mixed_float16"),
        ),
    }


@pytest.mark.parametrize("place", _replacements())
def test_a_replacement_is_seen(compilations, monkeypatch, place):
    def train(jit_compile):
        monkeypatch.setattr(layers.Layer, "shared", 1.0, raising=False)
        monkeypatch.setitem(kerasish.utils.get_custom_objects(), "bent", ops.tanh)
        try:
            return _train_scaled(jit_compile, *_replacements()[place])
        finally:
            kerasish.mixed_precision.set_global_policy(None)

    assert_same_run(train)
    assert len(compilations) == 2 and "__getattribute__" not in vars(Plan)


def test_a_layers_new_dtype_policy_is_seen(compilations):
    def narrow(model):
        model.dense.dtype_policy = "mixed_bfloat16"

    assert_same_run(lambda jit: _train_scaled(jit, lambda m: 1.0, narrow))
    assert len(compilations) == 2


@pytest.mark.parametrize("name", ["kerasish.mine", "torch.mine", "numbers"])
def test_a_module_is_watched_whatever_its_name(compilations, tmp_path, name):
    (file := tmp_path / "mine.py").write_text("SCALE = 1.0\ndef scale(m): return SCALE")

    def train(jit_compile):
        spec = importlib.util.spec_from_file_location(name, file)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return _train_scaled(jit_compile, module.scale, lambda m: setattr(module, "SCALE", 3.0))

    assert_same_run(train)
    assert len(compilations) == 2


def test_what_lies_beside_a_setting_does_not_stop_compiling(compilations):
    class Chatty(layers.Layer):
        log = logging.getLogger("chatty")
        made = datetime.datetime(2020, 1, 1), threading.Lock(), torch.Size([2])

        @functools.cached_property
        def gain(self):
            return sys.float_info.radix * self.made[2][0]

        def call(self, x):
            self.log.debug("shape %s", x.shape)
            return x / self.gain

    def train(jit_compile):
        model = Regressor(lambda m, x: m.dense(m.chatty(x)) * m.plan.gain * m.big.gain)
        model.chatty, model.plan = Chatty(), Plan(2.0, pd.Series([1.0]))
        model.big = argparse.Namespace(gain=0.5, rows=np.zeros(2_000_000))
        return fitted(jit_compile, "sgd", model=model)

    assert_same_run(train)
    assert len(compilations) == 1 and type(sys) is ModuleType


def test_a_dataclass_that_is_read_only_as_layers(compilations):
    def train(jit_compile):
        model = Regressor(lambda m, x: m.dense(m.layers[-1](x)))
        model.plan = Plan(other=[layers.Rescaling(2.0), layers.Rescaling(3.0)])
        swap = callbacks.LambdaCallback(on_epoch_end=lambda *_: model.plan.other.reverse())
        return fitted(jit_compile, "sgd", 8, model, callbacks=[swap])

    assert_same_run(train)


def test_a_step_that_assigns_a_mask_is_refused_only_for_a_new_infinity(compilations):
    class Masked(Regressor):
        def train_step(self, batch):
            self.mask.assign(self.mask * ops.max(batch[0]))
            return {"loss": ops.sum(batch[0])}

    model = Masked(lambda m, x: m.dense(x))
    model.mask = kerasish.Variable([-np.inf, 1.0])
    model.compile("sgd", jit_compile=True)
    x, y = np.full((2, 4), 1e30, "float32"), np.ones(2)
    model.train_on_batch(x, y)
    with pytest.raises(NonFiniteError, match="would make"):
        model.train_on_batch(x, y)
    assert_close(model.mask.numpy(), np.float32([-np.inf, 1e30]))
    assert len(compilations) == 1


@pytest.mark.filterwarnings("ignore:.*without jit_compile")
@pytest.mark.parametrize(
    "start", [lambda: 0, lambda: torch.zeros(()), list], ids=["int", "tensor", "list"]
)
@pytest.mark.parametrize("where", ["layer", "train_step"])
def test_a_count_is_right_although_the_first_step_builds(compilations, start, where):
    def count(x):
        x.seen += [1] if isinstance(x.seen, list) else 1
        return len(x.seen) if isinstance(x.seen, list) else x.seen

    class Fading(layers.Layer):
        def build(self, shape):
            self.gain, self.seen = self.add_weight((), "ones"), start()

        def call(self, x):
            return x * self.gain / count(self)

    class Counting(Regressor):
        def train_step(self, batch):
            return super().train_step((batch[0] / count(self), batch[1]))

    def train(jit_compile):
        if where == "layer":
            model = kerasish.Sequential([Fading(), layers.Dense(3, "softmax")])
        else:
            model = Counting(lambda m, x: m.dense(x))
            model.seen = start()
        return fitted(jit_compile, "sgd", model=model)

    assert_same_run(train)


def test_a_list_that_is_read_only_as_layers(compilations):
    def train(jit_compile):
        model = Regressor(lambda m, x: m.dense(m.layers[-1](x)))
        model.blocks = [layers.Rescaling(2.0), layers.Rescaling(3.0)]
        swap = callbacks.LambdaCallback(on_epoch_end=lambda *_: model.blocks.reverse())
        return fitted(jit_compile, "sgd", 8, model, callbacks=[swap])

    assert_same_run(train)


def test_ordinary_python_and_torch_code_compiles(compilations, monkeypatch):
    class Mode(enum.Enum):
        SOFT = 1

    class Pair(NamedTuple):
        x: torch.Tensor
        gain: float

    @dataclasses.dataclass(frozen=True)
    class Config(abc.ABC):  # noqa: B024
        mode: Mode = Mode.SOFT
        sizes: tuple[int, ...] | None = (2, 2)
        options: object = dataclasses.field(default_factory=lambda: argparse.Namespace(gain=2.0))

    class Reverse(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.view_as(x))
        backward = staticmethod(lambda ctx, upstream: -upstream)

    class Screen:
        def write(self, text):
            pass

    def forward(m, x):
        print("traced")
        pair = Pair(
            m.block(x[:, None])[:, 0], m.options.options.gain * math.sqrt(np.prod(m.options.sizes))
        )
        with torch.no_grad():
            shift = torch.nn.functional.relu(x).mean() * np.mean([1, 2])
        return m.dense(Reverse.apply(pair.x) * pair.gain + shift * (Config().mode is Mode.SOFT))

    def train(jit_compile):
        model = Regressor(forward)
        model.options, model.block = Config(), torch.nn.TransformerEncoderLayer(4, 2, 4, 0.0)
        return fitted(jit_compile, "sgd", model=model)

    monkeypatch.setattr("sys.stdout", Screen())
    assert_same_run(train, 1e-4)
    assert len(compilations) == 1


def test_a_users_layer_that_the_first_step_builds(compilations):
    class Outer(layers.Layer):
        def build(self, input_shape):
            self.inner = Hidden()

        def call(self, x):
            return self.inner(x)

    def train(jit_compile):
        model = Regressor(lambda m, x: m.dense(m.outer(x) if x.shape[0] == 5 else x))
        model.outer = Outer()
        return fitted(jit_compile, "sgd", 13, model)

    assert_same_run(train)
    assert len(compilations) == 2


def test_a_hook_that_the_model_does_not_lead_to_runs_eagerly(compilations):
    model = Regressor(lambda m, x: m.dense(m.held(x)))
    model.held = torch.nn.Identity()
    hook = torch.nn.modules.module.register_module_forward_hook(lambda part, x, y: y * SCALE)
    with hook, pytest.warns(UserWarning, match="it runs .*lambda"):
        fitted(True, model=model)


def test_a_built_in_model_has_no_code_inspected_and_is_left_as_it_was(compilations, monkeypatch):
    monkeypatch.setattr("kerasish.training.step_code.Observer._bind", None)
    model, _ = fitted(True)
    assert len(compilations) == 1
    assert type(model).__getattribute__ is object.__getattribute__


def test_what_no_step_reads_may_change(compilations):
    model, _ = fitted(True, "sgd", model=Regressor(lambda m, x: m.dense(x)))
    model.seen, model.frame, model.rate = [], pd.Series([1.0]), 0
    for epoch in range(3):
        model.last_epoch = model.rate = epoch
        model.seen.append(epoch)
        model.fit(*data(8), verbose=0)
    assert model._kerasish_compiled.jit.traces == 1


def test_batches_with_other_keys_or_strides(compilations):
    def train(jit_compile):
        model = Regressor(lambda m, x: m.dense(x["a"] if "a" in x else -x["b"]))
        model.compile("sgd", "sparse_categorical_crossentropy", jit_compile=jit_compile)
        x, y = data(8)
        for inputs in {"a": x}, {"b": x}, {"b": np.asfortranarray(x)}:
            history = model.fit(inputs, y, verbose=0)
        return model, history

    assert_same_run(train)
    assert len(compilations) == 2


@pytest.mark.parametrize(
    ("style", "reason"),
    [("apply", None), ("in place", None), ("adding", "`.grad`"), ("torch", "optimizer of torch's")],
)
def test_steps_that_call_backward(compilations, style, reason):
    class Backward(Regressor):
        def train_step(self, batch):
            if style != "adding":
                self.zero_grad()
            loss = self.compute_loss(y=batch[1], y_pred=self(batch[0]))
            loss.backward()
            weights = self.trainable_weights
            if style == "torch":
                self.stepper.step()
            elif style == "in place":
                with torch.no_grad():
                    weights[0].value.sub_(weights[0].value.grad)
            else:
                self.optimizer.apply([v.value.grad for v in weights], weights)
            return {"loss": loss}

    def train(jit_compile):
        model = Backward(lambda m, x: m.dense(x))
        model.build((None, 4))
        model.stepper = torch.optim.SGD([v.value for v in model.weights], 0.1, momentum=0.9)
        result = fitted(jit_compile, "sgd", model=model)
        assert type(model.dense.kernel.value.grad) in (torch.Tensor, type(None))
        return result

    with pytest.warns(UserWarning, match=reason) if reason else nullcontext():
        assert_same_run(train)


def test_inductor_folds_no_check_away():
    from torch._inductor.fx_passes.joint_graph import constant_fold_uniform_value

    graph = make_fx(lambda x: compiling.finite_flag([x]), tracing_mode="fake")(torch.ones(3))
    constant_fold_uniform_value(graph)
    graph.recompile()
    flags = [bool(graph(torch.tensor([1.0, x, 2.0]))) for x in (0.0, np.nan, np.inf, -np.inf)]
    assert flags == [True, False, False, False]


def test_a_literal_is_sent_to_the_device_once(compilations):
    def step(xs):
        return [xs[0] * torch.from_numpy(np.ones(2, "float32")).to("meta")]

    _, captured = compiling.compile_program(step, [torch.ones(2, device="meta")], [])(True, {})
    values = [node.meta.get("val") for node in compilations[0].graph.nodes]
    assert all(x.is_meta for x in [*captured, *filter(torch.is_tensor, values)]) and captured


def test_ever_new_shapes_stop_being_compiled(compilations):
    model, _ = fitted(True, "sgd", model=Regressor(lambda m, x: m.dense(x)))
    with pytest.warns(UserWarning, match="compiled 8 times") as said:
        for rows in range(9, 21):
            model.train_on_batch(*data(rows))
    assert (len(said), len(compilations), int(model.optimizer.iterations)) == (1, 8, 18)


def test_without_a_compiler_it_says_so_and_trains(tmp_path):
    script = """
        import kerasish
        model = kerasish.Sequential([kerasish.layers.Dense(1, "tanh")])
        model.compile("sgd", "mse", jit_compile=True)
        losses = model.fit([[1.0], [2.0]], [0.1, 0.2], epochs=3, verbose=0).history["loss"]
        assert losses[2] < losses[0]
    """
    done = run_python(script, CXX="no-such-compiler", TORCHINDUCTOR_CACHE_DIR=str(tmp_path))
    assert done.stderr.count("no C++ compiler was found") == 1


def test_run_eagerly_contradicts_it():
    with pytest.raises(ValueError, match="both run_eagerly=True and jit_compile=True"):
        network().compile(run_eagerly=True, jit_compile=True)


@pytest.mark.parametrize("case", left_out.CASES)
def test_padding_gaps_and_ignored_labels_are_left_out_alike(compilations, case):
    history, evaluations, _ = compiled = left_out.run(case, jit_compile=True)
    assert len(compilations) == 1 and np.isfinite(history["loss"]).all()
    assert_close(compiled, left_out.run(case))
    assert_close(*evaluations)
