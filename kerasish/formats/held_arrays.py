"""Arrays and tensors on the attributes of users' layers, which their code may draw anew."""

from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base.built_in import is_built_in
from kerasish.base.configurable import given_arguments
from kerasish.base.types import Config
from kerasish.layers.building import is_layer
from kerasish.tensors.convert import as_array, as_tensor
from kerasish.tracking.walk import attributes_of


def _is_constant(x: Any) -> bool:
    if type(x) is np.ndarray:
        return x.dtype.kind in "biuf"
    return kernels.is_tensor(x) and not (kernels.is_of_weight(x) or kernels.is_differentiable(x))


def of(owner: Any) -> Config:
    """Not its arguments, which its config has, nor what `call` has kept of some batch."""
    if is_built_in(type(owner)) or not is_layer(owner):
        return {}
    given, from_calls = given_arguments(owner), owner._kerasish_state.set_in_call
    return {
        name: as_array(x)
        for name, x in attributes_of(owner)
        if _is_constant(x) and name not in given and name not in from_calls
    }


def put_back(owner: Any, name: str, saved: np.ndarray) -> None:
    """Only in place of an array of that shape: the class may have changed since."""
    present = vars(owner).get(name)
    if _is_constant(present) and tuple(present.shape) == saved.shape:
        if isinstance(present, np.ndarray):
            vars(owner)[name] = saved.astype(present.dtype)
        else:
            tensor = as_tensor(saved, kernels.dtype(present))
            is_users = kernels.is_user_tensor(present)
            vars(owner)[name] = kernels.as_user_tensor(tensor) if is_users else tensor
