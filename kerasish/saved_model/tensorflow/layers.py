"""Layers and models that run a SavedModel's graphs."""

from typing import Any, NoReturn

import numpy as np

from kerasish.base import nest
from kerasish.base.errors import FileError, describe, warn
from kerasish.base.types import Nest
from kerasish.formats.tensorflow.objects import LISTINGS
from kerasish.graph.symbol import KerasTensor
from kerasish.layers import Layer
from kerasish.models import Model
from kerasish.saved_model.assets import Asset
from kerasish.saved_model.restored import LoadedHolder, LoadedObject
from kerasish.saved_model.signatures import DEFAULT, Signature
from kerasish.saved_model.tensorflow.files import ObjectFolder, SessionFolder
from kerasish.saved_model.tensorflow.functions import Concrete, Function, is_spec
from kerasish.tensors import batch
from kerasish.tensors.convert import as_array
from kerasish.tracking.variable import Variable
from kerasish.tracking.walk import Holding

_WITH_LOSSES = "call_and_return_all_conditional_losses"
_LEFT_OUT = "keras_api", "optimizer", "signatures"
_CONTAINERS = {f"trackable_{kind}_wrapper": kind for kind in ("list", "tuple", "dict")}


class SavedLayer(LoadedHolder, Layer, built_in=True):
    """Stands for a layer whose class is not here. It trains through the graphs that were saved."""

    _kerasish_runs_trace = _kerasish_takes_text = True
    _kerasish_function: Function | None = None
    _kerasish_gives_losses = False

    def __init__(self, name: str, trainable: bool = True) -> None:
        # The graphs have their own casts, so no policy may add any.
        super().__init__(name=name, autocast=False, dtype="float32", trainable=trainable)
        self.built, self._kerasish_was_trainable = True, trainable

    def _choose(self, args: tuple, training: Any, kwargs: dict) -> tuple[Concrete, list[Any]]:
        """Once frozen, it runs as in inference, so that its statistics stay too."""
        function: Any = self._kerasish_function
        if (
            function.takes_training
            and "training" not in [*function.signature.parameters][: len(args)]
        ):
            is_frozen = self._kerasish_was_trainable and not self.trainable
            kwargs = kwargs | {"training": bool(training) and not is_frozen}
        return function.choose(args, kwargs)

    def call(self, *args: Any, training: bool | None = None, **kwargs: Any) -> Nest:
        concrete, values = self._choose(args, training, kwargs)
        if training and batch.is_divided() and concrete.plan().writes:
            raise ValueError(f"{describe(self)}: its graph would see only this process's rows.")
        outputs = concrete.run(values)
        if self._kerasish_gives_losses:
            outputs, losses = outputs
            self.add_loss(losses)
        return outputs

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Nest:
        if self._kerasish_function is not None:
            named = {name: x for name, x in kwargs.items() if name != "training"}
            outputs = self._choose(args, False, named)[0].structured_outputs
            outputs = outputs[0] if self._kerasish_gives_losses else outputs
            if all(is_spec(x) and x.shape is not None for x in nest.flatten(outputs)):
                return nest.map_leaves(lambda x: KerasTensor(x.shape, x.dtype), outputs)
        return super().compute_output_spec(*args, **kwargs)

    def __getstate__(self) -> NoReturn:
        raise TypeError(
            f"{describe(self)} runs a SavedModel's graph, which would go on using the original's "
            "variables, so it cannot be copied or pickled. Load the folder again."
        )

    def get_config(self) -> NoReturn:
        raise NotImplementedError(
            f"{describe(self)} runs a SavedModel's graph, and has no config. Use save_weights; or "
            "load the model with its class, or a Lambda's function, in custom_objects."
        )


class SavedModel(SavedLayer, Model, built_in=True):
    """A call runs the saved `__call__`, or else the default one of `signatures`."""

    signatures: dict[str, Signature]

    def _default(self) -> Signature:
        if DEFAULT not in self.signatures and len(self.signatures) != 1:
            raise TypeError(
                f"{describe(self)} has no saved `__call__` and no default signature. Call its "
                f"functions, or one of its signatures: {sorted(self.signatures)}."
            )
        return self.signatures.get(DEFAULT, *[*self.signatures.values()][:1])

    def _kerasish_inputs_as_arrays(self, inputs: Nest) -> Nest:
        return inputs if self._kerasish_function else super()._kerasish_inputs_as_arrays(inputs)

    def call(self, *args: Any, training: bool | None = None, **kwargs: Any) -> Nest:
        if (function := self._kerasish_function) is not None:
            is_packed = len(args) == 1 and isinstance(args[0], nest.NESTS)  # As `predict` has them.
            if is_packed and not kwargs and function.needs_several:
                args, kwargs = ((), args[0]) if isinstance(args[0], dict) else (args[0], {})
            return super().call(*args, training=training, **kwargs)
        outputs = self._default()(*args, **kwargs)
        return dict(outputs) if len(outputs) != 1 else next(iter(outputs.values()))

    def predict(self, x: Nest, batch_size: int | None = None, *args: Any, **kwargs: Any) -> Any:
        """As `Model.predict`. If the graph has no free batch axis, it gets `x` whole."""
        function: Any = self._kerasish_function
        saved: Any = function.concrete_functions[0] if function else self._default()
        outputs = saved.structured_outputs
        specs = nest.flatten([saved.inputs, outputs[0] if self._kerasish_gives_losses else outputs])
        sizes = {x.shape[0] if x.shape else 0 for x in specs if is_spec(x)}
        is_stream = not all(hasattr(y, "__array__") or np.isscalar(y) for y in nest.flatten(x))
        if (len(sizes) == 1 and sizes != {0}) or batch_size or is_stream:
            return super().predict(
                x, batch_size or (None if is_stream else sizes.pop()), *args, **kwargs
            )
        return nest.map_leaves(as_array, self(x, training=False))


