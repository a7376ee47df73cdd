"""An update is applied with its right, finite result, or it raises and changes nothing."""

import pickle
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import kerasish
from kerasish import NonFiniteError, Variable, layers, ops, optimizers
from kerasish.base import fast_paths
from kerasish.optimizers.undoing import Update
from tests.optimizers.test_optimizers import OWN, every_optimizer, pick, random_options
from tests.support import assert_close, assert_identical
from tests.training.steps_to_compare import OPTIMIZERS, state_of
from tests.training.test_jit import compilations  # noqa: F401
from tests.training.test_late_checks import pretend_queued

SHAPES = {"wide": (2, 3), "bias": (3,)}


def values(optimizer, variables):
    return [np.array(v) for v in (*variables, *optimizer.variables)]


def applies(optimizer, gradients, variables):
    """Whether it does. Either way, the state is checked."""
    optimizer.build(variables)
    optimizer.scale_loss(1.0)  # The gradients stand for those of a scaled loss.
    before = values(optimizer, variables)
    try:
        optimizer.apply(gradients, variables)
    except NonFiniteError as error:
        assert any(variable.path in str(error) for variable in variables)
        assert_identical(values(optimizer, variables), before)
        return False
    assert all(np.isfinite(array).all() for array in values(optimizer, variables))
    return True


def extreme_run(name, seed):
    rng = np.random.default_rng([seed, *name.encode()])
    dtype = pick(rng, ["float32", "float32", "float16", "bfloat16", "float64"])
    top = torch.finfo(getattr(torch, dtype)).max
    options = random_options(name, rng)
    if "epsilon" in options and rng.random() < 0.2:
        options["epsilon"] = 0.0
    optimizer = getattr(optimizers, name)(pick(rng, [0.01, 0.01, 3.0, 1e6, 1e30]), **options)

    def draw(shape, powers):
        return rng.uniform(-1, 1, shape) * top ** pick(rng, powers)

    variables = [Variable(draw(s, [0, 0, 1]), dtype=dtype, name=n) for n, s in SHAPES.items()]
    steps = [[draw(v.shape, [-1, 0, 0, 0.3, 0.45, 0.7, 1]) for v in variables] for _ in range(6)]
    return [applies(optimizer, gradients, variables) for gradients in steps]


@every_optimizer
def test_no_update_leaves_an_infinity_and_both_paths_refuse_the_same(monkeypatch, name):
    fast = [extreme_run(name, seed) for seed in range(25)]
    monkeypatch.setattr(fast_paths, "enabled", False)
    assert [extreme_run(name, seed) for seed in range(25)] == fast
    assert 0 < np.mean(fast) < 1


@every_optimizer
@pytest.mark.parametrize(
    ("weight", "gradient", "options"),
    [
        (1, 1.7e19, {}),
        (1e25, 1, {}),
        (1, 3e38, {"clipnorm": 1e-3}),
        (1, 1e25, {"global_clipnorm": 1.0}),
        (1, 1e25, {"clipvalue": 1.0}),
    ],
)
def test_huge_values_give_what_float64_gives(rng, name, weight, gradient, options):
    """In which nothing here overflows. Keras cannot judge: it takes norms in float32."""
    starts = [weight * rng.uniform(0.5, 1, shape) for shape in SHAPES.values()]
    gradients = [gradient * rng.uniform(0.5, 1, shape) for shape in SHAPES.values()]
    if name == "Adafactor":  # It sums squares, and refuses if that overflows.
        gradients = [x / 2 for x in gradients]
    results = []
    for dtype in "float32", "float64":
        variables = [Variable(x, dtype=dtype, name="w") for x in starts]
        optimizer = getattr(optimizers, name)(0.1, **options)
        optimizer.apply(gradients, variables)
        results.append([np.array(v.numpy(), "float64") for v in variables])
    for narrow, wide in zip(*results, strict=True):
        np.testing.assert_allclose(narrow, wide, 1e-4, 1e-6 * weight)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_the_largest_gradient_is_clipped_rightly(dtype):
    top, weight = torch.finfo(getattr(torch, dtype)).max, Variable(np.zeros(4), dtype=dtype)
    optimizers.SGD(1.0, clipnorm=2.0**-10).apply([np.full(4, top)], [weight])
    np.testing.assert_allclose(weight.numpy(), -(2.0**-11), 1e-5)


def test_adafactor_whose_rows_overflow_only_in_their_sum():
    weight = Variable(np.ones((64, 1), "float32"))
    optimizer = optimizers.Adafactor(0.5)
    optimizer.apply([np.ones((64, 1))], [weight])
    optimizer.variables[2].assign(np.full(64, 1e38))
    optimizer.variables[3].assign([1e38])
    optimizer.apply([np.full((64, 1), 1e18)], [weight])
    share = 2**-0.8
    step = 1e18 / np.sqrt(1e38 * (1 - share) + 1e36 * share)
    assert_close(weight, np.full((64, 1), 0.5 - 0.5 * 0.5 * step))


