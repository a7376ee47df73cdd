"""The Python values that a step can have read, and that its program takes for constants.

Whatever is reached is watched whole, or cannot change, or stops the capture. Modules, and objects
of kerasish's or the user's classes, are followed by name, since `step_code.py` sees each read of
their attributes.
"""

import datetime
import decimal
import gc
import logging
import operator
import random
import re
import threading
import types
import weakref
from collections import defaultdict, namedtuple
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Generic, NoReturn

import numpy as np

from kerasish.backend.selection import kernels
from kerasish.base import nest
from kerasish.base.built_in import MayBeBuiltIn, definer, is_built_in
from kerasish.base.closures import closed_over
from kerasish.base.errors import describe
from kerasish.base.locks import Lock
from kerasish.base.policies import DTypePolicy
from kerasish.base.seeds import SeedGenerator
from kerasish.base.torch_objects import is_module, kind_of
from kerasish.base.types import Tensor
from kerasish.graph.symbol import is_symbol
from kerasish.layers.layer import Layer
from kerasish.optimizers import Optimizer
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import StateHolder, leaves_by_type
from kerasish.training import known_code, places
from kerasish.training.places import ABSENT, CONTAINERS, SCALARS, Entry, Place
from kerasish.training.protocol import Trainable

_ANNOTATIONS = "__annotations__", "__annotations_cache__", "__annotate_func__", "__classdictcell__"
# More than this takes longer to compare, at each step, than compiling saves.
_MOST_BYTES, _BYTES_PER_ITEM = 8 << 20, 160
# What the library keeps on its objects, and a program does not depend on.
_BOOKKEEPING = ("_kerasish", "batch_rows", "has_seen_targets")
# What a program depends on, although it is bookkeeping or was read before the step.
_COMPUTED_WITH = ("_kerasish_undecayed", "_kerasish_specs", "_kerasish_items", "_dtype_policy")
# The attributes through which code that cannot be observed gets all the others.
_ALL_AT_ONCE = ("__dict__", "__getstate__", "__reduce__", "__reduce_ex__", "__dir__")

_CONSTANTS = (
    range, np.dtype, np.ufunc, np.number, np.bool_, np.character, re.Pattern, CodeType, Lock,
    DTypePolicy, type(...), type(NotImplemented), type(vars(Iterable)["_abc_impl"]),
    np.datetime64, type(threading.Lock()), type(threading.RLock()),
)  # fmt: skip
# Each holds the same objects for life, and nothing else.
_HOLDERS = frozenset({
    slice, property, staticmethod, classmethod, partial, MethodType, types.MappingProxyType,
    types.GenericAlias, types.UnionType, operator.attrgetter, operator.itemgetter,
    operator.methodcaller, type(vars(namedtuple("Pair", "a b"))["a"]), type({}.keys()),
    type({}.values()), type({}.items()), types.MemberDescriptorType, types.GetSetDescriptorType,
    types.MethodDescriptorType, types.WrapperDescriptorType, types.MethodWrapperType,
})  # fmt: skip
# The classes in C whose instances can be read in full.
_READABLE = frozenset({
    *SCALARS, *CONTAINERS, object, tuple, frozenset, np.ndarray, types.SimpleNamespace, Generic,
})  # fmt: skip
# An instance cannot change, but the class may read the clock or a global precision.
_VALUES = frozenset({
    datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone,
    decimal.Decimal,
})  # fmt: skip
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)

Found = tuple[Any, str, object]  # A value, how a message names it, and its `Place.owner`.


class CannotCompile(Exception):
    """Says why."""


@dataclass
class Observed:
    """An object whose attributes are watched once they are read."""

    subject: Any
    name: str
    before: dict[str, Any] | None  # All its attributes, unless others may add to them.
    is_private: bool  # Whether the library's own reads of it are of no account.
    owner: object  # Of its places.
    entries: dict[str, Entry] = field(default_factory=dict)
    read_by_users: set[str] = field(default_factory=set)

    def is_new_read(self, name: str, by_user: bool) -> bool:
        if by_user:
            return name not in self.read_by_users
        # The library looks in its own objects' `__dict__` only for the state that they hold.
        is_walk = name == "__dict__" and issubclass(type(self.subject), MayBeBuiltIn | ModuleType)
        is_idle = self.is_private or is_walk or name.startswith(_BOOKKEEPING)
        return not is_idle and name not in self.entries

    def entry(self, name: str) -> Entry:
        label = f"the attribute {name!r} of {self.name}"
        entry = Entry(vars(self.subject), name, label, self.owner)
        if self.before is not None and not name.startswith(_BOOKKEEPING):
            entry.noted = self.before.get(name, ABSENT)
        return entry

    def unread(self) -> list[Entry]:
        names = () if self.before is None else self.before | vars(self.subject)
        unread = (n for n in names if n not in self.entries and not n.startswith(_BOOKKEEPING))
        return list(map(self.entry, unread))


