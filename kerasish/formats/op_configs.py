"""Ops on symbolic tensors, as Keras 3's graph configs have them.

Keras makes an object for each use of an op. Its tensors are the arguments of a call, and its other
arguments are its config. A use that Keras has no class for is written as `kerasish>Op`.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from kerasish import activations, losses, metrics, ops, random
from kerasish.base import registry, signatures
from kerasish.base.types import Config
from kerasish.graph import boundary
from kerasish.graph.op import mask_of
from kerasish.graph.symbol import symbols_in
from kerasish.ops.defined import operators

Function = Callable[..., Any]

_CLASSES = {
    "ops.numpy": """Absolute Add All AllClose Angle Any Append Arccos Arccosh Arcsin Arcsinh Arctan
        Arctan2 Arctanh Argmax Argmin Argpartition Argsort Array ArraySplit Average Bincount
        BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BroadcastTo Cbrt Ceil Clip ColumnStack
        Concatenate Conjugate Copy Copysign Corrcoef Correlate Cos Cosh CountNonzero Cov Cross
        Cumprod Cumsum Deg2rad Diag Diagflat Diagonal Diff Digitize Divide DivideNoNan Dot Dsplit
        Dstack Einsum EmptyLike Equal Exp Exp2 ExpandDims Expm1 Fabs Flip Fliplr Flipud FloatPower
        Floor FloorDivide Fmax Fmin Fmod Full FullLike Gcd GetItem Greater GreaterEqual Heaviside
        Histogram Hsplit Hstack Hypot I0 Imag Inner IsIn Isclose Isfinite Isinf Isnan Isneginf
        Isposinf Isreal Kron Lcm Ldexp LeftShift Less LessEqual Log Log10 Log1p Log2 Logaddexp
        Logaddexp2 LogicalAnd LogicalNot LogicalOr LogicalXor Matmul Max Maximum Mean Median
        Meshgrid Min Minimum Mod Moveaxis Multiply NanToNum Nanargmax Nanargmin Nancumprod Nancumsum
        Nanmax Nanmean Nanmedian Nanmin Nanpercentile Nanprod Nanquantile Nanstd Nansum Nanvar
        Negative Nextafter Nonzero NotEqual OnesLike Outer Pad Percentile Power Prod Ptp Quantile
        Rad2deg Ravel Real Reciprocal Repeat Reshape RightShift Roll Rot90 Round SearchSorted Select
        Sign Signbit Sin Sinc Sinh Slogdet Sort Split Sqrt Square Squeeze Stack Std Subtract Sum
        Swapaxes Take TakeAlongAxis Tan Tanh Tensordot Tile Trace Transpose Trapezoid Tril Triu
        Trunc Unique UnravelIndex Vander Var Vdot View Vsplit Vstack Where ZerosLike""",
    "ops.nn": """AdaptiveAveragePool AdaptiveMaxPool AveragePool BatchNorm BinaryCrossentropy
        CTCDecode CTCLoss CategoricalCrossentropy Celu Conv ConvTranspose DepthToSpace DepthwiseConv
        DotProductAttention Elu Fold Gelu Glu HardShrink HardSigmoid HardSilu HardTanh LayerNorm
        LeakyRelu LogSigmoid LogSoftmax MaxPool Moments MultiHot Normalize OneHot PSNR Polar RMSNorm
        Relu Relu6 Selu SeparableConv Sigmoid Silu SoftShrink Softmax Softplus Softsign SpaceToDepth
        SparseCategoricalCrossentropy SparsePlus SparseSigmoid Sparsemax Squareplus TanhShrink
        Threshold Unfold""",
    "ops.math": """CDist Erf Erfc Erfinv ExtractSequences FFT FFT2 Gammainc IFFT2 IRFFT ISTFT InTopK
        Lgamma Logdet Logsumexp RFFT Rsqrt STFT SegmentMax SegmentMin SegmentProd SegmentSum TopK
        ViewAsComplex ViewAsReal""",
    "ops.einops": "Rearrange",
    "ops.core": """Cast ConvertToTensor SaturateCast Scatter ScatterUpdate Slice SliceUpdate
        StopGradient Unstack""",
    "ops.image": """AffineTransform CropImages ElasticTransform ExtractPatches GaussianBlur HSVToRGB
        MapCoordinates PadImages PerspectiveTransform RGBToGrayscale RGBToHSV ReconstructPatches
        Resize SSIM ScaleAndTranslate SobelEdges""",
    "ops.linalg": """Cholesky CholeskyInverse Det Eig Eigh Inv Lstsq LuFactor MatrixPower MatrixRank
        Norm Pinv Qr SVD Solve SolveTriangular""",
    "activations.activations": "Mish ReLU",
}
# Classes that are not named as their function is.
_RENAMED = {
    "BatchNorm": "ops.batch_normalization",
    "LayerNorm": "ops.layer_normalization",
    "RMSNorm": "ops.rms_normalization",
    "ReLU": "activations.relu",
}
_ALSO = {
    "activations.exponential": "Exp",
    "activations.gelu": "Gelu",
    "activations.softmax": "Softmax",
}
# The arguments of the call, in Keras's order, where they are not just the first, or a pair.
_CALLED_WITH = {
    "AffineTransform": "images transform",
    "Average": "x weights",
    "BatchNorm": "x mean variance offset scale",
    "BinaryCrossentropy": "target output",
    "CTCDecode": "inputs sequence_lengths",
    "CTCLoss": "target output target_length output_length",
    "CategoricalCrossentropy": "target output",
    "Conv": "inputs kernel",
    "ConvTranspose": "inputs kernel",
    "DepthwiseConv": "inputs kernel",
    "Digitize": "x bins",
    "DotProductAttention": "query key value bias mask scale",
    "Einsum": "operands",
    "Full": "fill_value",
    "FullLike": "x fill_value",
    "GetItem": "x key",
    "InTopK": "targets predictions",
    "Isclose": "x1 x2 rtol atol",
    "LayerNorm": "x gamma beta",
    "MapCoordinates": "inputs coordinates",
    "Nanpercentile": "x q",
    "Nanquantile": "x q",
    "Pad": "x constant_values",
    "Percentile": "x q",
    "PerspectiveTransform": "images start_points end_points",
    "Polar": "abs_ angle",
    "Quantile": "x q",
    "RMSNorm": "x scale",
    "SSIM": "image1 image2",
    "ScaleAndTranslate": "images output_shape scale translation",
    "Rearrange": "tensor pattern axes_lengths",
    "Scatter": "indices values",
    "ScatterUpdate": "inputs indices updates",
    "SearchSorted": "sorted_sequence values",
    "SegmentMax": "data segment_ids",
    "SegmentMin": "data segment_ids",
    "SegmentProd": "data segment_ids",
    "SegmentSum": "data segment_ids",
    "Select": "condlist choicelist default",
    "SeparableConv": "inputs depthwise_kernel pointwise_kernel",
    "Slice": "inputs start_indices",
    "SliceUpdate": "inputs start_indices updates",
    "SparseCategoricalCrossentropy": "target output",
    "Take": "x indices",
    "TakeAlongAxis": "x indices",
    "Where": "condition x1 x2",
}
_OURS = {"module": "kerasish.ops", "class_name": "Op", "registered_name": "kerasish>Op"}
_signature = functools.cache(signatures.signature)


@functools.cache
def _functions() -> dict[str, Function]:
    """Every op by its public name. A file can name no other function."""
    return {
        f"{module.__name__.removeprefix('kerasish.')}.{name}": member
        for module in (ops, ops.image, ops.linalg, activations, losses, metrics, random)
        for name, member in inspect.getmembers(module)
        if boundary.is_op(member) and member is not activations.linear and not name.startswith("_")
    } | {"mask_of": mask_of}


@functools.cache
def _by_squeezed_name() -> dict[str, Function]:
    items = reversed(_functions().items())
    return {path.rpartition(".")[2].replace("_", ""): function for path, function in items}


def _function_of(class_name: str) -> Function | None:
    if class_name in _RENAMED:
        return _functions()[_RENAMED[class_name]]
    return _by_squeezed_name().get(class_name.lower())


@functools.cache
def _keras_classes() -> dict[Any, tuple[str, str]]:
    """Each function's class, and the module of that."""
    modules = {name: module for module, names in _CLASSES.items() for name in names.split()}
    names = {_function_of(name): name for name in modules}
    names |= {_functions()[path]: name for path, name in _ALSO.items()}
    return {function: (name, f"keras.src.{modules[name]}") for function, name in names.items()}


