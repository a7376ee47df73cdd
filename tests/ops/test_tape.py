from contextlib import nullcontext

import numpy as np
import pytest

import kerasish
from kerasish import GradientTape, Input, Model, Variable, layers, ops
from tests.support import assert_close, floats, using_backend


def test_gradients_equal_finite_differences(rng):
    x = Input((6, 6, 1), dtype="float64")
    h = layers.Conv2D(2, 3, activation="tanh", dtype="float64")(x)
    h = layers.MaxPooling2D(dtype="float64")(layers.BatchNormalization(dtype="float64")(h))
    model = Model(
        x, layers.Dense(2, "softmax", dtype="float64")(layers.Flatten(dtype="float64")(h))
    )
    data = rng.standard_normal((3, 6, 6, 1))

    def loss():
        return ops.sum(model(data, training=True)[:, 0] ** 2)

    with GradientTape() as tape:
        value = loss()
    for variable, gradient in zip(
        model.trainable_weights, tape.gradient(value, model.trainable_weights), strict=True
    ):
        start, direction, sides = variable.numpy(), rng.standard_normal(variable.shape), []
        for step in 1e-6, -1e-6, 0:
            variable.assign(start + step * direction)
            sides.append(float(loss()))
        assert_close((gradient.numpy() * direction).sum(), (sides[0] - sides[1]) / 2e-6, 1e-6)


def test_what_is_watched():
    on, off, watched = Variable(2.0), Variable(3.0, trainable=False), Variable(4.0, trainable=False)
    x, unused = ops.convert_to_tensor([1.0, 5.0]), Variable(1.0)
    with GradientTape() as tape:
        tape.watch([x, watched])
        y = on * off * watched * x
    found = tape.gradient(y, {"on": on, "off": off, "watched": watched, "x": x, "unused": unused})
    assert found["off"] is None and found["unused"] is None
    assert_close(
        [found["on"], found["watched"], found["x"].numpy()], [72.0, 36.0, np.array([24, 24])]
    )

    with GradientTape(watch_accessed_variables=False) as tape:
        y = on * x
    assert tape.gradient(y, [on, x]) == [None, None]


def test_a_frozen_layers_variables_are_still_watched():
    layer = layers.Dense(1, trainable=False)
    with GradientTape() as tape:
        y = layer(np.ones((3, 1)))
    assert_close(tape.gradient(y, layer.bias), [3])


def test_what_is_computed_outside_the_tape_is_a_constant():
    v = Variable(3.0)
    target = v * 2
    with GradientTape(persistent=True) as tape:
        loss = (v - target) ** 2
        with tape.stop_recording():
            unrecorded = v * v
        total = loss + unrecorded
    assert_close(tape.gradient(total, v), -6.0)
    assert tape.gradient(loss * 2, v) is None


def test_an_intermediate_result_is_a_source():
    x = Input((2,))
    hidden = layers.Dense(2)(x)
    model = Model(x, [hidden, layers.Dense(1, kernel_initializer="ones")(hidden)])
    with GradientTape() as tape:
        features, y = model(np.ones((1, 2)))
    assert_close(tape.gradient(y, features).numpy(), [[1, 1]])


def test_second_derivatives():
    v, x = Variable(3.0), ops.convert_to_tensor(2.0)
    with GradientTape() as outer:
        outer.watch(x)
        with GradientTape() as inner:
            inner.watch(x)
            y = v**2 * x**3
        dv, dx = inner.gradient(y, [v, x])
    assert_close([dv, dx], [48.0, 108.0])
    assert_close(outer.gradient(dx, [v, x]), [72.0, 108.0])


def test_a_tape_gives_gradients_once_unless_persistent():
    v = Variable(3.0)
    with GradientTape() as once, GradientTape(persistent=True) as many:
        y = v * v
    assert_close(
        [once.gradient(y, v), many.gradient(y, v), many.gradient(y, v, ops.ones(()) * 2)],
        [6.0, 6.0, 12.0],
    )
    with pytest.raises(RuntimeError, match="persistent=True"):
        once.gradient(y, v)


def test_a_recording_outlives_an_update():
    a, b = Variable(2.0), Variable(5.0)
    with GradientTape() as first, GradientTape() as second:
        y = a * b
    kerasish.optimizers.Adam(1.0).apply(first.gradient(y, [a]), [a])
    assert_close([a, second.gradient(y, b)], [1.0, 2.0])


def test_a_hand_written_loop_learns_in_either_style(rng):
    x = floats(rng, 64, 3)
    y = x @ np.array([[1.0], [2.0], [3.0]])
    for style in "tape", "torch":
        model, optimizer = kerasish.Sequential([layers.Dense(1)]), kerasish.optimizers.SGD(0.2)
        for _ in range(60):
            if style == "tape":
                with GradientTape() as tape:
                    loss = ops.mean((model(x) - y) ** 2)
                gradients = tape.gradient(loss, model.trainable_weights)
            else:
                model.zero_grad()
                kerasish.losses.MeanSquaredError()(y, model(x)).backward()
                gradients = [v.value.grad for v in model.trainable_weights]
            optimizer.apply_gradients(zip(gradients, model.trainable_weights, strict=True))
        assert_close(model.weights[0], [[1], [2], [3]], 1e-3)


