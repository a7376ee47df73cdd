import gc
import weakref

import numpy as np
import pytest
import torch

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


def test_output_gradients_never_enlarge_the_target():
    v = Variable(np.ones((3, 1), "float32"))
    with GradientTape(persistent=True) as tape:
        y = v * 2
    with pytest.raises(ValueError, match=r"output_gradients of shape \(3,\).*shape \(3, 1\)"):
        tape.gradient(y, v, output_gradients=np.array([1.0, 0.0, 0.0]))
    assert_close(tape.gradient(y, v, output_gradients=3.0), np.full((3, 1), 6.0))


# --- Tapes and `backward()`.


@pytest.fixture
def critic():
    kerasish.utils.set_random_seed(0)
    return kerasish.Sequential([Input((3,)), layers.Dense(5, "tanh"), layers.Dense(1)])


def slope(model, x, **options):
    with GradientTape(**options) as tape:
        tape.watch(x)
        y = model(x)
    return tape.gradient(y, x)


def torchs_slope(model, x):
    x = x if x.requires_grad else x.requires_grad_()
    return torch.autograd.grad(model(x).sum(), x, create_graph=True)[0]


def grads_after(model, loss):
    model.zero_grad()
    loss.backward()
    return [torch.zeros(v.shape) if v.value.grad is None else v.value.grad for v in model.weights]


@pytest.mark.parametrize("watches", [True, False])
def test_backward_reaches_the_weights_through_a_tape(critic, watches):
    x = torch.randn(4, 3)
    for _ in range(3):
        wanted = grads_after(critic, critic(x).square().sum())
        with GradientTape(persistent=True, watch_accessed_variables=watches) as tape:
            loss = critic(x).square().sum()
        tape.gradient(loss, critic.weights)
        assert_close(grads_after(critic, loss), wanted)
        del tape
        kerasish.optimizers.SGD(0.1).apply(wanted, critic.weights)


@pytest.mark.parametrize("update", ["ours", "torch's", "ours, with the tape alive"])
def test_backward_after_an_update_is_right_or_an_error(critic, update):
    x = torch.randn(4, 3)
    wanted = grads_after(critic, critic(x).sum())
    with GradientTape() as tape:
        loss = critic(x).sum()
    if update == "ours":
        del tape
    kernel = critic.weights[2]
    kernel.value.detach().mul_(2) if update == "torch's" else kernel.assign(kernel * 2)
    if update.endswith("alive"):
        assert_close(grads_after(critic, loss), wanted)
    else:
        with pytest.raises(RuntimeError, match="inplace operation"):
            loss.backward()


LOSSES = {
    "one": lambda f, model, x: model(x).sum() + f(model, x).square().sum(),
    "two": lambda f, model, x: f(model, x).square().sum() + f(model, x * 2).abs().sum(),
    "unrolled": lambda f, model, x: model(x - f(model, x - f(model, x))).sum(),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("options", [{}, {"persistent": True}, {"watch_accessed_variables": False}])
def test_backward_differentiates_a_tapes_gradient(critic, name, options):
    z, maker = torch.randn(4, 2, requires_grad=True), layers.Dense(3)

    def outcome(f):
        z.grad = None
        found = grads_after(critic, LOSSES[name](f, critic, maker(z)))
        makers, maker.kernel.value.grad = maker.kernel.value.grad, None
        weights = [v.value for v in critic.weights[:3]]
        again = torch.autograd.grad(LOSSES[name](f, critic, maker(z)), weights)
        return [*found, z.grad, makers, *again]

    assert_close(outcome(lambda model, x: slope(model, x, **options)), outcome(torchs_slope))


def test_backward_goes_through_a_jacobian_and_the_tapes_own_result(critic):
    x = torch.randn(9, 3, requires_grad=True)
    with GradientTape() as tape:
        tape.watch(x)
        y = critic(x)
    found = grads_after(critic, y.sum() + tape.jacobian(y, x).square().sum())
    assert_close(found, grads_after(critic, LOSSES["one"](torchs_slope, critic, x)))


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_gradient_penalty_in_a_step(jit):
    class Critic(kerasish.Sequential):
        def train_step(self, x):
            loss = self(x).sum() + 10 * slope(self, x).square().sum()
            self.optimizer.apply(grads_after(self, loss), self.weights)
            return {"loss": loss}

    model = Critic([Input((2,)), layers.Dense(1, kernel_initializer="ones")])
    model.compile(kerasish.optimizers.SGD(0.01), jit_compile=jit)
    model.fit(np.ones((1, 2)), epochs=2, verbose=0)
    assert_close(model.weights[0], np.full((2, 1), 0.79 - 0.01 * (1 + 20 * 0.79)))


def test_a_later_tape_takes_a_gradient_as_a_constant():
    module, x = torch.nn.Linear(2, 1), torch.ones(1, 2)
    first = slope(module, x)
    others = [slope(module, x) for _ in range(5)]
    for g in first, others[-1]:
        with GradientTape() as tape:
            y = (g * module.weight).sum()
        assert_close(tape.gradient(y, module.weight), module.weight)


def test_an_attack_of_many_signed_steps_is_followed_by_backward(critic):
    start = torch.randn(4, 3)

    def outcome(f):
        x, momentum = start.clone(), 0
        for _ in range(12):
            g = f(critic, x)
            momentum = momentum + g / g.abs().sum()
            x = ops.clip(x + 0.1 * ops.sign(momentum), -1, 1)
        return grads_after(critic, critic(x).sum())

    assert_close(outcome(slope), outcome(lambda model, x: torchs_slope(model, x).detach()))


def test_long_loops_keep_a_few_tapes_tensors_and_refuse_older_ones(critic):
    x, kept, memory = ops.ones((4, 3)), [], []
    for _ in range(30):
        with GradientTape() as tape:
            tape.watch(x)
            hidden = critic.layers[0](x)
            loss = ops.sum(hidden**2)
        g = tape.gradient(loss, x)
        x = x + 0.1 * (g / ops.norm(g))
        kept.append(loss)
        memory += [weakref.ref(y.untyped_storage()) for y in (hidden, g)]
    gc.collect()
    assert sum(reference() is not None for reference in memory) <= 10
    with pytest.raises(RuntimeError, match="latest tapes.*stop_gradient"):
        critic(x).sum().backward()


def test_a_recording_goes_with_its_gradient(critic):
    x = ops.ones((4, 3))
    with GradientTape() as tape:
        tape.watch(x)
        hidden = critic.layers[0](x)
        loss = ops.sum(hidden**2)
    memory = weakref.ref(hidden.untyped_storage())
    del hidden
    tape.gradient(loss, x).numpy()
    assert memory() is None
    with pytest.raises(RuntimeError, match="persistent=True"):
        loss.backward()


def test_a_weights_gradient_is_a_constant_and_its_update_is_in_place(critic):
    address = critic.weights[0].value.data_ptr()
    with GradientTape() as tape:
        loss = critic(torch.ones(1, 3))
    found = tape.gradient(loss, critic.weights)
    kerasish.optimizers.SGD().apply(found, critic.weights)
    assert not any(g.requires_grad for g in found)
    assert critic.weights[0].value.data_ptr() == address