def _called_with(class_name: str, function: Function) -> list[str]:
    names = list(_signature(function).parameters)
    default = names[: 2 if names[:2] in (["x1", "x2"], ["x", "y"], ["a", "b"]) else 1]
    return _CALLED_WITH[class_name].split() if class_name in _CALLED_WITH else default


def _is_variadic(function: Function, name: str) -> bool:
    return _signature(function).parameters[name].kind is inspect.Parameter.VAR_POSITIONAL


def _as_keras_has_it(function: Function, args: tuple, kwargs: Config) -> tuple | None:
    if function not in _keras_classes():
        return None
    class_name, module = _keras_classes()[function]
    bound = _signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    settings = dict(bound.arguments)
    tensors: list[Any] = []
    for name in _called_with(class_name, function):
        tensors += settings.pop(name) if _is_variadic(function, name) else [settings.pop(name)]
    keywords = tensors.pop() if class_name == "Rearrange" else {}
    if settings.pop("bias", None) is not None or symbols_in(settings):
        return None
    if class_name == "GetItem":  # Keras reads a list as a tuple, and takes no other array or None.
        key = tensors[1] = tensors[1] if isinstance(tensors[1], tuple) else (tensors[1],)
        if not all(item is None or item is ... or type(item) in (int, slice) for item in key):
            return None
    header = {"module": module, "class_name": class_name, "registered_name": class_name}
    return header | {"config": registry.serialize(settings)}, tuple(tensors), keywords