def test_muon_orthogonalizes_a_gradient_of_any_size(rng):
    gradient, weights = rng.normal(size=(3, 4)), [Variable(np.ones((3, 4))) for _ in "ab"]
    for weight, size in zip(weights, [1, 1e30], strict=True):
        optimizers.Muon(0.1).apply([gradient * size], [weight])
    assert_close(*weights)


@pytest.mark.parametrize("name", sorted(OWN.keys() - {"Ftrl"}))
@pytest.mark.parametrize("is_fast", [True, False])
def test_a_mask_stays_as_it_is(monkeypatch, name, is_fast):
    monkeypatch.setattr(fast_paths, "enabled", is_fast)
    weight = Variable([1.0, -np.inf])
    optimizer = getattr(optimizers, name)(0.1, weight_decay=0.1, use_ema=True)
    for _ in range(2):
        optimizer.apply([[1.0, 0.0]], [weight])
    assert 0 < weight.numpy()[0] < 1 and weight.numpy()[1] == -np.inf


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("is_fast", [True, False])
def test_the_average_of_the_least_float_is_finite(monkeypatch, rng, dtype, is_fast):
    monkeypatch.setattr(fast_paths, "enabled", is_fast)
    weight = Variable(np.full(33, torch.finfo(getattr(torch, dtype)).min), dtype=dtype)
    for momentum in 0.9, 0.99, 0.999, 0.9999, *rng.random(100):
        optimizer = optimizers.SGD(use_ema=True, ema_momentum=momentum)
        assert all(applies(optimizer, [np.zeros(33)], [weight]) for _ in range(3))


@pytest.mark.parametrize("name", ["Adam", "SGD", "RMSprop"])
def test_a_momentum_that_was_assigned_is_seen(name):
    weight = Variable([3e38], name="w")
    optimizer = getattr(optimizers, name)(1.0, **{} if name == "Adam" else {"momentum": 0.9})
    assert applies(optimizer, [[1.0]], [weight])
    momentum = next(v for v in optimizer.variables if v.name == "w/momentum")
    momentum.assign([-3e38 if name != "SGD" else 3e38])
    assert not applies(optimizer, [[1.0]], [weight])


def test_momentum_that_builds_up_from_small_steps_is_refused_in_time():
    weight, optimizer = Variable(np.finfo("float32").max), optimizers.SGD(1.0, 1.0)
    outcomes = [applies(optimizer, [-1e18 * 2.0**20], [weight])]
    optimizer.learning_rate = 1e12
    outcomes += [applies(optimizer, [-5e17], [weight]) for _ in range(25)]
    assert outcomes == [True] * 21 + [False] * 5


def test_a_huge_gradient_does_not_spoil_the_accumulated_ones():
    weight, optimizer = Variable(1.0), optimizers.Adam(0.1, gradient_accumulation_steps=2)
    assert [applies(optimizer, [g], [weight]) for g in (1e25, 1.0, 1.0)] == [False, True, True]
    assert float(weight) == pytest.approx(0.9, 1e-4)


def test_a_schedule_may_give_more_than_a_float32_holds():
    schedule = optimizers.schedules.ExponentialDecay(1e45, 1, 1.0)
    for name in OWN.keys() - {"Adafactor", "Ftrl"}:
        assert not applies(getattr(optimizers, name)(schedule), [1.0], [Variable(1.0)])


def test_a_constraint_that_gives_nan_undoes_the_whole_update():
    weights = [Variable(1.0), Variable(0.5, name="w", constraint=lambda w: w / w)]
    optimizer = optimizers.SGD(0.5, 0.9)
    assert not applies(optimizer, [1.0, 1.0], weights)
    with pytest.raises(NonFiniteError, match="A constraint would make 'w' NaN"):
        optimizer.apply([1.0, 1.0], weights)


def test_update_step_is_checked_when_called_by_itself():
    weight = Variable(1.0)
    with pytest.raises(NonFiniteError, match="velocity"):
        optimizers.Adam().update_step(1e30, weight, 0.1)
    assert float(weight) == 1


class Squaring(optimizers.Optimizer):
    def build(self, variables):
        super().build(variables)
        self.sums = self.add_optimizer_variables(variables, "sum")

    def update_step(self, gradient, variable, learning_rate):
        self.assign_sub(variable, learning_rate * ops.sign(gradient))
        self.assign_add(self.sums[self._get_variable_index(variable)], gradient * gradient)


