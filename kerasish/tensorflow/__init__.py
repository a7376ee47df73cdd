"""The TensorFlow 2 that Keras programs use: `import kerasish.tensorflow as tf`."""

import builtins as _builtins
import contextlib as _contextlib
import functools as _functools
import logging as _logging
import sys as _sys
import time as _time
import typing as _typing

import kerasish as _kerasish
from kerasish.base import lazy as _lazy
from kerasish.graph import dry_run as _dry_run
from kerasish.graph import tracing as _tracing
from kerasish.ops import custom_gradient
from kerasish.tensorflow import arrays as _arrays
from kerasish.tensorflow import dtypes, errors, math
from kerasish.tensorflow import imports as _imports
from kerasish.tensorflow import refusals as _refusals
from kerasish.tensorflow.arrays import *
from kerasish.tensorflow.dtypes import DType, as_dtype
from kerasish.tensorflow.imports import take_over
from kerasish.tensorflow.kinds import Tensor, TensorShape, TensorSpec, is_tensor
from kerasish.tensorflow.math import complex_of as complex
from kerasish.tensorflow.tape import GradientTape
from kerasish.tensorflow.tensors import namespace as _namespace

__version__ = "2.21.0"
version = _namespace(
    "version", VERSION=__version__, GIT_VERSION=f"kerasish-{_kerasish.__version__}"
)
newaxis = None
UnconnectedGradients = _namespace("UnconnectedGradients", NONE="none", ZERO="zero")
init_scope = _dry_run.for_real
get_logger = _functools.partial(_logging.getLogger, "tensorflow")

_FROM_MATH = """abs acos acosh add add_n argmax argmin asin asinh atan atan2 atanh cos cosh cumsum
    divide equal exp floor greater greater_equal less less_equal logical_and logical_not logical_or
    maximum minimum multiply negative not_equal pow realdiv reduce_all reduce_any reduce_logsumexp
    reduce_max reduce_mean reduce_min reduce_prod reduce_sum round scalar_mul sigmoid sign sin sinh
    sqrt square subtract tan tanh truediv"""
_IN_KERAS = {
    **{name: name for name in ("initializers", "losses", "metrics", "optimizers")},
    "constant_initializer": "initializers.Constant",
    "name_scope": "name_scope",
    "ones_initializer": "initializers.Ones",
    "random_normal_initializer": "initializers.RandomNormal",
    "random_uniform_initializer": "initializers.RandomUniform",
    "zeros_initializer": "initializers.Zeros",
}
globals().update(dtypes.ALL, **{name: getattr(math, name) for name in _FROM_MATH.split()})
globals().update(_refusals.AT_TOP)
vars(dtypes).update(cast=_arrays.cast, saturate_cast=_arrays.saturate_cast, complex=complex)
_sys.meta_path.insert(0, _imports.Finder({f"{__name__}.keras": f"{__name__}.keras"}))


def executing_eagerly() -> _builtins.bool:
    """True, except while a function is traced."""
    return not _tracing.is_tracing()


def control_dependencies(control_inputs: _typing.Any) -> _contextlib.nullcontext:
    """Everything runs in the order written."""
    return _contextlib.nullcontext()


def group(*inputs: _typing.Any, name: str | None = None) -> None:
    """Its inputs have already run."""


no_op = group


def timestamp(name: str | None = None) -> _typing.Any:
    """Seconds since the epoch."""
    return _arrays.constant(_time.time(), "float64")


def _set_verbosity(level: int, alsologtostdout: bool = False) -> None:
    """Has no effect: no Python is rewritten, so there is nothing to log."""


def _do_not_convert(func: _typing.Any = None) -> _typing.Any:
    """A decorator that leaves the function as it is, as every function is left here."""
    return func or (lambda func: func)


def _set_loop_options(**hints: _typing.Any) -> None:
    """Has no effect: a Python loop stays a Python loop."""


autograph = _namespace(
    "autograph",
    set_verbosity=_set_verbosity,
    experimental=_namespace(
        "autograph.experimental",
        do_not_convert=_do_not_convert,
        set_loop_options=_set_loop_options,
    ),
    **_refusals.refused(_refusals.GRAPHS, "autograph.to_code autograph.to_graph"),
)


def __getattr__(name: str) -> _typing.Any:
    if name not in _IN_KERAS:
        raise AttributeError(f"kerasish.tensorflow does not offer tf.{name}.")
    return _functools.reduce(getattr, _IN_KERAS[name].split("."), _kerasish)


_MODULES = """audio bitwise compat data distribute image keras lookup nest nn python random
    saved_model signal summary test train"""
_lazy.offer(
    __name__,
    {
        **dict.fromkeys(_MODULES.split(), ""),
        "config": "device",
        "control_flow": "TensorArray case cond foldl foldr map_fn scan switch_case vectorized_map "
        "while_loop",
        "debugging": "Assert assert_equal assert_greater assert_less assert_rank print",
        "functions": "function numpy_function py_function",
        "io": "make_tensor_proto",
        "linalg": "eig eigvals einsum matmul norm tensordot",
        "strings": "as_string",
        "variables": "Module Variable VariableAggregation VariableSynchronization",
    },
)
