"""What `compile` leaves on a model."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kerasish.base.errors import describe, warn
from kerasish.graph.boundary import plain
from kerasish.layers import Permute, torch_modules
from kerasish.losses import TorchLoss
from kerasish.tensors.convert import as_tensor
from kerasish.tracking import structure
from kerasish.tracking.trackable import descend, split_holdings
from kerasish.training.loss_mean import LossMean
from kerasish.training.objective import Objective
from kerasish.training.protocol import Trainable


class Compiled:
    run_eagerly = False
    graphs: dict[str, Any] | None = None  # A `capture.Jit` for each step that is only replayed.

    def __init__(self, model: Trainable, objective: Objective, jit: Any) -> None:
        self.jit = jit  # With `jit_compile=True`, a `capture.Jit`.
        self.objective = objective
        self.loss_mean = LossMean("loss", objective.dtype)
        self.trainable_flags = [(part, part.trainable) for _, part in descend(model)]
        for loss in objective.all_losses:
            if isinstance(loss, TorchLoss):
                loss.may_have_classes_first = _may_have_classes_first(model)
        self.said: set[str] = set()
        self.has_trained = False

    def set_batch_rows(self, rows: int) -> None:
        # Straight into the dicts: this runs every step, and a number needs no tracking.
        vars(self.loss_mean)["batch_rows"] = vars(self.objective)["batch_rows"] = rows

    def warn_once(self, message: str) -> None:
        if message not in self.said:
            self.said.add(message)
            warn(message)

    @contextmanager
    def thawed_if_wholly_frozen(self, model: Trainable) -> Iterator[None]:
        """The classic GAN compiles its discriminator, freezes it, and still trains it by itself."""
        changed = [part for part, was in self.trainable_flags if was and not part.trainable]
        if not changed or model.trainable_weights:
            yield
            return
        _set_flags(changed, True)
        try:
            if model.trainable_weights or not model.built:
                self.warn_once(
                    f"{describe(model)} was frozen after it was compiled. It still trains by its "
                    "own fit and train_on_batch, though not as part of another model. To stop "
                    "that too, compile it again."
                )
            yield
        finally:
            _set_flags(changed, False)

    def warn_of_trainable_in_frozen(self, model: Trainable, trained: set[int]) -> None:
        """`trained` has the ids of the variables that do train."""
        for _, owner in descend(model):
            for part in () if owner.trainable else split_holdings(owner)[0]:
                if part.trainable and any(id(v) not in trained for v in part.trainable_weights):
                    self.warn_once(
                        f"{describe(part)} is trainable, but will not train, since it is inside "
                        f"{describe(owner)}, which is frozen. Set trainable = True on the outer "
                        "one, then freeze the layers in it that should stay as they are."
                    )
                    break


def _may_have_classes_first(model: Trainable) -> bool:
    return torch_modules.are_in(model) or any(
        isinstance(part, Permute) or getattr(part, "data_format", None) == "channels_first"
        for _, part in descend(model)
    )


def _set_flags(parts: list[Any], trainable: bool) -> None:
    for part in parts:
        part._kerasish_ledger.trainable = trainable
    structure.changed()


def offering_its_result(compute_loss: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a subclass's `compute_loss`, so that "loss" is its result and not just `super()`'s."""

    @functools.wraps(compute_loss)
    def run(model: Trainable, *args: Any, **kwargs: Any) -> Any:
        loss = compute_loss(model, *args, **kwargs)
        if model._kerasish_compiled and getattr(loss, "ndim", None) == 0:
            model._kerasish_compiled.loss_mean.offer(plain(as_tensor(loss)))
        return loss

    return run


def compiled_of(model: Trainable, action: str) -> Compiled:
    if model._kerasish_compiled is None:
        raise RuntimeError(
            f"{describe(model)} must be compiled before {action}. "
            "Call model.compile(optimizer='adam', loss=...) first."
        )
    return model._kerasish_compiled
