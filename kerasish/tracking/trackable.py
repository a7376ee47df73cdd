"""Objects that own weights, and the views over them."""

from collections import Counter
from collections.abc import Iterator

from kerasish.backend.selection import kernels
from kerasish.base.errors import describe
from kerasish.tracking import layer_utils, structure
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import Holding, StateHolder, look_again


class Trackable(StateHolder, built_in=True):
    """Owns the variables and other trackable objects on its attributes.

    It is the part of a layer that finds weights, for a class that computes nothing.

    >>> class Counter(kerasish.tracking.Trackable):
    ...     def __init__(self):
    ...         self.counts = {"seen": kerasish.Variable(0, trainable=False)}
    >>> len(Counter().non_trainable_weights)
    1
    """

    @property
    def trainable(self) -> bool:
        """False if it is frozen. Setting it also sets it on all inside, but on no `Variable`."""
        return self._kerasish_ledger.trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        if trainable not in (True, False):
            raise ValueError(f"{describe(self)}: got trainable={trainable!r}, expected a bool.")
        for _, owner, holdings in survey(self):
            owner._kerasish_ledger.trainable = bool(trainable)
            for _, item in holdings:
                if isinstance(item, Variable) and item.follows_freezing:
                    item.allow_gradient(bool(trainable) and item.trainable)
        structure.changed()

    @property
    def trainable_weights(self) -> list[Variable]:
        """What training changes: its sub-layers' weights, then its own. Empty if it is frozen."""
        return layer_utils.gather_trainable_weights(self.trainable, *split_holdings(self))

    @property
    def non_trainable_weights(self) -> list[Variable]:
        """The weights that no gradient changes: statistics, and those of frozen layers."""
        return layer_utils.gather_non_trainable_weights(self.trainable, *split_holdings(self))

    @property
    def weights(self) -> list[Variable]:
        """Its own variables, then its sub-layers'. Freezing does not change this order."""
        return [variable for _, variable in weights_by_path(self)]

    @property
    def trainable_variables(self) -> list[Variable]:
        """The same as `trainable_weights`."""
        return self.trainable_weights

    @property
    def non_trainable_variables(self) -> list[Variable]:
        """The same as `non_trainable_weights`."""
        return self.non_trainable_weights

    @property
    def variables(self) -> list[Variable]:
        """`trainable_variables`, then `non_trainable_variables`. Freezing changes this order."""
        return self.trainable_variables + self.non_trainable_variables


def split_holdings(owner: StateHolder) -> tuple[list[Trackable], list[Variable]]:
    """What `owner` holds directly: its sub-layers and its extra variables."""
    layers, variables = [], []
    for _, item in owner._kerasish_holdings():
        if isinstance(item, Variable):
            variables.append(item)
        elif isinstance(item, Trackable):
            layers.append(item)
    return layers, variables


def own_variables(holdings: list[Holding]) -> list[Holding]:
    """The variables among `holdings`, trainable ones first."""
    variables = [holding for holding in holdings if isinstance(holding.item, Variable)]
    return sorted(variables, key=lambda holding: not holding.item.is_parameter)


def survey(root: Trackable) -> Iterator[tuple[str, Trackable, list[Holding]]]:
    """`root` and all inside it, depth first and once each, with path prefixes and holdings."""
    seen: set[int] = set()
    stack = [("", root)]
    while stack:
        prefix, owner = stack.pop()
        if id(owner) not in seen:
            seen.add(id(owner))
            holdings = owner._kerasish_holdings()
            yield prefix, owner, holdings
            inner = [(f"{prefix}{p}.", item) for p, item in holdings if isinstance(item, Trackable)]
            stack += reversed(inner)


def descend(root: Trackable) -> list[Holding]:
    return [Holding(prefix[:-1], owner) for prefix, owner, _ in survey(root)]


def weights_by_path(root: Trackable) -> list[Holding]:
    """Every weight once, in the order of `weights`, with its attribute path."""
    found: dict[int, Holding] = {}
    for prefix, _, holdings in survey(root):
        for path, variable in own_variables(holdings):
            found.setdefault(id(variable), Holding(prefix + path, variable))
    return list(found.values())


def check_nothing_is_missed(root: Trackable, may_be_saved: bool = True) -> None:
    """Walks in full. Raises if two holdings have one path, since a file could keep only one."""
    look_again()
    for _, owner, holdings in survey(root):
        for path, count in Counter(path for path, _ in holdings).items():
            if count > 1:
                raise ValueError(
                    f"{describe(owner)}: {count} keys of a dict read the same at {path!r}, so "
                    "their weights could not be told apart in a file. Use distinct strings."
                )
        for path, module in owner._kerasish_ledger.modules if may_be_saved else ():
            if keys := kernels.unsaved_state(module):
                raise ValueError(
                    f"{describe(owner)}: the torch module {path!r} has state that no file would "
                    f"keep: {', '.join(keys)}. Keep it in parameters or buffers. If the module "
                    "never changes, hold it through kerasish.tracking.no_dependency."
                )
