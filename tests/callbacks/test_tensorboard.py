"""What is written is read back by TensorBoard's own readers."""

import contextlib
import copy
import io
import json

import numpy as np
import pytest

import kerasish
from kerasish import callbacks, layers
from kerasish.backend.selection import kernels
from kerasish.base import ranks
from kerasish.callbacks import TensorBoard
from kerasish.callbacks.dispatch import Dispatcher
from tests.support import assert_close, floats, run_python

pytest.importorskip("tensorboard")


def read(folder):
    """With nothing purged or sampled, so that a step that is there twice shows."""
    from tensorboard.backend.event_processing import event_accumulator

    everything = event_accumulator.STORE_EVERYTHING_SIZE_GUIDANCE
    return event_accumulator.EventAccumulator(
        str(folder), everything, purge_orphaned_data=False
    ).Reload()


def curve(folder, tag):
    return [(event.step, event.value) for event in read(folder).Scalars(tag)]


def steps(folder, tag):
    return [step for step, _ in curve(folder, tag)]


def small_model(**options):
    kerasish.utils.set_random_seed(0)
    model = kerasish.Sequential(
        [kerasish.Input((3,)), layers.Dense(4, name="body"), layers.Dense(2, name="head")]
    )
    model.compile(kerasish.optimizers.SGD(0.05), "mse", **options)
    return model


@pytest.fixture
def data(rng):
    return {"x": floats(rng, 20, 3), "y": floats(rng, 20, 2), "batch_size": 4, "verbose": 0}


def test_the_curves_are_the_history_under_keras_tags(tmp_path, data):
    model, board = small_model(metrics=["mae"]), TensorBoard(tmp_path)
    logs = model.fit(**data, epochs=4, validation_split=0.2, validation_freq=2, callbacks=[board])
    train, validation = tmp_path / "train", tmp_path / "validation"
    assert set(read(train).Tags()["scalars"]) == {"epoch_loss", "epoch_mae", "epoch_learning_rate"}
    assert not read(train).Tags()["histograms"] and not read(train).Tags()["images"]
    assert np.allclose(curve(train, "epoch_mae"), list(enumerate(logs.history["mae"])))
    assert np.allclose(curve(train, "epoch_learning_rate"), list(enumerate([0.05] * 4)))
    first, second = logs.history["val_loss"]
    assert np.allclose(curve(validation, "epoch_loss"), [(1, first), (3, second)])
    assert np.allclose(
        curve(validation, "evaluation_loss_vs_iterations"), [(8, first), (16, second)]
    )


def test_evaluate_logs_by_itself(tmp_path, data):
    loss = small_model().evaluate(**data, callbacks=[TensorBoard(tmp_path)])
    assert np.allclose(curve(tmp_path / "validation", "evaluation_loss_vs_iterations"), [(0, loss)])


def test_arrays_get_a_curve_each_and_text_none(tmp_path, data):
    more = callbacks.LambdaCallback(
        on_epoch_end=lambda _, logs: logs.update(f1=np.array([0.25, 0.5]), note="fine")
    )
    small_model().fit(**data, callbacks=[more, TensorBoard(tmp_path)])
    assert curve(tmp_path / "train", "epoch_f1/1") == [(0, 0.5)]
    assert "epoch_note" not in read(tmp_path / "train").Tags()["scalars"]


@pytest.mark.parametrize("frequency, wanted", [("batch", range(1, 16)), (4, [4, 8, 12])])
def test_batches_are_counted_across_epochs_and_initial_epoch(tmp_path, data, frequency, wanted):
    model, seen = small_model(), []
    spy = callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: seen.append(logs["loss"]))
    for first, last in (0, 2), (2, 3):
        board = TensorBoard(tmp_path, update_freq=frequency, write_steps_per_second=True)
        model.fit(**data, initial_epoch=first, epochs=last, callbacks=[board, spy])
    assert np.allclose(curve(tmp_path / "train", "batch_loss"), [(n, seen[n - 1]) for n in wanted])
    for span, count in ("epoch", 3), ("batch", len(wanted)):
        speeds = curve(tmp_path / "train", f"{span}_steps_per_second")
        assert len(speeds) == count and all(0 < speed < np.inf for _, speed in speeds)


