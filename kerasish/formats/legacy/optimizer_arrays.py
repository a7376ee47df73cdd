"""`optimizer_weights`: counters, then an optimizer's slots in the order of the Keras that
wrote it.
"""

from typing import Any

import numpy as np

from kerasish.formats import keras2_order, keras2_weights
from kerasish.formats.hdf5 import Array, Reader, Tree
from kerasish.formats.keras2_arrays import Converted
from kerasish.formats.keras_versions import Writer
from kerasish.optimizers.loss_scale import unwrapped
from kerasish.tracking.variable import Variable

GROUP = "optimizer_weights"
Places = list[tuple[str, Variable]]


def _orders(model: Any, stored: dict[Variable, Array], writer: Writer) -> list[list[Variable]]:
    """The orders that the trainable weights may have had. Early versions sorted them by name."""
    trained = model.trainable_weights
    if writer.version >= (3,):
        return [[v for v in model.weights if v in set(trained)]]
    trained = keras2_order.trainable_weights(model)
    if writer.version >= (2, 0, 9) or writer.on_theano:
        return [trained]
    return [sorted(trained, key=lambda v: stored[v].key.split("/", 2)[-1]), trained]


def _places(optimizer: Any, weights: list[Variable], interleaved: bool) -> Places:
    """Before 2.11, all of one slot came before any of the next."""
    if interleaved:
        return optimizer._layout(weights)
    return [(name, v) for group in optimizer._slot_groups() for name in group for v in weights]


def _fits(optimizer: Any, places: Places, arrays: list[Array], count: int) -> bool:
    """Slots that an option would have used may follow, as zeros."""
    shapes = [tuple(optimizer._slot_shape(*place)) for place in places]
    is_whole = count and len(arrays) % count == 0 or len(arrays) == len(places)
    return bool(is_whole) and shapes == [array.shape for array in arrays[: len(places)]]


def _restore_loss_scale(scaler: Any, reader: Reader, arrays: list[Array]) -> list[Array]:
    """Returns the arrays that are the inner optimizer's."""
    rest = []
    for array in arrays:
        *folders, name = array.key.removesuffix(":0").split("/")
        if name in ("dynamic_scale", "current_loss_scale"):
            scaler.dynamic_scale.assign(reader.read(array))
        elif name in ("step_counter", "good_steps"):
            scaler.step_counter.assign(reader.read(array))
        elif not folders[-1].startswith("loss_scale_optimizer"):
            rest.append(array)
    return rest


def restore(model: Any, reader: Reader, root: str, interleaved: bool) -> str | None:
    """Gives the compiled model's optimizer the file's state, or says why it cannot."""
    optimizer, arrays = unwrapped(model.optimizer), keras2_weights.arrays_in(reader.tree, GROUP)
    if optimizer is not model.optimizer:
        arrays = _restore_loss_scale(model.optimizer, reader, arrays)
    if not arrays:
        return None
    stored = keras2_weights.match(model, reader.tree, root, by_name=False).pairs
    if not stored.keys() >= set(model.trainable_weights) or not optimizer._takes_new_variables:
        return "its order is not known"
    if any(isinstance(array, Converted) for array in stored.values()):
        return "it is for weights in an older layout"
    scalars = next((i for i, array in enumerate(arrays) if array.shape), len(arrays))
    for weights in _orders(model, stored, keras2_weights.writer_of(reader.tree, root)):
        places = _places(optimizer, weights, interleaved)
        for count in range(min(scalars, 3), -1, -1):
            if len(arrays) == count or _fits(optimizer, places, arrays[count:], len(weights)):
                values = [reader.read(array) for array in arrays[: count + len(places)]]
                _assign(optimizer, weights, arrays[:count], places, values)
                return None
    return "it does not fit the weights that are trainable"


def _assign(
    optimizer: Any, weights: list[Variable], counters: list[Array], places: Places, values: list
) -> None:
    optimizer.build(weights)
    for position, (array, value) in enumerate(zip(counters, values, strict=False)):
        if position == 0:
            optimizer._calls.assign(int(value))
        elif "learning_rate" not in array.key and optimizer._kerasish_added:
            optimizer._kerasish_added[0].assign(value)  # Nadam's product of momentums.
    for place, value in zip(places, values[len(counters) :], strict=False):
        optimizer._slot(*place).assign(np.asarray(value))


def point_to_ours(tree: Tree, model: Any) -> None:
    """Lists, for tf.keras, the arrays that the tree already has for our optimizer."""
    optimizer, trained = unwrapped(model.optimizer), keras2_order.trainable_weights(model)
    keys = {id(array.values): f"/{key}" for key, array in tree.arrays.items()}
    if not optimizer.built or optimizer._kerasish_index.keys() != set(trained):
        return
    if type(optimizer).__name__ in ("Adam", "AdamW", "Adamax", "SGD", "RMSprop", "Adagrad", "Lion"):
        state = [
            optimizer._calls,
            *(optimizer._slot(*place) for place in optimizer._layout(trained)),
        ]
        if state[1:] and not optimizer.use_ema and keys.keys() >= set(map(id, state)):
            tree.groups[GROUP] = {"weight_names": [keys[id(variable)] for variable in state]}
