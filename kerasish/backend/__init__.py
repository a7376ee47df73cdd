"""Chooses the backend that does the arithmetic, and holds settings that all backends share."""

from kerasish.backend.interface import Backend
from kerasish.backend.selection import backend, device, set_backend
from kerasish.backend.settings import (
    epsilon,
    image_data_format,
    set_epsilon,
    set_image_data_format,
)
from kerasish.base.dtypes import floatx, set_floatx, standardize_dtype
