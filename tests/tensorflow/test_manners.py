"""What changes for a program that imports `tensorflow` after `take_over`, and for no other."""

import copy
import io

import numpy as np
import pytest

import kerasish.tensorflow as tf
from kerasish.data import Dataset
from tests.support import run_python

torch = pytest.importorskip("torch")

# It passes under TensorFlow 2.21 with tf-keras.
PROGRAM = """
import numpy as np, tensorflow as tf
keras, layers = tf.keras, tf.keras.layers

class Counted(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense, self.seen = layers.Dense(2), keras.metrics.Sum(name="seen")
        self.a, self.b = tf.Variable(1.0), tf.Variable(1.0)

    def call(self, x):
        assert x.dtype.is_floating
        self.add_metric(self.seen(x))
        return self.dense(x) * self.a + self.b

model, x = Counted(), tf.ones((4, 3))
model.save_weights(FOLDER + "/unbuilt")
model.compile("adam", "mse")
assert model.fit(x, x[:, :2], batch_size=2, verbose=0).history["seen"] == [12]
assert model.a.numpy() != 1 != model.b.numpy() and model.dense in model.submodules
model.save_weights(FOLDER + "/built")
model.load_weights(FOLDER + "/built")
tf.train.Checkpoint(model).restore(FOLDER + "/built").expect_partial()
assert (tf.constant("a") == "a").numpy() and (tf.constant("a") != "b").numpy()
assert len(model.optimizer.variables()) == len(model.optimizer.variables) > 8
kernel = model.dense.kernel
for y in x, kernel, kernel.read_value(), keras.Input((3,)), tf.TensorSpec([2]):
    assert y.dtype.name == "float32" and y.dtype.as_numpy_dtype is np.float32
    assert y.dtype.is_floating and not y.dtype.is_integer and y.dtype == x.dtype
assert tf.constant(1, tf.uint8).dtype.max == 255
assert x.device.endswith("PU:0") and kernel.device.endswith("PU:0")
assert layers.Flatten().compute_output_shape((None, 2, 3)).as_list() == [None, 6]
assert layers.ZeroPadding1D().compute_output_shape((None, 2, 3)).as_list() == [None, 4, 3]

a, b = tf.Variable([1, 2]), tf.Variable([1, 3])
assert (a == b).numpy().tolist() == [True, False] == (~(a != b)).numpy().tolist()
assert tf.Variable(1) == tf.Variable(1) and not a == tf.Variable([1, 2, 3])
assert b.ref() not in [a.ref()] and {a.ref(): 1}[a.ref()] and a.ref().deref() is a
n = tf.constant([1, 2])
assert ([n, n] + n).shape == [2, 2] and ([x] @ kernel).shape == [1, 4, 2]
(other := keras.Sequential([layers.Dense(2)]))._set_inputs(x)
for y in n / 3, 3 / n, n / n, a / 3, 3 / a, a / n, n / a:
    assert y.dtype == tf.float64
assert (tf.cast(n, tf.uint8) / 3).dtype == tf.float32 and (n / 3).numpy()[0] == 1 / 3

for batch in keras.utils.timeseries_dataset_from_array(np.ones((3, 1), "float32"), None, 2):
    with tf.GradientTape() as tape:
        tape.watch(batch)
        y = batch * 3
    assert (tape.gradient(y, batch).numpy() == 3).all()
"""


def test_a_program_written_to_tensorflow_gets_its_answers(tmp_path):
    run_python(f"""
import kerasish.tensorflow
kerasish.tensorflow.take_over()
FOLDER = {str(tmp_path)!r}
{PROGRAM}
for y in x, kernel, keras.Input((3,)):
    try:
        y[[0, 1]]
    except TypeError as error:
        assert "tf.gather" in str(error)
    else:
        raise AssertionError(y)
assert other.weights[0].shape == [3, 2]
functional = keras.Sequential([keras.Input((3,)), layers.Dense(2)])
functional.save(FOLDER + "/new/m.h5")
functional.save(FOLDER + "/m.keras")
assert (keras.models.load_model(FOLDER + "/m.keras")(x) == functional(x)).numpy().all()
""")


def test_other_programs_keep_their_answers():
    n, a = tf.constant([[1, 2], [3, 4]]), tf.Variable(1)
    assert n[[1, 0]].shape == (2, 2) and (n / 2).dtype == tf.float32
    assert a not in [tf.Variable(1)] and not hasattr(torch.float32, "name")


def test_torch_compiles_code_that_reads_a_shape():
    def twice(x):
        return x.reshape(x.shape[::-1]) * torch.tensor(x.ndim, dtype=x.dtype)

    compiled = torch.compile(twice, backend="eager", fullgraph=True)
    assert compiled(tf.ones((1, 2))).tolist() == [[2], [2]]


def test_a_shape_serves_as_a_torch_size():
    shape, file = tf.ones((2, 3)).shape, io.BytesIO()
    for made in shape, shape[1:], shape + (1,), (1,) + shape, shape * 2, copy.deepcopy(shape):
        assert isinstance(made, torch.Size) and isinstance(made, tf.TensorShape)
        assert made.numel() == torch.zeros(made).numel() == np.prod(made.as_list())
    torch.save({"shape": shape}, file)
    assert torch.load(io.BytesIO(file.getvalue())) == {"shape": torch.Size([2, 3])}


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_a_saved_dataset_loads_as_it_was(tmp_path, compression):
    columns = {"n": np.arange(5, dtype="int16"), "s": [b"\xff\0", b"", b"a", b"b", b"c"]}, np.eye(5)
    for dataset in (rows := Dataset.from_tensor_slices(columns)), rows.batch(2), rows.take(0):
        dataset.save(tmp_path, compression)
        loaded = Dataset.load(tmp_path, compression=compression)
        assert len(loaded) == len(dataset)
        assert repr([*loaded.as_numpy_iterator()]) == repr([*dataset.as_numpy_iterator()])
    with pytest.raises(TypeError, match="expected arrays and strings"):
        rows.window(2).save(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["elements.zip"]
    (tmp_path / "elements.zip").write_bytes(b"PK")
    with pytest.raises(ValueError, match="damaged"):
        Dataset.load(tmp_path)
    with pytest.raises(FileNotFoundError, match="TensorFlow's are not read"):
        Dataset.load(tmp_path / "absent")


def test_a_checkpoint_of_a_model_restores_what_save_weights_wrote(tmp_path):
    saved, other = (
        tf.keras.Sequential([tf.keras.Input((2,)), tf.keras.layers.Dense(2)]) for _ in "ab"
    )
    saved.save_weights(tmp_path / "prefix")
    tf.train.Checkpoint(other).restore(tmp_path / "prefix")
    np.testing.assert_array_equal(other.get_weights()[0], saved.get_weights()[0])


def test_a_trace_keeps_the_sizes_that_follow_from_a_free_one():
    dense = tf.keras.layers.Dense(2)
    dense.build((None, 6))

    def compute(x):
        rows = tf.shape(x)[0]
        scale = tf.cast(rows, tf.float32) + tf.cast(tf.maximum(rows, 1) * tf.add(rows, 1), x.dtype)
        offsets = tf.cast(tf.stack([rows, tf.reduce_sum(tf.range(rows))]), x.dtype)
        return dense(tf.reshape(x, (rows, -1))) * scale + offsets + tf.ones([rows, 1])

    traced = tf.function(compute).get_concrete_function(tf.TensorSpec((None, 2, 3)))
    for rows in 1, 3:
        x = tf.random.normal((rows, 2, 3), seed=1)
        np.testing.assert_allclose(traced(x), compute(x), rtol=1e-5)
