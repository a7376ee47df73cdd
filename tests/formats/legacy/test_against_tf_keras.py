"""Both directions against the real tf-keras: one batch of files through one TensorFlow process."""

import os
import pickle
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import kerasish
from kerasish import layers, ops, optimizers
from kerasish.base import nest
from kerasish.models import load_model, model_from_json
from tests.layers.cases import MAKERS
from tests.layers.test_every_layer import Subject
from tests.support import ROOT, assert_close, floats, randomize_weights

MIXES = int(os.environ.get("KERASISH_TF_MIXES", 2))
CASES = [(name, mix) for name in sorted(MAKERS) for mix in range(MIXES)]
NOT_IN_KERAS_2 = (
    "Adaptive", "GroupedQueryAttention", "Pipeline", "RMSNormalization", "AugMix", "AutoContrast",
    "Contrast", "CutMix", "Equalization", "MaxNum", "Mel", "MixUp", "Mosaic", "RandAugment",
    "RandomColor", "RandomE", "RandomG", "RandomHue", "RandomInvert", "RandomP", "RandomS",
    "Reversible", "STFT", "Solarization",
)  # fmt: skip
THEIRS = """nested_and_shared partly_frozen states_and_keywords old_layers with_added_loss
arithmetic shapes_and_slices images graph_ops shared_between_models steps_through_a_model
padded_attention"""
TRIPLE = {"triple": lambda x: x * 3}


def on(shape, compute):
    x = kerasish.Input(shape)
    return kerasish.Model(x, compute(x))


def nested():
    inner = on((4,), lambda x: layers.BatchNormalization()(layers.Dense(4)(x)))
    stack = kerasish.Sequential([layers.BatchNormalization(), layers.Dense(4), inner])
    model = on((4,), lambda x: [stack(stack(x)), layers.Dense(2)(inner(x))])
    stack.layers[0].trainable = False
    return model


def trained(optimizer):
    model = kerasish.Sequential([kerasish.Input((4,)), layers.Dense(4, "tanh"), layers.Dense(3)])
    model.compile(optimizer, kerasish.losses.SparseCategoricalCrossentropy(True), metrics=["acc"])
    return model


OURS = {
    "our_nested": nested,
    "our_ops": lambda: on((4,), lambda x: 1 - ops.exp(layers.Dense(4)(x)) * x / 2),
    "our_lambda": lambda: on((4,), layers.Lambda(lambda x: x * 3, name="triple")),
    "our_old_gate": lambda: on((4,), layers.Dense(3, "kerasish>keras2_hard_sigmoid")),
    "our_new_gate": lambda: on((4,), layers.Dense(3, "hard_sigmoid")),
    "our_adam": lambda: trained(optimizers.Adam(0.1)),
    "our_sgd": lambda: trained(optimizers.SGD(optimizers.schedules.CosineDecay(0.1, 5), 0.9)),
}


def classes_in(module, base):
    members = (getattr(module, name) for name in dir(module))
    return {x.__name__: x for x in members if isinstance(x, type) and issubclass(x, base)}


def settings():
    """Each loss, metric and optimizer that needs no argument, as an argument of `compile`."""
    kinds = {
        "loss": classes_in(kerasish.losses, kerasish.losses.Loss),
        "metrics": classes_in(kerasish.metrics, kerasish.metrics.Metric),
        "optimizer": classes_in(optimizers, optimizers.Optimizer),
    }
    for argument, classes in kinds.items():
        for name in sorted(classes.keys() - {"Loss", "Metric"}):
            with suppress(TypeError):
                one = classes[name]()
                yield (
                    f"compiled-{argument}-{name}",
                    {argument: [one] if argument == "metrics" else one},
                )


class Exchange:
    def __init__(self, folder):
        self.folder, self.ours = folder, {}

    def send(self, name, model, x):
        model.save(self.folder / f"{name}.h5")
        (self.folder / f"{name}.x").write_bytes(pickle.dumps(x))
        self.ours[name] = model, x

    def result(self, name, may_fail=False):
        result = pickle.loads((self.folder / f"{name}.result").read_bytes())
        assert may_fail or "error" not in result, result["error"]
        return result


@pytest.fixture(scope="module")
def exchange(tmp_path_factory):
    python = Path(os.environ.get("KERASISH_TF_VENV", ROOT / ".venv-tf"), "bin", "python")
    if not python.exists():
        pytest.skip("needs TensorFlow: run `make tensorflow`, or set KERASISH_TF_VENV")
    exchange, rng = Exchange(tmp_path_factory.mktemp("exchange")), np.random.default_rng(0)
    for name, mix in CASES:
        subject = Subject(name, mix).randomized()
        if name == "TextVectorization":  # TensorFlow leaves capitals outside ASCII as they are.
            subject.data = [np.char.replace(subject.data[0].astype(str), "Ё", "ё").astype(object)]
        exchange.send(f"{name}-{mix}", subject.model, subject.data)
    for name, make in OURS.items():
        model, x = make(), floats(rng, 3, 4)
        randomize_weights(model, rng)
        if model.compiled:
            model.train_on_batch(x, np.arange(3))
        exchange.send(name, model, x)
    for name, arguments in settings():
        model = on((4,), layers.Dense(2))
        model.compile(**{"loss": "mse"} | arguments)
        exchange.send(name, model, floats(rng, 3, 4))
    script = Path(__file__).with_name("in_tensorflow.py")
    settings_of_tf = os.environ | {"TF_USE_LEGACY_KERAS": "1"}
    done = subprocess.run(
        [python, script, exchange.folder], capture_output=True, text=True, env=settings_of_tf
    )
    assert done.returncode == 0, done.stderr
    return exchange


