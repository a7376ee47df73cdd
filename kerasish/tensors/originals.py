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
from kerasish.base.value_checks import check

_TAG = "_kerasish_original"
# Those of our ops, and of a tensor's methods, that are cheap and give the same when run again.
_INTEGER_CASTS = {"array", "as_tensor", "byte", "int", "long", "short", "to", "type", "type_as"}
_JOINS = {"cat", "concat", "concatenate", "hstack", "masked_fill", "stack", "where"}
_MOVES_AND_SHIFTS = """
    __add__ __eq__ __floordiv__ __ge__ __get__ __getitem__ __gt__ __le__ __lt__ __mod__ __mul__
    __ne__ __radd__ __rmul__ __rsub__ __sub__ __truediv__ abs add amax amin broadcast_to ceil chunk
    clamp clip clone contiguous convert_to_tensor copy detach div divide double eq equal expand
    expand_dims flatten flip float floor floor_divide gather ge get_item greater greater_equal gt
    index_select le less less_equal lt max maximum min minimum mod moveaxis movedim mul multiply
    nan_to_num narrow ne not_equal pad permute ravel remainder repeat reshape roll round select
    slice sort split squeeze stop_gradient sub subtract swapaxes t take take_along_axis tile
    transpose unbind unsqueeze unstack view
"""
_FOLLOWED = frozenset({*_MOVES_AND_SHIFTS.split(), *_INTEGER_CASTS, *_JOINS})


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


def refuse_rounded(x: Any) -> None:
    """For floats that are about to become integers: in 16 bits, large ones have lost digits."""
    if _is_half(x) and context.dry_run is None:
        dtype = kernels.dtype(x)
        limit = dtypes.exact_range(dtype)[1]
        check(
            ~(abs(x) >= limit),  # The limit itself may be the next number, rounded.
            f"Got {dtype} values of {limit} or more to use as integers, expected exact ones: "
            f"{dtype} rounds them. Pass ids as integers, or make the layer with autocast=False. If "
            "rounding does no harm, cast them to float32 first.",
        )


def _follow(function: Callable[..., Nest], args: tuple, kwargs: Config, result: Nest) -> Nest:
    """For the `result` of an op or a tensor's method."""
    name = getattr(function, "__name__", "")
    if name not in _FOLLOWED or "out" in kwargs:
        return result
    is_cast = name in _INTEGER_CASTS and args and kernels.is_tensor(result)
    if is_cast and kernels.dtype(result) in dtypes.INTEGERS:
        refuse_rounded(exact(args[0]))
    # What is joined to ids, such as a start token, needs no original.
    return repeat(function, args, kwargs, result, all if name not in _JOINS else any)


def repeat(
    function: Callable[..., Nest], args: tuple, kwargs: Config, result: Nest, need: Callable = all
) -> Nest:
    """Gives `result` its originals, by calling `function` on those of its 16-bit arguments."""
    halves = list(filter(_is_half, nest.flatten((args, kwargs))))
    if not halves or not need(exact(x) is not x for x in halves):
        return result
    args, kwargs = nest.map_leaves(exact, (args, kwargs))

    def joined(narrow: Any, wide: Any) -> Any:
        if not kernels.is_tensor(narrow) or narrow.shape != wide.shape or _is_half(wide):
            return narrow
        if _is_half(narrow):
            return narrow if exact(narrow) is not narrow else note(narrow, wide)
        return kernels.cast(wide, kernels.dtype(narrow))

    if not kernels.is_tensor(result) and type(result) not in (list, tuple):
        return result
    return nest.pack(result, map(joined, *map(nest.flatten, (result, function(*args, **kwargs)))))
