import copy
import pickle
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn, optim

import kerasish
from kerasish import callbacks, layers, optimizers
from kerasish.base.errors import NonFiniteError
from tests.support import assert_close

RNG = np.random.default_rng(0)
X, Y = (RNG.normal(size=(12, n)).astype("float32") for n in (4, 2))
NAMES = "Adadelta Adafactor Adagrad Adam AdamW Adamax ASGD NAdam RAdam RMSprop Rprop"
KINDS = {name: getattr(optim, name) for name in NAMES.split()} | {
    "SGD": partial(optim.SGD, lr=0.1),
    "dampened": partial(optim.SGD, lr=0.1, momentum=0.9, dampening=0.5),
    "nesterov": partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True, foreach=True),
    "fused": partial(optim.AdamW, lr=0.1, betas=(0.5, 0.9), amsgrad=True, fused=True),
    "primed": partial(optim.Adagrad, initial_accumulator_value=3.0),
}


class Net(kerasish.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.body = nn.Linear(4, 3)
        self.head = layers.Dense(2)

    def call(self, x):
        return self.head(self.body(x))


def net(optimizer=None, **kwargs):
    kerasish.utils.set_random_seed(0)
    model = Net(**kwargs)
    model(X)
    if optimizer:
        model.compile(optimizer(model) if optimizer is grouped else optimizer, "mse")
    return model


def grouped(model):
    head = {"params": list(model.head.parameters()), "lr": 0.01, "weight_decay": 0.5}
    return optim.AdamW([{"params": model.body.parameters()}, head], lr=0.1)


def fit(model, epochs=1, **kwargs):
    return model.fit(X, Y, batch_size=4, epochs=epochs, shuffle=False, verbose=0, **kwargs)


def by_hand(model, optimizer, epochs, scheduler=None):
    for rows in [slice(i, i + 4) for i in (0, 4, 8)] * epochs:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(X[rows]), torch.tensor(Y[rows])).backward()
        optimizer.step()
        scheduler and scheduler.step()
    return model


def assert_same(first, second, tolerance=0):
    for a, b in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


class OneCycle(callbacks.Callback):
    def on_train_begin(self, logs=None):
        theirs = self.model.optimizer.torch_optimizer
        self.scheduler = optim.lr_scheduler.OneCycleLR(theirs, [0.1, 0.02], total_steps=12)

    def on_train_batch_end(self, batch, logs=None):
        self.scheduler.step()


@pytest.mark.parametrize("kind", KINDS)
def test_a_class_gives_torchs_numbers_and_resumes_exactly(kind, tmp_path):
    model, reference = net(KINDS[kind]), net()
    fit(model)
    model.save(tmp_path / "m.keras")
    loaded = kerasish.models.load_model(tmp_path / "m.keras", custom_objects={"Net": Net})
    fit(model), fit(loaded)
    assert_same(model, by_hand(reference, KINDS[kind](reference.parameters()), 2), 1e-5)
    assert_same(model, loaded)


@pytest.mark.parametrize("way", ["keras", "weights", "checkpoint", "pickle", "deepcopy"])
@pytest.mark.parametrize("optimizer", [grouped, KINDS["dampened"]])
@pytest.mark.parametrize("epochs", [0, 1])
def test_every_way_of_saving_goes_on_exactly(way, optimizer, epochs, tmp_path):
    model, other = net(optimizer), net(optimizer)
    model.optimizer.build(model.trainable_weights)
    fit(model, epochs), fit(other, 2)
    model.optimizer.learning_rate = 0.03
    if way == "keras":
        model.save(tmp_path / "m.keras")
        other = kerasish.models.load_model(tmp_path / "m.keras", custom_objects={"Net": Net})
    elif way == "weights":
        model.save_weights(tmp_path / "m.weights.h5")
        other.load_weights(tmp_path / "m.weights.h5")
    elif way == "checkpoint":
        path = kerasish.Checkpoint(model=model).save(tmp_path / "c")
        kerasish.Checkpoint(model=other).restore(path).assert_consumed()
    else:
        other = copy.deepcopy(model) if way == "deepcopy" else pickle.loads(pickle.dumps(model))
    fit(model), fit(other)
    assert_same(model, other)


def test_another_kinds_state_is_not_taken(tmp_path):
    model, other = net(optim.Adamax), net(optim.Adam)
    fit(model)
    model.save_weights(tmp_path / "m.weights.h5")
    other.load_weights(tmp_path / "m.weights.h5")
    assert not other.optimizer.torch_optimizer.state


def test_an_instance_keeps_its_groups_its_state_and_its_scheduler():
    model, reference = net(), net()
    theirs, again = grouped(model), grouped(reference)
    by_hand(model, theirs, 1), by_hand(reference, again, 1)
    model.compile(theirs, "mse")
    fit(model, 3, callbacks=[OneCycle()])
    scheduler = optim.lr_scheduler.OneCycleLR(again, [0.1, 0.02], total_steps=12)
    assert_same(model, by_hand(reference, again, 3, scheduler), 1e-5)
    assert float(model.optimizer.learning_rate) == again.param_groups[0]["lr"]


