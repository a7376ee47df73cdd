"""`tf.test`."""

import tempfile
import unittest
from typing import Any

import numpy as np

from kerasish.base import nest
from kerasish.tensorflow import config

main = unittest.main


def is_gpu_available(cuda_only: bool = False, min_cuda_compute_capability: Any = None) -> bool:
    """Whether the backend sees a GPU."""
    return bool(config.get_visible_devices("GPU"))


is_built_with_cuda = is_built_with_gpu_support = is_gpu_available


def gpu_device_name() -> str:
    """That of the first GPU, or "" without one."""
    return "/device:GPU:0" if is_gpu_available() else ""


class TestCase(unittest.TestCase):
    """With TensorFlow's comparisons of arrays.

    Args:
        methodName: The test method to run, as in `unittest`.

    >>> import kerasish.tensorflow as tf
    >>> tf.test.TestCase().assertAllClose(tf.constant([0.1]) * 3, [0.3])
    """

    def evaluate(self, tensors: Any) -> Any:
        """The nest, with an array for each tensor."""
        return nest.map_leaves(lambda x: x.numpy() if hasattr(x, "numpy") else x, tensors)

    def get_temp_dir(self) -> str:
        """A new folder, which is deleted after the test."""
        return self.enterContext(tempfile.TemporaryDirectory())

    def _arrays(self, *pair: Any) -> list[np.ndarray]:
        arrays = [np.asarray(self.evaluate(x)) for x in pair]
        self.assertEqual(arrays[0].shape, arrays[1].shape)
        return arrays

    def assertAllEqual(self, a: Any, b: Any, msg: str = "") -> None:
        """Fails unless shapes and values are equal."""
        first, second = self._arrays(a, b)
        np.testing.assert_array_equal(first, second, err_msg=msg)

    def assertAllClose(
        self, a: Any, b: Any, rtol: float = 1e-6, atol: float = 1e-6, msg: str = ""
    ) -> None:
        """Fails unless the shapes are equal and `abs(a - b) <= atol + rtol * abs(b)`."""
        first, second = self._arrays(a, b)
        np.testing.assert_allclose(first, second, rtol, atol, err_msg=msg)
