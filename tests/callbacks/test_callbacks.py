import cProfile
import csv

import numpy as np
import pytest

import kerasish
from kerasish import callbacks
from tests.support import assert_close, assert_identical

X, Y = np.ones((4, 1), "float32"), np.zeros((4, 1), "float32")


def make(k=kerasish, optimizer=None):
    model = k.Sequential([k.Input((1,)), k.layers.Dense(1, kernel_initializer="ones")])
    model.compile(optimizer or k.optimizers.SGD(0.05), "mse")
    return model


def scripted(k, scores):
    """Logs `scores` as "score", one for each epoch."""
    return k.callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, logs: logs.update(score=scores[epoch])
    )


def fit(model, *listeners, epochs=3, **options):
    return model.fit(X, Y, epochs=epochs, verbose=0, callbacks=list(listeners), **options).history


@pytest.mark.parametrize("seed", range(12))
def test_stopping_and_rates_follow_keras_on_random_curves(keras, seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(0, 8, 15).astype(float).tolist()
    shared = {
        "monitor": "score",
        "mode": ["min", "max"][seed % 2],
        "min_delta": [0, 1.5][seed // 2 % 2],
    }
    stopping = {
        "patience": int(rng.integers(2, 7)),
        "baseline": [None, 3.0][seed % 3 == 0],
        "start_from_epoch": seed % 3,
    }
    plateau = {
        "patience": int(rng.integers(0, 3)),
        "cooldown": int(rng.integers(3)),
        "factor": 0.5,
        "min_lr": 0.005,
    }
    results = []
    for k in kerasish, keras:
        model = make(k)
        early = k.callbacks.EarlyStopping(**shared, **stopping, restore_best_weights=True)
        history = fit(
            model,
            scripted(k, scores),
            early,
            k.callbacks.ReduceLROnPlateau(**shared, **plateau),
            epochs=15,
        )
        results.append([history["learning_rate"], early.stopped_epoch, model.get_weights()])
    assert_close(*results)


def test_the_best_weights_are_restored_after_an_exception():
    model, once = make(), make()
    fit(once, epochs=1)
    early = callbacks.EarlyStopping("score", mode="min", patience=9, restore_best_weights=True)
    with pytest.raises(IndexError):
        fit(model, scripted(kerasish, [1, 2]), early)
    assert_identical(model.weights, once.weights)


def test_a_monitored_name_must_be_logged():
    with pytest.raises(
        ValueError, match=r"'val_loss' is not logged. The logs have \['loss'\]. Give fit validation"
    ):
        fit(make(), callbacks.EarlyStopping())
    with pytest.raises(ValueError, match="Did you mean 'val_loss'"):
        fit(make(), callbacks.ReduceLROnPlateau("val_los"), validation_data=(X, Y))
    with pytest.raises(ValueError, match="whether higher is better"):
        fit(make(), scripted(kerasish, [1] * 3), callbacks.EarlyStopping("score"))
    history = fit(
        make(), callbacks.EarlyStopping(), epochs=4, validation_data=(X, Y), validation_freq=2
    )
    assert len(history["val_loss"]) == 2
    with pytest.raises(ValueError, match="a validation_freq that its epochs reach"):
        fit(make(), callbacks.EarlyStopping(), validation_data=(X, Y), validation_freq=4)
    with pytest.raises(ValueError, match="one number, not 2"):
        fit(make(), scripted(kerasish, [np.ones(2)]), callbacks.EarlyStopping("score", mode="max"))
    with pytest.raises(ValueError, match="one name"):
        callbacks.EarlyStopping(["loss"])
    with pytest.raises(ValueError, match="on_epoch_end=3, expected a function"):
        callbacks.LambdaCallback(on_epoch_end=3)


def test_scheduler():
    for schedule in lambda epoch: 0.025 / 2**epoch, lambda epoch, rate: rate / 2:
        assert_close(
            fit(make(), callbacks.LearningRateScheduler(schedule))["learning_rate"],
            [0.025, 0.0125, 0.00625],
        )
    decaying = kerasish.optimizers.SGD(kerasish.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5))
    with pytest.raises(TypeError, match="not a schedule"):
        fit(make(optimizer=decaying), callbacks.ReduceLROnPlateau("loss"))


def test_checkpoints(tmp_path):
    best = callbacks.ModelCheckpoint(
        tmp_path / "new/{epoch}-{score:.1f}.weights.h5", "score", 0, True, True, "max"
    )
    often = callbacks.ModelCheckpoint(
        tmp_path / "{epoch}-{batch}.h5", save_weights_only=True, save_freq=3
    )
    model, twin = make(), make()
    fit(model, scripted(kerasish, [1, 0, 2]), best, often, batch_size=2)
    names = sorted(path.name for path in tmp_path.rglob("*.h5"))
    assert names == ["1-1.0.weights.h5", "2-1.h5", "3-2.0.weights.h5", "3-2.h5"]
    twin.load_weights(tmp_path / "new/3-2.0.weights.h5")
    assert_identical(twin.weights, model.weights)


def test_a_checkpoint_of_the_whole_model_trains_on(tmp_path):
    model = make(optimizer="adam")
    fit(model, callbacks.ModelCheckpoint(tmp_path / "m.keras"))
    twin = kerasish.models.load_model(tmp_path / "m.keras")
    assert fit(twin) == fit(model)


def test_a_bad_checkpoint_path_fails_before_training(tmp_path):
    model = make()
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="cannot write to"):
        fit(model, callbacks.ModelCheckpoint(tmp_path / "file/m.keras"))
    assert int(model.optimizer.iterations) == 0
    with pytest.raises(ValueError, match="goes with save_weights_only=True"):
        callbacks.ModelCheckpoint("m.weights.h5")


