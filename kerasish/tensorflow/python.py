"""The few of `tensorflow.python`'s modules that scripts import. Each gives public names."""

import sys
from typing import Any

from kerasish.tensorflow import config, dtypes, keras, kinds, math, nest
from kerasish.tensorflow.arrays import constant
from kerasish.tensorflow.tensors import namespace

_tf: Any = sys.modules["kerasish.tensorflow"]
__all__ = ["client", "eager", "framework", "keras", "ops", "util"]


def _some(path: str, names: str, **others: Any) -> Any:
    """Others of that module, such as `where`, keep TensorFlow 1's meaning."""
    found = {name: getattr(_tf, name) for name in names.split()}
    return namespace(f"python.{path}", **found, **others)


client = namespace(
    "python.client",
    device_lib=namespace(
        "python.client.device_lib", list_local_devices=config.list_logical_devices
    ),
)
eager = namespace("python.eager", context=_some("eager.context", "executing_eagerly"))
framework = namespace(
    "python.framework",
    constant_op=namespace("python.framework.constant_op", constant=constant),
    dtypes=dtypes,
    ops=_some(
        "framework.ops",
        "Tensor convert_to_tensor device name_scope",
        reset_default_graph=_tf.compat.v1.reset_default_graph,
    ),
    tensor_shape=namespace("python.framework.tensor_shape", TensorShape=kinds.TensorShape),
)
_ARRAYS = """concat expand_dims gather identity one_hot ones ones_like reshape shape size split
    squeeze stack stop_gradient tile transpose unstack zeros zeros_like"""
_MATH = {name: x for name, x in vars(math).items() if not name.startswith("_")}
ops = namespace(
    "python.ops",
    array_ops=_some("ops.array_ops", _ARRAYS),
    clip_ops=_some("ops.clip_ops", "clip_by_global_norm clip_by_norm clip_by_value"),
    math_ops=namespace("python.ops.math_ops", **_MATH, cast=_tf.cast, matmul=_tf.matmul),
    summary_ops_v2=_tf.summary,
)
util = namespace("python.util", nest=nest)
