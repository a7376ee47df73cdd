"""Mistakes that only a real step shows, and that would otherwise pass without a word."""

from collections.abc import Iterator
from contextlib import contextmanager

from kerasish.backend.selection import kernels
from kerasish.base import nest
from kerasish.base.context import CallContext
from kerasish.base.errors import describe
from kerasish.base.types import Nest, Tensor
from kerasish.layers.layer import Layer
from kerasish.ops.reading import reading_through
from kerasish.ops.tape import GradientTape
from kerasish.optimizers import optimizer
from kerasish.tracking import proxies
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import search
from kerasish.training.protocol import Trainable


class Reads(GradientTape):
    """Notes the variables that are read, as a tape does, but differentiates nothing."""

    _is_timed = False  # So `fit` works where the backend cannot tell the time.

    def __init__(self) -> None:
        super().__init__()
        self.spent = True
        self.variables: dict[Variable, None] = {}

    def read(self, variable: Variable, value: Tensor) -> Tensor:
        self.variables[variable] = None
        return value


class Strays:
    """Refuses what is trainable and shapes the loss, but that the model does not hold."""

    def __init__(self, model: Trainable) -> None:
        self.model = model
        self.read: dict[Variable, None] = {}
        self.called: dict[Layer, None] = {}
        self.settled: dict[int, Tensor] = {}  # By id, what is held, frozen or opted out.

    def _note(self, variable: Variable, value: Tensor) -> Tensor:
        self.read[variable] = None
        return value

    @contextmanager
    def watching(self, running: CallContext) -> Iterator[None]:
        self.read, self.called = {}, {}
        running.observer = lambda layer, outputs: self.called.setdefault(layer)
        try:
            with reading_through(self._note):
                yield
        finally:
            running.observer = None

    def refuse_any_behind(self, results: Nest, since: Nest = ()) -> None:
        """The history of `results` is searched back to that of `since`."""
        found = kernels.parameters_behind(
            nest.flatten(results), nest.flatten(since), optimizer.updates
        )
        if unsettled := {id(x): x for x in found if id(x) not in self.settled}:
            meant = self._meant_to_be_so()
            if strays := {key: x for key, x in unsettled.items() if key not in meant}:
                self._refuse(strays)
            self.settled |= {key: x for key, x in unsettled.items() if key in meant}

    def _meant_to_be_so(self) -> set[int]:
        variables = self.model.weights
        for layer in self.called:
            trained = () if layer._kerasish_ledger.opted_out else set(layer.trainable_weights)
            variables += [v for v in layer.weights if v not in trained]
        # Keras 2 scripts use `K.variable` for constants that a callback sets.
        variables += [v for v in self.read if v.opted_out or hasattr(v, "_kerasish_not_of_graphs")]
        return {id(v.storage) for v in variables}.union(proxies.opted_out)

    def _refuse(self, strays: dict[int, Tensor]) -> None:
        """A variable that was not read now is only in the history of some constant."""
        lost = "so it would be neither trained nor saved. To train it, keep it on an attribute of"
        for layer in reversed(self.called):  # Outer ones first.
            if any(id(v.storage) in strays for v in layer.trainable_weights):
                raise ValueError(
                    f"{describe(self.model)} calls {describe(layer)} but does not hold it, {lost} "
                    "the model. If not, set its trainable to False, or mark it with no_dependency."
                )
        if names := [repr(v.path) for v in self.read if id(v.storage) in strays]:
            raise ValueError(
                f"{describe(self.model)} uses {', '.join(names)} but does not hold it, {lost} the "
                "model. If not, make it with trainable=False, or use ops.stop_gradient on it."
            )
        if parameters := [x for x in strays.values() if not kernels.is_claimed(x)]:
            shapes = sorted(tuple(x.shape) for x in parameters)
            raise ValueError(
                f"{describe(self.model)} uses torch parameters that it does not hold, of shapes "
                f"{shapes!s:.80}{self._names_in_losses(strays)}. They would be neither trained nor "
                "saved. To train them, keep them, as nn.Parameters, or their module on an "
                "attribute of the model. If not, call requires_grad_(False) on them."
            )

    def _names_in_losses(self, strays: dict[int, Tensor]) -> str:
        names = [
            f", {path!r}"
            for loss in self.model._kerasish_compiled.objective.all_losses
            for path, item in search(vars(loss), loss.name, set(), loss)
            if isinstance(item, Variable) and id(item.storage) in strays
        ]
        return "".join(names[:8])
