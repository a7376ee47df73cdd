import json

import numpy as np
import pytest

import kerasish
from kerasish import Variable, optimizers
from kerasish.optimizers import schedules
from tests.optimizers.test_optimizers import small_model
from tests.support import assert_close, floats, to_array

CASES = [
    ("ExponentialDecay", (0.1, 4, 0.5)),
    ("ExponentialDecay", (0.1, 4, 0.5, True)),
    ("InverseTimeDecay", (0.1, 3, 2.0)),
    ("InverseTimeDecay", (0.1, 3, 2.0, True)),
    ("PiecewiseConstantDecay", ([2, 7], [0.1, 0.05, 0.01])),
    ("PolynomialDecay", (0.1, 6)),
    ("PolynomialDecay", (0.1, 6, 0.02, 0.5, True)),
    ("CosineDecay", (0.1, 9)),
    ("CosineDecay", (0.0, 9, 0.2, "mine", 0.1, 4)),
    ("CosineDecay", (0.0, 9, 0.2, "mine", 0.1)),
    ("CosineDecayRestarts", (0.1, 3)),
    ("CosineDecayRestarts", (0.1, 4, 1.0, 0.5, 0.1)),
    ("CosineDecayRestarts", (0.1, 5, 1.5, 0.8)),
]


def test_every_schedule_is_enrolled():
    rest = {"LearningRateSchedule", "serialize", "deserialize"}
    assert set(schedules.__all__) == {name for name, _ in CASES} | rest


@pytest.mark.parametrize(("name", "arguments"), CASES)
def test_rates_and_configs_equal_keras(keras, backend, name, arguments):
    ours, theirs = (getattr(m, name)(*arguments) for m in (schedules, keras.optimizers.schedules))
    expected = np.array([to_array(theirs(step)) for step in range(24)])
    assert_close(ours(np.arange(24)), expected, 1e-6)
    assert_close(ours(5), expected[5], 1e-6)
    config = json.loads(json.dumps(schedules.serialize(ours)))
    assert config == keras.optimizers.schedules.serialize(theirs)
    assert_close(schedules.deserialize(config)(Variable(7)), expected[7], 1e-6)


def test_a_restart_comes_on_its_very_step():
    starts = 10 * (3 ** np.arange(12) - 1) // 2
    assert_close(schedules.CosineDecayRestarts(1.0, 10, 3.0)(starts), np.ones(12))


@pytest.mark.parametrize("kind", ["built in", "subclass", "own"])
def test_fit_follows_a_schedule_as_keras_does(keras, rng, kind):
    x, y = floats(rng, 20, 3), floats(rng, 20, 2)

    def run(library):
        module, ops = library.optimizers.schedules, library.ops

        class Halved(module.CosineDecay):
            def __call__(self, step):
                return super().__call__(step) / 2

        class Falling(module.LearningRateSchedule):
            def __call__(self, step):
                return 0.1 * ops.rsqrt(ops.cast(step + 1, "float32"))

        cls = {"built in": module.CosineDecay, "subclass": Halved}.get(kind)
        model = small_model(library, library.optimizers.Adam(cls(0.1, 12) if cls else Falling()))
        model.fit(x, y, batch_size=4, epochs=2, shuffle=False, verbose=0)
        return [*model.weights, model.optimizer.learning_rate]

    assert_close(run(kerasish), run(keras), 1e-4)


def test_a_rate_that_is_nan_changes_no_weight():
    weight = Variable(1.0)
    with pytest.raises(ValueError, match="learning_rate=nan"):
        optimizers.SGD(lambda: float("nan")).apply([1.0], [weight])
    assert float(weight) == 1


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="decay_steps=0, expected a positive number"):
        schedules.ExponentialDecay(0.1, 0, 0.5)
    with pytest.raises(ValueError, match="expected 2 values"):
        schedules.PiecewiseConstantDecay([5], [0.1])
    with pytest.raises(ValueError, match="rising order"):
        schedules.PiecewiseConstantDecay([5, 2], [0.1, 0.2, 0.3])
    with pytest.raises(ValueError, match="without a warmup_target"):
        schedules.CosineDecay(0.1, 10, warmup_steps=5)


def test_a_saved_warm_up_without_a_target_stays_without_effect(keras):
    theirs = keras.optimizers.schedules.CosineDecay(0.1, 10, warmup_steps=5)
    ours = schedules.CosineDecay.from_config(theirs.get_config())
    assert [float(ours(i)) for i in (2, 7)] == pytest.approx([float(theirs(i)) for i in (2, 7)])