def test_csv_gains_columns_appends_by_name_and_keeps_text_as_text(tmp_path):
    path = tmp_path / "log.csv"
    first = fit(make(), callbacks.CSVLogger(path), validation_data=(X, Y), validation_freq=2)
    fit(make(), scripted(kerasish, ['=1+"a,b"']), callbacks.CSVLogger(path, append=True), epochs=1)
    with open(path, newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["epoch"] for row in rows] == ["0", "1", "2", "0"]
    assert [float(row["loss"]) for row in rows[:3]] == first["loss"]
    assert [row["val_loss"] for row in rows] == ["NA", str(first["val_loss"][0]), "NA", "NA"]
    assert rows[3]["score"] == '\'=1+"a,b"'
    before = path.read_bytes()
    with pytest.raises(ValueError, match="separator=';'"):
        fit(make(), callbacks.CSVLogger(path, ";", append=True))
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["{}.keras", "{epoch.keras", "{loss:02d}.keras"])
def test_a_checkpoint_path_that_cannot_be_filled_in_fails_before_training(name, tmp_path):
    model = make()
    with pytest.raises(ValueError, match="one that can be filled in"):
        fit(model, callbacks.ModelCheckpoint(tmp_path / name))
    assert int(model.optimizer.iterations) == 0


def test_the_best_weights_are_restored_if_another_callback_fails_at_the_end():
    model = make()
    stopper = callbacks.EarlyStopping("score", mode="max", patience=9, restore_best_weights=True)
    failing = callbacks.LambdaCallback(on_train_end=lambda logs: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit(model, scripted(kerasish, [3, 2, 1]), failing, stopper)
    assert all(map(np.array_equal, model.get_weights(), stopper.best_weights))


def appended(path, text):
    path.write_bytes(text)
    logger = callbacks.CSVLogger(path, append=True)
    logger.on_train_begin()
    logger.on_epoch_end(1, {"loss": 0.5, "val_loss": 0.25})
    return path.read_bytes().split(b"\r\n")[:-1]


@pytest.mark.parametrize(
    ("lines", "row"),
    [
        ([b"Epoch, loss, Val Loss", b"0, 1, 2"], b"1,0.5,0.25"),
        ([b"val_loss,LOSS,loss,epoch", b"2,a,1,0"], b"0.25,NA,0.5,1"),
        ([b"epoch,loss,val_loss,,", b"0,1,2,caf\xe9,kept too"], b"1,0.5,0.25,NA,NA"),
    ],
)
def test_csv_appends_to_a_log_that_someone_has_edited(lines, row, tmp_path):
    text = b"\xef\xbb\xbf" + b"\n  \n".join(lines) + b"\n,,"
    assert appended(tmp_path / "log.csv", text) == [*lines, row]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"epoch;loss\n0;1,5\n", "Pass separator=';'"),
        (b"My run\nepoch,loss\n", "its first line, 'My run', has no 'epoch' column"),
        (b"epoch,loss\n0,1,5\n", "the line '0,1,5' has more cells"),
        ("epoch,loss\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_csv_names_what_keeps_it_from_appending(text, words, tmp_path):
    with pytest.raises(ValueError, match=words):
        appended(tmp_path / "log.csv", text)
    assert (tmp_path / "log.csv").read_bytes() == text


def test_lambda_callback_refuses_an_unknown_hook():
    with pytest.raises(TypeError, match="Did you mean 'on_epoch_end'"):
        callbacks.LambdaCallback(on_epoch_ends=print)


def test_a_fit_on_one_batch_makes_at_most_twice_the_calls_of_train_on_batch():
    def calls(run, **options):
        run(X, Y, **options)
        with cProfile.Profile() as profile:
            run(X, Y, **options)
        return sum(entry.callcount for entry in profile.getstats())

    model = make()
    assert calls(model.fit, verbose=0) <= 2 * calls(model.train_on_batch)


def test_each_optimizer_of_several_gets_its_rate():
    optimizers = kerasish.optimizers
    first, rest = optimizers.SGD(0.1), optimizers.SGD(0.01)
    model = make(
        optimizer=optimizers.MultiOptimizer(optimizers.OptimizerMap(rest, {".*kernel": first}))
    )
    plateau = callbacks.ReduceLROnPlateau("loss", 0.1, patience=1, min_delta=9, min_lr=1e-3)
    history = fit(
        model, callbacks.LearningRateScheduler(lambda _, rate: rate / 2), plateau, epochs=2
    )
    logged = sorted(values for name, values in history.items() if name.startswith("learning_rate_"))
    np.testing.assert_allclose(logged, [[0.005, 0.0025], [0.05, 0.025]], 1e-6)
    assert_close([first.learning_rate, rest.learning_rate], [0.0025, 0.001], 1e-6)
