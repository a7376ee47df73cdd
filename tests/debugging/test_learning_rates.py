import pickle

import numpy as np
import pytest
import torch

import kerasish
from kerasish import GradientTape, Input, Model, Sequential, layers, ops, optimizers
from kerasish.debugging import find_learning_rate
from kerasish.tensors import rng as generators
from tests.support import assert_close, assert_identical, floats


def line(optimizer="sgd", loss="mse"):
    model = Sequential([Input((4,)), layers.Dense(1, use_bias=False)])
    model.compile(optimizer, loss)
    return model


def test_the_losses_are_those_of_gradient_descent_and_the_plot_shows_them(rng):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    x, model = floats(rng, 32, 4), line()
    y, w = x.sum(1, keepdims=True) + 0.3 * floats(rng, 32, 1), model.get_weights()[0]
    sweep, expected = find_learning_rate(model, x, y, stop=1000), []
    for rate in np.geomspace(1e-6, 1000, 100)[: len(sweep.rates)]:
        expected.append(np.mean((x @ w - y) ** 2))
        w = w - rate * 2 * x.T @ (x @ w - y) / 32
    assert_close(np.array(sweep.losses[:-2]), expected[:-2], 1e-3)
    limit = 2 / np.linalg.eigvalsh(2 * x.T @ x / 32).max()  # Above it, descent diverges.
    assert limit / 20 < sweep.suggestion < limit < sweep.rates[-1] < 1000
    (axes,) = sweep.figure.axes
    assert axes.get_xscale() == "log" and list(axes.lines[1].get_ydata()) == sweep.smoothed
    assert axes.lines[2].get_xdata()[0] == sweep.suggestion
    pyplot.close(sweep.figure)


def test_a_loss_that_never_falls_gets_no_suggestion(rng):
    data = floats(rng, 320, 4), floats(rng, 320, 1)
    assert find_learning_rate(line(), *data, start=1e-12, stop=1e-9, plot=False).suggestion is None


class Busy(Model):
    """It changes every kind of state."""

    def __init__(self):
        super().__init__()
        self.body = Sequential(
            [layers.Dense(5), layers.BatchNormalization(), layers.Dropout(0.3, seed=3)]
        )
        self.head = torch.nn.Sequential(
            torch.nn.BatchNorm1d(5), torch.nn.Dropout(0.2), torch.nn.Linear(5, 1)
        )
        self.noise, self.seen, self.fails_at = np.random.default_rng(0), [], None

    def call(self, x, training=False):
        if training:
            self.seen.append(len(x))
            if len(self.seen) == self.fails_at:
                raise KeyboardInterrupt
            x = x + float(self.noise.normal() + np.random.normal()) / 10
        return self.head(self.body(x))


OPTIMIZERS = {
    "adam": lambda: optimizers.Adam(use_ema=True, gradient_accumulation_steps=2),
    "schedule": lambda: optimizers.SGD(optimizers.schedules.CosineDecay(0.01, 20), momentum=0.9),
    "scaled": lambda: optimizers.LossScaleOptimizer(optimizers.RMSprop(), dynamic_growth_steps=3),
    "torch": lambda: torch.optim.AdamW,
}


def state_of(model):
    variables = [*model.weights, *model.optimizer.variables]
    variables += [v for metric in model.metrics for v in metric.variables]
    facts = model.optimizer.built, model.optimizer.get_config(), list(model.seen)
    return [v.numpy() for v in variables], repr(facts), pickle.dumps(generators.global_state())


@pytest.mark.parametrize("ending", ["untrained", "diverges", "interrupted"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_everything_is_left_as_it_was(rng, name, ending):
    data, results = (floats(rng, 64, 4), floats(rng, 64, 1)), []
    for sweeps in False, True:
        kerasish.utils.set_random_seed(1)
        model = Busy()
        model(data[0])
        model.compile(OPTIMIZERS[name](), "mse", metrics=["mae"])
        if ending != "untrained":
            model.fit(*data, verbose=0)
        before = state_of(model)
        if sweeps and ending == "interrupted":
            model.fails_at = 7
            with pytest.raises(KeyboardInterrupt):
                find_learning_rate(model, *data, steps=20, plot=False)
            model.fails_at = None
        elif sweeps:
            stop = 1e30 if ending == "diverges" else 1e-2
            sweep = find_learning_rate(model, *data, stop=stop, steps=20, plot=False)
            assert (len(sweep.rates) < 20) == (ending == "diverges")
        after = state_of(model)
        assert_identical(after[0], before[0])
        assert after[1:] == before[1:]
        results.append((model.fit(*data, epochs=2, verbose=0).history, state_of(model)))
    assert results[0][0] == results[1][0]
    assert_identical(results[0][1][0], results[1][1][0])


def test_batches_are_repeated(rng):
    x = floats(rng, 64, 4)
    dataset = kerasish.data.Dataset.from_tensor_slices((x, x.sum(1))).batch(16)
    sweep = find_learning_rate(line(), dataset, stop=0.1, steps=30, plot=False)
    assert len(sweep.losses) == 30 and 0.005 < sweep.suggestion <= 0.01


def test_mistakes(rng):
    class Elsewhere(Sequential):
        def train_step(self, data):
            with GradientTape() as tape:
                loss = ops.mean(self(data[0]) ** 2)
            self.other.apply(tape.gradient(loss, self.weights), self.weights)
            return {"loss": loss}

    x, y = floats(rng, 8, 4), floats(rng, 8, 1)
    elsewhere, unbuilt = Elsewhere([Input((4,)), layers.Dense(1)]), Sequential([layers.Dense(1)])
    elsewhere.other, before = optimizers.Adam(), elsewhere.get_weights()
    elsewhere.compile("sgd")
    unbuilt.compile("sgd", "mse")
    for model, options, message in [
        (elsewhere, {}, "does not use model.optimizer"),
        (unbuilt, {}, "not built"),
        (line(), {"start": 1, "stop": 0.1}, "start < stop"),
        (line(), {"steps": 5}, "steps"),
        (line(), {"sample_weight": np.full(8, np.nan)}, "NaN|sample_weight"),
    ]:
        with pytest.raises(ValueError, match=message):
            find_learning_rate(model, x, y, plot=False, **options)
    assert_identical(elsewhere.get_weights(), before)
    assert not elsewhere.other.built
