"""`custom_gradient` and `define_op`."""

import numpy as np
import pytest
import torch

import kerasish
from kerasish import GradientTape, Input, Model, Variable, layers, ops
from kerasish.ops import defined
from tests.ops.kept import Alive, assert_close
from tests.ops.test_loops import each_option
from tests.support import floats


@pytest.fixture(autouse=True)
def own_operators():
    before = dict(defined.operators)
    yield
    defined.operators.clear()
    defined.operators.update(before)


def gradient(function, *values):
    variables = [Variable(value) for value in values]
    with GradientTape() as tape:
        y = function(*variables)
    return tape.gradient(y, variables)


def either_form(a, b):
    def grad(*args, upstream=None):
        if upstream is None:
            (upstream,) = args
        return upstream * b * 2, upstream * a * 3

    return a * b, grad


FORMS = {
    "upstream": lambda a, b: (a * b, lambda dy: (dy * b * 2, dy * a * 3)),
    "named upstream": lambda a, b: (a * b, lambda upstream: [upstream * b * 2, upstream * a * 3]),
    "args": lambda a, b: (
        a * b,
        lambda *xs, upstream: (upstream * xs[1] * 2, upstream * xs[0] * 3),
    ),
    "named args": lambda a, b: (a * b, lambda x, y, upstream: (upstream * y * 2, upstream * x * 3)),
    "either": either_form,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_grad(form):
    f = ops.custom_gradient(FORMS[form])
    assert_close(gradient(lambda a, b: 10 * f(a, b), [1.0, 2.0], [3.0, 4.0]), [[60, 80], [30, 60]])


def test_the_gradient_is_kerass(keras, rng):
    values, found = floats(rng, 2, 5), []
    for namespace in ops, keras.ops:
        x = torch.tensor(values, requires_grad=True)
        namespace.custom_gradient(either_form)(x[0], x[1]).square().sum().backward()
        found.append(x.grad)
    assert_close(*found)


def test_a_stable_gradient_and_its_second_derivative():
    @ops.custom_gradient
    def softplus(x):
        """Its own gradient is NaN for a large x."""
        e = ops.exp(x)
        return ops.log(1 + e), lambda upstream: upstream * (1 - 1 / (1 + e))

    assert (softplus.__name__, softplus.__doc__[:7]) == ("softplus", "Its own")
    assert_close(gradient(softplus, [100.0, 0.0]), [[1, 0.5]])
    x = Variable(0.0)
    with GradientTape() as outer:
        with GradientTape() as inner:
            y = softplus(x)
        first = inner.gradient(y, x)
    assert_close(outer.gradient(first, x), 0.25)


@pytest.mark.parametrize(
    "grad",
    [
        lambda u, v: u + 10 * v,
        lambda both: both[0] + 10 * both[1],
        lambda x, upstream: upstream[0] + 10 * upstream[1],
    ],
)
def test_an_unused_output_of_a_custom_gradient_gets_zeros(grad):
    f = ops.custom_gradient(lambda x: ((x, x * 2), grad))
    assert_close(gradient(lambda x: f(x)[1], [1.0]), [[10]])
    assert_close(gradient(lambda x: f(x)[0], [1.0]), [[1]])


def test_arguments_that_are_not_tensors():
    class Reverse(layers.Layer):
        @ops.custom_gradient
        def reverse(self, x, factor, *, shift=0):
            return x + shift, lambda upstream: -factor * upstream

        def call(self, x):
            return self.reverse(x, 3, shift=1)

    assert_close(gradient(Reverse(), [[1.0]]), [[[-3]]])
    scaled = ops.custom_gradient(lambda x, n: (x, lambda upstream: (upstream * n, None)))
    assert_close(gradient(lambda x: scaled(x, 4), [1.0]), [[4]])


def test_an_identitys_result_does_not_follow_the_variable():
    x = Variable([1.0])
    y = ops.custom_gradient(lambda x: (x, lambda upstream: upstream))(x)
    x.assign([2.0])
    assert_close(y, [1])


def define_cube():
    return ops.define_op(
        "Cube", lambda x: x.numpy() ** 3, gradient=lambda upstream, y, x: upstream * 3 * y / x
    )


def test_the_forward_pass_on_each_backend(backend):
    assert_close(define_cube()(np.array([2.0])).numpy(), [8])
    assert_close(ops.custom_gradient(either_form)(np.array([2.0]), 3).numpy(), [6])


def test_numbers_and_lists_are_inputs_as_for_any_op():
    cube = define_cube()
    assert_close([cube(2.0), cube([1, 2]), cube([[1.0, 3.0]])], [8, [1, 8], [[1, 27]]])


def test_an_operator_in_numpy_has_first_and_second_derivatives():
    cube, x = define_cube(), Variable([2.0, 3.0])
    with GradientTape() as outer:
        with GradientTape() as inner:
            y = cube(x)
        first = inner.gradient(y, x)
    assert_close([y, first, outer.gradient(first, x)], [[8, 27], [12, 27], [12, 18]])


def test_a_gradient_may_use_numpy_and_variables():
    factor = Variable(2.0, trainable=False)

    def backward(upstream, y, x):
        return torch.mul(upstream, factor).numpy() * np.cos(x.numpy())

    assert_close(gradient(ops.define_op("Sine", np.sin, backward), [0.0]), [[2]])


def test_nests_integers_settings_and_unused_outputs():
    seen = []

    def forward(pair, ids, *, power):
        return {"sum": pair[0] ** power + pair[1], "best": ops.argmax(pair[0]), "unused": pair[1]}

    def backward(upstream, output, pair, ids, *, power):
        seen.append(upstream["unused"].numpy())
        return (upstream["sum"] * power * pair[0] ** (power - 1), None), None

    f = ops.define_op("Mixed", forward, backward)
    found = gradient(lambda a, b: f([a, b], np.arange(2), power=3)["sum"], [1.0, 2.0], [0.0, 0.0])
    assert_close([found[0], seen[0]], [[3, 12], [0, 0]])
    assert found[1] is None


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda u: u, "returned 1 gradients, expected 2"),
        (lambda u: None, "returned 1 gradients, expected 2"),
        (lambda u: (u, u, u), "returned 3 gradients, expected 2"),
        (lambda u: (u, u), r"shape \(2, 3\) for input 1, expected \(3,\)"),
        (lambda u: (u[:1], u[0]), r"shape \(1, 3\) for input 0, expected \(2, 3\)"),
    ],
)
def test_a_wrong_count_or_shape_names_the_operator(backward, message):
    @ops.custom_gradient
    def shift(a, b):
        return a + b, backward

    operator = ops.define_op("shift", ops.add, lambda upstream, *_: backward(upstream))
    for f in shift, operator:
        with pytest.raises(ValueError, match=f"'shift'.*{message}"):
            gradient(f, np.ones((2, 3)), np.ones(3))


