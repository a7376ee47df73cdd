"""Models: functional, sequential and subclassed."""

import typing as _typing

from kerasish.base import lazy as _lazy
from kerasish.layers import Input
from kerasish.models.model import Model
from kerasish.models.network import Network
from kerasish.models.saving import load_model, model_from_json, save_model
from kerasish.models.sequential import Sequential

if _typing.TYPE_CHECKING:
    from kerasish.models.cloning import clone_model

__all__ = [
    "Input", "Model", "Network", "Sequential", "clone_model", "load_model", "model_from_json",
    "save_model",
]  # fmt: skip
_lazy.offer(__name__, {"cloning": "clone_model"})
