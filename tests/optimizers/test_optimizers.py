"""Every optimizer against Keras, and what the base class does for them all."""

import copy
import inspect
import json

import numpy as np
import pytest

import kerasish
from kerasish import Variable, ops, optimizers
from tests.support import assert_close, assert_identical, floats, using_backend

BETAS = {"beta_1": [0.9, 0.6], "beta_2": [0.99, 0.8]}
EPSILON = {"epsilon": [1e-7, 1e-2]}
# The values to draw each optimizer's own arguments from.
OWN = {
    "Adadelta": {"rho": [0.95, 0.5], **EPSILON},
    "Adafactor": {
        "beta_2_decay": [-0.8, -0.3],
        "epsilon_1": [1e-30, 0.1],
        "epsilon_2": [1e-3, 2.0],
        "clip_threshold": [1.0, 0.3],
    },
    "Adagrad": {"initial_accumulator_value": [0.1, 0.0, 2.0], **EPSILON},
    "Adam": {**BETAS, **EPSILON, "amsgrad": [False, True]},
    "AdamW": {**BETAS, **EPSILON, "amsgrad": [False, True], "weight_decay": [0.004, 0.3]},
    "Adamax": {**BETAS, **EPSILON},
    "Ftrl": {
        "learning_rate_power": [-0.5, -0.2, 0.0],
        "initial_accumulator_value": [0.1, 1.0],
        "l1_regularization_strength": [0.0, 0.5],
        "l2_regularization_strength": [0.0, 0.5],
        "l2_shrinkage_regularization_strength": [0.0, 0.2],
        "beta": [0.0, 0.7],
    },
    "Lamb": {**BETAS, **EPSILON},
    "Lion": BETAS,
    "Muon": {
        "adam_beta_1": [0.9, 0.6],
        "adam_beta_2": [0.99, 0.8],
        "adam_weight_decay": [0.004, 0.3, None],
        **EPSILON,
        "exclude_layers": [None, ["wide"]],
        "exclude_embeddings": [True, False],
        "muon_a": [3.4445, 3.0],
        "adam_lr_ratio": [1, 0.1],
        "momentum": [0.95, 0.5],
        "ns_steps": [5, 2],
        "nesterov": [True, False],
        "rms_rate": [0.2, None],
    },
    "Nadam": {**BETAS, **EPSILON},
    "RMSprop": {"rho": [0.9, 0.5], "momentum": [0.0, 0.7], **EPSILON, "centered": [False, True]},
    "ScheduleFreeAdamW": {**BETAS, **EPSILON, "warmup_steps": [0, 3]},
    "SGD": {"momentum": [0.0, 0.7], "nesterov": [False, True]},
}
SHARED = [
    [{}, {"clipnorm": 1.0}, {"clipvalue": 0.5}, {"global_clipnorm": 2.0}],
    [{}, {"weight_decay": 0.2}],
    [{}, {"use_ema": True, "ema_momentum": 0.6}, {"use_ema": True, "ema_overwrite_frequency": 3}],
    [{}, {}, {"gradient_accumulation_steps": 2}],
    [{}, {}, {"loss_scale_factor": 4.0}],
]
SHAPES = {"tall": (4, 3), "wide": (2, 5), "embeddings": (3, 2), "bias": (3,), "cube": (2, 3, 2)}
every_optimizer = pytest.mark.parametrize("name", OWN)


@pytest.fixture
def keras(keras, monkeypatch):
    """As on JAX. On torch, `ScheduleFreeAdamW` overwrites a value that it still needs."""

    def assign_sub(self, variable, value):
        variable._value = variable.value - value

    monkeypatch.setattr(keras.optimizers.ScheduleFreeAdamW, "assign_sub", assign_sub)
    return keras


def pick(rng, values):
    return values[rng.integers(len(values))]


def random_options(name, rng):
    options = {key: pick(rng, values) for key, values in OWN[name].items()}
    for choices in SHARED:
        options |= pick(rng, choices)
    return options


