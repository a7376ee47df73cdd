"""An object's variables and traced functions in a folder, for use without its classes."""

from kerasish.formats.io_options import Options
from kerasish.saved_model.assets import Asset
from kerasish.saved_model.loading import _kerasish_from_tensorflow, load, load_partial
from kerasish.saved_model.saving import save
from kerasish.saved_model.signatures import DEFAULT
from kerasish.saved_model.tfsm_layer import TFSMLayer

LoadOptions = SaveOptions = Options
DEFAULT_SERVING_SIGNATURE_DEF_KEY, SERVING = DEFAULT, "serve"

__all__ = [
    "DEFAULT_SERVING_SIGNATURE_DEF_KEY", "SERVING", "Asset", "LoadOptions", "SaveOptions",
    "TFSMLayer", "load", "load_partial", "save",
]  # fmt: skip
