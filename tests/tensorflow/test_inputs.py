"""`tf.data`, `tf.io`, `tf.image` and their kin, as scripts use them. `cases/` has their values."""

import contextlib
import os
import re
import string

import numpy as np
import pytest

import kerasish
import kerasish.tensorflow as tf
from kerasish import layers, utils
from tests.support import assert_close, assert_identical, run_python

Dataset = tf.data.Dataset


def test_images_from_files(tmp_path, rng):
    names = np.array(["cats", "dogs"])
    for n in range(8):
        pixels = rng.integers(100, size=(9 + n, 12, 3), dtype="uint8") + n % 2 * 150
        tf.io.write_file(tmp_path / names[n % 2] / f"{n}.jpg", tf.io.encode_jpeg(pixels))

    def load(path):
        image = tf.io.decode_jpeg(tf.io.read_file(path), channels=3)
        image.set_shape([None, None, 3])
        assert image.shape.as_list()[1:] == [12, 3]
        image = tf.image.random_crop(tf.image.resize(image, [6, 6]) / 255, [4, 4, 3])
        image = tf.image.random_hue(tf.image.random_flip_up_down(image), 0.1)
        return image, tf.argmax(tf.strings.split(path, os.sep)[-2] == names)

    def read(threads):
        utils.set_random_seed(0)
        return list(Dataset.list_files(str(tmp_path / "*/*")).map(load, threads).batch(8))

    ((images, labels),) = read(3)
    assert_identical(read(None), [(images, labels)])
    assert (images.numpy().mean((1, 2, 3)) > 0.5).tolist() == labels.numpy().astype(bool).tolist()


def test_one_seed_pairs_an_image_with_its_mask():
    def change(x):
        return tf.image.random_crop(tf.image.random_flip_left_right(x, seed=1), [2, 2, 1], seed=2)

    images = Dataset.from_tensors(np.arange(16).reshape(4, 4, 1)).repeat(12)
    together = images.map(lambda x: (change(x), change(x)))
    for ds in together, Dataset.zip(images.map(change), images.map(abs).map(change)):
        first, second = (ds.batch(12).get_single_element() for _ in "12")
        assert_identical(*first)
        assert len(np.unique(first[0].numpy(), axis=0)) > 4
        assert (first[0] != second[0]).any()


def test_draws_cover_their_range():
    image, seeds = np.arange(3.0, dtype="float32").reshape(1, 3, 1), [(n, 0) for n in range(60)]
    crops = {float(tf.image.stateless_random_crop(image, [1, 1, 1], seed)) for seed in seeds}
    assert crops == {0, 1, 2}
    shifts = [float(tf.image.stateless_random_brightness(0.0, 0.5, seed=seed)) for seed in seeds]
    assert -0.5 <= min(shifts) < -0.3 < 0.3 < max(shifts) < 0.5
    assert float(tf.image.stateless_random_brightness(0.0, 0.5, seeds[0])) == shifts[0]
    flipped = tf.image.random_flip_left_right(np.stack([image] * 200)).numpy()[:, 0, 0, 0]
    assert flipped.mean() == pytest.approx(1, abs=0.25)


def test_stateless_draws_are_the_same_inside_a_map():
    def change(seed):
        return tf.image.stateless_random_brightness(0.0, 0.5, seed)

    seeds = np.arange(6).reshape(3, 2)
    assert_identical(list(Dataset.from_tensor_slices(seeds).map(change)), list(map(change, seeds)))


def test_a_distorted_box_keeps_its_bounds():
    def sample(seed):
        return tf.image.stateless_sample_distorted_bounding_box(
            (40, 60, 3), [[[0, 0, 0.5, 0.5]]], (seed, 0), 0.5, (1, 2), (0.2, 0.4)
        )

    begin, size, _ = map(np.array, zip(*map(sample, range(50)), strict=True))
    height, width = size[:, :2].T
    assert ((height * width >= 480) & (height * width <= 960) & (height <= width)).all()
    assert ((np.minimum(begin + size, [20, 30, 0]) - begin)[:, :2].prod(1) >= 300).all()
    assert len(np.unique(size, axis=0)) > 20


def test_a_tape_watches_what_a_loop_gets():
    ds = Dataset.from_tensor_slices(np.ones((2, 3, 3, 1), "float32")).batch(2)
    assert isinstance(ds, Dataset)
    for x in ds:
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = tf.reduce_sum(tf.image.resize(x * 2, (6, 6)))
        assert_close(tape.gradient(total, x), np.full(x.shape, 8))