def variables_of(library, seed=0):
    rng = np.random.default_rng(seed)
    return [library.Variable(floats(rng, *shape), name=name) for name, shape in SHAPES.items()]


def take_steps(library, optimizer, variables, count, seed=1):
    optimizer.scale_loss(1.0)  # The gradients stand for those of a scaled loss.
    rng = np.random.default_rng(seed)
    for _ in range(count):
        gradients = [library.ops.convert_to_tensor(floats(rng, *v.shape)) for v in variables]
        optimizer.apply(gradients, variables)


def small_model(library, optimizer):
    inputs = library.Input((3,))
    model = library.Model(inputs, library.layers.Dense(2)(library.layers.Dense(4, "tanh")(inputs)))
    rng = np.random.default_rng(0)
    model.set_weights([floats(rng, *weight.shape) for weight in model.weights])
    model.compile(optimizer, "mse")
    return model


def test_every_optimizer_is_enrolled():
    classes = {value.__name__ for value in vars(optimizers).values() if isinstance(value, type)}
    wrappers = {
        "LossScaleOptimizer",
        "MultiOptimizer",
        "OptimizerMap",
    }  # Tested apart.
    assert classes == {*OWN, "Optimizer", *wrappers}


@every_optimizer
@pytest.mark.parametrize("seed", range(6))
def test_weights_and_state_equal_keras(keras, name, seed):
    options = random_options(name, np.random.default_rng([seed, *name.encode()])) if seed else {}
    results = []
    for library in kerasish, keras:
        schedule = library.optimizers.schedules.ExponentialDecay(0.1, 2, 0.7)
        optimizer = getattr(library.optimizers, name)(0.05 if seed % 3 else schedule, **options)
        variables = variables_of(library)
        take_steps(library, optimizer, variables, 7)
        state = [np.array(variable.numpy()) for variable in variables + optimizer.variables]
        optimizer.finalize_variable_values(variables)
        results.append(state + variables + [optimizer.iterations, optimizer.learning_rate])
    assert_close(*results, tolerance=1e-4)


@every_optimizer
def test_arguments_come_in_keras_order_with_its_defaults(keras, name):
    reference = getattr(keras.optimizers, name)
    parameters = list(inspect.signature(reference.__init__).parameters.values())[1:-1]
    defaults = {parameter.name: parameter.default for parameter in parameters}
    cls = getattr(optimizers, name)
    config = cls().get_config()
    assert config.keys() == defaults.keys()
    for key in defaults.keys() - {"name", "exclude_layers"}:
        assert config[key] == pytest.approx(defaults[key]), key

    given = defaults | {"weight_decay": 0.5, "clipvalue": 2.0, "ema_overwrite_frequency": 3}
    given |= {"loss_scale_factor": 8.0, "gradient_accumulation_steps": 4, "name": "mine"}
    by_position = cls(*list(given.values())[: list(given).index("name") + 1])
    assert by_position.get_config() == cls(**given).get_config()
    assert (by_position.clipvalue, by_position.name) == (2.0, "mine")


@every_optimizer
def test_configs_round_trip_through_keras(keras, backend, rng, name):
    schedule = optimizers.schedules.CosineDecay(0.1, 10)
    optimizer = getattr(optimizers, name)(schedule, **random_options(name, rng))
    config = json.loads(json.dumps(optimizers.serialize(optimizer)))
    assert optimizers.serialize(optimizers.deserialize(config)) == config
    theirs = keras.optimizers.serialize(keras.optimizers.deserialize(copy.deepcopy(config)))
    assert optimizers.deserialize(theirs).get_config() == optimizer.get_config()
    assert type(optimizers.get(name.lower())) is type(optimizers.get(name)) is type(optimizer)


