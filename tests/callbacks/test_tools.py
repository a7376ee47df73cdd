"""Callbacks and tools of other packages, and callbacks that report elsewhere."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec
from types import SimpleNamespace
from urllib.parse import parse_qs

import numpy as np
import pytest

import kerasish
from kerasish import callbacks, layers
from tests.support import run_python

X = np.linspace(-1, 1, 32, dtype="float32").reshape(16, 2)
Y = X[:, :1] > 0


def fit(*chosen, metric="accuracy", y=Y, epochs=2, verbose=0):
    model = kerasish.Sequential([kerasish.Input((2,)), layers.Dense(1, "sigmoid")])
    model.compile("sgd", "mse", metrics=[metric])
    model.fit(X, y, 8, epochs, verbose, list(chosen), validation_data=(X, Y))
    return model


class Counting:
    def __init__(self, fails_at=None):
        self.losses, self.fails_at = [], fails_at

    def on_epoch_end(self, epoch, logs):
        if epoch == self.fails_at and os.environ.pop("FAIL_ONCE", None):
            raise OSError
        self.losses.append(logs["loss"])


def test_an_object_with_hooks_is_a_callback():
    counting, batches = Counting(), []
    model = fit(counting, SimpleNamespace(on_batch_end=lambda batch, logs: batches.append(batch)))
    assert counting.losses == model.history.history["loss"]
    assert (counting.model, counting.params["steps"], batches) == (model, 2, [0, 1, 0, 1])
    with pytest.raises(TypeError, match="on_epoch_end"):
        fit(print)


def test_a_backup_keeps_such_an_objects_state(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIL_ONCE", "1")
    with pytest.raises(OSError):
        fit(Counting(2), callbacks.BackupAndRestore(tmp_path), epochs=4)
    model = fit(counting := Counting(2), callbacks.BackupAndRestore(tmp_path), epochs=4)
    assert counting.losses == model.history.history["loss"]
    assert len(counting.losses) == 4


def test_callbacks_of_keras_and_tqdm(keras, tmp_path, capsys):
    from tqdm.keras import TqdmCallback

    theirs = keras.callbacks
    model = fit(
        theirs.LearningRateScheduler(lambda epoch: 0.5 / (epoch + 1)),
        theirs.ReduceLROnPlateau("val_loss"),
        stopping := theirs.EarlyStopping(
            "val_accuracy", min_delta=2, patience=2, restore_best_weights=True
        ),
        theirs.ModelCheckpoint(tmp_path / "{epoch}.keras"),
        theirs.CSVLogger(tmp_path / "log.csv"),
        TqdmCallback(verbose=0),
        epochs=9,
    )
    assert stopping.stopped_epoch == model.history.epoch[-1] == 2
    assert model.history.history["learning_rate"] == pytest.approx([0.5, 0.25, 0.5 / 3])
    first = kerasish.models.load_model(tmp_path / "1.keras")
    np.testing.assert_array_equal(first.get_weights()[0], model.get_weights()[0])
    assert len((tmp_path / "log.csv").read_text().splitlines()) == 4
    assert "3/9" in capsys.readouterr().err
    with pytest.raises(TypeError, match="where to resume"):
        fit(theirs.BackupAndRestore(str(tmp_path)))


@pytest.mark.parametrize(("metric", "name"), [("accuracy", "val_acc"), ("acc", "val_accuracy")])
def test_accuracy_has_two_spellings(metric, name, tmp_path):
    saving = callbacks.ModelCheckpoint(
        f"{tmp_path}/{{{name}:.2f}}.keras", name, save_best_only=True
    )
    history = fit(saving, metric=metric).history.history
    assert name not in history
    best = max(history[name])
    assert saving.best == best
    assert (tmp_path / f"{best:.2f}.keras").exists()


def test_a_progbar_logger_prints_in_place_of_the_run(capsys):
    class Brief(callbacks.ProgbarLogger):
        def on_epoch_end(self, epoch, logs=None):
            super().on_epoch_end(epoch, {"val_loss": logs["val_loss"]})

    model = fit(Brief(), verbose=2)
    model.evaluate(X, Y, verbose=2, callbacks=[Brief()])
    model.predict(X, verbose=2, callbacks=[Brief()])
    lines = [line.split(" - ") for line in capsys.readouterr().out.splitlines()]
    assert [(line[0], line[1], len(line)) for line in lines] == [
        ("Epoch 1/2", "2/2", 4), ("Epoch 2/2", "2/2", 4),
        ("Evaluate", "1/1", 5), ("Predict", "1/1", 3),
    ]  # fmt: skip


def test_the_epoch_that_a_nan_ends_is_recorded_but_not_saved(tmp_path):
    y, log = np.full((16, 1), np.nan), callbacks.CSVLogger(tmp_path / "log")
    saving = callbacks.ModelCheckpoint(tmp_path / "m.keras")
    model = fit(callbacks.TerminateOnNaN(), log, saving, y=y)
    assert np.isnan(model.history.history["loss"]).tolist() == [True]
    assert (tmp_path / "log").read_text().split() == ["epoch,loss", "0,nan"]
    assert not (tmp_path / "m.keras").exists()
    with pytest.raises(RuntimeError) as caught:
        fit(callbacks.TerminateOnNaN(raise_error=True), y=y)
    assert isinstance(caught.value, kerasish.NonFiniteError)


def test_orbax_is_refused():
    with pytest.raises(NotImplementedError, match="ModelCheckpoint"):
        callbacks.OrbaxCheckpoint("folder")


class _Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.server.posts.append((self.path, self.headers, body))
        self.send_response(500 if self.path == "/broken" else 200)
        self.end_headers()

    def log_message(self, *args):
        pass


def test_remote_monitor(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), _Receiver) as server:
        server.posts, root = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        try:
            as_form = callbacks.RemoteMonitor(root, field="f")
            as_json = callbacks.RemoteMonitor(root, "/j", headers={"Token": "t"}, send_as_json=True)
            history = fit(as_form, as_json, epochs=1).history.history
            with pytest.warns(UserWarning, match="500"):
                callbacks.RemoteMonitor(root, "/broken").on_epoch_end(0, {"f1": np.ones(2)})
        finally:
            server.shutdown()
    expected = {"epoch": 0} | {name: values[0] for name, values in history.items()}
    (form_path, _, form), (json_path, headers, body), _ = server.posts
    assert (form_path, json.loads(parse_qs(form)["f"][0])) == ("/publish/epoch/end/", expected)
    assert (json_path, json.loads(body), headers["Token"]) == ("/j", expected, "t")
    assert headers["Content-Type"] == "application/json"


# These packages import `keras`, so each runs in a process in which that is kerasish.
PREAMBLE = """
    from kerasish.tensorflow import take_over
    take_over()
    import keras, numpy as np
    keras.utils.set_random_seed(0)
    x = np.random.rand(32, 2)
    y = (x[:, 0] > 0.5).astype(int)

    def build(units=4, rate=0.1):
        model = keras.Sequential([keras.layers.Dense(units, "relu"), keras.layers.Dense(2)])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(rate), loss, metrics=["accuracy"])
        return model
