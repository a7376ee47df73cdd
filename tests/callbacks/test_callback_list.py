import numpy as np
import pytest

import kerasish
from kerasish import callbacks, layers, ops
from tests.support import floats

HOOKS = sorted(name for name in vars(callbacks.Callback) if name.startswith("on_"))


@pytest.fixture
def model():
    model = kerasish.Sequential([kerasish.Input((3,)), layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


def test_every_hook_reaches_every_callback_as_in_keras(keras):
    def run(library):
        seen = []

        def spy(name):
            hooks = {h: lambda _, *a, h=h, logs=None: seen.append((name, h)) for h in HOOKS}
            return type("Spy", (library.callbacks.Callback,), hooks)()

        group = library.callbacks.CallbackList([spy("a"), spy("b")], epochs=3)
        for hook in HOOKS:
            getattr(group, hook)(*[7] * ("batch" in hook or "epoch" in hook), logs={"loss": 1.0})
        return seen, [c.params for c in group.callbacks]

    assert run(kerasish) == run(keras) and len(run(kerasish)[0]) == 2 * len(HOOKS)


def test_a_hand_written_loop(model, rng, tmp_path, capsys):
    x, y = floats(rng, 8, 3), floats(rng, 8, 1)
    members = [
        callbacks.EarlyStopping("loss", min_delta=100, patience=2),
        callbacks.CSVLogger(tmp_path / "log.csv"),
    ]
    group = callbacks.CallbackList(members, True, True, model, epochs=9, steps=1)
    group.append(callbacks.LearningRateScheduler(lambda epoch: 0.5**epoch / 8))
    model.stop_training = True  # As an earlier run may have left it.
    group.on_train_begin()
    for epoch in range(9):
        group.on_epoch_begin(epoch)
        with kerasish.GradientTape() as tape:
            loss = ops.mean((model(x) - y) ** 2)
        model.optimizer.apply(tape.gradient(loss, model.weights), model.weights)
        group.on_train_batch_end(0, {"loss": loss})
        group.on_epoch_end(epoch, {"loss": loss, "more": {"each": ops.ones(2)}})
        if model.stop_training:
            break
    group.on_train_end()
    logs = model.history.history
    assert logs["learning_rate"] == [0.125, 0.0625, 0.03125]
    assert logs["loss"][-1] == float(loss) and type(logs["loss"][-1]) is float
    assert isinstance(logs["each"][0], np.ndarray)
    assert len((tmp_path / "log.csv").read_text().splitlines()) == 4
    last = capsys.readouterr().out.splitlines()[-1]
    assert last.startswith("Epoch 3/9 - 1/1") and f"loss: {float(loss):.4f}" in last


def test_fit_sees_the_callbacks_inside(model, capsys):
    group = callbacks.CallbackList([callbacks.CallbackList([callbacks.TerminateOnNaN()])])
    model.fit(np.full((2, 3), np.nan), np.zeros(2), callbacks=group, verbose=0)
    assert "Training stopped" in capsys.readouterr().out


def test_a_callback_keeps_its_model_until_the_list_has_one(model):
    history = callbacks.History()
    history.set_model(model)
    group = callbacks.CallbackList([history], add_history=True)
    assert list(group) == [history] and history.model is model


def test_what_is_not_a_callback_is_refused():
    with pytest.raises(TypeError, match=r"Write History\(\)"):
        callbacks.CallbackList([callbacks.History])


def test_a_backup_that_would_never_be_made_is_refused(model, tmp_path):
    with pytest.raises(ValueError, match="only in fit"):
        callbacks.CallbackList([callbacks.BackupAndRestore(tmp_path)], model=model).on_train_begin()