def test_image_functions_in_a_model_that_is_saved(tmp_path, rng):
    x = kerasish.Input((4, 6, 3), dtype="uint8")
    y = tf.image.resize(tf.image.convert_image_dtype(x, tf.float32), (2, 3))
    model = kerasish.Model(x, tf.image.rgb_to_grayscale(tf.image.rot90(y)))
    assert model.output_shape == (None, 3, 2, 1)
    model.save(tmp_path / "m.keras")
    images = rng.integers(256, size=(2, 4, 6, 3), dtype="uint8")
    assert_close(kerasish.models.load_model(tmp_path / "m.keras")(images), model(images))


def test_text_vectorization_takes_string_functions():
    def standardize(text):
        plain = tf.strings.regex_replace(tf.strings.lower(text), "<br />", " ")
        plain = tf.strings.regex_replace(plain, f"[{re.escape(string.punctuation)}]", "")
        return tf.strings.join(["[start]", tf.strings.strip(plain)], separator=" ")

    layer = layers.TextVectorization(standardize=standardize, split=tf.strings.split)
    texts = Dataset.from_tensor_slices(["Good,<br />GOOD!", b"Bad."])
    layer.adapt(texts.batch(2))
    ids = [x.numpy().ravel() for x in texts.map(lambda x: layer(tf.expand_dims(x, -1)))]
    words = [[layer.get_vocabulary()[at] for at in row] for row in ids]
    assert words == [["[start]", "good", "good"], ["[start]", "bad"]]


def test_a_checkpoint_keeps_an_iterators_place(tmp_path):
    def start():
        iterator = iter(Dataset.range(20).shuffle(20).batch(2))
        return iterator, tf.train.Checkpoint(iterator=iterator)

    iterator, checkpoint = start()
    next(iterator)
    path, rest = checkpoint.save(str(tmp_path / "c")), list(iterator)
    iterator, checkpoint = start()
    checkpoint.restore(path)
    assert_identical(list(iterator), rest)


@pytest.mark.parametrize(
    "given", [lambda ds: ds, lambda ds: iter(ds.repeat())], ids=["all", "iter"]
)
def test_a_fit_on_records_resumes_exactly(given, tmp_path):
    for shard in range(3):
        with tf.io.TFRecordWriter(tmp_path / f"{shard}.tfrecord") as writer:
            for n in range(4):
                writer.write(tf.io.encode_png(np.full((2, 2, 1), 40 * shard + 9 * n, "uint8")))

    def load(record):
        image = tf.image.convert_image_dtype(tf.io.decode_png(record), tf.float32)
        return tf.image.random_brightness(image, 0.3, seed=1), tf.image.random_contrast(image, 0, 2)

    def fit(folder, stops_at=None):
        def interrupt(batch, logs):
            if int(model.optimizer.iterations) == stops_at:
                raise KeyboardInterrupt

        utils.set_random_seed(0)
        files = Dataset.list_files(str(tmp_path / "*.tfrecord"))
        ds = files.interleave(tf.data.TFRecordDataset, 2).shuffle(5).map(load, 2).batch(2)
        model = kerasish.Sequential([kerasish.Input((2, 2, 1)), layers.Dense(1)])
        model.compile("sgd", "mse")
        chosen = [
            kerasish.callbacks.BackupAndRestore(tmp_path / folder, 2),
            kerasish.callbacks.LambdaCallback(on_train_batch_end=interrupt),
        ]
        steps = None if given(ds) is ds else 6
        model.fit(given(ds), epochs=2, steps_per_epoch=steps, callbacks=chosen, verbose=0)
        return model.get_weights()

    with pytest.raises(KeyboardInterrupt):
        fit("stopped", 9)
    assert_identical(fit("stopped"), fit("whole"))


def test_gfile_at_a_url(url):
    gfile = tf.io.gfile
    with gfile.GFile(f"{url}/a/1.txt", "w") as file:
        file.write("é\n")
    gfile.copy(f"{url}/a/1.txt", f"{url}/a/2.txt")
    gfile.rename(f"{url}/a/1.txt", f"{url}/a/3.txt")
    assert gfile.listdir(f"{url}/a") == ["2.txt", "3.txt"]
    assert list(gfile.GFile(gfile.glob(f"{url}/*/3*")[0])) == ["é\n"]
    gfile.rmtree(f"{url}/a")
    assert not gfile.exists(f"{url}/a/2.txt")


