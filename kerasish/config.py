"""The settings of a whole process, where Keras 3 has them."""

from kerasish.backend.selection import backend, set_backend
from kerasish.base import checks
from kerasish.base.dtypes import floatx, set_floatx
from kerasish.base.fast_paths import fast_paths, set_fast_paths
from kerasish.base.printing import (
    disable_interactive_logging,
    enable_interactive_logging,
    is_interactive_logging_enabled,
)
from kerasish.base.registry import enable_unsafe_deserialization
from kerasish.base.settings import (
    disable_flash_attention,
    enable_flash_attention,
    epsilon,
    image_data_format,
    is_flash_attention_enabled,
    max_epochs,
    max_steps_per_epoch,
    set_epsilon,
    set_image_data_format,
    set_max_epochs,
    set_max_steps_per_epoch,
)
from kerasish.base.tracebacks import (
    disable_traceback_filtering,
    enable_traceback_filtering,
    is_traceback_filtering_enabled,
)
from kerasish.mixed_precision import dtype_policy, set_dtype_policy

__all__ = [
    "backend", "disable_flash_attention", "disable_interactive_logging",
    "disable_traceback_filtering", "dtype_policy", "enable_flash_attention",
    "enable_interactive_logging", "enable_traceback_filtering", "enable_unsafe_deserialization",
    "epsilon", "fast_paths", "floatx",
    "image_data_format", "is_flash_attention_enabled", "is_interactive_logging_enabled",
    "is_nnx_enabled", "is_traceback_filtering_enabled", "max_epochs", "max_steps_per_epoch",
    "set_backend", "set_dtype_policy", "set_epsilon", "set_fast_paths", "set_floatx",
    "set_image_data_format", "set_max_epochs", "set_max_steps_per_epoch", "set_x64_mode",
    "x64_mode",
]  # fmt: skip


def is_nnx_enabled() -> bool:
    """Always False: Flax's NNX is not offered."""
    return False


def x64_mode() -> str:
    """Always "explicit_x64": 64-bit tensors give 64-bit results, and defaults have 32 bits."""
    return "explicit_x64"


def set_x64_mode(mode: str) -> None:
    """Refuses any other mode than `x64_mode()`, as Keras does on TensorFlow."""
    checks.choice("set_x64_mode", "mode", mode, [x64_mode()])
