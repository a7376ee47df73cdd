"""Shares out the one list of arrays that Keras 2's layout has for a whole nested model."""

import re
from collections import defaultdict
from typing import Any

from kerasish.formats import keras2_arrays
from kerasish.formats.hdf5 import Array
from kerasish.formats.keras_versions import Writer
from kerasish.tracking.containers import layers_of
from kerasish.tracking.variable import Variable

Shares = dict[Any, list[Array]]
_KERAS_1_SUFFIX = re.compile(
    r"_(W|U|b|[WUb]_[icfozrh]|gamma|beta|running_mean|running_std|alphas)(_\d+)?(:\d+)?$"
)


def leaves(layer: Any) -> list[Any]:
    """The layers with weights in a nested model, at any depth. Any other layer is its own leaf."""
    if type(layer).__name__ == "TimeDistributed" and hasattr(layer.layer, "_kerasish_graph"):
        return leaves(layer.layer)
    if getattr(layer, "_kerasish_graph", None) is None or layer._kerasish_graph.variables:
        return [layer]
    found = (leaf for part in layers_of(layer) if part.weights for leaf in leaves(part))
    return list(dict.fromkeys(found))


def _owner_in(name: str, owners: dict[str, Any]) -> Any:
    """The layer that an array's name points to, as in `a/b/kernel:0` or Keras 1's `b_W:0`."""
    scopes = _KERAS_1_SUFFIX.sub("/", name).split("/")[:-1]
    spans = ("/".join(scopes[i:j]) for j in range(len(scopes), 0, -1) for i in range(j))
    return next((owners[span] for span in spans if span in owners), None)


def by_names(parts: list[Any], names: list[str], arrays: list[Array]) -> Shares | None:
    """If each array names its layer, neither order nor freezing matters."""
    owners = {part.name: part for part in parts}
    shares: Shares = defaultdict(list)
    for name, array in zip(names, arrays, strict=True):
        shares[_owner_in(name, owners)].append(array)
    return shares if shares.keys() == set(parts) else None


def by_kinds(variables: list[Variable], names: list[str], arrays: list[Array]) -> list[Array]:
    """Freezing moves `moving_mean` among the `gamma`s, but keeps each kind in its order."""
    kinds = [re.sub(r"(_\d+)?(:\d+)?$", "", name.rpartition("/")[2]) for name in names]
    if sorted(kinds) != sorted(variable.name for variable in variables):
        return arrays
    queues = defaultdict(list)
    for kind, array in zip(reversed(kinds), reversed(arrays), strict=True):
        queues[kind].append(array)
    return [queues[variable.name].pop() for variable in variables]


def by_order(
    parts: list[Any], variables: list[Variable], arrays: list[Array], writer: Writer
) -> Shares | None:
    """`variables` are in the file's order. In Keras 1, several arrays may stand for one."""
    owners = {variable: part for part in parts for variable in part.weights}
    if not owners.keys() >= set(variables):
        return None
    shares: Shares = {}
    position = 0
    for variable in variables:
        part, count = owners[variable], 1
        if writer.version < (2,) and variable.trainable:
            upcoming = arrays[position : position + 3]
            count = 0 if part in shares else keras2_arrays.stored_count(part, upcoming)
        shares.setdefault(part, []).extend(arrays[position : position + count])
        position += count
    return shares if position == len(arrays) and len(shares) == len(parts) else None
