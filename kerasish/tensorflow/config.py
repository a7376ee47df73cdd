"""`tf.config`, and `tf.device`."""

import re
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, NamedTuple

from kerasish import backend
from kerasish.backend.selection import kernels
from kerasish.tensorflow.refusals import CLUSTERS, NotOfferedError, refused
from kerasish.tensorflow.tensors import namespace


class PhysicalDevice(NamedTuple):
    """The CPU, or a GPU that the backend sees.

    Args:
        name: Such as "/physical_device:GPU:0".
        device_type: "CPU" or "GPU".

    >>> import kerasish.tensorflow as tf
    >>> tf.config.list_physical_devices("CPU")
    [PhysicalDevice(name='/physical_device:CPU:0', device_type='CPU')]
    """

    name: str
    device_type: str


class LogicalDevice(NamedTuple):
    """A visible device, as `tf.device` takes it.

    Args:
        name: Such as "/device:GPU:0".
        device_type: "CPU" or "GPU".
    """

    name: str
    device_type: str


class LogicalDeviceConfiguration(NamedTuple):
    """One of the parts that `set_logical_device_configuration` names the CPU as.

    Args:
        memory_limit: Only kept: no memory is capped.
    """

    memory_limit: float | None = None


_hidden: set[PhysicalDevice] = set()
_parts: dict[PhysicalDevice, list] = {}
_lasting_scope = ExitStack()


def list_physical_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """The CPU, and the GPUs that the backend sees."""
    counts = {"CPU": 1, "GPU": kernels.gpu_count()}
    kinds = counts if device_type is None else counts.keys() & {device_type}
    return [PhysicalDevice(f"/physical_device:{k}:{i}", k) for k in kinds for i in range(counts[k])]


def get_visible_devices(device_type: str | None = None) -> list[PhysicalDevice]:
    """Those that `set_visible_devices` has not hidden."""
    return [found for found in list_physical_devices(device_type) if found not in _hidden]


def set_visible_devices(devices: Any, device_type: str | None = None) -> None:
    """This thread's new tensors go to the first GPU that is left, or else to the CPU."""
    of_type = set(list_physical_devices(device_type))
    _hidden.difference_update(of_type)
    _hidden.update(of_type - {*([devices] if isinstance(devices, PhysicalDevice) else devices)})
    _lasting_scope.close()
    if (gpus := get_visible_devices("GPU")) != list_physical_devices("GPU"):
        _lasting_scope.enter_context(backend.device(_backend_name(gpus[0]) if gpus else "cpu"))


def _backend_name(gpu: PhysicalDevice) -> str:
    return gpu.name.partition(":")[2]


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """One for each visible device, or for each part of the CPU."""
    visible = get_visible_devices(device_type)
    kinds = [found.device_type for found in visible for _ in _parts.get(found, [None])]
    return [LogicalDevice(f"/device:{k}:{kinds[:i].count(k)}", k) for i, k in enumerate(kinds)]


def set_logical_device_configuration(device: PhysicalDevice, logical_devices: list) -> None:
    """Gives the CPU several names. A GPU is not divided."""
    if device.device_type != "CPU":
        raise NotOfferedError(
            "A GPU is not divided or capped: memory is taken as it is needed, and "
            "torch.cuda.set_per_process_memory_fraction sets a limit."
        )
    _parts[device] = list(logical_devices)


def get_logical_device_configuration(device: PhysicalDevice) -> list | None:
    """What `set_logical_device_configuration` was given."""
    return _parts.get(device)


def device(device_name: Any) -> AbstractContextManager[None]:
    """`kerasish.device`. As in TensorFlow, a GPU that is not there leaves the usual device."""
    name = getattr(device_name, "name", device_name) or ""
    if not (found := re.search(r"(?:^|[/:])(cpu|gpu)(?::(\d+))?$", name.lower())):
        if name:
            raise ValueError(f"device: got {name!r}, expected a name such as '/CPU:0' or '/GPU:0'.")
        return nullcontext()
    if found[1] == "cpu":
        return backend.device("cpu")
    gpus, number = get_visible_devices("GPU"), int(found[2] or 0)
    return backend.device(_backend_name(gpus[number])) if number < len(gpus) else nullcontext()


def _hint(*settings: Any, **named: Any) -> None:
    """A setting of TensorFlow's runtime that changes no result. It has no effect here."""


def _always(*args: Any) -> bool:
    """True: functions run eagerly, memory grows as it is needed, and placement is soft."""
    return True


def _enable_op_determinism() -> None:
    """The CPU's kernels are deterministic as they are."""
    if get_visible_devices("GPU"):
        raise NotOfferedError("On a GPU, call torch.use_deterministic_algorithms(True) instead.")


run_functions_eagerly = experimental_run_functions_eagerly = set_soft_device_placement = _hint
functions_run_eagerly = get_soft_device_placement = _always
optimizer = namespace("config.optimizer", set_jit=_hint, set_experimental_options=_hint)
threading = namespace(
    "config.threading",
    set_inter_op_parallelism_threads=_hint,
    set_intra_op_parallelism_threads=_hint,
)
experimental = namespace(
    "config.experimental",
    list_physical_devices=list_physical_devices,
    list_logical_devices=list_logical_devices,
    get_visible_devices=get_visible_devices,
    set_visible_devices=set_visible_devices,
    set_memory_growth=_hint,
    get_memory_growth=_always,
    enable_op_determinism=_enable_op_determinism,
    VirtualDeviceConfiguration=LogicalDeviceConfiguration,
    set_virtual_device_configuration=set_logical_device_configuration,
    get_virtual_device_configuration=get_logical_device_configuration,
)
globals().update(refused(CLUSTERS, "config.experimental_connect_to_cluster"))
