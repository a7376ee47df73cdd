"""Notices a change to any Python value that a compiled step may have taken for a constant."""

import math
import random
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base.configurable import Configurable
from kerasish.base.errors import describe
from kerasish.base.seeds import SeedGenerator
from kerasish.base.torch_objects import is_module
from kerasish.base.types import Tensor
from kerasish.layers.layer import Layer
from kerasish.tracking.variable import HostScalar, Variable
from kerasish.training.step_code import StepCode, is_users_file

# What the loop and the library keep on these objects, and no step computes with.
_BOOKKEEPING = (
    "_kerasish", "history", "stop_training", "stop_evaluating", "stop_predicting", "batch_rows",
    "has_seen_targets",
)  # fmt: skip
_COMPUTED_WITH = ("_kerasish_undecayed", "_kerasish_graph", "_kerasish_specs")
_CONTAINERS = (dict, list, set, deque)
_MOST_VALUES = 10_000  # Of an array or a tensor that is no weight.
_ABSENT = object()


def _same(a: Any, b: Any) -> bool:
    try:
        return a is b or bool(a == b)
    except (ValueError, RuntimeError, TypeError):  # Arrays and tensors compare by element.
        return False


def _is_users(x: Any) -> bool:
    """Whether it is a module, a class or an instance that the user wrote, or a bare namespace."""
    cls = x if isinstance(x, type) else type(x)
    if cls.__name__ in ("SimpleNamespace", "Namespace") or cls.__module__ == "__main__":
        return True
    module = x if isinstance(x, ModuleType) else sys.modules.get(cls.__module__)
    path = getattr(module, "__file__", None)
    return path is not None and is_users_file(path)


def _growth(owner: Any) -> Any:
    """Changes when `owner` is built."""
    if is_module(owner):
        return kernels.is_lazy(owner)
    return getattr(owner, "built", None), len(getattr(owner, "_kerasish_holdings", list)())


class _Contents:
    """A container, as it was. `owner` is the layer or the like through which it was found."""

    is_whole = True  # Whether `live == noted` while nothing has changed.

    def __init__(self, live: Any, label: str, owner: Any) -> None:
        self.live, self.label, self.owner = live, label, owner
        self.noted = self.now()

    def now(self) -> Any:
        return next(kind for kind in _CONTAINERS if isinstance(self.live, kind))(self.live)

    def change(self) -> str | None:
        return None if _same(self.now(), self.noted) else self.label

    def restore(self) -> None:
        self.live.clear()
        (self.live.update if isinstance(self.live, dict | set) else self.live.extend)(self.noted)


class _Array(_Contents):
    is_whole = False

    def now(self) -> bytes:
        return self.live.tobytes()

    def restore(self) -> None:
        self.live[...] = np.frombuffer(self.noted, self.live.dtype).reshape(self.live.shape)


class _Cell(_Contents):
    is_whole = False

    def now(self) -> list:
        try:
            return [self.live.cell_contents]
        except ValueError:
            return [None]

    def restore(self) -> None:
        self.live.cell_contents = self.noted[0]


class _Attributes(_Contents):
    """Of an object or a module. `matters` is a set of names, or a test of one."""

    def __init__(self, live: Any, label: str, owner: Any, matters: Any) -> None:
        self.matters, self.is_whole = matters, callable(matters)
        super().__init__(live, label, owner)

    def now(self) -> dict:
        if self.is_whole:
            return dict(self.live)
        return {name: self.live[name] for name in self.matters if name in self.live}

    def _changed(self) -> Iterator[str]:
        now = self.now()
        for name in now | self.noted:
            is_same = _same(now.get(name, _ABSENT), self.noted.get(name, _ABSENT))
            if not is_same and (not self.is_whole or self.matters(name)):
                yield name

    def change(self) -> str | None:
        if _same(self.now(), self.noted):
            return None
        if (name := next(self._changed(), None)) is None:
            self.noted.clear()  # So that what does not matter is not looked at again.
            self.noted.update(self.now())
        return name and self.label.replace("{}", repr(name))

    def restore(self) -> None:
        for name in list(self._changed()) if isinstance(self.live, dict) else ():
            self.live[name] = self.noted.get(name)
            if name not in self.noted:
                del self.live[name]


