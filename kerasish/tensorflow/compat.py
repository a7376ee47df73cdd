"""`tf.compat`. Of TensorFlow 1 there is only what means the same in eager mode."""

import logging
import sys
from typing import NoReturn

from kerasish import initializers, regularizers
from kerasish.tensorflow import config, random
from kerasish.tensorflow.refusals import GRAPHS, NotOfferedError
from kerasish.tensorflow.tensors import namespace

v2 = sys.modules["kerasish.tensorflow"]


def as_text(bytes_or_text: str | bytes, encoding: str = "utf-8") -> str:
    """Decodes bytes."""
    return bytes_or_text if isinstance(bytes_or_text, str) else bytes_or_text.decode(encoding)


as_str = as_text


def as_str_any(value: object, encoding: str = "utf-8") -> str:
    """Decodes bytes, and spells out anything else."""
    return value.decode(encoding) if isinstance(value, bytes) else str(value)


def as_bytes(bytes_or_text: str | bytes, encoding: str = "utf-8") -> bytes:
    """Encodes text."""
    return bytes_or_text.encode(encoding) if isinstance(bytes_or_text, str) else bytes_or_text


def _of_graphs(name: str) -> NoReturn:
    raise NotOfferedError(f"tf.compat.v1.{name}: {GRAPHS}.")


_logger = logging.getLogger("tensorflow")
v1 = namespace(
    "compat.v1",
    __getattr__=_of_graphs,
    enable_eager_execution=config.run_functions_eagerly,
    enable_v2_behavior=config.run_functions_eagerly,
    reset_default_graph=config.run_functions_eagerly,
    set_random_seed=random.set_seed,
    # Its layers are left out, since their defaults are not TensorFlow 2's.
    keras=namespace(
        "compat.v1.keras",
        __getattr__=lambda name: _of_graphs(f"keras.{name}"),
        initializers=initializers,
        regularizers=regularizers,
    ),
    logging=namespace(
        "compat.v1.logging",
        set_verbosity=_logger.setLevel,
        **{name: getattr(logging, name) for name in ("DEBUG", "INFO", "WARN", "ERROR", "FATAL")},
        **{name: getattr(_logger, name) for name in ("debug", "info", "warning", "error")},
    ),
)
