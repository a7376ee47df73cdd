"""Scripts under the names of Keras and TensorFlow."""

import subprocess
import sys

import pytest

import kerasish
import kerasish.tensorflow as tf
from tests.support import run_python

SCRIPT = """
import sys
import keras, tf_keras, helper
import tensorflow.compat.v2 as tf
import tensorflow.keras.backend as K
from keras.src.layers import Layer
from tensorflow import feature_column
from tensorflow.config.experimental import list_physical_devices
from tensorflow.keras.layers.experimental.preprocessing import Rescaling
from tensorflow.keras.optimizers.legacy import Adam
from tensorflow.python.client import device_lib
from tensorflow.python.keras.layers.core import Dense
from tensorflow.compat.v1.keras.initializers import he_normal
from tensorflow.python.keras.optimizer_v2 import adam
from keras.optimizer_v2.gradient_descent import SGD

assert adam.Adam is Adam and SGD is keras.optimizers.SGD
assert tf.keras is keras is tf_keras and issubclass(Dense, Layer) and Dense is keras.layers.Dense
print(__name__, sys.argv[1:], Dense.__module__, helper.NAME, int(tf.reduce_mean([1, 2])))
sys.exit(3)
"""


def test_a_script_runs_as_python_would_run_it(tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "helper.py").write_text("NAME = 'beside'")
    monkeypatch.setenv("KERASISH_BACKEND", "numpy")
    command = [sys.executable, "-m", "kerasish", "run", tmp_path / "train.py", "--help", "-x"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "__main__ ['--help', '-x'] kerasish.layers.core beside 1\n", done.stderr
    assert done.returncode == 3


def test_only_take_over_takes_the_names_and_never_from_the_real_ones():
    run_python("""
        import importlib.util, sys, types
        import kerasish.tensorflow as ours
        from kerasish.tensorflow.keras.layers import Dense
        spec = importlib.util.find_spec("keras")
        assert "kerasish" not in str(spec and spec.loader) and "tensorflow" not in sys.modules
        sys.modules["keras"] = types.ModuleType("keras")
        try:
            ours.take_over()
        except RuntimeError as error:
            del sys.modules["keras"]
        ours.take_over(), ours.take_over()
        import keras, tensorflow
        assert tensorflow is ours and keras.layers.Dense is Dense
        try:
            import tensorflow.python.framework.func_graph
        except ModuleNotFoundError as error:
            sys.exit("kerasish offers no module" not in str(error))
        sys.exit(1)
    """)


def test_a_missing_script_is_wrong_usage(capsys):
    from kerasish.cli import main

    with pytest.raises(SystemExit, match="2"):
        main(["run", "absent.py"])
    assert "'absent.py'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("use", "instead"),
    [
        (lambda: tf.SparseTensor([[0]], [1], [2]), "dense"),
        (lambda: tf.sparse.to_dense([1]), "dense"),
        (lambda: tf.ragged.constant([[1], []]), "pad"),
        (lambda: tf.lite.TFLiteConverter, "onnx"),
        (lambda: tf.distribute.cluster_resolver.TPUClusterResolver(), "GPU"),
        (lambda: tf.estimator.Estimator, "fit"),
        (lambda: tf.feature_column.numeric_column("a"), "StringLookup"),
        (lambda: tf.compat.v1.Session(), "GradientTape"),
        (lambda: tf.placeholder(tf.float32), "GradientTape"),
    ],
)
def test_what_is_not_offered_says_what_to_use(use, instead):
    with pytest.raises(NotImplementedError, match=f"not offered: .*{instead}") as caught:
        use()
    assert isinstance(caught.value, ValueError)  # Which is how scripts find that there is no TPU.


def test_keras_is_kerasish():
    assert tf.keras.layers is kerasish.layers and tf.optimizers is kerasish.optimizers
