"""Takes back what the user's Python does in a step that is only rehearsed or traced."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base.configurable import Configurable, is_built_in
from kerasish.base.types import Tensor
from kerasish.layers.layer import Layer
from kerasish.training.settings import Settings


def learnt(settings: Settings) -> list[Tensor]:
    return [variable.storage for variable in settings.variables if variable.trainable]


def _state_of(generator: Any) -> tuple[Callable[[], Any], Callable[[Any], None]]:
    """A getter and a setter."""
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        return lambda: bits.state, lambda state: setattr(bits, "state", state)
    if hasattr(generator, "get_state"):
        return generator.get_state, generator.set_state
    return generator.getstate, generator.setstate


@contextmanager
def undoing(settings: Settings, is_trace: bool) -> Iterator[list[str]]:
    """Afterwards, the list says what was done that a compiled step would not do again."""
    effects: list[str] = []
    states = [(get, put, get()) for get, put in map(_state_of, settings.generators)]
    restore_tensors = kernels.snapshot([*learnt(settings), *settings.tensors])
    try:
        yield effects
    finally:
        # What a rehearsal builds has to last, with whatever that draws and loads.
        spared = [] if is_trace else settings.grown()
        if not any(isinstance(x, Layer) or not isinstance(x, Configurable) for x in spared):
            restore_tensors()
            for get, put, before in states:
                if pickle.dumps(get()) != pickle.dumps(before):
                    put(before)
                    effects[:] = [
                        "it draws from NumPy's or Python's generator. Use kerasish.random."
                    ]
        if not is_trace:
            spared += [x for x in settings.parts if is_built_in(type(x))]
        if changed := settings.restore(but=spared):
            effects.append(f"a step sets {changed}. Keep what changes in a Variable.")
        for layer in settings.parts if is_trace else ():
            if isinstance(layer, Layer):  # A trace's tensors have no values.
                layer._kerasish_state.losses = []


@contextmanager
def keeping_gradients(settings: Settings) -> Iterator[None]:
    """For a step that calls `backward`."""
    kept = [(x, x.grad) for x in learnt(settings)]
    restore = kernels.snapshot([gradient for _, gradient in kept if gradient is not None])
    try:
        yield
    finally:
        restore()
        for x, gradient in kept:
            x.grad = gradient
