"""`KerasFileEditor`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kerasish.base import checks
from kerasish.base.atomic import name_of
from kerasish.base.types import Config, PathLike
from kerasish.formats import archive, hdf5, keras3_weights


def _nested(arrays: Config) -> Config:
    root: Config = {}
    for key, array in arrays.items():
        group, _, name = key.rpartition("/")
        inner = root
        for step in group.split("/")[:-1]:
            inner = inner.setdefault(step, {})
        inner[name] = array
    return root


def _items(objects: Config, prefix: str = "") -> Iterator[tuple[str, Config, str]]:
    """Each object and weight at any depth: its owner's path, its owner, and its name."""
    for name, value in objects.items():
        yield prefix, objects, name
        yield from _items(value, f"{prefix}{name}/") if isinstance(value, dict) else ()


def _differences(file: Config, model: Config, prefix: str = "") -> Iterator[str | None]:
    """A sentence for each, and None for each weight that fits."""
    for name in file | model:
        a, b, path = file.get(name), model.get(name), prefix + name
        if a is None or b is None:
            yield f"{path}: only in the {'model' if a is None else 'file'}"
        elif isinstance(a, dict) and isinstance(b, dict):
            yield from _differences(a, b, f"{path}/")
        else:
            fits = np.shape(a) == np.shape(b)
            yield None if fits else f"{path}: {np.shape(a)} in the file, {np.shape(b)} in the model"


class KerasFileEditor:
    """Opens the weights of a `.keras` or a `.weights.h5`, to make them fit a changed model.

    An object is named by its path, such as "layers/dense_1", or by its last name if that is unique.

    Args:
        filepath: The file. Its weights are read into memory, and only `save` writes anything.

    Attributes:
        weights_dict: The objects as nested dicts, with each one's arrays under "0", "1" and so on.

    >>> Sequential([Input((4,)), layers.Dense(2)]).save_weights("model.weights.h5")
    >>> editor = kerasish.saving.KerasFileEditor("model.weights.h5")
    >>> editor.weights_dict["layers"]["dense"]["0"].shape
    (4, 2)
    """

    def __init__(self, filepath: PathLike) -> None:
        self.filepath = filepath
        with archive.weights_in(filepath) as reader:
            found = {k: x for k, x in reader.tree.arrays.items() if k.split("/")[-2:-1] == ["vars"]}
            if not any(key.rpartition("/")[2] == "vars" for key in reader.tree.groups):
                expected = "a .keras or a .weights.h5, which have Keras 3's layout"
                raise checks.refuse("KerasFileEditor", "filepath", name_of(filepath), expected)
            reader.check_size(list(found.values()))
            self.weights_dict = _nested({key: reader.read(array) for key, array in found.items()})

    def summary(self) -> None:
        """Prints each object, and each weight's shape and dtype."""
        for prefix, owner, name in _items(self.weights_dict):
            x = owner[name]
            facts = "" if isinstance(x, dict) else f": {np.shape(x)} {np.asarray(x).dtype}"
            print(f"{'  ' * prefix.count('/')}{name}{facts}")

    def compare(self, reference_model: Any) -> Config:
        """Prints what does not fit. Returns "status", "error_count" and "match_count"."""
        arrays = keras3_weights.to_tree(reference_model).arrays
        ours = {
            key: x for key, x in self.weights_dict.items() if key not in ("optimizer", "metrics")
        }
        found = list(_differences(ours, _nested(arrays)))
        errors = list(filter(None, found))
        print(
            *errors, f"{len(found) - len(errors)} weights fit, with {len(errors)} errors.", sep="\n"
        )
        status = "error" if errors else "success"
        return {"status": status, "error_count": len(errors), "match_count": found.count(None)}

    def _find(self, wanted: str) -> tuple[Config, str]:
        objects = [x for x in _items(self.weights_dict) if isinstance(x[1][x[2]], dict)]
        found = [x for x in objects if x[0] + x[2] == wanted] or [
            x for x in objects if x[2] == wanted
        ]
        if len(found) != 1:
            paths = [prefix + name for prefix, _, name in found or objects]
            raise checks.refuse(self, "object_name", wanted, f"one of {paths!s:.400}")
        return found[0][1:]

    def _object(self, wanted: str) -> Config:
        owner, name = self._find(wanted)
        return owner[name]

    def rename_object(self, object_name: str, new_name: str) -> None:
        """`new_name` is a last name, which the object's owner does not have yet."""
        owner, name = self._find(object_name)
        if "/" in new_name or new_name in owner:
            raise checks.refuse(self, "new_name", new_name, "an unused name without a '/'")
        owner[new_name] = owner.pop(name)

    def delete_object(self, object_name: str) -> None:
        """With all that is in it."""
        owner, name = self._find(object_name)
        del owner[name]

    def add_object(self, object_path: str, weights: Config) -> None:
        """`weights` is such as `{"0": kernel, "1": bias}`."""
        parent, _, name = object_path.rpartition("/")
        (self._object(parent) if parent else self.weights_dict)[name] = dict(weights)

    def add_weights(self, object_name: str, weights: Config) -> None:
        """They replace any that have their names."""
        self._object(object_name).update(weights)

    def delete_weight(self, object_name: str, weight_name: str) -> None:
        """`weight_name` is such as "0"."""
        weights = self._object(object_name)
        del weights[checks.choice(self, "weight_name", weight_name, list(weights))]

    def save(self, filepath: PathLike) -> None:
        """Writes a `.weights.h5` as Keras does: with no vocabularies, and matched by position."""
        if not name_of(filepath).endswith(".weights.h5"):
            raise checks.refuse(self, "filepath", filepath, "a name that ends in '.weights.h5'")
        tree = hdf5.Tree({"": {}, "vars": {"name": ""}}, is_marked=False)
        for prefix, owner, name in _items(self.weights_dict):
            if not isinstance(owner[name], dict):
                tree.add(f"{prefix}vars/{name}", np.asarray(owner[name]))
        hdf5.write(filepath, tree)

    resave_weights = save
