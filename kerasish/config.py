"""The settings of a whole process, where Keras 3 has them."""

from kerasish.backend.selection import backend, set_backend
from kerasish.base.dtypes import floatx, set_floatx
from kerasish.base.fast_paths import fast_paths, set_fast_paths
from kerasish.base.settings import (
    epsilon,
    image_data_format,
    set_epsilon,
    set_image_data_format,
)
from kerasish.mixed_precision import dtype_policy, set_dtype_policy

__all__ = [
    "backend", "dtype_policy", "epsilon", "fast_paths", "floatx", "image_data_format",
    "set_backend", "set_dtype_policy", "set_epsilon", "set_fast_paths", "set_floatx",
    "set_image_data_format",
]  # fmt: skip
