"""An edit to a built layer or model takes effect or is refused."""

import copy
import pickle
import zlib

import numpy as np
import pytest

import kerasish
from kerasish import layers, regularizers
from kerasish.base import nest
from kerasish.base.configurable import given_arguments
from kerasish.layers.layer import layers_in
from tests.layers.cases import MAKERS
from tests.layers.test_every_layer import Subject
from tests.support import assert_close, floats, to_array

# They act when the layer is made or its weights are drawn, or have tests of their own.
NOT_EDITED = "name", "dtype", "trainable", "weights", "layer", "backward_layer", "cell"


def options_of(name, mix):
    options = MAKERS[name](np.random.default_rng([zlib.crc32(name.encode()), mix]), name).options
    return options(kerasish) if callable(options) else options


def another(argument, value, seen):
    if argument.endswith("_regularizer"):
        return "l1"
    if argument.endswith("_constraint"):
        return "non_neg"
    if others := [x for x in seen if repr(x) != repr(value)]:
        return others[0]
    changes = {bool: lambda: not value, int: lambda: value + 1, float: lambda: value / 2 + 0.2}
    return changes.get(type(value), lambda: value)()


def behaviour(subject):
    for layer in layers_in(subject.layer):
        if hasattr(layer, "seed_generator"):
            layer.seed_generator = kerasish.random.SeedGenerator(1)
    model, weights = subject.model, subject.layer.weights
    found = [subject.predict(), model(subject.data, training=True), sum(map(float, model.losses))]
    found += [[v.constraint is None for v in weights], subject.layer.get_weights()]
    return [to_array(x) for x in nest.flatten(found)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", sorted(MAKERS))
def test_a_layer_with_an_argument_set_late_equals_one_made_with_it_or_refuses(name):
    cls = getattr(layers, name)
    mixes = [given_arguments(cls(**options_of(name, mix))) for mix in range(5)]
    given = {key: mix[key] for mix in mixes[::-1] for key in mix}
    for argument, value in given.items():
        if argument in NOT_EDITED or argument.endswith("_initializer"):
            continue
        value = another(argument, value, [mix[argument] for mix in mixes if argument in mix])
        ours = Subject(name, 0).randomized()
        # Strides follow the pool's size only when they are not given.
        kept = {"strides": ours.layer.strides} if argument == "pool_size" else {}
        try:
            twin = Subject(name, 0, layer=cls(**options_of(name, 0) | kept | {argument: value}))
            twin.predict()
        except (ValueError, TypeError, NotImplementedError):
            continue  # It does not go with the other arguments, or with this input.
        ours.predict()
        is_named = isinstance(value, str) and argument.endswith(("regularizer", "activation"))
        try:
            setattr(
                ours.layer, argument, value if is_named else getattr(twin.layer, argument, value)
            )
        except ValueError as error:
            assert f"setting {argument} now would not change" in str(error)
            continue
        shapes = [[v.shape for v in subject.layer.weights] for subject in (ours, twin)]
        assert shapes[0] == shapes[1], argument
        expected = behaviour(twin.with_weights_of(ours))
        try:
            assert_close(behaviour(ours), expected, 1e-4)
        except AssertionError as error:
            raise AssertionError(f"{argument}={value!r} had no effect") from error


def ones_model(**compile_options):
    dense = layers.Dense(1, kernel_initializer="ones", use_bias=False)
    model = kerasish.Sequential([kerasish.Input((3,)), dense])
    model.compile(kerasish.optimizers.SGD(0.125), "mse", **compile_options)
    return model, dense


ZEROS = np.zeros((2, 3)), np.zeros((2, 1))


def test_a_regularizer_and_a_constraint_that_a_callback_sets_hold_from_the_next_step():
    model, dense = ones_model()

    def edit(step, logs):
        if step == 0:
            dense.kernel_regularizer = regularizers.L2(1.0)
        else:
            dense.kernel_regularizer, dense.kernel_constraint = None, lambda w: w * 2

    editing = kerasish.callbacks.LambdaCallback(on_train_batch_end=edit)
    model.fit(np.zeros((3, 3)), np.zeros(3), batch_size=1, verbose=0, callbacks=[editing])
    assert_close(dense.kernel, np.full((3, 1), (1 - 0.125 * 2) * 2))


def test_the_config_has_the_regularizer_that_the_weight_has():
    model, dense = ones_model()
    dense.kernel.regularizer = regularizers.L2(2.0)
    twin = kerasish.models.clone_model(model)
    twin.compile(loss="mse")
    assert twin.evaluate(*ZEROS, verbose=0) == model.evaluate(*ZEROS, verbose=0) == 6


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Bidirectional(layers.GRU(2)),
        lambda: layers.TimeDistributed(layers.Dense(2)),
        lambda: layers.SeparableConv1D(2, 1),
        lambda: kerasish.Sequential([layers.Dense(2)]),
    ],
)
def test_a_regularizer_that_would_miss_a_layers_kernels_is_refused(make, rng):
    layer = make()
    layer(floats(rng, 2, 3, 4))
    with pytest.raises(ValueError, match="has no kernel_regularizer, so it would not reach"):
        layer.kernel_regularizer = regularizers.L2()


