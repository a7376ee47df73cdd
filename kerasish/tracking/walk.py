"""Finds the state on an object's attributes, through plain containers at any depth."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple, Self

from kerasish.base.built_in import MayBeBuiltIn
from kerasish.base.errors import describe
from kerasish.base.torch_objects import kind_of
from kerasish.tracking import proxies, structure
from kerasish.tracking.variable import Variable

LARGE = 1000
_PEEK = 4
_INTERNAL = "_kerasish"
_STATELESS = frozenset({int, float, str, bool, bytes, type(None)})


class Holding(NamedTuple):
    """A variable or a holder, and the path to it from its owner."""

    path: str
    item: Any


class _Untracked:
    def __init__(self, value: Any) -> None:
        self.__wrapped__ = value

    # An attribute unwraps it. Inside a container it stays, and stands in for the value.
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)


def no_dependency(value: Any) -> Any:
    """`self.teacher = no_dependency(model)` keeps `model` out of this object's weights."""
    ordered = list(value) if isinstance(value, set | frozenset) else value
    for _, item in search(ordered, "", set(), False, "no_dependency"):
        if isinstance(item, StateHolder):
            item._kerasish_ledger.opted_out = True
        for variable in [item] if isinstance(item, Variable) else getattr(item, "weights", ()):
            variable.opted_out = True
            if isinstance(variable, proxies.TorchParameter):  # Which may be dropped.
                proxies.opted_out[id(variable.storage)] = variable.storage
    return _Untracked(value)


class Ledger:
    """What a walk cannot see for itself."""

    waiting: Any = None  # A restore that has values for state which this holder does not have yet.

    torch_was_met = False  # By any walk in this process.
    uses_torch: bool | None = None  # Whether its calls may reach a torch object. None: not known.
    reach: Any = None  # See `layers/torch_modules.py`.
    # As of the last walk: the outermost torch modules that it holds, and its proxies.
    modules: Sequence[Holding] = ()
    proxies: Sequence[Any] = ()

    def __init__(self) -> None:
        self.made_at = structure.changed()
        self.assigned_at: dict[str, int] = {}
        self.unassigned: list[Variable] = []  # From `add_weight`, and on no attribute so far.
        self.ignored: set[str] = set()
        self.trainable = True
        self.opted_out = False  # Whether some owner holds it through `no_dependency`.


class StateHolder(MayBeBuiltIn, built_in=True):
    """Anything whose attributes are walked. Its variables are weights only if it is `Trackable`.

    Names that start with `_kerasish` are the library's. All others are the user's.
    """

    _kerasish_ledger: Ledger

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        holder = super().__new__(cls)
        vars(holder)["_kerasish_ledger"] = Ledger()
        return holder

    def __setattr__(self, name: str, value: Any) -> None:
        attached = False
        modules: list[Holding] = []
        if not name.startswith(_INTERNAL) and not isinstance(
            getattr(type(self), name, 0), property
        ):
            ledger, before = self._kerasish_ledger, vars(self).get(name)
            if isinstance(before, Variable) and before.was_augmented_to(value):
                raise TypeError(
                    f"{describe(self)}: `{name} += ...` would replace the variable by a tensor. "
                    f"Write {name}.assign_add(...) or {name}.assign(...)."
                )
            ledger.ignored.discard(name)
            if isinstance(value, _Untracked):
                value = value.__wrapped__
                ledger.ignored.add(name)
            if value is not before:
                # A `call` may keep a shape or some outputs each time, and that changes no state.
                if _holds_state(self, name, before, modules) | _holds_state(
                    self, name, value, modules
                ):
                    ledger.assigned_at[name] = structure.changed()
                    _release(self, [before, value])
                    attached = True
                elif contents(value) is not None:
                    ledger.assigned_at[name] = structure.version
        super().__setattr__(name, value)
        if modules:
            self._kerasish_ledger.uses_torch = Ledger.torch_was_met = True
        if attached:
            self._kerasish_grew()

    def _kerasish_grew(self) -> None:
        """Lets a restore that is waiting give values to the state that has just been attached."""
        if (waiting := self._kerasish_ledger.waiting) is not None:
            waiting.catch_up(self)

    def __delattr__(self, name: str) -> None:
        _release(self, vars(self).get(name))
        super().__delattr__(name)
        structure.changed()

    def _kerasish_holdings(self, in_full: bool = False) -> list[Holding]:
        """The variables and holders that this object holds directly, in the order added."""
        ledger = self._kerasish_ledger
        timed: list[tuple[int, Holding]] = []
        seen: set[int] = {id(self)}
        modules: list[Holding] = []
        for name, value in attributes_of(self):
            added_at = ledger.assigned_at.get(name, 0)
            for holding in search(value, _escape(name), seen, in_full, self, modules):
                item = holding.item
                if isinstance(item, Variable) and item.made_by == ledger.made_at:
                    timed.append((item.made_at, holding))
                    continue
                # An item appended later is as old as it is, but never passes its neighbours.
                made_at = (item if isinstance(item, Variable) else item._kerasish_ledger).made_at
                added_at = max(added_at, made_at)
                timed.append((added_at, holding))
        loose = (variable for variable in ledger.unassigned if id(variable) not in seen)
        timed += [(v.made_at, Holding(f"@{i}", v)) for i, v in enumerate(loose)]
        timed.sort(key=lambda entry: entry[0])
        holdings = [holding for _, holding in timed]
        note_torch_objects(self, holdings, modules)
        return holdings


