"""Steps that take a loss's gradient in closed form, against the same steps through autograd."""

from unittest import mock

import numpy as np
import pytest

import kerasish
from kerasish import Input, Model, NonFiniteError, Sequential, Variable, layers, losses, ops
from kerasish.backend.selection import kernels
from kerasish.callbacks import LambdaCallback
from tests.support import floats

KINDS = {
    "sigmoid": ("sigmoid", losses.BinaryCrossentropy),
    "logits": (None, lambda: losses.BinaryCrossentropy(from_logits=True)),
    "squared": (None, losses.MeanSquaredError),
}


@pytest.fixture(autouse=True)
def on_the_cpu():
    with kerasish.device("cpu"):
        yield


def stack(kind, width=1, regularizer=None, optimizer="adam", **options):
    activation, loss = KINDS[kind]
    hidden = layers.Dense(5, "tanh", kernel_regularizer=regularizer)
    model = Sequential([Input((3,)), hidden, layers.Dense(width, activation)])
    model.compile(optimizer, loss(), **options)
    return model


def both_ways(make, *data, **arguments):
    """Checks that both end alike, and returns how many steps took the closed form."""
    runs = []
    for slope in kernels.loss_slope, lambda *operands: None:
        kerasish.utils.set_random_seed(0)
        model = make()
        with mock.patch.object(kernels, "loss_slope", side_effect=slope) as spy:
            history = model.fit(*data, verbose=0, **arguments).history
        runs.append((model.get_weights(), history["loss"], spy.call_count))
    (weights, loss, count), (plain_weights, plain_loss, _) = runs
    for ours, plain in zip(weights, plain_weights, strict=True):
        np.testing.assert_array_equal(ours, plain)
    np.testing.assert_allclose(loss, plain_loss, rtol=1e-6)
    return count


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(4))
def test_the_weights_get_the_bits_that_autograd_gives(kind, seed):
    rng = np.random.default_rng(seed)
    rows, width, batch_size = map(int, (rng.integers(20, 200), 1 + seed % 3, rng.integers(1, 9)))
    y = rng.integers(0, 2, rows) if width == 1 else rng.random((rows, width))
    count = both_ways(lambda: stack(kind, width), floats(rng, rows, 3), y, batch_size, epochs=2)
    assert count == 2 * -(-rows // batch_size)


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"regularizer": "l2"},
        lambda: {"loss_weights": 3.0},
        lambda: {"optimizer": kerasish.optimizers.SGD(loss_scale_factor=8.0)},
        lambda: {"optimizer": kerasish.optimizers.LossScaleOptimizer(kerasish.optimizers.SGD())},
    ],
)
def test_a_loss_with_more_to_it_takes_the_plain_way(rng, options):
    data = floats(rng, 9, 3), floats(rng, 9)
    assert both_ways(lambda: stack("squared", **options()), *data, 4) == 0


def test_the_logs_do_not_show_how_often_they_were_read(rng):
    x, y, histories = floats(rng, 300, 3), rng.integers(0, 2, 300), []
    for listed in [], [LambdaCallback(on_train_batch_end=lambda *arguments: None)]:
        kerasish.utils.set_random_seed(0)
        histories.append(stack("sigmoid").fit(x, y, 2, 3, 0, listed).history)
    assert histories[0] == histories[1]


def test_logits_that_are_a_weight_are_scored_as_before_the_update(rng):
    class Table(Model):
        def __init__(self):
            super().__init__()
            self.logits = Variable(np.zeros((4, 1), "float32"))
            self.compile(kerasish.optimizers.SGD(10.0), "binary_crossentropy")

        def call(self, x):
            return ops.sigmoid(self.logits)

    assert both_ways(Table, floats(rng, 8, 1), np.ones(8), 4) == 2
    history = Table().fit(floats(rng, 4, 1), np.ones(4), verbose=0).history
    assert history["loss"] == pytest.approx([np.log(2)])


def test_batches_of_different_lengths_weigh_by_their_rows(rng):
    batches = [(floats(rng, *sizes, 3), floats(rng, *sizes, 1)) for sizes in ((2, 7), (5, 1))]

    def make():
        model = Sequential([Input((None, 3)), layers.Dense(1)])
        model.compile("sgd", "mse")
        return model

    class Batches(kerasish.utils.PyDataset):
        __len__, __getitem__ = batches.__len__, batches.__getitem__

    assert both_ways(make, Batches()) == 2


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("part", [0, 1])
def test_a_nan_is_blamed_on_the_loss_and_changes_nothing(rng, kind, part):
    model, data = stack(kind), [floats(rng, 8, 3), rng.random(8)]
    data[part][2] = np.nan
    before = model.get_weights()
    with pytest.raises(NonFiniteError, match="The loss is NaN.*batch itself holds"):
        model.fit(*data, verbose=0)
    np.testing.assert_equal(model.get_weights(), before)


def test_a_loss_that_overflows_stops_training_although_its_gradient_is_finite(rng):
    model = stack("squared", optimizer=kerasish.optimizers.SGD(clipvalue=1.0))
    with pytest.raises(NonFiniteError, match="The loss is NaN or infinite"):
        model.fit(floats(rng, 8, 3), np.full(8, 1e25), verbose=0)
