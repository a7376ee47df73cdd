"""Random draws. Each has a generator of its own, so torch's global one is left to users."""

from typing import Any

import torch
from torch import Tensor

from kerasish.backend.interface import Sizes
from kerasish.backend.torch.devices import current_device
from kerasish.backend.torch.storage import TORCH_DTYPES
from kerasish.base import host_random


def _options(dtype: str, seed: int) -> dict[str, Any]:
    device = current_device()
    generator = torch.Generator(device).manual_seed(seed)
    return {"generator": generator, "dtype": TORCH_DTYPES[dtype], "device": device}


def random_uniform(shape: Sizes, dtype: str, seed: int) -> Tensor:
    return torch.rand(shape, **_options(dtype, seed))


def random_normal(shape: Sizes, dtype: str, seed: int) -> Tensor:
    return torch.randn(shape, **_options(dtype, seed))


def dropout_mask(shape: Sizes, rate: float, dtype: str, seed: int) -> Tensor:
    if current_device().type == "cpu":  # torch's own Bernoulli draw is slow there.
        units = host_random.kept_units(shape, rate, seed).view("uint8")
        if dtype == "float32" and shape:
            mask = units.astype("float32")
            mask *= 1 / (1 - rate)
            return torch.from_numpy(mask)
        kept = torch.from_numpy(units)
    else:
        kept = random_uniform(shape, "float32", seed) >= rate
    return kept.to(TORCH_DTYPES[dtype]).mul_(1 / (1 - rate))


def seed_library(seed: int) -> None:
    torch.manual_seed(seed)


def library_random_state() -> Any:
    on_devices = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return torch.get_rng_state(), on_devices


def set_library_random_state(state: Any) -> None:
    torch.set_rng_state(state[0])
    torch.cuda.set_rng_state_all(state[1])
