"""Runs a step that is only tried or traced, and takes back what its Python does."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base.built_in import MayBeBuiltIn, is_built_in
from kerasish.base.locks import Lock
from kerasish.base.torch_objects import is_module
from kerasish.base.types import Tensor
from kerasish.graph.boundary import plain
from kerasish.layers.layer import Layer
from kerasish.tensors import rng
from kerasish.tracking.transaction import Transaction
from kerasish.tracking.variable import HostScalar, Variable
from kerasish.training.places import Place
from kerasish.training.protocol import Trainable
from kerasish.training.settings import Settings
from kerasish.training.step_code import Observer

_one_at_a_time = Lock()  # An observer changes classes for all threads.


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
        self.settings = Settings(self._keep)
        self.observer = Observer(self.settings, outside_trace)
        self.effect: str | None = None
        self.gradients: dict[int, Tensor] = {}
        self.undo_gradients = Transaction()
        self._undo, self._undo_unless_built = Transaction(), Transaction()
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
            self._undo_unless_built.on_rollback(_restorer(x))
            gradient = self.gradients[id(x)] = x.grad if x.is_leaf else None
            if x.is_leaf:
                self.undo_gradients.on_rollback(partial(setattr, x, "grad", gradient))
            if gradient is not None:
                self.undo_gradients.on_rollback(_restorer(gradient))

    def _roll_back(self) -> None:
        # What a dry run builds has to last, with whatever that draws and loads.
        built = [] if self.is_trace else [x for x, size in self._sizes if _size(x) != size]
        if not any(isinstance(x, Layer) or is_module(x) for x in built):
            for stream in self._streams:
                if stream.changed():
                    self._undo.on_rollback(stream.restore)
                    self.effect = (
                        "it draws from NumPy's or Python's generator. Use kerasish.random."
                    )
            self._undo_unless_built.roll_back()
        grown = set(map(id, built))
        for place in self.settings.all_places():
            if id(place.owner) not in grown and not self._is_cache(place) and place.has_changed():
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