"""


@pytest.mark.skipif(not find_spec("keras_tuner"), reason="needs keras-tuner")
def test_keras_tuner_searches_and_reloads(tmp_path):
    script = """
    import keras_tuner as kt

    def of(hp):
        return build(hp.Int("units", 2, 8), hp.Float("rate", 1e-3, 0.3, sampling="log"))

    for kind, objective, options in [
        (kt.RandomSearch, "val_accuracy", {"max_trials": 2, "executions_per_trial": 1}),
        (kt.Hyperband, "val_loss", {"max_epochs": 3}),
        (kt.BayesianOptimization, "val_loss", {"max_trials": 3, "num_initial_points": 2}),
    ]:
        def make():
            return kind(of, objective, project_name=kind.__name__, seed=1, **options)

        chosen = [keras.callbacks.EarlyStopping(patience=2), keras.callbacks.TensorBoard("logs")]
        make().search(x, y, epochs=2, validation_data=(x, y), callbacks=chosen, verbose=0)
        tuner = make()  # It reads the trials from the folder.
        assert {trial.status for trial in tuner.oracle.trials.values()} == {"COMPLETED"}
        scores = tuner.get_best_models()[0].evaluate(x, y, verbose=0, return_dict=True)
        assert np.isclose(scores[objective[4:]], tuner.oracle.get_best_trials()[0].score)
    """
    run_python(PREAMBLE + script, cwd=tmp_path)
    assert list((tmp_path / "logs").rglob("train/events.*"))


@pytest.mark.skipif(not find_spec("mlflow"), reason="needs mlflow-skinny")
def test_mlflow_logs_a_run(tmp_path):
    script = """
    import mlflow
    from mlflow.keras import MlflowCallback

    with mlflow.start_run() as run:
        chosen = [MlflowCallback()]
        history = build().fit(x, y, epochs=2, validation_data=(x, y), callbacks=chosen, verbose=0)
    mlflow.flush_async_logging()
    client, name = mlflow.MlflowClient(), run.info.run_id
    logged = sorted((one.step, one.value) for one in client.get_metric_history(name, "val_loss"))
    assert logged == list(enumerate(history.history["val_loss"]))
    assert np.isclose(float(client.get_run(name).data.params["optimizer_learning_rate"]), 0.1)
    assert "Dense" in mlflow.artifacts.load_text(f"{run.info.artifact_uri}/model_summary.txt")
    """
    store = {"MLFLOW_TRACKING_URI": (tmp_path / "runs").as_uri(), "MLFLOW_ALLOW_FILE_STORE": "true"}
    run_python(
        PREAMBLE + script,
        cwd=tmp_path,
        MLFLOW_DISABLE_TELEMETRY="true",
        DO_NOT_TRACK="true",
        **store,
    )