def test_histograms_and_images_show_the_weights(tmp_path, data):
    from PIL import Image

    model, board = small_model(), TensorBoard(tmp_path, histogram_freq=2, write_images=True)
    model.fit(**data, epochs=3, callbacks=[board])
    events, kernel = read(tmp_path / "train"), model.get_layer("body").kernel.numpy()
    assert len(events.Tags()["histograms"]) == len(events.Tags()["images"]) == 4
    histograms = events.Histograms("body/kernel/histogram")
    assert [event.step for event in histograms] == [0, 2]
    last, (counts, edges) = histograms[-1].histogram_value, np.histogram(kernel, 30)
    assert last.bucket == counts.tolist() and np.allclose(last.bucket_limit, edges[1:], atol=1e-6)
    assert np.allclose([last.min, last.num, last.sum], [kernel.min(), 12, kernel.sum()], atol=1e-6)
    picture = Image.open(io.BytesIO(events.Images("body/kernel/image")[-1].encoded_image_string))
    assert_close(np.asarray(picture) / 127.5 - 1, kernel / np.abs(kernel).max(), 0.005)


def test_odd_weights_are_logged(tmp_path, data):
    model = small_model()
    values = {"scalar": 3.0, "flags": [True, False], "broken": [np.nan, np.inf], "empty": []}
    values |= {"vast": np.ones((3, 3, 100, 600)), "huge": [1e30, 1e30]}
    model.odd = [kerasish.Variable(x, trainable=False, name=name) for name, x in values.items()]
    model.fit(**data, callbacks=[TensorBoard(tmp_path, histogram_freq=1, write_images=True)])
    events = read(tmp_path / "train")
    assert events.Histograms("scalar/histogram")[0].histogram_value.bucket == [1]
    assert events.Histograms("flags/histogram")[0].histogram_value.num == 2
    assert "broken/histogram" not in events.Tags()["histograms"]
    assert (events.Images("vast/image")[0].height, events.Images("vast/image")[0].width) == (
        225,
        200,
    )


def test_images_alone_come_every_epoch(tmp_path, data):
    small_model().fit(**data, epochs=2, callbacks=[TensorBoard(tmp_path, write_images=True)])
    assert [event.step for event in read(tmp_path / "train").Images("head/bias/image")] == [0, 1]


def test_the_graph_has_shared_layers_nested_models_and_ops(tmp_path, data):
    x, shared = kerasish.Input((3,), name="x"), layers.Dense(3, name="shared")
    inner = kerasish.Sequential([layers.Dense(2, name="deep")], name="inner")
    doubled = shared(shared(x)) * 2
    model = kerasish.Model(x, inner(layers.Add(name="sum")([x, doubled])))
    model.compile("sgd", "mse")
    model.fit(**data, callbacks=[TensorBoard(tmp_path), TensorBoard(tmp_path / "no", 0, False)])
    nodes = read(tmp_path / "train").Graph().node
    assert [(node.name, node.op, node.input) for node in nodes] == [
        ("x", "InputLayer", []),
        ("shared", "Dense", ["x"]),
        ("shared_1", "Dense", ["shared"]),
        (doubled.name, "multiply", ["shared_1"]),
        ("sum", "Add", ["x", doubled.name]),
        ("inner/deep", "Dense", ["sum"]),
    ]
    assert [n.size for n in nodes[-1].attr["_output_shapes"].list.shape[0].dim] == [-1, 2]
    assert not read(tmp_path / "no" / "train").Tags()["graph"]


