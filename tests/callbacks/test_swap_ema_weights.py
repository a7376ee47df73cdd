import numpy as np
import pytest

import kerasish
from kerasish import callbacks
from tests.support import assert_close, assert_identical, floats, to_array


def make(library, use_ema=True):
    ones = {"kernel_initializer": "ones"}
    model = library.Sequential([library.Input((3,)), library.layers.Dense(1, **ones)])
    model.compile(library.optimizers.SGD(0.1, use_ema=use_ema, ema_momentum=0.8), "mse")
    return model


@pytest.fixture
def data(rng):
    x, y = floats(rng, 16, 3), floats(rng, 16, 1)
    return dict(x=x, y=y, validation_data=(x, y), batch_size=4, shuffle=False, verbose=0)


@pytest.mark.parametrize("swap_on_epoch", [False, True])
def test_a_run_is_that_of_keras(keras, data, swap_on_epoch):
    def run(library):
        model, seen = make(library), []
        spy = library.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: seen.append(to_array(model.weights[0]))
        )
        swap = library.callbacks.SwapEMAWeights(swap_on_epoch)
        logs = model.fit(**data, epochs=3, callbacks=[swap, spy]).history
        return [np.array(logs["loss"]), np.array(logs["val_loss"]), *seen, *model.get_weights()]

    assert_close(run(kerasish), run(keras))


def test_an_early_stop_still_ends_with_the_averages(data):
    stop = callbacks.LambdaCallback(on_epoch_end=lambda *_: setattr(model, "stop_training", True))
    model, plain = make(kerasish), make(kerasish)
    model.fit(**data, epochs=9, callbacks=[callbacks.SwapEMAWeights(True), stop])
    plain.fit(**data, epochs=1)
    assert_identical(model.get_weights(), plain.get_weights())


def test_predict_uses_the_averages_and_puts_the_weights_back(data):
    model, swap, x = make(kerasish), [callbacks.SwapEMAWeights()], data["x"]
    assert_close(model.predict(x, callbacks=swap, verbose=0), x.sum(1, keepdims=True))
    for _ in range(3):
        model.train_on_batch(x, data["y"])
    before, averaged = model.get_weights(), model.predict(x, callbacks=swap, verbose=0)
    assert_identical(model.get_weights(), before)
    assert not np.allclose(averaged, model.predict(x, verbose=0))
    model.optimizer.finalize_variable_values(model.trainable_weights)
    assert_identical(averaged, model.predict(x, verbose=0))


@pytest.mark.parametrize("hook", ["on_test_batch_end", "on_epoch_end"])
def test_an_exception_leaves_the_weights_that_training_reached(data, hook):
    model, plain = make(kerasish), make(kerasish, use_ema=False)
    failing = callbacks.LambdaCallback(**{hook: lambda *_: 1 / 0})
    with pytest.raises(ZeroDivisionError):
        model.fit(**data, callbacks=[callbacks.SwapEMAWeights(True), failing])
    plain.fit(**data)
    assert_close(model.get_weights(), plain.get_weights())


def test_an_optimizer_without_averages_is_refused_before_training(data):
    model = make(kerasish, use_ema=False)
    with pytest.raises(ValueError, match="use_ema=True"):
        model.fit(**data, callbacks=[callbacks.SwapEMAWeights()])
    assert int(model.optimizer.iterations) == 0


@pytest.mark.parametrize("save_freq", ["epoch", 3])
@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize("hook", ["on_test_batch_end", "on_epoch_end", "on_train_batch_end"])
def test_a_resumed_run_ends_with_the_same_weights(data, tmp_path, save_freq, error, hook):
    def run(stops):
        def stop(*_):
            if stops and int(model.optimizer.iterations) >= 6:
                raise error

        model = make(kerasish)
        chosen = [callbacks.SwapEMAWeights(True), callbacks.LambdaCallback(**{hook: stop})]
        chosen.append(callbacks.BackupAndRestore(tmp_path, save_freq))
        logs = model.fit(**data, epochs=3, callbacks=chosen).history
        return [*model.get_weights(), np.array(logs["val_loss"])]

    whole = run(False)
    with pytest.raises(error):
        run(True)
    assert_identical(run(False), whole)


def test_a_failed_evaluate_puts_the_weights_back(data):
    model = make(kerasish)
    for _ in range(3):
        model.train_on_batch(data["x"], data["y"])
    before = model.get_weights()
    for run, targets in (model.evaluate, [data["y"]]), (model.predict, []):
        with pytest.raises(ValueError):
            run(data["x"][:, :2], *targets, callbacks=[callbacks.SwapEMAWeights()], verbose=0)
        assert_identical(model.get_weights(), before)