def note_torch_objects(owner: StateHolder, holdings: list[Holding], modules: list[Holding]) -> None:
    """Keeps what a walk of `owner` found of torch's. A difference is a change of structure."""
    ledger = owner._kerasish_ledger
    found = [holding for holding in holdings if isinstance(holding.item, proxies.Proxy)]
    if not (found or modules or ledger.uses_torch):
        return
    for path, variable in found:
        if not variable.name:
            variable.name, variable.path = path, f"{getattr(owner, 'name', 'torch')}/{path}"
    before = [*ledger.proxies, *(module for _, module in ledger.modules)]
    if list(map(id, before)) != [id(item) for _, item in found + modules]:
        structure.changed()
    ledger.proxies, ledger.modules = [variable for _, variable in found], modules
    ledger.uses_torch = Ledger.torch_was_met = True


def attributes_of(holder: StateHolder) -> list[tuple[str, Any]]:
    ignored = holder._kerasish_ledger.ignored
    return [
        (name, value)
        for name, value in vars(holder).items()
        if type(value) not in _STATELESS and not name.startswith(_INTERNAL) and name not in ignored
    ]


def _escape(key: object) -> str:
    return str(key).replace("%", "%25").replace(".", "%2E")


def contents(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The keys and items of a plain container or a torch module, or None for anything else."""
    if isinstance(value, list | tuple | deque | set | frozenset):
        return enumerate(value)
    if isinstance(value, dict):
        return value.items()
    cls: Any = type(value)
    if kind_of(cls) == "Module":
        return proxies.module_contents(value)
    if hasattr(cls, "__dataclass_fields__"):
        return [(f.name, getattr(value, f.name, None)) for f in dataclasses.fields(value)]
    return None


def _ends(container: Any) -> Iterator[Any]:
    items = container.values() if isinstance(container, dict) else container
    last = () if isinstance(container, set | frozenset) else islice(reversed(items), _PEEK)
    return chain(islice(items, _PEEK), last)


def search(
    value: Any,
    path: str,
    seen: set[int],
    in_full: bool,
    owner: object,
    modules: list[Holding] | None = None,
) -> Iterator[Holding]:
    """The state in `value` that is not in `seen`. It stops at variables and holders.

    The outermost torch modules on the way are added to `modules`.
    """
    cls: Any = type(value)
    if (kind := kind_of(cls)) == "Parameter":
        value = proxies.for_parameter(value)
    if id(value) in seen:
        return
    if isinstance(value, Variable | StateHolder):
        seen.add(id(value))
        yield Holding(path, value)
        return
    items = contents(value)
    if items is None:
        return
    seen.add(id(value))
    if kind == "Module" and modules is not None:
        modules.append(Holding(path, value))
        modules = None
    if not in_full and not isinstance(items, list) and len(value) > LARGE:
        peeked = {id(value)}
        if not any(any(search(end, path, peeked, False, owner)) for end in _ends(value)):
            return
    for key, item in items:
        if type(item) in _STATELESS:
            continue
        for holding in search(item, f"{path}.{_escape(key)}", seen, in_full, owner, modules):
            if isinstance(value, set | frozenset):
                raise ValueError(
                    f"{describe(owner)}: attribute {path!r} is a set that holds "
                    f"{describe(holding.item)}. A set has no order, so its weights could not be "
                    "matched to a file's. Use a list or a dict."
                )
            yield holding


def _holds_state(holder: StateHolder, name: str, value: Any, modules: list[Holding]) -> bool:
    if isinstance(value, set | frozenset):  # The next walk says what is wrong with one.
        return True
    if type(value) in _STATELESS:
        return False
    return bool(list(search(value, name, set(), False, holder, modules)) or modules)


def adopt(holder: StateHolder, variable: Variable) -> Variable:
    """Makes `variable` one of `holder`'s own, whether or not an attribute will hold it."""
    variable.made_by = holder._kerasish_ledger.made_at
    holder._kerasish_ledger.unassigned.append(variable)
    return variable


def _release(holder: StateHolder, value: Any) -> None:
    """From now on, the variables in `value` belong to `holder` only while an attribute has them."""
    unassigned = holder._kerasish_ledger.unassigned
    if unassigned:
        held = {id(holding.item) for holding in search(value, "", set(), False, holder)}
        unassigned[:] = [variable for variable in unassigned if id(variable) not in held]


def release_assigned(holder: StateHolder) -> None:
    """Catches up with variables that were appended to an attribute's container."""
    _release(holder, [value for _, value in attributes_of(holder)])
