"""The operations of TensorFlow's graphs, by name.

Most are one of its `functions`. Any other is declared with `@operation`, and takes its inputs by
position and its attributes by keyword.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kerasish.base import naming, registry, text
from kerasish.base.types import Config
from kerasish.formats.tensorflow import functions
from kerasish.tensors.convert import as_array, as_tensor

Compute = Callable[..., Any]

DECLARED: dict[str, Compute] = {}
# A function's body names the outputs of an operation. Only these have more than one name.
OUTPUTS = {"TopKV2": ["values", "indices"]}
# Their functions have the same names in snake case, and take the inputs in the same order.
_SAME = """Abs Acos Acosh Add AddN Asin Asinh Atan Atanh BiasAdd BroadcastTo Cast Ceil ClipByValue
Cos Cosh Cumprod Cumsum DepthToSpace Einsum Elu Equal Erf Exp ExpandDims Fill
Floor GatherNd Greater GreaterEqual IsFinite IsInf IsNan LeakyRelu Less LessEqual Log
LogSoftmax LogicalAnd LogicalNot LogicalOr Maximum Minimum NotEqual OnesLike Pad Pow Range
Reciprocal Relu Reshape ResizeBilinear ResizeNearestNeighbor Roll Round Rsqrt ScatterNd Selu Shape
Sigmoid Sign Sin Sinh Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Square
SquaredDifference Squeeze StridedSlice Tan Tanh Tile Transpose ZerosLike"""
_FUNCTIONS = {op: naming.snake_case(op) for op in _SAME.split()} | {
    "AddV2": "add", "Sub": "subtract", "Mul": "multiply", "RealDiv": "truediv", "Neg": "negative",
    "Inv": "reciprocal", "FloorDiv": "floordiv", "FloorMod": "floormod", "Rint": "round",
    "DivNoNan": "divide_no_nan", "Mean": "reduce_mean", "Sum": "reduce_sum", "Max": "reduce_max",
    "Min": "reduce_min", "Prod": "reduce_prod", "All": "reduce_all", "Any": "reduce_any",
    "ArgMax": "argmax", "ArgMin": "argmin", "MatMul": "matmul", "BatchMatMul": "matmul",
    "BatchMatMulV2": "matmul", "BatchMatMulV3": "matmul", "ConcatV2": "concat", "Pack": "stack",
    "Unpack": "unstack", "SplitV": "split", "Gather": "gather", "GatherV2": "gather",
    "PadV2": "pad", "MirrorPad": "pad", "ReverseV2": "reverse", "SelectV2": "where",
    "TopKV2": "top_k", "Relu6": "relu6", "Log1p": "log1p", "Expm1": "expm1", "Atan2": "atan2",
    "MatrixBandPart": "linalg.band_part", "TensorScatterUpdate": "tensor_scatter_nd_update",
    "TensorScatterAdd": "tensor_scatter_nd_add", "StopGradient": "stop_gradient",
    "Digamma": "math.digamma", "Erfc": "math.erfc", "Erfinv": "math.erfinv",
    "Lgamma": "math.lgamma", "UnsortedSegmentSum": "math.unsorted_segment_sum",
    "ExtractImagePatches": "image.extract_patches", "CropAndResize": "image.crop_and_resize",
    "MatrixInverse": "linalg.inv", "LowerBound": "searchsorted", "Cholesky": "linalg.cholesky",
    "MatrixDeterminant": "linalg.det", "MatrixSolve": "linalg.solve",
}  # fmt: skip
_ATTRIBUTES = {
    "keep_dims": "keepdims", "DstT": "dtype", "Tidx": "dtype", "adj_x": "transpose_a",
    "adj_y": "transpose_b", "num_split": "num_or_size_splits", "ksizes": "sizes",
}  # fmt: skip
# The parameters that an operation's inputs go to, where the function has them in another order.
_INPUT_ORDERS = {
    "Split": ("axis", "value"),
    "GatherV2": ("params", "indices", "axis"),
    "PadV2": ("tensor", "paddings", "constant_values"),
}
# These only compare, count or move items, and so work on strings through ids.
_READ_ITEMS = "Equal", "NotEqual", "Shape", "Size"
_MOVE_ITEMS = """BroadcastTo ConcatV2 ExpandDims Fill Gather GatherNd GatherV2 Pack PadV2 Reshape
ReverseV2 Select SelectV2 Slice Split SplitV Squeeze StridedSlice Tile Transpose Unpack"""


def operation(names: str, outputs: str = "") -> Callable[[Compute], Compute]:
    def declare(compute: Compute) -> Compute:
        DECLARED.update(dict.fromkeys(names.split(), compute))
        OUTPUTS.update(dict.fromkeys(names.split() if outputs else (), outputs.split()))
        return compute

    return declare


def function_for(op: str) -> str:
    """The name under which `find` has it, if it does."""
    return op if op in DECLARED else _FUNCTIONS.get(op, naming.snake_case(op))


def find(name: str, layer_name: str = "") -> Compute | None:
    """A function or a declared operation. The user's for this layer comes first."""
    return functions.find(name, layer_name) or DECLARED.get(name)


def keywords(op: str, compute: Compute, attributes: Config) -> Config:
    """Those of the attributes that `compute` takes."""
    renamed = _ATTRIBUTES if op not in DECLARED else {}
    taken = functions.signature(compute).parameters.keys() - {"num_or_size_splits"}
    taken |= {"num_or_size_splits"} if op == "Split" else set()
    return {renamed.get(k, k): x for k, x in attributes.items() if renamed.get(k, k) in taken}


def arguments(op: str, inputs: list[Any]) -> tuple[list[Any], Config]:
    if op in _INPUT_ORDERS:
        return [], dict(zip(_INPUT_ORDERS[op], inputs, strict=True))
    if op == "ConcatV2":
        return [inputs[:-1], inputs[-1]], {}
    return [inputs] if op in ("Pack", "AddN", "Einsum") else inputs, {}


def _through_ids(compute: Compute, gives_items: bool, *inputs: Any) -> Any:
    if not any(map(text.is_text, inputs)):
        return compute(*inputs)
    ids: dict[bytes, int] = {}

    def encoded(x: Any) -> Any:
        found = [ids.setdefault(item, len(ids)) for item in x.flat]
        return as_tensor(np.array(found, "int64").reshape(x.shape))

    def decoded(x: Any) -> np.ndarray:
        return np.array(list(ids), object)[as_array(x).ravel()].reshape(tuple(x.shape))

    result = compute(*(encoded(x) if text.is_text(x) else x for x in inputs))
    if not gives_items:
        return result
    return [*map(decoded, result)] if isinstance(result, list) else decoded(result)


def bound(op: str, attributes: Config) -> Compute | None:
    """A function of the operation's inputs, or None if it is unknown."""
    is_known = op in DECLARED or op in _FUNCTIONS
    found = find(function_for(op)) if is_known else registry.custom_objects().get(op)
    if found is None:
        return None
    fixed = keywords(op, found, attributes)

    def compute(*inputs: Any) -> Any:
        args, kwargs = arguments(op, list(inputs))
        return found(*args, **kwargs, **fixed)

    if op in _READ_ITEMS or op in _MOVE_ITEMS.split():
        return functools.partial(_through_ids, compute, op not in _READ_ITEMS)
    return compute
