"""Models: functional, sequential and subclassed."""

from kerasish.layers import Input
from kerasish.models.cloning import clone_model
from kerasish.models.model import Model
from kerasish.models.network import Network
from kerasish.models.saving import load_model, model_from_json, save_model
from kerasish.models.sequential import Sequential

__all__ = [
    "Input", "Model", "Network", "Sequential", "clone_model", "load_model", "model_from_json",
    "save_model",
]  # fmt: skip
