"""`tf.saved_model`."""

from typing import Any

from kerasish import saved_model
from kerasish.base.types import PathLike

globals().update({name: getattr(saved_model, name) for name in saved_model.__all__})


def save(obj: Any, export_dir: PathLike, signatures: Any = None, options: Any = None) -> None:
    """`kerasish.saved_model.save`, with TensorFlow's order of arguments."""
    saved_model.save(obj, export_dir, signatures=signatures, options=options)