def assert_same_outputs(model, x, expected):
    outputs, expected = nest.flatten(model.predict_on_batch(x)), nest.flatten(expected)
    texts = [np.char.decode(y.astype("S")) if y.dtype == object else y for y in expected]
    assert_close(outputs, texts, 1e-4)


def uses_a_newer_option(layer):
    config = layer.get_config()
    options = "rms_scaling", "sliding_window", "use_gate", "antialias"
    is_preprocessing = "preprocessing" in type(layer).__module__
    is_first = config.get("data_format") == "channels_first"
    return (
        any(map(config.get, options))
        or "'hard_sigmoid'" in str(config)
        or (isinstance(layer, layers.Conv3DTranspose) and max(layer.dilation_rate) > 1)
        or (is_first and (is_preprocessing or isinstance(layer, layers.ZeroPadding1D)))
        or type(layer).__name__.startswith(NOT_IN_KERAS_2)
    )


@pytest.mark.parametrize("name, mix", CASES)
def test_every_layer_there_and_back(name, mix, exchange):
    key = f"{name}-{mix}"
    (model, x), result = exchange.ours[key], exchange.result(key, may_fail=True)
    if uses_a_newer_option(model.layers[-1]):
        assert "Unknown layer" in result["error"] or "kerasish>hard_sigmoid" in result["error"]
        return
    if "maximum supported output rank" in result.get("error", ""):
        pytest.skip("tf-keras has no one-hot encoding for inputs of this shape")
    # Which kernels it lacks depends on whether it uses oneDNN on this processor.
    if re.search(r"^AbortedError|CPU implementation|on (the )?CPU", result.get("error", "")):
        pytest.skip("TensorFlow has no CPU kernel for these options")
    if name == "Softmax" and not model.predict_on_batch(x).sum(model.layers[-1].axis).all():
        pytest.skip("Keras 2 spreads a wholly masked row evenly, where Keras 3 gives zeros")
    assert "error" not in result, result["error"]
    assert_same_outputs(model, x, result["y"])
    if (theirs := exchange.folder / f"{key}.theirs").exists():
        assert_same_outputs(load_model(theirs), x, result["y"])


@pytest.mark.parametrize("name", ["our_nested", "our_ops", "our_lambda", "our_old_gate"])
def test_it_opens_our_models(name, exchange):
    assert_same_outputs(*exchange.ours[name], exchange.result(name)["y"])


def test_it_refuses_a_hard_sigmoid_that_it_would_misread(exchange):
    assert "kerasish>hard_sigmoid" in exchange.result("our_new_gate", may_fail=True)["error"]


@pytest.mark.parametrize("name", ["our_adam", "our_sgd"])
def test_it_trains_on_from_our_file(name, exchange):
    model, x = exchange.ours[name]
    model.train_on_batch(x, np.arange(3))
    assert_close(model.get_weights(), exchange.result(name)["weights"], 1e-4)


@pytest.mark.parametrize("name", THEIRS.split())
def test_we_open_its_models(name, exchange, backend, tmp_path):
    result = exchange.result(name)
    whole = load_model(exchange.folder / f"{name}.theirs")
    in_parts = model_from_json(result["json"])
    in_parts.load_weights(exchange.folder / f"{name}.their_weights")
    whole.save(tmp_path / "again.h5")
    for model in whole, in_parts, load_model(tmp_path / "again.h5"):
        assert_same_outputs(model, result["x"], result["y"])


def test_weights_saved_frozen_fit_a_model_that_is_not(exchange):
    result = exchange.result("partly_frozen")
    model = model_from_json(result["json"].replace('"trainable": false', '"trainable": true'))
    model.load_weights(exchange.folder / "partly_frozen.their_weights")
    assert_same_outputs(model, result["x"], result["y"])


def test_a_lambda_needs_its_function(exchange):
    path, result = exchange.folder / "with_lambda.theirs", exchange.result("with_lambda")
    with pytest.raises(ValueError, match=r"custom_objects=\{'triple': function\}"):
        load_model(path)
    assert_same_outputs(load_model(path, TRIPLE), result["x"], result["y"])


@pytest.mark.parametrize("age", ["old", "new"])
@pytest.mark.parametrize("optimizer", ["adam", "sgd", "rmsprop", "adadelta"])
def test_we_train_on_from_its_file(age, optimizer, exchange):
    result = exchange.result(f"{age}_{optimizer}")
    model = load_model(exchange.folder / f"{age}_{optimizer}.theirs")
    assert_close(model.train_on_batch(result["x"], np.arange(3), return_dict=True), result["logs"])
    assert_close(model.get_weights(), result["weights"], 1e-4)


def test_no_compile_setting_stops_it(exchange):
    results = {name: exchange.result(name, may_fail=True) for name, _ in settings()}
    assert {name: result["error"] for name, result in results.items() if "error" in result} == {}
    uncompiled = [
        name.split("-")[2] for name, result in results.items() if not result["is_compiled"]
    ]
    assert uncompiled == [
        "CTC",
        "CategoricalGeneralizedCrossEntropy",
        "Circle",
        "Dice",
        "SparseCategoricalFocalCrossentropy",
        "Tversky",
        "ConcordanceCorrelation",
        "PearsonCorrelation",
        "Lamb",
        "Muon",
        "ScheduleFreeAdamW",
    ]
