"""LoRA in a weights file.

A kernel's usual place has it merged, for Keras and for models without LoRA. The base and the
factors are kept apart as well, so that a model with the same LoRA goes on exactly.
"""

import json
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base.errors import describe
from kerasish.formats.hdf5 import Tree
from kerasish.formats.matching import PATH, Match
from kerasish.layers.adaptable import shares_kernel
from kerasish.layers.layer import layers_in
from kerasish.tracking.trackable import weights_by_path

KEY = "kerasish_lora"


def _adapters(model: Any) -> list[Any]:
    return [x._kerasish_lora for x in layers_in(model) if x._kerasish_lora is not None]


class _Merged:
    """Computed as it is written, so that only one layer's is in memory."""

    def __init__(self, lora: Any, place: int) -> None:
        self.lora, self.place, variable = lora, place, lora.frozen[place]
        self.shape, self.dtype = variable.shape, variable.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return kernels.to_numpy(kernels.cast(self.lora.merged()[self.place], self.dtype))


def add_to(tree: Tree, model: Any) -> None:
    """To a tree that has the bases, in either layout."""
    if not (adapters := _adapters(model)):
        return
    paths = {variable: path for path, variable in weights_by_path(model)}
    is_shared = shares_kernel(model)
    for i, lora in enumerate(adapters):
        if is_shared(lora.layer):
            raise ValueError(
                f"{describe(lora.layer)} has LoRA on a variable that another layer holds too, and "
                "a file has one value for both. Share the layer itself, or use a Checkpoint."
            )
        keys = [f"{KEY}/{i}/{n}" for n in range(len(lora.frozen) + 2)]
        places = {paths[variable]: n for n, variable in enumerate(lora.frozen)}
        for array in tree.arrays.values():
            if (place := places.get(array.attributes.get(PATH, ""))) is not None:
                array.values = _Merged(lora, place)
                array.attributes[KEY] = json.dumps([lora.scale, keys])
        for key, variable in zip(keys, lora.frozen + lora.factors, strict=True):
            named = {PATH: paths[variable]} if variable.lora_role == "factor" else {}
            tree.add(key, variable, **named)  # An optimizer's state goes by these paths.


def match(result: Match, model: Any, tree: Tree) -> None:
    """Once the bases are paired with their merged values."""
    for lora in _adapters(model):
        if (merged := result.pairs.get(lora.frozen[0])) is not None:
            scale, keys = json.loads(merged.attributes.get(KEY, "[null, []]"))
            exact, arrays = Match(), [tree.arrays[key] for key in keys if key in tree.arrays]
            exact.pair_in_order(KEY, lora.frozen + lora.factors, arrays)
            if scale == lora.scale and not exact.problems:
                result.pairs |= exact.pairs
            else:
                result.merged.append(lora)
