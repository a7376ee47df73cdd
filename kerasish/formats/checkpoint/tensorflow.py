"""TensorFlow's checkpoints, for `load_weights` and for `Checkpoint.restore`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kerasish.base import paths
from kerasish.base.built_in import is_built_in
from kerasish.base.errors import describe
from kerasish.formats import adapted_state, hdf5, optimizer_state, own_state, sources, weights
from kerasish.formats.checkpoint import nodes
from kerasish.formats.checkpoint.nodes import HOLDER, VARIABLE, Node
from kerasish.formats.checkpoint.restoring import Restoration, Waiting
from kerasish.formats.matching import Match
from kerasish.formats.tensorflow import bundle, counterparts, objects, protos
from kerasish.formats.tensorflow.objects import Saved
from kerasish.graph.dry_run import for_real
from kerasish.layers import building
from kerasish.layers.preprocessing.adapting import HasAdaptedState
from kerasish.optimizers.loss_scale import unwrapped
from kerasish.optimizers.slots import SlotKeeper
from kerasish.tracking import pending
from kerasish.tracking.trackable import Trackable, check_nothing_is_missed, weights_by_path
from kerasish.tracking.variable import Variable

_STRAY = "several variables have one name, so it is not known which each slot is for"


def read(prefix: str) -> list[Saved]:
    arrays, name = bundle.read(prefix), paths.shown(prefix)
    size = sum(len(x.item()) for x in arrays.values() if x.dtype == object and not x.ndim)
    with sources.reporting_damage(name):
        return objects.graph_of(arrays, protos.Budget(name, sources.most_unpacked(size)))


def _misfit(optimizer: Any, slots: dict[Variable, dict[str, np.ndarray]]) -> bool:
    return any(
        values.shape != tuple(optimizer._slot_shape(name, variable) or values.shape)
        for variable, named in slots.items()
        for name, values in named.items()
    )


class Load(weights._Load):
    """`known` has the parts of a model that a SavedModel's loader has made from these objects."""

    def __init__(
        self, model: Any, root: Saved, path: str, skip_mismatch: bool, known: dict | None = None
    ) -> None:
        self.model, self.saved, self.path, self.known = model, root, path, known
        self.skip_mismatch, self.by_name, self.tree = skip_mismatch, False, hdf5.Tree()
        self.adapted = any(saved.adapted for saved in root.below())  # type: ignore[assignment]
        self.arrays: dict[Saved, hdf5.Array] = {}

    def pairs(self) -> Iterator[tuple[Any, Saved]]:
        pairs, seen = [(self.model, self.saved)], {id(self.model)}
        for item, saved in pairs:
            yield item, saved
            inside = nodes.children_of(item)
            found = counterparts.of(saved, item, inside, by_name=self.known is not None)
            for path, child in inside.items():
                match = (self.known or {}).get(id(child), found.get(path))
                if match is not None and id(child) not in seen:
                    seen.add(id(child))
                    pairs.append((child, match))

    def match(self) -> Match:
        result, pairs = Match(), list(self.pairs())
        theirs = {id(item): saved for item, saved in pairs}
        taken: dict[Saved, Variable] = {}
        for path, variable in weights_by_path(self.model):
            label, saved = f"{path} ({variable.path})", theirs.get(id(variable))
            if saved is None:
                result.missing(label, variable)
            elif taken.setdefault(saved, variable) is not variable and self.saved.by_name:
                result.misshapen.append(f"{label}: another variable too is named {saved.name!r}")
            else:
                result.pair(label, variable, self._array(saved))
        whole = [x for item, x in pairs if not isinstance(item, Trackable)]  # Such as metrics.
        for item, saved in pairs:
            if isinstance(item, HasAdaptedState):
                with sources.reporting_damage(self.path):
                    state = counterparts.adapted_state(saved, item)
                if state is not None:
                    adapted_state.pair(result, item, state, self.skip_mismatch)
        for saved in self.saved.weights(but=whole) if self.known is None else self._rest(pairs):
            result.surplus(saved.path, self._array(saved))
        own_state.add_the_rest(result, self.model)
        return result

    def _rest(self, pairs: list[tuple[Any, Saved]]) -> list[Saved]:
        """Of a SavedModel, what built-in layers lack. A user's class may have had such a name."""
        whole = {x for item, x in pairs if not isinstance(item, Trackable)}
        made = (x for item, x in pairs if building.is_layer(item) and is_built_in(type(item)))
        graphs = (self.known or {}).values()
        leaves = (x for x in made if "layer-0" not in x.children and x not in graphs)
        return [
            y for x in leaves for y in x.children.values() if y.value is not None and y not in whole
        ]

    def _array(self, saved: Saved) -> hdf5.Array:
        values = saved.value
        made = hdf5.Array(saved.path, values.shape, values.dtype, values=values)
        return self.arrays.setdefault(saved, made)

    def apply(self, result: Match, read: Callable[..., None], done: set[Variable]) -> None:
        super().apply(result, read, done)
        pairs = [] if result.problems else list(self.pairs())
        variables = {saved: item for item, saved in pairs if isinstance(item, Variable)}
        with for_real():
            for item, saved in pairs:
                if isinstance(item, SlotKeeper):
                    self._resume(item, saved, variables)

    def _resume(self, optimizer: Any, saved: Saved, variables: dict[Saved, Variable]) -> None:
        """The state of another kind of optimizer is ignored, as it is in other files."""
        if (found := counterparts.slots_for(saved, unwrapped(optimizer))) is None:
            return
        inside = nodes.children_of(optimizer)
        parts = counterparts.of(saved, optimizer, inside).items()
        counters = {inside[path]: x.value for path, x in parts if x.value is not None}
        slots = {variables[v]: named for v, named in found.items() if v in variables}
        is_odd = any(x.shape or x.dtype.kind not in "iuf" for x in counters.values())
        if saved.has_stray_slots or is_odd or _misfit(unwrapped(optimizer), slots):
            reason = _STRAY if saved.has_stray_slots else "it does not fit the weights"
            return optimizer_state.hold_back(optimizer, self.path, reason)
        for counter, value in counters.items():
            counter.assign(value)
        if optimizer is unwrapped(optimizer):
            vars(optimizer).pop("_kerasish_lost", None)
            optimizer._kerasish_keep_only([])
            if slots:
                optimizer.build([v for v in self.model.weights if v in slots])
            for name, variable in optimizer._layout(list(slots)):
                if name in slots[variable]:
                    weights._assign(optimizer._slot(name, variable), slots[variable][name])

    def start(self) -> None:
        check_nothing_is_missed(self.model, may_be_saved=False)
        if not building.has_all_weights(self.model):
            weights.PendingLoad(self)
            return
        self.apply(self.checked_match(), lambda arrays: None, set())
        if (earlier := weights.PendingLoad.at(self.model)) is not None:
            earlier.cancel()


