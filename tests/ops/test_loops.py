"""Loops and choices: their values against Keras, and their gradients against finite differences."""

import collections
import random

import numpy as np
import pytest
import torch

import kerasish
from kerasish import GradientTape, Input, Model, Variable, layers, ops
from kerasish.base import nest
from tests.support import assert_close, floats, to_array

OPTIONS = [{}, {"swap_memory": True}, {"recompute": True}, {"swap_memory": True, "recompute": True}]
each_option = pytest.mark.parametrize("options", OPTIONS, ids="+".join)
XS = np.arange(12, dtype="float32").reshape(4, 3)

PROGRAMS = {
    "while": lambda o: o.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x * 2), [0, XS]),
    "one variable": lambda o: o.while_loop(lambda x: x < 9, lambda x: x * 2, 1.0),
    "one in a tuple": lambda o: o.while_loop(lambda x: x < 9, lambda x: x * 2, (1,)),
    "a tuple for one": lambda o: o.while_loop(lambda x: x < 9, lambda x: (x * 2,), 1),
    "limited": lambda o: o.while_loop(lambda x: True, lambda x: x + 1, 0, maximum_iterations=5),
    "limit of 0": lambda o: o.while_loop(lambda x: True, lambda x: x + 1, 0, maximum_iterations=0),
    "nested variables": lambda o: o.while_loop(
        lambda d, p: d["i"] < 2,
        lambda d, p: ({"x": d["x"] + p[0], "i": d["i"] + 1}, [p[1], p[0]]),
        ({"i": 0, "x": XS}, [XS, -XS * 3]),
    ),
    "growing": lambda o: o.while_loop(
        lambda x: x.shape[0] < 9, lambda x: o.concatenate([x, x + 1]), XS
    ),
    "fori": lambda o: o.fori_loop(2, 5, lambda i, x: x * i, o.convert_to_tensor(XS)),
    "scan": lambda o: o.scan(lambda c, x: (c + x, c * x), XS[1], XS),
    "reverse": lambda o: o.scan(lambda c, x: (c + x, c * x), XS[1], XS, reverse=True, unroll=2),
    "length": lambda o: o.scan(lambda c, _: (c * 2, c), 1.0, length=3),
    "scan of nests": lambda o: o.scan(
        lambda c, x: ((c[1], c[0] + x["a"]), {"y": x["b"] * c[0]}),
        (XS[0], XS[1]),
        {"a": XS, "b": -XS},
    ),
    "map": lambda o: o.map(lambda x: {"sum": o.sum(x), "twice": x * 2}, XS),
    "switch": lambda o: [
        o.switch(i, [o.add, o.subtract, o.multiply], XS, XS) for i in range(-1, 5)
    ],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_structures_and_dtypes_are_kerass(keras, backend, name):
    found, wanted = PROGRAMS[name](ops), PROGRAMS[name](keras.ops)
    assert nest.paths(found) == nest.paths(wanted)
    assert isinstance(found, tuple) == isinstance(wanted, tuple)
    for x, y in zip(nest.flatten(found), map(to_array, nest.flatten(wanted)), strict=True):
        assert_close(x.numpy(), y)
        assert x.numpy().dtype == y.dtype


def test_a_scan_over_no_rows_gives_empty_ys_and_changes_nothing(backend):
    count = Variable(0.0, trainable=False)

    def f(carry, x):
        count.assign_add(1)
        return carry + x, (ops.outer(x, x), None)

    carry, (ys, nothing) = ops.scan(f, XS[1], XS[:0])
    assert_close(carry, XS[1])
    assert (ys.numpy().shape, nothing, count.numpy()) == ((0, 3, 3), None, 0)


def test_named_tuples_and_leaves_that_are_not_tensors_pass_through(backend):
    State = collections.namedtuple("State", "i note")
    result = ops.while_loop(lambda i, _: i < 2, lambda i, note: (i + 1, note), State(0, "kept"))
    assert (result.i, result.note) == (2, "kept")


def test_a_python_number_takes_its_variables_dtype():
    start = ops.zeros((), "float64")
    assert ops.dtype(ops.fori_loop(0, 2, lambda i, x: 1, start)) == "float64"


