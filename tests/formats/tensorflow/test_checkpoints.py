"""TensorFlow's checkpoints, against its outputs and its next step of training."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import kerasish
from kerasish import Checkpoint, CheckpointManager, layers, optimizers
from kerasish.base.errors import FileError
from kerasish.formats.checkpoint import latest_checkpoint, list_variables, load_variable
from tests.formats.tensorflow import models
from tests.support import assert_close, assert_identical

OPTIMIZERS = {
    "dense": lambda: optimizers.Adam(),
    "tiny": lambda: optimizers.Adam(),
    "conv": lambda: optimizers.RMSprop(momentum=0.5),
    "attention": lambda: optimizers.SGD(momentum=0.9),
    "custom": lambda: optimizers.RMSprop(centered=True),
    "subclassed": lambda: optimizers.SGD(momentum=0.9),
}


def assert_resumes(model, answers):
    assert_close(model(answers["x"]), answers["y"])
    model.train_on_batch(answers["x"], np.ones_like(answers["y"]))
    assert_close(model(answers["x"]), answers["next"], 1e-3)


@pytest.mark.parametrize("name", [*OPTIMIZERS, "recurrent"])
def test_load_weights(made, name):
    prefix, answers = made(f"{name}_weights/ckpt")
    model = getattr(models, name)(kerasish)
    model.load_weights(prefix).expect_partial()
    assert_close(model(answers["x"]), answers["y"])


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_load_weights_resumes_the_optimizer(made, name):
    prefix, answers = made(f"{name}_weights/ckpt")
    model = getattr(models, name)(kerasish)
    model.compile(OPTIMIZERS[name](), "mse")
    model.load_weights(prefix)
    assert_resumes(model, answers)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_restore(made, name):
    folder, answers = made(f"{name}_run")
    model, step = getattr(models, name)(kerasish), kerasish.Variable(0, trainable=False)
    model.compile(OPTIMIZERS[name](), "mse")
    status = Checkpoint(net=model, opt=model.optimizer, step=step).restore(
        latest_checkpoint(folder)
    )
    assert step.numpy() == 7
    assert_resumes(model, answers)
    status.assert_consumed()


def test_restore_of_a_root_and_of_a_part(made):
    prefix, answers = made("tiny_weights/ckpt")
    Checkpoint(model := models.tiny(kerasish)).restore(prefix).expect_partial()
    assert_close(model(answers["x"]), answers["y"])
    with pytest.raises(FileError, match="Nothing in"):
        Checkpoint(other=kerasish.Variable(1.0)).restore(prefix)
    with pytest.warns(UserWarning, match="only in part"):
        Checkpoint(step=kerasish.Variable(0, trainable=False)).restore(made("tiny_run/ckpt-1")[0])


def test_a_manager_goes_on_from_tensorflows_numbers(made, tmp_path):
    source, answers = made("tiny_run")
    folder = shutil.copytree(source, tmp_path / "run")
    manager = CheckpointManager(Checkpoint(net=(model := models.tiny(kerasish))), folder, 1)
    manager.checkpoint.restore(manager.latest_checkpoint).expect_partial()
    assert_close(model(answers["x"]), answers["y"])
    assert manager.save() == latest_checkpoint(folder) == str(folder / "ckpt-2.h5")
    assert (folder / "ckpt-1.index").exists()


def test_another_kind_of_optimizer_starts_afresh(made):
    model = models.tiny(kerasish)
    model.build((None, 3))
    model.compile(optimizers.RMSprop(0.5, momentum=0.5), "mse")
    model.load_weights(made("tiny_weights/ckpt")[0])
    assert model.optimizer.iterations.numpy() == 0 and model.optimizer.learning_rate.numpy() == 0.5


@pytest.mark.parametrize("units", [[2], [2, 3], [2, 2, 2]])
def test_a_model_that_does_not_fit_is_left_alone(made, units):
    model = kerasish.Sequential([kerasish.Input((3,)), *map(layers.Dense, units)])
    before, (prefix, _) = model.get_weights(), made("tiny_weights/ckpt")
    with pytest.raises(FileError, match="no weight was changed"):
        model.load_weights(prefix)
    assert_identical(model.get_weights(), before)
    with pytest.warns(UserWarning, match="skipped"):
        model.load_weights(prefix, skip_mismatch=True)
    key = "layer_with_weights-0/kernel/.ATTRIBUTES/VARIABLE_VALUE"
    assert_identical(model.weights[0], load_variable(prefix, key))


def test_layers_without_weights_make_no_difference(made):
    prefix, answers = made("tiny_weights/ckpt")
    model = kerasish.Sequential([layers.Dense(2), layers.Activation("tanh"), layers.Dense(2)])
    model.load_weights(f"{prefix}.index")
    assert_close(model(answers["x"]), answers["y"])


def test_variables_by_name(made):
    prefix, answers = made("session_weights/ckpt")
    assert ("dense/kernel", [3, 2]) in list_variables(Path(prefix).parent)
    for restore in kerasish.Model.load_weights, lambda m, p: Checkpoint(m=m).restore(p):
        restore(model := kerasish.Sequential([layers.Dense(2, "softmax", name="dense")]), prefix)
        assert_close(model(answers["x"]), answers["y"])
    other = kerasish.Sequential([kerasish.Input((3,)), layers.Dense(2, name="other")])
    with pytest.raises(FileError, match="missing from the file"):
        other.load_weights(prefix)


@pytest.mark.parametrize("name", ["cp.ckpt", "checkpoint", "new/résumé"])
def test_save_weights_to_a_prefix(tmp_path, name):
    model, fresh, x = models.tiny(kerasish), models.tiny(kerasish), np.ones((1, 3))
    assert latest_checkpoint(tmp_path) is None
    for _ in range(2):
        model(x)
        model.set_weights([w + 1 for w in model.get_weights()])
        model.save_weights(tmp_path / name)
        assert latest_checkpoint((tmp_path / name).parent) == str(tmp_path / name)
        fresh.load_weights(tmp_path / name).assert_consumed()
        assert_identical(fresh(x), model(x))
