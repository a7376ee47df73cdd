"""Notices a change to any Python attribute that a compiled step may have taken for a constant."""

from typing import Any

from kerasish.base import nest
from kerasish.base.configurable import Configurable
from kerasish.base.errors import describe
from kerasish.tracking.variable import HostScalar, Variable
from kerasish.tracking.walk import LARGE

# What the loop and the library keep on these objects, and no step computes with.
_BOOKKEEPING = (
    "_kerasish", "history", "stop_training", "stop_evaluating", "stop_predicting", "batch_rows",
    "has_seen_targets",
)  # fmt: skip


def _is_small(value: Any) -> bool:
    return type(value) in (list, dict, tuple) and len(value) <= LARGE


def _same(a: Any, b: Any) -> bool:
    try:
        return a is b or bool(a == b)
    except (ValueError, RuntimeError, TypeError):  # Arrays and tensors compare by element.
        return False


class Settings:
    """The attributes of a model, its layers, optimizers, losses, metrics and weights."""

    def __init__(self, model: Any) -> None:
        self.owners: list[Any] = []
        objective = model._kerasish_compiled.objective
        stack = [model, *objective.all_losses, *model._kerasish_all_metrics(), *objective.metrics]
        seen, found = set(), [*objective.loss_weights] if objective.outputs else []
        while stack:
            owner = stack.pop()
            if id(owner) in seen:
                continue
            seen.add(id(owner))
            if isinstance(owner, Variable):
                found.append(owner)
                stack += filter(None, (owner.regularizer, owner.constraint))
            elif isinstance(owner, Configurable) and not hasattr(owner, "draws"):
                self.owners.append(owner)
                small = [v for v in vars(owner).values() if not isinstance(v, nest.NESTS)]
                small += nest.flatten(list(filter(_is_small, _public(vars(owner)).values())))
                stack += [*small, *getattr(owner, "variables", ())]
                stack += [x for _, x in getattr(owner, "_kerasish_holdings", list)()]
        self.variables = [v for v in found if isinstance(v, Variable) and type(v) is not HostScalar]
        self.constraints = [v.constraint for v in self.variables]
        self.live = [vars(owner) for owner in self.owners]
        self._take()

    def _take(self) -> None:
        self.originals = [dict(attributes) for attributes in self.live]
        self.noted = [
            attributes | {k: type(v)(v) for k, v in _public(attributes).items() if _is_small(v)}
            for attributes in self.live
        ]

    def change(self) -> str | None:
        """Names an attribute that differs from what it was."""
        if [v._constraint for v in self.variables] != self.constraints:
            return "a constraint"
        if _same(self.live, self.noted):  # One comparison, mostly by identity, for each step.
            return None
        for owner, now, then in zip(self.owners, self.live, self.noted, strict=True):
            for name in _public(now | then):
                if name not in now or name not in then or not _same(now[name], then[name]):
                    return f"the attribute {name!r} of {describe(owner)}"
        self._take()
        return None

    def restore(self) -> None:
        """Takes out what a trace left behind, since its tensors have no values."""
        for owner, now, before, noted in zip(
            self.owners, self.live, self.originals, self.noted, strict=True
        ):
            for name in _public(now).keys() - before.keys():
                del now[name]
            for name, value in _public(before).items():
                now[name] = value
                if type(value) is list and _is_small(noted[name]):
                    value[:] = noted[name]
                elif type(value) is dict and noted[name] is not value:
                    value.clear()
                    value.update(noted[name])
            if "_kerasish_state" in now:
                owner._kerasish_state.losses = []


def _public(attributes: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in attributes.items() if not k.startswith(_BOOKKEEPING)}