def test_tensorboard_reads_the_summaries(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.compat.proto.config_pb2 import RunMetadata

    assert not tf.summary.scalar("lost", 1.0, 0)
    with tf.summary.create_file_writer(tmp_path).as_default(step=tf.Variable(7)):
        tf.summary.scalar("loss", tf.constant(0.5), step=3)
        with tf.summary.record_if(lambda: False):
            tf.summary.scalar("loss", 9)
        tf.summary.scalar("loss", 0.25)
        tf.summary.histogram("weights", [1, 2, 2], buckets=2)
        tf.summary.image("seen", np.ones((1, 2, 3, 1)))
        tf.summary.audio("heard", np.zeros((1, 4, 1)), 8000)
        tf.summary.text("note", "é")
        tf.summary.trace_on()
        tf.function(lambda x: tf.exp(x) + x)(tf.ones(2))
        tf.summary.trace_export("graph")
        with pytest.raises(ValueError, match="one number"):
            tf.summary.scalar("loss", [1, 2])
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [(x.step, x.value) for x in events.Scalars("loss")] == [(3, 0.5), (7, 0.25)]
    assert events.Histograms("weights")[0].histogram_value.bucket == [1, 2]
    assert (tf.io.decode_png(events.Images("seen")[0].encoded_image_string) == 255).all()
    assert events.Audio("heard")[0].sample_rate == 8000
    assert events.Tensors("note")[0].tensor_proto.string_val == ["é".encode()]
    run = RunMetadata.FromString(events.Tensors("graph")[0].tensor_proto.string_val[0])
    nodes = run.function_graphs[0].pre_optimization_graph.node
    assert [(node.op, len(node.input)) for node in nodes] == [
        ("Placeholder", 0),
        ("exp", 1),
        ("add", 2),
    ]


def test_tensorboards_plugins_take_us_for_tensorflow(tmp_path):
    script = """
    from kerasish.tensorflow import take_over
    take_over()
    import tensorflow as tf
    from tensorboard.plugins.hparams import api

    with tf.summary.create_file_writer(".").as_default():
        assert api.hparams({"units": 8})
    """
    run_python(script, cwd=tmp_path)
    (events,) = tf.data.TFRecordDataset(tf.io.gfile.glob(f"{tmp_path}/events.*")).skip(1)
    assert b"units" in events


PIXELS = np.arange(48, dtype="uint8").reshape(4, 4, 3)
FEATURES = {"n": tf.io.FixedLenFeature([2], tf.int64), "m": tf.io.VarLenFeature(tf.string)}
PARSERS = {
    "png": (lambda: tf.io.encode_png(PIXELS), tf.io.decode_image),
    "jpeg": (lambda: tf.io.encode_jpeg(PIXELS, optimize_size=True), tf.io.decode_jpeg),
    "wav": (lambda: tf.audio.encode_wav(np.zeros((4, 2)), 8000), tf.audio.decode_wav),
    "tensor": (lambda: tf.io.serialize_tensor(PIXELS[0]), lambda x: tf.io.parse_tensor(x, "uint8")),
    "csv": (lambda: b'1,"a,b",2.5', lambda x: tf.io.decode_csv(x, [0, "", 0.0])),
    "example": (
        lambda: tf.train.Example(
            features={"feature": {"n": {"int64_list": {"value": [1, 2]}}}}
        ).SerializeToString(),
        lambda x: tf.io.parse_single_example(x, FEATURES),
    ),
}


@pytest.mark.parametrize("name", PARSERS)
def test_damaged_data_is_read_or_raises_a_value_error(name, rng):
    make, parse = PARSERS[name]
    parse(sound := bytes(make()))
    count, read = 20_000 if os.environ.get("KERASISH_LONG_TESTS") else 200, 0
    for _ in range(count):
        damaged = np.frombuffer(sound, "uint8").copy()
        damaged[rng.integers(len(sound), size=2)] = rng.integers(256, size=2)
        with contextlib.suppress(ValueError):
            parse(damaged.tobytes()[: rng.integers(3 * len(sound))])
            read += 1
    assert read < count


def test_a_deep_image_that_has_lost_its_range_is_not_scaled():
    image = np.full((2, 2, 1), 65535, "uint16")
    assert tf.image.convert_image_dtype(image, tf.float32).numpy().min() == pytest.approx(1)
    with pytest.raises(TypeError, match="int32 image"):
        tf.image.convert_image_dtype(tf.image.flip_left_right(image), tf.float32)
