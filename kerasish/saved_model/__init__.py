"""An object's variables and traced functions in a folder, for use without its classes."""

from kerasish.saved_model.assets import Asset
from kerasish.saved_model.loading import load, load_partial
from kerasish.saved_model.saving import save

__all__ = ["Asset", "load", "load_partial", "save"]
