"""Pairs a file's arrays with a model's variables, and lists what does not pair."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from kerasish.base import dtypes
from kerasish.base.types import Config
from kerasish.formats.hdf5 import Array
from kerasish.tracking.variable import Variable

PATH = "kerasish_path"
_POSITION = re.compile(r"(?:^|(?<=\.))layers\.(\d+)(?=\.)")


@dataclass
class Match:
    pairs: dict[Variable, Array] = field(default_factory=dict)
    adapted: dict[Any, Config] = field(default_factory=dict)  # Layers, with the file's state.
    own: dict[Any, Any] = field(default_factory=dict)  # See `own_state.Saved`.
    merged: list[Any] = field(default_factory=list)  # Each LoRA whose base gets merged values.
    misshapen: list[str] = field(default_factory=list)
    unpaired: list[str] = field(default_factory=list)

    def pair(self, label: str, variable: Variable, array: Array) -> None:
        if array.dtype == "int8" and variable.dtype in dtypes.FLOATS and len(array.shape) > 1:
            self.misshapen.append(f"{label}: the file has it quantized. Call quantize first")
        elif array.shape != variable.shape:
            self.misshapen.append(
                f"{label}: the file has shape {array.shape}, the model {variable.shape}"
            )
        elif array.dtype.kind not in ("biuf" if variable.dtype in dtypes.FLOATS else "biu"):
            self.misshapen.append(
                f"{label}: the file has dtype {array.dtype}, the model {variable.dtype}"
            )
        else:
            self.pairs.setdefault(variable, array)

    def missing(self, label: str, variable: Variable) -> None:
        if variable.lora_role != "factor":  # Those are left to `lora_state`.
            self.unpaired.append(f"{label} {variable.shape}: missing from the file")

    def surplus(self, label: str, array: Array) -> None:
        self.unpaired.append(f"{label} {array.shape}: in the file, but not in the model")

    def pair_in_order(self, label: str, variables: list[Variable], arrays: list[Array]) -> None:
        """One layer's variables, where the file gives only their order."""
        if len(variables) != len(arrays):
            self.misshapen.append(
                f"{label}: the file has {len(arrays)} arrays {[a.shape for a in arrays]}, "
                f"the model {len(variables)} {[v.shape for v in variables]}"
            )
            return
        for variable, array in zip(variables, arrays, strict=True):
            self.pair(f"{variable.path} at {array.key}", variable, array)

    def pair_by_path(self, variables: Mapping[str, Variable], arrays: Mapping[str, Array]) -> None:
        in_file = dict(zip(ranked(arrays), arrays.items(), strict=True))
        for key, (path, variable) in zip(ranked(variables), variables.items(), strict=True):
            if key in in_file:
                self.pair(f"{path} ({variable.path})", variable, in_file.pop(key)[1])
            else:
                self.missing(f"{path} ({variable.path})", variable)
        for path, array in in_file.values():
            self.surplus(path, array)

    @property
    def problems(self) -> list[str]:
        return self.misshapen + self.unpaired


def ranked(paths: Iterable[str]) -> list[str]:
    """Counts a graph's positions among the layers that have weights, so that a Dropout or an
    InputLayer more or less makes no difference.
    """
    paths = list(paths)
    positions = defaultdict(set)
    for path in paths:
        for found in _POSITION.finditer(path):
            positions[path[: found.start()]].add(int(found[1]))
    ranks = {owner: {n: i for i, n in enumerate(sorted(ns))} for owner, ns in positions.items()}

    def rank(found: re.Match[str]) -> str:
        return f"layers.{ranks[found.string[: found.start()]][int(found[1])]}"

    return [_POSITION.sub(rank, path) for path in paths]
