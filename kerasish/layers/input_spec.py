"""What a user's layer may demand of its inputs."""

from typing import Any

from kerasish.base import dtypes, nest
from kerasish.base.configurable import Configurable
from kerasish.base.errors import describe
from kerasish.base.types import DType, Nest, Shape


class InputSpec(Configurable, built_in=True):
    """Assign one, or a list, to a layer's `input_spec`, and its inputs are checked against it.

    Args:
        dtype: The dtype that the input must have.
        shape: Its shape with the batch axis, with None for any size.
        ndim: Its number of axes. `shape` implies it.
        max_ndim, min_ndim: The most and the fewest axes that it may have.
        axes: The sizes of some axes, as in `{-1: 16}`.
        allow_last_axis_squeeze: Also accept `shape` with a trailing 1 more or less.
        name: Its key in a dict of inputs. Unless every spec has one, they match by order.
        optional: Also accept None.

    >>> layer = layers.Identity()
    >>> layer.input_spec = layers.InputSpec(axes={-1: 3})
    >>> layer(np.ones((2, 4)))
    Traceback (most recent call last):
    ValueError: ...size 3 at axis -1...
    """

    def __init__(
        self,
        dtype: DType = None,
        shape: Shape = None,
        ndim: int | None = None,
        max_ndim: int | None = None,
        min_ndim: int | None = None,
        axes: dict[int, int | None] | None = None,
        allow_last_axis_squeeze: bool = False,
        name: str | None = None,
        optional: bool = False,
    ) -> None:
        self.dtype = dtype and dtypes.standardize_dtype(dtype)
        self.shape = None if shape is None else tuple(shape)
        self.ndim = ndim if shape is None else len(shape)
        self.max_ndim, self.min_ndim = max_ndim, min_ndim
        self.axes = {int(axis): size for axis, size in (axes or {}).items()}
        self.allow_last_axis_squeeze = allow_last_axis_squeeze
        self.name, self.optional = name, optional

    def _unmet(self, x: Any) -> str | None:
        """The first demand that `x` does not meet."""
        shape = tuple(x.shape)
        if self.allow_last_axis_squeeze and self.ndim is not None:
            if len(shape) == self.ndim + 1 and shape[-1] == 1:
                shape = shape[:-1]
            elif len(shape) == self.ndim - 1 and self.shape and self.shape[-1] == 1:
                shape = (*shape, 1)
        if self.ndim not in (None, len(shape)):
            return f"{self.ndim} axes"
        if self.min_ndim is not None and len(shape) < self.min_ndim:
            return f"at least {self.min_ndim} axes"
        if self.max_ndim is not None and len(shape) > self.max_ndim:
            return f"at most {self.max_ndim} axes"
        for axis, size in (dict(enumerate(self.shape or ())) | self.axes).items():
            exists = -len(shape) <= axis < len(shape)
            if size is not None and not (exists and shape[axis] in (None, size)):
                return f"size {size} at axis {axis}"
        if self.dtype and dtypes.standardize_dtype(x.dtype) != self.dtype:
            return f"dtype {self.dtype}"
        return None


def check_input_spec(layer: Any, inputs: Nest) -> None:
    specs, tensors = nest.flatten(layer.input_spec), nest.flatten(inputs)
    names = [spec and spec.name for spec in specs]
    if isinstance(inputs, dict) and not isinstance(layer.input_spec, dict) and all(names):
        if missing := [s.name for s in specs if s.name not in inputs and not s.optional]:
            raise ValueError(
                f"{describe(layer)}: got the keys {[*inputs]}, expected {missing} too."
            )
        tensors = [inputs.get(name) for name in names]
    if len(specs) != len(tensors):
        raise ValueError(f"{describe(layer)}: got {len(tensors)} inputs, expected {len(specs)}.")
    for spec, x in zip(specs, tensors, strict=True):
        if spec is None or (x is None and spec.optional):
            continue
        if x is None:
            raise ValueError(f"{describe(layer)}: got None, expected a tensor.")
        if unmet := spec._unmet(x):
            raise ValueError(
                f"{describe(layer)}: got shape {tuple(x.shape)} and dtype "
                f"{dtypes.standardize_dtype(x.dtype)}, expected {unmet}."
            )
