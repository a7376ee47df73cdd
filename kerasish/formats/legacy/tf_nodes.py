"""The TensorFlow ops that tf.keras recorded as layers, as configs of `TensorFlowOp`."""

import base64
import inspect
from typing import Any

from kerasish.base import naming, nest
from kerasish.base.errors import FileError
from kerasish.base.types import Config
from kerasish.formats.legacy.entries import is_tensor, op_entry
from kerasish.formats.tensorflow import functions as tf_functions

CLASSES = "TensorFlowOpLayer", "TFOpLambda", "SlicingOpLambda"
# A graph op has the name of its function in snake case, but for these.
_GRAPH_OPS = {
    "AddV2": "add", "Sub": "subtract", "Mul": "multiply", "RealDiv": "truediv", "Div": "truediv",
    "Neg": "negative", "Inv": "reciprocal", "FloorDiv": "floordiv", "FloorMod": "floormod",
    "DivNoNan": "divide_no_nan", "Mean": "reduce_mean", "Sum": "reduce_sum", "Max": "reduce_max",
    "Min": "reduce_min", "Prod": "reduce_prod", "All": "reduce_all", "Any": "reduce_any",
    "ArgMax": "argmax", "ArgMin": "argmin", "MatMul": "matmul", "BatchMatMul": "matmul",
    "BatchMatMulV2": "matmul", "BatchMatMulV3": "matmul", "ConcatV2": "concat", "Pack": "stack",
    "Unpack": "unstack", "SplitV": "split", "GatherV2": "gather", "PadV2": "pad",
    "ReverseV2": "reverse", "Select": "where", "SelectV2": "where", "TopKV2": "top_k",
    "Relu6": "relu6", "Log1p": "log1p", "Expm1": "expm1", "Atan2": "atan2", "MirrorPad": "pad",
}  # fmt: skip
_ATTRIBUTES = {
    "keep_dims": "keepdims", "DstT": "dtype", "adj_x": "transpose_a", "adj_y": "transpose_b",
}  # fmt: skip
# The parameters that a graph op's inputs go to, where the function has them in another order.
_INPUT_ORDERS = {
    "Split": ("axis", "value"),
    "GatherV2": ("params", "indices", "axis"),
    "PadV2": ("tensor", "paddings", "constant_values"),
}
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
    function = _GRAPH_OPS.get(op, naming.snake_case(op))
    if (found := tf_functions.find(function)) is None:
        return op, inputs, {}
    parameters = inspect.signature(found).parameters
    attributes = config["node_def"].get("attr", {})
    kwargs = {
        _ATTRIBUTES.get(key, key): _attribute(value)
        for key, value in attributes.items()
        if _ATTRIBUTES.get(key, key) in parameters
    }
    if op == "Split":
        kwargs["num_or_size_splits"] = _attribute(attributes["num_split"])
    if op in _INPUT_ORDERS:
        return function, [], kwargs | dict(zip(_INPUT_ORDERS[op], inputs, strict=True))
    if op == "ConcatV2":
        inputs = [inputs[:-1], inputs[-1]]
    return function, [inputs] if op in ("Pack", "AddN", "Einsum") else inputs, kwargs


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
    if (found := tf_functions.find(function, name)) is None:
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