def describe(function: Function, args: tuple, kwargs: Config) -> tuple[Config, tuple, Config]:
    """The entry for one use of an op, and the arguments that go into its node."""
    if (described := _as_keras_has_it(function, args, kwargs)) is not None:
        return described
    if operators.get(function.__name__) is function:
        return _OURS | {"config": {"defined": function.__name__}}, args, kwargs
    if path := registry.tensorflow_path(function):
        return _OURS | {"config": {"tensorflow": path}}, args, kwargs
    path = next((path for path, known in _functions().items() if known is function), None)
    if path is None:
        raise ValueError(
            f"The graph applies {function.__name__} to a symbolic tensor, which no file can "
            "describe. Call it inside a layer, or use the latest ops.define_op of that name."
        )
    if function is ops.get_item and isinstance(args[-1], tuple):
        args = (*args[:-1], {"class_name": "__tuple__", "config": {"value": args[-1]}})
    return _OURS | {"config": {"function": path}}, args, kwargs


def is_op(entry: Config) -> bool:
    module = str(entry.get("module"))
    return module == _OURS["module"] or (
        entry["class_name"] != "function"
        and module.startswith(("keras.src.ops", "keras.ops", "keras.src.activations"))
    )


def find(entry: Config) -> Function | None:
    if entry["module"] == _OURS["module"]:
        if "tensorflow" in entry["config"]:
            from kerasish.formats.tensorflow import functions as tf_functions  # Seldom needed.

            return tf_functions.offered(str(entry["config"]["tensorflow"]))
        if (name := entry["config"].get("defined")) is None:
            return _functions().get(entry["config"].get("function"))
        if name not in operators:
            raise ValueError(
                f"The model uses the operator {name!r}. Call ops.define_op for it before loading."
            )
        return operators[name]
    return _function_of(entry["class_name"])


def apply(entry: Config, args: list, kwargs: Config) -> Any:
    """The inverse of `describe`: calls the op."""
    function, class_name = find(entry), entry["class_name"]
    if function is None:
        raise ValueError(f"Unknown op {class_name!r}.")
    if entry["module"] == _OURS["module"]:
        return function(*args, **kwargs)
    settings = registry.revive({k: v for k, v in entry["config"].items() if k != "name"})
    names = _called_with(class_name, function)
    if _is_variadic(function, names[0]):
        leading = [settings.pop("subscripts")] if "subscripts" in settings else []
        return function(*leading, *args, **settings, **kwargs)
    if len(args) > len(names):
        raise ValueError(f"{class_name}: got {len(args)} arguments, expected at most {names}.")
    arguments = settings | dict(zip(names, args, strict=False)) | kwargs
    if class_name == "GetItem" and isinstance(arguments["key"], list):
        arguments["key"] = tuple(arguments["key"])
    # Some versions of Keras record options that their functions do not offer.
    known = _signature(function).parameters
    return function(**{k: v for k, v in arguments.items() if k in known or v not in (None, False)})
