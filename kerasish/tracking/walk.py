"""Finds the state on an object's attributes, through plain containers at any depth."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, islice
from typing import Any, NamedTuple, Self

from kerasish.base import fast_paths, hooks, keras_objects, naming
from kerasish.base.context import context
from kerasish.base.errors import describe
from kerasish.base.torch_objects import kind_of
from kerasish.tracking import pending, proxies, structure
from kerasish.tracking.pending import PendingRestore
from kerasish.tracking.saving_hooks import SavingHooks
from kerasish.tracking.variable import Variable

_LARGE, _PEEK = 1000, 4
_MOST_TYPED = 100_000  # To list the types of so many items takes as long as a small step.
_INTERNAL = "_kerasish"
_STATELESS = frozenset({int, float, str, bool, bytes, type(None)})
_SEQUENCES = list, tuple, deque, set, frozenset
_NOT_COPIED = "is_ready", "stateless", "reach", "known"
has_skipped = False  # Whether any walk has left a large container out.
_looks = 0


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
    for _, item in search(ordered, "", set(), "no_dependency"):
        if isinstance(item, StateHolder):
            item._kerasish_ledger.opted_out = True
        for variable in [item] if isinstance(item, Variable) else getattr(item, "weights", ()):
            variable.opted_out = True
            if isinstance(variable, proxies.TorchParameter):  # Which may be dropped.
                proxies.opted_out[id(variable.storage)] = variable.storage
    return _Untracked(value)


class Ledger:
    """What a walk cannot see for itself."""

    pending: tuple[PendingRestore, ...] = ()  # They have values for state that it has yet to get.
    is_ready = False  # Of a layer: whether a whole call has built it, and no restore awaits one.
    # By id, the large containers in which a walk found no state: when, and their lengths.
    stateless: dict[int, tuple[tuple[int, int], int]] = {}
    # The attributes that got or lost state outside any constructor, `build` or `call`.
    by_hand: frozenset[str] = frozenset()
    edited: frozenset[str] = frozenset()  # Of a layer: all that were set in that way.
    parent_path: str | None = None  # Of a layer: the scope that it was first built or called in.
    training = True  # Of a layer: what `train` or `eval` has set.
    known_as: dict[str, str] = {}  # The attributes whose paths start with another name.
    order: dict[str, int] = {}  # Of the holdings' paths, where it is not that of their times.
    # The last walk's result, if it met no container that can change, and all that it depends on.
    known: tuple[tuple, list[Holding]] | None = None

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

    def __getstate__(self) -> dict[str, Any]:
        return {k: x for k, x in vars(self).items() if k not in _NOT_COPIED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, reach=None)
        # Format version 1 had these two.
        self.proxies = vars(self).pop("stand_ins", self.proxies)
        if (waiting := vars(self).pop("waiting", None)) is not None:
            self.pending = (waiting,)


class StateHolder(SavingHooks, built_in=True):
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
        if name in hooks.NAMES and callable(value):
            hooks.check_override(type(self), name)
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
            ledger.known = None
            if isinstance(value, _Untracked):
                value = value.__wrapped__
                ledger.ignored.add(name)
            else:
                keras_objects.check(self, value)
            if isinstance(before, Variable) and context.is_by_hand and not ledger.order:
                # Another variable takes its place, as Keras's files expect of a tied kernel.
                ledger.order = {path: i for i, (path, _) in enumerate(self._kerasish_holdings())}
            if value is not before:
                # A `call` may keep a shape or some outputs each time, and that changes no state.
                if _holds_state(self, name, before, modules) | _holds_state(
                    self, name, value, modules
                ):
                    ledger.assigned_at[name] = structure.changed()
                    ledger.by_hand = ledger.by_hand - {name} | set([name] * context.is_by_hand)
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
        for restore in self._kerasish_ledger.pending:
            with pending.lock:
                restore.catch_up(self)

    def __delattr__(self, name: str) -> None:
        _release(self, vars(self).get(name))
        super().__delattr__(name)
        self._kerasish_ledger.known = None
        structure.changed()

    def _kerasish_holdings(self) -> list[Holding]:
        """The variables and holders that this object holds directly, in the order added."""
        ledger, values = self._kerasish_ledger, list(vars(self).values())
        depends_on = structure.version, id(self), len(ledger.unassigned), ledger.order
        basis = *depends_on, list(map(id, values)), list(map(type, values))
        if (known := ledger.known) and known[0] == basis and fast_paths.enabled:
            return known[1].copy()
        timed: list[tuple[int, Holding]] = []
        seen: set[int] = {id(self)}
        modules: list[Holding] = []
        for name, value in (attributes := attributes_of(self)):
            added_at = ledger.assigned_at.get(name, 0)
            start = _escape(ledger.known_as.get(name, name))
            for holding in search(value, start, seen, self, modules, is_tracking=True):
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
        if order := ledger.order:
            holdings.sort(key=lambda holding: order.get(holding.path, len(order)))
        note_torch_objects(self, holdings, modules)
        is_fixed = not ledger.uses_torch and all(_is_fixed(value) for _, value in attributes)
        ledger.known = (basis, holdings.copy()) if is_fixed else None
        return holdings


def _is_fixed(value: Any) -> bool:
    if type(value) is tuple:
        return len(value) <= _LARGE and _STATELESS.issuperset(map(type, value))
    return isinstance(value, Variable | StateHolder) or contents(value) is None


def note_torch_objects(owner: StateHolder, holdings: list[Holding], modules: list[Holding]) -> None:
    """Keeps what a walk of `owner` found of torch's. A difference is a change of structure."""
    ledger = owner._kerasish_ledger
    found = [holding for holding in holdings if isinstance(holding.item, proxies.Proxy)]
    if not (found or modules or ledger.uses_torch):
        return
    for path, variable in found:
        if not variable.name:
            own = naming.path(ledger.parent_path or "", getattr(owner, "name", "torch"))
            variable.name, variable.path = path, f"{own}/{path}"
    before = [*ledger.proxies, *(module for _, module in ledger.modules)]
    if list(map(id, before)) != [id(item) for _, item in found + modules]:
        structure.changed()
    ledger.proxies, ledger.modules = [variable for _, variable in found], modules
    ledger.uses_torch = Ledger.torch_was_met = True


