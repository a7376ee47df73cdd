"""Every layer under each policy, against itself in float32 and against Keras."""

import numpy as np
import pytest

import kerasish
from kerasish import layers, mixed_precision, ops
from kerasish.base import nest
from kerasish.base.dtypes import FLOATS
from tests.layers.cases import MAKERS
from tests.layers.test_every_layer import Subject
from tests.support import to_array

# Of the norm of the error, relative to that of the expected values.
TOLERANCES = {"mixed_bfloat16": 4e-2, "mixed_float16": 5e-3, "float64": 1e-4}
MIXES = 2


def assert_near(found, expected, tolerance):
    found, expected = (
        np.concatenate([[], *(to_array(x).ravel() for x in nest.flatten(side))])
        for side in (found, expected)
    )
    assert np.linalg.norm(found - expected) <= tolerance * (np.linalg.norm(expected) + 0.1)


def is_float(y):
    return ops.is_tensor(y) and ops.dtype(y) in FLOATS


def results_of(subject, training):
    """The outputs, and the gradients of a random projection of them."""
    rng, weights = np.random.default_rng(0), subject.layer.trainable_weights
    data = [ops.convert_to_tensor(x) if x.dtype.kind == "f" else x for x in subject.data]
    sources = [*weights, *filter(is_float, data)]
    with kerasish.GradientTape() as tape:
        tape.watch(sources)
        outputs = nest.flatten(subject.model(data, training=training))
        terms = [ops.cast(y, "float32") * rng.normal(size=y.shape) for y in outputs if is_float(y)]
    return outputs, tape.gradient(terms, sources, unconnected_gradients="zero") if terms else []


def rounded(subject, policy):
    """With inputs that the policy holds exactly, so that a maximum stays where it is."""
    dtype = mixed_precision.Policy(policy).compute_dtype
    subject.data = [
        to_array(ops.cast(x, dtype)).astype(x.dtype) if x.dtype.kind == "f" else x
        for x in subject.data
    ]
    return subject


@pytest.mark.parametrize("policy", TOLERANCES)
@pytest.mark.parametrize("name", sorted(MAKERS))
def test_forward_and_backward_follow_float32(name, policy):
    for mix in range(MIXES):
        mixed_precision.set_global_policy("float32")
        plain = rounded(Subject(name, mix).randomized(), policy)
        mixed_precision.set_global_policy(policy)
        subject = rounded(Subject(name, mix).with_weights_of(plain), policy)
        chosen = mixed_precision.global_policy()
        training = not (plain.case.random_in_training or name.startswith("Random"))
        (outputs, gradients), expected = results_of(subject, training), results_of(plain, training)
        for symbol, y in zip(subject.model.outputs, outputs, strict=True):
            assert symbol.dtype == kerasish.backend.standardize_dtype(y.dtype)
        if subject.layer.trainable_weights and name != "TorchModuleWrapper":
            assert {ops.dtype(y) for y in outputs} == {chosen.compute_dtype}
            assert {v.dtype for v in subject.layer.trainable_weights} == {chosen.variable_dtype}
        numbers = [[y for y in side if ops.is_tensor(y)] for side in (outputs, expected[0])]
        assert_near(*numbers, TOLERANCES[policy])
        assert_near(gradients, expected[1], 3 * TOLERANCES[policy])
        assert_near(subject.layer.weights, plain.layer.weights, TOLERANCES[policy])
        if not training:
            random_results = nest.flatten(results_of(subject, True))
            assert all(np.isfinite(to_array(x)).all() for x in random_results)
        mixed_precision.set_global_policy("float32")
        twin = layers.deserialize(layers.serialize(subject.layer))
        assert twin.dtype_policy == subject.layer.dtype_policy


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
@pytest.mark.parametrize("name", sorted(MAKERS.keys() - {"AveragePooling3D", "STFTSpectrogram"}))
def test_outputs_equal_keras(name, policy, keras):
    """On torch, Keras has no 16-bit pooling over three axes, STFT in bfloat16, or full float64."""
    for library in kerasish, keras:
        library.mixed_precision.set_global_policy(policy)
    ours = Subject(name, 0).randomized()
    if ours.case.differs_from_keras:
        pytest.skip(ours.case.differs_from_keras)
    expected = Subject(name, 0, keras).with_weights_of(ours).predict()
    numbers = [
        [np.asarray(y, "float64") for y in nest.flatten(side) if y.dtype.kind not in "OSUT"]
        for side in (ours.predict(), expected)
    ]
    assert_near(*numbers, 2 * TOLERANCES[policy])
