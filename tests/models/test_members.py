"""Paths, stateless calls, state trees and the other members that Keras's layers and models have."""

import numpy as np
import pytest
import torch

import kerasish
from kerasish import layers, metrics, ops, optimizers
from tests.support import assert_close, floats

X = floats(np.random.default_rng(0), 6, 4)
Y = X[:, :2] * 2


def block_of(lib, early=False):
    class Block(lib.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.dense = lib.layers.Dense(4, name="proj")
            if early:
                self.dense.build((None, 4))

        def call(self, x):
            return self.dense(x)

    return Block


def nested(lib, kind):
    L, Block = lib.layers, block_of(lib)
    parts = [
        Block(name="a"),
        lib.Sequential([Block(name="a"), L.BatchNormalization(name="bn")], name="inner"),
        L.Bidirectional(L.LSTM(2, return_sequences=True, name="rnn"), name="both"),
        L.TimeDistributed(L.Dense(4, name="each"), name="steps"),
    ]
    if kind == "functional":
        x = y = lib.Input((3, 4))
        for part in parts:
            y = part(y)
        return lib.Model(x, L.MultiHeadAttention(1, 2, name="mha")(y, y))
    model = lib.Sequential([lib.Input((3, 4))][: kind == "declared"] + parts, name="m")
    model.build((None, 3, 4)) if kind == "build" else model(np.ones((1, 3, 4)))
    return model


def normalized():
    stack = [
        layers.Dense(3, activity_regularizer="l2"),
        layers.BatchNormalization(),
        layers.Dense(2),
    ]
    return kerasish.Sequential([kerasish.Input((4,)), *stack])


@pytest.mark.parametrize("kind", ["functional", "declared", "build", "call"])
def test_paths_are_keras_own(keras, kind):
    ours, theirs = (sorted(w.path for w in nested(lib, kind).weights) for lib in (kerasish, keras))
    assert ours == theirs


def test_paths_differ_where_keras_repeats_them(tmp_path):
    def tower(name):
        return kerasish.Model(x := kerasish.Input((4,)), layers.Dense(4, name="d")(x), name=name)

    class Twins(kerasish.Layer):
        def build(self, shape):
            self.both = [layers.Dense(4, name="d") for _ in "ab"]
            self.scales = [self.add_weight((), name="w") for _ in "ab"]

        def call(self, x):
            return self.both[1](self.both[0](x)) * self.scales[0] * self.scales[1]

    Early, x = block_of(kerasish, early=True), kerasish.Input((4,))
    models = [
        kerasish.Model(x, tower("b")(tower("a")(x)), name="m"),
        kerasish.Sequential([x, tower("a"), tower("b")]),
        kerasish.Sequential([Early(name="a"), Early(name="b"), Twins()]),
    ]
    for model in models:
        model(X)
        assert len({w.path for w in model.weights}) == len(model.weights)
    models[0].save(tmp_path / "m.keras")
    for model in models[0], kerasish.saving.load_model(tmp_path / "m.keras"):
        assert [w.path for w in model.weights[::2]] == ["m/a/d/kernel", "m/b/d/kernel"]


def test_name_scopes_and_policy_maps():
    with kerasish.name_scope("a"), kerasish.name_scope("b"):
        assert kerasish.Variable(1.0, name="v").path == "a/b/v"
    policies = kerasish.dtype_policies.DTypePolicyMap(None, {"m/low": "mixed_bfloat16"})
    stack = [layers.Dense(2, name=name, dtype=policies) for name in ("high", "low")]
    model = kerasish.Sequential(stack, name="m")
    assert stack[0].path is None and ops.dtype(model(X)) == "bfloat16"
    for one in model, kerasish.Sequential.from_config(model.get_config()):
        assert [(x.path, x.compute_dtype) for x in one.layers] == [
            ("m/high", "float32"),
            ("m/low", "bfloat16"),
        ]


def test_a_subclass_may_use_the_members_names():
    names = [
        "path",
        "operations",
        "parameters",
        "training",
        "input_dtype",
        "train",
        "metrics_variables",
        "to",
    ]

    class Mine(kerasish.Model):
        def __init__(self, path="a", operations=2):
            super().__init__()
            self._path = path
            for name in names[1:]:
                setattr(self, name, operations)

        def call(self, x):
            return x

    model = Mine()
    model(X)
    assert all(getattr(model, name) == 2 for name in names[1:])
    assert model.get_config()["path"] == "a"
    model.path = "b"
    assert model.path == model.get_config()["path"] == "b"


@pytest.mark.parametrize("base", [layers.Layer, kerasish.Model, metrics.Metric, kerasish.Loss])
def test_a_config_may_name_its_arguments_beside_those_of_super(base):
    class Mine(base):
        def __init__(self, units, rate=1, unsaved=None, **options):
            super().__init__(**options)
            self.width = units

        def get_config(self):
            inherited = super().get_config()
            del inherited["unsaved"]
            return dict(units=self.width, **inherited)

    config = Mine(3, 5, name="mine").get_config()
    assert type(config) is dict and "unsaved" not in config
    assert (config["units"], config["rate"], config["name"]) == (3, 5, "mine")


def test_a_stateless_call_is_that_of_a_model_with_those_weights():
    model, other = normalized(), normalized()
    before = model.get_weights()
    given = [torch.tensor(v.numpy(), requires_grad=True) for v in other.trainable_variables]
    outputs, statistics, losses = model.stateless_call(
        given, other.non_trainable_variables, X, training=True, return_losses=True
    )
    with kerasish.GradientTape() as tape:
        wanted = other(X, training=True)
        total = ops.sum(wanted**3) + other.losses[0]
    assert_close(outputs, wanted), assert_close(statistics, other.non_trainable_variables)
    gradients = torch.autograd.grad(ops.sum(outputs**3) + losses[0], given)
    assert_close(list(gradients), tape.gradient(total, other.trainable_variables), 1e-4)
    with kerasish.GradientTape() as tape:
        tape.watch(given := [ops.convert_to_tensor(v.numpy()) for v in other.trainable_variables])
        outputs, _, losses = model.stateless_call(
            given, statistics, X, training=True, return_losses=True
        )
        total = ops.sum(outputs**3) + losses[0]
    assert_close(tape.gradient(total, given), list(gradients), 1e-4)
    assert all(map(np.array_equal, before, model.get_weights()))
    with pytest.raises(ValueError, match="got 1 values as trainable_variables, expected 6"):
        model.stateless_call(given[:1], statistics, X)


def test_nothing_lasts_from_a_stateless_or_symbolic_scope():
    model, optimizer, mean = normalized(), optimizers.Adam(0.1), metrics.Mean()
    model.compile(optimizer, "mse"), model.fit(X, Y, verbose=0)
    state = [*model.weights, *optimizer.variables, *mean.variables]
    before, kernel = [v.numpy() for v in state], model.weights[0]
    for scope in kerasish.SymbolicScope(), kerasish.StatelessScope(collect_losses=True):
        with scope:
            model(X, training=True), mean(3.0), kernel.assign_add(np.ones((4, 3)))
            optimizer.apply([np.ones((4, 3))], [kernel])
            inside = kernel.numpy()
        assert all(np.array_equal(x, v.numpy()) for x, v in zip(before, state, strict=True))
    assert_close(scope.get_current_value(kernel), inside)
    assert len(scope.losses) == 1 and scope.get_current_value(model.weights[1]) is None
    with kerasish.StatelessScope(), pytest.raises(RuntimeError, match="stateless_apply"):
        model.fit(X, Y)


def test_a_stateless_loop_gives_the_numbers_of_fit():
    model, mae = normalized(), metrics.MeanAbsoluteError()
    model.compile(optimizer := optimizers.Adam(0.1), "mse", metrics=["mae"])
    optimizer.build(model.trainable_variables)
    trained, others, own, totals = (
        [v.numpy() for v in group]
        for group in (
            model.trainable_variables,
            model.non_trainable_variables,
            optimizer.variables,
            mae.variables,
        )
    )
    for _ in range(3):
        trained = [torch.tensor(np.array(x), requires_grad=True) for x in trained]
        outputs, others = model.stateless_call(trained, others, X, training=True)
        loss, _ = model.stateless_compute_loss(
            trained, others, model.metrics_variables, X, Y, outputs
        )
        trained, own = optimizer.stateless_apply(own, torch.autograd.grad(loss, trained), trained)
        totals = mae.stateless_update_state(mae.stateless_reset_state(), Y, outputs)
    history = model.fit(X, Y, epochs=3, shuffle=False, verbose=0).history
    assert_close(mae.stateless_result(totals), history["mae"][-1], 1e-4)
    assert_close(loss, history["loss"][-1], 1e-4)
    assert_close(trained[0], model.weights[0], 1e-4)
    assert int(own[0]) == 3 and mae.result() == 0


def test_a_state_tree_resumes_a_run(keras):
    def make(lib):
        model = lib.Sequential([lib.Input((4,)), lib.layers.Dense(2, name="d")], name="m")
        model.compile(lib.optimizers.Adam(0.1, name="adam"), "mse", metrics=["mae"])
        return model

    ours, theirs = make(kerasish), make(keras)
    theirs.train_on_batch(X, Y)
    ours.set_state_tree(tree := theirs.get_state_tree("numpy_array"))
    ours.train_on_batch(X, Y), theirs.train_on_batch(X, Y)
    for kind in "trainable_variables", "optimizer_variables":
        pair = [model.get_state_tree("numpy_array")[kind] for model in (ours, theirs)]
        kerasish.tree.map_structure(assert_close, *pair)
    tree["trainable_variables"]["m"]["d"]["offset"] = 0
    with pytest.raises(ValueError, match="no 'm/d/offset'"):
        ours.set_state_tree(tree)
    assert_close(ours.get_weights(), theirs.get_weights())


def test_torchs_optimizers_train_what_is_not_frozen():
    model = normalized().to("cpu").train()
    model.layers[0].trainable = False
    optimizer, before = torch.optim.SGD(model.parameters(), 0.1), model.get_weights()
    model.layers[1].trainable = False
    model.zero_grad(), (model(X) ** 2).sum().backward(), optimizer.step()
    same = [np.array_equal(*pair) for pair in zip(before, model.get_weights(), strict=True)]
    assert same == [True] * 6 + [False] * 2
    assert model.layers[0].training and not model.eval().layers[0].training
    state = {path: torch.zeros_like(x) for path, x in model.state_dict().items()}
    model.load_state_dict(state)
    assert (
        list(state) == list(dict(model.named_parameters())) and not model.weights[0].numpy().any()
    )


def test_step_functions_and_the_settings_of_compile():
    model = normalized()
    model.compile("sgd", "mse", steps_per_execution=2)
    assert (model.jit_compile, model.run_eagerly, model.steps_per_execution) == (False, False, 2)
    model.make_train_function()(iter([(X, Y)] * 3)), model.train_function([(X, Y)])
    assert int(model.optimizer.iterations) == 3
    model.reset_metrics()
    assert_close(model.test_function([(X, Y)])["loss"], model.evaluate(X, Y, verbose=0))
    assert_close(model.predict_function([X[:2], X[2:]]), model(X))
    model.jit_compile = True
    assert model._kerasish_compiled.jit is not None
    model.run_eagerly = True
    assert model._kerasish_compiled.jit is None
    with pytest.raises(NotImplementedError, match="Override train_step"):
        model.train_function = print
    model.layers[0].supports_jit = False
    with pytest.warns(UserWarning, match="supports_jit"):
        model.compile("sgd", "mse", jit_compile=True)
    assert not model.jit_compile


@pytest.mark.parametrize("key", [1, (0, 2), np.s_[::-1, 1:3], np.s_[..., None, -1], np.s_[[2, 0]]])
def test_a_part_of_a_variable_can_be_assigned(backend, key):
    variable, wanted = kerasish.Variable(X), X.copy()
    wanted[key] = new = floats(np.random.default_rng(1), *wanted[key].shape)
    assert variable[key].assign(new) is variable
    assert_close(variable, wanted)
    with pytest.raises(ValueError, match="for a part of shape"):
        variable[key].assign(np.ones(9))


def test_summary_builds_a_stack_that_starts_with_an_adapted_layer():
    (scale := layers.Normalization()).adapt(X)
    model = kerasish.Sequential([scale, layers.Dense(3)])
    model.summary(print_fn=len)
    assert model.output_shape == (None, 3) and model.layers[1].kernel.shape == (4, 3)


def test_functions_and_operations():
    class Scale(kerasish.Operation):
        def call(self, x):
            return x * 2

    a, b = kerasish.KerasTensor((None, 4)), kerasish.Input((4,))
    function = kerasish.Function([a, b], {"y": Scale()(a) + b})
    assert_close(function([X, X])["y"], 3 * X)
    assert len(function.operations) == 3


def test_an_optional_input_may_be_none(tmp_path):
    class Shift(kerasish.Layer):
        def call(self, x, by=None):
            return x if by is None else x + by

    x, by = kerasish.Input((4,), name="x"), kerasish.Input((4,), name="by", optional=True)
    kerasish.Model([x, by], Shift()(x, by)).save(tmp_path / "m.keras")
    model = kerasish.saving.load_model(tmp_path / "m.keras", {"Shift": Shift})
    for one in model, kerasish.models.clone_model(model):
        assert_close(one([X, X]), 2 * X), assert_close(one([X, None]), X)
        assert_close(one.predict({"x": X}, verbose=0), X)
    with pytest.raises(ValueError, match="'x', which is not optional"):
        model([None, X])
