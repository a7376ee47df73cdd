"""The strategies for several processes."""

from kerasish.backend.selection import kernels
from kerasish.base import checks, ranks
from kerasish.base.not_offered import refusal
from kerasish.distribution.replicated import Replicated, joint
from kerasish.training.strategy import Strategy

ModelParallel = refusal("ModelParallel", "splitting a layer's weights over devices")


def list_devices(device_type: str | None = None) -> list[str]:
    """Names for `kerasish.device`, of "cpu" or "gpu". By default the GPUs, or else the CPU."""
    kind = checks.choice("list_devices", "device_type", device_type, (None, "cpu", "gpu", "tpu"))
    gpus = [f"gpu:{index}" for index in range(kernels.gpu_count())]
    return {None: gpus or ["cpu:0"], "cpu": ["cpu:0"], "gpu": gpus, "tpu": []}[kind]


def get_device_count(device_type: str | None = None) -> int:
    """The length of `list_devices(device_type)`."""
    return len(list_devices(device_type))


def strategy() -> Strategy:
    """The one for a run that starts now. `torchrun` alone decides."""
    return Replicated() if ranks.together() else Strategy()