def test_a_change_in_place_of_what_grad_closes_over_is_an_error():
    @ops.custom_gradient
    def exp(x):
        y = ops.exp(x)
        return y, lambda upstream: upstream * y

    @ops.custom_gradient
    def square(x):
        return x * x, lambda upstream, x=x: upstream * 2 * x

    def residual(x):
        y = exp(x)
        y += x
        return y

    w = Variable([1.0, 2.0])
    with pytest.raises(RuntimeError, match="custom_gradient 'exp'.*inplace"):
        layers.Lambda(lambda x: exp(x).add_(x))(w * 1).sum().backward()
    y = layers.Lambda(residual)(w * 1)
    assert_close(torch.autograd.grad(y.sum(), w.value)[0], np.exp([1.0, 2.0]) + 1)
    y = square(w)
    w.assign(w + 1)
    assert_close(torch.autograd.grad(y.sum(), w.value)[0], [2, 4])  # It has a copy of a weight.
    x = w * 1
    y = square(x)
    x.add_(1)
    with pytest.raises(RuntimeError, match="custom_gradient 'square'.*inplace"):
        y.sum().backward()


def test_other_mistakes():
    with pytest.raises(LookupError, match="'Floor' has no gradient"):
        gradient(ops.define_op("Floor", ops.floor), 1.5)
    with pytest.raises(ValueError, match="return result, grad"):
        ops.custom_gradient(ops.sin)(np.ones(2))
    with pytest.raises(ValueError, match="'Nothing': got None as its result"):
        ops.define_op("Nothing", lambda x: None)(np.ones(2))
    with pytest.raises(ValueError, match="name=''"):
        ops.define_op("", ops.sin)
    with pytest.raises(TypeError, match="as gradient, expected a function"):
        ops.define_op("Sine", ops.sin, 3)
    with pytest.raises(ValueError, match="keyword 'b', where it would get no gradient"):
        gradient(lambda a, b: ops.custom_gradient(either_form)(a, b=b), 1.0, 2.0)


