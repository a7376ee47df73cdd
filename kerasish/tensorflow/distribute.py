"""`tf.distribute`. Every strategy has one replica; several come from `torchrun`."""

import json
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from kerasish import ops
from kerasish.base import checks, nest
from kerasish.base.errors import warn
from kerasish.base.types import Nest
from kerasish.tensorflow import config
from kerasish.tensorflow.refusals import CLUSTERS, TPU, NotOfferedError, refused
from kerasish.tensorflow.tensors import namespace

ReduceOp = namespace("distribute.ReduceOp", SUM="SUM", MEAN="MEAN")


class InputContext:
    """What a function that makes a dataset or a replica's value is told.

    >>> import kerasish.tensorflow as tf
    >>> tf.distribute.InputContext().get_per_replica_batch_size(32)
    32
    """

    replica_id_in_sync_group = 0
    num_input_pipelines, input_pipeline_id, num_replicas_in_sync = 1, 0, 1

    def get_per_replica_batch_size(self, global_batch_size: int) -> int:
        """The whole batch size, since there is one replica."""
        return global_batch_size


class Strategy:
    """Runs everything once, on the current device.

    >>> import kerasish.tensorflow as tf
    >>> tf.distribute.get_strategy().run(lambda x: x + 1, args=(1,))
    2
    """

    num_replicas_in_sync, cluster_resolver = 1, None

    def scope(self) -> AbstractContextManager[Any]:
        """A block in which to make the model. Only a strategy with a device does anything in it."""
        return nullcontext(self)

    def run(self, fn: Callable, args: Any = (), kwargs: Any = None, options: Any = None) -> Any:
        """Calls `fn(*args, **kwargs)` once, inside `scope`."""
        with self.scope():
            return fn(*args, **kwargs or {})

    def reduce(self, reduce_op: str, value: Nest, axis: int | None) -> Nest:
        """The "SUM" or "MEAN" along `axis`. With None, the one replica's value."""
        is_sum = checks.choice("reduce", "reduce_op", reduce_op, ("sum", "mean")) == "sum"
        if axis is None:
            return value
        return nest.map_leaves(lambda x: (ops.sum if is_sum else ops.mean)(x, axis), value)

    def gather(self, value: Nest, axis: int) -> Nest:
        """The one replica's value."""
        return value

    def experimental_local_results(self, value: Nest) -> tuple:
        """A tuple of the one replica's value."""
        return (value,)

    def experimental_distribute_dataset(self, dataset: Any, options: Any = None) -> Any:
        """The dataset as it is."""
        return dataset

    def experimental_distribute_values_from_function(self, value_fn: Callable) -> Any:
        """What `value_fn` gives for the one replica's context."""
        return value_fn(InputContext())

    def distribute_datasets_from_function(self, dataset_fn: Callable, options: Any = None) -> Any:
        """What `dataset_fn` gives for the one `InputContext`."""
        return dataset_fn(InputContext())


class OneDeviceStrategy(Strategy):
    """Its scope is that of `tf.device`.

    Args:
        device: A name such as "/CPU:0" or "/GPU:0".

    >>> import kerasish.tensorflow as tf
    >>> with tf.distribute.OneDeviceStrategy("/CPU:0").scope():
    ...     model = Sequential([Input((4,)), layers.Dense(2)])
    """

    def __init__(self, device: Any) -> None:
        self._device = device

    def scope(self) -> AbstractContextManager[Any]:
        return config.device(self._device)


class MirroredStrategy(OneDeviceStrategy):
    """Uses the first of the devices, and warns if that leaves a GPU idle.

    Args:
        devices: A list of names such as "/GPU:0". By default the usual device is used.
        cross_device_ops: Accepted as in TensorFlow, with no effect.

    >>> import kerasish.tensorflow as tf
    >>> tf.distribute.MirroredStrategy(["/CPU:0"]).num_replicas_in_sync
    1
    """

    def __init__(self, devices: Any = None, cross_device_ops: Any = None) -> None:
        super().__init__(devices[0] if devices else None)
        if len(config.get_visible_devices("GPU")) > 1 and (not devices or len(devices) > 1):
            warn("MirroredStrategy uses one GPU here. For all, start the script with torchrun.")


class MultiWorkerMirroredStrategy(MirroredStrategy):
    """For a job of one worker.

    Args:
        cluster_resolver: Only None is accepted, and `TF_CONFIG` may name only one task.
        communication_options: Accepted as in TensorFlow, with no effect.
    """

    def __init__(self, cluster_resolver: Any = None, communication_options: Any = None) -> None:
        cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
        if cluster_resolver is not None or sum(map(len, cluster.values())) > 1:
            raise NotOfferedError(f"{CLUSTERS}.")
        super().__init__()


class ReplicaContext(InputContext):
    """Of the only replica.

    >>> import kerasish.tensorflow as tf
    >>> tf.distribute.get_replica_context().all_reduce("SUM", 3)
    3
    """

    def all_reduce(self, reduce_op: str, value: Nest, options: Any = None) -> Nest:
        """`value`, since there is no other replica to reduce with."""
        return _DEFAULT.reduce(reduce_op, value, None)

    def all_gather(self, value: Nest, axis: int, options: Any = None) -> Nest:
        """`value`, since there is no other replica to gather from."""
        return value


_DEFAULT, get_replica_context = Strategy(), ReplicaContext


def get_strategy() -> Strategy:
    """The default strategy."""
    return _DEFAULT


class HierarchicalCopyAllReduce(NamedTuple):
    """A way to exchange values between replicas. With only one, it has no effect.

    Args:
        num_packs: Only kept, as the attribute.
    """

    num_packs: int = 1


class NcclAllReduce(NamedTuple):
    """A way to exchange values between replicas. With only one, it has no effect.

    Args:
        num_packs: Only kept, as the attribute.
    """

    num_packs: int = 1


class ReductionToOneDevice(NamedTuple):
    """A way to exchange values between replicas. With only one, it has no effect.

    Args:
        reduce_to_device: Only kept, as the attribute.
    """

    reduce_to_device: Any = None


_REFUSED = refused(TPU, "distribute.TPUStrategy")
_REFUSED |= refused(CLUSTERS, "distribute.ParameterServerStrategy distribute.Server")
globals().update(_REFUSED)
cluster_resolver = namespace(
    "distribute.cluster_resolver",
    **refused(TPU, "distribute.cluster_resolver.TPUClusterResolver"),
    **refused(CLUSTERS, "distribute.cluster_resolver.TFConfigClusterResolver"),
)
experimental = namespace(
    "distribute.experimental",
    MultiWorkerMirroredStrategy=MultiWorkerMirroredStrategy,
    CentralStorageStrategy=MirroredStrategy,
    **_REFUSED,
)
