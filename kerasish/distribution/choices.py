"""What a script may choose about a run in several processes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import checks, ranks
from kerasish.tensors import collective_checks
from kerasish.tracking import sharding
from kerasish.tracking.variable import Variable

_LAUNCH = "Each process has one device. Start {0} with `torchrun --nproc-per-node {0} script.py`."


def list_devices(device_type: str | None = None) -> list[str]:
    """The names of the devices that this process sees, as `kerasish.device` takes them.

    Args:
        device_type: "cpu", "gpu" or "tpu". By default the GPUs, or the CPU if there is none.

    >>> kerasish.distribution.list_devices("cpu")
    ['cpu:0']
    """
    kind = checks.choice("list_devices", "device_type", device_type, (None, "cpu", "gpu", "tpu"))
    gpus = [f"gpu:{index}" for index in range(kernels.gpu_count())]
    return {None: gpus or ["cpu:0"], "cpu": ["cpu:0"], "gpu": gpus, "tpu": []}[kind]


def get_device_count(device_type: str | None = None) -> int:
    """The length of `list_devices(device_type)`.

    Args:
        device_type: "cpu", "gpu" or "tpu". By default the GPUs, or the CPU if there is none.

    >>> kerasish.distribution.get_device_count("cpu")
    1
    """
    return len(list_devices(device_type))


def initialize(
    job_addresses: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
) -> None:
    """Waits until all processes have started and met. Without it, they meet when they first must.

    The launcher says which processes there are. The arguments only check what it has said.

    Args:
        job_addresses: Has to be None. Give the address to `torchrun --master-addr`.
        num_processes: How many processes the script expects.
        process_id: The rank that it expects this one to have.

    >>> kerasish.distribution.initialize(num_processes=1)
    """
    if job_addresses is not None:
        fix = "Give the address to `torchrun --master-addr`."
        raise checks.refuse("initialize", "job_addresses", job_addresses, "None", fix)
    if num_processes not in (None, ranks.count()):
        expected, fix = f"the {ranks.count()} that run", _LAUNCH.format(num_processes)
        raise checks.refuse("initialize", "num_processes", num_processes, expected, fix)
    if process_id not in (None, ranks.rank()):
        expected, fix = f"this one's rank, {ranks.rank()}", "The launcher numbers the processes."
        raise checks.refuse("initialize", "process_id", process_id, expected, fix)
    if ranks.together():
        collective_checks.arrive("initialize", None)


class DeviceMesh:
    """Devices in a grid with named axes. A distribution takes one that has them all on its first.

    Args:
        shape: The number of devices along each axis.
        axis_names: A name for each axis.
        devices: As many names as the grid has places. By default each process's device.

    >>> kerasish.distribution.DeviceMesh((1,), ["batch"], ["cpu:0"]).devices.shape
    (1,)
    """

    def __init__(
        self, shape: Sequence[int], axis_names: Sequence[str], devices: Sequence[str] | None = None
    ) -> None:
        self.shape = tuple(checks.integer(self, "shape", size) for size in shape)
        if isinstance(axis_names, str) or not shape or len(axis_names) != len(shape):
            raise checks.refuse(self, "axis_names", axis_names, f"one for each axis of {shape}")
        if devices is None:
            own = list_devices()
            devices = [own[rank % len(own)] for rank in range(ranks.count())]
        if np.size(devices) != math.prod(shape):
            expected, fix = f"one of {np.size(devices)} devices", _LAUNCH.format(math.prod(shape))
            raise checks.refuse(self, "shape", shape, expected, fix)
        self.axis_names, self.devices = list(axis_names), np.reshape(devices, shape)

    def __repr__(self) -> str:
        return f"<DeviceMesh shape={self.shape} axis_names={self.axis_names}>"


class DataParallel:
    """Every process holds all the weights, and computes its own rows of each batch.

    That is what several processes do by default, so only a script from Keras needs to say it.

    Args:
        device_mesh: A `DeviceMesh`. Its first axis has one device for each process, or each GPU
            that a process sees.
        devices: In place of a mesh, the names of those devices.
        auto_shard_dataset: Has to be True: give every process the whole data.

    >>> kerasish.distribution.DataParallel().num_processes
    1
    """

    def __init__(
        self,
        device_mesh: DeviceMesh | None = None,
        devices: Sequence[str] | None = None,
        auto_shard_dataset: bool = True,
    ) -> None:
        if not auto_shard_dataset:
            fix = "Give every process the whole data. Each takes its own rows."
            raise checks.refuse(self, "auto_shard_dataset", auto_shard_dataset, "True", fix)
        if device_mesh is None:
            size = ranks.count() if devices is None else len(devices)
            device_mesh = DeviceMesh((size,), ["batch"], devices)
        elif not isinstance(device_mesh, DeviceMesh):
            raise checks.refuse(self, "device_mesh", device_mesh, "a DeviceMesh")
        size = device_mesh.devices.size
        if size != device_mesh.shape[0]:
            raise checks.refuse(self, "device_mesh", device_mesh, "all devices on its first axis")
        if size != ranks.count() and not size == len(list_devices()) < ranks.count():
            expected = f"one for each of {ranks.count()} processes"
            names = device_mesh.devices.ravel().tolist()
            raise checks.refuse(self, "devices", names, expected, _LAUNCH.format(size))
        self.device_mesh, self.batch_dim_name = device_mesh, device_mesh.axis_names[0]
        self.auto_shard_dataset = True
        self.num_processes = self.num_model_replicas = ranks.count()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """For a `with` block in which it is the distribution. A weight stays as it was made."""
        before = distribution()
        set_distribution(self)
        try:
            yield
        finally:
            set_distribution(before)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.num_processes} processes>"


class FullySharded(DataParallel):
    """Each process holds a part of every large weight, of its gradient and of its optimizer state.

    Set it before the model is made. A weight is whole only while it is being used, so a model
    may be larger than one device. In a run of one process it changes nothing.

    Args:
        device_mesh: As for `DataParallel`.
        devices: As for `DataParallel`.
        auto_shard_dataset: As for `DataParallel`.
        min_size: A weight with fewer values stays whole on every process, which saves exchanges.

    >>> with kerasish.distribution.FullySharded().scope():
    ...     model = kerasish.Sequential([kerasish.Input((512,)), kerasish.layers.Dense(512)])
    >>> model.get_weights()[0].shape
    (512, 512)
    """

    def __init__(
        self,
        device_mesh: DeviceMesh | None = None,
        devices: Sequence[str] | None = None,
        auto_shard_dataset: bool = True,
        *,
        min_size: int = 65536,
    ) -> None:
        super().__init__(device_mesh, devices, auto_shard_dataset)
        self.min_size = checks.integer(self, "min_size", min_size, least=2)

    def _place(self, variable: Variable) -> None:
        if sharding.suits(variable, self.min_size):
            if ranks.together():
                sharding.shard(variable)
        elif math.prod(variable.storage.shape) >= self.min_size:
            variable.stays_whole = True  # Also if it is made trainable later.


_chosen: list[DataParallel | None] = [None]


def distribution() -> DataParallel | None:
    """What `set_distribution` has set, or None.

    >>> kerasish.distribution.distribution() is None
    True
    """
    return _chosen[0]


def set_distribution(value: DataParallel | None) -> None:
    """Chooses how the weights that are made from now on are held. All processes must call it.

    Args:
        value: A `DataParallel` or a `FullySharded`. None is the default, and acts as the first.

    >>> kerasish.distribution.set_distribution(kerasish.distribution.FullySharded())
    >>> kerasish.distribution.set_distribution(None)
    """
    if not isinstance(value, DataParallel | None):
        expected = "DataParallel(), FullySharded() or None"
        raise checks.refuse("set_distribution", "value", value, expected)
    _chosen[0] = value
    is_alone = ranks.count() == 1
    Variable.placement = None if is_alone or not isinstance(value, FullySharded) else value._place
