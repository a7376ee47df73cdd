"""Keras 1's spellings of a layer's arguments, which Keras 2 took until 2.3."""

import importlib
from collections.abc import Callable, Collection, Iterable
from numbers import Integral
from typing import Any
from weakref import WeakKeyDictionary

from kerasish.base import checks
from kerasish.base.built_in import built_in_names
from kerasish.base.errors import describe
from kerasish.base.types import Config

RENAMED = {
    "nb_filter": "filters", "filter_length": "kernel_size", "border_mode": "padding",
    "subsample": "strides", "subsample_length": "strides", "stride": "strides",
    "pool_length": "pool_size", "atrous_rate": "dilation_rate", "length": "size", "p": "rate",
    "sigma": "stddev", "bias": "use_bias", "inner_activation": "recurrent_activation",
    "dropout_W": "dropout", "dropout_U": "recurrent_dropout",
    "inner_init": "recurrent_initializer", "beta_init": "beta_initializer",
    "gamma_init": "gamma_initializer", "U_regularizer": "recurrent_regularizer",
    "b_regularizer": "bias_regularizer", "b_constraint": "bias_constraint",
}  # fmt: skip
DATA_FORMATS = {"th": "channels_first", "tf": "channels_last"}
WINDOW_SIZES = {2: ("nb_row", "nb_col"), 3: ("kernel_dim1", "kernel_dim2", "kernel_dim3")}

_WEIGHTS = "kernel", "embeddings", "alpha", "depthwise", "pointwise"
_ROLES = {"init": "initializer", "W_regularizer": "regularizer", "W_constraint": "constraint"}
# An old name stands for those of its new ones that the layer takes.
_NEW_NAMES = {
    **{old: [new] for old, new in RENAMED.items()},
    **{old: [f"{weight}_{role}" for weight in _WEIGHTS] for old, role in _ROLES.items()},
    "output_dim": ["units"], "dim_ordering": ["data_format"], "input": ["inputs"],
    "output": ["outputs"], "forget_bias_init": ["unit_forget_bias"],
}  # fmt: skip
_NEW_VALUES: dict[str, Config] = {
    "dim_ordering": {**DATA_FORMATS, "default": None},
    "forget_bias_init": {"one": True, "zero": False},
}
# By the class that had each. `spellings` drops them.
_DROPPED = {"consume_less": "RNN", "mode": "BatchNormalization", "dropout": "Embedding"}
_WINDOWED = {"Conv2D", "Conv3D", "Conv2DTranspose", "SeparableConv2D", "ConvLSTM2D"}

# The layers that got one of Keras 1's keywords, with that keyword.
_spelled_old: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
# The layers made like `Conv2D(32, 3, 3)`, with those numbers. Keras 1's had no stride among them.
_ambiguous: WeakKeyDictionary[Any, tuple] = WeakKeyDictionary()


def translate(
    layer: Any,
    args: tuple,
    kwargs: Config,
    own_keywords: Collection[str],
    keywords: Callable[[], Collection[str]],
) -> tuple:
    """Edits a constructor's `kwargs` into today's spelling, and returns its `args` in it.

    `keywords` gives the constructor's own, and those that it may hand on to a base's.
    """
    is_recent = "padding" in kwargs or "data_format" in kwargs  # Keras 1 had neither.
    if not _NEW_NAMES.keys().isdisjoint(kwargs):
        _rename(layer, kwargs, keywords())
    for old in kwargs.keys() & _DROPPED.keys():
        if _DROPPED[old] in built_in_names(type(layer)):
            _spelled_old[layer] = old
    if "filters" in own_keywords and not _WINDOWED.isdisjoint(built_in_names(type(layer))):
        args = _join_window(layer, args, kwargs, is_recent)
    return args


def _rename(layer: Any, kwargs: Config, keywords: Collection[str]) -> None:
    owner = type(layer).__name__
    for old in [name for name in kwargs if name in _NEW_NAMES and name not in keywords]:
        if not (names := [new for new in _NEW_NAMES[old] if new in keywords]):
            continue
        if "depthwise_initializer" in names:  # It takes no `kernel_initializer`, but its base does.
            names = [new for new in names if new != "kernel_initializer"]
        if twice := [new for new in names if new in kwargs]:
            raise ValueError(
                f"{owner}: got {twice[0]!r} and its Keras 1 spelling {old!r}. "
                f"Pass only {twice[0]!r}."
            )
        value = kwargs.pop(old)
        if old in _NEW_VALUES:
            value = _NEW_VALUES[old][checks.choice(owner, old, value, _NEW_VALUES[old])]
        if old == "inner_activation" and value == "hard_sigmoid":  # It was another function then.
            value = importlib.import_module("kerasish.formats.legacy.activations").OLD_HARD_SIGMOID
        kwargs.update(dict.fromkeys(names, value))
        _spelled_old[layer] = old


def _join_window(layer: Any, args: tuple, kwargs: Config, is_recent: bool) -> tuple:
    """Keras 1 took one argument for each of a window's sizes."""
    names = WINDOW_SIZES[layer.rank]
    by_name = [name for name in names if name in kwargs]
    sizes = (*args[1:], *(kwargs[name] for name in by_name))
    if len(sizes) != len(names) or not all(isinstance(size, Integral) for size in sizes):
        return args
    if by_name or layer.rank == 3:  # No later Keras takes such a call.
        _spelled_old[layer] = names[-1]
    if layer not in _spelled_old:
        if sizes != (1, 1) and not is_recent:
            _ambiguous[layer] = args
        return args
    if "kernel_size" in kwargs or (is_recent and len(args) == 3 and not by_name):
        raise ValueError(
            f"{type(layer).__name__}: got Keras 1's keywords among later ones, so the numbers "
            f"{sizes} may or may not be the window's sizes. Pass kernel_size= and strides= by name."
        )
    for name in by_name:
        del kwargs[name]
    kwargs["kernel_size"] = sizes
    return args[:1]


def refuse_mixture(model: Any, parts: Callable[[], Iterable[Any]], spelling: str = "") -> None:
    """Raises if `Conv2D(32, 3, 3)` meets a Keras 1 spelling: in `parts`, or the one given."""
    if not (_ambiguous and (spelling or _spelled_old)):
        return
    layers = [model, *parts()]
    spelling = spelling or next((_spelled_old[x] for x in layers if x in _spelled_old), "")
    for layer in (x for x in layers if spelling and x in _ambiguous):
        name, (filters, first, second) = type(layer).__name__, _ambiguous[layer]
        raise ValueError(
            f"{describe(model)} is used with Keras 1's `{spelling}=`, and its layer {layer.name!r} "
            f"was made as {name}({filters}, {first}, {second}). That was a {first}x{second} window "
            f"in Keras 1, and is a stride of {second} now. Write {name}({filters}, ({first}, "
            f"{second})) for the window, or {name}({filters}, {first}, strides={second})."
        )
