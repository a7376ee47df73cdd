"""What was done to a model's parts by hand, and so follows from no constructor's arguments.

That is: a layer or a variable put on an attribute, one that is held in several places, an
edited option of a layer, and a variable's regularizer or constraint.
A place is the list of keys that lead to it.
"""

import inspect
import json
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from kerasish.base import nest, registry
from kerasish.base.built_in import is_built_in
from kerasish.base.configurable import LENGTHS, given_arguments, is_made_by_hand
from kerasish.base.errors import FileError, describe
from kerasish.base.torch_objects import is_module_or_parameter
from kerasish.base.types import Config
from kerasish.formats import custom_code, held_arrays
from kerasish.layers.building import is_layer
from kerasish.layers.input import InputLayer
from kerasish.tracking import structure
from kerasish.tracking.containers import Container
from kerasish.tracking.proxies import Proxy
from kerasish.tracking.trackable import Trackable
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import StateHolder, adopt, attributes_of, contents, search

_IN_GRAPH = "#"  # Starts the key of a graph's layer or variable, which nothing can replace.
_OPTIONS = "regularizer", "constraint"
_KEPT_OTHERWISE = {
    "name",
    "built",
    "trainable",
    "stop_training",
    "stop_evaluating",
    "stop_predicting",
}
Keys = tuple[str, ...]


class _Place(NamedTuple):
    keys: Keys
    item: Any
    owner: Any  # The nearest trackable around it,
    name: str  # and the attribute of that.


def _is_state(x: Any) -> bool:
    return isinstance(x, Variable | Trackable) or is_module_or_parameter(x)


def _inside(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Container):
        value = value._kerasish_items
    if not isinstance(value, Trackable):
        items = contents(value) or ()
        return [(key, x.for_torch if isinstance(x, Proxy) else x) for key, x in items]
    graph = getattr(value, "_kerasish_graph", None)
    layers: list = getattr(value, "_kerasish_graph_layers", list)()
    layers = [x for x in layers if not isinstance(x, InputLayer)]  # A loaded graph may have more.
    in_graph = [(f"{_IN_GRAPH}{i}", x) for i, x in enumerate(layers)]
    in_graph += [(f"{_IN_GRAPH}v{i}", x) for i, x in enumerate(graph.variables if graph else ())]
    loose = [(f"{_IN_GRAPH}@{i}", x) for i, x in enumerate(value._kerasish_ledger.unassigned)]
    return in_graph + attributes_of(value) + loose


def _by_hand(owner: Any) -> list[str]:
    """The attributes whose layers or variables no constructor, `build` or `call` put there."""
    ledger, lengths = owner._kerasish_ledger, vars(owner).get(LENGTHS, {})
    names = set(ledger.by_hand) & vars(owner).keys() - ledger.ignored
    for name, value in attributes_of(owner):
        if name not in given_arguments(owner) and contents(value) is not None:
            since = ledger.assigned_at.get(name, 0)
            items = (item for _, item in search(value, name, set(), owner))
            is_cut = type(value) in (list, dict) and len(value) < lengths.get(name, 0)
            if is_cut or any(
                is_made_by_hand(x) and x._kerasish_ledger.made_at > since for x in items
            ):
                names.add(name)
    return sorted(names, key=lambda name: ledger.assigned_at.get(name, 0))


def _places(model: Any) -> Iterator[_Place]:
    """Every place of every part. Those that a new model has by itself come first."""
    waiting, later = deque([_Place((), model, model, "")]), deque[_Place]()
    opened: set[int] = set()
    while waiting or later:
        place = (waiting or later).popleft()
        keys, value, owner, name = place
        if _is_state(value) and not isinstance(value, InputLayer):
            yield place
        if id(value) in opened or isinstance(value, Variable):
            continue
        opened.add(id(value))
        is_owner = isinstance(value, Trackable) and not isinstance(value, Container)
        by_hand = _by_hand(value) if is_owner else ()
        for key, x in _inside(value):
            if _is_state(x) or any(search(x, "", set(), owner)):
                inner = _Place((*keys, str(key)), x, *((value, key) if is_owner else (owner, name)))
                (later if key in by_hand else waiting).append(inner)


def _precedence(place: _Place) -> tuple[bool, bool, bool]:
    """Of the places that share an item, the first keeps its own and the others get that."""
    ledger = place.owner._kerasish_ledger
    is_fixed = not place.keys or place.name.startswith(_IN_GRAPH)
    is_maker = getattr(place.item, "made_by", None) == ledger.made_at
    return not is_fixed, place.name in ledger.by_hand, not is_maker