def test_adding_in_place_inside_a_layer_reaches_nothing_else():
    def count(x):
        zero = ops.zeros(())

        def body(i, total):
            i += 1
            total += 10
            return i, total

        return x + ops.stack([zero, *ops.while_loop(lambda i, _: i < 3, body, (zero, zero))])

    assert_close(layers.Lambda(count)(np.zeros((1, 3))), [[0, 3, 30]])


@each_option
def test_a_scans_ys_stay_as_they_were_when_its_carry_changes_in_place(options):
    def add(total, row):
        total += row
        return total, total

    def fill(table, i):
        table[i] = 1
        return table, table[:2]

    running = layers.Lambda(lambda x: ops.scan(add, x[0] * 0, x, **options)[1])
    assert_close(running(XS), XS.cumsum(0))
    assert_close(ops.scan(fill, ops.zeros((4,)), np.arange(4), **options)[1], np.tri(4, 2))


def run_while(body, start):
    return ops.while_loop(lambda *_: True, body, start, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: run_while(lambda i, total: (i, total + 0.5), (0, 0)),
            r"dtype of loop_vars\[1\] \(total\): got float32, expected int32",
        ),
        (
            lambda: run_while(lambda i, s: (i, {"h": s["h"] > 0}), (0, {"h": 1.0})),
            r"dtype of loop_vars\[1\] \(s\)\['h'\]: got bool",
        ),
        (
            lambda: run_while(lambda i, s: (i, {"c": s["h"]}), (0, {"h": 1.0})),
            r"structure of loop_vars\[1\] \(s\): got \{'c': tensor\}, expected \{'h': tensor\}",
        ),
        (lambda: run_while(lambda i, h: (i, None), (0, 1.0)), r"structure of .*\(h\): got None"),
        (lambda: run_while(lambda i, h: (i, 1.0), (0, None)), r"\(h\): got tensor, expected None"),
        (lambda: run_while(lambda i, h: (i,), (0, 1.0)), r"1 values, expected .*\(i\).*\(h\)"),
        (lambda: run_while(lambda i, h: None, (0, 1.0)), "returned no tuple"),
        (lambda: run_while(lambda h: (h, h), 1.0), r"2 values, expected .*\(h\)"),
        (lambda: ops.while_loop(lambda x: x > 0, abs, XS), r"cond\(\) of shape \(4, 3\)"),
        (lambda: ops.while_loop(lambda x: None, abs, XS), r"cond\(\)=None"),
        (lambda: ops.while_loop(bool, abs, 1, -1), "maximum_iterations=-1"),
        (lambda: ops.while_loop(bool, abs, 1, 2.5), "expected an integer"),
        (lambda: ops.while_loop(bool, abs, 0, recompute="yes"), "recompute='yes'"),
        (lambda: ops.fori_loop(0, 2, lambda i, x: x / 2, 1), "dtype of init_val: got float32"),
        (lambda: ops.scan(lambda c, x: (c + x, x), 0, XS), "dtype of carry: got float32"),
        (lambda: ops.scan(lambda c, x: c + x, 0.0, XS), "expected a pair"),
        (lambda: ops.scan(lambda c, x: (c, x), 0.0), "one number of rows"),
        (lambda: ops.scan(lambda c, x: (c, x), 0.0, XS, length=3), "length=3"),
        (lambda: ops.map(sum, (XS, XS[:2])), r"\(4, 3\), \(2, 3\)"),
        (lambda: ops.map(abs, [1.0, 2.0]), "A list is a nest"),
        (lambda: ops.map(lambda n: ops.ones((int(n),)), np.array([1, 2])), "expected one shape"),
        (lambda: ops.switch(0, []), "at least one function"),
        (lambda: ops.switch(0.5, [abs], 1), "expected an integer"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_result_in_place_of_a_function_is_refused():
    with pytest.raises(TypeError, match="as false_fn, expected a function"):
        ops.cond(True, lambda: XS, XS)


def test_a_branch_not_taken_adds_no_nan():
    x = Variable([-1.0, 4.0])
    with GradientTape() as tape:
        y = ops.map(lambda v: ops.cond(v > 0, lambda: ops.sqrt(v), lambda: 3 * v), x)
        z = ops.switch(1, [lambda v: ops.log(v) / 0, ops.square], x)
    assert_close(tape.gradient([y, z], x), [3 - 2, 0.25 + 8])


@each_option
@pytest.mark.parametrize("count", [0, 1, 5])
def test_the_gradient_for_no_iterations_and_for_a_constant_start(options, count):
    w, x = Variable(2.0), Variable(3.0)
    with GradientTape() as tape:
        from_variable = ops.fori_loop(0, count, lambda i, h: h * w, x, **options)
        from_constant = ops.fori_loop(0, count, lambda i, h: h * w, 1.0, **options)
    gradients = tape.gradient([from_variable, from_constant], [x, w], unconnected_gradients="zero")
    assert_close(gradients, [2**count, 4 * count * 2.0 ** (count - 1)])


def random_program(rng, depth, weights, options):
    """A function of the state and of a value from an enclosing loop."""
    kinds = ["while", "fori", "scan", "map", "cond", "switch", "stack", "both"]
    kind = rng.choice(kinds) if depth else "plain"
    w, count, level = rng.choice(weights), rng.randint(0, 4), rng.uniform(-0.2, 0.2)
    if kind == "plain":
        return rng.choice(
            [
                lambda h, outer: ops.tanh(h @ w + outer),
                lambda h, outer: ops.sin(h * outer) + h @ ops.transpose(w),
                lambda h, outer: h * ops.sigmoid(h @ (w * w)) + 0.1,
            ]
        )
    a, b = (random_program(rng, depth - 1, weights, options) for _ in range(2))
    chosen, backwards = rng.choice(options), rng.random() < 0.5

    def run_while(h, outer):
        def body(i, state):
            return i + 1, {"h": a(state["h"], h), "sum": state["sum"] + state["h"] * outer}

        def goes_on(i, state):
            return (i < 2) | (ops.mean(state["h"]) > level)

        state = ops.while_loop(goes_on, body, (0, {"h": h, "sum": 0 * h}), count, **chosen)[1]
        return state["h"] + state["sum"] / 4

    def run_scan(h, outer):
        xs = ops.stack([h, outer, h * outer])[: min(count, 3)]
        h, ys = ops.scan(lambda c, x: (a(c, x), c * x), h, xs, reverse=backwards, **chosen)
        return h + ops.sum(ys, 0) / 3

    def run_stack(h, outer):
        stack = ops.Stack(dtype="float64")
        h = ops.fori_loop(0, count, lambda i, h: a(stack.push(h, backwards), outer), h, **chosen)
        return ops.fori_loop(0, count, lambda i, h: ops.tanh(h + stack.pop()), h, **chosen)

    return {
        "while": run_while,
        "scan": run_scan,
        "stack": run_stack,
        "fori": lambda h, outer: ops.fori_loop(
            0, count, lambda i, x: a(x, h / (i + 1)), h, **chosen
        ),
        "map": lambda h, outer: ops.mean(
            ops.map(lambda x: a(x, h), ops.stack([h, outer, -h]), **chosen), 0
        ),
        "cond": lambda h, outer: ops.cond(
            ops.mean(h) > level, lambda: a(h, outer), lambda: b(outer, h)
        ),
        "switch": lambda h, outer: ops.switch(ops.argmax(h[0, :3]), [a, b], h, outer),
        "both": lambda h, outer: b(a(h, outer), h),
    }[kind]


@pytest.mark.parametrize("seed", range(30))
def test_gradients_of_random_nests_are_finite_differences(seed):
    rng = np.random.default_rng(seed)
    values = [0.4 * rng.normal(size=(6, 6)) for _ in range(4)]
    variables = [Variable(value, dtype="float64") for value in values]
    probe = ops.convert_to_tensor(rng.normal(size=(6, 6)), "float64")

    def loss(options):
        program = random_program(random.Random(seed), 3, variables[:2], options)
        return ops.sum(program(variables[2] * 1, variables[3] * 1) * probe)

    def gradients(options):
        with GradientTape() as tape:
            y = loss(options)
        return [g.numpy() for g in tape.gradient(y, variables, unconnected_gradients="zero")]

    plain = gradients([{}] * 4)
    assert any(g.any() for g in plain)
    assert_close(gradients(OPTIONS), plain, 1e-10)
    assert_close(gradients([OPTIONS[3]] * 4), plain, 1e-10)
    for variable, value, gradient in zip(variables, values, plain, strict=True):
        direction, ends = rng.normal(size=value.shape), []
        for step in 1e-6, -1e-6, 0:
            variable.assign(value + step * direction)
            with torch.no_grad():
                ends += [float(loss([{}] * 4))] if step else []
        assert (ends[0] - ends[1]) / 2e-6 == pytest.approx((gradient * direction).sum(), 1e-5, 1e-6)


def test_a_fixed_count_unrolls_over_symbolic_tensors():
    x, dense = Input((3,)), layers.Dense(3, "tanh")
    model = Model(x, ops.fori_loop(0, 3, lambda i, h: dense(h) + x, x))
    assert model.weights == dense.weights
    assert_close(model(XS), dense(dense(dense(XS) + XS) + XS) + XS)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: ops.while_loop(lambda h: ops.sum(h) < 9, lambda h: h * 2, x),
        lambda x: ops.while_loop(lambda h: ops.sum(h) < 9, lambda h: h + x, XS[0]),
        lambda x: ops.fori_loop(0, 3, lambda i, h: h * 2, x, recompute=True),
        lambda x: ops.fori_loop(0, 3, lambda i, h: h + x, XS[0], recompute=True),
        lambda x: ops.map(ops.tanh, x),
        lambda x: ops.switch(ops.argmax(x), [ops.tanh], x),
        lambda x: ops.Stack().push(x),
    ],
)
def test_what_needs_a_symbolic_tensors_values_points_to_a_layer(use):
    with pytest.raises(TypeError, match="symbolic.*Lambda"):
        use(Input((3,)))


