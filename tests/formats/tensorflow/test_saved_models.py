"""SavedModels, against TensorFlow's outputs and its next step of training."""

import numpy as np
import pytest

import kerasish
from kerasish import saved_model
from kerasish.models import load_model
from tests.formats.tensorflow import models
from tests.formats.tensorflow.test_checkpoints import OPTIMIZERS, assert_resumes
from tests.support import assert_close

OF_KERAS = [*OPTIMIZERS, "recurrent", "text", "table"]


@pytest.mark.parametrize("name", OF_KERAS)
def test_load_model(made, name):
    path, answers = made(name)
    model = load_model(path)
    assert_close(model.predict(answers["x"], verbose=0), answers["y"])
    if name in OPTIMIZERS:
        assert_resumes(model, answers)


@pytest.mark.parametrize("name", [*OF_KERAS, "module", "session", "loop", "export"])
def test_the_graphs(made, name):
    path, answers = made(name)
    loaded = saved_model.load(path)
    assert_close(loaded.predict(answers["x"], verbose=0), answers["y"])
    assert_close(loaded(answers["x"]), answers["y"])
    served = loaded.signatures["serving_default"](answers["x"])
    assert_close(np.asarray(served), answers["y"])
    assert_close(*served.values(), answers["y"])


def test_a_graph_model_trains_as_its_layers_do(made):
    path, answers = made("conv")
    graph, layered, y = saved_model.load(path), load_model(path), np.ones_like(answers["y"])
    for model in graph, layered:
        model.compile("sgd", "mse")
        model.train_on_batch(answers["x"], y)
    assert_close(graph(answers["x"]), layered(answers["x"]), 1e-4)


def test_classes_that_are_given_are_used(made, tmp_path):
    path, answers = made("custom")
    given = {"Scale": models.scale_class(kerasish), "square": lambda x: x * x}
    model = load_model(path, given)
    assert type(model.layers[2]) is given["Scale"]
    model.save(tmp_path / "again.keras")
    assert_resumes(load_model(tmp_path / "again.keras", given), answers)
    with pytest.raises(NotImplementedError, match="custom_objects"):
        load_model(path).save(tmp_path / "again.keras")


def test_a_subclass_that_is_given_is_used(made):
    path, answers = made("subclassed")
    model = load_model(path, {"Net": (cls := type(models.subclassed(kerasish)))})
    assert type(model) is cls and model.built
    assert_resumes(model, answers)


def test_layers_without_classes_inside_others(made):
    path, answers = made("nested")
    assert_resumes(load_model(path), answers)


def test_masks_are_not_lost_at_a_layer_without_its_class(made):
    path, answers = made("masked")
    with pytest.warns(UserWarning, match="one saved graph.*masks"):
        assert_close(load_model(path)(answers["x"]), answers["y"])


@pytest.mark.parametrize("name", ["tiny", "custom", "subclassed"])
def test_a_checkpoint_fits_what_runs_saved_graphs(made, name):
    (path, answers), prefix = made(name), made(f"{name}_weights/ckpt")[0]
    for model, source in (load_model(path), path), (saved_model.load(path), prefix):
        model.set_weights([np.ones_like(w) for w in model.get_weights()])
        model.load_weights(source)
        assert_close(model(answers["x"]), answers["y"])


def test_a_modules_parts(made):
    path, answers = made("module")
    module = load_model(path)
    found = module.ids(["yes", "maybe", "no"])
    assert found["ids"].numpy().tolist() == [1, -1, 0] and found["count"] == 3
    assert module.signatures["ids"](words=np.array(["no"]))["ids"].numpy().tolist() == [0]
    assert [module.scaled(np.ones(2), x)[0] for x in (True, False)] == [2, 1]
    calls = module.calls.numpy()
    with kerasish.GradientTape() as tape:
        y = module(answers["x"])
    assert_close(tape.gradient(y, module.w), answers["gradient"], 1e-4)
    assert module.calls.numpy() == calls + 1 and len(module.trainable_variables) == 3
    module.parts[0].assign(0.0)
    assert not np.allclose(module(answers["x"]), answers["y"])
    with pytest.raises(ValueError, match=r"got shape \(2, 4\)"):
        module(np.ones((2, 4)))


def test_a_session_graph_trains_as_a_layer(made):
    path, answers = made("session")
    layer = kerasish.layers.TFSMLayer(path, call_endpoint="serving_default")
    x = kerasish.Input((3,))
    model = kerasish.Model(x, layer(x)["y"])
    assert_close(model(answers["x"]), answers["y"])
    model.compile(kerasish.optimizers.SGD(1.0), "categorical_crossentropy")
    losses = model.fit(answers["x"], np.eye(2)[[0] * 4], epochs=3, verbose=0).history["loss"]
    assert len(model.trainable_weights) == 2 and losses[-1] < losses[0]
    with pytest.raises(ValueError, match="reads no other file"):
        saved_model.TFSMLayer.from_config(layer.get_config())
    with pytest.raises(ValueError, match="serving_default"):
        saved_model.TFSMLayer(path)


def test_operations(made):
    path, cases = made("operations")
    loaded = saved_model.load(path)
    for name, (inputs, expected) in cases.items():
        for got, wanted in zip(getattr(loaded, name)(*inputs), expected, strict=True):
            if wanted.dtype == object:
                wanted = np.vectorize(bytes.decode, [object])(wanted)
            assert np.asarray(got).dtype == wanted.dtype, name
            assert_close(got, wanted, 1e-4)
