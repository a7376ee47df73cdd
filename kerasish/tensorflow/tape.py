"""`tf.GradientTape`."""

from typing import Any

from kerasish import ops
from kerasish.base import dtypes, nest
from kerasish.base.errors import warn
from kerasish.base.types import Nest, Tensor
from kerasish.ops import tape
from kerasish.tensorflow.kinds import is_tensor


class GradientTape(tape.GradientTape):
    """A `kerasish.GradientTape` that, as TensorFlow's does, gives None for an integer.

    Args:
        persistent: Whether `gradient` may be called more than once.
        watch_accessed_variables: Whether to watch every trainable variable that is used.

    >>> import kerasish.tensorflow as tf
    >>> x = tf.constant(3.0)
    >>> with tf.GradientTape() as tape:
    ...     tape.watch(x)
    ...     y = x * x
    >>> float(tape.gradient(y, x))
    6.0
    """

    def watch(self, tensor: Nest) -> None:
        for x in nest.flatten(tensor):
            if is_tensor(x) and not dtypes.is_float(x.dtype):
                warn(f"GradientTape.watch: a tensor of dtype {ops.dtype(x)} gets no gradient.")
            else:
                super().watch(x)

    def jacobian(
        self, target: Tensor, sources: Nest, unconnected_gradients: str = "none",
        parallel_iterations: Any = None, experimental_use_pfor: bool = True,
    ) -> Nest:  # fmt: skip
        return super().jacobian(target, sources, unconnected_gradients)

    def batch_jacobian(
        self, target: Tensor, source: Tensor, unconnected_gradients: str = "none",
        parallel_iterations: Any = None, experimental_use_pfor: bool = True,
    ) -> Tensor:  # fmt: skip
        return super().batch_jacobian(target, source, unconnected_gradients)
