"""The TensorFlow ops that tf.keras recorded as layers, as configs of `TensorFlowOp`."""

import base64
import inspect
from typing import Any

from kerasish.base import nest
from kerasish.base.errors import FileError
from kerasish.base.types import Config
from kerasish.formats.legacy.entries import is_tensor, op_entry
from kerasish.formats.tensorflow import operations

CLASSES = "TensorFlowOpLayer", "TFOpLambda", "SlicingOpLambda"
_DTYPES = {"float": "float32", "double": "float64", "half": "float16"}


def _attribute(value: Config) -> Any:
    """From the JSON of a protocol buffer, in which integers are text and text is base64."""
    ((kind, content),) = value.items()
    if kind == "list":
        return [_attribute({k: item}) for k, items in content.items() for item in items]
    if kind == "type":
        name = content.removeprefix("DT_").lower()
        return _DTYPES.get(name, name)
    if kind == "s":
        return base64.b64decode(content).decode()
    return int(content) if kind == "i" else content


def _graph_op(config: Config, given: Any) -> tuple[str, list[Any], Config]:
    """A TensorFlowOpLayer's function and arguments. Its constants go between its tensors."""
    op, inputs = config["node_def"]["op"], nest.flatten(given, is_tensor)
    for position, constant in sorted((int(i), x) for i, x in config.get("constants", {}).items()):
        inputs.insert(position, constant)
    if (found := operations.find(function := operations.function_for(op))) is None:
        return op, inputs, {}
    attributes = operations.keywords(op, found, config["node_def"].get("attr", {}))
    args, kwargs = operations.arguments(op, inputs)
    return function, args, kwargs | {key: _attribute(x) for key, x in attributes.items()}


def _is_tagged(value: Any) -> bool:
    """Whether it is a tensor, an array or an ellipsis."""
    return isinstance(value, dict) and "class_name" in value


def upgraded(entry: Config, calls: list[Config]) -> tuple[Config, list[Config]]:
    """The layer keeps all arguments, and is called on a list of just the tensors among them."""
    name, config, (call, *others) = entry["name"], entry["config"], calls
    if entry["class_name"] == "TensorFlowOpLayer":
        function, args, kwargs = _graph_op(config, call["args"][0])
    else:
        function, args, kwargs = config["function"], call["args"], call["kwargs"]
    where = f"The layer {name!r} applies the TensorFlow op {function!r}"
    if (found := operations.find(function, name)) is None:
        raise FileError(
            f"{where}, which kerasish does not know. Write it with kerasish.ops, and pass "
            f"custom_objects={{{function!r}: function}}."
        )
    try:
        kwargs = {key: value for key, value in kwargs.items() if key != "name"}
        bound = inspect.signature(found).bind(*args, **kwargs)
    except TypeError as error:
        raise FileError(f"{where} with arguments that kerasish does not take: {error}.") from None
    if others:
        raise FileError(f"{where} more than once, which tf.keras never recorded.")
    tensors: list[Config] = []

    def plain(value: Any) -> Any:
        if not _is_tagged(value):
            return value
        if not is_tensor(value):
            return "..." if value["class_name"] == "__ellipsis__" else value["config"]["value"]
        tensors.append(value)
        return {"input": len(tensors) - 1}

    arguments = {k: nest.map_leaves(plain, v, _is_tagged) for k, v in bound.arguments.items()}
    upgraded = op_entry(name, function)
    upgraded["config"]["arguments"] = arguments
    return upgraded, [{"args": [tensors if tensors[1:] else tensors[0]], "kwargs": {}}]