class _WaitingForLayers(Waiting):
    """At a Sequential, whose layers are told apart by which of them have weights."""

    needs_whole_layer = True

    def catch_up(self, holder: Any) -> None:
        """Its layers are built only by its call."""

    def complete(self, layer: Any, build_parts: Callable[[], object] | None = None) -> None:
        self.leave(layer)
        if build_parts is not None:
            build_parts()
        with pending.lock:
            super().catch_up(layer)


class TensorFlowRestoration(Restoration):
    """The file's objects become nodes, under our names, as they meet ours."""

    def __init__(self, prefix: str) -> None:
        super().__init__(paths.shown(prefix), {"seeds": None, "nodes": {}})
        self.saved: dict[Node, Saved] = {}
        self.made: dict[Saved, Node] = {}
        graph = read(prefix)
        for saved in graph if graph[0].by_name else graph[0].below():
            self._node(saved)

    def _node(self, saved: Saved) -> Node:
        if saved not in self.made:
            node = Node(saved.path, HOLDER if saved.value is None else VARIABLE, saved.value)
            self.made[saved], self.saved[node] = node, saved
            self.nodes[f"{len(self.nodes)}" if self.nodes else ""] = node
        return self.made[saved]

    def _meet(self, node: Node, item: Any) -> None:
        if node.kind == VARIABLE:
            return
        saved, inside = self.saved[node], nodes.children_of(item)
        found = counterparts.of(saved, item, inside)
        if isinstance(item, SlotKeeper) and node.live is None and item is unwrapped(item):
            found = found if self._take_slots(node, item) else {}
        elif isinstance(item, HasAdaptedState) and node.live is None:
            with sources.reporting_damage(self.name):
                node.value = counterparts.adapted_state(saved, item)
        is_settled = counterparts.is_settled(item) or saved.by_name
        for path, child in inside.items() if is_settled else ():
            if path not in found and building.is_layer(child) and not child.weights:
                found[path] = saved.twin(path, children={}, adapted={})
        is_split = any(x.children is saved.children for x in found.values())
        rest = [] if is_split or saved.slots is not None else saved.weights(but=found.values())
        if saved.by_name and not nodes.is_built(item):
            rest = list(saved.by_name.values())  # Any of them may be for it.
        node.children = {name: self._node(x) for name, x in found.items()}
        for name, child in node.children.items():
            if child.kind != VARIABLE and child.live is None:
                child.kind = nodes.kind_of(inside[name])
        node.children |= {f"/{x.path}": self._node(x) for x in rest}

    def _take_slots(self, node: Node, optimizer: Any) -> bool:
        saved = self.saved[node]
        found = counterparts.slots_for(saved, optimizer)
        odd = (x.shape != np.shape(v.value) for v, s in (found or {}).items() for x in s.values())
        if found is None or saved.has_stray_slots or (any(odd) and not _is_factored(optimizer)):
            if saved.slots:
                reason = (
                    _STRAY if saved.has_stray_slots else f"it does not fit {describe(optimizer)}"
                )
                optimizer_state.hold_back(optimizer, self.name, reason)
            return False
        node.slots = {self._node(variable): slots for variable, slots in found.items()}
        return True

    def _waiting(self, node: Node, item: Any) -> Waiting:
        is_settled = counterparts.is_settled(item) or self.saved[node].by_name
        return (Waiting if is_settled else _WaitingForLayers)(self, node)


def _is_factored(optimizer: Any) -> bool:
    return any("row_means" in group for group in optimizer._slot_groups())