@pytest.mark.parametrize("is_restarted", [True, False])
def test_a_backup_resumes_the_optimizer_and_its_scheduler(is_restarted, tmp_path):
    class Crash(callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            if int(self.model.optimizer.iterations) == 5 and not (tmp_path / "crashed").exists():
                (tmp_path / "crashed").touch()
                raise ZeroDivisionError

    def run(model):
        backup = callbacks.BackupAndRestore(tmp_path / "b", save_freq=2)
        fit(model, 3, callbacks=[OneCycle(), backup, Crash()])
        return model

    whole, first = net(grouped), net(grouped)
    fit(whole, 3, callbacks=[OneCycle()])
    with pytest.raises(ZeroDivisionError):
        run(first)
    assert_same(whole, run(net(grouped) if is_restarted else first))


def test_rates_are_set_in_proportion_also_through_zero():
    model, seen = net(grouped), []
    groups = model.optimizer.torch_optimizer.param_groups
    note = callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append([g["lr"] for g in groups]))
    fit(model, 3, callbacks=[callbacks.LearningRateScheduler(lambda e: [0.2, 0.0, 0.05][e]), note])
    assert_close(np.array(seen), np.array([[0.2, 0.02], [0, 0], [0.05, 0.005]]))
    fit(model, 2, callbacks=[callbacks.ReduceLROnPlateau("loss", 0.5, 1, min_delta=100)])
    assert_close(np.array([g["lr"] for g in groups]), np.array([0.025, 0.0025]))


def test_our_schedules_clipping_and_accumulation_apply():
    def options():
        rate = optimizers.schedules.ExponentialDecay(0.1, 2, 0.5)
        return {"learning_rate": rate, "global_clipnorm": 0.1, "gradient_accumulation_steps": 2}

    model = net(optimizers.TorchOptimizer(optim.SGD, **options()))
    reference = net(optimizers.SGD(**options()))
    fit(model, 2), fit(reference, 2)
    assert_same(model, reference, 1e-5)


@pytest.mark.parametrize("optimizer", [grouped, optim.AdamW])
def test_what_is_frozen_stays_whatever_its_grad(optimizer):
    model = net(optimizer)
    model.body.weight.grad = stale = torch.ones(3, 4)
    model.body.requires_grad_(False)
    before = model.body.weight.clone()
    fit(model)
    assert torch.equal(model.body.weight, before) and model.body.weight.grad is stale
    model.body.requires_grad_(True)
    fit(model)
    assert not torch.equal(model.body.weight, before)


@pytest.mark.parametrize("epochs", [0, 1])
def test_a_failed_update_changes_neither_weights_nor_state(epochs):
    model, reference = net(KINDS["dampened"]), net(KINDS["dampened"])
    fit(model, epochs)
    with pytest.raises(NonFiniteError):
        model.train_on_batch(X * np.nan, Y)
    model.optimizer.learning_rate = 1e38
    with pytest.raises(NonFiniteError):
        model.train_on_batch(X * 100, Y)
    model.optimizer.learning_rate = 0.1
    fit(model), fit(reference, epochs + 1)
    assert_same(model, reference)


def test_a_loss_scale_skips_what_overflows():
    model = net(optimizers.LossScaleOptimizer(optim.Adam, 2.0**127))
    before, reference = model.get_weights(), net(optim.Adam)
    model.train_on_batch(X, Y * 100)
    assert all(map(np.array_equal, before, model.get_weights()))
    model.optimizer.dynamic_scale.assign(1024)
    fit(model), fit(reference)
    assert_same(model, reference, 1e-6)
    mixed = net(optim.AdamW, dtype="mixed_float16")
    assert isinstance(mixed.optimizer, optimizers.LossScaleOptimizer)
    losses = fit(mixed, 3).history["loss"]
    assert losses[-1] < losses[0]


def test_jit_compile_gives_way_to_eager_steps():
    model, reference = net(), net(optim.Adam)
    model.compile(optim.Adam, "mse", jit_compile=True)
    with pytest.warns(UserWarning, match="optimizer of torch's"):
        fit(model)
    fit(reference)
    assert_same(model, reference, 1e-6)


class Counting(optim.Optimizer):
    def __init__(self, params, lr=0.1, in_group=False):
        super().__init__(params, {"lr": lr, "in_group": in_group})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                state = group if group["in_group"] else self.state[p]
                state["count"] = state.get("count", 0) + 1
                p -= group["lr"] / state["count"] * p.grad


def test_a_class_of_ones_own_comes_from_custom_objects(tmp_path):
    model, path = net(Counting), tmp_path / "m.keras"
    fit(model)
    model.save(path)
    with pytest.raises(ValueError, match="Unknown torch optimizer 'Counting'"):
        optimizers.deserialize(optimizers.serialize(model.optimizer))
    loaded = kerasish.models.load_model(path, custom_objects={"Net": Net, "Counting": Counting})
    fit(model), fit(loaded)
    assert_same(model, loaded)
    config = model.optimizer.get_config() | {"optimizer": "torch.optim.lr_scheduler"}
    with pytest.raises(ValueError, match="Unknown torch optimizer"):
        optimizers.TorchOptimizer.from_config(config)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda model: grouped(net()), "are not weights of"),
        (lambda model: optim.SGD(model.body.parameters()), "made without 2 of the weights"),
        (lambda model: optim.LBFGS, "needs no closure"),
        (lambda model: partial(Counting, in_group=True), "no file would keep"),
        (lambda model: optimizers.TorchOptimizer(optim.SGD, weight_decay=0.1), "Give it to torch"),
    ],
)
def test_refusals(make, message):
    model = net()
    with pytest.raises(ValueError, match=message):
        model.compile(make(model), "mse")
        fit(model)
    assert_same(model, net())