def test_a_weight_that_would_get_no_gradient_is_named():
    w = Variable(2.0, name="gain")
    custom = ops.custom_gradient(lambda x: (x * w, lambda upstream: upstream))
    for f in custom, ops.define_op("Gain", lambda x: x * w, lambda upstream, y, x: upstream):
        with pytest.raises(ValueError, match="reads the trainable 'gain'"):
            gradient(f, 1.0)


@each_option
def test_in_a_loop(rng, options):
    alive, start = Alive(), floats(rng, 99)
    sine = ops.define_op("Sine", ops.sin, lambda upstream, y, x: upstream * ops.cos(x))
    twice = ops.custom_gradient(lambda x: (2 * x, lambda upstream: 2 * upstream))

    def run(x):
        y = ops.fori_loop(0, 20, lambda i, h: alive(sine(twice(h))), x, **options)
        assert alive.count() <= (7 if options else 20)
        return y

    wanted = gradient(lambda x: ops.fori_loop(0, 20, lambda i, h: ops.sin(2 * h), x), start)
    assert_close(gradient(run, start), wanted)


def functional(f):
    kerasish.utils.set_random_seed(0)
    x = Input((3,))
    return Model(x, f(layers.Dense(2, bias_initializer="ones")(x)))


def test_functional_models_train_with_the_given_gradient(rng):
    x, y = floats(rng, 8, 3) / 9, floats(rng, 8, 2)

    def trained(f, rate):
        model = functional(f)
        assert model.output_shape == (None, 2)
        model.compile(kerasish.optimizers.SGD(rate), "mse")
        model.fit(x, y, epochs=2, shuffle=False, verbose=0)
        return model.get_weights()

    doubled = ops.custom_gradient(lambda h: (h**3, lambda upstream: upstream * 6 * h**2))
    wanted = trained(lambda h: h**3, 0.02)
    assert_close(trained(define_cube(), 0.02), wanted)
    assert_close(trained(doubled, 0.01), wanted)


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_a_saved_model_names_its_operator(rng, tmp_path, suffix):
    model, path, x = functional(define_cube()), tmp_path / f"m.{suffix}", floats(rng, 4, 3)
    model.save(path)
    del defined.operators["Cube"]
    with pytest.raises(ValueError, match="operator 'Cube'. Call ops.define_op"):
        kerasish.saving.load_model(path)
    define_cube()
    assert_close(kerasish.saving.load_model(path)(x), model(x))


def test_a_graph_with_a_custom_gradient_is_refused_by_name(tmp_path):
    @ops.custom_gradient
    def clipped(x):
        return x, lambda upstream: ops.clip(upstream, -1, 1)

    with pytest.raises(ValueError, match="applies clipped"):
        functional(clipped).save(tmp_path / "m.keras")