def test_a_regularizer_for_a_weight_that_a_layer_lacks_is_no_error():
    layer = layers.BatchNormalization()
    layer.build((None, 2))
    layer.kernel_regularizer = regularizers.L2()
    assert layer.losses == []


@pytest.mark.parametrize(
    "edit",
    [
        lambda found: found.pop(),
        lambda found: found.append(layers.ReLU()),
        lambda found: found.insert(0, layers.ReLU()),
        lambda found: found.remove(found[-1]),
        lambda found: found.__setitem__(-1, layers.ReLU()),
        lambda found: found.__delitem__(slice(1, None)),
    ],
)
def test_changing_the_list_of_layers_is_refused(edit):
    stack, _ = ones_model()
    for model in stack, kerasish.Model(stack.inputs, stack.outputs):
        with pytest.raises(TypeError, match=r"would not change the model.*list\(model.layers\)"):
            edit(model.layers)
        with pytest.raises(TypeError, match="would not change the model"):
            edit(model.outputs)


def test_lists_made_from_the_list_of_layers_are_plain():
    model, dense = ones_model()
    joined = model.layers
    joined += [dense]
    found = model.layers
    for own in joined, found[:], found + [], copy.copy(found), pickle.loads(pickle.dumps(found)):
        assert type(own) is list and isinstance(own.pop(), layers.Dense)
    assert model.layers == [dense]


@pytest.mark.parametrize(
    "name, value",
    [("layers", []), ("outputs", []), ("inputs", []), ("loss", "mae"), ("loss_weights", [2.0])],
)
def test_an_attribute_that_a_model_would_not_read_again_is_refused(name, value):
    with pytest.raises(AttributeError, match=f"setting {name} would not change"):
        setattr(ones_model()[0], name, value)


def test_a_subclass_keeps_what_it_likes_under_the_name_loss():
    class Own(kerasish.Model):
        def compile(self, penalty):
            super().compile("sgd", "mse")
            self.loss = penalty

    model = Own()
    model.compile(abs)
    assert model.loss is abs


def test_a_layer_is_renamed_as_in_tf_keras():
    model, dense = ones_model()
    dense._name = "head"
    assert model.get_layer("head") is dense


def test_a_regularizer_that_a_users_build_has_already_read_is_refused():
    class Own(kerasish.Layer):
        def __init__(self):
            super().__init__()
            self.gain_regularizer = None

        def build(self, input_shape):
            self.gain = self.add_weight((), "ones", regularizer=self.gain_regularizer)

    layer = Own()
    layer.gain_regularizer = regularizers.L2(2.0)
    layer.build((None, 1))
    with pytest.raises(ValueError, match="setting gain_regularizer would not reach"):
        layer.gain_regularizer = None
    assert_close(layer.losses, [2.0])
    layer.gain.regularizer = layer.gain_regularizer = regularizers.L2(3.0)
    assert_close(layer.losses, [3.0])


def test_a_second_kind_of_clipping_is_refused():
    optimizer = kerasish.optimizers.SGD(clipnorm=1.0)
    with pytest.raises(ValueError, match="only one of clipnorm"):
        optimizer.clipvalue = 0.1
    optimizer.clipnorm, optimizer.clipvalue = None, 0.1
    weight = kerasish.Variable(0.0)
    optimizer.apply([5.0], [weight])
    assert_close(weight, -0.001)
