"""`tf.GradientTape`."""

from typing import Any

from kerasish import ops
from kerasish.base import dtypes, nest
from kerasish.base.errors import warn
from kerasish.base.types import Nest, Tensor
from kerasish.ops import tape
from kerasish.tensorflow.kinds import is_tensor


class GradientTape(tape.GradientTape):
    """A `kerasish.GradientTape` that, as TensorFlow's does, gives None for an integer."""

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