def _has_config(x: Any) -> bool:
    is_plain = x is None or isinstance(x, bool | int | float | str)
    return is_plain or is_layer(x) or (isinstance(x, Variable) and not isinstance(x, Proxy))


def attributes_by_hand(owner: Any) -> Config:
    """Those that a config can describe."""
    values = {name: vars(owner)[name] for name in _by_hand(owner)}
    return {name: x for name, x in values.items() if all(map(_has_config, nest.flatten(x)))}


def _edits(layer: Any) -> Config:
    """Arguments that were set anew, and numbers and the like on a class of the user's."""
    ledger, found = layer._kerasish_ledger, {}
    for name in sorted(ledger.edited - ledger.by_hand - ledger.ignored - _KEPT_OTHERWISE):
        value = layer.dtype_policy.name if name == "dtype_policy" else getattr(layer, name, None)
        is_argument = name in (*given_arguments(layer), "activity_regularizer", "dtype_policy")
        if is_argument and registry.was_written(layer):
            continue
        if is_argument and (is_built_in(type(layer)) or name == "activity_regularizer"):
            if name == "activity_regularizer" or not name.endswith(_OPTIONS):
                found[name] = value
        elif not is_built_in(type(layer)) and isinstance(value, int | float | str | np.number):
            found[name] = value
    return found


def _order(owner: Any) -> list[str]:
    return [path for path, x in StateHolder._kerasish_holdings(owner) if _is_state(x)]


def record(
    model: Any, describe_value: Callable[[Any], Any] = registry.serialize, with_arrays: bool = False
) -> Config:
    """`with_arrays` is for a file. A clone draws its own."""
    places: dict[int, list[_Place]] = defaultdict(list)
    for place in _places(model):
        places[id(place.item)].append(place)
    attributes, loose, shared, options, orders, arrays = [], [], [], [], [], []
    sources = {key: min(same, key=_precedence) for key, same in places.items()}
    for key, same in places.items():
        keys, item = same[0][:2]
        source = sources[key]
        for other in same:
            if other is not source and not other.name.startswith(_IN_GRAPH):
                when = other.owner._kerasish_ledger.assigned_at.get(other.name, 0)
                shared.append((when, [other.keys, source.keys]))
        if isinstance(item, Variable) and item.options_by_hand:
            options.append([keys, {name: describe_value(getattr(item, name)) for name in _OPTIONS}])
        elif isinstance(item, Trackable):
            by_hand = attributes_by_hand(item)
            for name, value in by_hand.items():
                first = sources.get(id(value))
                if first is None or (first.owner is item and first.name == name):
                    attributes.append([(*keys, name), describe_value(value)])
            attributes += [[(*keys, k), describe_value(x)] for k, x in _edits(item).items()]
            if with_arrays:
                arrays += [[(*keys, k), describe_value(x)] for k, x in held_arrays.of(item).items()]
            ledger = item._kerasish_ledger
            if ledger.order or by_hand:
                orders.append([keys, _order(item)])
            if ledger.unassigned:
                late = [v for v in ledger.unassigned if v.is_made_by_hand]
                count = len(ledger.unassigned)
                loose += [[keys, count, describe_value(late)]] * bool(late)
    ties = [tie for _, tie in sorted(shared, key=lambda entry: entry[0])]
    found = {
        "attributes": attributes,
        "loose": loose,
        "shared": ties,
        "options": options,
        "orders": orders,
        "arrays": arrays,
    }
    return {kind: entries for kind, entries in found.items() if entries}


# --- Doing it again.


def _at(value: Any, keys: Keys) -> Any:
    """Raises KeyError if the model has no such place, or none yet."""
    for key in keys:
        value = {str(name): x for name, x in _inside(value)}[key]
    return value


def _with(holder: Any, keys: Keys, item: Any) -> Any:
    """`holder` with `item` in that place: itself, unless it is a tuple."""
    known = {str(name): (name, x) for name, x in _inside(holder)}
    is_owner = isinstance(holder, Trackable) and not isinstance(holder, Container)
    if is_owner and len(keys) == 1 and not keys[0].startswith((_IN_GRAPH, "_kerasish", "__")):
        known.setdefault(keys[0], (keys[0], vars(holder).get(keys[0], holder)))
    key, before = known[keys[0]]
    after = _with(before, keys[1:], item) if keys[1:] else item
    if after is before or (is_owner and key.startswith(_IN_GRAPH)):
        return holder
    structure.changed()
    if isinstance(holder, tuple):
        return nest.like(holder, [*holder[:key], after, *holder[key + 1 :]])
    if isinstance(holder, list | dict | deque | Container):
        holder[key] = after  # type: ignore[index]
    else:
        setattr(holder, key, after)
    return holder