class Settings:
    """It grows while a step runs, always before the step can touch what is added.

    Args:
        on_found: Is told of each variable, tensor, generator and part of a model.
        on_read: Is told of an object before the user's code reads a new attribute of it.
    """

    def __init__(self, on_found: Callable[[Any], None], on_read: Callable[[Any], None]) -> None:
        self.on_found, self.on_read = on_found, on_read
        self.places: list[Place] = []
        self.observed: dict[int, Observed] = {}
        self.variables: list[Variable] = []
        self.modules: list[ModuleType] = []
        self.classes: set[type] = set()  # The user's own, of objects in `observed`.
        # The functions that are not known code, by the id of their code.
        self.functions: dict[int, list[FunctionType]] = defaultdict(list)
        self.ran: dict[int, CodeType] = {}
        self._seen: dict[int, Any] = {}
        self._globals: set[tuple[int, str]] = set()
        self._bytes, self._in_model, self._reads_all = 0, True, False

    def add_model(self, model: Trainable) -> None:
        self.add([(x, "", None) for x in (model, model._kerasish_compiled.objective)])
        self.add([(x, "", None) for x in model._kerasish_all_metrics()])
        self._in_model = False

    def add(self, found: Iterable[Found]) -> None:
        stack = list(found)
        while stack:
            x, label, owner = stack.pop()
            if type(x) not in SCALARS and x is not ABSENT and id(x) not in self._seen:
                self._seen[id(x)] = x
                stack += self._visit(x, label, owner)

    def all_places(self) -> list[Place]:
        """Also those that the step may have written without reading them."""
        return [*(entry for o in self.observed.values() for entry in o.unread()), *self.places]

    # --- What a running step tells it.

    def attribute_is_read(self, x: object, name: str, by_user: bool) -> None:
        observed = self.observed[id(x)]
        if by_user:
            self.on_read(x)
            observed.read_by_users.add(name)
            self.add(self._inherited(type(x), name))
        if name in _ALL_AT_ONCE:
            self.add(self._whole(observed))
        if name not in observed.entries:
            self.add([self._read(observed, name)])

    def global_is_named(self, namespace: dict[str, Any], name: str) -> None:
        if (id(namespace), name) not in self._globals:
            self._globals.add((id(namespace), name))
            found = self._watch(Entry(namespace, name, f"the global {name!r}", None))
            if found[0] is object:  # Its `__getattribute__` reads unseen.
                self._reads_all = True
                parts = [o for o in self.observed.values() if o.before is not None]
                self.add([item for part in parts for item in self._whole(part)])
            self.add([found])

    def code_runs(self, code: CodeType) -> None:
        self.ran[id(code)] = code
        self.add([x for f in self.functions.get(id(code), ()) for x in self._bindings(f)])

    # --- The walk. Each of these notes something, and gives what that holds.

    def _watch(self, place: Place) -> Found:
        self.places.append(place)
        return place.noted, place.label, place.owner

    def _read(self, observed: Observed, name: str) -> Found:
        observed.entries[name] = observed.entry(name)
        return self._watch(observed.entries[name])

    def _inherited(self, cls: type, name: str) -> list[Found]:
        """A script may keep a value of its own on a class of the library's."""
        found: list[Found] = []
        for base in filter(is_built_in, cls.__mro__):
            (namespace,) = gc.get_referents(vars(base))
            if (id(namespace), name) not in self._globals:
                self._globals.add((id(namespace), name))
                label = f"the attribute {name!r} of {base.__name__}"
                found.append(self._watch(Entry(namespace, name, label, None)))
        return found

    def _whole(self, observed: Observed) -> list[Found]:
        self.places.append(places.Names(vars(observed.subject), observed.name, observed.owner))
        names = [n for n in vars(observed.subject) if not n.startswith("_kerasish")]
        return [self._read(observed, name) for name in names if name not in observed.entries]

    def _visit(self, x: Any, label: str, owner: object) -> list[Found]:
        cls = type(x)
        held: Iterable[Any] = ()
        if known_code.is_impure(x):
            _refuse(label, x)
        if issubclass(cls, MayBeBuiltIn | Variable | ModuleType):
            return self._visit_observed(x, owner)
        if issubclass(cls, type):
            return self._visit_class(x, label)
        if cls is FunctionType:
            return self._visit_function(x, label)
        if cls is object or cls in _VALUES or issubclass(cls, _CONSTANTS) or kernels.is_constant(x):
            return []
        if cls in (logging.Logger, logging.RootLogger):  # What does more than log is not reached.
            return []
        if issubclass(cls, _GENERATORS) and cls is not random.SystemRandom:
            self.on_found(x)
            held = () if known_code.is_known_class(cls) or cls is random.Random else [cls]
        elif cls in (MethodType, types.BuiltinFunctionType) and _is_generator(x.__self__):
            held = [x.__self__]
        elif cls is types.BuiltinFunctionType:
            if x.__module__ is not None and not known_code.is_known_module(x.__module__):
                _refuse(label, x)
            held = [x.__self__] if x.__module__ is None else ()
        elif cls in _HOLDERS:
            held = gc.get_referents(x) + ([vars(x)] if cls is partial else [])
        elif cls is weakref.ref:
            held = [x()]
        elif kernels.is_tensor(x):
            held = self._visit_tensor(x, label, owner)
        else:
            return self._visit_instance(x, label, owner)
        return [(item, label, owner) for item in held]

    def _visit_tensor(self, x: Tensor, label: str, owner: object) -> list[Any]:
        if kernels.is_lazy(x):
            return []
        if kernels.layout_of(x) is None:
            _refuse(label, x)
        self.on_found(x)
        _, attributes = self._watch(places.Layout(x, label, owner))[0]
        return [type(x), *(value for _, value in attributes)]

    def _visit_instance(self, x: Any, label: str, owner: object) -> list[Found]:
        cls = type(x)
        if kernels.is_library_optimizer(x):  # No failed check would hold back its writes.
            raise CannotCompile("it uses an optimizer of torch's. Use one of kerasish.optimizers.")
        if cls.__bases__ == (tuple,) and known_code.is_native(cls):  # Such as a shape.
            return [(item, label, owner) for item in x]
        if any(base not in _READABLE and known_code.is_native(base) for base in cls.__mro__):
            is_function = hasattr(x, "__wrapped__") or hasattr(x, "__code__")
            inner = getattr(getattr(x, "__wrapped__", None), "__globals__", None)
            is_known = inner is None or known_code.are_known_globals(inner)
            if is_function and is_known and known_code.is_known_module(x.__module__):
                return []
            _refuse(label, x)
        if is_module(x):
            self.on_found(owner := x)
            label = f"an attribute of {cls.__name__}"
            self.add(
                [(kernels.module_buffers(x), f"a buffer of {cls.__name__} to a new tensor", x)]
            )
        held: list[Any] = [cls]
        if isinstance(x, tuple | frozenset):
            held += (tuple if isinstance(x, tuple) else frozenset).__iter__(x)  # type: ignore[arg-type]
        elif isinstance(x, CONTAINERS):
            self._spend(len(x) * _BYTES_PER_ITEM, label)
            held += self._watch(places.Items(x, label, owner))[0]
        elif isinstance(x, np.ndarray):
            if x.dtype.hasobject and x.dtype != object:
                _refuse(label, x)
            self._spend(x.size * _BYTES_PER_ITEM if x.dtype == object else x.nbytes, label)
            values = self._watch(places.Array(x, label, owner))[0][2]
            held += values if x.dtype == object else ()
        for base in cls.__mro__:
            for slot in vars(base).values() if base is defaultdict or base not in _READABLE else ():
                if type(slot) is types.MemberDescriptorType and slot.__objclass__ is base:
                    held.append(self._watch(places.Field(x, slot, label, owner))[0])
        found = [(item, label, owner) for item in held]
        if not cls.__dictoffset__:
            return found
        attributes = self._watch(places.Makeup(x, label, owner))[0][1]
        if not self._can_observe(x):
            return [*found, (attributes, label, owner)]
        self.classes.add(cls)
        observed = Observed(x, f"a {cls.__name__}", dict(attributes), False, owner)
        self.observed[id(x)] = observed
        fields = getattr(cls, "__dataclass_fields__", {}).keys() & attributes.keys()
        return found + [self._read(observed, n) for n in fields if _has_state(attributes[n])]

    def _can_observe(self, x: object) -> bool:
        """Whether each read of its attributes can be seen. A module of torch's has its own ways."""
        cls = type(x)
        reader = definer(cls, "__getattribute__")
        is_seen = (reader is object or reader in self.classes) and not self._reads_all
        return is_seen and not (known_code.is_known_class(cls) or is_module(x))

    def _spend(self, size: int, label: str) -> None:
        self._bytes += size
        if self._bytes > _MOST_BYTES:
            raise CannotCompile(
                f"it reads {label}, and looking for changes in so much data would take longer than "
                "compiling saves. Keep it in a tensor or a Variable."
            )

    def _visit_class(self, cls: type, label: str) -> list[Found]:
        if known_code.is_known_class(cls):
            return []
        if known_code.is_native(cls):
            _refuse(label, cls)
        self.places.append(place := places.ClassItems(cls, f"an attribute of {cls.__name__}", None))
        # Reading a class's attribute cannot be observed. Annotations are not computed with.
        held = [(n, x) for n, x in place.pairs() if n not in _ANNOTATIONS]
        found: list[Found] = [(x, f"the attribute {n!r} of {cls.__name__}", None) for n, x in held]
        return found + [(base, label, None) for base in (*cls.__bases__, type(cls))]

    def _visit_function(self, function: FunctionType, label: str) -> list[Found]:
        if known_code.are_known_globals(function.__globals__):  # It may wrap one that is not.
            return [(x, label, None) for x in closed_over(function)]
        self.functions[id(function.__code__)].append(function)
        found: list[Found] = [(vars(function), f"an attribute of {function.__name__}", None)]
        return found + (self._bindings(function) if id(function.__code__) in self.ran else [])

    def _bindings(self, function: FunctionType) -> list[Found]:
        """Of a function that runs."""
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        fields: list[tuple] = [(c, "cell_contents", f"the variable {name!r}") for name, c in cells]
        for name in "__code__", "__defaults__", "__kwdefaults__":
            fields.append((function, name, f"a default of {function.__name__}"))
        return [
            self._watch(places.Field(x, vars(type(x))[name], label, None))
            for x, name, label in fields
        ]

    def _visit_observed(self, x: Any, owner: object) -> list[Found]:
        if isinstance(x, ModuleType):
            name = vars(x).get("__name__")
            is_private = known_code.is_used_by_known_code(vars(x))
            self.observed[id(x)] = Observed(x, str(name), None, is_private, x)
            self.modules.append(x)
            return [(type(x), str(name), None)]
        # Their numbers are inputs of the program.
        is_private = isinstance(x, Variable | SeedGenerator)
        name = describe(x)
        before = None if is_private else dict(vars(x))
        observed = self.observed[id(x)] = Observed(x, name, before, is_private, x)
        if not (is_private and isinstance(owner, Optimizer)):  # Only its update writes its slots.
            self.on_found(x)
        found: list[Found] = [(type(x), name, None)]
        if isinstance(x, Variable):
            self.variables.append(x)
            found += [self._read(observed, "_constraint"), (x.regularizer, name, None)]
            return found + ([] if self._in_model else [self._read(observed, "_trainable")])
        self.places.append(places.Makeup(x, name, x))
        found += [self._read(observed, key) for key in _COMPUTED_WITH if key in vars(x)]
        hides_reads = definer(type(x), "__getattribute__") not in (MayBeBuiltIn, object)
        if not is_private and (hides_reads or self._reads_all):
            found += self._whole(observed)
        for base in type(x).__mro__:
            for slot in vars(base).values():
                if type(slot) is types.MemberDescriptorType:
                    found.append(self._watch(places.Field(x, slot, name, x)))
        if isinstance(x, CONTAINERS):
            found.append(self._watch(places.Items(x, name, x)))
        return found + [(item, name, x) for item in self._held_by(observed)]

    def _held_by(self, observed: Observed) -> list[Any]:
        """What the library reaches through its own records of a holder."""
        x = observed.subject
        if not isinstance(x, StateHolder):
            return []
        holdings, ledger = x._kerasish_holdings(), x._kerasish_ledger
        held = [item for _, item in (*ledger.modules, *holdings)]
        if not is_built_in(type(x)):  # `self.layers` and the like follow these containers.
            names = {path.partition(".")[0] for path, _ in holdings} - observed.entries.keys()
            held += [self._read(observed, name)[0] for name in names & vars(x).keys()]
        if not self._in_model:  # The model's own frozen parts choose among its programs.
            self._watch(Entry(vars(ledger), "trainable", f"`trainable` of {observed.name}", x))
        if isinstance(x, Layer):
            state = x._kerasish_state
            held += [state.standing_losses, *state.added_metrics.values()]
        if (graph := vars(x).get("_kerasish_graph")) is not None:
            self._read(observed, "_kerasish_graph")
            for node in graph.nodes:
                arguments = nest.flatten((node.args, node.kwargs))
                held += [node.operation, *(a for a in arguments if not is_symbol(a))]
        return held


def _has_state(x: object) -> bool:
    kinds: Any = leaves_by_type([x])
    return any(issubclass(kind, Variable | StateHolder) or kind_of(kind) for kind in kinds)


def _is_generator(x: object) -> bool:
    return isinstance(x, _GENERATORS) and not isinstance(x, random.SystemRandom)


def _refuse(label: str, x: object) -> NoReturn:
    name = getattr(x, "__qualname__", None) if callable(x) else None
    what = f"`{name}` gives" if name else f"a {type(x).__name__} holds"
    raise CannotCompile(
        f"it reads {label}, and what {what} "
        "cannot be watched for changes. Keep what the step needs in a Variable, a tensor or a "
        "plain Python value."
    )