class Settings:
    """What a step can reach: the attributes of a model's layers, optimizers, losses and metrics,
    the globals and closures of the user's `code`, and whatever all those hold.
    """

    def __init__(self, model: Any, code: StepCode) -> None:
        self.code = code
        self.places: list[_Contents] = []
        self.variables: list[Variable] = []
        self.tensors: list[Tensor] = []
        self.generators: list[Any] = []
        self.growth: dict[int, tuple[Any, Any]] = {}
        roots = [model, model._kerasish_compiled.objective, *model._kerasish_all_metrics()]
        stack = [(root, "", None) for root in roots]
        for namespace, names in code.globals.values():
            stack += self._attributes(namespace, "the global {}", None, set(names))
        seen = {}
        while stack:
            if id((entry := stack.pop())[0]) not in seen:
                seen[id(entry[0])] = entry
                stack += self._visit(*entry)
        self.constraints = [v.constraint for v in self.variables]
        # Most are compared in one call, and mostly by identity, since each step does it.
        whole = [place for place in self.places if place.is_whole]
        self.others = [place for place in self.places if not place.is_whole]
        self.live, self.noted = [p.live for p in whole], [p.noted for p in whole]

    def _attributes(self, live: Any, label: str, owner: Any, matters: Any) -> list[tuple]:
        self.places.append(place := _Attributes(live, label, owner, matters))
        names = filter(matters, place.noted) if place.is_whole else place.noted
        return [(live[name], label.replace("{}", repr(name)), owner) for name in names]

    def _visit(self, x: Any, label: str, owner: Any) -> list[tuple]:
        """Notes `x`, and gives what it holds."""
        if isinstance(x, Configurable) or is_module(x):
            return [] if isinstance(x, SeedGenerator) else self._visit_part(x)
        held: Iterable = ()
        if isinstance(x, Variable):
            self.variables += [] if isinstance(x, HostScalar) else [x]
            held = x.regularizer, x.constraint
        elif isinstance(x, (tuple, *_CONTAINERS)):
            if len(x) <= 1000:
                self.places += [] if isinstance(x, tuple) else [_Contents(x, label, owner)]
                held = x.values() if isinstance(x, dict) else x
        elif isinstance(x, np.ndarray):
            if x.size <= _MOST_VALUES and not x.dtype.hasobject:
                self.places.append(_Array(x, label, owner))
        elif kernels.is_tensor(x):
            self.tensors += [] if kernels.is_lazy(x) or math.prod(x.shape) > _MOST_VALUES else [x]
        elif isinstance(x, np.random.Generator | np.random.RandomState | random.Random):
            self.generators += [] if isinstance(x, random.SystemRandom) else [x]
        elif isinstance(x, FunctionType):
            return self._visit_closure(x)
        elif isinstance(x, MethodType):
            held = x.__self__, x.__func__
        elif isinstance(x, partial):
            held = x.func, x.args, x.keywords
        elif hasattr(x, "__dict__") and _is_users(x):
            names = self.code.users_names.intersection(dir(x))
            names.update(vars(x) if self.code.computes_names else ())
            if isinstance(x, type):  # Its methods may have closures.
                names |= {k for k, v in vars(x).items() if isinstance(v, FunctionType)}
            name = getattr(x, "__name__", type(x).__name__)
            found = self._attributes(vars(x), f"the attribute {{}} of {name}", owner, names)
            return found + [(cls, "", None) for cls in type(x).__mro__]
        return [(item, label, owner) for item in held]

    def _visit_part(self, x: Any) -> list[tuple]:
        is_layer = isinstance(x, Layer)

        def matters(name: str) -> bool:
            if name.startswith(_BOOKKEEPING):
                return name in _COMPUTED_WITH
            return not is_layer or self.code.may_use(name)

        self.growth[id(x)] = x, _growth(x)
        label = f"the attribute {{}} of {describe(x)}"
        found = self._attributes(vars(x), label, x, matters)
        if is_module(x):
            found += [(x._buffers, f"a buffer of {describe(x)} to a new tensor", x)]
        held = [item for _, item in getattr(x, "_kerasish_holdings", list)()]
        held += getattr(x, "variables", ()) if isinstance(x, Configurable) else ()
        if is_layer:
            held += [x._kerasish_state.standing_losses]
        return found + [(item, f"a loss of {describe(x)}", x) for item in (*held, *type(x).__mro__)]

    def _visit_closure(self, function: FunctionType) -> list[tuple]:
        code = function.__code__
        found = [(getattr(function, "__wrapped__", None), "", None)]
        if code in self.code.functions and is_users_file(code.co_filename):
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                self.places.append(place := _Cell(cell, f"the variable {name!r}", None))
                found.append((place.noted[0], place.label, None))
            found.append((function.__defaults__, f"a default of {code.co_name}", None))
        return found

    def change(self) -> str | None:
        """Names something that differs from what it was."""
        if [v._constraint for v in self.variables] != self.constraints:
            return "a constraint"
        suspects = self.others if _same(self.live, self.noted) else self.places
        return next(filter(None, (place.change() for place in suspects)), None)

    def grown(self) -> list[Any]:
        """The parts that have been built since."""
        return [x for x, before in self.growth.values() if _growth(x) != before]

    def restore(self, but: Iterable[Any] = ()) -> str | None:
        """Undoes changes, `but` for those to these parts, and names the first."""
        spared = set(map(id, but))
        changed = [p for p in self.places if id(p.owner) not in spared and p.change()]
        first = changed[0].change() if changed else None
        for place in changed:
            place.restore()
        return first

    @property
    def parts(self) -> list[Any]:
        return [x for x, _ in self.growth.values()]
