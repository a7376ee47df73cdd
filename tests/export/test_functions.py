"""`kerasish.function`, against the Python function itself, torch and finite differences."""

import copy
import pickle

import numpy as np
import pytest
import torch

import kerasish
from kerasish import GradientTape, TensorSpec, Variable, function, layers, ops, random
from kerasish.backend.torch import private, traces_recorder
from kerasish.backend.traces import TracingError
from kerasish.export import inference_function
from kerasish.graph import tags
from tests.support import assert_close, floats, using_backend

ROWS, COUNT = TensorSpec((None, 3)), TensorSpec((), "int32")


def traced(f, *specs, **named):
    return function(f).get_concrete_function(*specs, **named)


def gradients(f, sources, *args):
    with GradientTape() as tape:
        tape.watch(sources)
        y = f(*args)
    return tape.gradient(y, sources, unconnected_gradients="zero")


def differences(f, variable, step=1e-6):
    start, found = variable.numpy(), np.zeros(variable.shape)
    for place in np.ndindex(variable.shape):
        for sign in 1, -1:
            moved = start.copy()
            moved[place] += sign * step
            variable.assign(moved)
            found[place] += sign * float(ops.sum(f())) / (2 * step)
    variable.assign(start)
    return found


@pytest.fixture
def w(rng):
    return Variable(floats(rng, 3, 3) / 2, name="w")


# --- Free sizes.


