"""What of `tf` has no recorded answer: state, randomness and output."""

import io
import shutil

import numpy as np
import pytest

import kerasish
import kerasish.tensorflow as tf
from tests.support import ROOT, assert_close, assert_identical, shared_file


def test_every_common_name_is_offered():
    lines = shared_file("tensorflow-names.txt").read_text().splitlines()
    for name in " ".join(line for line in lines if not line.startswith("#")).split():
        assert not tf.refusals.is_refused(eval(f"tf.{name}")), name


@pytest.mark.parametrize("seed", [None, 4])
def test_a_seed_gives_a_reproducible_series(seed):
    def series():
        tf.random.set_seed(1)
        return [tf.random.uniform([3], seed=seed) for _ in range(2)]

    first = series()
    assert_identical(series(), first)
    assert not np.allclose(*first)


def test_stateless_draws_follow_their_seed_alone():
    first, again, other = (tf.random.stateless_normal([3], s) for s in ([1, 2], (1, 2), [2, 1]))
    assert_identical(first, again)
    assert not np.allclose(first, other)
    assert len({tuple(pair) for pair in tf.random.split([1, 2], 5).numpy()}) == 5


def test_a_checkpoint_keeps_a_generators_place(tmp_path):
    generator, other = tf.random.Generator.from_seed(1), tf.random.Generator.from_seed(2)
    first = generator.normal([2])
    tf.train.Checkpoint(g=other).restore(tf.train.Checkpoint(g=generator).save(tmp_path / "c"))
    assert_identical(second := generator.normal([2]), other.normal([2]))
    assert not np.allclose(first, second)


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (lambda n: tf.random.uniform(n, 1, 4, tf.int32), 2, (2 / 3) ** 0.5),
        (lambda n: tf.random.normal(n, 1.0, 2.0), 1, 2),
        (lambda n: tf.random.gamma(n, 3.0, 2.0), 1.5, 3**0.5 / 2),
        (lambda n: tf.random.poisson(n, 4.0), 4, 2),
    ],
)
def test_draws_have_their_moments(draw, mean, deviation):
    x = draw([20_000]).numpy()
    assert (x.mean(), x.std()) == pytest.approx((mean, deviation), rel=0.04)


def test_print_shows_values_but_not_those_that_build_a_model():
    stream = io.StringIO()

    def show(x):
        tf.print("x:", x, {"n": tf.size(x)}, tf.constant(["a"]), output_stream=stream)
        tf.debugging.assert_positive(x)
        return x

    model = kerasish.Sequential([kerasish.Input((8,)), kerasish.layers.Lambda(show)])
    model(np.arange(1, 9)[None] / 2)
    assert stream.getvalue() == """x: [[0.5 1 1.5 ... 3 3.5 4]] {'n': 8} ["a"]\n"""
    with pytest.raises(tf.errors.InvalidArgumentError, match="assert_positive"):
        model(np.zeros((1, 8)))


def test_a_kernels_refusal_is_an_invalid_argument():
    with pytest.raises(tf.errors.InvalidArgumentError, match="tf.math.add"):
        tf.add([1, 2], [1, 2, 3])


def test_an_integer_gets_no_gradient():
    x = tf.constant(3)
    with tf.GradientTape() as tape, pytest.warns(UserWarning, match="int32"):
        tape.watch(x)
        y = tf.cast(x * x, tf.float32)
    assert tape.gradient(y, x) is None


def test_a_moving_average():
    v, average = tf.Variable(0.0), tf.train.ExponentialMovingAverage(0.9)
    average.apply([v])
    average.apply([v.assign(10.0)])
    assert_close(average.average(v), 1.0)


def test_a_missing_gpu_leaves_the_usual_device():
    with tf.device("/job:localhost/replica:0/task:0/device:GPU:99"):
        assert tf.ones(1).device == kerasish.ops.ones(1).device
    with pytest.raises(ValueError, match="'/XLA:0'"):
        tf.device("/XLA:0")


def test_a_job_of_several_workers_is_refused(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {"worker": ["a", "b"]}}')
    with pytest.raises(NotImplementedError, match="torchrun"):
        tf.distribute.MultiWorkerMirroredStrategy()


def test_a_checkpoint_of_tensorflows_is_read_by_name(tmp_path):
    shutil.unpack_archive(ROOT / "tests/formats/tensorflow/written.tar.xz", tmp_path, filter="data")
    reader = tf.train.load_checkpoint(tmp_path / "tiny_weights" / "ckpt")
    name = "layer_with_weights-0/kernel/.ATTRIBUTES/VARIABLE_VALUE"
    assert reader.has_tensor(name) and reader.get_variable_to_dtype_map()[name] == tf.float32
    assert list(reader.get_tensor(name).shape) == reader.get_variable_to_shape_map()[name] == [3, 2]


def test_a_list_of_slices_is_an_index():
    assert tf.ones((2, 3))[[slice(1), None]].shape == (1, 1, 3)