def test_a_loop_in_a_layer_works_in_a_functional_model(rng):
    def halve(x):
        return ops.while_loop(lambda h: ops.max(h) > 1, lambda h: h / 2, x)

    x = Input((None, 3))
    running = layers.Lambda(
        lambda x: ops.swapaxes(
            ops.scan(lambda c, r: (c + r,) * 2, x[:, 0] * 0, ops.swapaxes(x, 0, 1))[1], 0, 1
        )
    )
    model = kerasish.Model(x, [layers.Lambda(halve)(x), running(x)])
    data = np.abs(floats(rng, 2, 5, 3)) + 1
    assert model.outputs[1].shape == (None, None, 3)
    halved = data / 2 ** np.ceil(np.log2(data.max()))
    assert_close(model.predict(data, verbose=0), [halved, data.cumsum(1)])


def test_a_loop_that_never_ends_on_zeros_still_gets_a_shape():
    x = Input((3,))
    grow = layers.Lambda(lambda x: ops.while_loop(lambda h: ops.max(h) < 20, lambda h: h * 2, x))
    model = Model(x, grow(x))
    assert model.output_shape == (None, 3)
    assert_close(model(XS), XS * 2)


class Routed(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.parts = [layers.Dense(3, "tanh") for _ in range(5)]

    def call(self, x):
        def countdown(n):
            return ops.cond(n > 0, lambda: countdown(n - 1), lambda: n)

        size = ops.max(x) + countdown(ops.max(x))
        h = ops.while_loop(lambda h: ops.max(h) > 1, self.parts[0], x)
        h = ops.cond(size > 0, lambda: self.parts[1](h), lambda: self.parts[2](h))
        return ops.switch(ops.cast(size, "int32"), self.parts[3:], h)


def test_layers_that_zeros_do_not_reach_are_built_and_loaded(tmp_path):
    model = kerasish.Sequential([Input((3,)), Routed()])
    assert len(model.weights) == 10
    model.save(tmp_path / "m.keras")
    loaded = kerasish.saving.load_model(tmp_path / "m.keras", custom_objects={"Routed": Routed})
    assert_close(loaded(XS), model(XS))


def test_float64_arrays_act_alike_on_each_backend(backend):
    total, ys = ops.scan(lambda c, x: (c + x[0] * x[1], x[0]), 0.0, (np.ones(3), np.arange(3)))
    assert (ops.dtype(total), ops.dtype(ys), float(total)) == ("float32", "float32", 3)
