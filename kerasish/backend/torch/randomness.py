"""Random draws. They have generators of their own, so torch's global ones are left to users."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

from kerasish.backend.interface import Sizes
from kerasish.backend.torch.devices import current_device, held_as
from kerasish.backend.torch.storage import TORCH_DTYPES
from kerasish.base import host_random

# A thread takes one out while it draws.
_idle: defaultdict[torch.device, list[Generator]] = defaultdict(list)


def _draw(kernel: Callable[..., Tensor], shape: Sizes, dtype: str, seed: int) -> Tensor:
    idle = _idle[device := current_device()]
    try:
        generator = idle.pop()
    except IndexError:
        generator = Generator(device)
    wanted = held_as(TORCH_DTYPES[dtype], device)
    drawn = kernel(shape, generator=generator.manual_seed(seed), dtype=wanted, device=device)
    idle.append(generator)
    return drawn


def random_uniform(shape: Sizes, dtype: str, seed: int) -> Tensor:
    return _draw(torch.rand, shape, dtype, seed)


def random_normal(shape: Sizes, dtype: str, seed: int) -> Tensor:
    return _draw(torch.randn, shape, dtype, seed)


def dropout_mask(shape: Sizes, rate: float, dtype: str, seed: int) -> Tensor:
    if current_device().type == "cpu":  # torch's own Bernoulli draw is slow there.
        units = host_random.kept_units(shape, rate, seed).view("uint8")
        if dtype == "float32" and shape:
            mask = units.astype("float32")
            mask *= 1 / (1 - rate)
            return torch.from_numpy(mask)
        kept = torch.from_numpy(units)
    else:
        kept = random_uniform(shape, "float32", seed).ge_(rate)
    return kept.to(TORCH_DTYPES[dtype]).mul_(1 / (1 - rate))


def seed_library(seed: int) -> None:
    torch.manual_seed(seed)


def _devices_with_generators() -> list[torch.device]:
    """All of CUDA's once it is in use, and else the current device."""
    if torch.cuda.is_initialized():
        return [torch.device("cuda", i) for i in range(torch.cuda.device_count())]
    return [] if (device := current_device()).type in ("cpu", "cuda") else [device]


def library_random_state() -> Any:
    on_devices = [torch.get_device_module(d).get_rng_state(d) for d in _devices_with_generators()]
    return torch.get_rng_state(), on_devices


def set_library_random_state(state: Any) -> None:
    torch.set_rng_state(state[0])
    for device, of_device in zip(_devices_with_generators(), state[1], strict=False):
        torch.get_device_module(device).set_rng_state(of_device, device)