def test_a_subclassed_model_shows_its_layers(tmp_path, data):
    class Net(kerasish.Model):
        def __init__(self):
            super().__init__()
            self.head = layers.Dense(2, name="head")

        def call(self, x):
            return self.head(x)

    model = Net()
    model.compile("sgd", "mse")
    model.fit(**data, callbacks=[TensorBoard(tmp_path)])
    assert [node.name for node in read(tmp_path / "train").Graph().node] == ["head"]


def test_the_projector_serves_the_embeddings(tmp_path, rng):
    from tensorboard.plugins import base_plugin
    from tensorboard.plugins.projector.projector_plugin import ProjectorPlugin
    from werkzeug.test import Client

    table = layers.Embedding(5, 3, name="words")
    model = kerasish.Sequential([table, layers.GlobalAveragePooling1D()])
    model.compile("sgd", "mse")
    (tmp_path / "labels.tsv").write_text("a\nb\nc\nd\ne\n")
    data = {"x": rng.integers(5, size=(8, 2)), "y": floats(rng, 8, 3), "verbose": 0}
    options = {"log_dir": tmp_path, "embeddings_freq": 1}
    model.fit(
        **data, callbacks=[TensorBoard(**options, embeddings_metadata={"words": "labels.tsv"})]
    )
    routes = ProjectorPlugin(base_plugin.TBContext(logdir=str(tmp_path))).get_plugin_apps()
    query = "/?run=.&name=words"
    served = np.frombuffer(Client(routes["/tensor"]).get(query).data, "float32")
    assert_close(served.reshape(5, 3), table.embeddings, 1e-7)
    assert Client(routes["/metadata"]).get(query).text.split() == list("abcde")
    with pytest.raises(ValueError, match=r"names 'word'.*\['words'\]"):
        model.fit(**data, callbacks=[TensorBoard(**options, embeddings_metadata={"word": "x"})])


@pytest.mark.parametrize("batches, count", [(2, 1), ("3, 5", 3), ((6, 99), 1), (99, 0)])
def test_the_chosen_batches_are_profiled(batches, count, tmp_path):
    class Marked(layers.Layer):
        def call(self, x):
            with kernels.labelled("marked"):
                return x * 2

    model, x = kerasish.Sequential([layers.Dense(1), Marked()]), np.ones((6, 1))
    model.compile("sgd", "mse")
    model.fit(x, x, 2, 2, verbose=0, callbacks=[TensorBoard(tmp_path, profile_batch=batches)])
    traces = [json.loads(path.read_text()) for path in tmp_path.glob("train/*.pt.trace.json")]
    assert len(traces) == min(count, 1)
    events = [event for trace in traces for event in trace["traceEvents"]]
    assert [event.get("name") for event in events].count("marked") == count


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"profile_batch": -1}, ValueError, "profile_batch=-1"),
        ({"profile_batch": "20,10"}, ValueError, "the first and the last"),
        ({"write_grads": True}, NotImplementedError, "write_grads"),
        ({"update_freq": "step"}, ValueError, "'epoch', or 'batch'"),
        ({"update_freq": 0}, ValueError, "positive int"),
        ({"histogram_freq": -1}, ValueError, "histogram_freq=-1"),
        ({"logdir": "logs"}, TypeError, "Did you mean 'log_dir'"),
    ],
)
def test_what_it_cannot_do_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        TensorBoard(**options)


def test_a_bad_folder_fails_before_training(tmp_path, data):
    (tmp_path / "file").touch()
    model = small_model()
    with pytest.raises(OSError):
        model.fit(**data, callbacks=[TensorBoard(tmp_path / "file")])
    assert int(model.optimizer.iterations) == 0


def test_it_survives_a_copy_as_in_a_search(tmp_path, data):
    board = copy.deepcopy(TensorBoard(tmp_path, update_freq=5, batch_size=32, write_grads=False))
    small_model().fit(**data, callbacks=[board])
    assert steps(tmp_path / "train", "batch_loss") == [5]