def attributes_of(holder: StateHolder) -> list[tuple[str, Any]]:
    ignored = holder._kerasish_ledger.ignored
    return [
        (name, value)
        for name, value in list(vars(holder).items())  # Another thread may be building it.
        if type(value) not in _STATELESS and not name.startswith(_INTERNAL) and name not in ignored
    ]


def _escape(key: object) -> str:
    return str(key).replace("%", "%25").replace(".", "%2E")


def contents(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The keys and items of a plain container or a torch module, or None for anything else."""
    if isinstance(value, _SEQUENCES):
        return enumerate(value)
    if isinstance(value, dict):
        return value.items()
    cls: Any = type(value)
    if kind_of(cls) == "Module":
        return proxies.module_contents(value)
    if hasattr(cls, "__dataclass_fields__"):
        return [(f.name, getattr(value, f.name, None)) for f in dataclasses.fields(value)]
    return None


def leaves_by_type(values: Iterable[Any]) -> dict[type, Any]:
    """One of each type that is in `values` at any depth, without a step of Python's for each."""
    found: dict[type, Any] = {}
    level, seen = list(values), set[int]()
    while level:
        examples = dict(zip(map(type, level), level, strict=True))
        opened = {k for k, x in examples.items() if not kind_of(k) and contents(x) is not None}
        found |= {kind: x for kind, x in examples.items() if kind not in opened}
        inner = list(compress(level, map(opened.__contains__, map(type, level)))) if opened else []
        by_id = dict(zip(map(id, inner), inner, strict=True))
        inner = list(map(by_id.get, by_id.keys() - seen))
        seen.update(by_id)
        is_plain = all(issubclass(kind, _SEQUENCES) for kind in opened)
        level = list(chain.from_iterable(inner if is_plain else map(_values, inner)))
    return found


def _values(container: Any) -> Iterable[Any]:
    if isinstance(container, dict):
        return container.values()
    return (
        container if isinstance(container, _SEQUENCES) else dict(contents(container) or ()).values()
    )


def _is_state(kind: Any) -> bool:
    is_foreign = kind_of(kind) is not None or keras_objects.is_keras_state(kind)
    return is_foreign or issubclass(kind, Variable | StateHolder)


def _has_state(values: Iterable[Any]) -> bool:
    return any(map(_is_state, leaves_by_type(values)))


def _has_new_state(container: Any, length_before: int) -> bool:
    """By a quick look: at the types of its items, and inside those at its ends."""
    items, count = _values(container), max(len(container) - length_before, 0) + _PEEK
    if len(container) <= _MOST_TYPED and any(map(_is_state, set(map(type, items)))):
        return True
    last: Any = () if isinstance(container, set | frozenset) else items
    return _has_state(chain(islice(items, count), islice(reversed(last), count)))


def _is_stateless(container: Any, owner: object) -> bool:
    """For a large one, such as a vocabulary or a replay buffer.

    It is searched in full whenever the structure may have changed: state has been made or attached
    anywhere, or a layer has got a new caller.
    """
    global has_skipped
    ledger, now = getattr(owner, "_kerasish_ledger", None), (structure.version, _looks)
    searched_at, length = (ledger.stateless if ledger else {}).get(id(container), (None, 0))
    is_known = searched_at == now and fast_paths.enabled and not _has_new_state(container, length)
    is_stateless = is_known or not _has_state(_values(container))
    if ledger is not None:
        known = {k: x for k, x in ledger.stateless.items() if x[0] == now and k != id(container)}
        if is_stateless:
            known[id(container)], has_skipped = (now, len(container)), True
        elif searched_at:
            structure.changed()
        ledger.stateless = known
    return is_stateless


def look_again() -> None:
    """The next walk leaves nothing out."""
    global _looks
    _looks += 1


def search(
    value: Any,
    path: str,
    seen: set[int],
    owner: object,
    modules: list[Holding] | None = None,
    is_tracking: bool = False,
) -> Iterator[Holding]:
    """The state in `value` that is not in `seen`. It stops at variables and holders.

    The outermost torch modules on the way are added to `modules`. `is_tracking` refuses state that
    cannot be tracked.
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
    if keras_objects.is_keras_state(cls):
        if is_tracking:
            raise keras_objects.refusal(owner, value)
        return
    items = contents(value)
    if items is None:
        return
    seen.add(id(value))
    if kind == "Module" and modules is not None:
        modules.append(Holding(path, value))
        modules = None
    if not isinstance(items, list) and len(value) > _LARGE and _is_stateless(value, owner):
        return
    for key, item in items:
        if type(item) in _STATELESS:
            continue
        for holding in search(item, f"{path}.{_escape(key)}", seen, owner, modules, is_tracking):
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
    return bool(list(search(value, name, set(), holder, modules)) or modules)


def adopt(holder: StateHolder, variable: Variable) -> Variable:
    """Makes `variable` one of `holder`'s own, whether or not an attribute will hold it."""
    variable.made_by = holder._kerasish_ledger.made_at
    holder._kerasish_ledger.unassigned.append(variable)
    return variable


def _release(holder: StateHolder, value: Any) -> None:
    """From now on, the variables in `value` belong to `holder` only while an attribute has them."""
    unassigned = holder._kerasish_ledger.unassigned
    if unassigned:
        held = {id(holding.item) for holding in search(value, "", set(), holder)}
        unassigned[:] = [variable for variable in unassigned if id(variable) not in held]


def release_assigned(holder: StateHolder) -> None:
    """Catches up with variables that were appended to an attribute's container."""
    _release(holder, [value for _, value in attributes_of(holder)])
