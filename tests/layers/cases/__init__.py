"""The table behind `test_every_layer.py`. Each module here enrols one family of layers."""

import importlib
import pkgutil
from dataclasses import dataclass, field
from typing import Any

MAKERS = {}
MIXES = {}
EXCUSED = {}


@dataclass
class Case:
    """One mix of options.

    `options` and `call` may be functions of the library, kerasish or Keras, for arguments that
    are its own objects.
    """

    options: Any
    inputs: Any  # The first argument: an array or a list of arrays.
    call: Any = field(default_factory=dict)  # Further keyword arguments. Arrays become inputs.
    random_in_training: bool = False  # Keras's draws differ, so only inference is compared.
    differs_from_keras: str = ""  # Why Keras on torch is no reference for this mix.


def enrol(*names, mixes=6):
    """Decorates a function of `(rng, name)` that returns a random `Case` for these layers."""

    def register(maker):
        MAKERS.update(dict.fromkeys(names, maker))
        MIXES.update(dict.fromkeys(names, mixes))
        return maker

    return register


def excuse(reason, *names):
    EXCUSED.update(dict.fromkeys(names, reason))


def pick(rng, *options):
    return options[rng.integers(len(options))]


for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")