@every_optimizer
@pytest.mark.parametrize("writer", ["ours", "theirs"])
def test_each_library_resumes_from_the_others_file(keras, rng, tmp_path, name, writer):
    x, y, path = floats(rng, 8, 3), floats(rng, 8, 2), tmp_path / "m.weights.h5"
    first, second = (
        small_model(library, getattr(library.optimizers, name)(0.05, use_ema=True))
        for library in ((kerasish, keras) if writer == "ours" else (keras, kerasish))
    )
    for _ in range(3):
        first.train_on_batch(x, y)
    first.save_weights(path)
    if writer == "ours":
        second.optimizer.build(second.trainable_weights)
    second.load_weights(path)
    assert int(second.optimizer.iterations.numpy()) == 3
    for model in first, second:
        model.train_on_batch(x, y)
    assert_close(second.weights, first.weights, 1e-4)
    assert_close(second.optimizer.variables, first.optimizer.variables, 1e-4)


def test_muon_calls_the_methods_that_a_subclass_overrides():
    class Plain(optimizers.Muon):
        def zeropower_via_newtonschulz5(self, x, steps):
            return x

        def lr_adjust(self, x):
            return 2 * x

    weight = Variable(np.zeros((3, 2)))
    Plain(0.5, nesterov=False).apply([np.ones((3, 2))], [weight])
    assert_close(weight, -np.ones((3, 2)))


@every_optimizer
def test_a_copy_goes_on_as_the_original_does(name):
    optimizer, variables = getattr(optimizers, name)(0.05), variables_of(kerasish)
    take_steps(kerasish, optimizer, variables, 2)
    copied = copy.deepcopy((optimizer, variables))
    assigned = getattr(optimizers, name)(), [Variable(v.numpy(), name=v.name) for v in variables]
    assigned[0].build(assigned[1])
    assigned[0].set_weights([variable.numpy() for variable in optimizer.variables])
    for pair in (optimizer, variables), copied, assigned:
        take_steps(kerasish, *pair, 2)
    assert_identical(copied[1], variables)
    assert_identical(assigned[1], variables)


@every_optimizer
def test_gradients_of_zero_and_a_rate_of_zero_are_harmless(name):
    optimizer, variables = getattr(optimizers, name)(0.0), variables_of(kerasish)
    variables.append(Variable(1.5))
    before = [variable.numpy() for variable in variables]
    optimizer.apply([ops.zeros(variable.shape) for variable in variables], variables)
    assert_identical(variables, before)
    optimizer.learning_rate = 0.1
    gradients = [np.zeros(variable.shape) for variable in variables]
    gradients[0][0, 0] = 1  # As for an embedding, most of whose rows a batch does not use.
    optimizer.apply(gradients, variables)
    assert all(np.isfinite(v.numpy()).all() for v in variables + optimizer.variables)
    assert variables[0].numpy()[0, 0] < before[0][0, 0]


@every_optimizer
def test_a_nan_gradient_changes_nothing(name):
    optimizer, variables = getattr(optimizers, name)(), variables_of(kerasish)
    take_steps(kerasish, optimizer, variables, 1)
    before = [variable.numpy() for variable in variables + optimizer.variables]
    gradients = [np.full(v.shape, np.nan if v.name == "bias" else 1.0) for v in variables]
    with pytest.raises(kerasish.NonFiniteError, match="'bias' is NaN"):
        optimizer.apply(gradients, variables)
    assert_identical(variables + optimizer.variables, before)


@every_optimizer
def test_overriding_update_step_keeps_the_formula(name):
    class Same(getattr(optimizers, name)):
        def update_step(self, gradient, variable, learning_rate):
            super().update_step(gradient, variable, learning_rate)

    results = []
    for cls in Same, getattr(optimizers, name):
        results.append(variables_of(kerasish))
        take_steps(kerasish, cls(0.05), results[-1], 3)
    assert_close(*results)


def test_a_users_optimizer_runs_as_in_keras(keras):
    def run(library):
        class Heavy(library.optimizers.Optimizer):
            def build(self, variables):
                super().build(variables)
                self.sums, self.lasts = self.add_optimizer_variables(variables, ["sum", "last"])

            def update_step(self, gradient, variable, learning_rate):
                i = self._get_variable_index(variable)
                self.assign_add(self.sums[i], gradient)
                self.assign_sub(variable, learning_rate * (self.sums[i] + self.lasts[i]))
                self.assign(self.lasts[i], gradient)

        optimizer, variables = Heavy(0.1, clipvalue=0.5), variables_of(library)
        take_steps(library, optimizer, variables, 3)
        return variables + optimizer.variables

    assert_close(run(kerasish), run(keras))