def counterparts(model: Any, clone: Any) -> Iterator[tuple[Any, Any]]:
    """Each part of `model`, with that of its class in the same place of `clone`."""
    for place in _places(model):
        with suppress(KeyError):
            if isinstance(place.item, Variable | Trackable) and type(
                new := _at(clone, place.keys)
            ) is type(place.item):
                yield place.item, new


def ties_that_fit(recorded: Config, model: Any, clone: Any) -> Config:
    """For a clone with layers of the user's choice, of which some may be the model's own."""
    old = {id(place.owner) for place in _places(model)}
    owners = {place.keys: place.owner for place in _places(clone)}
    ties = []
    for keys, source in recorded.get("shared", ()):
        if keys in owners and source in owners and id(owners[keys]) not in old:
            one, other = _at(clone, keys), _at(clone, source)
            if type(one) is type(other) and getattr(one, "shape", 0) == getattr(other, "shape", 0):
                ties.append([keys, source])
    return {"shared": ties}


def _essence(config: Any) -> str:
    """What is the same for two objects that were made alike."""
    incidental = "name", "initializer", registry.SHARED

    def without(entry: Config) -> Config:
        return {key: x for key, x in entry.items() if key not in incidental}

    return json.dumps(json.loads(json.dumps(config, default=repr), object_hook=without))


def revived(config: Any) -> Any:
    with custom_code.supplied(config, "The model") as ready:
        return registry.revive(ready)


class Replay:
    """Does a `record` to a new model. `make` is the inverse of its `describe_value`."""

    def __init__(self, model: Any, recorded: Config, make: Callable[[Any], Any] = revived) -> None:
        self.model, self.recorded, self.make = model, recorded, make
        self.made: dict[Keys, Any] = {}

    def _value(self, keys: Keys, described: Any, present: Any) -> Any:
        if keys not in self.made:
            try:
                self.made[keys] = self.make(described)
            except FileError:  # The model's own code may make it, from classes that we lack.
                if _essence(registry.serialize(present)) != _essence(described):
                    raise
                return present
        return self.made[keys]

    def _set_attributes(self) -> None:
        for keys, described in self.recorded.get("attributes", ()):
            with suppress(KeyError):
                present = vars(_at(self.model, keys[:-1])).get(keys[-1])
                _with(self.model, keys, self._value(tuple(keys), described, present))

    def _share(self) -> None:
        for keys, source in self.recorded.get("shared", ()):
            with suppress(KeyError):
                _with(self.model, keys, _at(self.model, source))

    def attempt(self) -> None:
        """What can be done before the model is wholly built, since its `call` may need it."""
        with suppress(FileError):
            self._set_attributes()
        self._share()

    def finish(self) -> None:
        self._set_attributes()
        for keys, count, described in self.recorded.get("loose", ()):
            with suppress(KeyError):
                owner = _at(self.model, keys)
                if (lacking := count - len(owner._kerasish_ledger.unassigned)) > 0:
                    for variable in self.make(described[-lacking:]):
                        adopt(owner, variable).is_made_by_hand = True
        self._share()
        for keys, options in self.recorded.get("options", ()):
            with suppress(KeyError):
                self._set_options(_at(self.model, keys), options)
        for keys, described in self.recorded.get("arrays", ()):
            with suppress(KeyError):
                held_arrays.put_back(_at(self.model, keys[:-1]), keys[-1], self.make(described))
        for keys, order in self.recorded.get("orders", ()):  # `get_weights` follows it.
            with suppress(KeyError):
                if _order(owner := _at(self.model, keys)) != order:
                    owner._kerasish_ledger.order = {path: i for i, path in enumerate(order)}
                    structure.changed()

    def _set_options(self, variable: Variable, options: Config) -> None:
        for name in _OPTIONS:
            described = options[name]
            if _essence(registry.serialize(getattr(variable, name))) == _essence(described):
                continue
            if registry.is_anonymous(described):
                key = registry.key_for_function(variable.short_path, name)
                if key not in registry.custom_objects():
                    if inspect.isfunction(getattr(variable, name)):  # It came by its layer's key.
                        continue
                    raise FileError(
                        f"{describe(self.model)} needs code of yours: the {name} of a variable was "
                        f"a function without a name. Pass custom_objects={{{key!r}: function}}."
                    )
                described = registry.custom_objects()[key]
            setattr(variable, name, self.make(described))