@pytest.mark.parametrize(
    "f",
    [
        lambda x, y: x + y,
        lambda x, y: ops.zeros(ops.shape(x * y)) + ops.shape(y * x)[0],
        lambda x, y: ops.concatenate([x, y])[1:4] * ops.size(y),
        lambda x, y: (x @ ops.transpose(y))[::-1, ::-2] / (x.shape[0] + 0.5),
        lambda x, y: ops.arange(x[:2].shape[0], 2 * y.shape[0]),
        lambda x, y: ops.cond(x.shape[0] == y.shape[0], lambda: x * y, lambda: y),
        lambda x, y: ops.tile(x, (y.shape[0], 1))[x.shape[0] // 2 :],
        lambda x, y: ops.pad(x[x[:, 0] > 0], [(y.shape[0], 1), (0, 0)]),
        lambda x, y: ops.eye(x.shape[0], y.shape[0]) * ops.linspace(0, 1, y.shape[0]),
        lambda x, y: ops.ones((ops.sum(x > 0), 2)),
        lambda x, y: ops.concatenate([x, y, ops.ones((1, 3))])[..., x.shape[0], :],
        lambda x, y: (x @ ops.transpose(y))[:, :1] * ops.ones((1, 4)),
        lambda x, y: torch.cat([x, y]).t().contiguous().view(-1),
    ],
)
def test_no_size_is_special(f, rng):
    concrete = traced(f, ROWS, ROWS)
    compared = 0
    for m, n in (0, 0), (1, 1), (1, 4), (4, 1), (0, 1), (3, 3), (5, 2), (2, 0):
        x, y = (ops.convert_to_tensor(floats(rng, size, 3)) for size in (m, n))
        try:
            expected = f(x, y)
        except RuntimeError:
            with pytest.raises(RuntimeError):
                concrete(x, y)
        else:
            assert_close(concrete(x, y), expected)
            compared += 1
    assert compared >= 5


def test_tensors_index_and_free_sizes_are_numbers():
    def f(x, i):
        block = ops.slice(x, [i, 0], [1, 2])
        return (
            x[i],
            x[:i],
            x[i::-1],
            ops.slice_update(x, [0, i], block),
            ops.divide(1 / x.shape[0], x),
        )

    x = ops.cast(ops.reshape(ops.arange(1, 10), (3, 3)), "float64")
    concrete = traced(f, TensorSpec((None, 3), "float64"), COUNT)
    for i in 0, 1:
        assert_close(concrete(x, i), f(x, i), 1e-15)
    with pytest.raises(ValueError, match="slice_update: got a block"):
        concrete(x, 2)
    halves = traced(lambda x: ops.multiply(x, 1 / x.shape[0]), TensorSpec((None,), "float16"))
    assert halves.structured_outputs.dtype == "float16"


def test_an_assumed_size_is_checked_at_each_run():
    for f in ops.squeeze, torch.squeeze:
        concrete = traced(lambda x, f=f: f(x).ndim + ops.sum(x), ROWS)
        assert concrete(np.zeros((2, 3))) == 2
        with pytest.raises(ValueError, match="traced"):
            concrete(np.zeros((1, 3)))


@pytest.mark.parametrize(
    "f",
    [
        lambda x, v: x if ops.sum(x) > 0 else -x,
        lambda x, v: x if x.shape[0] > 1 else -x,
        lambda x, v: x if x.shape[0] == 0 else -x,
        lambda x, v: x if ops.sum(x).item() > 0 else -x,
        lambda x, v: sum(x[i] for i in range(x.shape[0])),
        lambda x, v: sum(row for row in x),
        lambda x, v: x / len(x),
        lambda x, v: x * float(x[0, 0]),
        lambda x, v: np.sin(x),
        lambda x, v: x.numpy(),
        lambda x, v: x if v else -x,
        lambda x, v: x * v.numpy(),
        lambda x, v: x * v.value.item(),
    ],
)
def test_python_cannot_read_values_or_free_sizes(f):
    with pytest.raises(TracingError, match=r"ops\.cond"):
        traced(f, ROWS, Variable(1.0))


def test_python_may_read_constants_and_fixed_sizes():
    outside = ops.convert_to_tensor([2, 1])

    def f(x):
        print(x, f"{x}")
        inside = ops.convert_to_tensor(3)
        return x * int(inside) * outside.numpy()[0] * (x.shape[1] == 3) + outside[1]

    assert_close(traced(f, ROWS)(np.ones((1, 3))), [[7, 7, 7]])


def test_tensors_behave_as_they_do_outside():
    def f(x):
        y = x
        y += np.arange(3)
        return x, y[:, ::-1] * np.array([1, 2, 3])

    given = ops.ones((2, 3))
    assert_close(traced(f, ROWS)(given), (np.ones((2, 3)), np.array([[3, 4, 3]] * 2)))
    assert_close(given, np.ones((2, 3)))


# --- Loops and conditions.


@pytest.mark.parametrize("options", [{}, {"recompute": True}, {"swap_memory": True}])
def test_a_loop_has_torchs_gradients_at_any_count_and_from_any_state(w, rng, options):
    def f(x, n):
        body = lambda i, h: (i + 1, ops.tanh(h @ w))  # noqa: E731
        return ops.while_loop(lambda i, h: i < n, body, (0, x), **options)[1]

    concrete, start = traced(f, ROWS, COUNT), floats(rng, 2, 3)
    assert {"while_loop"} < {op.type for op in concrete.operators}
    for n in 0, 1, 7:
        a, b = (torch.tensor(value, requires_grad=True) for value in (start, w.numpy()))
        h = a + 0 * b.sum()
        for _ in range(n):
            h = torch.tanh(h @ b)
        expected = torch.autograd.grad(h.sum(), (a, b))
        x = ops.convert_to_tensor(start)
        assert_close(gradients(concrete, [x, w], x, n), expected)
        assert_close(gradients(concrete, [w], start, n), expected[1:])  # The state needs none.


def test_dropout_in_a_loop_is_new_each_time_and_has_the_gradient_of_its_draws():
    scale = Variable(np.ones(400, "float32"))

    def f(n):
        body = lambda i, h: (i + 1, random.dropout(h, 0.5))  # noqa: E731
        return ops.while_loop(lambda i, h: i < n, body, (0, scale * 1))[1]

    concrete = traced(f, COUNT)
    with GradientTape() as tape:
        y = concrete(2)
    assert_close(tape.gradient(y, scale), y)  # It is linear in `scale`, which is 1.
    assert set(y.numpy()) == {0, 4} and 0.15 < np.mean(y.numpy() > 0) < 0.35
    assert not np.array_equal(concrete(2), y)


@pytest.mark.parametrize("seed", range(6))
def test_random_nests_of_loops_and_conditions_agree_with_finite_differences(seed):
    rng = np.random.default_rng(seed)
    w = Variable(rng.normal(0, 0.6, (3, 3)), dtype="float64")

    def program(depth):
        if not depth:
            return lambda h, n: ops.tanh(h @ w + 0.1)
        a, b = program(depth - 1), program(depth - 1)
        return [
            lambda h, n: b(a(h, n), n),
            lambda h, n: ops.cond(ops.sum(h) > 0, lambda: a(h, n), lambda: b(h, n) * w[0]),
            lambda h, n: ops.while_loop(lambda i, g: i < n, lambda i, g: (i + 1, a(g, i)), (0, h))[
                1
            ],
            lambda h, n: ops.scan(lambda g, row: (a(g, n) + row,) * 2, h, w)[1][1],
            lambda h, n: ops.fori_loop(0, n, lambda i, g: a(g, n) + h, h),
            lambda h, n: ops.map(lambda row: a(row[None], n)[0], h),
            lambda h, n: ops.switch(n, [a, b, lambda g, _: g * g], h, n),
        ][rng.integers(7)]

    f = program(3)
    concrete = traced(f, TensorSpec((None, 3), "float64"), COUNT)
    x = ops.convert_to_tensor(rng.normal(size=(2, 3)), "float64")
    for n in 0, 2:
        assert_close(concrete(x, n), f(x, ops.convert_to_tensor(n)), 1e-12)
        assert_close(gradients(concrete, w, x, n), differences(lambda n=n: concrete(x, n), w))
    names = [op.name for op in concrete.operators + concrete.gradient_operators]
    assert len(names) == len(set(names))


def test_a_loop_variable_may_grow_and_a_scan_may_have_no_rows():
    def f(x, n):
        body = lambda i, h: (i + 1, ops.concatenate([h, h[-1:] * 2]))  # noqa: E731
        grown = ops.while_loop(lambda i, h: i < n, body, (0, ops.ones((1,))))[1]
        return grown, ops.scan(lambda total, row: (total + row,) * 2, ops.zeros(3), x, reverse=True)

    concrete = traced(f, ROWS, COUNT)
    assert concrete.structured_outputs[0] == TensorSpec((None,))
    x = np.arange(6).reshape(2, 3)
    assert_close(concrete(x, 3), (np.array([1, 2, 4, 8]), (x.sum(0), x[::-1].cumsum(0)[::-1])))
    assert_close(concrete(x[:0], 0), (np.ones(1), (np.zeros(3), np.zeros((0, 3)))))


def test_a_branch_that_is_not_taken_adds_no_nan_and_makes_no_check():
    def f(x):
        return ops.cond(x[0, 0] > 0, lambda: ops.sqrt(ops.take(x, 5, 0)), lambda: x[0] * 2)

    x = -ops.ones((1, 3))
    assert_close(gradients(traced(f, ROWS), x, x), [[2, 2, 2]])


def test_control_flow_that_no_graph_can_hold_is_refused():
    kept = []

    def leaks(x):
        ops.fori_loop(0, 2, lambda i, h: kept.append(h * 2) or h, x)
        return kept[0]

    with pytest.raises(TracingError, match="outside the loop"):
        traced(leaks, ROWS)
    with pytest.raises(TracingError, match="number of axes"):
        traced(lambda x: ops.fori_loop(0, 2, lambda i, h: h[None], x), ROWS)
    with pytest.raises(TracingError, match="branches give"):
        traced(lambda x: ops.cond(x[0, 0] > 0, lambda: x, lambda: x[0]), ROWS)


# --- Operators and listings.


def test_the_listings_have_types_names_and_wiring(w):
    cube = ops.define_op("Cube", lambda x: x**3, lambda upstream, y, x: upstream * 3 * x * x)

    def f(x, n):
        return cube(ops.fori_loop(0, n, lambda i, h: ops.tanh(h @ w), x))

    concrete = traced(f, ROWS, COUNT)
    forward, backward = concrete.operators, concrete.gradient_operators
    by_type = {op.type: op for op in forward + backward}
    assert by_type["matmul"].name == "while_loop/body/matmul"
    assert by_type["matmul"].inputs[1] == "w" and by_type["matmul"].device == "cpu"
    assert by_type["tanh"].inputs == by_type["matmul"].outputs
    assert by_type["Cube"].inputs == by_type["while_loop"].outputs[1:]
    assert by_type["pow"].args == {"exponent": 3}
    assert by_type["tanh_backward"].inputs[1] == by_type["tanh"].outputs[0]
    types = [op.type for op in backward]
    assert types.index("Cube_gradient") < types.index("while_loop_gradient") < types.index("mm")
    assert "tanh = tanh(matmul)" in str(concrete) and "x=TensorSpec((None, 3)" in repr(concrete)
    assert traced(lambda n: n + 1, COUNT).gradient_operators == []


def test_given_gradients_are_kept():
    @ops.custom_gradient
    def flipped(x):
        twice = x * 2
        return twice, lambda upstream: -upstream * twice

    on_host = ops.define_op("Sine", np.sin, lambda upstream, y, x: upstream * np.cos(x))
    x = ops.convert_to_tensor([[1.0, 2.0, 3.0]])
    concrete = traced(lambda x: flipped(x) + flipped(3 * x) + on_host(x), ROWS)
    assert_close(concrete(x), 8 * x.numpy() + np.sin(x))
    assert_close(gradients(concrete, x, x), -20 * x.numpy() + np.cos(x))
    without = traced(ops.define_op("Twice", lambda x: 2 * x), ROWS)
    assert_close(without(x), 2 * x)
    with pytest.raises(LookupError, match="Twice"):
        gradients(without, x, x)


def test_given_gradients_can_be_differentiated_again():
    @ops.custom_gradient
    def closes_over(x):
        twice = 2 * x
        return x * x, lambda upstream: upstream * twice * x

    from_output = ops.define_op("Exp", ops.exp, lambda upstream, y, x: upstream * 3 * y)
    x = ops.convert_to_tensor([[0.0, 0.5, 1.0]])
    for f, expected in (closes_over, 4 * x), (from_output, 9 * ops.exp(x)):
        concrete = traced(f, ROWS)
        assert_close(gradients(lambda x, c=concrete: gradients(c, x, x), x, x), expected)


@pytest.mark.parametrize(
    ("forward", "name"),
    # Without an operator in it, it is noticed once it has returned, and may have left no name.
    [(lambda x: x, "(Reverse|Something that it calls)"), (lambda x: x * 1, "Reverse")],
)
def test_an_autograd_function_is_refused_by_name(forward, name):
    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return forward(x)

    with pytest.raises(TracingError, match=f"{name} is a torch.autograd.Function"):
        traced(lambda x: Reverse.apply(x), ROWS)


def test_a_torch_that_hides_autograd_functions_traces_nothing(monkeypatch):
    monkeypatch.setattr(private, "is_forward_mode_on", lambda: True)
    traces_recorder.check_library.cache_clear()
    with pytest.raises(TracingError, match="cannot notice"):
        traced(lambda x: x + 1, ROWS)


@pytest.mark.parametrize("module", ["user", "torch.mine", "kerasish.mine"])
def test_who_asks_about_a_size_is_not_told_by_a_modules_name(module):
    with pytest.raises(TracingError, match="branches on a free size"):
        traced(eval("lambda x: x if x.shape[0] > 1 else -x", {"__name__": module}), ROWS)


def test_a_free_size_may_go_to_a_function_that_fixes_it():
    doubled = function(lambda y: 2 * y, input_signature=[TensorSpec((2, 3))])
    assert_close(traced(lambda x: doubled(x), ROWS)(np.ones((2, 3))), np.full((2, 3), 2.0))


def test_a_torch_module_may_compare_two_free_sizes():
    gru = torch.nn.GRU(3, 3, batch_first=True)
    concrete = traced(lambda x, h: gru(x[:, None], h[None])[0], ROWS, ROWS)
    x, h = torch.randn(2, 4, 3)
    assert_close(concrete(x, h), gru(x[:, None], h[None])[0].detach())
    with pytest.raises(ValueError, match="do not suit"):
        concrete(x, h[:2])


def test_what_stops_gradients_still_does():
    def f(x):
        with torch.no_grad():
            fixed = x * x
        return fixed + ops.stop_gradient(x) * x.data + x

    x = ops.ones((1, 3))
    assert_close(gradients(traced(f, ROWS), x, x), np.ones((1, 3)))


# --- State.


def test_variables_are_read_and_assigned_at_each_run_and_not_by_tracing():
    total, optimizer = Variable(0.0), kerasish.optimizers.SGD(0.5)

    def f(x, n):
        def body(i, carry):
            total.assign_add(ops.sum(x))
            return carry

        ops.fori_loop(0, n, body, 0)
        return total, x * optimizer.learning_rate

    concrete = traced(f, ROWS, COUNT)
    assert float(total) == 0 and total in concrete.variables
    first = concrete(np.ones((1, 3)), 2)
    optimizer.learning_rate = 2.0
    second = concrete(np.ones((1, 3)), 1)
    assert [float(first[0]), float(second[0]), float(second[1][0, 0])] == [6, 9, 2]


def test_batch_normalization_trains_and_is_built_for_real(rng):
    layer, twin = layers.BatchNormalization(), layers.BatchNormalization()
    concrete = traced(lambda x: layer(x, training=True), ROWS)
    for rows in 5, 1:
        x = floats(rng, rows, 3)
        assert_close(concrete(x), twin(x, training=True))
    assert_close(layer.get_weights(), twin.get_weights())
    assert_close(layer(x), twin(x))


def test_a_trace_leaves_no_tensors_in_a_layers_losses():
    layer = layers.Dense(2, activity_regularizer="l2")
    concrete = traced(lambda x: ops.sum(layer(x)) * 0 + layer.losses[0], ROWS)
    assert layer.losses == []
    layer(np.ones((2, 3)))
    assert_close(concrete(np.ones((2, 3))), layer.losses[0])


def test_a_trace_leaves_no_tensors_on_attributes():
    class Keeps(layers.Layer):
        def call(self, x):
            self.last, self.rows = x * 2, x.shape[0]
            return x

    layer = Keeps()
    layer(np.ones((1, 3)))
    inference_function(layer)
    assert layer.rows == 1 and copy.deepcopy(layer).last.tolist() == [[2, 2, 2]]


def test_draws_follow_their_seeds():
    def f(x, generator):
        shape = ops.shape(x)
        return (
            random.normal(shape),
            random.uniform(shape, seed=generator),
            random.randint(shape, 0, 99, seed=3),
            random.shuffle(x),
            random.categorical(x, 2),
        )

    concrete, x = traced(f, ROWS, random.SeedGenerator(1)), ops.reshape(ops.arange(12.0), (4, 3))
    kerasish.utils.set_random_seed(5)
    found, generator = [concrete(x), concrete(x)], random.SeedGenerator(1)
    kerasish.utils.set_random_seed(5)
    assert_close(found, [f(x, generator), f(x, generator)])
    assert not np.array_equal(found[0][0], found[1][0])
    draws = traced(lambda: random.truncated_normal((20000,)))().numpy()
    assert abs(draws).max() <= 2 and abs(draws.std() - 0.8796) < 0.02


def test_effects_that_a_run_could_not_repeat_are_refused(w):
    def with_tape(x):
        with GradientTape():
            return x

    for f, message in [
        (with_tape, "GradientTape"),
        (lambda x: Variable(1.0, name="late") * x, "'late'"),
        (lambda x: w.value.detach().add_(1), "assign"),
        (lambda x: x + kerasish.initializers.RandomNormal()((3,)), "kerasish.random"),
        (lambda x: object(), "expected tensors"),
    ]:
        with pytest.raises(TracingError, match=message):
            traced(f, ROWS)


def test_checks_of_values_are_made_at_each_run():

    concrete = traced(layers.Embedding(4, 2), TensorSpec((None,), "int32"))
    assert concrete([3]).shape == (1, 2)
    with pytest.raises(ValueError, match="from 0 to 3"):
        concrete([4])


def test_masks_and_logits_cross_the_boundary():
    embed, lstm = layers.Embedding(4, 2, mask_zero=True), layers.LSTM(2)
    ids = np.array([[1, 2, 0], [3, 0, 0]])
    masked = traced(embed, TensorSpec((None, None), "int32"))(ids)
    assert_close(tags.mask_of(masked), ids > 0)
    assert_close(traced(lstm, masked)(masked), lstm(embed(ids)))
    with pytest.raises(ValueError, match="with a mask"):
        traced(lstm, TensorSpec((None, None, 2)))(masked)
    far = traced(layers.Activation("softmax"), ROWS)(np.array([[0, 0, 100.0]]))
    assert_close(kerasish.losses.sparse_categorical_crossentropy([0], far), [100])


def test_torch_modules_trace(rng):
    lstm, norm = torch.nn.LSTM(3, 2, batch_first=True), torch.nn.LayerNorm(2)
    f = lambda x: norm(lstm(x)[0])  # noqa: E731
    x = ops.convert_to_tensor(floats(rng, 2, 5, 3))
    found = traced(f, TensorSpec((None, None, 3)))(x)
    assert_close(found, f(x))
    expected = torch.autograd.grad(f(x)[..., 0].sum(), lstm.weight_hh_l0)
    assert_close(torch.autograd.grad(found[..., 0].sum(), lstm.weight_hh_l0), expected)


# --- Calls and signatures.


def test_a_plain_call_runs_a_whole_training_step(w):
    optimizer = kerasish.optimizers.SGD(0.1)

    @function
    def step(x):
        with GradientTape() as tape:
            loss = ops.sum(x @ w)
        optimizer.apply_gradients([(tape.gradient(loss, w), w)])

    before = w.numpy()
    step(np.ones((1, 3)))
    assert_close(w, before - 0.1)


def test_python_arguments_and_nests():
    @function
    def f(batch, *more, scale=2, **named):
        return {"sum": (batch["a"] + batch["b"][0] + more[0] + named["z"]) * scale, "n": [None, 7]}

    one, batch = np.ones((1, 3)), {"a": ROWS, "b": [ROWS, "label"]}
    concrete = f.get_concrete_function(batch, one, z=ROWS, scale=3)
    assert concrete is f.get_concrete_function(batch, TensorSpec((1, 3)), z=ROWS, scale=3)
    assert concrete is not f.get_concrete_function(batch, one, z=ROWS, scale=3.0)
    given = {"b": (one, "label"), "a": [[1, 1, 1]]}
    result = concrete(given, one, z=one)
    assert result["n"] == [None, 7] and result["sum"].numpy().tolist() == [[12] * 3]
    for call, message in [
        (lambda: concrete(given, one, z=one, scale=2), "got 2 as scale, but it was traced for 3"),
        (lambda: concrete(given, one, z=one[0]), r"got shape \(3,\) as named\['z'\]"),
        (lambda: concrete({"a": one}, one, z=one), "expected a dict with the keys"),
        (lambda: concrete(given, one, z=[["a"] * 3]), "got dtype string"),
        (lambda: concrete(), "got no argument 'batch'"),
        (lambda: traced(lambda n: n, COUNT)(1.5), "got dtype float64 as n, expected int32"),
        (lambda: traced(lambda n: n, COUNT)(2**40), "got dtype int64 as n, expected int32"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()


class Scaled(layers.Layer):
    def __init__(self, factor):
        super().__init__()
        self.factor = Variable(factor)

    @function(input_signature=[ROWS])
    def times(self, x, negate=False):
        return x * (-self.factor if negate else self.factor)

    @function
    def call(self, x, training=None):
        return self.times(x, negate=bool(training))


def test_as_a_method_it_has_traces_for_each_object():
    a, b, one = Scaled(2.0), Scaled(3.0), [[1, 1, 1]]
    assert a.times.get_concrete_function() is a.times.get_concrete_function(TensorSpec((2, 3)))
    assert b.times.get_concrete_function(negate=True)(one)[0, 0] == -3
    assert a.times(one)[0, 0] == 2 and a(np.ones((1, 3)), training=True)[0, 0] == -2
    for twin in copy.deepcopy(b), pickle.loads(pickle.dumps(b)):
        twin.factor.assign(5)
        assert twin.times.get_concrete_function()(one)[0, 0] == 5
    with pytest.raises(ValueError, match=r"times: got shape \(2,\) as x"):
        a.times([1, 2])
    with pytest.raises(ValueError, match="input_signature"):
        a.times.get_concrete_function(TensorSpec((None, 4)))


def test_a_function_without_a_python_signature():
    assert_close(traced(torch.tanh, ROWS)(np.ones((1, 3))), np.tanh(np.ones((1, 3))))


def test_bad_signatures_are_refused():
    with pytest.raises(ValueError, match="a list with a TensorSpec"):
        function(abs, ROWS)
    with pytest.raises(TypeError, match="fewer arguments"):
        function(lambda x: x, [ROWS, ROWS]).get_concrete_function()
    with pytest.raises(ValueError, match="a size or None for each axis"):
        TensorSpec(None)
    with using_backend("numpy"), pytest.raises(NotImplementedError, match="Use torch"):
        traced(lambda x: x, ROWS)


def test_a_concrete_function_can_be_traced_again_and_used_in_a_model(w, rng):
    def f(x):
        total, rows = ops.scan(lambda h, row: (ops.tanh(h @ w + row),) * 2, ops.zeros(3), x)
        return ops.cond(total[0] > 0, lambda: rows, lambda: -rows)

    inner, x = traced(f, ROWS), ops.convert_to_tensor(floats(rng, 4, 3))
    outer = traced(lambda x: inner(inner(x[1:])), ROWS)
    assert_close(outer(x), f(f(x[1:])))
    assert_close(gradients(outer, w, x), gradients(lambda x: f(f(x[1:])), w, x))
    symbol = kerasish.Input((3,))
    assert_close(kerasish.Model(symbol, inner(symbol))(x), f(x))


def test_a_model_traces_with_each_none_of_its_inputs_free(rng):
    model = kerasish.Sequential(
        [
            kerasish.Input((None, None, 2)),
            layers.Conv2D(3, 3, strides=2, padding="same"),
            layers.AveragePooling2D(3, 2, "same"),
            layers.CenterCrop(2, 2),
            layers.Flatten(),
            layers.Dense(2),
        ]
    )
    concrete = inference_function(model)
    for shape in (1, 1, 1, 2), (2, 11, 8, 2), (0, 9, 9, 2):
        assert_close(concrete(x := floats(rng, *shape)), model(x))
    with pytest.raises(ValueError, match="not built"):
        inference_function(kerasish.Sequential([layers.Dense(1)]))


def test_values_that_a_trace_would_freeze_are_reported():
    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("scale", torch.tensor(2.0))

        def forward(self, x):
            return x * float(self.scale)

    spec, v = TensorSpec((None, 2)), kerasish.Variable(2.0)
    for f in layers.TorchModuleWrapper(Scaled()), lambda x: x * torch.tensor([v.value, v.value]):
        with pytest.raises(TracingError, match="variable"):
            kerasish.function(lambda x, f=f: f(x)).get_concrete_function(spec)
    with pytest.raises(TracingError, match="repeat that draw"):
        kerasish.function(lambda x: x + np.random.rand()).get_concrete_function(spec)
    dense = layers.Dense(1, kernel_initializer=lambda shape, dtype: np.random.rand(*shape))
    kerasish.function(lambda x: dense(x)).get_concrete_function(spec)
