"""Matches a checkpoint's nodes to objects, now and as more of them come to exist."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from kerasish.base import seeds
from kerasish.base.errors import FileError, warn
from kerasish.base.types import Config
from kerasish.data.frames import COLUMNS
from kerasish.formats import adapted_state
from kerasish.formats.checkpoint import nodes, states
from kerasish.formats.checkpoint.nodes import HOLDER, LAYER, VARIABLE, Node
from kerasish.formats.matching import Match
from kerasish.formats.weights import PendingLoad, _assign, _listed
from kerasish.graph.dry_run import for_real
from kerasish.layers.building import is_layer
from kerasish.layers.preprocessing.adapting import HasAdaptedState
from kerasish.metrics.totals import TotalsMetric
from kerasish.optimizers.slots import SlotKeeper
from kerasish.tensors import rng
from kerasish.tracking import pending
from kerasish.tracking.pending import PendingRestore
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import StateHolder

Pairs = dict[Node, Any]


@dataclass(eq=False)
class Waiting(PendingRestore):
    """On the ledger of a holder that has yet to get some of what its node has."""

    restoration: "Restoration"
    node: Node

    def catch_up(self, holder: Any) -> None:
        # A `build` may still assign to what it has just made.
        if not (is_layer(holder) and holder._kerasish_state.build_depth):
            self.restoration.match(self.node, holder)

    @contextmanager
    def building(self) -> Iterator[None]:
        """A build that the saved run had behind it must not draw from the restored streams."""
        keeps = self.node.built and self.restoration.restores_streams
        streams = rng.global_state() if keeps else None
        yield
        if streams:
            rng.set_global_state(streams)


@dataclass(eq=False)
class Refusal(PendingRestore):
    """On a layer that a restore has left with weights of its own. Its next call raises, once."""

    message: str
    needs_whole_layer = True

    def complete(self, layer: Any, build_parts: object = None) -> None:
        self.leave(layer)
        raise FileError(self.message)


class Restoration:
    has_columns = False  # If the file has names, they replace those of each layer that it restores.

    def __init__(self, name: str, document: Config) -> None:
        self.name, self.streams = name, document["seeds"]
        self.nodes = nodes.from_records(document["nodes"])
        self.has_columns = any(node.columns for node in self.nodes.values())
        self.matched: set[int] = set()
        self.optimizers: list[Node] = []  # Those with slots still to give.
        self.given: set[tuple[Node, Node]] = set()  # An optimizer, and a variable with its slots.
        self.busy = self.restores_streams = self.warns = False
        self.said: set[str] = set()

    def __setstate__(self, state: Config) -> None:
        vars(self).update(state, matched=set())  # A copy has other objects, not yet all there.

    def start(self, root: StateHolder) -> None:
        """Changes all that matches, or nothing."""
        with pending.lock:
            self._start(root)

    def _start(self, root: StateHolder) -> None:
        pairs = self._pairs(self.nodes[""], root)
        if self._values() and not any(map(_counts_as_match, pairs, pairs.values())):
            ours = [path for path, item, _ in nodes.walk(root) if isinstance(item, Variable)]
            raise FileError(
                f"Nothing in {self.name!r} matches this checkpoint. The file has "
                f"{_some(node.path for node in self._values())}; the checkpoint has {_some(ours)}. "
                "Give Checkpoint its objects under the names that they were saved with."
            )
        self._apply(pairs)
        # Layers without a seed of their own draw from the global stream, as training goes on.
        unseeded = any(
            isinstance(x, seeds.SeedGenerator) and x.seed is None for x in pairs.values()
        )
        if self.streams and unseeded and any(isinstance(x, SlotKeeper) for x in pairs.values()):
            seeds.set_global_state(self.streams)
            self.restores_streams = True

    def match(self, node: Node, holder: StateHolder) -> None:
        if not self.busy:
            pairs = self._pairs(node, holder)
            self._apply(pairs)
            if self.warns:
                self.warn_of_gaps(pairs, can_raise=True)

    def _values(self) -> list[Node]:
        return [node for node in self.nodes.values() if node.value is not None]

    def _pairs(self, start: Node, holder: Any) -> Pairs:
        """`start`, and the nodes below it that match now and did not before."""
        self.matched = self.matched or {id(node.live) for node in self.nodes.values()}
        pairs, taken, queue = {start: holder}, {id(holder)}, deque([start])
        while queue:
            parent = queue.popleft()
            self._meet(parent, pairs[parent])
            if isinstance(pairs[parent], TotalsMetric) and parent.live is None:
                _shape_totals(pairs[parent], parent)
            for name, item in nodes.children_of(pairs[parent]).items():
                node = parent.children.get(name)
                if node is None or node.live is not None or not _may_match(node, item):
                    continue
                if node not in pairs and id(item) not in taken and id(item) not in self.matched:
                    pairs[node] = item
                    taken.add(id(item))
                    queue.append(node)
        return pairs

    def _meet(self, node: Node, item: Any) -> None:
        """Before its children are looked at. For a file that names them otherwise."""

    def _waiting(self, node: Node, item: Any) -> Waiting:
        return Waiting(self, node)

    def _check(self, new: Pairs) -> None:
        fit = Match()
        for node, item in new.items():
            if node.kind == VARIABLE:
                fit.pair(node.path, item, node.value)
            elif isinstance(item, HasAdaptedState) and node.value is not None:
                adapted_state.pair(fit, item, node.value)
            elif isinstance(item, SlotKeeper) and item.built and not item._takes_new_variables:
                # It keeps its state by position.
                saved = [id(new.get(variable, variable.live)) for variable in node.slots]
                if node.built and saved != list(map(id, item._kerasish_index)):
                    fit.misshapen.append(f"{node.path}: it was built for other variables")
        if fit.problems:
            raise FileError(
                f"{self.name!r} does not fit, so these and what goes with them were not restored:"
                f"{_listed(fit.problems)}\nMake the objects as they were when saved."
            )

    def _apply(self, pairs: Pairs) -> None:
        new = {node: item for node, item in pairs.items() if node.live is None}
        self._check(new)
        self.busy = True
        try:
            with for_real():
                # Those with code of their own first: if one refuses its state, no weight changed.
                for node in sorted(new, key=lambda node: node.kind in (VARIABLE, LAYER, HOLDER)):
                    self._give(node, new[node])
                for node in new:
                    if isinstance(node.live, SlotKeeper):
                        self._start_optimizer(node)
                built = [node for node in list(self.optimizers) if self._give_slots(node)]
        finally:
            self.busy = False
        for node, item in pairs.items():
            if isinstance(item, StateHolder):
                lacks = any(child.live is None for child in node.children.values())
                waits = (
                    lacks
                    or node in self.optimizers
                    or (is_layer(item) and not nodes.is_built(item))
                )
                (waiting := self._waiting(node, item)).wait_at(item)
                if not waits:
                    waiting.leave(item)
        for node in built:  # A user's optimizer has now made its variables.
            self.match(node, node.live)

    def _give(self, node: Node, item: Any) -> None:
        if node.kind == VARIABLE:
            _assign(item, node.value)
            node.value = True  # Its memory is not needed again.
        elif not isinstance(item, StateHolder):
            states.access(item)[1](node.value)  # type: ignore[index]
        elif isinstance(item, HasAdaptedState) and node.value is not None:
            item._kerasish_restore_adapted(node.value)
        if is_layer(item) and self.has_columns:
            vars(item).pop(COLUMNS, None)
            vars(item).update({COLUMNS: node.columns} if node.columns else {})
        earlier = PendingLoad.at(item) if is_layer(item) else None
        if earlier is not None and earlier.load.model is item:
            earlier.cancel()  # It would overwrite these values as the model builds.
        if is_layer(item) and (refusal := Refusal.at(item)):
            refusal.leave(item)
        node.live = item
        self.matched.add(id(item))

    def _start_optimizer(self, node: Node) -> None:
        """It forgets the slots of restored variables that had none."""
        optimizer, saved = node.live, {variable.live for variable in node.slots}
        optimizer._kerasish_keep_only(
            [v for v in optimizer._kerasish_index if v in saved or id(v) not in self.matched]
        )
        if node.slots:
            self.optimizers.append(node)

    def _give_slots(self, node: Node) -> bool:
        """Makes and fills the slots of the variables that exist. Returns whether that was all."""
        optimizer = node.live
        for variable, slots in node.slots.items():
            if variable.live is not None and (node, variable) not in self.given:
                self.given.add((node, variable))
                for name, _ in optimizer._layout([variable.live]):
                    if name in slots:
                        _assign(optimizer._slot(name, variable.live), slots.pop(name))
        if any(variable.live is None for variable in node.slots):
            return False
        self.optimizers.remove(node)
        if optimizer._takes_new_variables or not optimizer.built:
            optimizer.build([variable.live for variable in node.slots])
            optimizer.built = True
        return True

    # --- What did not match.

    def unused(self) -> list[str]:
        unused = [node.path for node in self._values() if node.live is None]
        for node in self.nodes.values():
            for variable, slots in node.slots.items():
                unused += [f"{node.path}: the {name} of {variable.path}" for name in slots]
        return unused

    def unrestored(self) -> list[str]:
        found = nodes.walk(self.nodes[""].live)
        return [p for p, x, _ in found if isinstance(x, Variable) and id(x) not in self.matched]

    def warn_of_gaps(self, among: Iterable[Node], can_raise: bool = False) -> None:
        """Of weights on one side only, where their owner is built. Other state may come and go.

        A layer that lacks some of its weights would give wrong results, so it is refused.
        """
        gaps, lacking = [], []
        for node in among:
            if node.live is None or (node.path and node.kind != LAYER):
                continue
            if not nodes.is_built(node.live):
                continue
            inside = nodes.children_of(node.live)
            for name, saved in node.children.items():
                counts = not node.path or saved.kind in (VARIABLE, LAYER) or name in inside
                if counts and saved.live is None:
                    gaps.append(f"{saved.path}: in the file, but not restored")
            for name, item in inside.items():
                counts = not node.path or nodes.kind_of(item) in (VARIABLE, LAYER)
                if counts and id(item) not in self.matched and name not in node.children:
                    gaps.append(f"{nodes.joined(node.path, name)}: not in the file")
                    owner = node.live if is_layer(node.live) else item
                    if is_layer(owner) and _has_weights(item):
                        lacking.append(owner)
                    elif not node.path and isinstance(item, Variable | SlotKeeper):
                        lacking += filter(is_layer, inside.values())  # They are used together.
        if gaps := [gap for gap in gaps if gap not in self.said]:
            self.said.update(gaps)
            message = (
                f"{self.name!r} was restored only in part:{_listed(gaps)}\nIf that is meant, "
                "write restore(path).expect_partial()."
            )
            if lacking and can_raise:
                raise FileError(message)
            for layer in lacking:
                Refusal(message).wait_at(layer)
            warn(message)


def _has_weights(item: Any) -> bool:
    if not is_layer(item):
        return isinstance(item, Variable)
    return bool(item.weights) or (not item.built and item._kerasish_makes_weights())


def _may_match(node: Node, item: Any) -> bool:
    """A bare `Checkpoint` may stand in for a layer, to restore a part of it."""
    kind = nodes.kind_of(item)
    return kind == node.kind or {kind, node.kind} == {LAYER, HOLDER}


def _counts_as_match(node: Node, item: Any) -> bool:
    """Whether it gets a value, or may yet make the variables that the file has for it."""
    if node.value is not None:
        return True
    has_variables = any(child.kind == VARIABLE for child in node.children.values())
    is_empty = bool(node.path) and not nodes.children_of(item)
    makes_parts = is_layer(item) and not item.built and item._kerasish_makes_weights()
    return bool(node.children) and (
        is_empty or makes_parts or (has_variables and not nodes.is_built(item))
    )


def _shape_totals(metric: TotalsMetric, node: Node) -> None:
    """Until its first batch, such a metric has variables of a shape that only holds their place."""
    saved = node.children.get(metric._totals[0])
    if saved is not None and saved.live is None and node.built != nodes.is_built(metric):
        metric._kerasish_ledger.pending = ()
        metric._start_totals(saved.value.shape, final=node.built)


def _some(paths: Iterable[str]) -> str:
    listed = list(paths)
    return ", ".join(listed[:4]) + " and more" * (len(listed) > 4) or "no variables"
