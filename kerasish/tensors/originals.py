"""Keeps ids exact in a 16-bit layer: an input that was narrowed carries its original.

So does what is sliced, reshaped or shifted out of it. Whatever needs more than 16 bits, such as a
cast to integers or an `Embedding`, takes the original.
"""

from collections.abc import Callable
from typing import Any

from kerasish.backend.selection import kernels
from kerasish.base import dtypes, nest
from kerasish.base.context import context
from kerasish.base.types import Config, Nest, Tensor

_TAG = "_kerasish_original"
# Those of our ops, and of a tensor's methods, that are cheap and give the same when run again.
_FOLLOWED_NAMES = """
    abs add broadcast_to cat ceil chunk clamp clip clone concat concatenate contiguous
    convert_to_tensor copy detach div divide double eq equal expand expand_dims flatten flip float
    floor floor_divide floordiv ge get_item getitem greater greater_equal gt int le less less_equal
    long lt maximum minimum mod moveaxis movedim mul multiply narrow ne not_equal pad permute radd
    ravel remainder repeat reshape rmul roll round rsub select slice split squeeze stack
    stop_gradient sub subtract swapaxes take take_along_axis tile to transpose truediv type unbind
    unsqueeze unstack view where
"""
_FOLLOWED = frozenset(_FOLLOWED_NAMES.split())


def _is_half(x: object) -> bool:
    return kernels.is_tensor(x) and kernels.dtype(x) in dtypes.HALVES


def note(narrow: Tensor, original: Tensor) -> Tensor:
    kernels.set_tag(narrow, _TAG, (original, [*map(kernels.fingerprint, (narrow, original))]))
    if context.call is not None:
        context.call.follow_originals = _follow
    return narrow


def exact(x: Any) -> Any:
    """Its original, unless it has none, or either has been changed in place. Then `x` itself."""
    noted = kernels.get_tag(x, _TAG) if kernels.is_tensor(x) else None
    if noted is None or noted[1] != [*map(kernels.fingerprint, (x, noted[0]))]:
        return x
    return noted[0]


def _follow(function: Callable[..., Nest], args: tuple, kwargs: Config, result: Nest) -> Nest:
    """For the `result` of an op or a tensor's method."""
    is_followed = getattr(function, "__name__", "").strip("_") in _FOLLOWED
    return repeat(function, args, kwargs, result) if is_followed else result


def repeat(function: Callable[..., Nest], args: tuple, kwargs: Config, result: Nest) -> Nest:
    """Gives `result` its originals, by calling `function` on those of all its 16-bit arguments."""
    halves = list(filter(_is_half, nest.flatten((args, kwargs))))
    if not halves or any(exact(x) is x for x in halves):
        return result
    args, kwargs = nest.map_leaves(exact, (args, kwargs))

    def joined(narrow: Any, wide: Any) -> Any:
        if not kernels.is_tensor(narrow) or narrow.shape != wide.shape or _is_half(wide):
            return narrow
        if _is_half(narrow):
            return narrow if exact(narrow) is not narrow else note(narrow, wide)
        return kernels.cast(wide, kernels.dtype(narrow))

    return nest.pack(result, map(joined, *map(nest.flatten, (result, function(*args, **kwargs)))))