def linear(optimizer, **options):
    """Each gradient of its kernel is the row that it is given."""
    dense = layers.Dense(1, use_bias=False, kernel_initializer="ones", name="d")
    model = kerasish.Sequential([kerasish.Input((2,)), dense])
    model.compile(optimizer, lambda y, p: ops.sum(p), **options)
    return model


REFUSING = {name: OPTIMIZERS[name] for name in ("Adam", "RMSprop", "Nadam", "Lamb")} | {
    "SGD": lambda: optimizers.SGD(1e15, 0.9, use_ema=True),
    "accumulation": lambda: optimizers.AdamW(gradient_accumulation_steps=3),
    "user's": lambda: Squaring(0.1),
    "loss scale": lambda: optimizers.LossScaleOptimizer(optimizers.Adam(), 2.0),
}


@pytest.mark.parametrize("make", REFUSING.values(), ids=REFUSING)
@pytest.mark.parametrize("executor", ["eager", "deferred", "captured"])
def test_every_executor_refuses_the_same_step(monkeypatch, compilations, make, executor):  # noqa: F811
    x, y = np.ones((6, 2), "float32"), np.ones(6)
    x[:, 0] = 0, 0, 0, 1e25, 0, 0
    expected = linear(make())
    for row in range(3):
        expected.train_on_batch(x[row : row + 1], y[:1])
    if executor == "deferred":
        pretend_queued(monkeypatch)
    model = linear(make(), jit_compile=executor == "captured")
    with pytest.raises(NonFiniteError, match="d.kernel.* at step 4 .*clipnorm"):
        model.fit(x, y, batch_size=1, shuffle=False, verbose=0)
    assert_close(state_of(model), state_of(expected))
    assert bool(compilations) == (executor == "captured")


@pytest.mark.parametrize("is_deferred", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"clipnorm": 1.0}, {"use_ema": True}, {"gradient_accumulation_steps": 2}]
)
@pytest.mark.parametrize("name", ["Adam", "AdamW", "RMSprop"])
def test_ordinary_updates_copy_nothing(monkeypatch, name, options, is_deferred):
    monkeypatch.delattr(Update, "check")
    if is_deferred:
        pretend_queued(monkeypatch)
    linear(getattr(optimizers, name)(**options)).fit(np.ones((6, 2)), np.ones(6), 1, verbose=0)


def test_a_compiled_update_copies_nothing_until_its_proof_fails(compilations):  # noqa: F811
    x, y = np.ones((4, 2), "float32"), np.ones(4)
    model, expected = (linear(optimizers.Adam(), jit_compile=jit) for jit in (True, False))
    with mock.patch.object(Update, "check", side_effect=AssertionError):
        model.fit(x, y, batch_size=1, verbose=0)
    expected.fit(x, y, batch_size=1, verbose=0)
    assert len(compilations) == 1
    assert_close(state_of(model), state_of(expected))
    model.optimizer.variables[2].assign(np.full((2, 1), 3e38))  # The kernel's momentum.
    model.optimizer.learning_rate = 1e6
    before = state_of(model)
    with pytest.raises(NonFiniteError, match="d/kernel"):
        model.fit(x, y, batch_size=1, verbose=0)
    assert_close(state_of(model), before)
    assert len(compilations) == 2


@pytest.mark.parametrize("name", ["AdamW", "SGD", "RMSprop"])
def test_the_plain_path_uses_no_kernel_for_lists(monkeypatch, name):
    class Names(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            assert "foreach" not in str(function) and "fused" not in str(function)
            return function(*args, **kwargs or {})

    monkeypatch.setattr(fast_paths, "enabled", False)
    with Names():
        getattr(optimizers, name)(use_ema=True).apply([[1.0, 2.0]], [Variable([1.0, 2.0])])


def test_a_pickle_holds_no_tensor():
    optimizer = optimizers.Adam()
    optimizer.apply([1.0], [Variable(1.0)])
    assert b"torch" not in pickle.dumps(optimizer)


def test_users_code_may_write_augmented_assignments():
    def doubled(x):
        kept = x
        x *= 2
        return x - kept  # Which is 0 if that changed `kept` too.

    class Schedule(optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return doubled(ops.cast(step, "float32") + 0.5)

    class Stepping(optimizers.SGD):
        def update_step(self, gradient, variable, learning_rate):
            super().update_step(doubled(gradient), variable, doubled(learning_rate))

    class Applying(Stepping):
        def apply(self, grads, variables):
            super().apply([doubled(x) for x in grads], variables)

    weight = Variable([3.0], constraint=doubled)
    optimizer = optimizers.LossScaleOptimizer(Applying(Schedule()), 4.0)
    optimizer.scale_loss(1.0)
    optimizer.apply([[8.0]], [weight])
    assert float(weight) == 2
