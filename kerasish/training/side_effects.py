"""Takes back what the user's Python does in a step that is only tried or traced."""

from collections.abc import Iterator
from contextlib import contextmanager

from kerasish.backend import rng
from kerasish.backend.selection import kernels
from kerasish.base.built_in import is_built_in
from kerasish.base.configurable import Configurable
from kerasish.base.types import Tensor
from kerasish.layers.layer import Layer
from kerasish.training.settings import Settings


def learnt(settings: Settings) -> list[Tensor]:
    return [variable.storage for variable in settings.variables if variable.trainable]


@contextmanager
def undoing(settings: Settings, is_trace: bool) -> Iterator[list[str]]:
    """Afterwards, the list says what was done that a compiled step would not do again."""
    effects: list[str] = []
    generators = rng.Snapshot(rng.PYTHON, rng.NUMPY, others=settings.generators)
    restore_tensors = kernels.snapshot([*learnt(settings), *settings.tensors])
    try:
        yield effects
    finally:
        # What a dry run builds has to last, with whatever that draws and loads.
        spared = [] if is_trace else settings.grown()
        if not any(isinstance(x, Layer) or not isinstance(x, Configurable) for x in spared):
            restore_tensors()
            if generators.changed():
                generators.restore()
                effects.append("it draws from NumPy's or Python's generator. Use kerasish.random.")
        if not is_trace:
            spared += [x for x in settings.parts if is_built_in(type(x))]
        if changed := settings.restore(but=spared):
            effects.append(f"a step sets {changed}. Keep what changes in a Variable.")
        for layer in settings.parts if is_trace else ():
            if isinstance(layer, Layer):  # A trace's tensors have no values.
                layer._kerasish_state.last_call.losses = ()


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
