"""The paths of layers and variables: the names of their owners, as Keras gives them."""

from collections import Counter
from typing import Any, Self

from kerasish.base import checks, naming
from kerasish.base.context import context
from kerasish.tracking.trackable import Trackable, survey, weights_by_path
from kerasish.tracking.variable import Variable


class name_scope:
    """Inside its `with` block, `name` is part of the paths of new variables and layers.

    Args:
        name: What is added to the path.
        caller: Any object that opens the scope. It matters only for `deduplicate`.
        deduplicate: Whether a scope that has a `caller` leaves out a name that the path already
            ends in.
        override_parent: A path to start from, in place of the enclosing scopes'.

    >>> with kerasish.name_scope("encoder"):
    ...     kerasish.Variable(1.0, name="scale").path
    'encoder/scale'
    """

    def __init__(
        self,
        name: str,
        caller: object = None,
        deduplicate: bool = True,
        override_parent: str | None = None,
    ) -> None:
        if not isinstance(name, str):
            raise checks.refuse("name_scope", "name", name, "a string")
        self.name, self.override_parent = name, override_parent
        self._may_repeat = caller is None or not deduplicate
        self._outer: list[str] = []

    def __enter__(self) -> Self:
        self._outer.append(context.path)
        parent = context.path if self.override_parent is None else self.override_parent
        is_entered = not self._may_repeat and parent.rpartition("/")[2] == self.name
        context.path = parent if is_entered else naming.path(parent, self.name)
        return self

    def __exit__(self, *error: object) -> None:
        context.path = self._outer.pop()


def path_of(owner: Any) -> str:
    """Under the scope that it was first built or called in. Until then, under the present one."""
    parent = owner._kerasish_ledger.parent_path
    return naming.path(context.path if parent is None else parent, owner.name)


def make_unique(root: Trackable) -> None:
    """Weights that have one path, as those of two nested models may, get all their owners' names.

    Where that is not enough, a name is numbered.
    """
    counts = Counter(variable.path for _, variable in weights_by_path(root))
    if counts.total() == len(counts):
        return
    taken = {path for path, count in counts.items() if count == 1}
    paths = {id(root): path_of(root)}
    for _, owner, holdings in survey(root):
        for _, item in holdings:
            is_variable, own = isinstance(item, Variable), paths[id(owner)]
            if id(item) in paths or (is_variable and counts[item.path] < 2):
                continue
            name = getattr(item, "name", None)
            paths[id(item)] = naming.unused_name(f"{own}/{name}", taken) if name else own
            taken.add(paths[id(item)])
            if is_variable:
                item.path = paths[id(item)]