def _is_function(folder: ObjectFolder, number: int) -> bool:
    return folder.kind(number) in ("function", "bare_concrete_function")


def _held(folder: ObjectFolder, number: int) -> dict[int, str]:
    """The nodes under one, with their paths. Those that it lists as its variables come first."""
    listed = folder.children[number].get("variables")
    order = folder.children[listed].values() if listed is not None else ()
    found = {number: ""}
    for skipped in (*_LEFT_OUT, *LISTINGS), _LEFT_OUT:  # A listing is no path in a checkpoint.
        for parent in (queue := list(found)):
            for name, child in folder.children[parent].items():
                if child not in found and name not in skipped and not _is_function(folder, parent):
                    found[child] = f"{found[parent][-400:]}.{name}".lstrip(".")
                    queue.append(child)
    folder.budget.spend(200 * len(found))
    return {child: found[child] for child in (*order, *found) if child in found}


def has_call(folder: ObjectFolder, number: int) -> bool:
    call = folder.children[number].get("__call__")
    return call is not None and bool(folder.nodes[call].function.concrete_functions)


def bind(layer: SavedLayer, folder: ObjectFolder, number: int) -> dict[int, Any]:
    """Gives the layer the node's variables, call and losses. Returns the former's origins."""
    children, held = folder.children[number], _held(folder, number)
    values = {i: folder.value(i).value for i in held if folder.kind(i) == "variable"}
    variables = {i: x for i, x in values.items() if isinstance(x, Variable)}
    layer._kerasish_saved = tuple(Holding(held[i], x) for i, x in variables.items())
    if "keras_api" in children and "trainable_variables" in children and layer.trainable:
        trained = set(folder.children[children["trainable_variables"]].values())
        for i in variables.keys() - trained:
            variables[i].trainable = False
    if has_call(folder, number):
        layer._kerasish_gives_losses = "keras_api" in children and _WITH_LOSSES in children
        call = children[_WITH_LOSSES if layer._kerasish_gives_losses else "__call__"]
        layer._kerasish_function = function = folder.function(call, layer.name)
        problems = [
            x.problem() for x in function.concrete_functions if not is_training(function, x)
        ]
        if problems and all(problems):
            raise FileError(problems[0])
    if "keras_api" in children and "regularization_losses" in children:
        for loss in folder.children[children["regularization_losses"]].values():
            layer.add_loss(folder.function(loss, "a regularizer"))
    return {id(x): folder.saved[i] for i, x in (variables | {number: layer}).items()}


def is_training(function: Function, concrete: Concrete) -> bool:
    return function.by_name(*concrete.structured_input_signature).get("training") is True


def _new(folder: ObjectFolder, number: int, path: str) -> Any:
    kind = folder.kind(number)
    if _is_function(folder, number):
        return folder.function(number, path)
    if kind in ("variable", "constant", "asset"):
        value = folder.value(number)
        return (
            Asset(value.path) if kind == "asset" else value.value if kind == "variable" else value
        )
    container = _CONTAINERS.get(folder.nodes[number].user_object.identifier)
    return LoadedObject() if container is None else {} if container == "dict" else []


def _add_attributes(model: SavedModel, folder: ObjectFolder) -> None:
    made = {i: _new(folder, i, path) if i else model for i, path in _held(folder, 0).items()}
    for number, owner in made.items():
        parts = {k: made[i] for k, i in folder.children[number].items() if i in made}
        if isinstance(owner, list):
            for key in sorted(parts, key=int):  # What held no state is not in the file.
                folder.budget.spend(8 * (gap := int(key) - len(owner)))
                owner += [None] * gap + [parts[key]]
        elif isinstance(owner, dict):
            owner |= parts
        elif isinstance(owner, LoadedHolder):
            for name, part in parts.items():
                is_call = name == "__call__" and owner is not model
                if is_call or not (
                    hasattr(type(owner), name) or name.startswith(("_kerasish", "__"))
                ):
                    vars(owner).setdefault(name, part)


def model_of(folder: ObjectFolder | SessionFolder, name: str) -> tuple[SavedModel, dict[int, Any]]:
    """Also gives the origins of its variables."""
    model, origins = SavedModel(name), {}
    vars(model)["signatures"] = signatures = folder.signatures()
    if isinstance(folder, SessionFolder):
        model._kerasish_saved = tuple(
            Holding(f"saved.{i}", x) for i, x in enumerate(folder.variables)
        )
    else:
        origins = bind(model, folder, 0)
        _add_attributes(model, folder)
    graphs: dict[str, Any] = {f"signatures[{key!r}]": [x.run] for key, x in signatures.items()}
    for key, x in vars(model).items():
        if isinstance(x, Function) and not key.startswith("_") and key != _WITH_LOSSES:
            graphs[key] = x.concrete_functions
    problems = {key: [x.problem() for x in traces] for key, traces in graphs.items()}
    broken = {key: found[0] for key, found in problems.items() if found and all(found)}
    if broken and (len(broken) == len(graphs) or f"signatures[{DEFAULT!r}]" in broken):
        raise FileError(broken.get(f"signatures[{DEFAULT!r}]", [*broken.values()][0]))
    if broken:
        warn(f"Calls of {', '.join(broken)} will fail. {[*broken.values()][0]}")
    return model, origins