def test_tensorflow_is_not_imported_even_where_it_is_installed(tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    code = """
        import sys, kerasish
        model = kerasish.Sequential([kerasish.Input((2,)), kerasish.layers.Embedding(2, 2)])
        assert "tensorboard" not in sys.modules
        board = kerasish.callbacks.TensorBoard("logs", 1, True, True, embeddings_freq=1)
        board.set_model(model)
        board.on_train_begin()
        board.on_epoch_end(0, {"loss": 1.0})
    """
    run_python(code, cwd=tmp_path, KERASISH_BACKEND="numpy")
    assert curve(tmp_path / "logs" / "train", "epoch_loss") == [(0, 1.0)]


class Crash(callbacks.Callback):
    """An ordinary exception leaves the last periodic backup, as a kill does."""

    def __init__(self, step):
        self.step = step

    def on_train_batch_end(self, batch, logs=None):
        if int(self.model.optimizer.iterations) == self.step:
            raise ZeroDivisionError


@pytest.mark.parametrize("save_freq", ["epoch", 3, 7])
def test_a_resumed_run_logs_each_step_once(tmp_path, data, save_freq):
    def run(folder, crash_at=None):
        board = TensorBoard(tmp_path / folder, histogram_freq=1, update_freq="batch")
        backup = callbacks.BackupAndRestore(tmp_path / "backup", save_freq)
        chosen = [board, backup, Crash(crash_at)]
        small_model().fit(
            **data, epochs=4, validation_data=(data["x"], data["y"]), callbacks=chosen
        )

    run("whole")
    for step in 2, 8, 12, 13, 9999:
        with contextlib.suppress(ZeroDivisionError):
            run("resumed", step)
    for part in "train", "validation":
        whole, resumed = tmp_path / "whole" / part, tmp_path / "resumed" / part
        assert read(whole).Tags() == read(resumed).Tags()
        for tag in read(whole).Tags()["scalars"]:
            assert curve(resumed, tag) == curve(whole, tag)
    histograms = read(tmp_path / "resumed" / "train").Histograms("body/bias/histogram")
    assert [event.step for event in histograms] == [0, 1, 2, 3]


def test_a_resume_into_another_folder_leaves_the_first_alone(tmp_path, data):
    def run(folder, crash_at=None):
        board = TensorBoard(tmp_path / folder, update_freq="batch")
        backup = callbacks.BackupAndRestore(tmp_path / "backup")
        small_model().fit(**data, epochs=2, callbacks=[board, backup, Crash(crash_at)])

    with pytest.raises(ZeroDivisionError):
        run("monday", 7)
    run("tuesday")
    assert steps(tmp_path / "monday" / "train", "batch_loss") == list(range(1, 8))
    assert steps(tmp_path / "tuesday" / "train", "batch_loss") == list(range(6, 11))
    assert read(tmp_path / "tuesday" / "train").Tags()["graph"]


def test_only_the_first_process_writes(tmp_path, data, monkeypatch):
    monkeypatch.setattr(ranks, "is_first", lambda: False)
    board = TensorBoard(tmp_path, 1, True, True, update_freq=1, embeddings_freq=1)
    small_model().fit(**data, validation_split=0.2, callbacks=[board])
    board.load_state_dict(board.state_dict())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("hook", ["on_batch_end", "on_train_batch_end"])
@pytest.mark.parametrize("frequency", ["epoch", 5])
def test_a_subclass_hears_of_batches_and_a_plain_one_does_not_listen(
    tmp_path, data, hook, frequency
):
    def note(self, batch, logs):
        seen.append(batch)
        getattr(TensorBoard, hook)(self, batch, logs)

    seen, board = [], type("Own", (TensorBoard,), {hook: note})(tmp_path, update_freq=frequency)
    small_model().fit(**data, callbacks=[board])
    assert seen == [0, 1, 2, 3, 4]
    assert ("batch_loss" in read(tmp_path / "train").Tags()["scalars"]) == (frequency == 5)
    assert not Dispatcher(TensorBoard(tmp_path), None, {}).listeners("on_train_batch_end")