def test_clear_errors():
    with GradientTape() as tape, pytest.raises(ValueError, match="convert_to_tensor"):
        tape.watch(1.0)
    with (
        using_backend("numpy"),
        pytest.raises(NotImplementedError, match="use torch"),
        GradientTape(),
    ):
        pass


def test_what_was_computed_outside_from_a_watched_tensor_is_a_constant():
    x = ops.convert_to_tensor(3.0)
    with GradientTape() as first:
        first.watch(x)
    square = x * x
    with GradientTape(persistent=True) as tape:
        tape.watch([x, square])
        cube, double = square * x, square * 2
    assert [float(g) for g in tape.gradient(cube, [x, square])] == [9, 3]
    assert tape.gradient(double, x) is None


def test_stop_recording_leaves_other_tapes_recording():
    v = Variable(2.0)
    with GradientTape() as outer, GradientTape() as inner:
        same = v * 1
        with inner.stop_recording():
            square = same * v
        cube = square * v
    assert float(inner.gradient(cube, v)) == 4
    assert float(outer.gradient(cube, v)) == 12


def test_fit_differentiates_a_gradient_taken_inside_call():
    class Slope(Model):
        def __init__(self):
            super().__init__()
            self.a = Variable(1.0)

        def call(self, x):
            with GradientTape() as tape:
                tape.watch(x)
                u = self.a * x**2
            return tape.gradient(u, x)

    model, x = Slope(), np.full((4, 1), 3.0)
    model.compile(kerasish.optimizers.SGD(0.01), "mse")
    model.fit(x, x * 0, verbose=0)
    assert_close(model.a.numpy(), 1 - 0.01 * 72)  # The loss is (6a)^2.
    assert_close(model.predict(x, verbose=0), x * 2 * 0.28)


def test_jacobians(rng):
    x, w = floats(rng, 3, 2), floats(rng, 2, 4)
    inputs, kernel, unused = ops.convert_to_tensor(x), Variable(w), Variable(1.0)
    with GradientTape() as one, GradientTape() as other:
        other.watch(inputs)
        y = inputs @ kernel
    by_kernel, by_unused = one.jacobian(y, [kernel, unused])
    assert_close(by_kernel, np.einsum("bi,oj->boij", x, np.eye(4)))
    assert by_unused is None
    assert_close(other.batch_jacobian(y, inputs), np.broadcast_to(w.T, (3, 4, 2)))
    with pytest.raises(RuntimeError, match="persistent"):
        one.gradient(y, kernel)


def test_a_result_of_what_only_an_earlier_tape_watched_has_no_gradient():
    x, w = ops.ones(2), Variable(2.0)
    with GradientTape() as earlier:
        earlier.watch(x)
    with GradientTape(persistent=True) as tape:
        unwatched, from_weight = x * 3, x * w
        y = unwatched * from_weight
    assert tape.gradient(y, unwatched) is None
    assert_close(tape.gradient(y, from_weight), [3, 3])


def test_a_variable_may_be_the_target():
    w, other, frozen = Variable([1.0, 2.0]), Variable(1.0), Variable(1.0, trainable=False)
    with GradientTape(persistent=True) as tape:
        pass
    assert_close(tape.gradient(w, w), [1, 1])
    assert tape.gradient(w, other) is None
    assert tape.gradient(frozen, frozen) is None


@pytest.mark.parametrize("is_penalty", [True, False])
def test_backward_through_a_tapes_gradient_warns_in_a_step(is_penalty):
    class Critic(kerasish.Sequential):
        def train_step(self, x):
            with GradientTape() as tape:
                tape.watch(x)
                y = self(x)
            slope = tape.gradient(y, x)
            loss = self(x) + ops.sum(slope**2) if is_penalty else self(x + ops.sign(slope))
            loss.mean().backward()
            return {"loss": loss.mean()}

    model = Critic([kerasish.layers.Dense(1)])
    model.compile("sgd")
    with pytest.warns(UserWarning, match="second tape") if is_penalty else nullcontext():
        model.fit(np.ones((2, 3)), verbose=0)
    assert model.weights[0].value.grad is not None


def test_output_gradients_never_enlarge_the_target():
    v = Variable(np.ones((3, 1), "float32"))
    with GradientTape(persistent=True) as tape:
        y = v * 2
    with pytest.raises(ValueError, match=r"output_gradients of shape \(3,\).*shape \(3, 1\)"):
        tape.gradient(y, v, output_gradients=np.array([1.0, 0.0, 0.0]))
    assert_close(tape.gradient(y, v, output_gradients=3.0), np.full((3, 1), 6.0))
