from types import SimpleNamespace

import numpy as np
import pytest
import torch

from kerasish import Input, Sequential, callbacks, layers, ops, utils
from kerasish.base.context import context
from kerasish.debugging import Profile, profiling
from tests.support import assert_identical, floats


@pytest.fixture
def clock(monkeypatch):
    """It stands still, except when a test moves it."""
    now = [0.0]
    monkeypatch.setattr(profiling, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


class Slow(layers.Layer):
    def __init__(self, clock, forward, backward, inner=None, **kwargs):
        super().__init__(**kwargs)
        self.clock, self.times, self.inner = clock, (forward, backward), inner

    def call(self, x):
        @ops.custom_gradient
        def slow(x):
            self.clock(self.times[0])
            return x * 1, lambda *_, upstream=None: self.clock(self.times[1]) or x * 0

        return slow(x if self.inner is None else self.inner(x))


@pytest.mark.parametrize(("wait", "bottleneck"), [(7, "compute"), (50, "data")])
def test_each_second_goes_to_its_part(clock, wait, bottleneck):
    inner = Slow(clock, 1, 2, name="<inner>")
    outer = Slow(clock, 4, 8, inner, name="outer")
    model = Sequential([Input((2,)), layers.Dense(2, name="dense"), outer], name="net")
    model.compile("sgd", lambda y, p: clock(16) or ops.mean(y - p))
    batch = np.ones((3, 2), "float32"), np.ones((3, 2), "float32")
    batches = (clock(wait) or batch for _ in range(6))
    slow_callback = callbacks.LambdaCallback(on_train_batch_end=lambda *_: clock(1000))
    with Profile(skip=2) as profile:
        model.fit(
            batches, epochs=2, steps_per_epoch=3, validation_data=batch, callbacks=[slow_callback]
        )
        model.predict(batch[0])
    assert (profile.steps, profile.bottleneck, context.observers) == (4, bottleneck, ())
    assert profile.seconds == {"data": 4 * wait, "forward": 20, "backward": 40, "other": 64}
    assert profile.layers[inner] == {"calls": 4, "forward": 4, "backward": 8}
    assert profile.layers[outer] == {"calls": 4, "forward": 16, "backward": 32}
    lines = str(profile).splitlines()
    assert lines[4].split()[1:6] == ["(Slow)", "1", "4,000.000", "8,000.000", "12,000.000"]
    assert f"mostly to {bottleneck}" in str(profile)
    assert "&lt;inner&gt;" in profile._repr_html_() and "<inner>" not in profile._repr_html_()


def test_torchs_trace_has_the_labels_and_the_numbers_are_unchanged(rng):
    data, weights = (floats(rng, 64, 4), floats(rng, 64, 1)), []
    for profile in None, Profile():
        utils.set_random_seed(0)
        parts = layers.Dense(3, "relu", name="a"), layers.Dropout(0.5), layers.Dense(1, name="b")
        model = Sequential([Input((4,)), *parts], name="net")
        model.compile("adam", "mse")
        if profile is None:
            model.fit(*data, verbose=0)
        else:
            with torch.profiler.profile() as trace, profile:
                model.fit(*data, verbose=0)
        weights.append(model.get_weights())
    assert_identical(*weights)
    labels = {"net/a forward", "net/a backward", "net/b backward", "data", "train_step"}
    events = trace.events()
    assert labels <= {event.name for event in events}
    products = [x for x in events if x.name == "aten::mm" and "Backward" in x.cpu_parent.name]
    spans = [x.time_range for x in events if x.name in ("net/a backward", "net/b backward")]
    assert products
    for x in products:
        assert any(span.start <= x.time_range.start <= span.end for span in spans)


def test_a_failed_fit_leaves_nothing_open():
    model = Sequential([Input((1,)), layers.Dense(1)])
    model.compile("sgd", "mse")
    with pytest.raises(FloatingPointError), Profile() as profile:
        model.fit(np.ones((2, 1)), np.array([1, np.nan]), batch_size=1, shuffle=False, verbose=0)
    assert not (profile._open or context.observers or profile.bottleneck)
    assert "no steps yet" in str(profile) and profile._repr_html_() is None
