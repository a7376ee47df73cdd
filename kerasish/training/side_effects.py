"""Runs a step that is only tried or traced, and takes back what its Python does."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple

from kerasish.backend.selection import kernels
from kerasish.base.built_in import MayBeBuiltIn, is_built_in
from kerasish.base.context import context
from kerasish.base.locks import Lock
from kerasish.base.torch_objects import is_module
from kerasish.base.types import Tensor
from kerasish.graph.boundary import plain
from kerasish.layers.layer import Layer
from kerasish.tensors import rng
from kerasish.tracking.transaction import Transaction
from kerasish.tracking.variable import HostScalar, Variable
from kerasish.training.places import ABSENT, Layout, Place
from kerasish.training.protocol import Trainable
from kerasish.training.settings import Settings
from kerasish.training.step_code import Observer

_one_at_a_time = Lock()  # An observer changes classes for all threads.


class _AfterBuild(NamedTuple):
    """A layer once its `build` is behind it. What changes later is the step's doing."""

    layer: Layer
    attributes: dict[str, Any]
    holdings: int
    places: int  # How many had been found by then.


class Attempt:
    """One run of a step, which leaves nothing behind but what it builds.

    Args:
        outside_trace: Given for a trace. Inside its block, tensors are real.

    Attributes:
        settings: What the step has read.
        effect: Something that it did, and that a program would not do again.
        gradients: What `.grad` held beforehand, by the id of the tensor that has it.
        undo_gradients: For the caller to roll back. A trace has to see those that a trial left.
    """

    def __init__(
        self, outside_trace: Callable[[], AbstractContextManager[Any]] | None = None
    ) -> None:
        self.is_trace = outside_trace is not None
        self.settings = Settings(self._keep, self._note_if_built)
        self.observer = Observer(self.settings, outside_trace)
        self.effect: str | None = None
        self.gradients: dict[int, Tensor] = {}
        self.undo_gradients = Transaction()
        self._undo = Transaction()
        self._restorers: dict[int, Callable[[], None]] = {}  # By the id of the tensor.
        self._after_build: dict[int, _AfterBuild] = {}
        self._streams = [rng.Snapshot(rng.PYTHON, rng.NUMPY)]
        self._sizes: list[tuple[Any, object]] = []

    @contextmanager
    def running(self, model: Trainable) -> Iterator[None]:
        with _one_at_a_time:
            with self.observer.for_real():
                self.settings.add_model(model)
            try:
                with self.observer.observing():
                    yield
            finally:
                with self.observer.for_real():
                    self._roll_back()

    def _keep(self, x: Any) -> None:
        if isinstance(x, Variable):
            if not isinstance(x, HostScalar) and x.storage is not None:
                self._keep_tensor(x.storage)  # torch code may change it in place, unseen.
        elif kernels.is_tensor(x):
            self._keep_tensor(x)
        elif isinstance(x, MayBeBuiltIn) or is_module(x):
            self._sizes.append((x, _size(x)))
        else:
            self._streams.append(rng.Snapshot(others=[x]))

    def _keep_tensor(self, x: Tensor) -> None:
        if id(x) not in self.gradients:
            self._restorers[id(x)] = _restorer(x)
            gradient = self.gradients[id(x)] = x.grad if x.is_leaf else None
            if x.is_leaf:
                self.undo_gradients.on_rollback(partial(setattr, x, "grad", gradient))
            if gradient is not None:
                self.undo_gradients.on_rollback(_restorer(gradient))

    def _note_if_built(self, x: Any) -> None:
        if self.is_trace or id(x) in self._after_build or not issubclass(type(x), Layer):
            return
        is_in_its_call = context.call is not None and context.call.caller == id(x)
        if is_in_its_call or not x._kerasish_state.traits.defines_build:
            counts = len(x._kerasish_holdings()), len(self.settings.places)
            self._after_build[id(x)] = _AfterBuild(x, dict(vars(x)), *counts)

    def _read_after_build(self) -> Iterator[Place]:
        """Not of a layer that has made state since, as its attributes may record that."""
        for layer, attributes, holdings, found in self._after_build.values():
            if len(layer._kerasish_holdings()) == holdings:
                observed = self.settings.observed[id(layer)]
                for name in observed.read_by_users - {"built"}:
                    entry = observed.entry(name)
                    entry.noted = attributes.get(name, ABSENT)
                    yield entry
                later = (p for p in self.settings.places[found:] if p.owner is layer)
                yield from (place for place in later if place.live is not vars(layer))

    def _roll_back(self) -> None:
        # What a dry run builds has to last, with whatever that draws and loads.
        built = [] if self.is_trace else [x for x, size in self._sizes if _size(x) != size]
        has_built = any(isinstance(x, Layer) or is_module(x) for x in built)
        if not has_built:
            for stream in self._streams:
                if stream.changed():
                    self._undo.on_rollback(stream.restore)
                    self.effect = (
                        "it draws from NumPy's or Python's generator. Use kerasish.random."
                    )
        grown = set(map(id, built))
        places = [p for p in self.settings.all_places() if id(p.owner) not in grown]
        places += [p for p in self._read_after_build() if id(p.owner) in grown]
        tensors = set(self._restorers)
        if has_built:  # Which may have loaded any weight.
            loose = (p for p in places if isinstance(p, Layout) and not is_module(p.owner))
            weights = {
                id(v.storage) for v in self.settings.variables if not isinstance(v, HostScalar)
            }
            tensors &= {id(place.live) for place in loose} - weights
        for key in tensors:
            self._undo.on_rollback(self._restorers[key])
        for place in places:
            if not self._is_cache(place) and place.has_changed():
                self._undo.on_rollback(place.restore)
                self.effect = self.effect or (
                    f"a step sets {place.label}. Keep what changes in a Variable."
                )
        self._undo.roll_back()

    def _is_cache(self, place: Place) -> bool:
        """A built-in part fills its own in a first step."""
        if self.is_trace or not is_built_in(type(place.owner)):
            return False
        read = self.settings.observed[id(place.owner)].read_by_users
        return getattr(place, "name", None) not in read


def _size(part: Any) -> object:
    """Changes when it is built."""
    if is_module(part):
        return kernels.is_lazy(part)
    return vars(part).get("built"), len(getattr(part, "_kerasish_holdings", list)())


def _restorer(x: Tensor) -> Callable[[], None]:
    before = kernels.copy(plain(kernels.stop_gradient(x)))

    def restore() -> None:
        if x.shape == before.shape and (x != before).any():
            kernels.assign(kernels.detached_alias(x), before)

    return restore