def test_the_learning_rate_can_be_set():
    optimizer, weight = optimizers.SGD(0.5), Variable(0.0)
    optimizer.apply([1.0], [weight])
    optimizer.learning_rate = optimizer.learning_rate * 0.5
    optimizer.apply([1.0], [weight])
    optimizer.learning_rate.assign(2)
    optimizer.apply([1.0], [weight])
    assert optimizer.get_config()["learning_rate"] == float(optimizer.learning_rate) == 2
    optimizer.learning_rate = lambda: 4.0
    optimizer.apply([1.0], [weight])
    assert float(weight) == -6.75
    optimizer.learning_rate = optimizers.schedules.ExponentialDecay(1, 2, 0.5)
    assert float(optimizer.learning_rate) == 0.25
    with pytest.raises(TypeError, match="follows a schedule"):
        optimizer.learning_rate = 0.1


@pytest.mark.parametrize("name", ["AdamW", "Muon"])
def test_weights_can_be_excluded_from_decay(name):
    optimizer, variables = getattr(optimizers, name)(0.5), variables_of(kerasish)
    optimizer.exclude_from_weight_decay(variables[:1], ["^bi"])
    optimizer.apply([ops.zeros(variable.shape) for variable in variables], variables)
    for variable, before in zip(variables, variables_of(kerasish), strict=True):
        assert_close(variable, before * (1 if variable.name in ("tall", "bias") else 0.998))


def test_adafactor_caps_its_rate_only_with_relative_step():
    for relative_step, moved in (True, 1.0), (False, 3.0):
        weight = Variable(1.0)
        optimizers.Adafactor(3.0, relative_step=relative_step).apply([5.0], [weight])
        assert float(weight) == pytest.approx(1 - moved)


def test_muon_refuses_an_exclusion_that_matches_nothing():
    with pytest.raises(ValueError, match="'head' in exclude_layers matches no weight"):
        take_steps(kerasish, optimizers.Muon(exclude_layers=["head"]), variables_of(kerasish), 1)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Adam", {"learning_rate": -1}, "learning_rate=-1"),
        ("Adam", {"learning_rate": Variable(0.1)}, "a Variable as learning_rate"),
        ("Nadam", {"beta_1": 1.0}, "Nadam 'nadam': got beta_1=1.0"),
        ("Lion", {"clipnorm": 1, "clipvalue": 1}, "only one of clipnorm"),
        ("Lamb", {"weight_dekay": 1}, "Did you mean 'weight_decay'"),
        ("AdamW", {"weight_decay": None}, "use Adam"),
        ("Ftrl", {"learning_rate_power": 0.5}, "learning_rate_power=0.5"),
        ("Adagrad", {"gradient_accumulation_steps": 1.5}, "gradient_accumulation_steps=1.5"),
        ("Muon", {"exclude_layers": "head"}, "a list of strings"),
    ],
)
def test_bad_arguments_are_refused(name, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(optimizers, name)(**options)


def test_what_does_not_fit_the_variables_is_refused():
    optimizer, weight = optimizers.Adagrad(), Variable([1.0, 2.0], name="w")
    with pytest.raises(ValueError, match=r"shape \(1,\) for 'w'"):
        optimizer.apply([[1.0]], [weight])
    with pytest.raises(ValueError, match="'w' twice"):
        optimizer.apply([[1.0, 1.0]] * 2, [weight] * 2)
    with pytest.raises(ValueError, match="No gradients for any variable"):
        optimizer.apply([None], [weight])
    with pytest.raises(ValueError, match=r"expected \[\(\), \(\), \(2,\)\]"):
        optimizer.set_weights([1, 0.1])


def test_the_numpy_backend_says_to_train_with_torch():
    with using_backend("numpy"), pytest.raises(NotImplementedError, match="use torch"):
        optimizers.Lion().apply([1.0], [Variable(1.0)])
